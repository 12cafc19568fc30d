"""Within one HyperPod cluster, new nodes run before old ones go, whatever happens between."""

import dataclasses
import random
from contextlib import suppress

import pytest

from accelfleet.clouds.errors import CloudError
from accelfleet.dynamic_providers import permit
from accelfleet.sandbox.sagemaker.echo import groups
from support.payloads import CONTINUOUS, cluster, group
from support.world import Engine, Killed, World, sizes

MODES = pytest.mark.parametrize("mode", [{}, CONTINUOUS], ids=["classic", "continuous"])
HEAD = group("head", 1, "ml.m5.xlarge", SlurmConfig={"NodeType": "Controller"})


def slurm(*workers, **fields):
    return cluster(HEAD, *workers, Orchestrator={"Slurm": {}}, **fields)


def asked(world):
    (stored,) = world.objects("cluster").values()
    return {name: one["InstanceCount"] for name, one in groups(stored["spec"]).items()}


def watch(world, old, new):
    """Fail at the first call after which `old` has been cut while `new` lacks nodes."""
    cut = []

    def check(operation, reply):
        if operation == "UpdateCluster" and not cut:
            (stored,) = world.objects("cluster").values()
            if any(asked(world).get(name, 0) < size for name, size in old.items()):
                cut.append(True)
                assert all(stored["counts"].get(name, 0) >= size for name, size in new.items())
        return reply

    world.tamper = check


def test_one_call_deletes_the_old_group_though_the_new_one_finds_nothing(world):
    world.aws.create_cluster(**cluster(group("old"), **CONTINUOUS))
    world.settle()
    world.inject("stockout", "train")
    world.aws.update_cluster(
        ClusterName="fleet-train", InstanceGroups=[group("new")], InstanceGroupsToDelete=["old"]
    )
    world.settle()
    assert world.aws.describe_cluster(ClusterName="fleet-train")["ClusterStatus"] == "InService"
    assert sizes(world) == {"new": 0}


@MODES
@pytest.mark.parametrize("make", [cluster, slurm])
def test_the_provider_sends_the_growth_and_the_gate_the_cuts(world, engine, make, mode):
    engine.up(make(group("old", 4), group("less", 3), group("more", 1), **mode))
    request, began = make(group("new", 4), group("less", 1), group("more", 3), **mode), world.now
    watch(world, {"old": 4, "less": 3}, {"new": 4, "more": 3})
    engine.submit(request)
    assert world.now - began < world.store.delay
    assert {"old": 4, "less": 3, "new": 4, "more": 3}.items() <= asked(world).items()
    engine.gate()
    assert [sent.get("InstanceGroupsToDelete") for sent in world.sent("UpdateCluster")] == [
        None,
        ["old"],
    ]
    assert {"new": 4, "less": 1, "more": 3}.items() <= sizes(world).items()
    assert engine.preview(request)[0] == "same"


@MODES
def test_without_stock_the_old_group_stays_and_is_a_loss_again(world, engine, mode):
    engine.up(cluster(group("old", 4), **mode))
    request = cluster(group("new", 4), **mode)
    watch(world, {"old": 4}, {"new": 4})
    for _ in range(2):
        world.inject("stockout", "train")
        with pytest.raises(CloudError, match=r"sufficient capacity.*Nothing was taken from old"):
            engine.up(request)
        engine.refresh()
        assert sizes(world)["old"] == 4
        assert engine.forecast(request).shrinks == {"old": (4, None)}
    world.inject("clear", "train")
    engine.up(request)
    assert sizes(world) == {"new": 4}


@pytest.fixture
def half_grown(world, engine):
    """`more` has 2 of its 6 nodes, and `old` is still to go."""
    engine.up(cluster(group("old"), group("more", 2), **CONTINUOUS))
    world.inject("stockout", "train")
    with pytest.raises(CloudError, match="group more has 2 of the 6 nodes"):
        engine.up(cluster(group("more", 6), **CONTINUOUS))


@pytest.mark.parametrize("less", [group("more", 2), group("more", 6, MinInstanceCount=2)])
def test_asking_for_fewer_nodes_lets_a_swap_finish(world, engine, half_grown, less):
    world.inject("stockout", "train")
    engine.up(cluster(less, **CONTINUOUS))
    assert "old" not in sizes(world)


def test_an_up_that_only_gives_up_waits_for_nothing(world, engine, half_grown):
    engine.up(cluster(group("old"), group("more", 6), **CONTINUOUS))
    world.inject("stockout", "train")
    engine.up(cluster(group("more", 6), **CONTINUOUS))
    assert sizes(world) == {"more": 2}


def test_a_finished_swap_does_not_hold_up_a_later_shrink(world, engine):
    engine.up(cluster(group("a", 4), **CONTINUOUS))
    engine.up(cluster(group("a", 3), group("b", 2), **CONTINUOUS))
    with world.store.open() as cloud:
        cloud.objects("cluster")[engine.id]["counts"]["b"] = 1
    engine.submit(cluster(group("a", 1), group("b", 2), **CONTINUOUS))
    assert asked(world) == {"a": 1, "b": 2}


