"""A HyperPod cluster as a fleet: from a CreateCluster file, and from the cloud."""

import copy
import json
from dataclasses import replace

import boto3
import botocore.session
import pytest

from accelfleet.catalog import ec2
from accelfleet.cli.console import Failure
from accelfleet.cli.import_hyperpod import import_live
from accelfleet.components.fleet import Fleet
from accelfleet.config import load_fleet
from accelfleet.config.base import merge
from accelfleet.config.file.errors import FleetError
from accelfleet.dynamic_providers.hyperpod_cluster import HyperPodClusterAdapter
from accelfleet.importers.formats import import_file
from accelfleet.importers.hyperpod.live import import_cluster
from accelfleet.sandbox.record import holdings
from accelfleet.sandbox.sagemaker import api as sagemaker
from accelfleet.sandbox.session import open_store
from support.in_process import opener
from support.mocks import registered
from support.payloads import ROLE, group, tags

REGION = "us-west-2"
ONE, TWO, THREE = (f"subnet-0000000{n}" for n in (1, 2, 3))
SG, OTHER_SG = "sg-0000000a", "sg-0000000b"
PLAN = f"arn:aws:sagemaker:{REGION}:123456789012:training-plan/spring-2026"
EKS = {"Eks": {"ClusterArn": f"arn:aws:eks:{REGION}:123456789012:cluster/Prod_1"}}
FSX = "fs-0123456789abcdef0.fsx.us-west-2.amazonaws.com"
LUSTRE = {"FSxLustreConfig": {"SizeInGiB": 2400, "PerUnitStorageThroughput": 125}}
CONTINUOUS = {"NodeProvisioningMode": "Continuous"}
KARPENTER = {"AutoScaling": {"Mode": "Enable", "AutoScalerType": "Karpenter"}, "ClusterRole": ROLE}


def vpc(*subnets, groups=(SG,)):
    return {"SecurityGroupIds": list(groups), "Subnets": list(subnets)}


def disk(size, **more):
    return {"EbsVolumeConfig": {"VolumeSizeInGB": size, **more}}


def slurm(*groups, **fields):
    request = {"ClusterName": "ML-1", "InstanceGroups": list(groups), "VpcConfig": vpc(ONE)}
    return merge(request, fields)


def eks(*groups, **fields):
    return slurm(*groups, **{"Orchestrator": EKS} | fields)


def cpu(name, count=1, **fields):
    return merge(group(name, count, "ml.m5.4xlarge"), fields)


def as_(role, *partitions):
    return {"NodeType": role} | ({"PartitionNames": list(partitions)} if partitions else {})


def restricted(name, **fields):
    return merge(group(name, 1), {"LifeCycleConfig": None} | fields)


def scripts(**hooks):
    return {"SourceS3Uri": "s3://other-bucket/a b/", "OnCreate": None, **hooks}


def kubernetes(labels, *taints):
    taints = [dict(zip(("Key", "Effect", "Value"), taint, strict=False)) for taint in taints]
    return {"KubernetesConfig": merge({}, {"Labels": labels or None, "Taints": taints or None})}


