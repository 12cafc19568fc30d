"""`queue` and `why` with a team member's own rights, with no stack and no cloud role."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from accelfleet import kinds
from accelfleet.catalog.machine import nearest
from accelfleet.clouds import threads
from accelfleet.clouds.errors import CloudError
from accelfleet.clouds.kubeconfig import (
    BadKubeconfig,
    Forbidden,
    KubeContext,
    OwnKubernetes,
    context_of,
)
from accelfleet.config import choices
from accelfleet.config.file.loader import load
from accelfleet.config.fleet import FleetSpec
from accelfleet.config.standing import Standing
from accelfleet.deploy.engine.state import State
from accelfleet.deploy.errors import BadRequest, DeployError
from accelfleet.deploy.queues import Clusters, Reads, on_slurm
from accelfleet.jobs.queues.cluster import QueuedCluster, QueuesUnreadable
from accelfleet.jobs.queues.usage import Queues
from accelfleet.jobs.queues.why import Answer
from accelfleet.kinds import sign_in


class TeamMember:
    """One of a fleet's clusters, as the user of a kubeconfig's context sees it.

    `cluster` is needed only where the kubeconfig does not say which of several it is. `kubeconfig`
    lists files, by default those that kubectl reads. BadRequest is raised for a context that is
    missing or is another cluster's, and DeployError for a sign-in that fails or has no rights.
    """

    def __init__(
        self,
        fleet: str | Path | FleetSpec,
        context: str,
        *,
        cluster: str | None = None,
        kubeconfig: Sequence[str | Path] | None = None,
    ) -> None:
        self._fleet = fleet if isinstance(fleet, FleetSpec) else load(fleet, scripts=False).fleet
        try:
            self._context = context_of(context, kubeconfig)
        except BadKubeconfig as error:
            raise BadRequest(str(error)) from None
        self.cluster = _cluster_of(self._fleet, self._context, cluster)

    def queue(self, team: str | None = None) -> Queues:
        """Each team's quota and use. The jobs of teams that are not the user's are None."""
        clusters, notes = self._opened(team)
        found = clusters.queue(team)
        return found.model_copy(update={"notes": [*found.notes, *notes]})

    def why(self, job: str, *, team: str | None = None, namespace: str | None = None) -> Answer:
        """Why `NAME` or `KIND/NAME` is waiting, if it is in a namespace that the user may read."""
        clusters, notes = self._opened(team, namespace)
        site = clusters.sites[self.cluster]
        asked = site.teams[team].namespace if team else namespace
        if asked and not site.shows(asked):
            raise DeployError(
                f"Context {self._context.name} may not read the jobs in {asked}. Ask one of that "
                "team, or an administrator."
            )
        answer = clusters.why(job, team, namespace=namespace)
        return answer.model_copy(update={"notes": [*answer.notes, *notes]})

    def _opened(self, team: str | None, namespace: str | None = None) -> tuple[Clusters, list[str]]:
        """Sign in afresh, as a token lasts only minutes."""
        api, site = OwnKubernetes(self._context), self._site({})
        if team is not None and team not in site.teams:
            fix = nearest(team, site.teams) if site.teams else "It has no teams."
            raise BadRequest(f"No team {team!r} has a queue on cluster {self.cluster}. {fix}")
        spaces = [one.namespace for one in site.teams.values()] or [self._context.namespace]
        try:
            visible = _readable(api, [*spaces, *filter(None, [namespace])])
        except CloudError as error:
            raise DeployError(str(error)) from None
        if visible == ():
            raise DeployError(
                f"Context {self._context.name} may not read the jobs of any team on cluster "
                f"{self.cluster}. Ask an administrator to put your role or group in your team's "
                "`access`, and to run `accelfleet up`."
            )
        clusters = Clusters({self.cluster: site}, {self.cluster: api})
        chosen, notes = self._choices(clusters)
        site = replace(self._site(chosen) if chosen else site, visible=visible)
        return replace(clusters, sites={self.cluster: site}), notes

    def _site(self, chosen: dict[str, int]) -> QueuedCluster:
        fleet = self._fleet.under(Standing(at=choices.now(), choices=chosen))
        return Clusters.of(fleet, State({})).sites[self.cluster]

    def _choices(self, clusters: Clusters) -> tuple[dict[str, int], list[str]]:
        """For each pool with fallbacks, the first choice that matches the cluster's quotas."""
        falling = {
            key: len(one.choices)
            for key, one in self._fleet.as_written.obtainables().items()
            if one.fallbacks and key.partition("/")[0] == self.cluster
        }
        if not falling:
            return {}, []
        reads: Reads = {"clusterqueues": {}, "cohorts": {}}
        (read,) = clusters.read([clusters.sites[self.cluster]], reads)
        chosen, notes = {}, []
        for key, count in falling.items():
            pool, fits = key.partition("/")[2], []
            with suppress(QueuesUnreadable):
                sites = (replace(self._site({key: n}), objects=read.objects) for n in range(count))
                fits = [n for n, site in enumerate(sites) if site.has_quota_in_slots_of(pool)]
            chosen[key] = fits[0] if fits else 0
            if len(fits) != 1:
                machine = self._site(chosen).pools[pool].machine
                notes.append(
                    f"{key} has fallbacks, and the cluster does not show which is in use. It is "
                    f"counted as {machine}."
                )
        return chosen, notes


def _readable(api: OwnKubernetes, namespaces: Iterable[str]) -> tuple[str, ...] | None:
    """Those of the namespaces whose jobs the user may read. None if that is every namespace."""

    def allowed(namespace: str | None) -> bool:
        try:
            api.listed("v1", "pods", namespace=namespace, fields={"metadata.name": "accelfleet"})
        except Forbidden:
            return False
        return True

    if allowed(None):
        return None
    return tuple(name for name, yes in threads.side_by_side(allowed, namespaces).items() if yes)


def _cluster_of(fleet: FleetSpec, context: KubeContext, asked: str | None) -> str:
    """The fleet's name for a context's cluster. One that is known to be another is refused."""
    if asked is not None and asked not in fleet.clusters:
        raise BadRequest(f"The fleet has no cluster {asked!r}. {nearest(asked, fleet.clusters)}")
    slurm = [name for name in fleet.clusters if fleet.queues_of(name) == "none"]
    own = {
        name: kinds.named(spec.kind).address(fleet, name)
        for name, spec in fleet.clusters.items()
        if name not in slurm
    }
    if asked in slurm or (slurm and not own):
        raise BadRequest(on_slurm(asked or slurm[0]))
    if not own:
        raise BadRequest("The fleet has no cluster, and TPU requests have no queue.")
    if address := sign_in.address_in(context.cluster_name):
        found = [name for name in own if own[name] == address and asked in (None, name)]
        if not found:
            wanted = ", ".join(
                f"{name} is {one.name} in {one.place.replace('_', '/')}"
                for name, one in own.items()
                if asked in (None, name)
            )
            raise BadRequest(
                f"Context {context.name} is for {context.cluster_name}, but the fleet's cluster "
                f"{wanted}. Choose another context, or the fleet file of that cluster."
            )
    elif asked:
        found = [asked]
    else:
        called = {context.cluster_name, context.name}
        found = [name for name in own if called & {name, own[name].name}] or list(own)
    if found[1:]:
        raise BadRequest(
            f"Cannot tell which cluster context {context.name} is for. Add --cluster with one of: "
            f"{', '.join(found)}."
        )
    return found[0]
