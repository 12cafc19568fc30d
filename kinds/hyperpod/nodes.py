"""The nodes of a HyperPod cluster, on EKS and on Slurm."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from accelfleet.clouds.errors import Busy, CloudError
from accelfleet.clouds.waiting import patiently
from accelfleet.config.data import at
from accelfleet.config.fleet import FleetSpec
from accelfleet.config.hyperpod.cluster import HyperPodClusterSpec
from accelfleet.config.hyperpod.slurm import SlurmSpec
from accelfleet.kinds.holding import Holding
from accelfleet.kinds.hosting import Hosting
from accelfleet.kinds.hyperpod import holdings as hyperpod
from accelfleet.kinds.hyperpod import live
from accelfleet.kinds.hyperpod.fields import as_request, whole_kubernetes
from accelfleet.kinds.vm import PATIENCE, Action, Failures, Vm, batches

if TYPE_CHECKING:
    from accelfleet.clouds.aws.client import AwsAccess
    from accelfleet.clouds.clients import Clouds, Place

_CALLS = {
    "remove": ("BatchDeleteClusterNodes", {"NodeIds": 99, "NodeLogicalIds": 50}),
    "replace": ("BatchReplaceClusterNodes", {"NodeIds": 25, "NodeLogicalIds": 25}),
    "reboot": ("BatchRebootClusterNodes", {"NodeIds": 25, "NodeLogicalIds": 25}),
}
"""Each action's operation, and how many ids of each sort one call takes."""
_CONTROLLER: dict[Action, str] = {
    "replace": "HyperPod cannot replace a Slurm controller, only reboot it.",
    "remove": "HyperPod cannot remove a Slurm controller.",
}


def listed(clouds: Clouds, cluster: Holding, siblings: Sequence[Holding]) -> list[Vm]:
    """List the nodes of every group, whoever made it.

    A node that has no instance yet goes by its logical id.
    """
    place = cluster.place
    if (described := live.described(clouds, place)) is None:
        return []
    logical = {"IncludeNodeLogicalIds": True} if described.get("NodeProvisioningMode") else {}
    nodes = clouds.aws(place).sagemaker_list(
        "ListClusterNodes", "ClusterNodeSummaries", ClusterName=place["id"], **logical
    )
    pools = {
        name: replace(
            cluster,
            name=f"{cluster.name}/{name}",
            origin=f"{cluster.key[0]}/{name}",
            sort=hyperpod.GROUP,
            cluster=cluster.name,
            place={**place, "group": name},
        )
        for name in {node["InstanceGroupName"] for node in nodes}
    } | {one.place["group"]: one for one in siblings if one.sort is hyperpod.GROUP}
    roles = {
        name: at(group, "SlurmConfig.NodeType")
        for name, group in hyperpod.groups_of(described).items()
    }
    return [
        Vm(
            node.get("InstanceId") or node["NodeLogicalId"],
            pools[node["InstanceGroupName"]],
            node["InstanceStatus"]["Status"],
            node["InstanceStatus"].get("Message") or None,
            node.get("LaunchTime"),
            leaving=node["InstanceStatus"]["Status"] == "ShuttingDown",
            unfilled=not node.get("InstanceId"),
            cannot=_CONTROLLER if roles.get(node["InstanceGroupName"]) == "Controller" else {},
        )
        for node in nodes
    ]


def mend(clouds: Clouds, pool: Holding, action: Action, vms: Sequence[Vm]) -> Failures:
    aws, ids = clouds.aws(pool.place), [vm.id for vm in vms]
    if action == "remove":
        return _remove(clouds, pool.place, ids)
    failures: Failures = {}
    for key, batch in _batched(action, ids):
        failures |= _send(aws, pool.place["id"], action, key, batch)
    return failures


