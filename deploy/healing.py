"""Ask again for dead TPU requests, as they were last applied.

A request's id is its name and its marks come from the state, so the state is as true of the new
request as of the old, and is never written. The work is done with the stack's lock, so no `up`,
`destroy` or other `heal` runs meanwhile. Killed at any step, it leaves the request dead, gone or
asked for, and each of those is one that `heal`, `up` and `destroy` go on from.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager
from datetime import UTC, datetime
from functools import partial
from typing import Literal

from accelfleet.clouds import threads
from accelfleet.clouds.errors import Busy, CloudError
from accelfleet.clouds.waiting import patiently
from accelfleet.config import choices
from accelfleet.config.data import at
from accelfleet.config.outputs import Report
from accelfleet.deploy.engine.state import State
from accelfleet.deploy.errors import DeployError
from accelfleet.dynamic_providers import forecast
from accelfleet.dynamic_providers.adapter import Adapter, Observed
from accelfleet.dynamic_providers.driver import why_spent
from accelfleet.kinds.holding import Resource
from accelfleet.kinds.live import GONE
from accelfleet.plan import expiry, swaps
from accelfleet.plan.guard import migrate

_DELETING = 10 * 60
"""Seconds. An `up` waits for the lock meanwhile, and the next `heal` goes on from here."""

Lock = Callable[[], AbstractContextManager[Callable[[], bool]]]


class Healed(Report):
    """A dead TPU request, and what became of it."""

    name: str
    id: str
    was: str
    """Its state before, or GONE. UNKNOWN if it could not be read."""
    action: Literal["asked", "skipped", "failed"]
    why: str | None = None
    """Why it was not asked for again."""


def heal(read_state: Callable[[], State], lock: Lock, but: Collection[str] = ()) -> list[Healed]:
    """Ask again for each dead request, `but` for these.

    The lock is taken only if there is work, and everything is then read again.
    """
    found = _side_by_side(_Request.verdict, read_state(), but)
    if not any(one.action == "asked" for one in found):
        return found
    try:
        with lock() as held:
            return _side_by_side(partial(_Request.mend, held=held), read_state(), but)
    except DeployError as error:
        unmended = {"action": "failed", "why": str(error)}
        return [one.model_copy(update=unmended) if one.action == "asked" else one for one in found]


def with_fallbacks(state: State) -> dict[str, Healed]:
    """The dead requests that were applied with fallbacks, and are to be asked for again.

    One of which no choice had stock is not in the state.
    """
    now, terms = choices.now(), migrate.started_terms(state.resources)
    names = [
        name
        for name, one in terms.items()
        if name.startswith("tpu_requests/") and one.choice is not None
        if not (one.expires and one.expires <= now)
    ]
    if not names:
        return {}
    lacking = set(names) - {one.name for one in state.holdings}
    rows = [Healed(name=name, id="", was=GONE, action="asked") for name in sorted(lacking)]
    rows += _side_by_side(_Request.verdict, state)
    return {one.name: one for one in rows if one.name in names and one.action == "asked"}


def _side_by_side(
    act: "Callable[[_Request], Healed | None]", state: State, but: Collection[str] = ()
) -> list[Healed]:
    def attempt(request: _Request) -> Healed | None:
        try:
            return act(request)
        except CloudError as error:
            return request.report("failed", str(error))

    done = filter(
        None, threads.each(attempt, (one for one in _requests(state) if one.name not in but))
    )
    return sorted(done, key=lambda one: one.name)


def _requests(state: State) -> "Iterator[_Request]":
    pending = state.deployment.get("pending_operations") or []
    leaving = {op["resource"]["urn"] for op in pending if op["type"] in ("deleting", "creating")}
    leaving |= {r["urn"] for r in state.records if r.get("delete") or r.get("pendingReplacement")}
    swapped = swaps.marked(state.resources, swaps.GIVES_UP)
    protected = {record["urn"] for record in state.records if record.get("protect")}
    over = {name for name, end in expiry.applied(state.resources).items() if end <= choices.now()}
    for resource, held in state.held:
        if held.sort.role == "request" and held.name not in over:
            going = resource.urn in leaving or held.name in swapped
            yield _Request(held.name, resource, going, resource.urn in protected)


class _Request:
    def __init__(self, name: str, resource: Resource, going: bool, protected: bool) -> None:
        self.name, self.id, self.going, self.protected = name, resource.id, going, protected
        recorded = forecast.decoded(resource.outputs)
        self.forced = recorded["options"].get("force_destroy", False)
        # Without force, the API itself refuses to delete a request that has nodes.
        props = recorded | {"options": recorded["options"] | {"force_destroy": False}}
        self.adapter: Adapter = forecast.provider_of(resource.type).adapter(props, recorded)
        self.was = "UNKNOWN"

    def report(
        self, action: Literal["asked", "skipped", "failed"], why: str | None = None
    ) -> Healed:
        return Healed(name=self.name, id=self.id, was=self.was, action=action, why=why)

    def verdict(self) -> Healed | None:
        """What `mend` would do. None if the request is alive."""
        live = self.adapter.find()
        self.was = live.status if live else "GONE"
        if live and not self.adapter.owns(live):
            return self.report("failed", _STRANGERS)
        if not why_spent(self.adapter, live):
            return None
        why = self._reason_to_leave(live)
        return self.report("skipped" if why else "asked", why)

    def _reason_to_leave(self, live: Observed | None) -> str | None:
        policy = at(self.adapter.request, "queuedResource.queueingPolicy")
        until = at(policy, "validUntilTime") or at(policy, "validInterval.endTime")
        if self.going:
            return (
                "An `up` or `destroy` has begun to remove or replace it. Run that command "
                "again to finish it."
            )
        if until and datetime.fromisoformat(until) <= datetime.now(UTC):
            return f"Its `valid_until`, {until}, has passed. Change that, and run `up`."
        if live and self.protected:
            return "It has `protect: true`, which forbids deleting it. Remove that, and run `up`."
        if live and not self.forced and at(live.description, "state.stateInitiator") == "USER":
            return (
                "Someone deleted its nodes. With `force_destroy: false`, `heal` takes that as "
                "deliberate. Run `up` to request it again."
            )
        return None

    def mend(self, held: Callable[[], bool]) -> Healed | None:
        if not (verdict := self.verdict()) or verdict.action != "asked":
            return verdict
        deleted = False

        def step() -> None:
            nonlocal deleted
            if not held():
                raise CloudError("The stack's lock was lost. Run `heal` again.")
            if (live := self.adapter.find()) is None:
                self._ask()
                return
            if not self.adapter.owns(live):
                raise CloudError(_STRANGERS)
            if not why_spent(self.adapter, live):
                return  # An earlier call has arrived after all.
            if not (live.changing or deleted):
                self.adapter.delete(live)
                deleted = True
            raise Busy(f"it is still {live.status}")

        try:
            patiently(step, min(self.adapter.timeout("delete"), _DELETING))
        except Busy as late:
            raise CloudError(f"{late}. The next `heal` tries again.") from None
        return verdict

    def _ask(self) -> None:
        try:
            self.adapter.create()
        except CloudError:
            # An error does not prove that nothing was made: the reply may be lost.
            if not ((live := self.adapter.find()) and self.adapter.owns(live)):
                raise


_STRANGERS = "A request that this stack did not make now has its name, and was left alone."
