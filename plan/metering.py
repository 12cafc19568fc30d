"""How many machines a pool or TPU request has now, and the bill for them."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from accelfleet.clouds.reservation import Reservation
from accelfleet.config.fleet import FleetSpec
from accelfleet.kinds.holding import Holding, HoldingKey, Resource
from accelfleet.kinds.live import RUNNING
from accelfleet.kinds.meters import Meter
from accelfleet.kinds.vm import Vm
from accelfleet.plan import cost
from accelfleet.plan.guard import pricing, stack_cost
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


@dataclass(frozen=True)
class Charge:
    """One meter, at its present size."""

    meter: Meter
    count: int | None
    """How many are paid for. None where that is not known."""
    machines_of: Holding | None
    """The pool or request, if this charge is for its machines."""

    @property
    def rate(self) -> float | None:
        return cost.rate(self.meter) if self.meter.items else None

    @property
    def dollars(self) -> float | None:
        """For an hour. None where its price or its size is not known."""
        return self.count and (None if self.rate is None else self.count * self.rate)


def bill(
    fleet: FleetSpec,
    resources: Sequence[Resource],
    holdings: Iterable[Holding],
    count_of: Callable[[Holding], int | None],
    bought: Callable[[Holding], Reservation | None],
    now: datetime,
) -> list[Charge]:
    """All that a stack is charged for now.

    `count_of` gives a pool's or request's machines, or None if they could not be read. `bought`
    gives its reservation, and is asked only where that could change the bill.
    """
    sized, unread, alike = [], set(), {}
    for one in stack_cost.ours(holdings):
        if one.sort.role in ("pool", "request"):
            alike[one.key[0], one.hardware, one.mode] = one
            if (count := count_of(one)) is None:
                unread.add(one.name)
            else:
                one = replace(one, nodes=(count, _if_prepaid(one, count, bought, now)))
        sized.append(one)
    due = cost.due(stack_cost.meters_of(sized, fleet, resources))
    owners = iter(alike.values())  # `billing` gives a meter of machines for each, in this order.
    return [
        Charge(
            meter,
            None if meter.pool in unread else _paid_for(meter),
            next(owners) if meter.pool == meter.name else None,
        )
        for meter in pricing.filled(due, cost.meters_of(fleet))
    ]


def _if_prepaid(
    one: Holding, count: int, bought: Callable[[Holding], Reservation | None], now: datetime
) -> int:
    """What is reserved is paid for at its full size, whatever runs, while the reservation lasts."""
    if not one.nodes or count >= one.nodes[1]:
        return count
    found = bought(one) if one.reservation and one.place else None
    return count if found and found.state_at(now) in ("waiting", "over") else one.nodes[1]


def _paid_for(meter: Meter) -> int | None:
    least, most = meter.size
    if not meter.pool and least != most:  # Such as the pools that GKE adds, which nothing lists.
        return None
    return most if meter.prepaid else least
