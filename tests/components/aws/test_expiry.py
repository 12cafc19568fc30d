"""What `expires` adds on AWS: a scheduled action on EKS, and marks on a NodePool of Karpenter."""

from datetime import UTC, datetime, timedelta

import pytest

BLOCK = "cr-0123456789abcdef0"
START = "2099-01-01T11:30:00Z"


def cluster(expires, keys="machine: g6.xlarge, nodes: 2"):
    ending = f", expires: '{expires}'" if expires else ""
    return f"{{kind: eks, pools: {{p: {{{keys}{ending}}}}}}}"


def actions(built):
    return {one.inputs["scheduledActionName"]: one.inputs for one in built.all("Schedule")}


@pytest.mark.parametrize("nodes", ["2", "{min: 1, max: 4}"])
def test_the_action_leaves_no_room_at_the_time_in_utc(build, nodes):
    built = build(cluster("2099-01-25T09:00:00-08:00", f"machine: g6.xlarge, nodes: {nodes}"))
    (end,) = actions(built).values()
    sizes = [end[key] for key in ("minSize", "desiredCapacity", "maxSize")]
    assert (end["startTime"], sizes) == ("2099-01-25T17:00:00Z", [0, 0, 0])


@pytest.mark.parametrize("expires", [None, "2020-01-01T00:00:00Z"])
def test_there_is_none_without_a_time_that_is_to_come(build, expires):
    assert actions(build(cluster(expires))) == {}


def test_a_time_that_passes_while_the_cluster_is_made_is_not_sent(build, monkeypatch):
    now = datetime.now(UTC)

    class Later(datetime):
        @classmethod
        def now(cls, tz=None):
            return now + timedelta(hours=2)

    monkeypatch.setattr("accelfleet.components.aws.eks.node_group.datetime", Later)
    (end,) = actions(build(cluster(now + timedelta(hours=1)))).values()
    late = datetime.fromisoformat(end["startTime"]) - Later.now()
    assert timedelta() < late <= timedelta(minutes=3)


@pytest.mark.parametrize(
    ("expires", "filled"),
    [("2099-01-02T00:00:00Z", True), (START, False), ("2098-01-01T00:00:00Z", False)],
)
def test_a_reservation_fills_the_pool_only_if_it_starts_before_the_end(
    build, account, expires, filled
):
    block = {
        "InstanceType": "p5.48xlarge",
        "AvailabilityZoneId": "usw2-az1",
        "ReservationType": "capacity-block",
        "State": "scheduled",
        "StartDate": START,
        "TotalInstanceCount": 2,
        "AvailableInstanceCount": 2,
    }
    account("reservations", {BLOCK: block})
    keys = f"machine: p5.48xlarge, nodes: 2, capacity: {{capacity_block: {BLOCK}}}"
    times = {name: one["startTime"] for name, one in actions(build(cluster(expires, keys))).items()}
    assert times == {"accelfleet-end": expires} | ({"accelfleet-start": START} if filled else {})


def test_karpenters_limit_is_sent_again_with_each_new_time(build):
    def metadata(expires):
        text = cluster(expires, "machine: ml.g5.xlarge, nodes: {min: 0, max: 2}")
        (pool,) = build(text.replace("kind: eks", "kind: hyperpod")).all("NodePool")
        return pool.inputs["metadata"]

    first, later = metadata(START), metadata("2099-02-01T00:00:00Z")
    assert first != later
    assert later["annotations"]["pulumi.com/patchForce"] == "true"
    assert metadata(None) == {"name": "p"}
