"""List a stack's nodes, and replace or reboot one."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field

from accelfleet import kinds
from accelfleet.catalog.machine import nearest
from accelfleet.clouds import threads
from accelfleet.clouds.clients import Clouds
from accelfleet.clouds.errors import CloudError
from accelfleet.clouds.kubernetes import Kubernetes
from accelfleet.config.data import Json
from accelfleet.config.outputs import Report
from accelfleet.deploy.clusters import kubernetes_of
from accelfleet.deploy.draining import Target, drained
from accelfleet.deploy.engine.events import Event, OnEvent
from accelfleet.deploy.engine.state import State
from accelfleet.deploy.errors import BadRequest, DeployError, LossRefused, MendFailed
from accelfleet.deploy.midway import with_owed
from accelfleet.kinds.holding import Holding
from accelfleet.kinds.vm import Mend, Vm
from accelfleet.plan.cost import listed
from accelfleet.plan.nodes import (
    UNKNOWN,
    Inside,
    Node,
    by_cloud_id,
    cordon_note,
    jobs_by_node,
    node_of,
)
from accelfleet.plan.unread import Unread

AT_WORK = {"status.phase": ["Succeeded", "Failed"], "metadata.namespace": ["kube-system"]}
"""The values that a pod's fields must not have."""


@dataclass
class Census:
    found: list[tuple[Vm, Node]] = field(default_factory=list)
    unlisted: dict[str, str] = field(default_factory=dict)
    """By pool, why its cloud gave no list."""
    unread: list[Unread] = field(default_factory=list)
    apis: dict[str, Kubernetes] = field(default_factory=dict)
    """By cluster, where its Kubernetes answered."""
    unreached: dict[str, str] = field(default_factory=dict)
    """By cluster, why it did not."""
    unmanaged: Collection[str] = ()
    """The pools that other tools own."""

    @property
    def notes(self) -> list[str]:
        """All that could not be read, and the nodes that a drain has left cordoned."""
        cordons = (cordon_note(node) for _, node in self.found if node.cordoned)
        return [*(one.sentence for one in self.unread), *cordons]

    def targets(self, vms: Collection[Vm]) -> list[Target]:
        """Those of these machines that can be drained."""
        names = {(vm.holding.key, vm.id): node.name for vm, node in self.found}
        return [
            Target(api, name, vm.id)
            for vm in vms
            if (api := self.apis.get(vm.holding.cluster or ""))
            and (name := names.get((vm.holding.key, vm.id)))
        ]

    def undrained(self, pools: Iterable[Holding]) -> list[str]:
        """What to say of giving up nodes of these pools, where they cannot be drained."""
        return [
            f"The nodes that {name} gives up cannot be drained, so their pods may end with no "
            f"grace period, whatever their disruption budgets. {self.unreached[cluster]}"
            for name, cluster in sorted({(one.name, one.cluster or "") for one in pools})
            if cluster in self.unreached
        ]

    @property
    def nodes(self) -> list[Node]:
        gaps = [Node(id=None, pool=p, status=UNKNOWN, message=m) for p, m in self.unlisted.items()]
        rows = [*gaps, *(node for _, node in self.found)]
        return sorted(rows, key=lambda node: (node.pool, node.slice or "", node.id or ""))

    def named(self, id_: str) -> list[tuple[Vm, Node]]:
        """The node that has this id or Kubernetes name, or the nodes of this slice."""
        if found := [pair for pair in self.found if id_ in _names(pair[1])]:
            if len(pools := sorted({node.pool for _, node in found})) > 1:
                raise BadRequest(f"{id_!r} matches more than one node, in {' and '.join(pools)}.")
            return found
        if self.unlisted:
            pool, cause = next(iter(self.unlisted.items()))
            raise DeployError(f"{id_!r} was not found, but {pool} could not be listed: {cause}")
        known = [name for _, node in self.found for name in (node.id, node.slice) if name]
        raise BadRequest(f"The stack has no node {id_!r}. {nearest(id_, known)}")


def _names(node: Node) -> set[str]:
    return {name for name in (node.id, node.name, node.slice) if name}


