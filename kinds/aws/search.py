"""Look in an AWS region for what a fleet would create, and for what has its tags."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from accelfleet.config.data import Json
from accelfleet.kinds.aws import holdings as aws
from accelfleet.kinds.aws.holdings import CLUSTER_TAG
from accelfleet.kinds.billed_objects import Key, Thing, other_than
from accelfleet.kinds.eks import holdings as eks
from accelfleet.kinds.eks import live as eks_live
from accelfleet.kinds.hyperpod import holdings as hyperpod
from accelfleet.kinds.hyperpod import live as hyperpod_live

if TYPE_CHECKING:
    from accelfleet.clouds.aws.client import AwsAccess
    from accelfleet.clouds.clients import Clouds

BACKUP, LOGS, VOLUME = "FSx backup", "log group", "EBS volume"
_VOLUME, _BALANCER = "aws:ebs/volume:Volume", "aws:lb/loadBalancer:LoadBalancer"
_BACKUP, _LOGS = "aws:fsx/backup:Backup", "aws:cloudwatch/logGroup:LogGroup"
_GOING = ("deleting", "deleted", "failed")
_BY_TAG = {
    "s3": ("aws:s3/bucket:Bucket", "S3 bucket"),
    "aps": ("aws:amp/workspace:Workspace", "Prometheus workspace"),
}
_LASTING = (_BACKUP, _LOGS, _VOLUME, *(token for token, _ in _BY_TAG.values()))
GATEWAY, ADDRESS = "aws:ec2/natGateway:NatGateway", "aws:ec2/eip:Eip"


def existing(clouds: Clouds, region: str, wanted: Sequence[Thing]) -> Iterator[Thing]:
    """Those of a region's `wanted` that exist. A new cluster's pools are not looked for."""
    access = clouds.aws({"region": region})

    def ids(token: str) -> set[str]:
        return {one.id for one in wanted if one.token == token}

    if planes := ids(eks.CLUSTER.token):
        for name in sorted(planes.intersection(eks_live.clusters_in(clouds, {"region": region}))):
            yield from _plane(clouds, region, name)
    groups = ids(eks.GROUP.token)
    for plane in sorted({one.cluster for one in wanted if one.cluster} - planes):
        yield from _groups(clouds, region, plane, lambda one: one.id in groups)
    for name in sorted(ids(hyperpod.CLUSTER.token)):
        yield from _hyperpod(clouds, region, name)
    if owners := ids(aws.FILESYSTEM.token):
        yield from (one for one in file_systems(access) if one.owner in owners)


def clusters_and_pools(
    clouds: Clouds, region: str, prefix: str, named: Collection[str], known: Collection[Key]
) -> Iterator[Thing]:
    """List a region's EKS clusters with their node groups.

    EKS gives tags only one object at a time, so this asks about few.

    They are the clusters that are `named` or start with `prefix`, less what is `known`.
    """
    listed = eks_live.clusters_in(clouds, {"region": region})
    for name in sorted({*named, *(one for one in listed if one.startswith(prefix))}):
        if name in listed and other_than([Thing(eks.CLUSTER.token, name, region)], known):
            yield from _plane(clouds, region, name)
        yield from _groups(clouds, region, name, lambda one: bool(other_than([one], known)))


def _thing(region: str, token: str, id_: str, status: str, tags: Json, called: str = "") -> Thing:
    owner = tags.get(CLUSTER_TAG, "")
    return Thing(token, id_, region, owner, status, tags, called, lasting=token in _LASTING)


def _tags(item: Json) -> Json:
    return {tag["Key"]: tag.get("Value", "") for tag in item.get("Tags", [])}


def _plane(clouds: Clouds, region: str, name: str) -> Iterator[Thing]:
    if found := eks_live.describe(clouds, eks.CLUSTER, {"id": name, "region": region}):
        yield _thing(region, eks.CLUSTER.token, name, found["status"], found.get("tags", {}))


def _groups(
    clouds: Clouds, region: str, plane: str, chosen: Callable[[Thing], bool]
) -> Iterator[Thing]:
    for place in eks_live.parts_of(clouds, eks.GROUP, {"id": plane, "region": region}).values():
        if chosen(Thing(eks.GROUP.token, place["id"], region)) and (
            found := eks_live.describe(clouds, eks.GROUP, place)
        ):
            tags = found.get("tags", {})
            yield _thing(region, eks.GROUP.token, place["id"], found["status"], tags)


def _hyperpod(clouds: Clouds, region: str, name: str) -> Iterator[Thing]:
    place = {"id": name, "region": region}
    found = hyperpod_live.described(clouds, place)
    if found and (status := found["ClusterStatus"]) != "Deleting":
        tags = hyperpod_live.tags_of(clouds.aws(place), arn := found["ClusterArn"])
        yield _thing(region, hyperpod.CLUSTER.token, arn, status, tags)


def _file_systems(access: AwsAccess) -> Iterator[Json]:
    found = access.listed("fsx", "DescribeFileSystems", "FileSystems")
    return (one for one in found if one["Lifecycle"] != "DELETING")


def file_systems(access: AwsAccess) -> Iterator[Thing]:
    for one in _file_systems(access):
        yield _thing(
            access.region, aws.FILESYSTEM.token, one["FileSystemId"], one["Lifecycle"], _tags(one)
        )


def file_system_made_from(access: AwsAccess, inputs: Json) -> Json | None:
    """What a killed create made: the only file system with the tags and subnet that it sent."""
    made = [
        one
        for one in _file_systems(access)
        if inputs.get("tags", {}).items() <= _tags(one).items()
        and CLUSTER_TAG in _tags(one)
        and one.get("SubnetIds") == [inputs.get("subnetIds")]
    ]
    return made[0] if len(made) == 1 else None


def backups(access: AwsAccess) -> Iterator[Thing]:
    """List the backups of file systems.

    FSx deletes its automatic backups along with their file system.
    """
    for one in access.listed("fsx", "DescribeBackups", "Backups"):
        if one["Type"] == "USER_INITIATED" and (state := one["Lifecycle"]).lower() not in _GOING:
            yield _thing(access.region, _BACKUP, one["BackupId"], state, _tags(one), called=BACKUP)


def gateways(access: AwsAccess) -> Iterator[Thing]:
    """List the NAT gateways. A NAT gateway and its address are each billed by the hour."""
    tagged = [{"Name": "tag-key", "Values": [CLUSTER_TAG]}]
    for one in access.listed("ec2", "DescribeNatGateways", "NatGateways", Filter=tagged):
        if one["State"] not in _GOING:
            yield _thing(
                access.region,
                GATEWAY,
                one["NatGatewayId"],
                one["State"],
                _tags(one),
                called="NAT gateway",
            )
    for one in access.call("ec2", "DescribeAddresses", Filters=tagged).get("Addresses", []):
        yield _thing(
            access.region,
            ADDRESS,
            one["AllocationId"],
            "allocated",
            _tags(one),
            called="Elastic IP address",
        )


def logs(access: AwsAccess, prefix: str, known: Collection[Key]) -> Iterator[Thing]:
    """The entries of clusters that are not `known`. Each service names its groups itself."""
    # EKS's groups have the cluster's name next, and HyperPod's then the id that ends its ARN.
    services = {
        "/aws/eks/": (eks.CLUSTER.token, 0),
        "/aws/sagemaker/Clusters/": (hyperpod.CLUSTER.token, -1),
    }
    for start, (token, index) in services.items():
        running = {id_.rpartition("/")[2] for type_, _, id_ in known if type_ == token}
        asked = {"logGroupNamePrefix": start + prefix}
        for one in access.listed("logs", "DescribeLogGroups", "logGroups", **asked):
            words = (name := one["logGroupName"]).removeprefix(start).split("/")
            if one.get("storedBytes") and words[index] not in running:
                yield _thing(access.region, _LOGS, name, "ACTIVE", {CLUSTER_TAG: words[0]}, LOGS)


def stores(access: AwsAccess) -> Iterator[Thing]:
    """The bucket of scripts and the workspace of metrics, which stay with a retained cluster."""
    for one in access.listed(
        "resourcegroupstaggingapi",
        "GetResources",
        "ResourceTagMappingList",
        TagFilters=[{"Key": CLUSTER_TAG}],
        ResourceTypeFilters=["s3", "aps:workspace"],
    ):
        _, _, service, _, _, path = one["ResourceARN"].split(":", 5)
        token, noun = _BY_TAG[service]
        yield _thing(
            access.region, token, path.rpartition("/")[2], "ACTIVE", _tags(one), called=noun
        )


def claimed(
    access: AwsAccess, owners: Mapping[str, str], known: Collection[Key]
) -> Iterator[Thing]:
    """The volumes and load balancers that were made from inside clusters that are not `known`.

    `owners` gives the Pulumi name of each control plane, by its name in EKS.
    """
    for plane, owner in owners.items():
        if not other_than([Thing(eks.CLUSTER.token, plane, access.region)], known):
            continue
        ours, key = {CLUSTER_TAG: owner}, f"kubernetes.io/cluster/{plane}"
        spare = [{"Name": "tag-key", "Values": [key]}, {"Name": "status", "Values": ["available"]}]
        for one in access.listed("ec2", "DescribeVolumes", "Volumes", Filters=spare):
            yield _thing(
                access.region, _VOLUME, one["VolumeId"], f"{one['Size']} GiB", ours, VOLUME
            )
        # The first tag is that of Kubernetes' own controller, and the second of AWS's.
        for tag in ({"Key": key}, {"Key": "elbv2.k8s.aws/cluster", "Values": [plane]}):
            asked = {
                "TagFilters": [tag],
                "ResourceTypeFilters": ["elasticloadbalancing:loadbalancer"],
            }
            for one in access.listed(
                "resourcegroupstaggingapi", "GetResources", "ResourceTagMappingList", **asked
            ):
                yield _thing(
                    access.region, _BALANCER, one["ResourceARN"], "ACTIVE", ours, "load balancer"
                )
