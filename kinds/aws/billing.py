"""What clusters of either kind are billed for on AWS: support, NAT and file systems."""

import re
from collections.abc import Iterable, Iterator
from datetime import date

from accelfleet.catalog.kubernetes import eks_support
from accelfleet.catalog.prices import ON_DEMAND, OR, Item
from accelfleet.config.aws.kubernetes import KubernetesClusterSpec
from accelfleet.config.fleet import FleetSpec
from accelfleet.kinds import meters
from accelfleet.kinds.holding import Holding
from accelfleet.kinds.meters import Meter, first_of

_DEFAULT_THROUGHPUT = 250


def machine(product: str, choice: Iterable[str], region: str, mode: str) -> dict[Item, float]:
    """The item for one node, which may be any of a choice of machines.

    A reservation is billed at the on-demand rate. Blocks and plans have their own.
    """
    name = OR.join(sorted(set(choice) - {""}))
    return {Item(product, name, region, ON_DEMAND if mode == "reservation" else mode): 1}


def declared(cluster: Holding, region: str, fleet: FleetSpec) -> Iterator[Meter]:
    spec = fleet.clusters[cluster.name]
    if isinstance(spec, KubernetesClusterSpec) and not spec.kubernetes.existing:
        fee = support(cluster.name, spec.kubernetes.first_version, region)
        yield fee._replace(assumed=spec.kubernetes.version is None)
    if meters.makes_gateway(cluster):
        yield from nat(cluster, region)


def support(cluster: str, version: str, region: str) -> Meter:
    """EKS's fee for extended support. A version that the calendar lacks is newer than it."""
    ends = known.standard_ends if (known := eks_support(version)) else date.max
    return meters.extended_support(cluster, "eks", region)._replace(since=ends.isoformat())


def nat(cluster: Holding, region: str) -> Iterator[Meter]:
    items = Item("nat", "gateway", region), Item("ipv4", "address", region)
    yield meters.gateway(cluster.name, *items)


def file_system(one: Holding, product: str, region: str) -> Iterator[Meter]:
    """The charge for the Lustre file system that a holding is or has, if any."""
    inside = r"^(filesystem|(EnvironmentConfig\.)?FSxLustreConfig)\."
    settings = {re.sub(inside, "", path): value for path, value in one.settings.items()}
    if gib := first_of(settings, "SizeInGiB", "size_gib", "storageCapacity"):
        keys = ("PerUnitStorageThroughput", "throughput", "perUnitStorageThroughput")
        speed = str(int(first_of(settings, *keys) or _DEFAULT_THROUGHPUT))
        yield Meter(meters.file_system_line(one), (Item(product, speed, region),), (gib,))
