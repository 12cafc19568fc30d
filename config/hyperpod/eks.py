"""A HyperPod cluster that EKS orchestrates."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Annotated, Literal

from pydantic import Field

from accelfleet.catalog import hyperpod
from accelfleet.catalog.ec2 import Ec2Type
from accelfleet.catalog.nodes import OBSERVABILITY, Deduction
from accelfleet.config.aws.filesystem import Lustre
from accelfleet.config.aws.kubernetes import KubernetesClusterSpec
from accelfleet.config.aws.settings import AwsSettings
from accelfleet.config.base import Count, Name, Overrides, Problem, api_shape
from accelfleet.config.cluster import SYSTEM_POOL, Range
from accelfleet.config.hyperpod.chart import HyperPodChart
from accelfleet.config.hyperpod.cluster import HyperPodClusterSpec
from accelfleet.config.hyperpod.pool import HyperPodPoolSpec, InstanceGroup, RestrictedPoolSpec

MOST_TIERED_STORAGE = 90


class SharedLustre(Lustre):
    """A file system that HyperPod makes for all restricted pools."""

    keep: bool = True
    """Keep it even when no restricted pool uses it."""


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
