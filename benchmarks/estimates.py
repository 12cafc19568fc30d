"""How many offers have a price, and how far estimates are from the list prices that can check them.

Each list price is left out in turn, and estimated from the others.
"""

from collections import Counter, defaultdict
from statistics import quantiles

from accelfleet.catalog import accelerators, ec2, estimates, gce, prices
from accelfleet.plan.where import where


def coverage() -> None:
    offers = {
        (offer.service, offer.machine, offer.accelerator, offer.accelerators, offer.region): offer
        for name in accelerators.known()
        for offer in where(name)
        if offer.accelerator
    }
    counts = Counter(
        "unpriced" if offer.hourly is None else "estimated" if offer.estimate else "listed"
        for offer in offers.values()
    )
    print(f"Of {len(offers):,} offers of an accelerator on demand:")
    for kind, count in counts.most_common():
        print(f"  {count:5,} {kind}, {count / len(offers):.1%}")


def errors() -> None:
    large = {one.name for one in (*ec2.machines(), *gce.machines()) if one.accelerator}
    found = defaultdict(list)
    for item, price in prices.everything():
        if guess := estimates.estimated(item):
            what = f"{item.product} {item.mode}"
            what += ", accelerators" * (item.name.removeprefix("ml.") in large)
            if item.mode == prices.ON_DEMAND and guess.source == estimates.BY_FAMILY:
                what = "ec2 on-demand, bare metal"
            found[what].append(guess.dollars / price.dollars - 1)
    print(f"\n{'Estimate':32} {'Checks':>6} {'Median':>7} {'9 in 10':>8} {'Lowest':>7} Highest")
    for what, misses in sorted(found.items()):
        tenths = quantiles([abs(miss) for miss in misses * 2], n=10, method="inclusive")
        spread = f"{tenths[4]:7.1%} {tenths[8]:8.1%} {min(misses):+7.0%} {max(misses):+7.0%}"
        print(f"{what:32} {len(misses):6,} {spread}")


if __name__ == "__main__":
    coverage()
    errors()
