"""Kueue admits each printed job, and kube-scheduler puts its pods on the pool's nodes."""

import copy
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
import yaml

from accelfleet.catalog import ec2
from accelfleet.catalog.nodes import EFA
from accelfleet.components.kubernetes.kueue import TEAM_LABEL
from accelfleet.config.file.loader import load_fleet, parse_fleet
from accelfleet.config.teams import FIT_ANNOTATION
from accelfleet.jobs.job import plan
from accelfleet.jobs.options import JobError, Wish
from accelfleet.jobs.queues.objects import amounts
from support.kube import Refused, eventually
from support.queueing import KUEUE, PROVISIONING, Queue
from support.sharing import objects_of, team_queues
from support.tools import EXAMPLES, STACKS

CLUSTERS = [
    (example, name)
    for example in EXAMPLES
    for name, cluster in yaml.safe_load((STACKS / f"{example}.yaml").read_text())[
        "clusters"
    ].items()
    if cluster["kind"] in ("eks", "gke")
]


@pytest.fixture
def queue(managers):
    with Queue(managers) as made:
        yield made


def largest_job(fleet, key, pool):
    """Two nodes or slices if any team may have them, else one."""
    for count in (2, 1):
        for team in fleet.teams:
            size = {"slices" if pool.slices else "nodes": count}
            try:
                return team, size, plan(fleet, Wish(key, team=team, **size)).pods
            except JobError:
                continue
    raise AssertionError(f"no team can run a job on {key}")


def run_on_every_pool(queue):
    """A pool that scales from zero gets its nodes only after Kueue has admitted the job."""
    fleet, cluster = queue.fleet, queue.cluster
    pools = {name: pool for name, pool in fleet.pools()[cluster].items() if name != "system"}
    jobs = {name: largest_job(fleet, f"{cluster}/{name}", pools[name]) for name in pools}
    for name, (team, size, pods) in jobs.items():
        if pools[name].nodes.min:
            queue.add_nodes(name, pods)
        queue.send(name, team, name, **size)
    for name, (team, _, pods) in jobs.items():
        if pools[name].capacity == "queued":
            namespace = queue.teams[team].namespace
            (request,) = eventually(lambda ns=namespace: queue.kube.items(*PROVISIONING, ns))
            assert queue.state(team, name) == "QuotaReserved"
            queue.provision(request)
        eventually(lambda team=team, name=name: queue.state(team, name) == "Admitted")
        if not pools[name].nodes.min:
            queue.add_nodes(name, pods)
    for name, (team, _, pods) in jobs.items():
        nodes = {pod["spec"]["nodeName"] for pod in queue.placed(team, name, pods)}
        assert nodes == {f"{name}-{index}" for index in range(pods)}


@pytest.mark.parametrize(("example", "cluster"), CLUSTERS)
def test_a_job_is_admitted_and_placed_on_every_pool_of_an_example(queue, example, cluster):
    fleet = load_fleet(STACKS / f"{example}.yaml")
    queue.deploy(fleet, cluster)
    run_on_every_pool(queue)

    before, fitted = fleet.sharing(cluster), fleet.model_copy(update={"fit_nodes": True})
    pools = fleet.pools()[cluster]
    if fitted.sharing(cluster).fitted(pools) != before.fitted(pools):
        queue.end_jobs()
        queue.deploy(fitted, cluster)
        run_on_every_pool(queue)


def aws(kind, pools, **more):
    return parse_fleet(
        {
            "name": "lab",
            "aws": {"region": "us-west-2"},
            "clusters": {"c": {"kind": kind, "pools": pools}},
            "teams": {"red": {}},
            **more,
        }
    )


A100 = {"machine": "p4d.24xlarge", "nodes": 2}
HOUR = timedelta(hours=1)
BURST = {"machine": "g6.xlarge", "nodes": {"min": 0, "max": 2}}


def on_node(index):
    def edit(manifest):
        selector = manifest["spec"]["template"]["spec"]["nodeSelector"]
        selector["kubernetes.io/hostname"] = f"a100-{index}"

    return edit


