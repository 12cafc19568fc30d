"""The metrics of released stacks, read from their clouds with no engine."""

import re
from dataclasses import replace
from datetime import UTC, datetime

import pytest
from prometheus_client.parser import text_string_to_metric_families

from accelfleet.config.file.loader import load_fleet
from accelfleet.deploy import monitoring
from accelfleet.deploy.status import survey
from accelfleet.jobs.queues.usage import QueueRow, Queues
from accelfleet.plan import cost
from accelfleet.plan.metrics import GAUGES, PREFIX, metrics_of
from support.tools import ROOT

NOW = datetime(2027, 1, 1, tzinfo=UTC)


def gauge(found, name, *by):
    """Its values as Prometheus reads them, by these labels."""
    pairs = [
        (" ".join(one.labels[key] for key in by), one.value)
        for family in text_string_to_metric_families(found.text())
        for one in family.samples
        if one.name == PREFIX + name
    ]
    assert len(dict(pairs)) == len(pairs)
    return dict(pairs)


def failed(found):
    return {key for key, ok in gauge(found, "read_success", "source", "name").items() if not ok}


def edited(fleet, more):
    return load_fleet(fleet.loaded.path, fleet.loaded.path.read_bytes() + more.encode())


def test_a_sound_stack_has_its_nodes_quotas_and_cost(running, monkeypatch):
    fleet, reads = running("research"), []
    export = fleet.engine.stack.export_stack
    fleet.engine.stack.export_stack = lambda: reads.append(1) or export()
    monkeypatch.delattr(survey, "find_strays")
    found = fleet.stack.metrics()
    assert (len(reads), found.notes, failed(found)) == (1, [], set())
    assert gauge(found, "needs_attention", "name") == gauge(found, "over_budget") == {}
    assert gauge(found, "pool_healthy_nodes", "pool") == gauge(found, "pool_nodes", "pool")
    held = {"train/h100": 32, "jax/v6e": 32, "jax/l4": 0, "tpu_requests/sweep": 16}
    assert gauge(found, "pool_accelerators", "pool") == held
    assert gauge(found, "team_quota_slots", "team", "pool")["language train/h100"] == 24
    least = cost.estimate(fleet.loaded.fleet).hourly.min
    assert gauge(found, "fleet_cost_hourly_dollars") == {"": pytest.approx(least)}


def test_health_and_cost_follow_the_cloud(running):
    fleet = running("research")
    before = gauge(fleet.stack.metrics(), "cost_hourly_dollars", "item")
    fleet.inject("drift", "train/h100=3")
    fleet.inject("not-ready", "jax/v6e")
    fleet.inject("preempt", "tpu_requests/sweep")
    found = fleet.stack.metrics()
    assert gauge(found, "pool_unhealthy_nodes", "pool", "status")["jax/v6e NotReady"] == 1
    assert gauge(found, "pool_healthy_nodes", "pool")["jax/v6e"] == 7
    assert "train/h100 short" in gauge(found, "needs_attention", "name", "kind")
    after = gauge(found, "cost_hourly_dollars", "item")
    assert after["train/h100"] == pytest.approx(before["train/h100"] * 3 / 4)
    assert (after["jax/v6e"], after["tpu_requests/sweep"]) == (before["jax/v6e"], 0)


def test_an_unreachable_cluster_has_no_health_and_no_use(running):
    fleet = running("research")
    fleet.inject("unreachable", "jax")
    found = fleet.stack.metrics()
    assert failed(found) == {"queues jax", "health jax/v6e", "health jax/system"}
    assert gauge(found, "pool_nodes", "pool")["jax/v6e"] == 8
    assert "jax/v6e" not in gauge(found, "pool_healthy_nodes", "pool")
    for name in ("team_quota_slots", "team_used_slots", "team_waiting_jobs"):
        assert {key.split()[0] for key in gauge(found, name, "cluster", "team", "pool")} == {
            "train"
        }
    assert found.notes


