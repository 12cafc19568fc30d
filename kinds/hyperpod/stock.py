"""Whether an instance group gets its machines, and how one that does not is given back."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from accelfleet.clouds.aws.hyperpod_events import failure
from accelfleet.clouds.aws.stock import is_sold_out
from accelfleet.clouds.errors import Busy, CloudError
from accelfleet.config.data import Json
from accelfleet.kinds.aws.stock import advice
from accelfleet.kinds.aws.stock import zones_selling as zones_selling
from accelfleet.kinds.holding import Holding
from accelfleet.kinds.hyperpod import live
from accelfleet.kinds.hyperpod.fields import resent
from accelfleet.kinds.hyperpod.holdings import groups_of
from accelfleet.kinds.stock import ABSENT, LEAVING, Stock, all_gone

if TYPE_CHECKING:
    from accelfleet.clouds.aws.client import AwsAccess
    from accelfleet.clouds.clients import Clouds

_MISSING = "ResourceNotFound"
"""The code for a cluster that went between two calls."""
_GRANTED = ("Running", "Pending", "DeepHealthCheckInProgress", "SystemUpdating")
_PLAN_AHEAD, _PLAN_OVER = ("Pending", "Scheduled"), ("Expired", "Failed")


def of(clouds: Clouds, holding: Holding) -> Stock:
    if (cluster := live.described(clouds, holding.place)) is None:
        return ABSENT
    try:
        return _of(clouds.aws(holding.place), cluster, holding)
    except CloudError as error:
        if error.code != _MISSING:
            raise
        return ABSENT


def _of(access: AwsAccess, cluster: Json, pool: Holding) -> Stock:
    name, status = pool.place["group"], cluster["ClusterStatus"]
    if (group := groups_of(cluster).get(name)) is None:
        return _with(ABSENT, _rolled_back(cluster, pool))
    if "Deleting" in (status, group.get("Status")):
        return LEAVING
    stock = Stock(
        granted=_granted(access, cluster, name),
        unfinished="Creating" in (status, group.get("Status")),
    )
    if status == "Failed":
        worked = live.lasts(cluster, live.tags_of(access, cluster["ClusterArn"]))
        message = cluster.get("FailureMessage") or "Its cluster has failed."
        # Another group's shortage is no word on this one.
        cause = _rolled_back(cluster, pool) if is_sold_out(message) else message
        return _with(replace(stock, unfinished=not worked), cause)
    # AWS puts back the count of a group that is refused its nodes, or misses its minimum.
    if stock.granted >= (group.get("TargetCount") or pool.fixed_size or 0):
        grown_back = stock.granted < (pool.fixed_size or 0)
        return _with(stock, _rolled_back(cluster, pool)) if grown_back else stock
    if (plan := group.get("TrainingPlanStatus")) in _PLAN_AHEAD:
        return replace(stock, later=True)
    if plan in _PLAN_OVER:
        return _with(stock, f"Its training plan is {plan}.")
    return _with(stock, failure(access, cluster, name) or _rolled_back(cluster, pool))


def _with(stock: Stock, cause: str) -> Stock:
    sold_out = is_sold_out(cause)
    return replace(stock, sold_out=sold_out, refused=bool(cause) and not sold_out, message=cause)


def _granted(access: AwsAccess, cluster: Json, group: str) -> int:
    """A group's own count may leave out the nodes that boot."""
    asked = {"ClusterName": cluster["ClusterArn"], "InstanceGroupNameContains": group}
    return sum(
        node["InstanceGroupName"] == group
        and bool(node.get("InstanceId"))
        and node["InstanceStatus"]["Status"] in _GRANTED
        for node in access.sagemaker_list("ListClusterNodes", "ClusterNodeSummaries", **asked)
    )


def _rolled_back(cluster: Json, pool: Holding) -> str:
    """The cluster's own message, if it is about a pool's machine.

    It names no group and has no time. While the cluster changes, it is of an earlier attempt.
    """
    status, message = cluster["ClusterStatus"], str(cluster.get("FailureMessage", ""))
    whole = status == "InService" and cluster.get("NodeProvisioningMode") != "Continuous"
    machine = re.escape(str(pool.hardware).removeprefix("ml."))
    named = re.search(rf"(?<![\w-]){machine}(?![\w-])", message)
    return message if named and (whole or status == "Failed") else ""


def give_back(clouds: Clouds, holdings: Sequence[Holding]) -> None:
    by_cluster = defaultdict[tuple[str, str], list[Holding]](list)
    for pool in holdings:
        by_cluster[pool.place["region"], pool.place["id"]].append(pool)
    all_gone(partial(_delete, clouds), by_cluster.values())


def _delete(clouds: Clouds, pools: Sequence[Holding]) -> None:
    """Delete groups of one cluster."""
    place = pools[0].place
    cluster = live.described(clouds, place)
    if cluster is None or (status := cluster["ClusterStatus"]) == "Failed":
        return
    groups = groups_of(cluster)
    left = {pool.place["group"]: pool.name for pool in pools if pool.place["group"] in groups}
    # An update that is rolled back brings back the groups that it removed.
    if status in ("Updating", "RollingBack") or (left and status != "InService"):
        raise Busy(f"{pools[0].cluster} is {status}")
    if not left:
        return
    going = {name for name, group in groups.items() if group.get("Status") == "Deleting"}
    if removed := sorted(left.keys() - going):
        update = resent(cluster, left) | {"InstanceGroupsToDelete": removed}
        try:
            clouds.aws(place).call(
                "sagemaker", "UpdateCluster", ClusterName=cluster["ClusterArn"], **update
            )
        except CloudError as error:
            if error.code != _MISSING:
                raise
            return
    raise Busy("; ".join(f"{name} is being deleted" for name in left.values()))


def elsewhere(clouds: Clouds, pool: Holding) -> Iterator[str]:
    yield advice(clouds, pool, live.subnets(clouds, pool))
