"""Stop before a pool is adopted, or left to its owner, while the stack holds it by another name.

The engine would take the two for different pools, and delete the one that has left the file.
"""

from collections.abc import Iterator, Sequence

from accelfleet import kinds
from accelfleet.components.cluster import refuse
from accelfleet.config.base import Problem
from accelfleet.config.data import without_secrets
from accelfleet.config.fleet import FleetSpec
from accelfleet.dynamic_providers import ownership, process
from accelfleet.kinds import names
from accelfleet.kinds.common import name_of
from accelfleet.kinds.holding import Holding, Resource
from accelfleet.plan.steps import parents_of, resources_of


def of_fleet(fleet: FleetSpec) -> None:
    pools = (one for one in kinds.declared(fleet, {}) if one.sort.role == "pool")
    if claimed := [one for one in pools if one.is_unmanaged or one.settings.get("adopt")]:
        records = process.resources(ownership.this_stack()) or []
        refuse(held_otherwise(fleet, claimed, resources_of(without_secrets(records))))


def held_otherwise(
    fleet: FleetSpec, claimed: Sequence[Holding], state: Sequence[Resource]
) -> Iterator[Problem]:
    parents = parents_of(state)
    held = (one for resource in state for one in kinds.recorded(resource, parents))
    by_place = {_where(one): one for one in held if one.sort.role == "pool"}
    for pool in claimed:
        if not (other := by_place.get(_where(pool))):
            continue
        cluster = str(pool.cluster)
        home = fleet.pulumi_name(cluster, fleet.clusters[cluster])
        theirs, first = name_of(kinds.unit_of(other.urn, parents) or ""), other.name.split("/")[1]
        if (theirs, first) != (home, pool.key[0].split("/")[1]):
            fix = f"Add `renamed_from: {first}`."
            if theirs != home:
                fix = "Give the fleet and the cluster the names that they were deployed under."
            yield Problem(
                names.path_of(pool.name),
                f"The stack already holds this pool as {theirs}/{first}, and would delete it with "
                f"that name. {fix}",
            )


def _where(pool: Holding) -> tuple[str | None, str | None]:
    return pool.place.get("region"), pool.place.get("id")
