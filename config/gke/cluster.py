"""A GKE cluster."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Literal

from accelfleet.catalog import gce
from accelfleet.catalog.kubernetes import GKE_SKEW, skew_fault
from accelfleet.config.base import Name, Problem, shaped
from accelfleet.config.cluster import (
    POOL_LABEL,
    SYSTEM_POOL,
    ClusterSpec,
    Range,
    drain_problems,
    pool_rename_problems,
)
from accelfleet.config.data import KeyPath
from accelfleet.config.gcp.settings import (
    GcpSettings,
    ServiceAccount,
    Zone,
    label_problems,
    region_of,
    subnet_problems,
    switch,
    zone_warnings,
)
from accelfleet.config.gke.pool import MAX_CLUSTER_NODES, GkePoolSpec, Version, selection_problem
from accelfleet.config.gke.sections import AutoProvisioning, Buckets, GkeNetwork, Maintenance
from accelfleet.config.names import GKE_CLUSTER
from accelfleet.config.outputs import PoolOutputs
from accelfleet.config.pending import INPUT, is_known
from accelfleet.config.slots import SlotPolicy
from accelfleet.config.takeover import Kueue, takeover_problems

_MAX_NAME = 40
_MAX_PREFIX = 48
"""With `-builds` and Pulumi's suffix, this makes the longest name that a bucket can have."""
_OLDEST = "1.34.1-gke.1829001"
"""For GKE's network driver, DRANET. Kueue and tpu7x need nearly as much."""
ACCELERATOR_NETWORKS = "1.34.1-gke.2037000"
NCCL_INSTALLER = "1.36.2-gke.1368000"
_OF_THE_CONTROL_PLANE = (
    "network",
    "release_channel",
    "version",
    "maintenance",
    "auto_provisioning",
    "security_group",
)

ExistingCluster = Annotated[
    str,
    shaped(
        r"[a-z]+-[a-z]+\d\d?(-[a-f])?/[a-z]([a-z0-9-]{0,38}[a-z0-9])?",
        "a cluster's location and name",
        "us-east5/my-cluster",
    ),
    INPUT,
]
SecurityGroup = Annotated[
    str,
    shaped(r"gke-security-groups@[\w.-]+", "GKE's parent group", "gke-security-groups@example.com"),
]


