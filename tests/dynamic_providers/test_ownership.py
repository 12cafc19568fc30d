"""Namesakes, and the collisions that a preview refuses."""

import json
import os
from contextlib import contextmanager
from unittest import mock

import pytest
from pulumi.output import UNKNOWN

from accelfleet.dynamic_providers import process as pulumi_engine
from accelfleet.dynamic_providers.ownership import NAMES, backend_mark, marked_as_ours
from support.payloads import cluster, group, policy, queued, quota
from support.world import Engine, Killed, Refused, queue_by_hand

KINDS = ["HyperPodCluster", "SchedulerPolicy", "ComputeQuota", "QueuedResource"]
NEW_NETWORK = {"VpcConfig": {"SecurityGroupIds": [UNKNOWN], "Subnets": [UNKNOWN]}}


@pytest.fixture(params=KINDS)
def case(request, host):
    """A maker of stacks, and a request."""
    wanted = dict(zip(KINDS, [cluster(), policy(host), quota(host), queued()], strict=True))
    kind = request.param
    return lambda stack="prod": Engine(kind, stack, force_destroy=True), wanted[kind]


def elsewhere():
    return mock.patch.dict(os.environ, PULUMI_BACKEND_URL="s3://another-state")


@contextmanager
def as_released():
    """Version 0.1.0 marked an object with names alone."""
    names = lambda asked: {key: asked[key] for key in NAMES}  # noqa: E731
    with mock.patch("accelfleet.dynamic_providers.driver.new_owner", names):
        yield


def test_a_namesake_in_another_backend_neither_takes_nor_deletes_an_object(world, case):
    stack, request = case
    first, second = stack(), stack()
    first.up(request)
    world.calls.clear()
    with elsewhere():
        with pytest.raises(Refused, match="accelfleet/prod in another Pulumi backend"):
            second.preview(request)
        second.destroy()
    assert not world.writes()
    assert first.up(request) == "same"


def test_a_new_stack_does_not_take_the_objects_of_one_that_had_its_name(case):
    stack, request = case
    renamed, new = stack(), stack()
    renamed.up(request)
    renamed.stack, new.siblings = "old", [renamed]
    with pytest.raises(Refused, match="belongs to stack old, which once had"):
        new.preview(request)


def test_a_released_object_stays_owned_and_no_namesake_takes_it(world, case):
    stack, request = case
    old = stack()
    with as_released():
        old.up(request)
    world.calls.clear()
    assert old.up(request) == "same"
    with pytest.raises(Refused, match=r"0\.1\.0 did not record which.*adopt: true"):
        stack().preview(request)
    assert not world.writes()
    assert "backend" in old.replace(request)["owner"]
    old.destroy()
    assert stack().up(request) == "create"


def test_a_released_object_outside_every_state_is_taken_only_on_request(case):
    stack, request = case
    engine = stack()
    with as_released():
        engine.up(request, retain=True)
    first = engine.id
    engine.destroy()
    with pytest.raises(Refused, match="adopt: true"):
        engine.up(request)
    engine.up(request, adopt=True)
    assert engine.id == first
    assert engine.up(request) == "update"


def test_a_released_create_that_the_state_lists_as_pending_is_resumed(world, case):
    stack, request = case
    engine = stack()

    def kill(operation, reply):
        if operation.startswith(("Create", "POST")):
            raise Killed
        return reply

    with as_released(), mock.patch.object(world, "tamper", kill), pytest.raises(Killed):
        engine.up(request)
    world.settle()
    world.calls.clear()
    engine.recover = lambda: None  # Plain `pulumi` leaves the pending create where it is.
    engine.up(request)
    assert not [call for call in world.writes() if call.startswith(("Create", "POST"))]


def test_a_released_request_that_is_retained_is_still_asked_for_again_when_preempted(world):
    engine = Engine("QueuedResource", retain=True, wait_until_active=True)
    with as_released():
        engine.up(queued(spot={}))
    world.inject("preempt", "sweep")
    world.settle()
    assert engine.up(queued(spot={})) == "replace"


def test_a_released_stack_can_take_back_what_was_adopted_from_it(world):
    old = Engine("HyperPodCluster")
    with as_released():
        old.up(cluster())
    Engine("HyperPodCluster").up(cluster(), adopt=True)
    old.up(cluster(), adopt=True)
    old.destroy()
    assert not world.objects("cluster")


def test_a_removed_backend_tag_is_put_back(world, engine):
    engine.up(cluster())
    world.aws.delete_tags(ResourceArn=engine.id, TagKeys=["accelfleet:backend"])
    assert engine.up(cluster()) == "update"
    assert "accelfleet:backend" in world.objects("cluster")[engine.id]["tags"]


def test_a_replacement_is_no_collision_whatever_marks_the_old_object_has(world, case):
    stack, request = case
    engine = stack("before")
    engine.up(request)
    engine.stack = "after"
    engine.state["urn"] = engine.urn
    with elsewhere():
        assert engine.replace(request)["owner"]["stack"] == "after"


def test_an_adopted_request_can_be_replaced_by_another_size(world):
    queue_by_hand(world, queued())
    engine, larger = Engine("QueuedResource"), queued(node={"acceleratorType": "v5p-64"})
    engine.up(queued(), adopt=True)
    engine.parent = "Aliased"
    assert engine.preview(larger) == ("replace", ["queuedResource"])
    engine.parent = "Fleet"
    assert engine.replace(larger, adopt=True)


def test_an_object_that_the_stack_holds_under_another_urn_is_not_made_again(case):
    stack, request = case
    engine = stack()
    engine.up(request)
    engine.parent = "AnotherKind"
    for adopt in (False, True):
        with pytest.raises(Refused, match=r"holds it as another resource.*`kind`"):
            engine.replace(request, adopt=adopt)


