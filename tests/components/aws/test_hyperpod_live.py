"""What a HyperPod spec becomes when its cluster is new, was deployed before, or is adopted."""

import json

import boto3
import pytest
import yaml

from accelfleet.components.aws.hyperpod.adopted import ADOPTED_TAG
from accelfleet.components.aws.hyperpod.cluster import PINNED_TAG
from accelfleet.components.aws.hyperpod.controllers import topology_off
from accelfleet.kinds.hyperpod.holdings import groups_of
from accelfleet.sandbox.session import open_store
from support.payloads import ROLE, cluster, group, tags

HEAD = "head: {machine: ml.m5.large, nodes: 1, role: controller}"
GPUS = "p: {machine: ml.g5.xlarge, nodes: 2}"
SCALED = "p: {machine: ml.g5.xlarge, nodes: {min: 0, max: 2}}"
EVERYTHING = "training_operator: true, observability: true, filesystem: {size_gib: 1200}"
TEAMS = {"teams": {"red": {}}}
SYSTEM = {"accelfleet.io/pool": "system"}
SLURM = {"Orchestrator": {"Slurm": {}}}
MERGE = {"Slurm": {"SlurmConfigStrategy": "Merge"}}
CONTROLLER = group("head", 1, "ml.m5.large", SlurmConfig={"NodeType": "Controller"})


@pytest.fixture
def live(cloud):
    """Make a cluster as someone else, or an earlier version, did."""

    def make(*groups, name="f-c", status="InService", **fields):
        sagemaker = boto3.Session().client("sagemaker", "us-west-2")
        arn = sagemaker.create_cluster(**cluster(*groups, name=name, **fields))["ClusterArn"]
        with open_store(cloud).open() as state:
            state.schedule(state.data["cluster"][arn], {"status": status, "busy": {}})

    return make


def request_of(built):
    (made,) = built.all("HyperPodCluster")
    return made.inputs


def needs(resource):
    return {urn.rpartition("$")[2].rpartition(":")[2] for urn in resource.request.dependencies}


def test_a_new_cluster_is_continuous_with_no_strategy_and_waits_only_for_its_controllers(build):
    slurm = request_of(build(f"{{kind: hyperpod-slurm, pools: {{{HEAD}, {GPUS}}}}}"))
    eks = request_of(build(f"{{kind: hyperpod, pools: {{{GPUS}}}}}"))
    assert slurm["NodeProvisioningMode"] == eks["NodeProvisioningMode"] == "Continuous"
    assert slurm["Orchestrator"] == {"Slurm": {}}
    least = {n: g.get("MinInstanceCount") for n, g in (groups_of(slurm) | groups_of(eks)).items()}
    assert least == {"head": 1, "system": 1, "p": None}


@pytest.mark.parametrize(
    "spec",
    [
        f"kind: hyperpod-slurm, pools: {{{HEAD}}}, continuous: false",
        f"kind: hyperpod-slurm, pools: {{{HEAD}}}, "
        "overrides: {Orchestrator: {Slurm: {SlurmConfigStrategy: Managed}}}",
        "kind: hyperpod, overrides: {NodeProvisioningMode: null}",
        "kind: hyperpod, restricted_pools: "
        "{r: {machine: ml.p5.48xlarge, nodes: 1, filesystem: {size_gib: 1200}}}",
    ],
)
def test_a_new_cluster_that_cannot_be_continuous_does_not_ask_for_it(build, spec):
    request = request_of(build(f"{{{spec}}}"))
    assert "NodeProvisioningMode" not in request
    assert "MinInstanceCount" not in json.dumps(request["InstanceGroups"])


@pytest.mark.parametrize(
    ("made", "keys", "mode"),
    [
        ({}, "", None),
        ({"name": "other"}, "overrides: {ClusterName: other}", None),
        ({"status": "Failed", "Tags": tags(**{"accelfleet:worked": "true"})}, "", None),
        ({}, "continuous: true", "Continuous"),
        ({"status": "Failed"}, "", "Continuous"),
        ({"status": "Deleting"}, "", "Continuous"),
    ],
)
def test_a_live_cluster_keeps_its_mode_unless_it_is_asked_or_made_again(
    build, live, made, keys, mode
):
    live(CONTROLLER, **SLURM, **made)
    request = request_of(build(f"{{kind: hyperpod-slurm, pools: {{{HEAD}}}, {keys}}}"))
    assert request.get("NodeProvisioningMode") == mode
    assert request["Orchestrator"] == ({"Slurm": {}} if mode else MERGE)


