"""The simulated EKS, through boto3 and the stand-in provider."""

import shutil
from datetime import datetime

import boto3
import pytest
from botocore.exceptions import ClientError

from accelfleet.sandbox.aws import eks
from accelfleet.sandbox.aws.resources import (
    ADDON,
    CLUSTER,
    LAUNCH_TEMPLATE,
    NODE_GROUP,
    NODE_GROUPS,
)
from support.tools import ROOT

NAMES = {"clusterName": "f-c", "nodegroupName": "f-c-p"}
TAINT = {"key": "gpu", "effect": "NO_SCHEDULE"}


def sizes(least, desired, most):
    return {"minSize": least, "desiredSize": desired, "maxSize": most}


def cluster(provider, **inputs):
    given = {"name": "f-c", "version": "1.35", "vpcConfig": {"subnetIds": ["subnet-1"]}}
    return provider.create(CLUSTER, "f-c-eksCluster", **given | inputs)


def group(provider, pool="p", **inputs):
    given = {
        "clusterName": "f-c",
        "nodeGroupName": f"f-c-{pool}",
        "version": "1.35",
        "instanceTypes": ["p5.48xlarge"],
        "launchTemplate": {"id": "lt-1", "version": "1"},
        "scalingConfig": sizes(2, 2, 2),
        "subnetIds": ["subnet-1"],
    }
    return provider.create(NODE_GROUP, f"f-c.{pool}", **given | inputs)


def described(aws):
    return aws.eks.describe_nodegroup(**NAMES)["nodegroup"]


def scaling_group(aws):
    return aws.autoscaling.describe_auto_scaling_groups()["AutoScalingGroups"][0]


def test_what_was_made_is_described_until_it_is_deleted(provider, aws):
    plane = cluster(provider, kubernetesNetworkConfig={"serviceIpv4Cidr": "10.9.0.0/16"})
    template = provider.create(LAUNCH_TEMPLATE, "f-c.p", name="mine")
    launch = {"id": template.id, "version": "1"}
    made = group(provider, labels={"a": "b"}, taints=[TAINT], launchTemplate=launch)
    provider.create(ADDON, "f-c.coredns", clusterName="f-c", addonName="coredns")
    live = aws.eks.describe_cluster(name="f-c")["cluster"]
    assert (live["version"], live["resourcesVpcConfig"]["subnetIds"]) == ("1.35", ["subnet-1"])
    assert live["kubernetesNetworkConfig"]["serviceIpv4Cidr"] == "10.9.0.0/16"
    live = described(aws)
    assert (live["labels"], live["taints"], live["version"]) == ({"a": "b"}, [TAINT], "1.35")
    assert live["launchTemplate"] == launch | {"name": "mine"}
    assert len({node["InstanceId"] for node in scaling_group(aws)["Instances"]}) == 2
    assert aws.eks.list_addons(clusterName="f-c")["addons"] == ["coredns"]
    for again in (cluster, group):
        with pytest.raises(provider.Aborted, match="already exists"):
            again(provider)
    with pytest.raises(provider.Aborted, match="nodegroups attached"):
        provider.delete(plane)
    provider.delete(made)
    provider.delete(plane)
    assert aws.eks.list_addons(clusterName="f-c")["addons"] == []
    with pytest.raises(ClientError, match="ResourceNotFound"):
        aws.eks.describe_cluster(name="f-c")


def test_an_update_sends_the_sizes_only_if_one_of_them_changes(provider, aws):
    made = group(provider)
    aws.eks.update_nodegroup_config(**NAMES, scalingConfig=sizes(2, 8, 8))
    assert not provider.diff(made).diffs
    assert provider.refresh(made).inputs["scalingConfig"] == sizes(2, 8, 8)
    nodes = provider.held()
    made = provider.update(made, labels={"a": "b"})
    assert provider.held() == nodes
    # The provider has now read the live size, so the same inputs are a shrink.
    assert "scalingConfig.desiredSize" in provider.diff(made).detailedDiff
    provider.update(made)
    assert len(provider.held() & nodes) == len(provider.held()) == 2


