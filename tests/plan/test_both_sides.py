"""What is held beside the new capacity: during a swap, after a stalled one, and when retained."""

import json

import pytest

from accelfleet.config.file.loader import load_fleet
from accelfleet.deploy.engine.state import State
from accelfleet.kinds.live import Live
from accelfleet.plan.guard import stack_cost
from accelfleet.plan.preview import plan_of_steps
from accelfleet.plan.steps import Step
from accelfleet.sandbox import faults
from accelfleet.sandbox.store import Store
from support.priced import capped, on_aws, on_gke, under_pulumi
from support.tools import ROOT

A, B = {"tpu": "v5p-8", "price": 10}, {"tpu": "v5p-16", "price": 10}
RELEASED = ROOT / "tests" / "fixtures" / "released" / "0.2.0"


def tpus(hourly=100, **requests):
    return capped(on_gke("us-east5-a", {"tpu_requests": requests}), hourly=hourly)


def figures(found):
    return tuple(found["cost"][side]["max"] for side in ("before", "peak", "after"))


def test_a_budget_holds_while_both_sides_of_a_swap_do(run, cloud):
    said = run("diff", tpus(a=A), tpus(b=B), status=4)
    assert "both held: $120.00 an hour" in said
    assert "Raise `budget` for this `up`" in said
    assert "$120.00 an hour" in under_pulumi(tpus(a=A), tpus(b=B))
    # The two ways through.
    assert figures(run("diff", tpus(a=A), tpus(120, b=B), "--json")) == (40, 120, 80)
    run("diff", tpus(120, b=B), tpus(b=B))
    run("diff", tpus(a=A), tpus())
    run("diff", tpus(), tpus(b=B))


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (tpus(a=A), tpus(999, a=B), (40, 80, 80)),
        (tpus(a=A), tpus(999, b=A | {"renamed_from": "a"}), (40, 40, 40)),
        (tpus(b=A | {"renamed_from": "a"}), tpus(999, b=B), (40, 120, 80)),
        (tpus(a=A, b=B), tpus(999, a=A | {"price": 20}, b=B | {"price": 5}), (120, 120, 120)),
        (tpus(a=A | {"retain": True}), tpus(999), (40, 40, 40)),
        (tpus(a=A | {"retain": True}), tpus(999, b=B), (40, 120, 120)),
        (tpus(a=A | {"retain": True}), tpus(999, a=B | {"cloud_name": "other"}), (40, 120, 120)),
    ],
)
def test_the_peak_has_what_is_held_at_one_time(run, old, new, expected):
    assert figures(run("diff", old, new, "--json")) == expected


def test_nodes_that_move_between_pools_are_held_twice(run):
    def pools(**sizes):
        own = {k: {"machine": "p5.48xlarge", "nodes": n, "price": 50} for k, n in sizes.items()}
        return capped(on_aws(cluster={"pools": own}), hourly=220)

    found = run("diff", pools(a=3, b=1), pools(a=1, b=3), "--json", status=4)
    assert figures(found) == pytest.approx((200, 300, 200), abs=1)


def test_slices_are_held_beside_the_one_pool_that_takes_their_name(run):
    def pool(**keys):
        return on_gke("us-central1-a", {"clusters": {"c": {"kind": "gke", "pools": {"a": keys}}}})

    old, new = pool(tpu="v5e-16", slices=2, price=4), pool(gpu="l4", nodes=2, price=5)
    before, peak, after = figures(run("diff", old, new, "--json"))
    assert peak - before == pytest.approx(10, abs=0.1)
    assert peak - after == pytest.approx(128, abs=0.3)


def test_what_is_retained_makes_no_room(run, cloud):
    old = tpus(a=A | {"retain": True})
    assert "is $40.00 an hour of that" in run("diff", old, tpus(b=B), status=4)
    assert "is $40.00 an hour of that" in under_pulumi(old, tpus(b=B))
    cluster = on_aws(
        "hyperpod", price=40, cluster={"retain": True, "filesystem": {"size_gib": 1200}}
    )
    found = run("diff", cluster, cluster | {"clusters": {}}, "--json")["cost"]
    assert found["before"] == found["after"]


@pytest.mark.parametrize(("keep", "retained"), [(True, 1.2), (False, 0)])
def test_a_restricted_file_system_that_is_kept_is_no_saving(run, keep, retained):
    cluster = {
        "restricted_pools": {"r": {"machine": "ml.g5.8xlarge", "nodes": 1}},
        "restricted_filesystem": {"size_gib": 1200, "throughput": 125, "keep": keep},
    }
    old, new = (
        capped(
            on_aws("hyperpod", price=1, cluster=own), hourly=9, prices={"hyperpod-fsx-125": 0.73}
        )
        for own in (cluster, {})
    )
    assert run("diff", old, new, "--json")["cost"]["retained"] == retained


@pytest.mark.parametrize("file", sorted(RELEASED.glob("*.yaml")), ids=lambda file: file.stem)
def test_what_is_newly_counted_is_no_rise_on_a_released_stack(file):
    fleet = load_fleet(file, file.read_bytes() + b"\nbudget: {hourly: 0.01}\n")
    state = State(json.loads(file.with_suffix(".state.json").read_text())["deployment"], fleet)
    found = plan_of_steps("s", [Step("same", one, one) for one in state.resources], fleet).cost
    assert (found.over_budget, found.needs_price) == (None, {})
    assert found.before == found.peak == found.after


def test_a_stack_is_over_its_budget_by_its_live_sizes():
    file = RELEASED / "research.yaml"
    fleet = load_fleet(file, file.read_bytes() + b"\nbudget: {hourly: 450}\n")
    state = State(json.loads((RELEASED / "research.state.json").read_text())["deployment"])
    [l4] = [one for one in state.holdings if one.name == "jax/l4"]

    def verdict(nodes):
        live = {l4.key: Live("RUNNING", target=nodes)}
        return stack_cost.overspent(fleet, state.resources, state.holdings, live)

    assert verdict(2) is None
    assert "over its budget of $450.00" in verdict(40)


def test_keeping_both_after_a_stalled_swap_is_a_rise(rehearsal):
    def pulumi(*arguments, **options):
        return rehearsal.run("pulumi", *arguments, "--stack", "ml", cwd=ROOT, **options)

    rehearsal.write(tpus(a=A))
    pulumi("stack", "init")
    pulumi("up", "--yes", "--skip-preview", "--config", f"accelfleet:fleet={rehearsal.file}")
    rehearsal.write(tpus(120, b=B))
    faults.inject(Store(rehearsal.directory, 0), "long-queue", "b")
    rehearsal.cli("up", "--yes", "--allow-loss", "tpu_requests/a", status=1)

    rehearsal.write(tpus(a=A, b=B))
    assert figures(rehearsal.json("preview", status=4)) == (40, 120, 120)
    plain = pulumi("preview", status=None)
    assert "This change adds $80.00 an hour" in plain.stdout + plain.stderr
    assert plain.returncode
