"""EC2 instance types, from a DescribeInstanceTypes reply or from the snapshot of one."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from accelfleet.catalog.machine import SEE_MACHINES, Accelerator, HardwareError, Machine, nearest

SNAPSHOT = Path(__file__).with_name("ec2.json")
_ADVISED_EFA_CARDS = {"p6e-gb200.36xlarge": [1, 5, 9, 13]}
"""Where cards share a GPU's bandwidth, EC2's guide (efa-acc-inst-types) gives each GPU one."""
_SUCCESSORS = {
    "g3s.xlarge": "g4dn.xlarge", "g3.4xlarge": "g4dn.4xlarge", "g3.8xlarge": "g4dn.12xlarge",
    "g3.16xlarge": "g4dn.12xlarge", "p2.xlarge": "g4dn.xlarge", "p2.8xlarge": "g5.48xlarge",
    "p3.2xlarge": "g5.2xlarge", "p3.8xlarge": "g5.12xlarge", "p3.16xlarge": "p3dn.24xlarge",
}  # fmt: skip
"""For GPU machines that EC2 no longer lists, one with at least as many GPUs."""


@dataclass(frozen=True, kw_only=True)
class Ec2Type(Machine):
    """An instance type. Its name never has SageMaker's `ml.` prefix."""

    threads_per_core: int
    """The hardware's default, which `vcpus` assumes."""
    enis: int
    """The most network interfaces on the default card, the only one that gives pods addresses."""
    ipv4_per_eni: int
    efa_cards: tuple[int, ...]
    """The index of each network card that takes an EFA interface."""
    local_disks: int
    usage_classes: tuple[str, ...]
    """How it is sold: `on-demand`, `spot`, `capacity-block`."""
    cluster_placement: bool
    """Whether it can launch in a cluster placement group."""
    gpu_fraction: float
    """Below 1 where the machine's one GPU is part of a physical one, as on g6f."""
    single_cards: tuple[int, ...] = ()
    """Those of `efa_cards` that hold one interface and no more."""
    nvme_gib: int = 0
    """All of the local NVMe solid-state disks together."""


def from_description(description: Mapping[str, Any]) -> Ec2Type:
    """Read one entry of a DescribeInstanceTypes reply."""
    network = description["NetworkInfo"]
    cards = {card["NetworkCardIndex"]: card for card in network["NetworkCards"]}
    efa_cards = [i for i in sorted(cards) if cards[i].get("InterfaceTypes") != ["interface"]]
    efa_cards = _ADVISED_EFA_CARDS.get(description["InstanceType"], efa_cards)
    efa_cards = efa_cards[: network.get("EfaInfo", {}).get("MaximumEfaInterfaces", 0)]
    gpus = description.get("GpuInfo", {}).get("Gpus", [{}])
    storage = description.get("InstanceStorageInfo", {})
    disks = storage.get("Disks", [])
    nvme = disks if storage.get("NvmeSupport") == "required" else []
    arm = description["ProcessorInfo"]["SupportedArchitectures"][0].startswith("arm64")
    return Ec2Type(
        name=description["InstanceType"],
        vcpus=description["VCpuInfo"]["DefaultVCpus"],
        memory_mib=description["MemoryInfo"]["SizeInMiB"],
        architecture="arm64" if arm else "x86_64",
        accelerator=_accelerator(description),
        threads_per_core=description["VCpuInfo"].get("DefaultThreadsPerCore", 1),
        enis=cards[network["DefaultNetworkCardIndex"]]["MaximumNetworkInterfaces"],
        ipv4_per_eni=network["Ipv4AddressesPerInterface"],
        efa_cards=tuple(efa_cards),
        local_disks=sum(disk["Count"] for disk in disks),
        usage_classes=tuple(sorted(description["SupportedUsageClasses"])),
        cluster_placement="cluster" in description["PlacementGroupInfo"]["SupportedStrategies"],
        gpu_fraction=gpus[0].get("GpuPartitionSize", 1.0),
        single_cards=tuple(i for i in efa_cards if cards[i]["MaximumNetworkInterfaces"] == 1),
        nvme_gib=sum(d["Count"] * d["SizeInGB"] for d in nvme if d["Type"] == "ssd") * 10**9 >> 30,
    )


def _accelerator(description: Mapping[str, Any]) -> Accelerator | None:
    """The machine's accelerator.

    Devices that no plugin of ours advertises (FPGAs, other makers' GPUs) count as none.
    """
    for device in description.get("NeuronInfo", {}).get("NeuronDevices", []):
        return Accelerator("neuron", device["Name"], device["Count"])
    for gpu in description.get("GpuInfo", {}).get("Gpus", []):
        # A fractional GPU has a Count of 0, and EC2 lists Trainium3 among the GPUs.
        count = gpu["Count"] or gpu.get("LogicalGpuCount", 1)
        if gpu["Manufacturer"] == "NVIDIA":
            return Accelerator("gpu", gpu["Name"], count)
        if gpu["Manufacturer"] == "Annapurna":
            return Accelerator("neuron", gpu["Name"], count)
    if description["InstanceType"] == "trn2u.48xlarge":
        # The UltraServer form of trn2.48xlarge, whose description leaves its devices out.
        return Accelerator("neuron", "Trainium2", 16)
    return None


@cache
def _snapshot() -> Any:
    return json.loads(SNAPSHOT.read_bytes())


@cache
def lookup(name: str) -> Ec2Type:
    """The snapshot's entry for a name in any letter case, with or without `ml.`."""
    plain = name.lower().removeprefix("ml.")
    rows = _snapshot()["types"]
    if plain not in rows:
        raise HardwareError(_unknown(name, plain))
    fields: dict[str, Any] = {
        field: tuple(value) if isinstance(value, list) else value
        for field, value in zip(_snapshot()["fields"], rows[plain], strict=True)
    }
    devices = fields.pop("accelerator")
    return Ec2Type(name=plain, accelerator=devices and Accelerator(*devices), **fields)


def _unknown(name: str, plain: str) -> str:
    """The message for a machine that the catalog lacks.

    A name from a family with accelerators is never answered with a machine that has none.
    """
    prefix = "ml." if plain != name.lower() else ""
    known = {prefix + row for row in _snapshot()["types"]}
    known &= hyperpod_types() if prefix else known
    if (successor := prefix + _SUCCESSORS.get(plain, "")) in known:
        return f"{name!r} is an old machine that EC2 no longer lists. Use {successor}."
    if re.match(r"(p|gr?|dl|inf|trn)\d", plain):
        known = {one for one in known if lookup(one).accelerator}
    fix = nearest(name, known, SEE_MACHINES)
    return f"{name!r} is not an EC2 instance type that this version knows. {fix}"


def machines() -> Iterator[Ec2Type]:
    return map(lookup, _snapshot()["types"])


@cache
def hyperpod_types() -> frozenset[str]:
    """The names that HyperPod's API accepts, each with its `ml.` prefix."""
    return frozenset(_snapshot()["hyperpod"])
