"""What GKE has under a cluster's names already, and what its pools demand of the project."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

from accelfleet.catalog import gce
from accelfleet.catalog.kubernetes import GKE_SKEW, skew_fault
from accelfleet.catalog.machine import HardwareError
from accelfleet.clouds.gcp.addresses import machine_name, units_of
from accelfleet.clouds.reservation import Condition
from accelfleet.clouds.threads import side_by_side
from accelfleet.config.base import Finding, Problem
from accelfleet.config.data import Json, at, items_at
from accelfleet.config.gcp.settings import GcpSettings
from accelfleet.config.gke.cluster import (
    ACCELERATOR_NETWORKS,
    NCCL_INSTALLER,
    GkeSpec,
    is_older,
    network_problems,
)
from accelfleet.config.gke.hardware import GPU_DRIVERS
from accelfleet.config.gke.pool import GkePoolSpec, start_in_each
from accelfleet.config.pending import is_known
from accelfleet.kinds.gke import live, quotas
from accelfleet.kinds.gke.holdings import CLUSTER, NODE_POOL, REGISTRY, path_of
from accelfleet.kinds.holding import Holding, Sort
from accelfleet.kinds.live import Live
from accelfleet.kinds.preflight import Demand, Draw, outgrows

if TYPE_CHECKING:
    from accelfleet.clouds.gcp.account import Project


@dataclass(frozen=True, kw_only=True)
class Deployed:
    """What one cluster has already."""

    known: bool = False
    """Whether its node pools could be read."""
    pools: Mapping[str, Live] = field(default_factory=dict)
    """Those of the file that exist, by their names in GKE."""
    every: Mapping[str, Json] = field(default_factory=dict)
    """All of its node pools, as GKE describes them."""
    replaced: Collection[str] = ()
    """Those of them for which the file now asks other hardware, terms or zones."""
    cluster: Json = field(default_factory=dict)
    """The user's own cluster, as GKE describes it."""
    version: str | None = None
    """That of its control plane, or of its channel for a new one. It is read only if a pool needs
    it."""

    @property
    def staying(self) -> dict[str, Live]:
        return {name: pool for name, pool in self.pools.items() if name not in self.replaced}


def described(project: Project, sort: Sort, path: str) -> Json | None:
    """Read a cluster or registry. It is empty if there is none, and None if it is unread."""
    noun, api = (
        ("image registry", "artifactregistry") if sort is REGISTRY else ("cluster", "container")
    )
    read = partial(live.describe, project.clouds, sort, {"id": path})
    return project.once(f"the {noun} {path}", api, lambda: read() or {}, if_off=Json())


def locate(
    clusters: Mapping[str, GkeSpec], gcp: GcpSettings, project: Project
) -> dict[str, Deployed]:
    """Look clusters up, with a few calls for each and one for each zone."""

    def pools_of(path: str) -> list[Json] | None:
        read = partial(live.pools_of, project.clouds, path)
        return project.once(f"the node pools of {path}", "container", read, if_off=list[Json]())

    def scalers_in(zone: str) -> dict[str, Json] | None:
        read = partial(live.scalers_in, project.clouds, project.id, zone)
        return project.once(f"the sizes of the node pools in {zone}", "compute", read)

    paths = {name: path_of(name, spec, gcp) for name, spec in clusters.items()}
    paths = {name: path for name, path in paths.items() if is_known(path)}
    listed = side_by_side(pools_of, paths.values())
    asked = (
        path
        for name, path in paths.items()
        if clusters[name].existing or (_minds(clusters[name]) and listed[path])
    )
    # One of ours that has no pools, not even `system`, is yet to be made.
    theirs: dict[str, Json | None] = {path: {} for path in listed if listed[path] == []}
    theirs |= side_by_side(partial(described, project, CLUSTER), asked)
    every = (pool for pools in listed.values() for pool in pools or [])
    scalers = side_by_side(scalers_in, (zone for pool in every for zone, _ in live.groups(pool)))

    def deployed(spec: GkeSpec, path: str | None) -> Deployed:
        if not path:
            return Deployed(known=True)
        found, home = {pool["name"]: pool for pool in listed[path] or []}, spec.home_zone(gcp)
        wanted = {
            name: pool
            for key, pool in spec.all_pools(home).items()
            for name in pool.node_pools(key)
            if name in found
        }
        edits = {name: _differing(found[name], pool, home) for name, pool in wanted.items()}
        return Deployed(
            known=listed[path] is not None,
            pools={name: live.as_live(found[name], scalers) for name in wanted},
            every=found,
            replaced=[name for name, keys in edits.items() if NODE_POOL.is_replaced_by(keys)],
            cluster=(spec.existing and theirs.get(path)) or {},
            version=_version(spec, path, theirs.get(path), project) if _minds(spec) else None,
        )

    return {name: deployed(spec, paths.get(name)) for name, spec in clusters.items()}


