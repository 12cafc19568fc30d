"""What about a pool itself keeps a pod off it: its size, its state or its nodes."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction

from accelfleet.config.cluster import GROUP_LABEL, POOL_LABEL
from accelfleet.config.data import Json, at, items_at
from accelfleet.jobs.queues import objects as kube
from accelfleet.jobs.queues.cluster import QueuedCluster

_NO_STOCK = re.compile(
    r"insufficient ?(instance)? ?capacity|sufficient \S* ?capacity|unfulfillableCapacity"
    r"|stockout|resource_?pool_?exhausted|out of resources|not have enough resources",
    re.IGNORECASE,
)
_NOUNS = {"nvidia.com/gpu": "GPUs", "google.com/tpu": "TPU chips", "cpu": "vCPUs"}


@dataclass(frozen=True)
class Obstacle:
    cause: str
    says: str
    """The rest of a sentence that starts with the job's name."""
    cure: str | None = None
    pool: str | None = None
    quote: str | None = None
    """The words of the scheduler, the autoscaler or the cloud, where they say more than Kueue's."""


def waiting(
    cause: str, because: str, cure: str, pool: str | None = None, quote: str | None = None
) -> Obstacle:
    return Obstacle(cause, f"is waiting because {because}", cure, pool, quote)


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def listing(names: Iterable[str]) -> str:
    *rest, last = known = list(dict.fromkeys(names))
    if len(known) > 3:
        rest, last = known[:3], f"{len(known) - 3} more"
    return f"{', '.join(rest)} and {last}" if rest else last


def measure(resource: str, amount: Fraction) -> str:
    if resource == "memory" or resource.startswith("hugepages-"):
        return f"{round(float(amount / 2**30), 2):g} GiB of {resource}"
    return f"{float(amount):g} {_NOUNS.get(resource, f'of {resource}')}"


def nodes_of(site: QueuedCluster, pool: str) -> list[Json]:
    selector = site.pools[pool].node_selector
    naming = next(([key] for key in (GROUP_LABEL, POOL_LABEL) if key in selector), selector)
    nodes = site.listed("nodes")
    return [one for one in nodes if all(kube.label(one, key) == selector[key] for key in naming)]


def no_pool(site: QueuedCluster, pod: Json) -> Obstacle:
    selector = ", ".join(f"{key}={value}" for key, value in (pod.get("nodeSelector") or {}).items())
    return waiting(
        "no_pool",
        f"no pool of cluster {site.name} matches its node selector ({selector or 'an affinity'})",
        "Submit it again for one of the fleet's pools. `accelfleet job` writes the selector.",
    )


def too_large(
    site: QueuedCluster, pool: str, pod: Json, *, strict: bool = False
) -> Obstacle | None:
    """Say so if a pod is too large for a pool.

    A pod a little over the largest class may still fit a node. `strict` refuses that too.
    """
    meter, asked = site.meters[pool], kube.requests(pod)
    assert meter.pool.slots
    whole = {key: size * meter.pool.slots.per_node for key, size in meter.slot(not strict).items()}
    devices = {each.device: Fraction() for each in site.meters.values() if each.device}
    for resource, most in sorted((devices | whole).items(), key=lambda pair: "/" not in pair[0]):
        if asked.get(resource, 0) > most:
            room = meter.node.get(resource)
            return waiting(
                "too_large",
                f"one of its pods asks for {measure(resource, asked[resource])}, and a node of "
                f"{site.name}/{pool} has {measure(resource, room) if room else 'none'} for jobs",
                "It can never start as it is. Submit it again with smaller pods, or on a pool "
                "with larger nodes.",
                pool,
            )
    return None


def closed(site: QueuedCluster, pool: str) -> Obstacle | None:
    """Say so if the fleet file itself keeps jobs off the pool."""
    name, described = f"{site.name}/{pool}", site.pools[pool]
    if described.drain:
        return waiting(
            "draining",
            f"{name} is draining, so no new job starts there",
            "Submit it to another pool, or remove `drain: true` and run `accelfleet up`.",
            pool,
        )
    if not described.nodes.max:
        size = "slices" if described.slices else "nodes"
        return waiting(
            "pool_at_zero",
            f"{name} is set to zero nodes",
            f"Raise the pool's `{size}` and run `accelfleet up`, or submit it to another pool.",
            pool,
        )
    return None


def sold_out(site: QueuedCluster, pool: str | None, quote: str) -> Obstacle | None:
    if not _NO_STOCK.search(quote):
        return None
    return waiting(
        "sold_out",
        f"the cloud is sold out of machines for {f'{site.name}/{pool}' if pool else 'it'}",
        "It needs the cloud to find stock. To start sooner, submit it to another pool, or give "
        "the pool a reservation or another zone.",
        pool,
        quote,
    )


def short_of_nodes(site: QueuedCluster, pool: str) -> Obstacle | None:
    """Say so if a pool has no node that takes pods, or fewer than it is meant to have."""
    name, size, failure = f"{site.name}/{pool}", site.pools[pool].nodes, site.failures.get(pool)
    ready = sum(map(_takes_pods, nodes_of(site, pool)))
    if found := sold_out(site, pool, failure or ""):
        return found
    if ready >= max(size.min, 1):
        return None
    if size.min:
        return waiting(
            "nodes_missing" if ready else "pool_at_zero",
            f"{name} has {ready} of its {count(size.min, 'node')} ready for jobs",
            "It starts when the nodes are there. `accelfleet status` says if the cloud is sold "
            "out, and `accelfleet nodes` if they are unhealthy.",
            pool,
            failure,
        )
    return waiting(
        "pool_at_zero",
        f"{name} is at zero nodes, and its autoscaler has not brought one yet",
        "It starts when a node joins, which takes some minutes if the cloud has stock.",
        pool,
        failure,
    )


def _takes_pods(node: Json) -> bool:
    failed = any(
        taint.get("key") == "sagemaker.amazonaws.com/node-health-status"
        for taint in items_at(node, "spec.taints")
    )
    return bool(kube.condition(node, "Ready")) and not (failed or at(node, "spec.unschedulable"))
