"""A file system of the user's own: whether a cluster can mount it, and its nodes reach it."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Network, collapse_addresses
from typing import TYPE_CHECKING

from accelfleet.clouds.errors import CloudError
from accelfleet.config.aws.cluster import AwsClusterSpec
from accelfleet.config.aws.kubernetes import KubernetesClusterSpec
from accelfleet.config.base import Finding, Problem
from accelfleet.config.data import Json, at
from accelfleet.config.eks.cluster import EksSpec
from accelfleet.config.pending import is_known
from accelfleet.kinds.aws.account_facts import AwsSite
from accelfleet.kinds.aws.holdings import CLUSTER_TAG, FILESYSTEM
from accelfleet.kinds.common import name_of
from accelfleet.kinds.holding import Resource

if TYPE_CHECKING:
    from accelfleet.clouds.aws.account import Account

PATH = ("filesystem", "existing")
_GROUP, _VOLUME = "aws:ec2/securityGroup:SecurityGroup", "kubernetes:core/v1:PersistentVolume"
_MOUNTABLE = ("AVAILABLE", "UPDATING", "MISCONFIGURED")
"""A Lustre file system is misconfigured when it cannot reach the bucket that it is linked to."""
_SERVED, _OTHER_PORTS = [988], range(1018, 1024)
"""Lustre listens on the first. FSx's guide asks for the others too."""
_PORTS = "TCP ports 988 and 1018-1023"


@dataclass(frozen=True)
class Side:
    """The nodes or the file system, as a security group's rule can name them."""

    groups: Collection[str]
    ranges: Collection[str] = ()


def described(id_: str | None, account: Account) -> Json | None:
    """As FSx describes it. None if there is none, or the update has yet to make it."""
    if not (id_ and is_known(id_)):
        return None
    try:
        reply = account.clouds.aws({}).call("fsx", "DescribeFileSystems", FileSystemIds=[id_])
    except CloudError as error:
        if error.code != "FileSystemNotFound":
            raise
        return None
    return next(iter(reply["FileSystems"]), None)


def problems(id_: str, found: Json | None, vpc: str | None, region: str) -> Iterator[Problem]:
    """Why a cluster in `vpc` cannot mount it."""
    if not found:
        yield Problem(PATH, f"{region} has no file system {id_}. Check the id and the region.")
    elif (kind := found["FileSystemType"]) != "LUSTRE":
        yield Problem(PATH, f"{id_} is FSx for {kind}. Give the id of an FSx for Lustre.")
    elif (status := found["Lifecycle"]) not in _MOUNTABLE:
        fix = "Try again once it is AVAILABLE." if status == "CREATING" else "Name another."
        yield Problem(PATH, f"{id_} is {status}, so it cannot be mounted. {fix}")
    elif vpc and (home := found.get("VpcId", vpc)) != vpc:
        yield Problem(
            PATH,
            f"{id_} is in {home}, and the cluster in {vpc}. Name a file system of {vpc}, or give "
            f"a new cluster subnets of {home}.",
        )


def state_problems(
    clusters: Mapping[str, AwsClusterSpec],
    sites: Mapping[str, AwsSite],
    state: Sequence[Resource] | None,
) -> Iterator[Problem]:
    """What the stack's state says against each `existing`. It is None if it cannot be read.

    The engine deletes a file system of the stack's own, whatever else names it.
    """
    for name, spec in clusters.items():
        if spec.filesystem and _keeps_other_volumes(name, spec, sites[name], state or ()):
            yield Problem(
                (name, "filesystem"),
                "This needs new volumes and claims, and `retain` keeps the old ones. Apply "
                "`retain: false` first, in an `up` of its own.",
            )
        if not (id_ := spec.their_filesystem):
            continue
        if state is None and _made_for(sites[name].filesystem):
            yield Problem(
                (name, *PATH),
                f"accelfleet made {id_}, and the stack's state could not be read, to see whether "
                "this stack would delete it. Check that `pulumi stack export` works.",
            )
        for one in state or ():
            if (one.type, one.id) == (FILESYSTEM.token, id_):
                owner = clusters.get(name_of(one.urn))
                if not one.retained or (owner and owner.new_filesystem):
                    yield Problem((name, *PATH), _held(id_, name_of(one.urn), name))


