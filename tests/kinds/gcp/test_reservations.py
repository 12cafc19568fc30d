"""Google's reservations in a preview, over HTTP to the sandbox."""

import json
from datetime import UTC, datetime

import pulumi
import pytest

from accelfleet.clouds.gcp import reservations
from accelfleet.clouds.gcp.addresses import Address
from accelfleet.clouds.gcp.client import GcpAccess
from accelfleet.components.gcp import GkeCluster, survey
from accelfleet.config.tpu.body import request_body
from accelfleet.sandbox.gcp import gke_objects
from accelfleet.sandbox.provider.resource_types import ProviderSide
from accelfleet.sandbox.session import open_store
from support.mocks import registered

IOWA = {"project": "acme-ml", "zone": "us-central1-b"}
ZONE = "projects/acme-ml/zones/us-central1-b"
R = f"{ZONE}/reservations/r"
OF_TPU_API = "projects/acme-ml/locations/us-central1-b/reservations/r"
PAST, LATER = "2020-01-01T00:00:00-08:00", "2099-01-01T00:00:00Z"


def h100(nodes, name="r"):
    return {"machine": "a3-highgpu-8g", "nodes": nodes, "capacity": {"reservation": name}}


def v6e(slices):
    return {"tpu": "v6e-16", "slices": slices, "capacity": {"reservation": "r"}}


def vms(count, machine="a3-highgpu-8g", used=0, **keys):
    held = {"count": str(count), "instanceProperties": {"machineType": machine}}
    return {"specificReservation": held | ({"inUseCount": str(used)} if used else {})} | keys


