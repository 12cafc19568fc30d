"""HyperPod's instance groups: on EKS, restricted, and on Slurm."""

import os
import re
from collections.abc import Container, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Annotated, ClassVar, Literal

from pydantic import AfterValidator, Field, WithJsonSchema, field_validator

from accelfleet.catalog import ec2
from accelfleet.catalog.ec2 import Ec2Type
from accelfleet.catalog.machine import nearest
from accelfleet.catalog.nodes import DEVICES, NodeShape, hyperpod_node, slurm_node
from accelfleet.config.aws.cluster import AwsPool
from accelfleet.config.aws.filesystem import Lustre
from accelfleet.config.aws.kubernetes import KubernetesPool
from accelfleet.config.aws.network import SubnetId
from accelfleet.config.base import (
    Count,
    LocalPath,
    Name,
    Overrides,
    Problem,
    Spec,
    api_shape,
    shaped,
)
from accelfleet.config.cluster import GROUP_LABEL, POOL_LABEL, Size
from accelfleet.config.data import Json
from accelfleet.config.names import INSTANCE_GROUP
from accelfleet.config.outputs import PoolOutputs
from accelfleet.config.pending import INPUT
from accelfleet.config.slots import SlotPolicy

_MOST_SCRIPT_FILES, _MOST_SCRIPT_BYTES = 500, 10 * 2**20
S3Uri = Annotated[
    str,
    shaped(r"(s3|https)://[\w.-]+(/[^*?$\n]*)?", "a folder in S3", "s3://sagemaker-scripts/base"),
    INPUT,
]
ExtraVolume = Annotated[Count, Field(le=16384)] | None
_STATED_BY = {
    "InstanceGroupName": "`cloud_name`",
    "InstanceCount": "`nodes`",
    "InstanceType": "`machine`",
}


def misleading(stated_by: Mapping[str, str], overridden: Container[str]) -> Iterator[Problem]:
    """Warnings of the overridden fields that a key states too. `stated_by` has each one's key."""
    for field, key in stated_by.items():
        if field in overridden:
            message = f"Quotas, slots and outputs follow {key}, and not this override. Use {key}."
            yield Problem(("overrides", field), message)


def _visible_files(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith((".", "__pycache__"))]
        paths = (Path(parent, name) for name in names if not name.startswith("."))
        yield from filter(Path.is_file, paths)


class Scripts(Spec):
    """Your lifecycle scripts, in a local folder or in S3. Each new node runs them."""

    SHOWN = "s3 on_create on_init_complete"

    folder: LocalPath | None = None
    """A folder to upload whenever it changes, without its hidden files."""
    s3: S3Uri | None = None
    """Instead of `folder`, as in `s3://my-bucket/base`. A role that accelfleet creates may read
    it."""
    on_create: str | None = None
    """The set-up script."""
    on_init_complete: str | None = None
    """On Slurm, in place of `on_create`: a script to run after the image's own set-up."""

    @property
    def entry(self) -> tuple[str, str]:
        """The API's name for the hook, and its script."""
        if self.on_init_complete:
            return "OnInitComplete", self.on_init_complete
        return "OnCreate", self.on_create or "on_create.sh"

    def local_files(self) -> list[str]:
        """The files of the folder.

        It stops one past the limit, in case the folder is a whole disk.
        """
        if not self.folder:
            return []
        found = islice(_visible_files(self.folder), _MOST_SCRIPT_FILES + 1)
        return sorted(path.relative_to(self.folder).as_posix() for path in found)

    def problems(self) -> Iterator[Problem]:
        if self.on_create and self.on_init_complete:
            yield Problem(
                ("on_init_complete",),
                "HyperPod runs either `on_init_complete` or `on_create`. Keep one.",
            )
        if bool(self.folder) == bool(self.s3):
            yield Problem((), "Scripts are in a local `folder` or in `s3`. Give one of the two.")
        if not self.folder:
            return
        if not self.folder.is_dir():
            yield Problem(("folder",), f"{self.folder} is not a folder. Name the scripts' folder.")
            return
        files, script = self.local_files(), self.entry[1]
        size = sum((self.folder / file).stat().st_size for file in files)
        if len(files) > _MOST_SCRIPT_FILES or size > _MOST_SCRIPT_BYTES:
            yield Problem(
                ("folder",),
                f"{self.folder} holds over {_MOST_SCRIPT_FILES} files or 10 MiB. Keep the scripts "
                "in a folder of their own, and let them download the rest.",
            )
        elif script not in files:
            yield Problem(("folder",), f"{self.folder} has no {script!r}. {nearest(script, files)}")
        elif re.match(rb"#!.*\r\n", (self.folder / script).read_bytes()):
            message = f"{script} has Windows line endings, which nodes cannot run. Save it with LF."
            yield Problem(("folder",), message)


