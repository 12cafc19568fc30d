"""Prices that no list has, by the methods that the listed ones bear out.

`benchmarks/estimates.py` measures each method against the list prices that can check it.
"""

from collections.abc import Iterator
from functools import cache
from statistics import median

from accelfleet.catalog import ec2, prices
from accelfleet.catalog.prices import ON_DEMAND, Item, Price, Prices

CEILING = "the on-demand price, as a ceiling"
BY_EC2 = "EC2's price, times HyperPod's ratio to it in other regions"
BY_REGION = "the price in other regions, times this region's level"
BY_FAMILY = "the price of its family's largest virtual size there, by the vCPU"
_DISCOUNTED = ("spot", "flex-start")
_YARDSTICKS = {
    "ec2": ("ec2", "m6i.xlarge"),
    "gce": ("gce", "n2-standard-8"),
    "gpu": ("gce", "n2-standard-8"),
    "disk": ("disk", "pd-balanced"),
    "fsx": ("ebs", "gp3"),
}
"""By product, something that is sold everywhere, and whose price shows a region's level."""
_TWINS = {"us-central2": "us-central1"}
"""A region that only the users of TPU v4 can see, and that the public lists leave out."""


def price_of(item: Item, listed: Prices = prices.lookup) -> Price | None:
    """The list price, or else an estimate. None where there is no sound method."""
    if len(choices := item.choices) == 1:
        return listed(item) or estimated(item, listed)
    found = [price for one in choices if (price := price_of(one, listed))]
    if len(found) < len(choices):
        return None
    return max(found)._replace(
        as_of=min(one.as_of for one in found),
        estimate=any(one.estimate for one in found),
        least=min(found).dollars,
    )


def estimated(item: Item, listed: Prices = prices.lookup) -> Price | None:
    """An estimate. It never looks at the item's own list price."""
    if item.mode in _DISCOUNTED:
        base = price_of(item._replace(mode=ON_DEMAND), listed)
        return base and _from(base, 1, CEILING)
    if item.mode != ON_DEMAND:  # Each reservation, block or plan has a rate of its own.
        return None
    if item.product == "hyperpod":
        return _scaled(item, ("ec2", item.name.removeprefix("ml.")), BY_EC2, listed)
    if item.product == "hyperpod-disk":
        return _scaled(item, ("ebs", "gp2"), BY_EC2, listed)
    if item.product == "hyperpod-fsx":
        base = price_of(item._replace(product="fsx"), listed)
        return base and _from(base, 1, "FSx's price for the same file system")
    if twin := _TWINS.get(item.region):
        base = price_of(item._replace(region=twin), listed) if item.product != "tpu" else None
        return base and _from(base, 1, f"the price in {twin}")
    if by_family := _bare_metal(item, listed):
        return by_family
    yardstick = _YARDSTICKS.get(item.product)
    if yardstick and yardstick != item[:2]:
        return _scaled(item, yardstick, BY_REGION, listed)
    return None


def _bare_metal(item: Item, listed: Prices) -> Price | None:
    """The price of a `.metal` machine, from that of its family's largest virtual size.

    It matches 1,001 list prices of October 2025 to within 0.02%, and stands in for them. It misses
    only in GovCloud.
    """
    if item.product != "ec2" or not (sibling := _virtual_sibling(item.name)):
        return None
    base = listed(item._replace(name=sibling[0]))
    return base and _from(base, sibling[1], BY_FAMILY)


@cache
def _virtual_sibling(name: str) -> tuple[str, float] | None:
    """For `FAMILY.metal`, the largest size that is a true part of it, and how many make it up."""
    family, _, size = name.partition(".")
    names = [one for one in prices.names("ec2") if size == "metal" and one.startswith(f"{family}.")]
    if name not in names:
        return None
    whole, parts = ec2.lookup(name), [ec2.lookup(one) for one in names if "metal" not in one]
    parts = [one for one in parts if _for_each_vcpu(one) == _for_each_vcpu(whole)]
    part = max(parts, key=lambda one: one.vcpus, default=None)
    return (part.name, whole.vcpus / part.vcpus) if part else None


def _for_each_vcpu(machine: ec2.Ec2Type) -> tuple[float, float]:
    devices = machine.accelerator.per_node if machine.accelerator else 0
    return machine.memory_mib / machine.vcpus, devices / machine.vcpus


def _scaled(item: Item, like: tuple[str, str], method: str, listed: Prices) -> Price | None:
    """The price of `like` in the item's region, times the usual ratio of the two elsewhere."""
    ratios = list(_ratios(item, like))
    base = price_of(Item(*like, item.region), listed) if ratios else None
    return base and _from(base, median(ratios), method)


def _ratios(item: Item, like: tuple[str, str]) -> Iterator[float]:
    others = prices.by_region(*like)
    for region, price in prices.by_region(item.product, item.name).items():
        if region != item.region and region in others:
            yield price.dollars / others[region].dollars


def _from(base: Price, factor: float, method: str) -> Price:
    methods = f"{method}, from {base.source}" if base.estimate else method
    return Price(round(base.dollars * factor, 6), methods, base.as_of, estimate=True)
