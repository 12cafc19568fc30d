"""Which searches `find` makes: each service's limits, and what to ask when nothing fits."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from accelfleet.catalog import accelerators, ec2, ec2_zones, gce, gce_zones, prices, tpu
from accelfleet.catalog.machine import Machine
from accelfleet.clouds.offers import How, Inquiry
from accelfleet.plan.wanted import MOST_DAYS, Want
from accelfleet.plan.where import cloud_of

RESERVED: tuple[How, ...] = ("capacity-block", "training-plan", "calendar")
"""The ways of buying in which the cloud promises the machines."""
STEPS = 3
"""How often a search that finds nothing is made smaller. AWS allows few searches."""


@dataclass(frozen=True)
class Limits:
    sizes: Sequence[int]
    days: Sequence[int]
    lead: timedelta = timedelta()
    horizon: timedelta = timedelta.max
    """How soon and how late it may start."""


_EIGHT_WEEKS = timedelta(weeks=8)
_IN_A_POOL = range(1, 1001)
_LIMITS: dict[How, Limits] = {
    "capacity-block": Limits(
        range(1, 65), (*range(1, 14), *range(14, 183, 7)), horizon=_EIGHT_WEEKS
    ),
    "training-plan": Limits(range(1, 257), range(1, 183), horizon=_EIGHT_WEEKS),
    "calendar": Limits(range(1, 81), range(1, 91), timedelta(hours=87), timedelta(days=60)),
    "spot": Limits(_IN_A_POOL, range(1, MOST_DAYS + 1)),
    "flex-start": Limits(_IN_A_POOL, range(1, 8)),
}
_TPU_CALENDAR = Limits(
    (1, *(2**n for n in range(2, 11))), range(1, 91), timedelta(hours=6), timedelta(days=120)
)
_TIME_TO_BUY = timedelta(hours=1)
"""Google counts its lead from the purchase, which comes some time after the search."""
_EARLIER = timedelta(days=7)
PLAN_TYPES = frozenset(
    f"ml.{name}"
    for name in (
        *("p4d.24xlarge", "p4de.24xlarge", "p5.4xlarge", "p5.48xlarge", "p5e.48xlarge"),
        *("p5en.48xlarge", "p6-b200.48xlarge", "p6-b300.48xlarge"),
        *("trn1.32xlarge", "trn2.48xlarge"),
    )
)
_CALENDAR_TYPES = ("a3-highgpu-8g", "a3-megagpu-8g", "a3-ultragpu-8g", "a4-highgpu-8g")
_CALENDAR_TPUS = ("v5p", "v6e", "tpu7x")
_ULTRASERVERS = ("p6e-", "trn2u.")
"""AWS sells these by the rack, in a search of another form."""


@dataclass(frozen=True)
class Avenue:
    """One way to buy one sort of hardware in one region."""

    cloud: str
    how: How
    region: str
    hardware: Machine | tpu.Generation

    @property
    def machine(self) -> str:
        return "ml." * (self.how == "training-plan") + self.hardware.name

    @property
    def each(self) -> float:
        """The accelerators in one unit of a search's size."""
        return 1 if isinstance(self.hardware, tpu.Generation) else _held(self.hardware)

    @property
    def label(self) -> str:
        """A name for the pool and for the purchase."""
        if isinstance(self.hardware, tpu.Generation):
            return self.hardware.name
        return accelerators.model(self.hardware) or _family(self.hardware)

    @property
    def limits(self) -> Limits:
        if not isinstance(self.hardware, tpu.Generation):
            return _LIMITS[self.how]
        least = min(tpu.shapes(self.hardware))
        return replace(_TPU_CALENDAR, sizes=[n for n in _TPU_CALENDAR.sizes if n >= least])


def avenues(want: Want) -> list[Avenue]:
    """Each way, region and family of machines that could give what is wanted."""
    found = []
    if (generation := want.generation) and generation.name in _CALENDAR_TPUS:
        sold = gce_zones.of_slice(want.slice) if want.slice else gce_zones.offer(generation.name)
        regions = _named(want, "gcp") if want.regions else _regions(sold)
        found += [Avenue("gcp", "calendar", region, generation) for region in regions]
    for cloud, machines in (("aws", want.on_aws), ("gcp", want.on_google)):
        choices: dict[tuple[How, str, str], list[Machine]] = {}
        for machine in _whole(machines):
            # The catalog is a snapshot, so a region that is named is asked whatever it says.
            for region in _named(want, cloud) if want.regions else _sold_in(machine):
                for how in _ways(machine):
                    choices.setdefault((how, region, _family(machine)), []).append(machine)
        for (how, region, _), own in choices.items():
            known = [machine for machine in own if region in _sold_in(machine)]
            found.append(Avenue(cloud, how, region, _best(known or own, want.count)))
    return found


def exact(want: Want, avenue: Avenue) -> Inquiry | None:
    """The search for what is wanted, rounded up to what is sold. None if that is over a limit."""
    limits = avenue.limits
    size = _at_least(limits.sizes, math.ceil(want.needed / avenue.each))
    days = _at_least(limits.days, want.days)
    if not (size and days) or want.start - want.now > limits.horizon:
        return None
    return _inquiry(want, avenue, size, days, want.start)