HEAD = cpu("head", SlurmConfig=as_("Controller"))
LEGACY = slurm(
    cpu("controller-machine", InstanceStorageConfigs=[disk(500)]),
    cpu("Login", ThreadsPerCore=1),
    group("8x-H100", 2, TrainingPlanArn=PLAN),
    Tags=tags(team="vision"),
)
ON_EKS = eks(
    group("Workers", 2, InstanceStorageConfigs=[disk(900)], **kubernetes({"a": "true"})),
    cpu("system", OverrideVpcConfig=vpc(TWO), ExecutionRole=f"{ROLE}-2"),
    NodeRecovery="None",
    **CONTINUOUS,
)
SHAPES = {
    "roles in scripts": LEGACY,
    "on EKS": ON_EKS,
    "no VPC, and two controllers": slurm(cpu("controllers", 2), group("w", 0), VpcConfig=None),
    "no scripts": slurm(
        cpu("head", LifeCycleConfig=None, SlurmConfig=as_("Controller")),
        cpu("w", LifeCycleConfig=scripts(OnInitComplete="x.sh"), SlurmConfig=as_("Compute")),
        **CONTINUOUS,
    ),
    "partitions and mounts": slurm(
        HEAD,
        cpu("a", SlurmConfig=as_("Compute", "Dev-1")),
        cpu("B", SlurmConfig=as_("Compute", "B"), InstanceStorageConfigs=[disk(5)]),
        cpu("c", InstanceStorageConfigs=[{"FsxLustreConfig": {"DnsName": FSX, "MountName": "m"}}]),
        Orchestrator={"Slurm": {"SlurmConfigStrategy": "Managed"}},
    ),
    "names that collide": slurm(cpu("GPU"), cpu("g--pu"), cpu("g-pu"), cpu("x" * 63)),
    "several subnets": slurm(
        cpu("a"),
        cpu("b", OverrideVpcConfig=vpc(TWO, THREE)),
        cpu("c", OverrideVpcConfig=vpc(THREE, groups=[OTHER_SG])),
        cpu("d", OverrideVpcConfig=vpc(ONE, groups=[OTHER_SG, SG])),
        VpcConfig=vpc(ONE, TWO, groups=[SG, OTHER_SG]),
    ),
    "spot in the older mode": eks(group("s", CapacityRequirements={"Spot": {}})),
    "labels and taints that a fleet refuses": eks(
        group(
            "a",
            OnStartDeepHealthChecks=["InstanceStress"],
            **kubernetes({"node.kubernetes.io/x": "1"}, ("t", "NoExecute", "010")),
        ),
        group("b", 1, "ml.trn1.32xlarge", **kubernetes({}, ("t", "NoSchedule"))),
        cpu("c", OnStartDeepHealthChecks=["InstanceStress"]),
        cpu("d", **kubernetes({}, ("t", "NoSchedule", "v"))),
    ),
    "made by a fleet": eks(
        cpu("system", **kubernetes({"accelfleet.io/pool": "system"})),
        group(
            "Old",
            **kubernetes(
                {"accelfleet.io/pool": "h"}, ("accelfleet.io/drain", "NoSchedule", "true")
            ),
        ),
    ),
    "Karpenter, and flexible groups": eks(
        merge(
            group("flex", 3, MinInstanceCount=2, ImageId="ami-0123456789abcdef0"),
            {
                "InstanceType": None,
                "InstanceRequirements": {"InstanceTypes": ["ml.g6.xlarge", "ml.g5.xlarge"]},
            },
        ),
        cpu(
            "keys",
            InstanceStorageConfigs=[disk(50, VolumeKmsKeyId="alias/k")],
            AutoPatchConfig={"PatchingStrategy": "WhenIdle"},
            ScheduledUpdateConfig={"ScheduleExpression": "cron(0 0 1 * ? *)"},
        ),
        TieredStorageConfig={"Mode": "Enable"},
        **KARPENTER,
        **CONTINUOUS,
    ),
    "restricted groups alone": eks(
        InstanceGroups=None,
        RestrictedInstanceGroups=[restricted("a", EnvironmentConfig=LUSTRE), restricted("b")],
        Orchestrator={"Eks": {"ClusterArn": f"arn:aws:eks:{REGION}:111122223333:cluster/x"}},
    ),
}


def create(request):
    client = boto3.Session().client("sagemaker", REGION)
    arn = client.create_cluster(**request)["ClusterArn"]

    def described():
        return client.describe_cluster(ClusterName=arn) | {"ResponseMetadata": None}

    def runs(cluster):
        """With continuous provisioning, a cluster is in service before it has its nodes."""
        full = all(one["CurrentCount"] == one["TargetCount"] for one in cluster["InstanceGroups"])
        return full and cluster["ClusterStatus"] == "InService"

    while not runs(described()):
        pass
    return described


@pytest.fixture
def from_file(tmp_path):
    def run(request, region=REGION):
        (file := tmp_path / "cluster.json").write_text(json.dumps(request, indent=2))
        return import_file(file, region)

    return run


@pytest.fixture
def resources(cloud, tmp_path, warnings):
    """What an imported fleet would put in the cloud, by type."""

    def run(imported):
        (file := tmp_path / "fleet.yaml").write_text(imported.text)
        made = registered(lambda: Fleet("f", load_fleet(file)))
        real = (r for r in made if r.request.custom and not r.type.startswith("pulumi:providers"))
        by_type = {}
        for resource in real:
            by_type.setdefault(resource.type.rpartition(":")[2], []).append(resource.inputs)
        return by_type

    return run


