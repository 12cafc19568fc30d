"""Edits to a live cluster that AWS would refuse only after the deployment had changed the rest."""

from collections.abc import Collection, Iterable, Iterator

from accelfleet.catalog.kubernetes import minor
from accelfleet.config.aws.network import AwsNetwork
from accelfleet.config.base import Problem
from accelfleet.config.data import Json

_MOVE = "or add a cluster under a new name, move the work to it, and then remove this one."


def network_problems(
    network: AwsNetwork, own_vpc: str | None, zones: Collection[str], subnets: Iterable[Json]
) -> Iterator[Problem]:
    """The edits of a network that a live cluster cannot take.

    `subnets` are those that the live cluster is in, as EC2 describes them.

    `own_vpc` and `zones` are where the fleet now puts it.
    """
    for subnet in subnets:
        if not (vpc := subnet.get("VpcId")):
            continue
        zone, cidr = subnet["AvailabilityZoneId"], subnet.get("CidrBlock")
        if own_vpc and own_vpc != vpc:
            yield Problem(
                ("network", "vpc" if network.vpc else "subnets"),
                f"The cluster runs in {vpc}, and AWS cannot move it to {own_vpc}. "
                f"Put `network` back as it was, {_MOVE}",
            )
            return
        if network.is_new and zone not in zones:
            yield Problem(
                ("network", "zones"),
                f"The cluster has a subnet in {zone}, and AWS cannot change a cluster's network. "
                f"Put `network` back as it was, {_MOVE}",
            )
            return
        if network.is_new and cidr != str(wanted := network.private_subnet(zone)):
            yield Problem(
                ("network", "cidr"),
                f"The cluster's subnet in {zone} is {cidr}, in {vpc}. A `network.cidr` of "
                f"{network.range} would make it {wanted}, and AWS cannot change a cluster's "
                f"network. Put `network` back as it was, {_MOVE}",
            )
            return


def security_group_problems(network: AwsNetwork, cluster: Json, others: int) -> Iterator[Problem]:
    """The edits of security groups that a live cluster cannot take.

    `cluster` is a live HyperPod cluster, to which accelfleet would add `others` groups.
    """
    live, given = (
        set(cluster.get("VpcConfig", {}).get("SecurityGroupIds", [])),
        network.security_groups,
    )
    if given and live and (not live.issuperset(given) or len(live) > len(given) + others):
        yield Problem(
            ("network", "security_groups"),
            f"The cluster has {', '.join(sorted(live))}, and AWS cannot change a HyperPod "
            f"cluster's security groups. Put `network` back as it was, {_MOVE}",
        )


def version_problems(wanted: str, live: str) -> Iterator[Problem]:
    path = ("kubernetes", "version")
    if minor(wanted) < minor(live):
        yield Problem(
            path,
            f"The cluster runs Kubernetes {live}, and accelfleet does not downgrade it to "
            f"{wanted}. Set the version to {live}. To undo an upgrade of the last 7 days, first "
            "follow https://docs.aws.amazon.com/eks/latest/userguide/rollback-cluster.html.",
        )
    elif minor(wanted) > minor(live) + 1:
        yield Problem(
            path,
            f"The cluster runs Kubernetes {live}, and EKS upgrades one minor version at a time. "
            f"Apply 1.{minor(live) + 1} in a separate `up` first, and then go on to {wanted}.",
        )
