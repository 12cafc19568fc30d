"""Whether a plan that is made again does more than the one that was shown.

Each function gives the first thing that does as a sentence, or else None.
"""

from collections.abc import Collection, Iterable, Sequence

from accelfleet.kinds.holding import Holding
from accelfleet.plan.guard.losses import Loss, totals
from accelfleet.plan.plan import Plan
from accelfleet.plan.swaps import MARK


def new_loss(shown: Plan, losses: Iterable[Loss]) -> str | None:
    """A loss that was not shown, if there is one.

    A loss counts as shown only if it is the same in all that a saved plan keeps.
    """
    known = [loss.model_dump() for loss in shown.losses]
    for loss in losses:
        if loss.model_dump() not in known:
            return f"There is a loss that the plan did not show ({loss.name}: {loss.why})"
    return None


def after_preparing(shown: Plan, now: Plan, mended: Collection[str]) -> str | None:
    """What a plan does beyond what was shown, once the stack is prepared.

    `mended` are the URNs that the engine has read since, whose steps were only foreseen.
    """
    ops = {change.urn: change.op for change in shown.changes}
    unshown = (
        change
        for change in now.changes
        if not (change.type.startswith("pulumi:providers:") and change.op == "update")
        if change.urn not in mended
        if change.urn not in ops or change.op not in ("update", ops[change.urn])
    )
    causes = (f"The update would now {change.op} {change.name}" for change in unshown)
    return new_loss(shown, now.losses) or next(causes, None)


def after_stage(shown: Plan, rest: Plan, added: Sequence[Holding]) -> str | None:
    """What the rest of a plan does beyond what was shown.

    `added` is what the stage created. Of the steps, only those that end something count.
    """
    ops = {(change.op, change.urn) for change in shown.changes}
    ops |= {("delete", urn) for op, urn in ops if op == "replace"}  # Its old half may be left.
    ending = (c for c in rest.changes if c.op in ("replace", "delete") and c.type != MARK)
    causes = (f"The update would now {c.op} {c.name}" for c in ending if (c.op, c.urn) not in ops)
    others = (loss for loss in rest.losses if not was_shown(loss, shown, rest, added))
    return new_loss(shown, others) or next(causes, None)


def after_moving(shown: Plan, rest: Plan, added: Sequence[Holding]) -> str | None:
    """What a plan does beyond what was shown, once a pool has moved to another choice.

    What belongs to that choice was shown only as a choice, so its steps do not count.
    """
    others = (loss for loss in rest.losses if not was_shown(loss, shown, rest, added))
    return new_loss(shown, others) or (rest.cost.over_budget if rest.cost else None)


def was_shown(loss: Loss, shown: Plan, rest: Plan, added: Iterable[Holding]) -> bool:
    """Whether a loss that is left after the adding stage takes no more than the plan said.

    Its words may differ, since the stack's outputs no longer describe what is leaving. `added` is
    what that stage created, which may have the name of what it replaces.
    """

    def most(plan: Plan) -> int:
        sizes = (entry.nodes_before for entry in plan.capacity if entry.name == loss.name)
        return sum(size.max for size in sizes if size)

    same = any((one.name, one.kind) == (loss.name, loss.kind) for one in shown.losses)
    new = totals(added).get(loss.name, (0, 0))[1]
    return same and loss.kind == "released" and most(rest) - new <= most(shown)
