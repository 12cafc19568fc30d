"""A stack's state at one moment."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import tenacity
from pulumi.automation import Stack

from accelfleet import kinds
from accelfleet.config.data import Json, digest
from accelfleet.config.fleet import FleetSpec
from accelfleet.deploy.engine import messages
from accelfleet.kinds.holding import Holding, Resource
from accelfleet.plan.guard import naming
from accelfleet.plan.steps import parents_of, resources_of

_COMPARED = ("urn", "id", "inputs", "outputs", "delete", "pendingReplacement", "retainOnDelete")


@dataclass(frozen=True)
class State:
    deployment: Json
    """As the engine exports it, with its secrets in the clear."""
    fleet: FleetSpec | None = field(default=None, compare=False)
    """Its names are those that the holdings go by. Default: the ones that were last applied."""

    @classmethod
    def of(cls, stack: Stack, fleet: FleetSpec | None = None) -> Self:
        """Read a stack's state. It takes no lock, so it reads again if an update was writing."""
        again = tenacity.Retrying(
            retry=tenacity.retry_if_exception_message(match=messages.TORN_READ),
            stop=tenacity.stop_after_attempt(5),
            wait=tenacity.wait_fixed(0.2),
            reraise=True,
        )
        return cls(dict(again(stack.export_stack).deployment or {}), fleet)

    @property
    def records(self) -> list[Json]:
        return list(self.deployment.get("resources") or [])

    @cached_property
    def resources(self) -> list[Resource]:
        return naming.named(resources_of(self.records), self.fleet)

    @cached_property
    def held(self) -> list[tuple[Resource, Holding]]:
        parents = parents_of(self.resources)
        return [(one, held) for one in self.resources for held in kinds.recorded(one, parents)]

    @property
    def holdings(self) -> list[Holding]:
        return [holding for _, holding in self.held]

    @cached_property
    def unmanaged(self) -> list[Holding]:
        """The file's pools that other tools own. One may be in `holdings` until the next `up`."""
        return kinds.unmanaged(self.fleet)

    @cached_property
    def watched(self) -> list[Holding]:
        """Those of `unmanaged` that are not in `holdings`."""
        held = {one.name for one in self.holdings}
        return [one for one in self.unmanaged if one.name not in held]

    @cached_property
    def digest(self) -> str:
        """A digest of our own resources alone: a program may have begun on others before its
        fleet.
        """
        ours = [
            digest([record.get(key) or None for key in _COMPARED])
            for record in self.records
            if record.get("custom") and "accelfleet:" in record["urn"].split("::")[2]
        ]
        return digest(sorted(ours))
