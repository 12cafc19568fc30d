"""`accelfleet find`: when and where accelerators can be had."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Annotated

import typer

from accelfleet.cli.console import Failure, Status, columns, print_json, warn
from accelfleet.cli.options import Json, Sandbox
from accelfleet.config.file.errors import printable

if TYPE_CHECKING:
    from accelfleet.plan.offers import CapacityOffer, Unanswered

Regions = Annotated[
    list[str] | None,
    typer.Option("--region", metavar="NAME", help="Only this region. Repeat for more."),
]
_OF_EACH_WAY = 4
_HEADER = (
    *("", "Starts", "Ends", "How", "Machine", "Nodes", "Zone"),
    *("Total", "An hour", "On demand", "Score", ""),
)


def find(
    name: Annotated[str, typer.Argument(metavar="NAME", help="Such as h100, v6e or p5.48xlarge.")],
    count: Annotated[int, typer.Option(metavar="N", help="How many GPUs or chips you need.")],
    days: Annotated[int, typer.Option(metavar="D", help="For how many days.")],
    start: Annotated[
        str | None, typer.Option(metavar="DATE", help="The earliest start. Default: now.")
    ] = None,
    regions: Regions = None,
    project: Annotated[
        str | None,
        typer.Option(metavar="ID", help="The Google Cloud project. Default: the environment's."),
    ] = None,
    every: Annotated[
        bool, typer.Option("--all", help="List every offer, not only the best of each sort.")
    ] = False,
    sandbox: Sandbox = False,
    as_json: Json = False,
) -> None:
    """Ask both clouds when and where accelerators can be had.

    It lists Capacity Blocks, training plans, calendar reservations, and advice on spot and
    flex-start, with the command that buys each. It buys nothing itself.
    """
    from accelfleet.cli.sandbox import enter
    from accelfleet.clouds.loading import collector_paused

    with collector_paused():
        from accelfleet.deploy import finding
        from accelfleet.plan.where import BadSearch

    with ExitStack() as cleanup:
        if sandbox:
            enter(cleanup)
            warn("Rehearsing in the sandbox: these offers come from no cloud.")
        try:
            found = finding.find(name, count, days, start, regions or (), project)
        except BadSearch as error:
            raise Failure(str(error), Status.BAD_INPUT) from None
    if as_json:
        print_json(found.model_dump(mode="json"))
    elif found.offers:
        print("\n".join(map(printable, _page(found.offers, every))))
    elif not found.failed:
        print(f"No offer was found{', but not all could be searched' * bool(found.unread)}.")
    for warning in _warnings(found.unread):
        warn(warning)
    if found.failed:
        raise Failure("No search was answered, so what is on offer is not known.")


def _warnings(unread: "Sequence[Unanswered]") -> Iterator[str]:
    """One line for each cause, however many regions gave it."""
    causes: dict[tuple[str, str], list[Unanswered]] = {}
    for one in unread:
        causes.setdefault((one.cloud, one.why), []).append(one)
    for (cloud, why), own in causes.items():
        ways = ", ".join(dict.fromkeys(one.how for one in own if one.how))
        regions = ", ".join(sorted({one.region for one in own if one.region}))
        yield f"Could not search {f'{regions} for {ways}' if regions else cloud}: {why}"


def _best(offers: "Sequence[CapacityOffer]") -> "list[CapacityOffer]":
    """Of each cloud's each way to buy, the cheapest, and the earliest or best rated few."""
    kept = set()
    for sort in {(one.cloud, one.how) for one in offers}:
        own = [n for n, one in enumerate(offers) if (one.cloud, one.how) == sort]
        kept.update(sorted(own, key=lambda n: -(offers[n].score or 0))[:_OF_EACH_WAY])
        kept.add(min(own, key=lambda n: offers[n].accelerator_hourly or math.inf))
    return [offers[n] for n in sorted(kept)]


def _money(amount: float | None, estimate: bool, places: int = 2) -> str:
    return "unpriced" if amount is None else f"{'~' * estimate}${amount:,.{places}f}"


def _row(number: int, one: "CapacityOffer") -> Sequence[str]:
    return (
        str(number),
        f"{one.starts:%Y-%m-%d %H:%M}",
        f"{one.ends:%Y-%m-%d %H:%M}",
        f"{one.cloud} {one.how}",
        one.machine,
        str(one.nodes),
        one.zone,
        _money(one.total, one.estimate, 0 if (one.total or 0) >= 100 else 2),
        _money(one.accelerator_hourly, one.estimate),
        _money(one.on_demand_hourly, one.on_demand_estimate),
        "-" if one.score is None else f"{one.score:.1f}",
        "nearest: " * one.nearest + "; ".join(one.differs),
    )


def _page(offers: "Sequence[CapacityOffer]", every: bool) -> Iterator[str]:
    shown = dict(enumerate(offers if every else _best(offers), 1))
    for_sale = {number: one for number, one in shown.items() if one.buy}
    if any(one.nearest for one in offers):
        yield from ("No reservation fits. The offers marked `nearest` come closest.", "")
    yield from columns(_HEADER, [_row(*pair) for pair in shown.items()])
    yield ""
    yield "Times are in UTC. Hourly prices are for one accelerator with its share of the machine."
    if any(one.estimate or one.on_demand_estimate for one in shown.values()):
        yield "~ marks an estimate from the catalog's prices."
    if len(for_sale) < len(shown):
        yield "Spot and flex-start promise nothing. A score, from 0 to 1, rates the chance today."
    if len(shown) < len(offers):
        yield f"These are {len(shown)} of {len(offers)} offers. --all lists them all."
    if for_sale:
        yield from ("", "These commands buy them. Take a purchase as final.")
        yield from (f"{number:>3}  {one.buy}" for number, one in for_sale.items())
    number, first = next(iter((for_sale or shown).items()))
    yield from ("", f"This is the pool for offer {number}. --json has one for each.", "")
    yield from first.pool.splitlines()
