"""What is really free for jobs on a node, and where the rest of the machine goes.

The kubelet's reserve is that of the EKS image (`nodeadm` in awslabs/amazon-eks-ami), or that of
GKE's node sizing guide. No cloud documents the hypervisor's share or the huge pages, so those are
fitted to the nodes that tests/support/published_nodes.py cites. The DaemonSets' figures are
allowances of our own.

A deployment asks EC2 to describe each instance type. Offline commands read `catalog/ec2.json`,
which `scripts/snapshot_ec2.py` writes. The present copy comes from replies that moto recorded, and
for p6e-gb200.36xlarge from AWS's guides.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil, inf
from typing import Literal

from accelfleet.catalog.ec2 import Ec2Type
from accelfleet.catalog.machine import Machine

MIB = 2**20
EFA = "vpc.amazonaws.com/efa"
HUGEPAGES = "hugepages-2Mi"
DEVICES = {"gpu": "nvidia.com/gpu", "neuron": "aws.amazon.com/neuron", "tpu": "google.com/tpu"}
GKE_MAX_PODS = 110
_HYPERPOD_MAX_PODS = 49
"""No type has more in the table of HyperPod's prerequisites for EKS."""

_CPU_TIERS = [(1000, 0.06), (1000, 0.01), (2000, 0.005), (inf, 0.0025)]
_GKE_MEMORY_TIERS = [(4096, 0.25), (4096, 0.2), (8192, 0.1), (114688, 0.06), (inf, 0.02)]
_EVICTION_MIB = 100


@dataclass(frozen=True)
class Deduction:
    """A part of the machine that jobs cannot have."""

    cause: str
    cpu_millis: int = 0
    memory_mib: int = 0
    pods: int = 0


OBSERVABILITY = Deduction("Observability add-on", 750, 1024, 4)
"""An allowance for HyperPod's collector and three exporters, whose requests are not published."""


@dataclass(frozen=True, kw_only=True)
class NodeShape:
    machine: str
    vcpus: int
    memory_mib: int
    deductions: tuple[Deduction, ...]
    max_pods: int | None
    """Kubelet's limit. None on Slurm."""
    units: int
    """The devices that the node advertises or, without any, its vCPUs. On Slurm, its cores."""
    unit: str | None
    """What one device is called, such as `H100 GPU`."""
    resource: str | None
    """Kubernetes' name for the devices."""
    takes: Literal["any", "one", "all", "one or all"] = "any"
    """How many of the units one job may ask for."""
    efa: int = 0
    hugepages_mib: int = 0
    """What a job that uses EFA asks for."""
    cpu_step: int = 1
    """The millicores that a job's CPU comes in. Slurm hands out whole cores."""

    @property
    def free_cpu_millis(self) -> int:
        return self.vcpus * 1000 - sum(part.cpu_millis for part in self.deductions)

    @property
    def free_memory_mib(self) -> int:
        return self.memory_mib - sum(part.memory_mib for part in self.deductions)

    @property
    def free_pods(self) -> int | None:
        if self.max_pods is None:
            return None
        return self.max_pods - sum(part.pods for part in self.deductions)


def eks_max_pods(machine: Ec2Type) -> int:
    """The limit that EKS gives a managed node group: one pod for each address, up to a cap."""
    return min(_addressable_pods(machine), 250 if machine.vcpus > 30 else 110)


def eks_node(machine: Ec2Type, *, efa: bool) -> NodeShape:
    # The image sizes kubelet's reserve before the node group's cap on pods is applied.
    kubelet = _kubelet(machine.vcpus, 255 + 11 * _addressable_pods(machine))
    # The agent's 10m and 30 MiB fit in the DaemonSets' allowance. A GPU node also runs DCGM for it.
    has_gpus = bool(machine.accelerator and machine.accelerator.type == "gpu")
    parts = [kubelet, *_daemons(machine), Deduction("Node monitoring agent", pods=1 + has_gpus)]
    node = _ec2_node(machine, machine.vcpus, eks_max_pods(machine), parts)
    if not (efa and machine.efa_cards):
        return node
    # AWS's examples ask for 5120 MiB, which older images, with a fixed 5128 pages, also have.
    return replace(_with_efa(node, machine), hugepages_mib=min(_hugepages_mib(node), 5120))


def hyperpod_node(machine: Ec2Type, *, threads_per_core: int | None = None) -> NodeShape:
    """What is free on a HyperPod node.

    HyperPod gives pods the addresses of one interface, and attaches EFA wherever it can.

    Its queues meter `neurondevice` rather than `neuron`, and have no entry for huge pages. A job
    that asks for what its queue lacks is never admitted, so classes here ask for neither.
    """
    vcpus = _vcpus(machine, threads_per_core)
    max_pods = min(machine.ipv4_per_eni - 1, _HYPERPOD_MAX_PODS)
    parts = [_kubelet(vcpus, 255 + 11 * max_pods), *_daemons(machine)]
    if machine.accelerator:
        parts.append(Deduction("Health monitoring agent", 500, 512, 1))
    node = _ec2_node(machine, vcpus, max_pods, parts)
    if node.resource == DEVICES["neuron"]:
        node = replace(node, resource="aws.amazon.com/neurondevice")
    return _with_efa(node, machine) if machine.efa_cards else node


