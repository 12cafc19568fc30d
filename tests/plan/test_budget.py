"""The cost in plans, and the budget: in `diff`, on a stack's state, and in the ledger."""

import json
from dataclasses import replace

import pytest

from accelfleet import kinds
from accelfleet.config.file.loader import load_fleet
from accelfleet.dynamic_providers.ledger import LedgerProvider
from accelfleet.kinds.holding import Resource
from accelfleet.kinds.live import Live
from accelfleet.plan import cost
from accelfleet.plan.diff import diff
from accelfleet.plan.guard import budget, migrate
from accelfleet.plan.preview import plan_of_steps
from accelfleet.plan.steps import STACK, Step, parents_of, resources_of
from support.priced import capped, ledger_of, on_aws, on_gke, under_pulumi
from support.tools import ROOT

RELEASED = ROOT / "tests" / "fixtures" / "released" / "0.1.0"


@pytest.mark.usefixtures("unpriced_hyperpod")
def test_each_form_of_a_plan_has_the_cost(run):
    old, new = on_aws("hyperpod", price=10), on_aws("hyperpod", price=10, nodes=5)
    found = run("diff", old, new, "--json")["cost"]
    assert (found["before"]["max"], found["after"]["max"]) == (20.15, 50.15)
    assert found["unpriced"] == ["c disks", "c/system"]
    assert "$20.15 → $50.15 ($21,900.00 a month more" in run("diff", old, new)
    markdown = run("diff", old, new, "--markdown")
    assert "\\$20.15 → \\$50.15" in markdown
    assert "no price is known: c disks, c/system" in markdown


@pytest.mark.parametrize(
    ("old", "new", "status"),
    [
        (on_aws(nodes=1), on_aws(nodes=2), 4),
        (on_aws(nodes=0), on_aws(nodes=1), 0),
        (on_aws(nodes=4), on_aws(nodes=3), 0),
        (on_aws(nodes=4), on_aws(nodes=4), 0),
        (on_aws(nodes={"min": 0, "max": 1}), on_aws(nodes={"min": 0, "max": 2}), 4),
        (on_aws(nodes={"min": 0, "max": 4}), on_aws(nodes={"min": 4, "max": 4}), 0),
        (on_aws(), on_aws(disk_gib=2000), 4),
        (on_aws(price=60), on_aws(price=70), 4),
        # To learn the price of what runs is no rise, and to drop it is no saving.
        (on_aws("hyperpod", nodes=8), on_aws("hyperpod", nodes=4, price=60), 0),
        (on_aws("hyperpod", nodes=4), on_aws("hyperpod", nodes=5, price=60), 4),
        (on_aws("hyperpod", nodes=4), on_aws("hyperpod", nodes=3), 0),
        (on_aws("hyperpod", nodes=4), on_aws("hyperpod", nodes=5), 2),
        (on_aws(), on_aws(machine="p9.48xlarge", like="p5.48xlarge"), 2),
        (on_gke(), on_aws("hyperpod", price=10), 0),
        (on_gke(), on_gke(top={"tpu_requests": {"r": {"tpu": "v2-8"}}}), 2),
    ],
)
@pytest.mark.usefixtures("unpriced_hyperpod")
def test_a_budget_stops_only_a_rise_that_ends_above_it(run, old, new, status):
    run("diff", old, capped(new, hourly=100), status=status)
    run("diff", old, new)


@pytest.mark.usefixtures("unpriced_hyperpod")
def test_an_unpriced_pool_that_grows_gets_its_line_and_the_fix(run):
    said = run("diff", on_aws("hyperpod"), capped(on_aws("hyperpod", nodes=3), hourly=9), status=2)
    assert said.startswith("2.yaml:8: clusters.c.pools.p: ")
    assert "Give it a `price`" in said


def test_a_loss_outranks_the_budget(run):
    edit = on_aws(), capped(on_aws(machine="p5en.48xlarge"), hourly=100)
    run("diff", *edit, status=4)
    run("diff", *edit, "--fail-on-loss", status=3)


