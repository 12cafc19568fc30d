"""Sell out a zone, a machine, a TPU type or a way to buy, and bring its stock back.

To ask whether something is sold out, call `shortage` in `sandbox/stock.py`.
"""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from accelfleet.catalog import ec2, ec2_zones, gce, tpu
from accelfleet.catalog.machine import HardwareError
from accelfleet.sandbox import stock
from accelfleet.sandbox.aws import eks_objects
from accelfleet.sandbox.gcp import gke_objects
from accelfleet.sandbox.gcp import tpu as requests
from accelfleet.sandbox.sagemaker import provisioning
from accelfleet.sandbox.store import FakeCloud

FAULTS = {
    "sold-out": "A zone, machine, TPU type, `spot` or `on-demand` has no stock, until `clear`.",
    "slow-stockout": "The same, but the cloud gives one node and tries for a minute first.",
}
_GOOGLE_ZONE = r"[a-z]+-[a-z]+\d+-(ai\d+)?[a-z]"


def inject(cloud: FakeCloud, fault: str, name: str) -> str:
    if not _is_sold(key := stock.spelt(name)):
        raise ValueError(
            f"{name!r} is not a zone, a machine, a TPU type, `spot` or `on-demand`. Write one such "
            "as usw2-az1, us-east5-a, p5.48xlarge or v5p-32. For one cluster or pool, use "
            "`stockout`."
        )
    cloud.objects(stock.KIND)[key] = {"fault": fault}
    return f"{name} has no stock for anyone, until `clear {name}`."


def _is_sold(name: str) -> bool:
    for lookup in (ec2.lookup, gce.lookup, tpu.canonical):
        with suppress(HardwareError):
            return bool(lookup(name))
    return bool(
        name in (stock.SPOT, stock.ON_DEMAND)
        or re.fullmatch(_GOOGLE_ZONE, name)
        or ec2_zones.zones_of(name)
        or name in json.loads(ec2_zones.SNAPSHOT.read_bytes())["zones"]
    )


def clear(cloud: FakeCloud, name: str) -> None:
    """Bring stock back, to all that lacked nodes for want of it and can still take them."""
    if (key := stock.spelt(name)) in cloud.objects(stock.KIND):
        waiting = list(_waiting(cloud))
        del cloud.objects(stock.KIND)[key]
        for restock in waiting:
            restock()


def _waiting(cloud: FakeCloud) -> Iterator[Callable[[], None]]:
    """For each thing that a lasting shortage touches, the call that tries again to fill it."""
    for key, group in eks_objects.groups(cloud).items():
        if eks_objects.shortage(cloud, group):
            yield partial(eks_objects.restock, cloud, eks_objects.stored_group(cloud, key))
    for path, pool in gke_objects.pools(cloud).items():
        if gke_objects.is_exhausted(cloud, pool):
            yield partial(gke_objects.restock, cloud, gke_objects.stored_pool(cloud, path))
    for cluster in cloud.objects("cluster").values():
        if names := provisioning.shortages(cloud, cluster, cluster["spec"]):
            yield partial(provisioning.restock, cloud, cluster, names)
    for request in cloud.objects(requests.KIND).values():
        if request.get("waits") and request["state"]["state"] in requests.QUEUED:
            yield partial(requests.queue, cloud, request)
