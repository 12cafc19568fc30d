"""What a HyperPod cluster, its pools and their own file systems are billed for."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from accelfleet.catalog.prices import ON_DEMAND, Item
from accelfleet.config.data import at
from accelfleet.config.fleet import FleetSpec
from accelfleet.config.hyperpod.eks import HyperPodSpec
from accelfleet.kinds import meters
from accelfleet.kinds.aws import billing as aws
from accelfleet.kinds.holding import REMOVED, Holding
from accelfleet.kinds.hyperpod.holdings import GROUP, SHARED_FILESYSTEM
from accelfleet.kinds.meters import (
    Billing,
    Disks,
    Meter,
    NodeBill,
    amount,
    first_of,
)

_BOUGHT_BY: dict[str | None, tuple[str, ...]] = {
    "spot": ("CapacityRequirements", "CapacityRequirements.Spot"),
    "training_plan": ("TrainingPlanArn",),
}


def _node(pool: Holding, region: str) -> NodeBill:
    """A pool's `overrides` outrank its keys."""
    settings = pool.settings
    undone = any(path + REMOVED in settings for path in _BOUGHT_BY.get(pool.mode, ()))
    sent = (mode for mode, (path, *_) in _BOUGHT_BY.items() if mode and settings.get(path))
    mode = next(sent, ON_DEMAND if undone else pool.mode or ON_DEMAND)
    flexible = settings.get("InstanceRequirements.InstanceTypes")
    choice = flexible or [first_of(settings, "InstanceType", "machine") or pool.hardware or ""]
    return NodeBill(mode, aws.machine("hyperpod", choice, region, mode), _disks(settings, region))


def _disks(settings: Mapping[str, Any], region: str) -> Disks:
    volumes = settings.get("InstanceStorageConfigs") or []
    gib = sum(amount(at(one, "EbsVolumeConfig.VolumeSizeInGB")) for one in volumes)
    yield "disks", Item("hyperpod-disk", "volume", region), gib or amount(settings.get("disk_gib"))


def _fixed(one: Holding, region: str) -> Iterable[Meter]:
    """The meters of a holding's file system.

    SageMaker itself bills the file systems of restricted pools.
    """
    return (
        aws.file_system(one, "hyperpod-fsx", region)
        if one.sort in (GROUP, SHARED_FILESYSTEM)
        else ()
    )


def _declared(cluster: Holding, region: str, fleet: FleetSpec) -> Iterator[Meter]:
    """The meters of a cluster in the file.

    The state has the control plane as a holding of its own, and the file does not.
    """
    spec = fleet.clusters[cluster.name]
    if isinstance(spec, HyperPodSpec) and not spec.kubernetes.existing:
        yield meters.control_plane(cluster.name, "eks", region)
    yield from aws.declared(cluster, region, fleet)


BILLING = Billing(node=_node, fixed=_fixed, nat=aws.nat, declared=_declared)
