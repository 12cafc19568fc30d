"""A cluster's node pools as a fleet's pools, each with the fewest keys that describe it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pydantic import ValidationError

from accelfleet.catalog import gce, tpu
from accelfleet.catalog.machine import HardwareError
from accelfleet.config.cluster import POOL_LABEL, SYSTEM_POOL, as_size
from accelfleet.config.data import Json, at
from accelfleet.config.gke.pool import GkePoolSpec
from accelfleet.importers.gke.live import LiveCluster
from accelfleet.importers.names import key_for
from accelfleet.kinds.gke import facts
from accelfleet.kinds.gke.takeover import others_selected
from accelfleet.kinds.live import Live

_HARDWARE = "gpu gpus_per_node tpu topology machine hardware"
_AS_THEY_ARE = "mig time_sharing local_ssds extra_networks nccl_installer max_run_duration"


class Unfit(Exception):
    """Why no fleet entry can describe a node pool."""


@dataclass(frozen=True)
class Part:
    """One node pool."""

    name: str
    keys: Json
    """All but its name and size."""
    vms: tuple[int, int]
    hardware: GkePoolSpec
    """Only its hardware is set."""

    @property
    def label(self) -> str | None:
        """The key that it had in a fleet, if accelfleet made it."""
        label: str | None = self.keys.get("labels", {}).get(POOL_LABEL)
        return label


@dataclass(frozen=True)
class Entry:
    keys: Json
    names: Sequence[str]
    """Of its node pools."""


def part_of(name: str, live: Live, cluster: LiveCluster, home: str) -> Part:
    """Raises Unfit. `home` is the fleet's zone."""
    _check(live)
    found = facts.keys_of(live, cluster.project)
    if found["nodes"] is None:
        cause = next(cluster.unread[zone] for zone in found["zones"] if zone in cluster.unread)
        raise Unfit(
            f"Its size could not be read, which takes compute.instanceGroupManagers.list: {cause}."
        )
    try:
        keys = _machine(found, cluster)
        spec = GkePoolSpec.model_validate(_stated(keys) | {"managed": False})
    except ValidationError as error:
        raise Unfit(error.errors()[0]["msg"].removeprefix("Value error, ")) from None
    except HardwareError as error:
        raise Unfit(str(error)) from None
    least, most = live.bounds
    if (each := spec.domain_vms()) and (most > each or not most or (spec.tpu and most < each)):
        raise Unfit(f"It has up to {most} VMs, and a fleet's slice or rack of its kind has {each}.")
    if each and spec.tpu and least % each:
        raise Unfit(f"It keeps {least} of its {each} VMs, and a fleet counts whole slices.")
    zones, disk = found["zones"], dict(zip(("type", "size_gib"), spec.boot_disk(), strict=True))
    shared = found["mig"] or found["time_sharing"]
    keys |= {
        "capacity": None if found["capacity"] == "on-demand" else found["capacity"],
        "zone": zones[0] if len(zones) == 1 and zones != [home] else None,
        "zones": zones if len(zones) > 1 else None,
        "disk": {part: value for part, value in found["disk"].items() if value != disk[part]},
        **{key: found[key] or None for key in _AS_THEY_ARE.split()},
        "gpu_driver": None if found["gpu_driver"] == "default" else found["gpu_driver"],
        "labels": found["labels"],
        "taints": found["taints"],
        "drain": found["drain"] or None,
    }
    if found["gpu_direct"] != (spec.has_fabric() and not shared):
        keys["gpu_direct"] = found["gpu_direct"]
    return Part(name, {k: v for k, v in keys.items() if v is not None}, live.bounds, spec)


def _check(live: Live) -> None:
    pool = live.described
    causes = {
        "GKE's auto-provisioning made it, and deletes it when it is idle. It keeps working, "
        "outside the fleet.": at(pool, "autoscaling.autoprovisioned"),
        "It runs Windows, and a fleet's jobs need Linux.": (
            str(at(pool, "config.imageType")).upper().startswith("WINDOWS")
        ),
        "Its VMs are of the older preemptible kind, which a fleet has no word for. Spot VMs "
        "replace them.": at(pool, "config.preemptible"),
        "It is being deleted.": live.status == "STOPPING",
    }
    if cause := next(filter(causes.get, causes), None):
        raise Unfit(cause)


