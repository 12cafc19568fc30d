"""The clouds' answers as `find` gives them: priced, held against what was wanted, and in order."""

import math
import shlex
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from itertools import pairwise

from pydantic import BaseModel, Field

from accelfleet.catalog import estimates, gce, prices, tpu
from accelfleet.catalog.prices import ON_DEMAND, Item, Price, Prices
from accelfleet.clouds.offers import How, Quote, Stretch
from accelfleet.clouds.reservation import when
from accelfleet.plan.inquiries import RESERVED, Avenue
from accelfleet.plan.pasted import pool, slice_for
from accelfleet.plan.wanted import Want

_HOUR = timedelta(hours=1)
_HOPELESS = 0.1
"""AWS's lowest score, which it gives when a request is not likely to succeed."""


class CapacityOffer(BaseModel):
    """Prices are US dollars, and null where they are not known."""

    cloud: str
    how: How
    machine: str
    nodes: int
    accelerators: int | float
    region: str
    zone: str
    starts: datetime
    ends: datetime
    total: float | None
    accelerator_hourly: float | None
    estimate: bool
    """The prices are the catalog's, and no quote of the cloud's."""
    on_demand_hourly: float | None
    """The same accelerator for an hour, on demand, in that region."""
    on_demand_estimate: bool
    score: float | None
    """Of spot and flex-start, the cloud's rating of the chance to get it now, from 0 to 1."""
    nearest: bool
    """It falls short of what was asked for, and is offered because nothing fits."""
    differs: list[str]
    """How it is more, or less, than what was asked for."""
    buy: str | None
    """Null for spot and flex-start, which `up` asks for."""
    pool: str


class Unanswered(BaseModel):
    """A search that failed. What it would have found is not known."""

    cloud: str
    region: str | None
    how: How | None
    """Both are null where the whole cloud could not be asked."""
    why: str


class Offers(BaseModel):
    offers: list[CapacityOffer]
    unread: list[Unanswered]
    failed: bool = Field(default=False, exclude=True)
    """There were searches to make, and none was answered."""


def offers_of(want: Want, avenue: Avenue, quotes: Iterable[Quote]) -> list[CapacityOffer]:
    """The offers in one answer. Of advice, that is the zone with the best score, if it has hope."""
    usable = [q for q in quotes if all(s.size > 0 and s.ends > s.starts for s in q.stretches)]
    if avenue.how not in RESERVED:
        hopeful = [one for one in usable if (one.score or 0) > _HOPELESS]
        usable = sorted(hopeful, key=lambda one: -(one.score or 0))[:1]
    return [_offer(want, avenue, quote) for quote in usable]


def anything_fits(offers: Iterable[CapacityOffer]) -> bool:
    """Advice promises nothing, so it is no reason to stop looking."""
    return any(one.how in RESERVED and not one.nearest for one in offers)


def arranged(offers: Sequence[CapacityOffer]) -> list[CapacityOffer]:
    """By start and then by price, each once. The nearest stay only if nothing fits."""
    fits = anything_fits(offers)
    # An offering gets a new id in each search, so its command does not tell it from another.
    distinct = {
        one.model_dump_json(exclude={"buy"}): one for one in offers if not (fits and one.nearest)
    }
    return sorted(
        distinct.values(),
        key=lambda o: (o.starts, o.accelerator_hourly or math.inf, -(o.score or 0), o.zone, o.how),
    )


def _offer(want: Want, avenue: Avenue, quote: Quote) -> CapacityOffer:
    parts = sorted(quote.stretches, key=lambda part: part.starts)
    size = min(part.size for part in parts)
    count = size * avenue.each
    hours = sum(part.size * avenue.each * ((part.ends - part.starts) / _HOUR) for part in parts)
    listed = None if avenue.how in RESERVED else _price(avenue, avenue.how, prices.lookup)
    total = listed.dollars * hours if listed else quote.dollars
    hourly = total / hours if total else None
    machine, nodes, usual = avenue.machine, size, _price(avenue, ON_DEMAND, estimates.price_of)
    if isinstance(avenue.hardware, tpu.Generation):
        chips = slice_for(want, avenue.hardware, size)
        machine, nodes = str(chips.machine), size // chips.chips_per_node
    differences = dict(_differences(want, avenue, parts, count))
    return CapacityOffer(
        cloud=avenue.cloud,
        how=avenue.how,
        machine=machine,
        nodes=nodes,
        accelerators=count if count % 1 else int(count),
        region=avenue.region,
        zone=parts[0].zone,
        starts=parts[0].starts,
        ends=max(part.ends for part in parts),
        total=round(total, 2) if total else None,
        accelerator_hourly=round(hourly, 6) if hourly else None,
        estimate=bool(listed),
        on_demand_hourly=round(usual.dollars, 6) if usual else None,
        on_demand_estimate=bool(usual and usual.estimate),
        score=quote.score,
        nearest=any(differences.values()),
        differs=list(differences),
        buy=shlex.join(quote.buy) or None,
        pool=pool(want, avenue, parts[0].zone, size, hourly, quote.reservation),
    )


def _differences(
    want: Want, avenue: Avenue, parts: Sequence[Stretch], count: float
) -> Iterator[tuple[str, bool]]:
    """Each way in which it is not what was wanted, and whether it then falls short."""
    if count != want.count:
        yield f"{count:g} in place of {want.count}", count < want.needed
    days = sum((part.ends - part.starts) / timedelta(days=1) for part in parts)
    if abs(days - want.days) * 24 >= 1:
        unit = "day" if (shown := round(days, 1)) == 1 else "days"
        yield f"{shown:g} {unit} in place of {want.days}", days < want.days
    if want.start > want.now and parts[0].starts < want.start:
        yield f"starts before {when(want.start)}", True
    if any(a.zone != b.zone or b.starts - a.ends >= _HOUR for a, b in pairwise(parts)):
        listed = (f"{one.zone} from {when(one.starts)} to {when(one.ends)}" for one in parts)
        yield f"in parts: {', and '.join(listed)}", True


def _price(avenue: Avenue, mode: str, lookup: Prices) -> Price | None:
    """The price of one accelerator for an hour, with its share of the machine."""
    machine, region = avenue.hardware, avenue.region
    if isinstance(machine, tpu.Generation):
        return lookup(Item("tpu", machine.name, region, mode))
    product = "hyperpod" if avenue.how == "training-plan" else "ec2"
    extra: Price | None = Price(0, "", "")
    if isinstance(machine, gce.GceMachine):
        product = "gce"
        if mode == ON_DEMAND and {"on-demand", "reservation"}.isdisjoint(machine.modes):
            return None
        if machine.accelerator and gce.takes_cards(machine.name):
            extra = lookup(Item("gpu", machine.accelerator.name, region, mode))
    if not (extra and (whole := lookup(Item(product, avenue.machine, region, mode)))):
        return None
    dollars = whole.dollars / avenue.each + extra.dollars
    return whole._replace(dollars=dollars, estimate=whole.estimate or extra.estimate)
