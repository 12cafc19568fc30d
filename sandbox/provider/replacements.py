"""The inputs whose change makes the real provider replace a resource, as dotted paths.

tests/judges/test_terraform_plans.py holds these lists against the providers' own plans, for every
input that the examples set.
"""

from collections.abc import Mapping
from ipaddress import IPv4Network
from typing import Any

_MEMBER = ("role", "member", "condition")
_NODE_CONFIG = (
    "advancedMachineFeatures",
    "bootDiskKmsKey",
    "ephemeralStorageLocalSsdConfig",
    "flexStart",
    "guestAccelerators",
    "localNvmeSsdBlockConfig",
    "localSsdCount",
    "maxRunDuration",
    "metadata",
    "minCpuPlatform",
    "oauthScopes",
    "preemptible",
    "reservationAffinity",
    "serviceAccount",
    "shieldedInstanceConfig",
    "spot",
)

_KUBERNETES_OBJECT = ("metadata.name", "metadata.namespace")

REPLACED_BY: dict[str, tuple[str, ...]] = {
    "pulumi:providers:aws": ("region",),
    "pulumi:providers:kubernetes": ("clusterIdentifier",),
    "aws:amp/workspace:Workspace": ("kmsKeyArn",),
    "aws:autoscaling/tag:Tag": ("autoscalingGroupName", "tag.key"),
    "aws:ec2/eip:Eip": ("domain",),
    "aws:ec2/launchTemplate:LaunchTemplate": ("name", "namePrefix"),
    "aws:ec2/natGateway:NatGateway": ("allocationId", "subnetId"),
    "aws:ec2/placementGroup:PlacementGroup": ("name", "strategy"),
    "aws:ec2/route:Route": ("routeTableId", "destinationCidrBlock"),
    "aws:ec2/routeTable:RouteTable": ("vpcId",),
    "aws:ec2/routeTableAssociation:RouteTableAssociation": ("subnetId",),
    "aws:ec2/securityGroup:SecurityGroup": ("name", "namePrefix", "description", "vpcId"),
    "aws:ec2/subnet:Subnet": ("vpcId", "cidrBlock", "availabilityZoneId"),
    "aws:ec2/vpc:Vpc": ("cidrBlock",),
    "aws:ec2/vpcEndpoint:VpcEndpoint": ("vpcId", "serviceName", "vpcEndpointType"),
    "aws:ec2/vpcIpv4CidrBlockAssociation:VpcIpv4CidrBlockAssociation": ("vpcId", "cidrBlock"),
    "aws:eks/accessEntry:AccessEntry": ("clusterName", "principalArn", "type"),
    "aws:eks/accessPolicyAssociation:AccessPolicyAssociation": (
        "clusterName",
        "principalArn",
        "policyArn",
        "accessScope",
    ),
    "aws:eks/addon:Addon": ("clusterName", "addonName"),
    "aws:eks/cluster:Cluster": ("name", "roleArn", "kubernetesNetworkConfig.serviceIpv4Cidr"),
    "aws:eks/nodeGroup:NodeGroup": (
        "amiType",
        "capacityType",
        "clusterName",
        "diskSize",
        "instanceTypes",
        "launchTemplate.id",
        "nodeGroupName",
        "nodeRoleArn",
        "remoteAccess",
        "subnetIds",
    ),
    "aws:eks/podIdentityAssociation:PodIdentityAssociation": (
        "clusterName",
        "namespace",
        "serviceAccount",
    ),
    "aws:fsx/lustreFileSystem:LustreFileSystem": (
        "deploymentType",
        "securityGroupIds",
        "subnetIds",
    ),
    "aws:iam/openIdConnectProvider:OpenIdConnectProvider": ("url",),
    "aws:iam/role:Role": ("name", "namePrefix", "path"),
    "aws:iam/rolePolicy:RolePolicy": ("name", "role"),
    "aws:iam/rolePolicyAttachment:RolePolicyAttachment": ("role", "policyArn"),
    "aws:s3/bucket:Bucket": ("bucket", "bucketPrefix"),
    "aws:s3/bucketObjectv2:BucketObjectv2": ("bucket", "key"),
    "aws:s3/bucketPolicy:BucketPolicy": ("bucket",),
    "aws:s3/bucketPublicAccessBlock:BucketPublicAccessBlock": ("bucket",),
    "aws:s3/bucketServerSideEncryptionConfiguration:BucketServerSideEncryptionConfiguration": (
        "bucket",
    ),
    "aws:vpc/securityGroupEgressRule:SecurityGroupEgressRule": ("securityGroupId",),
    "aws:vpc/securityGroupIngressRule:SecurityGroupIngressRule": ("securityGroupId",),
    "gcp:artifactregistry/repository:Repository": ("repositoryId", "project", "location", "format"),
    "gcp:artifactregistry/repositoryIamMember:RepositoryIamMember": (
        "project",
        "location",
        "repository",
        *_MEMBER,
    ),
    "gcp:compute/network:Network": ("name", "project", "autoCreateSubnetworks", "description"),
    "gcp:compute/resourcePolicy:ResourcePolicy": ("project", "region", "workloadPolicy"),
    "gcp:compute/router:Router": ("name", "project", "region", "network"),
    "gcp:compute/routerNat:RouterNat": ("name", "project", "region", "router"),
    "gcp:compute/subnetwork:Subnetwork": ("name", "project", "region", "network", "description"),
    "gcp:container/cluster:Cluster": (
        "name",
        "project",
        "location",
        "description",
        "network",
        "subnetwork",
        "networkingMode",
        "datapathProvider",
        "defaultMaxPodsPerNode",
        "initialNodeCount",
        "ipAllocationPolicy.clusterSecondaryRangeName",
        "ipAllocationPolicy.clusterIpv4CidrBlock",
        "privateClusterConfig.masterIpv4CidrBlock",
        *(f"nodeConfig.{field}" for field in _NODE_CONFIG),
    ),
    "gcp:container/nodePool:NodePool": (
        "name",
        "project",
        "location",
        "cluster",
        "initialNodeCount",
        "maxPodsPerNode",
        "queuedProvisioning",
        "placementPolicy.policyName",
        "networkConfig.acceleratorNetworkProfile",
        "networkConfig.additionalNodeNetworkConfigs",
        *(f"nodeConfig.{field}" for field in _NODE_CONFIG),
    ),
    "gcp:projects/iAMMember:IAMMember": ("project", *_MEMBER),
    "gcp:projects/service:Service": ("project", "service"),
    "gcp:serviceaccount/account:Account": ("accountId", "project"),
    "gcp:serviceaccount/iAMMember:IAMMember": ("serviceAccountId", *_MEMBER),
    "gcp:storage/bucket:Bucket": ("name", "project", "location"),
    "gcp:storage/bucketIAMMember:BucketIAMMember": ("bucket", *_MEMBER),
    "kubernetes:core/v1:PersistentVolume": (*_KUBERNETES_OBJECT, "spec.csi"),
    "kubernetes:core/v1:PersistentVolumeClaim": (*_KUBERNETES_OBJECT, "spec.volumeName"),
    "kubernetes:helm.sh/v3:Release": ("name", "namespace"),
}

