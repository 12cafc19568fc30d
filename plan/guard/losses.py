"""The one calculation of losses. A change is a loss unless it is known to be harmless."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from pydantic import Field

from accelfleet.config.outputs import Report
from accelfleet.kinds import names
from accelfleet.kinds.holding import (
    DATA,
    HARMLESS,
    RECREATED,
    RELEASED,
    UNKNOWN,
    Effect,
    Holding,
    HoldingKey,
)
from accelfleet.kinds.live import UNREAD, Live
from accelfleet.plan.guard import wording
from accelfleet.plan.guard.reasons import Cause, Reason, Stored

Readings = Mapping[HoldingKey, Live]
"""By the `key` of a holding on the old side."""
_ENDING = (Cause.DELETED, Cause.REPLACED, Cause.GOES_WITH_CLUSTER, Cause.STORE_DELETED)
_BY_AN_EDIT = (Cause.DELETED, Cause.REPLACED, Cause.MAY_BE_REPLACED, Cause.NODES_MADE_AGAIN)


class Loss(Report):
    name: str
    kind: Literal["released", "recreated", "data", "unknown"]
    """The gravest, where one name loses in several ways."""
    why: str
    consent: list[str] = Field(default_factory=list)
    """The names that allow it: its own, or those of the clusters that take it with them."""
    size_gib: float | None = None
    """Of the data, where that is known."""
    reasons: list[Reason] = Field(default_factory=list, exclude=True)
    """What `why` was made from. A saved plan leaves them out."""

    @classmethod
    def in_doubt(cls, name: str, reason: Reason) -> Self:
        """A loss that cannot be ruled out."""
        why = wording.why([reason])
        return cls(name=name, kind="unknown", why=why, consent=[name], reasons=[reason])

    @property
    def is_deferred(self) -> bool:
        """Whether the plan only sets the time at which it comes about."""
        return {reason.cause for reason in self.reasons} == {Cause.EXPIRES}

    @property
    def owner(self) -> str:
        """The cluster, pool, request or team. A loss of stored data has a longer name."""
        return self.name.partition(":")[0]


@dataclass(frozen=True)
class _Hit:
    """One thing that a change does to one holding."""

    holding: Holding
    effect: Effect
    reason: Reason

    @property
    def ends(self) -> bool:
        """Whether the holding is deleted or replaced."""
        return self.reason.cause in _ENDING

    @property
    def own_store(self) -> bool:
        """Whether it is about a pool's own file system, and not its nodes."""
        return self.reason.cause in (Cause.STORE_DELETED, Cause.STORE_EDITED)

    @property
    def name(self) -> str:
        return f"{self.holding.name}:filesystem" if self.own_store else self.holding.loss_name


def compare(
    before: Iterable[Holding], after: Iterable[Holding], live: Readings | None = None
) -> list[Loss]:
    """What is lost on the way from `before` to `after`, given what the clouds hold now."""
    after, live = list(after), live or {}
    held, hits = _judged(before, after, live)
    lost = {r.name for r in hits if r.ends and _is_cluster(r.holding) and not r.holding.borrowed}
    by_name = defaultdict(list)
    for hit in _with_whole_pools(hits, held, after):
        if hit.effect is not HARMLESS and not hit.holding.borrowed:
            by_name[hit.name].append(hit)
    unkept = _retained_too_late(hits, after)
    return [_loss(name, by_name[name], lost, name in unkept) for name in sorted(by_name)]


def given_up(before: Iterable[Holding], after: Iterable[Holding], live: Readings) -> list[Holding]:
    """What is deleted or replaced, or has nodes taken from it. A lower maximum may take none."""
    after = list(after)
    sizes = {one.key: one.nodes for one in after}

    def shrinks(old: Holding) -> bool:
        seen, size = live.get(old.key), sizes.get(old.key)
        above = bool(seen and size and (seen.target or 0) > size[1])
        return old.fixed_size is not None or above

    return [
        hit.holding
        for hit in _judged(before, after, live)[1]
        if hit.holding.sort.role not in ("part", "team")
        and not hit.holding.borrowed
        and (hit.ends or (hit.effect is RELEASED and shrinks(hit.holding)))
    ]


def _judged(
    before: Iterable[Holding], after: Sequence[Holding], live: Readings
) -> tuple[list[Holding], list[_Hit]]:
    """What is at stake, and all that happens to it."""
    held = as_live(names.aligned(list(before), after), after, live)
    kept = {holding.key for holding in left_behind(held, after)}
    held = [holding for holding in held if holding.key not in kept]
    # The engine reports in any order, and a plan that is made again must read the same.
    held.sort(key=lambda holding: (not _is_cluster(holding), holding.key))
    new = {holding.key: holding for holding in after}
    hits = [r for old in held for r in _hits(old, new.get(old.key), live.get(old.key))]
    hits = _with_new_origins(hits, after)
    hits += _taken_along(held, hits)
    hits += _by_their_clusters(held, new, {r.holding.key for r in hits if r.ends})
    return held, [*hits, *_own_stores(held, hits)]


