"""Ask the clouds how a stack's capacity is doing, and what has its tags outside its state."""

from collections import Counter, defaultdict
from collections.abc import Collection
from datetime import UTC, datetime, timedelta

from accelfleet import kinds
from accelfleet.catalog.kubernetes import minor
from accelfleet.clouds import threads
from accelfleet.clouds.clients import Clouds
from accelfleet.clouds.errors import CloudError
from accelfleet.config.fleet import FleetSpec
from accelfleet.config.outputs import FleetOutputs
from accelfleet.deploy.draft import clouds_of
from accelfleet.deploy.engine.run import Engine
from accelfleet.deploy.engine.state import State
from accelfleet.deploy.nodes import Census, census
from accelfleet.deploy.status import reservations
from accelfleet.deploy.status.strays import find_strays
from accelfleet.dynamic_providers import forecast
from accelfleet.dynamic_providers.driver import named, why_spent
from accelfleet.kinds import names, read_all
from accelfleet.kinds.holding import Holding, Resource
from accelfleet.kinds.live import GONE, UNREAD, Live
from accelfleet.plan.exported import outputs_of
from accelfleet.plan.guard import migrate
from accelfleet.plan.guard.applied import unapplied
from accelfleet.plan.guard.counting import moment
from accelfleet.plan.guard.stack_cost import overspent
from accelfleet.plan.nodes import UNKNOWN, Node
from accelfleet.plan.status import obtaining
from accelfleet.plan.status.attention import WITHIN, attention
from accelfleet.plan.status.inspection import Inspection
from accelfleet.plan.status.models import (
    NOT_CREATED,
    ClusterStatus,
    PoolQuota,
    PoolStatus,
    RequestStatus,
    Survey,
    Versioned,
)
from accelfleet.plan.unread import Unread


def survey(engine: Engine, fleet: FleetSpec, within: timedelta = WITHIN) -> Survey:
    """Read a stack's capacity. It takes no lock, so it works while an `up` is waiting."""
    return inspection(engine, fleet, State.of(engine.stack, fleet), within).survey


def inspection(
    engine: Engine,
    fleet: FleetSpec,
    state: State,
    within: timedelta = WITHIN,
    *,
    metered: bool = False,
) -> Inspection:
    """A survey of a state, with the readings behind it.

    A `metered` one reads the launch times that a bill needs, and skips the slow search for strays.
    """
    clouds, outputs = clouds_of(fleet), outputs_of(state.resources)
    result = Survey(stack=engine.stack.name, quotas=_quotas(outputs))
    draining = [name for name, pool in outputs.pools.items() if pool.drain]
    shown = [pair for pair in state.held if pair[1].sort.role in ("cluster", "pool")]
    with threads.readers() as beside:
        homes = {name.partition("/")[0] for name in draining}
        counting = beside.submit(census, clouds, state, jobs=homes, times=metered)
        seen = read_all(clouds, [*(holding for _, holding in shown), *state.watched])
    for resource, holding in shown:
        now = seen.get(holding.key, Live(UNREAD))
        if now.status == UNREAD:
            result.note(Unread.all_of(holding.name, now.message))
        if holding.sort.role == "cluster":
            _cluster(result, holding, now)
        elif not holding.sort.in_cluster:
            _pool(result, holding, now)
        if own := result.pools.get(holding.name) or result.clusters.get(holding.name):
            _version(own, now)
        if _has_groups(holding) and now.status != UNREAD:
            groups = [one for of, one in shown if of is resource and one.sort.in_cluster]
            _groups(result, clouds, resource, holding, groups)
    for holding in state.watched:
        _watched(result, holding, seen.get(holding.key, Live(UNREAD)))
    for resource, holding in state.held:
        if holding.sort.role == "request":
            _request(result, resource, holding)
        for sentence in holding.old_defaults:
            if sentence not in (said := result.old_defaults.setdefault(holding.name, [])):
                said.append(sentence)
    _nodes(result, counted := counting.result(), draining)
    if not metered:
        known = {one.id for one in state.resources}
        result.strays, notes = find_strays(engine, fleet, state, known)
        result.note(*(Unread("", note, note) for note in notes))
    every = [*state.holdings, *state.watched]
    reservations.add_to(result, clouds, every)
    result.unapplied = unapplied(fleet, state.resources, state.held)
    result.over_budget = overspent(fleet, state.resources, every, seen)
    theirs = {name: pool for name, pool in fleet.named_pools().items() if pool.managed is False}
    result.attention = attention(result, outputs.pools | theirs, datetime.now(UTC), within)
    chosen = fleet.standing.choices if fleet.standing else {}
    terms = migrate.started_terms(state.resources)
    obtaining.add_to(result, terms, chosen, outputs.pools, moment(fleet))
    return Inspection(result, state.resources, every, seen, counted.found, counted.unlisted.keys())


def _cluster(result: Survey, held: Holding, seen: Live) -> None:
    """A HyperPod cluster speaks for the EKS control plane under it, while that is well."""
    known = result.clusters.get(held.name)
    if not known or known.status == "ACTIVE" or (held.sort.created and seen.status != "ACTIVE"):
        version = known.model_dump(include={*Versioned.model_fields, "fee_from"}) if known else {}
        found = ClusterStatus(
            kind=held.sort.noun, status=seen.status, message=seen.message, **version
        )
        result.clusters[held.name] = found
    result.clusters[held.name].fee_from = seen.fee_from or result.clusters[held.name].fee_from


