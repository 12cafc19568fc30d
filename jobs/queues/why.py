"""Why a job is waiting, and what would let it start."""

import re
from dataclasses import replace

from accelfleet.catalog.machine import nearest
from accelfleet.config.data import Json, at, items_at
from accelfleet.config.outputs import Report
from accelfleet.config.teams import PRIORITY_LABEL, QUEUE_LABEL
from accelfleet.jobs.queues import objects as kube
from accelfleet.jobs.queues import why_pools
from accelfleet.jobs.queues.cluster import QueuedCluster, QueuesUnreadable
from accelfleet.jobs.queues.why_pods import of_pods
from accelfleet.jobs.queues.why_pools import Obstacle, waiting
from accelfleet.jobs.queues.why_quota import unadmitted

NEEDS = (
    "workloads",
    "clusterqueues",
    "localqueues",
    "cohorts",
    "resourceflavors",
    "workloadpriorityclasses",
    "nodes",
)
NEEDS_IN_NAMESPACE = ("pods", "events")
ABOUT_NODES = ("pool_at_zero", "nodes_missing", "scale_up_failed", "scaling_up", "unschedulable")
"""The causes of which the pool's cloud may know more."""
_PREEMPTED = {
    "InClusterQueue": "which has a higher priority",
    "InCohortReclamation": "whose team took back the quota that it had lent",
    "InCohortFairSharing": "whose team had less than its fair share",
    "InCohortReclaimWhileBorrowing": "which has a higher priority",
}
_OUT_OF_TIME = Obstacle(
    "time_limit",
    "has reached its time limit, and will not start again",
    "To go on, delete it, and submit it again with a longer `--time-limit`.",
)


class Answer(Report):
    job: str
    kind: str
    cluster: str
    namespace: str
    team: str | None
    pool: str | None
    """`cluster/pool`, where the answer is about one."""
    cause: str
    """A word for programs. docs/queues.md lists them."""
    why: str
    """One sentence."""
    cure: str | None
    """What would let it start."""
    quote: str | None
    """The cluster's or the cloud's own words, where the sentence leaves something out."""
    kueue: str | None
    """Kueue's latest message about it."""
    notes: list[str] = []
    """What could not be read."""


def explain(site: QueuedCluster, job: Json) -> Answer:
    """Say why a job waits.

    `job` is a Job, a JobSet, a Pod, or the `kind` and `metadata` of any owner of a Workload.
    """
    workload: Json = {}
    try:
        if not (found := _ended(job)):
            workload = _workload(site, job)
            found = _queued(site, job, workload) if workload else _unqueued(site, job)
    except QueuesUnreadable as error:
        cure = f"{error} docs/permissions.md lists what this command reads."
        found = Obstacle(
            "unknown", "cannot be explained, because the cluster was not fully read", cure
        )
    message, namespace = _latest(workload) or None, kube.namespace_of(job)
    pools = [found.pool] if found.pool else sorted(site.pools_held(workload))
    return Answer(
        job=kube.name_of(job),
        kind=job["kind"],
        cluster=site.name,
        namespace=namespace,
        team=site.team_in(namespace),
        pool=f"{site.name}/{pools[0]}" if len(pools) == 1 else None,
        cause=found.cause,
        why=f"{job['kind']} {kube.name_of(job)} {found.says}.",
        cure=found.cure,
        quote=found.quote or (message if found.cause == "unknown" else None),
        kueue=message,
    )


def _latest(workload: Json) -> str:
    return kube.said(
        kube.condition(workload, "Finished")
        or kube.condition(workload, "QuotaReserved", "False")
        or kube.condition(workload, "Evicted")
        or kube.condition(workload, "Admitted")
        or kube.condition(workload, "QuotaReserved")
    )


def _ended(job: Json) -> Obstacle | None:
    phase, failed = at(job, "status.phase"), kube.condition(job, "Failed")
    if failed.get("reason") == "DeadlineExceeded":
        return _OUT_OF_TIME
    if phase == "Failed" or failed:
        return _failed(kube.said(failed or job["status"]))
    if phase == "Succeeded" or kube.condition(job, "Complete") or kube.condition(job, "Completed"):
        return Obstacle("finished", "has finished")
    return None


