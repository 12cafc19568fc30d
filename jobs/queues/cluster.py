"""One cluster's Kueue objects, seen as the fleet's teams, pools and slots.

It takes both v1beta2 and v1beta1, which HyperPod's Kueue may serve alone.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from math import ceil, floor

from accelfleet.catalog.nodes import EFA, HUGEPAGES
from accelfleet.config.cluster import POOL_LABEL, SYSTEM_POOL
from accelfleet.config.data import Json, at, items_at
from accelfleet.config.outputs import PoolOutputs, TeamOutputs
from accelfleet.jobs.queues import objects as kube
from accelfleet.jobs.queues.objects import Amounts

_TYPE_LABEL = "node.kubernetes.io/instance-type"


class QueuesUnreadable(Exception):
    """Objects that an answer needs could not be listed. The message says why."""


@dataclass(frozen=True)
class FlavorShare:
    """One ClusterQueue's part of one flavor."""

    queue: Json
    flavor: str
    nominal: Amounts
    borrowing: Amounts
    """The limits. A resource that is absent has none."""
    lending: Amounts
    used: Amounts | None
    """None until Kueue has written the queue's status."""

    @property
    def cohort(self) -> str | None:
        name: str | None = at(self.queue, "spec.cohortName") or at(self.queue, "spec.cohort")
        return name

    def use(self, resource: str) -> Fraction:
        return (self.used or {}).get(resource, Fraction())

    def kept(self, resource: str) -> Fraction:
        """The part of the quota that is never lent."""
        nominal = self.nominal.get(resource, Fraction())
        return nominal - self.lending.get(resource, nominal) if self.cohort else nominal

    def borrows(self) -> bool:
        return any(self.use(resource) > amount for resource, amount in self.nominal.items())


def use_of(queue: Json) -> dict[str, Amounts]:
    """What a ClusterQueue's or a LocalQueue's jobs hold, by flavor."""
    return {
        flavor["name"]: kube.amounts(
            {one["name"]: one.get("total", 0) for one in items_at(flavor, "resources")}
        )
        for flavor in items_at(queue, "status.flavorsReservation")
    }


def shares_of(queue: Json) -> Iterator[FlavorShare]:
    """The shares of a ClusterQueue or a Cohort."""
    reserved = use_of(queue)
    for group in items_at(queue, "spec.resourceGroups"):
        for flavor in items_at(group, "flavors"):
            listed = items_at(flavor, "resources")
            nominal, borrowing, lending = (
                kube.amounts({one["name"]: one[key] for one in listed if key in one})
                for key in ("nominalQuota", "borrowingLimit", "lendingLimit")
            )
            used = reserved.get(flavor["name"], {}) if queue.get("status") else None
            yield FlavorShare(queue, flavor["name"], nominal, borrowing, lending, used)


@dataclass(frozen=True)
class SlotCounter:
    """Turns a pool's resources into slots."""

    pool: PoolOutputs
    governed: bool

    @cached_property
    def node(self) -> Amounts:
        """What the pool's largest class asks for."""
        resources = self.pool.slots.classes[-1].resources if self.pool.slots else None
        assert resources
        return kube.amounts(resources.requests)

    @cached_property
    def device(self) -> str | None:
        return next((key for key in self.node if "/" in key and key not in (EFA, HUGEPAGES)), None)

    def slot(self, nominal: bool) -> Amounts:
        """The resources of one slot.

        With `nominal`, a share of the whole machine, which is how HyperPod meters.
        """
        slots = self.pool.slots
        assert slots
        extra = Fraction(nominal, slots.per_node)
        return ({self.device: Fraction(1)} if self.device else {}) | {
            "cpu": (slots.slot.cpu_millis + extra * slots.reserved.cpu_millis) / 1000,
            "memory": slots.slot.memory_bytes + extra * slots.reserved.memory_bytes,
        }

    def taken(self, amounts: Amounts) -> int:
        """The slots that some resources take, by the resource of which it takes the most."""
        slot = self.slot(self.governed and bool(self.device))
        return max(ceil(amounts.get(key, 0) / size) for key, size in slot.items())

    def granted(self, amounts: Amounts) -> int:
        key = self.device or "cpu"
        return floor(amounts.get(key, 0) / self.slot(self.governed)[key])


