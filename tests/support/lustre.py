"""A user's own file system in the sandbox, made with boto3 as they would make it."""

import boto3
from botocore.config import Config

from support.permitted import BY_HAND

SUBNETS = ["subnet-00000001", "subnet-00000002"]
VPC = f"vpc-{'0' * 17}"


def client(service):
    return boto3.client(service, "us-west-2", config=Config(user_agent_extra=BY_HAND))


def security_group(*sources, ports=((988, 988), (1018, 1023)), vpc=VPC):
    """Each source is a range, a group's id, or `self`. No `ports` means all traffic."""
    ec2 = client("ec2")
    id_ = ec2.create_security_group(GroupName="lab", Description="lab", VpcId=vpc)["GroupId"]
    whom = {
        "IpRanges": [{"CidrIp": one} for one in sources if "/" in one],
        "UserIdGroupPairs": [{"GroupId": s.replace("self", id_)} for s in sources if "/" not in s],
    }
    rules = [{"IpProtocol": "tcp", "FromPort": low, "ToPort": high} for low, high in ports]
    if sources:
        permissions = [rule | whom for rule in rules or [{"IpProtocol": "-1"}]]
        ec2.authorize_security_group_ingress(GroupId=id_, IpPermissions=permissions)
    return id_


def file_system(group=None, efa=False, **request):
    usual = {
        "FileSystemType": "LUSTRE",
        "StorageCapacity": 1200,
        "SubnetIds": SUBNETS[1:],
        "SecurityGroupIds": [group or security_group("10.0.0.0/16")],
        "LustreConfiguration": {"DeploymentType": "PERSISTENT_2", "EfaEnabled": efa},
    }
    return client("fsx").create_file_system(**usual | request)["FileSystem"]


def file_systems():
    return {
        one["FileSystemId"]: one for one in client("fsx").describe_file_systems()["FileSystems"]
    }
