"""Scheduler policies and compute quotas."""

import dataclasses

import pytest
from pulumi.output import UNKNOWN

from accelfleet.clouds.errors import CloudError
from support.payloads import cluster, policy, quota
from support.world import Engine

KINDS = pytest.mark.parametrize(
    ("kind", "make", "name"),
    [("SchedulerPolicy", policy, "priorities"), ("ComputeQuota", quota, "vision")],
)


@KINDS
def test_the_same_name_on_another_cluster_is_another_object(world, host, kind, make, name):
    other = world.aws.create_cluster(**cluster(name="other"))["ClusterArn"]
    world.settle()
    first, second = Engine(kind), Engine(kind)
    first.up(make(other))
    second.up(make(host, Description="mine"))
    assert first.id != second.id
    assert not first.refresh()


@KINDS
def test_a_removed_description_is_sent_as_empty(world, host, kind, make, name):
    engine = Engine(kind)
    engine.up(make(host, Description="text"))
    engine.up(make(host))
    assert engine.ready["Description"] == ""


@KINDS
def test_a_failed_status_does_not_block_its_own_cure(world, host, kind, make, name):
    engine = Engine(kind)
    engine.up(make(host))
    world.inject("rollback-update", name)
    with pytest.raises(CloudError, match=r"UpdateFailed \(The change could not be applied"):
        engine.up(make(host, Description="new"))
    assert engine.up(make(host, Description="new")) == "update"
    assert (engine.ready["Status"], engine.ready["Description"]) == ("Updated", "new")


@KINDS
def test_a_failed_create_is_in_state_and_is_replaced(world, host, kind, make, name):
    engine = Engine(kind)
    world.inject("fail-create", name)
    with pytest.raises(CloudError, match="CreateFailed"):
        engine.up(make(host))
    assert engine.preview(make(host)) == ("replace", ["spent"])
    engine.up(make(host))
    assert engine.ready["Status"] == "Created"


@KINDS
def test_a_lagging_read_is_not_taken_for_the_result(world, host, kind, make, name):
    engine = Engine(kind)
    engine.up(make(host))
    world.inject("stale-version", name)
    engine.up(make(host, Description="new"))
    assert [value for key, value in engine.ready.items() if key.endswith("Version")] == [2]


def test_a_plan_names_a_quotas_edit_as_the_fleet_file_does(world, host):
    engine = Engine("ComputeQuota")
    engine.up(quota(host))
    target = {"TeamName": engine.ready["ComputeQuotaTarget"]["TeamName"], "FairShareWeight": 77}
    [line] = engine.forecast(quota(host, ComputeQuotaTarget=target)).drift
    assert (line.split()[0], line.split()[-2:]) == ("weight", ["→", "77"])


def test_a_version_that_stays_stale_is_a_failure(world, host):
    engine, old = Engine("ComputeQuota"), {}
    engine.up(quota(host))
    world.tamper = lambda operation, reply: (
        old.setdefault(operation, reply) if operation.startswith("Describe") else reply
    )
    with pytest.raises(CloudError, match="stays at version 1"):
        engine.up(quota(host, accelerators=16))
    world.tamper = lambda operation, reply: reply
    assert engine.up(quota(host, accelerators=16)) == "update"


@KINDS
def test_a_new_name_or_an_unknown_cluster_replaces_it_delete_first(world, host, kind, make, name):
    engine = Engine(kind)
    engine.up(make(host))
    assert engine.preview(make(UNKNOWN)) == ("replace", ["ClusterArn"])
    diff = engine.provider.diff(
        engine.id, engine.state["outputs"], engine.inputs(make(host, Name="b"))
    )
    assert (diff.replaces, diff.delete_before_replace) == (["Name"], True)
    engine.up(make(host, Name="b"))
    assert engine.ready["Name"] == "b"


