"""Whose lock is cleared, and what `status` prints."""

import os
import socket
import subprocess
import sys
import time
from datetime import UTC, datetime
from unittest import mock

import pytest
from pulumi.automation import CommandResult, ConcurrentUpdateError, Deployment

from accelfleet.cli import status
from accelfleet.clouds.clients import Clouds
from accelfleet.clouds.errors import CloudError
from accelfleet.config import parse_fleet
from accelfleet.deploy import DeployError, recovery
from accelfleet.deploy.engine.lock import unlocked
from accelfleet.deploy.engine.run import Engine as Runs
from accelfleet.deploy.status import survey
from accelfleet.dynamic_providers import local_engines
from accelfleet.kinds import interrupted
from accelfleet.kinds.gcp import search
from accelfleet.plan.status.models import PoolQuota
from support.payloads import cluster, group, queued, quota
from support.world import Engine

HERE = socket.gethostname()


def dead_pid():
    process = subprocess.Popen([sys.executable, "-c", ""])
    process.wait()
    return process.pid


def locked_by(*holders, since=None, times=2, noted=True):
    """An operation that meets a lock twice, in the words of the engine's file backend."""
    since = since or datetime.now(UTC).isoformat(timespec="seconds")
    if noted:
        local_engines.note(
            os.environ, [pid for _, pid in holders], datetime.fromisoformat(since).timestamp()
        )
    lines = [
        f"  file://x.json: created by ana@{host} (pid {pid}) at {since}" for host, pid in holders
    ]
    text = "\n".join(["error: the stack is currently locked by 1 lock(s).", *lines, ""])
    refusal = ConcurrentUpdateError(CommandResult("", text, 255))
    return mock.Mock(side_effect=[*[refusal] * times, "done"])


@pytest.fixture
def stack(world, tmp_path):
    os.environ["ACCELFLEET_CACHE_DIR"] = str(tmp_path)  # The world puts the environment back.
    stack = mock.Mock()
    stack.workspace.env_vars, stack.workspace.work_dir = {}, tmp_path
    stack.name = "prod"
    return stack


def test_the_lock_of_a_dead_process_on_this_host_is_cleared(stack):
    assert unlocked(stack, locked_by((HERE, dead_pid())), print) == "done"
    stack.cancel.assert_called_once()


@pytest.mark.parametrize("note", ["none", "another container's", "of an earlier run"])
def test_the_lock_of_a_container_with_our_hostname_stays(stack, note, monkeypatch):
    pid = dead_pid()
    with monkeypatch.context() as then:
        if note == "another container's":
            then.setattr(local_engines, "space", lambda: "another")
        if note == "of an earlier run":
            then.setattr(local_engines, "time", mock.Mock(time=lambda: time.time() - 600))
        if note != "none":
            local_engines.note(os.environ, [pid], time.time() - 900)
    monkeypatch.setattr("accelfleet.deploy.engine.lock._DYING", 0)
    with pytest.raises(DeployError, match="pulumi cancel"):
        unlocked(stack, locked_by((HERE, pid), noted=False), print)
    stack.cancel.assert_not_called()


@pytest.mark.parametrize("end", [ConcurrentUpdateError, KeyboardInterrupt])
def test_an_engine_is_noted_and_is_forgotten_if_another_had_the_lock(stack, end):
    with pytest.raises(end), local_engines.watching(os.environ, ConcurrentUpdateError):
        with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as engine:
            deadline = time.time() + 30
            while not local_engines.ran_here(os.environ, engine.pid, time.time()):
                assert time.time() < deadline
                time.sleep(0.05)
        raise end(CommandResult("", "", 255))
    assert local_engines.ran_here(os.environ, engine.pid, time.time()) == (end is KeyboardInterrupt)


def test_a_holder_that_has_just_finished_is_not_cancelled(stack):
    """Another run may have the lock by then."""
    assert unlocked(stack, locked_by((HERE, dead_pid()), times=1), print) == "done"
    stack.cancel.assert_not_called()


def test_a_process_that_has_only_inherited_the_number_does_not_hold_the_lock(stack):
    operation = locked_by((HERE, os.getpid()), since="2020-01-01T00:00:00Z")
    assert unlocked(stack, operation, print) == "done"


@pytest.mark.parametrize("holders", ["alive", "elsewhere", "one of two alive", "unnamed"])
def test_any_other_lock_stays_and_its_holder_is_named(stack, holders):
    alive = (HERE, os.getpid())
    holders = {
        "alive": [alive],
        "elsewhere": [("ci-runner-7", dead_pid())],
        "one of two alive": [(HERE, dead_pid()), alive],
        "unnamed": [],
    }[holders]
    with pytest.raises(DeployError, match="pulumi cancel --stack prod") as failure:
        unlocked(stack, locked_by(*holders), print)
    assert all(f"ana@{host} (pid {pid})" in str(failure.value) for host, pid in holders)
    stack.cancel.assert_not_called()


def test_a_recorded_create_takes_the_place_of_what_it_replaced_and_keeps_its_secrets(world):
    engine = Engine("QueuedResource")
    engine.up(queued(node={"metadata": {"key": "hush"}}))
    inputs = engine.inputs(queued(node={"metadata": {"key": "hush"}}))
    secret = {"4dabf18193072939515e22adb298388d": "1b47061264138c4ac30d75fd1eb44270"}
    metadata = inputs["queuedResource"]["tpu"]["nodeSpec"][0]["node"]["metadata"]
    metadata["key"] = secret | {"plaintext": '"hush"'}
    resources = [{"urn": "urn", "pendingReplacement": True}, {"urn": "dependent"}]
    assert recovery.settle(
        "creating", {"urn": "urn", "type": engine.type, "inputs": inputs}, resources
    )
    assert (resources[0]["id"], len(resources)) == (engine.id, 2)
    assert "pendingReplacement" not in resources[0]
    assert resources[0]["outputs"]["queuedResource"] == inputs["queuedResource"]


