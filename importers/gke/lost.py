"""What a stack that has lost its state left beside a GKE cluster, and the names that it had."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar

from accelfleet.clouds.errors import CloudError
from accelfleet.clouds.kubernetes import Kubernetes
from accelfleet.config.cluster import POOL_LABEL
from accelfleet.config.data import Json, at
from accelfleet.config.gcp.settings import short_name
from accelfleet.config.identity import SERVICE_ACCOUNT
from accelfleet.importers.gke.live import LiveCluster
from accelfleet.importers.names import key_for
from accelfleet.kinds.gcp import search

if TYPE_CHECKING:
    from accelfleet.clouds.gcp.client import GcpAccess

T = TypeVar("T")
_STACK = "accelfleet-stack"
_ACTS_AS = "iam.gke.io/gcp-service-account"


@dataclass(frozen=True)
class LostStack:
    fleet: str
    cluster: str
    """Its key."""
    account: str | None = None
    """Of its nodes."""
    buckets: dict[str, str] = field(default_factory=dict)
    """By purpose."""
    registry: str | None = None


def find(
    access: GcpAccess, cluster: LiveCluster, region: str, note: Callable[[str], None]
) -> LostStack | None:
    """None, and no call, unless accelfleet made one of the pools."""
    configs = [live.described.get("config", {}) for live in cluster.pools.values()]
    accounts = [c.get("serviceAccount", "") for c in configs if POOL_LABEL in c.get("labels", {})]
    if not accounts:
        return None

    def listed(what: str, read: Callable[[], Iterable[T]]) -> list[T]:
        try:
            return list(read())
        except CloudError as error:
            note(f"The {what} of the fleet that made these pools may be missing here. {error}")
            return []

    path = f"v1/projects/{cluster.project}/locations/{region}/repositories"
    found = listed("name", lambda: access.listed("artifactregistry", path, "repositories"))
    registries = {one["name"].rpartition("/")[2]: one for one in found}
    ids = [email.partition("@")[0] for email in accounts]
    # The nodes' account is named for `<fleet>-<cluster>`, and so by default is the cluster.
    names = [cluster.described["name"], *registries, *(id_.rpartition("-")[0] for id_ in ids)]
    prefix = next((name for name in names if short_name(name, 30) in ids), names[0])
    stack = (at(registries.get(prefix), "labels") or {}).get(_STACK, "")
    fleet = stack if prefix.startswith(f"{stack}-") else prefix.rpartition("-")[0]
    key = prefix.removeprefix(f"{fleet}-")
    if (key_for(fleet), key_for(key)) != (fleet, key):
        return None
    buckets: dict[str, list[str]] = {}
    for one in listed("buckets", lambda: search.buckets(access, f"{prefix}-")):
        if one.owner == prefix:
            buckets.setdefault(one.id.split("-")[-2], []).append(one.id)
    for purpose, several in buckets.items():
        if len(several) > 1:
            note(f"Set `buckets.{purpose}` to the one in use of {', '.join(several)}.")
    return LostStack(
        fleet,
        key,
        next((email for email in accounts if "@" in email), None),
        {purpose: ids[0] for purpose, ids in buckets.items() if len(ids) == 1},
        registries[prefix]["name"] if prefix in registries else None,
    )


def team_accounts(kubeconfig: Json) -> dict[str, str]:
    """By namespace, the Google account that its jobs act as. Raises CloudError."""
    named = {"metadata.name": SERVICE_ACCOUNT}
    found = Kubernetes(kubeconfig).listed("v1", "serviceaccounts", fields=named)
    marks = {at(one, "metadata.namespace"): at(one, "metadata.annotations") or {} for one in found}
    return {namespace: own[_ACTS_AS] for namespace, own in marks.items() if _ACTS_AS in own}
