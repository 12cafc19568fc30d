"""`cost` and `where`, offline."""

import re
import subprocess
import sys
from datetime import date

import pytest

from accelfleet.catalog import prices
from accelfleet.catalog.prices import Item
from support.priced import capped, on_aws, on_gke
from support.tools import STACKS

PLAN = "arn:aws:sagemaker:us-east-1:123456789012:training-plan/p"
ZONED = {"zone": "use1-az1"}


def listed(*item):
    return prices.lookup(Item(*item)).dollars


@pytest.mark.parametrize(
    ("fleet", "least", "most"),
    [
        (on_aws(nodes={"min": 1, "max": 3}), 55.04, 3 * 55.04),
        (on_aws(region="ap-northeast-1"), 2 * 68.8, 2 * 68.8),
        (on_aws(capacity={"reservation": "cr-01234567"}, **ZONED), 110.08, 110.08),
        (
            on_aws(capacity="spot", nodes=1),
            *[listed("ec2", "p5.48xlarge", "us-east-1", "spot")] * 2,
        ),
        (on_aws(price=30), 60, 60),
        (on_aws("hyperpod", region="us-west-2"), 2 * 66.048, 2 * 66.048),
        (on_aws(machine="g4dn.xlarge", other_machines=["g4dn.2xlarge"]), 2 * 0.526, 2 * 0.752),
        (on_aws("hyperpod", machine="ml.g5.8xlarge"), 6.12, 6.12),
        (
            on_gke(gpu="t4", nodes=2),
            *[2 * (0.35 + listed("gce", "n1-standard-4", "us-central1"))] * 2,
        ),
        (on_gke(gpu="l4", gpus_per_node=4, nodes=2, price=3), 6, 6),
        (on_gke(tpu="v5e-16", slices={"min": 0, "max": 2}), 0, 32 * 1.2),
        (on_gke(tpu="v5e-4", capacity="flex-start"), 0, 4 * 0.6),
        (on_gke(tpu="v5e-16", slices=2, price=0.5), 16, 16),
    ],
)
def test_a_pool_follows_its_size_region_and_purchase(run, fleet, least, most):
    line = run("cost", fleet, "--json")["pools"]["c/p"]
    assert line["hourly"] == pytest.approx({"min": least, "max": most})
    assert line["monthly"]["max"] == pytest.approx(most * 730, abs=0.01)
    assert not line["estimate"]
    assert (line["as_of"] is None) == (line["source"] == "your price")


@pytest.mark.parametrize(
    "fleet",
    [
        on_aws("hyperpod", machine="ml.g5.8xlarge", capacity={"training_plan": PLAN}, **ZONED),
        on_aws(capacity={"capacity_block": "cr-01234567"}, **ZONED),
        on_aws(machine="p9.48xlarge", like="p5.48xlarge"),
        on_gke(tpu="v5e-4", capacity={"reservation": "annual"}),
    ],
)
def test_what_no_method_can_estimate_stays_unpriced(run, fleet):
    found = run("cost", fleet, "--json")
    assert found["pools"]["c/p"]["hourly"] is None
    assert "c/p" in found["unpriced"]
    assert "Total of what is priced" in run("cost", fleet)


def test_a_request_is_priced_by_the_chip(run):
    requests = {
        "listed": {"tpu": "v5p-32", "slices": 2},
        "own": {"tpu": "v5p-32", "price": 2},
        "mixed": {"nodes": {"a": {"tpu": "v5p-8"}, "b": {"tpu": "v6e-4"}}},
    }
    found = run("cost", on_gke("us-east5-a", {"tpu_requests": requests}), "--json")
    assert found["tpu_requests"]["listed"]["hourly"]["max"] == pytest.approx(32 * 4.2)
    assert found["tpu_requests"]["own"]["hourly"]["max"] == 32
    assert found["unpriced"] == ["tpu_requests/mixed"]


def test_the_total_has_every_line(run):
    fleet = on_aws(cluster={"filesystem": {"size_gib": 2400, "throughput": 500}}, disk_gib=900)
    found = run("cost", fleet, "--json")
    assert {name: line["monthly"]["max"] for name, line in found["other"].items()} == {
        "c control plane": 73,
        "c NAT": 36.5,
        "c file system": pytest.approx(2400 * 0.34),
        "c disks": pytest.approx((2 * 900 + 2 * 100) * 0.08),
    }
    lines = [*found["pools"].values(), *found["other"].values()]
    assert (set(found["pools"]), found["unpriced"]) == ({"c/p", "c/system"}, [])
    assert found["hourly"]["max"] == pytest.approx(sum(line["hourly"]["max"] for line in lines))


def test_your_own_network_and_control_plane_are_not_counted(run):
    own = {
        "network": {"vpc": "vpc-01234567", "subnets": ["subnet-01234567", "subnet-11234567"]},
        "kubernetes": {"existing": "mine"},
    }
    for kind in ("eks", "hyperpod"):
        assert list(run("cost", on_aws(kind, cluster=own), "--json")["other"]) == ["c disks"]


