"""A live node pool as fleet keys, and where a file's pool differs from it."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from accelfleet.catalog import gce, tpu
from accelfleet.catalog.kubernetes import is_at
from accelfleet.catalog.machine import HardwareError
from accelfleet.catalog.nodes import DEVICES
from accelfleet.config.cluster import DRAIN, Taint, as_size
from accelfleet.config.data import Json, at, items_at
from accelfleet.config.gke.hardware import GPU_DRIVERS
from accelfleet.config.gke.labels import NETWORK_PROFILE_LABEL
from accelfleet.config.gke.pool import GkePoolSpec
from accelfleet.config.outputs import Bounds
from accelfleet.kinds.gke.holdings import NODE_POOL
from accelfleet.kinds.gke.live import zones_of
from accelfleet.kinds.live import UNREAD, Live
from accelfleet.kinds.takeover import Difference

GKES_TAINTS = [f"{DEVICES[kind]}=present:NoSchedule" for kind in ("gpu", "tpu")]
"""GKE puts these on nodes with accelerators, so a file need not list them."""
MODES = {
    "queued": "queuedProvisioning.enabled",
    "flex-start": "config.flexStart",
    "spot": "config.spot",
    "preemptible": "config.preemptible",
}
"""The field that marks each way to buy. The first that a node pool has is its own."""
_DRIVERS = {spelled: word for word, spelled in GPU_DRIVERS.items()}
_MISLEADING = """machine gpu gpus_per_node topology capacity labels taints mig time_sharing
    gpu_direct extra_networks local_ssds"""
"""The keys from which slots, selectors, tolerations or most of a price follow."""


def as_text(taint: Taint) -> str:
    return f"{taint.key}{'=' * bool(taint.value)}{taint.value}:{taint.effect}"


def taints_of(pool: Json) -> list[Taint]:
    """Every taint that GKE lists for a node pool."""
    return [
        Taint.model_construct(
            key=one["key"],
            value=one.get("value", ""),
            effect=one.get("effect", "NO_SCHEDULE").title().replace("_", ""),
        )
        for one in items_at(pool, "config.taints")
    ]


def keys_of(live: Live, project: str) -> Json:
    """The fleet keys of one node pool, each with its value even where that is the default.

    `nodes` is its VMs, and None if they could not be read. `gpu` is GKE's own name.
    """
    pool, config = live.described, live.described.get("config", {})
    machine = config.get("machineType", "")
    card = next(iter(config.get("accelerators", [])), None) or _built_in(machine)
    is_tpu, capacity = machine.startswith(("ct", "tpu")), _capacity(pool, project)
    profile = bool(at(pool, "networkConfig.acceleratorNetworkProfile"))
    taints = [as_text(taint) for taint in taints_of(pool)]
    scaled = at(pool, "autoscaling.enabled")
    duration = int(float(config.get("maxRunDuration", "0s").removesuffix("s")))
    held = at(pool, "maintenancePolicy.exclusionUntilEndOfSupport.enabled")
    ssds = at(config, "ephemeralStorageLocalSsdConfig.localSsdCount")
    return {
        "machine": machine,
        "gpu": card.get("acceleratorType"),
        "gpus_per_node": int(card.get("acceleratorCount", 0)) or None,
        "topology": topology_of(pool),
        "nodes": as_size(*live.bounds) if scaled or live.target is not None else None,
        "capacity": capacity,
        "zones": sorted(zones_of(pool)),
        "disk": {"size_gib": config.get("diskSizeGb"), "type": config.get("diskType")},
        "local_ssds": ssds if gce.ssd_choices(machine) else None,
        "mig": card.get("gpuPartitionSize") or None,
        "time_sharing": int(at(card, "gpuSharingConfig.maxSharedClientsPerGpu") or 0) or None,
        "gpu_driver": _DRIVERS.get(at(card, "gpuDriverInstallationConfig.gpuDriverVersion")),
        "gpu_direct": profile and not is_tpu,
        "extra_networks": profile and is_tpu,
        "nccl_installer": at(config, "gpuDirectConfig.gpuDirectStrategy") == "RDMA",
        "max_run_duration": f"{duration}s" if duration else None,
        "labels": _own(config.get("labels", {})),
        "taints": [one for one in taints if one not in (*GKES_TAINTS, as_text(DRAIN))],
        "drain": as_text(DRAIN) in taints,
        "version": pool.get("version"),
        "auto_repair": bool(at(pool, "management.autoRepair")),
        "auto_upgrade": bool(at(pool, "management.autoUpgrade")) and not held,
    }


def _built_in(name: str) -> Json:
    with suppress(HardwareError):
        if (gpus := (machine := gce.lookup(name)).accelerator) and gpus.type == "gpu":
            return {"acceleratorType": machine.gke_accelerator, "acceleratorCount": gpus.per_node}
    return {}


def as_recorded(inputs: Json) -> Live:
    """A node pool's hardware, purchase and zones, as the provider last recorded them."""
    config = {key: value for key, value in (inputs.get("nodeConfig") or {}).items() if value}
    config["gpuDirectConfig"] = {"gpuDirectStrategy": config.get("gpudirectStrategy")}
    config["accelerators"] = [
        card | {"acceleratorType": card.get("type"), "acceleratorCount": card.get("count", 0)}
        for card in items_at(config, "guestAccelerators")
    ]
    pool = {key: value for key, value in inputs.items() if value}
    pool |= {"config": config, "locations": inputs.get("nodeLocations")}
    return Live(UNREAD, described=pool)


