"""Teams in a cluster of the user's own: what is checked first, and what is never taken over."""

import json

import pulumi
import pytest
import yaml

from accelfleet.components.kubernetes import jobset, kueue, neighbours, survey
from accelfleet.config.base import merge
from accelfleet.config.kueue import API_VERSION, OWNER
from accelfleet.kinds.occupants import Occupants
from accelfleet.sandbox.kubernetes import api, controllers
from accelfleet.sandbox.store import Store
from support import their_cluster as theirs
from support.mocks import registered
from support.sharing import RELEASE, objects_of, team_queues
from support.their_cluster import BARE, KUBECONFIG, NAME, PREFIX, SHARED, fleet, left_by, place

OURS = yaml.safe_load(kueue.chart_values({})["managerConfig"]["controllerManagerConfigYaml"])
RDMA = BARE.replace("a3-highgpu-8g, nodes: 4", "a3-ultragpu-8g, nodes: 4, capacity: spot")


class Stack:
    """Runs TeamQueues on the mocks, with a state that a test can set."""

    def __init__(self, directory):
        self.directory, self.records, self.warnings = directory, [], []

    def run(self, spec=None, existing=True, **more):
        self.warnings.clear()
        given = {"kubeconfig": json.dumps(KUBECONFIG), "existing": existing}
        return team_queues(spec or fleet(), "main", PREFIX, **given, **more)

    def refusal(self, *arguments, **more):
        with pytest.raises(pulumi.RunError) as refused:
            self.run(*arguments, **more)
        return str(refused.value)

    def record(self, made):
        parent = f"urn::accelfleet:kubernetes:TeamQueues::{PREFIX}"
        self.records = [
            {"type": one.type, "urn": f"urn::{one.name}", "parent": parent, "inputs": one.inputs}
            for one in made
        ]

    def close(self, **how):
        with Store(self.directory, 0).open() as cloud:
            cloud.objects(api.CLOSED)[NAME] = {"status": 403} | how


@pytest.fixture
def stack(cloud, monkeypatch):
    stack = Stack(cloud)
    monkeypatch.setattr(survey, "recorded", lambda: stack.records)
    monkeypatch.setattr(survey, "warn", stack.warnings.append)
    return stack


@pytest.fixture
def served(stack):
    """With a Kueue whose settings are the best for us."""
    place(stack.directory, theirs.kueue(OURS))
    return stack


def outside_namespaces(items):
    return [one for one in items if "namespace" not in one["metadata"]]


def test_no_chart_is_installed_and_every_object_is_checked_and_marked(served):
    made, spec = served.run(bucket="jobs"), fleet()
    assert RELEASE not in {one.type for one in made} and not served.warnings
    items = objects_of(made)
    assert {one["metadata"]["annotations"][OWNER] for one in items} == {PREFIX}
    checked = neighbours.names(PREFIX, spec.sharing("main"), spec.pools_of("main"), mounts=True)
    assert set(checked) == {(o["kind"], o["metadata"]["name"]) for o in outside_namespaces(items)}


def test_a_flavor_follows_a_pool_that_the_clouds_label_selects(served):
    text = """
        name: lab
        aws: {region: us-east-2}
        clusters:
          main:
            kind: eks
            kubernetes: {existing: prod}
            network: {subnets: [subnet-0123456789abcdef0]}
            kueue: existing
            pools: {gpu: {machine: g6.12xlarge, nodes: 2, managed: false, cloud_name: Their_GPUs}}
        teams: {red: {quota: {main/gpu: 4}}}
    """
    flavors = [
        one for one in objects_of(served.run(fleet(text))) if one["kind"] == "ResourceFlavor"
    ]
    labels = [one["spec"]["nodeLabels"] for one in flavors]
    assert labels == [{"eks.amazonaws.com/nodegroup": "Their_GPUs"}] * 2


def test_kueue_is_installed_only_where_there_is_none(stack):
    assert "Remove `kueue: existing`" in stack.refusal()
    made = stack.run(existing=False)
    assert not any("annotations" in one["metadata"] for one in objects_of(made))
    place(stack.directory, theirs.kueue(OURS))
    assert "Add `kueue: existing`" in stack.refusal(existing=False)

    stack.record(made)
    stack.run(existing=False)
    for spec in (fleet(), fleet(BARE)):
        assert "would uninstall it" in stack.refusal(spec)
    stack.records = None
    assert "Could not read the stack's state" in stack.refusal()


