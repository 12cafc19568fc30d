"""What SageMaker says of a HyperPod cluster and its groups, and whether they have their nodes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from accelfleet.clouds.aws.hyperpod_events import failure
from accelfleet.clouds.aws.stock import is_sold_out
from accelfleet.clouds.errors import Busy, CloudError
from accelfleet.clouds.waiting import HOUR
from accelfleet.config.data import Json, at
from accelfleet.kinds.aws import holdings as aws
from accelfleet.kinds.holding import Holding, Resource
from accelfleet.kinds.hyperpod.fields import as_request
from accelfleet.kinds.hyperpod.holdings import (
    CLUSTER,
    GROUP,
    GROUP_LISTS,
    dropped,
    groups_of,
)
from accelfleet.kinds.live import NOTHING, RUNNING, UNREAD, Found, Live
from accelfleet.kinds.service import Awaited

if TYPE_CHECKING:
    from accelfleet.clouds.aws.client import AwsAccess
    from accelfleet.clouds.clients import Clouds, Place

MARK = "accelfleet:"
"""Starts each tag of ours on SageMaker's objects."""
WORKED = MARK + "worked"
"""The tag of a cluster that has been in service. The gate that sees that cannot write to state."""
PATIENCE = 13 * HOUR
"""The default for each operation on a cluster. CloudFormation gives one twelve hours."""
_OUTDATED = {"SecurityUpdateRequired": "lacks a security update", "EndOfLife": "is past its end"}


def described(clouds: Clouds, place: Place) -> Json | None:
    return clouds.aws_object(place, "sagemaker", "DescribeCluster", ClusterName=place["id"])


def tags_of(access: AwsAccess, arn: str) -> dict[str, str]:
    found = access.sagemaker_list("ListTags", "Tags", ResourceArn=arn)
    return {tag["Key"]: tag["Value"] for tag in found}


def clusters_in(clouds: Clouds, place: Place) -> list[str]:
    found = clouds.aws(place).sagemaker_list("ListClusters", "ClusterSummaries")
    return [cluster["ClusterName"] for cluster in found]


def read(clouds: Clouds, holding: Holding) -> Live | None:
    if holding.sort not in (CLUSTER, GROUP):
        return None
    if (cluster := described(clouds, holding.place)) is None:
        return NOTHING
    if holding.sort is CLUSTER:
        return Live(cluster["ClusterStatus"], cluster.get("FailureMessage") or None)
    return groups(clouds, holding.place).get(holding.place["group"], NOTHING)


def groups(clouds: Clouds, place: Place) -> dict[str, Live]:
    """Every live group, whoever made it, by its name."""
    return groups_in(described(clouds, place) or {})


def groups_in(cluster: Json) -> dict[str, Live]:
    def as_live(group: Json) -> Live:
        count = group.get("TargetCount", 0)
        vpc = group.get("OverrideVpcConfig") or cluster.get("VpcConfig") or {}
        return Live(
            group.get("Status", UNREAD),
            target=count,
            nodes=Counter({RUNNING: group.get("CurrentCount", 0)}),
            bounds=(count, count),
            subnets=vpc.get("Subnets", []),
            outdated=_OUTDATED.get(group.get("ImageVersionStatus", "")),
            described=group,
        )

    return {name: as_live(group) for name, group in groups_of(cluster).items()}


def with_trouble(group: Live, cause: str) -> Live:
    """The same group, with what `failure` says of it. That takes calls that few readers need."""
    return replace(group, message=cause or None, sold_out=is_sold_out(cause))


def lasts(cluster: Json, tags: Mapping[str, str]) -> bool:
    """Whether a described cluster can stay, so that a deployment need not make another."""
    if cluster["ClusterStatus"] != "Failed":
        return bool(cluster["ClusterStatus"] != "Deleting")
    return WORKED in tags or any(one.get("CurrentCount") for one in groups_of(cluster).values())


def subnets(clouds: Clouds, pool: Holding) -> Sequence[str]:
    return groups(clouds, pool.place).get(pool.place["group"], NOTHING).subnets


def with_owed(clouds: Clouds, cluster: Resource) -> Resource:
    """A recorded cluster with its groups as they run, those that it has yet to delete included."""
    place = aws.place_of(cluster) if cluster.type == CLUSTER.token else None
    with suppress(CloudError):
        if place:
            running = as_request(described(clouds, place) or {})
            ours = {*groups_of(cluster.inputs), *dropped(cluster)}
            lists = {
                key: [one for one in running[key] if one["InstanceGroupName"] in ours]
                for key in GROUP_LISTS
            }
            return replace(cluster, inputs=cluster.inputs | lists | {"options": {}})
    return cluster


def find(clouds: Clouds, known: set[str]) -> Iterator[Found]:
    if not (settings := clouds.aws_settings):
        return
    place = {"region": settings.region}
    nouns = {
        "Cluster": CLUSTER.noun,
        "ClusterSchedulerConfig": "Scheduler policy",
        "ComputeQuota": "Compute quota",
    }
    for kind, noun in nouns.items():
        for item in clouds.aws(place).sagemaker_list(f"List{kind}s", f"{kind}Summaries"):
            arn, status = item[f"{kind}Arn"], item.get("Status") or item["ClusterStatus"]
            if arn not in known and status != "Deleted":
                yield Found(noun, arn, status, tags_of(clouds.aws(place), arn))


def nodes_of(access: AwsAccess, arn: str) -> list[Json]:
    return access.sagemaker_list("ListClusterNodes", "ClusterNodeSummaries", ClusterName=arn)


def short_of(access: AwsAccess, cluster: Json, wanted: dict[str, int]) -> dict[str, int]:
    """The running nodes of each group that has too few. A count may include nodes that boot."""
    groups = groups_of(cluster)
    counts = {name: groups.get(name, {}).get("CurrentCount", 0) for name in wanted}
    if any(wanted.values()) and all(counts[name] >= wanted[name] for name in wanted):
        counts = Counter(
            node["InstanceGroupName"]
            for node in nodes_of(access, cluster["ClusterArn"])
            if node["InstanceStatus"]["Status"] == "Running"
        )
    return {name: counts[name] for name in wanted if counts[name] < wanted[name]}


def require_nodes(access: AwsAccess, cluster: Json, wanted: dict[str, int]) -> None:
    """Return once each group runs that many. Raise Busy if it may yet, and else CloudError."""
    lines = []
    for name, running in short_of(access, cluster, wanted).items():
        group = groups_of(cluster).get(name, {})
        lines.append(f"group {name} has {running} of the {wanted[name]} nodes that it needs")
        if (state := group.get("TrainingPlanStatus", "Active")) != "Active":
            raise CloudError(f"{lines[-1]} (its training plan is {state})")
        if cause := failure(access, cluster, name):
            raise CloudError(f"{lines[-1]} ({cause})")
        if group.get("TargetCount", 0) < wanted[name]:
            cause = cluster.get("FailureMessage") or "AWS is no longer trying to launch them"
            raise CloudError(f"{lines[-1]} ({cause})")
    if lines:
        raise Busy("; ".join(lines))


def in_service(clouds: Clouds, pool: Awaited) -> None:
    place = pool.holding.place
    if (cluster := described(clouds, place)) is None:
        raise CloudError("its cluster no longer exists")
    require_nodes(clouds.aws(place), cluster, {place["group"]: pool.need})


def patience(cluster: Resource) -> float:
    return float(at(cluster.inputs, "options.update_timeout") or PATIENCE)
