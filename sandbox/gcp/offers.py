"""Compute Engine's advice on calendar reservations, spot and flex-start.

The forms are those of its discovery document, and the limits those of its guide.
"""

import json
import re
import uuid
from contextlib import suppress
from datetime import datetime, timedelta

from accelfleet.catalog import gce, gce_zones, tpu
from accelfleet.catalog.machine import HardwareError
from accelfleet.sandbox import market, stock
from accelfleet.sandbox.calls import Refusal
from accelfleet.sandbox.gcp import wire as gcp_wire
from accelfleet.sandbox.server import Reply, Request
from accelfleet.sandbox.store import FakeCloud, Json, Store

_PATH = re.compile(r"/compute/v1/projects/([^/]+)/regions/([^/]+)/advice/(calendarMode|capacity)")
_REFUSALS = market.Refusals(
    closed=Refusal(403, "PERMISSION_DENIED", "Permission denied on this location."),
    throttled=Refusal(403, "PERMISSION_DENIED", "Rate Limit Exceeded"),
    broken=Refusal(503, "UNAVAILABLE", "The service is currently unavailable."),
)
_GPU_MACHINES = ("a3-highgpu-8g", "a3-megagpu-8g", "a3-ultragpu-8g", "a4-highgpu-8g")
_TPUS = {
    "VM_FAMILY_CLOUD_TPU_POD_SLICE_CT5P": "v5p",
    "VM_FAMILY_CLOUD_TPU_LITE_POD_SLICE_CT6E": "v6e",
    "VM_FAMILY_CLOUD_TPU_POD_SLICE_TPU7X": "tpu7x",
}
_CHIPS = (1, 4, 8, 16, 32, 64, 128, 256, 512, 1024)
_CHIPS_FOR_A_MACHINE = 16
"""How many more chips than machines a zone has free."""


def handle(store: Store, request: Request) -> Reply | None:
    """Answer a call for advice. None for a call that is another part's to answer."""
    if request.method != "POST" or not (path := _PATH.fullmatch(request.path.partition("?")[0])):
        return None
    project, region, method = path.groups()
    with store.open() as cloud:
        refusal = _REFUSALS.met(cloud, region)
    if refusal is _REFUSALS.throttled:
        return gcp_wire.forbidden(str(refusal), "RATE_LIMIT_EXCEEDED", domain="googleapis.com")
    if refusal:
        return gcp_wire.refused(refusal)
    try:
        body = json.loads(request.body)
        if method == "calendarMode":
            return Reply(200, json.dumps(_calendar(cloud, region, body)))
        return Reply(200, json.dumps(_capacity(cloud, project, region, body)))
    except KeyError as error:
        return gcp_wire.refused(Refusal(400, "INVALID_ARGUMENT", f"Required field {error}."))
    except (HardwareError, TypeError, ValueError) as error:
        return gcp_wire.refused(Refusal(400, "INVALID_ARGUMENT", f"Invalid value: {error}"))


def _require(holds: object, rule: str) -> None:
    if not holds:
        raise ValueError(rule)


def _zones(region: str, sold: gce_zones.Availability | None) -> list[str]:
    """Where the catalog does not know, as for a machine with no accelerator, three zones do."""
    zones = sold.zones if sold else [f"{region}-{letter}" for letter in "abc"]
    return [zone for zone in zones if zone.rpartition("-")[0] == region]


