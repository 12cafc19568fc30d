"""Go down each pool's list of choices in one `up`, until one has stock."""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial

from accelfleet.clouds.errors import CloudError
from accelfleet.config.data import Json, at
from accelfleet.deploy import recovery, swapping
from accelfleet.deploy.draft import Draft, carrying, draft
from accelfleet.deploy.engine.events import Event
from accelfleet.deploy.engine.run import Engine
from accelfleet.deploy.engine.state import State
from accelfleet.deploy.errors import DeployError, SoldOut, StalePlan
from accelfleet.deploy.trials import Trials
from accelfleet.kinds.common import FLEET_TYPE
from accelfleet.plan import excess, fallbacks
from accelfleet.plan.fallbacks import Attempt, Verdict
from accelfleet.plan.guard.record import KEY
from accelfleet.plan.sold_out import advice, called
from accelfleet.plan.stages import without_pools


class GivenBack(Exception):
    """A stage has ended with choices that found no stock, and of which nothing is left."""


class Descent:
    """It lasts for one `up`. For a fleet with no fallbacks it does nothing."""

    def __init__(self, engine: Engine, only: Collection[str] | None = None) -> None:
        """With `only`, no other pool or request moves."""
        self._trials = Trials(engine.emit, only)
        self.engine = replace(engine, emit=self._trials.hear)
        """The stages must run on this, which tells when a pool has been asked for."""
        self._attempts: dict[str, list[Attempt]] = defaultdict(list)
        self._made: Draft
        self.left: Callable[[], State]
        """The state as the stage's update left it. It is read once, when it is first needed."""

    @contextmanager
    def stage(self, made: Draft) -> Iterator[Callable[[], None]]:
        """Run a stage inside this, and call what it gives once the stack is locked.

        It ends when the pools that were asked for have stock. Raises GivenBack if some have none.
        """
        self._made, fleet, failure = made, made.loaded.fleet, None
        self.left = cache(partial(State.of, self.engine.stack, fleet))
        if fleet.standing:
            self._trials.admit(fleet, made.steps, fleet.standing.unserved)
        with self._trials.watching() as watcher:
            try:
                yield watcher.start
            except DeployError as error:
                if not (self._trials.all and watcher.ident):
                    raise
                failure = error
        if failure:
            self._drop_the_unsent()
        try:
            self._trials.conclude(failed=bool(failure))
        except CloudError as error:
            raise failure or DeployError(str(error)) from None
        trials = self._trials.all.values()
        if refused := [f"{t.name}: {t.why}." for t in trials if t.verdict is Verdict.REFUSED]:
            self._forget_the_returned()
            stop = "That is no want of stock, so no other choice was tried."
            raise DeployError("\n".join([*[str(failure)] * bool(failure), *refused, stop]))
        if any(trial.returned for trial in trials):
            raise GivenBack
        if failure:
            raise failure

    def _drop_the_unsent(self) -> None:
        """A cluster that refused an update still tells of an earlier attempt."""
        for resource, held in self.left().held:
            trial = self._trials.all.get(held.name)
            if trial and trial.since is None and at(resource.outputs, "observed.error"):
                del self._trials.all[held.name]

    def move_on(self) -> Draft:
        """The plan with the next choice of all that was given back.

        What has no choice left is planned with no nodes. In a swap, that raises SoldOut.
        """
        made, fleet = self._made, self._made.loaded.fleet
        assert fleet.standing
        assert made.plan.basis
        choices, sold_out = dict(fleet.standing.choices), set(fleet.standing.sold_out)
        moving = self._forget_the_returned()
        for name, why in moving.items():
            spec = fleet.obtainables()[name]
            self._attempts[name].append(Attempt(choices[name], why))
            after = fallbacks.following(spec, self._attempts[name])
            then = (
                "No choice is left." if after is None else f"Trying {called(fleet, name, after)}."
            )
            self._say(f"{name} gave up {called(fleet, name, choices[name])}: {why}. {then}")
            choices[name] = after or 0
            sold_out |= {name} if after is None else set()
        if made.swap and sold_out.intersection(made.swap.needs):
            raise SoldOut(str(swapping.stopped(self._advice(sold_out), made.swap)), sold_out)
        unserved = fleet.standing.unserved.union(moving)
        fleet = fallbacks.changed(
            fleet, choices=choices, sold_out=frozenset(sold_out), unserved=unserved
        )
        rebuilt = {
            held.name for resource, held in made.state.held if resource.urn in self._trials.ended
        }
        names = [name for name in made.plan.basis.replace if name not in {*rebuilt, *moving}]
        again = draft(self.engine, replace(made.loaded, fleet=fleet), made.binding, names)
        earlier = {resource.urn for resource in made.state.resources}
        added = [held for resource, held in again.state.held if resource.urn not in earlier]
        if cause := excess.after_moving(made.plan, again.plan, added):
            raise StalePlan(f"{cause}. The choices that had no stock are gone", "the rest of")
        owed = {loss.name for loss in again.plan.losses}
        return carrying(again, [one for one in made.plan.removals if one.pool in owed])

    def _forget_the_returned(self) -> dict[str, str]:
        """Take what was given back out of the state. Returns why each was."""
        gone = {name: trial.why for name, trial in self._trials.all.items() if trial.returned}
        for name in gone:
            del self._trials.all[name]
        state = self.left()
        urns = {
            resource.urn
            for resource, held in state.held
            if held.name in gone and held.sort.role in ("pool", "request")
            if not held.sort.in_cluster
            if (held.place.get("id"), held.sort) in self._asked_for()
        }
        if urns:
            recovery.save(self.engine, state, without_pools(state.records, urns))
        return gone

    def _asked_for(self) -> set[object]:
        """An old part that a new choice has no name for was not given back, and so stays."""
        parts = fallbacks.parts_of(self._made.loaded.fleet).values()
        return {(one.place["id"], one.sort) for own in parts for one in own}

    def finish(self, rest: str = "") -> None:
        """After the last stage: remember what has stock.

        Raises SoldOut for what has none. `rest` is that message's last line.
        """
        fleet = self._made.loaded.fleet
        if not fleet.standing:
            return
        served = [t.name for t in self._trials.all.values() if t.verdict is Verdict.HAS_STOCK]
        for name in served:
            self._say(f"{name} has stock at {called(fleet, name, fleet.standing.choices[name])}.")
        if fresh := fleet.standing.unserved.intersection(served):
            state = State.of(self.engine.stack, fleet)
            recovery.save(self.engine, state, [_serving(one, fresh) for one in state.records])
        if sold_out := fleet.standing.sold_out:
            raise SoldOut(f"{self._advice(sold_out)}\n{rest}".rstrip(), sold_out)

    def _say(self, text: str) -> None:
        self.engine.emit(Event("info", text))

    def _advice(self, names: Collection[str]) -> str:
        fleet = self._made.loaded.fleet
        lines = [
            line for name in sorted(names) for line in advice(fleet, name, self._attempts[name])
        ]
        return self.engine.veil.over("\n".join(lines))


def _serving(record: Json, names: frozenset[str]) -> Json:
    """The fleet's record, which was output before these had their nodes."""
    stored = record["type"] == FLEET_TYPE and at(record, f"outputs.{KEY}")
    if not (stored and isinstance(stored.get("terms"), str)):
        return record
    terms = json.loads(stored["terms"])
    for name in names.intersection(terms):
        terms[name].pop("served", None)
    stored = stored | {"terms": json.dumps(terms, sort_keys=True)}
    return record | {"outputs": record["outputs"] | {KEY: stored}}
