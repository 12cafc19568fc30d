"""What EKS and GKE say of a pool's stock, and how such a pool is given back."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from accelfleet import kinds
from accelfleet.clouds.clients import Clouds
from accelfleet.clouds.errors import Busy, CloudError
from accelfleet.config import parse_fleet
from accelfleet.kinds.stock import ABSENT, Stock
from accelfleet.sandbox import faults, session
from accelfleet.sandbox.aws import eks_objects, wire
from accelfleet.sandbox.aws.resources import NODE_GROUP
from accelfleet.sandbox.calls import Refusal
from accelfleet.sandbox.gcp import gke_objects
from accelfleet.sandbox.gcp import wire as gcp_wire
from accelfleet.sandbox.provider.resource_types import ProviderSide
from accelfleet.sandbox.provider.standin import BACKINGS, made_up
from accelfleet.sandbox.server import Reply

BLOCK = "cr-0123456789abcdef0"
HOME = {"region": "us-west-2", "project": "acme-ml-lab"}
QUOTA = "VcpuLimitExceeded - You have requested more vCPU capacity than your limit of 0 allows."


class Pool:
    """The pool `c/p` of a fleet. Its provider's create is sent, and not waited for."""

    def __init__(self, directory, kind, **keys):
        self.store = session.open_store(directory)
        self.store.delay = 0
        cloud = {"aws": {"region": "us-west-2"}}
        if kind == "gke":
            cloud = {"gcp": {"project": "acme-ml-lab", "zone": "us-central1-a"}}
        clusters = {"c": {"kind": kind, "pools": {"p": keys}}}
        self.fleet = parse_fleet({"name": "f", "clusters": clusters} | cloud)
        self.parts = [one for one in kinds.declared(self.fleet) if one.name == "c/p"]
        self.holding, self.kind = self.parts[0], kinds.of(self.parts[0])
        self.id = self.holding.place["id"]

    def clouds(self):
        return Clouds(self.fleet.aws, self.fleet.gcp)

    def stock(self):
        return self.kind.stock(self.clouds(), self.holding)

    def give_back(self):
        self.kind.give_back(self.clouds(), self.parts)

    def elsewhere(self):
        return " ".join(self.kind.elsewhere(self.clouds(), self.holding))

    def inject(self, fault, name):
        faults.inject(self.store, fault, name)

    def send(self, token, name, inputs):
        state = inputs | made_up(f"urn:pulumi:s::p::{token}::{name}", inputs, HOME)
        with self.store.open() as cloud:
            BACKINGS[token].create(cloud, ProviderSide(name, state.pop("id"), state, HOME))


class Group(Pool):
    def __init__(self, directory, **keys):
        super().__init__(directory, "eks", **{"machine": "p5.48xlarge", "nodes": 3} | keys)

    def create(self, size=3, **inputs):
        given = {
            "clusterName": "f-c",
            "nodeGroupName": self.id.partition(":")[2],
            "instanceTypes": ["p5.48xlarge"],
            "scalingConfig": {"minSize": 0, "desiredSize": size, "maxSize": 9},
            "subnetIds": ["subnet-1"],
        }
        self.send(NODE_GROUP, "f-c.p", given | inputs)

    def scale(self, size):
        with self.store.open() as cloud:
            group = eks_objects.stored_group(cloud, self.id)
            eks_objects.scale(cloud, group, {"desiredSize": size})

    def edit(self, change):
        with self.store.open() as cloud:
            change(eks_objects.stored_group(cloud, self.id))


class NodePool(Pool):
    def __init__(self, directory, **keys):
        super().__init__(directory, "gke", **keys or {"machine": "a3-highgpu-8g", "nodes": 3})

    def create(self, size=3, **inputs):
        for part in self.parts:
            cluster, _, name = part.place["id"].partition("/nodePools/")
            given = {"cluster": cluster, "name": name, "nodeLocations": ["us-central1-a"]}
            given |= {"nodeConfig": {"machineType": part.hardware}, "nodeCount": size}
            self.send(gke_objects.POOL, f"f-c/{name}", given | inputs)

    def scale(self, size):
        with self.store.open() as cloud:
            gke_objects.set_size(cloud, gke_objects.stored_pool(cloud, self.id), size)

    def edit(self, change):
        with self.store.open() as cloud:
            change(gke_objects.stored_pool(cloud, self.id))


