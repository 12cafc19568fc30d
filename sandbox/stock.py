"""What is sold out for everyone. The services ask here, and `faults/stock.py` sets it.

This is no part of `faults`, since that package imports the services.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from enum import StrEnum

from accelfleet.catalog import ec2_zones, tpu
from accelfleet.catalog.machine import HardwareError
from accelfleet.sandbox.store import FakeCloud

KIND = "sold-out"
"""By the name of a zone, machine, TPU type or mode: the `fault` that it has."""
SPOT, ON_DEMAND = "spot", "on-demand"
TRIES_FOR = 60
"""Seconds for which a service tries before it gives up, in place of half an hour or more."""


class Shortage(StrEnum):
    TOLD = "sold-out"
    """The service says so at once."""
    SLOW = "slow-stockout"
    """The service goes on trying, and only its attempts show the cause."""


def spelt(name: str) -> str:
    """One spelling for each thing. The account maps the names of AWS's zones to ids in order."""
    name = name.strip().lower().removeprefix("ml.")
    if named := re.fullmatch(r"(.+\d)([a-z])", name):
        ids = sorted(ec2_zones.zones_in(named[1]))
        name = dict(zip("abcdefg", ids, strict=False)).get(named[2], name)
    with suppress(HardwareError):
        return tpu.canonical(name)
    return name


def shortage(cloud: FakeCloud, *names: str | None) -> Shortage | None:
    """How a launch fails that has all of these: a zone, a machine or TPU type, and a mode.

    None if it finds stock. What runs on a reservation has its machines, and need not ask.
    """
    if not (known := cloud.data.get(KIND)):
        return None
    found = {known[key]["fault"] for key in map(spelt, filter(None, names)) if key in known}
    return next((one for one in Shortage if one in found), None)


def slice_names(chips: tpu.Slice | None) -> list[str | None]:
    """All that a slice goes by."""
    if chips is None:
        return []
    generation = chips.generation.name
    return [generation, chips.name, f"{generation}-{chips.topology}", chips.machine]


def zone_of(cloud: FakeCloud, region: str, subnet: str) -> str | None:
    """A subnet that a fleet brings is in the zone whose number ends its id, else in the first."""
    if made := cloud.objects("subnets").get(subnet):
        zone: str | None = made.get("AvailabilityZoneId")
        return zone
    zones = sorted(ec2_zones.zones_in(region))
    return next((one for one in zones if one[-1] == subnet[-1]), zones[0] if zones else None)


def on_aws(
    cloud: FakeCloud, region: str, subnets: Iterable[str], machines: Iterable[str], spot: bool
) -> Shortage | None:
    """AWS tries each machine of a pool in each of its zones. With no subnet, any zone will do."""
    if not cloud.data.get(KIND):
        return None
    zones = [zone_of(cloud, region, one) for one in subnets] or [*ec2_zones.zones_in(region)]
    found = {
        shortage(cloud, zone, machine, SPOT if spot else ON_DEMAND)
        for machine in machines
        for zone in zones or [None]
    }
    return None if None in found else Shortage.SLOW if Shortage.SLOW in found else Shortage.TOLD


def trickle(found: Shortage | None, running: int, wanted: int, *, was_short: bool) -> int:
    """The nodes that a pool gets in spite of a shortage. Asking again brings no more."""
    return int(found is Shortage.SLOW and wanted - running > 1 and not (was_short and running))
