"""What EKS and EKS-orchestrated HyperPod have in common: the control plane and what runs on it."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from ipaddress import IPv4Network
from typing import Annotated, Literal, TypeVar

from pydantic import Field

from accelfleet.catalog.ec2 import Ec2Type
from accelfleet.catalog.kubernetes import support_notice
from accelfleet.catalog.nodes import Deduction
from accelfleet.config.aws.cluster import AwsClusterSpec, AwsPool
from accelfleet.config.aws.network import Cidr, is_private, private_range, suits_control_plane
from accelfleet.config.aws.settings import AccessRoleArn, AwsSettings, access_entry_fault
from accelfleet.config.base import Overrides, Problem, Spec, shaped
from accelfleet.config.cluster import (
    HEALTH_LABEL,
    POOL_LABEL,
    SYSTEM_POOL,
    PoolSpec,
    Taint,
    drain_problems,
    slots_of,
)
from accelfleet.config.outputs import PoolOutputs
from accelfleet.config.pending import INPUT, is_known
from accelfleet.config.slots import SlotPolicy
from accelfleet.config.teams import TeamSpec

AddOnName = Literal[
    "vpc-cni",
    "kube-proxy",
    "coredns",
    "eks-pod-identity-agent",
    "eks-node-monitoring-agent",
    "aws-fsx-csi-driver",
    "aws-ebs-csi-driver",
    "aws-efs-csi-driver",
    "amazon-cloudwatch-observability",
    "cert-manager",
    "amazon-sagemaker-hyperpod-training-operator",
    "amazon-sagemaker-hyperpod-observability",
]
_RESERVED_DOMAINS = (
    ".kubernetes.io",
    ".k8s.io",
    ".eks.amazonaws.com",
    ".sagemaker.amazonaws.com",
    ".accelfleet.io",
)
LogType = Literal["api", "audit", "authenticator", "controllerManager", "scheduler"]
Version = Annotated[str, shaped(r"1\.[3-9]\d", "Kubernetes 1.30 or later", "1.35")]
DEFAULT_VERSION = "1.35"
"""Of a new cluster. Raising it moves no cluster that runs."""
_MOST_LABELS = 45
P = TypeVar("P")
INSTANCE_TYPE_LABEL = "node.kubernetes.io/instance-type"


class ControlPlaneSpec(Spec):
    """A new EKS control plane, or an existing one. A destroy never deletes yours."""

    SHOWN = "existing version api_cidrs service_cidr admins viewers logs addons"

    existing: (
        Annotated[str, shaped(r"[0-9A-Za-z][\w-]{0,99}", "an EKS cluster's name", "prod"), INPUT]
        | None
    ) = None
    """Your EKS cluster's name, in place of a new one. It needs `network.subnets`."""
    version: Version | None = None
    """Default: 1.35 for a new cluster. Others keep their own."""
    api_cidrs: Annotated[list[Cidr], Field(max_length=40)] | None = None
    """Who may reach the API from the internet. `[]` is nobody. Default: any address."""
    service_cidr: Annotated[Cidr, private_range(12, 24)] | None = None
    """Addresses for Services. Default: EKS's choice."""
    admins: list[AccessRoleArn] = []
    """IAM roles that administer the cluster. Leave out its creator, which already does."""
    viewers: list[AccessRoleArn] = []
    """IAM roles that may only read, as for a preview in CI."""
    logs: list[LogType] = ["audit", "authenticator"]
    """The control plane's logs to keep in CloudWatch."""
    oidc: bool = False
    """Let service accounts assume IAM roles through IRSA."""
    addons: dict[
        AddOnName,
        Annotated[str, shaped(r"v\d[\w.-]+", "an add-on's version", "v1.20.4-eksbuild.2")],
    ] = {}
    """Versions of add-ons. Default: EKS's choice."""

    @property
    def first_version(self) -> str:
        """The version of a cluster that is made from this spec."""
        return self.version or DEFAULT_VERSION

    def target(self, running: str | None) -> str:
        """The version that the cluster has after an update, given the one that it runs."""
        return self.version or running or DEFAULT_VERSION

    def warnings(self) -> Iterator[Problem]:
        if self.version and (notice := support_notice(self.version)):
            yield Problem(("version",), notice)

    def problems(self) -> Iterator[Problem]:
        for index, role in enumerate(self.viewers):
            if role in self.admins:
                message = f"{role} is in `admins` too, so it could write. Remove it from one."
                yield Problem(("viewers", index), message)
            elif role in self.viewers[:index]:
                yield Problem(("viewers", index), f"{role} is listed twice. Remove one.")
        if self.existing:
            theirs = {"version", "api_cidrs", "service_cidr", "oidc", "logs"}
            for key in sorted(self.model_fields_set & theirs):
                yield Problem((key,), f"accelfleet does not edit {self.existing}. Remove {key}.")
        for index, cidr in enumerate(self.api_cidrs or []):
            if is_private(cidr):
                message = f"{cidr} is private, and EKS takes public ranges. Give your public one."
                yield Problem(("api_cidrs", index), message)