@KINDS
def test_one_in_the_way_is_adopted_whatever_its_name(world, host, kind, make, name):
    theirs = Engine(kind, stack="old")
    theirs.up(make(host, Name="made-in-the-console"))
    engine = Engine(kind)
    with pytest.raises(CloudError, match=r"stack accelfleet/old.*adopt: true"):
        engine.up(make(host))
    engine.up(make(host), adopt=True)
    assert engine.id == theirs.id
    assert engine.preview(make(host), adopt=True)[0] == "same"


def test_a_quota_of_another_team_is_not_adopted(world, host):
    world.aws.create_compute_quota(**quota(host, "speech", Name="vision"))
    with pytest.raises(CloudError, match='its team is "speech"'):
        Engine("ComputeQuota").up(quota(host), adopt=True)


def test_filled_in_dimensions_are_no_drift_and_are_not_sent_back(world, host):
    engine = Engine("ComputeQuota")
    engine.up(quota(host))
    assert engine.ready["ComputeQuotaConfig"]["ComputeQuotaResources"][1]["VCpu"] == 192
    assert not engine.refresh()
    engine.up(quota(host, accelerators=16))
    assert engine.ready["ComputeQuotaConfig"]["ComputeQuotaResources"][1]["VCpu"] == 384


def test_a_dimension_that_the_file_drops_is_dropped(world, host):
    engine, pinned = Engine("ComputeQuota"), quota(host)
    pinned["ComputeQuotaConfig"]["ComputeQuotaResources"][0]["VCpu"] = 10.5
    engine.up(pinned)
    engine.up(quota(host))
    assert engine.ready["ComputeQuotaConfig"]["ComputeQuotaResources"][1]["VCpu"] == 192


def test_a_quota_is_found_on_any_page(world, host):
    for number in range(101):
        world.aws.create_compute_quota(**quota(host, f"team{number}"))
    with pytest.raises(CloudError, match="did not make it"):
        Engine("ComputeQuota").up(quota(host, "team100"))


def test_a_deletion_that_keeps_failing_is_reported(world, host):
    engine = Engine("ComputeQuota")
    engine.up(quota(host))
    for _ in range(3):
        world.inject("blocked-delete", "vision")
    with pytest.raises(CloudError, match=r"DeleteFailed \(The change could not"):
        engine.destroy()
    engine.destroy()
    assert not world.objects("compute-quota")


def test_tags_that_cannot_be_read_are_not_taken_for_none(world, host):
    engine = Engine("ComputeQuota")
    engine.up(quota(host))
    denied = '{"__type": "AccessDeniedException", "Message": "not authorized"}'
    world.tamper = lambda operation, reply: (
        dataclasses.replace(reply, status=400, body=denied) if operation == "ListTags" else reply
    )
    with pytest.raises(CloudError, match="ListTags answered AccessDeniedException"):
        engine.refresh()


def fail_rollback(world, arn):
    with world.store.open() as cloud:
        cloud.objects(arn.split(":")[5].partition("/")[0])[arn]["status"] = "UpdateRollbackFailed"


@KINDS
def test_one_whose_rollback_failed_is_replaced_and_not_updated(world, host, kind, make, name):
    engine = Engine(kind)
    engine.up(make(host))
    fail_rollback(world, stuck := engine.id)
    with pytest.raises(CloudError, match=r"UpdateRollbackFailed.*next `up` replaces it"):
        engine.gate()
    assert engine.up(make(host)) == "replace"
    assert (engine.id != stuck, engine.ready["Status"]) == (True, "Created")
    assert not [call for call in world.writes() if call.startswith("Update")]


def test_adopting_a_quota_whose_rollback_failed_does_not_delete_it_unseen(world, host):
    arn = world.aws.create_compute_quota(**quota(host))["ComputeQuotaArn"]
    world.settle()
    fail_rollback(world, arn)
    engine = Engine("ComputeQuota")
    with pytest.raises(CloudError, match="next `up` replaces it"):
        engine.up(quota(host), adopt=True)
    assert list(world.objects("compute-quota")) == [arn]
    assert engine.preview(quota(host), adopt=True) == ("replace", ["spent"])
