"""Release the pools and TPU requests that have expired, as they were last applied.

The state is never written: `up` reads an expired pool as empty and an expired request as absent, so
it only records what was done here. The work is done with the stack's lock. Each step is decided
from the cloud, so a run that is killed leaves nothing that the next cannot go on from.
"""

from collections.abc import Callable, Iterator
from datetime import datetime
from functools import partial
from typing import Literal, NamedTuple

from accelfleet import kinds
from accelfleet.clouds import threads
from accelfleet.clouds.clients import Clouds
from accelfleet.clouds.errors import Busy, CloudError
from accelfleet.clouds.waiting import patiently
from accelfleet.config import choices
from accelfleet.config.fleet import FleetSpec
from accelfleet.config.outputs import Report
from accelfleet.deploy.engine.state import State
from accelfleet.deploy.errors import DeployError
from accelfleet.deploy.healing import Lock
from accelfleet.dynamic_providers import forecast
from accelfleet.kinds.holding import Holding, Resource
from accelfleet.plan import expiry

_PATIENCE = 15 * 60
"""Seconds. An `up` waits for the lock meanwhile, and the next `expire` goes on from here."""

Action = Literal["released", "skipped", "failed"]


class Expired(Report):
    """A pool or TPU request that had outlived its `expires`, and what became of it."""

    name: str
    expires: datetime
    action: Action
    why: str | None = None
    """Why it was not released."""


def expire(read_state: Callable[[], State], lock: Lock, fleet: FleetSpec) -> list[Expired]:
    """Release each that still holds something. Of `fleet`, only identities and `managed` count.

    The lock is taken only if there is work, and everything is then read again.
    """
    found = _side_by_side(_Due.verdict, read_state(), fleet)
    if not any(outcome.action == "released" for _, outcome in found):
        return _rows(found)
    try:
        with lock() as held:
            return _rows(_side_by_side(partial(_Due.end, held=held), read_state(), fleet))
    except DeployError as error:
        undone = _Outcome("failed", str(error))
        return _rows([(due, undone if was.action == "released" else was) for due, was in found])


class _Outcome(NamedTuple):
    action: Action
    why: str | None = None


class _Due:
    """One object of an expired pool. A pool of several slices has one for each."""

    def __init__(
        self, resource: Resource, held: Holding, expires: datetime, clouds: Clouds
    ) -> None:
        self.resource, self.held, self.expires, self.clouds = resource, held, expires, clouds

    def unreleased(self) -> bool:
        return kinds.of(self.held).unreleased(self.clouds.again(), self.held)

    def release(self) -> None:
        kinds.of(self.held).release(self.clouds.again(), self.held)

    def verdict(self) -> _Outcome | None:
        """What `end` would do. None if nothing is left."""
        if not self.held.place:
            why = "An `up` has begun to make it, and has not recorded it. Run `up` again."
            return _Outcome("failed", why)
        if not self.unreleased():
            return None
        if self.resource.protected:
            return _Outcome("skipped", "It is protected in the state. Unprotect it to release it.")
        if self.held.retained:
            return _Outcome("skipped", "It is retained in the state, so it is yours to delete.")
        return _Outcome("released")

    def end(self, held: Callable[[], bool]) -> _Outcome | None:
        if not (verdict := self.verdict()) or verdict.action != "released":
            return verdict

        def step() -> None:
            if not held():
                raise CloudError("The stack's lock was lost. Run `expire` again.")
            self.release()
            if self.unreleased():
                raise Busy("the cloud has not confirmed its release")

        try:
            patiently(step, _PATIENCE)
        except Busy as late:
            raise CloudError(f"{late}. The next `expire` tries again.") from None
        return verdict


class _DueRequest(_Due):
    """A TPU request. Only its adapter can tell it from a stranger's of the same name."""

    def __init__(
        self, resource: Resource, held: Holding, expires: datetime, clouds: Clouds
    ) -> None:
        super().__init__(resource, held, expires, clouds)
        recorded = forecast.decoded(resource.outputs or resource.inputs)
        props = recorded | {"options": recorded["options"] | {"force_destroy": True}}
        self.adapter = forecast.provider_of(resource.type).adapter(props, recorded)
        self.deleted = False

    def unreleased(self) -> bool:
        live = self.adapter.observe(self.resource.id)
        return live is not None and not live.deleting

    def release(self) -> None:
        if (live := self.adapter.observe(self.resource.id)) is None or live.deleting:
            return
        if live.changing or self.deleted:
            raise Busy(f"it is still {live.status}")
        self.adapter.delete(live)
        self.deleted = True


def _due(state: State, fleet: FleetSpec) -> Iterator[_Due]:
    ends, now = expiry.applied(state.resources), choices.now()
    clouds = Clouds(fleet.aws, fleet.gcp)
    theirs = {one.name for one in state.unmanaged}
    pending = state.deployment.get("pending_operations") or []
    unrecorded = [op["resource"] for op in pending if op["type"] == "creating"]
    for resource, held in State({"resources": state.records + unrecorded}, state.fleet).held:
        due = {"pool": _Due, "request": _DueRequest}.get(held.sort.role)
        if due and held.name in ends.keys() - theirs and ends[held.name] <= now:
            yield due(resource, held, ends[held.name], clouds)


def _side_by_side(
    act: Callable[[_Due], _Outcome | None], state: State, fleet: FleetSpec
) -> list[tuple[_Due, _Outcome]]:
    def attempt(due: _Due) -> _Outcome | None:
        try:
            return act(due)
        except CloudError as error:
            return _Outcome("failed", str(error))

    every = list(_due(state, fleet))
    outcomes = zip(every, threads.each(attempt, every), strict=True)
    return [(due, outcome) for due, outcome in outcomes if outcome]


def _rows(found: list[tuple[_Due, _Outcome]]) -> list[Expired]:
    """One for each name. A pool is released only if all of its slices are."""
    gravity = ("released", "skipped", "failed")
    rows = {
        due.held.name: Expired(name=due.held.name, expires=due.expires, action=action, why=why)
        for due, (action, why) in sorted(found, key=lambda one: gravity.index(one[1].action))
    }
    return [rows[name] for name in sorted(rows)]
