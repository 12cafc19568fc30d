"""`FleetStack`: one fleet file and its Pulumi stack."""

import os
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace as copy_with
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Literal, Self

from accelfleet.catalog.machine import nearest
from accelfleet.clouds.kubernetes import Kubernetes
from accelfleet.config.file.loader import Loaded, load
from accelfleet.config.fleet import FleetSpec
from accelfleet.config.hidden import Veil
from accelfleet.config.outputs import FleetOutputs
from accelfleet.deploy import (
    burn_in,
    choosing,
    destroying,
    draft,
    expiring,
    healing,
    monitoring,
    nodes,
    recording,
    recovery,
    restarting,
    shrinking,
    stopping,
)
from accelfleet.deploy.clusters import forgetting_the_gone, kubernetes_of
from accelfleet.deploy.destroying import Destroyed
from accelfleet.deploy.engine import holding_lock, project, reading_only, temporary, torn_files
from accelfleet.deploy.engine.events import Event, Listener, OnEvent, veiled
from accelfleet.deploy.engine.lean import LeanStack
from accelfleet.deploy.engine.run import Engine, explained
from accelfleet.deploy.engine.state import State
from accelfleet.deploy.errors import BadRequest, DeployError, LossRefused, OverBudget, StalePlan
from accelfleet.deploy.nodes import Mending
from accelfleet.deploy.queues import Clusters
from accelfleet.deploy.status import survey
from accelfleet.deploy.tools import missing_tools
from accelfleet.deploy.up import up
from accelfleet.dynamic_providers import permit
from accelfleet.jobs.burn_in.verdicts import BurnIn
from accelfleet.jobs.history.models import Recorded
from accelfleet.jobs.queues.usage import Queues
from accelfleet.jobs.queues.why import Answer
from accelfleet.kinds.common import name_of
from accelfleet.kinds.vm import Mend
from accelfleet.plan.metrics import Metrics
from accelfleet.plan.nodes import Node
from accelfleet.plan.plan import Change, Plan
from accelfleet.plan.status.attention import WITHIN
from accelfleet.plan.status.models import Survey


