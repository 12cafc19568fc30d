"""A machine as its cloud lists it, in the one form that every kind gives it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeVar

from accelfleet.kinds.holding import Holding

T = TypeVar("T")
Action = Literal["replace", "reboot", "remove"]
"""`remove` also lowers the size of the pool."""
Mend = Literal["replace", "reboot", "report"]
"""What a user may ask for one node. `report` tells its cloud that the host is faulty."""
Failures = dict[str, str]
"""The cloud's cause, by the id of each node on which it did not act."""
PATIENCE = 1200
"""Seconds for a cloud to take in a change of a pool."""


@dataclass(frozen=True)
class Vm:
    id: str
    holding: Holding = field(repr=False)
    """Its node group, node pool, instance group or request."""
    status: str
    """RUNNING, or the cloud's word for what else it is."""
    message: str | None = None
    launched: str | None = None
    leaving: bool = False
    """It is being deleted, and no longer counts towards the size of its pool."""
    unfilled: bool = False
    """It is a place in its pool that has no machine yet."""
    group: str = ""
    """On GKE, the path of its managed instance group."""
    slice: str | None = None
    """The multi-host TPU slice with which it comes and goes."""
    cannot: dict[Action, str] = field(default_factory=dict)
    """For each thing that its cloud cannot do to it, a sentence that says so."""
    labels: dict[Mend, str] = field(default_factory=dict)
    """For each thing that its cloud does when the node gets a label in Kubernetes, that label."""
    no_spare: bool = False
    """A host that is reported stays away until it has been repaired."""


def batches(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))
