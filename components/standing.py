"""Which choice the program builds for each pool, and which pools have expired."""

import os

import pulumi

from accelfleet.clouds.errors import CloudError
from accelfleet.config import choices
from accelfleet.config.data import without_secrets
from accelfleet.config.fleet import FleetSpec
from accelfleet.config.standing import Standing
from accelfleet.dynamic_providers import permit, process
from accelfleet.dynamic_providers.ownership import this_stack
from accelfleet.kinds.common import FLEET_TYPE, LEDGER_TYPE, name_of
from accelfleet.plan import fallbacks
from accelfleet.plan.guard import naming
from accelfleet.plan.steps import resources_of


def of_fleet(name: str, fleet: FleetSpec) -> FleetSpec:
    """The fleet as `accelfleet up` has decided, or else as the stack remembers it."""
    if decided := os.environ.get(permit.standing_variable(fleet.name)):
        return fleet.under(Standing.model_validate_json(decided))
    if not fallbacks.falling(fleet):
        return fleet.under(Standing(at=choices.now()))
    if (records := process.resources(this_stack())) is None:
        raise pulumi.RunError(
            "Could not read the stack's state, to see which choice each pool with `fallbacks` is "
            "at, so nothing was changed. Check that `pulumi stack export` works here."
        )
    own = [
        one
        for one in resources_of(without_secrets(records))
        if one.type not in (FLEET_TYPE, LEDGER_TYPE) or name_of(one.urn) == name
    ]
    try:
        fleet = fallbacks.remembered(fleet, naming.named(own, fleet), choices.now())
    except CloudError as error:
        raise pulumi.RunError(str(error)) from None
    assert fleet.standing
    for pool, spec in fallbacks.falling(fleet).items():
        index = fleet.standing.choices[pool]
        pulumi.log.info(
            f"{pool} uses choice {index} ({fallbacks.described(spec, index)}). If that is sold "
            "out, `accelfleet up` tries the others, and plain `pulumi` does not."
        )
    # Only an update that ends well saves this, and its providers have waited for the nodes.
    sizes = fleet.named_pools()
    empty = {
        pool for pool in fleet.standing.unserved if pool in sizes and not sizes[pool].nodes.max
    }
    return fallbacks.changed(fleet, unserved=frozenset(empty))