def _failed(quote: str) -> Obstacle:
    cure = "`kubectl logs` shows why. Fix that, and submit it again."
    return Obstacle("failed", "has failed, and will not start again", cure, quote=quote)


def _workload(site: QueuedCluster, job: Json) -> Json:
    """Its own, or that of the job which made it. The newest, if it has had several."""
    above = [kube.reference(job), *kube.owners(job)]
    own = [
        one
        for one in site.listed("workloads")
        if kube.namespace_of(one) == kube.namespace_of(job) and kube.is_owned(one, above)
    ]
    return max(own, key=lambda one: at(one, "metadata.creationTimestamp") or "", default={})


def _unqueued(site: QueuedCluster, job: Json) -> Obstacle:
    """Why Kueue has made no Workload for a job."""
    gates = [gate.get("name", "") for gate in items_at(job, "spec.schedulingGates")]
    if not at(job, "spec.suspend") and not any(name.startswith("kueue.") for name in gates):
        return of_pods(site, job, {})
    if not site.teams:
        return waiting(
            "no_queue",
            f"it is suspended, and cluster {site.name} has no queue to start it",
            "Set its `spec.suspend` to false.",
        )
    name = kube.label(job, QUEUE_LABEL)
    if found := _wrong_queue(site, kube.namespace_of(job), name):
        return found
    if priority := kube.label(job, PRIORITY_LABEL):
        known = [kube.name_of(one) for one in site.listed("workloadpriorityclasses")]
        if priority not in known:
            return waiting(
                "no_priority",
                f"its priority class {priority!r} does not exist",
                f"Submit it again with another `{PRIORITY_LABEL}`. {nearest(priority, known)}",
            )
    return Obstacle(
        "unknown",
        "is waiting, and accelfleet cannot tell why: Kueue has not taken it into a queue",
        "If this lasts, check that Kueue runs: `kubectl get pods -n kueue-system`.",
    )


def _wrong_queue(site: QueuedCluster, namespace: str, name: str) -> Obstacle | None:
    if name and site.named("localqueues", name, namespace):
        return None
    if not (team := site.team_in(namespace)):
        spaces = why_pools.listing([one.namespace for one in site.teams.values()] or ["none yet"])
        return waiting(
            "no_queue",
            f"its namespace {namespace} belongs to no team, and has no queue for it",
            f"Submit it again in a team's namespace ({spaces}), as `accelfleet job --team` does.",
        )
    right = site.teams[team].queue
    cure = f"Submit it again with the label `{QUEUE_LABEL}: {right}`."
    if not name:
        return waiting("no_queue", "it names no queue", cure)
    if name == right:
        cure = "Run `accelfleet refresh` and then `accelfleet up`, to make the queue again."
    return waiting("wrong_queue", f"its queue {name!r} does not exist in {namespace}", cure)


def _queued(site: QueuedCluster, job: Json, workload: Json) -> Obstacle:
    evicted = kube.condition(workload, "Evicted")
    if finished := kube.condition(workload, "Finished"):
        if finished.get("reason") == "Succeeded":
            return Obstacle("finished", "has finished")
        return _failed(kube.said(finished))
    if at(workload, "spec.active") is False:
        if evicted.get("reason", "").endswith("MaximumExecutionTimeExceeded"):
            return _OUT_OF_TIME
        return Obstacle(
            "deactivated",
            "was deactivated, so Kueue will not start it",
            f"Submit it again, or set `spec.active` to true on Workload {kube.name_of(workload)}.",
            quote=kube.said(evicted),
        )
    if evicted.get("reason") == "Preempted":
        return _preempted(site, workload, evicted)
    if evicted and (
        at(workload, "status.admission") or kube.condition(workload, "Requeued", "False")
    ):
        return _stopped_queue(site, workload) or _evicted(site, workload, evicted)
    if kube.condition(workload, "Admitted"):
        return of_pods(site, job, workload)
    if kube.condition(workload, "QuotaReserved"):
        return _provisioning(site, workload)
    return _pending(site, workload) or Obstacle(
        "unknown",
        "is waiting, and accelfleet cannot tell why",
        "Its team seems to have room for it, so ask again in a moment. If this lasts, check that "
        "Kueue runs: `kubectl get pods -n kueue-system`.",
    )


