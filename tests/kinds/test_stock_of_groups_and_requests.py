"""What HyperPod and Cloud TPU say of stock, and how a group or request is given back."""

import json
from dataclasses import replace

import pytest

from accelfleet import kinds
from accelfleet.clouds.clients import Clouds
from accelfleet.clouds.errors import Busy, CloudError
from accelfleet.config import parse_fleet
from accelfleet.kinds.stock import ABSENT, Stock
from accelfleet.sandbox.gcp import tpu
from accelfleet.sandbox.gcp import wire as gcp_wire
from support.payloads import CONTINUOUS, cluster, group, queued
from support.world import queue_by_hand, sizes

POOLS = {
    "h100": {"machine": "ml.p5.48xlarge", "nodes": 3, "zone": "usw2-az1"},
    "a10": {"machine": "ml.g5.8xlarge", "nodes": 3},
}
FLEET = parse_fleet(
    {
        "name": "fleet",
        "aws": {"region": "us-west-2"},
        "gcp": {"project": "acme-ml-lab", "zone": "us-east5-a"},
        "clusters": {"train": {"kind": "hyperpod", "pools": POOLS}},
        "tpu_requests": {"sweep": {"tpu": "v5p-32"}},
    }
)
HELD = {one.name: one for one in kinds.declared(FLEET) if one.sort.role in ("pool", "request")}
H100, A10 = HELD["train/h100"], HELD["train/a10"]
PATH = "projects/acme/locations/us-east5-a/queuedResources/fleet-sweep"
SWEEP = replace(HELD["tpu_requests/sweep"], place={"id": PATH})
SYSTEM = group("system", 1, "ml.m5.4xlarge", KubernetesConfig={"Labels": {"a": "b"}})
PLAN = "arn:aws:sagemaker:us-west-2:123456789012:training-plan/plan"


def stock(holding):
    return kinds.of(holding).stock(Clouds(FLEET.aws, FLEET.gcp), holding)


def facts(holding):
    seen, flags = stock(holding), ("sold_out", "refused", "later", "unfinished")
    return seen.granted if seen.exists else None, *(one for one in flags if getattr(seen, one))


def give_back(*holdings):
    kinds.of(holdings[0]).give_back(Clouds(FLEET.aws, FLEET.gcp), holdings)


def create(world, *groups, **fields):
    world.aws.create_cluster(**cluster(SYSTEM, *groups, **fields))
    world.settle()


def add(world, *groups):
    world.aws.update_cluster(ClusterName="fleet-train", InstanceGroups=list(groups))


def edit(world, kind, change):
    with world.store.open() as cloud:
        change(*cloud.objects(kind).values())


@pytest.mark.parametrize("mode", [CONTINUOUS, {}])
def test_a_group_is_absent_and_then_has_its_machines(world, mode):
    assert stock(H100) == ABSENT
    give_back(H100)
    create(world, group("h100-b", 1), **mode)
    assert stock(H100) == ABSENT
    add(world, group("h100", 3))
    world.settle()
    assert stock(H100) == Stock(granted=3)


@pytest.mark.parametrize(("fault", "granted"), [("sold-out", 0), ("slow-stockout", 1)])
def test_groups_without_stock_go_in_one_update_that_changes_no_other(world, fault, granted):
    world.inject(fault, "p5.48xlarge")
    world.inject(fault, "ml.g5.8xlarge")
    create(world, group("h100", 3), group("a10", 3, "ml.g5.8xlarge"), **CONTINUOUS)
    assert facts(H100) == facts(A10) == (granted, "sold_out")
    assert "ml.p5.48xlarge" in stock(H100).message
    before = world.aws.describe_cluster(ClusterName="fleet-train")["InstanceGroups"][-1]
    with pytest.raises(Busy, match="train/h100 is being deleted; train/a10"):
        give_back(H100, A10)
    world.settle()
    give_back(H100, A10)
    (update,) = world.sent("UpdateCluster")
    assert update["InstanceGroupsToDelete"] == ["a10", "h100"]
    assert [one["InstanceGroupName"] for one in update["InstanceGroups"]] == ["system"]
    assert world.aws.describe_cluster(ClusterName="fleet-train")["InstanceGroups"] == [before]
    assert stock(H100) == ABSENT


def test_a_group_below_its_minimum_is_unfinished_and_stays_sold_out_once_rolled_back(world):
    world.inject("slow-stockout", "p5.48xlarge")
    create(world, group("h100", 3, MinInstanceCount=2), **CONTINUOUS)
    assert facts(H100) == (1, "sold_out", "unfinished")
    world.sleep(60)
    assert facts(H100) == (0, "sold_out")