def unconsented(losses: Iterable[Loss], consent: Iterable[str]) -> list[str]:
    """The names that are still needed."""
    return sorted({name for loss in losses for name in loss.consent} - set(consent))


def as_live(before: Sequence[Holding], after: Iterable[Holding], live: Readings) -> list[Holding]:
    """The old side without what holds nothing, and with live sizes where a size will be sent."""
    new, held = {holding.key: holding for holding in after}, []
    for old in before:
        seen = live.get(old.key)
        if seen and seen.spent:
            continue
        if seen and seen.settings:
            old = replace(old, settings={**old.settings, **seen.settings})
        if seen and seen.target is not None and resizes(old, new.get(old.key)):
            least, most = old.nodes or (0, seen.target)
            fixed = old.fixed_size is not None
            size = (seen.target, seen.target) if fixed else (least, max(most, seen.target))
            old = replace(old, nodes=size)
        if seen and seen.size_gib is not None:
            old = replace(old, size_gib=seen.size_gib)
        held.append(old)
    # A launch template, or the like, is at stake only through its pool's nodes. A pool that was
    # given back for want of stock has left the old side, where its template still is.
    filled = {one.name for one in held if one.sort.role == "pool" and one.nodes != (0, 0)}
    empty = {one.name for one in (*before, *new.values()) if one.sort.role == "pool"} - filled
    return [one for one in held if not (one.sort.role == "part" and one.name in empty)]


def resizes(old: Holding, new: Holding | None) -> bool:
    """Whether the cloud will be given a size, so that the live one decides what is lost."""
    if new is None or new.replaced_by is not None or new.nodes != old.nodes:
        return True
    return new.sends_size or (old.sort.holds_size and new.fixed_size is not None)


def left_behind(before: Sequence[Holding], after: Iterable[Holding]) -> list[Holding]:
    """What leaves the stack, and stays in the cloud because it is retained."""
    new = {holding.key: holding for holding in after}
    kept = [
        old
        for old in before
        if old.retained
        and old.sort.role != "part"
        and any(hit.ends for hit in _hits(old, new.get(old.key), None))
    ]
    wholes = {(old.name, old.sort.token) for old in kept if _is_cluster(old)}
    homes = {name for name, _ in wholes}
    parts = (old for old in before if old.sort.role == "part" and old.cluster in homes)
    return [*kept, *parts, *(old for old in before if (old.cluster, old.sort.token) in wholes)]


def _is_cluster(holding: Holding) -> bool:
    return holding.sort.role == "cluster"


def _hits(old: Holding, new: Holding | None, seen: Live | None) -> Iterator[_Hit]:
    noun = old.sort.noun
    if old.sort.role == "pool" and old.nodes == (0, 0):
        if _own_size(old):
            ends = new is None or new.replaced_by is not None or RELEASED in _changes(old, new)
            yield from [_store_deleted(old)] if ends else _store_edited(old, new)
        return
    if new is None:
        deleted = Reason(Cause.DELETED, noun, has_jobs=old.sort.role == "team")
        yield _Hit(old, old.sort.deletion, deleted)
        return
    if new.replaced_by is not None:
        keys = _keys(new, RELEASED) or sorted(new.replaced_by)
        yield _Hit(old, old.sort.deletion, Reason(Cause.REPLACED, noun, tuple(keys)))
        return
    changes = _changes(old, new)
    if paths := changes.get(RELEASED):
        effect = DATA if old.sort.deletion is DATA else RELEASED
        yield _Hit(old, effect, Reason(Cause.REPLACED, noun, tuple(_keys(new, RELEASED) or paths)))
        return
    if paths := changes.get(RECREATED):
        keys = _keys(new, RECREATED) or paths
        yield _Hit(old, RECREATED, Reason(Cause.NODES_MADE_AGAIN, noun, tuple(keys)))
    yield from _store_edited(old, new)
    if paths := [path for path in changes.get(UNKNOWN, ()) if not _in_store(old, path)]:
        keys = [key for key in _keys(new, UNKNOWN) if not _in_store(old, key)]
        yield _Hit(old, UNKNOWN, Reason(Cause.UNCLASSIFIED_EDIT, noun, tuple(keys or paths)))
    if old.nodes and new.nodes and (less := _shrinkage(old.nodes, new.nodes)):
        yield _Hit(old, RELEASED, less)
    elif seen and resizes(old, new) and (crowded := seen.crowded(new.fixed_size)):
        zones = {zone: (seen.by_zone[zone], keeps) for zone, keeps in crowded.items()}
        yield _Hit(old, RELEASED, Reason(Cause.ZONES_EVENED, zones=zones))
    elif old.nodes and not new.nodes:
        yield _Hit(old, UNKNOWN, Reason(Cause.SIZE_NOT_KNOWN))
    elif old.nodes and seen and seen.status == UNREAD and resizes(old, new):
        yield _Hit(old, UNKNOWN, Reason(Cause.SIZE_NOT_READ, detail=str(seen.message)))


