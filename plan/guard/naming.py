"""Give a stack's resources and steps today's names, from the file and from the stack's record."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from accelfleet.config.fleet import FleetSpec
from accelfleet.kinds import names
from accelfleet.kinds.holding import Resource
from accelfleet.plan.guard import migrate
from accelfleet.plan.steps import Step


def known(resources: Iterable[Resource], fleet: FleetSpec | None) -> names.Names:
    todays = names.todays_names(fleet.as_written) if fleet else {}
    return names.with_last(migrate.finished(resources).names, todays)


def named(resources: Sequence[Resource], fleet: FleetSpec | None) -> list[Resource]:
    """Resources whose holdings go by today's names."""
    today = known(resources, fleet)
    return [replace(one, names=today) for one in resources] if today else list(resources)


def named_steps(steps: Sequence[Step], fleet: FleetSpec | None) -> Sequence[Step]:
    """Steps whose holdings go by today's names."""
    today = known((step.old for step in steps if step.old), fleet)
    if not today or all(step.resource.names for step in steps):
        return steps

    def side(one: Resource | None) -> Resource | None:
        return one and replace(one, names=today)

    return [replace(step, old=side(step.old), new=side(step.new)) for step in steps]
