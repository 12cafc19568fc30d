"""The drivers and controllers of `install`. Each gets its rights through Pod Identity."""

import pulumi

from accelfleet.catalog.eks_extras import EXTRAS, ExtraName
from accelfleet.components.aws.control_plane import ControlPlane, PodIdentity
from accelfleet.components.aws.iam import Statement, allow, managed
from accelfleet.config.aws.settings import AwsSettings
from accelfleet.config.data import Json

_BALANCERS = EXTRAS["load-balancers"].service_account
_OWNER_TAG = "elbv2.k8s.aws/cluster"
"""The load balancer controller puts its cluster's name on all that it makes."""


def install_addon(
    name: ExtraName, plane: ControlPlane, placement: Json, opts: pulumi.ResourceOptions
) -> list[pulumi.Resource]:
    extra = EXTRAS[name]
    assert extra.addon
    assert extra.policy
    identity = PodIdentity(
        service_account=extra.service_account, policies=managed(plane.aws, extra.policy)
    )
    # By default, CloudWatch's operator would inject its tracing into every Service's pods.
    quiet = {"applicationSignals": {"autoMonitor": {"monitorAllServices": False}}}
    values = {"manager": placement | quiet} if name == "cloudwatch" else {"controller": placement}
    return plane.install(extra.addon, identity=identity, configuration=values, opts=opts)


def balancer_values(plane: ControlPlane, vpc_id: pulumi.Input[str]) -> Json:
    return {
        "clusterName": plane.cluster_name,
        # Pods cannot ask the node for these two.
        "region": plane.aws.region,
        "vpcId": vpc_id,
        "serviceAccount": {"name": _BALANCERS},
        "keepTLSSecret": True,
        # That webhook fails closed, so no Service could be made while the controller starts.
        "enableServiceMutatorWebhook": False,
        # The role has no rights to these.
        "enableShield": False,
        "enableWaf": False,
        "enableWafv2": False,
    }


def balancer_identity(plane: ControlPlane, account: str) -> PodIdentity:
    return PodIdentity(
        namespace="kube-system",
        service_account=_BALANCERS,
        statements=_balancer_statements(plane.aws, account, plane.cluster_name),
    )


def _balancer_statements(
    aws: AwsSettings, account: str, cluster: pulumi.Input[str]
) -> list[Statement]:
    """The rights of the load balancer controller.

    It may make load balancers in the region, and change only those of its own cluster.
    """
    ec2, elb = (
        f"arn:{aws.partition}:{service}:{aws.region}:{account}"
        for service in ("ec2", "elasticloadbalancing")
    )
    new, own = (
        {"StringEquals": {f"aws:{tag}/{_OWNER_TAG}": cluster}}
        for tag in ("RequestTag", "ResourceTag")
    )

    def balancing(actions: str) -> str:
        return " ".join(f"elasticloadbalancing:{action}" for action in actions.split())

    def while_making(service: str, *actions: str) -> Statement:
        return {"StringEquals": {f"{service}:CreateAction": list(actions)}}

    return [
        allow(
            """ec2:Describe* ec2:GetCoipPoolUsage ec2:GetSecurityGroupsForVpc acm:ListCertificates
            acm:DescribeCertificate elasticloadbalancing:Describe*""",
            "*",
        ),
        allow(
            "iam:CreateServiceLinkedRole",
            f"arn:{aws.partition}:iam::{account}:role/aws-service-role/*",
            when={"StringEquals": {"iam:AWSServiceName": "elasticloadbalancing.amazonaws.com"}},
        ),
        # It opens the nodes' own security group to each load balancer.
        allow(
            """ec2:CreateSecurityGroup ec2:AuthorizeSecurityGroupIngress
            ec2:RevokeSecurityGroupIngress""",
            f"arn:{aws.partition}:ec2:{aws.region}:*:*",
        ),
        allow("ec2:CreateTags", f"{ec2}:*", when=while_making("ec2", "CreateSecurityGroup")),
        allow("ec2:CreateTags ec2:DeleteTags ec2:DeleteSecurityGroup", f"{ec2}:*", when=own),
        allow(balancing("CreateLoadBalancer CreateTargetGroup"), f"{elb}:*", when=new),
        allow(
            balancing("AddTags"),
            f"{elb}:*",
            when=while_making("elasticloadbalancing", "CreateLoadBalancer", "CreateTargetGroup"),
        ),
        allow(
            balancing(
                """AddTags RemoveTags CreateListener Modify* Set* DeleteLoadBalancer
                DeleteTargetGroup RegisterTargets DeregisterTargets"""
            ),
            f"{elb}:*",
            when=own,
        ),
        allow(
            balancing(
                """AddTags RemoveTags ModifyListener* DeleteListener AddListenerCertificates
                RemoveListenerCertificates CreateRule ModifyRule DeleteRule SetRulePriorities"""
            ),
            f"{elb}:listener/*",
            f"{elb}:listener-rule/*",
        ),
    ]