def _minds(spec: GkeSpec) -> bool:
    return any(pool.version or pool.nccl_installer for pool in spec.pools.values())


def _version(spec: GkeSpec, path: str, cluster: Json | None, project: Project) -> str | None:
    """The version that the control plane has after this update. `version` is only a minimum."""
    if running := at(cluster, "currentMasterVersion"):
        rises = spec.version and is_older(running, spec.version)
        return spec.version if rises else str(running)
    if spec.version or spec.existing or cluster is None:
        return spec.version
    location = path.partition("/clusters/")[0]
    read = partial(
        project.clouds.gcp_object, {"id": path}, "container", f"v1/{location}/serverConfig"
    )
    config = project.once(f"the versions that GKE offers in {location}", "container", read)
    channels = {one["channel"]: one.get("defaultVersion") for one in items_at(config, "channels")}
    return channels.get(spec.release_channel.upper())


def _differing(pool: Json, spec: GkePoolSpec, home: str) -> list[str]:
    """The keys for which a node pool shows another value. Only what GKE echoes is compared."""
    config, zones = pool.get("config", {}), spec.zones_in(home)
    moved = ["zone"] * (not set(zones) <= set(live.zones_of(pool) or zones))
    if "machineType" not in config:
        return moved
    machine, gpus, chips = spec.gce_machine(), spec.gpus(), spec.tpu_slice()
    card, capacity = (config.get("accelerators") or [{}])[0], spec.capacity
    reservation = "".join(at(config, "reservationAffinity.values") or []).rpartition("/")[2]
    networks = bool(at(pool, "networkConfig.acceleratorNetworkProfile"))
    pairs = [
        ("machine", config["machineType"], machine.name),
        ("capacity", config.get("spot", False), capacity.mode == "spot"),
        ("capacity", config.get("flexStart", False), spec.flex_start),
        ("capacity", bool(at(pool, "queuedProvisioning.enabled")), capacity.mode == "queued"),
        ("capacity", reservation, (capacity.reservation or "").rpartition("/")[2]),
        ("gpu_direct", networks, spec.has_accelerator_networks()),
    ]
    if gce.ssd_choices(machine.name):
        ssds = at(config, "ephemeralStorageLocalSsdConfig.localSsdCount") or 0
        pairs.append(("local_ssds", ssds, spec.ssd_count()))
    if not spec.flex_start:
        duration = f"{spec.max_run_duration or 0}s"
        pairs.append(("max_run_duration", config.get("maxRunDuration", "0s"), duration))
    if gpus:
        sharing = int(at(card, "gpuSharingConfig.maxSharedClientsPerGpu") or 0)
        pairs += [
            ("gpu", card.get("acceleratorType"), machine.gke_accelerator),
            ("gpus_per_node", int(card.get("acceleratorCount", 0)), gpus.per_node),
            ("mig", card.get("gpuPartitionSize") or None, spec.mig),
            ("time_sharing", sharing, spec.time_sharing or 0),
        ]
        if driver := at(card, "gpuDriverInstallationConfig.gpuDriverVersion"):
            pairs.append(("gpu_driver", driver, GPU_DRIVERS[spec.gpu_driver]))
    if chips and (topology := at(pool, "placementPolicy.tpuTopology")):
        pairs.append(("topology", topology, chips.topology))
    return [*moved, *(key for key, theirs, ours in pairs if theirs != ours)]


