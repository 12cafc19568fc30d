"""HyperPod clusters: edits in place, refusals, protection and adoption."""

import pytest
from pulumi.output import UNKNOWN

from accelfleet.clouds.errors import CloudError
from support.payloads import CONTINUOUS, ROLE, cluster, group, tags
from support.world import Refused, resize_by_hand, sizes

KARPENTER = {
    **CONTINUOUS,
    "ClusterRole": ROLE + "-karpenter",
    "AutoScaling": {"Mode": "Enable", "AutoScalerType": "Karpenter"},
}
PLAN = "arn:aws:sagemaker:us-west-2:123456789012:training-plan/spring-run"
ZONE = {"SecurityGroupIds": ["sg-1"], "Subnets": ["subnet-7", "subnet-8"]}
TAINTS = [{"Key": key, "Effect": "NoSchedule"} for key in "ab"]


def flexible(*types):
    return group("h100", InstanceType=None, InstanceRequirements={"InstanceTypes": list(types)})


def restricted(count=1, size=1200):
    lustre = {"FSxLustreConfig": {"SizeInGiB": size, "PerUnitStorageThroughput": 125}}
    return [group("nova", count, LifeCycleConfig=None, EnvironmentConfig=lustre)]


def slurm(partition="gpu", strategy=None, **fields):
    return cluster(
        group("head", 1, SlurmConfig={"NodeType": "Controller"}),
        group("h100", SlurmConfig={"NodeType": "Compute", "PartitionNames": [partition]}),
        Orchestrator={"Slurm": {"SlurmConfigStrategy": strategy}},
        **fields,
    )


def test_create_returns_before_the_cluster_works_and_the_gate_waits(world, engine):
    engine.submit(cluster())
    assert world.aws.describe_cluster(ClusterName=engine.id)["ClusterStatus"] == "Creating"
    assert engine.gate()["ClusterStatus"] == "InService"
    assert engine.progress == ["Creating; nodes: h100 0/2"]


def test_groups_are_added_resized_and_removed_by_name_in_one_up(world, engine):
    engine.up(cluster(group("a"), group("b"), group("c", OverrideVpcConfig=ZONE)))
    arn = engine.id
    assert (
        engine.up(cluster(group("d"), group("c", OverrideVpcConfig=ZONE), group("a", 5)))
        == "update"
    )
    _, sent = world.sent("UpdateCluster")
    assert sent["InstanceGroupsToDelete"] == ["b"]
    assert {one["InstanceGroupName"] for one in sent["InstanceGroups"]} == {"a", "c", "d"}
    assert (engine.id, sizes(world)) == (arn, {"a": 5, "c": 2, "d": 2})


GROUP_EDITS = {
    "LifeCycleConfig": {"SourceS3Uri": "s3://sagemaker-scripts/v2", "OnCreate": "run.sh"},
    "MinInstanceCount": 1,
    "OnStartDeepHealthChecks": ["InstanceStress", "InstanceConnectivity"],
    "TrainingPlanArn": PLAN,
    "KubernetesConfig": {"Labels": {"team": "vision"}, "Taints": TAINTS},
    "InstanceStorageConfigs": [{"EbsVolumeConfig": {"VolumeSizeInGB": 500}}],
    "ScheduledUpdateConfig": {"ScheduleExpression": "cron(0 12 ? * SUN *)"},
    "AutoPatchConfig": {"PatchingStrategy": "WhenIdle"},
    "ImageId": "ami-0123456789abcdef0",
}


@pytest.mark.parametrize("field", GROUP_EDITS)
def test_a_group_field_is_set_in_place_and_unset_again(world, engine, field):
    plain = cluster(**CONTINUOUS)
    edited = cluster(group("h100", **{field: GROUP_EDITS[field]}), **CONTINUOUS)

    def stored():
        value = world.objects("cluster")[engine.id]["spec"]["InstanceGroups"][0].get(field)
        return None if value in (0, [], {"Labels": {}, "Taints": []}) else value

    engine.up(plain)
    original = stored()
    assert (engine.up(edited), stored()) == ("update", GROUP_EDITS[field])
    assert engine.preview(edited)[0] == "same"
    assert (engine.up(plain), stored()) == ("update", original)
    assert engine.preview(plain)[0] == "same"


