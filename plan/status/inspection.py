"""A survey with the readings that it was made from, and what those say is held and billed now."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property

from accelfleet.config.fleet import FleetSpec
from accelfleet.kinds import billing
from accelfleet.kinds.holding import Holding, HoldingKey, Resource
from accelfleet.kinds.live import UNREAD
from accelfleet.kinds.meters import FromFiles, Meter
from accelfleet.kinds.vm import Vm
from accelfleet.plan import cost
from accelfleet.plan.guard import migrate, pricing, stack_cost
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
            if (status := self.status_of(held)) == UNREAD or not held.nodes:
                return None
            return held.nodes[1] if status == "ACTIVE" else 0
        return None if held.name in self.unlisted or not held.place else self._filled[held.key]

    @cached_property
    def _filled(self) -> Counter[HoldingKey]:
        return Counter(vm.holding.key for vm, _ in self.nodes if not vm.unfilled)

    def bill(self, fleet: FleetSpec, now: datetime) -> list[tuple[Meter, float | None]]:
        """Each charge, with its dollars an hour now. None where its price or size is not known."""
        sized, unsized = [], set()
        for one in stack_cost.ours(self.holdings):
            if one.sort.role in ("pool", "request"):
                if (count := self.machines(one)) is None:
                    unsized.add(one.name)
                else:
                    one = replace(one, nodes=(count, max(count, self._paid_for(one, now))))
            sized.append(one)
        wanted = cost.meters_of(fleet)
        earlier = stack_cost.applied(self.resources, migrate.started_meters(self.resources, wanted))
        files = FromFiles(fleet=fleet, wanted=wanted, applied=earlier)
        billed = pricing.filled(cost.due(billing.recorded(sized, self.resources, files)), wanted)
        return [(one, None if one.pool in unsized else _dollars(one)) for one in billed]

    def _paid_for(self, held: Holding, now: datetime) -> int:
        """The nodes that it is billed for whatever runs, if its capacity is prepaid."""
        bought = self.survey.reservations.get(held.name)
        idle = bought and bought.state_at(now) in ("waiting", "over")
        return held.nodes[1] if held.nodes and not idle else 0


def _dollars(meter: Meter) -> float | None:
    least, most = meter.size
    if not meter.pool and least != most:  # Such as the pools that GKE adds, which nothing lists.
        return None
    count, rate = most if meter.prepaid else least, cost.rate(meter)
    return 0 if not count else None if rate is None else count * rate
