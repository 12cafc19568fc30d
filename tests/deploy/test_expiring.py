"""`expire` on a released stack's state and cloud, with the stack's lock played by the test."""

import itertools
import json
import re
import shutil
import threading
import time
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

from accelfleet import kinds
from accelfleet.clouds.clients import Clouds
from accelfleet.config.file.loader import load_fleet
from accelfleet.deploy import DeployError, expiring, healing
from accelfleet.deploy.engine.state import State
from accelfleet.kinds.common import LEDGER_TYPE
from accelfleet.plan.guard import terms
from accelfleet.plan.guard.record import KEY, Record
from accelfleet.sandbox import faults, record, session
from accelfleet.sandbox.aws import eks_objects
from accelfleet.sandbox.gcp import gke_objects, tpu
from accelfleet.sandbox.kubernetes import api, karpenter
from accelfleet.sandbox.server import Reply
from accelfleet.sandbox.store import Store
from support import permitted
from support.tools import ROOT

RELEASED = ROOT / "tests" / "fixtures" / "released" / "0.1.0"
PAST, FUTURE = (datetime.now(UTC).replace(microsecond=0) + timedelta(days) for days in (-1, 1))
ON_AWS = {
    "prod/arm": "EKS, fixed",
    "prod/inferentia": "EKS, autoscaled",
    "prod/l4": "EKS, autoscaled and empty",
    "hpc/trainium": "HyperPod on Slurm",
    "nova/tune": "HyperPod, restricted",
    "train/h200": "HyperPod, with a minimum",
    "train/burst": "HyperPod, with Karpenter",
}
ON_GOOGLE = {
    "lab/shared": "GKE, fixed",
    "lab/notebooks": "GKE, autoscaled",
    "lab/gb200": "GKE, two racks",
    "pods/v4": "GKE, multi-host slices",
    "lab/h200": "GKE, flex-start",
    "lab/v6e": "GKE, queued",
    "tpu_requests/pair": "TPU request, active",
    "tpu_requests/finetune": "TPU request, waiting",
}
_HASTY = SimpleNamespace(sleep=lambda _: time.sleep(0.01), monotonic=time.monotonic)
_READS = re.compile(r"GET |.*(Describe|List|GetCaller|AssumeRole|generateAccessToken)")


class Stack:
    """`before_lock` runs between the first look and the lock, and `answer` may refuse a call."""

    def __init__(self, directory, names):
        name = "aws-full" if names[0] in ON_AWS else "gcp-full"
        self.file, self.store = RELEASED / f"{name}.yaml", Store(directory, 0)
        self.fleet = load_fleet(self.file)
        self.deployment = json.loads((RELEASED / f"{name}.state.json").read_text())["deployment"]
        for one in self.deployment["resources"]:
            one.pop("protect", None)
        shutil.copy(RELEASED / f"{name}.cloud.json", directory / "cloud.json")
        saved = directory / "backend" / ".pulumi" / "stacks" / "accelfleet" / "saved.json"
        saved.parent.mkdir(parents=True, exist_ok=True)
        saved.write_text(json.dumps({"checkpoint": {"latest": self.deployment}}))
        self.ends, self.received, self.answer = dict.fromkeys(names, PAST), [], lambda _: None
        self.before_lock, self.held, self.locks = lambda: None, True, 0

    def state(self):
        applied = {name: terms.Term(expires=end) for name, end in self.ends.items()}
        inputs = {KEY: Record.with_parts(terms=terms.written(applied)).stored}
        ledger = {
            "urn": f"urn:pulumi:s::p::{LEDGER_TYPE}::l",
            "type": LEDGER_TYPE,
            "inputs": inputs,
        }
        resources = [*self.deployment["resources"], ledger]
        return State(self.deployment | {"resources": resources}, self.fleet)

    @contextmanager
    def lock(self):
        act, self.before_lock = self.before_lock, lambda: None
        act()
        self.locks += 1
        yield lambda: self.held

    def expire(self):
        rows = expiring.expire(self.state, self.lock, self.fleet)
        self.why = {row.name: row.why for row in rows}
        return {row.name: row.action for row in rows}

    def holdings(self, name):
        found = self.state().holdings
        return [one for one in found if one.name == name and one.sort.role in ("pool", "request")]

    def record_of(self, name):
        urn = self.holdings(name)[0].urn
        return next(one for one in self.deployment["resources"] if one["urn"] == urn)

    def writes(self):
        return [line for line in map(line_of, self.received) if not _READS.match(line)]

    def nodes(self):
        """By pool or request, as the sandbox records them."""
        found = {}
        for one in record.holdings(self.store):
            if one.noun in ("node", "TPU request"):
                owner = one.owner.removeprefix(f"{self.fleet.name}-").replace("production", "prod")
                name = f"{owner}/{one.part}" if one.noun == "node" else f"tpu_requests/{owner}"
                found.setdefault(re.sub(r"-\d+$", "", name), set()).add(one.identity)
        return found

    def deny(self, word):
        error = {"__type": "AccessDeniedException", "error": {"message": "Permission denied"}}
        self.answer = lambda line: word in line and Reply(403, json.dumps(error))


