"""How Google's reservations, and the machines that they hold, are named."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal, Self

from accelfleet.catalog import gce, tpu

User = Literal["pool", "tpu pool", "request"]
"""What runs on a reservation. TPUs have one more place to look."""


@dataclass(frozen=True)
class Address:
    """Where a reservation, or one of its blocks, is expected."""

    project: str
    zone: str
    name: str
    block: str = ""
    """As in `/reservationBlocks/b1`, perhaps with a sub-block."""

    @classmethod
    def of(cls, written: str, project: str, zone: str) -> Self:
        """Parse a reservation's name. `project` owns it, unless `written` names another."""
        owner, _, rest = written.rpartition("/reservations/")
        name, slash, block = rest.partition("/")
        return cls(owner.split("/")[1] if "/" in owner else project, zone, name, slash + block)

    def covers(self, other: "Address") -> bool:
        same = replace(other, block=self.block) == self
        return same and f"{other.block}/".startswith(f"{self.block}/")


def machine_name(machine: str, cards: Iterable[tuple[str, int]]) -> str:
    """A machine's name, with its GPUs if need be.

    Only N1's GPUs are not told by the machine type.
    """
    attached = cards if gce.takes_cards(machine) else ()
    return machine + "".join(f" with {count} {card}" for card, count in attached)


def units_of(vms: int, chips: tpu.Slice | None) -> dict[str, int]:
    """What so many VMs come to, in each unit that a reservation may count."""
    if not chips:
        return {"instances": vms}
    count = vms * chips.chips_per_node
    return {"instances": vms, "chips": count, "cores": count * chips.generation.cores_per_chip}
