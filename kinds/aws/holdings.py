"""What clusters on AWS have in common: the file system, and the keys that they share."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from accelfleet.catalog import ec2
from accelfleet.catalog.machine import HardwareError
from accelfleet.config.aws.cluster import AwsClusterSpec
from accelfleet.config.aws.kubernetes import KubernetesClusterSpec
from accelfleet.config.data import Json, at
from accelfleet.config.fleet import FleetSpec
from accelfleet.kinds.common import FLEET, NAMES, fleet_settings
from accelfleet.kinds.holding import (
    DATA,
    HARMLESS,
    RELEASED,
    UNKNOWN,
    Edit,
    Effect,
    Holding,
    Resource,
    Sort,
    flat,
    grows,
    stated,
)

if TYPE_CHECKING:
    from accelfleet.config.aws.settings import AwsSettings


CLUSTER_TAG = "accelfleet.io/cluster"
"""On all that a cluster has on AWS. Its value is the cluster's Pulumi name."""


def moved(old: str | None, new: str | None) -> Effect:
    """What has no `zone` stays where it is. Only the account knows where that is, by which name."""
    if new is None:
        return HARMLESS
    return RELEASED if old and ("-az" in old) == ("-az" in new) else UNKNOWN


def _appended(old: Any, new: Any) -> Effect:
    return HARMLESS if old and new and new[: len(old)] == old else UNKNOWN


def _other_vpc(old: str | None, new: str | None) -> Effect:
    """The effect of an edit of the VPC.

    Subnets determine their VPC. A move to or from a new VPC shows in `network.cidr`.
    """
    return RELEASED if old and new else HARMLESS


CLUSTER_EDITS = (
    *FLEET,
    *NAMES,
    Edit("kind region network.cidr network.enabled", "", RELEASED),
    Edit("network.vpc", "", _other_vpc),
    Edit("network.subnets network.zones", "", _appended),
    Edit("network.public_subnets", "", UNKNOWN),
    Edit("kubernetes.existing kubernetes.service_cidr", "", RELEASED),
    Edit("kubernetes.api_cidrs kubernetes.admins kubernetes.addons", "", HARMLESS),
    Edit("kubernetes.oidc kubernetes.viewers kubernetes.logs", "", HARMLESS),
    # The pool that it removes has the loss.
    Edit("system_pool", "", HARMLESS),
    # Each pool that the first two reach has a setting of its own for them.
    Edit("kubernetes.version node_role node_policies protect", "", HARMLESS),
)
FILESYSTEM = Sort(
    "fsx",
    "FSx file system",
    "data",
    "aws:fsx/lustreFileSystem:LustreFileSystem",
    [
        Edit("size_gib", "storageCapacity", grows(RELEASED)),
        Edit("throughput", "perUnitStorageThroughput tags tagsAll", HARMLESS),
        Edit("final_backup", "skipFinalBackup finalBackupTags", HARMLESS),
        Edit("zone", "", moved),
        Edit("network.vpc", "", _other_vpc),
        # It goes with these even where the control plane is the user's own, and stays.
        Edit("kind region network existing fleet.name fleet.aws.region", "", RELEASED),
    ],
    DATA,
    store="filesystem",
    follows="network.subnets network.zones network.security_groups",
)


def cluster_settings(fleet: FleetSpec, spec: AwsClusterSpec, *apart: str) -> Json:
    network = stated(spec.network, cidr=str(spec.network.range) if spec.network.is_new else None)
    # The region that applies has one path, whichever key states it.
    top = fleet_settings(fleet, "aws") | ({"aws.region": spec.region} if spec.region else {})
    derived = {"kind": spec.kind, "network": network, "fleet": top}
    if isinstance(spec, KubernetesClusterSpec):
        derived["kubernetes"] = stated(spec.kubernetes)
    return stated(spec, "pools", "filesystem", "region", *apart, **derived)


def filesystem(
    name: str, spec: AwsClusterSpec, cluster: Json, retained: bool = False
) -> Iterator[Holding]:
    """The holding of a cluster's file system, if accelfleet makes one.

    `cluster` is the result of `cluster_settings`.
    """
    if made := spec.new_filesystem:
        home = ("kind", "network.vpc", "network.cidr", "fleet.name", "fleet.aws.region")
        settings = stated(made) | {key: cluster[key] for key in home if key in cluster}
        yield Holding(
            name,
            FILESYSTEM,
            cluster=name,
            settings=settings,
            size_gib=made.size_gib,
            backed_up=made.final_backup,
            retained=retained,
        )


def recorded_filesystem(resource: Resource, owner: str) -> Holding:
    """The holding of a file system in the state.

    The provider takes a final backup only if the state says so.
    """
    size = resource.inputs.get("storageCapacity")
    return Holding(
        owner,
        FILESYSTEM,
        cluster=owner,
        place=place_of(resource),
        settings=flat(resource.inputs),
        size_gib=size if isinstance(size, int | float) else None,
        backed_up=resource.inputs.get("skipFinalBackup") is False,
    )


def located(aws: AwsSettings, id_: str) -> dict[str, str]:
    return {"id": id_, "region": aws.region}


def place_of(resource: Resource) -> dict[str, str]:
    """Where a resource is, by the resource's own ARN, since the file may have left that region,
    or AWS, since.
    """
    arn = resource.outputs.get("arn") or resource.id
    if not resource.id or not str(arn).startswith("arn:"):
        return {}
    region, account = arn.split(":")[3:5]
    return (
        {"id": resource.id, "account": account}
        | (at(resource.inputs, "access") or {})
        | {"region": region}
    )


def per_node(machine: Any) -> int:
    with suppress(HardwareError):
        if devices := ec2.lookup(str(machine)).accelerator:
            return devices.per_node
    return 0
