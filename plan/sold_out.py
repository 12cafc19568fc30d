"""What to tell of a pool or request that found no stock."""

from collections.abc import Iterator

from accelfleet import kinds
from accelfleet.catalog import gce
from accelfleet.config.fleet import FleetSpec
from accelfleet.config.standing import rounds
from accelfleet.plan import fallbacks
from accelfleet.plan.fallbacks import Attempt


def called(fleet: FleetSpec, name: str, index: int) -> str:
    return f"choice {index} ({fallbacks.described(fleet.obtainables()[name], index)})"


def advice(fleet: FleetSpec, name: str, attempts: list[Attempt]) -> Iterator[str]:
    """What was tried for a pool or request, and where else to look."""
    yield f"No choice of {name} has stock, so it has no nodes, and none is billed."
    yield from (f"  {called(fleet, name, one.choice)}: {one.why}" for one in attempts)
    variants = [fallbacks.parts_of(variant)[name] for _, variant in rounds(fleet.as_written)]
    untried: dict[str, set[str]] = {}
    for choice, (first, *_) in zip(fleet.obtainables()[name].choices, variants, strict=False):
        zones = untried.setdefault(str(first.hardware), set(kinds.of(first).zones_selling(first)))
        zones -= fallbacks.zones_of(fleet, name, choice)
    for hardware, zones in untried.items():
        others = ", ".join(sorted(zones))
        yield (
            f"{hardware} is also sold in {others}, which a fallback can name."
            if others
            else f"No other zone that it can use sells {hardware}."
        )
    count = sum(one.accelerators for one in variants[0])
    if count:
        what = str(variants[0][0].hardware).removeprefix("TPU ")
        if gce.takes_cards(what):
            home, _, key = name.partition("/")
            cards = fleet.as_written.pools_of(home)[key].accelerator
            what = cards.name if cards else what
        yield f"To find it for a later day, run `accelfleet find {what} --count {count} --days 7`."