@pytest.mark.usefixtures("unpriced_hyperpod")
def test_a_team_has_the_share_that_its_quota_guarantees(run):
    teams = {"teams": {"a": {"quota": {"c/p": 4}}}}
    team = run("cost", on_aws(price=40, top=teams), "--json")["teams"]["a"]
    assert team["hourly"] == {"min": 20, "max": 20}
    team = run("cost", on_aws("hyperpod", top=teams), "--json")["teams"]["a"]
    assert (team["hourly"], team["unpriced"]) == (None, ["c/p"])


@pytest.mark.usefixtures("unpriced_hyperpod")
def test_cost_exits_4_above_the_budget(run):
    run("cost", capped(on_aws(), hourly=111))
    assert "budget of $110.00" in run("cost", capped(on_aws(), hourly=110), status=4)
    assert run("cost", capped(on_aws(), monthly=80_000), "--json", status=4)["hourly"]
    assert "does not count" in run("cost", capped(on_aws("hyperpod", price=1), hourly=5))


@pytest.mark.usefixtures("unpriced_hyperpod")
def test_cost_refuses_what_a_first_up_would(run):
    said = run("cost", capped(on_aws("hyperpod", nodes=32), monthly=1000), status=2)
    assert "1.yaml:8: clusters.c.pools.p: `budget` cannot check c/p" in said
    assert re.search(r"Room left +unknown +unknown", said)


def test_the_table_has_the_budget_and_the_room(run):
    fleet = {"tpu_requests": {"r": {"tpu": "v5p-8", "price": 10}}}
    fleet = on_gke("us-east5-a", fleet)
    said = run("cost", capped(fleet, hourly=100))
    assert re.search(r"Budget +\$100.00 +\$73,000.00\nRoom left +\$60.00 +\$43,800.00", said)
    assert re.search(
        r"Over the budget by +\$10.00", run("cost", capped(fleet, hourly=30), status=4)
    )
    assert run("cost", capped(fleet, hourly=100), "--json")["room"] == 60


def test_a_stale_snapshot_warns_and_stops_nothing(run, monkeypatch):
    as_of = prices.lookup(Item("ec2", "p5.48xlarge", "us-east-1")).as_of
    monkeypatch.setattr(prices, "today", lambda: date.fromisoformat(as_of))
    assert run("cost", on_aws(), "--json")["warnings"] == []
    monkeypatch.setattr(prices, "today", lambda: date(2099, 1, 1))
    assert "stale for c/p" in run("cost", on_aws())
    assert f"dating from {as_of}" in run("diff", on_aws(), on_aws(nodes=3))


@pytest.mark.parametrize(
    "price", [-1, "$5", "5/h", "1,5", "nan", ".inf", "1e999", True, [1], 10**6]
)
def test_a_silly_price_is_refused(run, price):
    assert "1.yaml:11: clusters.c.pools.p.price: " in run("validate", on_aws(price=price), status=2)


@pytest.mark.parametrize(
    "budget", [{}, 500, {"hourly": 0}, {"monthly": -5}, {"daily": 5}, {"hourly": 1, "monthly": 9}]
)
def test_a_silly_budget_is_refused(run, budget):
    assert ": budget" in run("validate", on_aws() | {"budget": budget}, status=2)


def test_where_lists_both_clouds_cheapest_first(run):
    offers = run("where", "H100", "--json")
    rates = [offer["accelerator_hourly"] for offer in offers]
    known = [rate for rate in rates if rate is not None]
    assert rates[: len(known)] == sorted(known)
    assert all(offer["zones"] for offer in offers)
    by_place = {(offer["cloud"], offer["machine"], offer["region"]): offer for offer in offers}
    assert by_place["aws", "p5.48xlarge", "us-west-2"]["accelerator_hourly"] == 6.88
    assert by_place["aws", "ml.p5.48xlarge", "us-west-2"]["accelerator_hourly"] == 8.256
    google = by_place["gcp", "a3-highgpu-8g", "us-central1"]
    assert google["accelerator_hourly"] == pytest.approx(11.06, abs=0.01)
    assert "us-central1-a" in google["zones"]


@pytest.mark.parametrize(
    ("name", "machine"),
    [
        ("v6e", "ct6e-standard-4t"),
        ("trillium", "v6e"),
        ("v5e-16", "ct5lp-hightpu-4t"),
        ("v2", "v2"),
        ("nvidia-a100-80gb", "p4de.24xlarge"),
        ("trainium", "trn1.32xlarge"),
        ("ml.g5.8xlarge", "ml.g5.8xlarge"),
        ("e2-standard-4", "e2-standard-4"),
    ],
)
def test_where_takes_accelerators_slices_and_machines(run, name, machine):
    assert machine in {offer["machine"] for offer in run("where", name, "--json")}
    assert machine in run("where", name)


def test_where_names_the_nearest(run):
    assert "Did you mean 'h100'?" in run("where", "h1000", status=2)


@pytest.mark.parametrize(
    ("words", "absent"),
    [
        (["cost", STACKS / "research.yaml"], "pulumi boto3 botocore google"),
        (["where", "h100"], "pulumi boto3 botocore google"),
        (["validate", STACKS / "research.yaml"], "accelfleet.catalog.prices"),
    ],
)
def test_what_the_offline_commands_do_not_import(words, absent):
    command = [sys.executable, "-X", "importtime", "-m", "accelfleet.cli", *words]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in report.splitlines()}
    assert "accelfleet.cli.console" in imported
    assert imported.isdisjoint(absent.split())