class InstanceGroup(AwsPool):
    SHOWN = "subnet"

    MODES: ClassVar[tuple[str, ...]] = ("on-demand", "spot", "training_plan")
    MAX_NODES = 6758
    CLOUD_RULE = INSTANCE_GROUP
    OVERRIDDEN_BY: ClassVar = {
        **dict.fromkeys(("zone", "subnet"), "OverrideVpcConfig"),
        "machine": "InstanceType InstanceRequirements",
        "nodes": "InstanceCount",
        "min_nodes": "MinInstanceCount",
        "capacity": "CapacityRequirements TrainingPlanArn",
    }

    subnet: SubnetId | None = None
    """Instead of `zone`, one of `network.subnets`."""
    disk_gib: ExtraVolume = None
    """The extra volume, or 0 for none. Default: 500 with accelerators, otherwise 100."""
    threads_per_core: Annotated[Count, Field(ge=1, le=2)] | None = None
    """1 turns hyperthreading off. Default: the hardware's."""
    health_checks: Annotated[
        list[Literal["InstanceStress", "InstanceConnectivity", "MultiNodeTrainingValidation"]],
        AfterValidator(lambda checks: sorted(set(checks))),
    ] = []
    """Deep checks of each new accelerator node, which take an hour or more."""
    overrides: Overrides = {}
    """Merged over the pool's entry in CreateCluster."""

    @field_validator("machine")
    @classmethod
    def _sagemaker_name(cls, value: str) -> str:
        return f"ml.{value.lower().removeprefix('ml.')}"

    def group_name(self, key: str) -> str:
        """Its name in HyperPod, before any `overrides`."""
        return self.name_in_cloud(self.first_name(key))

    def no_nodes(self) -> Json:
        rest = {k: v for k, v in self.overrides.items() if not k.endswith("InstanceCount")}
        return super().no_nodes() | {"overrides": rest}

    def disk_on(self, machine: Ec2Type) -> int:
        return super().disk_on(machine) if self.disk_gib is None else self.disk_gib

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        if self.subnet and self.zone:
            yield Problem(("zone",), "The pool's `subnet` decides its zone. Remove one of them.")

    def node(self, machine: Ec2Type) -> NodeShape:
        return hyperpod_node(machine, threads_per_core=self.threads_per_core)

    def addresses(self, machine: Ec2Type) -> int:
        """One interface's worth for pods, and one for each further card: 81 on a P5."""
        return machine.ipv4_per_eni + max(len(machine.efa_cards) - 1, 0)

    def warnings(self) -> Iterator[Problem]:
        yield from super().warnings()
        given = [field for field, value in self.overrides.items() if value is not None]
        yield from misleading(_STATED_BY, given)

    def problems_on(self, machine: Ec2Type) -> Iterator[Problem]:
        if not self.like and self.machine not in ec2.hyperpod_types():
            yield Problem(
                ("machine",),
                f"HyperPod does not offer {self.machine!r}. "
                f"{nearest(self.machine, ec2.hyperpod_types())} "
                f"If it has been added since this version, add `like: {machine.name}`.",
            )
        if (self.threads_per_core or 1) > machine.threads_per_core:
            message = f"{self.machine} has one thread for each core, not 2. Remove this key."
            yield Problem(("threads_per_core",), message)
        if self.health_checks and not machine.accelerator:
            message = (
                f"Deep health checks test accelerators, and {self.machine} has none. Remove them."
            )
            yield Problem(("health_checks",), message)


class StandardGroup(InstanceGroup):
    min_nodes: Count | None = None
    """The fewest nodes to accept."""
    scripts: Scripts | None = None
    """Lifecycle scripts, in place of the cluster's."""
    overrides: Annotated[Overrides, api_shape("instance_group")] = {}
    """Merged over the pool's entry in CreateCluster's `InstanceGroups`."""

    def no_nodes(self) -> Json:
        return super().no_nodes() | {"min_nodes": None}

    @property
    def needs_continuous(self) -> bool:
        flexible = self.overrides.get("InstanceRequirements")
        return bool(self.capacity.spot or self.nodes.autoscaled or self.min_nodes or flexible)

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        if self.min_nodes and self.min_nodes > self.nodes.min:
            message = f"{self.min_nodes} is more than the pool's {self.nodes.min} nodes. Lower it."
            yield Problem(("min_nodes",), message)


