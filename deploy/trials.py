"""Watch the pools that are asking for stock during a stage, and give back those that find none.

A provider would wait hours for a pool that is sold out. Deleting the pool ends that wait.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import timedelta

from accelfleet import kinds
from accelfleet.clouds import threads
from accelfleet.clouds.clients import Clouds
from accelfleet.clouds.errors import Busy, CloudError
from accelfleet.clouds.waiting import HOUR, patiently, pause
from accelfleet.config.choices import PATIENCE
from accelfleet.config.fleet import FleetSpec
from accelfleet.deploy import choosing
from accelfleet.deploy.engine.events import Event, OnEvent
from accelfleet.kinds.holding import Holding
from accelfleet.kinds.kind import Kind
from accelfleet.kinds.stock import Stock
from accelfleet.plan import fallbacks
from accelfleet.plan.fallbacks import Verdict
from accelfleet.plan.guard.edits import text_of
from accelfleet.plan.steps import Step, parents_of

_GIVING_BACK = 2 * HOUR
_SHORT = (Verdict.SOLD_OUT, Verdict.SILENT)


@dataclass
class Trial:
    """One pool or request at one choice."""

    name: str
    parts: Sequence[Holding]
    patience: float
    verdict: Verdict = Verdict.WAITS
    why: str = ""
    since: float | None = None
    """When the cloud was first seen to have it."""
    returned: bool = False
    """Whether the cloud no longer has it."""
    replaced: set[str] = field(default_factory=set)
    """The URNs whose old object still has its name, and so must not be taken for it."""
    unsent: set[str] = field(default_factory=set)
    """The URNs of its steps, until the engine begins one."""

    @property
    def is_open(self) -> bool:
        """Whether it has been asked for, and is still to be looked at."""
        pending = self.verdict is Verdict.WAITS or (self.verdict in _SHORT and not self.returned)
        return pending and not (self.replaced or self.unsent)


class Trials:
    """Those of one `up`, by name. Each lasts until it has stock, or is given back."""

    def __init__(self, emit: OnEvent, only: Collection[str] | None = None) -> None:
        self.all: dict[str, Trial] = {}
        self.ended: set[str | None] = set()
        """The URNs of the steps that the engine has finished."""
        self._emit, self._only = emit, only

    def admit(self, fleet: FleetSpec, steps: Sequence[Step], unserved: Collection[str]) -> None:
        """Take in a plan's steps. What they make anew is on trial, as is all that is `unserved`."""
        self._fleet, parents = fleet, parents_of(step.resource for step in steps)
        acting: dict[str, dict[str, str]] = defaultdict(dict)
        for step in (step for step in steps if step.new):
            for one in kinds.recorded(step.resource, parents):
                if one.sort.role in ("pool", "request"):
                    acting[one.name][step.resource.urn] = step.op
        for name, parts in fallbacks.parts_of(fleet).items():
            replaced = {urn for urn, op in acting[name].items() if op == "replace"}
            # While one slice of a pool stays, the others cannot take it elsewhere.
            anew = replaced and {*acting[name].values()} <= {"replace", "create"}
            wanted = (self._only is None or name in self._only) and (name in unserved or anew)
            if wanted and name not in self.all and fallbacks.need_of(parts):
                patience = fleet.obtainables()[name].fallback_after or PATIENCE
                self.all[name] = Trial(name, parts, patience)
            if name in self.all:
                self.all[name].replaced, self.all[name].unsent = (
                    replaced,
                    {urn for urn, op in acting[name].items() if op != "same"},
                )

    def hear(self, event: Event) -> None:
        """Pass an event of the engine's on. A replacement deletes first, and says when it has."""
        if event.kind == "ended":
            self.ended.add(event.urn)
        for trial in list(self.all.values()):
            if event.kind == "ended":
                trial.replaced = trial.replaced - {event.urn}
            if event.kind == "begun" and event.urn in trial.unsent:
                trial.unsent = set()
        self._emit(event)

    @contextmanager
    def watching(self) -> Iterator[threading.Thread]:
        """Give a thread that looks at the trials, from when it is started until the block ends."""
        ended, start = threading.Event(), time.monotonic()

        def watch() -> None:
            while self.all and not ended.wait(pause(time.monotonic() - start)):
                with suppress(CloudError):  # `conclude` meets it again, if it lasts.
                    self._look(updating=True)

        watcher = threading.Thread(target=watch, daemon=True)
        try:
            yield watcher
        finally:
            ended.set()
            if watcher.is_alive():
                watcher.join()

    def conclude(self, failed: bool) -> None:
        """Wait until all have stock, or one has been given back or refused. Raises CloudError.

        After an update that `failed`, this waits only for what is being given back.
        """

        def look() -> None:
            self._look(updating=False, failed=failed)
            trials = self.all.values()
            if leaving := [one.name for one in trials if one.is_open and one.verdict in _SHORT]:
                raise Busy(f"Giving back what {', '.join(leaving)} got.")
            decided = failed or any(t.returned or t.verdict is Verdict.REFUSED for t in trials)
            if not decided and (waiting := [one.name for one in trials if one.is_open]):
                raise Busy(f"Waiting for the cloud to find stock for {', '.join(waiting)}.")

        limit = max((one.patience for one in self.all.values()), default=0) + _GIVING_BACK
        patiently(look, limit, lambda text: self._emit(Event("info", text)))

    def _look(self, updating: bool, failed: bool = False) -> None:
        if not (trials := [one for one in self.all.values() if one.is_open]):
            return
        clouds = Clouds(self._fleet.aws, self._fleet.gcp)
        seen = threads.each(lambda one: choosing.stock_of(clouds, one.parts), trials)
        for trial, parts in zip(trials, seen, strict=True):
            _judge(trial, parts, updating, failed)
        leaving: dict[Kind, list[Trial]] = defaultdict(list)
        for trial in (one for one in trials if one.verdict in _SHORT):
            leaving[kinds.of(trial.parts[0])].append(trial)
        for kind, own in leaving.items():
            with suppress(Busy):
                kind.give_back(clouds, [part for trial in own for part in trial.parts])
                for trial in own:
                    trial.returned = True


def _judge(trial: Trial, parts: Sequence[Stock], updating: bool, failed: bool) -> None:
    """Bring a trial up to date. Once it is short, only the arrival of its stock changes that."""
    exists, now = any(one.exists for one in parts), time.monotonic()
    trial.since = trial.since or (now if exists else None)
    overdue = trial.since is not None and now - trial.since >= trial.patience
    found = fallbacks.verdict(parts, fallbacks.need_of(trial.parts), overdue)
    said = next((one.message for one in parts if one.message), "").rstrip(". ")
    if found is Verdict.HAS_STOCK:
        trial.verdict = found
    elif trial.verdict in _SHORT or (updating and (not exists or found is Verdict.REFUSED)):
        return  # Its create may not have been sent yet, or may yet get past the refusal.
    elif not (exists or failed):
        trial.verdict, trial.why = Verdict.REFUSED, "it is not in its cloud"
    elif found is Verdict.SILENT:
        waited = text_of(timedelta(seconds=trial.patience))
        trial.verdict, trial.why = found, f"it had no stock after {waited}"
    else:
        cause = "it is sold out" if found is Verdict.SOLD_OUT else "its cloud refused it"
        trial.verdict, trial.why = found, f"{cause} ({said})" if said else cause
