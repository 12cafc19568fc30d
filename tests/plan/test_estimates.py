"""Estimates: their methods, their marks, and that a budget counts them."""

import re

import pytest

from accelfleet.catalog import accelerators, estimates, prices
from accelfleet.catalog.prices import Item, Price
from accelfleet.plan.where import where
from support.priced import capped, on_aws, on_gke, under_pulumi
from support.tools import STACKS

SPOT = on_aws("hyperpod", "us-west-2", capacity="spot")


def test_hyperpod_costs_its_usual_share_more_than_ec2_does_there():
    item = Item("hyperpod", "ml.r6i.4xlarge", "eu-west-3")
    ec2 = prices.lookup(Item("ec2", "r6i.4xlarge", "eu-west-3"))
    assert prices.lookup(item) is None
    found = estimates.price_of(item)
    assert found.dollars == pytest.approx(1.2 * ec2.dollars, rel=1e-3)
    assert found[1:4] == (estimates.BY_EC2, ec2.as_of, True)


def test_a_region_that_no_list_covers_has_its_own_level():
    iowa, tokyo = (
        estimates.price_of(Item("gpu", "t4", r)) for r in ("us-central1", "asia-northeast1")
    )
    assert not iowa.estimate and tokyo.estimate
    assert 1.1 < tokyo.dollars / iowa.dollars < 1.4


@pytest.mark.parametrize(
    ("name", "sibling", "times"), [("m6i", "32xlarge", 1), ("g4dn", "12xlarge", 2)]
)
def test_bare_metal_costs_what_its_family_does(name, sibling, times):
    base = prices.lookup(Item("ec2", f"{name}.{sibling}", "eu-west-1"))
    found = estimates.estimated(Item("ec2", f"{name}.metal", "eu-west-1"))
    assert found == Price(times * base.dollars, estimates.BY_FAMILY, base.as_of, estimate=True)


def test_a_live_price_is_the_base_of_an_estimate():
    live = {Item("tpu", "v6e", "nowhere"): Price(3, "an API", "2027-01-01")}
    found = estimates.price_of(Item("tpu", "v6e", "nowhere", "spot"), live.get)
    assert found == Price(3, estimates.CEILING, "2027-01-01", estimate=True)


@pytest.mark.parametrize(
    ("fleet", "most"),
    [
        (SPOT, 2 * 66.048),
        (on_gke("us-central1-b", tpu="v6e-4", slices=1, capacity="spot"), 4 * 2.7),
        (on_gke(gpu="h100", gpus_per_node=8, nodes={"min": 0, "max": 1}, capacity="queued"), 88.49),
    ],
)
def test_an_estimate_is_marked_wherever_it_is_shown(run, fleet, most):
    fleet = fleet | {"teams": {"t": {"quota": {"c/p": 4}}}}
    found = run("cost", fleet, "--json")
    line = found["pools"]["c/p"]
    assert (line["estimate"], line["source"]) == (True, estimates.CEILING)
    assert line["hourly"]["max"] == found["estimated"]["max"] == pytest.approx(most, abs=0.01)
    assert found["teams"]["t"]["estimate"] and not found["pools"]["c/system"]["estimate"]
    table = run("cost", fleet)
    assert re.search(r"^c/p +~\$", table, re.M) and "~ marks an estimate" in table
    assert f"up to ${most:,.2f} an hour is estimated" in run("diff", fleet, fleet)


def test_a_budget_counts_an_estimate_under_both_engines(run, cloud):
    old, new = on_aws("hyperpod", "us-west-2", capacity="spot", nodes=1), capped(SPOT, hourly=100)
    assert "over its budget" in run("diff", old, new, status=4)
    assert "over its budget" in under_pulumi(old, new)


def test_an_own_price_outranks_an_estimate(run):
    own = on_aws("hyperpod", "us-west-2", capacity="spot", price=1)
    stated = capped(SPOT, hourly=100, prices={"ml.p5.48xlarge spot": 1})
    for fleet in (own, stated):
        found = run("cost", fleet, "--json")
        assert (found["pools"]["c/p"]["hourly"]["max"], found["estimated"]["max"]) == (2, 0)
        assert found["warnings"] == []


def test_each_type_of_volume_has_its_own_price(run):
    volumes = [
        {"DeviceName": "/dev/xvda", "Ebs": {"VolumeSize": 500}},
        {"DeviceName": "/dev/xvdb", "Ebs": {"VolumeSize": 4000, "VolumeType": "io2", "Iops": 1000}},
    ]
    fleet = on_aws(nodes=1, overrides={"launchTemplate": {"BlockDeviceMappings": volumes}})
    other = run("cost", fleet, "--json")["other"]
    assert other["c disks"]["monthly"]["max"] == pytest.approx((500 + 200) * 0.08 + 4000 * 0.125)
    assert other["c disk speed"]["monthly"]["max"] == pytest.approx(65)


@pytest.mark.parametrize("file", sorted(STACKS.glob("*.yaml")), ids=lambda file: file.stem)
def test_every_example_has_a_whole_total(run, file):
    assert run("cost", file, "--json")["unpriced"] == []


@pytest.mark.parametrize("cloud_", ["aws", "gcp", "both"])
def test_every_fleet_that_init_writes_has_a_whole_total(run, cloud_):
    run("init", "new", "--cloud", cloud_)
    found = run("cost", "new/fleet.yaml", "--json")
    assert (found["unpriced"], found["warnings"]) == ([], [])


def test_nine_offers_in_ten_have_a_price(run):
    offers = [one for name in accelerators.known() if "." not in name for one in where(name)]
    priced = [one.hourly is not None for one in offers if one.accelerator]
    assert sum(priced) >= 0.9 * len(priced) > 1000
    assert "~ marks an estimate" in run("where", "t4")
