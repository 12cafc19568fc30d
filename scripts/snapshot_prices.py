"""Bring catalog/prices.json up to date, from price lists that need no credentials.

python scripts/snapshot_prices.py [REGION ...]

AWS's prices come from its own offer files, for every region or for those named. Google's API needs
a key, so its prices come from a public copy, and from published_prices.csv. A price that no source
gives any more stays in the snapshot, with its date.
"""

import csv
import io
import json
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import TextIO
from urllib.request import urlopen

import yaml

from accelfleet.catalog import ec2, gce, prices
from accelfleet.catalog.prices import ON_DEMAND, Item, Price
from accelfleet.clouds.aws import prices as aws_prices

OFFERS = "https://pricing.us-east-1.amazonaws.com/offers/v1.0/aws"
SPOT_FEED = "https://website.spot.ec2.aws.a2z.com/spot.json"
GOOGLE = "github.com/Cyclenerd/google-cloud-pricing-cost-calculator"
GOOGLE_COPY = f"https://raw.githubusercontent.com/{GOOGLE.partition('/')[2]}/HEAD/pricing.yml"
CREDITS = {
    "github.com/aws/karpenter-provider-aws": (
        "Apache-2.0. Karpenter, Copyright Amazon.com, Inc. or its affiliates"
    ),
    "github.com/badmintoncryer/cfn-idle-cost": "Apache-2.0. By the authors of cfn-idle-cost",
    "github.com/lamngockhuong/aws-price": "MIT. By the authors of aws-price",
    "github.com/ybastide/cloud-pricing": "MIT. Copyright (c) 2026 Yves Bastide",
    GOOGLE: "Apache-2.0. Copyright 2022-2025 Nils Knieling",
}
"""Each is written into the snapshot for as long as a price of it is there."""
DISKS = {"balanced": "pd-balanced", "ssd": "pd-ssd", "hdd": "pd-standard"}
UNDERPRICED = ("g4-standard-6", "g4-standard-12", "g4-standard-24")
"""Machines with part of a GPU. Google's page has the first 16% above this source."""

Open = Callable[[str], TextIO]
Figures = Iterator[tuple[Item, Price]]


def download(url: str) -> TextIO:
    return io.TextIOWrapper(urlopen(url, timeout=120), "utf-8")


def aws_offers(opened: Open, wanted: Sequence[str]) -> Figures:
    """EC2's file for one region has hundreds of megabytes, so each is read as a stream."""
    for service in aws_prices.SERVICES:
        with opened(f"{OFFERS}/{service}/current/region_index.json") as index:
            regions = [name for name in json.load(index)["regions"] if _is_region(name)]
        for region in (name for name in regions if name in (wanted or regions)):
            with opened(f"{OFFERS}/{service}/current/{region}/index.csv") as offer:
                yield from _offer(service, region, csv.reader(offer))


def _offer(service: str, region: str, rows: Iterator[list[str]]) -> Figures:
    day = dict(row[:2] for row in islice(rows, 5))["Publication Date"][:10]
    # The file's `Pre Installed S/W` is the API's `preInstalledSw`.
    columns = [re.sub(r"\W", "", name).lower() for name in next(rows)]
    dearest: dict[Item, float] = defaultdict(float)
    for row in (dict(zip(columns, cells, strict=False)) for cells in rows):
        if row["termtype"] == "OnDemand" and (item := aws_prices.item_of(service, region, row)):
            dearest[item] = max(dearest[item], aws_prices.each(row["priceperunit"], row["unit"]))
    return ((item, Price(dollars, "AWS Price List", day)) for item, dollars in dearest.items())


