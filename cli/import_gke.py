"""`accelfleet import gke:PROJECT/LOCATION/NAME`: read a cluster and its node pools."""

import re

from accelfleet.cli.console import Failure, Status
from accelfleet.clouds.clients import Clouds
from accelfleet.clouds.errors import CloudError
from accelfleet.config.base import shown
from accelfleet.config.data import Json, at
from accelfleet.importers.gke import lost
from accelfleet.importers.gke.cluster import import_cluster, region_of_cluster
from accelfleet.importers.gke.live import cluster_named, every_cluster, read_pools
from accelfleet.importers.result import Imported, faults_of
from accelfleet.importers.source import Source
from accelfleet.kinds.occupants import some

_FORM = "Write it as in gke:my-project/us-central1/my-cluster."


def import_gke(place: str, region: str | None, adopt: bool) -> Imported:
    if region:
        message = "--region is for AWS, and SOURCE has the location. Remove it."
        raise Failure(message, Status.BAD_INPUT)
    if not (parts := re.fullmatch(r"([^/]+)/([a-z]+-[a-z]+\d\d?(?:-[a-z])?)/([a-z0-9-]+)", place)):
        message = f"{shown(place)} is not a project, a region or zone, and a cluster. {_FORM}"
        raise Failure(message, Status.BAD_INPUT)
    project, location, name = parts.groups()
    area = region_of_cluster(location)
    if faults := faults_of({"name": "fleet", "gcp": {"project": project, "zone": f"{area}-b"}}):
        raise Failure(f"{faults[0].message} {_FORM}", Status.BAD_INPUT)
    clouds, source = Clouds(None, None), Source.of({}, f"gke:{place}")
    described = _cluster(clouds, project, location, name)
    if at(described, "autopilot.enabled"):
        raise Failure(
            f"{name} is an Autopilot cluster. Google makes and removes its nodes for each pod, so "
            "it has no pools to describe or adopt. A fleet needs a Standard cluster.",
            Status.BAD_INPUT,
        )
    cluster = read_pools(clouds, project, described)
    left = lost.find(clouds.gcp({"id": f"projects/{project}"}), cluster, area, source.note)
    return import_cluster(source, cluster, left, adopt)


def _cluster(clouds: Clouds, project: str, location: str, name: str) -> Json:
    try:
        found = cluster_named(clouds, project, location, name)
    except CloudError as error:
        needs = " That takes container.clusters.list." * (error.code == "403")
        raise Failure(f"Could not look for the cluster {name}. {error}{needs}") from None
    if found:
        return found
    others = every_cluster(clouds, project)
    hint = f"It has {some(others)}." if others else "Check the names, and that GKE's API is on."
    raise Failure(f"{project} has no cluster {name} in {location}. {hint}", Status.BAD_INPUT)
