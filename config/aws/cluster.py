"""What AWS's three kinds of cluster, and their pools, have in common."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator

from accelfleet.catalog import ec2, ec2_zones
from accelfleet.catalog.ec2 import Ec2Type
from accelfleet.catalog.machine import HardwareError
from accelfleet.catalog.nodes import NodeShape
from accelfleet.config.aws.filesystem import Filesystem
from accelfleet.config.aws.network import AwsNetwork, Zone
from accelfleet.config.aws.settings import AwsSettings, Region, RoleArn, label_problems
from accelfleet.config.base import Count, Problem, Spec, shaped, shown
from accelfleet.config.choices import Obtainable
from accelfleet.config.cluster import ClusterSpec, Range, Size, pool_rename_problems, slots_of
from accelfleet.config.data import Json, KeyPath
from accelfleet.config.money import OwnPrice
from accelfleet.config.names import Named
from accelfleet.config.outputs import Bounds, PoolOutputs
from accelfleet.config.pending import INPUT, is_known
from accelfleet.config.slots import SlotPolicy

ReservationId = Annotated[
    str, shaped(r"cr-([0-9a-f]{8}|[0-9a-f]{17})", "a reservation id", "cr-0123456789abcdef0"), INPUT
]
TrainingPlanArn = Annotated[
    str,
    shaped(
        r"arn:aws[a-z-]*:sagemaker:[a-z0-9-]+:\d{12}:training-plan/[\w-]+",
        "a training plan's ARN",
        "arn:aws:sagemaker:us-west-2:123456789012:training-plan/name",
    ),
    INPUT,
]
PolicyArn = Annotated[
    str,
    shaped(
        r"arn:aws[a-z-]*:iam::(aws|\d{12}):policy/[\w+=,.@/-]+",
        "an IAM policy's ARN",
        "arn:aws:iam::123456789012:policy/name",
    ),
    INPUT,
]
_WRITTEN = {
    "on-demand": "on-demand",
    "spot": "spot",
    "reservation": "{reservation: ID}",
    "capacity_block": "{capacity_block: ID}",
    "training_plan": "{training_plan: ARN}",
}


class AwsCapacity(Spec):
    """How nodes are bought: the word `on-demand` or `spot`, or one of these keys."""

    SHOWN = "reservation capacity_block training_plan"

    spot: bool = False
    """The same as the word `spot`."""
    reservation: ReservationId | None = None
    """On EKS, an On-Demand Capacity Reservation's id."""
    capacity_block: ReservationId | None = None
    """On EKS, a Capacity Block's reservation id."""
    training_plan: TrainingPlanArn | None = None
    """On HyperPod, a training plan's ARN."""

    @property
    def mode(self) -> str:
        return next((key for key, value in self if value), "on-demand")

    @property
    def reserved(self) -> str | None:
        """The id of what was bought in advance."""
        return self.reservation or self.capacity_block or self.training_plan

    def problems(self) -> Iterator[Problem]:
        if len(given := [key for key, value in self if value]) > 1:
            yield Problem(
                (),
                f"A pool is bought one way only, and this one has {' and '.join(given)}. Keep one.",
            )


def _capacity(value: Any) -> Any:
    return {"spot": value == "spot"} if value in ("on-demand", "spot") else value


Capacity = Annotated[
    AwsCapacity,
    BeforeValidator(_capacity, json_schema_input_type=Literal["on-demand", "spot"] | AwsCapacity),
]


