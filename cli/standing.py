"""The fleet that `job`, `slots` and `cost` describe. Only `fallbacks` make them read a stack."""

from pathlib import Path

from accelfleet.cli.console import Failure, warn
from accelfleet.config import choices
from accelfleet.config.fleet import FleetSpec
from accelfleet.config.standing import Standing


def as_it_stands(
    path: Path, fleet: FleetSpec, stack: str | None, sandbox: bool, pool: str | None = None
) -> FleetSpec:
    """The fleet at its stack's choices. With `pool`, only that one's choice matters."""
    falling = [name for name, one in fleet.obtainables().items() if one.fallbacks]
    if falling := [name for name in falling if pool in (None, name)]:
        from accelfleet.cli.stack import opened

        try:
            with opened(path, stack, sandbox) as target:
                return target.stack.standing()
        except Failure as failure:
            if stack:
                raise
            warn(f"This is for the first choice of {', '.join(falling)}. {failure}")
    return fleet.under(Standing(at=choices.now()))
