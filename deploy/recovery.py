"""Edits of a stack's state: after a killed run, and where the engine would be stuck."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from pulumi.automation import Deployment

from accelfleet.clouds.clients import Clouds, Place
from accelfleet.clouds.errors import Busy
from accelfleet.clouds.waiting import patiently
from accelfleet.config.data import Json, at, revealed
from accelfleet.deploy import interrupted_objects
from accelfleet.deploy.engine import reading_only, temporary
from accelfleet.deploy.engine.events import Event
from accelfleet.deploy.engine.lock import unlocked
from accelfleet.deploy.engine.run import Engine
from accelfleet.deploy.engine.state import State
from accelfleet.deploy.errors import DeployError
from accelfleet.dynamic_providers import forecast
from accelfleet.kinds import interrupted, read_all
from accelfleet.kinds.common import name_of
from accelfleet.kinds.documents import without
from accelfleet.plan.steps import short_type

_UNREAD = "The run that created it was interrupted."
"""Marks a record that has no outputs from its provider yet. A refresh clears it."""
_CREATING = 2 * 3600
_FORMAT = 3


def is_needed(state: State) -> bool:
    pending = state.deployment.get("pending_operations")
    return bool(pending) or any(record.get("initErrors") for record in state.records)


def recover(engine: Engine, clouds: Clouds) -> bool:
    """Record what a killed run made. This changes the stack's state, and nothing in a cloud.

    The engine's own cure forgets a pending create, after which `destroy` would orphan its object.
    """
    reading_only.require_deployer()
    stack, found = engine.stack, State.of(engine.stack)
    pending = found.deployment.get("pending_operations") or []
    resources = found.records

    notes = [_note(operation, resources, clouds) for operation in pending]
    _accept_waiting(resources, clouds)
    if edited := bool(pending) or resources != found.records:
        save(engine, found, resources)
    for note in filter(None, notes):
        engine.emit(Event("info", note))
    unread = [record for record in resources if _UNREAD in record.get("initErrors", ())]
    for record in unread:
        patiently(
            partial(_finished, record, clouds, _region_of(record, resources)),
            _CREATING,
            lambda text: engine.emit(Event("info", text)),
        )
    # Our own resources ask the cloud in every plan. Other providers ask only in a refresh.
    unsure = {
        operation["resource"]["urn"]
        for operation in pending
        if operation["type"] != "creating"
        and operation["resource"]["type"] not in forecast.TYPES
        and not operation["resource"]["type"].endswith(":Setting")
    }
    if targets := [one["urn"] for one in resources if one["urn"] in unsure or one in unread]:
        unlocked(stack, partial(stack.refresh, target=targets), engine.emit)
    return edited or bool(targets)


def save(engine: Engine, found: State, resources: list[Json]) -> None:
    def write() -> None:
        if State.of(engine.stack) != found:
            raise DeployError("Another run is changing the stack. Wait for it to end.")
        deployment = without(found.deployment, ["pending_operations"]) | {"resources": resources}
        temporary.import_state(engine.stack, Deployment(_FORMAT, deployment))

    unlocked(engine.stack, write, engine.emit)


def _accept_waiting(resources: list[Json], clouds: Clouds) -> None:
    """The engine follows a failed create with an update, which would wait for stock again."""
    failed = {one["urn"] for one in resources if set(one.get("initErrors", ())) - {_UNREAD}}
    held = [pair for pair in State({"resources": resources}).held if pair[0].urn in failed]
    seen = read_all(clouds, (holding for _, holding in held))
    waiting = {
        one.urn for one, holding in held if holding.key in seen and seen[holding.key].waiting
    }
    resources[:] = [without(r, ["initErrors"]) if r["urn"] in waiting else r for r in resources]


def _note(operation: Json, resources: list[Json], clouds: Clouds) -> str | None:
    """Write one pending operation's effect into `resources`, and say what the user should know."""
    resource, token = operation["resource"], operation["resource"]["type"]
    recorded = f"Recorded {_label(resource)}, which the interrupted run had made."
    if token.endswith((":Ledger", ":Setting")):
        return None
    if token in forecast.TYPES:
        return recorded if settle(operation["type"], resource, resources) else None
    if operation["type"] != "creating" or not resource.get("custom") or ":providers:" in token:
        return None
    # Where the old object was to outlive this create, what the cloud has may be that one.
    held = any(
        one["urn"] == resource["urn"] and "pendingReplacement" not in one for one in resources
    )
    inputs, region = revealed(resource["inputs"]), _region_of(resource, resources)
    if not held and token.startswith("kubernetes:"):
        if made := interrupted_objects.made_by(resource, resources):
            _record(resources, {**resource, **made, "initErrors": [_UNREAD]})
            return recorded
    elif not held and (id_ := interrupted.made_by(clouds, token, inputs, region)):
        # The provider removes GKE's first pool last, so the next update must still do that.
        outputs = without(resource["inputs"], ["removeDefaultNodePool"])
        _record(resources, {**resource, "id": id_, "outputs": outputs, "initErrors": [_UNREAD]})
        return recorded
    return (
        f"{_label(resource)} was being created when the run was interrupted. If its cloud has it, "
        "delete it there, or `pulumi import` it."
    )


def _region_of(resource: Json, resources: list[Json]) -> Place:
    """Where on AWS a create was sent. The fleet file may have changed since, so the state says."""
    if not resource["type"].startswith("aws:"):
        return {}
    provider = resource.get("provider", "").rpartition("::")[0]
    stating = [resource, *(one for one in reversed(resources) if one["urn"] == provider)]
    region = next(filter(None, (revealed(at(one, "inputs.region")) for one in stating)), None)
    return {"region": region} if region else {}


def _finished(record: Json, clouds: Clouds, region: Place) -> None:
    """Raise Busy while it is being made. A cluster that was read sooner would have no endpoint."""
    anew = Clouds(clouds.aws_settings, clouds.gcp_settings)  # Each keeps the answers it has had.
    inputs = revealed(record["inputs"])
    if status := interrupted.unfinished(anew, record["type"], record["id"], inputs, region):
        raise Busy(f"Waiting for {_label(record)}, which is {status}.")


def _label(resource: Mapping[str, Any]) -> str:
    return f"{short_type(resource['type'])} {name_of(resource['urn'])}"


def _record(resources: list[Json], made: Json) -> None:
    """Add a resource to the state.

    It takes the place of what it replaces, which is already deleted.
    """
    index = next((n for n, one in enumerate(resources) if one["urn"] == made["urn"]), None)
    if index is None:
        resources.append(made)
    else:
        resources[index] = made


def settle(operation: str, resource: Mapping[str, Any], resources: list[Json]) -> bool:
    """Write one pending operation's effect into `resources`. Return whether it made an object."""
    provider, inputs = forecast.provider_of(resource["type"]), forecast.decoded(resource["inputs"])
    index = next((n for n, one in enumerate(resources) if one["urn"] == resource["urn"]), None)
    if operation == "updating" and index is not None:
        old = resources[index]
        observed = provider.interrupted_update(old["id"], forecast.decoded(old["outputs"]), inputs)
        resources[index] = {**old, "outputs": {**old["outputs"], "observed": observed}}
    elif operation == "creating" and (id_ := provider.interrupted_create(inputs)):
        # The raw inputs are copied, so that a secret among them stays one.
        outputs = {**resource["inputs"], "observed": {}}
        _record(resources, {**resource, "id": id_, "outputs": outputs})
        return True
    return False
