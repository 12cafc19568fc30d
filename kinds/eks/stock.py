"""Whether a node group gets its machines, and how one that does not is given back."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import TYPE_CHECKING

from accelfleet.clouds.aws.stock import is_sold_out
from accelfleet.clouds.errors import Busy, CloudError
from accelfleet.clouds.reservation import moment
from accelfleet.config.data import Json, items_at
from accelfleet.kinds.aws.stock import advice
from accelfleet.kinds.aws.stock import zones_selling as zones_selling
from accelfleet.kinds.common import messages
from accelfleet.kinds.eks import live
from accelfleet.kinds.eks.holdings import GROUP
from accelfleet.kinds.holding import Holding
from accelfleet.kinds.stock import ABSENT, LEAVING, Stock, all_gone, is_ahead

if TYPE_CHECKING:
    from accelfleet.clouds.clients import Clouds

_NOT_ITS_OWN = ("Terminat", "Detach", "Warmed")
"""How the states start of an instance that a group has given up, or has yet to take."""
_OF_LAUNCHES = ("AsgInstanceLaunchFailures", "InstanceLimitExceeded", "InsufficientFreeAddresses")
"""The health issues that repeat a scaling activity, and can outlast it for good."""
_GOAL = re.compile(r"increasing the capacity from \d+ to (\d+)")
_LATEST = 30
"""Scaling activities. That is several rounds over every zone."""


def of(clouds: Clouds, holding: Holding) -> Stock:
    if (group := live.describe(clouds, GROUP, holding.place)) is None:
        return ABSENT
    if (status := group.get("status")) == "DELETING":
        return LEAVING
    scalers = live.scaling_groups(clouds, holding.place, group)
    states = (one["LifecycleState"] for scaler in scalers for one in scaler.get("Instances", []))
    granted = sum(not state.startswith(_NOT_ITS_OWN) for state in states)
    asked = live.as_live(group, scalers or None).size
    stock = Stock(granted=granted, unfinished=status in ("CREATING", "CREATE_FAILED"))
    issues = items_at(group, "health.issues")
    if status in ("CREATE_FAILED", "DELETE_FAILED"):
        causes = _causes(clouds, holding, group, scalers) if not issues else []
        return _with(stock, causes or [messages([one]) or one["code"] for one in issues], status)
    if granted < (holding.fixed_size or asked) and _is_early(clouds, holding, asked):
        return replace(stock, later=True)
    return _with(stock, _causes(clouds, holding, group, scalers)) if granted < asked else stock


def _with(stock: Stock, causes: Sequence[str], failed: str = "") -> Stock:
    """Any cause but a shortage would stop the next choice too, so it outranks one."""
    causes = causes or [f"It is {failed}."] * bool(failed)
    if others := [cause for cause in causes if not is_sold_out(cause)]:
        return replace(stock, refused=True, message=" ".join(dict.fromkeys(others)))
    return replace(stock, sold_out=True, message=causes[0]) if causes else stock


def _is_early(clouds: Clouds, pool: Holding, asked: int) -> bool:
    """A group is sent a size of 0 until its reservation begins."""
    keys = ("capacity.reservation", "capacity.capacity_block")
    if not (id_ := next(filter(None, map(pool.settings.get, keys)), None)):
        return False
    reservation = clouds.aws_reservation(pool.place, id_)
    return is_ahead(reservation) or (not asked and reservation.state != "over")


def _causes(clouds: Clouds, pool: Holding, group: Json, scalers: Sequence[Json]) -> list[str]:
    """Why a group lacks nodes now. Auto Scaling knows sooner than EKS, and also when that ends."""
    issues, failures = items_at(group, "health.issues"), list[str]()
    for scaler in scalers:
        if activities := _activities(clouds, pool, scaler):
            failures += _failures(group, scaler, activities)
            issues = [one for one in issues if one.get("code") not in _OF_LAUNCHES]
    return [*failures, *(messages([one]) or one["code"] for one in issues)]


def _activities(clouds: Clouds, pool: Holding, scaler: Json) -> list[Json]:
    """The latest, newest first. A policy written for an older release may not read them."""
    asked = {"AutoScalingGroupName": scaler["AutoScalingGroupName"], "MaxRecords": _LATEST}
    try:
        reply = clouds.aws(pool.place).call("autoscaling", "DescribeScalingActivities", **asked)
    except CloudError as error:
        if error.code != "AccessDenied":
            raise
        return []
    # Those in progress are listed first, however old they are.
    return sorted(reply["Activities"], key=lambda one: _seconds(one["StartTime"]), reverse=True)


def _failures(group: Json, scaler: Json, activities: Sequence[Json]) -> list[str]:
    """The launches that failed since the group last did anything else, or got another size."""
    since = _seconds(group.get("modifiedAt")) if group.get("status") == "UPDATING" else 0

    def counts(activity: Json) -> bool:
        goals = _GOAL.findall(activity["Cause"])
        return (
            activity["StatusCode"] == "Failed"
            and activity.get("Description", "Launching").startswith("Launching")
            and _seconds(activity["StartTime"]) >= since
            and all(int(goal) == scaler["DesiredCapacity"] for goal in goals[-1:])
        )

    causes = [one.get("StatusMessage", "A launch failed.") for one in takewhile(counts, activities)]
    # Auto Scaling goes on from a zone with no stock to the group's next.
    zones = len(group.get("subnets", ())) or 1
    return [] if len(causes) < zones and all(map(is_sold_out, causes)) else causes[:zones]


def _seconds(time: str | None) -> float:
    return found.timestamp() if (found := moment(time)) else 0


def give_back(clouds: Clouds, holdings: Sequence[Holding]) -> None:
    all_gone(partial(_delete, clouds), holdings)


def _delete(clouds: Clouds, pool: Holding) -> None:
    if (group := live.describe(clouds, GROUP, pool.place)) is None:
        return
    if group["status"] != "DELETING":
        cluster, _, name = pool.place["id"].partition(":")
        try:
            clouds.aws(pool.place).call(
                "eks", "DeleteNodegroup", clusterName=cluster, nodegroupName=name
            )
        except CloudError as error:
            if error.code == "ResourceNotFoundException":
                return
            if error.code != "ResourceInUseException":
                raise
            raise Busy(f"{pool.name} cannot be deleted yet ({error.cause})") from None
    if group["status"] == "DELETE_FAILED":
        cause = messages(items_at(group, "health.issues")) or "it gave no cause"
        raise CloudError(f"EKS failed to delete {pool.name} ({cause}). It was asked to try again.")
    raise Busy(f"{pool.name} is being deleted")


def elsewhere(clouds: Clouds, pool: Holding) -> Iterator[str]:
    yield advice(clouds, pool, live.subnets(clouds, pool))
