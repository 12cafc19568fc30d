"""How a person signs in to a GKE cluster."""

import shlex

from accelfleet.config.fleet import FleetSpec
from accelfleet.config.gcp.settings import region_of
from accelfleet.config.gke.cluster import GkeSpec
from accelfleet.config.outputs import ClusterOutputs
from accelfleet.kinds.sign_in import PlaneAddress, SignIn


def address_of(fleet: FleetSpec, cluster: str) -> PlaneAddress:
    spec = fleet.clusters[cluster]
    assert isinstance(spec, GkeSpec)
    assert fleet.gcp
    own = f"{region_of(spec.home_zone(fleet.gcp))}/{fleet.cloud_name(cluster)}"
    location, _, name = (spec.existing or own).partition("/")
    return PlaneAddress(f"{fleet.gcp.project}_{location}", name)


def of(fleet: FleetSpec, cluster: str, team: str | None, deployed: ClusterOutputs) -> SignIn:
    spec = fleet.clusters[cluster]
    assert isinstance(spec, GkeSpec)
    assert fleet.gcp
    project, location = fleet.gcp.project, deployed.location
    words = ["gcloud", "container", "clusters", "get-credentials", deployed.name]
    words += ["--location", location, "--project", project]
    # Someone else's cluster may keep its DNS endpoint closed. The stack then uses its IP address.
    if not spec.existing or (deployed.endpoint or "").endswith(".gke.goog"):
        words.append("--dns-endpoint")
    if not team:
        who = f"You need a role such as roles/container.developer in {project}"
    elif groups := fleet.teams[team].access.google_groups:
        who = f"You must be in {' or '.join(groups)}"
    else:
        who = f"Your Google group must be in `teams.{team}.access.google_groups`"
    note = f"{who}. You also need gke-gcloud-auth-plugin."
    return SignIn(shlex.join(words), f"gke_{project}_{location}_{deployed.name}", [note])