@pytest.mark.parametrize(
    "change", [{"version": "1.35"}, {"launchTemplate": {"id": "lt-1", "version": "2"}}]
)
def test_a_new_version_makes_every_node_again(provider, change):
    plane = cluster(provider, version="1.34")
    made = group(provider, version="1.34")
    provider.update(plane, version="1.35")
    nodes = provider.held()
    provider.update(made, **change)
    assert len(provider.held() - nodes) == 2


def test_a_launch_template_gets_a_new_version_for_anything_but_tags(provider):
    made = provider.update(provider.create(LAUNCH_TEMPLATE, "t"), tags={"a": "b"})
    assert made.outputs["latestVersion"] == 1
    made = provider.update(made, userData="eA==")
    assert provider.update(made, tags={"a": "c"}).outputs["latestVersion"] == 2


def test_every_way_to_resize_by_hand_is_seen_and_a_node_that_went_never_returns(provider, aws):
    group(provider, scalingConfig=sizes(0, 2, 4))
    name, first = (
        {"AutoScalingGroupName": scaling_group(aws)["AutoScalingGroupName"]},
        provider.held(),
    )
    aws.autoscaling.set_desired_capacity(**name, DesiredCapacity=1)
    with pytest.raises(ClientError, match="above max value 4"):
        aws.autoscaling.set_desired_capacity(**name, DesiredCapacity=5)
    provider.inject("drift", "c/p=6")
    assert (len(provider.held()), len(provider.held() & first)) == (6, 1)
    with provider.store.open() as cloud:
        cloud.objects(NODE_GROUPS)["f-c:f-c-p"]["scalingConfig"]["desiredSize"] = 3
    assert len(scaling_group(aws)["Instances"]) == len(provider.held()) == 3
    aws.autoscaling.suspend_processes(**name, ScalingProcesses=["AZRebalance", "Launch"])
    aws.autoscaling.resume_processes(**name, ScalingProcesses=["Launch"])
    assert scaling_group(aws)["SuspendedProcesses"] == [{"ProcessName": "AZRebalance"}]


@pytest.mark.parametrize("fault", ["stockout", "fail-create"])
def test_a_failed_group_is_recorded_and_no_update_repairs_it(provider, aws, fault):
    provider.inject(fault, "c")
    group(provider, "system")
    with pytest.raises(
        provider.Aborted, match=r"CREATE_FAILED.*AsgInstanceLaunchFailures"
    ) as error:
        group(provider)
    assert ("InsufficientInstanceCapacity" in str(error.value)) == (fault == "stockout")
    made = provider.update(error.value.made)
    assert described(aws)["status"] == "CREATE_FAILED"
    assert {node.part for node in provider.held()} == {"system"}
    with pytest.raises(provider.Aborted, match="not in Active State"):
        provider.update(made, labels={"a": "b"})
    aws.eks.delete_nodegroup(**NAMES)
    assert provider.refresh(made) is None
    assert group(provider).outputs["status"] == "ACTIVE"


def test_a_group_that_cannot_grow_is_degraded_until_stock_returns(provider, aws):
    made = group(provider)
    provider.inject("stockout", "c/p")
    provider.update(made, scalingConfig=sizes(4, 4, 4))
    assert (described(aws)["status"], len(provider.held())) == ("DEGRADED", 2)
    provider.inject("clear", "c")
    assert (described(aws)["status"], len(provider.held())) == ("ACTIVE", 4)


