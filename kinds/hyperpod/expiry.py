"""Empty an instance group that has expired, and keep it empty."""

from __future__ import annotations

import threading
from collections import defaultdict
from typing import TYPE_CHECKING

from accelfleet.clouds.errors import Busy, CloudError
from accelfleet.clouds.waiting import patiently
from accelfleet.config.data import Json, at
from accelfleet.kinds.holding import Holding
from accelfleet.kinds.hyperpod import live
from accelfleet.kinds.hyperpod.fields import resent
from accelfleet.kinds.hyperpod.holdings import groups_of

if TYPE_CHECKING:
    from accelfleet.clouds.clients import Clouds
    from accelfleet.clouds.kubernetes import Kubernetes

_NODE_POOLS = ("karpenter.sh/v1", "nodepools")
_NODE_CLASSES = ("karpenter.sagemaker.amazonaws.com/v1", "hyperpodnodeclasses")
_CHANGING = ("Creating", "Updating", "SystemUpdating", "RollingBack")
_ECHO = 30
"""Seconds for a description to show the counts that were sent."""
_TURNS: dict[str, threading.Lock] = defaultdict(threading.Lock)
"""By cluster. An update has every group's count, so two that were read together undo each other."""


def unreleased(clouds: Clouds, pool: Holding) -> bool:
    cluster, group = _read(clouds, pool)
    if not group:
        return False
    # Until its nodes are gone, an update of the whole cluster may yet be rolled back.
    undecided = group.get("CurrentCount") and cluster["ClusterStatus"] in _CHANGING
    return bool(group.get("TargetCount") or undecided or _scalers(clouds, pool, cluster))


def release(clouds: Clouds, pool: Holding) -> None:
    cluster, group = _read(clouds, pool)
    if not group:
        return
    # First, since Karpenter would replace the nodes for the pods that they leave.
    for name in _scalers(clouds, pool, cluster):
        _api(clouds, pool, cluster).patch(*_NODE_POOLS, name, {"spec": {"limits": {"cpu": "0"}}})
    with _TURNS[pool.place["id"]]:
        cluster, group = _read(clouds.again(), pool)
        if not group.get("TargetCount"):
            return
        if (status := cluster["ClusterStatus"]) in _CHANGING:
            raise Busy(f"its cluster is {status}")
        if status == "Failed":
            raise CloudError("Its cluster is Failed, and so takes no update. Run `up`.")
        lists = _with_empty(cluster, pool.place["group"])
        aws = clouds.aws(pool.place)
        aws.call("sagemaker", "UpdateCluster", ClusterName=pool.place["id"], **lists)
        patiently(lambda: _echoed(clouds.again(), pool), _ECHO)


def _read(clouds: Clouds, pool: Holding) -> tuple[Json, Json]:
    """The cluster, and the pool's group. That is empty if it is gone, or going."""
    cluster = live.described(clouds, pool.place) or {}
    group = groups_of(cluster).get(pool.place["group"], {})
    going = "Deleting" in (cluster.get("ClusterStatus"), group.get("Status"))
    return cluster, {} if going else group


def _echoed(clouds: Clouds, pool: Holding) -> None:
    cluster, group = _read(clouds, pool)
    if group.get("TargetCount") and cluster["ClusterStatus"] not in _CHANGING:
        cause = cluster.get("FailureMessage") or "SageMaker has not lowered its count"
        raise Busy(cause)


def _with_empty(cluster: Json, name: str) -> Json:
    """The groups as they run, but for one."""
    lists = resent(cluster)
    group = groups_of(lists)[name]
    group |= {key: 0 for key in ("InstanceCount", "MinInstanceCount") if key in group}
    return lists


def _api(clouds: Clouds, pool: Holding, cluster: Json) -> Kubernetes:
    name = at(cluster, "Orchestrator.Eks.ClusterArn").rpartition("/")[2]
    if not (plane := clouds.aws_object(pool.place, "eks", "DescribeCluster", name=name)):
        raise CloudError(f"Its EKS cluster, {name}, no longer exists.")
    return clouds.eks_api(pool.place, plane["cluster"])


def _scalers(clouds: Clouds, pool: Holding, cluster: Json) -> list[str]:
    """The NodePools through which Karpenter may still give the group nodes."""
    if pool.fixed_size is not None or at(cluster, "AutoScaling.Mode") != "Enable":
        return []
    api, group = _api(clouds, pool, cluster), pool.place["group"]
    classes = {
        one["metadata"]["name"]: at(one, "spec.instanceGroups") or []
        for one in api.listed(*_NODE_CLASSES)
    }
    names = []
    for one in api.listed(*_NODE_POOLS):
        scaled = classes.get(at(one, "spec.template.spec.nodeClassRef.name"), [])
        if group not in scaled or str(at(one, "spec.limits.cpu")) == "0":
            continue
        names.append(name := one["metadata"]["name"])
        if len(scaled) > 1:
            raise CloudError(
                f"Karpenter's NodePool {name} scales other groups too, so this one cannot be kept "
                f"empty. Take {group} out of that NodePool's HyperpodNodeClass."
            )
    return names
