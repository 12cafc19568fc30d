"""Empty a stack, unless its file or its state keeps something, and list what is still billed."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path

from accelfleet import kinds
from accelfleet.config.file.loader import Loaded
from accelfleet.config.fleet import FleetSpec
from accelfleet.config.outputs import Report
from accelfleet.deploy import obstacles, recovery, registries, update, volumes
from accelfleet.deploy.backups import Backup, backups_of
from accelfleet.deploy.clusters import forgetting_the_gone
from accelfleet.deploy.draft import clouds_of
from accelfleet.deploy.engine import holding_lock, project
from accelfleet.deploy.engine.events import Listener
from accelfleet.deploy.engine.run import Engine
from accelfleet.deploy.engine.state import State
from accelfleet.deploy.errors import BadRequest, LossRefused, Protected
from accelfleet.deploy.status.strays import find_strays
from accelfleet.kinds import read_all
from accelfleet.kinds.common import name_of
from accelfleet.kinds.holding import REGISTRY_STORE, Resource
from accelfleet.kinds.strays import Stray
from accelfleet.plan.guard import keeping
from accelfleet.plan.guard.applied import unapplied
from accelfleet.plan.plan import Change, Plan
from accelfleet.plan.preview import plan_of_steps
from accelfleet.plan.steps import Step
from accelfleet.plan.work import tasks_of


class Destroyed(Report):
    retained: list[Change] = []
    """What left the stack and stays in the cloud. `details` holds its id."""
    backups: list[Backup] = []
    strays: list[Stray] = []
    """What else has the stack's tags, and remains."""
    notes: list[str] = []


def require_own_file(engine: Engine, loaded: Loaded, state: State) -> None:
    """Refuse a file that the stack was not deployed from.

    Two files can have one `name`, and so one default stack.

    The stack's settings name its file. Another checkout may lack them, and there the file must be
    just what was last applied.
    """
    if not state.holdings:
        return
    folder, name = Path(engine.stack.workspace.work_dir), engine.stack.name
    setting = project.configured_fleet(folder, name)
    file = project.program_of(folder) / setting if isinstance(setting, str) else None
    if file and file.is_file():
        if file.samefile(loaded.path):
            return
        cause = f"Stack {name} was deployed from {file.resolve()}, and not from this file"
    elif differing := unapplied(loaded.fleet, state.resources, state.held):
        cause = f"Stack {name} may be another file's, since this one differs in {differing[0]}"
    else:
        return
    way = f"{cause}. Nothing was changed. To destroy that stack all the same, add --stack {name}."
    raise BadRequest("\n".join([*map(str, loaded.merge_warnings), way]))


def plan(stack: str, loaded: Loaded, state: State) -> Plan:
    """The plan of a destroy. Raises Protected."""
    state = _with_registries_kept(loaded.fleet, state)
    _require_unkept(loaded.fleet, state)
    steps = _deletions(state)
    stores = [one for one in state.holdings if one.sort.store and not one.retained]
    made = plan_of_steps(stack, steps, None, read_all(clouds_of(loaded.fleet), stores))
    unsaved = keeping.unsaved(made.losses, state.holdings)
    losses = [
        loss if loss.name in unsaved else loss.model_copy(update={"consent": []})
        for loss in made.losses
    ]
    notes = [*made.notes, *volumes.notes(state, {one.urn for one in state.resources})]
    notes += map(str, loaded.merge_warnings)
    return made.model_copy(update={"losses": losses, "notes": notes})


def _deletions(state: State) -> list[Step]:
    return [Step("delete", resource, None) for resource in state.resources]


def _with_registries_kept(fleet: FleetSpec, state: State) -> State:
    """The state, with the registries that must stay marked as retained.

    Releases up to 0.2.0 recorded every registry as one to delete, whatever the file said.
    """
    kept = {
        one.key[0]
        for one in kinds.declared(fleet, {})
        if one.sort.store == REGISTRY_STORE and one.retained
    }
    urns = {
        r.urn for r, one in state.held if one.sort.store == REGISTRY_STORE and one.key[0] in kept
    }
    records = [r | {"retainOnDelete": True} if r["urn"] in urns else r for r in state.records]
    return State(state.deployment | {"resources": records}, state.fleet) if urns else state


def _require_unkept(fleet: FleetSpec, state: State) -> None:
    in_state = keeping.protected_in_state(state.resources)
    causes = keeping.protections(state.holdings, keeping.protected_in_file(fleet), in_state)
    if not causes and (flagged := [one for one in state.resources if one.protected]):
        causes = [
            f"{name_of(flagged[0].urn)} is protected. Remove Pulumi's `protect` option from the "
            "program and run `up`, then try again."
        ]
    if keys := keeping.unapplied(state.holdings, kinds.declared(fleet, {})):
        causes.append(
            f"The file keeps what the stack would delete: {'; '.join(keys)}. Run `up` to apply "
            "that, and then `destroy`. To delete it, say so in the file."
        )
    if causes := causes + keeping.disowned(state.holdings, fleet):
        raise Protected(causes)


def require_consent(made: Plan, allow_loss: Iterable[str]) -> None:
    if names := made.unconsented(allow_loss):
        advice = ""
        if any(name.endswith(":filesystem") and "/" not in name for name in names):
            advice = " To have one taken, first run `up` with `filesystem.final_backup: true`."
        cause = f"This deletes {', '.join(names)}, and no backup will be taken.{advice}"
        raise LossRefused(names, cause)


def destroy(engine: Engine, fleet: FleetSpec, state: State) -> Destroyed:
    if state.records:
        obstacles.require_none(
            state, {one.urn for one in state.resources}, clouds_of(fleet), engine.emit
        )
        if (safer := _with_registries_kept(fleet, state)) != state:
            registries.mark(engine, state, clouds_of(fleet))
            recovery.save(engine, state, safer.records)
            state = safer
        pools = [holding for holding in state.holdings if holding.sort.sized_by]
        live = read_all(clouds_of(fleet), pools)
        waiting = [one for one in pools if one.key in live and live[one.key].waiting]
        if waiting:  # A destroy that another run locks out must not cost them their place.
            with holding_lock.locked(engine):
                update.cancel_waits(engine, fleet, waiting)
        run = partial(engine.stack.destroy, show_secrets=False)
        with forgetting_the_gone(engine, state, clouds_of(fleet)):
            tasks = tasks_of(_deletions(state))
            engine.run("Destroying", run, Listener(engine.emit, narrate=True), tasks)
    kept = [one for one in state.resources if _stays(one)]
    backups = list(backups_of(engine, fleet, state.holdings))
    told = {one.id for one in kept} | {one.id for one in backups}
    strays, notes = find_strays(engine, fleet, state, told)
    retained = [
        Change(op="delete", type=r.type, name=name_of(r.urn), urn=r.urn, keys=[], details=[r.id])
        for r in kept
    ]
    return Destroyed(retained=retained, backups=backups, strays=strays, notes=notes)


def _stays(resource: Resource) -> bool:
    """Whether a destroy leaves a resource in the cloud.

    A patch is retained only so that its deletion spares what it patched.
    """
    return resource.retained and bool(resource.id) and not resource.type.endswith("Patch")
