"""What HyperPod holds, and the effect of each edit: the cluster, its groups and their scalers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from accelfleet.config.base import merge
from accelfleet.config.data import Json, at, items_at
from accelfleet.config.fleet import FleetSpec
from accelfleet.config.hyperpod.cluster import HyperPodClusterSpec
from accelfleet.config.hyperpod.eks import HyperPodSpec
from accelfleet.config.hyperpod.pool import InstanceGroup, RestrictedPoolSpec
from accelfleet.config.hyperpod.slurm import SlurmSpec
from accelfleet.config.outputs import PoolOutputs
from accelfleet.kinds.aws import holdings as aws
from accelfleet.kinds.common import LIFECYCLE, NAMES, OBTAINING, POOL, bounds, sized
from accelfleet.kinds.holding import (
    DATA,
    HARMLESS,
    RECREATED,
    RELEASED,
    REMOVED,
    UNKNOWN,
    Edit,
    Holding,
    Resource,
    Sort,
    flat,
    grows,
    removals,
    stated,
)

_TOKEN = "pulumi-python:dynamic/accelfleet:HyperPodCluster"
GROUP_LISTS = ("InstanceGroups", "RestrictedInstanceGroups")
_SHARED = "RestrictedInstanceGroupsConfig.SharedEnvironmentConfig"
_HELD_APART = (*GROUP_LISTS, "RestrictedInstanceGroupsConfig")
"""The parts of a cluster's request that are holdings of their own."""
_OWN = "EnvironmentConfig.FSxLustreConfig"


def _keeps(shared: Holding) -> bool:
    """Whether the restricted pools' file system outlasts the last pool that uses it."""
    policy = shared.settings.get("FSxLustreDeletionPolicy")
    return bool(policy == "Keep" if policy else shared.settings.get("keep", True))


CLUSTER = Sort(
    "hyperpod.cluster",
    "HyperPod cluster",
    "cluster",
    _TOKEN,
    [
        *aws.CLUSTER_EDITS,
        LIFECYCLE,
        Edit("network.security_groups", "ClusterName VpcConfig Orchestrator.Eks", RELEASED),
        Edit("", f"Orchestrator{REMOVED}", RELEASED),
        Edit("node_recovery continuous", "NodeRecovery NodeProvisioningMode", HARMLESS),
        Edit("slurm_config", "", HARMLESS),  # Each pool has a setting of its own for it.
        Edit("tiered_storage", "TieredStorageConfig", HARMLESS),
        Edit("scripts", "Tags AutoScaling ClusterRole Orchestrator.Slurm", HARMLESS),
        Edit("chart policy_overrides training_operator observability", "", HARMLESS),
        Edit("", " ".join(_HELD_APART), HARMLESS),
    ],
    switch=("continuous", "NodeProvisioningMode"),
)
GROUP = Sort(
    "hyperpod.pool",
    "pool",
    "pool",
    _TOKEN,
    [
        POOL,
        *NAMES,
        *OBTAINING,
        # AWS cannot change these, so `up` refuses them. Only a new pool can have them.
        Edit("machine threads_per_core node_role", "InstanceType ThreadsPerCore", RELEASED),
        Edit("capacity.spot", "CapacityRequirements ExecutionRole OverrideVpcConfig", RELEASED),
        Edit("zone subnet", "", aws.moved),
        Edit("", "InstanceGroupName", RELEASED),
        # UpdateClusterSoftware replaces the root volumes, and drains no job first.
        Edit("", "ImageId ImageReleaseVersion", RECREATED),
        # AWS does not say what these do to the nodes that run.
        Edit("capacity disk_gib role", "TrainingPlanArn InstanceStorageConfigs", UNKNOWN),
        Edit("filesystem", "EnvironmentConfig SlurmConfig NetworkInterface", UNKNOWN),
        Edit("filesystem.size_gib", f"{_OWN}.SizeInGiB", grows(UNKNOWN)),
        Edit("filesystem.throughput", f"{_OWN}.PerUnitStorageThroughput", HARMLESS),
        # These reach new nodes only, or leave the nodes as they are.
        Edit("scripts health_checks", "LifeCycleConfig OnStartDeepHealthChecks Mounts", HARMLESS),
        Edit("labels taints partition", "KubernetesConfig SlurmConfig.PartitionNames", HARMLESS),
        Edit("min_nodes like pool_label", "InstanceCount MinInstanceCount", HARMLESS),
    ],
    holds_size=True,
    in_cluster=True,
    stores=("filesystem.size_gib", f"{_OWN}.SizeInGiB"),
)
SCALER = Sort(
    "hyperpod.scaler",
    "Karpenter NodePool that holds its nodes",
    "part",
    "kubernetes:karpenter.sh/v1:NodePool",
    [
        # Karpenter takes the nodes of an older template for drifted, and replaces them.
        Edit("labels taints", "spec.template", RECREATED),
        Edit("", "spec.limits.cpu", grows(RELEASED)),
        # A limit stops new nodes and ends none. Only `drain` sets this one.
        Edit("", "spec.disruption spec.limits.memory metadata.annotations", HARMLESS),
    ],
    RECREATED,
)
SHARED_FILESYSTEM = Sort(
    "hyperpod.filesystem",
    "restricted pools' file system",
    "data",
    _TOKEN,
    [
        Edit("size_gib", "FSxLustreConfig.SizeInGiB", grows(UNKNOWN)),
        Edit("throughput", "FSxLustreConfig.PerUnitStorageThroughput", HARMLESS),
        Edit("keep", "FSxLustreDeletionPolicy", HARMLESS),
    ],
    DATA,
    store="restricted_filesystem",
    kept_by_cloud=_keeps,
)
WORKSPACE = Sort(
    "hyperpod.metrics",
    "metrics workspace",
    "data",
    "aws:amp/workspace:Workspace",
    [Edit("", "alias tags tagsAll", HARMLESS)],
    DATA,
    store="metrics",
    follows="kind fleet.name fleet.aws.region",
)
SORTS = (CLUSTER, GROUP, SCALER, SHARED_FILESYSTEM, WORKSPACE)


