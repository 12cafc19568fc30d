"""`nodes`, `status`, `node replace` and `node reboot`, on stacks that 0.1.0 deployed."""

import pytest

from accelfleet.cli import nodes as command
from accelfleet.deploy import BadRequest, DeployError, LossRefused, MendFailed
from accelfleet.deploy.clusters import forgetting_the_gone
from accelfleet.deploy.draft import clouds_of
from accelfleet.plan.nodes import jobs_by_node

POOLS = [
    ("research", "train/h100", "Unschedulable"),
    ("research", "jax/system", "REPAIRING"),
    ("aws-full", "prod/arm", "Unhealthy"),
    ("aws-full", "hpc/trainium", "Failure"),
]


def sizes(running):
    return {name: pool.target_count for name, pool in running.stack.status().pools.items()}


def test_every_kind_is_listed_and_status_counts_the_same(running):
    fleet = running("research")
    sick, stuck, busy, _ = fleet.ids("train/h100")
    for fault, name in (("unhealthy", sick), ("not-ready", stuck), ("busy", busy)):
        fleet.inject(fault, name)
    fleet.inject("not-ready", "jax/v6e")
    found = {node.id: node for node in fleet.stack.nodes()}
    assert [
        (found[id_].status, found[id_].healthy, found[id_].jobs) for id_ in (sick, stuck, busy)
    ] == [
        ("Unschedulable", False, []),
        ("NotReady", False, []),
        ("Running", True, [f"default/job-{busy[-6:]}"]),
    ]
    assert all(node.launched for node in found.values())
    assert {node.slice for node in found.values()} == {None, "jax/v6e-0", "jax/v6e-1"}
    (request,) = fleet.stack.nodes("sweep")
    assert (request.pool, request.healthy, request.jobs) == ("tpu_requests/sweep", True, None)
    status = fleet.stack.status()
    for name, pool in status.pools.items():
        assert pool.current_count == sum(n.healthy for n in found.values() if n.pool == name)
    assert status.pools["train/h100"].unhealthy == {"Unschedulable": 1, "NotReady": 1}
    assert status.pools["jax/v6e"].unhealthy == {"NotReady": 1}
    assert status.notes == fleet.events == []
    assert "NotReady" in command._listing(list(found.values()))


def test_what_cannot_be_read_spoils_only_its_own_rows(running, calls):
    fleet = running("research")
    fleet.inject("unreachable", "train")
    fleet.inject("forbidden", "jax/pods")
    seen = {(n.pool.partition("/")[0], n.healthy, n.jobs is None) for n in fleet.stack.nodes()}
    assert seen == {("train", None, True), ("jax", True, True), ("tpu_requests", True, True)}
    assert sorted(event.text.partition(":")[0] for event in fleet.events) == ["jax", "train"]
    status = fleet.stack.status()
    h100 = status.pools["train/h100"]
    assert (h100.current_count, h100.unhealthy) == (0, {"Unknown": 4})
    assert status.pools["jax/v6e"].current_count == 8
    unknown = fleet.ids("train/h100")[0]
    with pytest.raises(LossRefused, match="may be healthy"):
        fleet.stack.replace_node(unknown)

    fleet.inject("clear", "train")
    calls.denied += ["listManagedInstances", "queuedResources/"]
    rows = {(n.pool, n.id is None, n.healthy) for n in fleet.stack.nodes()}
    assert {("jax/v6e", True, None), ("train/h100", False, True)} <= rows
    status = fleet.stack.status()
    assert status.pools["jax/v6e"].unhealthy == {"Unknown": 8}
    assert status.tpu_requests["sweep"].state == "UNKNOWN"
    assert status.pools["train/h100"].current_count == 4
    with pytest.raises(DeployError, match="could not be listed"):
        fleet.stack.reboot_node("gke-unseen")


@pytest.mark.parametrize(("name", "pool", "word"), POOLS)
def test_one_node_is_mended_and_no_other_is_touched(running, name, pool, word):
    fleet = running(name)
    id_, before, size = fleet.ids(pool)[0], fleet.held(), sizes(fleet)
    with pytest.raises(LossRefused) as refusal:
        fleet.stack.replace_node(id_)
    assert refusal.value.names == [id_]

    fleet.inject("unhealthy", id_)
    for mend in (fleet.stack.replace_node, fleet.stack.reboot_node):
        fleet.inject("refuse-node", id_)
        with pytest.raises(MendFailed, match=r"InUse|InProgress|Incorrect|not ready") as failure:
            mend(id_)
        assert list(failure.value.failed) == [id_]
    assert fleet.stack.reboot_node(id_).nodes[0].status == word
    assert fleet.held() == before

    fleet.inject("unhealthy", id_)
    fleet.stack.replace_node(id_)
    (gone,), (_,) = before - fleet.held(), fleet.held() - before
    assert id_[-8:] in gone.identity
    assert all(node.healthy for node in fleet.stack.nodes(pool))
    assert sizes(fleet) == size


