"""Reservations, Capacity Blocks and training plans in a preview, through boto3 and the sandbox."""

from datetime import UTC, datetime, timedelta

import pulumi
import pytest

from accelfleet.clouds.aws import reservations
from accelfleet.clouds.aws.client import AwsAccess
from accelfleet.components.aws import survey
from accelfleet.sandbox.aws.resources import NODE_GROUPS

BLOCK = "cr-0123456789abcdef0"
PLAN = "arn:aws:sagemaker:us-west-2:123456789012:training-plan/spring"
REQUESTED = "aws:ec2capacityreservation:incrementalRequestedQuantity"


def from_now(**span):
    return (datetime.now(UTC) + timedelta(**span)).isoformat()


@pytest.fixture
def block(account):
    def put(**changes):
        described = {
            "State": "active",
            "InstanceType": "p5.48xlarge",
            "AvailabilityZoneId": "usw2-az1",
            "ReservationType": "capacity-block",
            "TotalInstanceCount": 4,
            "AvailableInstanceCount": 4,
        }
        account("reservations", {BLOCK: described | changes})

    return put


@pytest.fixture
def check(cloud, fleet, warnings):
    def run(keys="", **sizes):
        bought = f"machine: p5.48xlarge, zone: usw2-az1, capacity: {{capacity_block: {BLOCK}}}"
        pools = ", ".join(f"{name}: {{nodes: {n}, {bought}, {keys}}}" for name, n in sizes.items())
        spec = fleet(f"{{kind: eks, pools: {{{pools}}}}}")
        survey({"f-c": spec.clusters["c"]}, spec.aws)

    return run


@pytest.fixture
def running(account):
    def put(least, desired, most):
        group = {
            "tags": {"accelfleet.io/machine": "p5.48xlarge", "accelfleet.io/reservation": BLOCK},
            "subnets": ["subnet-00000001"],
            "scalingConfig": {"minSize": least, "desiredSize": desired, "maxSize": most},
        }
        account(NODE_GROUPS, {"f-c:f-c-p": group})

    return put


def test_an_autoscaled_maximum_is_refused_until_the_pool_has_it(check, block, running, warnings):
    block()
    check(p="{min: 0, max: 4}")
    with pytest.raises(pulumi.RunError, match="holds 4 instances, and the fleet asks for 5"):
        check(p="{min: 0, max: 5}")
    running(0, 0, 6)
    check(p="{min: 0, max: 5}")
    assert "asks for 5" in warnings[-1]


def test_of_pools_that_share_it_the_one_that_grows_is_refused(check, block, running):
    block()
    running(3, 3, 3)
    check(new=1, p=3)
    with pytest.raises(pulumi.RunError, match=r"new.nodes: .* 5 over the 2 that share it"):
        check(new=2, p=3)


def test_a_block_is_over_when_its_nodes_go_whatever_its_state_says(check, block):
    block(EndDate=from_now(minutes=50))
    check(p=2)
    block(EndDate=from_now(minutes=35))
    with pytest.raises(pulumi.RunError, match=f"{BLOCK} ended at"):
        check(p=2)


def test_a_pool_that_eks_emptied_can_stay_change_and_shrink_but_not_grow(
    check, block, running, warnings
):
    block(State="expired", TotalInstanceCount=0)
    running(0, 0, 3)
    for nodes in (3, 2, 0):
        check("labels: {a: b}", p=nodes)
    assert ["is expired" in warning for warning in warnings] == [True] * 3
    with pytest.raises(pulumi.RunError, match="is expired"):
        check(p=4)


def test_a_block_that_has_not_begun_has_the_size_that_was_bought(check, block):
    tags = [{"Key": REQUESTED, "Value": "2"}]
    block(State="scheduled", TotalInstanceCount=0, StartDate=from_now(days=3), Tags=tags)
    check(p=2)
    with pytest.raises(pulumi.RunError, match="holds 2 instances"):
        check(p=3)


