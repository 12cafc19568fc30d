"""Whether a node pool gets its machines, and how one that does not is given back."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from accelfleet.catalog import gce, gce_zones
from accelfleet.catalog.machine import HardwareError
from accelfleet.clouds.errors import Busy, CloudError, unless_off
from accelfleet.config.data import Json, at, items_at
from accelfleet.config.gcp.settings import region_of
from accelfleet.kinds.common import other_zones
from accelfleet.kinds.gke import live
from accelfleet.kinds.gke.holdings import NODE_POOL
from accelfleet.kinds.holding import Holding
from accelfleet.kinds.stock import ABSENT, LEAVING, Stock, all_gone, is_ahead

if TYPE_CHECKING:
    from accelfleet.clouds.clients import Clouds

_SOLD_OUT = re.compile(r"GCE_STOCKOUT|RESOURCE_POOL_EXHAUSTED|does not have enough resources")
_QUOTA = re.compile(r"QUOTA|[Qq]uota '")
_PASSING = re.compile(r"INTERNAL_ERROR|NOT_READY|RATE_(LIMIT_)?EXCEEDED|SERVICE_UNAVAILABLE")
"""The codes of errors that an instance group gets over by trying again."""
_GOING = ("ABANDONING", "DELETING")


def of(clouds: Clouds, holding: Holding) -> Stock:
    if (pool := _described(clouds, holding)) is None:
        return ABSENT
    if (status := pool.get("status")) == "STOPPING":
        return LEAVING
    granted, asked, errors = 0, 0, list[Json]()
    for url in pool.get("instanceGroupUrls", []):
        got, target, met = _group(clouds, holding, url[url.index("projects/") :])
        granted, asked, errors = granted + got, asked + target, errors + met
    failed, starting = status == "ERROR", status == "PROVISIONING"
    unfinished = starting or (failed and _create_failed(clouds, holding, granted))
    stock = Stock(granted=granted, unfinished=unfinished)
    if not failed and granted >= (asked or holding.fixed_size or 0):
        return stock
    reserved = holding.settings.get("capacity.reservation")
    if reserved and not failed and is_ahead(live.reservation(clouds, holding, reserved)):
        return replace(stock, later=True)
    # On a pool that runs, a condition can outlast the resize that it is about.
    if failed or starting:
        errors += _conditions(pool)
    if others := [one for one in errors if not _is_sold_out(one)]:
        return replace(stock, refused=True, message=_words(others))
    if errors:
        return replace(stock, sold_out=True, message=_words(errors[-1:]))
    message = _words(items_at(pool, "conditions")) or pool.get("statusMessage") or "It is in ERROR."
    return replace(stock, refused=True, message=message) if failed else stock


def _described(clouds: Clouds, pool: Holding) -> Json | None:
    return next(iter(unless_off(lambda: [live.describe(clouds, NODE_POOL, pool.place)])), None)


def _group(clouds: Clouds, pool: Holding, path: str) -> tuple[int, int, list[Json]]:
    """An instance group's machines, how many it is to have, and why it lacks the rest."""
    if not (group := clouds.gcp_object(pool.place, "compute", path)):
        return 0, 0, []
    listed = clouds.gcp(pool.place).listed(
        "compute", f"{path}/listManagedInstances", "managedInstances", "POST", maxResults=500
    )
    staying = [one for one in listed if one.get("currentAction") not in _GOING]
    wished = [one for one in staying if not _is_granted(one)]
    errors = [error for one in wished for error in _attempt(one)]
    if at(group, "status.bulkInstanceOperation.inProgress"):
        errors += items_at(group, "status.bulkInstanceOperation.lastProgressCheck.error.errors")
    lasting = [one for one in errors if not _PASSING.search(one.get("code", ""))]
    return len(staying) - len(wished), group.get("targetSize", 0), lasting


def _attempt(instance: Json) -> list[Json]:
    return items_at(instance, "lastAttempt.errors.errors")


def _is_granted(instance: Json) -> bool:
    """An instance has its machine from STAGING on. A retry may get that far, and fail again."""
    status = instance.get("instanceStatus")
    return status in ("RUNNING", "REPAIRING") or (status == "STAGING" and not _attempt(instance))


def _conditions(pool: Json) -> list[Json]:
    """Those that are about stock or quota. Others may be mere notices."""
    stated = items_at(pool, "conditions") or [{"message": pool.get("statusMessage", "")}]
    return [one for one in stated if _SOLD_OUT.search(_text(one)) or _QUOTA.search(_text(one))]


def _text(error: Json) -> str:
    return f"{error.get('code', '')} {error.get('message', '')}"


def _is_sold_out(error: Json) -> bool:
    return bool(_SOLD_OUT.search(_text(error)) and not _QUOTA.search(_text(error)))


def _words(errors: Sequence[Json]) -> str:
    """The first error of each code, since each instance has one with its own name in it."""
    firsts = {one.get("code", ""): one for one in reversed(errors)}
    return " ".join(one.get("message") or code for code, one in firsts.items())


def _create_failed(clouds: Clouds, pool: Holding, granted: int) -> bool:
    """Whether a pool's ERROR is from its create. Once GKE forgets that, only an empty one's is."""
    location, _, own = pool.place["id"].partition("/clusters/")
    listed = clouds.gcp_object(pool.place, "container", f"v1/{location}/operations")
    creates = [
        one
        for one in items_at(listed, "operations")
        if one.get("operationType") == "CREATE_NODE_POOL"
        and one.get("targetLink", "").endswith(f"/clusters/{own}")
    ]
    if not creates:
        return not granted
    latest = max(creates, key=lambda one: one.get("startTime", ""))
    return bool(latest.get("error") or latest.get("status") != "DONE")


def give_back(clouds: Clouds, holdings: Sequence[Holding]) -> None:
    all_gone(partial(_delete, clouds), holdings)


def _delete(clouds: Clouds, pool: Holding) -> None:
    if (found := _described(clouds, pool)) is None:
        return
    try:
        if found.get("status") != "STOPPING":
            live.cancel(clouds, pool)
    except CloudError as error:
        # A cluster runs only so many operations at once.
        taken = error.code == "400" and "operation" in error.cause.lower()
        if taken or error.code in ("409", "429"):
            raise Busy(f"{pool.name} cannot be deleted yet ({error.cause})") from None
        raise
    raise Busy(f"{pool.name} is being deleted")


def zones_selling(pool: Holding) -> list[str]:
    """Those of its region. The catalog knows none for a machine without accelerators."""
    regions = set(map(region_of, live.zones_asked(pool)))
    with suppress(HardwareError):
        if offer := gce_zones.of_machine(_machine(pool)):
            return sorted(zone for zone in offer.zones if region_of(zone) in regions)
    return []


def _machine(pool: Holding) -> gce.GceMachine:
    machine = gce.lookup(str(pool.hardware))
    cards = pool.settings.get("nodeConfig.guestAccelerators") or [{}]
    if not machine.accelerator and (gpu := pool.settings.get("gpu") or cards[0].get("type")):
        count = pool.settings.get("gpus_per_node") or int(cards[0].get("count", 1))
        return gce.with_gpus(gpu, count, machine.name)
    return machine


def elsewhere(clouds: Clouds, pool: Holding) -> Iterator[str]:
    if selling := zones_selling(pool):
        yield other_zones(pool, live.zones_asked(pool), selling)