def line_of(request):
    line = f"{request.method} {urlsplit(request.path).path}"
    if not request.aws_scope:
        return line
    return f"{request.aws_scope[1]}:{permitted._operation(request.aws_scope[1], request, line)}"


@pytest.fixture
def stacks(monkeypatch):
    """Those of the test. The last one sees each call before the sandbox does."""
    made, route = [], session._route

    def noting(store, request):
        made[-1].received.append(request)
        return made[-1].answer(line_of(request)) or route(store, request)

    monkeypatch.setenv("ACCELFLEET_SANDBOX_DELAY", "0")
    monkeypatch.setattr(session, "_route", noting)
    monkeypatch.setattr("accelfleet.clouds.waiting.time", _HASTY)
    return made


@pytest.fixture
def expired(stacks, cloud):
    """A stack in which these were applied with a time that has passed."""

    def make(*names):
        stacks.append(Stack(cloud, names))
        return stacks[-1]

    return make


def released(*names):
    return dict.fromkeys(names, "released")


@pytest.mark.parametrize("name", [*ON_AWS, *ON_GOOGLE], ids=(ON_AWS | ON_GOOGLE).get)
def test_it_takes_the_nodes_of_what_has_expired_and_of_nothing_else(expired, name):
    stack = expired(name)
    others = {key: ids for key, ids in stack.nodes().items() if key != name}
    assert (stack.expire(), stack.nodes()) == (released(name), others)
    stack.received.clear()
    assert (stack.expire(), stack.locks, stack.writes()) == ({}, 1, [])


def test_cluster_autoscaler_cannot_fill_the_pool_again(expired):
    stack = expired("prod/inferentia")
    assert stack.nodes()["prod/inferentia"]
    stack.expire()
    clouds, (pool,) = Clouds(stack.fleet.aws, None), stack.holdings("prod/inferentia")
    name = eks_objects.scaling_group(kinds.of(pool).read(clouds, pool).described)
    scaling = clouds.aws(pool.place).client("autoscaling")
    scaling.meta.events.register("before-send", _by_hand, unique_id="by hand")
    try:
        with pytest.raises(scaling.exceptions.ClientError, match="above max value 0"):
            scaling.set_desired_capacity(AutoScalingGroupName=name, DesiredCapacity=1)
    finally:
        scaling.meta.events.unregister("before-send", unique_id="by hand")


def _by_hand(request, **_):
    request.headers["User-Agent"] = permitted.BY_HAND


def test_an_instance_that_auto_scaling_would_keep_is_a_failure(expired):
    stack = expired("prod/arm")
    (pool,) = stack.holdings("prod/arm")
    with stack.store.open() as cloud:
        name = eks_objects.scaling_group(eks_objects.groups(cloud)[pool.place["id"]])
        kept = {"InstanceId": "i-kept", "ProtectedFromScaleIn": True}
        cloud.objects("instances")[name] = {"DesiredCapacity": 0, "Instances": [kept]}
    assert stack.expire() == {"prod/arm": "failed"}
    assert "Terminate i-kept yourself" in stack.why["prod/arm"]