@pytest.mark.parametrize("subnet", ["ours", "theirs", "not-ours", None])
def test_an_interrupted_create_passes_over_a_namesake_elsewhere(subnet, monkeypatch):
    monkeypatch.setattr(interrupted, "describe", lambda *_: subnet and {"subnetwork": subnet})
    inputs = {"project": "p", "location": "l", "name": "c", "subnetwork": "subnetworks/ours"}
    found = interrupted.made_by(None, "gcp:container/cluster:Cluster", inputs)
    assert found == ("projects/p/locations/l/clusters/c" if subnet == "ours" else None)


@pytest.mark.parametrize(("tags", "ours"), [({"c": "lab", "their": "own"}, True), ({}, False)])
def test_an_interrupted_add_on_is_known_by_its_tags(tags, ours, monkeypatch):
    monkeypatch.setattr(interrupted, "describe", lambda *_: {"tags": tags})
    inputs = {"clusterName": "lab", "addonName": "coredns", "tags": {"c": "lab"}}
    found = interrupted.made_by(None, "aws:eks/addon:Addon", inputs)
    assert found == ("lab:coredns" if ours else None)


@pytest.mark.parametrize("deleted", [True, False])
def test_an_interrupted_replacement_is_recorded_only_once_the_old_object_is_gone(
    deleted, stack, monkeypatch
):
    monkeypatch.setattr(interrupted, "describe", lambda *_: {"roleArn": "ours", "status": "ACTIVE"})
    token = "aws:eks/cluster:Cluster"
    new = {"urn": f"urn:pulumi:prod::p::{token}::c", "type": token, "custom": True}
    old = new | {"id": "old"} | ({"pendingReplacement": True} if deleted else {})
    pending = {"type": "creating", "resource": new | {"inputs": {"name": "c", "roleArn": "ours"}}}
    state = {"resources": [old], "pending_operations": [pending]}
    stack.export_stack.return_value = Deployment(3, state)
    monkeypatch.setattr(recovery.temporary, "import_state", imported := mock.Mock())
    recovery.recover(Runs(stack, print), Clouds(None, None))
    (saved,) = imported.call_args.args[1].deployment["resources"]
    assert (saved["id"], stack.refresh.called) == ("c" if deleted else "old", deleted)


def test_status_prints_health_held_chips_and_strays_of_this_stack_alone(
    world, stack, capsys, monkeypatch
):
    monkeypatch.setattr(search, "_listed", lambda *_, **__: [])  # The world has only TPUs.
    monkeypatch.setattr(search.gke_live, "clusters_in", lambda *_: [])
    train, sweep = Engine("HyperPodCluster"), Engine("QueuedResource")
    train.up(cluster())
    sweep.up(queued())
    stray = Engine("ComputeQuota")
    stray.up(quota(train.id))
    Engine("ComputeQuota", stack="other").up(quota(train.id, "speech"))
    Engine("QueuedResource").up(queued("lost", {"acceleratorType": "v5p-8"}))
    world.aws.update_cluster(ClusterName=train.id, InstanceGroups=[group("theirs", 1)])
    world.inject("fail", "sweep")
    world.settle()
    state = [
        engine.state
        | {"type": engine.type, "custom": True, "urn": f"urn:pulumi:prod::p::{engine.type}::{name}"}
        for name, engine in {"train": train, "sweep": sweep}.items()
    ]
    stack.export_stack.return_value.deployment = {"resources": state}
    clouds = {"aws": {"region": "us-west-2"}, "gcp": {"project": "acme-ml", "zone": "us-east5-a"}}
    fleet = parse_fleet({"name": "prod", "tpu_requests": {"sweep": {"tpu": "v5p-32"}}, **clouds})
    fleet = fleet.model_copy(update={"gcp": fleet.gcp.model_copy(update={"project": "acme"})})
    status.show(survey.survey(Runs(stack, print), fleet), as_json=False)
    text = " ".join(capsys.readouterr().out.split())
    assert "train/h100 2 of 2 InService train/theirs 1 of 1 InService not in the fleet" in text
    assert "sweep is FAILED, but still holds 16 chips" in text
    strays = text.partition("not in its state:")[2]
    assert stray.id in strays
    assert "queuedResources/lost (ACTIVE, 4 chips)" in strays
    assert strays.count("compute-quota/") == 1


def test_a_quota_bar_is_shared_in_proportion(capsys):
    quotas = {"train/h100": PoolQuota(slots=32, teams={"language": 16, "vision": 8})}
    status.show(survey.Survey(stack="prod", quotas=quotas), as_json=False)
    assert "█" * 12 + "▓" * 6 + "·" * 6 in capsys.readouterr().out


def test_status_tells_what_a_failed_swap_left(world, stack):
    train = Engine("HyperPodCluster")
    train.up(cluster())
    world.inject("rollback-update", "train")
    with pytest.raises(CloudError):
        train.up(cluster() | {"InstanceGroups": [group("h200", 3)]})
    world.settle()
    urn = f"urn:pulumi:prod::p::{train.type}::train"
    record = train.state | {"type": train.type, "custom": True, "urn": urn}
    stack.export_stack.return_value.deployment = {"resources": [record]}
    fleet = parse_fleet({"name": "prod", "aws": {"region": "us-west-2"}})
    pools = survey.survey(Runs(stack, print), fleet).pools
    new, old = pools["train/h200"], pools["train/h100"]
    assert (new.status, new.current_count, new.target_count) == ("NOT_CREATED", 0, 3)
    assert (old.managed, old.message) == (True, "The next `up` deletes it.")
