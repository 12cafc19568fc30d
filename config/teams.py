"""Who may use the fleet: teams, their quotas, and the priorities of their jobs."""

import re
import weakref
from collections.abc import Iterator, Mapping
from typing import Annotated

from pydantic import BeforeValidator, Field, WithJsonSchema

from accelfleet.catalog.machine import nearest
from accelfleet.config.aws.settings import AccessRoleArn
from accelfleet.config.base import Count, Name, Overrides, Problem, Spec, api_shape, shaped
from accelfleet.config.cluster import SYSTEM_POOL
from accelfleet.config.identity import Cloud, TeamIdentity
from accelfleet.config.names import Renamable, rename_problems
from accelfleet.config.outputs import PoolOutputs, TeamOutputs

Pools = Mapping[str, PoolOutputs]

QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
PRIORITY_LABEL = "kueue.x-k8s.io/priority-class"
FIT_ANNOTATION = "kueue.x-k8s.io/podset-unconstrained-topology"
BUCKET_CLAIM = "jobs"
BUCKET_OPTIONS = ("implicit-dirs", "file-mode=666", "dir-mode=777")
"""The driver gives the files to root, so any user may write. IAM decides what the pod may do."""
NCCL_HOST_PATHS = ("/home/kubernetes/bin/nvidia", "/home/kubernetes/bin/gib")
"""Where GKE's installer leaves its libraries. A team's pod may read these, and no other."""
KUEUE_FLAVORS = 64
_HYPERPOD_PRIORITIES = 10
_HYPERPOD_TYPES = 15
_DEFAULT_BORROW = 50
MOST_BORROW = 10_000
_VIEWS: "dict[int, dict[str, TeamSpec]]" = {}
"""By the id of each live team. On the team itself, a `model_copy` would take them along."""


def _percentage(value: object) -> int:
    text = str(value).replace(" ", "")
    match = re.fullmatch(r"(0|[1-9]\d{0,4})%?", text, re.ASCII)
    if not match or int(match[1]) > MOST_BORROW:
        raise ValueError(
            f"{value!r} is not a percentage from 0 to {MOST_BORROW}. Write a whole one, as in 50%."
        )
    return int(match[1])


GoogleGroup = Annotated[
    str,
    shaped(r"[\w.+'-]+@[A-Za-z0-9-]+(\.[A-Za-z0-9-]+)+", "a Google group", "team@example.com"),
]
Weight = Annotated[Count, Field(le=100)]
Priorities = dict[Name, Weight]
Percentage = Annotated[
    int, BeforeValidator(_percentage), WithJsonSchema({"type": ["string", "integer"]})
]


class TeamAccess(Spec):
    """Who may work in the team's namespace, and in no other."""

    SHOWN = "iam_roles google_groups"

    iam_roles: list[AccessRoleArn] = []
    """ARNs of IAM roles, for EKS and HyperPod."""
    google_groups: list[GoogleGroup] = []
    """Google groups' email addresses, for GKE."""