def _calendar(cloud: FakeCloud, region: str, body: Json) -> Json:
    _require(len(body["futureResourcesSpecs"]) == 1, "only one specification is allowed.")
    [(key, spec)] = body["futureResourcesSpecs"].items()
    names: list[str | None] = []
    if chips := spec["targetResources"].get("aggregateResources"):
        _require(chips["vmFamily"] in _TPUS, "this VM family is not supported.")
        name, count = _TPUS[chips["vmFamily"]], int(chips["acceleratorCount"])
        _require(count in _CHIPS, f"acceleratorCount must be one of {_CHIPS}.")
        sold, size, lead, horizon = gce_zones.offer(name), count / _CHIPS_FOR_A_MACHINE, 6, 120
        with suppress(HardwareError):
            cores = count * tpu.NAMES[name].cores_per_chip
            names = stock.slice_names(tpu.lookup(f"{name}-{cores}"))
    else:
        sku = spec["targetResources"]["specificSkuResources"]
        name, size, lead, horizon = sku["machineType"], int(sku["instanceCount"]), 87, 60
        _require(name in _GPU_MACHINES, "this machine type is not supported.")
        _require(1 <= size <= 80, "instanceCount must be from 1 to 80.")
        sold = gce_zones.of_machine(gce.lookup(name))
    times, now = spec["timeRangeSpec"], market.now(cloud)
    least, most = (
        timedelta(seconds=float(times[k].removesuffix("s"))) for k in ("minDuration", "maxDuration")
    )
    first, last = (
        datetime.fromisoformat(times[f"startTimeNot{word}Than"]) for word in ("Earlier", "Later")
    )
    _require(timedelta(1) <= least <= most <= timedelta(90), "it must last from 1 to 90 days.")
    _require(first <= last <= now + timedelta(horizon), f"it must start within {horizon} days.")
    first = max(first, now + timedelta(hours=lead))
    first += timedelta(seconds=-first.timestamp() % 3600)
    starts, others = {}, {}
    for zone in _zones(region, sold):
        lot = market.lot(cloud, "calendar", name, zone, *names)
        if size <= lot.free and first + lot.wait <= last:
            starts[zone] = first + lot.wait
        others[f"zones/{zone}"] = {"status": "RECOMMENDED" if zone in starts else "NO_CAPACITY"}
    found: Json = {}
    if starts:
        zone = min(starts, key=lambda one: starts[one])
        del others[f"zones/{zone}"]
        found = {
            "location": f"zones/{zone}",
            "startTime": f"{starts[zone]:%Y-%m-%dT%H:%M:%SZ}",
            "endTime": f"{starts[zone] + most:%Y-%m-%dT%H:%M:%SZ}",
            "recommendationId": str(uuid.uuid4()),
            "recommendationType": "FUTURE_RESERVATION",
        }
    found |= {"otherLocations": others} if others else {}
    return {"recommendations": [{"recommendationsPerSpec": {key: found}}]}


def _capacity(cloud: FakeCloud, project: str, region: str, body: Json) -> Json:
    """All of the machines go in one zone, which each shape but BALANCED allows."""
    model, size = body["instanceProperties"]["scheduling"]["provisioningModel"], int(body["size"])
    _require(model in ("SPOT", "FLEX_START"), "the sandbox advises on SPOT and FLEX_START.")
    shape = body["distributionPolicy"]["targetShape"]
    _require(shape in ("ANY", "ANY_SINGLE_ZONE"), f"the sandbox has no advice for {shape}.")
    chances = {}
    selections = body["instanceFlexibilityPolicy"]["instanceSelections"].values()
    machines = [(name, one) for one in selections for name in one["machineTypes"]]
    _require(size > 0 and 1 <= len(machines) <= 5, "give a size, and up to five machine types.")
    for name, selection in machines:
        machine = gce.lookup(name)
        for card in selection.get("guestAccelerators", []):
            machine = gce.with_gpus(card["acceleratorType"], card["acceleratorCount"], name)
        is_tpu = machine.accelerator and machine.accelerator.type == "tpu"
        _require(not is_tpu, "the availability of TPUs cannot be viewed.")
        _require(model.lower().replace("_", "-") in machine.modes, f"{name} is not {model}.")
        for zone in _zones(region, gce_zones.of_machine(machine)):
            lot = market.lot(cloud, model, name, zone)
            chances[name, zone] = lot.chance if size <= lot.free else 0.1
    if not chances:
        return {}
    name, zone = max(chances, key=lambda one: chances[one])
    shard = {
        "instanceCount": size,
        "machineType": name,
        "provisioningModel": model,
        "zone": f"https://www.googleapis.com/compute/v1/projects/{project}/zones/{zone}",
    }
    uptime = {"estimatedUptime": "3600s"} if model == "SPOT" else {}
    scores = {"obtainability": chances[name, zone], **uptime}
    return {"recommendations": [{"scores": scores, "shards": [shard]}]}