def test_each_name_that_is_someone_elses_stops_it(served):
    items = outside_namespaces(left_by(fleet()))
    heads = [{key: one[key] for key in ("apiVersion", "kind")} for one in items]
    names = [one["metadata"]["name"] for one in items]
    spec = fleet()
    found = Occupants(survey.Kubernetes(KUBECONFIG))
    place(
        served.directory, [h | {"metadata": {"name": n}} for h, n in zip(heads, names, strict=True)]
    )
    keys = [(head["kind"], name) for head, name in zip(heads, names, strict=True)]
    assert len(list(neighbours.clashes(found, PREFIX, spec.pools_of("main"), keys))) == len(keys)
    said = served.refusal()
    assert "The ClusterQueue blue is there already" in said and "Give the team another name" in said


def test_what_is_theirs_beside_a_lost_stacks_objects_is_not_taken(served):
    priority = {"apiVersion": API_VERSION, "kind": "WorkloadPriorityClass", "value": 100}
    place(served.directory, [*left_by(fleet()), priority | {"metadata": {"name": "high"}}])
    assert f"kubectl annotate workloadpriorityclass high {OWNER}={PREFIX}" in served.refusal()
    handed = {"name": "high", "annotations": {OWNER: PREFIX}}
    place(served.directory, [priority | {"metadata": handed}])
    served.run()


def test_what_their_own_pulumi_program_made_beside_our_queues_is_not_taken(served):
    made = served.run(fleet(BARE + SHARED.replace("high: 100, ", "")))
    served.record(made)
    (high,) = (one for one in left_by(fleet()) if one["metadata"]["name"] == "high")
    place(served.directory, [*objects_of(made), high])
    assert "The WorkloadPriorityClass high is there already" in served.refusal()


@pytest.mark.parametrize("spec", [{"cohortName": "accelfleet"}, {"parentName": "accelfleet"}])
def test_it_joins_no_cohort_of_others(served, spec):
    kind = "Cohort" if "parentName" in spec else "ClusterQueue"
    item = {"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": "x"}, "spec": spec}
    place(served.directory, [item])
    assert f"The cohort accelfleet holds {kind} x" in served.refusal()


def test_another_fleets_objects_stop_it(served):
    place(served.directory, left_by(fleet(), "other-main"))
    assert "Another fleet made" in served.refusal()
    marked = team_queues(
        fleet(), "main", "other-main", existing=True, kubeconfig=json.dumps(KUBECONFIG)
    )
    place(served.directory, objects_of(marked))
    assert "is other-main, and not lab-main" in served.refusal()


def test_trusted_teams_are_told_apart_by_their_pools(served):
    teams = "teams: {red: {trusted: true}}"
    place(served.directory, left_by(fleet(BARE + teams), "other-main"))
    assert "Another fleet made" in served.refusal(fleet(BARE.replace("h100:", "mine:") + teams))


def test_a_lost_stacks_objects_are_taken_back_under_its_field_manager(served):
    place(served.directory, left_by(fleet()))
    made = served.run()
    assert "takes back" in served.warnings[0]
    managers = {
        one["metadata"]["annotations"]["pulumi.com/patchFieldManager"]
        for one in outside_namespaces(objects_of(made))
    }
    assert managers == {"pulumi-kubernetes-0a1b2c3d"}
    served.record(made)
    assert theirs.in_order(served.run()) == theirs.in_order(made) and not served.warnings


def test_a_closed_api_stops_only_a_run_that_makes_something(served, monkeypatch):
    made = served.run()
    served.close(plural="configmaps")
    assert "cannot list resource" in served.refusal()
    with monkeypatch.context() as viewer:
        viewer.setattr(survey, "read_only", lambda: True)
        served.run()
        assert "was not checked" in served.warnings[0]
    served.close()
    assert "has to be checked" in served.refusal(existing=False)
    served.record(made)
    assert (
        theirs.in_order(served.run()) == theirs.in_order(made)
        and "not checked" in served.warnings[0]
    )
    assert "has to be checked" in served.refusal(fleet(BARE + SHARED + "  pink: {}"))


def test_an_older_api_is_refused(served, monkeypatch):
    monkeypatch.setattr(Occupants, "version_of", lambda *_: "kueue.x-k8s.io/v1beta1")
    assert "Upgrade it to 0.15" in served.refusal()


