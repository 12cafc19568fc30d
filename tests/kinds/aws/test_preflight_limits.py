"""Quotas beyond those of a machine, training plans, and edits that a live cluster cannot take."""

import boto3
import pulumi
import pytest

from accelfleet.components.aws import survey
from accelfleet.sandbox.aws.resources import CLUSTERS, NODE_GROUPS
from accelfleet.sandbox.faults import inject
from accelfleet.sandbox.session import open_store
from support.payloads import CONTINUOUS, cluster, group, tags

PLAN = "arn:aws:sagemaker:us-west-2:123456789012:training-plan/spring"
EACH = "Maximum number instances allowed per SageMaker HyperPod cluster"
SPOT = "Total number of Spot instances allowed across SageMaker HyperPod clusters"
DISK = "Maximum size of EBS volume in GB for a SageMaker HyperPod cluster instance"
OURS = {"accelfleet.io/cluster": "f-c"}
SUBNET = "subnet-00000001"
ONE_NODE = {"minSize": 1, "desiredSize": 1, "maxSize": 1}
YOURS = f"network: {{vpc: vpc-01234567, subnets: [{SUBNET}, subnet-00000002]}}"


@pytest.fixture
def check(cloud, fleet, warnings):
    def run(pool=None, keys="", kind="hyperpod", **settings):
        pools = f"p: {{{pool}}}" if pool else ""
        if kind == "hyperpod-slurm":
            pools = "head: {machine: ml.m5.large, nodes: 1, role: controller}"
        spec = fleet(f"{{kind: {kind}, pools: {{{pools}}}, {keys}}}", **settings)
        return survey({"f-c": spec.clusters["c"]}, spec.aws)["f-c"]

    return run


@pytest.fixture
def live(cloud):
    def make(*groups, **fields):
        vpc = {"SecurityGroupIds": ["sg-1"], "Subnets": [SUBNET]}
        system = group("system", 1, "ml.m5.4xlarge")
        request = cluster(system, *groups, name="f-c", VpcConfig=vpc, Tags=tags(**OURS), **fields)
        arn = boto3.Session().client("sagemaker", "us-west-2").create_cluster(**request)
        with open_store(cloud).open() as state:
            state.now += 60
            assert state.objects("cluster")[arn["ClusterArn"]]["status"] == "InService"

    return make


def p5(nodes, keys=""):
    return f"machine: ml.p5.48xlarge, nodes: {nodes}, {keys}"


def planned(nodes):
    return p5(nodes, f"zone: usw2-az1, capacity: {{training_plan: '{PLAN}'}}")


@pytest.mark.parametrize(
    ("quota", "enough", "kind", "pool", "words"),
    [
        (EACH, 5, "hyperpod", p5(4, "capacity: spot"), "f-c needs 5 instances"),
        (EACH, 5, "hyperpod", planned(4), "f-c needs 5 instances"),
        (SPOT, 4, "hyperpod", p5(4, "capacity: spot"), "the fleet needs 4 instances"),
        (DISK, 2000, "hyperpod", p5(1, "disk_gib: 2000"), "disk_gib: Over quota.* 2,000 GiB"),
        (DISK, 500, "hyperpod", p5(1), "500 GiB"),
        ("L-DF5E4CA3", 129, "hyperpod", p5(4), "129 network interfaces in usw2-az"),
        ("L-DF5E4CA3", 64, "eks", "machine: p5.48xlarge, nodes: 2", "64 network interfaces"),
        ("L-F678F1CE", 1, "eks", None, "'VPCs per Region'"),
        ("L-A4707A72", 1, "hyperpod", None, "'Internet gateways per Region'"),
        ("L-0263D0A3", 1, "hyperpod-slurm", None, "'EC2-VPC Elastic IPs'"),
    ],
)
def test_each_quota_is_held_to_the_unit(check, account, quota, enough, kind, pool, words):
    account("quotas", {quota: {"Value": enough}})
    check(pool, kind=kind)
    account("quotas", {quota: {"Value": enough - 1}})
    with pytest.raises(pulumi.RunError, match=words):
        check(pool, kind=kind)


