"""Through the real engine: one `up` goes down each pool's choices, and remembers where it got."""

import json
import os
import signal
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from accelfleet.deploy import DeployError, LossRefused, SoldOut
from accelfleet.sandbox import faults, record
from accelfleet.sandbox.session import open_store
from support.in_process import opener
from support.tools import SLOW

pytestmark = pytest.mark.engine

AWS, GCP = (
    {"aws": {"region": "us-west-2"}},
    {"gcp": {"project": "acme-ml", "zone": "us-central1-a"}},
)
AZ1, AZ3, SPOT = {"zone": "usw2-az1"}, {"zone": "usw2-az3"}, {"capacity": "spot"}
G6 = {"machine": "g6.xlarge", "nodes": 2, "zone": "usw2-az2"}
ML, L4 = G6 | {"machine": "ml.g6.xlarge"}, {"machine": "g2-standard-4", "nodes": 2}
HEAD = {"machine": "ml.m5.xlarge", "nodes": 1, "role": "controller", "zone": "usw2-az1"}
REQUEST = {"tpu": "v5p-8", "zone": "us-east5-a"}
POOLS = {"eks": G6, "hyperpod": ML, "hyperpod-slurm": ML, "gke": L4}
OTHERS = {
    "eks": [{"machine": "g5.xlarge"}],
    "hyperpod": [{"machine": "ml.g5.xlarge"}],
    "hyperpod-slurm": [{"machine": "ml.g5.xlarge"}],
    "gke": [{"machine": "a2-highgpu-1g"}],
}
HOLDERS = (":NodeGroup", ":NodePool", ":HyperPodCluster", ":QueuedResource")
FIRST = {"gke": "g2-standard-4"}


def slow(*values):
    return pytest.param(*values, marks=SLOW)


def one_cluster(kind, pools, **keys):
    head = {"head": HEAD} if kind == "hyperpod-slurm" else {}
    return (GCP if kind == "gke" else AWS) | {
        "clusters": {"c": {"kind": kind, "pools": pools | head, **keys}}
    }


class Lab:
    def __init__(self, cloud):
        self.file, self.store, self.said = cloud.parent / "fleet.yaml", open_store(cloud), []
        self._open, self.bills = opener(cloud), []

    def write(self, fleet):
        self.file.write_text(yaml.safe_dump({"name": "ml"} | fleet))

    def inject(self, fault, *names):
        for name in names:
            faults.inject(self.store, fault, name)

    def open(self):
        def hear(event):
            self.said += [event.text] * (event.kind in ("info", "warning", "phase"))
            if event.kind == "ended" and event.type.endswith(HOLDERS):
                self.bills.append(self.billed())

        return self._open(self.file, create=True, on_event=hear)

    def billed(self):
        """The accelerator nodes and slices, by pool and hardware."""
        found = Counter()
        for one in record.bill(self.store):
            if one.machine and one.part not in ("system", "head"):
                found[one.part or one.owner, one.machine] += one.count
        return +found

    def pulumi(self, *words, **env):
        return subprocess.run(
            ["pulumi", *words, "--stack", "ml"],
            env=os.environ | env,
            cwd=self._open.keywords["project_dir"],
            capture_output=True,
            text=True,
        )


@pytest.fixture
def lab(cloud):
    return Lab(cloud)


@pytest.mark.parametrize("names", ["gt", slow("esgt")])
def test_pools_fall_back_side_by_side_and_stay_there(lab, names):
    def fleet(order):
        lists = {
            "e": [AZ1, {"machine": "g5.xlarge"} | AZ3],
            "s": [AZ1, {"machine": "ml.g5.xlarge", "nodes": 1} | AZ3],
            "g": [{"zone": "us-central1-b"}, {"gpu": "t4", "zone": "us-central1-c"}],
            "t": [{"zone": "us-central1-a"}, {"zone": "europe-west4-b"}],
        }
        own = {name: {"fallbacks": order(one)} for name, one in lists.items()}
        clusters = {
            "e": {"kind": "eks", "pools": {"e": G6 | own["e"]}, "filesystem": {"size_gib": 1200}},
            "s": {"kind": "hyperpod-slurm", "pools": {"s": ML | own["s"], "head": HEAD}},
            "g": {"kind": "gke", "pools": {"g": L4 | own["g"]}},
        }
        return (
            AWS
            | GCP
            | {
                "clusters": {name: one for name, one in clusters.items() if name in names},
                "tpu_requests": {"t": REQUEST | own["t"]},
                "teams": {"vision": {"quota": {f"{n}/{n}": 2 for n in "eg" if n in names}}},
            }
        )

    pools, scarce = [f"{n}/{n}" for n in names[:-1]], ("g6.xlarge", "g2-standard-4")
    lab.write(fleet(list))
    lab.inject("sold-out", *scarce, "us-east5-a")
    lab.inject("stockout", "t", "t")
    with lab.open() as stack:
        outputs = stack.apply(stack.plan())
        assert (
            {outputs.pools[name].choice for name in pools}
            == {outputs.tpu_requests["t"].choice}
            == {2}
        )
        assert (outputs.pools["g/g"].accelerator.name, outputs.pools["g/system"].choice) == (
            "t4",
            None,
        )
        assert len(lab.billed()) == len(names)
        assert all(len({pool for pool, _ in bill}) == len(bill) for bill in lab.bills)
        moves = [line for line in lab.said if " gave up choice " in line]
        assert len(moves) == 2 * len(names)
        assert all("sold out" in line for line in moves)

        lab.inject("clear", *scarce)
        lab.write(fleet(lambda choices: [*reversed(choices), SPOT]))
        assert stack.plan().changes == []
        status = stack.status()
        assert {status.pools[name].choice for name in pools} == {1}
        assert [one.kind for one in status.attention] == ["unapplied"] * len(names)

        plain = lab.pulumi("preview", "--expect-no-changes")
        assert plain.returncode == 0, plain.stdout
        assert "`accelfleet up` tries the others" in " ".join(plain.stdout.split())


