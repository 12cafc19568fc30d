"""How a person signs in to an EKS control plane."""

import shlex

from accelfleet.config.aws.kubernetes import KubernetesClusterSpec
from accelfleet.config.fleet import FleetSpec
from accelfleet.config.outputs import ClusterOutputs
from accelfleet.kinds.sign_in import PlaneAddress, SignIn


def address_of(fleet: FleetSpec, cluster: str) -> PlaneAddress:
    spec = fleet.clusters[cluster]
    assert isinstance(spec, KubernetesClusterSpec)
    name = spec.plane_name(fleet.pulumi_name(cluster, spec))
    return PlaneAddress(fleet.aws_of(cluster).region, name)


def of(fleet: FleetSpec, cluster: str, team: str | None, deployed: ClusterOutputs) -> SignIn:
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