def shared(size):
    lustre = {"SizeInGiB": size, "PerUnitStorageThroughput": 125}
    config = {"FSxLustreDeletionPolicy": "Keep", "FSxLustreConfig": lustre}
    return cluster(RestrictedInstanceGroupsConfig={"SharedEnvironmentConfig": config})


def tiered(**fields):
    return cluster(TieredStorageConfig={"Mode": "Enable", **fields})


def efa(kind):
    return cluster(group("h100", NetworkInterface={"InterfaceType": kind}))


@pytest.mark.parametrize(
    ("before", "after", "key", "sent"),
    [
        (cluster(), cluster(NodeRecovery="None"), "NodeRecovery", "None"),
        (cluster(NodeRecovery="None"), cluster(), "NodeRecovery", "Automatic"),
        (cluster(), cluster(**KARPENTER), "ClusterRole", "karpenter"),
        (cluster(**KARPENTER), cluster(**CONTINUOUS), "AutoScaling", "Disable"),
        (cluster(), tiered(), "TieredStorageConfig", "Enable"),
        (tiered(InstanceMemoryAllocationPercentage=50), tiered(), "TieredStorageConfig", "Enable"),
        (tiered(), cluster(), "TieredStorageConfig", "Disable"),
        (shared(1200), shared(2400), "RestrictedInstanceGroupsConfig", "2400"),
        (efa("efa"), efa("efa-only"), "InstanceGroups", "efa-only"),
        (slurm(), slurm("other"), "InstanceGroups", "other"),
        (slurm(), slurm(strategy="Managed"), "Orchestrator", "Managed"),
        (slurm(**CONTINUOUS), slurm("other", **CONTINUOUS), "InstanceGroups", "other"),
        (
            cluster(RestrictedInstanceGroups=restricted()),
            cluster(RestrictedInstanceGroups=restricted(2, 2400)),
            "RestrictedInstanceGroups",
            "2400",
        ),
        (
            cluster(RestrictedInstanceGroups=restricted()),
            cluster(),
            "InstanceGroupsToDelete",
            "nova",
        ),
        (
            cluster(flexible("ml.p5.48xlarge", "ml.p5e.48xlarge"), **CONTINUOUS),
            cluster(flexible("ml.p5e.48xlarge", "ml.p5.48xlarge"), **CONTINUOUS),
            "InstanceGroups",
            "['ml.p5e.48xlarge', 'ml.p5.48xlarge']",
        ),
    ],
)
def test_every_other_edit_that_aws_allows_is_sent(world, engine, before, after, key, sent):
    engine.up(before)
    assert engine.preview(before)[0] == "same"
    assert engine.up(after) == "update"
    (update,) = world.sent("UpdateCluster")
    assert sent in str(update[key])
    assert engine.preview(after)[0] == "same"


def test_a_new_image_goes_through_a_software_update_of_that_group_alone(world, engine):
    engine.up(cluster(group("a"), group("b")))
    engine.up(cluster(group("a", 3, ImageReleaseVersion="3.0.0"), group("b")))
    (sent,) = world.sent("UpdateClusterSoftware")
    assert sent["InstanceGroups"] == [{"InstanceGroupName": "a", "ImageReleaseVersion": "3.0.0"}]
    assert sizes(world) == {"a": 3, "b": 2}


NEW_POOL = "Add a pool under a new name, move the work to it, then remove the old one"
SPOT = {"CapacityRequirements": {"Spot": {}}}