def test_an_event_from_before_the_last_scaling_does_not_count(world):
    world.inject("stockout", "train")
    create(world, group("h100", 2), **CONTINUOUS)
    assert stock(H100).sold_out
    old = world.aws.list_cluster_events(ClusterName="fleet-train")["Events"]
    kept = [one | {"EventTime": one["EventTime"].timestamp()} for one in old]
    edit(world, "cluster", lambda item: item.update(events=kept))
    add(world, group("h100", 3))
    assert stock(H100) == Stock()


def test_an_event_with_another_cause_is_refused(world):
    create(world, group("h100", 3), **CONTINUOUS)
    broken = {"errors": {"h100": "Lifecycle scripts failed."}, "counts": {"h100": 1}}
    edit(world, "cluster", lambda item: item.update(broken))
    assert stock(H100) == Stock(granted=1, refused=True, message="Lifecycle scripts failed.")


def test_nodes_in_health_checks_are_granted(world):
    create(world, group("h100", 3), **CONTINUOUS)

    def checking(operation, reply):
        body = reply.body.replace('"Running"', '"DeepHealthCheckInProgress"', 1)
        body = body.replace('"Running"', '"ShuttingDown"', 1)
        return replace(reply, body=body) if operation == "ListClusterNodes" else reply

    world.tamper = checking
    assert stock(H100) == Stock(granted=2)


def test_a_rollback_counts_only_at_rest_and_for_the_machine_that_it_names(world):
    create(world)
    world.inject("sold-out", "p5.48xlarge")
    add(world, group("h100", 3))
    assert facts(H100) == (0,)
    with pytest.raises(Busy, match="train is Updating"):
        give_back(H100)
    world.settle()
    assert facts(H100) == (None, "sold_out")
    assert stock(A10) == stock(replace(H100, hardware="ml.p5.4xlarge")) == ABSENT
    give_back(H100)
    world.inject("clear", "p5.48xlarge")
    add(world, group("h100", 3))
    assert facts(H100) == (0,)
    world.settle()
    assert stock(H100) == Stock(granted=3)


@pytest.mark.parametrize(
    ("fault", "name", "h100", "a10"),
    [
        ("sold-out", "p5.48xlarge", ["sold_out"], []),
        ("fail-create", "train", ["refused"], ["refused"]),
    ],
)
def test_a_cluster_whose_create_failed_is_sent_no_update(world, fault, name, h100, a10):
    world.inject(fault, name)
    create(world, group("h100", 3), group("a10", 3, "ml.g5.8xlarge"))
    assert (facts(H100), facts(A10)) == ((0, *h100, "unfinished"), (0, *a10, "unfinished"))
    give_back(H100)
    assert world.writes() == ["CreateCluster"]


def test_a_group_that_is_being_deleted_has_no_complaint_and_is_not_deleted_again(world):
    world.inject("slow-stockout", "p5.48xlarge")
    create(world, group("h100", 3), **CONTINUOUS)
    edit(world, "cluster", lambda item: item.update(busy={"h100": "Deleting"}))
    assert stock(H100) == Stock()
    with pytest.raises(Busy):
        give_back(H100)
    assert world.writes() == ["CreateCluster"]


def test_a_group_awaits_its_training_plan(world):
    with world.store.open() as cloud:
        cloud.objects("training-plans")[PLAN] = {"Status": "Scheduled"}
    create(world, group("h100", 3, TrainingPlanArn=PLAN), **CONTINUOUS)
    assert stock(H100) == Stock(later=True)


def test_a_group_gets_its_nodes_only_when_every_cause_is_cleared(world):
    create(world, **CONTINUOUS)
    world.inject("sold-out", "us-west-2a")
    world.inject("sold-out", "spot")
    there = {"OverrideVpcConfig": {"SecurityGroupIds": ["sg-1"], "Subnets": ["subnet-1"]}}
    spot = group("h100", 3, CapacityRequirements={"Spot": {}}, **there)
    add(world, spot, group("either"), group("planned", TrainingPlanArn=PLAN, **there))
    world.settle()
    for name in ("train", "usw2-az1"):
        world.inject("clear", name)
        assert sizes(world) == {"system": 1, "h100": 0, "either": 2, "planned": 2}
    world.inject("clear", "spot")
    assert stock(H100) == Stock(granted=3)


