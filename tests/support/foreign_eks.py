"""An EKS cluster and node groups as other tools make them, through the sandbox's own APIs.

In a test that has the `cloud` fixture, call `make()`. With `rehearsal`, call `make_in(rehearsal)`.
"""

import base64
import os
from contextlib import contextmanager
from unittest import mock

import boto3
from botocore.config import Config

from accelfleet.sandbox.session import rehearse

NAME, REGION, ACCOUNT = "prod", "us-east-2", "123456789012"
SUBNETS = [f"subnet-{'a' * 16}{zone}" for zone in (1, 2, 3)]
"""The sandbox puts a subnet in the zone whose number ends its id."""
RESERVATION, BLOCK = "cr-0fedcba9876543210", "cr-0123456789abcdef0"
TOKEN = "hunter2-in-user-data"
"""In each template's user data. Nothing may print it."""
SUFFIX = "-20260301093015123400000007"
_GPU_TAINT = {"key": "nvidia.com/gpu", "value": "true", "effect": "NO_SCHEDULE"}
_NVIDIA = "AL2023_x86_64_NVIDIA"


def client(service):
    """A person's own client, which the check of documented permissions passes over."""
    return boto3.Session().client(service, REGION, config=Config(user_agent_extra="by-hand"))


def sizes(least, most=None, desired=None):
    most, desired = least if most is None else most, least if desired is None else desired
    return {"minSize": least, "maxSize": most, "desiredSize": desired}


def _disk(gib, kind="gp3"):
    return [{"DeviceName": "/dev/xvda", "Ebs": {"VolumeSize": gib, "VolumeType": kind}}]


def _efa(cards):
    return [
        {
            "NetworkCardIndex": n,
            "DeviceIndex": min(n, 1),
            "InterfaceType": "efa-only" if n else "efa",
        }
        for n in range(cards)
    ]


def _target(id_):
    target = {"CapacityReservationTarget": {"CapacityReservationId": id_}}
    return {"CapacityReservationSpecification": target}


class Cluster:
    """A new control plane. Each method adds a node group, and gives its name."""

    def __init__(self, name=NAME, mode="API_AND_CONFIG_MAP", **more):
        self.name, self.eks, self.ec2 = name, client("eks"), client("ec2")
        self.eks.create_cluster(
            name=name,
            roleArn=f"arn:aws:iam::{ACCOUNT}:role/{name}-cluster",
            resourcesVpcConfig={"subnetIds": SUBNETS},
            accessConfig={"authenticationMode": mode},
            **more,
        )

    def console(self, name, **request):
        """With no launch template, as the console and `aws eks create-nodegroup` make one."""
        role = f"arn:aws:iam::{ACCOUNT}:role/{name[:30]}-nodes"
        request = {"subnets": SUBNETS, "nodeRole": role} | request
        self.eks.create_nodegroup(clusterName=self.name, nodegroupName=name, **request)
        return name

    def eksctl(self, name, data=None, labels=None, **request):
        """From a CloudFormation stack with a template of its own."""
        stack = f"eksctl-{self.name}-nodegroup-{name}"
        own = {"alpha.eksctl.io/cluster-name": self.name, "alpha.eksctl.io/nodegroup-name": name}
        tags = own | {
            "alpha.eksctl.io/nodegroup-type": "managed",
            "alpha.eksctl.io/eksctl-version": "0.221.0",
            "aws:cloudformation:stack-name": stack,
        }
        template = {"id": self._template(stack, {"BlockDeviceMappings": _disk(80)} | (data or {}))}
        labels = own | (labels or {})
        return self.console(name, launchTemplate=template, labels=labels, tags=tags, **request)

    def terraform(self, name, data=None, **request):
        """As terraform-aws-eks makes one: a suffix on each name, and a template that was edited."""
        id_ = self._template(f"{self.name}-{name}{SUFFIX}", {"Monitoring": {"Enabled": True}})
        self.ec2.create_launch_template_version(
            LaunchTemplateId=id_,
            SourceVersion="1",
            LaunchTemplateData=data or {"EbsOptimized": True},
        )
        return self.console(
            name + SUFFIX,
            launchTemplate={"id": id_, "version": "2"},
            updateConfig={"maxUnavailablePercentage": 33},
            tags={"Name": name, "terraform-aws-modules": "eks"},
            **request,
        )

    def _template(self, name, data):
        script = base64.b64encode(f"#!/bin/bash\necho {TOKEN}\n".encode()).decode()
        data = {"UserData": script, "MetadataOptions": {"HttpPutResponseHopLimit": 2}} | data
        made = self.ec2.create_launch_template(LaunchTemplateName=name, LaunchTemplateData=data)
        return made["LaunchTemplate"]["LaunchTemplateId"]


POOLS = {
    "general": lambda c: c.eksctl("general", instanceTypes=["m6i.xlarge"], scalingConfig=sizes(2)),
    "h100": lambda c: c.eksctl(
        "h100",
        {"BlockDeviceMappings": _disk(500), "NetworkInterfaces": _efa(32), **_target(RESERVATION)},
        labels={"role": "train"},
        instanceTypes=["p5.48xlarge"],
        amiType=_NVIDIA,
        subnets=SUBNETS[:1],
        taints=[_GPU_TAINT],
        scalingConfig=sizes(2),
    ),
    "block": lambda c: c.terraform(
        "block",
        {
            "InstanceType": "p5en.48xlarge",
            "InstanceMarketOptions": {"MarketType": "capacity-block"},
            "BlockDeviceMappings": _disk(300),
            "NetworkInterfaces": _efa(16),
            **_target(BLOCK),
        },
        capacityType="CAPACITY_BLOCK",
        amiType=_NVIDIA,
        subnets=SUBNETS[1:2],
        labels={"vpc.amazonaws.com/efa.present": "true", "nvidia.com/gpu.present": "true"},
        taints=[_GPU_TAINT],
        scalingConfig=sizes(1),
    ),
    "spot": lambda c: c.terraform(
        "spot",
        capacityType="SPOT",
        instanceTypes=["m6i.4xlarge", "m6i.2xlarge", "m5.2xlarge"],
        labels={"k8s.amazonaws.com/lifecycle": "spot"},
        taints=[{"key": "spot", "effect": "PREFER_NO_SCHEDULE"}],
        scalingConfig=sizes(0, 10, 3),
    ),
    "custom": lambda c: c.terraform(
        "custom",
        {"ImageId": "ami-0123456789abcdef0", "BlockDeviceMappings": _disk(200, "gp2")},
        instanceTypes=["g6e.xlarge"],
        scalingConfig=sizes(1),
    ),
    "l4-dev": lambda c: c.console(
        "L4_dev",
        instanceTypes=["g6.xlarge"],
        amiType=_NVIDIA,
        diskSize=120,
        remoteAccess={"ec2SshKey": "ops"},
        scalingConfig=sizes(2),
    ),
}
"""By the key that `import` gives each."""


def make(*keys, **cluster):
    """The cluster, with these of POOLS. Default: all of them."""
    made = Cluster(**cluster)
    for key in keys or POOLS:
        POOLS[key](made)
    return made


@contextmanager
def inside(directory):
    """Point this process's SDKs at the sandbox in a folder."""
    with rehearse(directory) as environment, mock.patch.dict(os.environ, environment, clear=True):
        yield


def make_in(rehearsal, *keys, **cluster):
    with inside(rehearsal.directory):
        make(*keys, **cluster)
