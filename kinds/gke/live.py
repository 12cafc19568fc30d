"""What Google Cloud says of a GKE cluster, its node pools and its registry."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING

from accelfleet.clouds.errors import CloudError, unless_off
from accelfleet.clouds.gcp.addresses import Address, User
from accelfleet.config.data import Json, at
from accelfleet.kinds.common import messages
from accelfleet.kinds.gke.holdings import CLUSTER, NODE_POOL, REGISTRY, size_of
from accelfleet.kinds.holding import Holding, Sort
from accelfleet.kinds.live import NOTHING, RUNNING, UNREAD, Live

if TYPE_CHECKING:
    from accelfleet.clouds.clients import Clouds, Place
    from accelfleet.clouds.reservation import Reservation

Scalers = Mapping[str, Mapping[str, Json] | None]
"""By zone, each managed instance group by its name, or None if they could not be read."""


def describe(clouds: Clouds, sort: Sort, place: Place) -> Json | None:
    api = "artifactregistry" if sort is REGISTRY else "container"
    return clouds.gcp_object(place, api, f"v1/{place['id']}")


def clusters_in(clouds: Clouds, project: str, location: str) -> Iterator[Json]:
    """Every cluster of a location, or of all with `-`. It raises if GKE left out a zone."""
    path = f"projects/{project}/locations/{location}/clusters"
    for page in unless_off(partial(clouds.gcp({"id": path}).pages, "container", f"v1/{path}")):
        yield from page.get("clusters", [])
        if missing := page.get("missingZones"):
            raise CloudError(f"GKE could not list the clusters in {', '.join(missing)}.")


def pools_of(clouds: Clouds, cluster: str) -> list[Json]:
    return clouds.gcp({"id": cluster}).listed("container", f"v1/{cluster}/nodePools", "nodePools")


def scalers_in(clouds: Clouds, project: str, zone: str) -> dict[str, Json]:
    """Every managed instance group of a zone, by its name."""
    path = f"projects/{project}/zones/{zone}/instanceGroupManagers"
    return {one["name"]: one for one in clouds.gcp({"id": path}).listed("compute", path, "items")}


def read(clouds: Clouds, holding: Holding) -> Live | None:
    sort, place = holding.sort, holding.place
    if sort not in (CLUSTER, NODE_POOL, REGISTRY):
        return None
    if (found := describe(clouds, sort, place)) is None:
        return NOTHING
    if sort is REGISTRY:
        return Live("ACTIVE", size_gib=int(found.get("sizeBytes", 0)) / 2**30)
    version = found.get("currentMasterVersion" if sort is CLUSTER else "version")
    ends = support_ends(clouds, place, version) if version else None
    if sort is CLUSTER:
        reached = dict.fromkeys(("version", "minMasterVersion"), version) if version else {}
        status = found.get("status", UNREAD)
        return Live(status, _trouble(found), settings=reached, version=version, support_ends=ends)
    scalers: dict[str, dict[str, Json]] = {}
    for url, (zone, name) in zip(found.get("instanceGroupUrls", []), groups(found), strict=True):
        group = clouds.gcp_object(place, "compute", url[url.index("projects/") :])
        scalers.setdefault(zone, {})[name] = group or {}
    return replace(as_live(found, scalers, holding.fixed_size or 0), support_ends=ends)


def as_live(pool: Json, scalers: Scalers, applied: int = 0) -> Live:
    """Read a node pool's description. `applied` is the fixed size that the stack last gave it."""
    status, scaling = pool.get("status", UNREAD), pool.get("autoscaling", {})
    limits = size_of({"autoscaling": scaling, "nodeLocations": zones_of(pool)}) or (0, 0)
    by_zone, nodes = dict.fromkeys((zone for zone, _ in groups(pool)), 0), Counter[str]()
    for zone, name in groups(pool):
        by_zone[zone] += _size(scalers, zone, name)
        for action, count in (at(scalers[zone], f"{name}.currentActions") or {}).items():
            nodes[RUNNING if action == "none" else action] += count
    total = sum(by_zone.values())
    # GKE rewrites this on a resize, which is RECONCILING too.
    resized = pool.get("initialNodeCount", 0) * len(by_zone)
    asked = limits[1] if scaling.get("enabled") else max(applied, resized * (resized <= total))
    for _ in range(min(_surge(pool, scalers), total - asked)):
        by_zone[max(by_zone, key=by_zone.__getitem__)] -= 1
    known, size = all(scalers[zone] is not None for zone in by_zone), sum(by_zone.values())
    # ERROR means that the pool cannot be used. One that has nodes is left for its owner to judge.
    failed = known and status == "ERROR" and not nodes[RUNNING]
    return Live(
        status,
        _trouble(pool),
        size if known else None,
        +nodes,
        spent="it is in ERROR, and has no nodes" if failed else None,
        failed=failed,
        waiting=status == "PROVISIONING",
        by_zone=by_zone if known and len(by_zone) > 1 else {},
        version=pool.get("version"),
        settings={"version": pool["version"]} if "version" in pool else {},
        sold_out=any(one.get("code") == "GCE_STOCKOUT" for one in pool.get("conditions", [])),
        bounds=limits if scaling.get("enabled") else (size, size),
        described=pool,
    )