@pytest.mark.parametrize(
    ("pools", "keys", "verdict"),
    [
        ({"a100": A100}, {}, "Waiting"),
        ({"a100": A100, "burst": BURST}, {"fit_nodes": True}, "Waiting"),
        ({"a100": A100}, {"fit_nodes": False}, "Admitted"),
    ],
    ids=["fixed pools alone", "beside a pool at zero", "turned off"],
)
def test_a_job_that_fits_no_node_takes_no_quota(queue, pools, keys, verdict):
    queue.deploy(aws("eks", pools, **keys))
    queue.add_nodes("a100", 2)
    for index in range(2):
        queue.send(f"small{index}", "red", "a100", on_node(index))
        queue.placed("red", f"small{index}")
    assert queue.submit("whole", "red", "a100", nodes=1) == verdict
    if "burst" in pools:
        assert queue.submit("burst", "red", "burst") == "Admitted"
    if verdict == "Waiting":
        # 10 GPUs are in use, which the whole node's 8 would have left no quota for.
        for index in range(2):
            assert queue.submit(f"half{index}", "red", "a100", gpus=4) == "Admitted"
        for name in ("small0", "small1", "half0", "half1"):
            path = f"{queue.kube.path('batch/v1', 'Job', 'team-red')}/{name}"
            assert queue.kube.request("DELETE", path, {"propagationPolicy": "Background"}).ok
        queue.kube.clear("v1", "Pod", "team-red")
        queue.placed("red", "whole")


@pytest.mark.parametrize(("fit_nodes", "verdict"), [(None, "Admitted"), (True, "Waiting")])
def test_only_the_key_makes_a_job_need_an_annotation(queue, fit_nodes, verdict):
    def as_released(manifest):
        manifest["spec"]["template"]["metadata"]["annotations"].pop(FIT_ANNOTATION, None)

    queue.deploy(aws("eks", {"a100": A100, "burst": BURST}, fit_nodes=fit_nodes))
    queue.add_nodes("a100", 2)
    assert queue.submit("old", "red", "a100", as_released) == verdict


def test_a_guarantee_on_a_fitted_pool_is_taken_back_from_a_borrower(queue):
    team = {"quota": {"c/a100": 8}, "borrow": 100}
    queue.deploy(aws("eks", {"a100": A100}, teams={"red": team, "blue": team}))
    queue.add_nodes("a100", 2)
    queue.send("both", "blue", "a100", nodes=2)
    queue.placed("blue", "both", 2)
    queue.send("back", "red", "a100", nodes=1)
    eventually(lambda: queue.state("blue", "both") == "Preempted")
    queue.placed("red", "back", instead_of="blue")


def test_a_pool_with_more_taints_than_a_flavor_tolerates_still_runs_jobs(queue):
    queue.deploy(aws("eks", {"a100": A100 | {"taints": [f"key{n}" for n in range(9)]}}))
    run_on_every_pool(queue)


def test_a_running_job_outlives_every_move_of_its_pool(queue):
    """From the queues that 0.1.0 made, which `fit_nodes: false` still makes."""
    queue.deploy(aws("eks", {"a100": A100}, fit_nodes=False))
    queue.add_nodes("a100", 2)
    moves = [
        (A100, True),
        (A100 | {"taints": ["tier=gold:NoSchedule"]}, True),
        (A100 | {"nodes": {"min": 0, "max": 2}}, False),
        (A100, True),
    ]
    queue.send("job", "red", "a100")
    running = {"job": queue.placed("red", "job")[0]["metadata"]["uid"]}
    for index, (pool, fitted) in enumerate(moves):
        queue.deploy(aws("eks", {"a100": pool}))
        name = f"job{index}"
        queue.send(name, "red", "a100")
        running[name] = queue.placed("red", name)[0]["metadata"]["uid"]
        (assigned,) = queue.workload("red", name)["status"]["admission"]["podSetAssignments"]
        assert ("topologyAssignment" in assigned) == fitted
    for name, uid in running.items():
        assert "Evicted" not in queue.conditions("red", name)
        assert queue.placed("red", name)[0]["metadata"]["uid"] == uid

    def counted():
        (flavor,) = queue.kube.get(KUEUE, "ClusterQueue", "red")["status"]["flavorsUsage"]
        return next(each["total"] for each in flavor["resources"] if "gpu" in each["name"])

    # As docs/teams.md warns, only the two jobs that were admitted on the present flavor count.
    eventually(lambda: counted() == "2")


