"""A live node group in the fleet file's terms, for `import` to print and adoption to compare."""

from collections.abc import Sequence
from dataclasses import dataclass

from accelfleet.catalog import ec2
from accelfleet.catalog.machine import HardwareError
from accelfleet.catalog.nodes import DEVICES
from accelfleet.config.cluster import DRAIN
from accelfleet.config.data import Json, at, items_at
from accelfleet.kinds.eks.adopted import Shape, is_kept_empty
from accelfleet.kinds.eks.holdings import MODES

_RESERVATION = "CapacityReservationSpecification.CapacityReservationTarget.CapacityReservationId"
_SMALLEST_DISK = 20
"""The volume of EKS's images, and the least that `disk_gib` takes."""


@dataclass(frozen=True, kw_only=True)
class GroupKeys:
    """None stands for what cannot be told."""

    machines: Sequence[str]
    """`machine`, which is the smallest, and then `other_machines`."""
    nodes: tuple[int, int]
    mode: str | None
    reservation: str | None
    efa: bool | None
    placement_group: str | None
    disk_gib: int | None
    disk_type: str | None
    labels: dict[str, str]
    taints: list[str]
    drain: bool

    @property
    def shape(self) -> Shape:
        machine = next(iter(self.machines), None)
        return Shape(machine, self.reservation, self.disk_type, self.disk_gib, bool(self.efa))


def keys_of(group: Json, template: Json | None, known: Shape | None = None) -> GroupKeys:
    """`template` is the data of the group's launch template: empty if it has none, and None if
    that cannot be read. What was `known` of the group then takes its place.
    """
    shape = (known or Shape()) if template is None else _shape(group, template)
    told = template is not None or known is not None
    types = group.get("instanceTypes") or list(filter(None, [shape.machine]))
    machines = sorted(types, key=_size)
    least, most = (group["scalingConfig"][key] for key in ("minSize", "maxSize"))
    bought = "reservation" if shape.reservation else "on-demand"
    taints = sorted(group.get("taints", []), key=lambda one: one["key"] not in DEVICES.values())
    return GroupKeys(
        machines=machines,
        nodes=(0, 0) if is_kept_empty(least, most, group.get("tags", {})) else (least, most),
        mode=MODES.get(group.get("capacityType", ""), bought if told else None),
        reservation=shape.reservation,
        efa=(shape.efa if told else None) if template is None else _has_all_efa(template, machines),
        placement_group=None if template is None else at(template, "Placement.GroupName") or "",
        disk_gib=shape.disk_gib,
        disk_type=shape.disk_type,
        labels=dict(group.get("labels", {})),
        taints=[taint_text(one) for one in taints if one["key"] != DRAIN.key],
        drain=any(one["key"] == DRAIN.key for one in taints),
    )


def taint_text(taint: Json) -> str:
    """A taint of EKS's, as in `key=value:NoSchedule`."""
    value = f"={taint['value']}" if taint.get("value") else ""
    return f"{taint['key']}{value}:{taint['effect'].title().replace('_', '')}"


def efa_cards(template: Json) -> set[int]:
    """The network cards that a template gives an EFA interface."""
    interfaces = template.get("NetworkInterfaces", [])
    return {i.get("NetworkCardIndex", 0) for i in interfaces if "efa" in i.get("InterfaceType", "")}


def _has_all_efa(template: Json, machines: Sequence[str]) -> bool:
    """Jobs ask for every EFA of their machine, so they would never fit a node that has fewer."""
    try:
        return len(efa_cards(template)) >= max(len(ec2.lookup(machines[0]).efa_cards), 1)
    except (HardwareError, IndexError):
        return bool(efa_cards(template))


def _shape(group: Json, template: Json) -> Shape:
    # Bottlerocket keeps images on a second, larger volume.
    volumes = [one["Ebs"] for one in items_at(template, "BlockDeviceMappings") if "Ebs" in one]
    disk: Json = max(volumes, key=lambda one: one.get("VolumeSize", 0), default={})
    unsized = None if "ImageId" in template else _SMALLEST_DISK
    size = group.get("diskSize") or disk.get("VolumeSize") or unsized
    return Shape(
        template.get("InstanceType"),
        at(template, _RESERVATION),
        disk["VolumeType"] if disk.get("VolumeType") in ("gp2", "gp3") else None,
        size if size and size >= _SMALLEST_DISK else None,
    )


def _size(machine: str) -> tuple[int, int]:
    try:
        found = ec2.lookup(machine)
    except HardwareError:
        return 0, 0
    return found.vcpus, found.memory_mib
