"""How a fleet file differs from the record of its stack, told without the engine."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from accelfleet import kinds
from accelfleet.config.fleet import FleetSpec
from accelfleet.config.hidden import texts_in
from accelfleet.config.standing import expired
from accelfleet.kinds import names
from accelfleet.kinds.holding import Holding, Resource
from accelfleet.plan.guard import edits, migrate
from accelfleet.plan.guard.counting import moment
from accelfleet.plan.guard.digests import digests, on_disk
from accelfleet.plan.plan import Edited
from accelfleet.plan.steps import root_of

_LISTED = ("cluster", "pool", "request")


def unapplied(
    fleet: FleetSpec, resources: Sequence[Resource], held: Sequence[tuple[Resource, Holding]]
) -> list[str]:
    """The names whose part of the file differs from what the stack's state holds."""
    declared = kinds.declared(fleet, on_disk(fleet)[0])
    # The digests are saved before the engine deletes anything, and a refresh leaves them alone.
    borrowed = {one.name for one in declared if one.borrowed}
    changed = (_names(declared) ^ _names([one for _, one in held])) - borrowed
    changed -= expired(fleet.as_written, moment(fleet))  # Time has changed these, and not the file.
    changed |= set(_by_switches(declared, [one for _, one in held]))
    root = root_of(resources)
    moved = names.moves_since(root.outputs, root.names)
    changed |= {new for old, new in moved.items() if old.split("/")[-1] != new.split("/")[-1]}
    if (last := migrate.finished(resources)).digests:
        was = {names.translated(name, moved): one for name, one in last.digests.items()}
        return sorted(changed | _differing(was, digests(fleet)))
    last, now = migrate.sketches(resources, held, fleet)
    return sorted(changed | _differing(last.digests, now.digests))


def edits_since(
    resources: Sequence[Resource], held: Sequence[tuple[Resource, Holding]], fleet: FleetSpec
) -> list[Edited]:
    """The edits since a stack's last whole update. A stack that has had none gives none."""
    if stated := migrate.finished(resources).stated:
        return edits.since(stated, fleet)
    last, now = migrate.sketches(resources, held, fleet)
    root = root_of(resources)
    renamed = edits.renames(names.moves_since(root.outputs, root.names))
    return [*renamed, *edits.differences(last.stated, now.stated)] if last.stated else []


def once_hidden(resources: Sequence[Resource]) -> set[str]:
    """The text in a stack's inputs that came from hidden fields. The file may have it no more."""
    last = migrate.finished(resources)
    sealed = {*texts_in(last.stated), *last.hidden}
    texts = set(texts_in([resource.inputs for resource in resources]))
    return {text for text in texts if edits.sealed(text) in sealed}


def _differing(old: Mapping[Any, Any], new: Mapping[Any, Any]) -> set[Any]:
    return {key for key in {*old, *new} if old.get(key) != new.get(key)}


def _names(holdings: Sequence[Holding]) -> set[str]:
    return {one.name for one in holdings if one.sort.role in _LISTED}


def _by_switches(declared: Sequence[Holding], held: Sequence[Holding]) -> Iterator[str]:
    """The holdings with a switch that differs from the state's.

    Left out, these keys keep what the stack has, so only the state says if one is an edit.
    """
    state = {(one.name, one.sort): one.settings for one in held}
    for one in declared:
        if one.sort.switch and (given := state.get((one.name, one.sort))):
            key, input_ = one.sort.switch
            if one.settings.get(key) not in (None, bool(given.get(input_))):
                yield one.name
