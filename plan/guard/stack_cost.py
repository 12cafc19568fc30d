"""What a deployed stack costs, and what a plan does to that."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from accelfleet import kinds
from accelfleet.config.fleet import FleetSpec
from accelfleet.kinds import billing
from accelfleet.kinds.common import FLEET_TYPE
from accelfleet.kinds.holding import Holding, Resource
from accelfleet.kinds.meters import FromFiles, Meter
from accelfleet.plan import cost, swaps
from accelfleet.plan.guard import budget, migrate, overlap, pricing
from accelfleet.plan.guard.budget import PlanCost
from accelfleet.plan.guard.counting import Counting, moment
from accelfleet.plan.guard.losses import Readings, as_live, totals
from accelfleet.plan.steps import parents_of, root_of


def towards(
    fleet: FleetSpec | None,
    before: Sequence[Holding],
    after: Sequence[Holding],
    live: Readings,
    state: Sequence[Resource],
) -> PlanCost:
    """What a plan does to a stack's cost.

    `before` and `after` are the two sides of the engine's steps. A destroy has no `fleet`.
    """
    wanted, before, after = cost.meters_of(fleet) if fleet else [], ours(before), ours(after)
    stated, finished = migrate.started_meters(state, wanted), last_finished(state)
    files = FromFiles(fleet=fleet, wanted=wanted, applied=applied(state, stated))
    swapping = any(one.type == swaps.MARK for one in state)
    limit = fleet.budget if fleet else None
    earlier = Counting.under(migrate.started_terms(state), limit, moment(fleet))

    def change_from(held: Sequence[Holding]) -> PlanCost:
        billed = billing.recorded(held, state, files)
        done = finished and grown(finished, _most(held) - _most(before))
        side = budget.Before(billed, stated, done, swapping, *overlap.parting(held, after), earlier)
        return budget.towards(fleet, side, wanted)

    change = change_from(as_live(before, after, live))
    if change.needs_price:  # What is only put back, as after a preemption, is not new.
        edited = change_from(before).needs_price
        needs = {name: why for name, why in change.needs_price.items() if name in edited}
        change = change.model_copy(update={"needs_price": needs})
    return change


def overspent(
    fleet: FleetSpec, resources: Sequence[Resource], holdings: Sequence[Holding], live: Readings
) -> str | None:
    """Why what a stack holds now, at its live sizes, is over the file's budget. Else None."""
    if not fleet.budget:
        return None
    wanted, running = cost.meters_of(fleet), []
    for one in ours(holdings):
        seen = live.get(one.key)
        if seen and seen.target is not None:
            one = replace(
                one, nodes=(seen.target, max(seen.target, one.nodes[1] if one.nodes else 0))
            )
        if not (seen and seen.spent):
            running.append(one)
    billed = meters_of(running, fleet, resources)
    ending = Counting.under(migrate.started_terms(resources), fleet.budget, moment(fleet)).shares
    billed = Counting(shares=ending).over(billed)
    over = budget.excess(cost.sum_of(pricing.filled(cost.due(billed), wanted))[0], fleet.budget)
    return over and (
        f"At its live sizes the fleet costs {over}. Run `up` if the file asks for less. Otherwise "
        "make a pool smaller, or raise `budget`."
    )


def meters_of(
    holdings: Sequence[Holding], fleet: FleetSpec, state: Sequence[Resource]
) -> list[Meter]:
    """What holdings of a state are billed as, with the own prices of this file and earlier ones."""
    wanted = cost.meters_of(fleet)
    earlier = applied(state, migrate.started_meters(state, wanted))
    return billing.recorded(holdings, state, FromFiles(fleet=fleet, wanted=wanted, applied=earlier))


def ours(holdings: Iterable[Holding]) -> list[Holding]:
    """The holdings that belong to the fleet. A program's other components are on neither side."""
    return [one for one in holdings if f"{FLEET_TYPE}$" in one.urn or one.is_unmanaged]


def last_finished(state: Sequence[Resource]) -> list[Meter] | None:
    """The meters of the last whole update, under today's names."""
    return migrate.finished(state).meters(root_of(state).names)


def applied(state: Sequence[Resource], stated: Sequence[Meter]) -> list[Meter]:
    """The meters of earlier files, with `stated`, those of the last update, at the end."""
    todays, records = root_of(state).names, (migrate.finished(state), migrate.started(state))
    left = [meter for record in records for meter in record.left(todays)]
    return [*left, *(last_finished(state) or ()), *stated]


def left(state: Sequence[Resource], fleet: FleetSpec) -> list[Meter]:
    """What a stack holds at a price of its own, and the fleet lacks.

    An update may fail to delete it, and no later file tells that price.
    """
    earlier = applied(state, migrate.started(state).meters(root_of(state).names) or ())
    if all(meter.price is None for meter in earlier):
        return []
    wanted, parents = cost.meters_of(fleet), parents_of(state)
    held = ours(one for resource in state for one in kinds.recorded(resource, parents))
    billed = billing.recorded(held, state, FromFiles(fleet=None, wanted=wanted, applied=earlier))
    keys = {meter.key for meter in wanted}
    return [meter for meter in billed if meter.price is not None and meter.key not in keys]


def grown(billed: Sequence[Meter], by_hand: Counter[str]) -> list[Meter]:
    """Where a pool has been grown by hand, a size above the file's may still be a saving."""
    sizes = {m.pool: (m.size[0], m.size[1] + by_hand[m.pool]) for m in billed if m.pool}
    return budget.resized(billed, sizes)


def _most(holdings: Iterable[Holding]) -> Counter[str]:
    return Counter({name: size[1] for name, size in totals(holdings).items()})