def declared(fleet: FleetSpec, files: Mapping[Any, bytes] | None) -> Iterator[Holding]:
    for name, spec in fleet.clusters.items():
        if not isinstance(spec, HyperPodClusterSpec):
            continue
        named = {"ClusterName": fleet.cloud_name(name)} | spec.overrides
        place, pools = aws.located(fleet.aws_of(name), named["ClusterName"]), fleet.pools_of(name)
        apart = ("cloud_name", "overrides", "restricted_pools", "restricted_filesystem")
        settings = aws.cluster_settings(fleet, spec, *apart) | flat(named) | removals(named)
        yield Holding(name, CLUSTER, place=place, settings=settings, retained=spec.retain)
        yield from aws.filesystem(name, spec, settings, spec.retain)
        yield from _declared_groups(name, spec, place, pools)
        yield from _shared_filesystem(name, spec)
        if isinstance(spec, HyperPodSpec):
            yield from _on_eks(name, spec)


def _declared_groups(
    name: str, spec: HyperPodClusterSpec, place: Json, pools: Mapping[str, PoolOutputs]
) -> Iterator[Holding]:
    """A cluster's groups, as they are sent.

    A list of groups in the cluster's `overrides` is sent in place of the pools of that list.
    """
    listed = {one.get("InstanceGroupName"): one for one in every_group(spec.overrides)}
    for key, pool in spec.all_pools.items():
        count = None if pool.nodes.autoscaled else pool.overrides.get("InstanceCount")
        group = pool.overrides.get("InstanceGroupName", pool.group_name(key))
        sent = GROUP_LISTS[isinstance(pool, RestrictedPoolSpec)] not in spec.overrides
        if group not in listed:
            yield Holding(
                f"{name}/{key if group == pool.group_name(key) else group}",
                GROUP,
                cluster=name,
                place=place | {"group": group},
                settings=_settings(spec, pool) if sent else {},
                **sized(pools[key], bounds(count, count) if sent else (0, 0)),
            )
    for group in filter(None, listed):
        held = _group(name, listed[group], {}, place)
        yield replace(held, name=f"{name}/{spec.group_keys.get(group, group)}", part="")


def _shared_filesystem(name: str, spec: HyperPodClusterSpec) -> Iterator[Holding]:
    shared = spec.restricted_filesystem if isinstance(spec, HyperPodSpec) else None
    own: Json = {"SharedEnvironmentConfig": {}} if shared else {}
    sent = merge({"RestrictedInstanceGroupsConfig": own}, spec.overrides)
    if (given := at(sent, _SHARED)) is None:
        return
    policy = given.get("FSxLustreDeletionPolicy")
    keys = {
        "size_gib": at(given, "FSxLustreConfig.SizeInGiB"),
        "throughput": at(given, "FSxLustreConfig.PerUnitStorageThroughput"),
        "keep": policy and policy == "Keep",
    }
    settings = (stated(shared) if shared else {}) | flat(keys)
    size = settings.get("size_gib")
    yield Holding(name, SHARED_FILESYSTEM, cluster=name, settings=settings, size_gib=size)


def _settings(cluster: HyperPodClusterSpec, pool: InstanceGroup) -> Json:
    """An override that one of our keys could have stated counts as that key."""
    rest = {key: value for key, value in pool.overrides.items() if key != "InstanceGroupName"}
    machine = rest.pop("InstanceType", pool.machine)
    threads = rest.pop("ThreadsPerCore", pool.threads_per_core)
    role = {"role": "restricted"} if isinstance(pool, RestrictedPoolSpec) else {}
    if isinstance(cluster, SlurmSpec) and cluster.slurm_config == "scripts":
        role = {"role": "as the scripts say"}
    given = _group_settings(rest) | removals(pool.overrides)
    return given | stated(
        pool,
        "nodes",
        "overrides",
        "cloud_name",  # It is part of the holding's key.
        machine=machine,
        capacity=stated(pool.capacity),
        disk_gib=pool.disk_on(pool.hardware),
        threads_per_core=threads or pool.hardware.threads_per_core,
        node_role=cluster.node_role,
        **role,
    )


