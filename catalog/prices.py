"""List prices in US dollars, from a dated snapshot. What it lacks is None."""

import json
from collections.abc import Callable, Iterator
from datetime import date
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

SNAPSHOT = Path(__file__).with_name("prices.json")
ON_DEMAND = "on-demand"
STALE_AFTER_DAYS = 365
GIB = "one GiB"
OR = " or "
_STORAGE = ("ebs", "hyperpod-disk", "disk", "fsx", "hyperpod-fsx")
_MONTHLY = {
    **dict.fromkeys(_STORAGE, GIB),
    **dict.fromkeys(("ebs-speed", "disk-speed"), "one operation or MB a second"),
    "ebs-volume": "one volume",
}
_HOURLY = {"tpu": "one TPU chip", "gce-share": "one GPU or vCPU with its share of a machine"}


class Item(NamedTuple):
    """One thing that a cloud bills for.

    | `product`                      | `name`           | The price is for   |
    |--------------------------------|------------------|--------------------|
    | `ec2`, `hyperpod`, `gce`       | A machine type   | A node, an hour    |
    | `gpu` (on N1), `tpu`           | A model          | A chip, an hour    |
    | `ebs`, `hyperpod-disk`, `disk` | A type of disk   | A GiB, a month     |
    | `fsx`, `hyperpod-fsx`          | MB/s for a TiB   | A GiB, a month     |
    | `gce-share`                    | A GPU, or `vcpu` | One, an hour       |
    | `ebs-speed`, `disk-speed`      | Type and measure | One, a month       |
    | `ebs-volume`, of unknown size  | Its type         | One, a month       |
    | `eks`, `gke`                   | `cluster`        | One, an hour       |
    | `eks-extended`, `gke-extended` | `cluster`        | One, an hour       |
    | `nat`, `cloud-nat`, `ipv4`     | What it is       | One, an hour       |
    """

    product: str
    name: str
    region: str
    mode: str = ON_DEMAND

    @property
    def monthly(self) -> bool:
        return self.product in _MONTHLY

    @property
    def unit(self) -> str:
        return _MONTHLY.get(self.product) or _HOURLY.get(self.product, "one node")

    @property
    def label(self) -> str:
        """Its name in `budget.prices`."""
        name = f"{self.product}-{self.name}" if self.product.endswith("fsx") else self.name
        name = self.product if self.product == "hyperpod-disk" else name
        return name if self.mode == ON_DEMAND else f"{name} {self.mode}"

    @property
    def choices(self) -> "list[Item]":
        """Itself, or each machine where a pool has a choice of them."""
        return [self._replace(name=name) for name in self.name.split(OR)]

    @property
    def cloud(self) -> str:
        family = self.product.partition("-")[0]
        return "gcp" if family in ("gce", "gpu", "tpu", "disk", "gke", "cloud") else "aws"


class Price(NamedTuple):
    dollars: float
    source: str
    as_of: str
    estimate: bool = False
    """It is no list price, and `source` is the method that gave it."""
    least: float | None = None
    """For a choice of machines, the cheapest one's price. `dollars` is the dearest one's."""


Prices = Callable[[Item], Price | None]


def today() -> date:
    return date.today()


def is_stale(as_of: str) -> bool:
    return (today() - date.fromisoformat(as_of)).days > STALE_AFTER_DAYS


@cache
def _snapshot() -> Any:
    """The price list.

    A row stays text until it is asked for, which keeps this to a few milliseconds.
    """
    return json.loads(SNAPSHOT.read_bytes())


@cache
def by_region(product: str, name: str, mode: str = ON_DEMAND) -> dict[str, Price]:
    """Where two sources have a price, the newer one gives it. The region `*` is every region."""
    found: dict[str, Price] = {}
    for table in sorted(_tables(product, mode), key=lambda table: table["as_of"]):
        if row := table["rows"].get(name):
            for region, text in zip(table["regions"].split(), row.split(","), strict=False):
                if text:
                    found[region] = Price(float(text), table["source"], table["as_of"])
    return found


def lookup(item: Item) -> Price | None:
    found = by_region(item.product, item.name, item.mode)
    return found.get(item.region) or found.get("*")


def names(product: str, mode: str = ON_DEMAND) -> list[str]:
    return sorted({name for table in _tables(product, mode) for name in table["rows"]})


def everything() -> Iterator[tuple[Item, Price]]:
    for product, mode in sorted({(t["product"], t["mode"]) for t in _snapshot()["tables"]}):
        for name in names(product, mode):
            for region, price in by_region(product, name, mode).items():
                yield Item(product, name, region, mode), price


def _tables(product: str, mode: str) -> Iterator[Any]:
    return (t for t in _snapshot()["tables"] if (t["product"], t["mode"]) == (product, mode))
