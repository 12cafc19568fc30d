"""`up`, from a confirmed plan to its outputs. It applies what the plan showed, or stops."""

from functools import partial

from accelfleet.config.outputs import FleetOutputs
from accelfleet.deploy import obstacles, recovery, shrinking, swapping, update
from accelfleet.deploy.backups import told_of_backups
from accelfleet.deploy.draft import Draft, clouds_of, recheck, redraft
from accelfleet.deploy.engine import project
from accelfleet.deploy.engine.events import Listener
from accelfleet.deploy.engine.run import Engine
from accelfleet.deploy.engine.state import State
from accelfleet.deploy.falling_back import Descent, GivenBack
from accelfleet.plan import drift
from accelfleet.plan.order import STAGES, Stage
from accelfleet.plan.stages import sparing_doomed_objects


def up(engine: Engine, made: Draft) -> FleetOutputs:
    """Apply a draft. Every write to a cloud is a step of its plan, or one of the steps named here.

    `recheck` and `redraft` raise StalePlan if there would be more to do than was shown.
    """
    fleet = made.loaded.fleet
    going = {step.resource.urn for step in made.steps if step.op in ("delete", "replace")}
    obstacles.require_none(made.state, going, clouds_of(fleet), engine.emit)
    ending = [held for resource, held in made.state.held if resource.urn in going]
    # These edit the stack's state and settings, and no cloud.
    for prepare in (_recover, _read_drift_and_name_the_file, _spare_doomed_objects):
        if prepare(engine, made):
            made = redraft(engine, made)

    descent = Descent(engine)
    with told_of_backups(engine, fleet, ending):
        while True:
            try:
                _run_stages(descent, made)
            except GivenBack:
                made = descent.move_on()
            else:
                descent.finish("All else is applied. The next `up` tries again from the top.")
                return engine.outputs(secrets=True)


def _run_stages(descent: Descent, made: Draft) -> None:
    """Raises GivenBack if a pool with fallbacks finds no stock, once `descent` has deleted it."""
    engine, fleet = descent.engine, made.loaded.fleet
    for stage_of in STAGES:
        if not (stage := stage_of(made.steps, made.swap)):
            continue
        with descent.stage(made) as watch_for_stock:
            if stage.updates:
                # The program waits for these, with the stack locked and nothing registered yet.
                once_locked = (
                    partial(recheck, engine, made),
                    partial(_give_up_nodes, engine, made, stage),
                    partial(_give_up_places_in_queues, engine, made, stage),
                    watch_for_stock,
                )
                update.run(engine, made, stage, once_locked, descent.left)
        if stage.swap:
            swapping.await_service(stage.swap, State.of(engine.stack, fleet), fleet, engine.emit)
        if stage.is_last:
            break
        if stage.updates:
            made = redraft(engine, made, after=stage)


def _recover(engine: Engine, made: Draft) -> bool:
    """Record in the state what a killed run made."""
    return recovery.is_needed(made.state) and recovery.recover(engine, clouds_of(made.loaded.fleet))


def _read_drift_and_name_the_file(engine: Engine, made: Draft) -> bool:
    """Set the stack's file, and have the engine read the pools that the plan mends.

    Newer engines give dynamic providers the stack's settings, which are thus part of a plan.
    """
    named = project.name_the_fleet(engine.stack, made.loaded.path) and engine.at_least(3, 139)
    if targets := drift.to_read(made.state.resources, made.drifts):
        recheck(engine, made)
        refresh = partial(engine.stack.refresh, target=targets, show_secrets=False)
        engine.run("Reading the cloud", refresh, Listener(engine.emit, narrate=False))
    return named or bool(targets)


def _spare_doomed_objects(engine: Engine, made: Draft) -> bool:
    """Let Kubernetes objects go with a cluster that is replaced."""
    return update.rewrite(engine, made, sparing_doomed_objects(made.state.records, made.steps))


def _give_up_nodes(engine: Engine, made: Draft, stage: Stage) -> None:
    """Drain and remove the nodes that a shrink chose. A stage that adds gives up none."""
    if not stage.swap:
        shrinking.give_up(engine, made, stage.targets)


def _give_up_places_in_queues(engine: Engine, made: Draft, stage: Stage) -> None:
    """End the wait for stock of each pool that is deleted or replaced."""
    chosen = [held for held in made.waiting if stage.reaches(held.urn)]
    update.cancel_waits(engine, made.loaded.fleet, chosen)
