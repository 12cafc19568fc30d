"""`usage` in each of its forms, and `record` on a deployed fleet."""

import csv
import io
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from html.parser import HTMLParser

import pytest

from accelfleet.jobs.history import store
from support import pages
from support.history import OWNER, History, job, pool, reading

MARCH = ("--month", "2026-03")
HOSTILE = '=1+1</td><script src="//x">\x1b[2J'


@pytest.fixture
def history(offline):
    history = History(offline.folder)
    pools = {"c/gpu": pool(rate=10), "hpc/cpu": pool(2, accelerator=None, rate=None, quotas={})}
    jobs = [job(admitted=0), job("b", f"queues/{HOSTILE}", 4, admitted=0)]
    for at in range(0, 3601, 900):
        history.record(at, jobs, pools, {"teams/blue": "teams/1-2"})
    return history


def usage(offline, *flags, **options):
    return offline.accelfleet("usage", "fleet.yaml", *flags, **options)


def test_the_table_and_the_json_load_no_sdk(offline, history):
    offline.env["PYTHONPROFILEIMPORTTIME"] = "1"
    done = usage(offline, *MARCH)
    lines = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert lines[0] == "From 2026-03-01 00:00 UTC to 2026-04-01 00:00 UTC. Coverage: 0.1%."
    assert "red c/gpu 8.0 8.0 0.0 0.0 $80.00" in lines
    assert "hpc/cpu * 2.0 0.0 2.0 ? ? 0.1%" in lines
    assert "All pools $160.00 + ? $40.00 + ?" in lines and "\x1b" not in done.stdout
    loaded = {line.split("|")[-1].strip().split(".")[0] for line in done.stderr.splitlines()}
    assert "sqlite3" in loaded and loaded.isdisjoint({"pulumi", "boto3", "google", "leather"})
    report = json.loads(usage(offline, *MARCH, "--json").stdout)
    assert report["teams"][0].keys() >= {"guaranteed", "used", "borrowed", "waited", "dollars"}
    assert [report["pools"][0][key] for key in ("held", "idle", "idle_dollars")] == [16, 4, 40]


def test_the_guide_shows_what_a_month_gives(offline):
    day, history = 86400, History(offline.folder)
    quotas = {"teams/language": 24, "teams/vision": 8}
    pools = {"train/h100": pool(32, rate=8.256, quotas=quotas)}
    runs = [("language", 24, 0, 0, 20), ("language", 8, 4, 5, 9), ("vision", 8, 10, 10, 26)]
    with store.writing(history.path, OWNER) as records:
        for at in range(0, 31 * day + 1, 1200):
            jobs = []
            for n, (team, gpus, created, *days) in enumerate(runs):
                times = zip(("admitted", "finished"), (one * day for one in days), strict=True)
                seen = job(str(n), team, gpus, created * day, **{k: t for k, t in times if t <= at})
                jobs += [seen._replace(amounts={"train/h100": gpus})] * (created * day <= at)
            own = reading(at, jobs, pools, {name: name for name in quotas})
            records.add(replace(own, jobs={"train": jobs}))
    pages.shown("docs/usage.md", "accelfleet usage").check(usage(offline, *MARCH).stdout)


def test_names_stay_text_in_a_spreadsheet(offline, history):
    rows = list(csv.DictReader(io.StringIO(usage(offline, *MARCH, "--csv").stdout)))
    assert [row["team"][:5] for row in rows] == ["'1-2", "'=1+1", "red", "", ""]
    assert [row["dollars"] for row in rows] == ["0", "40", "80", "160", "unknown"]


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes.update(dict(attributes))

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("until", ["2026-03-01T00:00:01", "2026-03-01T02:00", "2999-01-01"])
def test_the_page_has_charts_and_loads_nothing(offline, history, until):
    usage(offline, "--since", "2026-03-01", "--until", until, "--html", "usage.html")
    page = Page((offline.folder / "usage.html").read_text())
    assert page.tags.count("svg") == 5 and "script" not in page.tags
    assert page.attributes.isdisjoint({"src", "href", "xlink:href"}) and "url(" not in page.text
    assert HOSTILE[:-4] in page.text


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--html", "fleet.yaml"), "would overwrite"),
        (("--html", "lab.usage.sqlite"), "would overwrite"),
        (("--html", "."), "would overwrite"),
        (("--html", "no/page.html"), "Cannot write"),
        (("--csv", "--json"), "only one"),
        (("--month", "March"), "not a month"),
        (("--store", "none"), "Run `accelfleet record`"),
    ],
)
def test_bad_input_changes_nothing(offline, history, flags, cause):
    before = {path: path.read_bytes() for path in offline.folder.iterdir()}
    assert cause in usage(offline, *flags, status=2).stderr
    assert before == {path: path.read_bytes() for path in offline.folder.iterdir()}


def test_record_prices_a_deployed_fleet_as_cost_does(rehearsal, deployed):
    rehearsal.start_from(deployed("research"))
    cloud = (rehearsal.directory / "cloud.json").read_bytes()
    first = rehearsal.json("record")
    assert first["added"] and not first["notes"] and not first["unread"]
    prices = rehearsal.json("cost")
    rehearsal.edit(("h100: {", "big: {renamed_from: h100, "), *[("/h100", "/big")] * 2)
    with ThreadPoolExecutor(2) as pool:
        twins = list(pool.map(rehearsal.cli, ["record"] * 2))
    assert [twin.returncode for twin in twins] == [0, 0]
    assert (rehearsal.directory / "cloud.json").read_bytes() == cloud

    report = json.loads(usage(rehearsal, "--since", first["at"], "--json").stdout)
    pools = {row["pool"]: row for row in report["pools"]}
    assert report["sandbox"] and "train/h100" not in pools
    for row, held, price in [
        (pools["train/big"], 32, prices["pools"]["train/h100"]),
        (pools["jax/v6e"], 32, prices["pools"]["jax/v6e"]),
        (pools["tpu_requests/sweep"], 16, prices["tpu_requests"]["sweep"]),
    ]:
        assert row["dollars"] / row["held"] * held == pytest.approx(price["hourly"]["max"], 1e-2)
    assert pools["train/big"]["idle"] == pools["train/big"]["held"]
    assert pools["tpu_requests/sweep"]["idle"] is None and pools["jax/l4"]["held"] == 0

    real = History(rehearsal.folder / "sandbox")
    real.record(0)
    assert "were not added" in rehearsal.cli("record", "--store", real.path, status=2).stderr
