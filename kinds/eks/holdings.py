"""What EKS holds, and the effect of each edit: its control plane, add-ons and node groups."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from accelfleet.config.aws.kubernetes import DEFAULT_VERSION
from accelfleet.config.cluster import POOL_LABEL
from accelfleet.config.data import NOT_YET, Json, at, digest
from accelfleet.config.eks.cluster import EksPoolSpec, EksSpec, node_group_name
from accelfleet.config.fleet import FleetSpec
from accelfleet.kinds.aws import holdings as aws
from accelfleet.kinds.common import (
    NAMES,
    OBTAINING,
    POOL,
    TAKEOVER,
    bounds,
    name_of,
    pool_of,
    sized,
)
from accelfleet.kinds.eks.adopted import MACHINE_TAG, RESERVATION_TAG, SECRET, Shape, is_kept_empty
from accelfleet.kinds.holding import (
    HARMLESS,
    RECREATED,
    RELEASED,
    UNKNOWN,
    Edit,
    Effect,
    Holding,
    Resource,
    Sort,
    flat,
    stated,
)


def _template_version(old: Any, new: Any) -> Effect:
    """The effect of a new version of the launch template.

    A preview does not know the version after any edit of the template, even of its tags.

    The template's own step then has the verdict.
    """
    return HARMLESS if new == NOT_YET else RECREATED


def _other_version(old: str | None, new: str | None) -> Effect:
    """What states no version keeps the one that it runs, and only the account knows which.

    A ledger of release 0.2.0 has the version's digest.
    """
    if new is None or old == digest(new)[:16]:
        return HARMLESS
    return UNKNOWN if not old and new == DEFAULT_VERSION else RECREATED


CLUSTER = Sort(
    "eks.cluster",
    "EKS cluster",
    "cluster",
    "aws:eks/cluster:Cluster",
    [
        *aws.CLUSTER_EDITS,
        Edit("network.security_groups", "", HARMLESS),  # Each pool has a setting for them.
        Edit(
            "charts jobset install kueue", "version enabledClusterLogTypes tags tagsAll", HARMLESS
        ),
        Edit("", "vpcConfig.publicAccessCidrs vpcConfig.endpointPublicAccess", HARMLESS),
    ],
    created=("{name}", "roleArn", "roleArn"),
)
GROUP = Sort(
    "eks.pool",
    "pool",
    "pool",
    "aws:eks/nodeGroup:NodeGroup",
    [
        POOL,
        TAKEOVER,
        *NAMES,
        *OBTAINING,
        Edit("machine capacity efa placement_group disk_gib node_role", "", RELEASED),
        Edit("other_machines disk_type bootstrap node_config", "", RELEASED),
        Edit("overrides.launchTemplate overrides.amiType", "", RELEASED),
        Edit("overrides.releaseVersion", "", RECREATED),
        Edit("overrides.updateConfig overrides.nodeRepairConfig", "", HARMLESS),
        # The first of them and the last change the pool's role, which shows in `node_role`.
        Edit("node_policies", "", HARMLESS),
        Edit("zone zones", "", aws.moved),
        Edit("security_groups", "", RECREATED),
        Edit("kubernetes.version", "", _other_version),
        Edit("", "version releaseVersion", RECREATED),
        Edit("", "launchTemplate.version", _template_version),
        Edit("labels taints auto_repair", "nodeRepairConfig", HARMLESS),
        # `like` only describes the machine. What it changes shows in `efa` and `disk_gib`.
        Edit("like", "scalingConfig updateConfig tags tagsAll", HARMLESS),
    ],
    sized_by=("scalingConfig",),
    created=("{clusterName}:{nodeGroupName}", "launchTemplate.id", "launchTemplate.id"),
    keeps_labels="That holds only for the disks of nodes that start later. Their machines and "
    "their present disks get the new ones",
    switch=("auto_repair", "nodeRepairConfig.enabled"),
)
TEMPLATE = Sort(
    "eks.template",
    "launch template",
    "part",
    "aws:ec2/launchTemplate:LaunchTemplate",
    [
        Edit("", "tags tagsAll", HARMLESS),
        # A new version of the template makes EKS renew every node.
        Edit("", "blockDeviceMappings networkInterfaces placement userData", RECREATED),
        Edit("", "metadataOptions tagSpecifications capacityReservationSpecification", RECREATED),
    ],
    HARMLESS,  # A new template replaces the node group, which has the loss.
)
ADDON = Sort(
    "eks.addon",
    "add-on",
    "part",
    "aws:eks/addon:Addon",
    [
        Edit("", "addonVersion configurationValues podIdentityAssociations", HARMLESS),
        Edit("", "preserve resolveConflictsOnCreate resolveConflictsOnUpdate", HARMLESS),
        Edit("", "serviceAccountRoleArn tags tagsAll", HARMLESS),
    ],
    HARMLESS,
    created=("{clusterName}:{addonName}", "tags", "tags"),
)
SORTS = (CLUSTER, GROUP, TEMPLATE, ADDON, aws.FILESYSTEM)
MODES = {"SPOT": "spot", "CAPACITY_BLOCK": "capacity_block"}


def declared(fleet: FleetSpec, files: Mapping[Any, bytes] | None) -> Iterator[Holding]:
    for name, spec in fleet.clusters.items():
        if not isinstance(spec, EksSpec):
            continue
        prefix, pools, home = (
            fleet.pulumi_name(name, spec),
            fleet.pools_of(name),
            fleet.aws_of(name),
        )
        plane, settings = spec.plane_name(prefix), aws.cluster_settings(fleet, spec, "cloud_name")
        if plane not in (prefix, spec.kubernetes.existing):
            settings["cloud_name"] = plane
        yield Holding(
            name,
            CLUSTER,
            place=aws.located(home, plane),
            settings=settings,
            borrowed=bool(spec.kubernetes.existing),
        )
        yield from aws.filesystem(name, spec, settings)
        for key, pool in spec.all_pools.items():
            yield Holding(
                f"{name}/{key}",
                GROUP,
                cluster=name,
                place=aws.located(home, f"{plane}:{pool.group_name(prefix, key)}"),
                settings=_settings(spec, pool, node_group_name(prefix, pool.first_name(key))),
                borrowed=not pool.managed,
                **sized(pools[key]),
            )


def _settings(cluster: EksSpec, pool: EksPoolSpec, derived_name: str) -> Json:
    # Settings leave out what is null or empty, but in `overrides` that removes a value of ours.
    changes = {key: digest(value) for key, value in pool.overrides.items() if value != {}}
    own_role = "its own" if pool.node_policies else None
    followed = None if pool.made_elsewhere else cluster.kubernetes.version
    return stated(
        pool,
        "nodes",
        "zones",
        "version",
        zone=" ".join(sorted(pool.named_zones.values())) or None,
        overrides=changes,
        node_config=digest(pool.node_config) if pool.node_config else None,
        cloud_name=pool.other_name(derived_name),
        capacity=stated(pool.capacity),
        efa=pool.uses_efa(pool.hardware),
        disk_gib=pool.disk_on(pool.hardware),
        node_role=pool.node_role or own_role or cluster.node_role,
        security_groups=cluster.network.security_groups,
        kubernetes={"version": pool.version or followed},
    )


def recorded(resource: Resource, sort: Sort, owner: str) -> Iterator[Holding]:
    inputs, place = resource.inputs, aws.place_of(resource)
    if sort is ADDON:
        # An add-on holds nothing. It is listed so that a failed one is found.
        yield Holding(owner, sort, place=place)
    elif sort is TEMPLATE:
        yield Holding(f"{owner}/{pool_of(resource, '.')}", sort, "", owner, settings=flat(inputs))
    elif sort is GROUP and (shape := Shape.recorded(resource)):
        yield _adopted(resource, shape, owner)
    elif sort is GROUP:
        settings = flat(inputs)
        pool = settings.get(f"labels.{POOL_LABEL}") or pool_of(resource, ".")
        # EKS refuses a maximum of 0, so only the autoscaler's tags tell an empty pool from one
        # that scales.
        scaled = any(path.startswith("tags.k8s.io/cluster-autoscaler/") for path in settings)
        least = at(inputs, "scalingConfig.minSize")
        nodes = bounds(least, at(inputs, "scalingConfig.maxSize") if scaled else least)
        machine = settings.get(f"tags.{MACHINE_TAG}")
        reserved = "reservation" if f"tags.{RESERVATION_TAG}" in settings else "on-demand"
        yield Holding(
            f"{owner}/{pool}",
            sort,
            cluster=owner,
            place=place,
            nodes=nodes,
            per_node=aws.per_node(machine),
            hardware=machine,
            mode=MODES.get(inputs.get("capacityType", ""), reserved),
            settings=settings,
        )
    elif sort is CLUSTER:
        yield Holding(owner, sort, place=place, settings=flat(inputs))
    else:
        yield aws.recorded_filesystem(resource, owner)


def _adopted(resource: Resource, shape: Shape, owner: str) -> Holding:
    inputs = resource.inputs
    least, most = (at(inputs, f"scalingConfig.{key}") for key in ("minSize", "maxSize"))
    facts = {
        "capacity": {"reservation": None if shape.reservation == SECRET else shape.reservation},
        "disk_gib": shape.disk_gib,
        "disk_type": shape.disk_type,
    }
    reserved = "reservation" if shape.reservation else "on-demand"
    return Holding(
        f"{owner}/{name_of(resource.urn).rpartition('.')[2]}",
        GROUP,
        cluster=owner,
        place=aws.place_of(resource),
        nodes=bounds(least, 0 if is_kept_empty(least, most, inputs.get("tags") or {}) else most),
        per_node=aws.per_node(shape.machine),
        hardware=shape.machine,
        mode=MODES.get(inputs.get("capacityType", ""), reserved),
        settings=flat(inputs | facts | {"adopt": True}),
    )


def remade_at(plane: object) -> str:
    return (
        f"This makes the pool again, and EKS does that only at the control plane's version, "
        f"{plane}. Raise the pool's `version` too."
    )


def unmakeable(after: Sequence[Holding]) -> Iterator[str]:
    """The held pools that a plan would delete, and then fail to make again."""
    planes = {one.name: one.settings.get("version") for one in after if one.sort is CLUSTER}
    for one in after:
        own, plane = one.settings.get("version"), planes.get(one.cluster or "")
        remade = one.sort is GROUP and one.replaced_by is not None
        if remade and own != plane and {own, plane}.isdisjoint((None, NOT_YET)):
            yield f"{one.name}: {remade_at(plane)}"
