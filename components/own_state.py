"""What the program knows of its own stack's state."""

from collections.abc import Callable

from accelfleet.config.data import Json, without_secrets
from accelfleet.dynamic_providers import process
from accelfleet.dynamic_providers.ownership import this_stack


def recorded(unfinished: Callable[[Json], bool] = lambda _: False) -> list[Json] | None:
    """The stack's resources without their secrets, or None if the state cannot be read.

    `unfinished` chooses which to add of those that a killed run was making.
    """
    if (state := process.state(this_stack())) is None:
        return None
    pending = (one["resource"] for one in state.get("pending_operations") or [])
    return list(without_secrets([*(state.get("resources") or []), *filter(unfinished, pending)]))
