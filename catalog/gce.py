"""Compute Engine machine types that GKE runs: with GPUs, with TPUs, and without either."""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Literal

from accelfleet.catalog.machine import SEE_MACHINES, Accelerator, HardwareError, Machine, nearest

Fabric = Literal["tcpx", "tcpxo", "rdma"]
Mode = Literal["on-demand", "spot", "reservation", "flex-start", "queued"]

MODES: tuple[Mode, ...] = ("on-demand", "spot", "reservation", "flex-start", "queued")
_NOT_ON_DEMAND = MODES[1:]
_NOT_SCHEDULED = MODES[:3]

_HYPERDISK = ("hyperdisk-balanced",)
_SOLID_STATE = ("pd-balanced", "pd-ssd")
_PERSISTENT = (*_SOLID_STATE, "pd-standard")
_EITHER = (*_SOLID_STATE, *_HYPERDISK)


@dataclass(frozen=True, kw_only=True)
class GceMachine(Machine):
    gke_accelerator: str | None = None
    """The value of GKE's accelerator label on its nodes."""
    disk_types: tuple[str, ...] = _PERSISTENT
    """What it boots from. The first is our default."""
    local_ssds: int = 0
    """How many come with it."""
    fabric: Fabric | None = None
    """How its GPUs reach those of other machines directly."""
    modes: tuple[Mode, ...] = MODES
    """The ways to buy it."""
    nvlink_domain: str | None = None
    """The topology of the rack that its GPUs share, which a workload policy must name."""


@dataclass(frozen=True)
class Gpu:
    name: str
    gke_accelerator: str
    partitions: dict[str, int] = field(default_factory=dict)
    """MIG sizes, and how many of each a GPU holds."""
    n1_vcpus: dict[int, tuple[int, int]] = field(default_factory=dict)
    """For a GPU that attaches to N1 machines: by count, our default vCPUs and the most allowed."""
    retired: str | None = None


def takes_cards(machine: str) -> bool:
    """Whether its GPUs are attached, and billed, apart from it. Its name then tells of none."""
    return machine.startswith(("n1-", "custom-"))


def _mig(*sizes: tuple[int, int, int]) -> dict[str, int]:
    return {f"{slices}g.{memory}gb": count for slices, memory, count in sizes}


_MIG_80 = _mig((1, 10, 7), (2, 20, 3), (3, 40, 2), (7, 80, 1))
_MIG_H100 = _MIG_80 | _mig((1, 20, 4))
_RTX = "nvidia-rtx-pro-6000"

GPUS = {
    gpu.name: gpu
    for gpu in (
        Gpu("t4", "nvidia-tesla-t4", n1_vcpus={1: (4, 48), 2: (8, 48), 4: (16, 96)}),
        Gpu("p4", "nvidia-tesla-p4", n1_vcpus={1: (4, 24), 2: (8, 48), 4: (16, 96)}),
        Gpu(
            "p100",
            "nvidia-tesla-p100",
            n1_vcpus={1: (4, 16), 2: (8, 32), 4: (16, 64)},
            retired="2026-09-15",
        ),
        Gpu("v100", "nvidia-tesla-v100", n1_vcpus={n: (8 * n, 12 * n) for n in (1, 2, 4, 8)}),
        Gpu("l4", "nvidia-l4"),
        Gpu("a100-40gb", "nvidia-tesla-a100", _mig((1, 5, 7), (2, 10, 3), (3, 20, 2), (7, 40, 1))),
        Gpu("a100-80gb", "nvidia-a100-80gb", _MIG_80),
        Gpu("h100", "nvidia-h100-80gb", _MIG_H100),
        Gpu("h100-mega", "nvidia-h100-mega-80gb", _MIG_H100),
        Gpu(
            "h200",
            "nvidia-h200-141gb",
            _mig((1, 18, 7), (1, 35, 4), (2, 35, 3), (3, 71, 2), (7, 141, 1)),
        ),
        Gpu(
            "b200",
            "nvidia-b200",
            _mig((1, 23, 7), (1, 45, 4), (2, 45, 3), (3, 90, 2), (7, 180, 1)),
        ),
        Gpu(
            "gb200",
            "nvidia-gb200",
            _mig((1, 23, 7), (1, 47, 4), (2, 47, 3), (3, 93, 2), (7, 186, 1)),
        ),
        Gpu("gb300", "nvidia-gb300"),
        Gpu("rtx-pro-6000", _RTX, _mig((1, 24, 4), (2, 48, 2), (4, 96, 1))),
        *(Gpu(f"rtx-pro-6000-1of{part}", _RTX) for part in (2, 4, 8)),
    )
}
_GPU_ALIASES = {
    "a100": "a100-40gb",
    "h100-80gb": "h100",
    "h100-mega-80gb": "h100-mega",
    "h200-141gb": "h200",
}

