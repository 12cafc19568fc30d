"""What GKE holds, and the effect of each edit: its control plane, pools, registry and buckets."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from ipaddress import IPv4Network
from typing import Any

from accelfleet.catalog import gce
from accelfleet.catalog.kubernetes import is_at
from accelfleet.catalog.machine import HardwareError
from accelfleet.config.cluster import POOL_LABEL, SYSTEM_POOL
from accelfleet.config.data import NOT_YET, Json, at, items_at
from accelfleet.config.fleet import FleetSpec
from accelfleet.config.gcp.settings import GcpSettings, region_of
from accelfleet.config.gke.cluster import GkeSpec
from accelfleet.config.gke.pool import GkePoolSpec
from accelfleet.kinds.common import (
    FLEET,
    NAMES,
    OBTAINING,
    POOL,
    TAKEOVER,
    bounds,
    fleet_settings,
    pool_of,
    sized,
)
from accelfleet.kinds.holding import (
    DATA,
    HARMLESS,
    RECREATED,
    REGISTRY_STORE,
    RELEASED,
    UNKNOWN,
    Edit,
    Effect,
    Holding,
    Resource,
    Sort,
    flat,
    stated,
)

_LABELS = "labels effectiveLabels pulumiLabels"
_FIXED_AT_CREATION = """maxPodsPerNode nodeConfig.advancedMachineFeatures nodeConfig.bootDiskKmsKey
    nodeConfig.localNvmeSsdBlockConfig nodeConfig.metadata nodeConfig.minCpuPlatform
    nodeConfig.oauthScopes nodeConfig.serviceAccount nodeConfig.shieldedInstanceConfig"""

_PUBLIC = (
    "Its nodes have public addresses. To get private ones, add a pool under another name, move the "
    "jobs, and remove this one."
)


def _widened(old: str, new: str) -> Effect:
    """The effect of a new range. All but a wider one make a new subnet, and so a new cluster."""
    return HARMLESS if IPv4Network(old).subnet_of(IPv4Network(new)) else RELEASED


def _upgraded(old: str | None, new: str | None) -> Effect:
    """The effect of a new version.

    `version` is a minimum, so one that the control plane has reached changes nothing.
    """
    was, now = ([int(number) for number in re.findall(r"\d+", one or "")] for one in (old, new))
    return HARMLESS if now <= was and new != NOT_YET else RECREATED


def _other_version(old: str | None, new: str | None) -> Effect:
    """A pool that names no version keeps its own, and only the cloud knows which that is."""
    if new is None or is_at(old, new):
        return HARMLESS
    return RECREATED if old else UNKNOWN


CLUSTER = Sort(
    "gke.cluster",
    "GKE cluster",
    "cluster",
    "gcp:container/cluster:Cluster",
    [
        *FLEET,
        *NAMES,
        Edit("kind region existing network.vpc network.subnet network.pods_range", "", RELEASED),
        Edit("network.nodes_cidr", "", _widened),
        Edit("network.pods_cidr", "", UNKNOWN),
        # The pools follow a newer control plane in their next maintenance window.
        Edit("version", "minMasterVersion", _upgraded),
        Edit("", "enableShieldedNodes", RECREATED),
        Edit("release_channel maintenance", "releaseChannel maintenancePolicy", HARMLESS),
        Edit("auto_provisioning", "clusterAutoscaling", HARMLESS),
        Edit("security_group", "authenticatorGroupsConfig", HARMLESS),
        Edit("", "costManagementConfig", HARMLESS),
        Edit("protect", "deletionProtection removeDefaultNodePool", HARMLESS),
        Edit("network.nat jobset kueue", "resourceLabels effectiveLabels pulumiLabels", HARMLESS),
        # Each pool or bucket that these reach has a setting of its own for them.
        Edit("zone service_account buckets", "", HARMLESS),
    ],
    created=("projects/{project}/locations/{location}/clusters/{name}", "subnetwork", "subnetwork"),
)
NODE_POOL = Sort(
    "gke.pool",
    "pool",
    "pool",
    "gcp:container/nodePool:NodePool",
    [
        POOL,
        TAKEOVER,
        *NAMES,
        *OBTAINING,
        Edit("cloud_names", "", RELEASED),
        Edit("machine gpu gpus_per_node tpu topology hardware", "placementPolicy", RELEASED),
        Edit("mig time_sharing gpu_driver gpu_direct extra_networks nccl_installer", "", RELEASED),
        Edit("capacity max_run_duration zone zones service_account", "nodeLocations", RELEASED),
        Edit("local_ssds", "", RELEASED, through="hardware.local_ssds"),
        # `overrides` are settings under the provider's own paths. One with no row is unknown.
        Edit("", _FIXED_AT_CREATION, RELEASED),
        # GKE makes every node again at once, whatever the maintenance window.
        Edit("disk", "nodeConfig.diskSizeGb nodeConfig.diskType nodeConfig.bootDisk", RECREATED),
        Edit("system_machine", "nodeConfig.machineType nodeConfig.resourceLabels", RECREATED),
        Edit("version", "", _other_version),
        Edit("", "nodeConfig.imageType nodeConfig.gvnic", RECREATED),
        Edit("", "nodeConfig.kubeletConfig nodeConfig.linuxNodeConfig", RECREATED),
        Edit("", "nodeConfig.workloadMetadataConfig networkConfig.enablePrivateNodes", RECREATED),
        Edit("labels taints", "nodeConfig.labels nodeConfig.taints nodeConfig.tags", HARMLESS),
        Edit(
            "auto_repair auto_upgrade", "management maintenancePolicies upgradeSettings", HARMLESS
        ),
        Edit("slices", "nodeCount autoscaling initialNodeCount", HARMLESS),
    ],
    sized_by=("nodeCount", "autoscaling"),
    created=("{cluster}/nodePools/{name}", "nodeConfig.serviceAccount", "config.serviceAccount"),
    keeps_labels="GKE would make their nodes again to change them. A new pool gets the new ones",
)
SUBNET = Sort(
    "gke.subnet",
    "subnet",
    "part",
    "gcp:compute/subnetwork:Subnetwork",
    [Edit("", "ipCidrRange", HARMLESS)],
    HARMLESS,  # A new subnet replaces the cluster, which has the loss.
)
REGISTRY = Sort(
    "gke.registry",
    "image registry",
    "data",
    "gcp:artifactregistry/repository:Repository",
    [Edit("home", "", RELEASED), Edit("", _LABELS, HARMLESS)],
    DATA,
    store=REGISTRY_STORE,
)
BUCKET = Sort(
    "gke.bucket",
    "bucket",
    "data",
    "gcp:storage/bucket:Bucket",
    [Edit("home", "", RELEASED), Edit("", f"{_LABELS} forceDestroy softDeletePolicy", HARMLESS)],
    DATA,
    store="buckets",
)
SORTS = (CLUSTER, NODE_POOL, SUBNET, REGISTRY, BUCKET)


def path_of(name: str, spec: GkeSpec, gcp: GcpSettings) -> str:
    """Where GKE has a cluster, given its name in Pulumi."""
    place = spec.existing or f"{region_of(spec.home_zone(gcp))}/{spec.name_in_cloud(name)}"
    return f"projects/{gcp.project}/locations/{place.replace('/', '/clusters/')}"


def registry_of(name: str, project: str, region: str) -> str:
    return f"projects/{project}/locations/{region}/repositories/{name}"


def declared(fleet: FleetSpec, files: Mapping[Any, bytes] | None) -> Iterator[Holding]:
    for name, spec in fleet.clusters.items():
        if not (isinstance(spec, GkeSpec) and fleet.gcp):
            continue
        zone, pools = spec.home_zone(fleet.gcp), fleet.pools_of(name)
        prefix = fleet.pulumi_name(name, spec)
        path = path_of(prefix, spec, fleet.gcp)
        settings = stated(
            spec,
            "pools",
            kind=spec.kind,
            cloud_name=None if spec.existing else spec.other_name(prefix),
            region=region_of(zone),
            network=stated(spec.network, nodes_cidr=spec.network.nodes_cidr),
            fleet=fleet_settings(fleet, "gcp"),
        )
        place = {"id": path}
        yield Holding(name, CLUSTER, place=place, settings=settings, borrowed=bool(spec.existing))
        home = {"home": f"{fleet.gcp.project}/{region_of(zone)}/{prefix}"}
        kept = not spec.buckets.force_destroy
        place = {"id": registry_of(prefix, fleet.gcp.project, region_of(zone))}
        if spec.buckets.create:
            yield Holding(name, REGISTRY, place=place, settings=home, retained=kept)
        for purpose in spec.buckets.new():
            yield Holding(name, BUCKET, purpose, settings=home, retained=kept)
        for key, pool in spec.all_pools(zone).items():
            settings = _settings(key, pool, pool.zones_in(zone), spec.service_account)
            first = pool.first_name(key)
            for index, (physical, vms) in enumerate(pool.node_pools(key).items()):
                yield Holding(
                    f"{name}/{key}",
                    NODE_POOL,
                    first + pool.part(index),
                    name,
                    {"id": f"{path}/nodePools/{physical}"},
                    settings=settings | _named(physical, first, pool.part(index)),
                    borrowed=not pool.managed,
                    **sized(pools[key], (vms.min, vms.max)),
                )


def _named(physical: str, first: str, part: str) -> Json:
    """One spelling of a node pool's name, whichever key gave it."""
    if not physical.endswith(part):
        return {"cloud_names": physical}
    return {} if physical == first + part else {"cloud_name": physical.removesuffix(part)}


