"""An object as its cloud describes it now, in the one form that every kind gives it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime
from typing import Any

from accelfleet.config.data import Json

GONE = "GONE"
UNREAD = "UNKNOWN"
RUNNING = "Running"


@dataclass(frozen=True)
class Live:
    """A holding as its cloud describes it now."""

    status: str
    message: str | None = None
    target: int | None = None
    """The nodes that anyone last told it to have, without an upgrade's extra ones. None if it is no
    pool, or if that could not be read."""
    nodes: Counter[str] = field(default_factory=Counter)
    """How many are RUNNING, and how many in each other state, in the cloud's word for it."""
    spent: str | None = None
    """Why it holds nothing, so that deleting or replacing it is no loss."""
    failed: bool = False
    """Its creation failed, and only a replacement repairs it."""
    waiting: bool = False
    """It is waiting for stock, and takes no edit until that comes."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Those that the cloud may have moved on from what was sent, as they are now."""
    by_zone: Mapping[str, int] = field(default_factory=dict)
    """`target` by zone, where the cloud splits a fixed size evenly over several."""
    size_gib: float | None = None
    """The data that it stores, where only the cloud knows."""
    version: str | None = None
    """Of Kubernetes."""
    support_ends: datetime | None = None
    """When the cloud stops supporting that version, or stops holding a pool at it."""
    fee_from: date | None = None
    """When the cloud begins to bill more for keeping that version."""
    outdated: str | None = None
    """What the cloud says is wrong with the age of a pool's image."""
    sold_out: bool = False
    """The cloud says that it has too few of the pool's machines free."""
    bounds: tuple[int, int] = (0, 0)
    """The sizes between which the cloud holds a pool."""
    subnets: Sequence[str] = ()
    """Of a pool on AWS."""
    described: Json = field(default_factory=dict, repr=False)
    """The cloud's own description. Only its kind's code reads that."""

    @property
    def size(self) -> int:
        return self.target or 0

    def crowded(self, fixed_size: int | None) -> dict[str, int]:
        """The zones that would give up nodes for this fixed size, with what each then keeps."""
        if fixed_size is None or not self.by_zone:
            return {}
        each = fixed_size // len(self.by_zone)
        return {zone: each for zone, count in self.by_zone.items() if count > each}


NOTHING = Live(GONE, target=0, spent="it no longer exists")


@dataclass(frozen=True)
class Found:
    """An object in a cloud, whoever made it."""

    noun: str
    id: str
    status: str
    marks: Mapping[str, str]
    chips: int | None = None
