"""Shortages that last, as the stand-in provider and the services' own APIs show them."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

import pytest
from botocore.validate import validate_parameters

from accelfleet.catalog import ec2_zones
from accelfleet.sandbox import stock
from accelfleet.sandbox.aws import account
from accelfleet.sandbox.aws.resources import NODE_GROUP
from accelfleet.sandbox.aws.wire import model
from accelfleet.sandbox.gcp.gke_objects import POOL
from accelfleet.sandbox.provider import standin
from accelfleet.sandbox.store import FakeCloud

NAMES = {"clusterName": "f-c", "nodegroupName": "f-c-p"}
PATH = "projects/p/locations/us-central1/clusters/f-c/nodePools/p"
SLICE = {
    "nodeConfig": {"machineType": "ct5p-hightpu-4t"},
    "placementPolicy": {"type": "COMPACT", "tpuTopology": "2x2x4"},
    "nodeCount": 4,
}


def group(provider, **inputs):
    given = {
        "clusterName": "f-c",
        "nodeGroupName": "f-c-p",
        "instanceTypes": ["p5.48xlarge"],
        "scalingConfig": {"minSize": 2, "desiredSize": 2, "maxSize": 2},
        "subnetIds": ["subnet-1"],
    }
    return provider.create(NODE_GROUP, "f-c.p", **given | inputs)


def pool(provider, **inputs):
    given = {"cluster": PATH.partition("/nodePools")[0], "nodeLocations": ["us-central1-b"]}
    given |= {"nodeConfig": {"machineType": "g2-standard-8"}, "nodeCount": 2}
    return provider.create(POOL, "f-c/p", name="p", **given | inputs)


def nodes(provider):
    return sum(held.noun == "node" for held in provider.held())


@pytest.fixture
def creating(provider, monkeypatch):
    """Run a create in a thread, and give its future once the provider waits."""
    waits, wait = Event(), standin.StandIn._await_create

    def noted(*arguments):
        waits.set()
        wait(*arguments)

    monkeypatch.setattr(standin.StandIn, "_await_create", noted)
    monkeypatch.setattr(standin, "_POLL", 0.01)

    @contextmanager
    def run(create, **inputs):
        with ThreadPoolExecutor(1) as thread:
            future = thread.submit(create, provider, **inputs)
            assert waits.wait(60)
            yield future

    return run


@pytest.mark.parametrize(
    ("given", "launch", "struck"),
    [
        ("ml.p5.48xlarge", "p5.48xlarge", True),
        ("p5.48xlarge", "ml.p5.48xlarge", True),
        ("us-west-2b", "usw2-az2", True),
        ("v5litepod-8", "v5e-8", True),
        ("p5.48xlarge", "p5e.48xlarge", False),
        ("g2-standard-4", "g2-standard-48", False),
        ("v6e-1", "v6e-16", False),
        ("us-east1-b", "us-east1-c", False),
    ],
)
def test_a_name_matches_its_spellings_and_nothing_longer(provider, given, launch, struck):
    provider.inject("sold-out", given)
    with provider.store.open() as cloud:
        assert bool(stock.shortage(cloud, launch)) == struck
    provider.inject("clear", launch)
    with provider.store.open() as cloud:
        assert bool(stock.shortage(cloud, given)) != struck


@pytest.mark.parametrize("name", ["train", "train/h100", "p5", "usw2-az9", "v5p-33"])
def test_a_name_that_no_cloud_sells_is_refused(provider, name):
    with pytest.raises(ValueError, match="is not a zone, a machine"):
        provider.inject("sold-out", name)


@pytest.mark.parametrize("region", ["us-east-1", "ap-northeast-1"])
def test_zones_have_the_names_that_the_account_gives_them(region):
    zones = {zone["ZoneName"]: zone["ZoneId"] for zone in account._zones(region)}
    assert {name: stock.spelt(name) for name in zones} == zones
    assert stock.zone_of(FakeCloud({}, 0, 0), region, "subnet-0") == min(ec2_zones.zones_in(region))


@pytest.mark.parametrize(
    ("create", "name", "inputs"),
    [
        (group, "usw2-az1", {"subnetIds": ["subnet-1", "subnet-2"]}),
        (group, "p5.48xlarge", {"instanceTypes": ["p5.48xlarge", "p5e.48xlarge"]}),
        (group, "on-demand", {"capacityType": "SPOT"}),
        (group, "spot", {}),
        (group, "usw2-az1", {"capacityType": "CAPACITY_BLOCK"}),
        (group, "usw2-az1", {"tags": {"accelfleet.io/reservation": "cr-1"}}),
        (pool, "on-demand", {"nodeConfig": {"machineType": "g2-standard-8", "spot": True}}),
        (pool, "us-central1-b", {"nodeConfig": {"reservationAffinity": {"values": ["r"]}}}),
        (pool, "v5p-8", SLICE),
    ],
)
def test_a_pool_that_the_cloud_can_place_gets_its_nodes(provider, create, name, inputs):
    provider.inject("sold-out", name)
    create(provider, **inputs)
    assert nodes(provider) == inputs.get("nodeCount", 2)


@pytest.mark.parametrize(
    ("create", "name", "inputs", "error"),
    [
        (group, "us-west-2a", {}, "CREATE_FAILED.*InsufficientInstanceCapacity"),
        (group, "spot", {"capacityType": "SPOT"}, "Could not launch Spot"),
        (pool, "g2-standard-8", {}, '"ERROR"'),
        (pool, "v5p-32", SLICE, "PROVISIONING.*GCE_STOCKOUT"),
        (pool, "v5p", SLICE, "PROVISIONING.*GCE_STOCKOUT"),
    ],
)
def test_every_create_fails_until_the_fault_is_cleared(
    provider, google, create, name, inputs, error
):
    provider.inject("sold-out", name)
    for _ in range(2):
        with pytest.raises(provider.Aborted, match=error) as failed:
            create(provider, **inputs)
        provider.inject("clear", "c/p")
        assert not nodes(provider)
        google(PATH, "DELETE")
        provider.delete(failed.value.made)
    provider.inject("clear", name)
    create(provider, **inputs)
    assert nodes(provider)


def test_no_zone_of_a_gke_pool_makes_up_for_another(provider, google):
    made = pool(provider, nodeLocations=["us-central1-a", "us-central1-b"], nodeCount=1)
    provider.inject("sold-out", "us-central1-b")
    provider.update(made, nodeCount=3)
    assert nodes(provider) == 4 and "'us-central1-b'" in google(PATH)["statusMessage"]
    provider.inject("clear", "us-central1-b")
    assert nodes(provider) == 6 and google(PATH)["status"] == "RUNNING"


def test_a_node_group_that_grows_is_degraded_until_its_own_shortage_is_cleared(provider, aws):
    made = group(provider)
    for name in ("p5.48xlarge", "usw2-az2"):
        provider.inject("sold-out", name)
    provider.update(made, scalingConfig={"minSize": 4, "desiredSize": 4, "maxSize": 4})
    for name, status, count in (("usw2-az2", "DEGRADED", 2), ("p5.48xlarge", "ACTIVE", 4)):
        provider.inject("clear", name)
        assert aws.eks.describe_nodegroup(**NAMES)["nodegroup"]["status"] == status
        assert nodes(provider) == count


def test_only_auto_scaling_tells_of_a_slow_shortage(provider, aws, creating):
    provider.inject("slow-stockout", "p5.48xlarge")
    with creating(group) as create:
        live = aws.eks.describe_nodegroup(**NAMES)["nodegroup"]
        name = live["resources"]["autoScalingGroups"][0]["name"]
        reply = aws.autoscaling.describe_scaling_activities(AutoScalingGroupName=name)
        had = nodes(provider)
        aws.eks.delete_nodegroup(**NAMES)
    assert (live["status"], live["health"]["issues"], had) == ("CREATING", [], 1)
    del reply["ResponseMetadata"]
    validate_parameters(reply, model("autoscaling").shape_for("ActivitiesType"))
    assert [one["StatusCode"] for one in reply["Activities"]] == ["Failed", "Successful"]
    assert "InsufficientInstanceCapacity" in reply["Activities"][0]["StatusMessage"]
    assert create.exception().made.id == "f-c:f-c-p" and not nodes(provider)


@pytest.mark.parametrize("inputs", [{}, SLICE])
def test_only_the_instance_group_tells_of_a_slow_shortage(provider, google, creating, inputs):
    provider.inject("slow-stockout", "us-central1-b")
    with creating(pool, **inputs) as create:
        live, had = google(PATH), nodes(provider)
        (url,) = live["instanceGroupUrls"]
        status, listed = google(url)["status"], google(f"{url}/listManagedInstances", "POST")
        google(PATH, "DELETE")
    assert live["status"] == "PROVISIONING" and "conditions" not in live
    if inputs:
        errors = status["bulkInstanceOperation"]["lastProgressCheck"]["error"]
    else:
        errors = listed["managedInstances"][-1]["lastAttempt"]["errors"]
    assert (errors["errors"][0]["code"], had) == ("ZONE_RESOURCE_POOL_EXHAUSTED", int(not inputs))
    assert create.exception().made.id == PATH and not nodes(provider)


@pytest.mark.parametrize("create", [group, pool])
def test_a_slow_create_succeeds_if_stock_comes(provider, creating, create):
    provider.inject("slow-stockout", "on-demand")
    with creating(create) as future:
        provider.inject("clear", "on-demand")
    assert future.result().id and nodes(provider) == 2


@pytest.mark.parametrize(("create", "error"), [(group, "CREATE_FAILED"), (pool, '"ERROR"')])
def test_a_slow_create_fails_in_the_end(provider, monkeypatch, create, error):
    monkeypatch.setattr(stock, "TRIES_FOR", 0)
    provider.inject("slow-stockout", "on-demand")
    with pytest.raises(provider.Aborted, match=error):
        create(provider)
    assert nodes(provider) == 1
