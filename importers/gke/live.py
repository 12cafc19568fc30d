"""Read a GKE cluster, with one call for it and all its pools, and one list for each zone."""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

from accelfleet.catalog import gce
from accelfleet.catalog.machine import HardwareError
from accelfleet.clouds.errors import CloudError
from accelfleet.clouds.threads import side_by_side
from accelfleet.config.data import Json, at
from accelfleet.kinds.gke import live
from accelfleet.kinds.live import Live

if TYPE_CHECKING:
    from accelfleet.clouds.clients import Clouds


@dataclass(frozen=True)
class LiveCluster:
    project: str
    described: Json
    pools: Mapping[str, Live]
    hardware: Mapping[str, Json] = field(default_factory=dict)
    """For machine types without accelerators that the catalog lacks, a pool's `hardware`."""
    unread: Mapping[str, str] = field(default_factory=dict)
    """By zone, why its pools' sizes could not be read."""


def cluster_named(clouds: Clouds, project: str, location: str, name: str) -> Json | None:
    """The list has each cluster whole, with its pools. Raises CloudError."""
    return next((c for c in live.clusters_in(clouds, project, location) if c["name"] == name), None)


def every_cluster(clouds: Clouds, project: str) -> list[str]:
    """Each as `LOCATION/NAME`, or none if they cannot be listed."""
    with suppress(CloudError):
        return [f"{c['location']}/{c['name']}" for c in live.clusters_in(clouds, project, "-")]
    return []


def read_pools(clouds: Clouds, project: str, cluster: Json) -> LiveCluster:
    """`cluster` is as GKE lists it."""
    pools, unread = cluster.get("nodePools", []), dict[str, str]()

    def scalers_in(zone: str) -> dict[str, Json] | None:
        try:
            return live.scalers_in(clouds, project, zone)
        except CloudError as error:
            unread[zone] = error.cause.rstrip(".")
            return None

    scalers = side_by_side(scalers_in, (zone for one in pools for zone, _ in live.groups(one)))
    zones = {at(one, "config.machineType"): live.zones_of(one) for one in pools}
    unknown = [(one, zones[one][0]) for one in zones if one and zones[one] and not _is_known(one)]
    found = side_by_side(partial(_hardware, clouds, project), unknown)
    return LiveCluster(
        project,
        cluster,
        {one["name"]: live.as_live(one, scalers) for one in pools},
        {name: keys for (name, _), keys in found.items() if keys},
        unread,
    )


def _is_known(machine: str) -> bool:
    with suppress(HardwareError):
        return bool(gce.lookup(machine))
    return False


def _hardware(clouds: Clouds, project: str, machine: tuple[str, str]) -> Json | None:
    """A shared-core machine shows two vCPUs, of which GKE lets pods have one."""
    path = f"projects/{project}/zones/{machine[1]}/machineTypes/{machine[0]}"
    try:
        found = clouds.gcp_object({"id": path}, "compute", path) or {}
    except CloudError:
        return None
    if found.get("accelerators") or not (found.get("guestCpus") and found.get("memoryMb")):
        return None
    gib = math.floor(found["memoryMb"] / 1024 * 100) / 100
    return {
        "vcpus": 1 if found.get("isSharedCpu") else found["guestCpus"],
        "memory_gib": int(gib) if gib.is_integer() else gib,
        "architecture": "arm64" if found.get("architecture") == "ARM64" else None,
    }
