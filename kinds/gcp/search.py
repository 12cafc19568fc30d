"""Look in a Google project for what a fleet would create, and for what has its names."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from accelfleet.clouds.errors import unless_off
from accelfleet.config.data import Json, at
from accelfleet.kinds.billed_objects import Key, Thing, other_than
from accelfleet.kinds.gke import holdings as gke
from accelfleet.kinds.gke import live as gke_live
from accelfleet.kinds.tpu import holdings as tpu
from accelfleet.kinds.tpu import live as tpu_live

if TYPE_CHECKING:
    from accelfleet.clouds.clients import Clouds
    from accelfleet.clouds.gcp.client import GcpAccess

DISK, _DISK = "persistent disk", "gcp:compute/disk:Disk"
ROUTER = "gcp:compute/router:Router"
_BUCKET = re.compile(r"(.+)-(?:jobs|builds)-[0-9a-f]{7}")
"""A cluster's Pulumi name, the bucket's purpose, and Pulumi's random suffix."""


def existing(clouds: Clouds, wanted: Sequence[Thing]) -> Iterator[Thing]:
    """Those of `wanted` that exist, with one call for each collection that they are in."""
    ids = {one.id for one in wanted}
    collections = {one.id.rpartition("/")[0] for one in wanted if one.cluster not in ids}
    for path in sorted(collections):
        (parent, _, kind), (_, project, _, location, *_) = path.rpartition("/"), path.split("/")
        if kind == "clusters":
            found = clusters_and_pools(clouds, project, location)
        elif kind == "nodePools":
            found = _pools(parent, unless_off(partial(gke_live.pools_of, clouds, parent)))
        else:
            listed = unless_off(partial(tpu_live.requests_in, clouds, project, location))
            found = _requests(path, listed)
        yield from (one for one in found if one.id in ids and one.cluster not in ids)


def _listed(access: GcpAccess, api: str, path: str, key: str, **query: Any) -> list[Json]:
    return unless_off(partial(access.listed, api, path, key, **query))


def clusters_and_pools(clouds: Clouds, project: str, location: str = "-") -> Iterator[Thing]:
    """List a location's clusters with their pools. No label names a fleet, so `owner` is a name."""
    for one in gke_live.clusters_in(clouds, project, location):
        path = f"projects/{project}/locations/{one['location']}/clusters/{one['name']}"
        labels = one.get("resourceLabels", {})
        yield Thing(gke.CLUSTER.token, path, "", one["name"], one.get("status", ""), labels)
        yield from _pools(path, one.get("nodePools", []))


def _pools(cluster: str, pools: Sequence[Json]) -> Iterator[Thing]:
    for one in pools:
        yield Thing(
            gke.NODE_POOL.token,
            f"{cluster}/nodePools/{one['name']}",
            status=one.get("status", ""),
            marks=at(one, "config.labels") or {},
            account=at(one, "config.serviceAccount") or "",
        )


def _requests(path: str, requests: Sequence[Json]) -> Iterator[Thing]:
    for one in requests:
        if (status := tpu_live.as_live(one).status) != "DELETING":
            id_ = f"{path}/{one['name'].rpartition('/')[2]}"
            yield Thing(tpu.REQUEST.token, id_, status=status, marks=tpu_live.marks_of(one))


def buckets(access: GcpAccess, prefix: str) -> Iterator[Thing]:
    query = {"project": access.project, "prefix": prefix}
    for one in _listed(access, "storage", "storage/v1/b", "items", **query):
        if named := _BUCKET.fullmatch(one["name"]):
            yield _store(gke.BUCKET.token, one["name"], named[1], gke.BUCKET.noun)


def registries(access: GcpAccess, region: str) -> Iterator[Thing]:
    path = f"v1/projects/{access.project}/locations/{region}/repositories"
    for one in _listed(access, "artifactregistry", path, "repositories"):
        name = one["name"].rpartition("/")[2]
        yield _store(gke.REGISTRY.token, one["name"], name, gke.REGISTRY.noun)


def _store(token: str, id_: str, owner: str, noun: str) -> Thing:
    return Thing(token, id_, owner=owner, status="ACTIVE", called=noun, lasting=True)


def gateways(access: GcpAccess, region: str) -> Iterator[Thing]:
    """A router costs nothing, but the NAT gateway on it does."""
    path = f"projects/{access.project}/regions/{region}/routers"
    for one in _listed(access, "compute", path, "items"):
        if one.get("nats"):
            name = one["name"]
            yield Thing(ROUTER, f"{path}/{name}", "", name, "ACTIVE", called="Cloud NAT gateway")


def claimed(
    access: GcpAccess, owners: Mapping[str, str], known: Collection[Key]
) -> Iterator[Thing]:
    """The disks that were claimed in clusters that are not `known`.

    `owners` gives the Pulumi name of each cluster, by its path.
    """
    for path, owner in owners.items():
        if not other_than([Thing(gke.CLUSTER.token, path)], known):
            continue
        _, _, _, location, _, name = path.split("/")
        labels = {"goog-k8s-cluster-name": name, "goog-k8s-cluster-location": location}
        chosen = " ".join(f'(labels.{key} = "{value}")' for key, value in labels.items())
        every = f"projects/{access.project}/aggregated/disks"
        for page in unless_off(partial(access.pages, "compute", every, filter=chosen)):
            for one in (
                d for scope in page.get("items", {}).values() for d in scope.get("disks", [])
            ):
                if not one.get("users"):
                    id_, size = one["selfLink"][one["selfLink"].index("projects/") :], one["sizeGb"]
                    yield Thing(_DISK, id_, "", owner, f"{size} GiB", called=DISK, lasting=True)
