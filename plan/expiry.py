"""`expires` and the guard. Consent is given when the time is applied, and not when it comes."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

from accelfleet import kinds
from accelfleet.config.fleet import FleetSpec
from accelfleet.kinds import names
from accelfleet.kinds.holding import Holding, Resource
from accelfleet.plan.guard import migrate, wording
from accelfleet.plan.guard.losses import Loss, totals
from accelfleet.plan.guard.reasons import Cause, Reason
from accelfleet.plan.guard.terms import Term, Terms
from accelfleet.plan.steps import parents_of

Ends = Mapping[str, datetime]
"""By the name of a pool or request."""


def ends(terms: Terms) -> dict[str, datetime]:
    return {name: one.expires for name, one in terms.items() if one.expires}


def applied(resources: Sequence[Resource]) -> dict[str, datetime]:
    """The ends that a stack's last update was allowed to set."""
    return ends(migrate.started_terms(resources))


def owed(resources: Sequence[Resource], fleet: FleetSpec) -> dict[str, Term]:
    """The ends of what has left the file. They hold until an update has deleted it."""
    if not (was := applied(resources)):
        return {}
    parents, written = parents_of(resources), fleet.as_written
    held = {one.name for resource in resources for one in kinds.recorded(resource, parents)}
    left = held - names.first_names(written).keys()
    return {name: Term(expires=end) for name, end in was.items() if name in left}


def stated(fleet: FleetSpec) -> dict[str, datetime]:
    return {name: one.expires for name, one in fleet.obtainables().items() if one.expires}


def sooner(was: Ends, wanted: Ends) -> set[str]:
    """What is given an end, or has its end brought forward."""
    return {name for name, end in wanted.items() if name not in was or end < was[name]}


def judged(
    losses: Sequence[Loss],
    sides: tuple[Sequence[Holding], Sequence[Holding]],
    was: Ends,
    wanted: Ends,
    at: datetime,
) -> list[Loss]:
    """The losses, less the releases that are due, and with each end that comes sooner.

    `sides` are what holds something now, and what the change leaves.
    """
    running, staying = ({n for n, size in totals(side).items() if size[1]} for side in sides)
    due = {name for name, end in was.items() if end <= at} - staying
    by_name = {loss.name: loss for loss in losses if loss.name not in due}
    for name in sooner(was, wanted) & running & staying:
        reason = Reason(Cause.EXPIRES, detail=f"{wanted[name]:%Y-%m-%d %H:%M} UTC")
        alone = Loss(name=name, kind="released", why="", consent=[name])
        reasons = [*(loss := by_name.get(name, alone)).reasons, reason]
        why = "; ".join(filter(None, [loss.why, wording.why([reason])]))
        by_name[name] = loss.model_copy(update={"why": why, "reasons": reasons})
    return [by_name[name] for name in sorted(by_name)]


def notes(fleet: FleetSpec, sides: tuple[Sequence[Holding], Sequence[Holding]]) -> Iterator[str]:
    """A sentence for each pool or request that a plan releases because its time has come."""
    running, staying = ({n for n, size in totals(side).items() if size[1]} for side in sides)
    for name, end in stated(fleet).items():
        if name in running - staying:
            yield f"{name} expired at {end:%Y-%m-%d %H:%M} UTC, so its nodes are released."
