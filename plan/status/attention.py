"""What in a survey needs a person. A status that is not known to be well is not well."""

from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta

from accelfleet.catalog.kubernetes import NOTICE, support_notice
from accelfleet.clouds.reservation import Reservation, when
from accelfleet.config.outputs import PoolOutputs
from accelfleet.kinds.live import GONE, UNREAD
from accelfleet.plan.nodes import UNKNOWN
from accelfleet.plan.status.extending import how_to_go_on
from accelfleet.plan.status.models import (
    NOT_CREATED,
    Attention,
    ClusterStatus,
    PoolStatus,
    Survey,
    Versioned,
)

WITHIN = timedelta(days=7)
UNAPPLIED = "The file has changes that are not applied."
PREVIEW = "Run `preview`."

# In each cloud's words, lower-cased.
_WELL = {"active", "running", "inservice"}
_BUSY = {"creating", "provisioning", "reconciling", "updating", "systemupdating", "pending"}
_UPGRADING = {"reconciling", "updating", "systemupdating"}
_PASSING = _BUSY | {
    *("staging", "verifying", "creatingwithoutretries", "deephealthcheckinprogress"),
    *("terminating", "shuttingdown", "deleting", "abandoning"),
}
"""A node on its way in or out."""
_QUEUES = ("flex-start", "queued")
_MEND = "Run `preview` to see what `up` would repair."
_THEIRS = {"fix": "Mend it with the tool that owns it, or write in the file what it has now."}


def attention(
    found: Survey, applied: Mapping[str, PoolOutputs], now: datetime, within: timedelta = WITHIN
) -> list[Attention]:
    """What in a survey needs a person.

    `applied` has each pool as the last `up` left it. `within` is how near an end is soon.
    """
    states = {name: one.state_at(now) for name, one in found.reservations.items()}
    items = [*_clusters(found), *_requests(found)]
    for name, pool in found.pools.items():
        if pool.in_fleet and pool.status != UNREAD:
            # A pool whose reservation has not begun, or is over, is empty for that reason.
            excused = states.get(name) in ("waiting", "over")
            own = _pool(name, pool, applied.get(name), excused)
            items += own if pool.managed else (one.model_copy(update=_THEIRS) for one in own)
    awaited = {
        one.id
        for name, one in found.reservations.items()
        if (request := found.tpu_requests.get(name.removeprefix("tpu_requests/")))
        and not request.spent
        and request.state != "ACTIVE"
    }
    for name, one in found.reservations.items():
        items += _reservation(name, one, now, within, one.id in awaited)
    items += _support(found, now, max(within, NOTICE))
    if found.over_budget:
        fix = "`preview` shows what `up` would change."
        items.append(Attention(name=found.stack, kind="budget", why=found.over_budget, fix=fix))
    for stray in found.strays:
        if stray.needs_attention:
            why = f"This {stray.kind} is the fleet's and is billed, but is not in the state."
            items.append(Attention(name=stray.id, kind="stray", why=why, fix=stray.fix))
    for name in found.unapplied:
        items.append(Attention(name=name, kind="unapplied", why=UNAPPLIED, fix=PREVIEW))
    return [*items, *_unread(found)]


def _because(sentence: str, message: str | None) -> str:
    return f"{sentence}: {message.rstrip('.')}." if message else f"{sentence}."


def _failed(name: str, noun: str, status: str, message: str | None) -> Iterator[Attention]:
    if status == GONE:
        fix = "Run `up` to make it again, or remove it from the file."
        yield Attention(name=name, kind="gone", why=f"The {noun} no longer exists.", fix=fix)
    elif status == NOT_CREATED:
        why = f"The {noun} is not in its cluster."
        yield Attention(name=name, kind="gone", why=why, fix="Run `up` to create it.")
    elif status.lower() not in _WELL | _BUSY and status != UNREAD:
        why = _because(f"The {noun} is {status}", message)
        yield Attention(name=name, kind="failed", why=why, fix=_MEND)


def _clusters(found: Survey) -> Iterator[Attention]:
    for name, cluster in found.clusters.items():
        yield from _failed(name, "cluster", cluster.status, cluster.message)


def _requests(found: Survey) -> Iterator[Attention]:
    for name, request in found.tpu_requests.items():
        if request.spent:
            state = "no longer exists" if request.state == GONE else f"is {request.state}"
            yield Attention(
                name=f"tpu_requests/{name}",
                kind="dead",
                why=_because(f"The request {state}", request.message),
                fix="Run `heal` or `up` to request it again, or remove it from the file.",
            )
        elif request.state == "ACTIVE" and request.unhealthy:
            yield Attention(
                name=f"tpu_requests/{name}",
                kind="unhealthy",
                why=_nodes(request.unhealthy),
                fix=f"Run `nodes` for the cause, and then `up --replace tpu_requests/{name}`.",
            )


def _nodes(states: Mapping[str, int]) -> str:
    return f"Not all of its nodes work: {', '.join(f'{n} {state}' for state, n in states.items())}."