def _on_eks(name: str, spec: HyperPodSpec) -> Iterator[Holding]:
    for key, pool in spec.autoscaled.items():
        node = flat({"labels": pool.labels, "taints": [t.model_dump() for t in pool.taints]})
        yield Holding(f"{name}/{key}", SCALER, "", name, settings=node)
    if spec.observability:
        yield Holding(name, WORKSPACE, cluster=name, retained=spec.retain)


def recorded(resource: Resource, sort: Sort, owner: str) -> Iterator[Holding]:
    inputs, place = resource.inputs, aws.place_of(resource)
    if sort is CLUSTER:
        settings = flat({key: value for key, value in inputs.items() if key not in _HELD_APART})
        yield Holding(owner, sort, place=place, settings=settings)
    elif sort is GROUP:
        yield from (_group(owner, group, inputs, place) for group in every_group(inputs))
    elif sort is SCALER:
        settings = flat(inputs)
        if str(limit := settings.get("spec.limits.cpu")).isdecimal():
            settings["spec.limits.cpu"] = int(str(limit))
        yield Holding(f"{owner}/{at(inputs, 'metadata.name')}", sort, "", owner, settings=settings)
    elif sort is WORKSPACE:
        yield Holding(owner, sort, cluster=owner, settings=flat(inputs))
    elif shared := at(inputs, _SHARED):
        size = at(shared, "FSxLustreConfig.SizeInGiB")
        yield Holding(owner, sort, cluster=owner, settings=flat(shared), size_gib=size)


def every_group(cluster: Json) -> list[Json]:
    return [group for key in GROUP_LISTS for group in items_at(cluster, key)]


def groups_of(cluster: Json) -> dict[str, Json]:
    """The groups of a request or description, restricted ones too, by name."""
    return {group["InstanceGroupName"]: group for group in every_group(cluster)}


def overridden(fleet: FleetSpec) -> Iterator[str]:
    """The pools whose place a group in their cluster's `overrides` takes."""
    for name, spec in fleet.clusters.items():
        if isinstance(spec, HyperPodClusterSpec):
            keys = spec.group_keys
            for group in every_group(spec.overrides):
                yield f"{name}/{keys.get(group.get('InstanceGroupName', ''))}"


def dropped(cluster: Resource) -> set[str]:
    """The groups that an update which failed has yet to delete."""
    paths = at(cluster.outputs, "observed.dropped") or []
    return {path.removeprefix("Groups/") for path in paths if path.startswith("Groups/")}


def _group(owner: str, group: Json, cluster: Json, place: Json) -> Holding:
    name, count = group["InstanceGroupName"], group.get("InstanceCount")
    # Karpenter has the bounds of an autoscaled group.
    scaled = name in (at(cluster, "options.autoscaled_groups") or ())
    nodes, machine = None if scaled else bounds(count, count), group.get("InstanceType")
    spot = at(group, "CapacityRequirements.Spot") is not None
    return Holding(
        f"{owner}/{name}",
        GROUP,
        name,
        owner,
        place and place | {"group": name},
        nodes,
        aws.per_node(machine),
        machine,
        "spot" if spot else "training_plan" if group.get("TrainingPlanArn") else "on-demand",
        _group_settings(group),
    )


def _group_settings(group: Json) -> Json:
    """A group's settings.

    A file system is mounted on new nodes only, so it is told apart from the volumes.
    """
    storage = items_at(group, "InstanceStorageConfigs")
    volumes = [_volume(item) for item in storage if "EbsVolumeConfig" in item]
    mounts = [item for item in storage if "EbsVolumeConfig" not in item]
    spot = at(group, "CapacityRequirements.Spot") is not None
    apart = {"InstanceStorageConfigs": volumes, "Mounts": mounts}
    return flat(group | apart | {"CapacityRequirements": "Spot" if spot else None})


def _volume(item: Json) -> Json:
    """A volume, with its default stated.

    SageMaker describes a volume with the default that a request leaves out.
    """
    if not isinstance(config := item["EbsVolumeConfig"], dict):
        return item
    return item | {"EbsVolumeConfig": {"RootVolume": False} | config}


def defaults(held: Holding, fleet: FleetSpec) -> Json:
    partition = held.settings.get("renamed_from", held.name.partition("/")[2])
    usual = {"scripts.on_create": "on_create.sh", "partition": partition}
    return {key: None for key, value in usual.items() if held.settings.get(key) == value}
