"""Run one update of the engine, and put its failure into words."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from pulumi.automation import CommandError

from accelfleet import kinds
from accelfleet.clouds.errors import CloudError
from accelfleet.config.data import Json
from accelfleet.config.fleet import FleetSpec
from accelfleet.deploy import recovery, swapping
from accelfleet.deploy.draft import Draft, clouds_of, recheck
from accelfleet.deploy.engine import messages
from accelfleet.deploy.engine.events import Event, Listener
from accelfleet.deploy.engine.run import Engine
from accelfleet.deploy.engine.state import State
from accelfleet.deploy.errors import DeployError, StalePlan
from accelfleet.dynamic_providers import permit
from accelfleet.kinds import read_all
from accelfleet.kinds.common import FLEET_TYPE, name_of
from accelfleet.kinds.holding import Holding
from accelfleet.plan import swaps
from accelfleet.plan.order import Stage
from accelfleet.plan.stages import without_old_dependencies
from accelfleet.plan.steps import Step, parents_of
from accelfleet.plan.unfinished import unfinished
from accelfleet.plan.work import tasks_of


def run(
    engine: Engine,
    made: Draft,
    stage: Stage,
    once_locked: Sequence[Callable[[], None]],
    left: Callable[[], State],
) -> None:
    """Run a stage. Its program waits while `once_locked` are called, and ends if one raises.

    If the update fails, `left` gives the state that it has left.
    """
    targets, swap = stage.targets, stage.swap
    marks = swap.marks if swap else ()
    permit_file, stopped = Path(engine.env[permit.VARIABLE]), list[Exception]()

    def clear() -> None:
        for step in once_locked:
            step()

    def on_lock() -> None:
        try:
            clear()
        except Exception as error:  # Whatever it is, the program must hear of it.
            stopped.append(error)
        permit.answer(permit_file, "The update was stopped." if stopped else None, targets, marks)

    if targets:
        _prepare_stage(engine, made, targets)
    # Only a fleet waits for the permit.
    gated = any(step.resource.type == FLEET_TYPE and step.new for step in made.steps)
    permit_file.unlink(missing_ok=True)
    if not gated:
        clear()
        permit.answer(permit_file, None, targets, marks)
    elif targets and marks:
        targets = [*targets, *swaps.urns_of(marks, targets[0])]
    listener = Listener(engine.emit, True, on_lock) if gated else Listener(engine.emit, True)
    update = partial(
        engine.stack.up,
        plan=str(made.binding) if stage.bound else None,
        replace=list(filter(stage.reaches, made.replace)),
        target=list(targets) if targets else None,
        parallel=_at_once(made.steps),
        show_secrets=False,
    )
    try:
        engine.run("Applying", update, listener, tasks_of(made.steps, stage.reaches))
    except DeployError as error:
        if stopped:
            raise _in_a_swap(stopped[0], stage, engine) from None
        if targets and messages.only_left_deletions(str(error)):
            return  # The next stage has those.
        if messages.left_the_plan(str(error)):
            raise StalePlan(
                f"Pulumi tried a step that was not planned ({error})", "the rest of"
            ) from None
        causes = [*_causes(left, made.loaded.fleet, str(error)), *_unapplied(made, listener)]
        raise _in_a_swap(DeployError("\n".join([str(error), *causes])), stage, engine) from None
    finally:
        if swap:
            permit_file.unlink(missing_ok=True)  # The next preview is not of an adding stage.


def _at_once(steps: Sequence[Step]) -> int:
    """How many steps the engine may run together: its own four to a core, and one for each pool.

    A pool's step lasts until its nodes come, so pools with no stock would hold up all the rest.
    """
    parents = parents_of(step.resource for step in steps)
    pools = sum(
        any(one.sort.role == "pool" for one in kinds.recorded(step.resource, parents))
        for step in steps
        if step.op != "same"
    )
    return 4 * (os.cpu_count() or 1) + pools


def _in_a_swap(error: Exception, stage: Stage, engine: Engine) -> Exception:
    """Add the ways out of a swap. A HyperPod cluster with cuts of its own has given them."""
    if not (stage.swap and isinstance(error, DeployError)) or isinstance(error, StalePlan):
        return error
    advised = any(one.advises for one in engine.heard().values())
    return error if advised else swapping.stopped(str(error), stage.swap)


def _prepare_stage(engine: Engine, made: Draft, targets: Sequence[str]) -> None:
    goals = swapping.goals_of(made.binding)
    rewrite(engine, made, without_old_dependencies(made.state.records, goals, set(targets)))


def rewrite(engine: Engine, made: Draft, records: list[Json]) -> bool:
    """Edit the state for a plan's sake, unless the plan is stale. Says whether it had to."""
    if edited := records != made.state.records:
        recheck(engine, made)
        recovery.save(engine, made.state, records)
    return edited


def cancel_waits(engine: Engine, fleet: FleetSpec, waiting: Sequence[Holding]) -> None:
    """What is retained only leaves the stack, and so keeps its place in the queue."""
    for holding in (one for one in waiting if not one.retained):
        kinds.of(holding).cancel(clouds_of(fleet), holding)
        engine.emit(Event("info", f"{holding.name} no longer waits for stock."))


def _causes(left: Callable[[], State], fleet: FleetSpec, report: str) -> list[str]:
    """The cloud's own word on each pool and add-on that failed. A provider may only time out."""
    lines = []
    with suppress(CommandError, CloudError):
        state = left()
        failed = {record["urn"] for record in state.records if record.get("initErrors")}
        held = [(resource, one) for resource, one in state.held if resource.urn in failed]
        live = read_all(clouds_of(fleet), (one for _, one in held))
        for resource, one in held:
            if not (seen := live.get(one.key)):
                continue
            label = one.name if one.sort.role == "pool" else name_of(resource.urn)
            cause = f": {seen.message}" if seen.message and seen.message not in report else "."
            if seen.waiting:
                lines.append(
                    f"{label} is waiting for stock{cause} It keeps its place in the queue."
                )
            elif seen.failed:
                lines.append(f"{label} is {seen.status}{cause} The next `up` replaces it.")
            if seen.sold_out:
                lines += kinds.of(one).elsewhere(clouds_of(fleet), one)
    return lines


def _unapplied(made: Draft, listener: Listener) -> list[str]:
    """The edits of the file that a failed update has, or may have, left out."""
    done = {step.urn for step in listener.results}
    names = [edit.text for edit in unfinished(made.plan.edits, made.steps, done)]
    return (
        [f"These edits are not applied yet, or not in full: {'; '.join(names)}."] if names else []
    )
