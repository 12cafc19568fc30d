"""Slot classes: pod sizes that really fit a node.

A class is an exact multiple of one slot, and the slot is rounded down. That is why any mix of
classes that adds up to a node fits on it, and why a quota in slots is exact.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from accelfleet.catalog.machine import HardwareError
from accelfleet.catalog.nodes import DEVICES, EFA, HUGEPAGES, MIB, Deduction, NodeShape

WHOLE_NODE = "node"
LADDER = {
    "xsmall": 1,
    "small": 2,
    "2xsmall": 4,
    "medium": 8,
    "large": 16,
    "2xlarge": 32,
    "3xlarge": 48,
    "4xlarge": 64,
    "5xlarge": 72,
    "6xlarge": 96,
}
_SMALLEST_CPU_MILLIS, _SMALLEST_MEMORY_MIB = 10, 64


@dataclass(frozen=True)
class Share:
    cpu_millis: int
    memory_bytes: int


@dataclass(frozen=True)
class PodResources:
    """As a container spec takes them."""

    requests: dict[str, str]
    limits: dict[str, str]


@dataclass(frozen=True, kw_only=True)
class SlotClass:
    id: str
    name: str
    description: str
    order: int
    slots: int
    resources: PodResources | None = None
    sbatch: list[str] | None = None


@dataclass(frozen=True, kw_only=True)
class Slots:
    per_node: int
    slot: Share
    reserved: Share
    """All of the machine that is in no slot."""
    default_class: str
    classes: list[SlotClass]
    max_pods: int | None = None
    """How many jobs' pods one node runs, however small they are."""


def with_reserve(node: NodeShape, cpu_millis: int | None, memory_mib: int | None) -> NodeShape:
    """Keep room for the user's own DaemonSets: by default 2%, up to 1 vCPU and 2 GiB."""
    if cpu_millis is None:
        # Well under a slot, or a node with no such DaemonSets would take one pod too many.
        cpu_millis = min(node.vcpus * 20, 1000, node.vcpus * 250 // node.units)
    if memory_mib is None:
        memory_mib = min(node.memory_mib // 50, 2048)
    # Slurm hands out whole CPUs, and has no DaemonSets to wait for one.
    reserve = Deduction("Reserve", 0 if node.max_pods is None else cpu_millis, memory_mib)
    return replace(node, deductions=(*node.deductions, reserve))


def cut(node: NodeShape, ladder: Mapping[str, int] = LADDER) -> Slots:
    """Divide what is free on a node into equal slots, and offer the ladder's rungs that fit."""
    cpu_millis = node.free_cpu_millis // node.units
    memory_mib = node.free_memory_mib // node.units
    cpu_millis -= cpu_millis % node.cpu_step
    _refuse_too_small(node, cpu_millis, memory_mib)
    slot = Share(cpu_millis, memory_mib * MIB)
    rungs = _rungs(node, ladder)
    classes = [_class(node, slot, *rung, order) for order, rung in enumerate(rungs, start=1)]
    return Slots(
        per_node=node.units,
        slot=slot,
        reserved=Share(
            node.vcpus * 1000 - node.units * slot.cpu_millis,
            node.memory_mib * MIB - node.units * slot.memory_bytes,
        ),
        default_class=classes[0].id,
        classes=classes,
        max_pods=node.free_pods,
    )


def _refuse_too_small(node: NodeShape, cpu_millis: int, memory_mib: int) -> None:
    if node.free_pods is not None and node.free_pods < 1:
        raise HardwareError(
            f"{node.machine} is too small for one slot: it runs {node.max_pods} pods, and "
            "DaemonSets take them all. Use a larger machine."
        )
    if cpu_millis < _SMALLEST_CPU_MILLIS or memory_mib < _SMALLEST_MEMORY_MIB:
        raise HardwareError(
            f"{node.machine} is too small for one slot: the system and the reserve leave "
            f"{max(node.free_cpu_millis, 0)}m of CPU and {max(node.free_memory_mib, 0)} MiB to "
            f"divide by {node.units}. Use a larger machine, or lower slots.reserve."
        )


def _rungs(node: NodeShape, ladder: Mapping[str, int]) -> list[tuple[str, int]]:
    ids = {size: name for name, size in ladder.items()}
    if node.takes == "one":
        return [(ids.get(1, "slot"), 1)]
    most = {"all": 0, "one or all": 1}.get(node.takes, node.units)
    parts = sorted(size for size in ids if size < node.units and size <= most)
    return [(ids.get(size, WHOLE_NODE), size) for size in [*parts, node.units]]


def _class(node: NodeShape, slot: Share, name: str, size: int, order: int) -> SlotClass:
    cpu_millis, memory_mib = size * slot.cpu_millis, size * slot.memory_bytes // MIB
    holds = [f"{_down(cpu_millis, 1000)} vCPU", f"{_down(memory_mib, 1024)} GiB"]
    requests = {"cpu": f"{cpu_millis}m", "memory": f"{memory_mib}Mi"}
    sbatch = [f"--cpus-per-task={cpu_millis // 1000}", f"--mem={memory_mib}M"]
    if node.resource:
        holds.insert(0, f"{size} x {node.unit}")
        requests[node.resource] = str(size)
    # A whole node comes with its GPUs, also where slurm.conf does not count them.
    if size == node.units:
        sbatch.append("--exclusive")
    elif node.resource == DEVICES["gpu"]:
        sbatch.insert(0, f"--gres=gpu:{size}")
    # Only a pod with the whole node is sure to get the EFA devices that sit beside its GPUs.
    if size == node.units and node.efa:
        holds.append(f"{node.efa} EFA")
        requests[EFA] = str(node.efa)
        if node.hugepages_mib:
            requests[HUGEPAGES] = f"{node.hugepages_mib}Mi"
    description = ", ".join(holds)
    if node.free_pods is not None and node.units // size > node.free_pods:
        description += f" (the pod limit allows {node.free_pods} to a node)"
    on_slurm = node.max_pods is None
    return SlotClass(
        id=name,
        name="Whole node" if size == node.units else f"{size} slot{'s' * (size > 1)}",
        description=description,
        order=order,
        slots=size,
        resources=None if on_slurm else PodResources(requests, dict(requests)),
        sbatch=sbatch if on_slurm else None,
    )


def _down(amount: int, unit: int) -> str:
    """An amount as text.

    Never rounded up, so that a description promises no more than its class holds.
    """
    return f"{amount * 100 // unit / 100:.2f}".rstrip("0").rstrip(".")
