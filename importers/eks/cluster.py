"""A live EKS cluster as a fleet that reads its node groups, or adopts them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from textwrap import shorten

from accelfleet.catalog.machine import HardwareError
from accelfleet.clouds.errors import CloudError
from accelfleet.config.cluster import POOL_LABEL, SYSTEM_POOL
from accelfleet.config.data import Json
from accelfleet.config.eks.cluster import node_group_name
from accelfleet.importers.eks import lost, pools
from accelfleet.importers.names import key_for
from accelfleet.importers.result import faults_of
from accelfleet.importers.source import Source
from accelfleet.kinds.eks.group_keys import keys_of
from accelfleet.kinds.eks.takeover import AT_REST

_KEY = "eks"
_READS = (
    "With `managed: false`, accelfleet only reads a pool, and `destroy` leaves it. The control "
    "plane and the network stay yours. To take the pools over, import with --adopt."
)
_ADOPTS = (
    "The first `up` adopts each pool with the nodes that it has. From then on `destroy` deletes "
    "them, so first have the tool that made them forget them: see docs/takeover.md. The control "
    "plane and the network stay yours, and so do the pools' device plugins and autoscaler."
)
_TOLD = {
    *("nodegroupName", "clusterName", "scalingConfig", "instanceTypes", "capacityType"),
    *("labels", "taints", "diskSize", "InstanceType", "InstanceMarketOptions"),
    "CapacityReservationSpecification",
    # EKS sets these itself.
    *("nodegroupArn", "createdAt", "modifiedAt", "status", "health", "resources"),
}
"""The fields of a group and of its template that a pool's keys say all of."""


@dataclass(frozen=True, kw_only=True)
class LiveEks:
    plane: Json
    region: str
    groups: Mapping[str, Json]
    templates: Mapping[str, Json | CloudError]
    """By the name of their group."""
    zones: Mapping[str, str]
    """The id of each subnet's zone."""
    leftovers: lost.LostEksStack | None
    """If accelfleet made the cluster or its pools."""

    def template_of(self, group: str) -> Json | None:
        return None if isinstance(found := self.templates[group], CloudError) else found


def convert(reading: LiveEks, source: Source, adopt: bool) -> Json:
    """A plain fleet that validates. A group that it cannot have is named in `source`."""
    plane, left = reading.plane, reading.leftovers
    name, key = _names(plane["name"], left)
    source.note(_ADOPTS if adopt else _READS)
    names = _pool_keys(reading)
    own = {
        pool: {"cloud_name": None if group == node_group_name(f"{name}-{key}", pool) else group}
        | found
        for pool, group in names.items()
        if (found := _pool(reading, group, source, adopt))
    }
    network: Json = {"subnets": _subnets(reading)}
    cluster: Json = {"kind": "eks", "kubernetes": {"existing": plane["name"]}, "network": network}
    if left:
        made = (reading.template_of(k) or {} for k, one in reading.groups.items() if left.made(one))
        network["security_groups"] = lost.security_groups(made, plane)
        cluster |= lost.keys(left, reading.groups.values(), source)
    cluster |= {"system_pool": None, "pools": own}
    fleet = {"name": name, "aws": {"region": reading.region}, "clusters": {key: cluster}}
    _settle(fleet, cluster, names, source)
    _remark(reading, {pool: names[pool] for pool in own}, source)
    return fleet


def _names(cluster: str, left: lost.LostEksStack | None) -> tuple[str, str]:
    """The fleet's name and the cluster's key. Every name in the cloud has only the two joined."""
    prefix = left.prefix if left else ""
    splits = ((prefix[:at], prefix[at + 1 :]) for at, char in enumerate(prefix) if char == "-")
    sound = [pair for pair in splits if all(key_for(part) == part for part in pair)]
    return sound[-1] if sound else (key_for(cluster, prefix="eks"), _KEY)


def _pool_keys(reading: LiveEks) -> dict[str, str]:
    """Each group's name by its pool's key. A lost stack's pools get the keys that they had."""
    keys: dict[str, str] = {}
    for name, group in reading.groups.items():
        had = group.get("labels", {}).get(POOL_LABEL, "")
        if reading.leftovers and reading.leftovers.made(group) and key_for(had, keys) == had:
            keys[had] = name
    for name in sorted(reading.groups.keys() - keys.values()):
        keys[pools.key_of(name, keys)] = name
    return dict(sorted(keys.items()))


def _pool(reading: LiveEks, name: str, source: Source, adopt: bool) -> Json | None:
    group, template = reading.groups[name], reading.template_of(name)
    keys, field = keys_of(group, template), source.root["nodegroups"][name]
    if not keys.machines or (keys.mode == "capacity_block" and not keys.reservation):
        cause = reading.templates[name] if template is None else "It names none."
        field.leave(f"Only its launch template could tell its hardware or reservation. {cause}")
        return None
    zones = {reading.zones.get(subnet) for subnet in group["subnets"]}
    adoptable = template is not None and group["status"] in AT_REST
    try:
        return pools.convert(keys, zones.pop() if len(zones) == 1 else None, adopt and adoptable)
    except HardwareError as error:
        field.leave(f"{error} To have it all the same, write the pool with `like:`.")
        return None


def _subnets(reading: LiveEks) -> list[str]:
    """For each zone, the subnet that most groups use. New pools go there."""
    uses = Counter(subnet for group in reading.groups.values() for subnet in group["subnets"])
    chosen: dict[str, str] = {}
    for subnet, _ in uses.most_common():
        chosen.setdefault(reading.zones.get(subnet, subnet), subnet)
    return [chosen[zone] for zone in sorted(chosen)]


def _settle(fleet: Json, cluster: Json, names: Mapping[str, str], source: Source) -> None:
    """Leave out each pool that the fleet would refuse."""
    own: Json = cluster["pools"]
    while own:
        cluster["system_pool"] = None if SYSTEM_POOL in own else False
        faults = {
            str(fault.path[3]): fault.message
            for fault in faults_of(fleet)
            if fault.path[2:3] == ("pools",) and fault.path[3:]
        }
        if not faults:
            return
        for key, message in faults.items():
            del own[key]
            source.root["nodegroups"][names[key]].leave(f"A fleet would refuse it. {message}")
    causes = (
        " ".join(str(one) for one in source.left() if one.why)
        or "If it has HyperPod's nodes, import hyperpod:NAME."
    )
    source.root.refuse(f"The cluster has no managed node group that could be a pool. {causes}")


def _remark(reading: LiveEks, names: Mapping[str, str], source: Source) -> None:
    """Say once what holds for several pools, and name the fields that no key carries."""
    about: dict[str, list[str]] = defaultdict(list)
    staying: set[str] = set()
    for key, name in names.items():
        group, template = reading.groups[name], reading.template_of(name)
        staying |= {field for field, value in (group | (template or {})).items() if value}
        if template is None:
            remarks: Iterable[str] = [
                "the launch template could not be read, so any reservation, EFA or disk is "
                f"missing here, and the pool cannot be adopted. {reading.templates[name]}"
            ]
        else:
            remarks = pools.remarks(group, template, keys_of(group, template))
        for remark in remarks:
            about[remark].append(key)
    for remark, keys in about.items():
        source.note(f"In {shorten(', '.join(keys), 400, placeholder=' and others')}, {remark}")
    fields = sorted(staying - _TOLD, key=lambda field: (field[0].isupper(), field))
    source.note(f"These stay on the groups and their templates as they are: {', '.join(fields)}.")
