"""The names and amounts in a cluster's Kueue objects, for what writes them and what reads them."""

import hashlib
import re

from accelfleet.config.outputs import PoolOutputs

API_VERSION = "kueue.x-k8s.io/v1beta2"
TEAM_LABEL = "accelfleet.io/team"
OWNER = "accelfleet.io/cluster"
"""The annotation that names an object's `<fleet>-<cluster>`, with `kueue: existing`."""
COHORT = "accelfleet"
TOPOLOGY = "accelfleet-nodes"
TEAM_ROLE = "accelfleet-team"
QUEUE_READER = "accelfleet-queue-reader"
"""The ClusterRole with which teams read what `queue` and `why` need, and its binding."""


def team_group(team: str) -> str:
    """The Kubernetes group in which EKS puts a team's IAM roles."""
    return f"accelfleet:team:{team}"


def policy_name(prefix: str) -> str:
    """The name of the policy that confines a cluster's teams. A binding adds `.NAMESPACE`.

    Another fleet may have a policy on the same cluster, and a component's name is free text.
    """
    plain = re.sub("[^a-z0-9]+", "-", prefix.lower())[:40]
    return f"accelfleet-{plain}-{hashlib.sha256(prefix.encode()).hexdigest()[:6]}"


def held(pool: PoolOutputs, slots: int) -> dict[str, int]:
    """What so many slots hold, in the units of a class: millicores, MiB and devices."""
    assert pool.slots
    largest = pool.slots.classes[-1]
    assert largest.resources
    return {
        resource: int(re.sub(r"\D", "", amount)) * slots // largest.slots
        for resource, amount in largest.resources.requests.items()
    }


def _units(resource: str) -> tuple[int, list[str]]:
    if resource == "memory" or resource.startswith("hugepages-"):
        return 1024, ["Mi", "Gi", "Ti", "Pi"]
    return 1000, ["m", "", "k", "M"] if resource == "cpu" else ["", "k", "M"]


def as_quantity(resource: str, amount: int) -> str:
    """An amount of a resource, in Kubernetes' canonical form, so that what Kueue writes back is
    no drift.
    """
    if amount == 0:
        return "0"
    base, suffixes = _units(resource)
    while amount % base == 0 and len(suffixes) > 1:
        amount, suffixes = amount // base, suffixes[1:]
    return f"{amount}{suffixes[0]}"


def as_amount(resource: str, quantity: object) -> int | None:
    """The inverse of `as_quantity`. None for what that cannot have written."""
    base, suffixes = _units(resource)
    parts = re.fullmatch(r"([0-9]{1,18})([A-Za-z]*)", str(quantity))
    if parts and parts[2] in suffixes:
        return int(int(parts[1]) * base ** suffixes.index(parts[2]))
    return 0 if str(quantity) == "0" else None
