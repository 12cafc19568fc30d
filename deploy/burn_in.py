"""Test a pool's idle nodes, in up to three rounds of jobs."""

import secrets
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from time import time

from accelfleet.catalog.machine import nearest
from accelfleet.clouds.errors import CloudError
from accelfleet.config.data import Json, at
from accelfleet.config.fleet import FleetSpec
from accelfleet.deploy import draft, nodes
from accelfleet.deploy.burn_in_jobs import POOL_LABEL, Launcher
from accelfleet.deploy.engine.events import Event, OnEvent
from accelfleet.deploy.engine.state import State
from accelfleet.deploy.errors import BadRequest, DeployError
from accelfleet.jobs.burn_in.findings import find
from accelfleet.jobs.burn_in.logs import ProbeLine
from accelfleet.jobs.burn_in.probe import ROUNDS
from accelfleet.jobs.burn_in.rounds import Together, next_round
from accelfleet.jobs.burn_in.subject import Subject
from accelfleet.jobs.burn_in.verdicts import AGAIN, BurnIn, Entrant, report
from accelfleet.jobs.job import Job
from accelfleet.jobs.options import JobError
from accelfleet.plan.cost import listed
from accelfleet.plan.nodes import Node

_KEEP = 10 * 60
"""Seconds for which a job that has ended stays, should this process be killed."""
_YARDSTICKS = 3
"""So few named nodes or slices cannot be judged by themselves, and get as many others."""


@dataclass(frozen=True)
class Trying:
    """The options of a burn-in."""

    ids: Sequence[str] = ()
    image: str | None = None
    env: Sequence[str] = ()
    namespace: str | None = None
    arguments: str = "FLEET"
    """What names the fleet and its stack in the commands that the report gives."""


def burn_in(fleet: FleetSpec, state: State, pool: str, how: Trying, emit: OnEvent) -> BurnIn:
    """`fleet` is at the choices that the stack remembers."""
    try:
        subject = Subject.of(fleet, pool)
        subject.require_kubernetes()
        subject.job("trial", 1, (), {}, image=how.image, env=how.env, namespace=how.namespace)
    except JobError as error:
        raise BadRequest(str(error)) from None
    nodes.pools_named(state, pool)
    clouds, cluster = draft.clouds_of(fleet), pool.partition("/")[0]

    def census() -> nodes.Census:
        found = nodes.census(clouds, state, {pool}, times=False)
        if cause := found.unlisted.get(pool) or found.unreached.get(cluster):
            raise DeployError(f"The idle nodes of {pool} are not known. {cause}")
        return found

    first = census()
    if not first.found:
        raise BadRequest(
            f"{pool} has no nodes, so there is nothing to test. Run `accelfleet up`, or raise its "
            "`nodes` for the time of the test."
        )
    if cluster not in first.apis:
        raise BadRequest(
            f"The stack has no kubeconfig for {cluster}, so burn-in cannot submit its jobs. Give "
            "the manifests from `--print` to kubectl, and their logs to `--read`."
        )
    named = []
    for id_ in how.ids:
        try:
            named += [node for _, node in first.named(id_)]
        except BadRequest:
            known = nearest(id_, (vm.id for vm, _ in first.found))
            raise BadRequest(f"{pool} has no node {id_!r}. {known}") from None
    launcher = Launcher(first.apis[cluster], subject.label, f"burn-in-{secrets.token_hex(3)}")
    return Session(subject, launcher, lambda: census().nodes, how, emit).run(named)


