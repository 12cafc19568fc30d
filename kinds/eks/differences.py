"""Where a pool in the file is not the node group that another tool made."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any

from accelfleet.config.cluster import POOL_LABEL, Taint
from accelfleet.config.data import Json, at
from accelfleet.config.eks.cluster import EksPoolSpec
from accelfleet.config.eks.overrides import TEMPLATE
from accelfleet.kinds.eks.adopted import SECRET
from accelfleet.kinds.eks.group_keys import GroupKeys, taint_text
from accelfleet.kinds.takeover import Difference

_OF_OUR_TEMPLATE = ("bootstrap", "node_config", "node_policies")
_ADDED_LATER = ("tags", "expires", "overrides")


def between(
    pool: EksPoolSpec, group: Json, keys: GroupKeys, zones: tuple[Collection[str], Collection[str]]
) -> list[Difference]:
    """`zones` has the ids of those that the file names, and of those that the group is in."""
    found = [
        *_of_hardware(pool, keys),
        *_of_making(pool, group, keys),
        *_in_place(pool, group, keys),
    ]
    if zones[0] and set(zones[0]) != set(zones[1]):
        key = "zone" if pool.zone else "zones"
        stated, live = (_listed(sorted(one)) for one in zones)
        found.append(Difference(key, stated, live, replaces=True))
    return found


def as_sent(taints: Iterable[Taint]) -> list[Any]:
    return [{"key": t.key, "value": t.value or None, "effect": t.api_effect} for t in taints]


def _of_hardware(pool: EksPoolSpec, keys: GroupKeys) -> Iterator[Difference]:
    """What slots and prices follow from."""
    stated, machine = [pool.machine, *pool.other_machines], pool.hardware
    if keys.machines and set(stated) != set(keys.machines):
        key = "other_machines" if pool.machine in keys.machines else "machine"
        yield Difference(key, _listed(stated), _listed(keys.machines), True, True)
    mode, id_ = pool.capacity.mode, pool.capacity.reserved
    if keys.mode not in (None, mode) or keys.reservation not in (None, SECRET, id_):
        yield Difference(
            "capacity", _bought(mode, id_), _bought(keys.mode, keys.reservation), True, True
        )
    if keys.efa not in (None, efa := pool.uses_efa(machine)):
        yield Difference("efa", _key("efa", efa), _key("efa", keys.efa), True, misleads=efa)
    disk = {
        "disk_gib": (pool.disk_on(machine), keys.disk_gib),
        "disk_type": (pool.disk_type, keys.disk_type),
    }
    for key, (ours, theirs) in disk.items():
        if theirs not in (None, ours):
            yield Difference(key, _key(key, ours), _key(key, theirs), replaces=True)


def _of_making(pool: EksPoolSpec, group: Json, keys: GroupKeys) -> Iterator[Difference]:
    """The other keys that only a new group could have. Left out, they are no difference."""
    pairs = {"node_role": (pool.node_role, group.get("nodeRole"))}
    if keys.placement_group is not None:
        pairs["placement_group"] = (pool.placement_group, keys.placement_group)
    for key, (ours, theirs) in pairs.items():
        if ours not in (None, theirs):
            yield Difference(key, str(ours), theirs or "none", replaces=True)
    theirs = "the template and role that it was made with"
    for key in _OF_OUR_TEMPLATE:
        if getattr(pool, key):
            yield Difference(key, f"`{key}`", theirs, replaces=True)
    image = pool.overrides.get("amiType")
    if pool.overrides.get(TEMPLATE) or image not in (None, group.get("amiType")):
        yield Difference("overrides", "a template or image in `overrides`", theirs, replaces=True)


def _in_place(pool: EksPoolSpec, group: Json, keys: GroupKeys) -> Iterator[Difference]:
    if (size := (pool.nodes.min, pool.nodes.max)) != keys.nodes:
        yield Difference("nodes", _nodes(*size), _nodes(*keys.nodes))
    if pool.labels != keys.labels:
        names = [k for k in pool.labels | keys.labels if pool.labels.get(k) != keys.labels.get(k)]
        ours, theirs = (
            _listed(f"{key}={labels[key]}" if key in labels else f"no {key}" for key in names)
            for labels in (pool.labels, keys.labels)
        )
        selects = POOL_LABEL in names and not pool.by_cloud_label
        yield Difference("labels", ours, theirs, misleads=selects)
    if set(taints := list(map(taint_text, as_sent(pool.taints)))) != set(keys.taints):
        untolerated = bool(set(keys.taints) - set(taints))
        yield Difference("taints", _listed(taints), _listed(keys.taints), misleads=untolerated)
    if not pool.managed:
        return
    pairs = {
        "drain": (pool.drain, keys.drain),
        "version": (pool.version, group.get("version")),
        "auto_repair": (pool.auto_repair, bool(at(group, "nodeRepairConfig.enabled"))),
    }
    for key, (stated, live) in pairs.items():
        if stated not in (None, live):
            yield Difference(key, _key(key, stated), _key(key, live))
    for key in _ADDED_LATER:
        if getattr(pool, key):
            yield Difference(key, f"`{key}`", f"no `{key}` from this stack")


def _listed(items: Iterable[str]) -> str:
    return ", ".join(items) or "none"


def _key(key: str, value: object) -> str:
    return f"`{key}: {str(value).lower()}`"


def _nodes(least: int, most: int) -> str:
    return _key("nodes", least if least == most else f"{{min: {least}, max: {most}}}")


def _bought(mode: str | None, id_: str | None) -> str:
    return f"`capacity: {{{mode}: {id_}}}`" if id_ else f"`capacity: {mode}`"