def test_a_new_clusters_controllers_stay_on_system_and_start_in_order(build):
    built = build(f"{{kind: hyperpod, pools: {{{GPUS}}}, {EVERYTHING}}}", **TEAMS)
    addons = {
        addon.inputs["addonName"].split("hyperpod-")[-1]: addon for addon in built.all("Addon")
    }
    dns, fsx, certs = (
        json.loads(addons[name].inputs["configurationValues"])
        for name in ("coredns", "aws-fsx-csi-driver", "cert-manager")
    )
    kueue, kubeflow = (built.named("DeploymentPatch", f"f-c{n}") for n in ("-kueue", ".kubeflow"))
    placed = [dns, fsx["controller"], certs, certs["webhook"], certs["cainjector"]]
    placed += [patch.inputs["spec"]["template"]["spec"] for patch in (kueue, kubeflow)]
    placed.append(built.all("Release")[0].inputs["values"]["mpi-operator"]["mpiOperator"])
    assert [one["nodeSelector"] for one in placed] == [SYSTEM] * 8
    assert {"Key": PINNED_TAG, "Value": "system"} in request_of(built)["Tags"]

    later = ("cert-manager", "training-operator", "observability", "aws-fsx-csi-driver")
    for resource in (*map(addons.get, later), *built.all("SchedulerPolicy")):
        assert "f-c-kueue" in needs(resource)
    assert "f-c.cert-manager" in needs(addons["training-operator"])
    for waited in (kueue, built.named("DeploymentPatch", "f-c.cert-manager")):
        assert "pulumi.com/skipAwait" not in waited.inputs["metadata"]["annotations"]
    assert not built.all("ConfigMapPatch")


def test_an_override_of_the_tags_keeps_the_one_that_later_deployments_go_by(build):
    request = request_of(build("{kind: hyperpod, overrides: {Tags: [{Key: a, Value: b}]}}"))
    assert request["Tags"] == tags(**{"a": "b", PINNED_TAG: "system"})


@pytest.mark.parametrize("tagged", [False, True])
def test_an_older_clusters_controllers_move_only_once_it_has_the_tag(build, live, tagged):
    live(group("p", 2, "ml.g5.xlarge"), Tags=tags(**{PINNED_TAG if tagged else "other": "system"}))
    built = build(f"{{kind: hyperpod, pools: {{{GPUS}}}, {EVERYTHING}}}", **TEAMS)
    assert bool(built.all("DeploymentPatch")) == tagged
    assert ("mpi-operator" in built.all("Release")[0].inputs["values"]) == tagged
    assert (PINNED_TAG in json.dumps(request_of(built)["Tags"])) == tagged
    assert "f-c-addon" in needs(built.named("Addon", "f-c.cert-manager"))


@pytest.mark.parametrize("new", [True, False])
def test_karpenter_with_teams_turns_topology_off_and_restarts_kueue(build, live, new):
    if not new:
        live(group("p", 0, "ml.g5.xlarge"))
    built = build(f"{{kind: hyperpod, pools: {{{SCALED}}}}}", **TEAMS)
    (config,), kueue = built.all("ConfigMapPatch"), built.named("DeploymentPatch", "f-c-kueue")
    edited = yaml.safe_load(config.inputs["data"]["controller_manager_config.yaml"])
    assert edited["featureGates"] == {"TopologyAwareScheduling": False}
    assert edited["integrations"]
    assert config.request.retainOnDelete
    assert config.inputs["metadata"]["annotations"]["accelfleet.io/edited"].endswith("version 1")
    restart = kueue.inputs["spec"]["template"]["metadata"]["annotations"]
    assert restart.items() <= config.inputs["metadata"]["annotations"].items()
    assert not build(f"{{kind: hyperpod, pools: {{{SCALED}}}}}").all("ConfigMapPatch")


def test_the_edit_of_kueues_configuration_settles_and_is_made_again_if_aws_undoes_it():
    theirs = "health: {address: ':8081'}\nfeatureGates: {A: true, TopologyAwareScheduling: true}"
    text, note = topology_off(theirs, "7", None)
    assert yaml.safe_load(text) == yaml.safe_load(theirs.replace("ing: true", "ing: false"))
    assert topology_off(text, "8", note) == (text, note)
    again, new_note = topology_off(theirs, "9", note)
    assert (again, new_note != note) == (text, True)
    unset, _ = topology_off("kind: Configuration", "1", None)
    assert yaml.safe_load(unset)["featureGates"] == {"TopologyAwareScheduling": False}