def demand(cluster: str, key: str, pool: GkePoolSpec, home: str, site: Deployed) -> Demand:
    """What a pool demands. One that could not be read may well exist, so it is not new."""
    now, grows, staying = 0, False, site.staying
    for name, vms in pool.node_pools(key).items():
        if site.known and name not in staying:
            grows = True
        elif (held := staying.get(name)) and held.target is not None:
            now += max(held.target, held.bounds[0])
            # Letting a fixed pool scale up launches nothing, but a reservation needs the room.
            bound = pool.capacity.reservation or at(held.described, "autoscaling.enabled")
            grows |= outgrows(vms.min, vms.max if bound else vms.min, held)
        else:
            now += vms.min
    machine, gpus, chips = pool.gce_machine(), pool.gpus(), pool.tpu_slice()
    cards = [(str(machine.gke_accelerator), gpus.per_node)] if gpus else []
    goods = [] if "custom-" in machine.name else [("machineTypes", machine.name)]
    if cards and gce.takes_cards(machine.name):
        goods.append(("acceleratorTypes", cards[0][0]))
    path, zones, size = (cluster, "pools", key), pool.zone_paths(home), pool.vms()
    draws = list(quotas.of_disk(*pool.boot_disk(), min(zones)))
    if not (pool.capacity.reservation or pool.hardware):
        seconds = pool.max_run_duration or 0
        draws += quotas.of_machine(machine, pool.capacity.mode, seconds, min(zones))
    return Demand(
        path=path,
        size_key="slices" if chips else "nodes",
        zones={zone: (*path, *own) for zone, own in zones.items()},
        # A new pool starts with the same number of nodes in each zone.
        least=start_in_each(size, len(zones)) * len(zones) if grows and not now else size.min,
        most=size.max,
        now=now,
        grows=grows,
        draws=draws,
        reservation=pool.capacity.reservation,
        machines=[
            machine_name(machine.name, cards),
            *([f"TPU {chips.generation.name}"] if chips else []),
        ],
        each=units_of(1, chips),
        meets=_meets(pool),
        placed_by="overrides.placementPolicy.policyName",
        until_then="the pool can get no node until then.",
        # A reservation proves more than a list of offerings does.
        goods=[] if pool.capacity.reservation else goods,
        availability=pool.offer(),
    )


def _meets(pool: GkePoolSpec) -> dict[Condition, Any]:
    """A slice or rack has a policy of ours, and most machines come with their local SSDs."""
    meets: dict[Condition, Any] = {"named": True}
    if not (pool.domain_vms() or pool.adopt):
        meets["placement"] = at(pool.overrides, "placementPolicy.policyName")
    if gce.ssd_choices(pool.gce_machine().name):
        meets["local_ssds"] = pool.ssd_count()
    return meets


def draws(pool: Holding) -> Iterator[Draw]:
    """What a recorded pool's nodes take of the quotas. An unknown machine takes nothing known."""
    settings, name = pool.settings, str(pool.hardware)
    if not (zones := settings.get("nodeLocations")):
        return
    disk, gib = settings.get("nodeConfig.diskType"), settings.get("nodeConfig.diskSizeGb")
    found = list(quotas.of_disk(str(disk), int(gib or 0), zones[0]))
    cards = settings.get("nodeConfig.guestAccelerators") if gce.takes_cards(name) else []
    seconds = float(str(settings.get("nodeConfig.maxRunDuration") or "0s").removesuffix("s"))
    with suppress(HardwareError):
        if not pool.reservation:
            held = gce.with_gpus(cards[0]["type"], int(cards[0]["count"]), name) if cards else None
            found += quotas.of_machine(
                held or gce.lookup(name), str(pool.mode), int(seconds), zones[0]
            )
    yield from (draw.times(pool.fixed_size or 0) for draw in found)