def _held(id_: str, owner: str, name: str) -> str:
    fix = "Put this cluster's `filesystem` back as it was."
    if owner != name:
        fix = "To share its data, restore a backup of it as a new file system, and name that."
    return (
        f"This stack made {id_} for {owner} and would delete it, so it cannot be `existing`. {fix}"
    )


def volume_suffix(name: str, id_: str, found: Json | None) -> str:
    """What ends the names of a cluster's volumes for this file system.

    Kubernetes neither edits nor deletes a bound volume. Under a new name the engine makes the
    new volume, replaces the claim, and only then deletes the old volume. One that was made for
    this cluster keeps the names that its volumes had.
    """
    return "" if _made_for(found) == name else f".{id_}"


def _keeps_other_volumes(
    name: str, spec: AwsClusterSpec, site: AwsSite, state: Sequence[Resource]
) -> bool:
    id_ = spec.their_filesystem
    suffix = volume_suffix(name, id_, site.filesystem) if id_ else ""
    kept = (r for r in state if r.type == _VOLUME and r.retained and name_of(r.parent) == name)
    wanted = ((at(r.inputs, "metadata.name"), f"fsx.{name_of(r.urn)}{suffix}") for r in kept)
    return is_known(suffix) and any(has not in (None, needs) for has, needs in wanted)


def _made_for(found: Json | None) -> str | None:
    tags = (found or {}).get("Tags", [])
    return next((tag.get("Value") for tag in tags if tag["Key"] == CLUSTER_TAG), None)


def findings(
    name: str, spec: AwsClusterSpec, site: AwsSite, account: Account, state: Sequence[Resource]
) -> Iterator[Finding]:
    """What would keep the nodes from using it."""
    if not (found := site.filesystem):
        return
    said = list(_doubts(found))
    with account.if_allowed(f"whether the nodes may reach {found['FileSystemId']} on {_PORTS}"):
        said += _blocked(name, spec, site, account, state)
    for message, blocks in said:
        yield Finding(Problem((name, *PATH), message), blocks)


def _doubts(found: Json) -> Iterator[tuple[str, bool]]:
    id_ = found["FileSystemId"]
    if found["Lifecycle"] == "MISCONFIGURED":
        yield f"{id_} is MISCONFIGURED. `aws fsx describe-file-systems` says why.", False
    if found.get("FileSystemTypeVersion") == "2.10":
        message = (
            f"{id_} runs Lustre 2.10, which the client of a current node image may not mount. "
            "Upgrade it with `aws fsx update-file-system --file-system-type-version`."
        )
        yield message, False