def machine_key(pool: str) -> str:
    """The system pool rolls over to a new machine. Any other is replaced."""
    return "system_machine" if pool == SYSTEM_POOL else "machine"


def _settings(name: str, pool: GkePoolSpec, zones: list[str], account: str | None) -> Json:
    machine, chips = pool.gce_machine(), pool.tpu_slice()
    devices, capacity = machine.accelerator, pool.capacity
    # A reservation's location is the pool's zone, and is not sent.
    reservation = re.sub("/locations/[^/]+(?=/reservations/)", "", capacity.reservation or "")
    return flat(_with_removals(pool.overrides)) | stated(
        pool,
        *("nodes", "slices", "machine", "tpu", "zones", "overrides", "cloud_name", "cloud_names"),
        **{machine_key(name): machine.name},
        gpu=machine.gke_accelerator,
        gpus_per_node=devices and devices.per_node,
        topology=chips and chips.topology,
        hardware={"local_ssds": pool.ssd_count()},
        gpu_direct=pool.has_fabric(),
        disk=dict(zip(("type", "size_gib"), pool.boot_disk(), strict=True)),
        capacity={"mode": capacity.mode, "reservation": reservation or None},
        zone=" ".join(zones),
        service_account=account,
    )


def _with_removals(overrides: Json) -> Json:
    """Overrides, with each null or empty list spelt out.

    Settings leave out what is null or empty, but here that removes a value of ours.
    """
    return {
        key: _with_removals(v) if isinstance(v, dict) else "removed" if v in (None, []) else v
        for key, v in overrides.items()
    }


