"""The sections of a GKE cluster other than its pools."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from ipaddress import IPv4Network
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from accelfleet.catalog import gce, tpu
from accelfleet.catalog.machine import HardwareError, nearest
from accelfleet.config.base import Count, PositiveCount, Problem, Seconds, Spec, shaped
from accelfleet.config.gcp.settings import RESOURCE_NAME, Cidr, SubnetName, VpcName
from accelfleet.config.gke.pool import GkePoolSpec
from accelfleet.config.pending import INPUT

_HOUR = 3600
_ADDRESSES_PER_NODE = 256
"""GKE gives each node of 110 pods a /24."""

Limit = Annotated[Count, Field(le=100_000_000)]
Devices = Annotated[PositiveCount, Field(le=1_000_000)]
BucketName = Annotated[
    str,
    shaped(r"[a-z0-9][a-z0-9._-]{1,220}[a-z0-9]", "a bucket's name", "my-bucket, without gs://"),
    INPUT,
]


class GkeNetwork(Spec):
    """A new VPC, or yours when `vpc` and `subnet` are given. A destroy leaves yours alone."""

    SHOWN = "nodes_cidr pods_cidr vpc subnet pods_range"

    nodes_cidr: Cidr = "10.0.0.0/19"
    """The new subnet's range. It can grow later."""
    pods_cidr: Cidr = "10.64.0.0/11"
    """The new subnet's range for pods, a /24 for each node. Fixed once deployed."""
    vpc: VpcName | None = None
    """Your network: its name, or its `projects/…` path on a Shared VPC."""
    subnet: SubnetName | None = None
    """Your subnet, in the cluster's region."""
    pods_range: Annotated[str, shaped(RESOURCE_NAME, "a range's name", "pods"), INPUT] | None = None
    """Your subnet's secondary range for pods. Default: GKE adds one."""
    nat: bool | None = None
    """Add Cloud NAT. Default: only in a new VPC."""

    def has_nat(self) -> bool:
        return not self.vpc if self.nat is None else self.nat

    def problems(self) -> Iterator[Problem]:
        if self.vpc or self.subnet or self.pods_range:
            for key in ("vpc", "subnet"):
                if not getattr(self, key):
                    yield Problem((key,), f"Your own network needs `vpc` and `subnet`. Add {key}.")
            for key in ("nodes_cidr", "pods_cidr"):
                if getattr(self, key) != GkeNetwork.model_fields[key].default:
                    yield Problem(
                        (key,), f"Your own subnet already has address ranges. Remove {key}."
                    )
        elif IPv4Network(self.nodes_cidr).overlaps(IPv4Network(self.pods_cidr)):
            yield Problem(
                ("pods_cidr" if "pods_cidr" in self.model_fields_set else "nodes_cidr",),
                f"nodes_cidr {self.nodes_cidr} overlaps pods_cidr {self.pods_cidr}. Move one.",
            )

    def problems_in(self, project: str) -> Iterator[Problem]:
        shared = self.vpc and "/" in self.vpc and self.vpc.split("/")[1] != project
        if shared and not self.pods_range:
            yield Problem(
                ("pods_range",), "GKE cannot add a range to a Shared VPC. Name one in pods_range."
            )

    def room_problems(self, nodes: int) -> Iterator[Problem]:
        if self.vpc:
            return
        # Google keeps four addresses of a subnet, the control plane takes one, and an upgrade
        # adds a node before it removes one.
        needs = {"nodes_cidr": nodes + 6, "pods_cidr": (nodes + 1) * _ADDRESSES_PER_NODE}
        for key, addresses in needs.items():
            if IPv4Network(cidr := getattr(self, key)).num_addresses < addresses:
                yield Problem(
                    (key,),
                    f"{key} {cidr} is too small for the {nodes} nodes that the pools can reach. "
                    f"Use a /{32 - (addresses - 1).bit_length()} or larger.",
                )


