"""The nodes that the stack holds and the fleet file no longer wants.

They count against quotas until the new ones are in service, and only the stack's state knows them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import pulumi

from accelfleet import kinds
from accelfleet.clouds.clients import Clouds
from accelfleet.config.data import Json, without_secrets
from accelfleet.config.fleet import FleetSpec
from accelfleet.dynamic_providers import process
from accelfleet.dynamic_providers.ownership import this_stack
from accelfleet.kinds import read_all
from accelfleet.kinds.holding import Holding
from accelfleet.plan.guard import naming
from accelfleet.plan.guard.losses import totals
from accelfleet.plan.steps import parents_of, resources_of


def of_stack(fleet: FleetSpec) -> Sequence[Holding]:
    """The holdings of the stack that the file gives up. Only a preview asks."""
    if not pulumi.runtime.is_dry_run():
        return []
    return list(surplus(fleet, without_secrets(process.deployment(this_stack()))))


def surplus(fleet: FleetSpec, deployment: Json) -> Iterator[Holding]:
    """A holding for each pool or request that gives up nodes, with just those as its size."""
    clouds, resources = (
        Clouds(fleet.aws, fleet.gcp),
        naming.named(resources_of(deployment.get("resources") or []), fleet),
    )
    parents = parents_of(resources)
    held = [
        one
        for resource in resources
        for one in kinds.recorded(kinds.with_owed(clouds, resource), parents)
        if one.sort.role in ("pool", "request") and not one.retained
    ]
    wanted = {name: size[1] for name, size in totals(kinds.declared(fleet)).items()} if held else {}
    over = {name for name, size in totals(held).items() if size[1] > wanted.get(name, 0)}
    live = read_all(clouds, (one for one in held if one.name in over))
    for name in sorted(over):
        parts = [one for one in held if one.name == name]
        running = 0
        for one in parts:
            seen = live.get(one.key)
            if not (seen and seen.spent):
                running += seen.target if seen and seen.target is not None else one.fixed_size or 0
        if (count := running - wanted.get(name, 0)) > 0:
            spec = fleet.clusters.get(cluster := parts[0].cluster or "")
            known = fleet.pulumi_name(cluster, spec) if spec else None
            yield replace(parts[0], nodes=(count, count), cluster=known)