def test_jobset_restarts_every_pod_when_one_fails_and_the_first_is_the_master(queue):
    cluster = {"kind": "eks", "jobset": True, "pools": {"a100": A100}}
    queue.deploy(aws("eks", {}, clusters={"c": cluster}, fit_nodes=True))
    queue.add_nodes("a100", 2)
    queue.send("run", "red", "a100", nodes=2, restarts=1)
    first = sorted(queue.placed("red", "run", 2), key=lambda pod: pod["spec"]["hostname"])
    env = {each["name"]: each.get("value") for each in first[1]["spec"]["containers"][0]["env"]}
    assert env["PET_MASTER_ADDR"] == "{hostname}.{subdomain}".format(**first[0]["spec"])
    (service,) = queue.kube.items("v1", "Service", "team-red")
    assert service["metadata"]["name"] == first[0]["spec"]["subdomain"]

    pods = queue.kube.path("v1", "Pod", "team-red")

    def fail(pod):
        queue.kube.patch(
            f"{pods}/{pod['metadata']['name']}/status", {"status": {"phase": "Failed"}}
        )

    fail(first[1])
    survivor = f"{pods}/{first[0]['metadata']['name']}"
    eventually(
        lambda: "deletionTimestamp" in queue.kube.request("GET", survivor).json()["metadata"]
    )
    fail(first[0])  # As its kubelet would report it.
    queue.kube.request("DELETE", survivor, {"gracePeriodSeconds": 0})
    second = queue.placed("red", "run", 2)
    attempts = {pod["metadata"]["labels"]["jobset.sigs.k8s.io/restart-attempt"] for pod in second}
    assert attempts == {"1"}


@pytest.mark.parametrize(
    ("jobset", "options"),
    [(False, {}), (False, {"nodes": 2, "restarts": 1}), (True, {"nodes": 2, "restarts": 1})],
    ids=["one pod", "an indexed Job", "a JobSet"],
)
def test_a_disrupted_pod_is_not_counted_as_a_failure(queue, jobset, options):
    cluster = {"kind": "eks", "jobset": jobset, "pools": {"a100": A100}}
    queue.deploy(aws("eks", {}, clusters={"c": cluster}, fit_nodes=False))
    queue.add_nodes("a100", 2)
    queue.send("run", "red", "a100", **options)
    kube, count = queue.kube, options.get("nodes", 1)
    pods = kube.path("v1", "Pod", "team-red")

    def started_without(gone):
        """As their kubelets would, this ends the pods that are being deleted."""
        found = kube.items("v1", "Pod", "team-red")
        for pod in (pod for pod in found if "deletionTimestamp" in pod["metadata"]):
            path = f"{pods}/{pod['metadata']['name']}"
            with suppress(Refused):
                kube.patch(f"{path}/status", {"status": {"phase": "Failed"}})
            kube.request("DELETE", path, {"gracePeriodSeconds": 0})
        names = [pod["metadata"]["name"] for pod in found]
        ending = any("deletionTimestamp" in pod["metadata"] for pod in found)
        return len(names) == count and gone not in names and not ending

    for _ in range(options.get("restarts", 0) + 1):
        name = queue.placed("red", "run", count)[0]["metadata"]["name"]
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        assert kube.request("POST", f"{pods}/{name}/eviction", eviction).ok
        eventually(lambda name=name: started_without(name))
    assert "Finished" not in queue.conditions("red", "run")


@pytest.mark.parametrize(
    ("jobset", "restarts"), [(False, 0), (False, 1), (True, 1)], ids=["0", "1", "a JobSet"]
)
def test_only_a_failure_with_no_lost_peer_uses_up_a_restart(queue, jobset, restarts):
    cluster = {"kind": "eks", "jobset": jobset, "pools": {"a100": A100}}
    queue.deploy(aws("eks", {}, clusters={"c": cluster}, fit_nodes=False))
    queue.add_nodes("a100", 2)
    queue.send("run", "red", "a100", nodes=2, restarts=restarts)
    kube, failed = queue.kube, set()
    pods = kube.path("v1", "Pod", "team-red")
    (charged,) = eventually(
        lambda: queue.workload("red", "run").get("status", {}).get("admission")
    )["podSetAssignments"]
    whole = queue.fleet.pools()["c"]["a100"].slots.classes[-1].resources.requests
    assert amounts(charged["resourceUsage"]) == {key: 2 * n for key, n in amounts(whole).items()}

    def fail(program, sidecar):
        """As their kubelets would report the two pods. An hour ago, so that no backoff is left."""

        def ended(name, status):
            state = {"exitCode": status, "finishedAt": f"{datetime.now(UTC) - HOUR:%FT%TZ}"}
            return {"name": name, "image": "none", "imageID": "", "state": {"terminated": state}}

        report = {
            "phase": "Failed",
            "containerStatuses": [ended("main", program)],
            "initContainerStatuses": [ended("peers", sidecar), ended("wait-for-peers", 0)],
        }
        for pod in queue.placed("red", "run", 2):
            name = pod["metadata"]["name"]
            assert name not in failed
            failed.add(name)
            with suppress(Refused):  # A Job that has failed deletes its other pod.
                kube.patch(f"{pods}/{name}/status", {"status": report})
            kube.request("DELETE", f"{pods}/{name}", {"gracePeriodSeconds": 0})

    for _ in range(restarts + 1):
        fail(program=1, sidecar=75)
    for _ in range(restarts + 1):
        fail(program=75, sidecar=0)
    assert eventually(lambda: queue.conditions("red", "run").get("Finished"))["reason"] == "Failed"