class TeamSpec(Renamable):
    """A team gets a namespace and a queue on each cluster that has a pool for it."""

    SHOWN = "quota"

    quota: dict[str, Count] = {}
    """Guaranteed slots, by `cluster/pool`."""
    weight: Weight = 1
    """The team's share of idle capacity, from 0 to 100."""
    borrow: Percentage | None = None
    """How much the team may borrow, as a percentage of its quota on each pool. Default: 50%."""
    lend: bool = True
    """Let other teams use idle quota. False also turns borrowing off."""
    preempt: bool = True
    """Let a waiting job stop the team's own jobs of lower priority."""
    strict_order: bool = False
    """On EKS and GKE, start jobs by priority and then age. One that waits then holds back the
    team's other pools too."""
    access: TeamAccess = TeamAccess.model_construct()
    """Who may work in the team's namespace, and in no other."""
    trusted: bool = False
    """Let the team's pods use the host, and so act as any team on their node."""
    identity: TeamIdentity | None = None
    """The jobs' identity, on each cloud that its keys mention."""
    overrides: Annotated[Overrides, api_shape("compute_quota")] = {}
    """On HyperPod, merged over the team's CreateComputeQuota request."""

    @property
    def borrow_percent(self) -> int:
        if self.borrow is not None:
            return self.borrow
        return _DEFAULT_BORROW if self.lend else 0

    def problems(self) -> Iterator[Problem]:
        if self.borrow and not self.lend:
            yield Problem(
                ("borrow",),
                f"`lend: false` also turns borrowing off. Remove `borrow: {self.borrow}%`, or set "
                "`lend: true`.",
            )

    def on(self, cluster: str) -> "TeamSpec":
        """The team with its quotas on one cluster alone, keyed by pool name."""
        if (views := _VIEWS.get(id(self))) is None:
            views = _VIEWS[id(self)] = self._by_cluster()
            weakref.finalize(self, _VIEWS.pop, id(self))
        return views.get(cluster) or views[""]

    def _by_cluster(self) -> "dict[str, TeamSpec]":
        """One view with no quota serves all the clusters that the team has none on."""
        quotas: dict[str, dict[str, int]] = {"": {}}
        for key, slots in self.quota.items():
            cluster, slash, pool = key.partition("/")
            if cluster and slash:
                quotas.setdefault(cluster, {})[pool] = slots
        return {name: self.model_copy(update={"quota": one}) for name, one in quotas.items()}

    def borrowable(self, name: str, pool: PoolOutputs) -> int:
        """The slots that the team may borrow on a pool, rounded down to what a job can take."""
        slots = self.quota.get(name, 0) * self.borrow_percent // 100
        return slots - slots % step(pool)


