"""What each command does with a pool that another tool owns, on both clouds."""

import json
import os
import signal
import subprocess
import time
from types import SimpleNamespace

import pytest

from accelfleet.config import FleetError, load_fleet, parse_fleet
from accelfleet.deploy import BadRequest, PlanFailed, Protected
from accelfleet.kinds.aws.holdings import FILESYSTEM
from accelfleet.kinds.holding import Holding
from accelfleet.plan.diff import diff
from accelfleet.plan.guard import keeping
from accelfleet.plan.steps import from_events
from accelfleet.sandbox import record
from accelfleet.sandbox.session import open_store
from support import foreign_eks
from support.in_process import opener
from support.owners import Eks, Gke
from support.takeover_eks import described, import_into
from support.tools import SLOW

CASES = [(Eks, "eks", "l4-dev", "L4_dev"), (Gke, "main", "l4", "l4")]


@pytest.mark.engine
@pytest.mark.parametrize(("tool", "cluster", "key", "called"), CASES, ids=["eks", "gke"])
def test_it_is_read_by_every_command_and_written_by_none(cloud, tool, cluster, key, called):
    owner, file, name = tool(), cloud.parent / "fleet.yaml", f"{cluster}/{key}"
    owner.make()
    fleet = owner.imported()
    pools = fleet["clusters"][cluster]["pools"]
    file.write_text(json.dumps(fleet))

    with opener(cloud)(file, create=True) as stack:
        plan = stack.plan()
        assert (plan.added, plan.cost.before) == ([], plan.cost.after)
        assert stack.apply(plan).pools[name].managed is False
        first, _ = stack.nodes(name)
        assert (first.healthy, first.jobs) == (True, [])

        owner.resize(called, 3)
        nodes = record.holdings(open_store(cloud))
        seen = stack.status()
        assert (seen.pools[name].managed, seen.pools[name].current_count) == (False, 3)
        assert (seen.strays, seen.unapplied) == ([], [])
        (item,) = (one for one in seen.attention if one.name == name)
        assert (item.kind, "the tool that owns it" in item.fix) == ("oversized", True)
        for refused in (
            lambda: stack.replace_node(first.id, [first.id]),
            lambda: stack.reboot_node(first.id),
            lambda: stack.upgrade_nodes(name, [name]),
            lambda: stack.plan([name]),
        ):
            with pytest.raises(BadRequest, match="managed: false"):
                refused()

        own = pools.pop(key) | {"nodes": 3, "cloud_name": called}
        pools[key] = own | {"managed": True, "adopt": True}
        file.write_text(json.dumps(fleet))
        plan = stack.plan()
        assert (plan.added, plan.cost.before) == ([], plan.cost.after)
        assert any(note.startswith("These are adopted") and name in note for note in plan.notes)
        stack.apply(plan)

        # Under a new key, the engine would take it for one pool that goes and one that is read.
        pools["other"] = own
        del pools[key]
        file.write_text(json.dumps(fleet))
        with pytest.raises(PlanFailed, match="renamed_from"):
            stack.plan()
        with pytest.raises(Protected, match="hand it back"):
            stack.destroy()
        own["renamed_from"] = key
        file.write_text(json.dumps(fleet))
        stack.apply(stack.plan())
        assert stack.destroy().strays == []
    assert record.holdings(open_store(cloud)) == nodes


@SLOW
@pytest.mark.parametrize("step", ["Ledger", "NodeGroup"])
def test_an_adoption_that_is_killed_goes_on_and_changes_nothing(rehearsal, step):
    foreign_eks.make_in(rehearsal)
    import_into(rehearsal, "--adopt")
    groups, stacks = described(rehearsal), rehearsal.directory / "backend/.pulumi/stacks"
    command = rehearsal.argv("up", rehearsal.file, "--sandbox", "--yes")
    with subprocess.Popen(command, env=rehearsal.env, start_new_session=True) as running:
        while not any(f":{step}::" in one.read_text() for one in stacks.glob("*/prod.json")):
            assert running.poll() is None
            time.sleep(0.005)
        os.killpg(running.pid, signal.SIGKILL)
    rehearsal.cli("up", "--yes")
    rehearsal.cli("preview", "--expect-no-changes")
    assert described(rehearsal) == groups
    assert all(one["managed"] for one in rehearsal.json("status")["pools"].values())


@pytest.mark.parametrize(
    ("ops", "wanted"),
    [("import", "create"), ("import same", "create"), ("import update", "update")],
)
def test_an_import_is_one_step_on_an_old_engine_and_a_new_one(ops, wanted):
    side = SimpleNamespace(
        **dict.fromkeys(["urn", "type", "parent", "id"], "u"),
        **dict.fromkeys(["inputs", "outputs", "retain_on_delete", "custom"]),
    )
    rest = {"urn": "u", "old": side, "new": side, "keys": [], "diffs": [], "detailed_diff": {}}
    (step,) = from_events(
        SimpleNamespace(op=SimpleNamespace(value=op), **rest) for op in ops.split()
    )
    assert (step.op, step.imported, step.old is None) == (wanted, True, wanted == "create")


@pytest.mark.parametrize(("retained", "causes"), [(False, 1), (True, 0)])
def test_destroy_deletes_no_file_system_that_the_file_calls_existing(retained, causes):
    id_ = "fs-0123456789abcdef0"
    network = {"subnets": foreign_eks.SUBNETS}
    cluster = {"kind": "eks", "network": network, "filesystem": {"existing": id_}}
    fleet = parse_fleet({"name": "f", "aws": {"region": "us-east-2"}, "clusters": {"c": cluster}})
    held = Holding("c", FILESYSTEM, place={"id": id_, "region": "us-east-2"}, retained=retained)
    assert len(keeping.disowned([held], fleet)) == causes


def on_gke(**pools):
    cluster = {"kind": "gke", "existing": "us-central1/lab", "pools": pools}
    gcp = {"project": "acme-ml", "zone": "us-central1-a"}
    return {"name": "f", "gcp": gcp, "clusters": {"c": cluster}}


def test_to_drop_it_from_the_file_is_no_loss_and_no_saving():
    kept = {"gpu": "l4", "managed": False}
    plan = diff(parse_fleet(on_gke(a=kept, b=kept)), parse_fleet(on_gke(a=kept)))
    assert (plan.losses, [one.name for one in plan.capacity]) == ([], ["c/a"])
    assert plan.cost.before == plan.cost.after


def test_two_fleets_may_read_one_pool_and_only_one_may_adopt_it(tmp_path):
    (overlay := tmp_path / "other.yaml").write_text("extends: base.yaml\nname: other\n")
    (tmp_path / "base.yaml").write_text(json.dumps(on_gke(a={"gpu": "l4", "managed": False})))
    assert load_fleet(overlay).name == "other"
    (tmp_path / "base.yaml").write_text(json.dumps(on_gke(a={"gpu": "l4", "adopt": True})))
    with pytest.raises(FleetError, match="would both manage the node pool 'a'"):
        load_fleet(overlay)
