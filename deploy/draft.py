"""Make a plan from the engine's preview and the live clouds, and check that it still holds."""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from accelfleet import kinds
from accelfleet.catalog.machine import nearest
from accelfleet.clouds import threads
from accelfleet.clouds.clients import Clouds
from accelfleet.config import choices
from accelfleet.config.file.errors import FleetError
from accelfleet.config.file.loader import Loaded
from accelfleet.config.fleet import FleetSpec
from accelfleet.config.standing import expired
from accelfleet.deploy import refusals, swapping
from accelfleet.deploy.engine import messages, reading_only
from accelfleet.deploy.engine.events import Listener
from accelfleet.deploy.engine.project import program_of
from accelfleet.deploy.engine.run import Engine
from accelfleet.deploy.engine.state import State
from accelfleet.deploy.errors import BadRequest, DeployError, PlanFailed, Protected, StalePlan
from accelfleet.dynamic_providers import forecast, permit
from accelfleet.kinds import read_all
from accelfleet.kinds.common import name_of
from accelfleet.kinds.holding import Holding
from accelfleet.kinds.names import reused
from accelfleet.plan import drift, excess, open_pools, stages, swaps
from accelfleet.plan.guard import applied, keeping, renames
from accelfleet.plan.guard.budget import require_prices
from accelfleet.plan.guard.counting import moment
from accelfleet.plan.guard.losses import Readings, given_up
from accelfleet.plan.guard.naming import named_steps
from accelfleet.plan.order import Stage
from accelfleet.plan.plan import Basis, Edited, Plan, Removal
from accelfleet.plan.preview import plan_of_steps, sides_of
from accelfleet.plan.redaction import veiled
from accelfleet.plan.steps import Step, from_events


@dataclass(frozen=True)
class Draft:
    """A plan, with all that is needed to apply it."""

    plan: Plan
    loaded: Loaded
    state: State
    steps: Sequence[Step]
    replace: Sequence[str]
    """URNs."""
    counted: Mapping[str, int]
    binding: Path
    """The engine's own plan, to which it holds an update."""
    waiting: Sequence[Holding]
    """What waits for stock, and is deleted or replaced."""
    swap: swaps.Swap | None = None
    drifts: Sequence[drift.Drift] = ()
    """The engine has the steps that mend these only after it has read them."""


def clouds_of(fleet: FleetSpec) -> Clouds:
    return Clouds(fleet.aws, fleet.gcp)


