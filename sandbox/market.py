"""What each zone has for sale, on either cloud. The figures are made up, and never change."""

import hashlib
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from accelfleet.sandbox import stock
from accelfleet.sandbox.calls import Refusal
from accelfleet.sandbox.store import FakeCloud


@dataclass(frozen=True)
class Lot:
    """One zone's machines of one type, for one way of buying."""

    free: int
    wait: timedelta
    """From the earliest start that was asked for until they are free."""
    rate: float
    """Their price, as a share of the on-demand price."""
    chance: float


def lot(cloud: FakeCloud, way: str, machine: str, zone: str, *others: str | None) -> Lot:
    """`others` are more names by which it may have been sold out."""
    dice = hashlib.sha256(f"{way} {machine} {zone}".encode()).digest()
    mode = stock.SPOT if way.lower() == stock.SPOT else None
    sold_out = stock.shortage(cloud, machine, zone, mode, *others)
    return Lot(
        free=0 if sold_out else (16, 32, 64)[dice[0] % 3],
        wait=timedelta(days=dice[1] % 6),
        rate=0.6 + dice[2] % 20 / 100,
        chance=(0.5, 0.7, 0.9)[dice[3] % 3],
    )


def now(cloud: FakeCloud) -> datetime:
    return datetime.fromtimestamp(cloud.now, UTC)


@dataclass(frozen=True)
class Refusals:
    """How one service words the faults that can be armed for a region."""

    closed: Refusal
    throttled: Refusal
    broken: Refusal

    def met(self, cloud: FakeCloud, region: str) -> Refusal | None:
        """The one that this call meets. A closed region stays so until it is cleared."""
        if ["closed-region", region] in cloud.data.get("faults", []):
            return self.closed
        if cloud.strikes("throttle", region):
            return self.throttled
        return self.broken if cloud.strikes("server-error", region) else None