def pools_named(state: State, name: str) -> set[str]:
    """The pools that a name stands for.

    `name` is `cluster/pool`, `tpu_requests/name`, or either half alone.
    """
    known = set(_pools([*state.holdings, *state.watched], None))
    if found := {pool for pool in known if name in (pool, *pool.split("/"))}:
        return found
    raise BadRequest(f"The stack has no pool {name!r}. {nearest(name, known)}")


def census(
    clouds: Clouds,
    state: State,
    pools: Collection[str] | None = None,
    *,
    jobs: Collection[str] | None = None,
    times: bool = True,
) -> Census:
    """The nodes of `pools`, with the jobs in the clusters named by `jobs`. Default: all of each.

    Every list is read beside the others, and one that fails spoils only its own nodes.
    """
    state, recorded = with_owed(clouds, state), defaultdict(list)
    for resource, holding in state.held:
        recorded[resource.urn].append(holding)
    sources = [
        (one, siblings)
        for siblings in [*recorded.values(), *([one] for one in state.watched)]
        for one in siblings
        if kinds.lists_nodes(one) and one.place and _pools(siblings, pools)
    ]
    homes = {one.cluster or one.name for one, _ in sources}
    apis = {name: api for name, api in kubernetes_of(state).items() if name in homes}
    result = Census(unmanaged={one.name for one in state.unmanaged})

    def read(one: Holding, siblings: Sequence[Holding]) -> tuple[list[Vm], dict[str, str]]:
        vms = kinds.of(one).nodes(clouds, one, siblings)
        try:
            return vms, kinds.of(one).launch_times(clouds, one, vms) if times and vms else {}
        except CloudError as error:
            why = f"its launch times could not be read. {error}"
            result.unread.append(Unread.part_of(one.name, why))
            return vms, {}

    with threads.readers() as readers:
        asked = {
            name: (
                readers.submit(api.listed, "v1", "nodes"),
                readers.submit(api.listed, "v1", "pods", fields=AT_WORK)
                if jobs is None or name in jobs
                else None,
            )
            for name, api in apis.items()
        }
        lists = [readers.submit(read, *source) for source in sources]
    insides = {name: _inside(*answers) for name, answers in asked.items()}
    result.unread += [Unread.part_of(n, why) for n, one in insides.items() for why in one.causes]
    result.unreached = {name: " ".join(one.causes) for name, one in insides.items() if one.causes}
    result.apis = {name: api for name, api in apis.items() if name not in result.unreached}
    for (one, siblings), answer in zip(sources, lists, strict=True):
        try:
            vms, launched = answer.result()
        except CloudError as error:
            result.unlisted |= dict.fromkeys(_pools(siblings, pools), str(error))
            why = f"its nodes could not be listed. {error}"
            result.unread.append(Unread.part_of(one.name, why))
            continue
        inside = insides.get(one.cluster or one.name)
        result.found += [
            (vm, node_of(vm, inside, launched.get(vm.id)))
            for vm in vms
            if pools is None or vm.holding.name in pools
        ]
    return result


def _pools(holdings: Iterable[Holding], wanted: Collection[str] | None) -> list[str]:
    names = (one.name for one in holdings if one.sort.role in ("pool", "request"))
    return [name for name in names if wanted is None or name in wanted]


def _inside(nodes: Future[list[Json]], pods: Future[list[Json]] | None) -> Inside:
    try:
        joined = by_cloud_id(nodes.result())
    except CloudError as error:
        return Inside(causes=[str(error)])
    try:
        return Inside(joined, jobs_by_node(pods.result()) if pods else None)
    except CloudError as error:
        return Inside(joined, causes=[str(error)])


class Mending(Report):
    """What a replacement or a reboot reaches: one node, or a whole multi-host slice."""

    action: Mend
    name: str
    """The node's id, or the slice's name."""
    nodes: list[Node]
    """As they were before."""
    notes: list[str] = []
    """Why they cannot be drained first, and what else might serve."""
    no_spare: bool = False
    """A host that is reported stays away until it has been repaired."""

    @property
    def is_loss(self) -> bool:
        """A node that works, or may, is given up for one that may not be in stock."""
        if self.action == "report" and self.no_spare:
            return True
        return self.action != "reboot" and any(node.healthy is not False for node in self.nodes)

    def require(self, consent: Iterable[str]) -> None:
        own = {self.name} if self.nodes[0].slice else _names(self.nodes[0])
        if self.is_loss and own.isdisjoint(consent):
            well = "is" if any(node.healthy for node in self.nodes) else "may be"
            what = f"Node {self.name} {well} healthy"
            if self.nodes[0].slice:
                count = len(self.nodes)
                what = f"Slice {self.name} is replaced whole, with all {count} of its nodes"
            cause = f"{what}, and the cloud may have no other machine to give."
            if self.action == "report" and self.no_spare:
                cause = f"Node {self.name} has no spare, and its repair takes 3 to 14 days."
            raise LossRefused([self.name], cause)