def test_an_inline_program_puts_back_a_size_in_the_up_that_adds_nodes(world, engine, monkeypatch):
    engine.up(slurm(group("a", 0), group("b", 3)))
    world.inject("drift", "train/b=4")
    with monkeypatch.context() as provider:
        provider.setattr("accelfleet.dynamic_providers.process.run_id", lambda: "123")
        engine.submit(slurm(group("a", 1), group("b", 3)))
    engine.gate()
    assert sizes(world) == {"head": 1, "a": 1, "b": 3}


def test_nodes_that_still_boot_are_not_in_service(world, engine):
    engine.up(cluster(group("old"), **CONTINUOUS))
    world.tamper = lambda operation, reply: (
        dataclasses.replace(reply, body=reply.body.replace('"Running"', '"Pending"'))
        if operation == "ListClusterNodes"
        else reply
    )
    with pytest.raises(CloudError, match="gave up after 60s: group new has 0 of the 2 nodes"):
        engine.up(cluster(group("new"), **CONTINUOUS), update_timeout=60)
    assert sizes(world) == {"old": 2, "new": 2}


def test_a_cut_that_is_rolled_back_is_sent_once_and_is_owed_again(world, engine):
    engine.up(cluster(group("old")))
    engine.submit(request := cluster(group("new")))
    world.inject("rollback-update", "train")
    with pytest.raises(CloudError, match="group old is still there"):
        engine.gate()
    assert len(world.sent("UpdateCluster")) == 2
    assert engine.forecast(request).shrinks == {"old": (2, None)}


def test_the_gate_cuts_nothing_that_its_own_update_did_not_owe(world, engine, monkeypatch):
    engine.up(cluster(group("old"), group("other")))
    engine.submit(cluster(group("new"), group("other")))
    world.settle()
    with monkeypatch.context() as later:
        later.setattr("accelfleet.dynamic_providers.process.run_id", lambda: "another")
        with pytest.raises(CloudError, match="still there"):
            engine.gate()
    world.inject("drift", "train/other=5")
    with pytest.raises(CloudError, match="still there"):
        engine.gate()
    assert sizes(world) == {"old": 2, "other": 5, "new": 2}


def test_the_adding_stage_of_an_up_leaves_the_cuts_to_the_next(world, engine, tmp_path):
    engine.up(cluster(group("old"), group("other")))
    request = cluster(group("new"), group("other", ImageId="ami-0123456789abcdef0"))
    with pytest.MonkeyPatch.context() as staged:
        staged.setenv(permit.VARIABLE, str(tmp_path / "permit"))
        permit.answer(tmp_path / "permit", None, [], ["awaits train/new"])
        engine.up(request)
    assert (sizes(world)["old"], world.sent("UpdateClusterSoftware")) == (2, [])
    engine.up(request)
    assert sizes(world) == {"other": 2, "new": 2}
    assert len(world.sent("UpdateClusterSoftware")) == 1


@pytest.mark.parametrize("seed", range(12))
def test_kills_faults_and_refreshes_never_cut_before_the_new_nodes_run(tmp_path, seed):
    draw = random.Random(seed)
    mode = draw.choice([{}, CONTINUOUS])
    after, new = draw.choice(
        [
            ([group("b"), group("c", 3)], {"c": 3}),
            ([group("a", 1), group("b", 5)], {"b": 5}),
            ([group("b", 4), group("c", 1)], {"b": 4, "c": 1}),
        ]
    )
    with World(tmp_path, step=0.5).entered() as world:
        engine, request = Engine("HyperPodCluster", update_timeout=10), cluster(*after, **mode)
        engine.up(cluster(group("a", 4), group("b"), **mode))
        watch(world, {"a": 4}, new)
        for _ in range(3):
            if fault := draw.choice(["stockout", "stockout", "rollback-update", "throttle", None]):
                world.inject(fault, "train")
            world.fuse = draw.randrange(36)
            with suppress(Killed, CloudError):
                engine.up(request)
            world.fuse = None
            if draw.random() < 0.5:
                engine.pending = None  # Plain `pulumi` forgets an update that was under way.
                engine.refresh()
            if asked(world).get("a") == 4:
                assert "a" in engine.forecast(request).shrinks
        for _ in range(2):
            world.settle()
            world.inject("clear", "train")
        engine.up(request)
        assert sizes(world) == {one["InstanceGroupName"]: one["InstanceCount"] for one in after}


@MODES
def test_a_slurm_controller_is_swapped_in_one_call(world, engine, mode):
    engine.up(slurm(group("work"), **mode))
    renamed = HEAD | {"InstanceGroupName": "boss"}
    engine.up(cluster(renamed, group("work"), Orchestrator={"Slurm": {}}, **mode))
    assert sizes(world) == {"boss": 1, "work": 2}
