"""SageMaker HyperPod clusters, orchestrated by EKS or by Slurm."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Annotated, Literal

from pydantic import Field

from accelfleet.catalog import hyperpod
from accelfleet.catalog.ec2 import Ec2Type
from accelfleet.catalog.nodes import OBSERVABILITY, Deduction
from accelfleet.config.aws.cluster import AwsClusterSpec
from accelfleet.config.aws.filesystem import Lustre
from accelfleet.config.aws.kubernetes import Chart, KubernetesClusterSpec
from accelfleet.config.aws.settings import AwsSettings
from accelfleet.config.base import Count, LocalPath, Name, Overrides, Problem, api_shape, shaped
from accelfleet.config.cluster import SYSTEM_POOL, Managed, Range
from accelfleet.config.hyperpod.pool import (
    HyperPodPoolSpec,
    InstanceGroup,
    RestrictedPoolSpec,
    Scripts,
    SlurmPoolSpec,
    StandardGroup,
    misleading,
)
from accelfleet.config.names import HYPERPOD_CLUSTER, NameClaim, collisions
from accelfleet.config.pending import is_known

MOST_TIERED_STORAGE = 90
_MOST_GROUPS = 100
_PINNED_COMMIT = "b01cf90676553a711ab1a8ac51422adbb09aef6b"
_STATED_BY = {
    "ClusterName": "`cloud_name`",
    "InstanceGroups": "`pools`",
    "RestrictedInstanceGroups": "`restricted_pools`",
}


class HyperPodChart(Chart):
    """HyperPod's dependencies. Default: release v3.9.0 of aws/sagemaker-hyperpod-cli."""

    SHOWN = "commit"

    git: Annotated[str, shaped(r"\w[!-~]+", "a git URL", "https://example.com/repo.git")] = (
        "https://github.com/aws/sagemaker-hyperpod-cli.git"
    )
    """The chart's repository."""
    commit: Annotated[str, shaped("[0-9a-f]{40}", "a whole commit id", "git rev-parse")] = (
        _PINNED_COMMIT
    )
    """The chart's commit."""
    folder: LocalPath | None = None
    """In place of git: a copy of the chart."""
    url: (
        Annotated[str, shaped(r"(oci|https)://\S+", "a chart's URL", "oci://host/chart:1.0")] | None
    ) = None
    """In place of git: the packaged chart, at an `oci://` or `https://` address."""
    mirror: (
        Annotated[str, shaped(r"(oci|https?)://\S+", "a Helm repository", "https://host/charts")]
        | None
    ) = None
    """A Helm repository or `oci://` registry with the chart's dependencies."""

    @property
    def is_stock(self) -> bool:
        """Whether this is the pinned chart, whose contents accelfleet knows."""
        return self.enabled and self.commit == _PINNED_COMMIT and not (self.folder or self.url)

    def installs(self, subchart: str) -> bool:
        """Whether a part of the pinned chart is installed as it comes."""
        return self.is_stock and subchart not in self.values

    def problems(self) -> Iterator[Problem]:
        given = [key for key in ("git", "commit", "folder", "url") if key in self.model_fields_set]
        if len(given) > 1 and given != ["git", "commit"]:
            yield Problem((), f"The chart has one source, not {' and '.join(given)}. Keep one.")
        if self.url and self.mirror:
            yield Problem(("mirror",), "A packaged chart holds its dependencies. Remove `mirror`.")
        if self.folder and not (self.folder / "Chart.yaml").is_file():
            yield Problem(("folder",), f"{self.folder} has no Chart.yaml. Name the chart's folder.")


class SharedLustre(Lustre):
    """A file system that HyperPod makes for all restricted pools."""

    keep: bool = True
    """Keep it even when no restricted pool uses it."""