@pytest.mark.parametrize("kind", ["hyperpod", slow("eks"), slow("gke"), slow("hyperpod-slurm")])
def test_with_no_stock_anywhere_the_rest_is_applied_and_the_next_up_starts_again(lab, kind):
    pools = {"gpu": POOLS[kind] | {"fallbacks": [SPOT]}, "other": POOLS[kind] | OTHERS[kind][0]}
    quota = {} if kind == "hyperpod-slurm" else {"teams": {"vision": {"quota": {"c/gpu": 2}}}}
    lab.write(one_cluster(kind, pools) | quota)
    lab.inject("sold-out", machine := FIRST.get(kind, "g6.xlarge"))
    with lab.open() as stack:
        with pytest.raises(SoldOut) as failure:
            stack.apply(stack.plan())
        assert failure.value.names == ["c/gpu"]
        assert "is also sold in" in str(failure.value)
        assert f"{machine} --count 2" in str(failure.value).partition("accelfleet find")[2]
        assert [pool for pool, _ in lab.billed()] == ["other"]
        assert [(one.name, one.kind) for one in stack.status().attention] == [("c/gpu", "short")]
        assert list(stack.outputs().teams) == ["vision"] * bool(quota)

        lab.inject("clear", machine)
        lab.inject("sold-out", "on-demand")
        assert stack.apply(stack.plan()).pools["c/gpu"].choice == 1
        assert sorted(lab.billed().values()) == [2, 2]


@pytest.mark.parametrize("kind", ["eks", slow("gke"), slow("hyperpod-slurm"), slow("hyperpod")])
def test_a_swap_keeps_the_old_pool_until_a_choice_is_in_service(lab, kind):
    lab.write(one_cluster(kind, {"old": POOLS[kind]}))
    with lab.open() as stack:
        stack.apply(stack.plan())
        old = lab.billed()
        lab.write(one_cluster(kind, {"new": POOLS[kind] | {"fallbacks": OTHERS[kind]}}))
        # The provider would wait for this pool, which gets one node meanwhile.
        machines = [FIRST.get(kind, "g6.xlarge"), OTHERS[kind][0]["machine"]]
        lab.inject("slow-stockout", *machines)
        lab.bills.clear()
        with pytest.raises(SoldOut, match="Nothing was taken from c/old"):
            stack.apply(stack.plan(), ["c/old"])
        assert lab.billed() == old
        assert all(bill >= old for bill in lab.bills)

        lab.inject("clear", machines[1])
        assert stack.apply(stack.plan(), ["c/old"]).pools["c/new"].choice == 1
        assert [(pool, count) for (pool, _), count in lab.billed().items()] == [("new", 2)]


@pytest.mark.parametrize("kind", ["gke", slow("eks"), slow("hyperpod-slurm")])
def test_a_pool_that_has_been_in_service_never_moves(lab, kind):
    pool = POOLS[kind] | {"fallbacks": OTHERS[kind]}
    lab.write(one_cluster(kind, {"gpu": pool}))
    lab.inject("sold-out", FIRST.get(kind, "g6.xlarge"))
    with lab.open() as stack:
        assert stack.apply(stack.plan()).pools["c/gpu"].choice == 1
        lab.inject("clear", FIRST.get(kind, "g6.xlarge"))
        if kind != "hyperpod-slurm":
            lab.write(one_cluster(kind, {"gpu": POOLS[kind] | {"fallbacks": [SPOT]}}))
            with pytest.raises(LossRefused, match="c/gpu"):
                stack.apply(stack.plan())

        lab.write(one_cluster(kind, {"gpu": pool}))
        lab.inject("drift", "c/gpu=0")
        lab.inject("stockout", "c/gpu")
        lab.said.clear()
        try:
            stack.apply(stack.plan())
        except DeployError as error:
            lab.said.append(str(error))
        assert not [line for line in lab.said if "gave up" in line]
        assert stack.status().pools["c/gpu"].choice == 1


