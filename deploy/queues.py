"""Fetch what `queue` and `why` explain, from every cluster at once."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from accelfleet.catalog.machine import nearest
from accelfleet.clouds import threads
from accelfleet.clouds.errors import CloudError
from accelfleet.clouds.kubernetes import Kubernetes, NotServed
from accelfleet.config.data import Json
from accelfleet.config.fleet import FleetSpec
from accelfleet.deploy.clusters import kubernetes_of
from accelfleet.deploy.draft import clouds_of
from accelfleet.deploy.engine.state import State
from accelfleet.deploy.errors import BadRequest, DeployError
from accelfleet.jobs.queues import objects as kube
from accelfleet.jobs.queues import usage as queues
from accelfleet.jobs.queues import why
from accelfleet.jobs.queues.cluster import QueuedCluster
from accelfleet.kinds import read_all
from accelfleet.kinds.live import UNREAD
from accelfleet.plan.exported import outputs_of

_KUEUE = ("kueue.x-k8s.io/v1beta2", "kueue.x-k8s.io/v1beta1")
_VERSIONS = dict.fromkeys(("pods", "nodes", "events"), ("v1",)) | {
    "jobs": ("batch/v1",),
    "jobsets": ("jobset.x-k8s.io/v1alpha2",),
}
_KINDS = {"jobsets": "JobSet", "jobs": "Job", "pods": "Pod"}
_IN_NAMESPACES = (*_KINDS, "events", "localqueues", "workloads")

Reads = Mapping[str, Mapping[str, Any]]
"""By plural, the options of its list."""


@dataclass(frozen=True)
class Clusters:
    """A fleet's clusters, and the way to read each."""

    sites: Mapping[str, QueuedCluster]
    readers: Mapping[str, Kubernetes]
    slurm: tuple[str, ...] = ()
    failure: Callable[[str], str | None] = lambda pool: None
    """What the cloud says is wrong with a `cluster/pool`."""

    @classmethod
    def of(cls, fleet: FleetSpec, state: State) -> Self:
        """Pools and teams are as deployed, and as in the file where no `up` has ended."""
        deployed, sites = outputs_of(state.resources), {}
        slurm = tuple(name for name in fleet.clusters if fleet.queues_of(name) == "none")
        for name, spec in fleet.clusters.items():
            if name not in slurm:
                pools = fleet.pools_of(name)
                teams = fleet.sharing(name).team_outputs(spec.kind, pools)
                teams |= {team: on[name] for team, on in deployed.teams.items() if name in on}
                pools = pools | {
                    key.partition("/")[2]: pool
                    for key, pool in deployed.pools.items()
                    if key.startswith(f"{name}/")
                }
                sites[name] = QueuedCluster(
                    name, fleet.queues_of(name) == "governance", pools, teams
                )

        def failure(pool: str) -> str | None:
            every = [*state.holdings, *state.watched]
            held = [one for one in every if one.name == pool and one.sort.role == "pool"]
            seen = read_all(clouds_of(fleet), held).values()
            return next((s.message for s in seen if s.message and s.status != UNREAD), None)

        return cls(sites, kubernetes_of(state), slurm, failure)

    def queue(self, team: str | None = None) -> queues.Queues:
        notes = [on_slurm(name) for name in self.slurm]
        if notes and not self.sites:
            raise BadRequest(notes[0])
        sites = [site for site in self._chosen(team) if site.teams]
        partial = any(site.visible for site in sites)
        rows = [
            row
            for site in self.read(
                sites, _each(queues.NEEDS_OF_A_MEMBER if partial else queues.NEEDS)
            )
            for name in ([team] if team else site.teams)
            for row in queues.rows(site, name)
        ]
        if not sites:
            notes.append("No cluster has a queue. Add `teams` to the fleet file to get them.")
        notes += dict.fromkeys(row.problem for row in rows if row.problem)
        rows.sort(key=lambda row: (row.team, row.cluster, row.pool is None, row.pool or ""))
        return queues.Queues(queues=rows, notes=notes)

    def why(
        self,
        job: str,
        team: str | None = None,
        cluster: str | None = None,
        namespace: str | None = None,
    ) -> why.Answer:
        if cluster in self.slurm or (self.slurm and not self.sites):
            raise BadRequest(on_slurm(cluster if cluster in self.slurm else self.slurm[0]))
        site, found, notes = self._find(job, self._chosen(team, cluster), team, namespace)
        reads = _each(why.NEEDS) | _each(why.NEEDS_IN_NAMESPACE, namespace=kube.namespace_of(found))
        (site,) = self.read([site], reads)
        answer = why.explain(site, found)
        if answer.cause in why.ABOUT_NODES and answer.pool and (said := self.failure(answer.pool)):
            failures = {answer.pool.partition("/")[2]: said}
            answer = why.explain(replace(site, failures=failures), found)
        return answer.model_copy(update={"notes": list(dict.fromkeys([*notes, *_unread([site])]))})

    def _chosen(self, team: str | None, cluster: str | None = None) -> list[QueuedCluster]:
        teams = {name for site in self.sites.values() for name in site.teams}
        if team is not None and team not in teams:
            raise BadRequest(f"No team {team!r} has a queue. {nearest(team, teams)}")
        if cluster is not None and cluster not in self.sites:
            fix = nearest(cluster, [*self.sites, *self.slurm])
            raise BadRequest(f"The fleet has no cluster {cluster!r}. {fix}")
        return [
            site
            for site in self.sites.values()
            if cluster in (None, site.name) and team in (None, *site.teams)
        ]

    def _find(
        self, job: str, sites: list[QueuedCluster], team: str | None, namespace: str | None
    ) -> tuple[QueuedCluster, Json, list[str]]:
        """Ask for the name. Only if that finds nothing, list all jobs and the Workloads' owners."""
        kind, _, name = job.rpartition("/")
        by_name = _each(_KINDS, fields={"metadata.name": name})
        rounds = [by_name] if re.fullmatch(r"[a-z0-9.-]{1,253}", name) else []
        notes: list[str] = []
        queued_pods = _each(["pods"], labels={"kueue.x-k8s.io/managed": "true"})
        for reads in [*rounds, _each(("jobsets", "jobs", "workloads")) | queued_pods]:
            read = self.read(sites, reads)
            notes += _unread(read)
            known = [
                (site, item)
                for site in read
                for item in _jobs(site)
                if namespace in (None, kube.namespace_of(item))
                and team in (None, site.team_in(kube.namespace_of(item)))
            ]
            found = [
                (site, item)
                for site, item in known
                if kube.name_of(item) == name
                and kind.lower().partition(".")[0].removesuffix("s") in ("", item["kind"].lower())
            ]
            if len(found) == 1:
                return *found[0], notes
            if found:
                choices = "\n".join(f"  {_address(site, item)}" for site, item in found)
                raise BadRequest(f"Several jobs are named {name!r}. Choose one:\n{choices}")
        names = {f"{item['kind'].lower()}/" * bool(kind) + kube.name_of(item) for _, item in known}
        fix = nearest(job, names) if names else _NO_JOBS
        if notes:
            missed = f"Job {job!r} was not found, but not every cluster could be read."
            raise DeployError("\n".join([f"{missed} {fix if names else ''}".strip(), *notes]))
        if seen := [space for site in sites for space in site.visible or ()]:
            where = f"in {', '.join(seen)}, and you may not look elsewhere"
            raise BadRequest(f"There is no job {job!r} {where}. {fix if names else ''}".strip())
        raise BadRequest(f"There is no job {job!r}. {fix}")

    def read(self, sites: list[QueuedCluster], reads: Reads) -> list[QueuedCluster]:
        def gathered(site: QueuedCluster, plural: str) -> list[Json] | str:
            """A team's member has to ask for each namespace by name."""
            options = reads[plural]
            if site.visible is None or plural not in _IN_NAMESPACES or "namespace" in options:
                return listed(site.name, plural, options)
            found: list[Json] = []
            for namespace in site.visible:
                part = listed(site.name, plural, {**options, "namespace": namespace})
                if isinstance(part, str):
                    return part
                found += part
            return found

        def listed(cluster: str, plural: str, options: Mapping[str, Any]) -> list[Json] | str:
            if cluster not in self.readers:
                return f"Cluster {cluster} is not deployed. Run `accelfleet up`."
            for version in _VERSIONS.get(plural, _KUEUE):
                try:
                    return self.readers[cluster].listed(version, plural, **options)
                except NotServed as error:
                    missing = str(error)
                except CloudError as error:
                    return str(error)
            # Every cluster serves pods, so a 404 for them comes from something else.
            return missing if version in ("v1", "batch/v1") else []

        with threads.readers() as pool:
            asked = [{what: pool.submit(gathered, s, what) for what in reads} for s in sites]
        return [
            replace(site, objects={plural: one.result() for plural, one in own.items()})
            for site, own in zip(sites, asked, strict=True)
        ]


