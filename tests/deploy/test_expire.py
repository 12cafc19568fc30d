"""`expires` through the real engine: the cloud's own end, and `expire` with the stack's lock."""

from datetime import UTC, datetime, timedelta

import pytest
import yaml

from accelfleet.deploy.engine.state import State
from accelfleet.sandbox import record
from accelfleet.sandbox.aws import schedules
from accelfleet.sandbox.gcp import gke_objects
from accelfleet.sandbox.store import Store
from support.in_process import opener

pytestmark = pytest.mark.engine

END = datetime.now(UTC).replace(microsecond=0) + timedelta(days=1)
LATER = END + timedelta(days=1)


@pytest.fixture
def travel(monkeypatch):
    """Set this process's time. It hands that to the program with the fleet."""

    def to(moment):
        class Then(datetime):
            @classmethod
            def now(cls, tz=None):
                return moment + timedelta(minutes=1)

        monkeypatch.setattr("accelfleet.config.choices.now", Then.now)

    return to


def nodes(store, pool):
    return sum(one.part == pool for one in record.holdings(store))


def test_auto_scaling_ends_a_pool_at_the_time_that_was_put_off(cloud, travel):
    file, store = cloud.parent / "fleet.yaml", Store(cloud, 0)

    def write(expires):
        pools = {"p": {"machine": "m5.large", "nodes": 2, "expires": expires}}
        own = {"kind": "eks", "kubernetes": {"existing": "theirs"}, "pools": pools}
        own["network"] = {"vpc": f"vpc-{'0' * 17}", "subnets": [f"subnet-{'1' * 17}"]}
        fleet = {"name": "ml", "aws": {"region": "us-west-2"}, "clusters": {"c": own}}
        file.write_text(yaml.safe_dump(fleet))

    write(END)
    with opener(cloud)(file, create=True) as stack:
        stack.apply(stack.plan())
        write(LATER)
        stack.apply(stack.plan())
        with store.open() as state:
            (action,) = state.objects(schedules.KIND).values()
            assert action["time"] == LATER.timestamp()
        assert nodes(store, "p") == 2

        travel(LATER)
        with Store(cloud, 0, LATER.timestamp).open() as state:
            assert not [one for one in record._eks(state) if one.part == "p"]
        assert stack.expire() == []
        stack.refresh()
        stack.apply(plan := stack.plan())
        assert (plan.losses, stack.plan().changes, nodes(store, "p")) == ([], [], 0)
        with store.open() as state:
            assert state.objects(schedules.KIND) == {}


def test_expire_writes_no_state_and_up_goes_on_from_it(cloud, travel):
    file, store = cloud.parent / "fleet.yaml", Store(cloud, 0)

    def write(**ends):
        sizes = {"fixed": 2, "scaled": {"min": 1, "max": 2}}
        pools = {
            name: {"machine": "n2-standard-8", "nodes": size, "expires": ends.get(name, END)}
            for name, size in sizes.items()
        }
        fleet = {
            "name": "ml",
            "gcp": {"project": "acme-ml", "zone": "us-central1-a"},
            "clusters": {"c": {"kind": "gke", "existing": "us-central1/theirs", "pools": pools}},
            "tpu_requests": {"t": {"tpu": "v5e-4", "expires": END}},
        }
        file.write_text(yaml.safe_dump(fleet))

    write()
    with opener(cloud)(file, create=True) as stack:
        stack.apply(stack.plan())
        before = State.of(stack._engine.stack).records
        assert stack.expire() == []

        travel(END)
        rows = [(row.name, row.expires, row.action) for row in stack.expire()]
        assert rows == [(n, END, "released") for n in ("c/fixed", "c/scaled", "tpu_requests/t")]
        assert not [one for one in record.holdings(store) if one.noun in ("node", "TPU request")]
        assert (stack.expire(), State.of(stack._engine.stack).records) == ([], before)

        # One is put off after its release, and so gets its autoscaler back.
        write(scaled=LATER)
        stack.apply(plan := stack.plan())
        assert (plan.losses, stack.plan().changes, stack.expire()) == ([], [], [])
        with store.open() as state:
            pools = {one["name"]: one["autoscaling"] for one in gke_objects.pools(state).values()}
        assert {name: one.get("maxNodeCount") for name, one in pools.items()} == {
            "fixed": None,
            "scaled": 2,
        }
