"""From a spec to CreateCluster's request."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import pulumi

from accelfleet.components.aws.hyperpod.adopted import ADOPTED_TAG, keeping_theirs
from accelfleet.components.aws.hyperpod.scripts import LifecycleScripts
from accelfleet.config.aws.filesystem import Lustre
from accelfleet.config.base import merge
from accelfleet.config.cluster import SYSTEM_POOL
from accelfleet.config.data import Json
from accelfleet.config.hyperpod.cluster import HyperPodClusterSpec
from accelfleet.config.hyperpod.eks import HyperPodSpec
from accelfleet.config.hyperpod.pool import (
    HyperPodPoolSpec,
    InstanceGroup,
    RestrictedPoolSpec,
    SlurmPoolSpec,
    StandardGroup,
)
from accelfleet.config.hyperpod.slurm import SlurmSpec
from accelfleet.kinds.aws.account_facts import AwsSite
from accelfleet.kinds.hyperpod.holdings import GROUP_LISTS, groups_of


@dataclass(frozen=True, kw_only=True)
class Wiring:
    """What the request takes from other resources."""

    role_arn: pulumi.Input[str]
    security_group_ids: list[pulumi.Input[str]]
    subnet_ids: Mapping[str, pulumi.Input[str]]
    """By zone id."""
    scripts: Mapping[str, Json] = field(default_factory=dict)
    """`LifeCycleConfig`, by pool. A Slurm image sets itself up without one."""
    uploads: LifecycleScripts | None = None
    mount: Json | None = None
    """`FsxLustreConfig`, on Slurm."""
    eks_arn: pulumi.Input[str] | None = None
    karpenter_role_arn: pulumi.Input[str] | None = None


def cluster_request(
    name: str,
    spec: HyperPodClusterSpec,
    site: AwsSite,
    wiring: Wiring,
    tags: Mapping[str, str],
    *,
    marks: Mapping[str, str] | None = None,
) -> Json:
    """Build CreateCluster's request.

    `marks` are tags that later deployments go by, so no override removes them.
    """
    marks = marks or {}
    continuous = is_continuous(spec, site)
    by_scripts = isinstance(spec, SlurmSpec) and spec.slurm_config == "scripts"
    request: Json = {
        "ClusterName": spec.name_in_cloud(name),
        "InstanceGroups": [
            _standard_group(key, pool, site, wiring, continuous)
            | ({"SlurmConfig": None} if by_scripts else {})
            for key, pool in spec.groups.items()
        ],
        "VpcConfig": _vpc(site, wiring) if site.zones else None,
        "NodeRecovery": "Automatic" if spec.node_recovery else "None",
        "NodeProvisioningMode": "Continuous" if continuous else None,
        "Tags": [{"Key": key, "Value": value} for key, value in tags.items()],
    }
    if isinstance(spec, HyperPodSpec):
        request |= _on_eks(spec, site, wiring)
    elif not by_scripts:
        # A continuous cluster refuses any request that names a strategy.
        request["Orchestrator"] = {"Slurm": {} if continuous else {"SlurmConfigStrategy": "Merge"}}
    if ADOPTED_TAG in marks and site.hyperpod:
        request = keeping_theirs(request, site.hyperpod, spec, wiring.uploads)
    pools = {pool.group_name(key): pool for key, pool in spec.all_pools.items()}
    for key in filter(request.__contains__, GROUP_LISTS):
        request[key] = [
            merge(_given(group), pools[group["InstanceGroupName"]].overrides)
            for group in request[key]
        ]
    request["InstanceGroups"] = request["InstanceGroups"] or None
    request = merge(_given(request), spec.overrides)
    if marks:
        others = [tag for tag in request.get("Tags", []) if tag["Key"] not in marks]
        request["Tags"] = others + [{"Key": key, "Value": value} for key, value in marks.items()]
    return request


def is_continuous(spec: HyperPodClusterSpec, site: AwsSite) -> bool:
    """Whether the cluster provisions continuously.

    A live cluster keeps its mode until a pool needs this one. AWS has no way back from it.
    """
    if spec.continuous is not None:
        return spec.continuous
    if any(pool.needs_continuous for pool in spec.groups.values()):
        return True
    if live := site.lasting_hyperpod:
        return live.get("NodeProvisioningMode") == "Continuous"
    return spec.suits_continuous


def _on_eks(spec: HyperPodSpec, site: AwsSite, wiring: Wiring) -> Json:
    request: Json = {"Orchestrator": {"Eks": {"ClusterArn": wiring.eks_arn}}}
    if spec.autoscaled:
        request["AutoScaling"] = {"Mode": "Enable", "AutoScalerType": "Karpenter"}
        request["ClusterRole"] = wiring.karpenter_role_arn
    if spec.tiered_storage:
        request["TieredStorageConfig"] = {
            "Mode": "Enable",
            "InstanceMemoryAllocationPercentage": spec.tiered_storage,
        }
    if spec.restricted_pools:
        request["RestrictedInstanceGroups"] = [
            _restricted_group(key, pool, site, wiring)
            for key, pool in spec.restricted_pools.items()
        ]
    if shared := spec.restricted_filesystem:
        policy = {"FSxLustreDeletionPolicy": "Keep" if shared.keep else "DeleteIfNotUsed"}
        request["RestrictedInstanceGroupsConfig"] = {
            "SharedEnvironmentConfig": _lustre(shared) | policy
        }
    return request


def _vpc(site: AwsSite, wiring: Wiring) -> Json:
    """The cluster's VpcConfig.

    This cannot change, so it names one subnet whatever the pools are, and each names its own.
    """
    if site.hyperpod and site.inherited:
        return dict(site.hyperpod["VpcConfig"])
    subnet = wiring.subnet_ids[site.zones[0]]
    return {"SecurityGroupIds": wiring.security_group_ids, "Subnets": [subnet]}


def _group(name: str, pool: InstanceGroup, site: AwsSite, wiring: Wiring) -> Json:
    place = site.pools[name]
    placed: Json | None = None
    if place.zones:
        subnet = pool.subnet or wiring.subnet_ids[place.zones[0]]
        placed = _vpc(site, wiring) | {"Subnets": [subnet]}
    there = place.held and (not pool.subnet or list(place.held.subnets) == [pool.subnet])
    if site.hyperpod and site.inherited and there and not pool.zone:
        placed = groups_of(site.hyperpod)[pool.group_name(name)].get("OverrideVpcConfig")
    size = pool.disk_on(place.machine)
    return {
        "InstanceGroupName": pool.group_name(name),
        "InstanceType": pool.machine,
        "InstanceCount": pool.nodes.min,
        "ExecutionRole": wiring.role_arn,
        "ThreadsPerCore": pool.threads_per_core or place.machine.threads_per_core,
        "InstanceStorageConfigs": [{"EbsVolumeConfig": {"VolumeSizeInGB": size}}] if size else None,
        "OverrideVpcConfig": placed,
        "OnStartDeepHealthChecks": pool.health_checks or None,
        "TrainingPlanArn": pool.capacity.training_plan,
    }


def _restricted_group(name: str, pool: RestrictedPoolSpec, site: AwsSite, wiring: Wiring) -> Json:
    environment = {"EnvironmentConfig": pool.filesystem and _lustre(pool.filesystem)}
    return _given(_group(name, pool, site, wiring) | environment)


def _standard_group(
    name: str, pool: StandardGroup, site: AwsSite, wiring: Wiring, continuous: bool
) -> Json:
    group = _group(name, pool, site, wiring)
    group["LifeCycleConfig"] = wiring.scripts.get(name)
    group["CapacityRequirements"] = {"Spot": {}} if pool.capacity.spot else None
    if pool.overrides.get("InstanceRequirements"):
        group["InstanceType"] = None
    essential = False
    if isinstance(pool, HyperPodPoolSpec):
        essential = name == SYSTEM_POOL
        labels = pool.node_labels(name, site.pools[name].machine)
        config = _given({"Labels": labels or None, "Taints": _taints(pool) or None})
        group["KubernetesConfig"] = config or None
    elif isinstance(pool, SlurmPoolSpec):
        essential = pool.role == "controller"
        partitions = [pool.partition or pool.first_name(name)] if pool.role == "compute" else None
        group["SlurmConfig"] = _given({"NodeType": pool.role.title(), "PartitionNames": partitions})
        if wiring.mount:
            volumes = group["InstanceStorageConfigs"] or []
            group["InstanceStorageConfigs"] = [*volumes, {"FsxLustreConfig": wiring.mount}]
    if continuous:
        # Else the cluster is InService with nothing to run its controllers on. Other pools get
        # no minimum unasked: missing one gives back the nodes that did arrive.
        least = pool.min_nodes or (1 if essential else None)
        # A training plan that has not begun would miss it, and AWS would then empty the group.
        group["MinInstanceCount"] = None if site.pools[name].waiting else least
    return _given(group)


def _taints(pool: HyperPodPoolSpec) -> list[Json]:
    return [
        _given({"Key": taint.key, "Value": taint.value or None, "Effect": taint.effect})
        for taint in (*pool.taints, *pool.drain_taints)
    ]


def _lustre(spec: Lustre) -> Json:
    size = {"SizeInGiB": spec.size_gib, "PerUnitStorageThroughput": spec.throughput}
    return {"FSxLustreConfig": size}


def _given(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if value is not None}
