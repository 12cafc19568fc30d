"""What two fleet files cannot tell of clusters on AWS, read for the guard under plain `pulumi`.

The engine's own steps show both things: the subnets, and the version that a pool is sent.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from accelfleet.clouds.errors import CloudError
from accelfleet.config.data import at
from accelfleet.kinds.aws import holdings as aws
from accelfleet.kinds.eks import holdings as eks
from accelfleet.kinds.eks import live as eks_live
from accelfleet.kinds.holding import Holding
from accelfleet.kinds.hyperpod import holdings as hyperpod
from accelfleet.kinds.hyperpod import live as hyperpod_live

if TYPE_CHECKING:
    from accelfleet.clouds.clients import Clouds

_VERSION = "kubernetes.version"


def as_they_run(
    clouds: Clouds,
    before: Sequence[Holding],
    after: Sequence[Holding],
    recorded: Callable[[], Sequence[Holding]],
) -> tuple[list[Holding], list[Holding]]:
    """Both sides, with the live zone and version where those decide. A failed read adds nothing.

    `recorded` gives what the stack's state holds, which alone tells which file system is whose.
    """
    olds, news = ({one.key: one for one in side} for side in (before, after))
    theirs = {one.name: one for one in after if one.sort is eks.CLUSTER and one.borrowed}
    for key in olds.keys() & news.keys():
        old, zone = olds[key], news[key].settings.get("zone")
        if old.sort not in (eks.GROUP, hyperpod.GROUP, aws.FILESYSTEM):
            continue
        with suppress(CloudError):
            if zone and zone != old.settings.get("zone"):
                placed = [old] if old.place else recorded()
                same = (one for one in placed if one.key[:2] == old.key[:2])
                if now := _zones(clouds, next(same, old), zone):
                    olds[key] = _with(old, "zone", now)
            # A node group follows its control plane, which its owner may have upgraded.
            follows = old.sort is eks.GROUP and _VERSION not in news[key].settings
            if follows and (plane := theirs.get(old.cluster or "")):
                if _stays_behind(news[key], recorded):
                    continue
                have, want = (
                    at(eks_live.describe(clouds, one.sort, one.place), "version")
                    for one in (old, plane)
                )
                if have and want:
                    olds[key] = _with(olds[key], _VERSION, have)
                    news[key] = _with(news[key], _VERSION, want)
            elif news[key].settings.get(_VERSION) not in (None, old.settings.get(_VERSION)):
                have = at(eks_live.describe(clouds, eks.GROUP, old.place), "version")
                olds[key] = _with(olds[key], _VERSION, have) if have else olds[key]
    return list(olds.values()), list(news.values())


def _stays_behind(pool: Holding, recorded: Callable[[], Sequence[Holding]]) -> bool:
    """Whether another tool made the pool, which then moves only to a version that it states."""
    same = (one for one in recorded() if one.key[:2] == pool.key[:2])
    held = next(same, None)
    return pool.borrowed or bool((held or pool).settings.get("adopt"))


def _with(holding: Holding, path: str, value: str) -> Holding:
    return replace(holding, settings={**holding.settings, path: value})


def _zones(clouds: Clouds, held: Holding, like: str) -> str:
    """Where it runs, by id or by name as `like` is."""
    if not (subnets := _subnets(clouds, held)):
        return ""
    access, filters = clouds.aws(held.place), [{"Name": "subnet-id", "Values": subnets}]
    found = access.listed("ec2", "DescribeSubnets", "Subnets", Filters=filters)
    ids = {subnet["AvailabilityZoneId"] for subnet in found}
    zones = access.call("ec2", "DescribeAvailabilityZones")["AvailabilityZones"]
    key = "ZoneId" if "-az" in like else "ZoneName"
    return " ".join(sorted(zone[key] for zone in zones if zone["ZoneId"] in ids))


def _subnets(clouds: Clouds, held: Holding) -> list[str]:
    if held.sort is aws.FILESYSTEM:
        return [subnet] if (subnet := held.settings.get("subnetIds")) else []
    return list((eks_live if held.sort is eks.GROUP else hyperpod_live).subnets(clouds, held))