def _own(labels: dict[str, str]) -> dict[str, str]:
    return {key: labels[key] for key in sorted(labels) if key != NETWORK_PROFILE_LABEL}


def topology_of(pool: Json) -> str | None:
    """A pool of single TPU hosts need not name one."""
    if named := at(pool, "placementPolicy.tpuTopology"):
        return str(named)
    with suppress(HardwareError):
        if chips := tpu.on_machine(str(at(pool, "config.machineType"))):
            return chips.topology
    return None


def _capacity(pool: Json, project: str) -> str | Json:
    if mode := next((mode for mode, path in MODES.items() if at(pool, path)), None):
        return mode
    named = at(pool, "config.reservationAffinity.values")
    return _reservation(str(named[0]), project) if named else "on-demand"


def _reservation(written: str, project: str) -> Json:
    """One spelling of a reservation. One of the project's own goes by its name."""
    path = re.sub("/locations/[^/]+(?=/reservations/)", "", written)
    return {"reservation": path.removeprefix(f"projects/{project}/reservations/")}


def _stated(spec: GkePoolSpec, vms: Bounds, home: str, project: str) -> Json:
    """The same keys for a file's pool. It lacks those that the file leaves to the live pool."""
    machine, gpus, chips = spec.gce_machine(), spec.gpus(), spec.tpu_slice()
    disk, gib = spec.boot_disk()
    named, duration = spec.capacity.reservation, spec.max_run_duration
    keys: Json = {
        "machine": machine.name,
        "gpu": machine.gke_accelerator if gpus else None,
        "gpus_per_node": gpus and gpus.per_node,
        "topology": chips and chips.topology,
        "nodes": as_size(vms.min, vms.max),
        "capacity": _reservation(named, project) if named else spec.capacity.mode,
        "zones": spec.zones_in(home),
        "disk": {"size_gib": gib, "type": disk},
        "local_ssds": spec.ssd_count() or None if gce.ssd_choices(machine.name) else None,
        "mig": spec.mig,
        "time_sharing": spec.time_sharing,
        "gpu_driver": spec.gpu_driver,
        "gpu_direct": spec.has_fabric(),
        "extra_networks": spec.extra_networks,
        "nccl_installer": spec.nccl_installer,
        "labels": _own(spec.labels),
        "taints": [text for text in map(as_text, spec.taints) if text not in GKES_TAINTS],
    }
    if duration or not spec.flex_start:
        keys["max_run_duration"] = f"{duration}s" if duration else None
    if spec.managed:
        keys["drain"] = spec.drain
    if spec.version:
        keys["version"] = spec.version
    if spec.auto_repair is not None:
        keys["auto_repair"] = spec.auto_repair
    if spec.states_upgrades():
        keys["auto_upgrade"] = spec.upgrades()
    return keys


def differences(
    spec: GkePoolSpec, vms: Bounds, live: Live, home: str, project: str
) -> Iterator[Difference]:
    """`vms` is this node pool's part of the pool, and `home` the cluster's zone."""
    theirs = keys_of(live, project)
    for key, ours in _stated(spec, vms, home, project).items():
        if not _agree(key, ours, theirs[key]):
            written = _as_written(key, spec)
            noun = {"nodes": "a size in VMs of", "zones": "zones"}.get(key, f"`{key}`")
            yield Difference(
                written,
                f"{noun} {_shown(ours)}",
                _shown(theirs[key]),
                replaces=NODE_POOL.is_replaced_by([key]),
                misleads=key in _MISLEADING.split(),
            )


def _agree(key: str, ours: Any, theirs: Any) -> bool:
    """What GKE does not report is no difference."""
    match key:
        case "version":
            return is_at(theirs, ours)
        case "taints":
            return sorted(ours) == sorted(theirs)
        case "disk":
            return all(theirs[part] in (None, ours[part]) for part in ours)
        case "nodes" | "gpu_driver" | "topology" | "zones" if theirs in (None, []):
            return True
    return bool(ours == theirs)


def _as_written(key: str, spec: GkePoolSpec) -> str:
    """The key of the file that gave this value."""
    if key == "nodes" and spec.tpu_slice():
        return "slices"
    if key in ("machine", "gpu", "gpus_per_node", "topology") and not getattr(spec, key):
        return spec.hardware_key()
    return "zone" if key == "zones" and not spec.zones else key


def _shown(value: Any) -> str:
    if isinstance(value, dict) and value:
        return "{" + ", ".join(f"{key}: {_shown(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list) and value:
        return f"[{', '.join(map(_shown, value))}]"
    if isinstance(value, bool):
        return str(value).lower()
    return "none" if value in (None, {}, []) else str(value) or "''"
