"""Continuous provisioning: what the fake SageMaker does, and what the gate makes of it."""

import dataclasses
import json

import pytest
from botocore.exceptions import ClientError

from accelfleet.clouds.clients import Clouds
from accelfleet.clouds.errors import CloudError
from accelfleet.kinds.holding import Holding
from accelfleet.kinds.hyperpod import holdings, nodes
from accelfleet.sandbox.sagemaker.echo import identities
from support.payloads import CONTINUOUS, cluster, group
from support.world import sizes

CPU = group("cpu", 1, "ml.m5.4xlarge")
SOLD_OUT = r"sold out: We currently do not have sufficient capacity to launch new ml\.p5"


def slurm(*workers, **fields):
    head = group("head", 1, "ml.m5.xlarge", SlurmConfig={"NodeType": "Controller"})
    return cluster(head, *workers, **{"Orchestrator": {"Slurm": {}}} | fields)


def status(world):
    return world.aws.describe_cluster(ClusterName="fleet-train")["ClusterStatus"]


@pytest.mark.parametrize(
    ("request_", "first"),
    [
        (cluster(**CONTINUOUS), {"h100": 0}),
        (slurm(group("h100"), **CONTINUOUS), {"head": 1, "h100": 0}),
    ],
)
def test_a_cluster_is_in_service_before_its_workers_and_while_it_scales(world, request_, first):
    world.aws.create_cluster(**request_)
    world.sleep(world.store.delay)
    assert (status(world), sizes(world)) == ("InService", first)
    for count in (3, 4):
        world.aws.update_cluster(ClusterName="fleet-train", InstanceGroups=[group("h100", count)])
        assert status(world) == "InService"


def test_a_strategy_is_refused_with_continuous_provisioning_and_the_default_is_never_sent(
    world, engine
):
    request = slurm(Orchestrator={"Slurm": {"SlurmConfigStrategy": "Merge"}})
    with pytest.raises(ClientError, match="SlurmConfigStrategy is not supported"):
        world.aws.create_cluster(**request, **CONTINUOUS)
    engine.up(request)
    assert world.sent("CreateCluster")[-1]["Orchestrator"] == {"Slurm": {}}
    assert engine.preview(request)[0] == "same"


@pytest.mark.parametrize("least", [None, 2])
def test_one_groups_shortage_takes_nothing_from_the_others(world, engine, least):
    world.inject("stockout", "train")
    request = cluster(
        group("h100", 4, MinInstanceCount=least), group("l4", 2, "ml.g6.xlarge"), CPU, **CONTINUOUS
    )
    with pytest.raises(CloudError, match=SOLD_OUT):
        engine.up(request)
    world.settle()
    assert (status(world), sizes(world)) == ("InService", {"h100": 0, "l4": 2, "cpu": 1})
    assert engine.forecast(request).spent is None
    engine.destroy()


def test_a_slurm_cluster_whose_controller_is_sold_out_fails(world, engine):
    world.inject("stockout", "train")
    with pytest.raises(CloudError, match=r"Failed \(sold out"):
        engine.up(slurm(**CONTINUOUS))


def test_the_gate_waits_for_every_node_of_a_resize_until_aws_reports_a_failure(world, engine):
    engine.up(cluster(**CONTINUOUS))
    for count in (5, 3):
        engine.up(cluster(group("h100", count), **CONTINUOUS))
        assert (engine.ready["InstanceGroups"][0]["CurrentCount"], engine.warnings) == (count, [])
    world.inject("stockout", "train")
    engine.up(cluster(group("h100", 8), **CONTINUOUS))
    assert engine.warnings[0].startswith("Group h100 has 3 of its 8 nodes (sold out: ")


@pytest.fixture
def sold_out(world, engine):
    world.inject("stockout", "train")
    engine.submit(cluster(group("h100"), CPU, **CONTINUOUS), create_timeout=60)
    world.settle()


