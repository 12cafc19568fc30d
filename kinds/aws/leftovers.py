"""What others leave in a VPC of ours, which keeps AWS from deleting it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from accelfleet.clouds.errors import Busy
from accelfleet.config.data import Json

if TYPE_CHECKING:
    from accelfleet.clouds.aws.client import AwsAccess

VPC, SWEEP = "aws:ec2/vpc:Vpc", "pulumi-python:dynamic/accelfleet:VpcSweep"
_GUARD_DUTY = {"Key": "GuardDutyManaged", "Value": "true"}
_OTHERS = {
    "ELB ": "a load balancer. Delete its Service or Ingress",
    "EFS mount target": "a mount target of EFS. Delete it",
    "RDSNetworkInterface": "a database. Delete or move it",
    "AWS Lambda VPC ENI": "a Lambda function. Take it out of the VPC",
    "Network Interface for Transit Gateway": "a transit gateway. Delete its attachment",
}
"""By how each service describes its network interfaces."""
_OF_NODES = ("aws-K8S-", "Amazon EKS ")
"""The same, for those that the VPC CNI and the control plane leave behind."""


@dataclass(frozen=True)
class Leftovers:
    endpoints: list[Json]
    groups: list[Json]
    """These two are GuardDuty's, which adds them to the VPC of each cluster that it watches."""
    interfaces: list[str]
    """Those that a node left, and that nothing uses."""
    obstacles: list[str]
    """What is somebody's own, and so is never deleted for them."""

    def commands(self, region: str) -> Iterator[str]:
        """How to remove GuardDuty's by hand."""
        aws = f"aws ec2 --region {region}"
        for one in self.endpoints:
            yield f"{aws} delete-vpc-endpoints --vpc-endpoint-ids {one['VpcEndpointId']}"
        yield from (f"{aws} delete-security-group --group-id {g['GroupId']}" for g in self.groups)


def read(access: AwsAccess, vpc: str) -> Leftovers:
    def listed(kind: str) -> list[Json]:
        within = [{"Name": "vpc-id", "Values": [vpc]}]
        return access.listed("ec2", f"Describe{kind}", kind, Filters=within)

    endpoints = [one for one in listed("VpcEndpoints") if one["State"].lower() != "deleted"]
    interfaces = listed("NetworkInterfaces")
    obstacles = [
        f"{one['Description']} is {what}."
        for one in interfaces
        for start, what in _OTHERS.items()
        if one.get("Description", "").startswith(start)
    ]
    obstacles += [
        f"{one['VpcEndpointId']} is an endpoint for {one['ServiceName']}. Delete it."
        for one in endpoints
        if one["VpcEndpointType"] != "Gateway" and _GUARD_DUTY not in one.get("Tags", [])
    ]
    return Leftovers(
        [one for one in endpoints if _GUARD_DUTY in one.get("Tags", [])],
        [one for one in listed("SecurityGroups") if _GUARD_DUTY in one.get("Tags", [])],
        [
            one["NetworkInterfaceId"]
            for one in interfaces
            if one["Status"] == "available" and one.get("Description", "").startswith(_OF_NODES)
        ],
        list(dict.fromkeys(obstacles)),
    )


def sweep(access: AwsAccess, found: Leftovers) -> None:
    """Delete what is nobody's. Raises Busy until a later read finds none of it."""
    if live := [
        one["VpcEndpointId"] for one in found.endpoints if one["State"].lower() != "deleting"
    ]:
        access.call("ec2", "DeleteVpcEndpoints", VpcEndpointIds=live)
    for id_ in found.interfaces:
        access.call("ec2", "DeleteNetworkInterface", NetworkInterfaceId=id_)
    for group in () if found.endpoints else found.groups:
        access.call("ec2", "DeleteSecurityGroup", GroupId=group["GroupId"])
    if found.endpoints or found.groups or found.interfaces:
        raise Busy("what GuardDuty and the nodes left is being deleted")
