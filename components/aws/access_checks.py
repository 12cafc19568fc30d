"""Who could not sign in to a cluster's Kubernetes, found before anything is made."""

from collections.abc import Iterator

from accelfleet.clouds.aws.client import AwsAccess, Missing, access_of
from accelfleet.clouds.errors import CloudError
from accelfleet.clouds.sessions import read_only
from accelfleet.components import own_state
from accelfleet.components.cluster import warn
from accelfleet.config.aws.kubernetes import KubernetesClusterSpec
from accelfleet.config.aws.settings import AwsSettings
from accelfleet.config.base import Problem
from accelfleet.config.data import KeyPath, at
from accelfleet.config.pending import is_known
from accelfleet.config.teams import Sharing
from accelfleet.kinds.aws.account_facts import AwsSite
from accelfleet.kinds.aws.holdings import CLUSTER_TAG


def access_problems(
    name: str, spec: KubernetesClusterSpec, sharing: Sharing, aws: AwsSettings, site: AwsSite
) -> Iterator[Problem]:
    """A role has one access entry, and whoever creates a cluster gets one from EKS."""
    access, theirs = access_of(aws), spec.kubernetes.existing
    if access.external_id:
        yield Problem(
            ("kubernetes",),
            f"The provider's role {aws.role_arn} has an external id, which `aws eks get-token` "
            "cannot send. Put the role and its `external_id` in a profile, and give the provider "
            "that profile.",
        )
    roles = list(_roles(spec, sharing))
    if theirs and at(site.plane, "accessConfig.authenticationMode") in (None, "CONFIG_MAP"):
        if roles or site.builds(spec):
            yield Problem(
                ("kubernetes", "existing"),
                f"{theirs} takes no access entries. Run `aws eks update-cluster-config --name "
                f"{theirs} --access-config authenticationMode=API_AND_CONFIG_MAP`.",
            )
        return
    taken_over = any(place.foreign for place in site.pools.values())
    for path, role in roles:
        if (
            theirs
            and is_known([theirs, role])
            and _is_anothers(access, theirs, role, name, taken_over)
        ):
            cause = f"{role} already has an access entry in {theirs}"
        elif not (theirs or site.version or read_only()) and _is_caller(role, site.caller):
            cause = f"You are signed in as {role}, which gets an access entry with the cluster"
        else:
            continue
        yield Problem(path, f"{cause}, and EKS refuses a second. Remove it from this list.")


def _roles(spec: KubernetesClusterSpec, sharing: Sharing) -> Iterator[tuple[KeyPath, str]]:
    lists: dict[KeyPath, list[str]] = {
        ("kubernetes", "admins"): spec.kubernetes.admins,
        ("kubernetes", "viewers"): spec.kubernetes.viewers,
    }
    for name, team in sharing.teams.items():
        lists["/", "teams", name, "access", "iam_roles"] = team.access.iam_roles
    for path, roles in lists.items():
        yield from (((*path, index), role) for index, role in enumerate(roles))


def _is_caller(role: str, caller: str) -> bool:
    """Whether a session is of this role. A session's ARN leaves out its role's path."""
    account, name = role.rpartition(":role/")[0].rpartition(":")[2], role.rpartition("/")[2]
    return f":{account}:assumed-role/{name}/" in caller


def _is_anothers(access: AwsAccess, plane: str, role: str, owner: str, taken_over: bool) -> bool:
    """On a cluster that is `taken_over`, an entry with our tag may be a lost stack's."""
    try:
        found = access.call("eks", "DescribeAccessEntry", clusterName=plane, principalArn=role)
    except Missing:
        return False
    except CloudError as error:
        warn(f"Could not read the access entries of {plane}, so they are not checked: {error}")
        return False
    if found["accessEntry"].get("tags", {}).get(CLUSTER_TAG) != owner:
        return True
    records = own_state.recorded() if taken_over else None
    return records is not None and f"{plane}:{role}" not in {one.get("id") for one in records}
