"""Ask again for dead TPU requests that have fallbacks, starting from the first choice.

Another choice is another request, which the state must record. So this runs the engine, limited to
those requests, and only while the file is as it was applied.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial

from accelfleet import kinds
from accelfleet.clouds.sessions import READ_ONLY, read_only
from accelfleet.config.file.errors import FleetError
from accelfleet.config.fleet import FleetSpec
from accelfleet.deploy import healing, recovery, update
from accelfleet.deploy.draft import Draft, recheck
from accelfleet.deploy.engine.events import Event
from accelfleet.deploy.engine.run import Engine
from accelfleet.deploy.engine.state import State
from accelfleet.deploy.errors import DeployError, SoldOut
from accelfleet.deploy.falling_back import Descent, GivenBack
from accelfleet.deploy.healing import Healed
from accelfleet.kinds.common import LEDGER_TYPE
from accelfleet.plan import swaps
from accelfleet.plan.guard import applied, migrate
from accelfleet.plan.order import Stage
from accelfleet.plan.steps import parents_of


def from_the_top(
    engine: Engine, fleet: FleetSpec, plan: Callable[[list[str]], Draft]
) -> dict[str, Healed]:
    """A row for each request that this dealt with. The others are asked for as they were.

    `plan` makes a draft in which only the named requests may have left their choices.
    """
    state = State.of(engine.stack, fleet)
    if not (dead := healing.with_fallbacks(state)):
        return {}
    try:
        made = _planned(state, fleet, partial(plan, list(dead)))
    except (DeployError, FleetError) as error:
        _warn(engine, dead, error)
        return {name: _failed(row, error) for name, row in dead.items() if not row.id}
    try:
        _descend(engine, made, dead)
    except SoldOut as error:
        return {n: _failed(row, error) if n in error.names else row for n, row in dead.items()}
    except DeployError as error:
        # One that the engine has not touched can still be asked for as it was.
        still = healing.with_fallbacks(State.of(engine.stack, fleet))
        left = [name for name, row in dead.items() if row.id and still.get(name) == row]
        _warn(engine, left, error)
        return {name: _failed(row, error) for name, row in dead.items() if name not in left}
    return dead


def _warn(engine: Engine, names: Collection[str], error: Exception) -> None:
    if names:
        text = f"{', '.join(names)} cannot start again from the first choice. {error}"
        engine.emit(Event("warning", text))


def _failed(row: Healed, error: Exception) -> Healed:
    return row.model_copy(update={"action": "failed", "why": str(error)})


def _planned(state: State, fleet: FleetSpec, plan: Callable[[], Draft]) -> Draft:
    """Raise DeployError if the update would record anything but the requests' new choices."""
    if read_only():
        raise DeployError(f"That takes a deployer, and {READ_ONLY} is set.")
    begun = migrate.started(state.resources).stated != migrate.finished(state.resources).stated
    if begun or recovery.is_needed(state) or any(r.type == swaps.MARK for r in state.resources):
        raise DeployError("The last `up` did not finish.")
    if applied.edits_since(state.resources, state.held, fleet):
        raise DeployError("The file has changes that are not applied.")
    if (made := plan()).plan.cost and made.plan.cost.over_budget:
        raise DeployError(made.plan.cost.over_budget)
    if made.plan.losses:
        raise DeployError("The plan has losses, which only `up` can be allowed.")
    return made


def _descend(engine: Engine, made: Draft, dead: Mapping[str, Healed]) -> None:
    descent = Descent(engine, dead)
    while True:
        made = replace(made, swap=None)
        try:
            with descent.stage(made) as watch_for_stock:
                once_locked = (partial(recheck, engine, made), watch_for_stock)
                update.run(
                    descent.engine, made, Stage(_targets(made, dead)), once_locked, descent.left
                )
        except GivenBack:
            made = descent.move_on()
        else:
            descent.finish("The next `heal` tries again.")
            return


def _targets(made: Draft, dead: Mapping[str, Healed]) -> list[str]:
    """The ledger, which remembers the choice, and each request's component, with its account."""
    steps = [step.resource for step in made.steps]
    parents = parents_of(steps)
    own = (one for one in steps if any(held.name in dead for held in kinds.recorded(one, parents)))
    units = {kinds.unit_of(one.urn, parents) for one in own}
    return [
        one.urn
        for one in steps
        if one.type == LEDGER_TYPE or kinds.unit_of(one.urn, parents) in units
    ]