_SMALL = (2, 4, 8, 16, 32)
_N4 = (*_SMALL, 48, 64, 80)
_C3D = (4, 8, 16, 30, 60, 90, 180, 360)
_C4 = (2, 4, 8, 16, 24, 32, 48, 96, 144, 192, 288)
_USUAL = {"standard": 4, "highmem": 8, "highcpu": 2}

# Series: boot disks, sizes in vCPUs, and GiB per vCPU of each kind.
_SERIES: dict[str, tuple[tuple[str, ...], tuple[int, ...], dict[str, float] | dict[str, int]]] = {
    "e2": (_PERSISTENT, _SMALL, _USUAL | {"highcpu": 1}),
    "n1": (_PERSISTENT, (*_SMALL, 64, 96), {"standard": 3.75, "highmem": 6.5, "highcpu": 0.9}),
    "n2": (_PERSISTENT, (*_N4, 96, 128), _USUAL | {"highcpu": 1}),
    "n2d": (_PERSISTENT, (*_N4, 96, 128, 224), _USUAL | {"highcpu": 1}),
    "n4": (_HYPERDISK, _N4, _USUAL),
    "n4a": (_HYPERDISK, (*_SMALL, 48, 64), _USUAL),
    "n4d": (_HYPERDISK, (*_N4, 96), _USUAL),
    "t2a": (_PERSISTENT, (*_SMALL, 48), {"standard": 4}),
    "t2d": (_PERSISTENT, (*_SMALL, 48, 60), {"standard": 4}),
    "c2": (_PERSISTENT, (4, 8, 16, 30, 60), {"standard": 4}),
    "c2d": (_PERSISTENT, (*_SMALL, 56, 112), _USUAL),
    "c3": (_EITHER, (4, 8, 22, 44, 88, 176), _USUAL),
    "c3d": (_EITHER, _C3D, {"standard": 4, "highmem": 8}),
    "c4": (_HYPERDISK, _C4, {"standard": 3.75, "highmem": 7.75, "highcpu": 2}),
    "c4a": (_HYPERDISK, (*_SMALL, 48, 64, 72), _USUAL),
    "c4d": (
        _HYPERDISK,
        (*_SMALL, 48, 64, 96, 192, 384),
        {"standard": 3.875, "highmem": 7.875, "highcpu": 1.875},
    ),
    "m3": (_EITHER, (32, 64, 128), {"ultramem": 30.5}),
}
# Series: the numbers of local SSDs, and the vCPUs above which the smallest number drops out.
_SSDS = {
    "a2": ((1, 2, 4, 8), (12, 24, 48)),
    "c2": ((1, 2, 4, 8), (8, 16, 30)),
    "c2d": ((1, 2, 4, 8), (16, 32, 56)),
    "m3": ((4, 8), (64,)),
    "n2": ((1, 2, 4, 8, 16, 24), (10, 20, 40, 80)),
    "n2d": ((1, 2, 4, 8, 16, 24), (16, 48, 80)),
}
LOCAL_SSD_GIB = 375
_ARM = ("n4a", "t2a", "c4a", "a4x")
_OFF_THE_RULE = (
    "e2-highmem-32",
    "n2-highcpu-128",
    "n2-highmem-128",
    "n2d-highmem-128",
    "n2d-highmem-224",
)


def _machine(name: str, vcpus: int, gib: float, disks: tuple[str, ...]) -> GceMachine:
    return GceMachine(
        name=name,
        vcpus=vcpus,
        memory_mib=int(gib * 1024),
        architecture="arm64" if name.partition("-")[0] in _ARM else "x86_64",
        disk_types=disks,
    )


def _cpu_machines() -> Iterator[GceMachine]:
    for series, (disks, sizes, kinds) in _SERIES.items():
        for kind, ratio in kinds.items():
            for vcpus in sizes:
                if (name := f"{series}-{kind}-{vcpus}") not in _OFF_THE_RULE:
                    gib = vcpus * ratio if series == "n1" else math.floor(vcpus * ratio)
                    yield _machine(name, vcpus, gib, disks)


def _holding(machine: GceMachine, gpu: str, count: int) -> GceMachine:
    return replace(
        machine,
        accelerator=Accelerator("gpu", gpu, count),
        gke_accelerator=GPUS[gpu].gke_accelerator,
    )