def _machine(found: Json, cluster: LiveCluster) -> Json:
    """The keys that name its hardware."""
    name, count = found["machine"], found["gpus_per_node"]
    if name in cluster.hardware and not count:
        return {"machine": name, "hardware": _stated(cluster.hardware[name])}
    try:
        machine = gce.lookup(name)
    except HardwareError:
        raise Unfit(
            f"Its machine type {name} is not in the catalog. Add the pool yourself, with "
            "`hardware` to describe that."
        ) from None
    if chips := tpu.on_machine(name, found["topology"]):
        usual = tpu.lookup(chips.name)
        return {
            "tpu": chips.name,
            "topology": None if usual.topology == chips.topology else chips.topology,
            "machine": None if usual.machine == name else name,
        }
    if not count:
        return {"machine": name}
    gpu = machine.accelerator.name if machine.accelerator else gce.gpu(found["gpu"]).name
    fewest = gce.with_gpus(gpu).accelerator
    return {
        "gpu": gpu,
        "gpus_per_node": None if fewest and fewest.per_node == count else count,
        "machine": None if gce.with_gpus(gpu, count).name == name else name,
    }


def entries(parts: Sequence[Part], cluster: LiveCluster) -> dict[str, Entry]:
    """By key. A pool that accelfleet made gets its old key, before any other can take that."""
    found: dict[str, Entry] = {}
    described = {name: live.described for name, live in cluster.pools.items()}
    for group in sorted(_groups(parts), key=lambda group: not group[0].label):
        for members in [group] if _is_one(group, described) else [[part] for part in group]:
            label, stem = members[0].label, _stem(members)
            taken = found.keys() | ({SYSTEM_POOL} - {label})
            key = key_for(label or stem, taken, "pool")
            keys = _size(members) | _naming(members, key)
            own = members[0].keys
            first = {word: own[word] for word in _HARDWARE.split() if word in own}
            found[key] = Entry(first | keys | own, [part.name for part in members])
    return found


def _groups(parts: Sequence[Part]) -> Iterator[list[Part]]:
    """Slices or racks that differ only in their number and size, in the order of the numbers."""
    alike: dict[object, list[Part]] = {}
    for part in parts:
        stem = part.label or re.sub(r"-\d+$", "", part.name)
        key = (stem, repr(part.keys)) if part.hardware.domain_vms() else part.name
        alike.setdefault(key, []).append(part)
    for group in alike.values():
        yield sorted(group, key=lambda part: (len(part.name), part.name))


def _is_one(group: Sequence[Part], described: dict[str, Json]) -> bool:
    """Whether one pool would have just these node pools, and its jobs would find no other."""
    if len(group) == 1:
        return True
    keys = group[0].keys | _size(group) | {"cloud_names": [part.name for part in group]}
    try:
        spec = GkePoolSpec.model_validate(_stated(keys) | {"managed": False, "drain": False})
    except ValidationError:
        return False
    sizes = [(vms.min, vms.max) for vms in spec.node_pools("").values()]
    return sizes == [part.vms for part in group] and not others_selected(spec, "", described)


def _stated(keys: Json) -> Json:
    return {key: value for key, value in keys.items() if value not in (None, {})}


def _size(members: Sequence[Part]) -> Json:
    chips = members[0].hardware.tpu_slice()
    least, most = (sum(part.vms[end] for part in members) for end in (0, 1))
    each = chips.nodes if chips else 1
    return {"slices" if chips else "nodes": as_size(least // each, most // each)}


def _stem(members: Sequence[Part]) -> str:
    name = members[0].name
    return re.sub(r"-\d+$", "", name) if len(members) > 1 else name


def _naming(members: Sequence[Part], key: str) -> Json:
    names = [part.name for part in members]
    if not members[0].hardware.domain_vms():
        return {} if names == [key] else {"cloud_name": names[0]}
    stem = names[0].removesuffix("-0")
    if names != [f"{stem}-{index}" for index in range(len(names))]:
        return {"cloud_names": names}
    return {} if stem == key else {"cloud_name": stem}
