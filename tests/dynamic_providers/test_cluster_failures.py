"""HyperPod clusters: honest results, and what is never given up."""

import pytest

from accelfleet.clouds.errors import CloudError
from accelfleet.sandbox.server import Reply
from support.payloads import CONTINUOUS, ROLE, cluster, group
from support.world import Engine, resize_by_hand, sizes


def test_a_cluster_that_never_worked_is_replaced_without_consent(world, engine):
    world.inject("fail-create", "train")
    with pytest.raises(CloudError, match=r"Lifecycle scripts did not run.*next `up` replaces it"):
        engine.up(cluster())
    failed, mended = engine.id, cluster(group("h100", machine="ml.p5e.48xlarge"))
    assert engine.preview(mended) == ("replace", ["spent"])
    assert "never worked" in engine.forecast(mended).spent
    engine.up(mended)
    assert list(world.objects("cluster")) == [engine.id] != [failed]


@pytest.mark.parametrize("evidence", ["the gate's tag", "its nodes", "adoption"])
def test_a_cluster_that_has_worked_is_never_replaced_unasked(world, engine, evidence):
    if evidence == "adoption":
        world.inject("fail-create", "train")
        world.aws.create_cluster(**cluster())
        world.settle()
    engine.submit(cluster(), adopt=True)
    world.settle()
    if evidence == "the gate's tag":
        engine.gate()
        resize_by_hand(world, group("h100", 0))
    world.inject("fail", "train")
    arn = engine.id
    engine.refresh()
    with pytest.raises(CloudError, match=r"Failed.*has worked before.*--replace"):
        engine.up(cluster(group("h100", 3)))
    assert list(world.objects("cluster")) == [arn]
    assert engine.forecast(None).spent is None


def test_a_rolled_back_update_fails_and_is_tried_again_with_its_removals(world, engine):
    engine.up(cluster(group("a"), group("b")))
    world.inject("rollback-update", "train")
    with pytest.raises(
        CloudError, match=r"InService \(Lifecycle scripts.*Nothing was taken from b"
    ):
        engine.up(cluster(group("a", 3)))
    assert engine.forecast(cluster(group("a", 3))).shrinks == {"b": (2, None)}
    assert engine.up(cluster(group("a", 3))) == "update"
    assert sizes(world) == {"a": 3}


def test_a_refused_update_shows_the_cause_and_is_tried_again(world, engine):
    engine.up(cluster())
    world.inject("over-quota", "train")
    with pytest.raises(CloudError, match=r"over quota: .*for cluster usage"):
        engine.up(cluster(group("h100", 9)))
    engine.up(cluster(group("h100", 9)))
    assert sizes(world) == {"h100": 9}


def test_in_service_without_nodes_is_not_yet_success(world, engine):
    engine.up(cluster(**CONTINUOUS))
    assert "lacks its minimum" in engine.progress[-1]
    assert engine.ready["InstanceGroups"][0]["CurrentCount"] == 2


@pytest.mark.parametrize("least", [None, 2])
def test_a_continuous_cluster_that_gets_no_nodes_fails_with_the_cause(world, engine, least):
    request = cluster(group("h100", MinInstanceCount=least), group("cpu", 1), **CONTINUOUS)
    world.inject("stockout", "train")
    with pytest.raises(CloudError, match="sold out: We currently do not have sufficient capacity"):
        engine.up(request)
    world.inject("clear", "train")
    engine.up(request)
    assert sizes(world) == {"h100": 2, "cpu": 1}


def test_a_group_above_its_minimum_but_short_of_its_size_is_a_warning(world, engine):
    engine.up(cluster(**CONTINUOUS))
    world.inject("stockout", "train")
    engine.up(cluster(group("h100", 8, MinInstanceCount=2), **CONTINUOUS))
    world.settle()
    engine.gate()
    (warning,) = engine.warnings
    assert warning.startswith("Group h100 has 2 of its 8 nodes (sold out: We currently do not")


def test_an_update_and_a_delete_wait_for_a_cluster_in_mid_update(world, engine):
    engine.up(cluster())
    engine.submit(cluster(group("h100", 3)))
    engine.submit(cluster(group("h100", 4)))
    assert len(world.sent("UpdateCluster")) == 2
    assert world.objects("cluster")[engine.id]["status"] == "Updating"
    engine.destroy()
    assert not world.objects("cluster")


def test_a_blocked_deletion_is_reported_at_once_with_the_cure(world, engine):
    engine.up(cluster(group("h100", 150)))
    world.inject("blocked-delete", "train")
    start = world.now
    with pytest.raises(CloudError, match=f"does not have permission.*Give {ROLE} its permissions"):
        engine.destroy()
    assert world.now - start < 5
    assert len(world.sent("ListClusterNodes")) == 2
    world.inject("clear", "train")
    engine.destroy()
    assert len(world.sent("DeleteCluster")) == 1
    assert not world.objects("cluster")


def test_a_new_role_is_waited_for_but_a_wrong_one_is_not_for_long(world, engine):
    world.inject("slow-role", "train")
    engine.up(cluster())
    assert len(world.sent("CreateCluster")) == 3
    for _ in range(100):
        world.inject("slow-role", "other")
    start = world.now
    with pytest.raises(CloudError, match="cannot assume the execution role"):
        Engine("HyperPodCluster").up(cluster(name="other"))
    assert 180 <= world.now - start < 240


def test_a_role_whose_rights_have_yet_to_spread_is_waited_for(world, engine):
    def refusing(operation, reply):
        if operation != "CreateCluster" or len(world.sent(operation)) > 2:
            return reply
        text = reply.body.replace("cannot assume the execution role", "Unable to retrieve subnets")
        assert text != reply.body
        return Reply(reply.status, text, reply.content_type)

    world.inject("slow-role", "train")
    world.tamper = refusing
    engine.up(cluster())
    assert len(world.sent("CreateCluster")) == 3