def test_the_cause_is_not_in_the_list_of_events_and_the_error_is_not_the_newest(world, sold_out):
    newest, error = world.aws.list_cluster_events(ClusterName="fleet-train")["Events"]
    assert (newest["EventLevel"], error["EventLevel"]) == ("Info", "Error")
    assert "capacity" not in error["Description"]
    described = world.aws.describe_cluster_event(
        ClusterName="fleet-train", EventId=error["EventId"]
    )["EventDetails"]
    assert "capacity" in described["EventDetails"]["EventMetadata"]["Instance"]["FailureMessage"]


OTHER = "0" * 8 + "-0000" * 3 + "-" + "0" * 12
DENIED = '{"__type": "AccessDeniedException", "Message": "not authorized"}'


@pytest.mark.parametrize(
    ("index", "operation_id", "may_list"), [(1, OTHER, True), (0, OTHER, False), (1, None, False)]
)
def test_the_error_of_an_earlier_request_is_not_taken_for_this_ones(
    world, engine, sold_out, index, operation_id, may_list
):
    """A replacement's error has no operation. Without the operations, the newest event tells."""

    def earlier(operation, reply):
        if operation == "ListClusterOperations" and not may_list:
            return dataclasses.replace(reply, status=400, body=DENIED)
        if operation != "ListClusterEvents":
            return reply
        body = json.loads(reply.body)
        body["Events"][index]["OperationId"] = operation_id
        return dataclasses.replace(reply, body=json.dumps(body))

    world.tamper = earlier
    with pytest.raises(CloudError, match="gave up after 60s: group h100 lacks its minimum"):
        engine.gate()


def test_an_event_that_cannot_be_described_still_ends_the_wait(world, engine, sold_out):
    denied = '{"__type": "AccessDeniedException", "Message": "not authorized"}'
    world.tamper = lambda operation, reply: (
        dataclasses.replace(reply, status=400, body=denied)
        if operation == "DescribeClusterEvent"
        else reply
    )
    with pytest.raises(CloudError, match=r"h100 failed; .*DescribeClusterEvent answered Access"):
        engine.gate()


@pytest.mark.parametrize("mode", [{}, CONTINUOUS])
def test_a_node_keeps_its_identity_until_it_is_made_again(world, engine, mode):
    def after(count, **fields):
        engine.up(cluster(group("h100", count, **fields), CPU, **mode))
        world.settle()
        return identities(world.objects("cluster")[engine.id])

    first, grown, shrunk, again = after(2), after(3), after(1), after(3)
    assert first["h100"] == grown["h100"][:2]
    assert set(grown["h100"]) & set(again["h100"]) == set(shrunk["h100"])
    patched = after(3, ImageId="ami-0123456789abcdef0")
    assert len(set(patched["h100"]) - set(again["h100"])) == 3
    assert patched["cpu"] == first["cpu"]


def test_a_pool_that_waits_for_its_minimum_has_that_lowered_before_a_node_goes(world):
    world.aws.create_cluster(**cluster(group("h100", 3), CPU, **CONTINUOUS))
    world.settle()
    world.inject("stockout", "train")
    waiting = group("h100", 6, MinInstanceCount=6)
    world.aws.update_cluster(ClusterName="fleet-train", InstanceGroups=[waiting, CPU])
    place, clouds = {"region": "us-west-2", "id": "fleet-train"}, Clouds(None, None)
    held = Holding(name="train", sort=holdings.CLUSTER, place=place)
    vms = [vm for vm in nodes.listed(clouds, held, []) if vm.holding.name == "train/h100"]
    assert [vm.unfilled for vm in vms] == [False] * 3 + [True] * 3
    world.calls.clear()
    assert nodes.mend(clouds, vms[0].holding, "remove", vms[:1]) == {}
    assert world.writes() == ["UpdateCluster", "BatchDeleteClusterNodes"]