@pytest.fixture(autouse=True)
def _no_delay(monkeypatch):
    monkeypatch.setenv("ACCELFLEET_SANDBOX_DELAY", "0")


@pytest.fixture(params=[Group, NodePool])
def pool(request, cloud):
    return request.param(cloud)


@pytest.fixture(autouse=True)
def answer(monkeypatch):
    """Give another reply to the calls that have some text in their method, path or body.

    This has to be set up before the sandbox starts.
    """
    replies, route = {}, session._route

    def routed(store, request):
        sent = f"{request.method} {request.path} {request.body.decode()}"
        given = [reply for text, reply in replies.items() if text in sent]
        return given[0] if given else route(store, request)

    monkeypatch.setattr(session, "_route", routed)
    return replies.__setitem__


def facts(stock):
    flags = ("sold_out", "refused", "later", "unfinished")
    return stock.granted, *(flag for flag in flags if getattr(stock, flag))


def test_a_pool_is_absent_and_then_has_its_machines(pool):
    assert pool.stock() == ABSENT
    pool.give_back()
    pool.create()
    assert pool.stock() == Stock(granted=3)


@pytest.mark.parametrize(("fault", "granted"), [("sold-out", 0), ("slow-stockout", 1)])
def test_a_shortage_shows_and_the_pool_is_given_back(pool, fault, granted):
    pool.inject(fault, pool.holding.hardware)
    pool.create()
    stock = pool.stock()
    assert facts(stock) == (granted, "sold_out", "unfinished")
    assert "sufficient p5.48xlarge" in stock.message or "enough resources" in stock.message
    with pytest.raises(Busy, match="c/p is being deleted"):
        pool.give_back()
    pool.give_back()
    assert pool.stock() == ABSENT


def test_a_create_that_fails_for_another_cause_is_refused(pool):
    pool.inject("fail-create", "c/p")
    pool.create()
    assert facts(pool.stock()) == (0, "refused", "unfinished")
    assert "internal error" in pool.stock().message


@pytest.mark.parametrize(("fault", "granted"), [("sold-out", 3), ("slow-stockout", 4)])
def test_growth_without_stock_is_sold_out_until_it_is_taken_back(pool, fault, granted):
    pool.create()
    pool.inject(fault, "on-demand")
    pool.scale(6)
    assert facts(pool.stock()) == (granted, "sold_out")
    pool.scale(3)
    assert pool.stock() == Stock(granted=3)


def test_a_pool_that_is_being_deleted_has_no_complaint_and_is_not_deleted_again(pool, answer):
    pool.inject("slow-stockout", "on-demand")
    pool.create()
    status = "DELETING" if isinstance(pool, Group) else "STOPPING"
    pool.edit(lambda item: item.update(status=status))
    answer("DELETE /", Reply(403, "{}"))
    assert pool.stock() == Stock()
    with pytest.raises(Busy):
        pool.give_back()


def test_a_delete_that_the_cloud_cannot_take_yet_is_busy_and_a_denied_one_is_not(pool, answer):
    pool.create()
    if isinstance(pool, Group):
        taken = wire.refused("eks", eks_objects.in_use("Nodegroup is being updated"))
        denied = wire.refused("eks", Refusal(403, "AccessDeniedException", "Denied."))
    else:
        words = "Cluster is running incompatible operation operation-1."
        taken = gcp_wire.refused(Refusal(400, "FAILED_PRECONDITION", words))
        denied = gcp_wire.forbidden("Denied.", "IAM_PERMISSION_DENIED")
    answer("DELETE /", taken)
    with pytest.raises(Busy, match="cannot be deleted yet"):
        pool.give_back()
    answer("DELETE /", denied)
    with pytest.raises(CloudError, match="Denied") as error:
        pool.give_back()
    assert not isinstance(error.value, Busy)