def frameworks(*names):
    return {"integrations": {"frameworks": list(names)}}


def selector(**fields):
    return {"managedJobsNamespaceSelector": {"matchExpressions": []} | fields}


def resources(**fields):
    return {"resources": {"quotaCheckStrategy": "BlockUndeclared"} | fields}


CREDITS = [{"input": "nvidia.com/gpu", "outputs": {"example.com/credits": 1}}]
NOT_RED = [{"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["team-red"]}]


@pytest.mark.parametrize(
    ("config", "said"),
    [
        (frameworks("pod", "jobset.x-k8s.io/jobset"), "does not queue Jobs"),
        (frameworks("pod", "batch/job"), "does not queue JobSets"),
        (selector(matchLabels={"managed": "true"}), "jobs in team-blue, team-green, team-red:"),
        (selector(matchExpressions=NOT_RED), "jobs in team-red:"),
        (resources(transformations=CREDITS), "adds example.com/credits"),
        ({"featureGates": {"LendingLimit": False}}, "would not hold for blue"),
        ({"featureGates": {"HierarchicalCohorts": False}}, "HierarchicalCohorts off"),
    ],
)
def test_settings_that_cannot_work_are_refused(served, config, said):
    made = served.run()
    place(served.directory, theirs.kueue(merge(OURS, config)))
    assert said in served.refusal()
    served.record(made)
    served.run()
    assert said in " ".join(served.warnings)


@pytest.mark.parametrize(
    ("config", "said"),
    [
        (frameworks("batch/job", "jobset.x-k8s.io/jobset"), "plain pods"),
        ({"fairSharing": None}, "Fair sharing is off"),
        ({"apiVersion": "config.kueue.x-k8s.io/v1beta1"}, "Fair sharing is off"),
        ({"waitForPodsReady": None}, "not ready in 30m, and new nodes of cpu can"),
        ({"waitForPodsReady": {"blockAdmission": True}}, "admits no other"),
        ({"featureGates": {"TopologyAwareScheduling": False}}, "a job on h100 may be admitted"),
        ({"featureGates": {"LocalQueueDefaulting": False}}, "names no queue"),
        (resources(), "ephemeral-storage"),
        (resources(excludeResourcePrefixes=["nvidia.com"]), "does not count nvidia.com/gpu"),
    ],
)
def test_settings_that_work_worse_are_a_warning(stack, config, said):
    place(stack.directory, theirs.kueue(merge(OURS, config)))
    stack.run()
    assert said in " ".join(stack.warnings)


def test_a_namespace_that_is_handed_over_brings_the_labels_that_kueue_wants(stack):
    place(stack.directory, theirs.kueue(merge(OURS, selector(matchLabels={"managed": "true"}))))
    metadata = {"name": "team-red", "labels": {"managed": "true"}, "annotations": {OWNER: PREFIX}}
    place(stack.directory, [{"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}])
    stack.run(fleet(BARE + "teams: {red: {}}"))


def test_rdma_needs_a_kueue_that_admits_claims(served):
    spec, plain = fleet(RDMA + SHARED), OURS | {"resources": {}}
    served.run(spec)
    place(served.directory, theirs.kueue(plain))
    assert "Name mrdma.google.com" in served.refusal(spec)
    place(served.directory, theirs.kueue(plain, "0.17.1"))
    served.run(spec)


def test_others_quota_on_our_nodes_is_a_warning(served):
    place(served.directory, controllers.someone_elses())
    flavor = {"apiVersion": API_VERSION, "kind": "ResourceFlavor"}
    spec = {"nodeLabels": {"node.kubernetes.io/instance-type": "n2-standard-32"}}
    place(served.directory, [flavor | {"metadata": {"name": "default-flavor"}, "spec": spec}])
    served.run()
    (warning,) = (one for one in served.warnings if "Other queues" in one)
    assert "nodes of cpu, by the flavor default-flavor" in warning


def test_jobset_is_not_installed_over_another(stack):
    def is_there():
        seen = []
        registered(lambda: seen.append(jobset.is_there(PREFIX, json.dumps(KUBECONFIG))))
        return seen[0]

    assert not is_there()
    place(stack.directory, controllers.someone_elses())
    assert is_there()
    stack.records = [{"type": RELEASE, "urn": f"urn::{PREFIX}-jobset"}]
    assert not is_there()