def _own_size(pool: Holding) -> Any:
    """The size of the file system that a pool has to itself, if it has one."""
    return next((pool.settings[path] for path in pool.sort.stores if path in pool.settings), None)


def _in_store(pool: Holding, path: str) -> bool:
    roots = {one.partition(".")[0] for one in pool.sort.stores}
    return path.partition(".")[0] in roots and bool(_own_size(pool))


def _store_deleted(pool: Holding) -> _Hit:
    return _Hit(pool, DATA, Reason(Cause.STORE_DELETED))


def _store_edited(old: Holding, new: Holding | None) -> Iterator[_Hit]:
    doubtful = _changes(old, new).get(UNKNOWN, ()) if new and _own_size(old) else ()
    if any(_in_store(old, path) for path in doubtful):
        yield _Hit(old, UNKNOWN, Reason(Cause.STORE_EDITED))


def _own_stores(held: Iterable[Holding], hits: Sequence[_Hit]) -> list[_Hit]:
    """The losses of pools' own file systems.

    A pool's file system goes with the pool or its cluster, even if the pool has no nodes.
    """
    wholes = (r.holding for r in hits if r.ends and r.holding.sort.role in ("cluster", "pool"))
    ended = {one.name for one in wholes if not one.borrowed}
    return [
        _store_deleted(one) for one in held if _own_size(one) and {one.name, one.cluster} & ended
    ]


def _with_new_origins(hits: list[_Hit], after: Sequence[Holding]) -> list[_Hit]:
    """Say why something is deleted although the file still has its name."""
    origins = {(one.name, one.sort): one.key[0] for one in after}

    def told(hit: _Hit) -> _Hit:
        old = hit.holding
        same = origins.get((old.name, old.sort), old.key[0]) == old.key[0]
        if same or hit.reason.cause is not Cause.DELETED:
            return hit
        keys = ("renamed_from", *["cloud_name"] * ("group" in old.place))
        return replace(hit, reason=replace(hit.reason, keys=keys))

    return list(map(told, hits))


def _changes(old: Holding, new: Holding) -> dict[Effect, list[str]]:
    """The settings that differ, by their effect."""
    was, now = old.settings, new.settings
    paths = [path for path in sorted({*was, *now}) if was.get(path) != now.get(path)]
    if new.touched is not None:
        # The provider knows which differences are only its own defaults, and sees drift too.
        paths = [path for path in paths if any(_overlap(path, one) for one in new.touched)]
        paths += sorted(one for one in new.touched if not any(_overlap(p, one) for p in paths))
    changes: dict[Effect, dict[str, None]] = defaultdict(dict)
    for path in paths:
        if (row := old.sort.row_of(path)) is None:
            changes[UNKNOWN][path] = None
        elif (edit := old.sort.rows[row]).through in (None, *paths):
            verdict = edit.effect
            effect = verdict(was.get(path), now.get(path)) if callable(verdict) else verdict
            changes[effect][row.removeprefix("fleet.")] = None
    derived = {edit.through for edit in old.sort.edits}
    return {
        effect: [row for row in rows if row not in derived] or ["its settings"]
        for effect, rows in changes.items()
    }


def _overlap(one: str, other: str) -> bool:
    return f"{one}.".startswith(f"{other}.") or other.startswith(f"{one}.")


def _keys(new: Holding, effect: Effect) -> list[str]:
    """The edited fleet keys that can have this effect. A user knows these, and not the inputs."""
    rows = dict.fromkeys(filter(None, map(new.sort.row_of, new.edited)))
    verdicts = {row: new.sort.rows[row].effect for row in rows}
    certain = [row for row in rows if verdicts[row] is effect]
    possible = [row for row in rows if callable(verdicts[row])]
    return sorted({row.removeprefix("fleet.") for row in certain or possible})