class HyperPodClusterSpec(AwsClusterSpec, Managed):
    CLOUD_RULE = HYPERPOD_CLUSTER

    scripts: Scripts | None = None
    """Your lifecycle scripts, which each new node runs."""
    node_recovery: bool = True
    """Reboot or replace faulty nodes."""
    continuous: bool | None = None
    """Keep each node as it arrives. Default: true for a new cluster."""
    overrides: Annotated[Overrides, api_shape("cluster")] = {}
    """Merged over the CreateCluster request."""

    @property
    @abstractmethod
    def all_pools(self) -> Mapping[str, InstanceGroup]: ...

    @property
    def groups(self) -> dict[str, StandardGroup]:
        """The pools that are not restricted."""
        return {k: pool for k, pool in self.all_pools.items() if isinstance(pool, StandardGroup)}

    @property
    def group_keys(self) -> dict[str, str]:
        """Each pool's key, by the name of its instance group."""
        return {pool.group_name(key): key for key, pool in self.all_pools.items()}

    @property
    def suits_continuous(self) -> bool:
        """Whether nothing in the spec rules continuous provisioning out.

        AWS refuses a Slurm strategy or the legacy provisioning file with it, and its own Terraform
        modules never ask for it beside restricted groups.
        """
        slurm = (self.overrides.get("Orchestrator") or {}).get("Slurm") or {}
        removed = [pool.overrides.get("SlurmConfig", True) is None for pool in self.groups.values()]
        return not (
            slurm.get("SlurmConfigStrategy")
            or self.overrides.get("NodeProvisioningMode", True) is None
            or self.overrides.get("RestrictedInstanceGroups")
            or len(self.groups) < len(self.all_pools)
            or any(removed)
        )

    def warnings(self) -> Iterator[Problem]:
        yield from super().warnings()
        if self.continuous is False:
            yield Problem(
                ("continuous",),
                "Without continuous provisioning, if one pool cannot get its nodes, AWS releases "
                "the new nodes of every pool. AWS may also make a new cluster continuous whatever "
                "this key says. Remove this key: a live cluster keeps its mode.",
            )
        if "VpcConfig" in self.overrides and self.network.enabled:
            yield Problem(
                ("overrides", "VpcConfig"),
                "Each pool names its own subnet and security groups, so this does not reach new "
                "nodes. Use `network.subnets` and `network.security_groups`.",
            )
        yield from misleading(_STATED_BY, self.overrides)

    def _cloud_name_problems(self) -> Iterator[Problem]:
        """The clashes between the pools' names in HyperPod.

        A pool also takes its first name, which its Karpenter objects have.
        """
        twice = "`overrides` gives it another name. Remove that override."
        if self.cloud_name and self.overrides.get("ClusterName") not in (None, self.cloud_name):
            yield Problem(("cloud_name",), twice)
        claims = []
        for key, pool in self.all_pools.items():
            path, other = self.path_of(key), pool.overrides.get("InstanceGroupName")
            if pool.cloud_name:
                if other not in (None, pool.cloud_name):
                    yield Problem((*path, "cloud_name"), twice)
                claims.append(NameClaim(path, pool, pool.cloud_name))
                pool = pool.model_copy(update={"cloud_name": None})
            claims.append(NameClaim(path, pool, pool.first_name(key)))
        yield from collisions(claims)

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        yield from (faults := list(self._cloud_name_problems()))
        named: dict[str, str] = {}
        overridden = any("InstanceGroupName" in pool.overrides for pool in self.all_pools.values())
        for key, pool in self.all_pools.items():
            name = pool.overrides.get("InstanceGroupName", pool.group_name(key))
            taken = overridden and named.setdefault(name, key) != key and not faults
            if taken and "InstanceGroups" not in self.overrides:
                message = f"{named[name]!r} has an instance group of this name too. Rename one."
                yield Problem(self.path_of(key), message)
            subnets = [pool.subnet, *self.network.subnets]
            if pool.subnet and is_known(subnets) and pool.subnet not in self.network.subnets:
                message = f"{pool.subnet} is not in `network.subnets`. Add it to the end there."
                yield Problem((*self.path_of(key), "subnet"), message)
        if len(self.all_pools) > _MOST_GROUPS:
            message = f"HyperPod takes {_MOST_GROUPS} pools, not {len(self.all_pools)}. Split them."
            yield Problem(("pools",), message)
        needing = [name for name, pool in self.groups.items() if pool.needs_continuous]
        if self.continuous is False and needing:
            yield Problem(
                ("continuous",),
                f"Spot, min_nodes and autoscaling, as in {', '.join(needing)}, need continuous "
                "provisioning. Remove `continuous: false`.",
            )


