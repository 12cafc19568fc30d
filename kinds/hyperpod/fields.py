"""Every field of a HyperPod cluster and its groups: how it changes, and how it is echoed.

A test fails when botocore gains a field that is not classified here.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from accelfleet.config.data import Json, at, plain
from accelfleet.kinds.documents import covered, same, without
from accelfleet.kinds.hyperpod.holdings import GROUP_LISTS, groups_of


class Route(Enum):
    SENT = auto()
    """Through UpdateCluster. So are edits that AWS neither documents nor rules out: if it
    refuses one, nothing has changed and the user reads its reason."""
    SOFTWARE = auto()
    """Through UpdateClusterSoftware."""
    FIXED = auto()
    """Never. A cluster is replaced, and the edit of a group is refused."""
    APART = auto()
    """Item by item: groups and tags."""


KEPT = object()
"""No request can unset the field, so dropping it from the file leaves it as it is."""


@dataclass(frozen=True)
class ApiField:
    edit: Route = Route.SENT
    echo: Callable[[Json], Any] | None = None
    """Reads it from a description, where it is not under its own name in its own shape."""
    unset: Any = None
    """What is sent when the file drops it. None leaves it out."""
    matches: Callable[[Any, Any], bool] = covered


def _by_default(default: Any) -> Callable[[Any, Any], bool]:
    """A comparison for a field that a description may leave out while it has its default."""
    return lambda want, have: covered(want, have or default)


def _same_orchestrator(want: Json, have: Json | None) -> bool:
    slurm = {"SlurmConfigStrategy": "Merge", **(at(have, "Slurm") or {})}
    return covered(want, {**(have or {}), "Slurm": slurm})


def _kubernetes(group: Json) -> Json | None:
    config = group.get("KubernetesConfig")
    return config and {"Labels": config.get("DesiredLabels"), "Taints": config.get("DesiredTaints")}


def _same_kubernetes(want: Json, have: Json | None) -> bool:
    return same(whole_kubernetes(want), whole_kubernetes(have or {}))


def whole_kubernetes(config: Json) -> Json:
    """A KubernetesConfig with both labels and taints.

    Both halves are always sent, so that the last label or taint can be removed.
    """
    return {"Labels": {}, "Taints": [], **config}


def _auto_patch(group: Json) -> Json | None:
    config = group.get("AutoPatchConfig")
    return config and without(config, ("CurrentPatchSchedule", "DesiredPatchSchedule"))


def _instance_requirements(group: Json) -> Json | None:
    config = group.get("InstanceRequirements")
    return config and {
        "InstanceTypes": config.get("DesiredInstanceTypes") or config["CurrentInstanceTypes"]
    }


def _image(name: str) -> Callable[[Json], Any]:
    def echo(group: Json) -> Any:
        failed = group.get("SoftwareUpdateStatus") in ("Failed", "PartiallySucceeded")
        return group.get(("Current" if failed else "Desired") + name)

    return echo


def _shared_environment(cluster: Json) -> Json | None:
    shared = at(cluster, "RestrictedInstanceGroupsConfig.SharedEnvironmentConfig")
    return shared and {
        "SharedEnvironmentConfig": {
            key: shared.get(f"Desired{key}") or shared.get(f"Current{key}")
            for key in ("FSxLustreConfig", "FSxLustreDeletionPolicy")
        }
    }


def _part(name: str, *keys: str) -> Callable[[Json], Any]:
    return lambda described: described.get(name) and {k: described[name].get(k) for k in keys}


CLUSTER = {
    "ClusterName": ApiField(Route.FIXED),
    "VpcConfig": ApiField(Route.FIXED),
    "InstanceGroups": ApiField(Route.APART),
    "RestrictedInstanceGroups": ApiField(Route.APART),
    "Tags": ApiField(Route.APART),
    # Its Slurm half is sent. Its Eks half is fixed: see the adapter's `create_only`.
    "Orchestrator": ApiField(unset=KEPT, matches=_same_orchestrator),
    "NodeRecovery": ApiField(unset="Automatic"),
    "NodeProvisioningMode": ApiField(),
    "ClusterRole": ApiField(unset=KEPT),
    "AutoScaling": ApiField(
        echo=_part("AutoScaling", "Mode", "AutoScalerType"),
        unset={"Mode": "Disable"},
        matches=_by_default({"Mode": "Disable"}),
    ),
    "TieredStorageConfig": ApiField(
        unset={"Mode": "Disable"},
        matches=_by_default({"Mode": "Disable"}),
    ),
    "RestrictedInstanceGroupsConfig": ApiField(echo=_shared_environment, unset=KEPT),
}

GROUP = {
    "InstanceGroupName": ApiField(Route.FIXED),
    "InstanceType": ApiField(
        Route.FIXED,
        echo=lambda group: None if "InstanceRequirements" in group else group.get("InstanceType"),
    ),
    "ExecutionRole": ApiField(Route.FIXED),
    # A flexible group may report it for each type instead.
    "ThreadsPerCore": ApiField(Route.FIXED, unset=KEPT, matches=lambda w, h: h in (None, w)),
    "OverrideVpcConfig": ApiField(Route.FIXED),
    "CapacityRequirements": ApiField(
        Route.FIXED,
        unset={"OnDemand": {}},
        matches=lambda want, have: ("Spot" in want) == ("Spot" in (have or {})),
    ),
    "InstanceCount": ApiField(echo=lambda group: group.get("TargetCount")),
    "MinInstanceCount": ApiField(echo=lambda group: group.get("MinCount") or None, unset=0),
    # The order of the types is their priority.
    "InstanceRequirements": ApiField(
        echo=_instance_requirements, matches=lambda w, h: bool(w == h)
    ),
    "LifeCycleConfig": ApiField(matches=same),
    "InstanceStorageConfigs": ApiField(unset=[]),
    "OnStartDeepHealthChecks": ApiField(),
    "TrainingPlanArn": ApiField(),
    "KubernetesConfig": ApiField(echo=_kubernetes, unset={}, matches=_same_kubernetes),
    "SlurmConfig": ApiField(unset=KEPT),
    "ScheduledUpdateConfig": ApiField(),
    # The date of the next patch moves on by itself.
    "AutoPatchConfig": ApiField(
        echo=_auto_patch,
        matches=lambda want, have: covered(without(want, ("PatchSchedule",)), have),
    ),
    "NetworkInterface": ApiField(unset=KEPT, matches=_by_default({"InterfaceType": "efa"})),
    "EnvironmentConfig": ApiField(echo=_part("EnvironmentConfig", "FSxLustreConfig"), unset=KEPT),
    "ImageId": ApiField(
        Route.SOFTWARE,
        echo=_image("ImageId"),
        unset="default",
        matches=_by_default("default"),
    ),
    "ImageReleaseVersion": ApiField(Route.SOFTWARE, echo=_image("ImageReleaseVersion"), unset=KEPT),
}


KEYS = {
    "InstanceType": "machine",
    "InstanceCount": "nodes",
    "MinInstanceCount": "min_nodes",
    "ThreadsPerCore": "threads_per_core",
    "ExecutionRole": "node_role",
    "OverrideVpcConfig": "zone",
    "CapacityRequirements": "capacity",
    "TrainingPlanArn": "capacity.training_plan",
    "InstanceStorageConfigs": "disk_gib",
    "LifeCycleConfig": "scripts",
    "OnStartDeepHealthChecks": "health_checks",
    "EnvironmentConfig": "filesystem",
    "NodeRecovery": "node_recovery",
    "NodeProvisioningMode": "continuous",
    "TieredStorageConfig": "tiered_storage",
    "RestrictedInstanceGroupsConfig": "restricted_filesystem",
}
"""SageMaker's fields, and the fleet keys that set them. Any other keeps SageMaker's name."""
SHOWN = {*KEYS, "KubernetesConfig", "SlurmConfig"}
"""Any other field comes only from `overrides`, whose values are never printed."""


def as_request(cluster: Json) -> Json:
    """The CreateCluster request, less its tags, that would give a described cluster."""

    def read(fields: dict[str, ApiField], described: Json) -> Json:
        values = {
            name: field.echo(described) if field.echo else described.get(name)
            for name, field in fields.items()
        }
        return {name: plain(value) for name, value in values.items() if value not in (None, [], {})}

    groups = {key: [read(GROUP, group) for group in cluster.get(key, [])] for key in GROUP_LISTS}
    if cluster.get("NodeProvisioningMode") != "Continuous":
        groups["InstanceGroups"] = [
            without(group, ("MinInstanceCount",)) for group in groups["InstanceGroups"]
        ]
    return {**read(CLUSTER, cluster), **groups}


def resent(cluster: Json, but: Collection[str] = ()) -> Json:
    """For an update: a described cluster's groups as they run, `but` for these and those that go.

    AWS does not say what becomes of a group that an update leaves out, so no other is.
    """
    request, described = as_request(cluster), groups_of(cluster)
    going = {*but, *(name for name, one in described.items() if one.get("Status") == "Deleting")}
    lists = {
        key: [sendable(group) for group in request[key] if group["InstanceGroupName"] not in going]
        for key in GROUP_LISTS
    }
    return {key: groups for key, groups in lists.items() if groups}


def sendable(group: Json) -> Json:
    """A copy of a group that UpdateCluster takes."""
    sent: Json = plain(group)
    if "KubernetesConfig" in sent:
        sent["KubernetesConfig"] = whole_kubernetes(sent["KubernetesConfig"])
    if "MinInstanceCount" in sent:
        sent["MinInstanceCount"] = min(sent["MinInstanceCount"], sent["InstanceCount"])
    return sent
