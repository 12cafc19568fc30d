"""The probe's jobs in one cluster: start them, read their logs, and remove them."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from math import ceil

from accelfleet.clouds import threads
from accelfleet.clouds.errors import CloudError
from accelfleet.clouds.kubernetes import Kubernetes, NotServed
from accelfleet.config.data import Json, at, items_at
from accelfleet.config.teams import QUEUE_LABEL
from accelfleet.deploy.errors import BadRequest, DeployError
from accelfleet.dynamic_providers import local_engines
from accelfleet.jobs.burn_in.logs import ProbeLine, readings
from accelfleet.jobs.burn_in.probe import ROUNDS
from accelfleet.jobs.burn_in.subject import TIME_LIMIT
from accelfleet.jobs.job import Job
from accelfleet.jobs.manifest import manifests

POOL_LABEL, RUN_LABEL, JOB_LABEL = (f"accelfleet.io/burn-in-{x}" for x in ("pool", "run", "job"))
_HELD, _HOLDER, _PROCESS = (f"accelfleet.io/burn-in-{x}" for x in ("held", "holder", "process"))
_HOLD_HOURS = ROUNDS * ceil((TIME_LIMIT + 600) / 3600)
"""Longer than any run."""
POLL, PATIENCE = 3.0, 120.0
"""Seconds: between looks, and for a pod to appear, find its node, get past an error or go."""
_LAST_CALL = TIME_LIMIT - 90
"""At its limit a Job deletes its pods, and their logs go with them."""
_JOBS = ("batch/v1", "jobs")
_OWNERS = (_JOBS, ("jobset.x-k8s.io/v1alpha2", "jobsets"))
_CLASSES = ("scheduling.k8s.io/v1", "priorityclasses")
_HARMLESS = ("ContainerCreating", "PodInitializing")


@dataclass
class Harvest:
    """What a round's jobs left."""

    readings: list[ProbeLine] = field(default_factory=list)
    troubles: dict[str, str] = field(default_factory=dict)
    """By node, why its job did not run to the end."""