def test_gkes_autoscaler_is_off_and_only_a_pool_that_cannot_be_empty_is_deleted(expired):
    names = [name for name in ON_GOOGLE if not name.startswith("tpu_requests/")]
    stack = expired(*names)
    with stack.store.open() as cloud:
        waiting = stack.holdings("pods/v4")[0].place["id"]
        gke_objects.stored_pool(cloud, waiting)["status"] = "PROVISIONING"
    assert stack.expire() == released(*names)
    with stack.store.open() as cloud:
        left = gke_objects.pools(cloud)
    ids = {one.place["id"]: name for name in names for one in stack.holdings(name)}
    gone = {id_ for id_ in ids if id_ not in left}
    assert gone == {waiting} | {id_ for id_ in ids if ids[id_] in ("lab/h200", "lab/v6e")}
    assert not any(left[id_]["autoscaling"].get("enabled") for id_ in ids.keys() - gone)


def test_a_busy_gke_cluster_is_asked_again(expired):
    stack = expired("lab/shared")
    error = {"message": "Cluster is running incompatible operation operation-1."}
    refusals = [Reply(400, json.dumps({"error": error}))]
    stack.answer = lambda line: line.endswith(":setSize") and refusals and refusals.pop()
    assert (stack.expire(), len(stack.writes())) == (released("lab/shared"), 2)


def test_an_operation_that_fails_is_no_release(expired):
    stack = expired("lab/notebooks")
    failed = json.dumps({"status": "DONE", "error": {"message": "Internal error."}})
    stack.answer = lambda line: "/operations/" in line and Reply(200, failed)
    assert stack.expire() == {"lab/notebooks": "failed"}
    assert "Internal error" in stack.why["lab/notebooks"]


def test_karpenter_is_stopped_before_the_nodes_go_and_if_it_cannot_be_they_stay(expired):
    stack = expired("train/burst")
    faults.inject(stack.store, "drift", "train/burst=3")
    stack.deny("PATCH")
    assert (stack.expire(), len(stack.nodes()["train/burst"])) == ({"train/burst": "failed"}, 3)
    stack.answer = lambda _: None
    assert stack.expire() == released("train/burst")
    assert "train/burst" not in stack.nodes()
    with stack.store.open() as cloud:
        (pool,) = karpenter.DERIVED["karpenter.sh", "nodepools"](cloud, "aws-full-train")
    assert pool["spec"]["limits"] == {"cpu": "0"}


def test_a_node_pool_that_scales_other_groups_too_is_left_alone(expired):
    stack = expired("train/burst")
    both = {"kind": "HyperpodNodeClass", "spec": {"instanceGroups": ["burst", "theirs"]}}
    node = {"template": {"spec": {"nodeClassRef": {"name": "both"}}}}
    named = {"metadata": {"name": "both"}}
    with stack.store.open() as cloud:
        for group, item in {
            "karpenter.sagemaker.amazonaws.com": both,
            "karpenter.sh": {"kind": "NodePool", "spec": node},
        }.items():
            api.put(cloud, "aws-full-train", item | named | {"apiVersion": f"{group}/v1"})
    assert (stack.expire(), stack.writes()) == ({"train/burst": "failed"}, [])
    assert "cannot be kept empty" in stack.why["train/burst"]


def test_two_groups_of_one_cluster_do_not_undo_each_other(expired):
    """Both are read before either is sent, unless the second waits for its turn."""
    stack, both = expired("nova/tune", "nova/distil"), threading.Barrier(2)

    def together(line):
        if line == "sagemaker:UpdateCluster":
            with suppress(threading.BrokenBarrierError):
                both.wait(0.5)

    stack.answer = together
    assert stack.expire() == released("nova/distil", "nova/tune")
    assert stack.writes() == ["sagemaker:UpdateCluster"] * 2
    assert not {"nova/tune", "nova/distil"} & stack.nodes().keys()


def test_an_update_that_is_rolled_back_is_no_release(expired, monkeypatch):
    stack = expired("nova/tune")
    monkeypatch.setattr("accelfleet.kinds.hyperpod.expiry._ECHO", 0)
    faults.inject(stack.store, "rollback-update", "nova")
    assert (stack.expire(), "nova/tune" in stack.nodes()) == ({"nova/tune": "failed"}, True)
    assert "Lifecycle scripts" in stack.why["nova/tune"]
    assert stack.expire() == released("nova/tune")


def test_a_strangers_request_of_the_same_name_is_left_alone(expired):
    stack = expired("tpu_requests/pair")
    with stack.store.open() as cloud:
        item = cloud.objects(tpu.KIND)[stack.record_of("tpu_requests/pair")["id"]]
        item["created"] = "2027-01-01T00:00:00Z"
        for spec in item["body"]["tpu"]["nodeSpec"]:
            spec["node"]["labels"] = {}
    assert (stack.expire(), stack.writes()) == ({}, [])


