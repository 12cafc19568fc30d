"""How a person signs in to each kind of cluster, and which cluster a kubeconfig's entry means."""

import re
import shlex
from dataclasses import dataclass

from accelfleet.config.aws.kubernetes import KubernetesClusterSpec
from accelfleet.config.fleet import FleetSpec
from accelfleet.config.gcp.settings import region_of
from accelfleet.config.gke.cluster import GkeSpec
from accelfleet.config.hyperpod.cluster import SlurmSpec
from accelfleet.config.outputs import ClusterOutputs

_ENTRIES = (
    r"arn:aws[\w-]*:eks:(?P<place>[\w-]+):\d+:cluster/(?P<name>.+)",
    r"(?P<name>[\w-]+)\.(?P<place>[\w-]+)\.eksctl\.io",
    r"gke_(?P<place>[^_]+_[^_]+)_(?P<name>[^_]+)",
)
"""What aws, eksctl and gcloud call a cluster in a kubeconfig."""


@dataclass(frozen=True)
class PlaneAddress:
    """A Kubernetes cluster in its cloud."""

    place: str
    """Its region on AWS, and `PROJECT_LOCATION` on Google Cloud."""
    name: str


@dataclass(frozen=True)
class SignIn:
    command: str
    context: str | None
    """What the command calls the kubeconfig's context. None where it opens a shell."""
    notes: list[str]


def address_in(entry: str) -> PlaneAddress | None:
    """The cluster that a kubeconfig's entry names, if a cloud's own tool named it."""
    found = next(filter(None, (re.fullmatch(form, entry) for form in _ENTRIES)), None)
    return PlaneAddress(found["place"], found["name"]) if found else None


def address_of(fleet: FleetSpec, cluster: str) -> PlaneAddress:
    """The Kubernetes cluster that is, or holds, one of the fleet's."""
    spec = fleet.clusters[cluster]
    if isinstance(spec, KubernetesClusterSpec):
        return PlaneAddress(
            fleet.aws_of(cluster).region, spec.plane_name(fleet.pulumi_name(cluster, spec))
        )
    assert isinstance(spec, GkeSpec)
    assert fleet.gcp
    own = f"{region_of(spec.home_zone(fleet.gcp))}/{fleet.cloud_name(cluster)}"
    location, _, name = (spec.existing or own).partition("/")
    return PlaneAddress(f"{fleet.gcp.project}_{location}", name)


def of(fleet: FleetSpec, cluster: str, team: str | None, deployed: ClusterOutputs) -> SignIn:
    """A team's way in. It never has the profile or the role that deploys the fleet."""
    spec = fleet.clusters[cluster]
    if isinstance(spec, SlurmSpec):
        return _to_slurm(spec, deployed)
    if isinstance(spec, GkeSpec):
        return _to_gke(fleet, spec, team, deployed)
    return _to_eks(fleet, cluster, team, deployed)


def _to_eks(fleet: FleetSpec, cluster: str, team: str | None, deployed: ClusterOutputs) -> SignIn:
    """The aliases keep one team's entry from overwriting another's, or an administrator's."""
    alias = "-".join(filter(None, (fleet.name, cluster, team)))
    words = ["aws", "eks", "update-kubeconfig", "--name", address_of(fleet, cluster).name]
    words += ["--region", deployed.location, "--alias", alias, "--user-alias", alias]
    roles = list(dict.fromkeys(fleet.teams[team].access.iam_roles)) if team else []
    if not roles:
        key = f"teams.{team}.access.iam_roles" if team else f"clusters.{cluster}.kubernetes.admins"
        notes = [f"Your IAM role must be in `{key}`."]
    elif roles[0].rpartition("/")[2].startswith("AWSReservedSSO_"):
        # Only Identity Center can assume such a role.
        notes = [f"Use an AWS profile that signs in as {roles[0]}."]
    else:
        words += ["--role-arn", roles[0], "--assume-role-arn", roles[0]]
        notes = ["You must be able to assume that role, and it needs eks:DescribeCluster."]
    notes += [f"The team's other roles work too: {', '.join(roles[1:])}."] if roles[1:] else []
    return SignIn(shlex.join(words), alias, notes)


def _to_gke(fleet: FleetSpec, spec: GkeSpec, team: str | None, deployed: ClusterOutputs) -> SignIn:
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


def _to_slurm(spec: SlurmSpec, deployed: ClusterOutputs) -> SignIn:
    """A shell on a login node, or else on the controller."""
    ranked = (
        key
        for role in ("login", "controller")
        for key, pool in spec.pools.items()
        if pool.role == role and pool.nodes.max
    )
    key = next(ranked)
    group, region = spec.pools[key].group_name(key), ["--region", deployed.location]
    running = f"InstanceGroupName=='{group}'&&InstanceStatus.Status=='Running'"
    find = shlex.join(
        ["aws", "sagemaker", "list-cluster-nodes", "--cluster-name", deployed.name, *region]
    )
    find += f' --query "ClusterNodeSummaries[?{running}].[InstanceId]" --output text | head -n 1'
    start = ["aws", "ssm", "start-session", *region, "--target"]
    start.append(f"{deployed.ssm_target_prefix}{group}-")
    notes = [
        "You need sagemaker:ListClusterNodes, ssm:StartSession and the Session Manager plugin.",
        "Run the other lines in that shell. If the node lacks accelfleet, run `job` on your own "
        "machine, and paste the script into `sbatch`.",
    ]
    return SignIn(f'{shlex.join(start)}"$({find})"', None, notes)
