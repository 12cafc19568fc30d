"""Name the nodes that a plan gives up, and remove just those before the engine lowers the size."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import psutil

from accelfleet import kinds
from accelfleet.clouds.clients import Clouds
from accelfleet.deploy.draft import Draft, carrying, clouds_of
from accelfleet.deploy.draining import drained
from accelfleet.deploy.engine.events import Event
from accelfleet.deploy.engine.run import Engine
from accelfleet.deploy.errors import BadRequest, DeployError, MendFailed, StalePlan
from accelfleet.deploy.nodes import Census, census
from accelfleet.dynamic_providers import permit
from accelfleet.kinds import read_all
from accelfleet.kinds.live import NOTHING, UNREAD
from accelfleet.kinds.vm import Vm
from accelfleet.plan.nodes import Node, cordon_note
from accelfleet.plan.shrink import BadChoice, Shrink, choose, outdated, resized, surplus


@dataclass(frozen=True)
class _Part:
    """A shrink, as its cloud has it now."""

    shrink: Shrink
    vms: dict[str, Vm]
    nodes: list[Node]
    count: int
    """How many of them it gives up."""
    zone: str | None = None
    """Where each zone must be left with the same number, there is a part for each."""


def _parts(clouds: Clouds, made: Draft, everywhere: bool = False) -> tuple[list[_Part], Census]:
    """List the nodes of the pools that shrink.

    Only pools that are above their new size are listed, unless `everywhere` is asked for.
    """
    # What has expired gives up every node, and no job can hold that up.
    over = made.plan.basis.expired if made.plan.basis else ()
    shrinks = [s for s in resized(made.steps, made.state.holdings) if s.holding.name not in over]
    live = read_all(clouds, (one.holding for one in shrinks))
    targets = {key: seen.target or 0 for key, seen in live.items()}
    even = {
        one.holding.key: live.get(one.holding.key, NOTHING).crowded(one.fixed) for one in shrinks
    }
    unread = {
        one.holding.name: seen.message or UNREAD
        for one in shrinks
        if (seen := live.get(one.holding.key, NOTHING)).status == UNREAD
        and (not one.holding.nodes or one.size < one.holding.nodes[1])
    }
    shrinks = [s for s in shrinks if targets.get(s.holding.key, 0) > s.size or even[s.holding.key]]
    if not (shrinks or everywhere):
        return [], Census(unlisted=unread)
    found = census(clouds, made.state, None if everywhere else {s.holding.name for s in shrinks})
    parts = []
    for one in shrinks:
        held = [(vm, node) for vm, node in found.found if not (vm.leaving or vm.unfilled)]
        own = [(vm, node) for vm, node in held if vm.holding.key == one.holding.key]
        for zone, size in even[one.holding.key].items():
            there = [(vm, node) for vm, node in own if f"/zones/{zone}/" in vm.group]
            target = live[one.holding.key].by_zone[zone]
            parts.append(_part(replace(one, size=size), target, there, zone))
        if not even[one.holding.key]:
            parts.append(_part(one, targets[one.holding.key], own))
    found.unlisted |= unread
    return parts, found


def _part(
    shrink: Shrink, target: int, own: Sequence[tuple[Vm, Node]], zone: str | None = None
) -> _Part:
    nodes = [node for _, node in own]
    return _Part(shrink, {vm.id: vm for vm, _ in own}, nodes, surplus(shrink, target, nodes), zone)


def with_removals(made: Draft, names: Sequence[str]) -> Draft:
    """The draft, with the nodes that it gives up. `names` are those that the user chose."""
    parts, found = _parts(clouds_of(made.loaded.fleet), made, everywhere=bool(names))
    named = set(_ids(names, parts, found))
    smaller = {one.holding.name for one in resized(made.steps, made.state.holdings)}
    try:
        removals = [one for p in parts for one in choose(p.nodes, p.count, named, p.zone)]
    except BadChoice as error:
        raise BadRequest(str(error)) from None
    notes = [
        f"The nodes of {pool} could not be read, so its cloud chooses which of them to remove, "
        f"busy or not, and accelfleet drains none: {cause}"
        for pool, cause in found.unlisted.items()
        if pool in smaller
    ]
    notes += found.undrained(part.shrink.holding for part in parts if part.count)
    going = {one.id for one in removals}
    notes += [
        cordon_note(node) for _, node in found.found if node.cordoned and node.id not in going
    ]
    return carrying(made, removals, notes)


def _ids(names: Sequence[str], parts: Sequence[_Part], found: Census) -> Iterator[str]:
    going = {id_ for part in parts if part.count for id_ in part.vms}
    pairs = [pair for name in names for pair in found.named(name)]
    ids = {vm.id for vm, _ in pairs}
    for vm, _ in pairs:
        pool = vm.holding
        if vm.leaving:
            continue  # An earlier `up` was stopped after it had removed this one.
        if vm.slice and not all(other.id in ids for other, _ in found.named(vm.slice)):
            raise BadRequest(
                f"{vm.id} is part of the slice {vm.slice}, which is removed only whole. "
                f"Use --remove-node {vm.slice}."
            )
        if vm.id in going:
            yield vm.id
        elif cause := found.unlisted.get(pool.name):
            raise DeployError(f"{vm.id} cannot be chosen, since {pool.name} was not read: {cause}")
        elif sentence := vm.cannot.get("remove"):
            raise BadRequest(sentence)
        elif any(part.shrink.holding.name == pool.name and not part.shrink.size for part in parts):
            raise BadRequest(
                f"GKE cannot rename a node pool, so {pool.name} gives up its last slices or racks, "
                f"and {vm.slice or vm.id} is not among them."
            )
        elif any(part.zone and part.shrink.holding.name == pool.name for part in parts):
            raise BadRequest(
                f"Every zone of {pool.name} keeps the same number of nodes, and the zone of "
                f"{vm.id} has none to give up. Name another node, or use `accelfleet node replace`."
            )
        elif pool.sort.in_cluster and pool.nodes is None:
            raise BadRequest(f"Karpenter alone chooses which nodes leave {pool.name}.")
        else:
            raise BadRequest(
                f"{vm.slice or vm.id} is in {pool.name}, and this plan removes no node from that "
                "pool. Lower the pool's size in the fleet file, or use `accelfleet node replace`."
            )


@dataclass(frozen=True)
class Going:
    removed: list[list[Vm]]
    """By our own calls, holding by holding."""
    emptied: list[Vm]
    """Of parts that keep no node. The engine removes these, having no choice to get wrong."""
    found: Census


def checked(made: Draft, targets: Collection[str] | None = None) -> Going:
    """Check the chosen nodes again. Raises StalePlan if the choice no longer holds.

    `targets` are the URNs to which the update is limited, if it is.
    """
    if not (removals := made.plan.removals):
        return Going([], [], Census())
    parts, found = _listed(made)
    pools, going = {one.pool for one in removals}, Going([], [], found)
    for part in parts:
        pool = part.shrink.holding.name
        if pool not in pools or (targets is not None and part.shrink.urn not in targets):
            continue
        if not part.shrink.size:
            going.emptied.extend(part.vms.values())
            continue
        shown = [one for one in removals if one.id in part.vms]
        if len(shown) != part.count:
            raise StalePlan(f"The nodes of {pool} changed after this plan was made")
        for cause in outdated(shown, {node.id: node for node in part.nodes}):
            raise StalePlan(cause)
        if shown:
            going.removed.append([part.vms[one.id] for one in shown])
    return going


def _listed(made: Draft) -> tuple[list[_Part], Census]:
    """A pool whose nodes the plan chose must still be readable."""
    parts, found = _parts(clouds_of(made.loaded.fleet), made)
    for pool in sorted({one.pool for one in made.plan.removals} & found.unlisted.keys()):
        raise DeployError(
            f"The nodes of {pool} could not be listed, so none was removed: {found.unlisted[pool]}"
        )
    return parts, found


def give_up(engine: Engine, made: Draft, targets: Collection[str] | None) -> None:
    """Call it with the stack's lock. Each removal lowers the live size, so that the update after
    it ends no further node, and neither does the next `up` if this one is killed."""
    stopped = _engine_ended(engine)
    going = checked(made, targets)
    every = [*going.emptied, *(vm for vms in going.removed for vm in vms)]
    for note in going.found.undrained(vm.holding for vm in every):
        engine.emit(Event("warning", note))
    with drained(going.found.targets(every), engine.emit, stopped) as drain:
        for vms in _still_surplus(made, going.removed) if drain.waited else going.removed:
            if stopped():
                raise DeployError("The update was stopped, so no more nodes were removed.")
            ids = [vm.id for vm in vms]
            engine.emit(Event("info", f"Removing from {vms[0].holding.name}: {', '.join(ids)}."))
            failures = kinds.mend(clouds_of(made.loaded.fleet), "remove", vms)
            done = [id_ for id_ in ids if id_ not in failures]
            drain.leave(done)
            if failures:
                raise MendFailed("remove", failures, done)
        if left := going.found.targets(going.emptied):
            drain.leave([one.id for one in left])
            names = " ".join(one.name for one in left)
            said = "Some nodes stay cordoned until this update deletes them. If it fails and you "
            engine.emit(Event("info", f"{said}keep them, run `kubectl uncordon {names}`."))


def _still_surplus(made: Draft, chosen: Sequence[Sequence[Vm]]) -> list[list[Vm]]:
    """Those of the chosen nodes that must still go.

    During a drain an autoscaler may remove nodes too, and the pool must not end too small.
    """
    ids = {vm.id for vms in chosen for vm in vms}
    parts, _ = _listed(made)
    left = ([vm for vm in part.vms.values() if vm.id in ids][: part.count] for part in parts)
    return [vms for vms in left if vms]


def _engine_ended(engine: Engine) -> Callable[[], bool]:
    """A test of whether the engine has ended.

    Ctrl-C ends the engine, and so the lock, but not the thread that runs its callbacks.
    """
    own, running = engine.env.get(permit.VARIABLE), []
    for child in psutil.Process().children() if own else ():
        with suppress(psutil.Error):
            if "up" in child.cmdline() and child.environ().get(permit.VARIABLE) == own:
                running.append(child)

    def ended() -> bool:
        try:
            return any(not c.is_running() or c.status() == psutil.STATUS_ZOMBIE for c in running)
        except psutil.NoSuchProcess:
            return True

    return ended