def _version(shown: Versioned, seen: Live) -> None:
    """Show a pool's version: that of the slice whose support ends first."""
    sooner = seen.support_ends and (
        not shown.support_ends or seen.support_ends < shown.support_ends
    )
    if sooner or (seen.version and not shown.version):
        shown.version, shown.support_ends = seen.version, seen.support_ends


def _pool(result: Survey, held: Holding, seen: Live) -> None:
    """Add a pool's status.

    A multislice pool is several node pools: counts add up, and the worst status shows.
    """
    pool = result.pools.setdefault(held.name, PoolStatus(status=seen.status))
    if seen.status not in ("ACTIVE", "RUNNING"):
        pool.status = seen.status
    pool.message = seen.message or pool.message
    pool.count(seen.nodes, seen.target or 0)


def _watched(result: Survey, held: Holding, seen: Live) -> None:
    if seen.status == UNREAD:
        result.note(Unread.all_of(held.name, seen.message))
    _pool(result, held, seen)
    pool = result.pools[held.name]
    pool.managed = False
    _version(pool, seen)


def _has_groups(held: Holding) -> bool:
    return held.sort.role == "cluster" and any(sort.in_cluster for sort in kinds.of(held).sorts)


def _groups(
    result: Survey, clouds: Clouds, resource: Resource, cluster: Holding, wanted: list[Holding]
) -> None:
    """Add the status of a cluster's groups.

    The state has an update's inputs even if it failed, and remembers the removals still owed.
    """
    groups = kinds.of(cluster).groups(clouds, cluster.place)
    exists = result.clusters[cluster.name].status != GONE
    for held in wanted:
        result.pools[held.name] = PoolStatus(
            status=NOT_CREATED if exists else GONE,
            message="The next `up` creates it." if exists else None,
            target_count=(held.fixed_size or 0) if exists else 0,
        )
    owed = set(kinds.of(cluster).dropped(resource))
    for key, seen in groups.items():
        name, dropped = names.of_group(cluster, resource, key), key in owed
        ours = any(held.place.get("group") == key for held in wanted)
        if not ours and any(held.name == name for held in wanted):  # Its pool has another group.
            name += " (another group)"
        pool = PoolStatus(status=seen.status, managed=dropped or ours, in_fleet=dropped or ours)
        pool.message = "The next `up` deletes it." if dropped else None
        pool.behind = seen.outdated and f"Its image {seen.outdated}."
        pool.count(seen.nodes, seen.target or 0)
        result.pools[name] = pool


def _nodes(result: Survey, found: Census, draining: Collection[str]) -> None:
    """Count each pool's nodes by their health.

    Count as `nodes` does: a machine that runs is not yet a node that works.
    """
    rows = defaultdict(list)
    for _, node in found.found:
        rows[node.pool].append(node)
    for name, pool in result.pools.items():
        if listed := name not in found.unlisted:
            states = Counter(node.status for node in rows[name])
        else:
            states = Counter(pool.unhealthy) + Counter({UNKNOWN: pool.current_count})
        pool.current_count, pool.unhealthy = 0, {}
        pool.count(states, 0)
        pool.cordoned = [node.name or node.id or "" for node in rows[name] if node.cordoned]
        if not pool.version:
            _kubelets(pool, rows[name], result.clusters.get(name.partition("/")[0]))
        pool.draining = name in draining
        if pool.draining and listed and all(node.jobs is not None for node in rows[name]):
            pool.jobs = sorted({job for node in rows[name] for job in node.jobs or ()})
            pool.empty = not pool.jobs
    for name, request in result.tpu_requests.items():
        states = Counter(node.status for node in rows[f"tpu_requests/{name}"] if not node.healthy)
        request.unhealthy = dict(states)
    noted = {one.name for one in result.unread}
    result.note(*(one for one in found.unread if one.name not in noted))


def _kubelets(pool: PoolStatus, nodes: list[Node], cluster: ClusterStatus | None) -> None:
    """Give a pool whose cloud names no version that of its oldest node."""
    if oldest := min((minor(node.version) for node in nodes if node.version), default=None):
        pool.version = f"1.{oldest}"
        if cluster and cluster.version and oldest < minor(cluster.version):
            pool.behind = (
                f"It has nodes at {pool.version}, and its cluster is at {cluster.version}."
            )


def _request(result: Survey, resource: Resource, held: Holding) -> None:
    outputs = forecast.decoded(resource.outputs)
    adapter = forecast.provider_of(resource.type).adapter(outputs, outputs)
    try:
        with named(adapter):
            found = adapter.observe(resource.id)
    except CloudError as error:
        result.note(Unread.all_of(held.name, error))
        result.tpu_requests[held.name.partition("/")[2]] = RequestStatus(
            name=resource.id, state=UNREAD, chips=held.accelerators, hardware=held.hardware
        )
        return
    result.tpu_requests[held.name.partition("/")[2]] = RequestStatus(
        name=resource.id,
        state=found.status if found else GONE,
        chips=held.accelerators if found else 0,
        hardware=held.hardware,
        message=found.message or None if found else None,
        spent=bool(why_spent(adapter, found)),
    )


def _quotas(outputs: FleetOutputs) -> dict[str, PoolQuota]:
    quotas: dict[str, PoolQuota] = {}
    for team, clusters in outputs.teams.items():
        for cluster, found in clusters.items():
            for pool, slots in found.quota.items():
                known = outputs.pools[name := f"{cluster}/{pool}"]
                total = known.nodes.max * known.slots.per_node if known.slots else 0
                quotas.setdefault(name, PoolQuota(slots=total, teams={})).teams[team] = slots
    return dict(sorted(quotas.items()))
