"""A run's steps, grouped by the cluster, pool or TPU request that each belongs to."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from accelfleet import kinds
from accelfleet.kinds import names
from accelfleet.kinds.common import LEDGER_TYPE
from accelfleet.kinds.holding import Holding, Resource
from accelfleet.plan.steps import Step, parents_of

OTHER = "other resources"
"""The name of what belongs to no cluster or request, such as a program's own resources."""


@dataclass(frozen=True)
class Task:
    """What one run of the engine does to a cluster, a pool or a TPU request."""

    name: str
    """Today's name, as a loss has it."""
    op: str
    """`create`, `update`, `replace`, `delete` or `retain`."""
    steps: Mapping[str, int]
    """How many steps each resource takes, by its URN. A replacement takes two."""
    in_cluster: bool = False
    """It is a pool that its cluster's step asks for, and whose nodes come after that step."""
    awaited: bool = False
    """It is the cluster of such a pool. The program waits for it once its step has ended."""


def tasks_of(steps: Sequence[Step], reaches: Callable[[str], bool] = lambda _: True) -> list[Task]:
    """The tasks of a whole plan's steps, of which the run takes those that it `reaches`."""
    parents = parents_of(step.resource for step in steps)
    homes = _homes((one for step in steps for one in (step.old, step.new) if one), parents)
    grouped: dict[str, list[Step]] = defaultdict(list)
    for step in steps:
        one = step.resource
        if one.custom and one.type != LEDGER_TYPE and not one.type.startswith("pulumi:providers:"):
            grouped[_name(one, homes, parents)].append(step)
    tasks = []
    for name, own in grouped.items():
        if taken := [step for step in own if step.op != "same" and reaches(step.resource.urn)]:
            inner = [task for step in taken for task in _inner_pools(step, parents)]
            awaited = bool(inner) and any(step.new for step in own)
            tasks += [
                Task(name, _op(own, taken, parents), _counted(taken), awaited=awaited),
                *inner,
            ]
    return sorted(tasks, key=lambda task: (task.name == OTHER, task.name.split("/")))


def _counted(steps: Iterable[Step]) -> dict[str, int]:
    return {step.resource.urn: 2 if step.op == "replace" else 1 for step in steps}


def _homes(resources: Iterable[Resource], parents: Mapping[str, str]) -> dict[str | None, str]:
    """The name of each pool and request, by the URN that all its resources lie beneath."""
    homes = {}
    for resource in resources:
        unit = kinds.unit_of(resource.urn, parents)
        for held in kinds.recorded(resource, parents):
            if held.sort.role == "request":
                homes[unit] = held.name
            elif held.sort.role == "pool" and not held.sort.in_cluster:
                homes[resource.urn if resource.parent == unit else resource.parent] = held.name
    return homes


def _name(resource: Resource, homes: Mapping[str | None, str], parents: Mapping[str, str]) -> str:
    urn = resource.urn
    while urn and urn not in homes:
        urn = parents.get(urn, "")
    if urn:
        return homes[urn]
    owner = kinds.owner_of(resource.urn, parents)
    return names.translated(owner, resource.names) if owner else OTHER


def _op(own: Sequence[Step], taken: Sequence[Step], parents: Mapping[str, str]) -> str:
    """What happens to the whole, given all its steps and those that this run takes."""
    wholes = [
        step
        for step in taken
        for held in kinds.recorded(step.resource, parents)
        if held.sort.role in ("cluster", "pool", "request")
    ]
    if not any(step.old for step in own):
        return "create"
    if not any(step.new for step in own):
        return "retain" if any(step.resource.retained for step in wholes) else "delete"
    return "replace" if any(step.op == "replace" for step in wholes) else "update"


def _inner_pools(step: Step, parents: Mapping[str, str]) -> Iterable[Task]:
    """The pools that a cluster's own step changes."""

    def pools(side: Resource | None) -> dict[str, Holding]:
        held = kinds.recorded(side, parents) if side else ()
        return {one.name: replace(one, place={}) for one in held if one.sort.in_cluster}

    old, new = pools(step.old), pools(step.new)
    for name in {*old, *new}:
        if name not in new:
            op = "retain" if step.resource.retained and not step.new else "delete"
        else:
            op = step.op if name in old else "create"
        if op != "update" or old[name] != new[name]:
            yield Task(name, op, _counted([step]), in_cluster=True)
