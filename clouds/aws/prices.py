"""AWS's prices: on demand from the Price List API, and spot from EC2."""

import json
import re
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime

from accelfleet.catalog.prices import ON_DEMAND, Item
from accelfleet.clouds.aws.client import AwsAccess
from accelfleet.config.data import Json

REGION = "us-east-1"
"""The Price List API answers in few regions, for all of them."""

_LINUX = "operatingSystem=Linux,tenancy=Shared,preInstalledSw=NA,capacitystatus=Used"
# By product: the service, its filters, and the usage type after the region's prefix.
_QUERIES = {
    "ec2": ("AmazonEC2", f"instanceType={{}},{_LINUX}", "BoxUsage(:{})?"),
    "ebs": ("AmazonEC2", "productFamily=Storage,volumeApiName={}", r"EBS:VolumeUsage(\.\w+)?"),
    "nat": ("AmazonEC2", "productFamily=NAT Gateway", "NatGateway-Hours"),
    "ipv4": ("AmazonVPC", "", "PublicIPv4:InUseAddress"),
    "eks": ("AmazonEKS", "", "AmazonEKS-Hours:perCluster"),
    "fsx": ("AmazonFSx", "fileSystemType=Lustre", "Storage.SSD.{}"),
    "hyperpod": ("AmazonSageMaker", "instanceType={}-Cluster", "Cluster:{}"),
    "hyperpod-disk": ("AmazonSageMaker", "productFamily=Storage", r"Cluster:VolumeUsage.gp\d"),
}
SERVICES = sorted({service for service, _, _ in _QUERIES.values()})
_PREFIX = r"([A-Z]{2,4}\d*-)?"
_ONLY_NAME = {"nat": "gateway", "ipv4": "address", "eks": "cluster", "hyperpod-disk": "volume"}
_SPEEDS = {
    "IOPS.gp3": "gp3-iops",
    "Throughput.gp3": "gp3-throughput",
    "IOPS.piops": "io1-iops",
    "IOPS.io2": "io2-iops",  # The dearest of its three tiers.
}


def item_of(service: str, region: str, row: Mapping[str, str]) -> Item | None:
    """What a row of an offer file is the price of. Its keys are in lower case."""
    usage = row.get("usagetype", "")
    if speed := _SPEEDS.get(usage.partition("EBS:VolumeP-")[2]):
        return Item("ebs-speed", speed, region)
    last = re.split(r"Cluster:|Storage\.SSD\.", usage)[-1]
    for product, (own, filters, _) in _QUERIES.items():
        column = {"ec2": "instancetype", "ebs": "volumeapiname"}.get(product, "")
        item = Item(product, _ONLY_NAME.get(product) or row.get(column, last), region)
        if own == service and _is_usage_of(item, usage):
            terms = (term.partition("=") for term in filters.format(item.name).split(",") if term)
            if all(row.get(field.lower()) == value for field, _, value in terms):
                return item
    return None


def each(dollars: str, unit: str) -> float:
    """A rate, with a disk's throughput by the MiB a second. AWS lists it by the GiB."""
    return float(dollars) / (1024 if unit == "GiBps-mo" else 1)


def _is_usage_of(item: Item, usage: str) -> bool:
    return bool(
        re.fullmatch(_PREFIX + _QUERIES[item.product][2].format(re.escape(item.name)), usage)
    )


def covers(item: Item) -> bool:
    return item.product in _QUERIES and item.mode == ON_DEMAND


def on_demand(access: AwsAccess, item: Item) -> float | None:
    """A machine's price on demand.

    Other products share a machine's name, so the whole usage type must match.
    """
    service, filters, _ = _QUERIES[item.product]
    terms = f"regionCode={item.region},{filters.format(item.name)}".rstrip(",").split(",")
    products = access.listed(
        "pricing",
        "GetProducts",
        "PriceList",
        ServiceCode=service,
        Filters=[
            {"Type": "TERM_MATCH", "Field": field, "Value": value}
            for field, _, value in (term.partition("=") for term in terms)
        ],
        PaginationConfig={"PageSize": 100},
    )
    rates = [
        rate
        for product in map(json.loads, products)
        if _is_usage_of(item, product["product"]["attributes"].get("usagetype", ""))
        for rate in _rates(product)
    ]
    return max(rates, default=0) or None


def _rates(product: Json) -> Iterator[float]:
    for term in product["terms"].get("OnDemand", {}).values():
        for dimension in term["priceDimensions"].values():
            yield float(dimension["pricePerUnit"].get("USD", 0))


def spot(access: AwsAccess, item: Item) -> float | None:
    """A machine's spot price in the dearest zone, since a pool may run in any."""
    history = access.listed(
        "ec2",
        "DescribeSpotPriceHistory",
        "SpotPriceHistory",
        InstanceTypes=[item.name],
        ProductDescriptions=["Linux/UNIX"],
        StartTime=datetime.now(UTC),
    )
    in_order = sorted(history, key=lambda entry: str(entry["Timestamp"]))
    latest = {entry["AvailabilityZone"]: float(entry["SpotPrice"]) for entry in in_order}
    return max(latest.values(), default=0) or None
