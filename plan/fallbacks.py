"""Which choice a pool or TPU request is at, whether it may move, and what a plan says of that."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto

from accelfleet import kinds
from accelfleet.config.choices import Obtainable
from accelfleet.config.data import Json
from accelfleet.config.fleet import FleetSpec
from accelfleet.config.standing import Standing, expired, rounds
from accelfleet.kinds.holding import Holding, Resource
from accelfleet.kinds.stock import Stock
from accelfleet.plan import cost
from accelfleet.plan.guard import migrate, terms
from accelfleet.plan.guard.edits import text_of
from accelfleet.plan.guard.losses import Loss, totals
from accelfleet.plan.guard.reasons import Cause, Reason
from accelfleet.plan.plan import Choice
from accelfleet.plan.steps import parents_of, root_of


def remembered(fleet: FleetSpec, resources: Sequence[Resource], at: datetime) -> FleetSpec:
    """The fleet at the choices of a stack's last update. `resources` go by today's names."""
    started, finished = migrate.started_terms(resources), migrate.finished(resources)
    done = finished.terms(root_of(resources).names)
    known = {*finished.digests, *root_of(resources).outputs.get("pools", ())}
    choices, unserved = {}, set()
    parents = parents_of(resources)
    held = by_name(fleet, (one for of in resources for one in kinds.recorded(of, parents)))
    variants = [variant for _, variant in rounds(fleet.as_written)] if any(held.values()) else []
    declared = [parts_of(variant) for variant in variants]
    for name, one in falling(fleet).items():
        found = terms.find(started.get(name), one)
        # A cluster's record may lag behind its groups, none of which is ever replaced.
        if found is not None and held[name] and not held[name][0].sort.in_cluster:
            found = _as_held(held[name], [own[name] for own in declared][: len(one.choices)], found)
        choices[name] = found or 0
        # What an update finished with before it had fallbacks has been in service.
        last = done.get(name) or (terms.Term() if name in known else None)
        if not (last and last.served and found is not None and terms.find(last, one) == found):
            unserved.add(name)
    return fleet.under(Standing(at=at, choices=choices, unserved=frozenset(unserved)))


def _as_held(held: Sequence[Holding], choices: Sequence[Sequence[Holding]], noted: int) -> int:
    """The noted choice, unless the state has another: an update notes one before it makes it."""

    def marks(parts: Sequence[Holding]) -> set[object]:
        # A request's id has its zone.
        return {(p.hardware, p.mode, p.sort.role == "request" and p.place.get("id")) for p in parts}

    fitting = [index for index, parts in enumerate(choices) if marks(parts) == marks(held)]
    return fitting[0] if fitting and noted not in fitting else noted


def parts_of(fleet: FleetSpec) -> dict[str, list[Holding]]:
    """The holdings that each pool or request with fallbacks has at its choice."""
    return by_name(fleet, kinds.declared(fleet, {}) if falling(fleet) else ())


def by_name(fleet: FleetSpec, holdings: Iterable[Holding]) -> dict[str, list[Holding]]:
    parts: dict[str, list[Holding]] = {name: [] for name in falling(fleet)}
    for one in holdings:
        if one.name in parts and one.sort.role in ("pool", "request"):
            parts[one.name].append(one)
    return parts


def falling(fleet: FleetSpec) -> dict[str, Obtainable]:
    return {name: one for name, one in fleet.obtainables().items() if one.fallbacks}


def as_seen(fleet: FleetSpec, seen: Mapping[str, Sequence[Stock] | None]) -> FleetSpec:
    """A remembered fleet, corrected by what the clouds say of each part. None is a failed read.

    What is gone starts again from the top, and so does a request that is dead. What may have run
    a job counts as served, and so is never given back.
    """
    assert fleet.standing
    choices, unserved = dict(fleet.standing.choices), set(fleet.standing.unserved)
    for name, parts in seen.items():
        if parts is None or any(one.granted and not one.unfinished for one in parts):
            unserved.discard(name)
        elif all(not one.exists or (_is_request(name) and _is_dead(one)) for one in parts):
            choices[name] = 0
            unserved.add(name)
        elif all(one.unfinished or not one.exists for one in parts):
            unserved.add(name)
    return changed(fleet, choices=choices, unserved=frozenset(unserved))


def _is_request(name: str) -> bool:
    return name.startswith("tpu_requests/")


def _is_dead(request: Stock) -> bool:
    return request.sold_out or request.refused


def changed(fleet: FleetSpec, **standing: object) -> FleetSpec:
    assert fleet.standing
    return fleet.under(fleet.standing.model_copy(update=standing))


def need_of(parts: Sequence[Holding]) -> int:
    """The nodes with which a declared pool or request stays where it is."""
    least = next((one.settings["min_nodes"] for one in parts if "min_nodes" in one.settings), None)
    return int(least or sum(size[0] for size in totals(parts).values()))


class Verdict(Enum):
    WAITS = auto()
    HAS_STOCK = auto()
    LATER = auto()
    """It gets its nodes at a set time, so there is nothing to wait for."""
    SOLD_OUT = auto()
    SILENT = auto()
    """It has waited for `fallback_after`."""
    REFUSED = auto()


def verdict(parts: Sequence[Stock], need: int, overdue: bool) -> Verdict:
    """What to do with a choice that has never been in service. Only a want of stock moves it."""
    if sum(one.granted for one in parts) >= need:
        return Verdict.HAS_STOCK
    if any(one.refused for one in parts):
        return Verdict.REFUSED
    if any(one.later for one in parts):
        return Verdict.LATER
    if any(one.sold_out for one in parts):
        return Verdict.SOLD_OUT
    return Verdict.SILENT if overdue else Verdict.WAITS


@dataclass(frozen=True)
class Attempt:
    choice: int
    why: str


def following(spec: Obtainable, attempts: Sequence[Attempt]) -> int | None:
    """The next choice. A run that resumed halfway goes on from the top once it reaches the end."""
    count, tried = len(spec.choices), {one.choice for one in attempts}
    later = ((attempts[-1].choice + step) % count for step in range(count))
    return next((index for index in later if index not in tried), None)


def described(spec: Obtainable, index: int) -> str:
    """A choice in the file's own keys, by what tells it from the others."""
    differing = [
        key
        for key in spec.choice_keys()
        if key != "price" and len({text_of(vars(one)[key]) for one in spec.choices}) > 1
    ]
    own: Json = vars(spec.choices[index])
    stated = [f"{key} {text_of(own[key])}" for key in differing if own[key] not in (None, [])]
    return ", ".join(stated) or "as written"