def _pool(
    name: str, pool: PoolStatus, applied: PoolOutputs | None, excused: bool
) -> Iterator[Attention]:
    failed = list(_failed(name, "pool", pool.status, pool.message))
    yield from failed
    unread = pool.unhealthy.get(UNKNOWN, 0)
    sick = {
        state: count
        for state, count in pool.unhealthy.items()
        if state != UNKNOWN and state.lower().partition(":")[0].replace("_", "") not in _PASSING
    }
    if sick:
        fix = "Run `nodes` to find them, and then `node reboot` or `node replace`."
        yield Attention(name=name, kind="unhealthy", why=_nodes(sick), fix=fix)
    if pool.behind:
        fix = f"Run `node upgrade` for {name}, at a time that suits its jobs."
        yield Attention(name=name, kind="behind", why=pool.behind, fix=fix)
    if pool.cordoned:
        why = f"A shrink or a replacement has cordoned {', '.join(pool.cordoned)}."
        fix = "If that run has ended, run it again, or keep the nodes with `kubectl uncordon`."
        yield Attention(name=name, kind="unhealthy", why=why, fix=fix)
    # An upgrade adds nodes for a while.
    if applied and pool.target_count > applied.nodes.max and pool.status.lower() not in _UPGRADING:
        why = f"It is set to {pool.target_count} nodes, and the file allows {applied.nodes.max}."
        fix = "Run `up` to shrink it, or raise its size in the file."
        yield Attention(name=name, kind="oversized", why=why, fix=fix)
    if failed or excused:
        return
    has = pool.current_count + unread + sum(sick.values())
    least = applied.nodes.min if applied else 0
    if pool.target_count < least:
        why = f"It is set to {pool.target_count} nodes, and the file asked for {least}."
        fix = "Run `up` to restore it, or lower its size in the file."
        yield Attention(name=name, kind="short", why=why, fix=fix)
    elif has < pool.target_count and not (applied and applied.capacity in _QUEUES):
        why = _because(f"It has {has} of {pool.target_count} nodes", pool.message)
        fix = "Run `nodes` for the cause. Wait for stock, or choose another zone or machine."
        yield Attention(name=name, kind="short", why=why, fix=fix)


def _support(found: Survey, now: datetime, notice: timedelta) -> Iterator[Attention]:
    """A cluster speaks for the pools whose support ends with its own."""
    parts: dict[str, Versioned] = {**found.clusters, **found.pools}
    for name, one in parts.items():
        home, ends = parts.get(name.partition("/")[0], one), one.support_ends
        if ends and ends - now <= notice and (home is one or home.support_ends != ends):
            tense = "ended" if ends <= now else "ends"
            yield Attention(
                name=name,
                kind="support",
                why=f"Support for Kubernetes {one.version} {tense} at {when(ends)}.",
                fix="Upgrade it at a time that suits your jobs. The cloud may otherwise charge "
                "more, or upgrade it for you.",
            )
        elif isinstance(one, ClusterStatus) and one.fee_from:
            why = support_notice(one.version or "", notice)
            fix = "Raise `kubernetes.version` by one, and run `up`."
            yield from [Attention(name=name, kind="support", why=why, fix=fix)] if why else ()


def _reservation(
    name: str, one: Reservation, now: datetime, within: timedelta, awaited: bool
) -> Iterator[Attention]:
    """What about a reservation needs a person.

    `awaited` says that a request is in the queue for it.
    """
    state = one.state_at(now)
    if state == "over":
        fix = (
            "Name another reservation in its `capacity`, or remove it from the file. Then run `up`."
        )
        yield Attention(name=name, kind="ended", why=f"{one.title} {one.why_over()}.", fix=fix)
        return
    if one.ends and one.nodes_go and one.nodes_go - now <= within:
        early = f", and its nodes stop at {when(one.nodes_go)}" * bool(one.early)
        why = f"{one.title} ends at {when(one.ends)}{early}."
        yield Attention(name=name, kind="ending", why=why, fix=how_to_go_on(one, one.ends))
    idle = 0 if one.size is None or one.in_use is None else one.size - one.in_use
    if state == "active" and idle > 0 and not awaited:
        why = f"{one.title} is paid for, and {idle} of its {one.size} {one.unit} are idle."
        fix = (
            "Run `up` if the reservation has just begun. Otherwise add nodes to the pool, or "
            "release the unused part."
        )
        yield Attention(name=name, kind="idle", why=why, fix=fix)


def _unread(found: Survey) -> Iterator[Attention]:
    """Each note, and whatever else is unknown without one."""
    fix = "Check the credentials, their permissions and the network, and run `status` again."
    requests = {f"tpu_requests/{name}": one.state for name, one in found.tpu_requests.items()}
    states = {n: one.status for part in (found.clusters, found.pools) for n, one in part.items()}
    states |= {name: UNREAD for name, one in found.pools.items() if UNKNOWN in one.unhealthy}
    states |= requests
    noted = set()
    for one in dict.fromkeys(found.unread):
        name, why = (one.name, one.why) if one.name in states else (found.stack, one.sentence)
        noted.add(name)
        yield Attention(name=name, kind="unread", why=why, fix=fix)
    for name, state in states.items():
        if state == UNREAD and noted.isdisjoint((name, name.partition("/")[0])):
            yield Attention(name=name, kind="unread", why="Its state is not known.", fix=fix)