def _blocked(
    name: str, spec: AwsClusterSpec, site: AwsSite, account: Account, state: Sequence[Resource]
) -> Iterator[tuple[str, bool]]:
    found = site.filesystem or {}
    # The launch template of a pool that was made elsewhere may give its nodes any group.
    sure = not (
        isinstance(spec, EksSpec) and all(p.made_elsewhere for p in spec.all_pools.values())
    )
    if not sure and _made_for(found) == name:
        return
    nodes = Side(_node_groups(name, spec, site, state), _node_ranges(spec, site, account))
    interfaces = _by_ids(account, "NetworkInterface", found.get("NetworkInterfaceIds", []))
    if not (interfaces and is_known([site.vpc, *nodes.groups])):
        return
    servers = Side(
        sorted({group["GroupId"] for one in interfaces for group in one["Groups"]}),
        [one["PrivateIpAddress"] for one in interfaces],
    )
    inbound = _rules(account, servers.groups, "IpPermissions")
    id_, theirs = found["FileSystemId"], ", ".join(servers.groups)
    fix = f"In {theirs}, allow {_PORTS} from {' and '.join(nodes.ranges)}"
    if admitted := sorted(_named(_opening(inbound, _SERVED[0])) - {*nodes.groups}):
        fix += f", or add {' or '.join(admitted)} to `network.security_groups`"
    if not allows(inbound, _SERVED, nodes):
        doubt = "" if sure else ", unless their launch templates give them a group that it does"
        yield f"{id_} does not let the nodes in{doubt}. {fix}.", sure
        return
    if not allows(inbound, _OTHER_PORTS, nodes):
        yield f"FSx asks for more ports than {id_} opens to the nodes. {fix}.", False
    # Our own group and EKS's let everything out.
    only_theirs = spec.network.security_groups and not isinstance(spec, KubernetesClusterSpec)
    if only_theirs and not allows(
        _rules(account, nodes.groups, "IpPermissionsEgress"), _SERVED, servers
    ):
        own = ", ".join(nodes.groups)
        yield f"The nodes may not connect to {id_}. In {own}, allow {_PORTS} to {theirs}.", True
    everything = [rule for rule in inbound if rule["IpProtocol"] == "-1"]
    if at(found, "LustreConfiguration.EfaEnabled") and _named(everything).isdisjoint(nodes.groups):
        message = (
            f"The nodes cannot use EFA to reach {id_}. For that, {theirs} and a group of the nodes "
            "must allow all traffic to and from each other, by rules that name the groups."
        )
        yield message, False


def allows(rules: Sequence[Json], ports: Collection[int], other: Side) -> bool:
    """Whether a group's rules open each TCP port to all of the other side.

    A prefix list is taken to hold it.
    """
    for port in ports:
        opening = _opening(rules, port)
        if _named(opening).intersection(other.groups) or any(
            rule.get("PrefixListIds") for rule in opening
        ):
            continue
        listed = (
            IPv4Network(one["CidrIp"]) for rule in opening for one in rule.get("IpRanges", [])
        )
        ranges = list(collapse_addresses(listed))
        if not all(any(map(IPv4Network(one).subnet_of, ranges)) for one in other.ranges):
            return False
    return True


def _opening(rules: Sequence[Json], port: int) -> list[Json]:
    return [
        rule
        for rule in rules
        if rule["IpProtocol"] == "-1"
        or (rule["IpProtocol"] in ("tcp", "6") and rule["FromPort"] <= port <= rule["ToPort"])
    ]


def _named(rules: Sequence[Json]) -> set[str]:
    return {pair["GroupId"] for rule in rules for pair in rule.get("UserIdGroupPairs", [])}


def _node_groups(
    name: str, spec: AwsClusterSpec, site: AwsSite, state: Sequence[Resource]
) -> list[str]:
    """The nodes' security groups, but for those that have yet to be made."""
    if live := at(site.lasting_hyperpod, "VpcConfig.SecurityGroupIds"):
        return list(live)
    given = spec.network.security_groups
    if given and not isinstance(spec, EksSpec) and site.control_plane:
        return list(given)
    own = (one.id for one in state if one.type == _GROUP and name_of(one.urn) == name)
    of_eks = at(site.plane, "resourcesVpcConfig.clusterSecurityGroupId")
    return [*given, *own, *filter(None, [of_eks])]


def _node_ranges(spec: AwsClusterSpec, site: AwsSite, account: Account) -> list[str]:
    subnets = account.subnets(spec.network.subnets, spec.network.vpc).values()
    zones = {zone for place in site.pools.values() for zone in place.zones}
    return sorted({one["CidrBlock"] for one in subnets if one["AvailabilityZoneId"] in zones})


def _by_ids(account: Account, kind: str, ids: Collection[str], key: str = "") -> list[Json]:
    asked = {key or f"{kind}Ids": list(ids)}
    access = account.clouds.aws({})
    return access.listed("ec2", f"Describe{kind}s", f"{kind}s", **asked) if ids else []


def _rules(account: Account, groups: Collection[str], direction: str) -> list[Json]:
    found = _by_ids(account, "SecurityGroup", groups, "GroupIds")
    return [rule for group in found for rule in group.get(direction, [])]
