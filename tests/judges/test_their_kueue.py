"""The real pulumi-kubernetes puts teams in a real Kueue that someone else installed and uses.

The stack is then lost, and a new one takes the teams back with their jobs.
"""

import json
import time

import pytest
import yaml

from accelfleet.components.kubernetes import jobset, kueue
from accelfleet.config.kueue import API_VERSION, OWNER
from accelfleet.importers import inside
from accelfleet.importers.source import Source
from support.kube import control_plane, eventually
from support.kueue import start_managers
from support.program import program_with_real
from support.sharing import job
from support.their_cluster import fleet
from support.tools import judge

BARE = """
name: lab
gcp: {project: acme-ml-prod, zone: us-east5-a}
clusters:
  main:
    kind: gke
    existing: us-east5/prod
    pools:
      h100: {machine: a3-highgpu-8g, nodes: {min: 0, max: 2}}
      old: {machine: n2-standard-32, nodes: {min: 0, max: 2}, drain: true}
"""
TEAMS = """
priorities: {high: 100}
teams:
  red: {quota: {main/h100: 8}, weight: 2, borrow: 100%, access: {google_groups: [red@example.com]}}
"""
# With RELEASED, the objects have no annotation, like those of a stack that installed its Kueue.
PROGRAM = """
import pathlib, pulumi, pulumi_kubernetes
from accelfleet.components.kubernetes import TeamQueues, jobset, marks
from accelfleet.config.file.loader import load_fleet

here = pathlib.Path(__file__).parent
if (here / "RELEASED").exists():
    marks.Marks.__call__ = lambda *_: None
fleet, kubeconfig = load_fleet(here / "fleet.yaml"), (here / "kubeconfig").read_text()
provider = pulumi_kubernetes.Provider("main", kubeconfig=kubeconfig, upsert_existing_objects=True)
assert jobset.is_there("lab-main", kubeconfig)
TeamQueues(
    "lab-main",
    fleet.sharing("main"),
    pools=fleet.pools_of("main"),
    kubeconfig=kubeconfig,
    existing=True,
    opts=pulumi.ResourceOptions(providers=[provider]),
)
"""
QUOTA = {"name": "default-flavor", "resources": [{"name": "cpu", "nominalQuota": "100"}]}
THEIRS = [
    ("v1", "Namespace", "team-blue", {}),
    (API_VERSION, "ResourceFlavor", "default-flavor", {}),
    (API_VERSION, "WorkloadPriorityClass", "urgent", {"value": 10_000}),
    (
        API_VERSION,
        "ClusterQueue",
        "blue",
        {
            "spec": {
                "cohortName": "theirs",
                "namespaceSelector": {},
                "resourceGroups": [{"coveredResources": ["cpu"], "flavors": [QUOTA]}],
            }
        },
    ),
    (API_VERSION, "LocalQueue", "queue", {"spec": {"clusterQueue": "blue"}}),
]


@pytest.fixture
def cluster(judges, tmp_path_factory):
    """Kueue and JobSet with their charts' own values, and someone's queue."""
    with control_plane(tmp_path_factory.mktemp("theirs")) as kube:
        releases = (
            {"name": name, "namespace": f"{name}-system", "version": of.VERSION, "values": {}}
            for name, of in (("kueue", kueue), ("jobset", jobset))
        )
        start_managers(kube, *releases)
        kube.spawn(
            "namespace-controller",
            judge("kube-controller-manager"),
            f"--kubeconfig={kube.kubeconfig}",
            "--controllers=namespace-controller",
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=1000",
        )
        for version, kind, name, fields in THEIRS:
            metadata = {"name": name} | ({"namespace": "team-blue"} if kind == "LocalQueue" else {})
            kube.create({"apiVersion": version, "kind": kind, "metadata": metadata} | fields)
        yield kube


def admitted(kube, namespace):
    """The uids of a namespace's admitted workloads."""
    return {
        one["metadata"]["uid"]
        for one in kube.items(API_VERSION, "Workload", namespace)
        for condition in one.get("status", {}).get("conditions", [])
        if (condition["type"], condition["status"]) == ("Admitted", "True")
    }


def theirs_with_one_more_job(kube):
    """Their objects, as the server has them once it has admitted another job of theirs."""
    count = len(admitted(kube, "team-blue")) + 1
    container = {"name": "main", "image": "none", "resources": {"requests": {"cpu": "1"}}}
    metadata = {"name": f"job-{count}", "namespace": "team-blue"}
    metadata["labels"] = {"kueue.x-k8s.io/queue-name": "queue"}
    spec = {"template": {"spec": {"restartPolicy": "Never", "containers": [container]}}}
    kube.create({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec})
    eventually(lambda: len(admitted(kube, "team-blue")) == count)
    for kind, name in (("ClusterQueue", "blue"), ("LocalQueue", "queue")):
        eventually(
            lambda k=kind, n=name: (
                kube.get(API_VERSION, k, n, "team-blue")["status"]["admittedWorkloads"] == count
            )
        )
    time.sleep(1)
    return theirs(kube)


