"""A fleet as it stands: each pool and TPU request at one of its choices, or with no nodes."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime
from typing import Any, Protocol, Self, TypeVar

from accelfleet.config.base import Problem
from accelfleet.config.choices import Obtainable, in_fallback
from accelfleet.config.cluster import SYSTEM_POOL
from accelfleet.config.data import Json, KeyPath
from accelfleet.config.outputs import Report
from accelfleet.config.teams import TeamSpec

T = TypeVar("T", bound=Obtainable)
_POOLS = ("pools", "restricted_pools")


class Standing(Report):
    """What a fleet file does not say. Each name is a pool's or request's, as a loss has it."""

    at: datetime
    """What has expired by then has no nodes."""
    choices: dict[str, int] = {}
    """Default: 0, which is the pool as written."""
    unserved: frozenset[str] = frozenset()
    """These have fallbacks, and have never been in service at their choice."""
    sold_out: frozenset[str] = frozenset()
    """No choice of these has stock, so they have no nodes."""


class Entries(Protocol):
    """What this file needs of `FleetSpec`, which is built on it."""

    @property
    def clusters(self) -> Mapping[str, Any]: ...
    @property
    def tpu_requests(self) -> Mapping[str, Obtainable]: ...
    @property
    def teams(self) -> Mapping[str, TeamSpec]: ...
    def under(self, standing: Standing) -> Self: ...


F = TypeVar("F", bound=Entries)


def entries(fleet: Entries) -> Iterator[tuple[str, KeyPath, Obtainable]]:
    """Each pool and request that falls back or expires, with its name and its place in the file."""
    for name, cluster in fleet.clusters.items():
        for section in _POOLS:
            for key, pool in getattr(cluster, section, {}).items():
                if pool.fallbacks or pool.expires:
                    yield f"{name}/{key}", ("clusters", name, section, key), pool
    for key, request in fleet.tpu_requests.items():
        if request.fallbacks or request.expires:
            yield f"tpu_requests/{key}", ("tpu_requests", key), request


def expired(fleet: Entries, at: datetime) -> set[str]:
    return {name for name, _, one in entries(fleet) if one.expires and one.expires <= at}


def sections(fleet: Entries, standing: Standing) -> Json:
    """The clusters, requests and teams of the fleet as it stands."""
    empty = expired(fleet, standing.at) | standing.sold_out

    def pick(home: str, written: Mapping[str, T]) -> dict[str, T]:
        chosen = {
            key: one.choices[min(standing.choices.get(f"{home}/{key}", 0), len(one.choices) - 1)]
            for key, one in written.items()
        }
        return {k: one.as_emptied() if f"{home}/{k}" in empty else one for k, one in chosen.items()}

    clusters: dict[str, Any] = dict(fleet.clusters)
    for name in {str(path[1]) for _, path, _ in entries(fleet) if path[0] == "clusters"}:
        own = {key: pick(name, pools) for key in _POOLS if (pools := vars(clusters[name]).get(key))}
        clusters[name] = clusters[name].model_copy(update=own)
    teams = dict(fleet.teams)
    for name, team in fleet.teams.items():
        if none := dict.fromkeys(empty.intersection(team.quota), 0):
            teams[name] = team.model_copy(update={"quota": team.quota | none})
    requests = pick("tpu_requests", fleet.tpu_requests).items()
    asked = {key: one for key, one in requests if not one.emptied}
    return {"clusters": clusters, "tpu_requests": asked, "teams": teams}


def rounds(fleet: F) -> Iterator[tuple[int, F]]:
    """For each number of a choice, the fleet with all that has such a choice at it, unexpired."""
    counts = {name: len(one.choices) for name, _, one in entries(fleet) if one.fallbacks}
    early = datetime.fromisoformat("1970-01-01T00:00:00Z")
    for index in range(max(counts.values(), default=0)):
        chosen = {name: index for name in counts if index < counts[name]}
        yield index, fleet.under(Standing(at=early, choices=chosen))


def of_fallbacks(fleet: F, check: Callable[[F], Iterable[Problem]]) -> Iterator[Problem]:
    """What a check of a whole fleet finds only under a fallback, each at that fallback."""
    known: set[Problem] = set()
    for index, variant in rounds(fleet):
        found = list(check(variant))
        if not index:
            known.update(found)
            continue
        moved = [entry for entry in entries(fleet) if index <= len(entry[2].fallbacks)]
        for problem in (one for one in found if one not in known):
            _, path, spec = max(moved, key=lambda entry: _nearness(problem, *entry[:2]))
            inside = problem.path[: len(path)] == path
            own = Problem(problem.path[len(path) * inside :], problem.message)
            yield in_fallback(own, index - 1, spec.fallbacks[index - 1] if inside else {}).under(
                *path
            )


def _nearness(problem: Problem, name: str, path: KeyPath) -> tuple[bool, ...]:
    """How likely it is that a pool's choice causes a problem. A quota ends in its pool's name."""
    own = problem.path[: len(path)] == path or problem.path[-1:] == (name,)
    return own, problem.path[:2] == path[:2]


def key_problems(fleet: Entries) -> Iterator[Problem]:
    """Where `fallbacks` and `expires` cannot be kept to."""
    for _, path, one in entries(fleet):
        home: Any = fleet.clusters[str(path[1])] if path[0] == "clusters" else one
        key = "fallbacks" if one.fallbacks else "expires"
        vital = path[3:] == (SYSTEM_POOL,) and home.kind != "hyperpod-slurm"
        listed = {"InstanceGroups", "RestrictedInstanceGroups"} & set(
            vars(home).get("overrides", ())
        )
        if vital or vars(one).get("role") == "controller":
            cause = "The cluster cannot work without this pool, so it cannot move or expire."
            yield Problem((*path, key), f"{cause} Remove this key.")
        elif listed:
            cause = f"The cluster's `overrides.{min(listed)}` takes the place of its pools."
            yield Problem((*path, key), f"{cause} Remove that, or this key.")
        elif one.fallbacks and path[2:3] == ("restricted_pools",):
            cause = "A restricted pool is tied to its file system, so it cannot move."
            yield Problem((*path, key), f"{cause} Remove this key.")
        elif one.expires and (keeping := _keeping(home, home is one)):
            cause = f"`{keeping}` forbids giving this up, so it would outlast that time."
            yield Problem((*path, "expires"), f"{cause} Remove one of the two.")


def _keeping(home: Any, is_request: bool) -> str | None:
    """The key that would stop a release. A retained cluster's pools can still shrink."""
    keys = {
        "protect: true": home.protect,
        "retain: true": is_request and home.retain,
        "force_destroy: false": is_request and not home.force_destroy,
    }
    return next((key for key in keys if keys[key]), None)
