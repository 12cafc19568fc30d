"""Where to look for a fleet's strays: one search for each sort of thing in each place."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING

from accelfleet.config.aws.settings import AwsSettings
from accelfleet.config.fleet import FleetSpec
from accelfleet.config.gcp.settings import GcpSettings
from accelfleet.kinds import KIND_OF
from accelfleet.kinds.aws import search as aws_search
from accelfleet.kinds.billed_objects import Key, Thing
from accelfleet.kinds.gcp import search as gcp_search
from accelfleet.kinds.gke import holdings as gke
from accelfleet.kinds.hyperpod import holdings as hyperpod
from accelfleet.kinds.kind import Kind
from accelfleet.kinds.tpu import holdings as tpu
from accelfleet.kinds.whereabouts import Home

if TYPE_CHECKING:
    from accelfleet.clouds.clients import Clouds

Search = tuple[str, bool, Callable[[], Iterable[Thing]]]
"""What it looks for, whether a failure must be told, and the search."""
Reach = Callable[[AwsSettings | None, GcpSettings | None], "Clouds"]

MARKED = (hyperpod.CLUSTER.token, tpu.REQUEST.token)
"""The types whose objects say which stack made them."""
STORES = (
    gke.BUCKET.noun,
    gke.REGISTRY.noun,
    aws_search.BACKUP,
    aws_search.LOGS,
    aws_search.VOLUME,
    gcp_search.DISK,
)
"""The nouns of what a `destroy` leaves, and so is no sign of a fleet that runs."""


def _marked(kind: Kind, clouds: Clouds, known: set[str]) -> Iterator[Thing]:
    token = kind.sorts[0].token
    for one in kind.find(clouds, known):
        yield Thing(token, one.id, "", "", one.status, one.marks, one.noun, chips=one.chips)


def on_aws(
    reach: Reach,
    fleet: FleetSpec,
    present: set[Home],
    places: set[Home],
    known: set[str],
    keys: Collection[Key],
) -> Iterator[Search]:
    """The fleet's credentials need not reach a place that it has left."""
    default = {fleet.aws.region} if fleet.aws else set()
    used = {one.region for one in present if not one.project}
    for region in sorted(default | {one.region for one in places if not one.project}):
        settings = (fleet.aws or AwsSettings(region=region)).model_copy(update={"region": region})
        clouds, told = reach(settings, None), region in used
        access = clouds.aws({})
        planes = {one.plane: one.name for one in places if one.region == region and one.plane}
        yield (
            hyperpod.CLUSTER.noun,
            told or region in default,
            partial(_marked, KIND_OF[hyperpod.CLUSTER], clouds, known),
        )
        eks = partial(aws_search.clusters_and_pools, clouds, region, f"{fleet.name}-", planes, keys)
        yield "EKS cluster or node group", told, eks
        yield "file system", told, partial(aws_search.file_systems, access)
        yield "backup", told, partial(aws_search.backups, access)
        yield "NAT gateway", told, partial(aws_search.gateways, access)
        yield "log group", told, partial(aws_search.logs, access, f"{fleet.name}-", keys)
        yield "bucket or workspace", told, partial(aws_search.stores, access)
        yield "volume or load balancer", told, partial(aws_search.claimed, access, planes, keys)


def on_gcp(
    reach: Reach,
    fleet: FleetSpec,
    present: set[Home],
    places: set[Home],
    known: set[str],
    keys: Collection[Key],
) -> Iterator[Search]:
    """The searches in Google's projects.

    A fleet of TPU requests alone needs no permission to read GKE.
    """
    default = {fleet.gcp.project} if fleet.gcp else set()
    for project in sorted(default | {one.project for one in places if one.project}):
        own = fleet.gcp.model_copy(update={"project": project}) if fleet.gcp else None
        clouds = reach(None, own or GcpSettings.model_construct(project=project, zone=""))
        access = clouds.gcp({"id": f"projects/{project}"})
        used = {one.region for one in present if one.project == project}
        told = any(used)
        yield (
            tpu.REQUEST.noun,
            bool(used) or project in default,
            partial(_marked, KIND_OF[tpu.REQUEST], clouds, known),
        )
        yield (
            "GKE cluster or node pool",
            told,
            partial(gcp_search.clusters_and_pools, clouds, project),
        )
        planes = {one.plane: one.name for one in places if one.project == project and one.plane}
        yield "disk", told, partial(gcp_search.claimed, access, planes, keys)
        yield "bucket", told, partial(gcp_search.buckets, access, f"{fleet.name}-")
        for region in sorted({one.region for one in places if one.project == project} - {""}):
            yield "registry", region in used, partial(gcp_search.registries, access, region)
            yield "Cloud NAT gateway", region in used, partial(gcp_search.gateways, access, region)