class HyperPodSpec(HyperPodClusterSpec, KubernetesClusterSpec):
    """HyperPod with an EKS control plane, and task governance for the teams."""

    kind: Literal["hyperpod"] = "hyperpod"
    """`hyperpod`."""
    pools: dict[Name, HyperPodPoolSpec] = {}
    """The pools, by name. The default `system` pool has one ml.m5.4xlarge."""
    restricted_pools: dict[Name, RestrictedPoolSpec] = {}
    """Restricted instance groups, by name."""
    restricted_filesystem: SharedLustre | None = None
    """A file system that the restricted pools share."""
    tiered_storage: Annotated[Count, Field(ge=1, le=MOST_TIERED_STORAGE)] | None = None
    """The percentage of each node's memory for tiered checkpoints, from 20 to 90. Slots leave it
    out."""
    training_operator: bool = False
    """Install the HyperPod training operator, with cert-manager and its role."""
    observability: bool = False
    """Install the observability add-on, with a Prometheus workspace and its role, but no
    Grafana."""
    policy_overrides: Annotated[Overrides, api_shape("scheduler_policy")] = {}
    """Merged over the CreateClusterSchedulerConfig request."""
    chart: HyperPodChart = HyperPodChart.model_construct()
    """HyperPod's Helm chart. Default: release v3.9.0."""

    @property
    def all_pools(self) -> dict[str, InstanceGroup]:
        # A smaller node has addresses for 14 pods, and the controllers need more.
        system = HyperPodPoolSpec.model_construct(
            machine="ml.m5.4xlarge", nodes=Range(min=1, max=1)
        )
        return {**self._added(system), **self.pools, **self.restricted_pools}

    @property
    def autoscaled(self) -> dict[str, HyperPodPoolSpec]:
        return {name: pool for name, pool in self.pools.items() if pool.nodes.autoscaled}

    def path_of(self, pool: str) -> tuple[str, str]:
        return ("restricted_pools" if pool in self.restricted_pools else "pools", pool)

    def agents(self, machine: Ec2Type) -> list[Deduction]:
        taken = [OBSERVABILITY] if self.observability else []
        if self.tiered_storage:
            memory = machine.memory_mib * self.tiered_storage // 100
            taken.append(Deduction("Tiered checkpoints", memory_mib=memory))
        return taken

    def controllers(self) -> dict[str, int]:
        return super().controllers() | {
            "HyperPod's chart": 2 * self.chart.enabled,
            "training_operator": 4 * self.training_operator,
            "observability": 3 * self.observability,
        }

    def daemons(self) -> int:
        return super().daemons() + OBSERVABILITY.pods * self.observability

    def unsupported(self) -> Iterator[Problem]:
        """What HyperPod does not do today, and may do by the time this version is old."""
        if self.kubernetes.version and (fault := hyperpod.version_fault(self.kubernetes.version)):
            yield Problem(("kubernetes", "version"), fault)
        if (self.tiered_storage or 100) < (least := hyperpod.LEAST_TIERED_STORAGE):
            message = f"HyperPod takes {least}% or more, not {self.tiered_storage}%. Use {least}."
            yield Problem(("tiered_storage",), message)
        for name, pool in self.pools.items():
            machine = pool.hardware
            if pool.nodes.autoscaled and machine.architecture == "arm64":
                yield Problem(
                    ("pools", name, "nodes"),
                    f"HyperPod's Karpenter scales only amd64 machines, and {pool.machine} is Arm. "
                    "Set `nodes` to a fixed number, or use another machine.",
                )
            if (
                machine.accelerator
                and machine.accelerator.type == "neuron"
                and self.chart.installs("neuron-device-plugin")
                and not hyperpod.has_neuron_plugin(pool.instance_type)
            ):
                yield Problem(
                    ("pools", name, "machine"),
                    f"The Neuron plugin in HyperPod's chart does not run on {pool.machine}, so no "
                    "job could use its devices. Use another machine, or a `chart` that covers it.",
                )

    def problems_in(
        self, name: str, cloud: AwsSettings, labels: Mapping[str, str]
    ) -> Iterator[Problem]:
        yield from super().problems_in(name, cloud, labels)
        for problem in self.unsupported() if cloud.preflight == "refuse" else ():
            message = f"{problem.message} To deploy it all the same, set `aws.preflight: warn`."
            yield replace(problem, message=message)

    def warnings_in(
        self, name: str, cloud: AwsSettings, labels: Mapping[str, str]
    ) -> Iterator[Problem]:
        yield from super().warnings_in(name, cloud, labels)
        yield from self.unsupported()

    def warnings(self) -> Iterator[Problem]:
        yield from super().warnings()
        used = {p.machine: n for n, p in self.pools.items() if not p.drain and n != SYSTEM_POOL}
        for name, pool in self.pools.items():
            if pool.drain and (other := used.get(pool.machine)):
                yield Problem(
                    ("pools", name, "drain"),
                    f"Team quotas count by instance type, and {other!r} has this one too. No new "
                    f"pod starts on {name!r}, but a team's job that names it may still be admitted "
                    "and preempt another. Send new jobs to the other pool.",
                )
        if not (self.node_recovery and self.chart.installs("health-monitoring-agent")):
            return
        for name, pool in self.pools.items():
            if pool.hardware.accelerator and not hyperpod.has_health_agent(pool.instance_type):
                yield Problem(
                    ("pools", name, "machine"),
                    f"HyperPod's health agent does not run on {pool.machine}, so `node_recovery` "
                    "will not replace a node whose accelerator fails.",
                )

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        if len(self.network.security_groups) > 4 and not self.kubernetes.existing:
            message = "HyperPod takes 5 security groups, and one is the control plane's. Give 4."
            yield Problem(("network", "security_groups"), message)
        if SYSTEM_POOL in self.pools and not self.pools[SYSTEM_POOL].pool_label:
            message = "The controllers find this pool by that label. Remove this key."
            yield Problem(("pools", SYSTEM_POOL, "pool_label"), message)
        if self.autoscaled and not self.node_recovery:
            yield Problem(
                ("node_recovery",),
                f"Karpenter, which scales {', '.join(self.autoscaled)}, needs node recovery. "
                "Remove `node_recovery: false`.",
            )
        for name, pool in self.restricted_pools.items():
            if name in self.pools:
                yield Problem(self.path_of(name), f"{name!r} is in `pools` too. Rename one.")
            stated = pool.filesystem or "EnvironmentConfig" in pool.overrides
            if not (stated or self.restricted_filesystem):
                yield Problem(
                    self.path_of(name),
                    f"{name!r} needs storage. Give it a `filesystem`, or give the cluster a "
                    "`restricted_filesystem`.",
                )
        owners = {(): self.scripts} | {("pools", k): p.scripts for k, p in self.pools.items()}
        for path, scripts in owners.items():
            if scripts and scripts.on_init_complete:
                message = "`on_init_complete` works only on Slurm. Use `on_create`."
                yield Problem((*path, "scripts", "on_init_complete"), message)


