"""What someone asks `find` for, checked, and the machines that could give it."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta

from accelfleet.catalog import accelerators, ec2, gce, tpu
from accelfleet.catalog.machine import HardwareError
from accelfleet.plan.where import BadSearch, cloud_of

MOST_ACCELERATORS = 1_000_000
MOST_DAYS = 3650
_PROJECT = r"([a-z0-9.-]+:)?[a-z][a-z0-9-]{4,28}[a-z0-9]|\d{1,20}"


@dataclass(frozen=True, kw_only=True)
class Want:
    name: str
    count: int
    """Accelerators. Where a machine has none, machines."""
    days: int
    now: datetime
    start: datetime
    """The earliest start that would do. It is never before `now`."""
    regions: tuple[str, ...]
    """Empty for every region that the catalog says has the hardware."""
    on_aws: tuple[ec2.Ec2Type, ...] = ()
    on_google: tuple[gce.GceMachine, ...] = ()
    generation: tpu.Generation | None = None
    slice: tpu.Slice | None = None
    """Where the name gave the size of one slice."""

    @property
    def needed(self) -> int:
        """The count, in whole slices."""
        each = self.slice.chips if self.slice else 1
        return math.ceil(self.count / each) * each


def want(
    name: str,
    count: int,
    days: int,
    start: date | str | None,
    regions: Iterable[str],
    now: datetime,
) -> Want:
    """Raises HardwareError for a name that nothing has, and BadSearch for any other mistake."""
    for flag, value, most in (("count", count, MOST_ACCELERATORS), ("days", days, MOST_DAYS)):
        if type(value) is not int or not 1 <= value <= most:
            raise BadSearch(f"--{flag} is {value!r}. Give a whole number from 1 to {most:,}.")
    spelt, (generation, chips) = accelerators.spelt(name), _tpus(accelerators.spelt(name))
    if not generation and spelt not in accelerators.known():
        raise accelerators.unknown(name)
    found = Want(
        name=spelt,
        count=count,
        days=days,
        now=now,
        start=_start(start, now),
        regions=tuple(dict.fromkeys([regions] if isinstance(regions, str) else regions)),
        on_aws=() if generation else tuple(accelerators.on_aws(spelt)),
        on_google=() if generation else tuple(accelerators.on_google(spelt)),
        generation=generation,
        slice=chips,
    )
    sellers = {"aws": found.on_aws, "gcp": found.on_google or generation}
    named = {cloud_of(region) for region in found.regions}
    if named and not any(sellers[cloud] for cloud in named):
        other = "AWS" if found.on_aws else "Google Cloud"
        raise BadSearch(f"Only {other} sells {spelt}. Name one of its regions, or none.")
    return found


def require_project(project: str | None) -> None:
    if project is not None and not re.fullmatch(_PROJECT, project):
        raise BadSearch(
            f"{project[:100]!r} is not the id of a project. `gcloud projects list` shows yours."
        )


def _tpus(name: str) -> tuple[tpu.Generation | None, tpu.Slice | None]:
    """The generation, and the slice if the name has a size. A host of any slice has none."""
    if name in tpu.NAMES:
        return tpu.NAMES[name], None
    for generation in tpu.GENERATIONS:
        if name == generation.slice_host:
            return generation, None
    with suppress(HardwareError):
        chips = tpu.on_machine(name) or tpu.lookup(name)
        return chips.generation, chips
    return None, None


def _start(given: date | str | None, now: datetime) -> datetime:
    if given is None:
        return now
    example = f"{now + timedelta(days=7):%Y-%m-%d}"
    fix = f"Write a date such as {example}, or a time such as {example}T09:00:00Z."
    if isinstance(given, str):
        try:
            given = (datetime if len(given) > len(example) else date).fromisoformat(given)
        except ValueError:
            raise BadSearch(f"--start {str(given)[:100]!r} is not a date. {fix}") from None
    start = given if isinstance(given, datetime) else datetime.combine(given, time(), UTC)
    if not start.tzinfo:
        raise BadSearch(f"--start {given.isoformat()} has no offset from UTC. {fix}")
    # Today's date in any time zone is within 36 hours of its midnight in UTC.
    if now - start > timedelta(hours=36):
        raise BadSearch(f"--start {given.isoformat()} is in the past. {fix}")
    if start - now > timedelta(days=MOST_DAYS):
        raise BadSearch(f"--start {given.isoformat()} is over ten years away. {fix}")
    return max(now, start.astimezone(UTC).replace(microsecond=0))
