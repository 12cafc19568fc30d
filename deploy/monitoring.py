"""Read a stack for Prometheus, with the readers of `status` and `queue`."""

from dataclasses import replace

from accelfleet.clouds import threads
from accelfleet.config import choices
from accelfleet.config.fleet import FleetSpec
from accelfleet.deploy import midway
from accelfleet.deploy.draft import clouds_of
from accelfleet.deploy.engine.run import Engine
from accelfleet.deploy.engine.state import State
from accelfleet.deploy.status import survey
from accelfleet.jobs.queues.usage import Queues
from accelfleet.plan import fallbacks
from accelfleet.plan.metrics import Metrics, metrics_of


def metrics(engine: Engine, fleet: FleetSpec) -> Metrics:
    """Read the state once, and then the clouds and the queues. It takes no lock."""
    state, now = State.of(engine.stack, fleet), choices.now()
    standing = fallbacks.remembered(fleet, state.resources, now)
    state = midway.with_owed(clouds_of(standing), replace(state, fleet=standing))
    clusters = midway.clusters_of(standing, state)
    with threads.readers() as beside:
        queues = beside.submit(lambda: clusters.queue() if clusters.sites else Queues())
        found = survey.inspection(engine, standing, state, metered=True)
    return metrics_of(standing, found, queues.result(), now)
