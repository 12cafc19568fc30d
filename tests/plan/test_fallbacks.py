"""Which choice a pool is at, when it may move, and what the guard and the budget make of it."""

from datetime import UTC, datetime, timedelta

import pytest

from accelfleet.config import choices
from accelfleet.config.file.loader import parse_fleet
from accelfleet.config.standing import Standing
from accelfleet.kinds.common import FLEET_TYPE, LEDGER_TYPE
from accelfleet.kinds.holding import Resource
from accelfleet.kinds.stock import ABSENT, Stock
from accelfleet.plan import expiry, fallbacks, sold_out
from accelfleet.plan.diff import diff
from accelfleet.plan.fallbacks import Attempt, Verdict
from accelfleet.plan.guard import naming
from accelfleet.plan.guard.record import Record

NOW = datetime(2031, 1, 1, tzinfo=UTC)
AZ1, AZ3, SPOT = {"zone": "usw2-az1"}, {"zone": "usw2-az3"}, {"capacity": "spot", "price": 1}


@pytest.fixture(autouse=True)
def _today(monkeypatch):
    monkeypatch.setattr(choices, "now", lambda: NOW)


def fleet(*options, key="gpu", top=None, cluster=None, **keys):
    pool = {"machine": "g5.xlarge", "nodes": 4, "zone": "usw2-az2", "price": 10} | keys
    pools = {key: pool | {"fallbacks": list(options)}}
    clusters = {"main": {"kind": "eks", "pools": pools, **(cluster or {})}}
    return parse_fleet(
        {"name": "lab", "aws": {"region": "us-west-2"}, "clusters": clusters, **(top or {})}
    )


def stack(applied, choice, *, served=True, finished=True):
    standing = Standing(
        at=NOW, choices={"main/gpu": choice}, unserved=set() if served else {"main/gpu"}
    )
    record = {"record": Record.of(applied.under(standing)).stored}
    return [
        Resource("urn:pulumi:s::p::pulumi:pulumi:Stack::root", "pulumi:pulumi:Stack"),
        Resource(f"urn:pulumi:s::p::{LEDGER_TYPE}::lab", LEDGER_TYPE, inputs=record),
        Resource(
            f"urn:pulumi:s::p::{FLEET_TYPE}::lab", FLEET_TYPE, outputs=record if finished else {}
        ),
    ]


def read(file, resources):
    return fallbacks.remembered(file, naming.named(resources, file), NOW)


@pytest.mark.parametrize(
    ("edited", "choice"),
    [
        (lambda: fleet(AZ1, SPOT), 1),
        (lambda: fleet(SPOT, AZ1), 2),
        (lambda: fleet(AZ3, SPOT, AZ1), 3),
        (lambda: fleet({"zone": "usw2-az2"}, SPOT, **AZ1), 0),
        (lambda: fleet(SPOT, AZ1, nodes=6), 2),
        (lambda: fleet(SPOT, AZ1 | {"price": 9, "nodes": 3}), 2),
        (lambda: fleet(AZ1 | {"nodes": 2}, AZ1), 2),
        (lambda: fleet(SPOT, AZ1, key="a10", renamed_from="gpu"), 2),
    ],
)
def test_the_choice_sticks_through_edits_of_the_list(edited, choice):
    standing = read(edited(), stack(fleet(AZ1, SPOT), 1)).standing
    assert (list(standing.choices.values()), standing.unserved) == ([choice], set())


def test_a_removed_choice_starts_from_the_top_and_has_not_served():
    standing = read(fleet(SPOT), stack(fleet(AZ1, SPOT), 1)).standing
    assert (standing.choices, standing.unserved) == ({"main/gpu": 0}, {"main/gpu"})


SHORT = Stock(sold_out=True)