@pytest.mark.parametrize(
    ("before", "after", "way_round"),
    [
        (cluster(), cluster(group("h100", machine="ml.p5e.48xlarge")), NEW_POOL),
        (cluster(), cluster(group("h100", ExecutionRole=ROLE + "2")), NEW_POOL),
        (cluster(), cluster(group("h100", ThreadsPerCore=1)), NEW_POOL),
        (cluster(), cluster(group("h100", OverrideVpcConfig=ZONE)), NEW_POOL),
        (cluster(group("h100", OverrideVpcConfig=ZONE)), cluster(), NEW_POOL),
        (cluster(**CONTINUOUS), cluster(group("h100", **SPOT), **CONTINUOUS), NEW_POOL),
        (cluster(group("h100", **SPOT), **CONTINUOUS), cluster(**CONTINUOUS), NEW_POOL),
        (cluster(flexible("ml.p5.48xlarge"), **CONTINUOUS), cluster(**CONTINUOUS), NEW_POOL),
        (
            cluster(flexible("ml.p5.48xlarge"), **CONTINUOUS),
            cluster(flexible("ml.p5e.48xlarge"), **CONTINUOUS),
            NEW_POOL,
        ),
        (cluster(RestrictedInstanceGroups=restricted()), cluster(group("nova")), NEW_POOL),
        (cluster(**CONTINUOUS), cluster(), "provisioning off"),
        (
            cluster(**KARPENTER),
            cluster(**KARPENTER | {"ClusterRole": ROLE}),
            "Turn autoscaling off",
        ),
        (slurm(**CONTINUOUS), slurm(strategy="Managed", **CONTINUOUS), "Keep it"),
    ],
)
def test_an_edit_that_aws_forbids_is_refused_at_preview(world, engine, before, after, way_round):
    engine.up(before)
    world.calls.clear()
    with pytest.raises(Refused, match=way_round):
        engine.preview(after)
    assert not world.writes()


def test_a_request_that_botocore_would_refuse_fails_the_preview(engine):
    with pytest.raises(Refused, match=r'Unknown parameter in InstanceGroups.*"Nodes"'):
        engine.preview(cluster(group("h100", Nodes=3)))


def test_the_type_of_a_group_that_was_rolled_back_may_change(world, engine):
    engine.up(cluster())
    world.inject("stockout", "train")
    with pytest.raises(CloudError, match=r"sold out: .*ml\.p5en\.48xlarge"):
        engine.up(cluster(group("h100"), group("more", machine="ml.p5en.48xlarge")))
    engine.up(cluster(group("h100"), group("more", machine="ml.p5e.48xlarge")))
    assert sizes(world) == {"h100": 2, "more": 2}


def test_only_a_new_name_network_or_eks_cluster_replaces_it(engine):
    engine.up(cluster())
    reordered = {"SecurityGroupIds": ["sg-1"], "Subnets": ["subnet-2", "subnet-1"]}
    assert engine.preview(cluster(VpcConfig=reordered)) == ("same", [])
    assert engine.preview(cluster(VpcConfig=ZONE)) == ("replace", ["VpcConfig"])
    assert engine.preview(cluster(name="other")) == ("replace", ["ClusterName", "Orchestrator"])
    assert engine.forecast(cluster(VpcConfig=ZONE)).spent is None


@pytest.mark.parametrize(
    "fields",
    [
        {"InstanceGroups": UNKNOWN},
        {"InstanceGroups": [UNKNOWN]},
        {"InstanceGroups": [group("h100", ExecutionRole=UNKNOWN, LifeCycleConfig=UNKNOWN)]},
        {"InstanceGroups": [group("h100", UNKNOWN)]},
        {"Tags": UNKNOWN, "ClusterRole": UNKNOWN},
    ],
)
def test_an_unknown_value_elsewhere_is_neither_a_replacement_nor_a_refusal(engine, fields):
    engine.up(cluster(Tags=tags(owner="ml")))
    assert engine.preview(cluster(**fields)) == ("update", [])


def test_an_unknown_network_is_shown_as_the_replacement_that_it_may_be(engine):
    engine.up(cluster())
    assert engine.preview(cluster(Orchestrator=UNKNOWN)) == ("replace", ["Orchestrator"])


def test_an_unknown_accounting_database_does_not_replace_a_slurm_cluster(engine):
    engine.up(slurm())
    assert engine.preview(slurm() | {"Orchestrator": UNKNOWN}) == ("update", [])


