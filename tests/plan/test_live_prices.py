"""`cost --live`, through the real clients: on the sandbox, and on replies made for each trap."""

import json
import os

import pytest

from accelfleet.catalog import prices
from accelfleet.catalog.prices import Item
from accelfleet.clouds.gcp.prices import Skus
from accelfleet.sandbox.prices import PRICES
from accelfleet.sandbox.server import Reply, serve
from accelfleet.sandbox.store import Store
from support.priced import capped, on_aws, on_gke


def set_price(cloud, key, dollars):
    with Store(cloud, 0).open() as held:
        held.objects(PRICES)[key] = {"dollars": dollars}


@pytest.mark.usefixtures("unpriced_hyperpod")
def test_live_prices_fill_gaps_and_are_cached(run, cloud):
    fleet = on_aws("hyperpod", "us-west-2", {"filesystem": {"size_gib": 1200}})
    set_price(cloud, "hyperpod ml.p5.48xlarge us-west-2 on-demand", 70)
    found = run("cost", fleet, "--live", "--json")
    assert found["pools"]["c/p"]["hourly"]["max"] == 140
    lines = [found["pools"]["c/p"], *(found["other"][f"c {n}"] for n in ("NAT", "file system"))]
    assert {line["source"] for line in lines} == {"AWS Price List API"}
    assert "No live price was found for hyperpod ml.m5.4xlarge" in found["warnings"][0]
    set_price(cloud, "hyperpod ml.p5.48xlarge us-west-2 on-demand", 80)
    assert run("cost", fleet, "--live", "--json") == found
    assert run("cost", fleet, "--json")["pools"]["c/p"]["hourly"] is None
    (cloud / "cache" / "prices.json").write_text("[not a cache")
    assert run("cost", fleet, "--live", "--json")["pools"]["c/p"]["hourly"]["max"] == 160


@pytest.mark.parametrize(
    ("fleet", "source"),
    [
        (on_aws(), "AWS Price List API"),
        (on_aws(capacity="spot"), "EC2 spot price API"),
        (on_gke(gpu="l4", gpus_per_node=4), "Cloud Billing Catalog API"),
        (on_gke(tpu="v5e-8", capacity="flex-start"), "Cloud Billing Catalog API"),
        (on_gke("us-west4-a", tpu="v5e-8", capacity="spot"), "Cloud Billing Catalog API"),
    ],
)
def test_live_and_snapshot_agree_where_the_sandbox_has_the_same_prices(run, cloud, fleet, source):
    live, offline = (run("cost", fleet, "--json", *flags) for flags in (["--live"], []))
    assert live["pools"]["c/p"]["source"] == source
    assert live["hourly"] == pytest.approx(offline["hourly"], rel=1e-4)


def test_cost_starts_the_sandbox_itself(offline):
    offline.write(on_aws())
    result = offline.cli("cost", "--live", "--json")
    assert json.loads(result.stdout)["pools"]["c/p"]["source"] == "AWS Price List API"
    assert "Rehearsing in the sandbox" in result.stderr


@pytest.mark.usefixtures("unpriced_hyperpod")
def test_every_page_is_read_and_only_the_whole_usage_type_counts(run, cloud):
    def product(usage, dollars):
        terms = {"OnDemand": {"t": {"priceDimensions": {"d": {"pricePerUnit": {"USD": dollars}}}}}}
        return json.dumps({"product": {"attributes": {"usagetype": usage}}, "terms": terms})

    def answer(request):
        if "NextToken" in json.loads(request.body):
            return Reply(
                200, json.dumps({"PriceList": [product("USE1-Cluster:ml.p5.48xlarge", "7")]})
            )
        others = ["USE1-ReservedCluster:ml.p5.48xlarge", "USE1-Cluster:ml.p5.48xlarge-Reserved"]
        page = [
            *(product(usage, "99") for usage in others),
            product("USE1-Cluster:ml.m5.4xlarge", "0"),
        ]
        return Reply(200, json.dumps({"PriceList": page, "NextToken": "more"}))

    with serve(answer) as url:
        os.environ["AWS_ENDPOINT_URL_PRICING"] = url
        found = run("cost", on_aws("hyperpod"), "--live", "--json")
    assert found["pools"]["c/p"]["hourly"]["max"] == 14
    assert "c/system" in found["unpriced"]


@pytest.mark.parametrize(
    ("fleet", "variable", "body"),
    [
        (
            on_aws(),
            "AWS_ENDPOINT_URL_PRICING",
            {"__type": "AccessDeniedException", "message": "no leave for this"},
        ),
        (
            on_gke(gpu="l4"),
            "CLOUDSDK_API_ENDPOINT_OVERRIDES_CLOUDBILLING",
            {"error": {"message": "no leave for this"}},
        ),
    ],
)
def test_a_refused_call_warns_once_and_leaves_the_snapshot(run, cloud, fleet, variable, body):
    calls = []
    with serve(lambda request: calls.append(request) or Reply(403, json.dumps(body))) as url:
        os.environ[variable] = url
        found = run("cost", fleet, "--live", "--json")
        assert len(calls) == 1
        run("cost", capped(fleet, hourly=0.1), "--live", status=4)
    assert "no leave for this" in found["warnings"][0]
    assert found["hourly"] == run("cost", fleet, "--json")["hourly"]


def test_a_google_machine_is_the_sum_of_its_own_skus():
    def sku(description, nanos, region="us-central1"):
        tiers = [
            {"unitPrice": {}},
            {"unitPrice": {"units": str(nanos // 10**9), "nanos": nanos % 10**9}},
        ]
        info = [{"pricingExpression": {"tieredRates": tiers}}]
        return {"description": description, "serviceRegions": [region], "pricingInfo": info}

    dear = 50 * 10**9
    skus = Skus(None)
    skus._all = [
        sku("A2 Instance Core running in Americas", 31_611_000),
        sku("A2 Instance Ram running in Americas", 4_237_000),
        sku("Nvidia Tesla A100 GPU running in Americas", 2_933_908_000),
        sku("Nvidia Tesla A100 GPU running in Tokyo", dear, "asia-northeast1"),
        sku("Nvidia Tesla A100 80GB GPU running in Americas", dear),
        sku("Nvidia Tesla A100 GPU attached to DWS Defined Duration VMs running in Americas", dear),
        sku("Reserved A2 Instance Core running in Americas", dear),
        sku("Spot Preemptible A2 Instance Core running in Americas", dear),
        sku("A4 Nvidia B200 (1 gpu slice) running in Americas", dear),
        sku("Spot Preemptible A4 Nvidia B200 (1 gpu slice) running in Americas", 10**9),
    ]
    item = Item("gce", "a2-highgpu-1g", "us-central1")
    assert skus.price(item) == pytest.approx(prices.lookup(item).dollars)
    assert skus.price(item._replace(mode="spot")) is None
    assert skus.price(Item("gce", "a4-highgpu-8g", "us-central1", "spot")) == 8
