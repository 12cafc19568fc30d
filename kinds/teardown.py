"""What, outside Kubernetes, would keep a cloud from deleting a resource of the state."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from accelfleet.kinds.aws import leftovers
from accelfleet.kinds.aws.holdings import place_of
from accelfleet.kinds.holding import Resource

if TYPE_CHECKING:
    from accelfleet.clouds.clients import Clouds


def obstacles(clouds: Clouds, going: Resource, state: Sequence[Resource]) -> Iterator[str]:
    """Each with its cure. Raises CloudError."""
    if going.type != leftovers.VPC:
        return
    sweeps = [one for one in state if one.type == leftovers.SWEEP and one.inputs["vpc"] == going.id]
    if not (place := sweeps[0].inputs["access"] if sweeps else place_of(going)):
        return
    found = leftovers.read(access := clouds.aws(place), going.id)
    yield from (f"In {going.id}, {one}" for one in found.obstacles)
    for command in () if sweeps else found.commands(access.region):
        yield f"GuardDuty uses {going.id}. Run `up`, which prepares for that, or `{command}`."