@pytest.mark.parametrize("groups", [[group("a", 1), group("b")], [group("a")]])
def test_protection_refuses_to_shrink_or_drop_a_group(engine, groups):
    engine.up(cluster(group("a"), group("b")), protect_groups=True)
    with pytest.raises(Refused, match="protected"):
        engine.preview(cluster(*groups), protect_groups=True)
    assert engine.up(cluster(group("a", 3), group("b")), protect_groups=True) == "update"


def test_undoing_a_resize_by_hand_is_forecast_as_a_loss_and_protection_refuses_it(world, engine):
    engine.up(cluster())
    resize_by_hand(world, group("h100", 8))
    assert engine.forecast(cluster()).shrinks == {"h100": (8, 2)}
    with pytest.raises(Refused, match="shrink from 8 to 2"):
        engine.preview(cluster(), protect_groups=True)


def test_the_autoscaler_keeps_its_counts(world, engine):
    options = {"autoscaled_groups": ["h100"]}
    engine.up(cluster(group("h100", 0), group("system", 1), **KARPENTER), **options)
    resize_by_hand(world, group("h100", 6))
    assert not engine.refresh()
    engine.up(cluster(group("h100", 0), group("system", 2), **KARPENTER), **options)
    world.settle()
    assert sizes(world) == {"h100": 6, "system": 2}


def test_adoption_keeps_the_groups_fields_and_tags_that_the_file_does_not_name(world, engine):
    theirs = group("theirs", 5, OverrideVpcConfig=ZONE, KubernetesConfig={"Taints": TAINTS})
    existing = cluster(group("h100", 4, TrainingPlanArn=PLAN), theirs, Tags=tags(cost="7"))
    arn = world.aws.create_cluster(**existing)["ClusterArn"]
    world.settle()
    assert engine.forecast(cluster(), adopt=True).shrinks == {"h100": (4, 2)}
    engine.up(cluster(group("h100", 6)), adopt=True)
    engine.up(cluster(group("h100", 7)))
    stored = world.objects("cluster")[arn]
    assert sizes(world) == {"h100": 7, "theirs": 5}
    assert stored["spec"]["InstanceGroups"][0]["TrainingPlanArn"] == PLAN
    assert len(stored["spec"]["InstanceGroups"][1]["KubernetesConfig"]["Taints"]) == 2
    assert stored["tags"]["cost"] == "7"
    assert not engine.refresh()


@pytest.mark.parametrize(
    ("wanted", "cause"),
    [
        (cluster(VpcConfig=ZONE), "VpcConfig is"),
        (cluster(group("h100", machine="ml.p5e.48xlarge")), "cannot adopt.*InstanceType"),
    ],
)
def test_a_cluster_that_cannot_become_the_declared_one_is_not_adopted(world, engine, wanted, cause):
    world.aws.create_cluster(**cluster())
    world.settle()
    with pytest.raises(CloudError, match=cause):
        engine.up(wanted, adopt=True)
    assert world.writes() == ["CreateCluster"]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (shared(2400), shared(1200)),
        (
            cluster(RestrictedInstanceGroups=restricted(size=2400)),
            cluster(RestrictedInstanceGroups=restricted(size=1200)),
        ),
    ],
)
def test_a_restricted_file_system_cannot_shrink(engine, before, after):
    engine.up(before)
    with pytest.raises(Refused, match=r"can only grow\. Keep `size_gib` at 2400"):
        engine.preview(after)


def test_protection_refuses_to_hand_a_group_with_nodes_to_karpenter_or_take_it_back(world, engine):
    fixed, scaled = (cluster(group("h100", count), **KARPENTER) for count in (4, 0))
    karpenter = {"autoscaled_groups": ["h100"]}
    engine.up(fixed, protect_groups=True)
    with pytest.raises(Refused, match="protected, and group h100 would lose its 4 nodes"):
        engine.preview(scaled, protect_groups=True, **karpenter)
    engine.up(scaled, **karpenter)
    assert engine.up(scaled, protect_groups=True, **karpenter) == "update"
    with pytest.raises(Refused, match="protected, and group h100 would lose its 4 nodes"):
        engine.preview(fixed, protect_groups=True)
    resize_by_hand(world, group("h100", 0))
    assert engine.up(fixed, protect_groups=True) == "update"
