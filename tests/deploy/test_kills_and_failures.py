"""Kills, failures, drift and preemption, through the CLI and the real engine."""

import json
import os
import signal
import subprocess
import time
from contextlib import contextmanager, suppress

import psutil
import pytest

from accelfleet.sandbox import record
from accelfleet.sandbox.aws.resources import NODE_GROUPS
from accelfleet.sandbox.faults import inject
from accelfleet.sandbox.store import Store
from support import payloads
from support.rehearsal import Deployed

DYNAMIC = "pulumi-python:dynamic/accelfleet:"
GCP = {"project": "acme-ml-prod", "zone": "us-east5-a"}
SLURM = {
    "kind": "hyperpod-slurm",
    "pools": {
        "head": {"machine": "ml.m5.4xlarge", "nodes": 1, "role": "controller"},
        "h100": {"machine": "ml.p5.48xlarge", "nodes": 2},
    },
}
HPC = {"name": "lab", "aws": {"region": "us-west-2"}, "clusters": {"hpc": SLURM}}


def tpu_fleet(**fields):
    return {"name": "lab", "gcp": GCP, "tpu_requests": {"sweep": {"tpu": "v5p-32", **fields}}}


def store(rehearsal):
    return Store(rehearsal.directory, 0.01)


def objects(rehearsal, kind):
    with store(rehearsal).open() as cloud:
        return list(cloud.objects(kind).values())


def until(condition):
    deadline = time.monotonic() + 240
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@contextmanager
def running_up(rehearsal, *flags):
    """An `up` in a process group of its own, as a shell would start it."""
    log = rehearsal.folder / "up.log"
    with log.open("w") as file:
        process = subprocess.Popen(
            rehearsal.argv("up", rehearsal.file, "--sandbox", "--yes", *flags),
            cwd=rehearsal.folder,
            env=rehearsal.env,
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            start_new_session=True,
        )
    try:
        yield process, log
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def kill(process, log):
    """kill -9 the command and its engine. What the engine started must then end by itself."""
    assert process.poll() is None, log.read_text()
    family = psutil.Process(process.pid).children(recursive=True)
    ours = [child for child in family if child.name().startswith("python")]
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()

    def gone(child):
        with suppress(psutil.NoSuchProcess):
            return child.status() == psutil.STATUS_ZOMBIE
        return True

    try:
        assert ours
        until(lambda: all(map(gone, ours)))
    finally:
        for child in family:
            with suppress(psutil.NoSuchProcess):
                child.kill()


def test_after_a_kill_inside_create_status_shows_the_stray_and_destroy_removes_it(rehearsal):
    rehearsal.write(HPC)
    inject(store(rehearsal), "hang-create", "hpc")
    with running_up(rehearsal) as (process, log):
        until(lambda: objects(rehearsal, "cluster") or process.poll() is not None)
        kill(process, log)
    (cluster,) = objects(rehearsal, "cluster")
    assert [stray["id"] for stray in rehearsal.json("status")["strays"]] == [cluster["arn"]]
    result = rehearsal.cli("destroy", "--yes")
    assert "Cleared the lock" in result.stderr
    assert not objects(rehearsal, "cluster")


def test_pools_of_eks_and_gke_that_a_kill_left_outside_the_state_are_recorded(rehearsal):
    clusters = {
        "serve": {"kind": "eks", "pools": {"a10g": {"machine": "g5.xlarge", "nodes": 1}}},
        "jax": {"kind": "gke", "pools": {"l4": {"gpu": "l4"}}},
    }
    rehearsal.write(HPC | {"gcp": GCP | {"zone": "us-central1-a"}, "clusters": clusters})
    for pool in ("serve/a10g", "jax/l4"):
        inject(store(rehearsal), "hang-provider", pool)

    def both_hang():
        with store(rehearsal).open() as cloud:
            return not cloud.data["faults"]

    with running_up(rehearsal) as (process, log):
        until(lambda: both_hang() or process.poll() is not None)
        kill(process, log)
    with store(rehearsal).open() as cloud:
        group = cloud.objects(NODE_GROUPS)["lab-serve:lab-serve-a10g"]
        group["status"] = "CREATING"
    with running_up(rehearsal) as (process, log):
        until(lambda: "which is CREATING" in log.read_text() or process.poll() is not None)
        with store(rehearsal).open() as cloud:
            cloud.objects(NODE_GROUPS)["lab-serve:lab-serve-a10g"]["status"] = "ACTIVE"
        assert process.wait(300) == 0, log.read_text()
    for pool in ("aws:eks:NodeGroup lab-serve.a10g", "gcp:container:NodePool lab-jax/l4"):
        assert f"Recorded {pool}" in log.read_text()
        assert log.read_text().count(pool) == 1 + ("a10g" in pool), log.read_text()
    assert not any(r.get("initErrors") for r in Deployed.of(rehearsal.export()).resources)


