"""What a Google Cloud project says of itself: what its zones sell, its quotas, and its APIs.

Zones sell what the catalog says, and whatever it does not cover. Every quota is ample, unless the
store's `gcp-quotas` has a `limit` under its metric, its id, or `ID:FAMILY`.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import parse_qsl, urlsplit

from accelfleet.catalog import gce, gce_zones, tpu
from accelfleet.catalog.machine import HardwareError
from accelfleet.sandbox.calls import Refusal
from accelfleet.sandbox.gcp import offers, reservations, storage
from accelfleet.sandbox.gcp import wire as gcp_wire
from accelfleet.sandbox.server import Reply, Request
from accelfleet.sandbox.store import Json, Store

QUOTAS = "gcp-quotas"
OWN_ENDPOINTS = (
    *("artifactregistry", "cloudquotas", "cloudresourcemanager"),
    *("iam", "serviceusage", "storage"),
)
"""APIs that are served here alone, each under a path of its name."""

_AMPLE = 10_000_000
_A_PAGE = 100
_OLDER_GPUS = ("A100", "A100_80GB", "L4", "P100", "P4", "T4", "V100")
_WITH_A_TWIN = (
    "CPUS",
    "TPU_PODSLICE_V4",
    "TPU_LITE_PODSLICE_V5",
    *(f"NVIDIA_{gpu}_GPUS" for gpu in _OLDER_GPUS),
)
# As in the Quota schema of Compute Engine's discovery document, which stops at these.
_REGIONAL = (
    *_WITH_A_TWIN,
    *(f"PREEMPTIBLE_{metric}" for metric in (*_WITH_A_TWIN, "NVIDIA_H100_GPUS")),
    *(f"{series}_CPUS" for series in ("C2", "C2D", "C3", "M3", "N2", "N2D", "T2A", "T2D")),
    "SSD_TOTAL_GB",
)
_NEWER_GPUS = ("H100-MEGA", "H200", "B200", "GB200", "GB300", "RTX-PRO-6000")
_COMPUTE_QUOTAS = {
    **{f"PREEMPTIBLE-NVIDIA-{g}-GPUS": f"Preemptible NVIDIA {g} GPUs" for g in _NEWER_GPUS},
    "CPUS-PER-VM-FAMILY": "CPUs per VM family",
    "GPUS-PER-GPU-FAMILY": "GPUs per GPU family",
    "TPUS-PER-TPU-FAMILY": "TPUs per TPU family",
    "TPU-V5P": "TPU v5p chips",
    "PREEMPTIBLE-TPU-V5P": "Preemptible TPU v5p chips",
    "PREEMPTIBLE-TPU-V6E": "Preemptible TPU slices v6e",
    "PREEMPTIBLE-TPU7X": "Preemptible TPU slices tpu7x",
}
_SHARED_CORE: dict[str, Json] = {
    f"e2-{size}": {"guestCpus": 2, "memoryMb": mib, "isSharedCpu": True, "architecture": "X86_64"}
    for size, mib in (("micro", 1024), ("small", 2048), ("medium", 4096))
}
_TPU_MODELS = ("v2", "v2 pod", "v3", "v3 pod", "v4 pod", "v5 lite pod", "v5p", "v6e")


def handle(store: Store, request: Request) -> Reply | None:
    """Answer a call about the project. None for a call that is another part's to answer."""
    url = urlsplit(request.path)
    if off := _still_off(store, url.path):
        return off
    query = dict(parse_qsl(url.query))
    if stored := storage.handle(store, request):
        return stored
    if advice := offers.handle(store, request):
        return advice
    if request.method != "GET":
        return None
    if reserved := reservations.handle(store, request):
        return reserved
    match url.path.partition("/projects/")[2].split("/")[1:]:
        case [] if url.path.startswith("/compute/"):
            body = _metrics(store, ("CPUS_ALL_REGIONS", "GPUS_ALL_REGIONS"))
        case ["regions", _]:
            body = _metrics(store, _REGIONAL)
        case ["zones", zone, "machineTypes" | "acceleratorTypes" as kind, name]:
            if not _sells(zone, _offer(kind, name)):
                message = f"The resource '{url.path}' was not found"
                return gcp_wire.refused(Refusal(404, "NOT_FOUND", message))
            body = {"name": name, "zone": zone} | _SHARED_CORE.get(name, {})
        case ["locations", zone, "acceleratorTypes"]:
            body = gcp_wire.page("acceleratorTypes", list(_tpu_types(zone)), query, _A_PAGE)
        case ["locations", "global", "services", service, "quotaInfos"]:
            body = gcp_wire.page("quotaInfos", list(_quota_infos(store, service)), query, _A_PAGE)
        case ["regions"] | ["locations"] | ["serviceAccounts"]:
            body = {}
        case _:
            return None
    return Reply(200, json.dumps(body))


def _still_off(store: Store, path: str) -> Reply | None:
    """Refuse a call to an API that is not on yet.

    The fault `slow-api` is an API that was turned on too recently to answer.
    """
    first = path.split("/")[1]
    api = "tpu" if first == "v2" else "container" if "/clusters" in path else first
    with store.open() as cloud:
        return gcp_wire.api_is_off(api) if cloud.strikes("slow-api", api) else None


def _offer(kind: str, name: str) -> gce_zones.Availability | None:
    with suppress(HardwareError):
        if kind == "machineTypes":
            return gce_zones.of_machine(gce.lookup(name))
        return gce_zones.offer(gce.gpu(name).name)
    return None


def _sells(zone: str, offer: gce_zones.Availability | None) -> bool:
    return not offer or offer.sold_in(zone) is not False


def _tpu_types(zone: str) -> Iterator[Json]:
    for generation in (each for each in tpu.GENERATIONS if each.api_version):
        for shapes in tpu.shapes(generation).values():
            chips = tpu.Slice(generation, shapes[0], tpu.CHIPS_PER_SLICE_HOST)
            if _sells(zone, gce_zones.of_slice(chips)):
                yield {"type": chips.accelerator_type}


def _limits(store: Store) -> dict[str, int]:
    return {key: quota["limit"] for key, quota in store.look().data.get(QUOTAS, {}).items()}


def _metrics(store: Store, names: tuple[str, ...]) -> Json:
    limits = _limits(store)
    return {"quotas": [{"metric": n, "limit": limits.get(n, _AMPLE), "usage": 0} for n in names]}


def _quota_infos(store: Store, service: str) -> Iterator[Json]:
    limits = _limits(store)
    titles = {f"{id_}-per-project-region": title for id_, title in _COMPUTE_QUOTAS.items()}
    if service.startswith("tpu."):
        titles = {
            f"TPU{model.upper().replace(' ', '')}{spot}PerProjectPerZoneForTPUAPI": (
                f"{spot} TPU {model} cores per project per zone".strip()
            )
            for model in _TPU_MODELS
            for spot in ("", "Preemptible")
        } | {"TPUV5sLitepodServingPerProjectPerZoneForTPUAPI": "TPU v5 lite serving cores"}
    for id_, title in titles.items():
        family = re.search(r"PER-(\w+)-FAMILY", id_)
        entries: list[tuple[Json, int]] = [
            ({f"{family[1].lower()}_family": key.partition(":")[2]}, limit)
            for key, limit in limits.items()
            if family and key.startswith(f"{id_}:")
        ]
        entries.append(({}, limits.get(id_, _AMPLE)))
        yield {
            "quotaId": id_,
            "quotaDisplayName": title,
            "service": service,
            "dimensionsInfos": [
                {"dimensions": d, "details": {"value": str(v)} if v else {}} for d, v in entries
            ],
        }