def governed(fleet, topology):
    """Queues as task governance makes them: a flavor for each instance type, at its nominal size.

    The names are from AWS's guide. The flavors and their topology are from users' published logs.
    """

    def kueue(kind, name, spec, **metadata):
        return {
            "apiVersion": KUEUE,
            "kind": kind,
            "metadata": {"name": name} | metadata,
            "spec": spec,
        }

    pools = [pool for name, pool in fleet.pools()["c"].items() if name != "system"]
    covered = ["cpu", "memory", "nvidia.com/gpu", "aws.amazon.com/neurondevice", EFA]
    levels = {"levels": [{"nodeLabel": "kubernetes.io/hostname"}]}
    objects, flavors = [kueue("Topology", "hyperpod-default", levels)], []
    for pool in sorted(pools, key=lambda pool: pool.machine):
        machine, whole = ec2.lookup(pool.machine), pool.slots.classes[-1].resources.requests
        assert set(whole) <= set(covered)
        spec = {"nodeLabels": {"node.kubernetes.io/instance-type": pool.machine}}
        spec |= {"topologyName": "hyperpod-default"} if topology else {}
        objects.append(kueue("ResourceFlavor", pool.machine, spec))
        one = whole | {"cpu": machine.vcpus, "memory": machine.memory_mib * 2**20}
        quotas = [
            {"name": key, "nominalQuota": str(int(one.get(key, 0)) * pool.nodes.max)}
            for key in covered
        ]
        flavors.append({"name": pool.machine, "resources": quotas})
    space = "hyperpod-ns-red"
    groups = [{"coveredResources": covered, "flavors": flavors}]
    ours = objects_of(team_queues(aws("eks", {"a100": A100}), "c"))
    access = [copy.deepcopy(each) for each in ours if "Role" in each["kind"]]
    for each in access:
        each["metadata"] |= {"namespace": space} if each["kind"] == "RoleBinding" else {}
    # The label is for this Kueue, which has our settings and not AWS's.
    metadata = {"name": space, "labels": {TEAM_LABEL: "red"}}
    name = f"{space}-clusterqueue"
    return [
        {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata},
        *objects,
        *access,
        kueue("ClusterQueue", name, {"namespaceSelector": {}, "resourceGroups": groups}),
        kueue("LocalQueue", f"{space}-localqueue", {"clusterQueue": name}, namespace=space),
    ]


@pytest.mark.parametrize("karpenter", [False, True], ids=["fixed", "with Karpenter"])
def test_on_hyperpod_a_job_is_admitted_on_its_own_instance_type(queue, karpenter):
    size = {"min": 0, "max": 2} if karpenter else 2
    pools = {
        "a10g": {"machine": "ml.g5.48xlarge", "nodes": size},
        "prep": {"machine": "ml.m5.12xlarge", "nodes": 2},
        "h100": {"machine": "ml.p5.48xlarge", "nodes": 2},
        "trainium": {"machine": "ml.trn1.32xlarge", "nodes": 2},
    }
    fleet = aws("hyperpod", pools)
    queue.deploy(fleet, objects=governed(fleet, topology=not karpenter))
    if karpenter:

        def pool_alone(manifest):
            manifest["spec"]["template"]["spec"]["nodeSelector"] = {"accelfleet.io/pool": "h100"}

        for name, edit, flavor in [
            ("right", lambda manifest: None, "ml.p5.48xlarge"),
            ("wrong", pool_alone, "ml.g5.48xlarge"),
        ]:
            assert queue.submit(name, "red", "h100", edit) == "Admitted"
            assert queue.flavors("red", name) == {flavor}
        queue.end_jobs()
    run_on_every_pool(queue)
    for name, pool in pools.items():
        assert queue.flavors("red", name) == {pool["machine"]}