def requests(**keys):
    fallbacks = [{"zone": "us-central1-a"}, {"zone": "europe-west4-b"}]
    return GCP | {"tpu_requests": {"t": REQUEST | {"fallbacks": fallbacks} | keys}}


def zones(lab):
    with lab.store.open() as cloud:
        return [name.split("/")[3] for name in cloud.objects("queued-resource")]


def test_a_request_leaves_a_silent_queue_and_heals_from_the_top(lab):
    lab.write(requests(fallback_after="2s", protect=True))
    lab.inject("long-queue", "t")
    with lab.open() as stack:
        stack.apply(stack.plan())
        assert any("it had no stock after 2s" in line for line in lab.said)
        assert zones(lab) == ["us-central1-a"]

        lab.write(requests(fallback_after="2s"))
        stack.apply(stack.plan())
        lab.inject("preempt", "t")
        assert [one.action for one in stack.heal()] == ["asked"]
        assert (zones(lab), stack.outputs().tpu_requests["t"].choice) == (["us-east5-a"], 0)
        assert stack.plan().changes == []


def test_what_a_failed_update_did_not_delete_keeps_its_price(lab):
    lab.write(GCP | {"tpu_requests": {"old": REQUEST | {"price": 25}}})
    with lab.open() as stack:
        stack.apply(stack.plan())
        lab.write(requests(price=1))
        lab.inject("sold-out", "us-east5-a")
        stack.plan()
        assert lab.pulumi(
            "up", "--yes", "--skip-preview", ACCELFLEET_ALLOW_LOSS="tpu_requests/old"
        ).returncode
        assert lab.billed() == {("ml-old", "v5p-8"): 1}
        assert stack.plan().cost.before.max == 4 * 25


def test_more_pools_wait_at_once_than_the_engine_would_let_on_two_cores(lab):
    """Stock comes only when all ten have asked for it."""
    lab.write(one_cluster("gke", {f"gpu{n}": L4 for n in range(10)}))
    lab.inject("slow-stockout", L4["machine"])
    with lab.open() as stack, ThreadPoolExecutor(1) as pool:
        applied = pool.submit(stack.apply, stack.plan())
        while len(lab.billed()) < 10 and not applied.done():
            time.sleep(0.2)
        lab.inject("clear", L4["machine"])
        applied.result()
    assert list(lab.billed().values()) == [2] * 10


def test_a_refusal_that_is_no_stock_out_stops(lab):
    lab.write(requests())
    with lab.open() as stack:
        for fault in ("over-quota", "fail-create"):
            lab.inject(fault, "t")
            with pytest.raises(DeployError, match=r"Quota|internal error") as failure:
                stack.apply(stack.plan())
            assert not isinstance(failure.value, SoldOut)
            assert set(zones(lab)) <= {"us-east5-a"}


@pytest.mark.parametrize(
    ("kind", "after"),
    [
        ("gke", "gave up choice 0"),
        *(slow(kind, "gave up choice 0") for kind in ("eks", "hyperpod-slurm")),
        *(slow(kind, "has a node") for kind in ("eks", "gke")),
        *(slow(kind, "has its nodes") for kind in POOLS),
    ],
)
def test_after_a_kill_the_next_up_goes_on(rehearsal, kind, after):
    fleet = one_cluster(kind, {"gpu": POOLS[kind] | {"fallbacks": OTHERS[kind]}})
    rehearsal.write({"name": "ml"} | fleet)
    rehearsal.accelfleet("sandbox", "inject", "slow-stockout", FIRST.get(kind, "g6.xlarge"))
    store, log = open_store(rehearsal.directory), rehearsal.folder / "log"

    def nodes():
        return [one.count for one in record.bill(store) if one.part == "gpu" and one.count]

    with log.open("w") as output:
        run = subprocess.Popen(
            rehearsal.argv("up", rehearsal.file, "--sandbox", "--yes"),
            env=rehearsal.env,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    counts = {"has a node": [1], "has its nodes": [2]}
    while run.poll() is None and after not in log.read_text() and nodes() != counts.get(after):
        time.sleep(0.05)
    assert run.poll() is None, log.read_text()
    os.killpg(run.pid, signal.SIGKILL)
    run.wait()

    rehearsal.cli("up", "--yes")
    assert nodes() == [2]
    job = rehearsal.accelfleet("slots", rehearsal.file, "c/gpu", "--sandbox").stdout
    assert ("a2-" if kind == "gke" else "g5.xlarge") in job
    assert json.loads(rehearsal.cli("outputs", "--json").stdout)["pools"]["c/gpu"]["choice"] == 1