@dataclass(frozen=True)
class QueuedCluster:
    name: str
    governed: bool
    """By HyperPod, whose flavors are instance types."""
    pools: Mapping[str, PoolOutputs]
    teams: Mapping[str, TeamOutputs]
    objects: Mapping[str, list[Json] | str] = field(default_factory=dict)
    """By plural: the objects, or why they could not be listed."""
    failures: Mapping[str, str] = field(default_factory=dict)
    """By pool: what its cloud says is wrong with it."""
    visible: tuple[str, ...] | None = None
    """For a team's member, the only namespaces whose objects are listed."""

    def shows(self, namespace: str) -> bool:
        return self.visible is None or namespace in self.visible

    def listed(self, plural: str) -> list[Json]:
        if isinstance(found := self.objects[plural], str):
            raise QueuesUnreadable(found)
        return found

    def named(self, plural: str, name: str, namespace: str = "") -> Json:
        wanted = name, namespace
        found = self.listed(plural)
        return next((o for o in found if (kube.name_of(o), kube.namespace_of(o)) == wanted), {})

    def team_in(self, namespace: str) -> str | None:
        return next((name for name, one in self.teams.items() if one.namespace == namespace), None)

    def queue_name(self, team: str) -> str:
        own = self.teams[team]
        return f"{own.namespace}-clusterqueue" if self.governed else own.renamed_from or team

    def label_of(self, pool: str) -> str:
        """A pool's nodes and its flavor keep its first name."""
        return self.pools[pool].renamed_from or pool

    def team_with(self, queue: str) -> str:
        """A ClusterQueue that is no team's goes by its own name."""
        return next((team for team in self.teams if self.queue_name(team) == queue), queue)

    @cached_property
    def meters(self) -> dict[str, SlotCounter]:
        """A counter for each pool that runs teams' jobs."""
        return {
            name: SlotCounter(pool, self.governed)
            for name, pool in self.pools.items()
            if pool.slots and name != SYSTEM_POOL
        }

    def pools_of(self, flavor: str) -> tuple[str, ...]:
        if self.governed:
            return tuple(sorted(name for name in self.meters if self.pools[name].machine == flavor))
        return tuple(
            name for name in self.meters if self.label_of(name) == flavor.partition(".")[0]
        )

    def share(self, queue: Json, pool: str) -> FlavorShare | None:
        return next((one for one in shares_of(queue) if pool in self.pools_of(one.flavor)), None)

    def has_quota_in_slots_of(self, pool: str) -> bool:
        """Whether the cluster's quotas on a pool are those of the machine that it is said to be."""
        holders = [*self.listed("clusterqueues"), *self.listed("cohorts")]
        shares = filter(None, (self.share(one, pool) for one in holders))
        given = [one.nominal for one in shares if any(one.nominal.values())]
        if self.governed or not given:
            return bool(given)
        slot = self.meters[pool].slot(nominal=False)
        counts = ({round(one.get(key, 0) / size) for key, size in slot.items()} for one in given)
        return all(len(one) == 1 for one in counts)

    def pools_for(self, pod: Json) -> list[str]:
        """Where a pod's spec lets it run. Pools without its accelerator count if no other does."""
        allowed = [
            name
            for name in self.meters
            if kube.allows(
                pod,
                {_TYPE_LABEL: self.pools[name].machine, POOL_LABEL: self.label_of(name)}
                | self.pools[name].node_selector,
            )
        ]
        asked = kube.requests(pod)
        return [name for name in allowed if self.meters[name].device in asked] or allowed

    def pools_held(self, workload: Json) -> set[str]:
        """The pools whose quota it holds."""
        assigned = items_at(workload, "status.admission.podSetAssignments")
        flavors = {name for one in assigned for name in (one.get("flavors") or {}).values()}
        return {pool for flavor in flavors for pool in self.pools_of(flavor)}

    def pools_wanted(self, workload: Json) -> set[str]:
        return {pool for pod, _ in pod_sets(workload) for pool in self.pools_for(pod)}

    def unfinished(self, namespace: str) -> list[Json]:
        """Its Workloads, with the highest priority first and then the oldest."""
        if not self.shows(namespace):
            raise QueuesUnreadable("You may not read other teams' jobs, so those are not known.")
        own = [
            one
            for one in self.listed("workloads")
            if kube.namespace_of(one) == namespace and not kube.condition(one, "Finished")
        ]
        return sorted(
            own, key=lambda one: (-kube.priority(one), at(one, "metadata.creationTimestamp") or "")
        )


def pod_sets(workload: Json) -> list[tuple[Json, int]]:
    """Each pod spec, with how many pods have it."""
    return [
        (at(one, "template.spec") or {}, one.get("count", 1))
        for one in items_at(workload, "spec.podSets")
    ]