def findings(
    name: str, spec: GkeSpec, site: Deployed, demands: Mapping[str, Demand], gcp: GcpSettings
) -> Iterator[Finding]:
    """What is amiss with the pools that run, or with the user's own cluster. Demands go by key."""
    for key, pool in spec.all_pools(spec.home_zone(gcp)).items():
        yield from _waiting(name, key, pool, site)
        if not pool.managed:
            continue
        for problem in _unfit_cluster(key, pool, site.cluster, gcp.project):
            yield Finding(problem.under(name), demands[key].grows)
        if site.version and pool.nccl_installer and is_older(site.version, NCCL_INSTALLER):
            message = (
                f"This needs GKE {NCCL_INSTALLER} or later, and the cluster has {site.version}. "
                "Raise the cluster's `version`, or remove this key."
            )
            yield Finding(
                Problem((name, "pools", key, "nccl_installer"), message), demands[key].grows
            )
        if (
            site.version
            and pool.version
            and (fault := skew_fault(pool.version, site.version, GKE_SKEW))
        ):
            yield Finding(Problem((name, "pools", key, "version"), fault), blocks=True)


def unprotected(name: str, spec: GkeSpec, site: Deployed) -> Iterator[Finding]:
    """A finding if `protect` cannot be enforced, since a live size is not known."""
    if spec.protect and not (site.known and all(p.target is not None for p in site.pools.values())):
        message = "The pools' live sizes could not be read, so a shrink cannot be ruled out."
        yield Finding(Problem((name, "protect"), message), blocks=True)


def shrinks(name: str, spec: GkeSpec, site: Deployed, gcp: GcpSettings) -> Iterator[Problem]:
    """Each shrink that `protect` refuses. Pulumi's own stops only a deletion or a replacement."""
    for key, pool in spec.all_pools(spec.home_zone(gcp)).items() if spec.protect else ():
        for physical, vms in pool.node_pools(key).items():
            held = site.pools.get(physical)
            if held and pool.managed and vms.max < held.size:
                yield Problem(
                    (name, "pools", key, "slices" if pool.tpu_slice() else "nodes"),
                    f"The node pool {physical} has {held.size} nodes, and `protect: true` refuses "
                    f"to shrink it to {vms.max}. Raise its size, or set `protect: false` first.",
                )


def _waiting(name: str, key: str, pool: GkePoolSpec, site: Deployed) -> Iterator[Finding]:
    for physical in pool.node_pools(key):
        held = site.pools.get(physical)
        if held and held.status in ("PROVISIONING", "RUNNING_WITH_ERROR", "ERROR"):
            cause = held.message or "GKE gives no cause, and may be waiting for stock."
            message = f"The node pool {physical} is {held.status}. {cause}"
            yield Finding(Problem((name, "pools", key), message), blocks=False)


def _unfit_cluster(key: str, pool: GkePoolSpec, cluster: Json, project: str) -> Iterator[Problem]:
    """What `validate` checks of a cluster of ours, for one of the user's."""
    if not (network := cluster.get("networkConfig")):
        return
    version = cluster.get("currentMasterVersion", ACCELERATOR_NETWORKS)
    vpc = network.get("network", "")
    obstacles = {
        "on a Shared VPC": "/" in vpc and f"projects/{project}/" not in vpc,
        "without Dataplane V2": network.get("datapathProvider") == "LEGACY_DATAPATH",
        f"before version {ACCELERATOR_NETWORKS}": is_older(version, ACCELERATOR_NETWORKS),
    }
    for where in filter(obstacles.get, obstacles):
        yield from network_problems(key, pool, where)
    if pool.is_gb300() and cluster.get("shieldedNodes", {}).get("enabled"):
        message = "GB300 nodes cannot join a cluster with Shielded Nodes on. Use another cluster."
        yield Problem(("pools", key), message)
