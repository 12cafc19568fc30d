"""What runs in the middle of a change, where the state or the file has it otherwise."""

from dataclasses import replace

from accelfleet import kinds
from accelfleet.clouds.clients import Clouds
from accelfleet.config.fleet import FleetSpec
from accelfleet.deploy.engine.state import State
from accelfleet.deploy.queues import Clusters
from accelfleet.plan.exported import outputs_of


def with_owed(clouds: Clouds, state: State) -> State:
    """The state with the groups that a swap has yet to delete. They are billed until they go."""
    owing = {
        (resource.urn, resource.id): kinds.with_owed(clouds, resource).inputs
        for resource, one in state.held
        if one.sort.role == "cluster" and any(kinds.of(one).dropped(resource))
    }
    records = [
        one | {"inputs": inputs} if (inputs := owing.get((one["urn"], one.get("id", "")))) else one
        for one in state.records
    ]
    return replace(state, deployment=state.deployment | {"resources": records}) if owing else state


def clusters_of(fleet: FleetSpec, state: State) -> Clusters:
    """Without the pools that only the file has, where those would share another's row."""
    clusters = Clusters.of(fleet, state)
    real = {*outputs_of(state.resources).pools, *(one.name for one in state.holdings)}
    trimmed = {
        name: replace(site, pools={k: v for k, v in site.pools.items() if f"{name}/{k}" in real})
        for name, site in clusters.sites.items()
        if site.governed and name in real
    }
    return replace(clusters, sites={**clusters.sites, **trimmed})
