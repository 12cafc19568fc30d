"""A burn-in from start to end: on the real Kubernetes and Kueue, and in the sandbox."""

import json
import subprocess
import sys
from unittest import mock

import pytest

from accelfleet.clouds.kubernetes import URL, Kubernetes
from accelfleet.config.file.loader import load_fleet, parse_fleet
from accelfleet.deploy import BadRequest, DeployError, burn_in_jobs
from accelfleet.deploy.burn_in import Session, Trying
from accelfleet.deploy.burn_in_jobs import JOB_LABEL, RUN_LABEL, Launcher
from accelfleet.deploy.nodes import AT_WORK
from accelfleet.dynamic_providers import local_engines
from accelfleet.jobs.burn_in.subject import Subject
from accelfleet.jobs.manifest import manifests
from accelfleet.plan.nodes import Node, jobs_by_node
from accelfleet.sandbox import faults, record
from accelfleet.sandbox.kubernetes.api import CORDONS
from accelfleet.sandbox.session import open_store
from support.burning import MARKED, Hardware, fleet_data, log_of, verdicts
from support.in_process import opener
from support.kube import eventually
from support.owners import Eks, Gke
from support.queueing import KUEUE, Queue
from support.tools import SLOW, STACKS

CLASSES = ("scheduling.k8s.io/v1", "PriorityClass")
OURS = [("batch/v1", "Job"), ("v1", "Pod"), ("v1", "Service")]


@pytest.fixture
def queue(managers, monkeypatch):
    monkeypatch.delenv(URL, raising=False)
    monkeypatch.setattr(burn_in_jobs, "POLL", 0.4)
    with Queue(managers) as made:
        made.namespaces.add("burn-in")
        managers.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "burn-in"}})
        yield made


class Cluster(Kubernetes):
    """With no kubelet, the test ends each pod that has a node, and writes its log."""

    def __init__(self, kube, hardware):
        super().__init__(json.loads(kube.kubeconfig.read_text()))
        self.kube, self.hardware, self.seen = kube, hardware, {}
        self.interrupt = False

    def listed(self, api_version, plural, **options):
        self.reap()
        found = super().listed(api_version, plural, **options)
        if plural == "pods" and RUN_LABEL in (options.get("labels") or {}):
            if self.interrupt and found:
                raise KeyboardInterrupt
            for pod in found:
                if pod["spec"].get("nodeName") and pod["status"]["phase"] == "Pending":
                    self.seen[pod["metadata"]["name"]] = pod
                    path = (
                        f"{self.kube.path('v1', 'Pod', 'burn-in')}/{pod['metadata']['name']}/status"
                    )
                    self.kube.patch(path, {"status": {"phase": "Succeeded"}})
        return found

    def reap(self):
        """Let go of the pods that have been told to stop."""
        path = self.kube.path("v1", "Pod", "burn-in")
        for pod in self.kube.items("v1", "Pod", "burn-in"):
            if "deletionTimestamp" in pod["metadata"]:
                self.kube.request(
                    "DELETE", f"{path}/{pod['metadata']['name']}?gracePeriodSeconds=0"
                )

    def log(self, pod, container):
        job, node = pod["metadata"]["labels"][JOB_LABEL], pod["spec"]["nodeName"]
        same = [one for one in self.seen.values() if one["metadata"]["labels"][JOB_LABEL] == job]
        (peer,) = {one["spec"]["nodeName"] for one in same} - {node}
        return log_of([*self.hardware.alone(job, node), *self.hardware.pair(job, node, peer)])

    def nodes(self):
        jobs = jobs_by_node(self.listed("v1", "pods", fields=AT_WORK))
        well = {"pool": "c/p", "status": "Running", "healthy": True}
        names = [one["metadata"]["name"] for one in self.listed("v1", "nodes")]
        return [Node(id=name, name=name, jobs=jobs.get(name, []), **well) for name in names]


