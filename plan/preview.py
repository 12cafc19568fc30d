"""The plan that the engine's steps amount to."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from accelfleet import kinds
from accelfleet.config.data import Json
from accelfleet.config.fleet import FleetSpec
from accelfleet.config.outputs import PoolOutputs
from accelfleet.kinds.common import name_of, sized
from accelfleet.kinds.holding import Holding
from accelfleet.kinds.live import Live
from accelfleet.plan import expiry, fallbacks
from accelfleet.plan.exported import outputs_of, quotas_deployed
from accelfleet.plan.guard import stack_cost
from accelfleet.plan.guard.counting import moment
from accelfleet.plan.guard.losses import Loss, Readings, as_live
from accelfleet.plan.guard.naming import named_steps
from accelfleet.plan.guard.reasons import Cause, Reason
from accelfleet.plan.plan import Change, Edited, Plan, make_plan, quotas_of
from accelfleet.plan.steps import Step, parents_of


@dataclass(frozen=True)
class Forecast:
    """What a step would really do to a dynamic resource, which its old inputs do not tell."""

    spent: str | None = None
    """Why the object holds nothing, so that deleting or replacing it is no loss."""
    inputs: Json | None = None
    """The live object as a request, also where a create would resume or adopt it."""
    drift: list[str] = field(default_factory=list)
    """What an update would change."""


def plan_of_steps(
    stack: str,
    steps: Sequence[Step],
    fleet: FleetSpec | None,
    live: Readings | None = None,
    forecasts: Mapping[str, Forecast] | None = None,
    counted: Mapping[str, int] | None = None,
    edits: Sequence[Edited] = (),
) -> Plan:
    """The plan that some steps amount to.

    `fleet` is None in a destroy. `forecasts` are by URN. `counted` is the engine's summary.
    """
    steps, forecasts = named_steps(steps, fleet), forecasts or {}
    before, after, seen = sides_of(steps, fleet, live, forecasts)
    deployed = outputs_of(step.old for step in steps if step.old)
    plan = make_plan(
        stack,
        before,
        after,
        live=seen,
        quotas=(quotas_deployed(deployed), quotas_of(fleet)),
        changes=[_change(step, forecasts) for step in steps if step.op != "same"],
        unchanged=sum(step.op == "same" for step in steps),
        edits=edits,
    )
    losses = [*plan.losses, *_unseen(plan, counted or {})]
    state = [step.old for step in steps if step.old]
    change = stack_cost.towards(fleet, before, after, seen, state)
    notes = [*plan.notes, *_adoptions(steps)]
    plan = plan.model_copy(update={"losses": losses, "cost": change, "notes": notes})
    if not fleet:
        return plan
    return with_terms(plan, fleet, (as_live(before, after, seen), after), expiry.applied(state))


def with_terms(
    plan: Plan, fleet: FleetSpec, sides: tuple[list[Holding], list[Holding]], applied: expiry.Ends
) -> Plan:
    """A plan with what `fallbacks` and `expires` add to it. `sides` are as in `expiry.judged`."""
    losses = expiry.judged(plan.losses, sides, applied, expiry.stated(fleet), moment(fleet))
    choices, notes = list(fallbacks.listed(fleet)), [*plan.notes, *expiry.notes(fleet, sides)]
    return plan.model_copy(update={"losses": losses, "choices": choices, "notes": notes})


def sides_of(
    steps: Sequence[Step],
    fleet: FleetSpec | None,
    live: Readings | None,
    forecasts: Mapping[str, Forecast],
) -> tuple[list[Holding], list[Holding], Readings]:
    """What is held before and after steps that have today's names, and what is seen of it."""
    seen = dict(live or {})
    parents = parents_of(step.resource for step in steps)
    deployed = outputs_of(step.old for step in steps if step.old)
    declared = fleet.named_pools() if fleet else {}
    before: list[Holding] = []
    after: list[Holding] = []
    for step in steps:
        forecast = forecasts.get(step.resource.urn, Forecast())
        old = step.old or (step.new if step.imported else None)
        if forecast.inputs is not None:
            old = replace(old or step.resource, inputs=forecast.inputs)
        held = kinds.recorded(old, parents) if old else []
        if forecast.spent:
            # A spent quota may still have its namespace, which only a read of it tells.
            gone = Live("", spent=forecast.spent)
            seen |= {one.key: gone for one in held if one.sort.role != "team"}
        before += (_described(one, declared | deployed.pools) for one in held)
        after += (_described(one, declared) for one in _new_side(step, parents))
    # No step changes these, and they are billed before the plan as they are after it.
    theirs = kinds.unmanaged(fleet)
    return [*before, *theirs], [*after, *theirs], seen


def _new_side(step: Step, parents: Mapping[str, str]) -> Iterator[Holding]:
    for holding in kinds.recorded(step.new, parents) if step.new else ():
        if step.op == "replace":
            yield replace(holding, replaced_by=step.keys)
        elif step.op == "same":
            yield replace(holding, touched=())
        else:
            sent = bool(set(holding.sort.sized_by) & set(step.keys))
            yield replace(holding, touched=step.paths, sends_size=sent)


def _described(holding: Holding, pools: Mapping[str, PoolOutputs]) -> Holding:
    """Add what no resource says: Karpenter's bounds, and a machine newer than the catalog."""
    pool = pools.get(holding.name)
    if not pool or holding.sort.role != "pool" or holding.hardware not in (None, pool.machine):
        return holding
    scaled = (0, pool.nodes.max) if holding.sort.holds_size else None
    return replace(
        replace(holding, **sized(pool)), nodes=holding.nodes or scaled, mode=holding.mode
    )


def _adoptions(steps: Sequence[Step]) -> Iterator[str]:
    parents = parents_of(step.resource for step in steps)
    held = (
        one for step in steps if step.imported for one in kinds.recorded(step.resource, parents)
    )
    if pools := sorted({one.name for one in held if one.sort.role == "pool"}):
        yield (
            f"These are adopted with the nodes that they have: {', '.join(pools)}. From then on, "
            "`destroy` deletes them."
        )


def _unseen(plan: Plan, counted: Mapping[str, int]) -> Iterator[Loss]:
    """A loss for the steps that the engine counted, and that never reached us."""
    missing = sum(
        max(counted.get(op, 0) - plan.summary[op], 0) for op in ("update", "replace", "delete")
    )
    if missing:
        yield Loss.in_doubt("stack", Reason(Cause.STEPS_NOT_SEEN, detail=str(missing)))


def _change(step: Step, forecasts: Mapping[str, Forecast]) -> Change:
    resource = step.resource
    details = []
    if forecast := forecasts.get(resource.urn):
        details = [forecast.spent] if forecast.spent and step.old else list(forecast.drift)
    if step.imported or (forecast and not step.old and forecast.inputs is not None):
        details.insert(0, "it exists, and is taken over")
    if step.op == "delete" and resource.type == "kubernetes:core/v1:Namespace":
        details = ["with the jobs and volume claims in it"]
    if step.op in ("delete", "replace") and step.old and step.old.retained:
        what = "it" if step.op == "delete" else "the old one"
        details = [f"retained: {what} leaves the stack and stays in the cloud"]
    return Change(
        op=step.op,
        type=resource.type,
        name=name_of(resource.urn),
        urn=resource.urn,
        keys=list(step.keys),
        details=details,
    )