@dataclass(frozen=True)
class Launcher:
    """Makes and deletes only objects with the label of one pool. Its methods raise CloudError."""

    api: Kubernetes
    pool: str
    run: str

    def tags(self, job: str) -> dict[str, str]:
        return {POOL_LABEL: self.pool, RUN_LABEL: self.run, JOB_LABEL: job}

    def hold(self, job: Job) -> None:
        """Keep other runs off the pool until `release`. Raises DeployError if one is on it.

        The hold is a Job with no pods, so the cluster removes that of a run that was killed, unless
        the next run on its machine does. Only one run can take its name, and runs in different
        namespaces find each other by its label.
        """
        for one in self._holds():
            signed = (at(one, "metadata.annotations") or {}).get(_PROCESS, "")
            if local_engines.signer_has_ended(signed):
                self._delete_hold(one)
        pod = {"restartPolicy": "Never", "containers": [{"name": "none", "image": job.image}]}
        item = {
            "apiVersion": _JOBS[0],
            "kind": "Job",
            "metadata": {
                "name": f"burn-in-{self.pool}",
                "namespace": job.namespace,
                "labels": {_HELD: self.pool, _HOLDER: self.run},
                "annotations": {_PROCESS: local_engines.signature()},
            },
            "spec": {
                "parallelism": 0,
                "activeDeadlineSeconds": _HOLD_HOURS * 3600,
                "ttlSecondsAfterFinished": 0,
                "template": {"spec": pod},
            },
        }
        try:
            self.api.create(_JOBS[1], item)
        except CloudError:
            self._require_alone()
            raise
        self._require_alone()

    def _holds(self) -> list[Json]:
        return self.api.listed(*_JOBS, labels={_HELD: self.pool})

    def _delete_hold(self, hold: Json) -> None:
        self.api.delete(*_JOBS, hold["metadata"]["name"], hold["metadata"]["namespace"])

    def _require_alone(self) -> None:
        for one in self._holds():
            if (found := one["metadata"])["labels"].get(_HOLDER) != self.run:
                raise DeployError(
                    "Another burn-in is testing this pool, so this one tested nothing. Wait for it "
                    f"to end. If it was killed, its hold ends within {_HOLD_HOURS} hours, or with "
                    f"`kubectl delete job -n {found['namespace']} {found['name']}`."
                )

    def release(self) -> None:
        for one in self.api.listed(*_JOBS, labels={_HOLDER: self.run}):
            self._delete_hold(one)

    def harmless_class(self) -> str | None:
        """A priority class that stops no pod, where a pod that has none could stop one."""
        classes = self.api.listed(*_CLASSES)
        usual = next((one["value"] for one in classes if one.get("globalDefault")), 0)
        if usual <= min([0, *(one["value"] for one in classes)]):
            return None
        labels = {POOL_LABEL: self.pool, RUN_LABEL: self.run}
        item = {
            "apiVersion": _CLASSES[0],
            "kind": "PriorityClass",
            "metadata": {"name": self.run, "labels": labels},
            "value": usual,
            "preemptionPolicy": "Never",
        }
        self.api.create(_CLASSES[1], item)
        return self.run

    def require_no_queue(self, job: Job) -> None:
        """Ask the cluster what it would make of a job. Kueue may stop others to admit its own."""
        item = manifests(job)[0]
        made = self.api.create(_plural(item), item, dry_run=True)
        if at(made, "spec.suspend") or QUEUE_LABEL in (at(made, "metadata.labels") or {}):
            raise BadRequest(
                f"Kueue queues the jobs in the namespace {job.namespace}, and might stop another "
                "job to admit the probe. Give --namespace one that Kueue does not manage."
            )

    def finish(self, jobs: Sequence[Job]) -> Harvest:
        """Run jobs side by side until each has ended or is stuck, and read their logs."""
        threads.each(self._start, jobs)
        harvest, waiting, began = Harvest(), {job.name: job for job in jobs}, time.monotonic()
        fine, answered, pause = dict.fromkeys(waiting, began), began, POLL / 16
        while waiting:
            try:
                pods = self._pods_by_job()
            except CloudError:
                if time.monotonic() - answered > PATIENCE:
                    raise
                time.sleep(POLL)
                continue
            now = answered = time.monotonic()
            ended: list[Json] = []
            for name, job in list(waiting.items()):
                own = pods[name]
                if not (trouble := _trouble(job, own)):
                    fine[name] = now
                    trouble = "Its job ran out of time." if now - began > _LAST_CALL else None
                elif now - fine[name] < PATIENCE and not any(map(_failed, own)):
                    trouble = None
                if trouble or (len(own) >= job.pods and all(map(_ended, own))):
                    ended += own
                    harvest.troubles |= dict.fromkeys(job.on_nodes, trouble) if trouble else {}
                    del waiting[name]
            self._read(ended, harvest)
            if waiting:
                time.sleep(pause := min(2 * pause, POLL))
        return harvest

    def clear(self, *, earlier: bool = False, wait: bool = False) -> bool:
        """Delete this run's jobs, or those that `earlier` runs left, and say if there were any.

        Those runs are over only if this one holds the pool. Kubernetes deletes what a job owns.
        `wait` is for its pods to give up their nodes.
        """
        labels = {POOL_LABEL: self.pool} if earlier else {RUN_LABEL: self.run}
        found = [
            (version, plural, one["metadata"]["name"], one["metadata"]["namespace"])
            for version, plural in _OWNERS
            for one in self._listed(version, plural, labels)
        ]
        threads.each(lambda one: self.api.delete(*one), found)
        deadline = time.monotonic() + PATIENCE
        while wait and time.monotonic() < deadline:
            if all(map(_ended, self.api.listed("v1", "pods", labels=labels))):
                break
            time.sleep(POLL / 4)
        return bool(found)

    def drop_classes(self, *, earlier: bool = False) -> None:
        labels = {POOL_LABEL: self.pool} if earlier else {RUN_LABEL: self.run}
        for one in self._listed(*_CLASSES, labels):
            self.api.delete(*_CLASSES, one["metadata"]["name"])

    def _listed(self, version: str, plural: str, labels: Mapping[str, str]) -> list[Json]:
        with suppress(NotServed):
            return self.api.listed(version, plural, labels=labels)
        return []

    def _start(self, job: Job) -> None:
        """The job owns its other objects, so they go with it even if nobody is left to clear up."""
        first, *rest = manifests(job)
        made = self.api.create(_plural(first), first)
        owner = {key: first[key] for key in ("apiVersion", "kind")}
        owner |= {key: made["metadata"][key] for key in ("name", "uid")}
        for item in rest:
            item["metadata"]["ownerReferences"] = [owner]
            self.api.create(_plural(item), item)

    def _pods_by_job(self) -> dict[str, list[Json]]:
        found = defaultdict(list)
        for pod in self.api.listed("v1", "pods", labels={RUN_LABEL: self.run}):
            found[pod["metadata"]["labels"].get(JOB_LABEL)].append(pod)
        return found

    def _read(self, pods: Sequence[Json], harvest: Harvest) -> None:
        def read(pod: Json) -> list[ProbeLine]:
            try:
                return readings(self.api.log(pod, "main"))[0]
            except CloudError as error:
                harvest.troubles.setdefault(pod["spec"]["nodeName"], str(error))
                return []

        for own in threads.each(read, [pod for pod in pods if at(pod, "spec.nodeName")]):
            harvest.readings += own


def _plural(item: Json) -> str:
    return f"{item['kind'].lower()}s"


def _ended(pod: Json) -> bool:
    return at(pod, "status.phase") in ("Succeeded", "Failed")


def _failed(pod: Json) -> bool:
    return bool(at(pod, "status.phase") == "Failed")


def _trouble(job: Job, pods: Sequence[Json]) -> str | None:
    """What keeps a job from running to its end, for now."""
    for pod in pods:
        if cause := next(_causes(pod), None):
            return f"The pod {pod['metadata']['name']} {cause.rstrip('.')[:400]}."
    if len(pods) < job.pods:
        return (
            f"Its job has {len(pods)} of {job.pods} pods. They were deleted, or a policy or a "
            f"quota of the namespace {job.namespace} refuses them."
        )
    return None


def _causes(pod: Json) -> Iterator[str]:
    for one in items_at(pod, "status.conditions"):
        if (one["type"], one["status"]) == ("PodScheduled", "False"):
            yield f"could not be placed: {one.get('message') or one.get('reason')}"
    for key in ("initContainerStatuses", "containerStatuses"):
        for one in items_at(pod, f"status.{key}"):
            if (reason := at(one, "state.waiting.reason")) and reason not in _HARMLESS:
                yield f"did not start: {reason}: {at(one, 'state.waiting.message') or one['name']}"
            elif _failed(pod) and (status := at(one, "state.terminated.exitCode")):
                yield f"ended with status {status}: {at(one, 'state.terminated.reason')}"
    if _failed(pod):
        yield f"failed: {at(pod, 'status.message') or at(pod, 'status.reason') or 'no cause given'}"
