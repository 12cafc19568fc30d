"""Search AWS for Capacity Blocks and training plans, and ask how it rates spot."""

import math
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from accelfleet.clouds.aws.client import AwsAccess, Unreachable
from accelfleet.clouds.errors import CloudError
from accelfleet.clouds.offers import TRIES, Inquiry, Quote, Stretch, backing_off
from accelfleet.clouds.reservation import moment
from accelfleet.config.data import Json

_PASSING = (
    *("RequestLimitExceeded", "ThrottlingException", "CapacityBlockDescribeLimitExceeded"),
    *("InternalError", "InternalFailure", "ServiceUnavailable", "Unavailable"),
    *("500", "502", "503", "504"),
)
_NOT_OPTED_IN = ("AuthFailure", "OptInRequired", "UnrecognizedClientException")
_PLAN_SIZES = (1, 2, 4, 8, 16, 32, 64)
"""Those that SageMaker's guide lists. Its API describes any count up to 256."""
_A_PAGE = 1000
_Call = Callable[..., Json]
"""One call to the region that is being searched."""


class AwsSeller:
    """It acts as the environment's identity. `home` is any region of the search."""

    def __init__(self, home: str) -> None:
        self._access = AwsAccess(home)

    def sign_in(self) -> None:
        self._access.sign_in()

    def quotes(self, inquiry: Inquiry) -> list[Quote]:
        search = {"capacity-block": _blocks, "training-plan": _plans, "spot": _spot}[inquiry.how]
        try:
            return list(search(partial(self._access.once, inquiry.region), inquiry))
        except CloudError as error:
            if "is not supported for Capacity Blocks" in error.cause:
                return []
            if error.code in _NOT_OPTED_IN:
                raise CloudError(
                    f"AWS answered {error.code}. The account has not enabled the region, or the "
                    "credentials are not valid."
                ) from None
            raise


def _tries(error: BaseException) -> int:
    if isinstance(error, Unreachable):
        return 2
    return TRIES if isinstance(error, CloudError) and error.code in _PASSING else 1


def _listed(call: _Call, service: str, operation: str, key: str, **asked: Any) -> Iterator[Json]:
    """The items of every page. A page that is throttled is asked for again, and not the rest."""
    while True:
        page = backing_off(partial(call, service, operation, **asked), _tries)
        yield from page.get(key, [])
        if page.get("NextToken") in (None, "", asked.get("NextToken")):
            return
        asked["NextToken"] = page["NextToken"]


def _blocks(call: _Call, inquiry: Inquiry) -> Iterator[Quote]:
    for one in _listed(
        call,
        "ec2",
        "DescribeCapacityBlockOfferings",
        "CapacityBlockOfferings",
        InstanceType=inquiry.machine,
        InstanceCount=inquiry.size,
        CapacityDurationHours=inquiry.days * 24,
        MaxResults=_A_PAGE,
        **_not_before("StartDateRange", inquiry),
    ):
        segments = one.get("CapacityBlockOfferingSegments") or [one]
        yield Quote(
            stretches=tuple(_stretch(each, "StartDate", "EndDate") for each in segments),
            dollars=_dollars(one),
            buy=(
                *("aws", "ec2", "purchase-capacity-block", "--region", inquiry.region),
                *("--capacity-block-offering-id", one["CapacityBlockOfferingId"]),
                *("--instance-platform", "Linux/UNIX"),
            ),
        )


def _plans(call: _Call, inquiry: Inquiry) -> Iterator[Quote]:
    def search(size: int) -> list[Json]:
        offerings = _listed(
            call,
            "sagemaker",
            "SearchTrainingPlanOfferings",
            "TrainingPlanOfferings",
            InstanceType=inquiry.machine,
            InstanceCount=size,
            DurationHours=inquiry.days * 24,
            TargetResources=["hyperpod-cluster"],
            **_not_before("StartTimeAfter", inquiry),
        )
        return list(offerings)

    try:
        found = search(inquiry.size)
    except CloudError as error:
        listed = next((size for size in _PLAN_SIZES if size >= inquiry.size), inquiry.size)
        if error.code != "ValidationException" or listed == inquiry.size:
            raise
        found = search(listed)
    for one in found:
        parts = [_stretch(p, "StartTime", "EndTime") for p in one["ReservedCapacityOfferings"]]
        name = f"{inquiry.name}-{min(part.starts for part in parts):%Y%m%d}"
        yield Quote(
            stretches=tuple(parts),
            dollars=_dollars(one),
            buy=(
                *("aws", "sagemaker", "create-training-plan", "--region", inquiry.region),
                *("--training-plan-name", name),
                *("--training-plan-offering-id", one["TrainingPlanOfferingId"]),
            ),
        )


def _spot(call: _Call, inquiry: Inquiry) -> Iterator[Quote]:
    ends = inquiry.earliest + timedelta(days=inquiry.days)
    for one in _listed(
        call,
        "ec2",
        "GetSpotPlacementScores",
        "SpotPlacementScores",
        InstanceTypes=[inquiry.machine],
        TargetCapacity=inquiry.size,
        SingleAvailabilityZone=True,
        RegionNames=[inquiry.region],
        MaxResults=_A_PAGE,
    ):
        stretch = Stretch(one["AvailabilityZoneId"], inquiry.size, inquiry.earliest, ends)
        yield Quote(stretches=(stretch,), score=one["Score"] / 10)


def _not_before(key: str, inquiry: Inquiry) -> dict[str, datetime]:
    """A time that will have passed when AWS reads it is left out, which means now."""
    ahead = inquiry.earliest - datetime.now(inquiry.earliest.tzinfo)
    return {key: inquiry.earliest} if ahead > timedelta(minutes=1) else {}


def _stretch(part: Json, start_key: str, end_key: str) -> Stretch:
    starts, ends = moment(part[start_key]), moment(part[end_key])
    if not (starts and ends):
        raise ValueError("an offering has no dates")
    zone = part.get("AvailabilityZoneId") or part["AvailabilityZone"]
    return Stretch(zone, part["InstanceCount"], starts, ends)


def _dollars(offering: Json) -> float | None:
    try:
        fee = float(offering["UpfrontFee"])
    except (KeyError, ValueError):
        return None
    return fee if offering.get("CurrencyCode") == "USD" and 0 < fee < math.inf else None
