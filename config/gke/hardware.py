"""The keys that name a GKE pool's hardware, and the machine and slice that follow from them."""

import math
from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator

from accelfleet.catalog import gce, gce_zones, tpu
from accelfleet.catalog.machine import Accelerator, AcceleratorType, HardwareError, nearest
from accelfleet.catalog.tpu import Slice
from accelfleet.config.base import Count, PositiveCount, Problem, Spec, shaped
from accelfleet.config.cluster import PoolSpec
from accelfleet.config.gcp.settings import RESOURCE_NAME


def _lower(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


Lower = Annotated[str, BeforeValidator(_lower)]
TpuName = Annotated[str, AfterValidator(tpu.canonical)]
Topology = Annotated[Lower, shaped(r"[1-9]\d{0,3}(x[1-9]\d{0,3}){1,2}", "a topology", "4x4x8")]
GkeName = Annotated[Lower, shaped(RESOURCE_NAME, "a name that Google gives", "its documentation")]
Devices = Annotated[PositiveCount, Field(le=1024)]
LocalSsds = Annotated[Count, Field(le=1024)]
DiskType = Literal["pd-balanced", "pd-ssd", "pd-standard", "hyperdisk-balanced"]
GPU_DRIVERS = {"default": "DEFAULT", "latest": "LATEST", "none": "INSTALLATION_DISABLED"}
"""Each `gpu_driver`, as GKE's API spells it."""


class Hardware(Spec):
    """What a machine type that is newer than the catalog holds."""

    SHOWN = "gpu tpu"

    vcpus: Annotated[PositiveCount, Field(le=10_000)]
    """Its vCPUs."""
    memory_gib: Annotated[float, Field(gt=0, le=100_000)]
    """Its memory."""
    gpu: GkeName | None = None
    """GKE's name for its GPUs, as in `nvidia-b200`."""
    tpu: GkeName | None = None
    """GKE's name for its TPUs, as in `tpu7x`. The pool then needs a `topology`."""
    per_node: Devices = 1
    """Its GPUs or TPU chips."""
    local_ssds: LocalSsds = 0
    """The local SSDs that come with it."""
    architecture: Literal["x86_64", "arm64"] = "x86_64"
    """Its CPUs' architecture."""

    def problems(self) -> Iterator[Problem]:
        if self.gpu and self.tpu:
            yield Problem(("tpu",), "A machine has GPUs or TPUs, not both. Remove one.")

    def machine(self, name: str) -> gce.GceMachine:
        label = self.gpu or self.tpu
        kind: AcceleratorType = "gpu" if self.gpu else "tpu"
        short = label.removeprefix("nvidia-") if label else None
        return gce.GceMachine(
            name=name,
            vcpus=self.vcpus,
            memory_mib=int(self.memory_gib * 1024),
            architecture=self.architecture,
            accelerator=Accelerator(kind, short, self.per_node) if short else None,
            gke_accelerator=label,
            local_ssds=self.local_ssds,
            disk_types=gce.boot_disks(name),
        )

    def slice(self, topology: str | None) -> Slice | None:
        if not self.tpu:
            return None
        shape = tuple(map(int, topology.split("x"))) if topology else ()
        if not shape or math.prod(shape) % self.per_node:
            raise HardwareError(
                f"The pool needs a topology that VMs of {self.per_node} chips fill, and has "
                f"{topology or 'none'}. Write one such as 2x2x{self.per_node}."
            )
        return Slice(tpu.Generation(name=self.tpu, workload_policy=True), shape, self.per_node)


class BootDisk(Spec):
    """Each node's boot disk."""

    size_gib: Annotated[Count, Field(ge=12, le=65536)] | None = None
    """Default: 200 with accelerators, else 100."""
    type: DiskType | None = None
    """Default: `pd-balanced`, or `hyperdisk-balanced` where the machine needs it."""


class GkeHardwareSpec(PoolSpec):
    SHOWN = "machine gpu tpu topology mig"

    hardware: Hardware | None = None
    """Describes a `machine` that the catalog lacks."""
    machine: GkeName | None = None
    """A machine type. Default: derived from `gpu` or `tpu`."""
    gpu: Annotated[str, AfterValidator(lambda name: gce.gpu(name).name)] | None = None
    """A GPU, as in `l4` or `h100`."""
    gpus_per_node: Devices | None = None
    """Default: the fewest that Google sells in one machine."""
    tpu: TpuName | None = None
    """One slice, as in `v6e-16` or `v4-4x4x8`."""
    topology: Topology | None = None
    """The slice's shape. Default: the most cube-like one of its size."""
    disk: BootDisk = BootDisk.model_construct()
    """Each node's boot disk."""
    local_ssds: LocalSsds | None = None
    """Local SSDs of 375 GiB, for ephemeral storage. Default: the machine's own."""
    mig: Lower | None = None
    """The size of each GPU's MIG partitions, as in `1g.10gb`."""
    time_sharing: Annotated[Count, Field(ge=2, le=48)] | None = None
    """How many pods take turns on each GPU or MIG partition."""
    gpu_driver: Literal["default", "latest", "none"] = "default"
    """The NVIDIA driver that GKE installs."""
    gpu_direct: bool | None = None
    """Attach the GPUDirect or RDMA networks. Default: on if the machine has them and its GPUs are
    not shared."""
    nccl_installer: bool = False
    """On H200 and B200, have GKE install NCCL's RDMA plugin. Needs GKE 1.36.2-gke.1368000."""
    extra_networks: bool = False
    """On v6e and tpu7x, attach the other NICs, for traffic between slices."""

    @field_validator("machine")
    @classmethod
    def _in_catalog(cls, name: str | None, info: ValidationInfo) -> str | None:
        if name and info.data.get("hardware", "refused") is None:
            try:
                gce.lookup(name)
            except HardwareError as error:
                raise ValueError(
                    f"{error} For a newer machine, add `hardware: {{vcpus: N, memory_gib: N}}`."
                ) from None
        return name

    def tpu_slice(self) -> Slice | None:
        if self.hardware:
            return self.hardware.slice(self.topology)
        if self.tpu:
            return _slice_on_gke(self.tpu, self.topology, self.machine)
        return tpu.on_machine(self.machine, self.topology) if self.machine else None

    def gce_machine(self) -> gce.GceMachine:
        if self.hardware and self.machine:
            return self.hardware.machine(self.machine)
        if self.gpu:
            return gce.with_gpus(self.gpu, self.gpus_per_node, self.machine)
        chips = self.tpu_slice()
        return gce.lookup((chips.machine if chips else self.machine) or "")

    def gpus(self) -> Accelerator | None:
        devices = self.gce_machine().accelerator
        return devices if devices and devices.type == "gpu" else None

    def boot_disk(self) -> tuple[str, int]:
        """Its type, and its size in GiB."""
        machine = self.gce_machine()
        default = 200 if machine.accelerator else 100
        return self.disk.type or machine.disk_types[0], self.disk.size_gib or default

    def ssd_count(self) -> int:
        return self.local_ssds or self.gce_machine().local_ssds

    def units_per_gpu(self) -> int:
        return (self._partitions()[self.mig] if self.mig else 1) * (self.time_sharing or 1)

    def has_fabric(self) -> bool:
        if self.gpu_direct is None:
            return bool(self.gce_machine().fabric) and not (self.mig or self.time_sharing)
        return self.gpu_direct

    def has_accelerator_networks(self) -> bool:
        """Whether GKE builds networks for the machine's other NICs, on GPUs or on TPUs."""
        return self.has_fabric() or self.extra_networks

    def is_gb300(self) -> bool:
        """Whether the machines are GB300s.

        These are bare metal, which needs more of the pool and of its cluster.
        """
        return self.gce_machine().name.startswith("a4x-maxgpu-")

    def offer(self) -> gce_zones.Availability | None:
        """Where the catalog says that it is sold. It does not know a newer machine's zones."""
        if self.hardware and not any(each.name == self.machine for each in gce.machines()):
            return None
        return gce_zones.of_machine(self.gce_machine())

    def hardware_key(self) -> str:
        return next(key for key in ("gpu", "tpu", "machine") if getattr(self, key))

    def _partitions(self) -> dict[str, int]:
        gpus = self.gpus()
        return gce.GPUS[gpus.name].partitions if gpus and gpus.name in gce.GPUS else {}

    def naming_problem(self) -> Problem | None:
        """Why the keys name no hardware. Every other check needs to know the machine."""
        if self.gpu and self.tpu:
            return Problem(("tpu",), "A pool has `gpu` or `tpu`, not both. Make two pools.")
        if self.hardware and (self.gpu or self.tpu or not self.machine):
            return Problem(
                ("hardware",),
                "`hardware` describes the pool's `machine`. Give that, and no `gpu` or `tpu`.",
            )
        if not (self.machine or self.gpu or self.tpu):
            return Problem((), "The pool names no hardware. Give `machine`, `gpu` or `tpu`.")
        try:
            self.gce_machine()
            self.tpu_slice()
        except HardwareError as error:
            keys = ("gpus_per_node", "topology", "machine", "tpu", "gpu")
            return Problem((next(key for key in keys if getattr(self, key)),), str(error))
        return None

    def hardware_problems(self) -> Iterator[Problem]:
        machine = self.gce_machine()
        if self.topology and not self.tpu_slice():
            yield Problem(("topology",), f"{machine.name} has no TPUs. Remove the topology.")
        if self.disk.type and self.disk.type not in machine.disk_types:
            yield Problem(
                ("disk", "type"),
                f"{machine.name} cannot boot from {self.disk.type}. "
                f"Use {' or '.join(machine.disk_types)}.",
            )
        if self.local_ssds not in (None, machine.local_ssds):
            yield from self._ssd_problems(machine)
        chips = self.tpu_slice()
        if self.extra_networks and not (
            chips and (self.hardware or chips.generation.name in ("v6e", "tpu7x"))
        ):
            yield Problem(
                ("extra_networks",),
                f"extra_networks is for v6e and tpu7x TPUs, and this pool has {machine.name}. "
                + ("Use gpu_direct." if machine.fabric else "Remove it."),
            )
        if gpus := self.gpus():
            yield from self._gpu_problems(machine, gpus)
            return
        for key in ("gpus_per_node", "mig", "time_sharing", "gpu_direct", "nccl_installer"):
            if getattr(self, key):
                other = "use extra_networks" if chips and key == "gpu_direct" else "add `gpu`"
                yield Problem((key,), f"{machine.name} has no GPUs. Remove {key}, or {other}.")

    def _ssd_problems(self, machine: gce.GceMachine) -> Iterator[Problem]:
        choices = gce.ssd_choices(machine.name)
        if self.hardware:
            fault = "is described by `hardware`. Give the number there, as `hardware.local_ssds`"
        elif machine.local_ssds:
            fault = f"always has {machine.local_ssds} local SSDs. Remove local_ssds"
        elif not choices:
            fault = "takes no local SSDs. Remove local_ssds, or use a machine such as n2-standard-8"
        elif self.local_ssds not in choices:
            numbers = " or ".join(map(str, choices))
            fault = f"cannot have {self.local_ssds} local SSDs. Use {numbers}"
        else:
            return
        yield Problem(("local_ssds",), f"{machine.name} {fault}.")

    def _gpu_problems(self, machine: gce.GceMachine, gpus: Accelerator) -> Iterator[Problem]:
        if self.gpus_per_node not in (None, gpus.per_node):
            yield Problem(
                ("gpus_per_node",),
                f"{machine.name} has {gpus.per_node} GPUs, not {self.gpus_per_node}. Remove this.",
            )
        if gpus.name in gce.GPUS and (retired := gce.GPUS[gpus.name].retired):
            yield Problem(("gpu",), f"Google ended support for {gpus.name} on {retired}. Use l4.")
        if self.mig and self.mig not in (sizes := self._partitions()):
            fix = nearest(self.mig, sizes) if sizes else "It has none: use time_sharing."
            yield Problem(("mig",), f"{gpus.name} has no MIG size {self.mig!r}. {fix}")
        if self.gpu_direct and not (machine.fabric or self.hardware):
            yield Problem(("gpu_direct",), f"{machine.name} has no GPUDirect. Remove gpu_direct.")
        elif self.gpu_direct and (self.mig or self.time_sharing):
            yield Problem(
                ("gpu_direct",),
                "GPUDirect needs whole GPUs, so it does not go with MIG or time-sharing. "
                "Remove one of them.",
            )
        if self.nccl_installer and not (gpus.name in ("h200", "b200") and self.has_fabric()):
            yield Problem(
                ("nccl_installer",),
                "GKE installs NCCL's plugin only on H200 and B200 with RDMA. This pool of "
                f"{gpus.name} does not qualify. Remove nccl_installer.",
            )


def _slice_on_gke(name: str, topology: str | None, machine: str | None) -> Slice:
    chips = tpu.lookup(name, topology, machine)
    if not chips.machine:
        raise HardwareError(f"GKE does not offer {name}. Ask for it under `tpu_requests`.")
    return chips