@pytest.mark.parametrize(
    ("denied", "name"),
    [("SageMaker", "train/h100"), ("/clusters/", "jax/v6e"), ("/v2/", "tpu_requests/sweep")],
)
def test_what_a_cloud_refuses_is_absent_and_so_is_the_total(running, calls, denied, name):
    fleet = running("research")
    calls.denied = [denied]
    found = monitoring.metrics(fleet.engine, edited(fleet, "budget: {hourly: 9000}\n"))
    assert {f"cloud {name}", f"nodes {name}"} <= failed(found)
    of_pool = {one.name for one in found.samples if one.labels.get("pool") == name}
    assert {one for one in of_pool if not one.endswith(("_slots", "_jobs"))} == set()
    assert name not in gauge(found, "cost_hourly_dollars", "item")
    assert gauge(found, "cost_known", "item")[name] == 0
    assert gauge(found, "fleet_cost_hourly_dollars") == {}
    # A request's size is fixed, so the budget needs no reading of it.
    assert gauge(found, "over_budget") == ({"": 0} if name.startswith("tpu") else {})


@pytest.mark.parametrize(("monthly", "over"), [(73_000, 1), (730_000, 0)])
def test_a_budget_is_by_the_hour(running, monthly, over):
    fleet = running("research")
    found = monitoring.metrics(fleet.engine, edited(fleet, f"budget: {{monthly: {monthly}}}\n"))
    assert gauge(found, "budget_hourly_dollars") == {"": monthly / 730}
    assert gauge(found, "over_budget") == {"": over}


def test_a_reservation_has_figures_only_once_it_is_read(running):
    fleet = running("gcp-full")
    found = fleet.stack.metrics()
    assert "reservation lab/gb200" in failed(found)
    assert gauge(found, "reservation_size") == {}
    assert gauge(found, "cost_known", "item")["lab auto-provisioned l4"] == 0
    fleet.inject("reservation-idle", "lab/gb200")
    found = fleet.stack.metrics()
    assert gauge(found, "reservation_size")[""] == 2 * gauge(found, "reservation_in_use")[""]
    fleet.inject("reservation-ending", "lab/gb200")
    ends = fleet.stack.status().pools["lab/gb200"].reservation.ends.timestamp()
    found = gauge(fleet.stack.metrics(), "reservation_end_timestamp_seconds", "pool")
    assert found == {"lab/gb200": pytest.approx(ends, abs=60)}


def test_pools_at_a_fallback_have_their_expiry_and_that_choices_cost(running):
    found = running("capacity", "0.2.0-terms").stack.metrics()
    names = ["serve/gpu", "hpc/gpu", "jax/gpu", "tpu_requests/sweep"]
    end = datetime(2099, 1, 1, tzinfo=UTC)
    expiries = gauge(found, "pool_expiry_timestamp_seconds", "pool")
    assert expiries == dict.fromkeys(names, end.timestamp())
    assert gauge(found, "pool_healthy_nodes", "pool")["hpc/gpu"] == 2
    assert gauge(found, "cost_hourly_dollars", "item")["jax/gpu"] > 6  # A100s, and not L4s.


def test_names_stay_text_and_no_series_comes_twice(running):
    fleet, hostile = running("research"), 'a"} 1\n# \\ é \x1b[2J'
    spec = fleet.stack.standing()
    found = survey.inspection(fleet.engine, spec, replace(fleet.state, fleet=spec), metered=True)
    row = QueueRow(team="t", cluster="c", pool=hostile, quota=8, used=0, running=1, waiting=2)
    rows = [row, row.model_copy(update={"quota": 0, "used": 4, "waiting": 0})]
    made = metrics_of(spec, found, Queues(queues=rows), NOW)
    assert gauge(made, "team_used_slots", "pool") == {'a"} 1\\n# \\ é \\x1b[2J': 4}
    figures = ("team_quota_slots", "team_running_jobs", "team_waiting_jobs", "team_borrowed_slots")
    assert [gauge(made, name).get("") for name in figures] == [8, 1, 2, None]


def test_the_page_lists_every_gauge_and_no_other():
    page = (ROOT / "docs" / "metrics.md").read_text()
    cells = " ".join(re.findall(r"^\| (`[^|]*)", page, re.M))
    assert set(re.findall(r"`(\w+)`", cells)) == GAUGES.keys()
    assert set(re.findall(rf"{PREFIX}(\w+)", page)) <= GAUGES.keys()
