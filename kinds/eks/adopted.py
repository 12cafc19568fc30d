"""What the state tells of an adopted node group, which has neither our tags nor our template.

Adoption writes nothing to a group, so its inputs cannot say what its launch template holds. The
name of its parent does. That is in the group's own record, and is no part of the group's URN.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Self

from accelfleet.config.eks.cluster import HINT_TAG
from accelfleet.kinds.common import name_of
from accelfleet.kinds.holding import Resource

MACHINE_TAG = "accelfleet.io/machine"
RESERVATION_TAG = "accelfleet.io/reservation"
EMPTY_TAG = "accelfleet.io/empty"
"""Whether an adopted group is to have no nodes. EKS refuses a maximum of 0."""
SECRET = "secret"
"""In place of a reservation's id that a program keeps secret, since a URN never is."""
_MARK = " adopted "


@dataclass(frozen=True)
class Shape:
    """What a group's nodes are billed as, and whether jobs get EFA."""

    machine: str | None = None
    reservation: str | None = None
    disk_type: str | None = None
    disk_gib: int | None = None
    efa: bool = False

    def parent_name(self, child: str) -> str:
        """As in `lab-eks.gpu adopted machine=g6.xlarge disk_gib=120`."""
        return child + _MARK + " ".join(f"{k}={v}" for k, v in asdict(self).items() if v)

    @classmethod
    def recorded(cls, group: Resource) -> Self | None:
        """None for a group that the stack made."""
        _, mark, rest = name_of(group.parent or group.urn).partition(_MARK)
        told = dict(word.partition("=")[::2] for word in rest.split())
        size = int(told["disk_gib"]) if "disk_gib" in told else None
        machine, reservation, disk_type = map(told.get, ("machine", "reservation", "disk_type"))
        return cls(machine, reservation, disk_type, size, "efa" in told) if mark else None


def is_kept_empty(least: object, most: object, tags: Mapping[str, str]) -> bool:
    """Whether a group's maximum only stands in for 0.

    An empty group of a lost stack lacks the autoscaler's tags. So does one that waits for its
    reservation.
    """
    if least != 0 or most not in (1, 2):
        return False
    if EMPTY_TAG in tags:
        return tags[EMPTY_TAG] == "true"
    scaled = any(key.startswith(HINT_TAG) for key in tags)
    return MACHINE_TAG in tags and RESERVATION_TAG not in tags and not scaled