def _remove(clouds: Clouds, place: Place, ids: Sequence[str]) -> Failures:
    """Return once the group's count has followed: a lower one sent before would end more nodes."""
    aws, cluster, group = clouds.aws(place), place["id"], place["group"]

    def at_rest(most: float) -> int:
        if not (described := live.described(clouds.again(), place)):
            raise CloudError(f"{cluster} no longer exists.")
        own = hyperpod.groups_of(described).get(group, {})
        count, states = (
            int(own.get("TargetCount", 0)),
            {described["ClusterStatus"], own.get("Status")},
        )
        if count > most or states & {"Creating", "Updating", "SystemUpdating"}:
            raise Busy(f"{cluster} is {described['ClusterStatus']}, with {count} nodes in {group}")
        return count

    failures: Failures = {}
    patiently(partial(_lower_minimum, clouds, place, len(ids)), PATIENCE)
    left = patiently(lambda: at_rest(float("inf")), PATIENCE)
    for key, batch in _batched("remove", ids):
        failures |= (failed := _send(aws, cluster, "remove", key, batch))
        left = max(left - len(batch) + len(failed), 0)
        patiently(partial(at_rest, left), PATIENCE)
    return failures


def _lower_minimum(clouds: Clouds, place: Place, going: int) -> None:
    """End a group's wait for its minimum, during which AWS deletes none of its nodes."""
    described = live.described(clouds.again(), place) or {}
    own = hyperpod.groups_of(described).get(place["group"], {})
    if (running := own.get("CurrentCount", 0)) >= own.get("MinCount", 0):
        return
    # AWS does not say what becomes of a group that an update leaves out, so none is.
    lists = {key: as_request(described)[key] for key in hyperpod.GROUP_LISTS}
    for name, group in hyperpod.groups_of(lists).items():
        if name == place["group"]:
            group["MinInstanceCount"] = max(running - going, 0)
        if "KubernetesConfig" in group:
            group["KubernetesConfig"] = whole_kubernetes(group["KubernetesConfig"])
    sent = {key: groups for key, groups in lists.items() if groups}
    clouds.aws(place).call("sagemaker", "UpdateCluster", ClusterName=place["id"], **sent)


def upgrade(clouds: Clouds, pool: Holding) -> None:
    """Give a group HyperPod's newest image, whose kubelet has the control plane's version."""
    if pinned := [key for key in ("ImageId", "ImageReleaseVersion") if key in pool.settings]:
        raise CloudError(f"{pool.name} has its own image. Change `overrides.{pinned[0]}` instead.")
    named = {"ClusterName": pool.place["id"]}
    groups = [{"InstanceGroupName": pool.place["group"]}]
    clouds.aws(pool.place).call(
        "sagemaker", "UpdateClusterSoftware", **named, InstanceGroups=groups
    )


def _batched(action: Action, ids: Sequence[str]) -> list[tuple[str, Sequence[str]]]:
    return [
        (key, batch)
        for key, most in _CALLS[action][1].items()
        for batch in batches([i for i in ids if i.startswith("i-") == (key == "NodeIds")], most)
    ]


def _send(aws: AwsAccess, cluster: str, action: Action, key: str, ids: Sequence[str]) -> Failures:
    """Send one batch, and give its failures.

    A partial failure is HTTP 200. A node that the reply leaves out has not been acted on.
    """
    try:
        reply = aws.call("sagemaker", _CALLS[action][0], ClusterName=cluster, **{key: list(ids)})
    except CloudError as error:
        return dict.fromkeys(ids, str(error))
    done = {*reply.get("Successful", []), *reply.get("SuccessfulNodeLogicalIds", [])}
    causes = {
        one.get("NodeId") or one["NodeLogicalId"]: (
            f"{one.get('Code') or one.get('ErrorCode')}: {one.get('Message', '')}"
        )
        for one in (*reply.get("Failed", []), *reply.get("FailedNodeLogicalIds", []))
    }
    return {id_: "HyperPod's reply does not mention it." for id_ in ids if id_ not in done} | causes


def hosting(fleet: FleetSpec, cluster: str, pool: str) -> Hosting:
    spec = fleet.clusters[cluster]
    assert isinstance(spec, HyperPodClusterSpec)
    common = Hosting(filesystem=bool(spec.filesystem))
    if not isinstance(spec, SlurmSpec):
        return replace(common, node_prefix="hyperpod-")
    partitions = {
        name: one.partition or one.first_name(name)
        for name, one in spec.pools.items()
        if one.role == "compute"
    }
    own = partitions.pop(pool)
    partners = [name for name in partitions if partitions[name] == own]
    machines = {name: spec.pools[name].machine for name in partners if spec.pools[name].nodes.max}
    return replace(common, partition=own, partners=machines)