@pytest.mark.parametrize(
    ("history", "seen", "choice", "may_move"),
    [
        ({}, [SHORT], 1, False),  # It has lost its nodes since.
        ({"finished": False}, [SHORT], 1, True),
        ({"served": False}, [SHORT], 1, True),
        ({"finished": False}, [Stock(granted=1, sold_out=True, unfinished=True)], 1, True),
        ({"finished": False}, [Stock(granted=1, sold_out=True)], 1, False),  # Jobs may have run.
        ({"finished": False}, [Stock(granted=2), Stock(sold_out=True, unfinished=True)], 1, False),
        ({"finished": False}, None, 1, False),
        ({}, [ABSENT], 0, True),
    ],
)
def test_only_what_has_never_been_in_service_may_move(history, seen, choice, may_move):
    file = fleet(AZ1, SPOT)
    standing = fallbacks.as_seen(read(file, stack(file, 1, **history)), {"main/gpu": seen}).standing
    assert (standing.choices["main/gpu"], bool(standing.unserved)) == (choice, may_move)


def test_a_pool_that_ran_before_it_had_fallbacks_has_served():
    assert not read(fleet(AZ1), stack(fleet(), 0)).standing.unserved


@pytest.mark.parametrize(
    ("parts", "overdue", "verdict"),
    [
        ([Stock(granted=3, sold_out=True)], True, Verdict.HAS_STOCK),
        ([Stock(granted=2), Stock(sold_out=True)], False, Verdict.SOLD_OUT),
        ([Stock(refused=True), Stock(sold_out=True)], True, Verdict.REFUSED),
        ([Stock(later=True)], True, Verdict.LATER),
        ([Stock(granted=2)], False, Verdict.WAITS),
        ([Stock(granted=2)], True, Verdict.SILENT),
    ],
)
def test_only_a_want_of_stock_moves_a_pool(parts, overdue, verdict):
    assert fallbacks.verdict(parts, 3, overdue) is verdict


def test_a_run_that_resumes_tries_each_choice_once():
    spec, attempts = fleet(AZ1, AZ3, SPOT).obtainables()["main/gpu"], [Attempt(2, "")]
    while (index := fallbacks.following(spec, attempts)) is not None:
        attempts.append(Attempt(index, ""))
    assert [one.choice for one in attempts] == [2, 3, 0, 1]


def losses(old, new):
    return [(one.name, one.kind) for one in diff(old, new).losses]


def test_diff_doubts_only_a_choice_that_is_removed():
    old = fleet(AZ1, SPOT)
    assert losses(old, fleet(SPOT, AZ3, AZ1, fallback_after="5m")) == []
    assert losses(old, fleet({"zone": "usw2-az2"}, SPOT | {"zone": "usw2-az2"}, **AZ1)) == []
    assert losses(fleet(), old) == []
    assert losses(old, fleet(AZ1)) == losses(old, fleet()) == [("main/gpu", "unknown")]


def test_the_plan_lists_each_choice_with_its_price_and_what_it_changes():
    larger = {"machine": "g6e.12xlarge", "nodes": 2, "price": 30}
    new = fleet(AZ1, SPOT, larger, cluster={"filesystem": {"size_gib": 1200}})
    listed = diff(new, new).choices
    assert [round(one.hourly.max) for one in listed] == [40, 40, 4, 60]
    assert [one.chosen for one in listed] == [True, False, False, False]
    assert "zone usw2-az1" in listed[1].keys
    assert [" ".join(one.changes)[:26] for one in listed[:3]] == [
        "",
        "the file system may be in ",
        "the cloud can take its nod",
    ]
    assert listed[3].changes == ["a node has 4 L40S", "it holds 8 slots in place of 4"]


def test_the_budget_counts_the_dearest_choice():
    def refusal(old, new, hourly):
        top = {"budget": {"hourly": hourly}}
        return diff(fleet(*old, top=top), fleet(*new, top=top)).cost.over_budget

    dear = AZ1 | {"price": 25}
    assert "dearest choice of main/gpu" in refusal([], [SPOT, dear], 60)
    assert refusal([], [SPOT, dear], 110) is None
    assert refusal([SPOT, dear], [dear, SPOT], 60) is None  # It raises nothing.
    assert refusal([dear], [dear | {"price": 26}], 60)