def test_a_request_that_refuses_its_deletion_for_now_is_not_said_to_be_released(
    expired, monkeypatch
):
    stack = expired("tpu_requests/pair")
    monkeypatch.setattr(expiring, "_PATIENCE", 0)
    with stack.store.open() as cloud:
        item = cloud.objects(tpu.KIND)[stack.record_of("tpu_requests/pair")["id"]]
        cloud.schedule(item, tpu.state("PROVISIONING"))
    assert (stack.expire(), stack.writes()) == ({"tpu_requests/pair": "failed"}, [])
    assert "PROVISIONING" in stack.why["tpu_requests/pair"]


def test_with_nothing_due_no_cloud_is_asked_and_nothing_is_locked(expired):
    stack = expired("prod/arm")
    stack.ends["prod/arm"] = FUTURE
    assert (stack.expire(), stack.locks, stack.received) == ({}, 0, [])


def edited(stack, old, new):
    text = stack.file.read_text()
    assert old in text
    return load_fleet(stack.file, text.replace(old, new, 1).encode())


@pytest.mark.parametrize(("applied", "written"), [(PAST, FUTURE), (FUTURE, PAST)])
def test_an_edit_that_was_not_applied_counts_for_nothing(expired, applied, written):
    stack = expired("prod/arm")
    stack.ends["prod/arm"] = applied
    stack.fleet = edited(stack, "nodes: 1, disk_gib", f"nodes: 3, expires: '{written}', disk_gib")
    assert stack.expire() == (released("prod/arm") if applied == PAST else {})
    assert len(stack.nodes().get("prod/arm", ())) == (applied == FUTURE)


def test_a_pool_goes_by_todays_name(expired):
    stack = expired("prod/arm")
    stack.fleet = edited(stack, "arm: {", "small: {renamed_from: arm, ")
    assert stack.expire() == released("prod/small")
    assert "prod/arm" not in stack.nodes()


def test_a_time_that_is_put_off_before_the_lock_is_had_releases_nothing(expired):
    stack = expired("prod/arm")
    stack.before_lock = lambda: stack.ends.update({"prod/arm": FUTURE})
    assert (stack.expire(), stack.locks, stack.writes()) == ({}, 1, [])


def test_nothing_is_sent_without_the_lock(expired):
    def refuse():
        raise DeployError("The stack is locked by another update.")

    stack = expired("prod/arm")
    stack.before_lock = refuse
    assert stack.expire() == {"prod/arm": "failed"}
    assert stack.why["prod/arm"] == "The stack is locked by another update."
    stack.held = False
    assert (stack.expire(), stack.writes()) == ({"prod/arm": "failed"}, [])


@pytest.mark.parametrize(
    ("name", "mark", "word"),
    [
        ("train/h200", "protect", "protected"),
        ("lab/shared", "protect", "protected"),
        ("tpu_requests/pair", "retainOnDelete", "retained"),
    ],
)
def test_what_the_state_keeps_is_not_released(expired, name, mark, word):
    stack = expired(name)
    stack.record_of(name)[mark] = True
    assert (stack.expire(), stack.locks, stack.writes()) == ({name: "skipped"}, 0, [])
    assert word in stack.why[name]


def test_a_pool_that_a_killed_up_did_not_record_is_a_failure(expired):
    stack = expired("prod/arm")
    stack.deployment["resources"].remove(made := stack.record_of("prod/arm"))
    begun = {key: value for key, value in made.items() if key not in ("id", "outputs")}
    stack.deployment["pending_operations"] = [{"type": "creating", "resource": begun}]
    assert stack.expire() == {"prod/arm": "failed"}


@pytest.mark.parametrize(
    ("word", "failing", "other"),
    [
        ("DescribeNodegroup", "prod/arm", "hpc/trainium"),
        ("UpdateCluster", "hpc/trainium", "prod/arm"),
        ("GET /kubernetes", "train/burst", "train/h200"),
        ("instanceGroupManagers", "lab/shared", "tpu_requests/pair"),
        ("v4-1:setAutoscaling", "pods/v4", "lab/shared"),
        ("GET /v2/", "tpu_requests/pair", "lab/shared"),
    ],
)
def test_a_read_or_a_write_that_fails_spoils_only_its_own_row(expired, word, failing, other):
    stack = expired(failing, other)
    stack.deny(word)
    assert stack.expire() == {failing: "failed", other: "released"}
    stack.answer = lambda _: None
    assert stack.expire() == released(failing)


