"""Which AWS zones sell which instance types, from a snapshot of their offerings."""

import json
from functools import cache
from pathlib import Path
from typing import Any

SNAPSHOT = Path(__file__).with_name("ec2_zones.json")


@cache
def _snapshot() -> Any:
    return json.loads(SNAPSHOT.read_bytes())


def zones_of(instance_type: str) -> dict[str, list[str]]:
    """Zone ids by region. In the file, each type has one bit for each zone."""
    bits = int(_snapshot()["types"].get(instance_type, "0"), 16)
    found: dict[str, list[str]] = {}
    for index, (zone, region) in enumerate(_snapshot()["zones"].items()):
        if bits >> index & 1:
            found.setdefault(region, []).append(zone)
    return found


def zones_in(region: str) -> list[str]:
    """The ids of a region's zones. There are none for a region that the snapshot lacks."""
    return [zone for zone, home in _snapshot()["zones"].items() if home == region]