def test_up_converges_after_a_kill_inside_create_a_kill_in_a_wait_and_ctrl_c(rehearsal):
    rehearsal.write(tpu_fleet(wait=True))
    for fault in ("hang-create", "long-queue"):
        inject(store(rehearsal), fault, "sweep")
    with running_up(rehearsal) as (process, log):
        until(lambda: objects(rehearsal, "queued-resource") or process.poll() is not None)
        kill(process, log)
    (first,) = objects(rehearsal, "queued-resource")

    def waiting(process, log):
        assert process.poll() is None, log.read_text()
        return "lab-sweep: WAITING_FOR_RESOURCES" in log.read_text()

    with running_up(rehearsal) as (process, log):
        until(lambda: waiting(process, log))
        assert "Recorded accelfleet:QueuedResource" in log.read_text()
        (engine,) = (p for p in psutil.Process(process.pid).children() if p.name() == "pulumi")
        refused = rehearsal.cli("destroy", "--yes", status=1)
        assert f"(pid {engine.pid})" in refused.stderr
        assert "pulumi cancel" in refused.stderr
        kill(process, log)
    with running_up(rehearsal) as (process, log):
        until(lambda: waiting(process, log))
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(60) == 1
        assert "Cleared the lock" in log.read_text()
        assert "Traceback" not in log.read_text()
    inject(store(rehearsal), "clear", "sweep")
    assert "Cleared the lock" not in rehearsal.cli("up", "--yes").stderr
    (last,) = objects(rehearsal, "queued-resource")
    assert (last["created"], last["state"]["state"]) == (first["created"], "ACTIVE")


def test_one_interrupt_from_a_terminal_or_from_kill_lets_a_call_under_way_finish(rehearsal):
    requests = {"a": {"tpu": "v5p-8"}, "b": {"tpu": "v5p-8"}}
    rehearsal.write(tpu_fleet() | {"tpu_requests": requests})
    rehearsal.cli("up", "--yes")
    rehearsal.env["ACCELFLEET_SANDBOX_DELAY"] = "3"
    for name, send in (("a", os.killpg), ("b", os.kill)):
        del requests[name]
        rehearsal.write(tpu_fleet() | {"tpu_requests": requests})
        with running_up(rehearsal, "--allow-loss", f"tpu_requests/{name}") as (process, log):
            until(lambda name=name: f"lab-{name}: deleting" in log.read_text())
            send(process.pid, signal.SIGINT)
            assert process.wait(60) == 1
            assert "Stopped." in log.read_text()
        assert len(objects(rehearsal, "queued-resource")) == len(requests)
        assert not rehearsal.export()["deployment"].get("pending_operations")


def test_a_failed_create_is_one_line_is_replaced_unasked_and_is_destroyed(rehearsal):
    rehearsal.write(HPC)
    arns = set()
    for _ in range(2):
        inject(store(rehearsal), "fail-create", "hpc")
        result = rehearsal.cli("up", "--yes", status=1)
        assert "Traceback" not in result.stdout + result.stderr
        assert result.stderr.splitlines()[-1].startswith(
            "HyperPod cluster lab-hpc: it is Failed (Lifecycle scripts did not run"
        )
        (cluster,) = objects(rehearsal, "cluster")
        arns.add(cluster["arn"])
    assert len(arns) == 2
    rehearsal.cli("destroy", "--yes")
    assert not objects(rehearsal, "cluster")


@pytest.fixture
def research(deployed, rehearsal):
    rehearsal.start_from(deployed("research"))
    return rehearsal


def test_drift_and_preemption_are_seen_and_mended_without_consent(research):
    before = objects(research, "queued-resource")[0]["created"]
    research.accelfleet("sandbox", "inject", "preempt", "sweep")
    for fault, name in [("drift", "train"), ("drift", "priorities"), ("vanish", "vision")]:
        inject(store(research), fault, name)

    status = research.json("status")
    assert status["tpu_requests"]["sweep"].items() >= {"state": "SUSPENDED", "chips": 16}.items()
    assert status["pools"]["train/h100"]["current_count"] == 3
    assert status["pools"]["jax/v6e"]["target_count"] == 8
    assert status["quotas"]["train/h100"] == {"slots": 32, "teams": {"language": 24, "vision": 8}}
    assert (status["strays"], status["notes"]) == ([], [])

    seen = research.cli("refresh", "--yes").stdout
    for line in ("HyperPodCluster research-train has", "-policy has", "-quota-vision is gone"):
        assert line in seen
    research.cli("up", "--yes")
    research.cli("preview", "--expect-no-changes")
    assert objects(research, "cluster")[0]["counts"]["h100"] == 4
    assert [one["status"] for one in objects(research, "compute-quota")].count("Created") == 2
    (request,) = objects(research, "queued-resource")
    assert (request["created"] != before, request["state"]["state"]) == (True, "ACTIVE")