def theirs(kube):
    own = [kube.get(version, kind, name, "team-blue") for version, kind, name, _ in THEIRS]
    return json.dumps([*own, *kube.items("v1", "ConfigMap", "kueue-system")])


def uids(kube):
    kinds = [(API_VERSION, kind) for kind in ("ClusterQueue", "Cohort", "ResourceFlavor")]
    kinds += [(API_VERSION, "LocalQueue"), (API_VERSION, "WorkloadPriorityClass")]
    kinds += [("v1", "Namespace"), ("v1", "Pod"), ("batch/v1", "Job")]
    kinds += [("rbac.authorization.k8s.io/v1", kind) for kind in ("ClusterRole", "RoleBinding")]
    kinds += [("rbac.authorization.k8s.io/v1", "ClusterRoleBinding")]
    kinds += [("admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicyBinding")]
    return {one["metadata"]["uid"] for kind in kinds for one in kube.items(*kind, "team-red")}


def test_teams_go_beside_others_queues_come_back_after_lost_state_and_go(rehearsal, cluster):
    kube, folder = cluster, rehearsal.folder
    (folder / "kubeconfig").write_text(kube.kubeconfig.read_text())
    (folder / "RELEASED").touch()
    rehearsal.write(BARE + TEAMS + "  blue: {}\n")
    before = theirs_with_one_more_job(kube)
    with program_with_real("kubernetes", rehearsal, PROGRAM, eventually) as program:
        del program.env["ACCELFLEET_KUBERNETES_URL"]
        with pytest.raises(AssertionError, match="The Namespace team-blue is there already"):
            program.pulumi("up", "--yes", "--skip-preview")
        assert not kube.get(API_VERSION, "Cohort", "accelfleet")

        rehearsal.write(BARE + TEAMS)
        printed = program.pulumi("up", "--yes", "--skip-preview")
        assert "by the flavor default-flavor" in printed and "not ready in 30m" in printed
        assert theirs(kube) == before
        (ours,) = job(fleet(BARE + TEAMS), "main/h100", team="red")
        eventually(lambda: kube.allows("accelfleet:team:red", "get", "pods", "team-red"))
        quotas = "list", "clusterqueues", None, "kueue.x-k8s.io"
        eventually(lambda: kube.allows("accelfleet:team:red", *quotas))
        kube.create(ours, groups="accelfleet:team:red")
        running = eventually(lambda: admitted(kube, "team-red"))
        eventually(lambda: kube.items("v1", "Pod", "team-red"))
        before, left = theirs_with_one_more_job(kube), uids(kube)

        (folder / "RELEASED").unlink()
        program.pulumi("stack", "init", "again")
        plain, kubeconfig = yaml.safe_load(BARE), json.loads(kube.kubeconfig.read_text())
        with pytest.MonkeyPatch.context() as outside:
            outside.delenv("ACCELFLEET_KUBERNETES_URL", raising=False)
            inside.add_to(plain, "main", kubeconfig, Source.of({}, "gke:prod"), adopt=True)
        assert plain.items() >= yaml.safe_load(TEAMS).items()
        assert plain["clusters"]["main"].items() >= {"kueue": "existing", "jobset": True}.items()
        rehearsal.write(plain)
        assert "takes back" in program.pulumi("up", "--yes")
        assert (uids(kube), admitted(kube, "team-red")) == (left, running)
        assert kube.get("v1", "Namespace", "team-red")["metadata"]["annotations"][OWNER]

        # The new stack can change what the lost one set, and remove it too.
        rehearsal.edit(("drain: true", "drain: false"), ("high: 100", "high: 90"))
        program.pulumi("up", "--yes", "--skip-preview")
        assert "nodeTaints" not in kube.get(API_VERSION, "ResourceFlavor", "old")["spec"]
        assert kube.get(API_VERSION, "WorkloadPriorityClass", "high")["value"] == 90
        program.pulumi("preview", "--refresh", "--expect-no-changes")

        kube.clear("batch/v1", "Job", "team-red")  # With no kubelet, its pod would never end.
        program.pulumi("destroy", "--yes", "--skip-preview")
    assert not kube.get("v1", "Namespace", "team-red")
    assert [one["metadata"]["name"] for one in kube.items(API_VERSION, "ClusterQueue")] == ["blue"]
    assert theirs(kube) == before
    theirs_with_one_more_job(kube)