class SlurmSpec(HyperPodClusterSpec):
    """HyperPod with Slurm."""

    kind: Literal["hyperpod-slurm"] = "hyperpod-slurm"
    """`hyperpod-slurm`."""
    pools: dict[Name, SlurmPoolSpec]
    """The pools, by name. One must have `role: controller`."""
    slurm_config: Literal["api", "scripts"] = "api"
    """What assigns Slurm's roles and partitions."""

    @property
    def suits_continuous(self) -> bool:
        return self.slurm_config == "api" and super().suits_continuous

    @property
    def all_pools(self) -> dict[str, SlurmPoolSpec]:
        return self.pools

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        if self.network.public_subnets:
            message = "Only an EKS control plane uses public subnets. Remove them."
            yield Problem(("network", "public_subnets"), message)
        if self.slurm_config == "api":
            yield from self._role_problems()
        elif self.filesystem:
            yield Problem(
                ("filesystem",),
                "With `slurm_config: scripts`, provisioning_parameters.json names the file system "
                "to mount. Name one of your own there, and remove this key.",
            )

    def warnings(self) -> Iterator[Problem]:
        yield from super().warnings()
        if self.slurm_config == "scripts" and not any(
            self.scripts or pool.scripts or "LifeCycleConfig" in pool.overrides
            for pool in self.pools.values()
        ):
            yield Problem(("slurm_config",), "No pool has scripts. Add `scripts`, or remove this.")

    def _role_problems(self) -> Iterator[Problem]:
        controllers = [name for name, pool in self.pools.items() if pool.role == "controller"]
        for name in controllers:
            if (count := self.pools[name].nodes.max) != 1:
                message = f"Slurm has one controller, not {count}. Use 1."
                yield Problem(("pools", name, "nodes"), message)
        configs = (pool.overrides.get("SlurmConfig") or {} for pool in self.pools.values())
        if not (controllers or any(one.get("NodeType") == "Controller" for one in configs)):
            yield Problem(
                ("pools",),
                "Slurm needs a controller. Add a pool such as "
                "`head: {machine: ml.m5.4xlarge, nodes: 1, role: controller}`.",
            )
        for name in controllers[1:]:
            message = (
                f"{controllers[0]!r} is the controller already. Give this pool `role: login` "
                "or `role: compute`."
            )
            yield Problem(("pools", name, "role"), message)