def slurm_node(machine: Ec2Type, *, threads_per_core: int | None = None) -> NodeShape:
    daemons = Deduction("Slurm and system daemons", 0, 512)
    node = _ec2_node(machine, _vcpus(machine, threads_per_core), None, [daemons])
    cores = machine.vcpus // machine.threads_per_core
    node = replace(
        node, cpu_step=1000 * node.vcpus // cores, units=node.units if node.resource else cores
    )
    if machine.efa_cards:
        node = _with_efa(node, machine)
    # Slurm does not count Neuron devices, so two jobs on one node would open the same ones.
    return replace(node, takes="all") if node.resource == DEVICES["neuron"] else node


def gke_node(machine: Machine, *, units_per_gpu: int = 1) -> NodeShape:
    """What is free on a GKE node. `units_per_gpu` is MIG partitions times time-sharing clients."""
    parts = [
        _overhead(machine, 0.025, 128),
        _kubelet(machine.vcpus, _tiered(machine.memory_mib, _GKE_MEMORY_TIERS)),
        Deduction("Network, storage and logging DaemonSets", 600, 1000, 10),
    ]
    if machine.accelerator:
        parts.append(Deduction("Device plugin and its metrics", 250, 500, 3))
    node = _node(machine, machine.vcpus, GKE_MAX_PODS, parts)
    if node.resource == DEVICES["tpu"]:
        return replace(node, takes="all")
    if units_per_gpu > 1:
        # Each share takes a pod of its own, so shares beyond the pod limit could never be used.
        units = min(node.units * units_per_gpu, node.free_pods or 0)
        return replace(node, units=units, unit=f"1/{units_per_gpu} {node.unit}", takes="one")
    return node


def _addressable_pods(machine: Ec2Type) -> int:
    return machine.enis * (machine.ipv4_per_eni - 1) + 2


def _daemons(machine: Ec2Type) -> list[Deduction]:
    plugin = [Deduction("Device plugin", 0, 0, 1)] if machine.accelerator else []
    return [Deduction("Network, identity and storage DaemonSets", 250, 320, 4), *plugin]


def _hugepages_mib(node: NodeShape) -> int:
    """The memory that huge pages take.

    EFA's installer sets aside 110 pages of 2 MiB for each vCPU, and one more.
    """
    return 2 * (110 * node.vcpus + 1)


def _with_efa(node: NodeShape, machine: Ec2Type) -> NodeShape:
    parts = [Deduction("Huge pages for EFA", 0, _hugepages_mib(node))]
    if node.max_pods is not None:
        parts.append(Deduction("EFA device plugin", 10, 20, 1))
    return replace(node, deductions=(*node.deductions, *parts), efa=len(machine.efa_cards))


def _ec2_node(
    machine: Ec2Type, vcpus: int, max_pods: int | None, parts: list[Deduction]
) -> NodeShape:
    node = _node(machine, vcpus, max_pods, [_overhead(machine, 0.045, 256), *parts])
    if node.resource == DEVICES["neuron"]:
        # A pod's devices must be neighbours, and Kubernetes' own scheduler does not see to that.
        return replace(node, takes="one or all")
    if machine.gpu_fraction < 1:
        return replace(node, unit=f"1/{round(1 / machine.gpu_fraction)} {node.unit}")
    return node


def _node(machine: Machine, vcpus: int, max_pods: int | None, parts: list[Deduction]) -> NodeShape:
    devices = machine.accelerator
    nouns = {"gpu": "GPU", "neuron": "device", "tpu": "chip"}
    # Google's catalog writes GPUs in lower case, as fleets do.
    name = devices and (devices.name.upper() if devices.type == "gpu" else devices.name)
    return NodeShape(
        machine=machine.name,
        vcpus=vcpus,
        memory_mib=machine.memory_mib,
        deductions=tuple(parts),
        max_pods=max_pods,
        units=devices.per_node if devices else vcpus,
        unit=f"{name} {nouns[devices.type]}" if devices else None,
        resource=DEVICES[devices.type] if devices else None,
    )


def _overhead(machine: Machine, rate: float, fixed_mib: int) -> Deduction:
    """The memory that the kernel and hypervisor take.

    No cloud documents this, so it is a bound over published nodes, with a margin.
    """
    return Deduction("Hypervisor and kernel", 0, ceil(machine.memory_mib * rate) + fixed_mib)


def _vcpus(machine: Ec2Type, threads_per_core: int | None) -> int:
    threads = min(threads_per_core or machine.threads_per_core, machine.threads_per_core)
    return machine.vcpus * threads // machine.threads_per_core


def _kubelet(vcpus: int, memory_mib: int) -> Deduction:
    cpu = _tiered(vcpus * 1000, _CPU_TIERS)
    return Deduction("Kubelet and its eviction threshold", cpu, memory_mib + _EVICTION_MIB)


def _tiered(amount: float, tiers: Sequence[tuple[float, float]]) -> int:
    total = 0.0
    for width, rate in tiers:
        total += min(amount, width) * rate
        amount -= min(amount, width)
    return ceil(round(total, 6))