class Sharing(Spec):
    """How one cluster is shared."""

    priorities: Priorities = {}
    """Name to weight, 0 to 100."""
    teams: dict[Name, TeamSpec] = {}
    """The teams, whose quotas are keyed by pool name alone."""
    fit_nodes: bool | None = None
    """As the fleet's key of this name."""

    def problems(self) -> Iterator[Problem]:
        yield from rename_problems("team", {("teams", key): t for key, t in self.teams.items()})

    def guaranteed(self, pool: str) -> int:
        return sum(team.quota.get(pool, 0) for team in self.teams.values())

    def open_pools(self, pools: Pools) -> list[str]:
        """Pools that no quota names are for every team. `system` is kept for controllers."""
        named = {SYSTEM_POOL}.union(*(team.quota for team in self.teams.values()))
        # Teams keep their namespaces when the only pool that is open to them expires.
        usable = (n for n, pool in pools.items() if capacity(pool) or (pool.emptied and pool.slots))
        return [name for name in usable if name not in named]

    def members(self, pools: Pools) -> dict[str, TeamSpec]:
        """The teams that can run something on the cluster."""
        is_open = bool(self.open_pools(pools))
        return {name: team for name, team in self.teams.items() if team.quota or is_open}

    def identities(self, cloud: Cloud, pools: Pools) -> dict[str, TeamIdentity]:
        """Those of the cluster's members that have an identity in its cloud."""
        stated = {name: team.identity for name, team in self.members(pools).items()}
        return {name: one for name, one in stated.items() if one and one.applies_on(cloud)}

    def usable(self, team: str, pools: Pools) -> set[str]:
        """The pools that a team's queue lists."""
        return {*self.teams[team].quota, *self.open_pools(pools)}

    def fitted(self, pools: Pools) -> set[str]:
        """The pools on which Kueue admits a job only once its pods fit the nodes.

        Kueue fits pods to nodes that exist, so these are of fixed size. A multi-host slice is taken
        whole, and JobSet places it. In a queue that lists other pools too, a job gets a fitted pool
        only by an annotation that older manifests lack, so that case waits for `fit_nodes: true`.
        """
        if self.fit_nodes is False:
            return set()
        queues = [self.usable(team, pools) for team in self.teams]
        fitted = {
            name
            for name in set().union(*queues)
            if pools[name].nodes.min == pools[name].nodes.max and hosts_per_slice(pools[name]) == 1
        }
        while not self.fit_nodes and (mixed := [q for q in queues if q & fitted and q - fitted]):
            fitted = fitted.difference(*mixed)
        return fitted

    def team_outputs(self, kind: str, pools: Pools) -> dict[str, TeamOutputs]:
        """Each team's namespace and queue.

        HyperPod chooses its own names. Kueue puts unlabelled jobs in a queue named `default`.
        """
        outputs = {}
        annotated = self.fitted(pools) if self.fit_nodes and kind != "hyperpod" else set()
        for name, team in self.members(pools).items():
            first = team.first_name(name)
            namespace = f"hyperpod-ns-{first}" if kind == "hyperpod" else f"team-{first}"
            queue = f"{namespace}-localqueue" if kind == "hyperpod" else "default"
            own = sorted(annotated & self.usable(name, pools))
            outputs[name] = TeamOutputs(
                namespace=namespace,
                queue=queue,
                labels={QUEUE_LABEL: queue},
                quota=team.quota,
                renamed_from=team.renamed_from,
                pod_annotations={pool: {FIT_ANNOTATION: "true"} for pool in own} or None,
            )
        return outputs

    def under_first_names(self, pools: Pools) -> "tuple[Sharing, Pools]":
        """These teams and pools as Kubernetes and HyperPod know them."""
        firsts = {key: pool.renamed_from or key for key, pool in pools.items()}
        teams = {
            team.first_name(key): team.model_copy(
                update={"quota": {firsts[pool]: n for pool, n in team.quota.items()}}
            )
            for key, team in self.teams.items()
        }
        return self.model_copy(update={"teams": teams}), {firsts[k]: pools[k] for k in pools}

    def priority_classes(self, kind: str) -> dict[str, str]:
        suffix = "-priority" if kind == "hyperpod" else ""
        return {name: name + suffix for name in self.priorities}

    def problems_on(self, kind: str, pools: Pools, prefix: str = "") -> Iterator[Problem]:
        """Faults against one cluster's pools. `prefix` is what the file writes before a pool."""
        granted = dict.fromkeys(pools, 0)
        for name, team in self.teams.items():
            for key, slots in team.quota.items():
                path = ("teams", name, "quota", prefix + key)
                if key not in pools:
                    known = (prefix + pool for pool in pools)
                    fix = _now_called(key, pools, prefix) or nearest(prefix + key, known)
                    yield Problem(path, f"There is no pool {prefix + key!r}. {fix}")
                elif fault := _quota_fault(kind, prefix + key, pools[key], slots):
                    yield Problem(path, fault)
                else:
                    granted[key] += slots
                    if granted[key] - slots <= capacity(pools[key]) < granted[key]:
                        yield Problem(path, self._excess(key, prefix, pools[key]))
        if kind == "hyperpod":
            yield from self._hyperpod_problems(pools)
        elif kind != "hyperpod-slurm":
            yield from self._kueue_problems(pools)

    def _excess(self, key: str, prefix: str, pool: PoolOutputs) -> str:
        shares = (f"{n} {team.quota[key]}" for n, team in self.teams.items() if key in team.quota)
        return (
            f"Teams are guaranteed {self.guaranteed(key)} slots of {prefix + key} "
            f"({', '.join(shares)}), but it holds {capacity(pool)} at most. "
            "Lower a quota, or grow the pool."
        )

    def _hyperpod_problems(self, pools: Pools) -> Iterator[Problem]:
        if len(self.priorities) > _HYPERPOD_PRIORITIES:
            yield Problem(
                ("priorities",),
                f"HyperPod takes {_HYPERPOD_PRIORITIES} priority classes, and there are "
                f"{len(self.priorities)}. Remove some.",
            )
        open_pools = self.open_pools(pools)
        for name, team in self.teams.items():
            types = {pools[key].machine for key in [*team.quota, *open_pools] if key in pools}
            if len(types) > _HYPERPOD_TYPES:
                yield Problem(
                    ("teams", name),
                    f"HyperPod allows a team quotas on {_HYPERPOD_TYPES} instance types, and this "
                    f"one has {len(types)}, counting the pools that are open to every team. Split "
                    "the team or the cluster.",
                )

    def _kueue_problems(self, pools: Pools) -> Iterator[Problem]:
        open_count = len(self.open_pools(pools))
        for name, team in self.teams.items():
            if len(team.quota) + open_count > KUEUE_FLAVORS:
                yield Problem(
                    ("teams", name),
                    f"A Kueue queue takes {KUEUE_FLAVORS} pools, and this team has a quota on "
                    f"{len(team.quota)}, plus {open_count} that are open to every team. Give the "
                    "open pools to teams, or split the cluster.",
                )