def test_a_budget_needs_the_price_of_every_choice():
    unpriced = {"machine": "p9.48xlarge", "like": "p5.48xlarge"}
    top = {"budget": {"hourly": 1000}}
    assert (
        "p9.48xlarge" in diff(fleet(top=top), fleet(unpriced, top=top)).cost.needs_price["main/gpu"]
    )


def until(hours, **keys):
    return fleet(expires=(NOW + timedelta(hours=hours)).isoformat(), **keys)


@pytest.mark.parametrize(
    ("old", "new", "lost"),
    [
        (lambda: fleet(), lambda: until(10), True),
        (lambda: until(10), lambda: until(9), True),
        (lambda: until(10), lambda: until(-1), True),
        (lambda: until(10), lambda: until(11), False),
        (lambda: until(10), lambda: fleet(), False),
        (lambda: until(-1), lambda: until(10), False),
        (lambda: fleet(nodes=0), lambda: until(10), False),
        (lambda: until(10), lambda: until(10, key="a10", renamed_from="gpu"), False),
        (lambda: until(10), lambda: until(9, key="a10", renamed_from="gpu"), True),
    ],
)
def test_an_end_that_comes_sooner_is_a_loss(old, new, lost):
    assert [kind for _, kind in losses(old(), new())] == ["released"] * lost


def test_an_end_is_no_swap():
    new = until(10).model_dump(mode="json", exclude_unset=True)
    new["clusters"]["main"]["pools"]["more"] = {"machine": "g5.xlarge", "nodes": 1}
    (loss,) = diff(fleet(), parse_fleet(new)).losses
    assert loss.is_deferred
    assert "2031-01-01 10:00 UTC" in loss.why


def test_a_monthly_budget_counts_only_the_hours_until_the_end():
    def refusal(old, new, **budget):
        top = {"budget": budget}
        return diff(old(top=top), new(top=top)).cost.over_budget

    def none(**keys):
        return fleet(nodes=0, **keys)

    def hours(count):
        return lambda **keys: until(count, **keys)

    # The pool is $40 an hour, and the rest under $500 a month.
    assert refusal(none, hours(100), monthly=5000) is None
    assert "hours left of main/gpu" in refusal(none, hours(200), monthly=5000)
    assert refusal(hours(100), hours(200), monthly=5000)
    assert refusal(hours(100), fleet, monthly=5000)
    assert refusal(none, hours(1), hourly=5000 / 730)


def test_an_end_outlasts_its_entry_until_the_pool_is_deleted():
    cluster = "urn:pulumi:s::p::accelfleet:aws:EksCluster::main"
    token = "aws:eks/nodeGroup:NodeGroup"
    inputs = {"labels": {"accelfleet.io/pool": "gpu"}}
    pool = Resource(f"urn:pulumi:s::p::{token}::main.gpu", token, cluster, inputs)
    state, other = stack(until(10), 0), fleet(key="other")
    assert list(expiry.owed([*state, pool], other)) == ["main/gpu"]
    assert expiry.owed(state, other) == expiry.owed([*state, pool], fleet()) == {}


@pytest.mark.parametrize(
    ("kind", "pool", "search"),
    [
        ("eks", {"machine": "p5.48xlarge", "nodes": 4}, "p5.48xlarge --count 32"),
        ("gke", {"gpu": "t4", "gpus_per_node": 2, "nodes": 3}, "t4 --count 6"),
        ("gke", {"tpu": "v6e-16", "slices": 2}, "ct6e-standard-4t --count 32"),
    ],
)
def test_a_sold_out_pool_gets_the_search_for_its_own_accelerators(kind, pool, search):
    cluster = {"kind": kind, "pools": {"gpu": pool | {"fallbacks": [SPOT]}}}
    homes = {"aws": {"region": "us-west-2"}, "gcp": {"project": "acme-ml", "zone": "us-central1-b"}}
    file = parse_fleet({"name": "lab", "clusters": {"main": cluster}} | homes)
    *_, last = sold_out.advice(file, "main/gpu", [Attempt(0, "sold out")])
    assert f"`accelfleet find {search} --days 7`" in last