def aws_spot(opened: Open, wanted: Sequence[str]) -> Figures:
    """The file behind AWS's page of spot prices, which is made anew all day and has no date."""
    with opened(SPOT_FEED) as feed:
        regions = json.load(feed)["config"]["regions"]
    day = prices.today().isoformat()
    for region in regions:
        name = region["region"]
        for size in (size for family in region["instanceTypes"] for size in family["sizes"]):
            [text] = [c["prices"]["USD"] for c in size["valueColumns"] if c["name"] == "linux"]
            if re.fullmatch(r"[\d.]+", text) and _is_region(name) and name in (wanted or [name]):
                price = Price(float(text), "aws.amazon.com/ec2/spot/pricing", day)
                yield Item("ec2", size["size"], name, "spot"), price


def _is_region(name: str) -> bool:
    """Not a Local Zone or a Wavelength Zone, which have files of their own."""
    return bool(re.fullmatch(r"[a-z]{2}(-gov)?-[a-z]+-\d", name))


def google(opened: Open, _: Sequence[str]) -> Figures:
    with opened(GOOGLE_COPY) as copy:
        document = yaml.load(copy, yaml.CSafeLoader)
    day = datetime.fromtimestamp(document["about"]["timestamp"], UTC).date().isoformat()
    compute = document["compute"]
    wanted = [
        *(
            ("gce", name, mode, machine, key)
            for name, machine in compute["instance"].items()
            if name not in UNDERPRICED
            for mode, key in ((ON_DEMAND, "hour"), ("spot", "hour_spot"))
        ),
        *(("disk", name, ON_DEMAND, compute["storage"][k], "month") for k, name in DISKS.items()),
        ("cloud-nat", "gateway", ON_DEMAND, compute["network"]["nat"]["gateway"], "hour"),
    ]
    for product, name, mode, entry, key in wanted:
        for region, cost in entry.get("cost", {}).items():
            yield Item(product, name, region, mode), Price(cost.get(key) or 0, GOOGLE, day)


def published() -> Figures:
    with Path(__file__).with_name("published_prices.csv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file):
            price = Price(float(row["dollars"]), row["source"], row["as_of"])
            for region in row["regions"].split():
                yield Item(row["product"], row["name"], region, row["mode"]), price


def render(figures: Iterable[tuple[Item, Price]]) -> str:
    """One row to a line, so that a new snapshot reads as a diff. A price of 0 is an unknown one."""
    known = {"ec2": {m.name for m in ec2.machines()}, "gce": {m.name for m in gce.machines()}}
    newest = dict(sorted((f for f in figures if f[1].dollars > 0), key=lambda f: f[1].as_of))
    tables: dict[tuple[str, ...], dict[str, dict[str, str]]] = defaultdict(dict)
    for item, price in sorted(newest.items()):
        if item.name in known.get(item.product, [item.name]):
            table = tables[item.product, item.mode, price.source, price.as_of]
            text = f"{price.dollars:.6f}".strip("0").rstrip(".")
            table.setdefault(item.name, {})[item.region] = text
    written = []
    for key, rows in sorted(tables.items()):
        regions = sorted({region for row in rows.values() for region in row})
        cells = {
            n: ",".join(row.get(r, "") for r in regions).rstrip(",") for n, row in rows.items()
        }
        head = dict(zip(("product", "mode", "source", "as_of"), key, strict=True))
        written.append(head | {"regions": " ".join(regions), "rows": cells})
    used = {source for _, _, source, _ in tables}
    snapshot = {"credits": {k: v for k, v in CREDITS.items() if k in used}, "tables": written}
    return json.dumps(snapshot, indent=0, separators=(",", ":")) + "\n"


def refreshed(opened: Open, regions: Sequence[str]) -> str:
    figures = [*prices.everything(), *published()]
    for source in (aws_offers, aws_spot, google):
        if not (found := list(source(opened, regions))):
            sys.exit(f"{source.__name__} gave no price. Check the regions, and the file's format.")
        figures += found
    return render(figures)


if __name__ == "__main__":
    prices.SNAPSHOT.write_text(refreshed(download, sys.argv[1:]), encoding="utf-8")
