"""A plain EKS cluster with managed node groups."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from textwrap import shorten
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, field_validator

from accelfleet.catalog import ec2
from accelfleet.catalog.ec2 import Ec2Type
from accelfleet.catalog.eks_extras import EXTRAS, ExtraName
from accelfleet.catalog.kubernetes import EKS_SKEW, skew_fault
from accelfleet.catalog.nodes import DEVICES, Deduction, NodeShape, eks_max_pods, eks_node
from accelfleet.config.aws.cluster import PolicyArn
from accelfleet.config.aws.kubernetes import Chart, KubernetesClusterSpec, KubernetesPool, Version
from accelfleet.config.aws.network import Zone
from accelfleet.config.aws.settings import MAX_LABELS, AccessRoleArn, AwsSettings, label_problems
from accelfleet.config.base import Name, Overrides, Problem
from accelfleet.config.cluster import POOL_LABEL, Range, StartingSize, Taint
from accelfleet.config.data import Json, KeyPath, at
from accelfleet.config.eks import boot
from accelfleet.config.eks import overrides as eks_overrides
from accelfleet.config.names import EKS_CLUSTER, NODE_GROUP, NameClaim, collisions
from accelfleet.config.outputs import PoolOutputs
from accelfleet.config.pending import INPUT
from accelfleet.config.slots import SlotPolicy
from accelfleet.config.takeover import Kueue, Takeable, takeover_problems

DEVICE_LABEL = "accelfleet.io/accelerator"
EFA_LABEL = "accelfleet.io/efa"
HINT_TAG = "k8s.io/cluster-autoscaler/node-template/resources/"
"""Before a resource's name, on an autoscaled group: how much of it a new node would have."""
_MOST_POLICIES = 7
"""IAM attaches 10 to a role, and every node needs 3."""
KEPT_TAGS = ("k8s.io/cluster-autoscaler/", "kubernetes.io/cluster/", "eks:")
"""The beginnings of the tags that EKS and accelfleet put on a pool."""
ChartName = Literal[
    "aws-load-balancer-controller",
    "cluster-autoscaler",
    "nvidia-device-plugin",
    "neuron-device-plugin",
    "efa-device-plugin",
]


def node_group_name(cluster: str, pool: str) -> str:
    """A name too long for EKS ends in a digest of the whole, so that two never collide."""
    name = f"{cluster}-{pool}"
    if len(name) <= 63:
        return name
    return f"{name[:54]}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


