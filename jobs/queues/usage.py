"""Each team's quota on each pool, what it uses, and the jobs that run and wait there."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from accelfleet.config.data import Json, at
from accelfleet.config.outputs import Report
from accelfleet.jobs.queues import objects as kube
from accelfleet.jobs.queues.cluster import (
    FlavorShare,
    QueuedCluster,
    QueuesUnreadable,
    shares_of,
    use_of,
)

NEEDS = ("clusterqueues", "workloads")
NEEDS_OF_A_MEMBER = (*NEEDS, "localqueues")


class QueueRow(Report):
    """Amounts are slots. What could not be read is None."""

    team: str
    cluster: str
    pool: str | None
    """`cluster/pool`, or `cluster/a+b` where HyperPod meters two as one.

    None for the jobs that are in no queue, or ask for none of the team's pools.
    """
    quota: int | None = None
    used: int | None = None
    borrowed: int | None = None
    """The part of `used` that is above the quota."""
    running: int | None = None
    """Jobs that Kueue has admitted."""
    waiting: int | None = None
    running_jobs: list[str] = []
    waiting_jobs: list[str] = []
    """With the highest priority first, and then the oldest."""
    problem: str | None = None


class Queues(Report):
    queues: list[QueueRow] = []
    notes: list[str] = []
    """What could not be read, and the clusters that have no queues."""


def rows(site: QueuedCluster, team: str) -> list[QueueRow]:
    blank = QueueRow(team=team, cluster=site.name, pool=None)
    try:
        name = site.queue_name(team)
        if queue := site.named("clusterqueues", name):
            return list(_rows(site, blank, shares_of(queue)))
        problem = f"Cluster {site.name} has no ClusterQueue {name}. `accelfleet up` makes it."
    except QueuesUnreadable as error:
        problem = str(error)
        if site.visible and (own := _without_quota(site, blank, problem)):
            return own
    failed = blank.model_copy(update={"problem": problem})
    pools = [f"{site.name}/{pool}" for pool in site.teams[team].quota]
    return [failed.model_copy(update={"pool": pool}) for pool in pools] or [failed]


def _without_quota(site: QueuedCluster, blank: QueueRow, problem: str) -> list[QueueRow]:
    """What a team's own namespace tells a member who may not read the ClusterQueues."""
    team, unknown = site.teams[blank.team], {"quota": None, "borrowed": None, "problem": problem}
    with suppress(QueuesUnreadable):
        local = site.named("localqueues", team.queue, team.namespace)
        shares = [FlavorShare(local, key, {}, {}, {}, used) for key, used in use_of(local).items()]
        if shares:
            return [row.model_copy(update=unknown) for row in _rows(site, blank, shares)]
    return []


def _rows(
    site: QueuedCluster, blank: QueueRow, shares: Iterable[FlavorShare]
) -> Iterator[QueueRow]:
    """A waiting job that may take any of several pools counts once, on the first."""
    team, unread = site.teams[blank.team], None
    try:
        # One that is deactivated, as by its time limit, waits for nothing.
        left = [
            one
            for one in site.unfinished(team.namespace)
            if at(one, "spec.active") is not False or at(one, "status.admission")
        ]
    except QueuesUnreadable as error:
        left, unread = [], str(error)

    def pools_of(job: Json) -> set[str]:
        if held := site.pools_held(job):
            return held
        return site.pools_wanted(job) if at(job, "spec.queueName") == team.queue else set()

    placed = [(job, pools_of(job), bool(site.pools_held(job))) for job in left]
    counted: set[int] = set()
    for share in shares:
        pools = site.pools_of(share.flavor)
        own = [
            job
            for job, its, holds in placed
            if its.intersection(pools) and (holds or id(job) not in counted)
        ]
        counted.update(map(id, own))
        fields: Json = {"pool": f"{site.name}/{'+'.join(pools) or share.flavor}"}
        if pools:
            idle = not unread and not any(map(site.pools_held, own))
            fields |= _slots(site, pools[0], share, idle)
        else:
            fields["problem"] = (
                f"Flavor {share.flavor} in {site.name} does not match any pool of the fleet."
            )
        yield blank.model_copy(update=fields | ({"problem": unread} if unread else _jobs(own)))
    if others := [job for job in left if id(job) not in counted]:
        yield blank.model_copy(update=_jobs(others))


def _slots(site: QueuedCluster, pool: str, share: FlavorShare, idle: bool) -> Json:
    meter = site.meters[pool]
    quota = meter.granted(share.nominal)
    if share.used is None and not idle:
        return {"quota": quota}
    used = meter.taken(share.used or {})
    return {"quota": quota, "used": used, "borrowed": max(used - quota, 0) * share.borrows()}


def _jobs(workloads: list[Json]) -> Json:
    running = [kube.job_name(one) for one in workloads if kube.condition(one, "Admitted")]
    waiting = [kube.job_name(one) for one in workloads if not kube.condition(one, "Admitted")]
    counts = {"running": len(running), "waiting": len(waiting)}
    return counts | {"running_jobs": running, "waiting_jobs": waiting}
