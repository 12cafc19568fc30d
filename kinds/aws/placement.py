"""Where a cluster's pools go, given what the region sells and what the stack holds already."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from accelfleet.catalog.ec2 import Ec2Type
from accelfleet.config.aws.cluster import AwsClusterSpec, AwsPool
from accelfleet.config.aws.kubernetes import KubernetesClusterSpec
from accelfleet.config.aws.settings import is_local_zone
from accelfleet.config.base import Problem, Problems
from accelfleet.config.data import Json, at
from accelfleet.config.eks.cluster import EksSpec
from accelfleet.config.hyperpod.cluster import HyperPodClusterSpec
from accelfleet.config.hyperpod.pool import InstanceGroup
from accelfleet.config.pending import is_known
from accelfleet.kinds.aws import immutable, their_filesystem
from accelfleet.kinds.aws.account_facts import AwsSite, Footprint, Placement
from accelfleet.kinds.aws.holdings import CLUSTER_TAG
from accelfleet.kinds.aws.zones import UsableZones, usable_zones
from accelfleet.kinds.eks import preflight as eks
from accelfleet.kinds.eks.addons import AddonMoves, moves
from accelfleet.kinds.holding import Resource
from accelfleet.kinds.hyperpod import live as hyperpod_live
from accelfleet.kinds.hyperpod import preflight as hyperpod
from accelfleet.kinds.takeover import Treatment

if TYPE_CHECKING:
    from accelfleet.clouds.aws.account import Account


def locate(
    name: str, spec: AwsClusterSpec, account: Account, state: Sequence[Resource] | None = None
) -> AwsSite:
    """Look a cluster up, and place its pools. Raises Problems if the spec cannot go there.

    `state` has the stack's node groups and add-ons, or is None if it cannot be read.
    """
    usable = usable_zones(spec, account)
    existing = spec.kubernetes.existing if isinstance(spec, KubernetesClusterSpec) else None
    theirs = eks.their_plane(existing, account) if existing else None
    unfit = eks.plane_problems(existing, theirs, usable.vpc, account) if existing else ()
    _require_none(name, [*usable.problems, *unfit])
    mounted = their_filesystem.described(spec.their_filesystem, account)
    if id_ := spec.their_filesystem:
        _require_none(name, their_filesystem.problems(id_, mounted, usable.vpc, account.region))

    ours = eks.our_plane(name, spec, account)
    cluster: Json | None = None
    marks: Mapping[str, str] = {}
    runs = eks.footprint(name, spec, account, state) if isinstance(spec, EksSpec) else Footprint()
    refused = (p.under("pools", key) for key, one in runs.foreign.items() for p in one.problems)
    _require_none(name, refused)
    if isinstance(spec, HyperPodClusterSpec):
        cluster, marks = hyperpod.cluster_of(name, spec, account)
        runs = hyperpod.footprint(name, spec, cluster, marks, account) if cluster else runs
    lasting = cluster if cluster and hyperpod_live.lasts(cluster, marks) else None
    if not existing:
        rooted = {*(at(ours, "resourcesVpcConfig.subnetIds") or ()), *runs.subnets}
        strays = rooted.difference(account.subnets(rooted, usable.vpc) if usable.vpc else ())
        _require_none(name, _unmovable(spec, usable, ours, account.subnets(strays)))
    if lasting and marks.get(CLUSTER_TAG) == name:
        _require_none(name, immutable.security_group_problems(spec.network, lasting, bool(ours)))

    base = set(at(cluster, "VpcConfig.Subnets") or ())
    used = account.subnets(base.union(*(one.subnets for one in runs.pools.values())), usable.vpc)
    data = account.subnets(at(mounted, "SubnetIds") or ()).values()
    home = _home(spec, account, usable, {one["AvailabilityZoneId"] for one in data})
    plane = theirs or ours
    addons = eks.addons_of(plane, account)
    regained = theirs and (runs.foreign or theirs.get("tags", {}).get(CLUSTER_TAG) == name)
    own = eks.own_addons(name, addons, state if regained else None)
    storage = spec.filesystem and spec.filesystem.zone
    near_home = usable.zones[0] if is_local_zone(home) else home

    def place(key: str, pool: AwsPool) -> Placement:
        machine, held = (
            account.machines.get(pool.instance_type) or pool.hardware,
            runs.pools.get(key),
        )
        foreign, reservation = runs.foreign.get(key), pool.capacity.reserved
        if foreign and foreign.treatment is not Treatment.BUILD:
            drawn_on = account.reservation(reservation) if reservation and held else None
            return Placement(
                machine=machine,
                zones=foreign.zones,
                held=held,
                reservation=drawn_on,
                foreign=foreign,
            )
        present = {
            used[s]["AvailabilityZoneId"] for s in (held.subnets if held else ()) if s in used
        }
        chosen = _zones_of(pool, machine, account, usable.zones, home, present)
        if beside := _subnet_zone(pool, usable):
            chosen = [beside]
        elif bought := usable.reserved.get(key):
            chosen = [next((zone for zone in bought if zone in present), bought[0])]
        elif reservation and len(usable.zones) > 1 and not (pool.named_zones or present):
            account.warnings.add(
                f"The zone of {reservation} is not known, so {key} goes in {chosen[0]}. If the "
                "capacity is in another, give that as the pool's `zone`."
            )
        # HyperPod never moves a group, and an adopted one may name subnets in several zones.
        stays = held is not None and (cluster is not None or present == set(chosen))
        return Placement(
            machine=machine,
            zones=chosen,
            held=held if stays else None,
            replaces=key in runs.taken and not stays,
            reservation=account.reservation(reservation) if reservation else None,
            foreign=foreign,
        )

    return AwsSite(
        account=account.caller["Account"],
        caller=account.caller["Arn"],
        zones=usable.zones,
        subnets=usable.subnets,
        vpc=usable.vpc,
        pools={key: place(key, pool) for key, pool in spec.all_pools.items()},
        filesystem_zone=account.zones[storage] if storage else near_home,
        filesystem=mounted,
        hyperpod=cluster,
        lasting_hyperpod=lasting,
        hyperpod_tags=marks,
        exists=runs.exists or bool(ours),
        inherited=bool(usable.vpc and base and base <= set(used)),
        version=ours["version"] if ours else None,
        control_plane=theirs,
        plane=plane,
        addons=addons,
        addon_moves=_addon_moves(spec, plane, own, account),
        their_addons=frozenset(addons.keys() - own.keys() if theirs else ()),
    )


def _addon_moves(
    spec: AwsClusterSpec, plane: Json | None, own: Mapping[str, Json], account: Account
) -> AddonMoves | None:
    running = plane["version"] if plane else None
    if not (isinstance(spec, KubernetesClusterSpec) and is_known(running)):
        return None
    target, pins = spec.kubernetes.target(running), dict[Any, str](spec.kubernetes.addons)
    return moves(own, pins, running or target, target, account)


def _require_none(name: str, problems: Iterable[Problem]) -> None:
    """A problem with a value that is not known yet is none so far."""
    if certain := [one.under(name) for one in problems if is_known(one.message)]:
        raise Problems(certain)


def _unmovable(
    spec: AwsClusterSpec, usable: UsableZones, plane: Json | None, subnets: Mapping[str, Json]
) -> Iterator[Problem]:
    yield from immutable.network_problems(spec.network, usable.vpc, usable.zones, subnets.values())
    if plane and isinstance(spec, KubernetesClusterSpec) and spec.kubernetes.version:
        yield from immutable.version_problems(spec.kubernetes.version, plane["version"])
    if isinstance(spec, EksSpec) and not spec.kubernetes.version:
        yield from spec.release_problems(spec.kubernetes.target(at(plane, "version")))


def _subnet_zone(pool: AwsPool, usable: UsableZones) -> str | None:
    subnet = usable.found.get(pool.subnet or "") if isinstance(pool, InstanceGroup) else None
    return subnet["AvailabilityZoneId"] if subnet else None


def _home(spec: AwsClusterSpec, account: Account, usable: UsableZones, data: set[str]) -> str:
    """The zone for what names none: beside the largest pool, since traffic between zones costs.

    Where that is free to go in several, it is the zone of the user's file system, given in `data`.
    """
    pools = sorted(spec.all_pools.values(), key=lambda pool: -pool.nodes.max * pool.hardware.vcpus)
    stated = (z for pool in pools for z in (*pool.named_zones.values(), _subnet_zone(pool, usable)))
    if named := next(filter(None, stated), None):
        return account.zones[named]
    if usable.reserved:
        return usable.reserved[max(usable.reserved, key=lambda k: spec.all_pools[k].nodes.max)][0]
    return max(
        usable.zones,
        key=lambda zone: (
            [(p.instance_type, zone) in account.offerings for p in pools],
            zone in data,
        ),
        default="",
    )


def _zones_of(
    pool: AwsPool,
    machine: Ec2Type,
    account: Account,
    zones: Sequence[str],
    home: str,
    present: set[str],
) -> list[str]:
    """A pool that runs stays where it is, since AWS could only move it by replacing it."""
    if pool.named_zones:
        return sorted({account.zones[zone] for zone in pool.named_zones.values()})
    if not zones:
        return []
    spreads = pool.spreads(machine) and not pool.capacity.reserved
    if present and present <= set(zones) and (spreads or len(present) == 1):
        return sorted(present)
    selling = [zone for zone in zones if (pool.instance_type, zone) in account.offerings]
    if spreads and selling:
        return sorted([zone for zone in selling if not is_local_zone(zone)] or selling)
    return [home] if home in selling or not selling else selling[:1]