@pytest.mark.long
@pytest.mark.parametrize("name", ["train/burst", "lab/notebooks", "tpu_requests/pair"])
def test_a_run_that_stops_at_any_call_is_finished_by_the_next(expired, monkeypatch, name):
    """To the cloud, a run whose later calls all fail is one that was killed."""
    monkeypatch.setenv("ACCELFLEET_READ_ONLY", "true")
    refusal = Reply(403, "{}")
    for fuse in itertools.count():
        stack = expired(name)
        if name == "train/burst":
            faults.inject(stack.store, "drift", f"{name}=2")
        stack.answer = lambda _, stack=stack, fuse=fuse: len(stack.received) > fuse and refusal
        if stack.expire() == released(name):
            break
        stack.answer = lambda _: None
        assert stack.expire() in ({}, released(name))
        assert (name in stack.nodes(), stack.expire()) == (False, {})
    assert fuse > 3


SECTION = permitted.PAGE.partition("## Expire and heal")[2].partition("\n## ")[0]
_GOOGLE = {
    r"GET /v1/.*/nodePools/[^/]+": "container.clusters.get",
    r"(POST|DELETE) /v1/.*/nodePools/[^/]+": "container.clusters.update",
    r"GET /v1/.*/operations/[^/]+": "container.operations.get",
    r"GET /compute/.*/instanceGroupManagers/[^/]+": "compute.instanceGroupManagers.get",
    r"GET /v2/.*/queuedResources/[^/]+": "tpu.nodes.get",
    r"DELETE /v2/.*/queuedResources/[^/]+": "tpu.nodes.delete",
    r"POST /v2/.*/queuedResources": "tpu.nodes.create",
    r"GET /v2/.*/operations/[^/]+": "tpu.operations.get",
}


def test_on_aws_it_needs_all_of_the_least_policy_and_no_more(expired, monkeypatch):
    monkeypatch.setenv("ACCELFLEET_READ_ONLY", "true")
    stack = expired(*ON_AWS, "prod/b300")
    faults.inject(stack.store, "vanish", "prod/b300")
    assert stack.expire() == released(*ON_AWS)
    policy = json.loads(re.search(r"```json\n(.*?)```", SECTION, re.S)[1])
    allowed = {action for one in policy["Statement"] for action in one["Action"]}
    asked_of_the_caller = {"iam:PassRole", "sagemaker:BatchDeleteClusterNodes"}
    assert {
        line_of(one) for one in stack.received if one.aws_scope
    } == allowed - asked_of_the_caller
    in_kubernetes = {line_of(one) for one in stack.received if not one.aws_scope}
    assert {re.sub(r" .*/v1/(\w+).*", r" \1", line) for line in in_kubernetes} == {
        *("GET nodepools", "PATCH nodepools", "GET hyperpodnodeclasses")
    }


def test_on_google_cloud_it_and_heal_need_all_of_the_least_role_and_no_more(expired, monkeypatch):
    monkeypatch.setenv("ACCELFLEET_READ_ONLY", "true")
    stack = expired(*(names := [name for name in ON_GOOGLE if name != "tpu_requests/pair"]))
    faults.inject(stack.store, "preempt", "pair")
    assert stack.expire() == released(*names)
    assert "asked" in [one.action for one in healing.heal(stack.state, stack.lock)]
    needed = {
        next((name for calls, name in _GOOGLE.items() if re.fullmatch(calls, line)), line)
        for line in map(line_of, stack.received)
    }
    listed = re.search(r"--permissions ([^`]*)", SECTION)[1]
    assert needed == set(re.findall(r"[\w.]+", listed))


def test_a_reader_takes_on_no_role_in_kubernetes(monkeypatch):
    aws = load_fleet(RELEASED / "aws-full.yaml").aws

    def signs_in_with():
        return json.dumps(Clouds(aws, None).eks_api({}, {"name": "c"})._kubeconfig)

    assert aws.role_arn in signs_in_with()
    monkeypatch.setenv("ACCELFLEET_READ_ONLY", "true")
    assert aws.role_arn not in signs_in_with()