def _queues(site: QueuedCluster, workload: Json) -> tuple[Json, Json]:
    name, namespace = at(workload, "spec.queueName") or "", kube.namespace_of(workload)
    local = site.named("localqueues", name, namespace)
    return local, site.named("clusterqueues", at(local, "spec.clusterQueue") or "")


def _pending(site: QueuedCluster, workload: Json) -> Obstacle | None:
    return (
        _wrong_queue(site, kube.namespace_of(workload), at(workload, "spec.queueName") or "")
        or _stopped_queue(site, workload)
        or _foreign_queue(workload)
        or unadmitted(site, workload, _queues(site, workload)[1])
    )


def _stopped_queue(site: QueuedCluster, workload: Json) -> Obstacle | None:
    local, queue = _queues(site, workload)
    for kind, one in [("LocalQueue", local), ("ClusterQueue", queue)]:
        if at(one, "spec.stopPolicy") not in (None, "None"):
            return waiting(
                "queue_stopped",
                f"someone has stopped {kind} {kube.name_of(one)}",
                "It can start once that queue's `spec.stopPolicy` is None.",
            )
    inactive = kube.condition(queue, "Active", "False")
    if local and (inactive or not queue):
        state = "inactive" if queue else "missing"
        return waiting(
            "queue_stopped",
            f"ClusterQueue {at(local, 'spec.clusterQueue')} is {state}",
            "Run `accelfleet refresh` and then `accelfleet up`, to recreate what is missing.",
            quote=kube.said(inactive),
        )
    return None


def _foreign_queue(workload: Json) -> Obstacle | None:
    if "namespace doesn't match ClusterQueue selector" not in _latest(workload):
        return None
    return waiting(
        "wrong_queue",
        f"its queue {at(workload, 'spec.queueName')!r} leads to another team's quota",
        "Submit it again to its own team's queue, as `accelfleet job --team` does.",
    )


def _preempted(site: QueuedCluster, workload: Json, evicted: Json) -> Obstacle:
    uid = re.search(r"\(UID: ([\w-]+)", kube.said(evicted))
    others = (one for one in site.listed("workloads") if uid and at(one, "metadata.uid") == uid[1])
    by = "another job"
    if other := next(others, None):
        team = site.team_in(kube.namespace_of(other))
        by = kube.job_name(other) + (f" of team {team}" if team else "")
    reason = _PREEMPTED.get(kube.condition(workload, "Preempted").get("reason", ""))
    says = f"was preempted for {by}{f', {reason}' if reason else ''}"
    now = None if at(workload, "status.admission") else _pending(site, workload)
    if not now:
        return Obstacle("preempted", says, "It goes back in the queue, and starts again by itself.")
    return replace(now, cause="preempted", says=says, cure=f"Now it {now.says}. {now.cure}")


def _evicted(site: QueuedCluster, workload: Json, evicted: Json) -> Obstacle:
    pools, when = site.pools_wanted(workload), at(workload, "status.requeueState.requeueAt")
    pool = min(pools) if len(pools) == 1 else None
    why = {
        "AdmissionCheck": "the request for its nodes failed",
        "PodsReadyTimeout": "its pods were not all ready in time",
        "NodeFailures": "one of its nodes failed",
    }.get(evicted.get("reason", ""), "Kueue stopped it")
    cure = f"Kueue queues it again by itself{f', at {when}' if when else ''}."
    quote = kube.said(evicted)
    return why_pools.sold_out(site, pool, quote) or waiting("evicted", why, cure, pool, quote)


def _provisioning(site: QueuedCluster, workload: Json) -> Obstacle:
    checks = [c for c in items_at(workload, "status.admissionChecks") if c.get("state") != "Ready"]
    quote = "; ".join(filter(None, map(kube.said, checks)))
    queued = [one for one in site.pools_held(workload) if site.pools[one].capacity == "queued"]
    if checks and queued:
        return why_pools.sold_out(site, min(queued), quote) or waiting(
            "provisioning",
            f"it has its quota, and GKE is still gathering all of its nodes for "
            f"{site.name}/{min(queued)}",
            "It starts once GKE has them all at once, which can take days.",
            min(queued),
            quote,
        )
    return Obstacle(
        "unknown",
        "has its quota, and accelfleet cannot tell why Kueue has not admitted it",
        f"`kubectl describe workload {kube.name_of(workload)}` shows its admission checks.",
        quote=quote,
    )
