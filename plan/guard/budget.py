"""What a change does to a fleet's cost, and whether its budget allows that."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from accelfleet import kinds
from accelfleet.config.base import Problem
from accelfleet.config.cost_outputs import Dollars
from accelfleet.config.data import KeyPath
from accelfleet.config.file.errors import FleetError
from accelfleet.config.file.loader import Loaded
from accelfleet.config.fleet import FleetSpec
from accelfleet.config.money import HOURS_A_MONTH, Budget
from accelfleet.config.outputs import Report
from accelfleet.kinds import names
from accelfleet.kinds.meters import Meter
from accelfleet.plan import cost
from accelfleet.plan.cost import money
from accelfleet.plan.guard import overlap, pricing
from accelfleet.plan.guard.counting import Counting

_ROUNDING = 1e-6


class PlanCost(Report):
    """US dollars an hour. Each side is at its own `price`, or at this version's prices."""

    before: Dollars
    """During an unfinished swap, as the last finished `up` left it."""
    after: Dollars
    """With what this plan retains."""
    peak: Dollars
    """The most that is billed at any time during or after this plan, with what it retains."""
    retained: float = 0
    """The part of `after.max` that leaves the stack and goes on billing."""
    estimated: float = 0
    """The part of `after.max` that rests on estimates."""
    unpriced: list[str]
    """What has no known price on one side or both, and is left out there."""
    budget: float | None = None
    counted: float | None = None
    """What a budget counts in place of `after.max`, where a pool has `fallbacks` or `expires`."""
    over_budget: str | None = None
    """Why the budget refuses this change, if it does."""
    needs_price: dict[str, str] = {}
    """With a budget, each line that it cannot check in this change, and what to do."""
    warnings: list[str] = []


@dataclass(frozen=True)
class Before:
    """The old side of a change, under the new side's names."""

    held: Sequence[Meter]
    stated: Sequence[Meter] = ()
    """As the file had them that was last applied."""
    finished: Sequence[Meter] | None = None
    """As the last `up` that finished left them, where that is known."""
    swapping: bool = False
    retained: Collection[str] = ()
    doubled: Collection[str] = ()
    """These two are as `overlap.parting` gives them."""
    counting: Counting = field(default_factory=Counting)
    """As the file had it that was last applied."""


def compare(
    before: Before,
    after: Sequence[Meter],
    budget: Budget | None,
    named: Collection[str],
    counting: Counting | None = None,
) -> PlanCost:
    """The cost of a change, against the budget.

    `named` are the pools and requests that the new file names, and so can price.
    """
    counting, earlier = counting or Counting(), before.counting
    # A move to another choice is no edit that its `price` could outlive.
    moving = earlier.dearest.keys() & counting.dearest.keys()
    before = replace(before, stated=[one for one in before.stated if one.pool not in moving])
    change = _compare(before, after, budget, named)
    if not (counting or earlier):
        return change
    finished = before.finished and earlier.over(before.finished)
    side = replace(before, held=earlier.over(before.held), finished=finished)
    worst = _compare(side, counting.over(after), budget, named)
    at_dearest = Counting(counting.dearest).over(after)
    verdict = {
        "counted": worst.after.max,
        "peak": _compare(before, at_dearest, None, named).peak,
        "needs_price": worst.needs_price,
        "over_budget": worst.over_budget and f"{worst.over_budget}{counted_how(counting)}",
    }
    return change.model_copy(update=verdict)


def counted_how(counting: Counting) -> str:
    """Sentences to follow one that gives what a budget counts."""
    dearest, ending = (cost.listed(sorted(part)) for part in (counting.dearest, counting.shares))
    return f" It counts the dearest choice of {dearest}." * bool(dearest) + (
        f" It counts only the hours left of {ending}." * bool(ending)
    )


def _compare(
    before: Before, after: Sequence[Meter], budget: Budget | None, named: Collection[str]
) -> PlanCost:
    asked, named = cost.due(after, before.held), set(named)
    outlived = pricing.outlived(before.stated, (one for one in asked if one.name in named))
    wanted = pricing.filled(pricing.at_list_price(asked, outlived), before.held)
    held, kept = overlap.set_apart(cost.due(before.held), before.retained, before.doubled)
    old, new = cost.sum_of(held), cost.sum_of([*wanted, *kept])
    # To learn the price of what runs is no rise.
    settled, shown = pricing.filled(held, wanted), held
    if before.finished is not None:
        done = cost.due(before.finished, before.held)
        done = overlap.set_apart(done, before.retained, before.doubled)[0]
        settled = overlap.cheaper(settled, pricing.filled(done, wanted))
        shown = overlap.cheaper(held, done) if before.swapping else held
    repriced = pricing.repriced(held, wanted)
    peak = overlap.peak(repriced, [*wanted, *kept])
    rise = new[1] - cost.sum_of(settled)[1]
    overlaps = peak[1] > max(new[1], cost.sum_of(repriced)[1]) + _ROUNDING
    why = _rise_refusal(rise, new[1], cost.sum_of(kept)[1], budget, shown is not held)
    why = why or (_overlap_refusal(peak[1], budget) if overlaps else None)
    rises = not why and (rise > _ROUNDING or overlaps)
    needs = outlived | pricing.missing(held, asked, named, rises)
    warnings = [
        *cost.staleness(asked),
        *pricing.doubts(wanted),
        *_still_reserved(held, wanted, kept),
    ]
    return PlanCost(
        before=cost.hourly(cost.sum_of(shown)),
        after=cost.hourly(new),
        peak=cost.hourly((max(peak[0], old[0]), max(peak[1], old[1]))),
        retained=cost.hourly(cost.sum_of(kept)).max,
        estimated=cost.hourly(cost.estimated([*wanted, *kept])).max,
        unpriced=sorted({one.name for one in (*held, *wanted) if cost.rate(one) is None}),
        budget=budget and budget.an_hour,
        over_budget=why,
        needs_price=needs if budget else {},
        warnings=warnings if budget else [*warnings, *outlived.values()],
    )


