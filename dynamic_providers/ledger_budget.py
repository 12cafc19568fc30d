"""The budget under plain `pulumi`, which the ledger's `check` enforces."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from accelfleet import kinds
from accelfleet.clouds.clients import Clouds
from accelfleet.config import choices
from accelfleet.config.data import Json
from accelfleet.config.money import Budget
from accelfleet.kinds import billing, names, read_all
from accelfleet.kinds.holding import Holding, Resource
from accelfleet.kinds.meters import FromFiles, Meter
from accelfleet.plan import swaps
from accelfleet.plan.guard import budget, migrate, overlap, stack_cost
from accelfleet.plan.guard.counting import Counting
from accelfleet.plan.steps import parents_of


def refusals(
    olds: Json, news: Json, state: Sequence[Resource], named: Collection[str], clouds: Clouds
) -> Iterator[str]:
    """Why the budget refuses the update.

    `olds` and `news` are the ledger's inputs. `named` are the pools that can have a `price`.
    """
    old, new = migrate.of_ledger(olds), migrate.of_ledger(news)
    after, cap = new.meters(new.names) or [], Budget.model_construct(**news["budget"])
    was, now = names.aligned(old.holdings, new.holdings), new.holdings
    before = _before(migrate.started_meters(state, after, olds), after, was, now, state)
    at = choices.now()
    earlier, counting = (Counting.under(one.terms(new.names), cap, at) for one in (old, new))
    before = replace(before, counting=earlier)
    change = budget.compare(before, after, cap, named, counting)
    if change.over_budget or change.needs_price:
        by_hand = _grown(was or now, before.held, clouds)
        finished = before.finished and stack_cost.grown(before.finished, by_hand)
        before = replace(before, held=stack_cost.grown(before.held, by_hand), finished=finished)
        change = budget.compare(before, after, cap, named, counting)
    for why in filter(None, [*change.needs_price.values(), change.over_budget]):
        yield f"{why} Nothing was changed."


def _before(
    stated: Sequence[Meter],
    after: Sequence[Meter],
    was: Sequence[Holding],
    now: Sequence[Holding],
    state: Sequence[Resource],
) -> budget.Before:
    """What was billed before the update.

    The ledger is saved first, so the state may hold what an update then failed to give up.
    """
    parents, finished = parents_of(state), stack_cost.last_finished(state)
    held = stack_cost.ours(one for resource in state for one in kinds.recorded(resource, parents))
    files = FromFiles(fleet=None, wanted=after, applied=stack_cost.applied(state, stated))
    recorded = billing.recorded(held, state, files)
    # Only the state has the version of a cluster whose file names none.
    versioned = {meter.name for meter in recorded if meter.since}
    billed = [meter for meter in stated if meter.name not in versioned]
    lines = {(meter.name, meter.pool) for meter in billed}
    billed += [meter for meter in recorded if (meter.name, meter.pool) not in lines]
    retained, doubled = overlap.parting(was, now)
    retained |= overlap.lines_of(one for one in held if one.retained) - overlap.lines_of(now)
    swapping = any(one.type == swaps.MARK for one in state)
    return budget.Before(billed, stated, finished, swapping, retained, doubled)


def _grown(held: Sequence[Holding], billed: Sequence[Meter], clouds: Clouds) -> Counter[str]:
    """The nodes that each fixed pool has been given by hand."""
    fixed = [one for one in held if one.fixed_size is not None]
    running, live = Counter[str](), read_all(clouds, fixed)
    for one in filter(lambda one: one.key in live, fixed):
        running[one.name] += live[one.key].target or 0
    return running - Counter({meter.pool: meter.size[1] for meter in billed if meter.pool})
