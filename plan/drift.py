"""Pools that are gone or resized in the cloud, which the engine does not see until a refresh."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from accelfleet.kinds.holding import Holding, Resource
from accelfleet.kinds.live import GONE, Live
from accelfleet.plan.guard.losses import Readings
from accelfleet.plan.guard.wording import in_nodes
from accelfleet.plan.steps import Step

_AT_REST = ("ACTIVE", "DEGRADED", "RUNNING", "RUNNING_WITH_ERROR")
"""In any other state, the cloud itself may be moving the size."""


class Drift(NamedTuple):
    urn: str
    pool: Holding
    seen: Live

    @property
    def note(self) -> str:
        if self.seen.status == GONE:
            return f"{self.pool.name} no longer exists, so it is created again."
        size = in_nodes(self.seen.target or 0)
        return f"{self.pool.name} was resized to {size} in the cloud, so it gets the file's size."


def found(
    steps: Sequence[Step], held: Sequence[tuple[Resource, Holding]], live: Readings
) -> Iterator[Drift]:
    """The drift of the EKS and GKE pools that stay.

    The other kinds' providers read the cloud themselves.
    """
    staying = {step.resource.urn for step in steps if step.op in ("same", "update")}
    for resource, pool in held:
        seen = live.get(pool.key)
        if pool.sort.sized_by and resource.urn in staying and seen and _has_moved(pool, seen):
            yield Drift(resource.urn, pool, seen)


def _has_moved(pool: Holding, seen: Live) -> bool:
    if seen.status not in _AT_REST or seen.target is None or pool.nodes is None:
        return seen.status == GONE
    if pool.fixed_size is None:  # An autoscaler owns every size up to its maximum.
        return seen.target > pool.nodes[1] or not seen.bounds[1]  # An expiry leaves it no room.
    return seen.target != pool.fixed_size


def gone_clusters(
    steps: Sequence[Step], held: Sequence[tuple[Resource, Holding]], live: Readings
) -> list[str]:
    """The EKS and GKE clusters that the engine takes to be there still."""
    staying = {step.resource.urn for step in steps if step.op in ("same", "update")}
    planes = (one for of, one in held if one.sort.role == "cluster" and of.urn in staying)
    gone = (one for one in planes if one.key in live and live[one.key].status == GONE)
    return [one.name for one in gone if one.sort.created]


def mending(steps: Sequence[Step], drifts: Sequence[Drift]) -> list[Step]:
    """The steps that the engine will take once it has read these pools."""
    by_urn = {one.urn: one for one in drifts}

    def mended(step: Step) -> Step:
        if not (drift := by_urn.get(step.resource.urn)):
            return step
        if drift.seen.status == GONE:
            return Step("create", None, step.new)
        sized_by = drift.pool.sort.sized_by
        keys = step.keys if set(sized_by) & set(step.keys) else (*step.keys, sized_by[0])
        return replace(step, op="update", keys=keys, paths=() if step.op == "same" else step.paths)

    return list(map(mended, steps))


def to_read(resources: Sequence[Resource], drifts: Sequence[Drift]) -> list[str]:
    """The pools' URNs. What hangs on a pool that is gone, such as its tags, went with it."""
    pools, gone = {d.urn for d in drifts}, {d.urn for d in drifts if d.seen.status == GONE}
    homes = {one.parent for one in resources if one.urn in gone}
    types = {one.type for one in resources if one.urn in gone}
    along = (one for one in resources if one.parent in homes and one.type not in types)
    return sorted(pools | {one.urn for one in along if one.custom})