def test_a_quota_in_the_scaling_activities_is_refused(cloud):
    (group := Group(cloud)).inject("slow-stockout", "on-demand")
    group.create()
    group.edit(lambda item: item["activities"][0].update(failure=QUOTA))
    assert group.stock() == Stock(granted=1, refused=True, unfinished=True, message=QUOTA)


@pytest.mark.parametrize(
    "since",
    [
        lambda item: item["scalingConfig"].update(desiredSize=5),
        lambda item: item.update(status="UPDATING", modifiedAt=4e9),
        lambda item: item["activities"].insert(0, {"time": 4e9, "from": 2, "to": 6, "got": 3}),
    ],
    ids=["another size", "an update", "a launch"],
)
def test_a_node_groups_complaint_from_before_its_last_scaling_does_not_count(cloud, since):
    (group := Group(cloud)).create()
    group.inject("sold-out", "usw2-az1")
    group.scale(6)
    assert group.stock().sold_out
    group.edit(since)
    assert group.stock() == Stock(granted=3)


def test_a_node_group_is_not_sold_out_until_each_of_its_zones_was_tried(cloud, answer):
    (group := Group(cloud)).inject("slow-stockout", "p5.48xlarge")
    group.create(subnetIds=["subnet-1", "subnet-2"])
    assert group.stock().sold_out
    first = {"StatusCode": "Failed", "StatusMessage": "We do not have sufficient capacity."}
    first |= {"Cause": "", "StartTime": "2027-01-01T00:00:00Z"}
    action = "DescribeScalingActivities"
    answer(action, wire.query("autoscaling", action, {action: lambda: {"Activities": [first]}}))
    assert facts(group.stock()) == (1, "unfinished")


def test_health_issues_serve_where_the_activities_may_not_be_read(cloud, answer):
    (group := Group(cloud)).create()
    group.inject("sold-out", "usw2-az1")
    group.scale(6)
    denied = wire.refused("autoscaling", Refusal(403, "AccessDenied", "Denied."))
    answer("DescribeScalingActivities", denied)
    assert facts(group.stock()) == (3, "sold_out")


def test_instances_that_boot_are_granted_and_those_that_end_are_not(cloud):
    (group := Group(cloud)).create()
    states = [{"LifecycleState": one} for one in ("Pending", "Pending:Wait", "Terminating")]
    with group.store.open() as state:
        name = eks_objects.scaling_group(eks_objects.stored_group(state, group.id))
        state.objects("instances")[name] = {"Instances": states}
    assert group.stock() == Stock(granted=2)


@pytest.mark.parametrize(
    ("state", "later"), [("scheduled", True), (None, True), ("expired", False)]
)
def test_an_empty_node_group_awaits_its_capacity_block(cloud, state, later):
    (group := Group(cloud, capacity={"capacity_block": BLOCK}, zone="usw2-az1")).create(size=0)
    if state:
        with group.store.open() as stored:
            stored.objects("reservations")[BLOCK] = {"CapacityReservationId": BLOCK, "State": state}
    assert group.stock() == Stock(later=later)


def test_a_node_group_whose_deletion_failed_is_an_error(cloud):
    (group := Group(cloud)).create()
    health = {"issues": [{"code": "AccessDenied", "message": "The role is gone."}]}
    group.edit(lambda item: item.update(status="DELETE_FAILED", health=health))
    with pytest.raises(CloudError, match=r"failed to delete c/p \(The role is gone") as error:
        group.give_back()
    assert not isinstance(error.value, Busy)
    group.give_back()


def test_a_slice_tells_its_shortage_in_the_bulk_operation_and_all_slices_go_at_once(cloud):
    (slices := NodePool(cloud, tpu="v5p-32", slices=2)).inject("slow-stockout", "v5p-32")
    slices.create(size=4, placementPolicy={"type": "COMPACT", "tpuTopology": "2x2x4"})
    assert facts(slices.stock()) == (0, "sold_out", "unfinished")
    with pytest.raises(Busy):
        slices.give_back()
    assert [slices.kind.stock(slices.clouds(), one) for one in slices.parts] == [ABSENT] * 2