def test_only_the_add_on_that_is_named_fails(provider, aws):
    cluster(provider)
    provider.inject("fail-create", "c/addons/coredns")
    group(provider)
    provider.create(ADDON, "f-c.vpc-cni", clusterName="f-c", addonName="vpc-cni")
    names = {"clusterName": "f-c", "addonName": "coredns"}
    with pytest.raises(provider.Aborted, match="CREATE_FAILED") as error:
        provider.create(ADDON, "f-c.coredns", **names)
    made = provider.update(error.value.made)
    assert aws.eks.describe_addon(**names)["addon"]["status"] == "CREATE_FAILED"
    aws.eks.delete_addon(**names)
    assert provider.refresh(made) is None
    provider.create(ADDON, "f-c.coredns", **names)
    assert aws.eks.describe_addon(**names)["addon"]["status"] == "ACTIVE"


def test_ec2_knows_when_each_node_was_launched(provider, aws):
    group(provider)
    ids = [node["InstanceId"] for node in scaling_group(aws)["Instances"]]
    found = eks.instances(provider.store, {"InstanceId.1": ids[1]}, {})["Reservations"]
    ((instance,),) = (reservation["Instances"] for reservation in found)
    assert instance["InstanceId"] == ids[1]
    launched = datetime.fromisoformat(instance["LaunchTime"])
    assert launched >= described(aws)["createdAt"]


@pytest.mark.parametrize("name", ["c/p=", "c/p=-1", "c/p=99999", "c/nothing", "other"])
def test_a_bad_resize_by_hand_changes_nothing(provider, name):
    group(provider)
    nodes = provider.held()
    with pytest.raises(ValueError, match=r"takes a size|holds no"):
        provider.inject("drift", name)
    assert provider.held() == nodes


def test_a_cluster_can_move_to_another_region_under_its_name(provider, aws):
    def build():
        names = {"clusterName": "f-c", "addonName": "coredns"}
        return cluster(provider), provider.create(ADDON, "f-c.coredns", **names)

    old = build()
    provider.configure("us-east-2")
    build()
    group(provider)
    for made in reversed(old):
        provider.delete(made)
    east = boto3.client("eks", region_name="us-east-2")
    assert ":us-east-2:" in east.describe_cluster(name="f-c")["cluster"]["arn"]
    assert east.list_addons(clusterName="f-c")["addons"] == ["coredns"]
    with pytest.raises(ClientError, match="No cluster found"):
        aws.eks.describe_cluster(name="f-c")


def test_only_another_service_range_replaces_a_control_plane(provider):
    def network(cidr):
        return {"kubernetesNetworkConfig": cidr and {"serviceIpv4Cidr": cidr}}

    made = cluster(provider, **network("10.9.0.0/16"))
    assert not provider.diff(made, **network(None)).diffs
    other = provider.diff(made, **network("10.8.0.0/16"))
    assert other.replaces == ["kubernetesNetworkConfig"]
    assert other.deleteBeforeReplace


def test_a_released_cloud_is_completed_from_its_stack_and_a_read_leaves_it_alone(cloud, aws):
    saved = ROOT / "tests/fixtures/released/0.1.0"
    shutil.copy(saved / "aws-full.cloud.json", cloud / "cloud.json")
    stack = cloud / "backend/.pulumi/stacks/accelfleet/saved.json"
    stack.parent.mkdir(parents=True)
    export = (saved / "aws-full.state.json").read_text().replace('"deployment"', '"latest"', 1)
    stack.write_text(f'{{"checkpoint": {export}}}')
    assert aws.eks.describe_cluster(name="aws-full-train")["cluster"]["version"] == "1.34"
    assert "vpc-cni" in aws.eks.list_addons(clusterName="aws-full-train")["addons"]
    live = aws.eks.describe_nodegroup(clusterName="production", nodegroupName="aws-full-prod-l4")
    assert live["nodegroup"]["labels"]["accelfleet.io/pool"] == "l4"
    assert live["nodegroup"]["launchTemplate"]["name"].startswith("aws-full-prod-l4-")
    assert (cloud / "cloud.json").read_text() == (saved / "aws-full.cloud.json").read_text()
