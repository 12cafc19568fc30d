"""What an update does with an EKS or GKE pool, given who made it and who holds it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from accelfleet.config.base import Finding, Problem
from accelfleet.config.takeover import Takeable


class Tenure(Enum):
    """How the stack's state holds a pool."""

    NONE = auto()
    MADE = auto()
    ADOPTED = auto()


class Treatment(Enum):
    BUILD = auto()
    """Send accelfleet's own inputs. For an adopted pool, that is a replacement."""
    IMPORT = auto()
    """Record it in the state as it is."""
    KEEP = auto()
    """Send what can be edited in place, and leave all else as it was adopted."""
    HAND_BACK = auto()
    """Take it out of the state, and leave it running."""
    OBSERVE = auto()
    """Register nothing."""


@dataclass(frozen=True)
class Difference:
    """A key for which the file has another value than the cloud. Neither may be hidden text."""

    key: str
    stated: str
    live: str
    replaces: bool = False
    """Only a new pool could have the stated value."""
    misleads: bool = False
    """Slots, selectors or a node's price that follow from the stated value would be wrong."""

    def __str__(self) -> str:
        return f"The file has {self.stated}, and the pool has {self.live}."


@dataclass(frozen=True, kw_only=True)
class Sighting:
    """What the state and the cloud say of a pool."""

    name: str
    """With its noun, as in `node group 'gpu'`."""
    tenure: Tenure
    exists: bool
    held_as: str | None = None
    """Its name in the state, if that is not the one that the file gives it."""
    differences: Sequence[Difference] = ()
    unadoptable: Sequence[str] = ()
    """Why it cannot be recorded unchanged, whatever the file says. Each has its fix."""


def treatment(pool: Takeable, seen: Sighting) -> Treatment:
    """What to do, if `refusals` has none."""
    if not pool.managed:
        held = seen.tenure is Tenure.ADOPTED and seen.exists
        return Treatment.HAND_BACK if held else Treatment.OBSERVE
    if seen.tenure is Tenure.NONE:
        return Treatment.IMPORT if pool.adopt else Treatment.BUILD
    lasts = seen.exists and not any(one.replaces for one in seen.differences)
    return Treatment.KEEP if seen.tenure is Tenure.ADOPTED and lasts else Treatment.BUILD


def refusals(pool: Takeable, seen: Sighting) -> Iterator[Problem]:
    """What stops the update, whatever `preflight` says. Paths start at the pool's keys."""
    if seen.held_as:
        yield Problem(
            ("adopt" if pool.managed else "managed",),
            f"The stack holds the {seen.name} as {seen.held_as}, and would delete it under that "
            "name. Put the old name back, or give it as `renamed_from`.",
        )
    elif not pool.managed and seen.tenure is Tenure.MADE:
        yield Problem(
            ("managed",),
            f"This stack made the {seen.name}, which rests on other resources of the stack. So it "
            "cannot be left to another tool. Remove this key.",
        )
    elif pool.adopt and not seen.exists and seen.tenure is not Tenure.MADE:
        yield Problem(
            ("adopt",),
            f"The cluster has no {seen.name}. Check `cloud_name`, or remove `adopt` to have a new "
            "pool made.",
        )
    elif pool.adopt and seen.tenure is Tenure.NONE:
        for cause in seen.unadoptable:
            yield Problem(("adopt",), f"The {seen.name} cannot be adopted unchanged. {cause}")
        for one in seen.differences:
            fix = "Adoption changes nothing, so write the pool's value. You can edit it afterwards."
            yield Problem((one.key,), f"{one} {fix}")


def findings(pool: Takeable, seen: Sighting) -> Iterator[Finding]:
    """Where the file no longer describes a pool that another tool owns."""
    if pool.managed:
        return
    if not seen.exists:
        message = f"The cluster has no {seen.name}. Check `cloud_name`, or remove this pool."
        yield Finding(Problem(("managed",), message), blocks=True)
    for one in seen.differences:
        fix = "accelfleet does not change this pool, so write the pool's value."
        yield Finding(Problem((one.key,), f"{one} {fix}"), blocks=one.misleads)