class GkeSpec(ClusterSpec):
    """A regional GKE cluster with private nodes, or pools on a cluster of yours."""

    SHOWN = "zone existing service_account version security_group"

    CLOUD_RULE = GKE_CLUSTER

    kind: Literal["gke"] = "gke"
    """`gke`."""
    pools: dict[Name, GkePoolSpec] = {}
    """The pools, by name."""
    zone: Zone | None = None
    """The default zone for pools. It also sets the cluster's region. Default: `gcp.zone`."""
    existing: ExistingCluster | None = None
    """Your cluster, as `LOCATION/NAME`, in place of a new one."""
    network: GkeNetwork = GkeNetwork.model_construct()
    """A new VPC's ranges, or your own `vpc` and `subnet`."""
    service_account: ServiceAccount | None = None
    """Your account for the nodes. Default: a new one."""
    release_channel: Literal["rapid", "regular", "stable", "extended"] = "regular"
    """How soon GKE upgrades the cluster."""
    version: Version | None = None
    """The minimum Kubernetes version, as in `1.35`. Default: the release channel's."""
    maintenance: Maintenance = Maintenance.model_construct()
    """When GKE may upgrade."""
    auto_provisioning: Annotated[AutoProvisioning | None, switch(AutoProvisioning)] = None
    """Let GKE create pools for pods that fit none of yours, within these limits."""
    jobset: bool | None = None
    """Install JobSet if it is missing. Default: when a managed pool has multi-host TPU slices."""
    kueue: Kueue = "install"
    """`existing` uses the cluster's own Kueue."""
    buckets: Buckets = Buckets.model_construct()
    """The `jobs` and `builds` buckets, and the image registry."""
    security_group: SecurityGroup | None = None
    """The parent of teams' Google groups. Default: `gke-security-groups` in their domain."""

    def home_zone(self, cloud: GcpSettings) -> str:
        return self.zone or cloud.zone

    def has_jobset(self) -> bool:
        if self.jobset is None:
            return any(pool.managed and pool.multi_host() for pool in self.pools.values())
        return self.jobset

    def builds_pools(self) -> bool:
        """Whether the file asks for nodes of accelfleet's own making, and so for their account."""
        elsewhere = [pool.made_elsewhere for pool in self.pools.values()]
        return not (self.existing and elsewhere and all(elsewhere))

    def all_pools(self, zone: str) -> dict[str, GkePoolSpec]:
        if self.existing or SYSTEM_POOL in self.pools:
            return self.pools
        nodes = Range.model_construct(min=1, max=3)
        system = GkePoolSpec.model_construct(machine=gce.system_machine(zone), nodes=nodes)
        return {SYSTEM_POOL: system, **self.pools}

    def describe(
        self, name: str, slots: SlotPolicy, cloud: GcpSettings | None = None
    ) -> dict[str, PoolOutputs]:
        """Each pool's outputs.

        Without `cloud`, the default system pool is on the machine that most zones sell.
        """
        pools = self.all_pools(self.home_zone(cloud) if cloud else self.zone or "")
        return {key: pool.describe(key, slots) for key, pool in pools.items()}

    def problems(self) -> Iterator[Problem]:
        if self.existing:
            for key in _OF_THE_CONTROL_PLANE:
                if getattr(self, key) != GkeSpec.model_fields[key].default:
                    yield Problem((key,), f"An existing cluster keeps its own {key}. Remove this.")
        theirs = bool(self.existing)
        yield from takeover_problems(self.pools, self.kueue, existing=theirs, key="existing")
        if self.protect and self.buckets.force_destroy:
            yield Problem(
                ("buckets", "force_destroy"), "`force_destroy` contradicts `protect`. Remove one."
            )
        if self.buckets.mount and (self.existing or self.buckets.jobs):
            yield Problem(
                ("buckets", "mount"),
                "`mount` works only when accelfleet creates both the cluster and its `jobs` "
                "bucket. Remove it.",
            )
        if not (self.buckets.create or self.existing):
            message = "This is for a cluster of your own. Name one in `existing`, or remove this."
            yield Problem(("buckets", "create"), message)
        # GKE has taken the limits of the pools that another tool made.
        built = [p for p in self.all_pools("").values() if not (theirs and p.made_elsewhere)]
        nodes = sum(pool.vms().max for pool in built)
        if nodes > MAX_CLUSTER_NODES:
            yield Problem(
                ("pools",),
                f"The pools reach {nodes} nodes, and GKE allows {MAX_CLUSTER_NODES}. Make them "
                "smaller.",
            )
            return
        yield from drain_problems(self.pools)
        if not self.existing:
            yield from (problem.under("network") for problem in self.network.room_problems(nodes))
            yield from self._system_problems()
            yield from self._gb300_problems()
        yield from self._name_problems()
        yield from self._selection_problems()
        yield from self._version_problems()

    def problems_in(
        self, name: str, cloud: GcpSettings, labels: Mapping[str, str]
    ) -> Iterator[Problem]:
        yield from (problem.under("/") for problem in label_problems(labels))
        zone = self.home_zone(cloud)
        region = region_of(zone)
        theirs = self.existing and self.existing.partition("/")[2]
        if theirs and self.other_name(name) not in (None, theirs):
            message = f"The cluster is your own, and is called {theirs!r}. Remove this key."
            yield Problem(("cloud_name",), message)
        if self.cloud_name and len(name) > _MAX_PREFIX:
            yield Problem(
                (),
                f"The names of its buckets start with {name!r}, which is over {_MAX_PREFIX} "
                "characters. Shorten the fleet's name or the cluster's.",
            )
        elif not self.cloud_name and len(name) > _MAX_NAME:
            yield Problem(
                (),
                f"The cluster's name {name!r} has {len(name)} characters, and GKE takes "
                f"{_MAX_NAME}. Shorten the fleet's name or the cluster's.",
            )
        if re.search("^goog|g[o0]{2}gle", name) and self.buckets.new():
            yield Problem(
                (),
                f"Cloud Storage refuses bucket names that look like Google's, as {name!r} does. "
                "Rename the fleet or the cluster, or name your own `buckets`.",
            )
        existing = self.existing if is_known(self.existing) else None
        if existing and not re.match(f"{region}(-.)?/", existing):
            yield Problem(
                ("existing",),
                f"{self.existing} is not in {region}, the region of {zone}. "
                "Set the cluster's `zone` to a zone of its region.",
            )
        if not self.existing and re.search(r"-ai\d.$", zone):
            yield Problem(
                ("zone",) if self.zone else ("/", "gcp", "zone"),
                f"{zone} is an AI zone, which has no machines for a system pool. Name an ordinary "
                "zone here, and this one on the accelerator pools.",
            )
        for key, pool in self.pools.items():
            for own, path in pool.zone_paths(zone).items():
                if region_of(own) != region:
                    yield Problem(
                        ("pools", key, *path),
                        f"{own} is not in the cluster's region, {region}. Use a zone such as "
                        f"{zone}, or add a cluster with `zone: {own}`.",
                    )
        yield from subnet_problems(self.network.subnet, zone)
        yield from (p.under("network") for p in self.network.problems_in(cloud.project))
        for network in (self.network.vpc, self.network.subnet):
            if network and "/" in network and network.split("/")[1] != cloud.project:
                for key, pool in self.pools.items():
                    yield from network_problems(key, pool, "on a Shared VPC")
                break

    def warnings_in(
        self, name: str, cloud: GcpSettings, labels: Mapping[str, str]
    ) -> Iterator[Problem]:
        yield from super().warnings_in(name, cloud, labels)
        for key, pool in self.pools.items():
            for zone, path in pool.zone_paths(self.home_zone(cloud)).items():
                yield from zone_warnings(pool.offer(), zone, ("pools", key, *path))
            if (
                pool.auto_upgrade
                and self.auto_provisioning
                and self.auto_provisioning.holds_cluster()
            ):
                yield Problem(
                    ("pools", key, "auto_upgrade"),
                    "GKE will not upgrade this pool, because auto-provisioned accelerators hold "
                    "the whole cluster. Set `auto_upgrade: true` in `auto_provisioning` too.",
                )
            if pool.is_gb300():
                yield Problem(
                    ("pools", key),
                    "GB300 nodes work only if this cluster has Shielded Nodes off and runs "
                    "Google's asapd-lite DaemonSet. accelfleet sets up neither. See docs/gcp.md.",
                )

    def _gb300_problems(self) -> Iterator[Problem]:
        for key, pool in self.pools.items():
            if pool.is_gb300():
                yield Problem(
                    ("pools", key, pool.hardware_key()),
                    "GB300 needs a cluster with Shielded Nodes off and Google's asapd-lite "
                    "DaemonSet, which accelfleet does not build. Create that cluster yourself, "
                    "and name it in `existing`.",
                )

    def _system_problems(self) -> Iterator[Problem]:
        if not (system := self.pools.get(SYSTEM_POOL)):
            return
        machine = system.gce_machine()
        faults = {
            "can have no nodes": system.vms().min == 0,
            "has accelerators": machine.accelerator,
            "is on Arm, whose nodes GKE taints": machine.architecture == "arm64",
            "has a taint": any(taint.effect != "PreferNoSchedule" for taint in system.taints),
        }
        for fault in filter(faults.get, faults):
            yield Problem(
                ("pools", SYSTEM_POOL),
                f"DNS, Kueue and JobSet run on the system pool, but it {fault}. "
                "Change that, or give this pool another name.",
            )

    def _name_problems(self) -> Iterator[Problem]:
        named: dict[KeyPath, GkePoolSpec] = {
            ("pools", key): pool for key, pool in self.pools.items()
        }
        if faults := list(pool_rename_problems(named, system=True)):
            yield from faults
            return
        owners: dict[str, str] = {}
        for key, pool in sorted(self.all_pools("").items(), key=lambda p: bool(p[1].cloud_name)):
            if twice := pool.cloud_names and pool.repeated_name(key):
                message = f"Two of its node pools would be {twice!r}. List each once, in order."
                yield Problem(("pools", key, "cloud_names"), message)
            for name in pool.node_pools(key):
                if len(name) > _MAX_NAME:
                    fault = f"is longer than GKE's {_MAX_NAME} characters"
                elif owners.setdefault(name, key) != key:
                    fault = f"is also one of pool {owners[name]!r}"
                else:
                    continue
                path: KeyPath = ("pools", key)
                fix = "Rename this pool."
                if pool.cloud_name:
                    path, fix = (*path, "cloud_name"), "Give it another `cloud_name`."
                yield Problem(path, f"The node pool {name!r} {fault}. {fix}")
                break

    def _selection_problems(self) -> Iterator[Problem]:
        """A pool that was made elsewhere must be told from the others by its nodes' labels."""
        for key, pool in self.pools.items():
            first = pool.first_name(key)
            if pool.made_elsewhere and (label := pool.labels.get(POOL_LABEL, first)) != first:
                yield Problem(
                    ("pools", key, "labels", POOL_LABEL),
                    f"Jobs find this pool by the name {label!r}. Call it that, or add "
                    f"`renamed_from: {label}`.",
                )
            if pool.by_cloud_label and len(pool.node_pools(key)) > 1:
                wanted = pool.labels_of_gke().items()
                alike = (k for k, p in self.pools.items() if wanted <= p.labels_of_gke().items())
                if other := next((one for one in alike if one != key), None):
                    yield selection_problem(pool, f"pool {other!r}").under("pools", key)

    def _version_problems(self) -> Iterator[Problem]:
        pools = self.pools.values()
        floors = (
            ("nccl_installer", NCCL_INSTALLER, any(pool.nccl_installer for pool in pools)),
            (
                "A pool with GPUDirect or extra_networks",
                ACCELERATOR_NETWORKS,
                any(pool.has_accelerator_networks() for pool in pools),
            ),
            ("accelfleet", _OLDEST, True),
        )
        user, oldest = next((user, oldest) for user, oldest, applies in floors if applies)
        if self.version and is_older(self.version, oldest):
            yield Problem(
                ("version",), f"{user} needs GKE {oldest} or later, not {self.version}. Raise it."
            )
        for key, pool in self.pools.items():
            # The control plane may have moved on from its minimum, so a pool may be ahead of that.
            behind = self.version and pool.version and is_older(pool.version, self.version)
            if behind and (fault := skew_fault(str(pool.version), str(self.version), GKE_SKEW)):
                yield Problem(("pools", key, "version"), fault)


def network_problems(key: str, pool: GkePoolSpec, where: str) -> Iterator[Problem]:
    """The faults of a pool for a cluster on which GKE builds no accelerator networks.

    `where` says what it is.
    """
    if pool.has_accelerator_networks():
        switch_key = "extra_networks" if pool.extra_networks else "gpu_direct"
        yield Problem(
            ("pools", key, switch_key),
            f"GKE cannot build the extra networks of {pool.gce_machine().name} {where}. "
            f"Set `{switch_key}: false` on this pool, or use another cluster.",
        )


def is_older(version: str, than: str) -> bool:
    """Whether one version is older than another.

    GKE takes a partial version for the newest that starts with it.
    """
    given, oldest = ([int(n) for n in re.findall(r"\d+", each)] for each in (version, than))
    return given < oldest[: len(given)]