def test_a_running_pool_that_does_not_match_is_only_warned_of(check, block, running, warnings):
    block(AvailabilityZoneId="usw2-az3")
    running(2, 2, 2)
    check(p=2)
    assert "in usw2-az3" in warnings[0]


@pytest.mark.parametrize(
    ("changes", "minutes"),
    [({}, 40), ({"InstanceType": "p6e-gb200.36xlarge"}, 60), ({"ReservationType": "default"}, 0)],
)
def test_nodes_go_before_a_block_ends(cloud, block, changes, minutes):
    block(EndDate="2031-05-01T11:30:00Z", AvailableInstanceCount=1, **changes)
    found = reservations.read(AwsAccess("us-west-2"), BLOCK)
    assert (found.size, found.in_use) == (4, 3)
    assert found.nodes_go == datetime(2031, 5, 1, 11, 30, tzinfo=UTC) - timedelta(minutes=minutes)


def test_a_training_plan_is_over_an_hour_early(cloud, account, fleet):
    account("training-plans", {PLAN: {"Status": "Active", "EndTime": from_now(minutes=55)}})
    pool = (
        f"machine: ml.p5.48xlarge, nodes: 1, zone: usw2-az1, capacity: {{training_plan: '{PLAN}'}}"
    )
    spec = fleet(f"{{kind: hyperpod, pools: {{p: {{{pool}}}}}}}")
    with pytest.raises(pulumi.RunError, match="spring ended at"):
        survey({"f-c": spec.clusters["c"]}, spec.aws)


RESERVED = "{kind: eks, pools: {p: {machine: p5.48xlarge, nodes: 2, capacity: {%s: %s}}}}"


@pytest.mark.parametrize(
    ("terms", "cause"),
    [
        ({"InstancePlatform": "Windows"}, "is for Windows"),
        ({"Tenancy": "dedicated"}, "has dedicated tenancy"),
        ({"Interruptible": True}, "is interruptible"),
    ],
)
def test_a_reservation_on_other_terms_is_refused(check, block, terms, cause):
    block(InstancePlatform="Linux/UNIX", Tenancy="default", Interruptible=False)
    check(p=2)
    block(**terms)
    with pytest.raises(pulumi.RunError, match=cause):
        check(p=2)


def test_a_pool_takes_its_reservations_placement_group(build, block):
    arn = "arn:aws:ec2:us-west-2:123456789012:placement-group/theirs"
    block(ReservationType="default", PlacementGroupArn=arn)
    template = build(RESERVED % ("reservation", BLOCK)).named("LaunchTemplate", "f-c.p")
    assert template.inputs["placement"]["groupName"] == "theirs"


def test_a_pool_on_a_block_that_has_not_begun_is_filled_when_it_does(build, block):
    block()
    assert not build(RESERVED % ("capacity_block", BLOCK)).all("Schedule")
    block(State="scheduled", StartDate="2099-01-01T11:30:00+00:00")
    [start] = build(RESERVED % ("capacity_block", BLOCK)).all("Schedule")
    sizes = [start.inputs[key] for key in ("minSize", "desiredCapacity", "maxSize")]
    assert (start.inputs["startTime"], sizes) == ("2099-01-01T11:30:00Z", [2, 2, 2])


@pytest.mark.parametrize(("status", "least"), [("Active", 2), ("Scheduled", None)])
def test_a_minimum_is_left_out_until_its_training_plan_begins(
    build, account, warnings, status, least
):
    account("training-plans", {PLAN: {"Status": status, "EndTime": from_now(days=9)}})
    pool = "machine: ml.p5.48xlarge, nodes: 2, min_nodes: 2, zone: usw2-az1"
    made = build(
        f"{{kind: hyperpod, pools: {{p: {{{pool}, capacity: {{training_plan: '{PLAN}'}}}}}}}}"
    )
    groups = made.all("HyperPodCluster")[0].inputs["InstanceGroups"]
    assert {g["InstanceGroupName"]: g.get("MinInstanceCount") for g in groups}["p"] == least
    assert ("`min_nodes` is left out" in " ".join(warnings)) == (least is None)
