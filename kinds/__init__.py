"""What each kind of cluster holds, how it is read live, and how it is mended.

A kind is a package here, with one `Kind` that KINDS lists. Other folders ask that, or this module.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING

from accelfleet.clouds import threads
from accelfleet.clouds.errors import CloudError
from accelfleet.clouds.needs import Needs
from accelfleet.config.fleet import FleetSpec
from accelfleet.kinds import eks, gke, hyperpod, names, teams, tpu
from accelfleet.kinds.common import FLEET_TYPE, name_of
from accelfleet.kinds.holding import UNKNOWN, Holding, HoldingKey, Resource, Sort, flat
from accelfleet.kinds.kind import Kind
from accelfleet.kinds.live import UNREAD, Live
from accelfleet.kinds.vm import Action, Failures, Vm

if TYPE_CHECKING:
    from accelfleet.clouds.clients import Clouds

KINDS = (eks.KIND, hyperpod.KIND, gke.KIND, tpu.KIND, teams.KIND)
KIND_OF = {sort: kind for kind in KINDS for sort in kind.sorts}
UNCLASSIFIED = Sort("unclassified", "resource", "part", "", [], UNKNOWN)

HARMLESS_TYPES = """
    pulumi:providers:*
    pulumi-python:dynamic/accelfleet:Ledger pulumi-python:dynamic/accelfleet:SchedulerPolicy
    aws:iam/* aws:autoscaling/schedule:Schedule aws:autoscaling/tag:Tag aws:s3/bucket*
    aws:ec2/eip:* aws:ec2/internetGateway:* aws:ec2/natGateway:* aws:ec2/placementGroup:*
    aws:ec2/route* aws:ec2/securityGroup* aws:ec2/subnet:* aws:ec2/vpc* aws:vpc/securityGroup*
    aws:eks/access* aws:eks/podIdentityAssociation:*
    gcp:compute/network:* gcp:compute/resourcePolicy:* gcp:compute/router* gcp:projects/service:*
    gcp:serviceaccount/account:* gcp:*IAMMember gcp:*IamMember
    kubernetes:helm.sh/* kubernetes:rbac.authorization.k8s.io/* kubernetes:kueue.x-k8s.io/*
    kubernetes:core/v1:PersistentVolume kubernetes:core/v1:PersistentVolumeClaim
    kubernetes:core/v1:ConfigMap* kubernetes:apps/v1:* kubernetes:resource.k8s.io/*
    kubernetes:admissionregistration.k8s.io/* kubernetes:core/v1:NamespacePatch
    pulumi-python:dynamic/accelfleet:Setting pulumi-python:dynamic/accelfleet:LogGroup
    pulumi-python:dynamic/accelfleet:NodeTags pulumi-python:dynamic/accelfleet:VpcSweep
    pulumi-python:dynamic/accelfleet:Adoption
    kubernetes:karpenter.sagemaker.amazonaws.com/* kubernetes:core/v1:ServiceAccount
""".split()  # noqa: SIM905
"""These hold no capacity and no data. Where replacing one costs some, the engine also replaces
what holds it. Our volumes are static and retained, and our S3 bucket holds only scripts."""


def declared(fleet: FleetSpec, files: Mapping[Path, bytes] | None = None) -> list[Holding]:
    """What a fleet file holds.

    `files` are the fleet's scripts as they were read. Default: as they are on disk.
    """
    firsts = names.first_names(fleet)
    return [names.with_origin(one, firsts) for kind in KINDS for one in kind.declared(fleet, files)]


def unmanaged(fleet: FleetSpec | None) -> list[Holding]:
    """The pools that other tools own. No state records them, so only what asks here sees them."""
    if not fleet or all(pool.managed is None for pool in fleet.named_pools().values()):
        return []
    return [one for one in declared(fleet, {}) if one.is_unmanaged]


def recorded(resource: Resource, parents: Mapping[str, str]) -> list[Holding]:
    """What a resource of the state holds.

    `parents` gives each URN's parent. What is beneath none of our components holds nothing.
    """
    return [names.called(one, resource.names) for one in _by_first_names(resource, parents)]


def _by_first_names(resource: Resource, parents: Mapping[str, str]) -> list[Holding]:
    owner = owner_of(resource.urn, parents)
    if owner is None or not resource.custom:
        return []
    sorts = [sort for sort in KIND_OF if sort.token == resource.type]
    if not sorts and not is_harmless(resource.type):
        return [Holding(owner, UNCLASSIFIED, urn=resource.urn, settings=flat(resource.inputs))]
    return [
        # Of several sorts in one resource the first is the whole, and only that is retained.
        replace(one, urn=resource.urn, retained=resource.retained and not index)
        for index, sort in enumerate(sorts)
        for one in KIND_OF[sort].recorded(resource, sort, owner)
    ]


def of(holding: Holding) -> Kind:
    """The kind that a holding belongs to. One that is UNCLASSIFIED has none."""
    return KIND_OF[holding.sort]


def named(kind: str) -> Kind:
    """The kind that a cluster's `kind` key names."""
    return next(one for one in KINDS if kind in one.names)


def needs(fleet: FleetSpec) -> list[Needs]:
    return [one for kind in KINDS for one in kind.needs(fleet)]


def read_all(clouds: Clouds, holdings: Iterable[Holding]) -> dict[HoldingKey, Live]:
    """Ask the clouds about many holdings. A read that fails spoils only its own, as UNREAD."""

    def read(holding: Holding) -> Live | None:
        try:
            return of(holding).read(clouds, holding)
        except CloudError as error:
            return Live(UNREAD, str(error))

    placed = [holding for holding in holdings if holding.place]
    found = zip(placed, threads.each(read, placed), strict=True)
    return {holding.key: live for holding, live in found if live}


def with_owed(clouds: Clouds, resource: Resource) -> Resource:
    """A resource of the state with the groups that run in it, those yet to be deleted included."""
    sort = native(resource.type)
    return KIND_OF[sort].with_owed(clouds, resource) if sort else resource


def lists_nodes(holding: Holding) -> bool:
    return any(kind.listed is holding.sort for kind in KINDS)


def mend(clouds: Clouds, action: Action, vms: Sequence[Vm]) -> Failures:
    """Begin to replace, reboot or remove nodes of one holding."""
    pool = vms[0].holding
    try:
        return of(pool).mend(clouds, pool, action, vms)
    except CloudError as error:
        return {vm.id: str(error) for vm in vms}


def native(token: str) -> Sort | None:
    """The sort that a native provider's resource of this type records."""
    return next((sort for sort in KIND_OF if sort.token == token), None)


def is_harmless(token: str) -> bool:
    return any(fnmatchcase(token, pattern) for pattern in HARMLESS_TYPES)


def unit_of(urn: str, parents: Mapping[str, str]) -> str | None:
    """The URN of the outermost of our components above a resource, but for the fleet's own."""
    unit = None
    while urn:
        token = urn.split("::")[2].rpartition("$")[2]
        if token == FLEET_TYPE:
            break
        if token.startswith(("accelfleet:", "pulumi-python:dynamic/accelfleet:")):
            unit = urn
        urn = parents.get(urn, "")
    return unit


def owner_of(urn: str, parents: Mapping[str, str]) -> str | None:
    """The first name of the cluster or request that a resource belongs to."""
    if not (unit := unit_of(urn, parents)):
        return None
    above = parents.get(unit, "")
    prefix = f"{name_of(above)}-" if f"{FLEET_TYPE}::" in above else ""
    return name_of(unit).removeprefix(prefix)