def draft(
    engine: Engine, loaded: Loaded, binding: Path, names: Sequence[str], refresh: bool = False
) -> Draft:
    """Run a preview, and make its plan. `names` are what the user asked to replace."""
    state, fleet = State.of(engine.stack, loaded.fleet), loaded.fleet
    engine.veil.add(fleet.as_written, applied.once_hidden(state.resources))
    _tell_standing(engine, fleet)
    urns = [urn for name in names for urn in _urns_of(name, state)]
    _require_free_names(state, loaded)
    options = {"refresh": refresh or None, **reading_only.options(engine, fleet, refresh)}
    preview = partial(_preview, engine, loaded, plan=str(binding), **options)
    with threads.readers() as beside:
        reading = beside.submit(_read, fleet, state)
        steps, counted = preview(replace=urns)
        live = reading.result()
    # No provider repairs these: it follows a failed create with an update that sends nothing.
    staying = {step.resource.urn for step in steps if step.op in ("same", "update")}
    seen = [(one, held, live[held.key]) for one, held in state.held if held.key in live]
    if failed := [one.urn for one, _, now in seen if now.failed and one.urn in staying]:
        urns += failed
        steps, counted = preview(replace=urns)
    if urns:
        saved = json.loads(binding.read_bytes())
        binding.write_text(json.dumps(stages.allowing_removals(saved, steps, urns)), "utf-8")
    if gone := drift.gone_clusters(steps, state.held, live):
        raise DeployError(
            f"{', '.join(gone)} no longer exists in the cloud, and nothing was changed. To build "
            "it again, run `refresh` and then `up`. Otherwise remove it from the file."
        )
    drifts = list(drift.found(steps, state.held, live))
    steps = drift.mending(steps, drifts)
    ops = {step.resource.urn: step for step in steps}
    notes, waiting = list(dict.fromkeys(one.note for one in drifts)), []
    for resource, holding, now in seen:
        step, cause = ops.get(resource.urn), f" ({now.message})" if now.message else ""
        label = holding.name if holding.sort.role == "pool" else name_of(resource.urn)
        if resource.urn in failed:
            notes.append(f"{label} is {now.status}{cause}, so it is replaced.")
        elif now.waiting and step and step.op in ("delete", "replace"):
            waiting.append(holding)
        elif now.waiting and step and step.op == "update" and step.keys:
            raise DeployError(
                f"{label} is waiting for stock{cause}, and GKE cannot edit it until then. Undo "
                f"the edit, or give up its place in the queue with --replace {label}."
            )
        elif now.waiting:
            notes.append(f"{label} is waiting for stock{cause}.")
    edited = applied.edits_since(state.resources, state.held, fleet)
    plan = _plan(engine, state, fleet, steps, live, counted, edited)
    require_prices(plan.cost, loaded)
    basis = Basis(
        files=_digests(engine, loaded),
        state=state.digest,
        sizes=_sizes(state, live),
        replace=list(names),
        expired=sorted(expired(fleet.as_written, moment(fleet))),
    )
    swap = swapping.swap_of(plan, steps, loaded, binding)
    notes += [
        f"{name} leaves the stack, and keeps running for another tool to manage."
        for name in sorted({one.name for one in state.unmanaged if one not in state.watched})
    ]
    notes += [*plan.notes, *open_pools.notes(fleet, plan.added)]
    notes += [*swaps.notes(plan, swap), *map(str, loaded.merge_warnings)]
    notes = list(map(engine.veil.over, notes))
    plan = plan.model_copy(update={"notes": notes, "basis": None if refresh else basis})
    return Draft(plan, loaded, state, steps, urns, counted, binding, waiting, swap, drifts)


def _tell_standing(engine: Engine, fleet: FleetSpec) -> None:
    standing = fleet.standing.model_dump_json() if fleet.standing else ""
    engine.env[permit.standing_variable(fleet.name)] = standing


def _require_free_names(state: State, loaded: Loaded) -> None:
    if state.records:
        last, wanted = State(state.deployment).holdings, kinds.declared(loaded.fleet, loaded.files)
        if taken := list(reused(last, wanted)):
            raise FleetError(map(loaded.fault, taken))


def _require_unprotected(going: Iterable[Holding], state: State, fleet: FleetSpec) -> None:
    protected = keeping.protected_in_file(fleet), keeping.protected_in_state(state.resources)
    if any(protected) and (causes := keeping.protections(going, *protected)):
        raise Protected(causes)


def redraft(engine: Engine, made: Draft, after: Stage | None = None) -> Draft:
    """Plan again, once the stack is prepared or a stage is done.

    Raises StalePlan if that would do more than was shown. It may do less.
    """
    shown, done = made.plan, (after and after.targets) or ()
    assert shown.basis
    rebuilt = {held.name for resource, held in made.state.held if resource.urn in done}
    names = [name for name in shown.basis.replace if name not in rebuilt]
    again = draft(engine, made.loaded, made.binding, names)
    if after:
        earlier = {resource.urn for resource in made.state.resources}
        added = [held for resource, held in again.state.held if resource.urn not in earlier]
        if cause := excess.after_stage(shown, again.plan, added):
            raise StalePlan(f"{cause}. {after.so_far}", "the rest of")
    elif cause := excess.after_preparing(
        shown, again.plan, drift.to_read(made.state.resources, made.drifts)
    ):
        raise StalePlan(cause)
    return carrying(again, shown.removals)


