"""What a budget counts: a pool's dearest choice, and of a month only the hours until it expires."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, Self

from accelfleet.config.choices import now
from accelfleet.config.fleet import FleetSpec
from accelfleet.config.money import HOURS_A_MONTH, Budget
from accelfleet.kinds.meters import Meter
from accelfleet.plan import cost
from accelfleet.plan.guard import terms


@dataclass(frozen=True)
class Counting:
    """Both parts go by the name of a pool or request."""

    dearest: Mapping[str, list[Meter]] = field(default_factory=dict)
    shares: Mapping[str, float] = field(default_factory=dict)
    """The part of the coming month in which it has nodes."""

    @classmethod
    def under(cls, known: terms.Terms, budget: Budget | None, at: datetime) -> Self:
        month, monthly = timedelta(hours=HOURS_A_MONTH), budget and budget.monthly
        return cls(
            {name: cost.parsed(one.dearest) for name, one in known.items() if one.dearest},
            {
                name: max((one.expires - at) / month, 0)
                for name, one in known.items()
                if monthly and one.expires and one.expires - at < month
            },
        )

    @classmethod
    def of(cls, fleet: FleetSpec | None) -> Self:
        return cls.under(terms.of(fleet), fleet.budget, moment(fleet)) if fleet else cls()

    def __bool__(self) -> bool:
        return bool(self.dearest or self.shares)

    def over(self, billed: Iterable[Meter]) -> list[Meter]:
        """The meters as a budget counts them. A pool with no nodes stays as it is."""
        return [self._scaled(meter) for meter in self._at_dearest(list(billed))]

    def _at_dearest(self, billed: list[Meter]) -> Iterator[Meter]:
        running = {meter.pool for meter in billed if meter.size[1]}
        swapped = {
            name: dearest
            for name, dearest in self.dearest.items()
            if name in running and not _is_dearer([m for m in billed if m.pool == name], dearest)
        }
        yield from (meter for meter in billed if meter.pool not in swapped)
        yield from (meter for dearest in swapped.values() for meter in dearest)

    def _scaled(self, meter: Meter) -> Meter:
        share = self.shares.get(meter.pool or "", 1)
        size: Any = tuple(count * share for count in meter.size)
        return meter._replace(size=size)


def _is_dearer(own: list[Meter], dearest: list[Meter]) -> bool:
    """A pool that was grown by hand may cost more than any of its choices."""
    priced = all(meter.minor or cost.rate(meter) is not None for meter in dearest)
    return priced and cost.sum_of(own)[1] > cost.sum_of(dearest)[1]


def moment(fleet: FleetSpec | None) -> datetime:
    """The time at which a fleet is read."""
    return fleet.standing.at if fleet and fleet.standing else now()