def test_other_zones_are_named_for_a_group_or_request_that_is_gone(world):
    def elsewhere(holding):
        return " ".join(kinds.of(holding).elsewhere(Clouds(FLEET.aws, FLEET.gcp), holding))

    assert "48xlarge in usw2-az1. It is also sold in usw2-az2" in elsewhere(H100)
    assert "no TPU v5p in us-east5-a. It is also sold in " in elsewhere(SWEEP)
    selling = kinds.of(SWEEP).zones_selling(SWEEP)
    assert "us-east5-a" in selling and any(zone.startswith("europe-") for zone in selling)


def test_a_request_with_stock_has_all_its_vms_and_is_not_given_back(world):
    assert stock(SWEEP) == ABSENT
    world.inject("stuck-provisioning", "sweep")
    queue_by_hand(world, queued())
    for status in ("PROVISIONING", "ACTIVE"):
        assert stock(SWEEP) == Stock(granted=4)
        with pytest.raises(CloudError, match=status) as error:
            give_back(SWEEP)
        assert not isinstance(error.value, Busy) and "DELETE" not in world.writes()
        world.inject("clear", "sweep")
        world.settle()


@pytest.mark.parametrize(
    ("fault", "name", "expected"),
    [
        ("sold-out", "v5p", (0, "sold_out", "unfinished")),
        ("sold-out", "v5p-32", (0, "sold_out", "unfinished")),
        ("sold-out", "us-east5-a", (0, "sold_out", "unfinished")),
        ("slow-stockout", "on-demand", (0, "unfinished")),
        ("fail-create", "sweep", (0, "refused")),
    ],
)
def test_a_request_without_stock_is_deleted_without_force(world, fault, name, expected):
    world.inject(fault, name)
    queue_by_hand(world, queued())
    assert facts(SWEEP) == expected
    for _ in range(2):
        with pytest.raises(Busy, match="DELETING"):
            give_back(SWEEP)
    assert stock(SWEEP) == Stock()
    world.settle()
    give_back(SWEEP)
    assert world.sent("DELETE") == [f"/v2/{PATH}"]


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("v5p-8", {}),
        ("spot", {}),
        ("on-demand", {"spot": {}}),
        ("v5p", {"reservationName": "projects/acme/locations/us-east5-a/reservations/r"}),
    ],
)
def test_a_request_is_spared_a_shortage_of_something_else(world, name, fields):
    world.inject("sold-out", name)
    queue_by_hand(world, queued(**fields))
    assert stock(SWEEP) == Stock(granted=4)


def test_a_waiting_request_gets_its_tpus_when_the_shortage_is_cleared(world):
    world.inject("slow-stockout", "v5p")
    queue_by_hand(world, queued())
    for name, granted in (("sweep", 0), ("v5p", 4)):
        world.inject("clear", name)
        world.settle()
        assert stock(SWEEP).granted == granted


@pytest.mark.parametrize(
    ("state", "expected"),
    [
        (("FAILED", "SERVICE", (8, "Quota limit 'TPUV5P' exceeded.")), ("refused", "unfinished")),
        (("SUSPENDED", "SERVICE"), ("refused",)),
    ],
)
def test_a_quota_or_a_preemption_is_no_shortage(world, state, expected):
    queue_by_hand(world, queued())
    edit(world, tpu.KIND, lambda item: item.update(tpu.state(*state)))
    assert facts(SWEEP) == (0, *expected)


@pytest.mark.parametrize(
    ("policy", "later"),
    [
        ({"validAfterTime": "2099-01-01T00:00:00Z"}, True),
        ({"validInterval": {"startTime": "2099-01-01T00:00:00Z"}}, True),
        ({"validAfterDuration": "3000000000s"}, True),
        ({"validAfterTime": "2020-01-01T00:00:00Z"}, False),
    ],
)
def test_a_request_may_not_be_valid_yet(world, policy, later):
    world.inject("long-queue", "sweep")
    queue_by_hand(world, queued(queueingPolicy=policy))
    assert stock(SWEEP) == Stock(unfinished=True, later=later)


def test_a_request_that_gets_stock_just_before_its_deletion_is_kept(world):
    world.inject("long-queue", "sweep")
    queue_by_hand(world, queued())

    def arrives(_, reply):
        if "WAITING_FOR_RESOURCES" in json.loads(reply.body).get("state", {}).values():
            world.inject("clear", "sweep")
        return reply

    world.tamper = arrives
    with pytest.raises(CloudError, match="it has got its TPUs") as error:
        give_back(SWEEP)
    assert not isinstance(error.value, Busy) and len(world.sent("DELETE")) == 1
    assert stock(SWEEP) == Stock(granted=4)


def test_a_project_whose_api_is_off_has_no_request(world):
    world.tamper = lambda *_: gcp_wire.api_is_off("tpu")
    assert stock(SWEEP) == ABSENT
    give_back(SWEEP)