ONLY_GROWS = {"aws:fsx/lustreFileSystem:LustreFileSystem": ("storageCapacity",)}
"""Numbers that are raised in place, and lowered by a replacement."""
_ONLY_WIDENS = {"gcp:compute/subnetwork:Subnetwork": ("ipCidrRange",)}
"""Address ranges that are replaced unless the new one holds the old."""
_FIXED_PRESENCE = {"gcp:container/nodePool:NodePool": ("placementPolicy",)}
"""Blocks that are added or removed only by a replacement, whatever they hold."""


def replaced_by(token: str) -> tuple[str, ...]:
    return REPLACED_BY.get(token, _KUBERNETES_OBJECT if token.startswith("kubernetes:") else ())


def shrunk(token: str, old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """The inputs that change in place only in some ways, and have changed in another."""
    numbers = [key for key in ONLY_GROWS.get(token, ()) if new.get(key, 0) < old.get(key, 0)]
    ranges = [key for key in _ONLY_WIDENS.get(token, ()) if not _holds(new.get(key), old.get(key))]
    blocks = [
        key for key in _FIXED_PRESENCE.get(token, ()) if bool(old.get(key)) != bool(new.get(key))
    ]
    return numbers + ranges + blocks


def _holds(new: Any, old: Any) -> bool:
    try:
        return bool(new == old or IPv4Network(old).subnet_of(IPv4Network(new)))
    except ValueError:
        return False
