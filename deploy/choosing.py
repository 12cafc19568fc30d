"""Read a fleet as it stands: at the choices that its stack remembers, and at this time."""

from collections.abc import Sequence

from accelfleet import kinds
from accelfleet.clouds import threads
from accelfleet.clouds.clients import Clouds
from accelfleet.clouds.errors import CloudError
from accelfleet.config import choices
from accelfleet.config.fleet import FleetSpec
from accelfleet.config.standing import Standing
from accelfleet.deploy.engine.events import Event
from accelfleet.deploy.engine.run import Engine
from accelfleet.deploy.engine.state import State
from accelfleet.kinds.holding import Holding
from accelfleet.kinds.stock import Stock
from accelfleet.plan import fallbacks


def remembered(engine: Engine, fleet: FleetSpec) -> FleetSpec:
    """This asks no cloud."""
    if not fallbacks.falling(fleet):
        return fleet.under(Standing(at=choices.now()))
    return fallbacks.remembered(fleet, State.of(engine.stack, fleet).resources, choices.now())


def for_a_plan(engine: Engine, fleet: FleetSpec, only: Sequence[str] | None = None) -> FleetSpec:
    """The same, corrected by what the clouds have of all that falls back, or of `only` these."""
    fleet = remembered(engine, fleet)
    parts = {name: own for name, own in fallbacks.parts_of(fleet).items() if fallbacks.need_of(own)}
    if not (parts := {name: parts[name] for name in parts if only is None or name in only}):
        return fleet
    clouds = Clouds(fleet.aws, fleet.gcp)

    def read(name: str) -> list[Stock] | None:
        try:
            return stock_of(clouds, parts[name])
        except CloudError as error:
            engine.emit(Event("warning", f"{name} could not be read, so it will not move: {error}"))
            return None

    return fallbacks.as_seen(fleet, dict(zip(parts, threads.each(read, list(parts)), strict=True)))


def stock_of(clouds: Clouds, parts: Sequence[Holding]) -> list[Stock]:
    return [kinds.of(one).stock(clouds, one) for one in parts]
