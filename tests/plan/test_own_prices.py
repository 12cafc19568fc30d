"""A `price` makes no room by going, and does not outlive its machine."""

import pytest
import yaml

from support.priced import capped, on_aws, on_gke, under_pulumi

P5 = {"machine": "ml.p5.48xlarge", "nodes": 2}
G5 = {"machine": "g5.xlarge", "nodes": 8, "price": 1}


def hyperpod(**pools):
    return capped(on_aws("hyperpod", cluster={"pools": pools}), hourly=100)


def request(**keys):
    return on_gke("us-east5-a", {"tpu_requests": {"r": {"price": 1, **keys}}})


@pytest.mark.usefixtures("unpriced_hyperpod")
def test_removing_a_price_makes_no_room(run, cloud):
    old, priced = hyperpod(a=P5 | {"price": 40}), P5 | {"price": 40}
    for new in (hyperpod(a=P5), hyperpod(a=P5, b=priced)):
        assert "c/a once its price is removed" in run("diff", old, new, status=2)
        assert "c/a once its price is removed" in under_pulumi(old, new)
    unlimited = hyperpod(a=P5, b=priced) | {"budget": None}
    assert run("diff", old, unlimited, "--json")["cost"]["after"]["max"] == 160.15


def test_a_price_may_give_way_to_the_list_price(run):
    run("diff", on_aws(price=60), capped(on_aws(), hourly=115))


@pytest.mark.usefixtures("unpriced_hyperpod")
def test_no_rise_passes_beside_a_large_unknown(run):
    old = hyperpod(a=P5, b=P5 | {"price": 10})
    new = hyperpod(a=P5, b=P5 | {"price": 10, "nodes": 3})
    assert "the total leaves out c/a" in run("diff", old, new, status=2)
    run("diff", new, old)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (on_aws(**G5), on_aws(**G5 | {"machine": "p5.48xlarge"})),
        (on_aws(**G5), on_aws(**G5, other_machines=["g5.16xlarge"])),
        (on_aws(price=5, capacity="spot"), on_aws(price=5)),
        (on_aws("hyperpod", price=20, capacity="spot"), on_aws("hyperpod", price=20)),
        (on_aws("hyperpod", machine="g5.xlarge", price=1), on_aws("hyperpod", price=1)),
        (
            on_aws("hyperpod", machine="g5.xlarge", price=1),
            on_aws(
                "hyperpod", machine="g5.xlarge", price=1, overrides={"InstanceType": P5["machine"]}
            ),
        ),
        (on_gke(gpu="t4", price=0.5), on_gke(gpu="t4", gpus_per_node=4, price=0.5)),
        (request(tpu="v6e-4"), request(tpu="v5p-8")),
    ],
)
def test_a_price_does_not_follow_an_edit_to_dearer_hardware(run, cloud, old, new):
    assert "keeps the `price` that it had" in run("diff", old, capped(new, hourly=999), status=2)
    assert "keeps the `price` that it had" in under_pulumi(old, capped(new, hourly=999))
    assert "keeps the `price` that it had" in run("diff", old, new)


def test_without_a_budget_the_plan_counts_the_new_machine_at_its_list_price(run):
    new = on_aws(**G5 | {"machine": "p5.48xlarge"})
    assert run("diff", on_aws(**G5), new, "--json")["cost"]["after"]["max"] > 8 * 55
    assert "under a tenth of the list price" in run("cost", new)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (on_aws(**G5), on_aws(**G5 | {"machine": "p5.48xlarge", "price": 40})),
        (on_aws(price=40), on_aws(machine="p4d.24xlarge", price=40)),
        (on_aws("hyperpod", price=40), on_aws("hyperpod", price=40, capacity="spot")),
        (request(tpu="v5p-8"), request(tpu="v5p-16")),
    ],
)
def test_a_price_that_is_new_or_still_covers_the_hardware_passes(run, old, new):
    assert "keeps the `price`" not in run("diff", old, capped(new, hourly=999))


def test_an_overlay_inherits_a_price_only_with_its_machine(run, tmp_path):
    def overlay(**pool):
        return {"extends": "base.yaml", "name": "b", "clusters": {"c": {"pools": {"p": pool}}}}

    (tmp_path / "base.yaml").write_text(yaml.safe_dump(capped(on_aws(**G5), hourly=100)))
    found = run("cost", overlay(machine="p5.48xlarge"), "--json", status=4)
    assert found["pools"]["c/p"]["hourly"]["max"] == pytest.approx(8 * 55.04)
    assert run("cost", overlay(nodes=9), "--json")["pools"]["c/p"]["hourly"]["max"] == 9
    run("cost", overlay(machine="p5.48xlarge", price=10))