def chips(count, family="LITE_POD_SLICE_CT6E"):
    halves = [{"accelerator": {"acceleratorCount": count // 2}}] * 2
    held = {"vmFamily": f"VM_FAMILY_CLOUD_TPU_{family}", "reservedResources": halves}
    return {"aggregateReservation": held}


def future(status="APPROVED", count=4):
    order = {
        "reservationName": "r",
        "status": {"procurementStatus": status},
        "timeWindow": {"startTime": LATER, "duration": {"seconds": "86400"}},
        "specificSkuProperties": {"totalCount": str(count)},
    }
    return {f"{ZONE}/futureReservations/order": order}


def of_tpu_api(size, units="CHIPS", state="ACTIVE"):
    terms = {"size": size, "capacityUnits": units, "usage": {"total": "0"}}
    return {OF_TPU_API: {"state": state, "standard": terms}}


@pytest.fixture
def reserve(cloud):
    def put(objects):
        with open_store(cloud).open() as store:
            store.data["reservations"] = objects

    return put


@pytest.fixture
def check(cloud, fleet, monkeypatch):
    """The warnings of a survey."""

    def run(pool=None, **keys):
        logged, spec = [], fleet(pool, gcp=IOWA, **keys)
        monkeypatch.setattr(pulumi.log, "warn", logged.append)
        clusters = {f"f-{key}": each for key, each in spec.clusters.items()}
        survey(clusters, {f"f-{key}": each for key, each in spec.tpu_requests.items()}, spec.gcp)
        return " ".join(logged)

    return run


@pytest.mark.parametrize(
    ("held", "cause"),
    [
        ({R: vms(1)}, "holds 1 instances, and the fleet asks for 2"),
        ({R: vms(4, "a3-megagpu-8g")}, "holds a3-megagpu-8g in us-central1-b"),
        ({R: chips(16)}, "holds TPU v6e"),
        ({R.replace("1-b", "1-a"): vms(4)}, "is in us-central1-a, not in us-central1-b"),
        ({R: vms(4, deleteAtTime=PAST)}, "ended at 2020-01-01 08:00 UTC"),
        ({R: {"deleted": True}}, "is not found in us-central1-b"),
        (future("CANCELLED"), "is cancelled"),
        (future(count=1), "holds 1 instances"),
    ],
)
def test_a_new_pool_that_does_not_fit_is_refused(check, reserve, held, cause):
    reserve(held)
    with pytest.raises(pulumi.RunError, match=cause):
        check(h100(2))


@pytest.mark.parametrize(
    ("held", "words"),
    [
        ({}, "Could not read the reservation r (The sandbox cannot see"),
        (future(), "starts at 2099-01-01 00:00 UTC"),
        ({R: vms(2, used=1)}, "has 1 of 2 instances free"),
        (
            {R: vms(2, commitment="projects/acme-ml/regions/us-central1/commitments/c")},
            "the end of",
        ),
    ],
)
def test_one_that_may_yet_serve_is_a_warning(check, reserve, held, words):
    reserve(held)
    assert words in check(h100(2))


@pytest.mark.parametrize("held", [{R: chips(32)}, of_tpu_api(32), of_tpu_api(32, "CORES")])
def test_pools_and_requests_share_a_tpu_reservations_chips(check, reserve, held):
    reserve(held)
    assert check(v6e(1), request=v6e(1)) == ""
    with pytest.raises(pulumi.RunError, match="asks for 48 over the 2 that share it"):
        check(v6e(1), request=v6e(2))


def test_a_request_for_another_generation_is_refused(check, reserve):
    reserve({R: chips(64, "POD_SLICE_CT5P")})
    with pytest.raises(pulumi.RunError, match="holds TPU v5p"):
        check(request=v6e(1))


def test_a_shared_reservations_block_has_a_size_of_its_own_and_counts_in_the_whole(check, reserve):
    whole, name = R.replace("acme-ml", "acme-stock"), "projects/acme-stock/reservations/r"
    reserve({whole: vms(4), f"{whole}/reservationBlocks/b": {"count": 2}})
    block = f"{name}/reservationBlocks/b"
    assert check(cluster={"pools": {"p": h100(2, block), "q": h100(2, name)}}) == ""
    with pytest.raises(pulumi.RunError, match="Blocks/b holds 2 instances"):
        check(h100({"min": 0, "max": 3}, block))
    with pytest.raises(pulumi.RunError, match="holds 4 instances, and the fleet asks for 5"):
        check(cluster={"pools": {"p": h100(2, block), "q": h100(3, name)}})


def test_a_reservation_ends_with_its_commitment(cloud, reserve):
    path = "projects/acme-ml/regions/us-central1/commitments/c"
    link = f"https://www.googleapis.com/compute/v1/{path}"
    reserve({R: vms(4, used=3, commitment=link), path: {"endTimestamp": LATER}})
    found = reservations.read(GcpAccess("acme-ml"), Address(*IOWA.values(), "r"), "pool")
    assert (found.size, found.in_use, found.ends) == (4, 3, datetime(2099, 1, 1, tzinfo=UTC))


def test_a_pool_whose_reservation_has_ended_can_do_all_but_grow(check, reserve, cloud, fleet):
    spec = fleet(h100(2), gcp=IOWA)
    made = registered(lambda: GkeCluster("f-c", spec.clusters["c"], gcp=spec.gcp))
    (pool,) = (one for one in made if one.type.endswith("l:NodePool") and one.inputs["name"] == "p")
    path = "projects/acme-ml/locations/us-central1/clusters/f-c/nodePools/p"
    state = json.loads(json.dumps(pool.inputs), parse_float=lambda n: int(float(n)))
    with open_store(cloud).open() as store:
        live = gke_objects.pool_from(store, ProviderSide(pool.name, path, state, {}))
        store.objects(gke_objects.KIND)[path] = live
        gke_objects.place(store, live, 2)
    reserve({R: {"deleted": True}})
    for stays in (h100(2) | {"labels": {"a": "b"}}, h100(1), h100({"min": 0, "max": 2})):
        assert "is not found" in check(stays)
    for grows in (h100(3), h100({"min": 0, "max": 3})):
        with pytest.raises(pulumi.RunError, match="is not found"):
            check(grows)


def test_a_request_whose_reservation_has_ended_can_do_all_but_grow(check, reserve, fleet):
    spec = fleet(request=v6e(2), gcp=IOWA)
    body = request_body("f-r", spec.tpu_requests["r"], spec.gcp, {})
    path = f"v2/{body['parent']}/queuedResources?queuedResourceId=f-r"
    GcpAccess("acme-ml").call("POST", "tpu", path, body["queuedResource"])
    reserve(of_tpu_api(32, state="EXPIRED"))
    assert "is expired" in check(request=v6e(2))
    with pytest.raises(pulumi.RunError, match="is expired"):
        check(request=v6e(3))


def test_a_calendar_reservation_that_is_still_empty_has_the_size_of_its_order(check, reserve):
    reserve({R: vms(0)} | future())
    assert "starts at 2099-01-01 00:00 UTC" in check(h100(4))
    with pytest.raises(pulumi.RunError, match="holds 4 instances"):
        check(h100(5))


@pytest.mark.parametrize(
    ("terms", "cure"),
    [
        ({"specificReservationRequired": False}, "Write `capacity: on-demand`"),
        ({"resourcePolicies": {"placement": "regions/r/resourcePolicies/near"}}, "placed by near"),
    ],
)
def test_a_reservation_that_the_pool_cannot_use_is_refused_with_the_cure(
    check, reserve, terms, cure
):
    reserve({R: vms(4, specificReservationRequired=True)})
    assert check(h100(2)) == ""
    reserve({R: vms(4, **terms)})
    with pytest.raises(pulumi.RunError, match=cure):
        check(h100(2))


def test_a_pool_needs_as_many_local_ssds_as_its_reservation(check, reserve):
    held = vms(4, "g2-standard-8")
    held["specificReservation"]["instanceProperties"]["localSsds"] = [{"diskSizeGb": "375"}]
    reserve({R: held})
    pool = h100(2) | {"machine": "g2-standard-8"}
    assert check(pool | {"local_ssds": 1}) == ""
    with pytest.raises(pulumi.RunError, match="Write `local_ssds: 1`"):
        check(pool)
