"""Search the clouds for what is billed under a fleet's names, and is not in its stack's state."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from accelfleet.clouds import threads
from accelfleet.clouds.clients import Clouds
from accelfleet.clouds.errors import CloudError
from accelfleet.config.data import at
from accelfleet.config.fleet import FleetSpec
from accelfleet.deploy.engine.project import PROJECT, NoSuchStack
from accelfleet.deploy.engine.run import Engine
from accelfleet.deploy.engine.state import State
from accelfleet.deploy.errors import BadRequest, DeployError, NoStack
from accelfleet.dynamic_providers import ownership
from accelfleet.kinds import billed_objects, searches, whereabouts
from accelfleet.kinds.billed_objects import Thing
from accelfleet.kinds.common import name_of
from accelfleet.kinds.strays import Belongings, Stray, among, node_accounts, stray
from accelfleet.plan.guard import migrate
from accelfleet.plan.status.models import Survey


class LostState(BadRequest):
    """The stack does not exist, but what it would hold does, or may. `found` lists that."""

    def __init__(self, message: str, found: Survey) -> None:
        super().__init__(message)
        self.found = found


def find_strays(
    engine: Engine, fleet: FleetSpec, state: State, known: set[str]
) -> tuple[list[Stray], list[str]]:
    """What is the fleet's and is not among the `known` ids, and where no search ran."""
    *organization, stack = engine.stack.name.split("/")
    space = engine.stack.workspace
    backend = ownership.backend_mark(
        os.environ | engine.env, Path(space.work_dir), *organization[:1]
    )
    # On Pulumi's own service, only the state knows the organization of a stack named in short.
    if any(at(one, "inputs.owner.backend") for one in ownership.records(state.deployment)):
        backend = ""

    def others() -> list[str]:
        return [one.name for one in space.list_stacks()]

    return _search(fleet, state, known, stack, backend, others)


def without_stack(fleet: FleetSpec, missing: NoSuchStack) -> DeployError:
    """The error for a stack that does not exist, once the clouds have been searched."""
    stack = missing.name.rpartition("/")[2]
    found, notes = _search(fleet, State({}), set(), stack, None, lambda: missing.others)
    listed = [*(f"  {one.sentence}" for one in found), *(f"  {note}" for note in notes)]
    running = any(one.certain and one.kind not in searches.STORES for one in found)
    if not (running or notes):
        return NoStack("\n".join([str(missing), *listed]))
    cause = "its fleet is in the cloud" if running else "its fleet may be in the cloud"
    known = f" This backend has {', '.join(missing.others)}." * bool(missing.others)
    advice = (
        "Nothing was changed. Check the backend with `pulumi whoami -v`, and choose the stack "
        f"with --stack.{known}"
    )
    lines = [f"There is no stack named {missing.name}, but {cause}:", *listed, advice]
    return LostState("\n".join(lines), Survey(stack=missing.name, strays=found, notes=notes))


def _search(
    fleet: FleetSpec,
    state: State,
    known: set[str],
    stack: str,
    backend: str | None,
    others: Callable[[], Sequence[str]],
) -> tuple[list[Stray], list[str]]:
    present = whereabouts.present(fleet, state.resources)
    places = present | whereabouts.remembered(migrate.finished(state.resources).homes, present)
    keys = {billed_objects.key_of(one) for one in state.resources if one.id in known}
    keys |= set(billed_objects.borrowed(fleet))
    every_search = [
        *searches.on_aws(Clouds, fleet, present, places, known, keys),
        *searches.on_gcp(Clouds, fleet, present, places, known, keys),
    ]
    results = threads.each(_run, every_search)
    told = known - {one.id for one in state.resources}  # As the backups that `destroy` names are.
    every = (one for found, _ in results for one in found if one.id not in told)
    seen, parts = billed_objects.other_than(every, keys), billed_objects.parts_of(fleet)
    notes = list(dict.fromkeys(note for _, note in results if note))

    claim = Belongings(
        fleet=fleet.name,
        homes=places,
        wanted={one.key for one in billed_objects.wanted(parts, fleet.aws, fleet.gcp)},
        held={name_of(one.urn) for one in state.resources if not one.custom},
        lodgers={name for name, spec in parts.items() if not billed_objects.makes_gateway(spec)},
        accounts=node_accounts(state.holdings),
    )
    unmarked = [one for one in seen if one.token not in searches.MARKED]
    found = list(among(unmarked, claim))
    if not all(one.certain for one in found):
        neighbours = {name.rpartition("/")[2] for name in others()} - {stack}
        found = list(among(unmarked, replace(claim, neighbours=neighbours)))
    for one in seen:
        if one.token in searches.MARKED and (
            marked := _by_marks(one, claim, state, stack, backend)
        ):
            found.append(marked)
    return sorted(found, key=lambda one: (not one.needs_attention, one.kind, one.id)), notes


def _by_marks(
    thing: Thing, claim: Belongings, state: State, stack: str, backend: str | None
) -> Stray | None:
    """Judge an object by its marks.

    SageMaker's objects and TPU requests say which stack made them, and in which backend.
    """
    if not (marks := ownership.marks_among(thing.marks)):
        return None
    own = [name for name in claim.names if marks["resource"] in (name, ownership.as_label(name))]
    # A cluster's policy and quotas have names that start with its own.
    own = own or [name for name in claim.names if marks["resource"].startswith(f"{name}-")]
    name = max(own, key=len, default="")
    if ownership.marked_as_ours(marks, state.deployment, PROJECT, stack, backend) is not False:
        return stray(thing, certain=True, kept=claim.keeps(name), resumable=backend is not None)
    namesake = ownership.alike(marks, {"project": PROJECT, "stack": stack}, ("project", "stack"))
    lost = name not in claim.held and (namesake or marks["resource"] == name) and bool(name)
    return stray(thing, certain=lost, kept=False) if lost or namesake else None


def _run(search: searches.Search) -> tuple[list[Thing], str | None]:
    what, told, look = search
    found: list[Thing] = []
    try:
        found.extend(look())
    except CloudError as error:
        return found, f"Could not search for a stray {what}: {error}" if told else None
    return found, None
