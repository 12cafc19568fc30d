"""A cluster's Kueue objects, as the quotas and the jobs that a record keeps."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from fractions import Fraction
from functools import cached_property

from accelfleet.config.cluster import POOL_LABEL
from accelfleet.config.data import Json, at, items_at
from accelfleet.jobs.history.readings import OTHER_QUEUE, JobSighting
from accelfleet.jobs.queues import objects as kube
from accelfleet.jobs.queues.cluster import QueuedCluster, QueuesUnreadable, pod_sets, shares_of

NEEDS = ("clusterqueues", "workloads", "resourceflavors")

_Part = tuple[str | None, Json, kube.Amounts, Fraction]
"""Some pods of a job: their flavor, their spec, what they take, and the share not yet ended."""


@dataclass(frozen=True)
class MeteredCluster:
    """Whatever needs the cluster's objects raises QueuesUnreadable if they were not read."""

    site: QueuedCluster
    first_name: str

    def group_of(self, pool: str) -> tuple[str, ...]:
        """The pools that count as one with it: HyperPod meters by instance type."""
        site = self.site
        shared = site.governed and pool in site.meters
        return site.pools_of(site.pools[pool].machine) if shared else (pool,)

    def key_of(self, pool: str) -> str:
        labels = sorted(map(self.site.label_of, self.group_of(pool)))
        return f"{self.first_name}/{'+'.join(labels)}"

    def team_key(self, team: str) -> str:
        return f"teams/{self.site.teams[team].renamed_from or team}"

    @cached_property
    def quotas(self) -> dict[str, dict[str, float]]:
        """By each pool that a team's queue lists, each such team's quota."""
        site, found = self.site, defaultdict[str, dict[str, float]](dict)
        queues = {team: site.named("clusterqueues", site.queue_name(team)) for team in site.teams}
        if not any(queues.values()):
            raise QueuesUnreadable(
                f"Cluster {site.name} has no team's ClusterQueue. `accelfleet up` makes them."
            )
        for team, queue in queues.items():
            for share in shares_of(queue):
                for pool in site.pools_of(share.flavor)[:1]:
                    own, key = found[self.key_of(pool)], self.team_key(team)
                    slots = site.meters[pool].granted(share.nominal)
                    own[key] = own.get(key, 0) + self._amount(pool, slots)
        return dict(found)

    def deployed_quotas(self, pool: str) -> dict[str, float]:
        """As the last `up` set them, for when the queues cannot be read."""
        group = self.group_of(pool)
        return {
            self.team_key(team): sum(self._amount(one, own.quota.get(one, 0)) for one in group)
            for team, own in self.site.teams.items()
            if own.quota.keys() & group
        }

    def sightings(self) -> list[JobSighting]:
        """Every job. One that is on none of the fleet's pools has no amounts."""
        return list(map(self._sighting, self.site.listed("workloads")))

    def strangers(self) -> set[str]:
        """The pools that may hold a running job whose flavor names none of them."""
        return {
            self.key_of(pool)
            for workload in self.site.listed("workloads")
            if kube.condition(workload, "Admitted") and not kube.condition(workload, "Finished")
            for flavor, pod, _, _ in _parts(workload)
            if not self._pool(flavor, pod, None)
            for pool in self._allowed(flavor, pod)
        }

    def _amount(self, pool: str, slots: int) -> float:
        """A slot of a GPU that is partitioned or time-shared is a part of that GPU."""
        own = self.site.pools[pool]
        assert own.slots
        return slots * (own.accelerator.per_node if own.accelerator else 1) / own.slots.per_node

    @cached_property
    def _teams(self) -> dict[str, str]:
        return {self.site.queue_name(team): team for team in self.site.teams}

    def _sighting(self, workload: Json) -> JobSighting:
        if queue := at(workload, "status.admission.clusterQueue"):
            team = self._teams.get(queue)
        else:
            team = self.site.team_in(kube.namespace_of(workload))
        whole, left = defaultdict[str, list[kube.Amounts]](list), defaultdict(list)
        for flavor, pod, taken, share in _parts(workload):
            if pool := self._pool(flavor, pod, team):
                whole[pool].append(taken)
                left[pool].append({key: amount * share for key, amount in taken.items()})
        owner = self.team_key(team) if team else f"{OTHER_QUEUE}{queue}"
        return _timed(workload, owner, self._amounts(whole), self._amounts(left))

    def _amounts(self, taken: Mapping[str, list[kube.Amounts]]) -> dict[str, float]:
        found = defaultdict[str, float](float)
        for pool, parts in taken.items():
            slots = self.site.meters[pool].taken(kube.total(parts))
            found[self.key_of(pool)] += self._amount(pool, slots)
        return dict(found)

    def _pool(self, flavor: str | None, pod: Json, team: str | None) -> str | None:
        """Where these pods run. Before their admission, the first pool that they could get."""
        site = self.site
        if flavor is None:
            key, wanted = team and self.team_key(team), site.pools_for(pod)
            own = (pool for pool in wanted if key in self.quotas.get(self.key_of(pool), ()))
            return next(own, None)
        if named := site.pools_of(flavor):
            return named[0]
        asked = self._selector(flavor, pod).items()
        for pool in self._allowed(flavor, pod):
            labels = site.pools[pool].node_selector.items()
            if (POOL_LABEL, site.label_of(pool)) in asked or (labels and labels <= asked):
                return pool
        return None

    def _selector(self, flavor: str | None, pod: Json) -> Json:
        labels = at(self.site.named("resourceflavors", flavor or ""), "spec.nodeLabels")
        return {**(pod.get("nodeSelector") or {}), **(labels or {})}

    def _allowed(self, flavor: str | None, pod: Json) -> list[str]:
        """The pools that these pods can run on, and whose sort of device they ask for."""
        site, asked = self.site, kube.requests(pod)
        pools = site.pools_for(pod | {"nodeSelector": self._selector(flavor, pod)})
        return [pool for pool in pools if site.meters[pool].device in (None, *asked)]


