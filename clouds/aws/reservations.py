"""Read EC2's reservations and Capacity Blocks, and SageMaker's training plans."""

from dataclasses import replace
from datetime import timedelta
from typing import Any

from accelfleet.clouds.aws.client import AwsAccess, translated
from accelfleet.clouds.errors import CloudError
from accelfleet.clouds.reservation import Condition, Reservation, State, moment
from accelfleet.config.data import Json, at

# From the guides' pages capacity-blocks-mng, capacity-blocks-how and
# reserve-capacity-with-training-plans. Where they differ, the earlier time counts.
_EKS_BLOCK, _ULTRASERVER_BLOCK, _PLAN = (timedelta(minutes=n) for n in (40, 60, 60))
_NOT_BEGUN = ("scheduled", "payment-pending", "pending", "assessing", "delayed")
_PLAN_OVER = ("Expired", "Failed")
_REQUESTED = "aws:ec2capacityreservation:incrementalRequestedQuantity"
"""The tag that has a block's size until it starts. Its count is 0 until then."""


def read(access: AwsAccess, id_: str) -> Reservation:
    """Read a reservation or a training plan.

    `id_` is a reservation's id or a plan's ARN. A failure gives one that is `unread`.
    """
    from botocore.exceptions import ClientError

    is_plan = id_.startswith("arn:")
    base = Reservation(
        id=id_,
        title=f"The training plan {id_.rpartition('/')[2]}" if is_plan else id_,
        state="unread",
        region=access.region,
        needs="sagemaker:DescribeTrainingPlan" if is_plan else "ec2:DescribeCapacityReservations",
    )
    missing = replace(base, state="over", word="not found")
    try:
        with translated():
            client = access.client("sagemaker" if is_plan else "ec2")
            try:
                if is_plan:
                    return _plan(base, client.describe_training_plan(TrainingPlanName=id_))
                reply = client.describe_capacity_reservations(CapacityReservationIds=[id_])
            except ClientError as error:
                code = error.response.get("Error", {}).get("Code", "") or str(error)
                gone = code.startswith(("InvalidCapacityReservationId", "ResourceNotFound"))
                return missing if gone else replace(base, unread=code)
    except CloudError as error:
        return replace(base, unread=str(error).rstrip("."))
    return next((_reservation(base, one) for one in reply["CapacityReservations"]), missing)


def _reservation(base: Reservation, found: Json) -> Reservation:
    word, machine = found["State"], found.get("InstanceType")
    state: State = "active" if word == "active" else "waiting" if word in _NOT_BEGUN else "over"
    total, free = found.get("TotalInstanceCount"), found.get("AvailableInstanceCount")
    size, in_use = total, None if total is None or free is None else total - free
    if state != "active":
        tags = {tag["Key"]: tag.get("Value", "") for tag in found.get("Tags", [])}
        asked = int(tags[_REQUESTED]) if tags.get(_REQUESTED, "").isdecimal() else None
        size, in_use = total or asked or at(found, "CommitmentInfo.CommittedInstanceCount"), 0
    is_block = found.get("ReservationType") == "capacity-block"
    conditions: dict[Condition, Any] = {
        "platform": found.get("InstancePlatform"),
        "tenancy": found.get("Tenancy"),
        "interruptible": found.get("Interruptible"),
        "placement": found.get("PlacementGroupArn", "").partition(":placement-group/")[2],
    }
    early = _ULTRASERVER_BLOCK if "-gb" in (machine or "") else _EKS_BLOCK
    return replace(
        base,
        state=state,
        word=word.replace("-", " "),
        size=size,
        in_use=in_use,
        free=free,
        starts=moment(found.get("StartDate")),
        ends=None if found.get("EndDateType") == "unlimited" else moment(found.get("EndDate")),
        early=early if is_block else timedelta(),
        holds=[(machine, found.get("AvailabilityZoneId") or found.get("AvailabilityZone"))],
        terms="capacity_block" if is_block else "reservation",
        conditions={key: value for key, value in conditions.items() if value},
    )


def _plan(base: Reservation, found: Json) -> Reservation:
    status = found["Status"]
    state: State = "over" if status in _PLAN_OVER else "active" if status == "Active" else "waiting"
    word, uses = status.lower(), found.get("TargetResources") or ["hyperpod-cluster"]
    if state != "over" and "hyperpod-cluster" not in uses:
        state, word = "over", f"bought for {', '.join(uses)}, not for HyperPod"
    total, free = found.get("TotalInstanceCount"), found.get("AvailableInstanceCount")
    rest = None if total is None or free is None else total - free
    parts = (
        (one["InstanceType"], one.get("AvailabilityZoneId") or one.get("AvailabilityZone"))
        for one in found.get("ReservedCapacitySummaries", [])
        if one.get("Status") not in _PLAN_OVER
    )
    return replace(
        base,
        state=state,
        word=word,
        size=total,
        in_use=found.get("InUseInstanceCount", rest if state == "active" else 0),
        free=free,
        starts=moment(found.get("StartTime")),
        ends=moment(found.get("EndTime")),
        early=_PLAN,
        holds=list(dict.fromkeys(parts)),
    )