def test_it_takes_idle_nodes_stops_no_job_and_leaves_nothing(queue):
    kube = queue.kube
    fleet = parse_fleet(fleet_data(MARKED, 7, teams={"red": {}}))
    queue.deploy(fleet)
    queue.add_nodes("p", 7)
    kube.patch(f"{kube.path('v1', 'Node')}/p-5", {"spec": {"unschedulable": True}})
    seven = {"status": {"allocatable": {"nvidia.com/gpu": "7"}}}
    kube.patch(f"{kube.path('v1', 'Node')}/p-6/status", seven)
    queue.send("theirs", "red", "p", nodes=1)
    busy = queue.placed("red", "theirs")[0]["spec"]["nodeName"]
    before = queue.admission("red", "theirs")
    slow = min({"p-0", "p-1"} - {busy})
    subject = Subject.of(fleet, "c/p")
    api = Cluster(kube, Hardware(subject, 0, {slow: ("all_reduce_pair", 0.3)}))

    def burn(run, namespace="burn-in", emit=print):
        launcher = Launcher(api, subject.label, run)
        return Session(subject, launcher, api.nodes, Trying(namespace=namespace), emit).run()

    def intrude(event):
        """As each round starts, when the first run has no pod on any node."""
        for namespace in ("burn-in", "default") if event.kind == "info" else ():
            with pytest.raises(DeployError, match="Another burn-in is testing this pool"):
                burn("second", namespace)

    def cleared():
        api.reap()
        return not any(kube.items(*kind, "burn-in") for kind in OURS)

    with pytest.raises(BadRequest, match="Kueue queues the jobs"):
        burn("queued", "team-red")
    killed = Launcher(api, subject.label, "killed")
    left = subject.job("killed", 2, (), killed.tags("killed"), namespace="burn-in")
    killed.hold(left)
    killed._start(left)
    eventually(lambda: len(kube.items("v1", "Pod", "burn-in")) == 2)
    with pytest.raises(DeployError, match="kubectl delete job -n burn-in") as refusal:
        burn("early")
    assert len(kube.items("batch/v1", "Job", "burn-in")) == 2
    hold = str(refusal.value).split("`")[1].split()[-1]  # Its time passes, and the cluster ends it.
    jobs = kube.path("batch/v1", "Job", "burn-in")
    kube.patch(f"{jobs}/{hold}", {"spec": {"activeDeadlineSeconds": 1}})
    eventually(lambda: len(kube.items("batch/v1", "Job", "burn-in")) == 1)
    signing = "from accelfleet.dynamic_providers.local_engines import *; print(signature(), end='')"
    ended = subprocess.check_output([sys.executable, "-P", "-c", signing], text=True)
    with mock.patch.object(local_engines, "signature", return_value=ended):
        killed.hold(left)  # The next run on the same machine need not wait for this one.
    kube.apply(
        {"apiVersion": CLASSES[0], "kind": CLASSES[1], "metadata": {"name": "low"}, "value": -5}
    )
    try:
        made = burn("whole", emit=intrude)
        assert verdicts(made) == {f"p-{n}": "pass" for n in range(5)} | {
            busy: "untested",
            slow: "fail",
            "p-5": "untested",
            "p-6": "fail",
        }
        assert made.rounds == 2
        assert {pod["spec"]["preemptionPolicy"] for pod in api.seen.values()} == {"Never"}
        eventually(cleared)
        api.interrupt = True
        with pytest.raises(KeyboardInterrupt):
            burn("stopped")
        eventually(cleared)
        assert not kube.items(*CLASSES, labelSelector=RUN_LABEL)
    finally:
        api.delete(CLASSES[0], "priorityclasses", "low")
    assert queue.admission("red", "theirs") == before
    assert not kube.items(KUEUE, "Workload", "burn-in")
    assert not kube.items("batch/v1", "Job", "default")


def test_printed_jobs_are_admitted_in_a_teams_queue_and_outside_it(queue):
    fleet = load_fleet(STACKS / "research.yaml")
    queue.deploy(fleet, "jax")
    queue.add_nodes("v6e", 8)
    queue.add_nodes("l4", 2)
    (job,) = Subject.of(fleet, "jax/l4").printed(["l4-0", "l4-1"], team="vision")
    for item in manifests(job):
        queue.kube.create(item, groups="accelfleet:team:vision")
    eventually(lambda: queue.state("vision", job.name) == "Admitted")
    queue.placed("vision", job.name, 2)
    nodes = [f"v6e-{n}" for n in range(8)]
    for job in Subject.of(fleet, "jax/v6e").printed(nodes, namespace="burn-in"):
        queue.kube.create(*manifests(job))

    def placed():
        return {pod["spec"].get("nodeName") for pod in queue.kube.items("v1", "Pod", "burn-in")}

    eventually(lambda: placed() == set(nodes))


def test_in_the_sandbox_a_slow_node_is_named_and_its_replacement_passes(rehearsal, deployed):
    rehearsal.start_from(deployed("research"))
    nodes = rehearsal.json("nodes")
    h100 = [one["id"] for one in nodes if one["pool"] == "train/h100"]
    tpus = [one["id"] for one in nodes if one["pool"] == "jax/v6e"]
    for fault, id_ in [("slow-network", h100[1]), ("busy", h100[3]), ("slow-gpu", tpus[0])]:
        rehearsal.accelfleet("sandbox", "inject", fault, id_)
    shown = rehearsal.cli("burn-in", "train/h100", status=5).stdout
    assert "2 passed, 1 failed, 1 untested" in shown
    assert "made up" in shown
    (fix,) = [line.split()[1:] for line in shown.splitlines() if "node replace" in line]
    assert h100[1] in fix
    made = rehearsal.json("burn-in", "jax/v6e", status=5)
    (slow,) = [one for one in made["nodes"] if one["verdict"] != "pass"]
    assert (slow["id"], slow["verdict"]) == (tpus[0], "fail")
    assert next(one["slice"] for one in nodes if one["id"] == tpus[0]) in slow["fix"]
    rehearsal.accelfleet(*fix, "--yes")
    (new,) = {one["id"] for one in rehearsal.json("nodes", "train/h100")} - set(h100)
    made = rehearsal.json("burn-in", "train/h100", "--node", new)
    assert [one["id"] for one in made["nodes"]] == [new]
    assert "accelfleet.io/burn-in" not in (rehearsal.directory / "cloud.json").read_text()


@SLOW
@pytest.mark.engine
@pytest.mark.parametrize(
    ("tool", "pool", "called"), [(Eks, "eks/l4-dev", "L4_dev"), (Gke, "main/l4", "l4")]
)
def test_a_pool_that_another_tool_owns_is_tested_and_not_written_to(cloud, tool, pool, called):
    owner, file, store = tool(), cloud.parent / "fleet.yaml", open_store(cloud)
    owner.make()
    owner.resize(called, 3)
    file.write_text(json.dumps(owner.imported()))
    with opener(cloud)(file, create=True) as stack:
        stack.apply(stack.plan())
        slow = stack.nodes(pool)[0].id
        faults.inject(store, "slow-gpu", slow)
        before = record.holdings(store)
        made = stack.burn_in(pool)
    (failed,) = [one for one in made.nodes if one.verdict != "pass"]
    assert failed.fix == f"Replace {slow} with the tool that owns {pool}."
    assert record.holdings(store) == before
    with store.open() as now:
        assert not now.objects(CORDONS)