class HyperPodPoolSpec(KubernetesPool, StandardGroup):
    """An instance group on EKS. With `{min: 0, max}`, Karpenter scales it."""

    MODES = InstanceGroup.MODES

    disk_gib: ExtraVolume = None  # Else KubernetesPool's would come first.
    """The extra volume, or 0 for none. Default: 500 with accelerators, otherwise 100."""
    pool_label: bool = True
    """Label the nodes with `accelfleet.io/pool`. If false, jobs select them by HyperPod's own
    label."""

    def node_labels(self, name: str, machine: Ec2Type) -> dict[str, str]:
        return super().node_labels(name, machine) if self.pool_label else dict(self.labels)

    def node_selector(self, name: str) -> dict[str, str]:
        selector = super().node_selector(name)
        if not self.pool_label:
            del selector[POOL_LABEL]
            selector[GROUP_LABEL] = self.group_name(name)
        return selector

    @property
    def of_one_type(self) -> bool:
        return not self.overrides.keys() & {"InstanceType", "InstanceRequirements"}

    def problems_on(self, machine: Ec2Type) -> Iterator[Problem]:
        yield from super().problems_on(machine)
        if machine.accelerator and machine.accelerator.type == "neuron":
            for index, taint in enumerate(self.taints):
                tolerated = (taint.key, taint.effect) == (DEVICES["neuron"], "NoSchedule")
                if not tolerated and taint.effect != "PreferNoSchedule":
                    yield Problem(
                        ("taints", index),
                        f"{taint.key!r} would keep HyperPod's Neuron plugin off the nodes. "
                        f"Use the taint {DEVICES['neuron']}:NoSchedule.",
                    )

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        if self.taints and self.health_checks:
            yield Problem(("taints",), "Deep health checks cannot run on tainted nodes. Keep one.")
        if not self.nodes.autoscaled:
            return
        if not self.pool_label:
            message = "Karpenter finds a job's pool by that label. Remove this key."
            yield Problem(("pool_label",), message)
        if self.nodes.min:
            yield Problem(
                ("nodes", "min"),
                f"HyperPod's Karpenter scales to zero, and keeps no minimum of {self.nodes.min}. "
                "Use 0, and a second pool of fixed size for the nodes that must stay.",
            )
        if self.health_checks or self.capacity.training_plan:
            key = "health_checks" if self.health_checks else "capacity"
            what = "deep health checks" if self.health_checks else "a training plan"
            yield Problem(
                (key,), f"Karpenter cannot scale a pool with {what}. Set `nodes` to a fixed number."
            )


class FixedGroup(InstanceGroup):
    POOLS: ClassVar[str]
    NO_DRAIN: ClassVar[str]

    nodes: Annotated[Size, WithJsonSchema({"type": "integer", "minimum": 0})]
    """A fixed number."""

    drain: bool = False
    """Only `false` is accepted."""

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        if self.drain:
            yield Problem(("drain",), f"{self.NO_DRAIN} Remove this key.")
        if self.nodes.autoscaled:
            yield Problem(
                ("nodes",),
                f"{self.POOLS} cannot autoscale. "
                f"Set `nodes` to a fixed number, such as {self.nodes.max}.",
            )


class RestrictedPoolSpec(FixedGroup):
    """A restricted instance group, for training Amazon Nova. It runs no jobs of your own."""

    POOLS = "Restricted pools"
    MODES = ("on-demand", "training_plan")
    NO_DRAIN = "HyperPod takes no taint on a restricted pool, so it cannot drain."

    filesystem: Lustre | None = None
    """The group's own file system. Default: the cluster's `restricted_filesystem`."""
    overrides: Annotated[Overrides, api_shape("restricted_instance_group")] = {}
    """Merged over the pool's entry in CreateCluster's `RestrictedInstanceGroups`."""

    def describe(
        self, cluster: str, name: str, machine: Ec2Type, slots: SlotPolicy | None
    ) -> PoolOutputs:
        outputs = super().describe(cluster, name, machine, None)
        return outputs.model_copy(update={"node_selector": {GROUP_LABEL: self.group_name(name)}})


class SlurmPoolSpec(FixedGroup, StandardGroup):
    """An instance group on Slurm."""

    SHOWN = "partition"

    POOLS = "Slurm pools"
    NO_DRAIN = (
        "HyperPod has no call that drains Slurm nodes, so run "
        "`scontrol update NodeName=NODES State=DRAIN Reason=TEXT` on the cluster instead."
    )

    role: Literal["controller", "login", "compute"] = "compute"
    """A cluster has one controller."""
    partition: Name | None = None
    """A compute pool's partition. Default: the pool's name."""
    slots: SlotPolicy | None = None
    """Changes to the fleet's `slots` for this pool."""
    # Pydantic would take this field from the first base, which does not check it.
    overrides: Annotated[Overrides, api_shape("instance_group")] = {}
    """Merged over the pool's entry in CreateCluster's `InstanceGroups`."""

    def node(self, machine: Ec2Type) -> NodeShape:
        return slurm_node(machine, threads_per_core=self.threads_per_core)

    def addresses(self, machine: Ec2Type) -> int:
        return max(len(machine.efa_cards), 1)

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        if self.partition and self.role != "compute":
            message = (
                f"A {self.role} runs no jobs, so it cannot be in {self.partition!r}. Remove it."
            )
            yield Problem(("partition",), message)
        if self.role == "controller" and self.capacity.spot:
            yield Problem(
                ("capacity",),
                "If a spot controller is preempted, Slurm's job queue is lost. Use on-demand.",
            )

    def describe(
        self, cluster: str, name: str, machine: Ec2Type, slots: SlotPolicy | None
    ) -> PoolOutputs:
        policy = slots.overlaid(self.slots) if slots and self.role == "compute" else None
        return super().describe(cluster, name, machine, policy)