class FleetStack:
    """Plans, applies and inspects one stack. Get one from `open`.

    It returns models, raises DeployError, FleetError or their subclasses, and reports progress to
    `on_event`, from any thread. It prints nothing and leaves `os.environ` alone, so one process can
    have several open. Use each from one thread at a time.
    """

    def __init__(
        self, source: Path | Loaded, loaded: Loaded, engine: Engine, scratch: Path, named: bool
    ) -> None:
        self._source, self._loaded, self._engine, self._scratch = source, loaded, engine, scratch
        self._named = named
        """Whether the caller chose the stack, and did not leave that to the fleet's name."""
        self._draft: draft.Draft | None = None

    @classmethod
    @contextmanager
    def open(
        cls,
        fleet: str | Path | Loaded,
        stack: str | None = None,
        *,
        create: bool = False,
        on_event: OnEvent | None = None,
        project_dir: str | Path | None = None,
        env: Mapping[str, str] | None = None,
    ) -> Iterator[Self]:
        """Open a fleet file's stack, by default the one with the fleet's name.

        A path is read again by `plan` and `status`; a `Loaded` fleet stays as is. `project_dir` is
        the Pulumi project, where it is not the one that the CLI would find. `env` adds variables
        for the engine, such as its backend and passphrase. The clouds are reached with this
        process's credentials, and the fleet's profile, role and service account.
        """
        source = fleet if isinstance(fleet, Loaded) else Path(fleet).absolute()
        loaded = fleet if isinstance(fleet, Loaded) else load(fleet, scripts=False)
        veil = Veil()
        veil.add(loaded.fleet)
        name, emit = stack or loaded.fleet.name, veiled(on_event, veil)
        with temporary.private() as scratch:
            with explained(name):
                project.engine_root()
                folder = Path(project_dir) if project_dir else project.own_project(loaded.path)
                folder = folder or project.write_program(loaded.path.parent / ".accelfleet/project")
                variables = {**(env or {}), permit.VARIABLE: str(scratch / "permit")}
                variables[permit.OWNER] = str(os.getpid())
                space = project.workspace(folder, variables)
                temporary.confine(space, scratch)
                reading_only.prepare(space, scratch)
                torn_files.clear(space)
                selected = project.select(space, name, create, None if stack else loaded.path, emit)
            yield cls(source, loaded, Engine(LeanStack(selected), emit, veil), scratch, bool(stack))

    @property
    def name(self) -> str:
        return self._engine.stack.name

    @property
    def fleet(self) -> FleetSpec:
        """The fleet, as it was last read."""
        return self._loaded.fleet

    def standing(self) -> FleetSpec:
        """The fleet at the choices that the stack remembers, with no nodes where it has expired."""
        with explained(self.name):
            return choosing.remembered(self._engine, self.fleet)

    def plan(
        self,
        replace: Sequence[str] = (),
        *,
        refresh: bool = False,
        remove_nodes: Sequence[str] = (),
    ) -> Plan:
        """What `apply` would do. This changes neither the stack nor a cloud.

        `replace` names HyperPod clusters, EKS and GKE pools, and TPU requests to build again.
        `remove_nodes` are those that a shrink should give up, ahead of unhealthy and idle ones.
        `refresh` compares every resource with its cloud, for a plan that is only to be read.
        Raises PlanFailed if the engine refuses the edit, and Protected if `protect` does. Raises
        FleetError if a budget needs a price, or a rename takes a name that is in use.
        """
        if isinstance(self._source, Path):
            self._loaded = load(self._source)
        self._require_tools()
        with explained(self.name):
            made = self._drafted(self._loaded, replace, refresh)
            self._draft = stopping.with_what_ends(shrinking.with_removals(made, remove_nodes))
        return self._draft.plan

    def apply(self, plan: Plan, allow_loss: Iterable[str] = ()) -> FleetOutputs:
        """Apply a plan, which may come from `Plan.load`.

        Raises LossRefused unless `allow_loss` names each loss. Raises StalePlan if the stack or a
        live size has changed since the plan was made. The latest plan of this object is applied
        with the files as they were then. Any other is stale if those have changed too.
        Raises OverBudget if the plan raises the cost and ends above the fleet's `budget`.
        Raises SoldOut, once the rest is applied, if no choice of a pool with `fallbacks` has stock.
        """
        reading_only.require_deployer()
        if names := plan.unconsented(allow_loss):
            raise LossRefused(names)
        made = self._confirmed(plan)
        if made.plan.cost and made.plan.cost.over_budget:
            raise OverBudget(made.plan.cost.over_budget)
        self._draft = None
        with explained(self.name):
            return up(self._engine, made)

    def confirm(self, plan: Plan) -> Plan:
        """A saved plan, made again for this stack. Raises StalePlan if it no longer holds."""
        return self._confirmed(plan).plan

    def recover(self) -> bool:
        """Record what a killed run made, and say whether there was anything. No cloud is changed.

        `apply`, `refresh` and `destroy` call it. Call it before `plan` for a plan that counts what
        it finds.
        """
        with explained(self.name):
            return recovery.recover(self._engine, draft.clouds_of(self.fleet))

    def refresh(self) -> list[Change]:
        """Read the clouds into the state. Returns what has changed or is gone."""
        self._require_tools()
        self.recover()
        listener = Listener(self._engine.emit, narrate=False)
        with explained(self.name):
            refresh = partial(self._engine.stack.refresh, show_secrets=False)
            with forgetting_the_gone(self._engine, self._state(), draft.clouds_of(self.fleet)):
                self._engine.run("Reading the cloud", refresh, listener)
        return [
            Change(op=step.op.value, type=step.type, name=name_of(step.urn), urn=step.urn, keys=[])
            for step in listener.results
            if step.op.value in ("update", "delete")
        ]

    def status(self, within: timedelta = WITHIN) -> Survey:
        """Live clusters, pools, requests, reservations, quotas and strays, and what needs a person.

        A reservation that ends `within` this long needs one. It works while an `up` runs.
        """
        source = self._source
        fleet = load(source, scripts=False).fleet if isinstance(source, Path) else self.fleet
        with explained(self.name):
            return survey.survey(self._engine, choosing.remembered(self._engine, fleet), within)

    def nodes(self, pool: str | None = None) -> list[Node]:
        """Every node, or those of one pool or cluster. What could not be read is a warning."""
        with explained(self.name):
            state = self._state()
            pools = None if pool is None else nodes.pools_named(state, pool)
            found = nodes.census(draft.clouds_of(self.fleet), state, pools)
        for note in found.notes:
            self._engine.emit(Event("warning", note))
        return found.nodes

    def burn_in(
        self,
        pool: str,
        nodes: Sequence[str] = (),
        *,
        image: str | None = None,
        env: Sequence[str] = (),
        namespace: str | None = None,
        arguments: str | None = None,
    ) -> BurnIn:
        """Test a pool's idle nodes, or only those in `nodes`. It stops no job and replaces no node.

        It deletes its jobs however it ends. `env` has `NAME=VALUE` for the probe, and `arguments`
        is how a fix names this fleet and stack. Raises BadRequest for a pool that it cannot test.
        """
        words = [str(self._loaded.path), *["--stack", self.name] * self._named]
        how = burn_in.Trying(nodes, image, env, namespace, arguments or shlex.join(words))
        fleet = self.standing()
        with explained(self.name):
            return burn_in.burn_in(fleet, self._state(), pool, how, self._engine.emit)

    def plan_mend(self, action: Mend, id_: str) -> Mending:
        """The nodes that `replace_node` or `reboot_node` would reach. This changes nothing."""
        with explained(self.name):
            found = nodes.census(draft.clouds_of(self.fleet), self._state())
            return nodes.reach(found, action, id_)[0]

    def replace_node(self, id_: str, allow_loss: Iterable[str] = ()) -> Mending:
        """Ask for a new machine in place of a node, or of its whole multi-host slice.

        Raises LossRefused if it may be healthy and `allow_loss` does not name it, and MendFailed.
        """
        return self._mend("replace", id_, allow_loss)

    def reboot_node(self, id_: str) -> Mending:
        """Restart a node, or its whole multi-host slice. Raises MendFailed."""
        return self._mend("reboot", id_, ())

    def report_node(
        self, id_: str, fault: Literal["xid", "performance", "sdc"], allow_loss: Iterable[str] = ()
    ) -> Mending:
        """Have GKE drain a reserved GPU node and report its host. It raises as `replace_node`."""
        return self._mend("report", id_, allow_loss, fault.upper())

    def upgrade_nodes(self, pool: str, allow_loss: Iterable[str] = ()) -> list[Node]:
        """Give a HyperPod pool the newest image. Raises LossRefused unless that is allowed."""
        with explained(self.name):
            return nodes.upgrade(draft.clouds_of(self.fleet), self._state(), pool, allow_loss)

    def _mend(self, action: Mend, id_: str, consent: Iterable[str], value: str = "true") -> Mending:
        with explained(self.name):
            state = self._state()
            return nodes.mend(
                draft.clouds_of(self.fleet), state, action, id_, consent, self._engine.emit, value
            )

    def queue(self, team: str | None = None) -> Queues:
        """Each team's quota, use and jobs on each pool. A failed read spoils only its own rows."""
        with explained(self.name):
            return Clusters.of(self.fleet, self._state()).queue(team)

    def why(
        self,
        job: str,
        *,
        team: str | None = None,
        cluster: str | None = None,
        namespace: str | None = None,
    ) -> Answer:
        """Why `NAME` or `KIND/NAME` is waiting. Raises BadRequest unless it names just one job."""
        with explained(self.name):
            clusters = Clusters.of(self.fleet, self._state())
            return clusters.why(job, team, cluster, namespace)

    def record(self, store: str | Path | None = None, *, rehearsed: bool = False) -> Recorded:
        """Add what is held and what runs to a usage store, by default beside the fleet file.

        `rehearsed` records go to a store of their own, and its reports say what they are.
        """
        with explained(self.name):
            return recording.record(self._engine, self._loaded, store, rehearsed)

    def metrics(self) -> Metrics:
        """Nodes, health, quotas, use, cost and reservations' ends, for Prometheus."""
        with explained(self.name):
            return monitoring.metrics(self._engine, self.fleet)

    def kubernetes(self, cluster: str) -> Kubernetes:
        """A reader of one cluster's Kubernetes objects. Its reads raise CloudError."""
        with explained(self.name):
            known = kubernetes_of(self._state())
        if cluster not in known:
            raise BadRequest(
                f"The stack has no Kubernetes cluster {cluster!r}. {nearest(cluster, known)}"
            )
        return known[cluster]

    def heal(self) -> list[healing.Healed]:
        """Ask again for dead TPU requests, as last applied. Returns a row for each dead one.

        It applies no edit of the file. A request that cannot be healed says so in its row.
        """
        engine = self._engine
        with explained(self.name):
            done = restarting.from_the_top(engine, self.fleet, self._draft_to_heal)
            rest = healing.heal(self._state, lambda: holding_lock.locked(engine), done)
        return sorted([*done.values(), *rest], key=lambda row: row.name)

    def _draft_to_heal(self, dead: list[str]) -> draft.Draft:
        self._require_tools()
        return self._drafted(self._loaded, only=dead)

    def _drafted(
        self,
        loaded: Loaded,
        replace: Sequence[str] = (),
        refresh: bool = False,
        only: Sequence[str] | None = None,
    ) -> draft.Draft:
        self._draft = None
        self._engine.env.update(loaded.hand_over(self._scratch))
        loaded = copy_with(loaded, fleet=choosing.for_a_plan(self._engine, loaded.fleet, only))
        return draft.draft(self._engine, loaded, self._scratch / "plan.json", replace, refresh)

    def expire(self) -> list[expiring.Expired]:
        """Release what has expired, as last applied. Returns a row for each.

        It applies no edit of the file. What cannot be released says so in its row.
        """
        engine = self._engine
        with explained(self.name):
            return expiring.expire(self._state, lambda: holding_lock.locked(engine), self.fleet)

    def outputs(self, secrets: bool = False) -> FleetOutputs:
        """The stack's outputs. Without `secrets`, each kubeconfig reads `[secret]`."""
        with explained(self.name):
            return self._engine.outputs(secrets)

    def plan_destroy(self) -> Plan:
        """What `destroy` would give up. Only the losses that it needs consent for have any.

        Raises Protected if the file or the state keeps something that it would delete, and
        BadRequest if the stack was deployed from another file, unless it was opened by name.
        """
        self.recover()
        with explained(self.name):
            return self._plan_destroy(self._state())

    def destroy(self, plan: Plan | None = None, allow_loss: Iterable[str] = ()) -> Destroyed:
        """Delete all that is not retained. With a `plan`, only if that is still all of it.

        Raises LossRefused unless `allow_loss` names each file system that gets no final backup.
        """
        reading_only.require_deployer()
        if plan is None:
            self.recover()
        with explained(self.name):
            state = self._state()
            if (now := self._plan_destroy(state)).changes != (plan or now).changes:
                raise StalePlan("The stack changed after this plan was made")
            destroying.require_consent(now, allow_loss)
            if state.records:
                self._require_tools()
            return destroying.destroy(self._engine, self.fleet, state)

    def _state(self) -> State:
        return State.of(self._engine.stack, self.fleet)

    def _plan_destroy(self, state: State) -> Plan:
        if isinstance(self._source, Path):
            self._loaded = load(self._source, scripts=False)
        if not self._named:
            destroying.require_own_file(self._engine, self._loaded, state)
        return destroying.plan(self.name, self._loaded, state)

    def _confirmed(self, plan: Plan) -> draft.Draft:
        if not plan.basis:
            raise BadRequest(
                "This plan is only for reading, and cannot be applied. Make one without "
                "`refresh` or `diff`."
            )
        if not (self._draft and self._draft.plan is plan):
            draft.require_same(plan, self.plan(plan.basis.replace))
            if self._draft and plan.removals:
                self._draft = draft.carrying(self._draft, plan.removals)
                with explained(self.name):
                    shrinking.checked(self._draft)
        assert self._draft
        return self._draft

    def _require_tools(self) -> None:
        if lines := list(missing_tools(self.fleet, os.environ | self._engine.env)):
            raise DeployError("\n".join(lines))
