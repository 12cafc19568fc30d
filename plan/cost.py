"""What a fleet costs: meters, priced."""

import json
from collections.abc import Iterable, Mapping, Sequence

from accelfleet import kinds
from accelfleet.catalog import prices
from accelfleet.catalog.estimates import price_of
from accelfleet.catalog.prices import Item, Prices
from accelfleet.config.cost_outputs import CostLine, CostOutputs, Dollars, TeamCost
from accelfleet.config.fleet import FleetSpec
from accelfleet.config.money import HOURS_A_MONTH
from accelfleet.config.teams import capacity
from accelfleet.kinds import billing
from accelfleet.kinds.meters import Meter

OWN_PRICE = "your price"
Span = tuple[float, float]


def meters_of(fleet: FleetSpec) -> list[Meter]:
    """What a fleet is billed for. Scripts cost nothing, so none is read."""
    return billing.declared(fleet, kinds.declared(fleet, {}))


def due(billed: Iterable[Meter], deployed: Iterable[Meter] = ()) -> list[Meter]:
    """What is billed today. A cluster whose file names no version keeps that of `deployed`."""
    kept, today = {one.name: one.since for one in deployed}, prices.today().isoformat()
    starts = ((one, kept.get(one.name, one.since) if one.assumed else one.since) for one in billed)
    return [one for one, since in starts if (since or today) <= today]


def rate(meter: Meter, lookup: Prices = price_of) -> float | None:
    """A meter's price for one node, or whatever else the meter counts, and one hour."""
    found = _rates(meter, lookup)
    return found and found[1]


def _rates(meter: Meter, lookup: Prices) -> Span | None:
    """The cheapest and the dearest rate, which differ where there is a choice of machines."""
    if meter.price is not None:
        return (meter.price * meter.units[0],) * 2
    least = most = 0.0
    for item, units in zip(meter.items, meter.units, strict=True):
        if not (price := lookup(item)):
            return None
        hours = HOURS_A_MONTH if item.monthly else 1
        least += units * (price.least or price.dollars) / hours
        most += units * price.dollars / hours
    return least, most


def is_estimated(meter: Meter, lookup: Prices = price_of) -> bool:
    found = [lookup(item) for item in meter.items] if meter.price is None else []
    return all(found) and any(price.estimate for price in found if price)


def estimated(billed: Iterable[Meter], lookup: Prices = price_of) -> Span:
    """The part of the cost that rests on estimates."""
    return sum_of((meter for meter in billed if is_estimated(meter, lookup)), lookup)


def estimate(fleet: FleetSpec, lookup: Prices = price_of) -> CostOutputs:
    """What a fleet costs. By default, at the snapshot's list prices, or else at estimates."""
    billed = meters_of(fleet)
    spans, named = lines(due(billed), lookup), _by_name(billed)
    sections: dict[str, dict[str, CostLine]] = {"pools": {}, "tpu_requests": {}, "other": {}}
    for name, span in spans.items():
        line = CostLine.model_validate(
            _amounts(span) | _origin(named[name], lookup) if span else {}
        )
        if named[name][0].pool != name:
            sections["other"][name] = line
        elif name.startswith("tpu_requests/"):
            sections["tpu_requests"][name.partition("/")[2]] = line
        else:
            sections["pools"][name] = line
    return CostOutputs.model_validate(
        {
            **_amounts(sum_of(due(billed), lookup)),
            "estimated": hourly(estimated(due(billed), lookup)),
            **sections,
            "teams": _teams(
                fleet, spans, {k for k, one in sections["pools"].items() if one.estimate}
            ),
            "unpriced": unpriced(spans),
            "basis": written(billed),
        }
    )


def lines(billed: Iterable[Meter], lookup: Prices = price_of) -> dict[str, Span | None]:
    """The least and the most of each line, for an hour. None if any part of it is unpriced."""
    spans: dict[str, Span | None] = {}
    for name, group in _by_name(billed).items():
        parts = [span_of(meter, lookup) for meter in group]
        spans[name] = total(parts) if all(parts) else None
    return spans