def attempt(code, **more):
    errors = {"errors": [{"code": code, "message": f"It met {code}."}]}
    return {"currentAction": "CREATING", "lastAttempt": {"errors": errors}} | more


@pytest.mark.parametrize(
    ("instance", "expected"),
    [
        (attempt("QUOTA_EXCEEDED"), (0, "refused")),
        (attempt("PERMISSIONS_ERROR"), (0, "refused")),
        (attempt("INTERNAL_ERROR"), (0,)),
        (attempt("ZONE_RESOURCE_POOL_EXHAUSTED_WITH_DETAILS"), (0, "sold_out")),
        (attempt("ZONE_RESOURCE_POOL_EXHAUSTED", instanceStatus="STAGING"), (0, "sold_out")),
        (attempt("ZONE_RESOURCE_POOL_EXHAUSTED", instanceStatus="RUNNING"), (1,)),
        (attempt("ZONE_RESOURCE_POOL_EXHAUSTED", currentAction="DELETING"), (0,)),
        ({"currentAction": "CREATING", "instanceStatus": "STAGING"}, (1,)),
        ({"currentAction": "CREATING", "instanceStatus": "PENDING"}, (0,)),
    ],
)
def test_the_instances_of_a_running_pool_outrank_its_condition(cloud, answer, instance, expected):
    (pool := NodePool(cloud)).create(size=0)
    pool.inject("sold-out", "us-central1-a")
    pool.scale(3)
    answer("listManagedInstances", Reply(200, json.dumps({"managedInstances": [instance]})))
    assert facts(pool.stock()) == expected


def test_a_pool_whose_error_came_after_its_create_has_been_in_service(cloud):
    (pool := NodePool(cloud)).create()
    pool.scale(0)
    pool.edit(lambda item: gke_objects.trouble(item, "ERROR", "UNKNOWN", "It broke."))
    assert pool.stock() == Stock(refused=True, message="It broke.")


def test_a_project_whose_api_is_off_has_no_pool(cloud, answer):
    answer("/nodePools/", gcp_wire.api_is_off("container"))
    pool = NodePool(cloud)
    assert pool.stock() == ABSENT
    pool.give_back()


def test_a_gke_pool_awaits_its_reservation(cloud):
    keys = {"machine": "a3-highgpu-8g", "nodes": 3, "capacity": {"reservation": "r"}}
    (pool := NodePool(cloud, **keys)).create(size=0)
    start = datetime.now(UTC) + timedelta(2)
    with pool.store.open() as state:
        state.objects("reservations")[
            "projects/acme-ml-lab/zones/us-central1-a/futureReservations/r"
        ] = {
            "reservationName": "r",
            "timeWindow": {"startTime": start.isoformat()},
            "status": {"procurementStatus": "APPROVED"},
        }
    assert pool.stock() == Stock(later=True)


@pytest.mark.parametrize("zone", ["usw2-az2", "us-west-2b"])
def test_other_aws_zones_are_named_with_or_without_the_node_group(cloud, zone):
    group = Group(cloud, zone=zone)
    selling = group.kind.zones_selling(group.holding)
    assert "usw2-az2" in selling and all(one.startswith("usw2-") for one in selling)
    others = ", ".join(one for one in selling if one != "usw2-az2")
    assert f"in usw2-az2. It is also sold in {others}," in group.elsewhere()
    group.create(subnetIds=["subnet-3"])
    assert "found no p5.48xlarge in usw2-az3." in group.elsewhere()


@pytest.mark.parametrize("keys", [{"machine": "a3-highgpu-8g"}, {"gpu": "t4"}])
def test_other_google_zones_are_those_of_the_pools_region(cloud, keys):
    pool = NodePool(cloud, nodes=1, **keys)
    selling = pool.kind.zones_selling(pool.holding)
    assert len(selling) > 1 and all(one.startswith("us-central1-") for one in selling)
    assert "in us-central1-a. It is also sold in us-central1-b" in pool.elsewhere()
