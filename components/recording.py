"""Make the record of a fleet, and output it once the whole update is done."""

from collections.abc import Callable
from typing import Any

import pulumi

from accelfleet.clouds.errors import CloudError
from accelfleet.components import own_state
from accelfleet.config.fleet import FleetSpec
from accelfleet.dynamic_providers import local_engines
from accelfleet.dynamic_providers.ledger import sealed
from accelfleet.dynamic_providers.resource import GatedResource
from accelfleet.kinds import whereabouts
from accelfleet.plan import expiry
from accelfleet.plan.guard import migrate, naming, stack_cost
from accelfleet.plan.guard.record import KEY, Record
from accelfleet.plan.steps import resources_of


class Recorder:
    """The engine saves outputs even from an update that fails, so these wait for every resource."""

    def __init__(self, spec: FleetSpec) -> None:
        before = resources_of(own_state.recorded() or [])
        try:
            earlier = migrate.finished(before).homes
        except CloudError as error:
            raise pulumi.RunError(str(error)) from None
        held, homes = naming.named(before, spec), whereabouts.saved(spec, before, earlier)
        self.record = Record.of(spec, homes, expiry.owed(held, spec), stack_cost.left(held, spec))
        self._resources: list[pulumi.Resource] = []
        if not pulumi.runtime.is_dry_run():
            local_engines.note_engine()

    def watching(self, opts: pulumi.ResourceOptions | None) -> pulumi.ResourceOptions:
        """The fleet's options. Its children inherit the transformation, which changes nothing."""

        def note(args: pulumi.ResourceTransformationArgs) -> None:
            self._resources.append(args.resource)

        return pulumi.ResourceOptions.merge(opts, pulumi.ResourceOptions(transformations=[note]))

    def outputs(self, concealed: Callable[[Any], Any]) -> dict[str, Any]:
        done = pulumi.Output.all(*map(_done, self._resources))
        parts = concealed(sealed(self.record.stored)).items()
        return {KEY: {key: pulumi.Output.all(done, part)[1] for key, part in parts}}


def _done(resource: pulumi.Resource) -> pulumi.Output[Any]:
    """A gated resource has its URN once the cloud accepts the request, which may still fail."""
    if not isinstance(resource, GatedResource):
        return resource.urn
    return pulumi.Output.unsecret(resource.ready.apply(lambda _: None, run_with_unknowns=True))