def _taken_along(held: Iterable[Holding], hits: Sequence[_Hit]) -> list[_Hit]:
    """What is lost along with a cluster.

    Pools, namespaces and the cluster's own parts go with it, whether or not a step says so.
    """
    done = {hit.holding.key for hit in hits if hit.ends}
    wholes = {(r.name, r.holding.sort.token) for r in hits if r.ends and _is_cluster(r.holding)}
    ended = {name for name, _ in wholes}

    def goes(old: Holding) -> bool:
        if old.sort.role == "pool":
            return old.nodes != (0, 0)
        return old.sort.role == "team" or (old.cluster, old.sort.token) in wholes

    return [
        _Hit(old, old.sort.deletion, Reason(Cause.GOES_WITH_CLUSTER, old.sort.noun))
        for old in held
        if old.cluster in ended and old.key not in done and goes(old)
    ]


def _by_their_clusters(
    held: Sequence[Holding], new: Mapping[HoldingKey, Holding], done: Container[HoldingKey]
) -> Iterator[_Hit]:
    """The losses of what `follows` some keys of its cluster."""
    clusters = {one.name: one for one in held if _is_cluster(one)}
    for old in held:
        if not old.sort.follows or old.key in done or not (was := clusters.get(old.name)):
            continue
        changes = _changes(was, new[was.key]) if was.key in new else {}
        keys = {key.removeprefix("fleet.") for key in old.sort.follows.split()}
        if paths := sorted(keys.intersection(changes.get(RELEASED, ()))):
            yield _Hit(old, DATA, Reason(Cause.REPLACED, old.sort.noun, tuple(paths)))
        elif paths := sorted(keys.intersection(changes.get(UNKNOWN, ()))):
            yield _Hit(old, UNKNOWN, Reason(Cause.MAY_BE_REPLACED, old.sort.noun, tuple(paths)))


def _retained_too_late(hits: Iterable[_Hit], after: Iterable[Holding]) -> set[str]:
    """What is replaced by the very edit that retains it. The engine goes by the old setting."""
    kept = {one.key for one in after if one.retained}
    return {hit.name for hit in hits if hit.ends and hit.holding.key in kept}


def _with_whole_pools(
    hits: list[_Hit], before: Iterable[Holding], after: Iterable[Holding]
) -> list[_Hit]:
    """Say once that a pool of several slices shrinks, in place of what happens to each slice."""
    was, now = totals(before), totals(after)
    wholes = {}
    for hit in hits:
        name = hit.holding.name
        if hit.effect is RELEASED and (size := was.get(name)):
            gone = Reason(Cause.POOL_DELETED, before=size)
            if whole := _shrinkage(size, now[name]) if name in now else gone:
                wholes[name] = _Hit(hit.holding, RELEASED, whole)
    return [
        *wholes.values(),
        *(r for r in hits if r.name not in wholes or _adds_to_a_shrink(r)),
    ]


def _adds_to_a_shrink(hit: _Hit) -> bool:
    edited = hit.reason.cause in _BY_AN_EDIT and bool(hit.reason.keys)
    return edited and hit.holding.sort.role != "part"


def totals(holdings: Iterable[Holding]) -> dict[str, tuple[int, int]]:
    """The least and the most nodes of each pool and request, over all of its parts."""
    sums: dict[str, tuple[int, int]] = {}
    for holding in holdings:
        if holding.sort.role in ("pool", "request"):
            least, most = sums.get(holding.name, (0, 0))
            more = holding.nodes or (0, 0)
            sums[holding.name] = (least + more[0], most + more[1])
    return sums


def _shrinkage(old: tuple[int, int], new: tuple[int, int]) -> Reason | None:
    if new[1] < old[1]:
        return Reason(Cause.SHRINKS, before=old, after=new)
    if old[0] == old[1] and new[0] < old[0]:
        return Reason(Cause.MAY_BE_SCALED_DOWN, before=old, after=new)
    return None


def _loss(name: str, hits: Sequence[_Hit], lost_clusters: set[str], unkept: bool) -> Loss:
    gravest = min((hit.effect for hit in hits), key=list(Effect).index)
    first, stored = hits[0], name != hits[0].holding.name
    homes = (None if stored else hit.holding.cluster for hit in hits)
    size = _own_size(first.holding) if first.own_store else first.holding.size_gib
    if not isinstance(size, int | float):
        size = None
    causes, data = [one.reason for one in hits], Stored(size, first.holding.backed_up)
    return Loss.model_validate(
        {
            "name": name,
            "kind": gravest.value,
            "why": wording.why(causes, data if stored else None, unkept),
            "consent": sorted({home if home and home in lost_clusters else name for home in homes}),
            "size_gib": size,
            "reasons": causes,
        }
    )
