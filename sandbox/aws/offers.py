"""The searches for Capacity Blocks and training plans, and spot placement scores.

The limits are those of botocore's models and of the two guides. Nothing here can be bought.
"""

import hashlib
import json
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from accelfleet.catalog import ec2, ec2_zones, estimates
from accelfleet.catalog.machine import HardwareError
from accelfleet.catalog.prices import Item
from accelfleet.sandbox import market
from accelfleet.sandbox.aws.wire import members
from accelfleet.sandbox.calls import Refusal
from accelfleet.sandbox.store import FakeCloud, Json, Store

_HORIZON = timedelta(weeks=8)
_BLOCK_DAYS = {*range(1, 15), *range(21, 183, 7)}
_AN_ACCELERATOR = 8
"""Dollars an hour, where the catalog has no price."""
_EC2 = market.Refusals(
    closed=Refusal(401, "AuthFailure", "AWS was not able to validate the provided credentials"),
    throttled=Refusal(503, "RequestLimitExceeded", "Request limit exceeded."),
    broken=Refusal(500, "InternalError", "An internal error has occurred."),
)
_SAGEMAKER = market.Refusals(
    closed=Refusal(400, "UnrecognizedClientException", "The security token is invalid."),
    throttled=Refusal(400, "ThrottlingException", "Rate exceeded"),
    broken=Refusal(500, "InternalFailure", "The request failed because of an unknown error."),
)


def blocks(store: Store, region: str, form: dict[str, str]) -> Json:
    with store.open() as cloud:
        refusal = _EC2.met(cloud, region)
    if refusal:
        raise refusal
    machine = _machine(form.get("InstanceType", ""))
    count, hours = _number(form, "InstanceCount", 1, 64), _number(form, "CapacityDurationHours", 1)
    if hours / 24 not in _BLOCK_DAYS:
        raise _invalid("The duration must be whole days up to 14, or whole weeks up to 182 days.")
    zones = ec2_zones.zones_of(machine.name).get(region)
    if not zones or "capacity-block" not in machine.usage_classes:
        raise _invalid(
            f"The instance type '{machine.name}' is not supported for Capacity Blocks in "
            f"'{region}'. Specify a compatible instance type and try again."
        )
    after, before = (_time(form.get(key)) for key in ("StartDateRange", "EndDateRange"))
    if after and after > market.now(cloud) + _HORIZON:
        raise _invalid(f"The start date is not valid for {machine.name}.")
    found = [
        {
            "CapacityBlockOfferingId": f"cbo-{_id(one)}",
            "InstanceType": machine.name,
            "InstanceCount": count,
            "AvailabilityZone": one["name"],
            "StartDate": one["starts"].isoformat(),
            "EndDate": one["ends"].isoformat(),
            "CapacityBlockDurationHours": hours,
            "CapacityBlockDurationMinutes": 0,
            "UpfrontFee": one["fee"],
            "CurrencyCode": "USD",
            "Tenancy": "default",
        }
        for one in _for_sale(cloud, Item("ec2", machine.name, region), count, hours, after, before)
    ]
    return _page("CapacityBlockOfferings", found, form, 1)


def scores(store: Store, region: str, form: dict[str, str]) -> Json:
    """With fewer than three types, a score is always low."""
    with store.open() as cloud:
        refusal = _EC2.met(cloud, region)
    if refusal:
        raise refusal
    machines = [_machine(name).name for name in members(form, "InstanceType")]
    count, regions = _number(form, "TargetCapacity", 1), members(form, "RegionName") or [region]
    if not machines or len(regions) > 10:
        raise _invalid("Specify at least one instance type, and at most 10 Regions.")
    by_zone, best = form.get("SingleAvailabilityZone") == "true", dict[tuple[str, str], int]()
    for name in machines:
        for home in regions:
            for zone in ec2_zones.zones_of(name).get(home, []):
                lot = market.lot(cloud, "spot", name, zone)
                score = round(lot.chance * (10 if len(machines) >= 3 else 3.4))
                key = home, zone * by_zone
                best[key] = max(best.get(key, 1), score if count <= lot.free else 1)
    found = [
        {"Region": home, "Score": score} | ({"AvailabilityZoneId": zone} if zone else {})
        for (home, zone), score in sorted(best.items(), key=lambda pair: -pair[1])[:10]
    ]
    return _page("SpotPlacementScores", found, form, 10)


