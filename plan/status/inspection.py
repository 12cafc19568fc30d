"""A survey with the readings that it was made from, and what those say is held and billed now."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from accelfleet.config.fleet import FleetSpec
from accelfleet.kinds.holding import Holding, Resource
from accelfleet.kinds.live import UNREAD
from accelfleet.kinds.vm import Vm
from accelfleet.plan import metering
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

    def bill(self, fleet: FleetSpec, now: datetime) -> list[metering.Charge]:
        bought = self.survey.reservations
        return metering.bill(
            fleet,
            self.resources,
            self.holdings,
            self.machines,
            lambda one: bought.get(one.name),
            now,
        )