class AwsPool(Obtainable, Named):
    SHOWN = "like machine zone"

    MODES: ClassVar[tuple[str, ...]]
    MAX_NODES: ClassVar[int]

    like: Annotated[str, AfterValidator(lambda name: ec2.lookup(name).name)] | None = None
    """If the catalog lacks the `machine`, a similar type for offline commands."""
    machine: Annotated[str, shaped(r"(?i)(ml\.)?[a-z0-9-]+\.[a-z0-9-]+", "a machine", "g6e.xlarge")]
    """The instance type. HyperPod's start with `ml.`."""
    nodes: Size
    """A number, or `{min, max}` to autoscale."""
    capacity: Capacity = AwsCapacity.model_construct()
    """How the nodes are bought. Default: `on-demand`."""
    zone: Zone | None = None
    """An id or a name, as in `usw2-az2` or `us-west-2a`."""
    disk_gib: Annotated[Count, Field(ge=20, le=16384)] | None = None
    """The volume for images and scratch files. Default: 500 with accelerators, otherwise 100."""
    price: OwnPrice | None = None
    """Your own rate in US dollars an hour, for one node or TPU chip."""

    @field_validator("machine")
    @classmethod
    def _known(cls, name: str, info: ValidationInfo) -> str:
        if info.data.get("like", "refused") is None:
            try:
                ec2.lookup(name)
            except HardwareError as error:
                hint = "To ask AWS for it anyway, add `like:` with a similar, known type."
                raise ValueError(f"{error} {hint}") from None
        return name

    @field_validator("capacity", mode="before")
    @classmethod
    def _sold(cls, value: Any) -> Any:
        if isinstance(value, dict | AwsCapacity) or value in ("on-demand", "spot"):
            return value
        ways = ", ".join(_WRITTEN[mode] for mode in cls.MODES)
        raise ValueError(
            f"{shown(value)} is not a way to buy this kind of pool. Use one of: {ways}."
        )

    @property
    def instance_type(self) -> str:
        """EC2's name for the machine."""
        return self.machine.removeprefix("ml.")

    @property
    def hardware(self) -> Ec2Type:
        """The machine, as known offline."""
        return ec2.lookup(self.like or self.machine)

    @property
    def named_zones(self) -> dict[KeyPath, str]:
        """The zones that the pool asks for, by where it does."""
        return {("zone",): self.zone} if self.zone else {}

    @property
    def is_fixed(self) -> bool:
        return not self.nodes.autoscaled

    def no_nodes(self) -> Json:
        return {"nodes": Range(min=0, max=0)}

    def disk_on(self, machine: Ec2Type) -> int:
        return self.disk_gib or (500 if machine.accelerator else 100)

    def spreads(self, machine: Ec2Type) -> bool:
        """Whether the nodes may be in several zones."""
        return False

    @abstractmethod
    def node(self, machine: Ec2Type) -> NodeShape:
        """What one node has free."""

    @abstractmethod
    def addresses(self, machine: Ec2Type) -> int:
        """What one node can take from its subnet."""

    @abstractmethod
    def problems_on(self, machine: Ec2Type) -> Iterator[Problem]:
        """What the pool asks for that this machine cannot do."""

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        yield from self.problems_on(self.hardware)
        if self.nodes.max > self.MAX_NODES:
            yield Problem(
                ("nodes",),
                f"AWS allows {self.MAX_NODES} nodes in a pool of this kind, not {self.nodes.max}. "
                "Split the pool.",
            )
        if self.capacity.mode not in self.MODES:
            yield Problem(
                ("capacity",),
                f"This kind of pool cannot be bought by {self.capacity.mode}. Use one of: "
                f"{', '.join(_WRITTEN[mode] for mode in self.MODES)}.",
            )

    def describe(
        self, cluster: str, name: str, machine: Ec2Type, slots: SlotPolicy | None
    ) -> PoolOutputs:
        """The pool's outputs. `slots` is None for a pool that runs no jobs."""
        return PoolOutputs.model_construct(
            names=[self.name_in_cloud(self.first_name(name))],
            renamed_from=self.renamed_from,
            machine=self.machine,
            accelerator=machine.accelerator,
            nodes=Bounds(min=self.nodes.min, max=self.nodes.max),
            capacity=self.capacity.mode,
            emptied=self.emptied or None,
            slots=slots_of(name, slots, self.node(machine)) if slots else None,
        )


