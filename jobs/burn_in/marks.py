"""Published pass marks, and how far under its pool's median a node may be."""

from dataclasses import dataclass

from accelfleet.config.outputs import PoolOutputs
from accelfleet.jobs.burn_in.logs import Measure

MIB, GIB = 1 << 20, 1 << 30


@dataclass(frozen=True)
class PassMark:
    """The least bus bandwidth in GB/s. It holds only for this collective at this size."""

    test: Measure
    bytes: int
    value: float
    source: str


_OVER_NVLINK = PassMark(
    "all_reduce_node",
    256 * MIB,
    150,
    "NVIDIA/NVSentinel, docs/configuration/preflight.md: any node with NVLink",
)
_H100_OVER_EFA = PassMark(
    "all_reduce_pair",
    16 * GIB,
    270,
    "NVIDIA/aicr, recipes/overlays, March 2026: 90% of 300 GB/s for H100s on EKS",
)
_SWITCHED = ("a100", "h100", "h200", "b200", "b300")
"""Eight of these in one machine are joined by NVLink switches."""

_SHARES: dict[Measure, float] = {"matmul": 0.9, "copy_from_host": 0.7}
_SHARE, _SHARE_ON_CPUS = 0.8, 0.4
"""These are our own, and not published. Virtual CPUs vary far more than accelerators do."""


def marks_of(pool: PoolOutputs, efa: bool) -> dict[Measure, PassMark]:
    """`efa` is whether the job has the machine's EFA devices.

    Google's marks are for an all-gather, and Azure's for its own machines, so neither is here.
    """
    gpus, found = pool.accelerator, []
    if gpus and gpus.per_node == 8 and gpus.name.lower().startswith(_SWITCHED):
        found.append(_OVER_NVLINK)
    if efa and pool.machine.removeprefix("ml.") == "p5.48xlarge":
        found.append(_H100_OVER_EFA)
    return {one.test: one for one in found}


def share_of_median(test: Measure, accelerated: bool) -> float:
    return _SHARES.get(test, _SHARE) if accelerated else _SHARE_ON_CPUS