def recorded(resource: Resource, sort: Sort, owner: str) -> Iterator[Holding]:
    inputs, settings = resource.inputs, flat(resource.inputs)
    place = {"id": resource.id} if resource.id else {}
    if sort is not NODE_POOL:
        yield Holding(owner, sort, place=place, settings=settings)
        return
    pool = settings.get(f"nodeConfig.labels.{POOL_LABEL}") or pool_of(resource, "/")
    if is_adopted(inputs):
        pool = pool_of(resource, "/")
    machine = settings.get("nodeConfig.machineType")
    yield Holding(
        f"{owner}/{pool}",
        sort,
        cluster=owner,
        place=place,
        nodes=size_of(inputs),
        per_node=_per_node(inputs),
        hardware=machine,
        mode=_mode(settings),
        settings=settings,
        old_defaults=[_PUBLIC] if _is_public(inputs) and not is_adopted(inputs) else (),
    )


def is_adopted(inputs: Json) -> bool:
    """Whether a node pool's inputs were taken from a live one. Ours name no location."""
    return "location" in inputs


def _is_public(inputs: Json) -> bool:
    """Whether a pool's nodes have public addresses.

    With any network config, the provider asked for public nodes unless it was told otherwise.
    """
    return (
        bool(inputs.get("networkConfig")) and at(inputs, "networkConfig.enablePrivateNodes") is None
    )


def _per_node(inputs: Json) -> int:
    if cards := items_at(inputs, "nodeConfig.guestAccelerators"):
        return sum(int(card["count"]) for card in cards)
    with suppress(HardwareError):
        if devices := gce.lookup(str(at(inputs, "nodeConfig.machineType"))).accelerator:
            return devices.per_node
    return 0


def _mode(settings: Json) -> str:
    marks = {
        "queuedProvisioning.enabled": "queued",
        "nodeConfig.flexStart": "flex-start",
        "nodeConfig.spot": "spot",
        "nodeConfig.reservationAffinity.values": "reservation",
    }
    return next((mode for path, mode in marks.items() if settings.get(path)), "on-demand")


def size_of(inputs: Json) -> tuple[int, int] | None:
    """A node pool's size, over all of its zones.

    Only the autoscaler's total limits are given that way.
    """
    scaling, zones = inputs.get("autoscaling"), inputs.get("nodeLocations")
    if most := at(scaling, "totalMaxNodeCount"):
        return bounds(at(scaling, "totalMinNodeCount") or 0, most)
    if scaling:
        each = bounds(at(scaling, "minNodeCount") or 0, at(scaling, "maxNodeCount"))
    else:
        each = bounds(inputs.get("nodeCount", 0), inputs.get("nodeCount", 0))
    count = len(zones) if isinstance(zones, list) and zones else 1
    return each and (each[0] * count, each[1] * count)


def defaults(held: Holding, fleet: FleetSpec) -> Json:
    cluster, _, key = held.name.partition("/")
    spec = fleet.clusters[cluster]
    assert isinstance(spec, GkeSpec)
    if held.sort is NODE_POOL:
        return {"auto_repair": key not in spec.pools or spec.pools[key].repairs()}
    # Each pool has its own zone, and the cluster its region.
    own = {"zone": None, "jobset": spec.has_jobset(), "network.nat": spec.network.has_nat()}
    return own if held.sort is CLUSTER else {}