@pytest.mark.parametrize(
    "fleet",
    [
        on_aws,
        lambda **more: on_aws("hyperpod", **more),
        lambda **more: on_gke(tpu="v5e-4", **more),
        lambda **more: on_gke(top={"tpu_requests": {"r": {"tpu": "v5e-4", **more}}}),
    ],
)
def test_a_price_or_a_budget_is_no_loss(run, fleet):
    assert run("diff", fleet(), capped(fleet(price=1), hourly=999), "--json")["losses"] == []


def released(name):
    state = json.loads((RELEASED / f"{name}.state.json").read_text())
    return load_fleet(RELEASED / f"{name}.yaml"), resources_of(state["deployment"]["resources"])


def edited(name, old, new):
    text = (RELEASED / f"{name}.yaml").read_text()
    assert old in text
    return load_fleet(RELEASED / f"{name}.yaml", text.replace(old, new, 1).encode())


def previewed(state, fleet, live=None):
    return plan_of_steps("s", [Step("same", one, one) for one in state], fleet, live).cost


def usage(billed):
    return sorted((m.name, m.items, m.units, m.size) for m in billed)


@pytest.mark.parametrize("name", ["aws-full", "gcp-full", "research"])
def test_a_stack_is_billed_for_what_its_file_says(name, monkeypatch):
    """Unpriced meters too, which a comparison of totals would miss."""
    fleet, state = released(name)
    assert previewed(state, fleet) == diff(fleet, fleet).cost
    [root] = [one.outputs for one in state if one.type == STACK]
    declared = cost.meters_of(fleet)
    assert usage(migrate.started_meters([Resource("", STACK, outputs=root)], declared)) == usage(
        declared
    )
    sides, towards = [], budget.towards
    monkeypatch.setattr(budget, "towards", lambda *a: sides.append(a[1].held) or towards(*a))
    previewed(state, fleet)
    assert usage(sides[0]) == usage(declared)


def test_the_old_price_comes_from_the_outputs():
    _, state = released("research")
    old, new = (edited("research", "nodes: 4,", f"nodes: 4, price: {n},") for n in (30, 45))
    exported = {"cost": cost.estimate(old).model_dump(mode="json")}
    state = [replace(r, outputs=r.outputs | exported) if r.type == STACK else r for r in state]
    found = previewed(state, new)
    assert found == diff(old, new).cost
    assert found.after.max - found.before.max == pytest.approx(60)


def test_a_price_that_a_stack_never_had_is_not_on_its_old_side():
    old, state = released("research")
    new = edited("research", "nodes: 4,", "nodes: 4, price: 30,")
    assert previewed(state, new) == diff(old, new).cost


def test_what_is_only_put_back_needs_no_price(unlisted):
    unlisted("tpu")
    _, state = released("research")
    parents = parents_of(state)
    held = [one for resource in state for one in kinds.recorded(resource, parents)]
    live = {one.key: Live("", spent="preempted") for one in held if one.sort.role == "request"}
    found = previewed(state, edited("research", "labels:", "budget: {hourly: 1}\nlabels:"), live)
    assert (found.needs_price, found.over_budget) == ({}, None)


def test_a_first_ledger_sees_growth_in_an_older_stacks_outputs():
    _, state = released("research")
    [root] = [one.outputs for one in state if one.type == STACK]
    for most, refused in ((8, False), (9, True)):
        fleet = edited("research", "max: 8}}", f"max: {most}}}}}\nbudget: {{hourly: 1}}")
        wanted = cost.meters_of(fleet)
        change = budget.towards(
            fleet,
            budget.Before(migrate.started_meters([Resource("", STACK, outputs=root)], wanted)),
            wanted,
        )
        assert (bool(change.over_budget), change.needs_price) == (refused, {})


def test_the_ledger_refuses_a_rise_and_unpriced_growth(cloud):
    def refusals(**pool):
        return under_pulumi(on_aws(nodes=4), capped(on_aws(**pool), hourly=100))

    assert refusals(nodes=3) == ""
    assert "over its budget of $100.00" in refusals(nodes=5)
    assert "Give it a `price`" in refusals(nodes=4, machine="p9.48xlarge", like="p5.48xlarge")
    sides = ledger_of(on_aws()), ledger_of(on_aws(price=1))
    assert not LedgerProvider().diff("ledger", *sides).changes