def zones_of(fleet: FleetSpec, name: str, choice: Obtainable) -> set[str]:
    """The zones that a choice names, or that Google's default gives it."""
    keys, home = vars(choice), fleet.clusters.get(name.partition("/")[0])
    if named := {keys["zone"], *keys.get("zones", ())} - {None}:
        return named
    default = fleet.gcp and (home.home_zone(fleet.gcp) if home else fleet.gcp.zone)
    return {default} if default else set()


def listed(fleet: FleetSpec) -> Iterator[Choice]:
    """The choices of all that has not expired."""
    standing, variants = fleet.standing, dict(rounds(fleet.as_written))
    over = expired(fleet.as_written, standing.at) if standing else ()
    for name, billed in terms.meters_by_choice(fleet).items():
        for index, meters in enumerate(billed if name not in over else ()):
            priced = all(one.minor or cost.rate(one) is not None for one in meters)
            yield Choice(
                name=name,
                choice=index,
                keys=described(fleet.obtainables()[name], index),
                hourly=cost.hourly(cost.sum_of(meters)) if priced else None,
                estimate=any(cost.is_estimated(one) for one in meters),
                chosen=index == (standing.choices.get(name, 0) if standing else 0),
                changes=list(_changes(name, variants[0], variants[index])),
            )


def _changes(name: str, written: FleetSpec, other: FleetSpec) -> Iterator[str]:
    home, _, key = name.partition("/")
    if _is_request(name):
        assert written.gcp
        was, now = (f.tpu_requests[key].zone or written.gcp.zone for f in (written, other))
        if was.rpartition("-")[0] != now.rpartition("-")[0]:
            yield "it is in another region, so reading data from the first costs more"
        return
    old, new = (fleet.pools_of(home)[key] for fleet in (written, other))
    if old.accelerator != new.accelerator and new.accelerator:
        yield f"a node has {new.accelerator.per_node:g} {new.accelerator.name}"
    slots = [one.nodes.max * one.slots.per_node if one.slots else 0 for one in (old, new)]
    if slots[0] != slots[1]:
        yield f"it holds {slots[1]} slots in place of {slots[0]}"
    if new.capacity == "spot" != old.capacity:
        yield "the cloud can take its nodes back"
    if written.clusters[home].leaves_filesystem(key, other.clusters[home]):
        yield "the file system may be in another zone, which is slower and is billed by the GB"


def aligned(old: FleetSpec, new: FleetSpec, moved: Mapping[str, str]) -> tuple[Json, list[Loss]]:
    """For two files, with no stack: where the new one has each old first choice, and the doubts.

    `moved` gives the new name of what is renamed.
    """
    choices, doubts = {}, []
    for name, was in falling(old).items():
        name = moved.get(name, name)
        now = new.obtainables().get(name) or _plain(new, name)
        for index, choice in enumerate(was.choices if now else ()):
            assert now
            found = terms.find(terms.Term(choice=index, fingerprints=choice.fingerprints()), now)
            if not index:
                choices[name] = found or 0
            elif found is None:
                reason = Reason(Cause.CHOICE_REMOVED, detail=f"{index} ({described(was, index)})")
                doubts.append(Loss.in_doubt(name, reason))
    return choices, doubts


def _plain(fleet: FleetSpec, name: str) -> Obtainable | None:
    home, _, key = name.partition("/")
    if _is_request(name):
        return fleet.tpu_requests.get(key)
    return fleet.clusters[home].pools.get(key) if home in fleet.clusters else None