def reach(found: Census, action: Mend, id_: str) -> tuple[Mending, list[Vm]]:
    vm, _ = found.named(id_)[0]
    if vm.holding.name in found.unmanaged:
        raise BadRequest(
            f"{id_} is in {vm.holding.name}, which has `managed: false`, so nothing was changed. "
            "Use the tool that owns the pool, or adopt it."
        )
    if sentence := vm.cannot.get("replace" if action == "report" else action):
        raise BadRequest(sentence)
    if action == "report" and action not in vm.labels:
        raise BadRequest(
            "Only a reserved A3 or A4 host on GKE can be reported. Use `node replace`."
        )
    notes = found.undrained([vm.holding]) if action == "replace" else []
    if action == "replace" and "report" in vm.labels:
        notes.append(
            "A full reservation may put the new machine on the same host. If the host is at "
            "fault, use `node report` instead."
        )
    pairs = sorted(found.named(vm.slice or id_), key=lambda pair: pair[0].id)
    mending = Mending(
        action=action,
        name=vm.slice or vm.id,
        nodes=[node for _, node in pairs],
        notes=notes,
        no_spare=vm.no_spare,
    )
    return mending, [vm for vm, _ in pairs]


def mend(
    clouds: Clouds,
    state: State,
    action: Mend,
    id_: str,
    consent: Iterable[str] = (),
    emit: OnEvent = lambda _: None,
    value: str = "true",
) -> Mending:
    """Replace, reboot or report a node. `value` is for the label that asks for that, if one does.

    No action changes a size or a setting, so the stack's lock is not needed.
    """
    found = census(clouds, state)
    mending, vms = reach(found, action, id_)
    mending.require(consent)
    for note in mending.notes:
        emit(Event("warning", note))
    if (label := vms[0].labels.get(action)) and (targets := found.targets(vms)):
        for one in targets:
            one.api.patch("v1", "nodes", one.name, {"metadata": {"labels": {label: value}}})
        return mending
    if action == "report":
        raise DeployError(f"{id_} is reported through Kubernetes, where it could not be found.")
    with drained(found.targets(vms) if action == "replace" else [], emit) as drain:
        failures = kinds.mend(clouds, action, vms)
        done = [vm.id for vm in vms if vm.id not in failures]
        if kinds.of(vms[0].holding).keeps_node_names:
            drain.await_restart(done)
        else:
            drain.leave(done)
    if failures:
        raise MendFailed(action, failures, done)
    return mending


def upgradable(state: State, pool: str) -> Holding:
    if any(one.name == pool for one in state.unmanaged):
        raise BadRequest(f"{pool} has `managed: false`. Upgrade it with the tool that owns it.")
    for one in state.holdings:
        if one.name == pool and one.sort.role == "pool":
            if not kinds.of(one).upgrade:
                raise BadRequest(
                    f"{pool} is upgraded by its `version` in the fleet file, and `up`."
                )
            return one
    known = [one.name for one in state.holdings if one.sort.role == "pool"]
    raise BadRequest(f"The stack has no pool {pool!r}. {nearest(pool, known)}")


def upgrade(clouds: Clouds, state: State, pool: str, consent: Iterable[str]) -> list[Node]:
    """Begin to give a pool its cloud's newest image, and return its nodes as they were."""
    held, found = upgradable(state, pool), census(clouds, state, {pool}).nodes
    if found and pool not in consent:
        jobs = sorted({job for node in found for job in node.jobs or ()})
        stopped = f"stops {listed(jobs)}" if jobs else "stops any job on them"
        raise LossRefused(
            [pool], f"This replaces the root volumes of {pool}'s nodes, and {stopped}."
        )
    send = kinds.of(held).upgrade
    assert send
    send(clouds, held)
    return found