class Chart(Spec):
    """Changes to a Helm chart that accelfleet installs."""

    enabled: bool = True
    """Install the chart."""
    values: Overrides = {}
    """Merged over the values that accelfleet sets."""


class KubernetesPool(PoolSpec, AwsPool):
    def node_labels(self, name: str, machine: Ec2Type) -> dict[str, str]:
        return {**self.labels, POOL_LABEL: self.first_name(name)}

    def node_taints(self, machine: Ec2Type) -> list[Taint]:
        return self.taints

    @property
    def of_one_type(self) -> bool:
        """Whether every node is sure to be a `machine`."""
        return True

    @property
    def _reserved_domains(self) -> tuple[str, ...]:
        """Those that the pool's `labels` may not use."""
        return _RESERVED_DOMAINS

    def node_selector(self, name: str) -> dict[str, str]:
        """What puts a job on this pool.

        Task governance has a flavor for each instance type, and Kueue picks one only by the labels
        that flavors have. HyperPod marks a node's health once it runs, so Karpenter may not know
        that a new one would match.
        """
        selector = {POOL_LABEL: self.first_name(name)}
        if self.machine.startswith("ml."):
            selector |= {INSTANCE_TYPE_LABEL: self.machine} if self.of_one_type else {}
            selector |= {} if self.nodes.autoscaled else {HEALTH_LABEL: "Schedulable"}
        return selector

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        for key, value in self.labels.items():
            if not value:
                yield Problem(
                    ("labels", key), f"AWS refuses the empty label {key!r}. Give it a value."
                )
            if f".{key.rpartition('/')[0]}".endswith(self._reserved_domains):
                message = f"The domain of {key!r} is reserved. Use a domain of your own, or none."
                yield Problem(("labels", key), message)
        for key, items in (("labels", self.labels), ("taints", self.taints)):
            if len(items) > _MOST_LABELS:
                message = f"A pool takes {_MOST_LABELS} {key}, not {len(items)}. Remove some."
                yield Problem((key,), message)
        seen = [(taint.key, taint.effect) for taint in self.taints[:_MOST_LABELS]]
        for index, (key, effect) in enumerate(seen):
            if seen.index((key, effect)) < index:
                yield Problem(("taints", index), f"{key}:{effect} is listed twice. Remove one.")

    def describe(
        self, cluster: str, name: str, machine: Ec2Type, slots: SlotPolicy | None
    ) -> PoolOutputs:
        outputs = super().describe(cluster, name, machine, slots and slots.overlaid(self.slots))
        tolerations = [taint.toleration() for taint in self.node_taints(machine)]
        return outputs.model_copy(
            update={
                "node_selector": self.node_selector(name),
                "tolerations": tolerations,
                "drain": self.drain or None,
            }
        )


