"""The plugins, tools, APIs and roles that GKE clusters need."""

from collections.abc import Iterator

from accelfleet.clouds.checks import Check, finding
from accelfleet.clouds.gcp import roles
from accelfleet.clouds.needs import Needs, Program
from accelfleet.config.fleet import FleetSpec
from accelfleet.config.gke.cluster import GkeSpec

GKE_APIS = ("artifactregistry", "compute", "container", "iam", "storage")
_ALWAYS = (roles.GKE, roles.COMPUTE, roles.NODES)
_PLUGIN = "gke-gcloud-auth-plugin"
_SIGN_IN = Program(_PLUGIN, f"GKE needs `{_PLUGIN}`", f"Run `gcloud components install {_PLUGIN}`.")


def of(fleet: FleetSpec) -> Iterator[Needs]:
    for name, spec in fleet.clusters.items():
        if isinstance(spec, GkeSpec) and fleet.gcp:
            yield _of_cluster(fleet, name, spec, fleet.gcp.project)


def _of_cluster(fleet: FleetSpec, name: str, spec: GkeSpec, project: str) -> Needs:
    teams = [t for t in fleet.teams.values() if name in {key.split("/")[0] for key in t.quota}]
    identities = [t.identity for t in teams if t.identity and t.identity.applies_on("gcp")]
    groups = any(team.access.google_groups for team in fleet.teams.values())
    host = (spec.network.vpc or "").partition("/")[2].partition("/")[0]
    shared, network = host not in ("", project), spec.network
    slices = [
        pool.tpu_slice() for pool in spec.pools.values() if pool.domain_vms() and pool.managed
    ]
    makes_account = spec.builds_pools() and not spec.service_account
    needed = {
        roles.REGISTRY: spec.buckets.create,
        roles.STORAGE: spec.buckets.create,
        roles.NETWORKS: not spec.existing and (not network.vpc or (network.nat and not shared)),
        roles.POLICIES: any(not chips or chips.generation.workload_policy for chips in slices),
        roles.NODE_ACCOUNTS: makes_account,
        roles.TEAM_ACCOUNTS: identities,
        roles.GRANTS: makes_account or groups or any(i.google_roles for i in identities),
    }
    # Only what accelfleet puts inside a cluster needs a sign-in to it.
    members = fleet.sharing(name).members(fleet.pools_of(name))
    return Needs(
        plugins=("gcp", "kubernetes"),
        programs=[_SIGN_IN] if members or fleet.priorities or spec.has_jobset() else [],
        roles=[*_ALWAYS, *(role for role, why in needed.items() if why)],
        apis=GKE_APIS,
        accounts=[spec.service_account],
        buckets=[url for one in identities for url in one.buckets("gs://")],
        by_hand=[_shared_vpc(host, project)] if shared else [],
    )


def _shared_vpc(host: str, project: str) -> Check:
    return finding(
        "gcp",
        f"Shared VPC of {host}",
        "unchecked",
        f"{host} must share the subnet with the GKE service agent of {project}.",
        f"Look for it in `gcloud container subnets list-usable --project {project} "
        f"--network-project {host}`.",
    )
