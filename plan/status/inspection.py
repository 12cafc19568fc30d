"""A survey with the readings that it was made from, and what those say is held and billed now."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property

from accelfleet.config.fleet import FleetSpec
from accelfleet.kinds.holding import Holding, Resource
from accelfleet.kinds.live import UNREAD
from accelfleet.kinds.meters import Meter
from accelfleet.kinds.vm import Vm
from accelfleet.plan import cost, metering
from accelfleet.plan.guard import pricing, stack_cost
from accelfleet.plan.guard.losses import Readings
from accelfleet.plan.nodes import Node
from accelfleet.plan.status.models import Survey


@dataclass(frozen=True)
class Inspection:
    survey: Survey
    resources: Sequence[Resource]
    holdings: Sequence[Holding]
    """Those of the state, and the file's pools that other tools own."""
    live: Readings
    nodes: Sequence[tuple[Vm, Node]]
    unlisted: Collection[str]
    """The pools and requests whose nodes could not be listed."""

    def status_of(self, held: Holding) -> str:
        """What its cloud says of a cluster, pool or request."""
        if held.sort.role == "request":
            return self.survey.tpu_requests[held.name.partition("/")[2]].state
        return seen.status if (seen := self.live.get(held.key)) else UNREAD

    def machines(self, held: Holding) -> int | None:
        """The machines that a pool or request has now. None where that could not be read."""
        if held.sort.role == "request":  # Its nodes are listed by the slice.
            status = self.status_of(held)
            return None if status == UNREAD or not held.nodes else metering.of_request(held, status)
        if held.name in self.unlisted or not held.place:
            return None
        return self._filled[metering.billed_as(held)]

    @cached_property
    def _filled(self) -> Counter[metering.Billed]:
        return metering.machines(self.nodes)

    def bill(self, fleet: FleetSpec, now: datetime) -> list[tuple[Meter, float | None]]:
        """Each charge, with its dollars an hour now. None where its price or size is not known."""
        sized, unsized = [], set()
        for one in stack_cost.ours(self.holdings):
            if one.sort.role in ("pool", "request"):
                if (count := self.machines(one)) is None:
                    unsized.add(one.name)
                else:
                    bought = self.survey.reservations.get(one.name)
                    one = replace(one, nodes=(count, metering.prepaid(one, count, bought, now)))
            sized.append(one)
        due = cost.due(stack_cost.meters_of(sized, fleet, self.resources))
        billed = pricing.filled(due, cost.meters_of(fleet))
        return [(one, None if one.pool in unsized else _dollars(one)) for one in billed]


def _dollars(meter: Meter) -> float | None:
    least, most = meter.size
    if not meter.pool and least != most:  # Such as the pools that GKE adds, which nothing lists.
        return None
    count, rate = most if meter.prepaid else least, cost.rate(meter)
    return 0 if not count else None if rate is None else count * rate
