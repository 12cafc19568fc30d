"""Keep plain `pulumi destroy` from deleting an adopted pool that the file has since disowned.

That command runs no program. It deletes this resource before the pool, and that reads the file.
"""

import sys
from collections.abc import Iterator

import pulumi
from pulumi import dynamic

from accelfleet import kinds
from accelfleet.clouds.errors import CloudError
from accelfleet.config.data import Json, without_secrets
from accelfleet.config.file.errors import FleetError
from accelfleet.config.file.loader import of_setting
from accelfleet.dynamic_providers import permit, process
from accelfleet.dynamic_providers.ownership import this_stack
from accelfleet.plan.guard import keeping
from accelfleet.plan.steps import parents_of, resources_of


class AdoptionProvider(dynamic.ResourceProvider):
    """Stateless, so that its pickle holds an import path and nothing else."""

    serialize_as_secret_always = False

    def diff(self, _id: str, _olds: Json, _news: Json) -> dynamic.DiffResult:
        return dynamic.DiffResult(any(_olds[key] != _news[key] for key in ("stack", "pool")), [])

    def create(self, props: Json) -> dynamic.CreateResult:
        return dynamic.CreateResult("adoption", props)

    def update(self, _id: str, _olds: Json, _news: Json) -> dynamic.UpdateResult:
        return dynamic.UpdateResult(_news)

    def delete(self, _id: str, _props: Json) -> None:
        if permit.supervised() or not process.is_destroying():
            return
        if causes := list(_causes(_props["stack"], _props["pool"])):
            sys.tracebacklimit = 0  # The host prints whatever a provider raises, in full.
            raise CloudError(" ".join(causes))


def _causes(stack: str, pool: str) -> Iterator[str]:
    """Why the pool with this URN must stay. A program that builds its own fleet has no file."""
    settings, records = process.ask("config", "--json", "--stack", stack), process.resources(stack)
    if settings is None or records is None:
        yield f"Could not read the stack {stack}, so its adopted pools stay. Run `up` first."
    elif setting := settings.get("accelfleet:fleet", {}).get("value"):
        resources = resources_of(without_secrets(records))
        parents, own = parents_of(resources), (one for one in resources if one.urn == pool)
        held = [holding for one in own for holding in kinds.recorded(one, parents)]
        try:
            fleet, _ = of_setting(setting)
        except FleetError as error:
            yield f"The fleet file says whose the adopted pools are, so mend it first.\n{error}"
        else:
            yield from keeping.disowned(held, fleet)


class Adoption(dynamic.Resource, module="accelfleet", name="Adoption"):
    """It holds nothing in a cloud."""

    def __init__(self, name: str, pool: pulumi.Resource, parent: pulumi.Resource) -> None:
        # As an input, the pool's id or outputs would have this deleted whenever it is replaced.
        inputs = {"stack": this_stack(), "pool": pool.urn}
        opts = pulumi.ResourceOptions(parent=parent, depends_on=[pool], protect=False)
        super().__init__(AdoptionProvider(), name, inputs, opts)