@pytest.mark.parametrize("shape", SHAPES)
def test_the_fleet_of_a_live_cluster_asks_for_nothing_but_that_cluster(cloud, resources, shape):
    create(SHAPES[shape])
    imported = import_live("ML-1", None)
    made = resources(imported)
    assert (list(made), imported.left) == (["Ledger", "HyperPodCluster"], [])
    adapter = HyperPodClusterAdapter(*made["HyperPodCluster"])
    live = adapter.find()
    assert adapter.plan(live).want.keys() == adapter.plan(live).have.keys()
    assert adapter.malformed() + adapter.misfit(live) + adapter.refusals(live) == []
    assert (adapter.unapplied(live), adapter.edits(live)) == ([], {})


@pytest.mark.engine
@pytest.mark.parametrize("request_", [LEGACY, ON_EKS], ids=["slurm", "eks"])
def test_the_first_up_after_an_import_only_adds_tags(cloud, tmp_path, monkeypatch, request_):
    described = create(request_)
    before, nodes = described(), holdings(open_store(cloud))
    calls, validate = [], sagemaker.validate
    monkeypatch.setattr(sagemaker, "validate", lambda *call: (calls.append(call), validate(*call)))

    (file := tmp_path / "fleet.yaml").write_text(import_live("ML-1", REGION).text)
    with opener(cloud)(file, create=True) as stack:
        plan = stack.plan()
        assert plan.losses == []
        assert [one for one in plan.capacity if one.before != one.after] == []
        stack.apply(plan)
        assert stack.plan().changes == []
    made = {change.type for change in plan.changes if not change.type.startswith("accelfleet:")}
    assert {one.rpartition(":")[2] for one in made if not one.startswith("pulumi:")} == {
        "Ledger",
        "HyperPodCluster",
    }
    writes = [(name, body) for name, body in calls if not name.startswith(("Describe", "List"))]
    assert {name for name, _ in writes} == {"AddTags"}
    assert all(tag["Key"].startswith("accelfleet") for _, body in writes for tag in body["Tags"])
    assert (described(), holdings(open_store(cloud))) == (before, nodes)
    assert nodes


def leaves(value, path=()):
    """Each scalar and each empty mapping. A group goes by its name, and other lists are sets."""
    if isinstance(value, dict) and value:
        for key, item in value.items():
            yield from leaves(item, (*path, key))
    elif isinstance(value, list):
        for item in value:
            name = item.get("InstanceGroupName", "") if isinstance(item, dict) else ""
            yield from leaves(item, (*path, f"[{name}]"))
    else:
        yield path, None if value == {} else value


def lost(request, sent):
    """What is not sent as it was written, less what only spells out a default."""
    defaults = [("OnDemand", None), ("RootVolume", False), ("InterfaceType", "efa")]
    missing = set(leaves(request)) - set(leaves(sent))
    return {(path, value) for path, value in missing if (path[-1], value) not in defaults}


@pytest.mark.parametrize("shape", SHAPES)
def test_the_fleet_of_a_file_sends_what_the_file_says(from_file, resources, shape):
    imported = from_file(request := SHAPES[shape])
    made = resources(imported)
    (sent,) = made["HyperPodCluster"]
    assert (made.keys() - {"Addon"}, imported.left) == ({"Ledger", "HyperPodCluster"}, [])
    # These two are told in the file: it names only the EKS cluster, and has a note on subnets.
    moved = {"several subnets": {"VpcConfig"}, "restricted groups alone": {"Orchestrator"}}
    assert {path[0] for path, _ in lost(request, sent)} == moved.get(shape, set())
    for field in ("InstanceStorageConfigs", "SlurmConfig", "PartitionNames", "LifeCycleConfig"):
        ours, theirs = ({p for p, _ in leaves(one) if field in p} for one in (sent, request))
        assert ours == theirs