def _gpu_machines() -> Iterator[GceMachine]:
    """Every machine type with GPUs.

    Of several machines with the same GPUs, the first is the one that `gpu` picks.
    """
    for vcpus, count in ((12, 1), (4, 1), (8, 1), (16, 1), (32, 1), (24, 2), (48, 4), (96, 8)):
        yield _holding(
            _machine(f"g2-standard-{vcpus}", vcpus, 4 * vcpus, _SOLID_STATE), "l4", count
        )
    for vcpus in (48, 96, 192, 384, 24, 12, 6):
        g4 = _machine(f"g4-standard-{vcpus}", vcpus, vcpus * 15 // 4, _HYPERDISK)
        part = f"-1of{48 // vcpus}" if vcpus < 48 else ""
        yield _holding(g4, f"rtx-pro-6000{part}", max(vcpus // 48, 1))
    for n in (1, 2, 4, 8):
        yield _holding(_machine(f"a2-highgpu-{n}g", 12 * n, 85 * n, _PERSISTENT), "a100-40gb", n)
        ultra = _machine(f"a2-ultragpu-{n}g", 12 * n, 170 * n, _PERSISTENT)
        yield replace(_holding(ultra, "a100-80gb", n), local_ssds=n)
        yield replace(
            _holding(_machine(f"a3-highgpu-{n}g", 26 * n, 234 * n, _EITHER), "h100", n),
            local_ssds=2 * n,
            fabric="tcpx" if n == 8 else None,
            modes=MODES if n == 8 else ("spot", "flex-start", "queued"),
        )
    yield _holding(_machine("a2-megagpu-16g", 96, 1360, _PERSISTENT), "a100-40gb", 16)
    mega = _machine("a3-megagpu-8g", 208, 1872, _EITHER)
    yield replace(_holding(mega, "h100-mega", 8), local_ssds=16, fabric="tcpxo")
    for name, gib, gpu in (("a3-ultragpu-8g", 2952, "h200"), ("a4-highgpu-8g", 3968, "b200")):
        eight = _holding(_machine(name, 224, gib, _HYPERDISK), gpu, 8)
        yield replace(eight, local_ssds=32, fabric="rdma", modes=_NOT_ON_DEMAND)
    for name, vcpus, gib, gpu in (
        ("a4x-highgpu-4g", 140, 884, "gb200"),
        ("a4x-maxgpu-4g-metal", 144, 960, "gb300"),
    ):
        tray = _holding(_machine(name, vcpus, gib, _HYPERDISK), gpu, 4)
        yield replace(
            tray, local_ssds=4, fabric="rdma", modes=("reservation",), nvlink_domain="1x72"
        )


def _tpu_machines() -> Iterator[GceMachine]:
    for name, vcpus, gib, generation, label in (
        ("ct3-hightpu-4t", 96, 340, "v3", "tpu-v3-device"),
        ("ct3p-hightpu-4t", 48, 340, "v3", "tpu-v3-slice"),
        ("ct4p-hightpu-4t", 240, 407, "v4", "tpu-v4-podslice"),
        ("ct5lp-hightpu-1t", 24, 48, "v5e", "tpu-v5-lite-podslice"),
        ("ct5lp-hightpu-4t", 112, 192, "v5e", "tpu-v5-lite-podslice"),
        ("ct5lp-hightpu-8t", 224, 384, "v5e", "tpu-v5-lite-podslice"),
        ("ct5p-hightpu-4t", 208, 448, "v5p", "tpu-v5p-slice"),
        ("ct6e-standard-1t", 44, 176, "v6e", "tpu-v6e-slice"),
        ("ct6e-standard-4t", 180, 720, "v6e", "tpu-v6e-slice"),
        # Compute Engine lists 360 vCPUs, but GKE's nodes have 180.
        ("ct6e-standard-8t", 180, 1440, "v6e", "tpu-v6e-slice"),
        ("tpu7x-standard-4t", 224, 960, "tpu7x", "tpu7x"),
    ):
        disks = {"v3": _PERSISTENT, "v4": _PERSISTENT, "v5e": _SOLID_STATE, "v5p": _SOLID_STATE}
        yield replace(
            _machine(name, vcpus, gib, disks.get(generation, _HYPERDISK)),
            accelerator=Accelerator("tpu", generation, int(name[-2])),
            gke_accelerator=label,
            modes=_NOT_SCHEDULED if generation in ("v3", "v4") else MODES,
        )


@cache
def _by_name() -> dict[str, GceMachine]:
    return {each.name: each for each in (*_gpu_machines(), *_tpu_machines(), *_cpu_machines())}


def lookup(name: str) -> GceMachine:
    """A machine type in any letter case, custom ones such as `n2-custom-8-32768` included."""
    wanted = name.strip().lower()
    if wanted in _by_name():
        return _by_name()[wanted]
    custom = r"(?:(e2|n2|n2d|n4|n4a|n4d)-)?custom-([1-9][0-9]{0,2})-([1-9][0-9]{2,6})(-ext)?"
    if match := re.fullmatch(custom, wanted):
        return _machine(wanted, int(match[2]), int(match[3]) / 1024, _SERIES[match[1] or "n1"][0])
    fix = nearest(name, _by_name(), SEE_MACHINES)
    raise HardwareError(f"{name!r} is not a known GKE machine type. {fix}")


def boot_disks(name: str) -> tuple[str, ...]:
    """What a machine type boots from, judged by its closest relatives if the catalog lacks it.

    The first is one that all of them take.
    """
    if name in _by_name():
        return _by_name()[name].disk_types
    words = name.split("-")
    for prefix in () if words[-1] == "metal" else (words[:2], words[:1]):
        start = "-".join([*prefix, ""])
        if kin := [m.disk_types for m in _by_name().values() if m.name.startswith(start)]:
            disks = dict.fromkeys(disk for each in kin for disk in each)
            return tuple(sorted(disks, key=lambda disk: not all(disk in each for each in kin)))
    return (*_HYPERDISK, *_PERSISTENT)


def ssd_choices(name: str) -> tuple[int, ...]:
    """How many local SSDs may be attached to a machine type. Empty where that is no choice."""
    try:
        machine = lookup(name)
    except HardwareError:
        return ()
    series, vcpus = name.partition("-")[0], machine.vcpus
    if series in ("n1", "custom"):
        return (*range(1, 9), 16, 24)
    if series == "g2" and machine.accelerator:
        return (machine.accelerator.per_node,)
    if series == "g4":
        return (vcpus // 12,) if vcpus >= 12 else ()
    if machine.local_ssds or series not in _SSDS:
        return ()
    counts, limits = _SSDS[series]
    return counts[sum(vcpus > limit for limit in limits) :]


def gpu(name: str) -> Gpu:
    """A GPU by its short name or by GKE's, in any letter case."""
    wanted = name.strip().lower().removeprefix("nvidia-").removeprefix("tesla-")
    if found := GPUS.get(_GPU_ALIASES.get(wanted, wanted)):
        return found
    raise HardwareError(f"{name!r} is not a GPU that GKE offers. {nearest(wanted, GPUS)}")


def gpu_machines(model: Gpu) -> list[GceMachine]:
    """The machines that hold a GPU. Where it attaches to N1, our default for each count."""
    attached = [
        _holding(lookup(f"n1-standard-{vcpus}"), model.name, count)
        for count, (vcpus, _) in model.n1_vcpus.items()
    ]
    return attached or [
        each
        for each in _by_name().values()
        if each.accelerator and each.accelerator.name == model.name
    ]


def with_gpus(name: str, count: int | None = None, machine: str | None = None) -> GceMachine:
    """The machine with `count` of a GPU: the named one, else the usual one. None is the fewest."""
    model = gpu(name)
    offered = [
        (each.accelerator.per_node, each) for each in gpu_machines(model) if each.accelerator
    ]
    counts = sorted({held for held, _ in offered})
    if count is not None and count not in counts:
        raise HardwareError(
            f"No machine has {count} {model.name} GPUs. Use {' or '.join(map(str, counts))}."
        )
    if machine and model.n1_vcpus:
        count, host = count or counts[0], lookup(machine)
        most = model.n1_vcpus[count][1]
        if not takes_cards(host.name) or host.vcpus > most:
            raise HardwareError(
                f"{count} {model.name} cannot attach to {host.name}. "
                f"Use an N1 machine of up to {most} vCPUs, or leave the machine out."
            )
        return _holding(host, model.name, count)
    fitting = [each for held, each in offered if count in (None, held)]
    for each in fitting:
        if machine is None or each.name == machine.lower():
            return each
    raise HardwareError(
        f"{machine} does not have {count or 'any'} {model.name} GPUs. "
        f"Use {' or '.join(each.name for each in fitting)}, or leave the machine out."
    )


def machines() -> Iterable[GceMachine]:
    """Every machine, and the N1 ones again with each count of each GPU that attaches to them."""
    attached = (each for model in GPUS.values() if model.n1_vcpus for each in gpu_machines(model))
    return [*_by_name().values(), *attached]


def system_machine(zone: str) -> str:
    """A small machine that the zone sells. us-central2, the home of TPU v4, has no E2."""
    return "n2-standard-4" if zone.startswith("us-central2-") else "e2-standard-4"
