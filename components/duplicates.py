"""Stop before anything is made, if the cloud already has what the stack would create.

That is how a lost or wrong state shows. Left to the providers, it would fail halfway, after a
second network and file system had been bought.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress

import pulumi

from accelfleet import kinds
from accelfleet.clouds.clients import Clouds
from accelfleet.clouds.errors import CloudError
from accelfleet.components import inputs
from accelfleet.components.cluster import warn
from accelfleet.config.aws.cluster import AwsClusterSpec
from accelfleet.config.aws.settings import AwsSettings
from accelfleet.config.cluster import POOL_LABEL
from accelfleet.config.data import Json, without_secrets
from accelfleet.config.fleet import FleetSpec
from accelfleet.config.gcp.settings import GcpSettings
from accelfleet.config.pending import is_known
from accelfleet.dynamic_providers import ownership, permit, process
from accelfleet.kinds import billed_objects
from accelfleet.kinds.aws import search as aws_search
from accelfleet.kinds.aws.holdings import CLUSTER_TAG, FILESYSTEM
from accelfleet.kinds.billed_objects import Key, Part, Thing
from accelfleet.kinds.common import name_of
from accelfleet.kinds.gcp import search as gcp_search
from accelfleet.kinds.hyperpod import holdings as hyperpod
from accelfleet.kinds.tpu import holdings as tpu
from accelfleet.plan.steps import resources_of

_ADOPTABLE = (hyperpod.CLUSTER.token, tpu.REQUEST.token)
_WAY_THROUGH = (
    "Nothing was changed. If this fleet is already deployed, its state is in another stack or "
    "backend: check `pulumi whoami -v` and `pulumi stack ls`, and use that one. If they belong "
    "to something else, give the fleet, cluster or pool another name. To keep a pool that another "
    "tool made, give it `managed: false` or `adopt: true`. If the state is lost for good, run "
    "`accelfleet import --adopt` for each cluster. `accelfleet status` lists all that is billed."
)


def of_fleet(fleet: FleetSpec) -> None:
    refuse_copies(billed_objects.parts_of(fleet), fleet.aws, fleet.gcp)


def refuse_copies(
    parts: Mapping[str, Part], aws: AwsSettings | None = None, gcp: GcpSettings | None = None
) -> None:
    """Stop the program if something that it would create exists.

    `parts` go by their components' names.
    """
    given, state = inputs.current(), process.state(ownership.this_stack())
    if gcp and given.is_to_be_made(gcp.project):
        parts = {name: one for name, one in parts.items() if isinstance(one, AwsClusterSpec)}
    try:
        found = standing(parts, Clouds(aws, gcp), without_secrets(state or {}))
    except CloudError as error:
        message = (
            "Could not check whether what this stack would create exists already, so nothing was "
            f"changed: {error}"
        )
        raise pulumi.RunError(given.redacted(message)) from None
    if found and state is None:
        message = (
            f"Could not read the stack's state, to see whether it holds the {found[0].noun} "
            f"{found[0].id}, which exists."
        )
        if all(one.preflight == "warn" for one in (aws, gcp) if one):
            warn(message)
            return
        advice = "Check that `pulumi stack export` works, or set each cloud's `preflight: warn`."
        raise pulumi.RunError(given.redacted(f"{message} Nothing was changed. {advice}"))
    if found:
        lines = [f"Stack {pulumi.get_stack()} would create these, but they exist already:"]
        lines += [f"  {_line(one)}" for one in found]
        raise pulumi.RunError(given.redacted("\n".join([*lines, _WAY_THROUGH])))


def standing(parts: Mapping[str, Part], clouds: Clouds, state: Json) -> list[Thing]:
    """What is in the way. The clouds are asked only about what the state lacks."""
    held = {*_held(state), *_being_made(state)}
    asked = billed_objects.wanted(parts, clouds.aws_settings, clouds.gcp_settings)
    new = [
        one
        for one in billed_objects.other_than(asked, held)
        if is_known(one.id)
        and not (one.token in _ADOPTABLE and getattr(parts[one.owner], "adopt", False))
    ]
    found: list[Thing] = []
    for region in sorted({one.region for one in new}):
        here = [one for one in new if one.region == region]
        if region:
            found += aws_search.existing(clouds, region, here)
        else:
            found += gcp_search.existing(clouds, here)
    return [one for one in billed_objects.other_than(found, held) if not _is_resumed(one, state)]


def _held(state: Json) -> Iterator[Key]:
    """What the state holds, by id, and also by the name that `wanted` gives where the cloud
    chooses the id.
    """
    for one in resources_of(state.get("resources") or []):
        token, region, _ = key = billed_objects.key_of(one)
        yield key
        if token == FILESYSTEM.token:
            yield token, region, name_of(one.urn)
        elif token == hyperpod.CLUSTER.token:
            yield token, region, one.inputs.get("ClusterName", "")


def _being_made(state: Json) -> Iterator[Key]:
    """What a killed run was creating. Plain `pulumi` would make a second file system."""
    pending = state.get("pending_operations") or []
    for one in resources_of(o["resource"] for o in pending if o["type"] == "creating"):
        if one.type == FILESYSTEM.token and permit.supervised():
            yield one.type, "", name_of(one.urn)
        elif (sort := kinds.native(one.type)) and sort.created:
            with suppress(KeyError):  # A secret input is not there.
                yield one.type, "", sort.created[0].format_map(one.inputs)


def _is_resumed(thing: Thing, state: Json) -> bool:
    """Whether `up` would resume an object that exists.

    A HyperPod cluster or TPU request with the stack's own marks is taken back as it is.
    """
    marks = ownership.marks_among(thing.marks) or {}
    if thing.token not in _ADOPTABLE or ownership.BACKEND not in marks:
        return False
    # An inline program does not have the variables that name its engine's backend.
    backend = _backend() if process.run_id() else None
    names = pulumi.get_project(), pulumi.get_stack()
    return ownership.marked_as_ours(marks, state, *names, backend) is not False


def _backend() -> str:
    return ownership.backend_mark(os.environ, process.folder(), pulumi.get_organization())


def _line(thing: Thing) -> str:
    what = f"{thing.noun} {thing.id} ({', '.join(filter(None, (thing.region, thing.status)))})"
    if thing.token in _ADOPTABLE:
        ours = {"project": pulumi.get_project(), "stack": pulumi.get_stack(), "backend": _backend()}
        marks = ownership.marks_among(thing.marks)
        owner = marks and ownership.words(marks, ours)
        whose = f"belongs to {owner}" if owner else "this stack did not make it"
        return f"{what} already exists, and {whose}. Set `adopt: true` to manage it here."
    own = [f"{k}={v}" for k, v in thing.marks.items() if k in (CLUSTER_TAG, POOL_LABEL)]
    whose = f"is tagged {', '.join(own)}" if own else "has no tag that names a fleet"
    apart = f" To keep it apart from the fleet, remove its tag {CLUSTER_TAG}."
    return f"{what} {whose}.{apart * (thing.token == FILESYSTEM.token)}"