def _parts(workload: Json) -> Iterator[_Part]:
    names = (one.get("name") for one in items_at(workload, "spec.podSets"))
    sets = dict(zip(names, pod_sets(workload), strict=True))
    assigned = items_at(workload, "status.admission.podSetAssignments")
    if not assigned:
        for pod, count in sets.values():
            yield None, pod, kube.total([kube.requests(pod)] * count), Fraction(1)
    ended = {one["name"]: one["count"] for one in items_at(workload, "status.reclaimablePods")}
    for one in assigned:
        pod, count = sets.get(one.get("name"), ({}, 1))
        count = one.get("count") or count or 1
        share = Fraction(max(count - ended.get(one.get("name"), 0), 0), count)
        flavors, taken = one.get("flavors") or {}, kube.amounts(one.get("resourceUsage"))
        for flavor in dict.fromkeys(flavors.values()):
            own = {key: amount for key, amount in taken.items() if flavors.get(key) == flavor}
            yield flavor, pod, own, share


def _timed(
    workload: Json, team: str, amounts: Mapping[str, float], remaining: Mapping[str, float]
) -> JobSighting:
    def since(kind: str, status: str = "True") -> float | None:
        return _time(kube.condition(workload, kind, status).get("lastTransitionTime"))

    state = workload.get("status") or {}
    # Kueue's v1beta1 has a misspelt name for it.
    past = state.get("accumulatedPastExecutionTimeSeconds") or state.get(
        "accumulatedPastExexcutionTimeSeconds", 0
    )
    return JobSighting(
        uid=at(workload, "metadata.uid"),
        team=team,
        created=_time(at(workload, "metadata.creationTimestamp")) or 0,
        amounts=amounts,
        admitted=since("Admitted"),
        finished=since("Finished") or _time(at(workload, "metadata.deletionTimestamp")),
        stopped=since("Admitted", "False"),
        requeued=since("Requeued"),
        past=past,
        remaining=remaining,
        active=at(workload, "spec.active") is not False,
    )


def _time(text: str | None) -> float | None:
    return datetime.fromisoformat(text).timestamp() if text else None