def carrying(made: Draft, removals: Sequence[Removal], notes: Sequence[str] = ()) -> Draft:
    """A draft that was made again keeps the nodes that were shown."""
    update = {"removals": list(removals), "notes": [*made.plan.notes, *notes]}
    return replace(made, plan=made.plan.model_copy(update=update))


def recheck(engine: Engine, made: Draft) -> None:
    """Raise StalePlan unless the stack and the clouds would give the same plan now."""
    assert made.plan.basis
    state, fleet = State.of(engine.stack, made.loaded.fleet), made.loaded.fleet
    over = sorted(expired(fleet.as_written, choices.now()))
    now = made.plan.basis.model_copy(
        update={"state": state.digest, "files": _digests(engine, made.loaded), "expired": over}
    )
    _require_same_basis(made.plan.basis, now)
    if made.plan.changes:
        live = _read(fleet, state)
        plan = _plan(engine, state, fleet, made.steps, live, made.counted, made.plan.edits)
        basis = now.model_copy(update={"sizes": _sizes(state, live)})
        require_same(made.plan, plan.model_copy(update={"basis": basis}))


def require_same(shown: Plan, now: Plan) -> None:
    assert shown.basis
    assert now.basis
    if shown.stack.rpartition("/")[2] != now.stack.rpartition("/")[2]:
        raise StalePlan(f"The plan is for stack {shown.stack}, and this is {now.stack}")
    _require_same_basis(shown.basis, now.basis)
    if cause := excess.new_loss(shown, now.losses):
        raise StalePlan(cause)
    steps = [{(change.op, change.urn): change for change in one.changes} for one in (shown, now)]
    for op, urn in sorted(steps[0].keys() ^ steps[1].keys()):
        would = "would now" if (op, urn) in steps[1] else "would no longer"
        raise StalePlan(f"The update {would} {op} {name_of(urn)}")


def _require_same_basis(was: Basis, now: Basis) -> None:
    for name in sorted({*was.files, *now.files}):
        if was.files.get(name) != now.files.get(name):
            raise StalePlan(f"The {name} changed after this plan was made")
    for name in sorted(set(now.expired) - set(was.expired)):
        raise StalePlan(f"{name} expired after this plan was made")
    if was.state != now.state:
        raise StalePlan("The stack changed after this plan was made")
    for name in sorted(was.sizes.keys() & now.sizes.keys()):
        if (old := was.sizes[name]) != (new := now.sizes[name]):
            raise StalePlan(f"{name} went from {old} to {new} nodes after this plan was made")


def _preview(
    engine: Engine, loaded: Loaded, **options: object
) -> tuple[Sequence[Step], dict[str, int]]:
    fleet, listener = loaded.fleet, Listener(engine.emit, narrate=False)
    try:
        result = engine.run("Planning", partial(engine.stack.preview, **options), listener)  # type: ignore[arg-type]
    except DeployError as error:
        state, reached = State.of(engine.stack, fleet), from_events(listener.steps)
        # A deletion comes before that of its parents, which give it its name.
        urns = {step.resource.urn for step in reached}
        above = [r for r in state.resources if not r.custom and r.urn not in urns]
        steps = named_steps([*reached, *(Step("same", one, one) for one in above)], fleet)
        refused = [
            h for r, h in state.held if r.protected and messages.is_protected(r.urn, str(error))
        ]
        _require_unprotected([*refused, *given_up(*sides_of(steps, fleet, {}, {}))], state, fleet)
        so_far = plan_of_steps(engine.stack.name, steps, fleet)
        # The steps may have stopped short of what the stack already pays for.
        held = [Step("same", one, one) for one in state.resources]
        cost = plan_of_steps(engine.stack.name, held, fleet).cost
        hints = renames.before_any_step(state.holdings, kinds.declared(fleet, loaded.files))
        report = "\n".join(
            [refusals.located(str(error), loaded, engine.heard()), *(one.text for one in hints)]
        )
        raise PlanFailed(report, so_far.model_copy(update={"cost": cost})) from None
    counted = {getattr(op, "value", op): count for op, count in result.change_summary.items()}
    return reading_only.as_deployed(named_steps(from_events(listener.steps), fleet), counted, fleet)


