"""Who sells an accelerator or a machine, where, and for how much."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from accelfleet.catalog import accelerators, ec2, ec2_zones, estimates, gce, gce_zones, prices, tpu
from accelfleet.catalog.machine import HardwareError, nearest
from accelfleet.catalog.prices import Item
from accelfleet.config.aws.settings import REGIONS as AWS_REGIONS


class Offer(NamedTuple):
    """Prices are US dollars an hour, and None where they are not known."""

    cloud: str
    service: str
    """`ec2`, `hyperpod`, `gke`, or `tpu` for a TPU request."""
    machine: str
    region: str
    zones: list[str]
    """Empty where the catalog does not know them. HyperPod's are those of the EC2 type."""
    accelerator: str | None
    accelerators: float
    accelerator_hourly: float | None
    accelerator_spot_hourly: float | None
    hourly: float | None
    """For the whole machine, on demand."""
    source: str | None
    as_of: str | None
    estimate: bool = False
    """The on-demand price is no list price, and `source` is the method that gave it."""
    spot_estimate: bool = False


class BadSearch(ValueError):
    """An argument of `where` or `find` makes no sense. The message holds cause and fix."""


def cloud_of(region: str) -> str:
    """The cloud that has a region. Raises BadSearch if neither does."""
    on_google = {*gce_zones.snapshot().regions, *prices.by_region("gce", "n2-standard-8")}
    on_google |= {z.rpartition("-")[0] for own in gce_zones.snapshot().zones.values() for z in own}
    if region in AWS_REGIONS or region in on_google:
        return "aws" if region in AWS_REGIONS else "gcp"
    known = {*AWS_REGIONS, *on_google}
    fix = nearest(region, known, "Write one such as us-west-2 or us-central1.")
    raise BadSearch(f"{region[:100]!r} is not a region that this version knows. {fix}")


def where(name: str, cloud: str | None = None, regions: Sequence[str] = ()) -> list[Offer]:
    """The offers for a name, cheapest first, and unpriced last.

    Raises HardwareError for a name that nothing has, and BadSearch for a wrong cloud or region.
    """
    if cloud not in (None, "aws", "gcp"):
        raise BadSearch(f"{str(cloud)[:100]!r} is not a cloud. Use aws or gcp.")
    regions = [regions] if isinstance(regions, str) else regions
    for region in regions:
        if cloud not in (None, home := cloud_of(region)):
            raise BadSearch(f"{region} is a region of {home}, not of {cloud}. Leave one out.")
    wanted, chips = accelerators.spelt(name), None
    with suppress(HardwareError):
        chips = tpu.lookup(wanted)
        wanted = chips.generation.name
    if wanted not in accelerators.known():
        raise accelerators.unknown(name)
    offers = list(_tpu_api(wanted, chips))
    for machine in accelerators.on_aws(wanted):
        offers += _aws(machine)
    for host in accelerators.on_google(wanted):
        if not chips or chips.machine == host.name:
            offers += _gke(host)
    kept = (o for o in offers if cloud in (None, o.cloud) and (not regions or o.region in regions))
    return sorted(kept, key=_order)


def _order(offer: Offer) -> tuple[float, str, str, str]:
    price = offer.accelerator_hourly if offer.accelerator else offer.hourly
    return price or math.inf, offer.cloud, offer.machine, offer.region


def _aws(machine: ec2.Ec2Type) -> Iterator[Offer]:
    count = machine.accelerator.per_node * machine.gpu_fraction if machine.accelerator else 0
    sold_as = {"ec2": machine.name}
    if on_hyperpod := accelerators.on_hyperpod(machine):
        sold_as["hyperpod"] = on_hyperpod
    for service, name in sold_as.items():
        for region, zones in ec2_zones.zones_of(machine.name).items():
            parts = {Item(service, name, region): 1}
            yield _offer(service, name, zones, accelerators.model(machine), count, parts)


def _gke(machine: gce.GceMachine) -> Iterator[Offer]:
    devices, sold = machine.accelerator, gce_zones.of_machine(machine)
    count = devices.per_node if devices else 0
    # The catalog has zones for accelerators only.
    unzoned: dict[str, list[str]] = {r: [] for r in prices.by_region("gce", machine.name)}
    for region, zones in (_by_region(sold) if devices else unzoned).items():
        parts = {Item("gce", machine.name, region): 1}
        if devices and devices.type == "tpu":
            parts = {Item("tpu", devices.name, region): count}
        elif devices and gce.takes_cards(machine.name):
            parts[Item("gpu", devices.name, region)] = count
        offer = _offer("gke", machine.name, zones, accelerators.model(machine), count, parts)
        if {"on-demand", "reservation"}.isdisjoint(machine.modes):
            offer = offer._replace(accelerator_hourly=None, hourly=None, estimate=False)
        yield offer


def _tpu_api(name: str, chips: tpu.Slice | None) -> Iterator[Offer]:
    if name in tpu.NAMES and tpu.NAMES[name].api_version:
        sold = gce_zones.of_slice(chips) if chips else gce_zones.offer(name)
        machine, count = (chips.name, chips.chips) if chips else (name, 1)
        for region, zones in _by_region(sold).items():
            yield _offer("tpu", machine, zones, name, count, {Item("tpu", name, region): count})


def _by_region(sold: gce_zones.Availability | None) -> dict[str, list[str]]:
    regions: dict[str, list[str]] = {}
    for zone in sold.zones if sold else ():
        regions.setdefault(zone.rpartition("-")[0], []).append(zone)
    return regions


def _offer(
    service: str,
    machine: str,
    zones: Sequence[str],
    model: str | None,
    count: float,
    parts: Mapping[Item, int],
) -> Offer:
    def priced(mode: str, divisor: float) -> float | None:
        found = [(estimates.price_of(item._replace(mode=mode)), n) for item, n in parts.items()]
        amounts = [price.dollars * n for price, n in found if price]
        return round(sum(amounts) / divisor, 6) if divisor and len(amounts) == len(parts) else None

    first, whole = next(iter(parts)), priced("on-demand", 1)
    origins = [price for price in map(estimates.price_of, parts) if price and whole]
    spot = priced("spot", count)
    return Offer(
        cloud=first.cloud,
        service=service,
        machine=machine,
        region=first.region,
        zones=list(zones),
        accelerator=model,
        accelerators=count if count % 1 else int(count),
        accelerator_hourly=priced("on-demand", count),
        accelerator_spot_hourly=spot,
        hourly=whole,
        source=" and ".join(dict.fromkeys(price.source for price in origins)) or None,
        as_of=min((price.as_of for price in origins), default=None),
        estimate=any(price.estimate for price in origins),
        spot_estimate=bool(spot) and not all(prices.lookup(i._replace(mode="spot")) for i in parts),
    )
