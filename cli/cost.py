"""`accelfleet cost` and `accelfleet where`."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from accelfleet.cli.console import Failure, Status, columns, print_json, warn
from accelfleet.cli.find import Regions
from accelfleet.cli.options import Fleet, Json, Stack
from accelfleet.config.file.errors import printable

if TYPE_CHECKING:
    from accelfleet.catalog.prices import Prices
    from accelfleet.config.cost_outputs import CostLine, CostOutputs, Dollars, TeamCost
    from accelfleet.config.fleet import FleetSpec

_MARK = "~"


def cost(
    fleet: Fleet,
    live: Annotated[
        bool, typer.Option("--live", help="Get today's prices from the clouds.")
    ] = False,
    sandbox: Annotated[
        bool,
        typer.Option("--sandbox", help="Use a simulated cloud, for --live and for `fallbacks`."),
    ] = False,
    as_json: Json = False,
    stack: Stack = None,
) -> None:
    """Show what a fleet costs, by pool and by team.

    Prices are list prices in US dollars. It exits 4 if the fleet is over its budget.
    """
    print_cost(fleet, live, stack, sandbox, as_json)


def where(
    name: Annotated[str, typer.Argument(metavar="NAME", help="Such as h100, v6e or p5.48xlarge.")],
    cloud: Annotated[str | None, typer.Option(metavar="aws|gcp", help="Only this cloud.")] = None,
    regions: Regions = None,
    as_json: Json = False,
) -> None:
    """Show which zones sell an accelerator or machine, cheapest first."""
    from accelfleet.plan.where import BadSearch

    try:
        print_offers(name, cloud, tuple(regions or ()), as_json)
    except BadSearch as error:
        raise Failure(str(error), Status.BAD_INPUT) from None


def print_cost(fleet: Path, live: bool, stack: str | None, sandbox: bool, as_json: bool) -> None:
    from accelfleet.catalog.estimates import price_of
    from accelfleet.cli.standing import as_it_stands
    from accelfleet.config.file.loader import load
    from accelfleet.plan import cost as costs
    from accelfleet.plan.guard import budget, pricing
    from accelfleet.plan.guard.counting import Counting

    loaded = load(fleet, scripts=False)
    spec = as_it_stands(fleet, loaded.fleet, stack, sandbox)
    cap = spec.budget.an_hour if spec.budget else None
    lookup, warnings = _live(spec, sandbox) if live else (price_of, [])
    found = costs.estimate(spec, lookup)
    billed = costs.parsed(found.basis)
    first_up = budget.towards(spec, budget.Before([]), billed)
    warnings += [*costs.staleness(billed, lookup), *pricing.doubts(billed)]
    warnings += map(str, loaded.merge_warnings)
    if cap and (how := budget.counted_how(Counting.of(spec))):
        warnings.append(f"The budget counts another cost than the total above.{how}")
    if cap and found.unpriced and not first_up.needs_price:
        warnings.append(
            f"The budget does not count {costs.listed(found.unpriced)}: no price is known."
        )
    most = found.hourly.max if first_up.counted is None else first_up.counted
    room = round(cap - most, 6) if cap and not first_up.needs_price else None
    if as_json:
        more = {"budget": cap, "room": room, "warnings": warnings}
        print_json(found.model_dump(mode="json", exclude={"basis"}) | more)
    else:
        print("\n".join(map(printable, _bill(spec.name, found, cap, room))))
    for warning in warnings:
        warn(warning)
    budget.require_prices(first_up, loaded)
    most = max(most, first_up.after.max) if first_up.counted is None else most
    if why := budget.too_large(most, spec.budget):
        raise Failure(why + budget.counted_how(Counting.of(spec)), Status.OVER_BUDGET)


def _live(fleet: "FleetSpec", sandbox: bool) -> "tuple[Prices, list[str]]":
    from accelfleet.cli.sandbox import enter
    from accelfleet.clouds.clients import Clouds
    from accelfleet.clouds.prices import live_prices
    from accelfleet.plan.cost import due, meters_of

    billed = due(meters_of(fleet))
    items = [item for meter in billed if meter.price is None for item in meter.items]
    with ExitStack() as cleanup:
        if sandbox:
            enter(cleanup, fleet)
            warn("Rehearsing in the sandbox: these prices come from no cloud.")
        return live_prices(Clouds(fleet.aws, fleet.gcp), items)


def dollars(amount: "Dollars | None", estimate: bool = False) -> str:
    if amount is None:
        return "unpriced"
    least, most = f"${amount.min:,.2f}", f"${amount.max:,.2f}"
    return _MARK * estimate + (most if least == most else f"{least} to {most}")


def _budget_rows(cap: float, room: float | None) -> Iterator[tuple[str, str, str, str]]:
    from accelfleet.config.money import HOURS_A_MONTH
    from accelfleet.plan.cost import money

    yield "Budget", money(cap), money(cap * HOURS_A_MONTH), ""
    if room is None:
        yield "Room left", "unknown", "unknown", ""
    else:
        label = "Room left" if room >= 0 else "Over the budget by"
        yield label, money(abs(room)), money(abs(room) * HOURS_A_MONTH), ""


def _pair(line: "CostLine | TeamCost") -> tuple[str, str]:
    return dollars(line.hourly, line.estimate), dollars(line.monthly, line.estimate)


def _bill(name: str, found: "CostOutputs", cap: float | None, room: float | None) -> Iterator[str]:
    requests = {f"tpu_requests/{key}": line for key, line in found.tpu_requests.items()}
    lines = {**found.pools, **requests, **dict(sorted(found.other.items()))}
    origins = {key: (line.source, line.as_of) for key, line in lines.items() if line.source}
    numbers = {origin: n for n, origin in enumerate(dict.fromkeys(origins.values()), 1)}
    rows = [
        (key, *_pair(line), f"[{numbers[origins[key]]}]")
        if line.hourly
        else (key, "unpriced", "unpriced", "")
        for key, line in lines.items()
    ]
    label = "Total of what is priced" if found.unpriced else "Total"
    rows.append((label, dollars(found.hourly), dollars(found.monthly), ""))
    rows += _budget_rows(cap, room) if cap else ()
    yield from (f"Cost of fleet {name}, in US dollars", "")
    yield from columns(("What", "An hour", "A month", "Source"), rows)
    if found.teams:
        shares = [
            (key, *_pair(team), ", ".join(team.unpriced)) for key, team in found.teams.items()
        ]
        yield from ("", *columns(("Team", "An hour", "A month", "Leaves out"), shares))
    yield ""
    for (source, day), number in numbers.items():
        yield f"[{number}] {source}" + (f", {day}" if day else "")
    if found.estimated.max:
        yield f"{_MARK} marks an estimate. These are {dollars(found.estimated)} an hour in all."
    if found.unpriced:
        yield "The totals leave out what is unpriced. Give a pool its `price`, or try --live."


def print_offers(name: str, cloud: str | None, regions: tuple[str, ...], as_json: bool) -> None:
    from accelfleet.plan.where import where

    offers = where(name, cloud, regions)
    if as_json:
        print_json([offer._asdict() for offer in offers])
        return
    if not offers:
        there = " there" * bool(cloud or regions)
        print(printable(f"This version knows of no zone{there} that sells {name}."))
        return
    rows = [
        (
            "unpriced" if price is None else f"{_MARK * offer.estimate}${price:,.2f}",
            "-" if spot is None else f"{_MARK * offer.spot_estimate}${spot:,.2f}",
            f"{offer.cloud} {offer.service}",
            offer.machine,
            f"{offer.accelerators:g} {offer.accelerator}" if offer.accelerator else "-",
            offer.as_of or "-",
            offer.region,
            " ".join(offer.zones),
        )
        for offer in offers
        for price in [offer.accelerator_hourly if offer.accelerator else offer.hourly]
        for spot in [offer.accelerator_spot_hourly]
    ]
    header = ("On demand", "Spot", "Sold by", "Machine", "Holds", "As of", "Region", "Zones")
    print("\n".join(columns(header, rows)))
    print("\nPrices are for an hour of one accelerator with its share of the machine.")
    if any(offer.estimate or offer.spot_estimate for offer in offers):
        print(f"{_MARK} marks an estimate. For spot, that is the on-demand price, as a ceiling.")
    if not all(offer.accelerator for offer in offers):
        print("Where a machine has no accelerator, they are for the whole machine.")
    if any(offer.service == "hyperpod" for offer in offers):
        print("HyperPod is listed wherever EC2 has the machine. It may be sold in fewer places.")