def test_roles_policies_and_network_outlive_the_cluster_and_state_holds_no_credential(deployed):
    stack: Deployed = deployed("research")
    by_urn = {resource["urn"]: resource for resource in stack.resources}
    (cluster,) = stack.of_type(DYNAMIC + "HyperPodCluster")
    needed, queue = set(), [cluster["urn"]]
    while queue:
        new = set(by_urn[queue.pop()].get("dependencies", [])) - needed
        needed |= new
        queue += new
    role = cluster["inputs"]["InstanceGroups"][0]["ExecutionRole"]
    (execution,) = [r for r in stack.of_type("aws:iam/role:Role") if r["outputs"]["arn"] == role]
    policies = [
        resource
        for resource in stack.resources
        if resource["type"].startswith("aws:iam/")
        and execution["urn"] in resource.get("dependencies", [])
    ]
    network = [r for r in stack.resources if r["type"].startswith(("aws:ec2/", "aws:vpc/"))]
    assert policies and network
    assert {resource["urn"] for resource in (execution, *policies, *network)} - needed == set()
    for resource in stack.resources:
        if resource["type"].startswith(DYNAMIC) and not resource["type"].endswith(":Ledger"):
            assert set(resource["inputs"]["access"]) in ({"region"}, {"project"})
            assert "127.0.0.1" not in json.dumps(resource["outputs"])


PROGRAM = """
import json, pulumi
from accelfleet.dynamic_providers.access import AwsAccess, GcpAccess
from accelfleet.dynamic_providers.compute_quota import ComputeQuota
from accelfleet.dynamic_providers.hyperpod_cluster import HyperPodCluster
from accelfleet.dynamic_providers.queued_resource import QueuedResource

wanted, aws = json.load(open("requests.json")), AwsAccess("us-west-2")
train = HyperPodCluster("train", wanted["cluster"], access=aws)
ComputeQuota("vision", wanted["quota"] | {"ClusterArn": train.ready_id}, access=aws)
node = wanted["tpu"]["queuedResource"]["tpu"]["nodeSpec"][0]["node"]
node["metadata"] = {"token": pulumi.Output.secret("hush-hush")}
sweep = QueuedResource("sweep", wanted["tpu"], access=GcpAccess("acme"))
pulumi.export("sweep", sweep.ready)
"""


def test_under_plain_pulumi_edits_spare_dependents_and_a_replacement_deletes_them_first(rehearsal):
    (rehearsal.folder / "Pulumi.yaml").write_text("name: own\nruntime: python\n")
    (rehearsal.folder / "__main__.py").write_text(PROGRAM)

    def up(request, fails=False):
        requests = {"cluster": request, "quota": payloads.quota(None), "tpu": payloads.queued()}
        (rehearsal.folder / "requests.json").write_text(json.dumps(requests))
        result = rehearsal.run("pulumi", "up", "--yes", "--skip-preview", status=None)
        # The status of a failure differs from one engine to the next.
        assert bool(result.returncode) == fails, result.stdout + result.stderr
        assert "Traceback" not in result.stdout + result.stderr
        assert "hush-hush" not in result.stdout + result.stderr
        return result.stdout

    rehearsal.run("pulumi", "stack", "init", "dev")
    up(payloads.cluster())
    assert "hush-hush" not in rehearsal.run("pulumi", "stack", "export").stdout
    forbidden = payloads.cluster(payloads.group("h100", machine="ml.p5e.48xlarge"))
    assert "Add a pool under a new name" in up(forbidden, fails=True)
    inject(store(rehearsal), "rollback-update", "train")
    assert "InService (Lifecycle scripts" in up(
        payloads.cluster(payloads.group("h100", 3)), fails=True
    )
    assert len(objects(rehearsal, "compute-quota")) == 1
    up(payloads.cluster(VpcConfig={"SecurityGroupIds": ["sg-2"], "Subnets": ["subnet-3"]}))
    (cluster,) = objects(rehearsal, "cluster")
    old, new = objects(rehearsal, "compute-quota")
    assert (old["status"], new["spec"]["ClusterArn"]) == ("Deleted", cluster["arn"])
    assert old["modified"] < cluster["created"]


def test_a_kill_while_the_engine_writes_to_a_folder_leaves_a_stack_that_opens(rehearsal):
    rehearsal.write({"name": "ml", "gcp": GCP, "tpu_requests": {"t": {"tpu": "v5p-8"}}})
    rehearsal.cli("up", "--yes")
    beside = list((rehearsal.directory / "backend").rglob("*.attrs"))
    assert "ml.json.attrs" in {file.name for file in beside}
    for file in beside:
        file.write_text("")
    store = Store(rehearsal.directory, 0)
    assert record.holdings(store)
    rehearsal.cli("destroy", "--yes")
    assert not record.holdings(store)
