"""botocore's model and Google's message types, as judges of our tables, requests and fakes."""

import pytest
from botocore.exceptions import ClientError, ParamValidationError
from google.api_core import exceptions

from accelfleet.config.overrides import override_problems
from accelfleet.dynamic_providers.compute_quota import ComputeQuotaAdapter
from accelfleet.dynamic_providers.scheduler_policy import SchedulerPolicyAdapter
from accelfleet.kinds.hyperpod import fields as hyperpod_fields
from accelfleet.kinds.hyperpod.holdings import GROUP_LISTS
from accelfleet.sandbox.faults import FAULTS
from support.payloads import PARENT, cluster, group, policy, queued, quota
from support.tools import ROOT
from support.world import MODEL, Engine, judge_sagemaker, queue_by_hand


def members(*shapes):
    return {name for shape in shapes for name in MODEL.shape_for(shape).members}


def test_every_cluster_and_group_field_in_botocore_is_classified():
    assert set(hyperpod_fields.CLUSTER) == members("CreateClusterRequest")
    assert set(hyperpod_fields.GROUP) == members(
        "ClusterInstanceGroupSpecification", "ClusterRestrictedInstanceGroupSpecification"
    )
    fields = hyperpod_fields.CLUSTER.items()
    sent = {name for name, field in fields if field.edit is hyperpod_fields.Route.SENT}
    assert members("UpdateClusterRequest") == sent | {
        *GROUP_LISTS,
        "ClusterName",
        "InstanceGroupsToDelete",
    }


@pytest.mark.parametrize(
    ("adapter", "make"), [(SchedulerPolicyAdapter, policy), (ComputeQuotaAdapter, quota)]
)
def test_every_updatable_policy_and_quota_field_in_botocore_is_managed(adapter, make):
    settings = adapter(Engine("ComputeQuota").inputs({})).settings(make("arn"))
    fixed = {f"{adapter.kind}Id", "TargetVersion"}
    assert set(settings) | fixed == members(f"Update{adapter.kind}Request")


def test_the_judge_of_every_call_fails_a_broken_request_and_a_broken_reply():
    arn = "arn:aws:sagemaker:us-west-2:123456789012:cluster/abcdefghijkl"
    judge_sagemaker("CreateCluster", cluster(), {"ClusterArn": arn})
    with pytest.raises(ParamValidationError, match="InstanceCount"):
        judge_sagemaker("CreateCluster", cluster(group("a", 2.0)), {"ClusterArn": arn})
    with pytest.raises(ParamValidationError, match="ClusterArn"):
        judge_sagemaker("CreateCluster", cluster(), {"Arn": arn})


@pytest.mark.parametrize(
    ("shape", "overrides"),
    [
        ("cluster", {"NodeRecovery": None, "VpcConfig": {"Subnets": ["subnet-1"]}}),
        ("instance_group", {"KubernetesConfig": {"Labels": {"a": "b", "c": None}}}),
        ("restricted_instance_group", {"ThreadsPerCore": 1}),
        ("scheduler_policy", {"SchedulerConfig": {"FairShare": "Disabled"}}),
        ("compute_quota", {"ComputeQuotaConfig": {"ResourceSharingConfig": {"BorrowLimit": 7}}}),
        ("queued_resource", {"spot": None, "guaranteed": {"minDuration": "60s"}}),
        ("queued_resource", queued(node={"labels": {"a": "b"}, "tags": ["x"]})["queuedResource"]),
    ],
)
def test_partial_overrides_pass(shape, overrides):
    assert override_problems(shape, overrides) == []


