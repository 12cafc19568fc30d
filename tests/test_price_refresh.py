"""scripts/snapshot_prices.py, on small files in the forms that the clouds publish."""

import csv
import io
import json

import pytest

from support.tools import ROOT

COLUMNS = [
    *("TermType", "Unit", "PricePerUnit", "usageType", "Product Family", "Instance Type"),
    *("Tenancy", "Operating System", "Pre Installed S/W", "CapacityStatus", "Volume API Name"),
]
LINUX = ["Compute Instance", "p5.48xlarge", "Shared", "Linux", "NA", "Used"]
ROWS = {
    "AmazonEC2": [
        ["OnDemand", "Hrs", "50", "USW2-BoxUsage:p5.48xlarge", *LINUX],
        ["Reserved", "Hrs", "99", "USW2-BoxUsage:p5.48xlarge", *LINUX],
        ["OnDemand", "Hrs", "0", "USW2-BoxUsage:p5.48xlarge", *LINUX],
        ["OnDemand", "Hrs", "98", "USW2-BoxUsage:p5.48xlarge", *LINUX[:3], "RHEL", *LINUX[4:]],
        ["OnDemand", "GB-Mo", "0.2", "USW2-EBS:VolumeUsage.piops", "Storage", *[""] * 5, "io1"],
        ["OnDemand", "GiBps-mo", "51.2", "USW2-EBS:VolumeP-Throughput.gp3"],
    ],
    "AmazonSageMaker": [
        ["OnDemand", "Hrs", "60", "USW2-Cluster:ml.p5.48xlarge", "", "ml.p5.48xlarge-Cluster"],
        ["OnDemand", "Hrs", "97", "USW2-Cluster:ml.p5.48xlarge-Reserved", "", "ml.p5.48xlarge"],
    ],
}


def opened(url):
    if url.endswith("region_index.json"):
        return io.StringIO(json.dumps({"regions": {"us-west-2": {}, "us-west-2-lax-1": {}}}))
    if url.endswith("/us-west-2/index.csv"):
        top = [["FormatVersion", "v1.0"], ["Disclaimer", ""], ["Publication Date", "2030-01-02T0"]]
        text = io.StringIO()
        rows = ROWS.get(url.split("/")[-4], [])
        csv.writer(text).writerows([*top, ["Version", ""], ["OfferCode", ""], COLUMNS, *rows])
        return io.StringIO(text.getvalue())
    if url.endswith("spot.json"):
        size = {"size": "p5.48xlarge", "valueColumns": [{"name": "linux", "prices": {"USD": "7"}}]}
        region = {"region": "us-west-2", "instanceTypes": [{"sizes": [size]}]}
        return io.StringIO(json.dumps({"config": {"regions": [region]}}))
    assert url.endswith("pricing.yml")
    compute = {
        "instance": {"g2-standard-4": {"cost": {"us-central1": {"hour": 0.5}}}},
        "storage": {name: {} for name in ("balanced", "ssd", "hdd")},
        "network": {"nat": {"gateway": {}}},
    }
    return io.StringIO(json.dumps({"about": {"timestamp": 1893542400}, "compute": compute}))


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    return __import__("snapshot_prices")


def test_new_prices_replace_old_ones_and_the_rest_stay(script):
    tables = json.loads(script.refreshed(opened, []))["tables"]
    new = {
        (table["product"], table["mode"], name): float(row)
        for table in tables
        if table["as_of"] in ("2030-01-02", "2026-12-15")
        for name, row in table["rows"].items()
    }
    assert new == {
        ("ec2", "on-demand", "p5.48xlarge"): 50,
        ("ec2", "spot", "p5.48xlarge"): 7,
        ("ebs", "on-demand", "io1"): 0.2,
        ("ebs-speed", "on-demand", "gp3-throughput"): 0.05,
        ("hyperpod", "on-demand", "ml.p5.48xlarge"): 60,
        ("gce", "on-demand", "g2-standard-4"): 0.5,
    }
    assert any("ml.g5.xlarge" in table["rows"] for table in tables)


def test_the_snapshot_has_what_is_typed_in(script):
    figures = [*script.prices.everything(), *script.published()]
    assert script.render(figures) == script.prices.SNAPSHOT.read_text()