def plans(cloud: FakeCloud, region: str, body: Json) -> Json:
    """The request has passed SageMaker's checks of its model. There is no paging."""
    if refusal := _SAGEMAKER.met(cloud, region):
        raise refusal
    try:
        machine, count, hours = body["InstanceType"], body["InstanceCount"], body["DurationHours"]
    except KeyError as error:
        raise Refusal(400, "ValidationException", f"The sandbox needs {error}.") from None
    after, before = (_time(body.get(key)) for key in ("StartTimeAfter", "EndTimeBefore"))
    item, lengths = (
        Item("hyperpod", machine, region),
        {"DurationHours": hours, "DurationMinutes": 0},
    )
    found = [
        {
            "TrainingPlanOfferingId": f"tpo-{_id(one)}",
            "TargetResources": body.get("TargetResources", ["training-job"]),
            "UpfrontFee": one["fee"],
            "CurrencyCode": "USD",
            **lengths,
            "ReservedCapacityOfferings": [
                {
                    "InstanceType": machine,
                    "InstanceCount": count,
                    "AvailabilityZone": one["name"],
                    "AvailabilityZoneId": one["zone"],
                    "StartTime": one["starts"].timestamp(),
                    "EndTime": one["ends"].timestamp(),
                    **lengths,
                }
            ],
        }
        for one in _for_sale(cloud, item, count, hours, after, before)
        if count and hours <= 182 * 24
    ]
    return {"TrainingPlanOfferings": found}


def _for_sale(
    cloud: FakeCloud,
    item: Item,
    count: int,
    hours: int,
    after: datetime | None,
    before: datetime | None,
) -> Iterator[Json]:
    """One offering for each zone that has enough. Each begins at 11:30 UTC."""
    machine, now = ec2.lookup(item.name), market.now(cloud)
    after = max(after or now, now)
    first = after.replace(hour=11, minute=30, second=0, microsecond=0)
    first += timedelta(days=first < after)
    price = estimates.price_of(item)
    held = machine.accelerator.per_node if machine.accelerator else 1
    hourly = price.dollars if price else _AN_ACCELERATOR * held
    for zone in ec2_zones.zones_of(machine.name).get(item.region, []):
        name = _zone_name(item.region, zone)
        lot = market.lot(cloud, item.product, item.name, zone)
        starts = first + lot.wait
        ends = starts + timedelta(hours=hours)
        if count <= lot.free and starts <= now + _HORIZON and ends <= (before or ends):
            fee = f"{hourly * lot.rate * count * hours:.2f}"
            yield {"zone": zone, "name": name, "starts": starts, "ends": ends, "fee": fee}


def _zone_name(region: str, zone: str) -> str:
    """This account gives the zones their letters in the order of their ids."""
    return region + "abcdefg"[sorted(ec2_zones.zones_in(region)).index(zone)]


def _id(offering: Json) -> str:
    return hashlib.sha256(json.dumps(offering, default=str).encode()).hexdigest()[:17]


def _invalid(message: str) -> Refusal:
    return Refusal(400, "InvalidParameterValue", message)


def _machine(name: str) -> ec2.Ec2Type:
    try:
        if (found := ec2.lookup(name)).name == name:
            return found
    except HardwareError:
        pass
    raise _invalid(f"The instance type '{name}' is not valid.")


def _number(form: dict[str, str], key: str, least: int, most: int = 2_000_000_000) -> int:
    if key not in form:
        raise Refusal(400, "MissingParameter", f"The request must contain the parameter {key}")
    if not (form[key].isdecimal() and least <= int(form[key]) <= most):
        raise _invalid(f"{key} must be from {least} to {most}.")
    return int(form[key])


def _time(value: str | float | None) -> datetime | None:
    if isinstance(value, str):
        return datetime.fromisoformat(value)
    return None if value is None else datetime.fromtimestamp(value, UTC)


def _page(key: str, items: list[Json], form: dict[str, str], least: int) -> Json:
    form = {"MaxResults": "1000", "NextToken": "0"} | form
    if not form["NextToken"].isdecimal():
        raise Refusal(400, "InvalidPaginationToken", "The pagination token is not valid.")
    start = int(form["NextToken"])
    end = start + _number(form, "MaxResults", least, 1000)
    return {key: items[start:end]} | ({"NextToken": str(end)} if end < len(items) else {})