def towards(fleet: FleetSpec | None, before: Before, wanted: Sequence[Meter]) -> PlanCost:
    """The cost of a change to this fleet.

    `wanted` are the fleet's meters, so the new side is what `accelfleet cost` says.
    """
    budget, named = (fleet.budget, paths_of(fleet)) if fleet else (None, {})
    return compare(before, wanted, budget, named, Counting.of(fleet))


def excess(most: float, budget: Budget | None) -> str | None:
    """How an hourly cost exceeds a budget, in the budget's own unit. None if it does not."""
    if not budget or most <= budget.an_hour + _ROUNDING:
        return None
    hours, unit = (1, "an hour") if budget.hourly else (HOURS_A_MONTH, "a month")
    return (
        f"{money(most * hours)} {unit}, which is over its budget of {money(budget.an_hour * hours)}"
    )


def too_large(most: float, budget: Budget | None) -> str | None:
    over = excess(most, budget)
    return over and f"The fleet can cost {over}. Make a pool smaller, or raise `budget`."


def _rise_refusal(
    rise: float, most: float, retained: float, budget: Budget | None, swapping: bool
) -> str | None:
    if rise <= _ROUNDING or not (why := too_large(most, budget)):
        return None
    since = " to the last `up` that finished" * swapping
    kept = f" What this plan retains goes on billing, and is {money(retained)} an hour of that."
    return f"This change adds {money(rise)} an hour{since}. {why}{kept * bool(retained)}"


def _overlap_refusal(peak: float, budget: Budget | None) -> str | None:
    over = excess(peak, budget)
    return over and (
        "This change adds before it gives anything up, and holds both until what it adds is in "
        f"service. Until then the fleet can cost {over}. Raise `budget` for this `up`, and lower "
        "it afterwards. Or use two `up`s: give up the old in one, and add the new in the next, "
        "at the risk that there is no stock for it."
    )


def _still_reserved(
    held: Sequence[Meter], wanted: Sequence[Meter], kept: Sequence[Meter]
) -> Iterable[str]:
    sizes = {one.key: one.size[1] for one in (*wanted, *kept) if one.prepaid}
    less = sorted({one.name for one in held if one.prepaid and sizes.get(one.key, 0) < one.size[1]})
    if less:
        yield (
            f"What {cost.listed(less)} gives up leaves the fleet's cost, but not your bill: the "
            "cloud charges for a reservation, Capacity Block or training plan until it ends."
        )


def paths_of(fleet: FleetSpec) -> dict[str, KeyPath]:
    """Where the file has each pool and request whose `price` counts.

    A system pool that we add has no such key, and nor has a group in a cluster's `overrides`.
    """
    paths: dict[str, KeyPath] = {
        f"tpu_requests/{n}": ("tpu_requests", n) for n in fleet.tpu_requests
    }
    for name, cluster in fleet.clusters.items():
        for section in ("pools", "restricted_pools"):
            for pool in getattr(cluster, section, {}):
                paths[f"{name}/{pool}"] = ("clusters", name, section, pool)
    overridden = {name for kind in kinds.KINDS for name in kind.overridden(fleet)}
    return {name: path for name, path in paths.items() if name not in overridden}


def require_prices(change: PlanCost | None, loaded: Loaded) -> None:
    """Raise FleetError, with file and line, for each thing that needs a price."""
    if change and change.needs_price:
        paths = paths_of(loaded.fleet)
        placed = {
            why: loaded.fault(Problem(paths.get(name) or _path_of(name, loaded.fleet), ""))
            for name, why in change.needs_price.items()
        }
        # The way through needs a machine's name, which a plan shows even if `overrides` gave it.
        raise FleetError(replace(fault, message=why) for why, fault in placed.items())


def _path_of(line: str, fleet: FleetSpec) -> KeyPath:
    """The place in the file of a line that is no pool of the file's."""
    owner, _, what = line.partition(" ")
    cluster, _, group = owner.partition("/")
    keys = {"file": "filesystem", "auto-provisioned": "auto_provisioning"}
    key = "overrides" if group else keys.get(what.partition(" ")[0], "")
    return ("clusters", cluster, *[key] * bool(getattr(fleet.clusters.get(cluster), key, None)))


def resized(billed: Sequence[Meter], sizes: Mapping[str, tuple[int, int]]) -> list[Meter]:
    """The meters at these sizes, without the pools that `sizes` lacks."""
    return [
        meter._replace(size=sizes[meter.pool]) if meter.pool else meter
        for meter in billed
        if not meter.pool or meter.pool in sizes
    ]


def renamed(billed: Sequence[Meter], moved: names.Names) -> list[Meter]:
    """A line of the bill starts with the name of its pool, request or cluster."""

    def today(name: str) -> str:
        owner, space, rest = name.partition(" ")
        return names.translated(owner, moved) + space + rest

    return [one._replace(name=today(one.name), pool=one.pool and today(one.pool)) for one in billed]
