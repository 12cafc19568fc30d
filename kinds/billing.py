"""The meters of a fleet file, or of a stack's state, from each kind's `Billing`."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from accelfleet import kinds
from accelfleet.catalog import prices
from accelfleet.catalog.prices import Item
from accelfleet.config.cluster import SYSTEM_POOL
from accelfleet.config.fleet import FleetSpec
from accelfleet.config.money import HOURS_A_MONTH
from accelfleet.kinds.holding import Holding, Resource
from accelfleet.kinds.meters import PREPAID, Billing, FromFiles, Meter, amount, machine

_NATS = ("aws:ec2/natGateway:NatGateway", "gcp:compute/routerNat:RouterNat")
_SMALL_DISK_GIB, _SMALL_POOL_GIB = 512, 4096
"""A node's disks, and a pool's together. The first is above every default of ours."""


def declared(fleet: FleetSpec, holdings: Sequence[Holding]) -> list[Meter]:
    regions = _regions(holdings)
    holdings = [_billing(one).as_sent(one, fleet) for one in holdings]
    meters = list(_of_holdings(holdings, regions))
    for one in holdings:
        if one.sort.role == "cluster":
            meters += _billing(one).declared(one, regions.get(one.name, ""), fleet)
    own = {one.name: one.settings["price"] for one in holdings if "price" in one.settings}
    added = {one.name for one in holdings if _is_our_system_pool(fleet, one)}
    rates = fleet.budget.prices if fleet.budget else {}
    return [
        meter._replace(
            price=own.get(meter.name, _stated_rate(meter, rates)),
            minor=meter.minor or meter.name in added,
        )
        for meter in meters
    ]


def recorded(
    holdings: Sequence[Holding], resources: Sequence[Resource], files: FromFiles
) -> list[Meter]:
    """The meters of a state. Only `files` tell own prices, and where the adopted is."""
    known, parents = [*files.wanted, *files.applied], {one.urn: one.parent for one in resources}
    regions = {m.pool: m.items[0].region for m in known if m.pool} | _regions(holdings)
    regions = {name.partition("/")[0]: region for name, region in regions.items()} | regions
    meters = list(_of_holdings(holdings, regions))
    with_nat = {kinds.unit_of(one.urn, parents) for one in resources if one.type in _NATS}
    clusters = [one for one in holdings if one.sort.role == "cluster"]
    for one in {c.name: c for c in clusters if kinds.unit_of(c.urn, parents) in with_nat}.values():
        meters += _billing(one).nat(one, regions.get(one.name, ""))
    for one in clusters:
        meters += _billing(one).recorded(one, regions.get(one.name, ""), files)
    own = {meter.key: meter.price for meter in known}
    return [meter._replace(price=own.get(meter.key)) for meter in meters]


def _billing(holding: Holding) -> Billing:
    return kind.billing if (kind := kinds.KIND_OF.get(holding.sort)) else Billing()


def _of_holdings(holdings: Sequence[Holding], regions: Mapping[str, str]) -> Iterator[Meter]:
    beside = {one.key[0]: one.settings for one in holdings if one.sort.role == "part"}
    pools: dict[tuple[object, ...], list[Holding]] = {}
    for one in holdings:
        if one.sort.role in ("pool", "request"):
            pools.setdefault((one.key[0], one.hardware, one.mode), []).append(one)
        yield from _billing(one).fixed(one, regions.get(one.cluster or one.name, ""))
    for parts in pools.values():
        one, sizes = parts[-1], list(map(_size, parts))
        count = sum(size[0] for size in sizes), sum(size[1] for size in sizes)
        whole = replace(one, settings={**beside.get(one.key[0], {}), **one.settings})
        node = _billing(one).node(whole, regions.get(one.cluster or one.name, ""))
        yield machine(one.name, node.machine, count)._replace(prepaid=node.mode in PREPAID)
        yield from _disks(one, node.disks, count)


def _disks(
    pool: Holding, of_node: Iterable[tuple[str, Item, float]], count: tuple[int, int]
) -> Iterator[Meter]:
    sums: dict[tuple[str, Item], float] = defaultdict(int)
    for label, item, units in of_node:
        sums[label, item] += units
    for (label, item), units in sums.items():
        small = units <= _SMALL_DISK_GIB or units * count[1] <= _SMALL_POOL_GIB
        disk = Meter(f"{pool.cluster} {label}", (item,), (units,), count, pool.name)
        if units:
            yield disk._replace(minor=small and item.unit == prices.GIB)


def _is_our_system_pool(fleet: FleetSpec, one: Holding) -> bool:
    """Whether a holding is a cluster's default system pool.

    A cluster's `overrides` can give that name to a group of any size.
    """
    if one.sort.role != "pool" or one.name != f"{one.cluster}/{SYSTEM_POOL}" or not one.cluster:
        return False
    ours = fleet.pools_of(one.cluster).get(SYSTEM_POOL)
    if not ours or SYSTEM_POOL in fleet.clusters[one.cluster].pools:
        return False
    return (one.hardware, one.nodes) == (ours.machine, (ours.nodes.min, ours.nodes.max))


def _stated_rate(meter: Meter, rates: Mapping[str, float]) -> float | None:
    """The user's own rate from `budget.prices`, which outranks all but a list price."""
    item, *others = meter.items
    if others or item.label not in rates or prices.lookup(item):
        return None
    return rates[item.label] / (HOURS_A_MONTH if item.monthly else 1)


def _regions(holdings: Iterable[Holding]) -> dict[str, str]:
    """Regions, by the name of each holding that has a place, and of its cluster."""
    regions = {}
    for one in holdings:
        on_google = re.search(r"/locations/([a-z]+-[a-z]+\d+)", one.place.get("id", ""))
        if region := one.place.get("region") or (on_google and on_google[1]):
            regions[one.name] = regions[one.cluster or one.name] = region
    return regions


def _size(pool: Holding) -> tuple[int, int]:
    """The size at which a pool is billed.

    `overrides` can start an autoscaled group above its maximum.
    """
    least, most = pool.nodes or (0, 0)
    sent = amount(pool.settings.get("InstanceCount")) if least != most else 0
    return least, max(most, int(sent))