def nearer(want: Want, avenue: Avenue, step: int) -> list[Inquiry]:
    """What to ask when nothing fits. Each step, from 1 to STEPS, asks for less."""
    limits = avenue.limits
    size = _at_least(limits.sizes, math.ceil(want.needed / avenue.each)) or limits.sizes[-1]
    days = _at_least(limits.days, want.days) or limits.days[-1]
    earlier = want.now + min(want.start - want.now, limits.horizon) - _EARLIER
    start = earlier if want.start - want.now > limits.horizon else want.start
    fewer, shorter = _at_most(limits.sizes, size >> step), _at_most(limits.days, days >> step)
    if step == 1 and not exact(want, avenue):
        asked = [(size, days, start)]
    elif avenue.how not in RESERVED:
        asked = []
    elif step == 1:
        asked = [(fewer, days, start), (size, shorter, start), (size, days, earlier)]
    else:
        half = _at_most(limits.sizes, size >> step - 1), _at_most(limits.days, days >> step - 1)
        asked = [(fewer, days, start), (size, shorter, start), (*half, start)]
        if not exact(want, avenue):  # Its first step went on coming within the limits.
            asked[:2] = [(half[0], days, start), (size, half[1], start)]
    return list(dict.fromkeys(_inquiry(want, avenue, *one) for one in asked))


def unsearchable(want: Want, found: Sequence[Avenue]) -> Iterator[tuple[str, str]]:
    """Each cloud that sells the hardware and cannot be asked about it, with the reason."""
    named = {cloud_of(region) for region in want.regions} or {"aws", "gcp"}
    silent = named - {one.cloud for one in found}
    if want.on_aws and "aws" in silent:
        racks = all(one.name.startswith(_ULTRASERVERS) for one in want.on_aws)
        why = "sells it in UltraServers, which `find` does not search"
        yield "aws", f"AWS {why}." if racks else "No region is known to sell it. Pass --region."
    if (want.on_google or want.generation) and "gcp" in silent:
        yield "gcp", f"Google has no calendar or advice for {want.name}. `where` lists its zones."


def _inquiry(want: Want, avenue: Avenue, size: int, days: int, start: datetime) -> Inquiry:
    limits, machine = avenue.limits, avenue.hardware
    soonest = want.now + limits.lead + _TIME_TO_BUY if limits.lead else want.now
    earliest = max(start, soonest)
    card = None
    if isinstance(machine, gce.GceMachine) and gce.takes_cards(machine.name):
        on = machine.accelerator
        card = (str(machine.gke_accelerator), on.per_node) if on else None
    return Inquiry(
        how=avenue.how,
        region=avenue.region,
        machine=avenue.machine,
        size=size,
        days=days,
        earliest=earliest,
        latest=want.now + limits.horizon if avenue.how in RESERVED else earliest,
        name=avenue.label,
        card=card,
    )


def _at_least(allowed: Sequence[int], number: int) -> int | None:
    return next((one for one in allowed if one >= number), None)


def _at_most(allowed: Sequence[int], number: int) -> int:
    return max((one for one in allowed if one <= number), default=allowed[0])


def _held(machine: Machine) -> float:
    share = machine.gpu_fraction if isinstance(machine, ec2.Ec2Type) else 1
    return machine.accelerator.per_node * share if machine.accelerator else 1


def _whole(machines: Sequence[Machine]) -> Sequence[Machine]:
    """A machine with part of a GPU is searched only when it is named."""
    return [machine for machine in machines if _held(machine) >= 1] or machines


def _family(machine: Machine) -> str:
    if isinstance(machine, ec2.Ec2Type):
        return machine.name.partition(".")[0]
    return accelerators.model(machine) or machine.name.partition("-")[0]


def _best(machines: Sequence[Machine], count: int) -> Machine:
    """The largest that the count fills, or else the smallest. Of equals, that with fewest vCPUs."""
    filled = [machine for machine in machines if _held(machine) <= count]
    held = max(map(_held, filled)) if filled else min(map(_held, machines))
    return min((one for one in machines if _held(one) == held), key=lambda one: one.vcpus)


def _ways(machine: Machine) -> list[How]:
    ways: dict[How, bool] = {}
    if isinstance(machine, ec2.Ec2Type) and not machine.name.startswith(_ULTRASERVERS):
        ways["capacity-block"] = "capacity-block" in machine.usage_classes
        ways["training-plan"] = f"ml.{machine.name}" in PLAN_TYPES
        ways["spot"] = "spot" in machine.usage_classes
    elif isinstance(machine, gce.GceMachine):
        ways["calendar"] = machine.name in _CALENDAR_TYPES
        ways["spot"] = "spot" in machine.modes
        ways["flex-start"] = "flex-start" in machine.modes and bool(machine.accelerator)
    return [how for how, sold in ways.items() if sold]


def _named(want: Want, cloud: str) -> list[str]:
    return [region for region in want.regions if cloud_of(region) == cloud]


def _sold_in(machine: Machine) -> Iterable[str]:
    if not isinstance(machine, gce.GceMachine):
        return ec2_zones.zones_of(machine.name)
    if machine.accelerator:
        return _regions(gce_zones.of_machine(machine))
    return prices.by_region("gce", machine.name)


def _regions(sold: gce_zones.Availability | None) -> list[str]:
    return sorted({zone.rpartition("-")[0] for zone in (sold.zones if sold else ())})