def test_no_quota_stops_a_cluster_that_does_not_grow(check, account, live):
    volume = {"InstanceStorageConfigs": [{"EbsVolumeConfig": {"VolumeSizeInGB": 2000}}]}
    live(group("p", 4, CapacityRequirements={"Spot": {}}, **volume), **CONTINUOUS)
    codes = (EACH, SPOT, DISK, "L-DF5E4CA3", "L-F678F1CE", "L-A4707A72", "L-0263D0A3")
    account("quotas", {code: {"Value": 0} for code in codes})
    assert check(p5(4, "capacity: spot, disk_gib: 2000")).pools["p"].held.size == 4
    with pytest.raises(pulumi.RunError, match="2,001 GiB"):
        check(p5(4, "capacity: spot, disk_gib: 2001"))


def test_a_new_network_counts_with_the_accounts_others_and_not_twice(check, account):
    account("quotas", {"L-F678F1CE": {"Value": 2}})
    account("vpcs", {name: {"VpcId": name} for name in ("vpc-1", "vpc-2")})
    with pytest.raises(pulumi.RunError, match="needs 1 more, 2 are in use"):
        check()
    check(keys=YOURS)
    account("vpcs", {"vpc-2": {"VpcId": "vpc-2", "Tags": tags(**OURS)}})
    check()


def plan(part=None, **changes):
    reserved = {
        "InstanceType": "ml.p5.48xlarge",
        "AvailabilityZone": "us-west-2a",
        "Status": "Active",
    }
    described = {
        "Status": "Active",
        "TotalInstanceCount": 4,
        "AvailableInstanceCount": 4,
        "TargetResources": ["hyperpod-cluster"],
        "ReservedCapacitySummaries": [reserved | (part or {})],
    }
    return {PLAN: described | changes}


@pytest.mark.parametrize(
    ("plans", "cause"),
    [
        (plan(Status="Expired"), "spring is expired"),
        (plan(Status="Failed"), "spring is failed"),
        ({PLAN + "-2": plan()[PLAN]}, "spring is not found"),
        (plan({"InstanceType": "ml.p5en.48xlarge"}), "holds ml.p5en.48xlarge in usw2-az1"),
        (plan({"AvailabilityZone": "us-west-2c"}), "holds ml.p5.48xlarge in usw2-az3"),
        (plan({"AvailabilityZoneId": "usw2-az2"}), "holds ml.p5.48xlarge in usw2-az2"),
        (plan(TotalInstanceCount=1), "holds 1 instances, and the fleet asks for 2"),
        (plan(TargetResources=["training-job"]), "bought for training-job"),
    ],
)
def test_a_training_plan_that_does_not_fit_stops_only_a_pool_that_is_new_or_grows(
    check, account, live, warnings, plans, cause
):
    account("training-plans", plans)
    with pytest.raises(pulumi.RunError, match=cause):
        check(planned(2))
    live(group("p", 2, TrainingPlanArn=PLAN))
    check(planned(2))
    assert cause in warnings[-1]
    with pytest.raises(pulumi.RunError, match="training plan spring"):
        check(planned(3))


def test_a_running_pool_cannot_join_a_plan_that_is_over(check, account, live):
    account("training-plans", plan(Status="Expired"))
    live(group("p", 2))
    with pytest.raises(pulumi.RunError, match="spring is expired"):
        check(planned(2))


@pytest.mark.parametrize(
    ("plans", "words"),
    [
        (plan(), ""),
        ({}, "Could not read the training plan spring (AccessDeniedException)"),
        (plan(Status="Scheduled", StartTime="2031-05-01T11:30:00Z"), "starts at 2031-05-01"),
        (plan(AvailableInstanceCount=1), "Sold out: The training plan spring has 1 of 4"),
    ],
)
def test_a_plan_that_may_yet_serve_is_at_most_a_warning(check, account, warnings, plans, words):
    account("training-plans", plans)
    check(planned(2))
    assert [words in warning for warning in warnings] == ([True] if words else [])


def test_a_continuous_group_that_got_no_nodes_is_reported_as_sold_out(check, cloud, live, warnings):
    inject(open_store(cloud), "stockout", "c")
    live(group("p", 2), **CONTINUOUS)
    check(p5(2))
    assert "Sold out: AWS has too few ml.p5.48xlarge" in warnings[0]