def span_of(meter: Meter, lookup: Prices = price_of) -> Span | None:
    least, most = meter.size
    each = _rates(meter, lookup)
    return each and ((most if meter.prepaid else least) * each[0], most * each[1])


def sum_of(billed: Iterable[Meter], lookup: Prices = price_of) -> Span:
    """The cost of every meter that is priced, even where its line has another that is not."""
    return total(span_of(meter, lookup) for meter in billed)


def total(spans: Iterable[Span | None]) -> Span:
    """The sum of what is priced."""
    known = [span for span in spans if span]
    return sum(span[0] for span in known), sum(span[1] for span in known)


def unpriced(spans: Mapping[str, Span | None]) -> list[str]:
    return sorted(name for name, span in spans.items() if span is None)


def hourly(span: Span) -> Dollars:
    return Dollars(min=round(span[0], 6), max=round(span[1], 6))


def staleness(billed: Iterable[Meter], lookup: Prices = price_of) -> list[str]:
    """A warning, if the list price of a machine is old. The small charges seldom move."""
    old = {
        meter.name: price.as_of
        for meter in billed
        if meter.pool == meter.name and meter.price is None
        for price in map(lookup, meter.items)
        if price and prices.is_stale(price.as_of)
    }
    if not old:
        return []
    return [
        f"The price snapshot is stale for {listed(sorted(old))}, dating from {min(old.values())}. "
        "`accelfleet cost --live` asks for today's prices, and `price` sets your own."
    ]


def listed(names: Sequence[str], most: int = 12) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")


def money(dollars: float) -> str:
    return f"${dollars:,.2f}"


def written(billed: Iterable[Meter]) -> str:
    return json.dumps(list(billed), separators=(",", ":"))


def parsed(text: str | None) -> list[Meter]:
    return [
        Meter(name, tuple(Item(*item) for item in items), tuple(units), tuple(count), *rest)
        for name, items, units, count, *rest in (
            row[: len(Meter._fields)] for row in json.loads(text or "[]")
        )
    ]


def _by_name(billed: Iterable[Meter]) -> dict[str, list[Meter]]:
    named: dict[str, list[Meter]] = {}
    for meter in billed:
        named.setdefault(meter.name, []).append(meter)
    return named


def _amounts(span: Span) -> dict[str, Dollars]:
    least, most = (round(dollars * HOURS_A_MONTH, 2) for dollars in span)
    return {"hourly": hourly(span), "monthly": Dollars(min=least, max=most)}


def _origin(group: list[Meter], lookup: Prices) -> dict[str, object]:
    at_list = [meter for meter in group if meter.price is None]
    if not at_list:
        return {"source": OWN_PRICE}
    found = [price for meter in at_list for price in map(lookup, meter.items) if price]
    sources = dict.fromkeys([*(one.source for one in found), *[OWN_PRICE] * (at_list != group)])
    return {
        "source": " and ".join(sources),
        "as_of": min(price.as_of for price in found),
        "estimate": any(price.estimate for price in found),
    }


def _teams(
    fleet: FleetSpec, spans: Mapping[str, Span | None], guessed: set[str]
) -> dict[str, TeamCost]:
    pools = fleet.named_pools() if fleet.teams else {}
    teams = {}
    for name, team in fleet.teams.items():
        shares = {
            pool: quota / capacity(pools[pool]) for pool, quota in team.quota.items() if quota
        }
        parts = {
            pool: (span := spans.get(pool)) and (span[0] * share, span[1] * share)
            for pool, share in shares.items()
        }
        known = any(parts.values()) or not parts
        amounts = _amounts(total(parts.values())) if known else {}
        teams[name] = TeamCost.model_validate(
            {**amounts, "unpriced": unpriced(parts), "estimate": not guessed.isdisjoint(parts)}
        )
    return teams
