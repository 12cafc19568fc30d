"""Whether a request gets its TPUs, and how one that does not is given back."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING

from accelfleet.catalog import gce_zones, tpu
from accelfleet.catalog.machine import HardwareError
from accelfleet.clouds.errors import Busy, CloudError, unless_off
from accelfleet.clouds.reservation import moment
from accelfleet.config.data import Json, at
from accelfleet.config.tpu.body import slice_of
from accelfleet.kinds.common import other_zones
from accelfleet.kinds.holding import Holding
from accelfleet.kinds.live import GONE, NOTHING, Live
from accelfleet.kinds.stock import ABSENT, LEAVING, Stock, all_gone, is_ahead
from accelfleet.kinds.tpu import live
from accelfleet.kinds.tpu.holdings import size_of

if TYPE_CHECKING:
    from accelfleet.clouds.clients import Clouds

_DEADLINE_EXCEEDED, _RESOURCE_EXHAUSTED = 4, 8
_QUOTA = re.compile(r"quota|\blimit\b", re.IGNORECASE)
"""A quota has the same code as a shortage."""
_HAS_STOCK = ("PROVISIONING", "ACTIVE")
_UNDELETABLE = ("CREATING", "SUSPENDING", "DELETING")


def of(clouds: Clouds, holding: Holding) -> Stock:
    seen = _read(clouds, holding)
    status, request = seen.status, seen.described
    if status == GONE:
        return ABSENT
    by_user = at(request, "state.stateInitiator") == "USER"
    if status == "DELETING" or (status == "SUSPENDING" and by_user):
        return LEAVING
    if status in _HAS_STOCK:
        return Stock(granted=size_of(request)["nodes"][0] or holding.fixed_size or 0)
    if status not in live.SPENT:
        return Stock(unfinished=True, later=_is_early(clouds, holding, request))
    code, message = at(request, "state.failedData.error.code"), seen.message or f"It is {status}."
    sold_out = code == _RESOURCE_EXHAUSTED and not _QUOTA.search(message)
    in_the_queue = code in (_DEADLINE_EXCEEDED, _RESOURCE_EXHAUSTED)
    return Stock(sold_out=sold_out, refused=not sold_out, unfinished=in_the_queue, message=message)


def _read(clouds: Clouds, request: Holding) -> Live:
    return next(iter(unless_off(lambda: [live.read(clouds, request)])), None) or NOTHING


def _is_early(clouds: Clouds, holding: Holding, request: Json) -> bool:
    policy = request.get("queueingPolicy", {})
    start = moment(policy.get("validAfterTime") or at(policy, "validInterval.startTime"))
    if (wait := policy.get("validAfterDuration")) and (made := moment(request.get("createTime"))):
        start = made + timedelta(seconds=float(wait.removesuffix("s")))
    if start and start > datetime.now(UTC):
        return True
    reserved = request.get("reservationName")
    return bool(reserved and is_ahead(live.reservation(clouds, holding, reserved)))


def give_back(clouds: Clouds, holdings: Sequence[Holding]) -> None:
    all_gone(partial(_delete, clouds), holdings)


def _delete(clouds: Clouds, request: Holding) -> None:
    """With no `force`, the API itself refuses if the request has just got its TPUs."""
    status = _read(clouds, request).status
    if status not in (GONE, *_HAS_STOCK, *_UNDELETABLE):
        try:
            clouds.gcp(request.place).call("DELETE", "tpu", f"v2/{request.place['id']}")
            status = "DELETING"
        except CloudError as error:
            before, status = status, _read(clouds.again(), request).status
            if status == before and error.code not in ("409", "429"):
                raise
    if status in _HAS_STOCK:
        raise CloudError(f"{request.name} is {status}: it has got its TPUs, so it is kept.")
    if status != GONE:
        raise Busy(f"{request.name} is {status}")


def zones_selling(request: Holding) -> list[str]:
    """The zones, in any region, that sell every slice of a request."""
    offers = [set(one.zones) if one else set() for one in _offers(request)]
    return sorted(set.intersection(*offers)) if offers else []


def _offers(request: Holding) -> Iterator[gce_zones.Availability | None]:
    """`hardware` names each generation. A size of one may be sold in other zones than the rest."""
    settings = request.settings
    slices = [slice_of(one.get("node")) for one in settings.get("queuedResource.tpu.nodeSpec", ())]
    with suppress(HardwareError):
        slices.append(tpu.lookup(settings.get("tpu", ""), settings.get("topology")))
    for name in (request.hardware or "").removeprefix("TPU ").split(" and "):
        own = [chips for chips in slices if chips and chips.generation.name == name]
        yield from list(map(gce_zones.of_slice, own)) or [gce_zones.offer(name)]


def elsewhere(clouds: Clouds, request: Holding) -> Iterator[str]:
    if selling := zones_selling(request):
        yield other_zones(request, [request.place["id"].split("/")[3]], selling)
