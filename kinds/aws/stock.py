"""Where else a pool of either kind could find its machine on AWS."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from accelfleet.catalog import ec2_zones
from accelfleet.kinds.common import other_zones
from accelfleet.kinds.holding import Holding

if TYPE_CHECKING:
    from accelfleet.clouds.clients import Clouds


def zones_selling(pool: Holding) -> list[str]:
    """The ids of its region's zones that sell its machine. HyperPod's machines are EC2's."""
    regions = ec2_zones.zones_of(str(pool.hardware).removeprefix("ml."))
    return sorted(regions.get(pool.place["region"], []))


def advice(clouds: Clouds, pool: Holding, subnets: Sequence[str]) -> str:
    """`subnets` are those that the pool has. One that is gone was where its keys say."""
    subnets = subnets or pool.settings.get("subnet", "").split()
    access, tried = clouds.aws(pool.place), set(pool.settings.get("zone", "").split())
    if subnets:
        filters = [{"Name": "subnet-id", "Values": list(subnets)}]
        found = access.listed("ec2", "DescribeSubnets", "Subnets", Filters=filters)
        tried = {one["AvailabilityZoneId"] for one in found}
    elif tried.difference(ec2_zones.zones_in(access.region)):
        # Each account has its own names for the zones.
        zones = access.call("ec2", "DescribeAvailabilityZones")["AvailabilityZones"]
        ids = {zone["ZoneName"]: zone["ZoneId"] for zone in zones}
        tried = {ids.get(zone, zone) for zone in tried}
    return other_zones(pool, tried or [access.region], zones_selling(pool))