class KubernetesClusterSpec(AwsClusterSpec):
    kubernetes: ControlPlaneSpec = ControlPlaneSpec.model_construct()
    """The EKS control plane."""
    system_pool: bool = True
    """Add a `system` pool if you declare none. If false, the controllers use your other nodes."""

    def _added(self, system: P) -> dict[str, P]:
        return {SYSTEM_POOL: system} if self.system_pool else {}

    @property
    def hosts(self) -> dict[str, KubernetesPool]:
        """The pools that the controllers count on. Your own cluster has other nodes for them."""
        pools = {k: v for k, v in self.all_pools.items() if isinstance(v, KubernetesPool)}
        if self.system_pool or self.kubernetes.existing:
            return {key: pool for key, pool in pools.items() if key == SYSTEM_POOL}
        usable = {
            key: pool
            for key, pool in pools.items()
            if pool.nodes.first
            and not pool.drain
            and all(taint.effect == "PreferNoSchedule" for taint in pool.taints)
        }
        return {k: pool for k, pool in usable.items() if not pool.hardware.accelerator} or usable

    @property
    def tolerations(self) -> list[dict[str, str]]:
        """What lets the controllers onto `hosts`."""
        taints = (t for pool in self.hosts.values() for t in pool.node_taints(pool.hardware))
        return list({t.key: t.toleration() for t in taints if t.effect == "NoSchedule"}.values())

    def plane_name(self, name: str) -> str:
        """The control plane's name in EKS. `name` is the cluster's Pulumi name."""
        return self.kubernetes.existing or name

    def agents(self, machine: Ec2Type) -> list[Deduction]:
        """What the cluster's own switches take from each node of this machine."""
        return []

    def describe(
        self, name: str, slots: SlotPolicy, machines: Mapping[str, Ec2Type] | None = None
    ) -> dict[str, PoolOutputs]:
        pools = super().describe(name, slots, machines)
        for key, pool in self.all_pools.items():
            machine = machines[key] if machines else pool.hardware
            if isinstance(pool, KubernetesPool) and (agents := self.agents(machine)):
                node = pool.node(machine)
                node = replace(node, deductions=(*node.deductions, *agents))
                cut = slots_of(key, slots.overlaid(pool.slots), node)
                pools[key] = pools[key].model_copy(update={"slots": cut})
        return pools

    def controllers(self) -> dict[str, int]:
        """The pods that run on `system`, by what brings them. The teams' Kueue is not counted."""
        return {
            "DNS": 0 if self.kubernetes.existing else 2,
            "filesystem": 2 if self.filesystem else 0,
        }

    def daemons(self) -> int:
        """The pods on every node: the CNI, kube-proxy, pod identity and FSx's driver."""
        return 3 + bool(self.filesystem)

    def pod_room(self, pool: AwsPool, more_daemons: int = 0) -> int:
        """The pods that a pool at its smallest holds beside its DaemonSets."""
        each = (pool.node(pool.hardware).max_pods or 0) - self.daemons() - more_daemons
        return (pool.nodes.min or min(pool.nodes.first, 1)) * max(each, 0)

    def system_problems(self, *, kueue: bool = False, more_daemons: int = 0) -> Iterator[Problem]:
        """Whether `hosts` are too small for the controllers."""
        hosts = self.hosts
        pods = {cause: n for cause, n in (self.controllers() | {"teams": int(kueue)}).items() if n}
        room = sum(self.pod_room(pool, more_daemons) for pool in hosts.values())
        if not hosts or room >= sum(pods.values()):
            return
        causes = ", ".join(f"{n} for {cause}" for cause, n in pods.items())
        if not (system := hosts.get(SYSTEM_POOL)):
            yield Problem(
                ("system_pool",),
                f"The controllers need {sum(pods.values())} pods ({causes}), and there is room "
                f"for {room} on {', '.join(hosts)}. Add nodes, or remove `system_pool: false`.",
            )
        else:
            yield Problem(
                ("pools", SYSTEM_POOL),
                f"{SYSTEM_POOL!r} must run {sum(pods.values())} pods ({causes}), and "
                f"{system.nodes.min} x {system.machine} has room for {room}. Give it more nodes or "
                "a larger machine, or remove it to get the default.",
            )

    def _controllers_fit_somewhere(self) -> bool:
        """Whether some pool can run the controllers.

        If so, the cluster may be running, and only a deployment can tell whether it is new.
        """
        room = sum(
            self.pod_room(pool)
            for pool in self.all_pools.values()
            if isinstance(pool, KubernetesPool) and not pool.node_taints(pool.hardware)
        )
        return bool(self.kubernetes.existing) or room >= sum(self.controllers().values())

    def _network_problems(self) -> Iterator[Problem]:
        network, existing = self.network, self.kubernetes.existing
        if not network.enabled:
            yield Problem(("network", "enabled"), "EKS needs a VPC. Remove this key.")
        elif existing and network.is_new:
            yield Problem(
                ("kubernetes", "existing"),
                f"Nodes must be in the VPC of {existing}. Add `network: {{subnets: [ID]}}`.",
            )
        elif existing and network.public_subnets:
            message = (
                f"accelfleet does not edit {existing}, which already has subnets. Remove these."
            )
            yield Problem(("network", "public_subnets"), message)
        elif not existing and len(network.subnets) == 1 and is_known(network.subnets):
            yield Problem(("network", "subnets"), "EKS needs subnets in two zones. Add another.")
        elif network.zones and sum(map(suits_control_plane, network.zones)) < 2:
            message = "EKS needs two zones that can hold its control plane. Add another."
            yield Problem(("network", "zones"), message)

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        if self.node_role and (fault := access_entry_fault(self.node_role)):
            yield Problem(("node_role",), fault)
        yield from self._network_problems()
        services = self.kubernetes.service_cidr
        if services and self.network.is_new and self.network.range.overlaps(IPv4Network(services)):
            yield Problem(
                ("kubernetes", "service_cidr"),
                f"{services} overlaps the VPC's {self.network.range}. Move one of them.",
            )
        yield from drain_problems(
            {k: v for k, v in self.all_pools.items() if isinstance(v, KubernetesPool)}
        )
        system = self.all_pools.get(SYSTEM_POOL)
        if not self.system_pool:
            yield from self._hostless_problems()
        elif not isinstance(system, KubernetesPool):
            yield Problem(self.path_of(SYSTEM_POOL), f"{SYSTEM_POOL!r} is taken. Rename the pool.")
        elif not system.nodes.min or system.node_taints(system.hardware):
            yield Problem(
                ("pools", SYSTEM_POOL),
                f"{SYSTEM_POOL!r} runs DNS and the controllers, so it needs a node at all times, "
                "with no taint. Give it a CPU machine and a minimum of 1, or rename the pool.",
            )
        elif not self._controllers_fit_somewhere():
            yield from self.system_problems()

    def _hostless_problems(self) -> Iterator[Problem]:
        if SYSTEM_POOL in self.all_pools:
            message = f"A pool is called {SYSTEM_POOL!r}. Rename it, or remove this key."
            yield Problem(("system_pool",), message)
        elif not self.all_pools:
            yield Problem(("system_pool",), "The cluster would have no pool. Add one to `pools`.")
        elif not (self.hosts or self.kubernetes.existing):
            yield Problem(
                ("system_pool",),
                "DNS and the controllers need a pool that starts with a node, has no `taints` and "
                "does not drain. Add one, or remove `system_pool: false`.",
            )

    def warnings(self) -> Iterator[Problem]:
        yield from super().warnings()
        yield from self.system_problems()
        shared = [key for key, pool in self.hosts.items() if pool.hardware.accelerator]
        if shared and not self.system_pool:
            yield Problem(
                ("system_pool",),
                f"DNS and the controllers will run on {', '.join(shared)}. A job that asks for all "
                "of a node's CPU does not fit beside them, and their node is never scaled away. "
                "To avoid that, remove `system_pool: false`.",
            )

    def problems_in(
        self, name: str, cloud: AwsSettings, labels: Mapping[str, str]
    ) -> Iterator[Problem]:
        yield from super().problems_in(name, cloud, labels)
        if cloud.role_arn and (fault := access_entry_fault(cloud.role_arn)):
            yield Problem(("/", "aws", "role_arn"), fault)
        for key in ("admins", "viewers"):
            if cloud.role_arn in getattr(self.kubernetes, key):
                yield Problem(("kubernetes", key), _deploys(cloud))

    def team_role_problems(
        self, cloud: AwsSettings, teams: Mapping[str, TeamSpec]
    ) -> Iterator[Problem]:
        """The faults in the teams' roles.

        A role has one access entry. An administrator may be in teams, and one in several.
        """
        for team, spec in teams.items():
            for index, role in enumerate(spec.access.iam_roles):
                path = ("/", "teams", team, "access", "iam_roles", index)
                if role == cloud.role_arn:
                    yield Problem(path, _deploys(cloud))
                elif role in self.kubernetes.viewers:
                    yield Problem(
                        path,
                        f"{role} is in `kubernetes.viewers` too, and a team's role can write and "
                        "read its Secrets. Remove it from one.",
                    )


def _deploys(cloud: AwsSettings) -> str:
    return (
        f"{cloud.role_arn} deploys the cluster, and EKS refuses a second entry for it. "
        "Remove it from this list."
    )