def sample(shape, name=""):
    """A value for every field that botocore's model has."""
    if shape.type_name == "structure":
        return {key: sample(member, key) for key, member in shape.members.items()}
    if shape.type_name == "list":
        return [sample(shape.member, name)]
    texts = {
        **dict.fromkeys(("InstanceType", "InstanceTypes"), "ml.p5.48xlarge"),
        **dict.fromkeys(("ExecutionRole", "ClusterRole"), ROLE),
        **{"Subnets": ONE, "SecurityGroupIds": SG, "TrainingPlanArn": PLAN, "DnsName": FSX},
        **{"SourceS3Uri": "s3://b/p", "ClusterArn": EKS["Eks"]["ClusterArn"], "Labels": {"a": "b"}},
        **{"NextPatchDate": "2030-01-01T00:00:00Z", "NodeType": "Controller", "RootVolume": True},
    }
    if name in texts or shape.type_name == "integer":
        return texts.get(name, max(shape.metadata.get("min", 0), 1))
    return shape.metadata.get("enum", [name.lower()[:8].ljust(shape.metadata.get("min", 1), "x")])[
        0
    ]


def test_every_field_of_botocores_model_is_sent_or_named(from_file, resources):
    model = botocore.session.get_session().get_service_model("sagemaker")
    whole = sample(model.operation_model("CreateCluster").input_shape)
    whole["RestrictedInstanceGroups"][0]["InstanceGroupName"] = "other"
    # Each of these excludes another field, so it takes two requests to carry all of them.
    sides = {"Slurm": "SlurmConfig InstanceRequirements", "Eks": "KubernetesConfig InstanceType"}
    carried = set()
    for side, fields in sides.items():
        request = copy.deepcopy(whole)
        del request["Orchestrator"][side]
        request["InstanceGroups"][0]["Turbo"] = True
        if side == "Eks":
            del request["InstanceGroups"][0]["InstanceType"]
        imported = from_file(request)
        missing = lost(request, *resources(imported)["HyperPodCluster"])
        named = {left.field.rpartition(".")[2] for left in imported.left}
        assert named == {"Turbo", *fields.split()} - {"InstanceType"}
        assert all(name in imported.text for name in named)
        assert [path for path, _ in missing if named.isdisjoint(path)] == []
        carried |= set(leaves(request)) - missing
    assert set(leaves(whole)) <= carried


def test_every_machine_of_hyperpods_can_be_imported(from_file):
    # On EKS, DaemonSets take all the pods of a machine with one vCPU.
    machines = sorted(one for one in ec2.hyperpod_types() if ec2.lookup(one).vcpus > 1)
    for start in range(0, len(machines), 100):
        groups = [group(f"g{n}", 1, one) for n, one in enumerate(machines[start : start + 100])]
        for request in (slurm(*groups), eks(*groups)):
            assert len(from_file(request).fleet["clusters"]["main"]["pools"]) == len(groups)


def test_the_file_is_short_and_needs_no_overrides(from_file):
    assert from_file(LEGACY).fleet["clusters"]["main"] == {
        "kind": "hyperpod-slurm",
        "cloud_name": "ML-1",
        "slurm_config": "scripts",
        "network": {"subnets": [ONE], "security_groups": [SG]},
        "node_role": ROLE,
        "scripts": {"s3": "s3://sagemaker-scripts/v1", "on_create": "run.sh"},
        "pools": {
            "controller-machine": {
                "machine": "ml.m5.4xlarge",
                "nodes": 1,
                "disk_gib": 500,
                "role": "controller",
            },
            "login": {
                "cloud_name": "Login",
                "machine": "ml.m5.4xlarge",
                "nodes": 1,
                "threads_per_core": 1,
                "disk_gib": 0,
                "role": "login",
            },
            "pool-8x-h100": {
                "cloud_name": "8x-H100",
                "machine": "ml.p5.48xlarge",
                "nodes": 2,
                "capacity": {"training_plan": PLAN},
                "disk_gib": 0,
            },
        },
    }


