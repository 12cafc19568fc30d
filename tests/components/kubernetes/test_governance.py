"""What teams become under HyperPod's task governance."""

import botocore.session
import pytest
from botocore.validate import ParamValidator

from accelfleet.components.aws.hyperpod.governance import TaskGovernance, quota_request
from accelfleet.config.file.loader import parse_fleet
from accelfleet.dynamic_providers.access import AwsAccess
from support.mocks import registered

ARN = "arn:aws:sagemaker:us-west-2:123456789012:cluster/abcdefghijkl"
SAGEMAKER = botocore.session.get_session().get_service_model("sagemaker")
P5, M5 = "ml.p5.48xlarge", "ml.m5.12xlarge"
POOLS = {
    "one": {"machine": P5, "nodes": 2},
    "two": {"machine": P5, "nodes": 2},
    "cpu": {"machine": M5, "nodes": 2},
    "cores": {"machine": M5, "nodes": 2, "threads_per_core": 1},
}


def cluster(teams, pools=POOLS, **keys):
    clusters = {"c": {"kind": "hyperpod", "pools": pools}}
    fleet = {"name": "lab", "aws": {"region": "us-west-2"}, "clusters": clusters, "teams": teams}
    spec = parse_fleet(fleet | keys)
    return spec.sharing("c"), spec.pools()["c"]


def config(team, pools=POOLS):
    """The quota of a team, beside one that keeps the usual pools from being open."""
    others = {"quota": {f"c/{name}": 0 for name in POOLS}}
    request = quota_request("a", *cluster({"a": team, "others": others}, pools))
    shape = SAGEMAKER.operation_model("CreateComputeQuota").input_shape
    assert not ParamValidator().validate(request | {"ClusterArn": ARN}, shape).has_errors()
    return request["ComputeQuotaConfig"]


@pytest.mark.parametrize(
    ("quota", "resource"),
    [
        ({"c/one": 16}, {"InstanceType": P5, "Count": 2}),
        ({"c/one": 3}, {"InstanceType": P5, "Accelerators": 3}),
        ({"c/one": 3, "c/two": 5}, {"InstanceType": P5, "Count": 1}),
        ({"c/one": 8, "c/two": 1}, {"InstanceType": P5, "Accelerators": 9}),
        ({"c/cpu": 24}, {"InstanceType": M5, "VCpu": 24, "MemoryInGiB": 96}),
        ({"c/cores": 12}, {"InstanceType": M5, "VCpu": 12, "MemoryInGiB": 96}),
        ({"c/cores": 24}, {"InstanceType": M5, "Count": 1}),
    ],
)
def test_slots_become_instances_or_parts_of_them_and_add_up_by_type(quota, resource):
    assert config({"quota": quota})["ComputeQuotaResources"] == [resource]


@pytest.mark.parametrize(
    ("keys", "sharing", "preemption"),
    [
        ({}, {"Strategy": "LendAndBorrow", "BorrowLimit": 50}, "LowerPriority"),
        ({"borrow": "200%"}, {"Strategy": "LendAndBorrow", "BorrowLimit": 200}, "LowerPriority"),
        ({"borrow": 0}, {"Strategy": "Lend"}, "LowerPriority"),
        ({"lend": False, "preempt": False}, {"Strategy": "DontLend"}, "Never"),
    ],
)
def test_lending_borrowing_and_preemption_reach_the_quota(keys, sharing, preemption):
    found = config({"quota": {"c/one": 8}} | keys)
    assert (found["ResourceSharingConfig"], found["PreemptTeamTasks"]) == (sharing, preemption)


def test_an_open_pool_is_in_every_quota_unless_that_would_break_a_guarantee():
    more = {"open": {"machine": "ml.g5.12xlarge", "nodes": 3}, "same": {"machine": P5, "nodes": 1}}
    assert config({"quota": {"c/one": 8}}, POOLS | more)["ComputeQuotaResources"] == [
        {"InstanceType": "ml.g5.12xlarge", "Count": 3},
        {"InstanceType": P5, "Count": 1},
    ]


def governance(sharing, pools, **options):
    def program():
        TaskGovernance(
            "x",
            sharing,
            pools=pools,
            cluster_arn=ARN,
            eks_cluster_name="eks",
            access=AwsAccess("us-west-2"),
            **options,
        )

    return {each.name: each for each in registered(program)}


def test_child_names_are_fixed_and_each_waits_for_what_it_needs():
    team = {"overrides": {"Description": "ours"}}
    made = governance(*cluster({"a": team}, priorities={"urgent": 90}), tags={"owner": "ml"})
    needs = {
        name: {urn.rpartition("::")[2] for urn in each.request.dependencies}
        for name, each in made.items()
    }
    assert needs == {
        "x": set(),
        "x-addon": set(),
        "x-policy": {"x-addon"},
        "x-team-role": {"x-addon"},
        "x-queue-reader": {"x-addon", "x-queue-reader"},
        "x-confinement": {"x-addon"},
        "x-confinement-a": {"x-addon", "x-confinement"},
        "x-quota-a": {"x-policy", "x-confinement-a"},
        "x-access-a": {"x-team-role", "x-quota-a", "x-confinement-a"},
    }
    assert made["x-policy"].inputs["SchedulerConfig"] == {
        "PriorityClasses": [{"Name": "urgent", "Weight": 90}],
        "FairShare": "Enabled",
        "IdleResourceSharing": "Enabled",
    }
    assert made["x-quota-a"].inputs["Description"] == "ours"
    assert {"Key": "owner", "Value": "ml"} in made["x-quota-a"].inputs["Tags"]
    assert made["x-access-a"].inputs["metadata"]["namespace"] == "hyperpod-ns-a"


def test_with_nobody_to_share_with_nothing_is_installed():
    assert list(governance(*cluster({}))) == ["x"]