@pytest.mark.parametrize(
    ("shape", "overrides", "path", "words"),
    [
        ("cluster", {"noderecovery": "None"}, "noderecovery", "Did you mean 'NodeRecovery'"),
        ("cluster", {"NodeRecovery": "Auto"}, "NodeRecovery", "Did you mean 'Automatic'"),
        ("cluster", {"Tags": [{"Key": "a"}]}, "Tags.0", "requires Value"),
        ("instance_group", {"ThreadsPerCore": 3}, "ThreadsPerCore", "3 is above 2"),
        ("instance_group", {"ThreadsPerCore": True}, "ThreadsPerCore", "not a whole number"),
        ("instance_group", {"ExecutionRole": None}, "", "requires ExecutionRole"),
        ("compute_quota", {"Description": 7}, "Description", "put it in quotes"),
        ("queued_resource", {"reservation": "x"}, "reservation", "Did you mean 'reservationName'"),
        ("queued_resource", {"guaranteed": {"minDuration": "1h"}}, "guaranteed.minDuration", "1h"),
        ("queued_resource", {"spot": True}, "spot", "True"),
        ("queued_resource", {"tpu": {"nodeSpec": [{"nod": {}}]}}, "tpu.nodeSpec.0.nod", "'node'"),
    ],
)
def test_a_wrong_override_is_named_with_its_path_and_fix(shape, overrides, path, words):
    ((found, message),) = override_problems(shape, overrides)
    assert ".".join(map(str, found)) == path
    assert words in message


@pytest.mark.parametrize(
    ("update", "answer"),
    [
        ({"InstanceGroups": [group("h100", machine="ml.p5e.48xlarge")]}, "fields InstanceType on"),
        ({"InstanceGroups": [group("h100", MinInstanceCount=1)]}, "needs Continuous"),
        ({"InstanceGroups": [group("h100", 7000)]}, "must lie between 0 and 6758"),
        ({"InstanceGroups": [group("new", machine="p5.48xlarge")]}, "enum value set"),
        ({"InstanceGroupsToDelete": ["h100"]}, "at least one instance group"),
        ({"AutoScaling": {"Mode": "Enable"}}, "Autoscaling needs"),
    ],
)
def test_the_fake_sagemaker_refuses_what_the_service_refuses(world, host, update, answer):
    with pytest.raises(ClientError, match=f"ValidationException.*{answer}"):
        world.aws.update_cluster(ClusterName=host, **update)


def test_the_fake_sagemaker_keeps_the_services_rules_of_one(world, host):
    with pytest.raises(ClientError, match="ResourceInUse"):
        world.aws.create_cluster(**cluster(name="host"))
    with pytest.raises(ClientError, match="already associated"):
        world.aws.create_cluster(**cluster(name="host") | {"ClusterName": "second"})
    made = world.aws.create_cluster_scheduler_config(**policy(host))
    with pytest.raises(ClientError, match="ConflictException"):
        world.aws.create_cluster_scheduler_config(**policy(host, "second"))
    world.settle()
    with pytest.raises(ClientError, match="TargetVersion"):
        world.aws.update_cluster_scheduler_config(
            ClusterSchedulerConfigId=made["ClusterSchedulerConfigId"], TargetVersion=2
        )


def test_the_fake_tpu_api_refuses_pages_and_completes_operations(world):
    names = [queue_by_hand(world, queued(f"request-{number}")) for number in range(12)]
    assert [found.name for found in world.tpu.list_queued_resources(parent=PARENT)] == names
    with pytest.raises(exceptions.Conflict):
        queue_by_hand(world, queued("request-0"))
    with pytest.raises(exceptions.BadRequest, match="not supported when state is ACTIVE"):
        world.tpu.delete_queued_resource(name=names[0])
    operation = world.tpu.delete_queued_resource({"name": names[0], "force": True})
    world.settle()
    operation.result()
    with pytest.raises(exceptions.NotFound):
        world.tpu.get_queued_resource(name=names[0])


@pytest.mark.parametrize(
    ("fault", "name", "words"),
    [
        ("premept", "sweep", "Did you mean 'preempt'"),
        ("preempt", "train", "holds no 'train' that preempt applies to"),
        ("preempt", "sweep", "could be a-sweep or b-sweep"),
        ("throttle", "", "Name a cluster"),
    ],
)
def test_a_wrong_injection_says_why(world, fault, name, words):
    for full in ("a-sweep", "b-sweep"):
        queue_by_hand(world, queued(full))
    with pytest.raises(ValueError, match=words):
        world.inject(fault, name)


def test_the_manual_lists_every_fault():
    manual = (ROOT / "docs" / "sandbox.md").read_text()
    assert [fault for fault in FAULTS if f"`{fault}`" not in manual] == []