DISK = {"EbsVolumeConfig": {"VolumeSizeInGB": 2000}}
ROOT_DISK = {"EbsVolumeConfig": {"RootVolume": True, "VolumeKmsKeyId": "alias/theirs"}}
THEIRS = group(
    "p",
    2,
    "ml.g5.xlarge",
    InstanceStorageConfigs=[DISK, ROOT_DISK],
    KubernetesConfig={"Labels": {"a": "b"}, "Taints": [{"Key": "t", "Effect": "NoSchedule"}]},
)


def volumes(made):
    found = (storage["EbsVolumeConfig"] for storage in made["InstanceStorageConfigs"])
    return {volume.get("VolumeSizeInGB", "root") for volume in found}


@pytest.mark.parametrize(("adopt", "marks"), [("true", {}), ("false", {ADOPTED_TAG: "true"})])
def test_an_adopted_cluster_keeps_what_the_file_does_not_state(build, live, adopt, marks):
    bare = group("bare", 1, "ml.m5.large")
    live(THEIRS, bare, NodeRecovery="None", Tags=tags(**marks))
    pools = f"{GPUS}, bare: {{machine: ml.m5.large, nodes: 1}}"
    request = request_of(build(f"{{kind: hyperpod, adopt: {adopt}, pools: {{{pools}}}}}"))
    made = groups_of(request)
    assert (volumes(made["p"]), volumes(made["system"])) == ({2000, "root"}, {100})
    assert "InstanceStorageConfigs" not in made["bare"]
    assert made["p"]["LifeCycleConfig"] == THEIRS["LifeCycleConfig"]
    assert made["system"]["LifeCycleConfig"]["OnCreate"] == "on_create.sh"
    assert made["p"]["KubernetesConfig"] == {
        "Labels": {"a": "b", "accelfleet.io/pool": "p"},
        "Taints": THEIRS["KubernetesConfig"]["Taints"],
    }
    assert request["NodeRecovery"] == "None"
    assert {"Key": ADOPTED_TAG, "Value": "true"} in request["Tags"]


def test_what_the_file_states_goes_over_an_adopted_clusters_own(build, live, tmp_path):
    live(THEIRS)
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "on_create.sh").write_text("true")
    stated = f"disk_gib: 900, taints: [], scripts: {{folder: {tmp_path}/mine}}"
    spec = f"{{kind: hyperpod, adopt: true, pools: {{{GPUS[:-1]}, {stated}}}}}}}"
    made = groups_of(request_of(build(spec)))["p"]
    assert volumes(made) == {900, "root"}
    assert made["LifeCycleConfig"]["OnCreate"] == "on_create.sh"
    assert not made["KubernetesConfig"].get("Taints")


def test_an_adopted_slurm_cluster_keeps_its_strategy_partitions_and_mounts(build, live):
    dns = "fs-0123456789abcdef0.fsx.us-west-2.amazonaws.com"
    mount = {"FsxLustreConfig": {"DnsName": dns, "MountName": "abcdefgh", "MountPath": "/data"}}
    slurm = {"NodeType": "Compute", "PartitionNames": ["dev"]}
    managed = {"Slurm": {"SlurmConfigStrategy": "Managed"}}
    workers = group("p", 2, "ml.g5.xlarge", SlurmConfig=slurm, InstanceStorageConfigs=[mount])
    live(CONTROLLER, workers, Orchestrator=managed)
    spec = f"{{kind: hyperpod-slurm, adopt: true, node_role: '{ROLE}', pools: {{{HEAD}, {GPUS}}}}}"
    request = request_of(build(spec))
    made = groups_of(request)["p"]
    assert (request["Orchestrator"], made["SlurmConfig"]) == (managed, slurm)
    assert (made["InstanceStorageConfigs"], made.get("LifeCycleConfig")) == ([mount], None)


def test_a_cluster_that_this_stack_made_still_has_its_drift_mended(build, live):
    owner = {"project": "test", "stack": "test", "resource": "f-c"}
    live(THEIRS, Tags=tags(**{f"accelfleet:{key}": value for key, value in owner.items()}))
    request = request_of(build(f"{{kind: hyperpod, adopt: true, pools: {{{GPUS}}}}}"))
    assert volumes(groups_of(request)["p"]) == {500}
    assert ADOPTED_TAG not in json.dumps(request["Tags"])
