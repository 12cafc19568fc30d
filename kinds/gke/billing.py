"""What a GKE cluster and its pools are billed for."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from accelfleet.catalog import gce
from accelfleet.catalog.machine import HardwareError
from accelfleet.catalog.prices import ON_DEMAND, Item
from accelfleet.config.data import at
from accelfleet.config.fleet import FleetSpec
from accelfleet.config.gke.cluster import GkeSpec
from accelfleet.kinds import meters
from accelfleet.kinds.gke import provisioning
from accelfleet.kinds.gke.holdings import CLUSTER
from accelfleet.kinds.holding import Holding
from accelfleet.kinds.meters import (
    Billing,
    Disks,
    FromFiles,
    Meter,
    NodeBill,
    amount,
    first_of,
    speed,
)

_PROVISIONED = " auto-provisioned "
_LOCAL_SSDS = (
    "hardware.local_ssds",
    "nodeConfig.ephemeralStorageLocalSsdConfig.localSsdCount",
    "nodeConfig.localNvmeSsdBlockConfig.localSsdCount",
)


def _node(pool: Holding, region: str) -> NodeBill:
    settings, mode = pool.settings, pool.mode or ON_DEMAND
    if settings.get("nodeConfig.confidentialNodes.enabled") is True:
        mode = "confidential"
    cards = settings.get("nodeConfig.guestAccelerators") or [{}]
    gpu = cards[0].get("type") or settings.get("gpu")
    parts = machine(pool.hardware or "", gpu, pool.per_node, region, mode)
    return NodeBill(mode, parts, _disks(pool, settings, region))


def _disks(pool: Holding, settings: Mapping[str, Any], region: str) -> Disks:
    kind = str(settings.get("disk.type") or settings.get("nodeConfig.diskType"))
    gib = amount(*map(settings.get, ("disk.size_gib", "nodeConfig.diskSizeGb")))
    yield f"{kind} disks", Item("disk", kind, region), gib
    for what in ("iops", "throughput"):
        asked = settings.get(f"nodeConfig.bootDisk.provisioned{what.title()}")
        yield speed(Item("disk-speed", f"{kind}-{what}", region), asked)
    # Those that always come with a machine are in its price.
    ssds = sum(amount(settings.get(path)) for path in _LOCAL_SSDS)
    if ssds and gce.ssd_choices(str(pool.hardware)):
        mode = "spot" if pool.mode == "spot" else ON_DEMAND
        yield "local SSDs", Item("disk", "local-ssd", region, mode), ssds * gce.LOCAL_SSD_GIB


def _fixed(one: Holding, region: str) -> Iterator[Meter]:
    if one.sort is CLUSTER and not one.borrowed:
        yield meters.control_plane(one.name, "gke", region)
        channel = first_of(one.settings, "release_channel", "releaseChannel.channel")
        if str(channel).lower() == "extended":  # GKE chooses the version, and so the day.
            yield meters.extended_support(one.name, "gke", region)._replace(size=(0, 1))


def _nat(cluster: Holding, region: str) -> Iterator[Meter]:
    yield meters.gateway(cluster.name, Item("cloud-nat", "gateway", region))


def _declared(cluster: Holding, region: str, fleet: FleetSpec) -> Iterator[Meter]:
    spec = fleet.clusters[cluster.name]
    if meters.makes_gateway(cluster) and not cluster.borrowed:
        yield from _nat(cluster, region)
    if isinstance(spec, GkeSpec) and spec.auto_provisioning and fleet.gcp:
        pools = spec.all_pools(spec.home_zone(fleet.gcp)).values()
        for what, parts, most in provisioning.charges(spec.auto_provisioning, pools, region):
            name = cluster.name + _PROVISIONED + what
            yield Meter(name, tuple(parts), tuple(parts.values()), (0, most))


def _recorded(cluster: Holding, region: str, files: FromFiles) -> Iterable[Meter]:
    """What auto-provisioning may add, by the last file that told."""
    if not cluster.settings.get("clusterAutoscaling.enabled"):
        return ()
    same = files.wanted if files.fleet and _has_limits_of(files.fleet, cluster) else ()
    return _provisioned(files.applied, cluster) or _provisioned(same, cluster)


def _provisioned(billed: Iterable[Meter], cluster: Holding) -> list[Meter]:
    own = {one.name: one for one in billed if one.name.startswith(cluster.name + _PROVISIONED)}
    return list(own.values())


def _has_limits_of(fleet: FleetSpec, cluster: Holding) -> bool:
    spec = fleet.clusters.get(cluster.name)
    if not (isinstance(spec, GkeSpec) and spec.auto_provisioning and fleet.gcp):
        return False
    limits = cluster.settings.get("clusterAutoscaling.resourceLimits") or []
    asked = spec.auto_provisioning.limits(spec.all_pools(spec.home_zone(fleet.gcp)).values())
    return asked == {at(one, "resourceType"): at(one, "maximum") for one in limits}


def machine(
    hardware: str, gpu: str | None, devices: float, region: str, mode: str
) -> dict[Item, float]:
    """The items for one node. `gpu` counts only on N1, and reserved TPUs have their own rate."""
    mode = "flex-start" if mode == "queued" else mode
    if hardware.startswith(("ct", "tpu")):
        with suppress(HardwareError):
            if chip := gce.lookup(hardware).accelerator:
                hardware = chip.name
        return {Item("tpu", hardware, region, mode): devices}
    mode = ON_DEMAND if mode == "reservation" else mode
    parts = {Item("gce", hardware, region, mode): 1.0}
    if devices and gce.takes_cards(hardware):
        parts[Item("gpu", str(gpu).rpartition("-")[2], region, mode)] = devices
    return parts


BILLING = Billing(node=_node, fixed=_fixed, nat=_nat, declared=_declared, recorded=_recorded)