class Maintenance(Spec):
    """When GKE may upgrade the control plane and the nodes."""

    SHOWN = "start"

    days: Annotated[
        tuple[Literal["mon", "tue", "wed", "thu", "fri", "sat", "sun"], ...], Field(min_length=1)
    ] = ("sat", "sun")
    """When the window opens."""
    start: Annotated[str, shaped(r"([01]\d|2[0-3]):[0-5]\d", "a time of day", "03:00")] = "03:00"
    """When the window opens, in UTC."""
    duration: Seconds = Field(default=8 * _HOUR, json_schema_extra={"default": "8h"})
    """From `4h` to `24h`."""

    def problems(self) -> Iterator[Problem]:
        # Four hours once a week already meet GKE's other rule, of 48 hours in any 92 days.
        if not 4 * _HOUR <= self.duration <= 24 * _HOUR:
            given = f"{self.duration / _HOUR:g}h" if self.duration < 10**9 else "years"
            yield Problem(
                ("duration",), f"GKE needs a window of 4h to 24h, not {given}. Change it."
            )


def _machines_with(accelerator: str) -> list[gce.GceMachine]:
    return [m for m in gce.machines() if m.accelerator and m.accelerator.name == accelerator]


def _accelerator(name: str) -> str:
    try:
        known = tpu.NAMES[name.lower()].name if name.lower() in tpu.NAMES else gce.gpu(name).name
    except HardwareError:
        known = name
    if not _machines_with(known):
        names = (machine.accelerator.name for machine in gce.machines() if machine.accelerator)
        raise ValueError(f"{name!r} is not a GPU or TPU generation on GKE. {nearest(name, names)}")
    return known


class AutoProvisioning(Spec):
    """How much GKE may add in pools that it creates, beyond your own pools at their largest."""

    SHOWN = "accelerators"

    vcpus: Limit = 64
    """The limit for pods without accelerators."""
    memory_gib: Limit = 256
    """The limit for pods without accelerators."""
    accelerators: dict[Annotated[str, AfterValidator(_accelerator)], Devices] = {}
    """GPUs or TPU chips, as in `{l4: 8, v6e: 16}`. Their hosts' CPU and memory are added."""
    auto_upgrade: bool = False
    """Let GKE upgrade the pools that it creates for `accelerators`."""

    def holds_cluster(self) -> bool:
        """The pools that GKE creates are not ours, so only the whole cluster can be held."""
        return bool(self.accelerators) and not self.auto_upgrade

    def limits(self, pools: Iterable[GkePoolSpec]) -> dict[str, int]:
        """The limits, by GKE's resource type.

        They bind the whole cluster, the declared pools included.
        """
        hosts = [(pool.gce_machine(), pool.vms().max) for pool in pools]
        limits = Counter({"cpu": self.vcpus, "memory": self.memory_gib})
        for machine, count in hosts:
            limits["cpu"] += machine.vcpus * count
            limits["memory"] += math.ceil(machine.memory_mib / 1024) * count
            if machine.accelerator and machine.gke_accelerator:
                limits[machine.gke_accelerator] += machine.accelerator.per_node * count
        for name, devices in self.accelerators.items():
            # GKE picks the host, so leave room for the one that takes the most.
            choices = [
                (m, math.ceil(devices / m.accelerator.per_node))
                for m in _machines_with(name)
                if m.accelerator
            ]
            limits["cpu"] += max(m.vcpus * count for m, count in choices)
            limits["memory"] += max(math.ceil(m.memory_mib / 1024) * count for m, count in choices)
            limits.update({m.gke_accelerator: devices for m, _ in choices if m.gke_accelerator})
        return {resource: most for resource, most in limits.items() if most}


class Buckets(Spec):
    """The `jobs` and `builds` buckets. New ones survive a destroy, as the image registry does."""

    SHOWN = "jobs builds"

    jobs: BucketName | None = None
    """Your bucket for jobs' data."""
    builds: BucketName | None = None
    """Your bucket for build sources."""
    create: bool = True
    """Make the buckets and registry. Only an `existing` cluster can do without."""
    force_destroy: bool = False
    """Delete the registry and new buckets, with their data, when they leave the stack."""
    mount: bool = False
    """Give each team a volume claim on a new `jobs` bucket."""

    def new(self) -> list[str]:
        """The purposes for which a bucket is made."""
        return [name for name in ("jobs", "builds") if self.create and not getattr(self, name)]

    def own(self) -> dict[str, str]:
        """The user's buckets, by purpose."""
        return {name: own for name in ("jobs", "builds") if (own := getattr(self, name))}
