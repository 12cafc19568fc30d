"""`record` and `metrics` agree on a released stack, through a rename and in a swap."""

from datetime import UTC, datetime, timedelta

import pytest

from accelfleet.config import choices
from accelfleet.config.file.loader import load
from accelfleet.deploy import FleetStack, monitoring, recording
from accelfleet.jobs.history.report import usage

RENAME = ("h100: {", "big: {renamed_from: h100, "), ("/h100", "/big")
SWAP = ("h100: {", "new: {price: 10, "), ("/h100", "/new")


def owe_h100(fleet):
    """As the adding stage of a swap leaves the cluster."""
    (cluster,) = (one for one in fleet.state.records if "InstanceGroups" in one.get("inputs", {}))
    groups = cluster["inputs"]["InstanceGroups"]
    groups[:] = [one for one in groups if one["InstanceGroupName"] != "h100"]
    cluster["outputs"]["observed"] = {"dropped": ["Groups/h100"]}


@pytest.fixture
def fleet(running):
    return running("research", "0.3.0")


@pytest.fixture
def accounts(fleet, tmp_path, monkeypatch):
    """Record an hour, and give each pool's size and dollars, on which both commands must agree."""
    file, clock = tmp_path / "fleet.yaml", [datetime(2027, 1, 1, tzinfo=UTC)]
    monkeypatch.setattr(choices, "now", lambda: clock[0])

    def read(*edits):
        text = fleet.loaded.path.read_text()
        for edit in edits:
            text = text.replace(*edit)
        file.write_text(text)
        loaded, since = load(file), clock[0] + timedelta(minutes=15)
        for _ in range(2):
            clock[0] += timedelta(minutes=15)
            assert not recording.record(fleet.engine, loaded, None, False).notes
        pools = usage(file, since=since, stack="saved").pools
        rows = {one.pool: one for one in pools if one.accelerator}
        samples = monitoring.metrics(fleet.engine, loaded.fleet).samples
        assert not [one for one in samples if one.labels.get("kind") == "short"]

        def total(gauge, label, row):
            cluster, _, pools = row.partition("/")
            names = {f"{cluster}/{pool}" for pool in pools.split("+")}
            own = (one for one in samples if one.name == f"accelfleet_{gauge}")
            return sum(one.value for one in own if one.labels[label] in names)

        for name, row in rows.items():
            assert total("pool_accelerators", "pool", name) == 4 * row.held
            assert total("cost_hourly_dollars", "item", name) == pytest.approx(4 * row.dollars)
        shared = {one.labels["pool"] for one in samples if one.name.endswith("team_quota_slots")}
        assert shared - {"train/prep"} <= rows.keys()
        return {
            name: (row.accelerator, 4 * row.held, 4 * row.dollars) for name, row in rows.items()
        }

    read.file = file
    return read


def test_a_renamed_pool_keeps_its_size_its_price_and_its_history(accounts):
    before = accounts()
    before["train/big"] = before.pop("train/h100")
    assert accounts(*RENAME) == before
    pools = usage(accounts.file, month="2027-01", stack="saved").pools
    assert [one.held for one in pools if one.accelerator == "H100"] == [32 * 3 / 4]


def test_a_pool_that_only_the_file_has_joins_no_row(accounts):
    before = accounts()
    assert accounts(*SWAP, ("  vision:", "  audio:")) == before


def test_a_group_that_a_swap_has_yet_to_delete_is_held_and_billed(fleet, accounts):
    before = accounts()["train/h100"]
    owe_h100(fleet)
    assert accounts(*SWAP)["train/h100"] == before


def test_status_and_nodes_call_such_a_group_by_its_new_name(fleet, tmp_path):
    owe_h100(fleet)
    text = fleet.loaded.path.read_text()
    for edit in RENAME:
        text = text.replace(*edit)
    (file := tmp_path / "fleet.yaml").write_text(text)
    stack = FleetStack(file, load(file), fleet.engine, tmp_path, True)
    assert stack.status().pools["train/big"].current_count == 4
    assert sum(node.pool == "train/big" for node in stack.nodes()) == 4


def test_a_pool_whose_first_up_has_not_ended_has_its_accelerator(fleet, accounts):
    before = accounts()["jax/v6e"]
    (root,) = (one for one in fleet.state.records if one["type"] == "pulumi:pulumi:Stack")
    del root["outputs"]["pools"]["jax/l4"]
    for team in root["outputs"]["teams"].values():
        team["jax"]["quota"].pop("l4", None)
    found = accounts()
    assert (found["jax/v6e"], found["jax/l4"][0]) == (before, "l4")