class EksPoolSpec(Takeable, KubernetesPool):
    """A managed node group. Its image, plugins, taints and interfaces follow from `machine`."""

    SHOWN = "version placement_group zones other_machines tags node_role node_policies"

    MODES = ("on-demand", "spot", "reservation", "capacity_block")
    MAX_NODES = 5000
    CLOUD_RULE = NODE_GROUP
    CLOUD_LABEL = "eks.amazonaws.com/nodegroup"
    WRITTEN_TO = (
        *Takeable.WRITTEN_TO,
        *("version", "auto_repair", "tags", "node_policies"),
        *("bootstrap", "node_config", "overrides"),
    )

    nodes: StartingSize
    """A number, or `{min, max}` to autoscale."""
    version: Version | None = None
    """Hold the pool at this Kubernetes version. Default: the control plane's."""
    efa: bool | None = None
    """Attach EFA interfaces. Default: on if the machine has EFA."""
    placement_group: str | None = None
    """The placement group that your reservation was made in."""
    auto_repair: bool | None = None
    """Let EKS reboot or replace broken nodes. Default: on for a new pool."""
    zones: list[Zone] = []
    """Several zones, in place of `zone`. `nodes` is their total."""
    other_machines: Annotated[
        list[Annotated[str, AfterValidator(lambda name: ec2.lookup(name).name)]],
        Field(max_length=19),
    ] = []
    """Other types that AWS may launch, which helps spot pools. None may be smaller."""
    disk_type: Literal["gp3", "gp2"] = "gp3"
    """The volume's type. For another, override `launchTemplate.BlockDeviceMappings`."""
    tags: dict[str, str] = {}
    """AWS tags for the pool and its nodes, laid over the fleet's `labels`."""
    node_role: AccessRoleArn | None = None
    """Your IAM role, in place of the cluster's."""
    node_policies: Annotated[list[PolicyArn], Field(max_length=_MOST_POLICIES)] = []
    """Managed policies to add to the cluster's, in the pool's own role."""
    bootstrap: list[Annotated[str, Field(min_length=1), INPUT]] = []
    """Shell commands that each node runs as root before it joins."""
    node_config: Overrides = {}
    """The `spec` of a nodeadm NodeConfig, as in `{kubelet: {config: {maxPods: 50}}}`."""
    overrides: Annotated[Overrides, AfterValidator(eks_overrides.checked)] = {}
    """Fields of EKS's CreateNodegroup. `launchTemplate` takes EC2's `RequestLaunchTemplateData`."""

    @field_validator("machine")
    @classmethod
    def _ec2_name(cls, value: str) -> str:
        return value.lower().removeprefix("ml.")

    def group_name(self, cluster: str, key: str) -> str:
        """Its name in EKS. `cluster` is the cluster's Pulumi name."""
        return self.name_in_cloud(node_group_name(cluster, self.first_name(key)))

    @property
    def _reserved_domains(self) -> tuple[str, ...]:
        return () if self.made_elsewhere else super()._reserved_domains

    def uses_efa(self, machine: Ec2Type) -> bool:
        return bool(machine.efa_cards) and self.efa is not False

    def uses_local_disks(self, machine: Ec2Type) -> bool:
        """Whether the nodes use their local disks.

        They take the volume's place for images and scratch files, so never if that is larger.
        """
        every = (machine, *map(ec2.lookup, self.other_machines))
        return min(one.nvme_gib for one in every) >= self.disk_on(machine)

    @property
    def named_zones(self) -> dict[KeyPath, str]:
        return super().named_zones | {("zones", i): zone for i, zone in enumerate(self.zones)}

    def user_data(self, *, striped: bool) -> bytes:
        return boot.user_data(self.bootstrap, self.node_config, striped=striped)

    @property
    def template_changes(self) -> Json:
        """The optional keys that shape a node, where they are given."""
        changes = {
            "other_machines": self.other_machines,
            "disk_type": self.disk_type != "gp3" and self.disk_type,
            "bootstrap": self.bootstrap,
            "node_config": self.node_config,
            "overrides": self.overrides.get(eks_overrides.TEMPLATE),
        }
        return {key: value for key, value in changes.items() if value}

    def spreads(self, machine: Ec2Type) -> bool:
        return not (self.uses_efa(machine) or self.placement_group)

    def node(self, machine: Ec2Type) -> NodeShape:
        node = eks_node(machine, efa=self.uses_efa(machine))
        limit = at(self.node_config, "kubelet.config.maxPods")
        lower = isinstance(limit, int) and limit < eks_max_pods(machine)
        return replace(node, max_pods=limit) if lower else node

    def addresses(self, machine: Ec2Type) -> int:
        """The addresses that one node takes.

        The VPC CNI takes addresses a whole interface at a time, and keeps one spare.
        """
        interfaces = -(-eks_max_pods(machine) // (machine.ipv4_per_eni - 1)) + 1
        return min(interfaces, machine.enis) * machine.ipv4_per_eni

    def node_labels(self, name: str, machine: Ec2Type) -> dict[str, str]:
        labels = super().node_labels(name, machine)
        if machine.accelerator:
            labels[DEVICE_LABEL] = machine.accelerator.type
        if labels.get(DEVICE_LABEL) == "gpu":
            # Cluster Autoscaler then waits for the GPUs to appear before it adds another node.
            labels["k8s.amazonaws.com/accelerator"] = self.machine.partition(".")[0]
        if self.uses_efa(machine):
            labels[EFA_LABEL] = "true"
        return labels

    def node_taints(self, machine: Ec2Type) -> list[Taint]:
        key = machine.accelerator and DEVICES[machine.accelerator.type]
        if not key or self.made_elsewhere or any(taint.key == key for taint in self.taints):
            return self.taints
        return [Taint(key=key, value="true"), *self.taints]

    def problems_on(self, machine: Ec2Type) -> Iterator[Problem]:
        if self.efa and not machine.efa_cards:
            yield Problem(
                ("efa",), f"{self.machine} has no EFA. Remove this key, or choose another machine."
            )
        if machine.name.startswith("mac") or machine.ipv4_per_eni < 3:
            yield Problem(("machine",), f"EKS cannot run pods on {self.machine}. Choose another.")
        sold_as = self.capacity.mode
        if not (self.capacity.reserved or self.like or sold_as in machine.usage_classes):
            yield Problem(
                ("capacity",),
                f"{self.machine} is not sold as {sold_as}. It is sold as: "
                f"{', '.join(machine.usage_classes)}.",
            )
        if tie := self._tie(machine):
            if len(self.zones) > 1:
                yield Problem(("zones",), f"{tie[0]} keeps a pool in one zone. {tie[1]} `zones`.")
            if self.other_machines:
                message = f"{tie[0]} keeps a pool to one type. {tie[1]} `other_machines`."
                yield Problem(("other_machines",), message)
        for index, other in enumerate(map(ec2.lookup, self.other_machines)):
            if fault := _unlike(machine, other):
                message = f"Jobs are sized for {self.machine}, and {other.name} has {fault}."
                yield Problem(("other_machines", index), f"{message} Give it a pool of its own.")

    def _tie(self, machine: Ec2Type) -> tuple[str, str] | None:
        """What holds the pool to one zone and one type, and the beginning of the fix."""
        if self.capacity.reserved:
            return "A reservation", "Remove"
        if self.placement_group:
            return "A placement group", "Remove it, or"
        return ("EFA", "Set `efa: false`, or remove") if self.uses_efa(machine) else None

    def _contradictions(self) -> Iterator[Problem]:
        if self.zone and self.zones:
            yield Problem(("zones",), "A pool has `zone` or `zones`, not both. Remove one.")
        for key, seen in (("zones", []), ("other_machines", [self.machine])):
            for index, item in enumerate(getattr(self, key)):
                if item in seen:
                    yield Problem((key, index), f"{item} is listed twice. Remove one.")
                seen.append(item)
        if self.node_role and self.node_policies:
            message = f"accelfleet does not edit {self.node_role}. Attach the policies yourself."
            yield Problem(("node_policies",), message)
        if self.overrides.get("nodeRepairConfig") and not self.auto_repair:
            message = "These settings are for a pool that EKS repairs. Add `auto_repair: true`."
            yield Problem(("overrides", "nodeRepairConfig"), message)

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        yield from self._contradictions()
        yield from boot.problems(self.bootstrap, self.node_config)
        for problem in label_problems(self.tags):
            yield Problem(("tags", *problem.path[2:]), problem.message.replace(" labels", " tags"))
        for key in (key for key in self.tags if key.startswith(KEPT_TAGS)):
            yield Problem(("tags", key), f"EKS and accelfleet set tags such as {key!r}. Remove it.")
        if self.placement_group and self.capacity.capacity_block:
            message = f"Capacity Blocks take no placement group. Remove {self.placement_group}."
            yield Problem(("placement_group",), message)
        keys: dict[KeyPath, str] = {("labels", key): key for key in self.labels}
        keys |= {("taints", index): taint.key for index, taint in enumerate(self.taints)}
        for path, key in keys.items():
            if len(key) > 63:
                yield Problem(path, f"EKS refuses {key!r}. Use a key of up to 63 characters.")

    def describe(
        self, cluster: str, name: str, machine: Ec2Type, slots: SlotPolicy | None
    ) -> PoolOutputs:
        outputs = super().describe(cluster, name, machine, slots)
        group = self.group_name(cluster, name)
        own: Json = {"names": [group], "managed": None if self.managed else False}
        if self.by_cloud_label:
            own["node_selector"] = {self.CLOUD_LABEL: group}
        elif self.made_elsewhere:
            own["node_selector"] = {POOL_LABEL: self.labels[POOL_LABEL]}
        return outputs.model_copy(update=own)


def _unlike(machine: Ec2Type, other: Ec2Type) -> str | None:
    """Why a job that fits `machine` might not run on `other`."""
    faults = {
        "another kind of processor": other.architecture != machine.architecture,
        "other accelerators": (other.accelerator, other.gpu_fraction)
        != (machine.accelerator, machine.gpu_fraction),
        "fewer vCPUs": other.vcpus < machine.vcpus,
        "less memory": other.memory_mib < machine.memory_mib,
    }
    return next((fault for fault, applies in faults.items() if applies), None)


class EksSpec(KubernetesClusterSpec):
    """EKS with managed node groups, and Kueue for the teams."""

    CLOUD_RULE = EKS_CLUSTER

    kind: Literal["eks"] = "eks"
    """`eks`."""
    pools: dict[Name, EksPoolSpec] = {}
    """The pools, by name. The default `system` pool has two m6i.large nodes."""
    charts: dict[ChartName, Chart] = {}
    """Changes to accelfleet's Helm charts, by name."""
    jobset: bool = False
    """Install JobSet if it is missing."""
    install: list[ExtraName] = []
    """Drivers and controllers."""
    kueue: Kueue = "install"
    """`existing` uses the cluster's own Kueue."""

    @property
    def all_pools(self) -> dict[str, EksPoolSpec]:
        system = EksPoolSpec.model_construct(machine="m6i.large", nodes=Range(min=2, max=2))
        return {**self._added(system), **self.pools}

    @property
    def runs_autoscaler(self) -> bool:
        wanted = self.charts.get("cluster-autoscaler", Chart()).enabled
        ours = (pool for pool in self.pools.values() if not pool.made_elsewhere)
        return wanted and any(pool.nodes.autoscaled for pool in ours)

    def plane_name(self, name: str) -> str:
        return self.kubernetes.existing or self.name_in_cloud(name)

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        theirs = bool(self.kubernetes.existing)
        yield from takeover_problems(
            self.pools, self.kueue, existing=theirs, key="kubernetes.existing"
        )

    def problems_in(
        self, name: str, cloud: AwsSettings, labels: Mapping[str, str]
    ) -> Iterator[Problem]:
        yield from super().problems_in(name, cloud, labels)
        if self.other_name(name) not in (None, plane := self.plane_name(name)):
            message = f"The cluster is your own, and is called {plane!r}. Remove this key."
            yield Problem(("cloud_name",), message)
        pools = self.all_pools.items()
        yield from collisions([NameClaim(("pools", k), v, v.group_name(name, k)) for k, v in pools])
        for key, pool in self.pools.items():
            yield from (one.under("pools", key) for one in self._pool_problems(pool, labels))
        if self.kubernetes.version:
            yield from self.release_problems(self.kubernetes.version)
            yield from self.skew_problems(self.kubernetes.version)

    def skew_problems(self, plane: str) -> Iterator[Problem]:
        for key, pool in self.pools.items():
            if pool.version and (fault := skew_fault(pool.version, plane, EKS_SKEW)):
                yield Problem(("pools", key, "version"), fault)

    def _pool_problems(self, pool: EksPoolSpec, labels: Mapping[str, str]) -> Iterator[Problem]:
        if len(pool.tags) <= MAX_LABELS < (count := len({*labels, *pool.tags})) and pool.tags:
            message = f"With the fleet's labels, the pool has {count} tags. Keep {MAX_LABELS}."
            yield Problem(("tags",), message)
        if (count := len({*self.node_policies, *pool.node_policies})) > _MOST_POLICIES:
            message = f"With the cluster's, the role has {count} policies. Keep {_MOST_POLICIES}."
            yield Problem(("node_policies",), message)

    def release_problems(self, version: str) -> Iterator[Problem]:
        """Pinned images that do not suit a control plane of ours at this version."""
        for key, pool in self.pools.items():
            release = eks_overrides.release(pool.overrides)
            own = pool.version or (None if self.kubernetes.existing else version)
            if release and own and not release.startswith(f"{own}."):
                message = f"{release} is not for Kubernetes {own}. Pin a release that is."
                yield Problem(("pools", key, "overrides", "releaseVersion"), message)

    def warnings(self) -> Iterator[Problem]:
        """The cluster's warnings.

        With no stated version, only a deployment knows which one the cluster has.
        """
        yield from super().warnings()
        theirs = [key for key, pool in self.pools.items() if pool.made_elsewhere]
        if theirs and self.new_filesystem:
            yield Problem(
                ("filesystem",),
                "A new file system lets in only the nodes that accelfleet makes. To mount it on "
                f"{shorten(', '.join(theirs), 80, placeholder=' and others')}, open its security "
                "group to theirs.",
            )
        if not self.kubernetes.version:
            yield from self.release_problems(self.kubernetes.first_version)

    def agents(self, machine: Ec2Type) -> list[Deduction]:
        return self._agents

    @property
    def _agents(self) -> list[Deduction]:
        """What `install` takes from each node."""
        return [one.daemons for name, one in EXTRAS.items() if name in self.install and one.daemons]

    def daemons(self) -> int:
        return super().daemons() + sum(agent.pods for agent in self._agents)

    def controllers(self) -> dict[str, int]:
        return super().controllers() | {
            "autoscaling": int(self.runs_autoscaler),
            "jobset": int(self.jobset),
            **{str(name): EXTRAS[name].controllers for name in self.install},
        }
