"""Hold a region's clusters against the AWS account, before anything is created."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from ipaddress import IPv4Network
from math import ceil
from typing import TYPE_CHECKING

from accelfleet.clouds.quota import Quota
from accelfleet.config.aws.cluster import AwsClusterSpec, AwsPool
from accelfleet.config.aws.kubernetes import KubernetesClusterSpec
from accelfleet.config.base import Finding, Problem
from accelfleet.config.eks.cluster import EksPoolSpec, EksSpec
from accelfleet.config.hyperpod.cluster import HyperPodClusterSpec
from accelfleet.config.hyperpod.pool import InstanceGroup
from accelfleet.kinds import reservations
from accelfleet.kinds.aws import versions
from accelfleet.kinds.aws.account_facts import AwsSite, Placement
from accelfleet.kinds.aws.holdings import CLUSTER_TAG
from accelfleet.kinds.eks import preflight as eks
from accelfleet.kinds.eks.holdings import GROUP as NODE_GROUP
from accelfleet.kinds.hyperpod import preflight as hyperpod
from accelfleet.kinds.hyperpod.holdings import GROUP as INSTANCE_GROUP
from accelfleet.kinds.preflight import Demand, Draw, Leaving, within_quotas

if TYPE_CHECKING:
    from accelfleet.clouds.aws.account import Account

_DRAWS = {NODE_GROUP: eks.draws, INSTANCE_GROUP: hyperpod.draws}
# What a new network takes one of: EC2's name for the list, and the quota's service, code and name.
_NETWORK_QUOTAS = [
    ("Vpcs", "vpc", "L-F678F1CE", "VPCs per Region"),
    ("InternetGateways", "vpc", "L-A4707A72", "Internet gateways per Region"),
    ("Addresses", "ec2", "L-0263D0A3", "EC2-VPC Elastic IPs"),
]


def findings(
    clusters: Mapping[str, AwsClusterSpec],
    sites: Mapping[str, AwsSite],
    account: Account,
    leaving: Leaving = tuple,
) -> Iterator[Finding]:
    """What the account says against these clusters.

    `sites` has the result of `placement.locate` for each cluster.
    """
    every: list[Demand] = []
    for name, spec in clusters.items():
        site = sites[name]
        held = [key for key, place in site.pools.items() if place.built or place.held]
        demands = {key: _demand(name, key, spec, site, account.region) for key in held}
        every += demands.values()
        if isinstance(spec, HyperPodClusterSpec):
            yield from hyperpod.findings(name, spec, site, account)
        if isinstance(spec, KubernetesClusterSpec):
            yield from versions.findings(name, spec, site, account)
        if isinstance(spec, EksSpec):
            yield from eks.misdescribed(name, spec, site)
            yield from eks.blind_agent(name, spec, site)
        yield from _addresses(name, spec, site, demands)
        for key, demand in demands.items():
            yield from _on_sale(demand, spec.all_pools[key], site.pools[key], account)

    def given_up() -> Iterator[tuple[str, Draw]]:
        pools = (one for one in leaving() if one.sort in _DRAWS)
        return ((pool.name, draw) for pool in pools for draw in _DRAWS[pool.sort](pool))

    yield from _on_reservations(every, account)
    yield from within_quotas(every, account.limit, given_up)
    yield from _networks(clusters, sites, account)


def _demand(name: str, key: str, spec: AwsClusterSpec, site: AwsSite, region: str) -> Demand:
    pool, path = spec.all_pools[key], (name, *spec.path_of(key))
    if isinstance(pool, InstanceGroup):
        return hyperpod.demand(path, pool, site.pools[key], region)
    assert isinstance(pool, EksPoolSpec)
    return eks.demand(path, pool, site.pools[key], region)


def _on_reservations(demands: Sequence[Demand], account: Account) -> Iterator[Finding]:
    for id_ in dict.fromkeys(one.reservation for one in demands if one.reservation):
        found, own = account.reservation(id_), [one for one in demands if one.reservation == id_]
        holds = [(kind, zone and account.zones.get(zone, zone)) for kind, zone in found.holds]
        yield from reservations.judge(replace(found, holds=holds), own, datetime.now(UTC))


def _on_sale(
    demand: Demand, pool: AwsPool, place: Placement, account: Account
) -> Iterator[Finding]:
    if (held := place.held) and held.sold_out:
        yield demand.finding(
            "nodes",
            f"Sold out: AWS has too few {pool.machine} free in {', '.join(place.zones)} "
            f"({held.message}). Try later, use another zone, or reserve capacity.",
            blocks=False,
        )
    # A running pool or a reservation proves more than the list of offerings does.
    if held or pool.capacity.reserved:
        return
    selling = sorted(zone for name, zone in account.offerings if name == pool.instance_type)
    if not set(place.zones) <= set(selling):
        unsold = {p: z for p, z in pool.named_zones.items() if account.zones[z] not in selling}
        where = ", ".join(unsold.values()) or "the zones of `network.subnets`"
        where = where if selling else account.region
        fix = f"It is sold in {', '.join(selling)}." if selling else "Use another type or region."
        yield demand.finding(
            str(next(iter(unsold), ["machine"])[0]),
            f"Not sold here: EC2 does not offer {pool.instance_type} in {where}. {fix}",
            blocks=True,
        )


def _addresses(
    name: str, spec: AwsClusterSpec, site: AwsSite, demands: Mapping[str, Demand]
) -> Iterator[Finding]:
    """Check each subnet's size, and not its free addresses, which the stack's own nodes lower."""
    # An adopted pool stays in subnets of its own.
    demands = {key: demand for key, demand in demands.items() if site.pools[key].built}
    for zone in site.zones:
        here = {key: demand for key, demand in demands.items() if zone in demand.zones}
        # A pool spreads over its zones. The odd nodes of many pools do not all land in one, so
        # only the largest is rounded up to whole nodes.
        nodes = {key: d.most / len(d.zones) for key, d in here.items()}
        each = {key: spec.all_pools[key].addresses(site.pools[key].machine) for key in here}
        for key in sorted(here, key=lambda key: nodes[key] * each[key])[-1:]:
            nodes[key] = ceil(nodes[key])
        needs = {key: ceil(nodes[key] * each[key]) for key in here}
        theirs = site.subnets.get(zone)
        subnet = IPv4Network(theirs["CidrBlock"]) if theirs else spec.network.private_subnet(zone)
        for problem in spec.network.address_problems(needs, subnet, zone):
            yield Finding(problem.under(name), any(demand.grows for demand in here.values()))


def _networks(
    clusters: Mapping[str, AwsClusterSpec], sites: Mapping[str, AwsSite], account: Account
) -> Iterator[Finding]:
    """Check what new networks take. These quotas are five by default, so all use counts."""
    new = [
        name for name, spec in clusters.items() if spec.network.is_new and not sites[name].exists
    ]
    for kind, service, code, title in _NETWORK_QUOTAS if new else ():
        if (limit := account.limit(Quota.on_aws(service, code, account.region, title))) is None:
            continue
        used = account.inventory(kind)
        # An `up` that failed may have made a cluster's network already.
        owners = {
            t["Value"] for one in used for t in one.get("Tags", []) if t["Key"] == CLUSTER_TAG
        }
        if (needing := [name for name in new if name not in owners]) and (
            len(used) + len(needing) > limit
        ):
            message = (
                f"Over quota: the fleet needs {len(needing)} more, {len(used)} are in use, and the "
                f"quota {title!r} ({code}) is {limit:,} in {account.region}. Raise it in "
                "Service Quotas, or give the cluster `network.subnets` of yours."
            )
            yield Finding(Problem((needing[-1], "network"), message), blocks=True)