_NO_JOBS = "No job at all was found. `why` needs one that was submitted with kubectl."


def _each(plurals: Iterable[str], **options: Any) -> dict[str, Json]:
    return dict.fromkeys(plurals, options)


def on_slurm(cluster: str) -> str:
    return (
        f"Cluster {cluster} runs Slurm, so use `squeue` on it, whose last column says why each "
        "job is waiting."
    )


def _unread(sites: Iterable[QueuedCluster]) -> list[str]:
    """The first failure of each cluster: one that cannot be reached fails every list alike."""
    failures = ([one for one in site.objects.values() if isinstance(one, str)] for site in sites)
    return [own[0] for own in failures if own]


def _jobs(site: QueuedCluster) -> Iterator[Json]:
    """A cluster's jobs.

    Other kinds of job, such as PyTorchJob, are known by the Workloads that they own.
    """
    others = {}
    for plural, items in site.objects.items():
        for item in items if isinstance(items, list) else ():
            if plural in _KINDS:
                yield item | {"kind": _KINDS[plural]}
                continue
            for owner in kube.owners(item):
                if owner["kind"] not in _KINDS.values():
                    place = {"name": owner["name"], "namespace": kube.namespace_of(item)}
                    stub = {"kind": owner["kind"], "metadata": place | {"uid": owner.get("uid")}}
                    others[owner["kind"], *place.values()] = stub
    yield from others.values()


def _address(site: QueuedCluster, item: Json) -> str:
    team = site.team_in(namespace := kube.namespace_of(item))
    where = f"--team {team}" if team else f"--namespace {namespace}"
    return f"{item['kind'].lower()}/{kube.name_of(item)} --cluster {site.name} {where}"