class AwsClusterSpec(ClusterSpec):
    SHOWN = "region node_role node_policies"

    kind: str
    region: Region | None = None
    """Default: `aws.region`."""
    network: AwsNetwork = AwsNetwork.model_construct()
    """Default: a new VPC."""
    filesystem: Filesystem | None = None
    """FSx for Lustre, at /fsx on Slurm, and as the claim `fsx` on Kubernetes."""
    node_role: RoleArn | None = None
    """Your IAM role for the nodes, which is never edited. Default: a new one."""
    node_policies: Annotated[list[PolicyArn], Field(max_length=6)] = []
    """Managed policies for the nodes' new role. On EKS, jobs do not get them."""

    @property
    @abstractmethod
    def all_pools(self) -> Mapping[str, AwsPool]:
        """The declared pools, and those that accelfleet adds."""

    @property
    def new_filesystem(self) -> Filesystem | None:
        """The file system that accelfleet makes, if it makes one."""
        return None if self.their_filesystem else self.filesystem

    @property
    def their_filesystem(self) -> str | None:
        """The id of the user's own, if the cluster mounts one."""
        return self.filesystem.existing if self.filesystem else None

    def leaves_filesystem(self, pool: str, moved: ClusterSpec) -> bool:
        assert isinstance(moved, AwsClusterSpec)  # No choice changes the kind.
        was, now = (set(one.all_pools[pool].named_zones.values()) for one in (self, moved))
        stored = moved.filesystem and {moved.filesystem.zone or min(was, default=None)}
        return bool(stored) and now not in (was, stored)

    def path_of(self, pool: str) -> tuple[str, str]:
        return ("pools", pool)

    def describe(
        self, name: str, slots: SlotPolicy, machines: Mapping[str, Ec2Type] | None = None
    ) -> dict[str, PoolOutputs]:
        """Each pool's outputs. `machines` gives each pool's hardware as EC2 describes it now."""
        return {
            key: pool.describe(name, key, machines[key] if machines else pool.hardware, slots)
            for key, pool in self.all_pools.items()
        }

    def problems(self) -> Iterator[Problem]:
        if self.filesystem and not self.network.enabled:
            message = "A file system needs a VPC. Remove it, or `network.enabled: false`."
            yield Problem(("filesystem",), message)
        elif self.their_filesystem and self.network.is_new:
            yield Problem(
                ("filesystem", "existing"),
                f"Nodes in a new VPC could not reach {self.their_filesystem}. List private subnets "
                "of its VPC in `network.subnets`.",
            )
        pools: dict[KeyPath, Named] = {self.path_of(k): v for k, v in self.all_pools.items()}
        yield from pool_rename_problems(pools, system=self.kind != "hyperpod-slurm")
        if self.node_role and self.node_policies:
            message = f"accelfleet does not edit {self.node_role}. Attach the policies yourself."
            yield Problem(("node_policies",), message)

    def settings(self, fleet: AwsSettings) -> AwsSettings:
        """The fleet's settings, in this cluster's region."""
        return fleet.model_copy(update={"region": self.region}) if self.region else fleet

    def problems_under(
        self, name: str, fleet: AwsSettings, labels: Mapping[str, str]
    ) -> Iterator[Problem]:
        """The cluster's faults under the fleet's settings.

        Zones and the like are judged by the cluster's own region, once that is a sound one.
        """
        own = self.settings(fleet)
        if own.partition != fleet.partition:
            yield Problem(
                ("region",),
                f"{own.region} and the fleet's {fleet.region} are in separate partitions of AWS, "
                "which share no credentials. Put this cluster in a fleet of its own.",
            )
        else:
            yield from list(own.problems()) or self.problems_in(name, own, labels)

    def warnings_in(
        self, name: str, cloud: AwsSettings, labels: Mapping[str, str]
    ) -> Iterator[Problem]:
        """Warn where a machine is not sold. That list ages, so a deployment asks EC2."""
        for key, pool in self.all_pools.items():
            if pool.capacity.reserved or not (sold := ec2_zones.zones_of(pool.instance_type)):
                continue
            here, known = sold.get(cloud.region, []), ec2_zones.zones_in(cloud.region)
            places = {path: zone for path, zone in pool.named_zones.items() if zone in known}
            for path, place in (places if here else {("machine",): cloud.region}).items():
                if known and place not in here:
                    yield Problem(
                        (*self.path_of(key), *path),
                        f"{place} does not sell {pool.instance_type}, according to accelfleet's "
                        f"list. It is sold in {', '.join(here or sorted(sold))}.",
                    )

    def problems_in(
        self, name: str, cloud: AwsSettings, labels: Mapping[str, str]
    ) -> Iterator[Problem]:
        if not self.cloud_name and len(name) > (most := self.CLOUD_RULE.most):
            yield Problem(
                (),
                f"AWS takes {most} characters in this cluster's name, and {name!r} has "
                f"{len(name)}. Shorten the fleet's name or the cluster's, or give a `cloud_name`.",
            )
        yield from label_problems(labels)
        yield from (p.under("network") for p in self.network.problems_in(cloud))
        if self.filesystem:
            for problem in self.network.zone_problems(self.filesystem.zone, cloud):
                yield problem.under("filesystem")
        needs: dict[str, dict[str, int]] = defaultdict(dict)
        for key, pool in self.all_pools.items():
            for path, zone in pool.named_zones.items():
                for problem in self.network.zone_problems(zone, cloud):
                    yield Problem((*self.path_of(key), *path), problem.message)
            plan = pool.capacity.training_plan
            if plan and is_known(plan) and (region := plan.split(":")[3]) != cloud.region:
                yield Problem(
                    (*self.path_of(key), "capacity"),
                    f"The training plan is in {region}, and the cluster in {cloud.region}. "
                    f"Use a plan of that region, or give the cluster `region: {region}`.",
                )
            zones = list(pool.named_zones.values())
            if not zones and (pool.capacity.reserved or not pool.spreads(pool.hardware)):
                zones = [f"the zone of {key}"]
            for zone in zones:
                needs[zone][key] = pool.nodes.max * pool.addresses(pool.hardware) // len(zones)
        if self.network.is_new:
            subnet = self.network.private_subnet("az1")
            for zone, need_by_pool in needs.items():
                yield from self.network.address_problems(need_by_pool, subnet, zone)