@pytest.mark.parametrize(
    ("kind", "made", "wanted"),
    [
        (
            "HyperPodCluster",
            cluster(),
            cluster(group("h100", ExecutionRole=UNKNOWN), **NEW_NETWORK),
        ),
        ("QueuedResource", queued(), queued(node={"networkConfig": {"network": UNKNOWN}})),
    ],
)
def test_unknown_inputs_hide_neither_a_taken_name_nor_a_retained_object(world, kind, made, wanted):
    first = Engine(kind, retain=True)
    first.up(made)
    with pytest.raises(Refused, match="belongs to resource it of stack accelfleet/prod"):
        Engine(kind, "second").preview(wanted)
    for check in (first.preview, first.replace):
        with pytest.raises(Refused, match=r"is retained.*apply `retain: false`"):
            check(wanted)
    with pytest.raises(Refused, match=r"The last `up` set `retain: true`.*only that removal"):
        first.preview(wanted, retain=False)
    first.destroy()
    assert first.preview(wanted) == ("create", [])


@pytest.mark.parametrize(
    ("wanted", "cause"),
    [
        (cluster(**NEW_NETWORK), "VpcConfig is .*subnet-1.*still to be made"),
        (cluster(Orchestrator={"Slurm": {}}), "Orchestrator.Eks"),
        (cluster(group("h100", 2, "ml.g5.8xlarge", ExecutionRole=UNKNOWN)), "InstanceType"),
        (queued(node={"acceleratorType": "v5p-64"}), 'TPU of fleet-sweep is "v5p-32", not "v5p-64'),
        (queued(node={"acceleratorType": "v5p-64", "tags": [UNKNOWN]}), "v5p-64"),
        (queued(), 'network of fleet-sweep is "ml", not "default"'),
    ],
)
def test_a_preview_refuses_to_adopt_what_does_not_fit(world, wanted, cause):
    if "ClusterName" in wanted:
        world.aws.create_cluster(**cluster())
        world.settle()
    else:
        queue_by_hand(world, queued(node={"networkConfig": {"network": "ml"}}))
    with pytest.raises(Refused, match=cause):
        Engine(KINDS[0 if "ClusterName" in wanted else 3]).preview(wanted, adopt=True)


def test_unknown_inputs_alone_do_not_stop_an_adoption(world, engine):
    world.aws.create_cluster(**cluster())
    queue_by_hand(world, queued(node={"networkConfig": {"network": "ml"}}))
    assert engine.preview(cluster(group("h100", ExecutionRole=UNKNOWN)), adopt=True)[0] == "create"
    unsure = queued(node={"networkConfig": {"network": UNKNOWN}})
    assert Engine("QueuedResource").preview(unsure, adopt=True)[0] == "create"


def test_a_cloud_that_cannot_be_asked_yet_does_not_stop_a_first_preview(world, engine, capsys):
    del os.environ["AWS_ACCESS_KEY_ID"]
    assert engine.preview(cluster()) == ("create", [])
    assert "could not check whether its name is free" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("s3://state/ml", "s3://state/ml/?region=eu-west-1&profile=me", True),
        ("postgres://ann:pw@db/state", "postgres://bo:other@db/state", True),
        ("https://app.pulumi.com", "https://api.pulumi.com", True),
        ("s3://state/ml", "s3://state/web", False),
        ("s3://state?endpoint=one", "s3://state?endpoint=two", False),
    ],
)
def test_a_backend_is_known_by_where_it_is(tmp_path, one, other, same):
    marks = {backend_mark({"PULUMI_BACKEND_URL": url}, tmp_path) for url in (one, other)}
    assert (len(marks) == 1) == same


def test_the_backend_is_found_where_the_engine_looks(tmp_path):
    env = {"PULUMI_HOME": str(tmp_path)}
    assert backend_mark(env, tmp_path, "acme") != backend_mark(env, tmp_path, "other")
    (tmp_path / "credentials.json").write_text(json.dumps({"current": "gs://login"}))
    assert pulumi_engine.backend(env, tmp_path).startswith("gs://login")
    (tmp_path / "Pulumi.yaml").write_text("backend: {url: 'gs://project'}")
    assert pulumi_engine.backend(env, tmp_path / "inner").startswith("gs://project")
    assert pulumi_engine.backend({"PULUMI_BACKEND_URL": "gs://env"}, tmp_path).startswith(
        "gs://env"
    )


def test_two_backends_on_disk_differ_though_they_have_one_path(tmp_path):
    env = {"PULUMI_BACKEND_URL": "file://."}
    (tmp_path / ".pulumi").mkdir()
    first = backend_mark(env, tmp_path)
    assert backend_mark({"PULUMI_BACKEND_URL": f"file://{tmp_path}/"}, tmp_path / "x") == first
    (tmp_path / ".pulumi").rename(tmp_path / "gone")
    (tmp_path / ".pulumi").mkdir()
    assert backend_mark(env, tmp_path) != first


def test_strays_are_told_from_the_objects_of_namesakes(world, engine):
    engine.up(cluster())
    state, marks = {"resources": engine.resources}, engine.state["inputs"]["owner"]
    stray = marks | {"resource": "gone"}
    assert marked_as_ours(stray, state, "accelfleet", "renamed") is True
    assert marked_as_ours(stray, {}, "accelfleet", "prod", marks["backend"]) is True
    assert marked_as_ours(stray | {"backend": "other"}, state, "accelfleet", "prod") is False
    assert marked_as_ours(stray | {"stack": "dev"}, state, "accelfleet", "prod") is False
    assert marked_as_ours(None, state, "accelfleet", "prod") is False
    assert marked_as_ours({k: stray[k] for k in NAMES}, state, "accelfleet", "prod") is None
