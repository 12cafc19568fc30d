"""How many machines a pool or TPU request has now, and how many of them are paid for."""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime

from accelfleet.clouds.reservation import Reservation
from accelfleet.kinds.holding import Holding, HoldingKey
from accelfleet.kinds.live import RUNNING
from accelfleet.kinds.vm import Vm
from accelfleet.plan.nodes import Node

Billed = tuple[HoldingKey, str | None]


def billed_as(one: Holding) -> Billed:
    """A pool and its replacement have one key, and both are billed until the old one is gone."""
    return one.key, one.place.get("id")


def machines(nodes: Iterable[tuple[Vm, Node]]) -> Counter[Billed]:
    """Healthy or not. A place that still waits for its machine has no launch time."""
    return Counter(
        billed_as(vm.holding)
        for vm, node in nodes
        if not vm.unfilled and (vm.status == RUNNING or node.launched)
    )


def of_request(one: Holding, status: str) -> int:
    """A request has all of its machines, or none."""
    return one.nodes[1] if one.nodes and status == "ACTIVE" else 0


def prepaid(one: Holding, count: int, bought: Reservation | None, now: datetime) -> int:
    """What is reserved is paid for at its full size, whatever runs, while the reservation lasts."""
    lapsed = bought and bought.state_at(now) in ("waiting", "over")
    return max(count, one.nodes[1]) if one.nodes and not lapsed else count
