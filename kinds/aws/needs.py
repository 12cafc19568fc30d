"""The plugins, tools and permissions that a cluster of either kind needs on AWS."""

from collections.abc import Mapping, Sequence

from accelfleet.clouds.checks import GET_AWS, finding
from accelfleet.clouds.needs import Needs, Program
from accelfleet.config.aws.cluster import AwsClusterSpec
from accelfleet.config.aws.kubernetes import KubernetesClusterSpec

_CLI = Program("aws", "EKS needs the `aws` CLI", f"Install it from {GET_AWS}")


def of_cluster(
    name: str,
    spec: AwsClusterSpec,
    region: str,
    own: Mapping[str, object],
    programs: Sequence[Program] = (),
) -> Needs:
    """What one cluster needs.

    `own` says whether the cluster needs each of its kind's statements of the policy.
    """
    inside = spec.kubernetes if isinstance(spec, KubernetesClusterSpec) else None
    theirs = inside and inside.existing
    makes_plane = bool(inside and not theirs)
    statements = {
        **dict.fromkeys(("ReadTheAccount", "EveryCluster", "LivePrices"), True),
        "NewVpc": spec.network.is_new,
        "Kubernetes": inside,
        "ControlPlaneLogs": inside and makes_plane and inside.logs,
        "Oidc": inside and inside.oidc,
        "Filesystem": spec.new_filesystem,
        **own,
    }
    access = finding(
        "aws",
        f"access to cluster {name}",
        "unchecked",
        f"You must already be an administrator of {theirs}.",
        "With that cluster's kubeconfig, run `kubectl auth can-i '*' '*' -A`.",
    )
    return Needs(
        plugins=["aws", *["kubernetes"] * bool(inside), *["eks"] * makes_plane],
        programs=[*[_CLI] * bool(inside), *programs],
        region=region,
        statements=[sid for sid, needed in statements.items() if needed],
        makes_plane=makes_plane,
        by_hand=[access] if theirs else [],
    )