def _plan(
    engine: Engine,
    state: State,
    fleet: FleetSpec,
    steps: Sequence[Step],
    live: Readings,
    counted: Mapping[str, int],
    edited: Sequence[Edited],
) -> Plan:
    """Each dynamic resource that a step touches is read too, since its state may be stale."""
    touched = [
        step
        for step in steps
        if step.op != "same" and step.resource.type in forecast.TYPES and _may_hold(step)
    ]
    found = threads.each(forecast.forecast, touched)
    forecasts = dict(zip((step.resource.urn for step in touched), found, strict=True))
    plan = plan_of_steps(engine.stack.name, steps, fleet, live, forecasts, counted, edited)
    if plan.losses:
        before, after, seen = sides_of(steps, fleet, live, forecasts)
        _require_unprotected(given_up(before, after, seen), state, fleet)
        if causes := [cause for kind in kinds.KINDS for cause in kind.unmakeable(after)]:
            raise BadRequest("\n".join(causes))
    return veiled(plan, engine.veil)


def _may_hold(step: Step) -> bool:
    """Whether a step may find something that runs.

    A new cluster or request may resume or adopt one that runs.
    """
    sort = kinds.native(step.resource.type)
    return bool(step.old or (sort and sort.role in ("cluster", "request")))


def _read(fleet: FleetSpec, state: State) -> Readings:
    """What the clouds say of a stack's holdings.

    A request's adapter says whether it is spent, and nothing else about it is live.
    """
    held = [holding for holding in state.holdings if holding.sort.role != "request"]
    live = read_all(clouds_of(fleet), held)
    # A choice that failed gives back what it got, whichever run was trying it.
    unserved = fleet.standing.unserved if fleet.standing else ()
    for one in held:
        if one.name in unserved and (seen := live.get(one.key)) and seen.failed:
            live[one.key] = replace(seen, spent="it has never been in service")
    return live


def _sizes(state: State, live: Readings) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for holding in state.holdings:
        seen = live.get(holding.key)
        if holding.fixed_size is not None and seen and seen.target is not None:
            sizes[holding.name] = sizes.get(holding.name, 0) + seen.target
    return sizes


def _digests(engine: Engine, loaded: Loaded) -> dict[str, str]:
    """Digests of the fleet's files, by names that are the same in another checkout."""
    files = {
        f"file {os.path.relpath(path, loaded.path.parent)}": content
        for path, content in loaded.files.items()
        if path != loaded.path
    }
    files["fleet file"] = loaded.files[loaded.path]
    program = program_of(Path(engine.stack.workspace.work_dir)) / "__main__.py"
    files["Pulumi program"] = program.read_bytes() if program.is_file() else b""
    return {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}


def _urns_of(name: str, state: State) -> list[str]:
    """The resources that `--replace NAME` rebuilds.

    A HyperPod group is no resource of its own, and a control plane is not rebuilt.
    """
    if any(one.name == name for one in state.unmanaged):
        raise BadRequest(f"{name} has `managed: false`. Replace it with the tool that owns it.")
    known: dict[str, list[str]] = {}
    for resource, holding in state.held:
        whole = holding.sort.role in ("cluster", "request") and resource.type in forecast.TYPES
        if whole or holding.sort.sized_by:
            known.setdefault(holding.name, []).append(resource.urn)
    if name not in known:
        raise BadRequest(
            f"--replace {name!r} is not a HyperPod cluster, EKS or GKE pool, or TPU request. "
            f"{nearest(name, known)}"
        )
    return known[name]