@pytest.mark.parametrize(
    ("request_", "on_line", "words"),
    [
        (slurm(cpu("a", InstanceCount="${COUNT}")), "COUNT", "placeholder"),
        (slurm(cpu("a", InstanceType="ml.p5.49xlarge")), "49xlarge", "Did you mean"),
        (slurm(cpu("a", ExecutionRole="role")), '"role"', "IAM role's ARN"),
        (slurm(cpu("a", ThreadsPerCore=3)), "ThreadsPerCore", "above 2"),
        (slurm(cpu("a"), cpu("a")), '"a"', "earlier group"),
        (slurm(cpu("a"), VpcConfig=vpc("mine")), "mine", "not a subnet id"),
        (slurm(cpu("a"), NodeRecovery="Auto"), "NodeRecovery", "Automatic"),
        (slurm(cpu("a", TrainingPlanArn=PLAN.replace("west", "east"))), "us-east-2", "one region"),
        (slurm(InstanceGroups="a"), "InstanceGroups", "must be a list"),
        ([cpu("a", InstanceCount="few")], "few", "whole number"),
    ],
)
def test_a_bad_file_is_refused_at_its_line(from_file, request_, on_line, words):
    with pytest.raises(FleetError) as error:
        from_file(request_)
    (fault,) = error.value.faults
    assert words in fault.message
    assert on_line in json.dumps(request_, indent=2).split("\n")[(fault.line or 1) - 1]


def test_the_region_comes_from_an_arn_or_the_environment_and_is_never_guessed(
    from_file, monkeypatch
):
    for variable in ("AWS_REGION", "AWS_DEFAULT_REGION"):
        monkeypatch.delenv(variable, raising=False)
    assert from_file(ON_EKS, None).fleet["aws"] == {"region": REGION}
    with pytest.raises(FleetError, match="--region"):
        from_file(slurm(HEAD), None)
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    assert from_file(slurm(HEAD), None).fleet["aws"] == {"region": "eu-west-1"}


def test_what_a_fleet_cannot_say_of_a_live_cluster_is_named():
    request = slurm(
        cpu("a", ScheduledUpdateConfig={"ScheduleExpression": "x", "Newer": 1}),
        cpu("b", NetworkInterface={"InterfaceType": "efa-next"}),
        cpu("going"),
    )
    described = request | {
        "ClusterArn": f"arn:aws:sagemaker:{REGION}:123456789012:cluster/abcdefghijkl",
        "ClusterStatus": "Updating",
        "InstanceGroups": [*request["InstanceGroups"][:2], cpu("going", Status="Deleting")],
        "Tags": tags(**{"aws:cloudformation:stack-name": "s", "accelfleet:stack": "ml", "a": ""}),
    }
    imported = import_cluster(described, request)
    assert [left.field.rpartition(".")[2] for left in imported.left] == [
        "Newer",
        "NetworkInterface",
        "Tags[0]",
    ]
    assert imported.fleet["labels"] == {"a": ""}
    assert list(imported.fleet["clusters"]["main"]["pools"]) == ["a", "b"]
    for words in ("going is Deleting", "is Updating", "stack ml manages", "`destroy` deletes"):
        assert any(words in note for note in imported.notes)


def test_a_cluster_that_is_not_there_is_bad_input(cloud):
    create(LEGACY)
    for name, words in (("ML-2", "ML-1"), ("a b", "cannot be the name"), ("", "hyperpod:ml")):
        with pytest.raises(Failure, match=words) as error:
            import_live(name, REGION)
        assert error.value.status == 2


def test_an_adopted_cluster_gets_the_identity_agent_once_something_needs_it(cloud, resources):
    create(ON_EKS)
    imported = import_live("ML-1", REGION)
    made = resources(replace(imported, text=imported.text + "    training_operator: true\n"))
    assert "eks-pod-identity-agent" in [one["addonName"] for one in made["Addon"]]
    assert {"Key": "SageMaker", "Value": "true"} in made["HyperPodCluster"][0]["Tags"]


@pytest.mark.parametrize("request_", [[cpu("a")], {"InstanceGroups": [cpu("a")]}])
def test_a_file_that_goes_with_the_cluster_name_option_is_named_after_itself(tmp_path, request_):
    (tmp_path / "Lab groups.json").write_text(json.dumps(request_))
    result = import_file(tmp_path / "Lab groups.json", "us-west-2")
    cluster = result.fleet["clusters"]["main"]
    assert (cluster["cloud_name"], list(cluster["pools"])) == ("lab-groups", ["a"])
    assert any("names no VPC" in note for note in result.notes) == isinstance(request_, list)