def zones_of(pool: Json) -> list[str]:
    return pool.get("locations") or [zone for zone, _ in groups(pool)]


def _trouble(described: Json) -> str | None:
    return messages(described.get("conditions", [])) or described.get("statusMessage")


def _size(scalers: Scalers, zone: str, name: str) -> int:
    return at(scalers.get(zone), f"{name}.targetSize") or 0


def zones_asked(pool: Holding) -> list[str]:
    """The zones of a pool as it was recorded or declared."""
    return list(pool.settings.get("nodeLocations") or pool.settings.get("zone", "").split())


def reservation(clouds: Clouds, pool: Holding, written: str) -> Reservation:
    _, project, _, location, *_ = pool.place["id"].split("/")
    zone, *_ = zones_asked(pool) or [location]
    user: User = "tpu pool" if str(pool.hardware).startswith(("ct", "tpu")) else "pool"
    return clouds.gcp_reservation(pool.place, Address.of(written, project, zone), user)


def cancel(clouds: Clouds, holding: Holding) -> None:
    """Give up a pool's wait for stock. The provider would first wait hours for it to end."""
    clouds.gcp(holding.place).call("DELETE", "container", f"v1/{holding.place['id']}")


def groups(pool: Json) -> list[tuple[str, str]]:
    """The zone and name of each of a node pool's instance groups."""
    return [(url.split("/")[-3], url.split("/")[-1]) for url in pool.get("instanceGroupUrls", [])]


def _surge(pool: Json, scalers: Scalers) -> int:
    """The most nodes that an upgrade under way has added."""
    if pool.get("status") != "RECONCILING":
        return 0
    if not (both := at(pool, "updateInfo.blueGreenInfo")):
        return int(at(pool, "upgradeSettings.maxSurge") or 0)
    sides = (both.get(f"{side}InstanceGroupUrls", []) for side in ("blue", "green"))
    return min(
        sum(_size(scalers, *group) for group in groups({"instanceGroupUrls": urls}))
        for urls in sides
    )


def channel_of(cluster: Json) -> str | None:
    channel: str | None = at(cluster, "releaseChannel.channel")
    return None if channel == "UNSPECIFIED" else channel


def support_ends(clouds: Clouds, place: Place, version: str | None) -> datetime | None:
    """When GKE upgrades this cluster or pool whatever holds it. None if GKE does not say."""
    path, cluster = place["id"], place["id"].partition("/nodePools/")[0]

    def asked(what: str) -> Json:
        return clouds.gcp_object(place, "container", f"v1/{what}") or {}

    with suppress(CloudError, ValueError):
        plane = asked(cluster)
        # The date is that of the minor version, so one call serves most pools.
        if _minor(version) == _minor(plane.get("currentMasterVersion")):
            info = asked(f"{cluster}:fetchClusterUpgradeInfo")
        else:
            info = asked(f"{path}:fetchNodePoolUpgradeInfo")
        term = "Extended" if channel_of(plane) == "EXTENDED" else "Standard"
        end = datetime.fromisoformat(info.get(f"endOf{term}SupportTimestamp", ""))
        return end if end.tzinfo else end.replace(tzinfo=UTC)  # GKE gives only a date.
    return None


def _minor(version: str | None) -> list[str]:
    return (version or "").split(".")[:2]
