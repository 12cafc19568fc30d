"""What EKS and Auto Scaling say of a control plane, node group or add-on."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime, time
from typing import TYPE_CHECKING

from accelfleet.catalog.kubernetes import eks_support
from accelfleet.clouds.aws.stock import is_sold_out
from accelfleet.config.data import Json, at
from accelfleet.kinds.common import messages
from accelfleet.kinds.eks import health
from accelfleet.kinds.eks.holdings import ADDON, CLUSTER, GROUP
from accelfleet.kinds.holding import Holding, Sort
from accelfleet.kinds.live import NOTHING, RUNNING, UNREAD, Live
from accelfleet.kinds.vm import batches

if TYPE_CHECKING:
    from accelfleet.clouds.clients import Clouds, Place

_NAMES_A_CALL = 50


def describe(clouds: Clouds, sort: Sort, place: Place) -> Json | None:
    cluster, _, name = place["id"].partition(":")
    operation, key, parameters = {
        CLUSTER: ("DescribeCluster", "cluster", {"name": cluster}),
        GROUP: ("DescribeNodegroup", "nodegroup", {"clusterName": cluster, "nodegroupName": name}),
        ADDON: ("DescribeAddon", "addon", {"clusterName": cluster, "addonName": name}),
    }[sort]
    reply = clouds.aws_object(place, "eks", operation, **parameters)
    return reply and reply[key]


def clusters_in(clouds: Clouds, place: Place) -> list[str]:
    return clouds.aws(place).listed("eks", "ListClusters", "clusters")


def parts_of(clouds: Clouds, sort: Sort, cluster: Place) -> dict[str, Place]:
    """Where each node group or add-on of a cluster is, by its name."""
    listing = ("ListNodegroups", "nodegroups") if sort is GROUP else ("ListAddons", "addons")
    names = clouds.aws_list(cluster, "eks", *listing, clusterName=cluster["id"])
    return {name: {**cluster, "id": f"{cluster['id']}:{name}"} for name in names}


def read(clouds: Clouds, holding: Holding) -> Live | None:
    if holding.sort not in (CLUSTER, GROUP, ADDON):
        return None
    if (found := describe(clouds, holding.sort, holding.place)) is None:
        return NOTHING
    return as_live(found, scaling_groups(clouds, holding.place, found))


def as_live(found: Json, scalers: Sequence[Json] | None) -> Live:
    """Read a description, with the Auto Scaling groups that it names and perhaps others.

    A node group's own size follows theirs only after a while, so it counts only without `scalers`.
    """
    status, sizes = found.get("status", UNREAD), found.get("scalingConfig", {})
    own = [one for one in scalers or () if one["AutoScalingGroupName"] in scaled_by(found)]
    told = sum(one["DesiredCapacity"] for one in own) if sizes else None
    nodes = Counter(state_of(one) for group in own for one in group.get("Instances", []))
    trouble, failed = messages(at(found, "health.issues") or []), status == "CREATE_FAILED"
    return Live(
        status,
        " ".join(filter(None, [trouble, *map(health.left_off, own)])) or None,
        sizes.get("desiredSize") if scalers is None else told,
        nodes,
        spent="it failed to be created, and has no nodes" if failed and not nodes else None,
        failed=failed,
        version=found.get("version"),
        support_ends=_support_ends(found),
        fee_from=_fee_from(found),
        sold_out=is_sold_out(trouble or ""),
        bounds=(sizes.get("minSize", 0), sizes.get("maxSize", 0)),
        subnets=found.get("subnets", ()),
        described=found,
    )


def _support_ends(described: Json) -> datetime | None:
    """When EKS upgrades a cluster by itself, and stops making images for a pool."""
    if not (support := eks_support(described.get("version", ""))):
        return None
    standard = at(described, "upgradePolicy.supportType") == "STANDARD"
    return datetime.combine(
        support.standard_ends if standard else support.extended_ends, time(), UTC
    )


def _fee_from(described: Json) -> date | None:
    """Only a control plane is billed, and not one that EKS upgrades in its place."""
    support = eks_support(described.get("version", ""))
    spared = (
        "nodegroupName" in described or at(described, "upgradePolicy.supportType") == "STANDARD"
    )
    return support.standard_ends if support and not spared else None


def scaled_by(described: Json | None) -> list[str]:
    return [one["name"] for one in at(described, "resources.autoScalingGroups") or []]


def scaling_groups(clouds: Clouds, place: Place, *described: Json | None) -> list[Json]:
    """The Auto Scaling groups of these node groups."""
    names = sorted(name for one in described for name in scaled_by(one))
    call = ("autoscaling", "DescribeAutoScalingGroups", "AutoScalingGroups")
    return [
        group
        for batch in batches(names, _NAMES_A_CALL)
        for group in clouds.aws(place).listed(*call, AutoScalingGroupNames=batch)
    ]


def subnets(clouds: Clouds, pool: Holding) -> Sequence[str]:
    return as_live(describe(clouds, GROUP, pool.place) or {}, None).subnets


def state_of(instance: Mapping[str, str]) -> str:
    if instance["LifecycleState"] != "InService":
        return instance["LifecycleState"]
    return RUNNING if instance["HealthStatus"].lower() == "healthy" else "Unhealthy"