@dataclass
class Session:
    """One burn-in. It reads which nodes are idle before each round, and writes to none of them."""

    subject: Subject
    launcher: Launcher
    look: Callable[[], list[Node]]
    how: Trying
    emit: OnEvent
    _readings: list[ProbeLine] = field(default_factory=list)
    _excuses: dict[str | None, tuple[str, str]] = field(default_factory=dict)
    """By each node's id."""

    def run(self, named: Sequence[Node] = ()) -> BurnIn:
        """Test the `named` nodes, or else all of the pool's."""
        with self._cleared_up():
            trial = self._job("trial", (), None)
            self.launcher.require_no_queue(trial)  # A hold that Kueue suspends would never end.
            self.launcher.hold(trial)
            if self.launcher.clear(earlier=True, wait=True):
                self.emit(Event("warning", "Deleted the jobs that an earlier burn-in left."))
            self.launcher.drop_classes(earlier=True)
            return self._test(named)

    def _test(self, named: Sequence[Node]) -> BurnIn:
        every = self.look()
        ids = {node.id for node in named or every}
        judged, idle = [node for node in every if node.id in ids], self._idle(every)
        own = [unit for unit in idle if any(node.id in ids for node in unit)]
        others = [unit for unit in idle if unit not in own]
        borrowed = others[:_YARDSTICKS] if 0 < len(own) <= _YARDSTICKS else []
        rounds = self._rounds([*own, *borrowed])
        entrants = [
            Entrant(node.id, node.name, node.slice or node.id, self._excuses.get(node.id))
            for node in judged
            if node.id
        ]
        names = {node.name for unit in [judged, *own, *borrowed] for node in unit}
        found = find(self.subject, [one for one in self._readings if one.node in names])
        made = report(self.subject, found, entrants, self.how.arguments)
        notes = list(made.notes)
        if extra := [node for unit in [*own, *borrowed] for node in unit if node.id not in ids]:
            notes.append(f"To compare with, it also ran on {listed([str(n.id) for n in extra])}.")
            short = {name for name, one in found.nodes.items() if one.failed}
            failed = (node.id for node in extra if node.name in short)
            notes += [f"{id_} fell short too. Test it with --node." for id_ in failed]
        return made.model_copy(update={"rounds": rounds, "notes": notes})

    def _rounds(self, units: Sequence[Sequence[Node]]) -> int:
        ids = {str(node.name): node.id for unit in units for node in unit}
        tried: list[Together] = []
        priority = self.launcher.harmless_class() if units else None
        for turn in range(ROUNDS):
            if turn:
                self.launcher.clear(wait=True)
                units = [u for u in self._idle(self.look()) if all(n.name in ids for n in u)]
            idle = [tuple(str(node.name) for node in unit) for unit in units]
            own = [one for one in self._readings if one.node in ids]
            if not (chosen := next_round(self.subject, find(self.subject, own), idle, tried)):
                return turn
            jobs = [self._job(f"{turn + 1}-{n}", one, priority) for n, one in enumerate(chosen)]
            if not turn:
                self.launcher.require_no_queue(jobs[0])
            busy = [str(ids[name]) for one in chosen for name in one]
            self.emit(Event("info", f"Round {turn + 1}: testing {listed(busy, 4)}."))
            harvest = self.launcher.finish(jobs)
            tried += chosen
            self._readings += harvest.readings
            self._excuses |= {
                ids[name]: (why, f"Put that right. {AGAIN}")
                for name, why in harvest.troubles.items()
                if name in ids
            }
            if len(chosen) > 1 and all(one.test == "start" for one in harvest.readings):
                return turn + 1  # No job could start, and other partners would not change that.
        return ROUNDS

    def _job(self, part: str, names: Together, priority: str | None) -> Job:
        name, how = f"{self.launcher.run}-{part}", self.how
        tags = self.launcher.tags(name)
        count = len(names) or self.subject.hosts
        job = self.subject.job(
            name, count, names, tags, image=how.image, env=how.env, namespace=how.namespace
        )
        return replace(job, keep_seconds=_KEEP, priority_class=priority)

    def _idle(self, every: Sequence[Node]) -> list[list[Node]]:
        """The nodes, or whole slices, that can be tested now. Each of the others gets an excuse."""
        objects = {one["metadata"]["name"]: one for one in self.launcher.api.listed("v1", "nodes")}
        units = defaultdict(list)
        for node in every:
            units[node.slice or node.id].append(node)
        idle = []
        for unit in units.values():
            own = {n.id: e for n in unit if (e := self._excuse(n, objects.get(n.name) or {}))}
            if not own and len(unit) == self.subject.hosts:
                idle.append(unit)
            else:
                rest = "Its slice is tested whole, and not all of it is idle and healthy.", AGAIN
                self._excuses |= {node.id: own.get(node.id, rest) for node in unit}
        return idle

    def _excuse(self, node: Node, seen: Mapping[str, Json]) -> tuple[str, str] | None:
        if not (node.healthy and node.name):
            why = " ".join(filter(None, [f"Its status is {node.status}.", node.message]))
            return why, "Wait for it to be Running, or replace it with `accelfleet node replace`."
        if node.jobs != []:
            runs = listed(node.jobs) if node.jobs else "jobs that are not known"
            return f"It is busy with {runs}.", "Run burn-in again when it is idle."
        if at(seen, "spec.unschedulable"):
            return "It is cordoned.", f"Run `kubectl uncordon {node.name}`. {AGAIN}"
        offered, resource = at(seen, "status.allocatable"), self.subject.resource
        if offered and resource and (count := int(offered.get(resource, 0))) < self.subject.devices:
            why = f"It offers Kubernetes {count} of its {self.subject.devices} devices."
            # No pod for a whole node could start there. None at all is a driver on its way.
            if count:
                where = {"pool": self.subject.key, "job": self.launcher.run, "node": node.name}
                self._readings.append(
                    ProbeLine.model_validate(
                        where | {"at": int(time()), "test": "devices", "value": count}
                    )
                )
            return why, f"Wait for its driver and its device plugin. {AGAIN}"
        return None

    @contextmanager
    def _cleared_up(self) -> Iterator[None]:
        try:
            yield
        finally:
            try:
                try:
                    self.launcher.clear()
                    self.launcher.drop_classes()
                finally:
                    self.launcher.release()
            except CloudError as error:
                selector = f"{POOL_LABEL}={self.launcher.pool}"
                self.emit(
                    Event(
                        "warning",
                        f"The probe's jobs may still be there. {error} They end by themselves, and "
                        f"`kubectl get jobs -A -l {selector}` lists them.",
                    )
                )