@pytest.fixture
def deployed_as(account, live):
    """A cluster of a kind, in the default network."""

    def make(kind, version="1.34"):
        subnet = {"VpcId": "vpc-0000aaaa", "CidrBlock": "10.0.128.0/17"}
        account(
            "subnets", {SUBNET: subnet | {"SubnetId": SUBNET, "AvailabilityZoneId": "usw2-az1"}}
        )
        if kind != "hyperpod-slurm":
            account(CLUSTERS, {"f-c": {"version": version, "tags": OURS}})
        if kind == "eks":
            account(NODE_GROUPS, {"f-c:f-c-old": {"subnets": [SUBNET], "scalingConfig": ONE_NODE}})
        else:
            live()

    return make


@pytest.mark.parametrize("kind", ["eks", "hyperpod", "hyperpod-slurm"])
def test_a_live_cluster_cannot_be_given_another_network(check, deployed_as, kind):
    deployed_as(kind)
    check(keys="network: {cidr: 10.0.0.0/14}", kind=kind)
    retain = "" if kind == "eks" else "retain: true"
    lax = {"aws": {"region": "us-west-2", "preflight": "warn"}}
    # The second has the same first block, so its VPC would stay and only the subnets change.
    for cidr in ("10.64.0.0/14", "10.0.0.0/16"):
        with pytest.raises(
            pulumi.RunError, match=r"network\.cidr: .* is 10\.0\.128\.0/17.*new name"
        ):
            check(keys=f"network: {{cidr: {cidr}}}, {retain}", kind=kind, **lax)
    with pytest.raises(pulumi.RunError, match="runs in vpc-0000aaaa, and AWS cannot move it"):
        check(keys=YOURS.replace(SUBNET, "subnet-00000003"), kind=kind)


def test_a_cluster_that_an_override_put_in_another_network_stays_there(check, deployed_as):
    deployed_as("hyperpod-slurm")
    keys = f"network: {{cidr: 10.64.0.0/14}}, overrides: {{VpcConfig: {{Subnets: [{SUBNET}]}}}}"
    assert check(keys=keys, kind="hyperpod-slurm").exists


@pytest.mark.engine
def test_the_preview_of_a_deployed_fleet_refuses_a_new_range_and_a_downgrade(deployed, rehearsal):
    rehearsal.start_from(deployed("research"))
    edits = ["retain: true", "network: {cidr: 10.64.0.0/14}", "kubernetes: {version: '1.34'}"]
    rehearsal.edit(("kind: hyperpod\n", "\n    ".join(["kind: hyperpod", *edits]) + "\n"))
    said = " ".join(rehearsal.cli("preview", status=1).stderr.split())
    assert "network.cidr: The cluster's subnet" in said
    assert "runs Kubernetes 1.35, and accelfleet does not downgrade it to 1.34" in said


@pytest.mark.parametrize("kind", ["eks", "hyperpod"])
def test_kubernetes_goes_up_one_minor_version_at_a_time_and_never_down(check, deployed_as, kind):
    def at(version):
        return check(keys=f"kubernetes: {{version: '{version}'}}", kind=kind)

    assert not at("1.32").exists
    with pytest.raises(pulumi.RunError, match=r"does not offer Kubernetes 1\.31\. Use one of 1"):
        at("1.31")
    deployed_as(kind, "1.33")
    assert at("1.33").exists and at("1.34").exists
    with pytest.raises(pulumi.RunError, match=r"runs Kubernetes 1\.33.*to 1\.32.*rollback-cluster"):
        at("1.32")
    with pytest.raises(pulumi.RunError, match=r"Apply 1\.34 in a separate `up`"):
        at("1.35")


@pytest.mark.parametrize("version", ["1.29", "1.36"])
def test_hyperpod_joins_only_an_eks_cluster_that_it_supports(
    check, account, live, warnings, version
):
    account(CLUSTERS, {"prod": {"version": version}})
    keys = f"kubernetes: {{existing: prod}}, {YOURS}"
    with pytest.raises(pulumi.RunError, match=f"1.30 to 1.35, not {version}"):
        check(keys=keys)
    live()
    check(keys=keys)
    assert f"not {version}" in warnings[-1]