def capacity(pool: PoolOutputs) -> int:
    """The slots of a pool at its largest."""
    return pool.nodes.max * pool.slots.per_node if pool.slots else 0


def kueue_memory_gib(pools: Pools) -> int:
    """The limit of Kueue's controller: 2 GiB, and the 1.2 MiB for each node that xpk allows."""
    return 2 + sum(pool.nodes.max for pool in pools.values()) * 12 // 10240


def hosts_per_slice(pool: PoolOutputs) -> int:
    return pool.nodes.max // pool.slices.max if pool.slices and pool.slices.max else 1


def step(pool: PoolOutputs) -> int:
    """The slots that quota comes in: a job takes a TPU slice whole."""
    return hosts_per_slice(pool) * pool.slots.per_node if pool.slices and pool.slots else 1


def _now_called(old: str, pools: Pools, prefix: str) -> str | None:
    renamed = (name for name, pool in pools.items() if pool.renamed_from == old)
    return next((f"Write its new name, {prefix + name!r}." for name in renamed), None)


def _quota_fault(kind: str, key: str, pool: PoolOutputs, slots: int) -> str | None:
    if kind == "hyperpod-slurm":
        return (
            f"{key} is on Slurm, and quotas need Kubernetes: HyperPod's task governance works "
            "only with EKS. Remove this quota, and share the pool with Slurm's own accounting."
        )
    if pool.slots is None or key.rpartition("/")[2] == SYSTEM_POOL:
        return f"{key} is not for teams' jobs. Remove this quota, or add a pool for them."
    if part := slots % step(pool):
        choices = [str(n) for n in (slots - part, slots - part + step(pool)) if n]
        return (
            f"{slots} is part of a slice: a job on {key} takes {step(pool)} chips at a time. "
            f"Use {' or '.join(choices)}."
        )
    return None


def sharing_of(
    cluster: str,
    priorities: Priorities,
    teams: Mapping[str, TeamSpec],
    fit_nodes: bool | None = None,
) -> Sharing:
    """One cluster's view of the fleet's teams."""
    own = {name: team.on(cluster) for name, team in teams.items()}
    return Sharing.model_construct(priorities=priorities, teams=own, fit_nodes=fit_nodes)


def team_problems(
    priorities: Priorities,
    teams: Mapping[str, TeamSpec],
    kinds: Mapping[str, str],
    pools: Mapping[str, Pools],
) -> Iterator[Problem]:
    """Faults between a fleet's teams and its clusters, with paths from the file's root."""
    for name, team in teams.items():
        for key in team.quota:
            if "/" not in key or key.partition("/")[0] not in kinds:
                known = (f"{cluster}/{pool}" for cluster in pools for pool in pools[cluster])
                yield Problem(
                    ("teams", name, "quota", key),
                    f"{key!r} is not a cluster/pool of this fleet. {nearest(key, known)}",
                )
    for cluster in pools:
        sharing = sharing_of(cluster, priorities, teams)
        yield from sharing.problems_on(kinds[cluster], pools[cluster], f"{cluster}/")
