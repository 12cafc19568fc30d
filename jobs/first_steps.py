"""The lines with which a team's new member signs in to a cluster and runs a first job."""

import shlex
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from accelfleet import kinds
from accelfleet.catalog.machine import nearest
from accelfleet.config import choices
from accelfleet.config.cluster import SYSTEM_POOL
from accelfleet.config.fleet import FleetSpec
from accelfleet.config.outputs import (
    ClusterOutputs,
    FirstSteps,
    FleetOutputs,
    TeamOutputs,
)
from accelfleet.config.standing import Standing
from accelfleet.jobs.job import plan
from accelfleet.jobs.options import JobError, Wish

T = TypeVar("T", ClusterOutputs, TeamOutputs)


def first_steps(
    fleet: FleetSpec,
    outputs: FleetOutputs,
    file: str | Path = "fleet.yaml",
    team: str | None = None,
) -> list[FirstSteps]:
    """The lines for each deployed team on each of its clusters, and for each cluster with no teams.

    `file` is how the lines name the fleet file. An unknown `team` raises JobError.
    """
    if team is not None and team not in fleet.teams:
        raise JobError(f"The fleet has no team {team!r}. {nearest(team, fleet.teams)}")
    chosen = {key: pool.choice for key, pool in outputs.pools.items() if pool.choice}
    emptied = frozenset(key for key, pool in outputs.pools.items() if pool.emptied)
    fleet = fleet.under(Standing(at=choices.now(), choices=chosen, sold_out=emptied))
    found = []
    for cluster, spec in fleet.clusters.items():
        if not (then := _called(outputs.clusters, spec.first_name(cluster))):
            continue
        queued = {name: on[then] for name, on in outputs.teams.items() if then in on}
        teams = [n for n, one in fleet.teams.items() if _called(queued, one.first_name(n))]
        for name in [one for one in teams if team in (None, one)] if queued else [None]:
            found.append(_steps(fleet, cluster, name, outputs.clusters[then], str(file)))
    return sorted(found, key=lambda one: (one.team is None, one.team or ""))


def _called(deployed: Mapping[str, T], first: str) -> str | None:
    """What the last `up` called the thing that has this first name."""
    return next((key for key, one in deployed.items() if (one.renamed_from or key) == first), None)


def _steps(
    fleet: FleetSpec, cluster: str, team: str | None, deployed: ClusterOutputs, file: str
) -> FirstSteps:
    way = kinds.named(fleet.clusters[cluster].kind).sign_in(fleet, cluster, team, deployed)
    pool = _first_pool(fleet, cluster, team)
    of_team = ["--team", team] if team else []
    if way.context:
        kubectl, options = ["kubectl", "--context", way.context], of_team
        submit = [*kubectl, "create", "-f", "-"]
        own = ["accelfleet", "queue", file, "--context", way.context, *of_team]
        watch = own if team else [*kubectl, "get", "pods"]
    else:
        # Slurm may not count GPUs, and a whole node needs no count.
        options, submit, watch = ["--nodes", "1"], ["sbatch"], ["squeue", "--me"]
    job = pool and shlex.join(["accelfleet", "job", file, pool, *options])
    return FirstSteps(
        team=team,
        cluster=cluster,
        context=way.context,
        sign_in=way.command,
        job=job and f"{job} | {shlex.join(submit)}",
        queue=shlex.join(watch),
        notes=way.notes + ([] if job else ["No pool there can take such a job now."]),
    )


def _first_pool(fleet: FleetSpec, cluster: str, team: str | None) -> str | None:
    """Of the pools that would take a job, the one where it starts soonest and holds least."""
    pools = fleet.pools_of(cluster)
    falling = {key for key, one in fleet.obtainables().items() if one.fallbacks}

    def burden(name: str) -> tuple[bool, ...]:
        pool = pools[name]
        # With no stack, `job` cannot know which of a pool's fallbacks is in use.
        moves = f"{cluster}/{name}" in falling
        traits = name == SYSTEM_POOL, pool.capacity == "queued", moves, pool.slices
        return *map(bool, traits), not pool.nodes.min, bool(pool.accelerator)

    for name in sorted(pools, key=burden):
        with suppress(JobError):
            return plan(fleet, Wish(f"{cluster}/{name}", team=team)).wish.pool
    return None