def test_a_slice_is_replaced_only_whole_and_by_its_name(running):
    fleet = running("research")
    id_, before = fleet.ids("jax/v6e")[0], fleet.held()
    fleet.inject("not-ready", id_)
    with pytest.raises(LossRefused, match="with all 4 of its nodes") as refusal:
        fleet.stack.replace_node(id_, [id_])
    assert refusal.value.names == ["jax/v6e-0"]
    assert len(fleet.stack.replace_node(id_, ["jax/v6e-0"]).nodes) == 4
    assert [one.part for one in before - fleet.held()] == ["v6e-0"] * 4


def test_a_wrong_name_or_what_a_cloud_cannot_do_is_bad_input(running):
    fleet = running("aws-full")
    (head,) = fleet.ids("head")
    with pytest.raises(BadRequest, match=f"Did you mean '{head}'"):
        fleet.stack.reboot_node(head[:-1])
    with pytest.raises(BadRequest, match="Did you mean 'train/h200'"):
        fleet.stack.nodes("train/h100")
    with pytest.raises(BadRequest, match="cannot replace a Slurm controller"):
        fleet.stack.replace_node(head, [head])


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "pool", "pages"),
    # Of the cloud's list and of Kubernetes', and on GKE of the launch times too.
    [
        ("research", "train/h100", 20 + 4),
        ("research", "jax/l4", 3 + 4 + 3),
        ("aws-full", "prod/arm", 4),
    ],
)
def test_2000_nodes_cost_only_more_pages(running, calls, name, pool, pages):
    fleet, made = running(name), {}
    for size in (20, 2000):
        fleet.inject("drift", f"{pool}={size}")
        calls.clear()
        assert sum(node.healthy for node in fleet.stack.nodes() if node.pool == pool) == size
        listing = calls.total()
        assert fleet.stack.status().pools[pool].current_count == size
        made[size] = (listing, calls.total() - listing)
    assert max(large - small for small, large in zip(*made.values(), strict=True)) <= pages


def test_a_job_goes_by_its_owner_and_what_runs_everywhere_is_none():
    def pod(namespace, name, kind=None, node="n", **labels):
        owners = [{"kind": kind, "name": f"{name}-owner"}] if kind else []
        meta = {"namespace": namespace, "name": name, "labels": labels, "ownerReferences": owners}
        return {"metadata": meta, "spec": {"nodeName": node}}

    pods = [
        pod("team-a", "agent", "DaemonSet"),
        pod("kueue-system", "manager", "ReplicaSet"),
        pod("team-a", "waiting", "Job", node=None),
        pod("kubeflow", "train", "PyTorchJob"),
        pod("team-a", "bare"),
        *(
            pod("team-a", f"w{n}", "Job", **{"jobset.sigs.k8s.io/jobset-name": "run"})
            for n in (0, 1)
        ),
    ]
    assert jobs_by_node(pods) == {"n": ["kubeflow/train-owner", "team-a/bare", "team-a/run"]}


@pytest.mark.parametrize(
    ("part", "reason", "status"),
    [
        ("AcceleratedHardware", "NvidiaXID79Error", "AcceleratedHardwareNotReady"),
        ("Networking", "InterfaceNotUp", "NetworkingNotReady"),
        ("AcceleratedHardware", "DCGMError", "Unknown"),
    ],
)
def test_what_the_monitoring_agent_reports_counts(running, part, reason, status):
    fleet = running("aws-full")
    conditions = [
        {"type": "Ready", "status": "True"},
        {"type": f"{part}Ready", "status": "False", "reason": reason},
    ]
    for node in fleet.stack.nodes("prod/arm"):
        changes = {"status": {"conditions": conditions}}
        fleet.stack.kubernetes("prod").patch("v1", "nodes", node.name, changes)
    seen = {(n.status, n.healthy, n.message) for n in fleet.stack.nodes("prod/arm")}
    assert seen == {(status, None if status == "Unknown" else False, reason)}


def test_only_a_reserved_gpu_host_is_reported_and_one_with_no_spare_is_a_loss(running):
    fleet = running("gcp-full")
    with pytest.raises(BadRequest, match="Only a reserved A3 or A4 host"):
        fleet.stack.report_node(fleet.ids("lab/system")[0], "xid")
    id_ = fleet.ids("lab/gb200")[0]
    fleet.inject("not-ready", id_)
    with pytest.raises(LossRefused, match="3 to 14 days"):
        fleet.stack.report_node(id_, "xid")
    fleet.stack.report_node(id_, "xid", [id_])
    label = {"cloud.google.com/fault-behavior": "XID"}
    labelled = fleet.stack.kubernetes("lab").listed("v1", "nodes", labels=label)
    assert [node["metadata"]["name"] for node in labelled] == [id_]


def test_objects_are_forgotten_only_for_a_cluster_that_is_gone_while_the_rest_answer(
    running, calls
):
    def forgets():
        with forgetting_the_gone(fleet.engine, fleet.state, clouds_of(fleet.loaded.fleet)):
            return "PULUMI_K8S_DELETE_UNREACHABLE" in fleet.engine.env

    fleet = running("research")
    fleet.inject("unreachable", "jax")
    assert not forgets()
    calls.gone = "/clusters/research-jax "
    assert forgets() and not fleet.engine.env
    fleet.inject("unreachable", "train")
    assert not forgets()
