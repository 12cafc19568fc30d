"""The engine's steps and state records, reduced to what a plan needs."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from accelfleet.config.data import revealed
from accelfleet.kinds.holding import Resource

if TYPE_CHECKING:
    from pulumi.automation import StepEventMetadata, StepEventStateMetadata

OPERATIONS = ("create", "update", "replace", "delete", "same")
STACK = "pulumi:pulumi:Stack"


@dataclass(frozen=True)
class Step:
    op: str
    """One of OPERATIONS."""
    old: Resource | None
    new: Resource | None
    keys: tuple[str, ...] = ()
    """The inputs that differ; in a replacement, those that force it."""
    paths: tuple[str, ...] | None = None
    """The same down to the leaves, where the provider tells."""
    imported: bool = False
    """The object is in its cloud already, and the step begins by recording it."""

    @property
    def resource(self) -> Resource:
        resource = self.new or self.old
        assert resource
        return resource


def from_events(events: Iterable[StepEventMetadata]) -> list[Step]:
    """One step for each resource: a replacement's own create and delete are left out.

    An import counts as a create, unless the engine goes on to change what it has imported.
    """
    events = list(events)
    replaced = {event.urn for event in events if event.op.value == "replace"}
    imported = {event.urn for event in events if event.op.value == "import"}
    followed = {event.urn for event in events if event.op.value in ("same", "update", "replace")}
    steps = []
    for event in events:
        op = event.op.value
        # The old half of an earlier replacement, whose deletion is still owed.
        if op == "delete-replaced" and event.urn not in replaced:
            op = "delete"
        if event.urn in imported and op == ("same" if event.urn in followed else "import"):
            steps.append(Step("create", None, _resource(event.new), imported=True))
        elif op in OPERATIONS:
            keys = tuple(event.keys or event.diffs or ())
            paths = tuple(map(_dotted, event.detailed_diff or ())) or None
            new = None if op == "delete" else _resource(event.new)
            steps.append(Step(op, _resource(event.old), new, keys, paths, event.urn in imported))
    return steps


def _dotted(path: str) -> str:
    """A path in dotted form. `a["b.c"][0].d` is `a.b.c`, since a list is compared whole."""
    return re.sub(r'\["(.*?)"\]', r".\1", re.split(r"\[\d+\]", path)[0]).lstrip(".")


def resources_of(state: Iterable[Mapping[str, Any]]) -> list[Resource]:
    """The records of a stack export, less those that the stack has only read."""
    return [
        Resource(
            record["urn"],
            record["type"],
            record.get("parent", ""),
            revealed(record.get("inputs") or {}),
            revealed(record.get("outputs") or {}),
            record.get("retainOnDelete", False),
            record.get("id", ""),
            record.get("custom", False),
            protected=record.get("protect", False),
        )
        for record in state
        if not record.get("external")
    ]


def root_of(resources: Iterable[Resource]) -> Resource:
    return next((one for one in resources if one.type == STACK), Resource("", STACK))


def parents_of(resources: Iterable[Resource]) -> dict[str, str]:
    return {resource.urn: resource.parent for resource in resources}


def _resource(state: StepEventStateMetadata | None) -> Resource | None:
    if state is None:
        return None
    return Resource(
        state.urn,
        state.type,
        state.parent,
        revealed(dict(state.inputs or {})),
        revealed(dict(state.outputs or {})),
        bool(state.retain_on_delete),
        state.id,
        bool(state.custom),
    )


def short_type(token: str) -> str:
    """A type as people read it. `aws:eks/nodeGroup:NodeGroup` is `aws:eks:NodeGroup`."""
    package, _, name = token.removeprefix("pulumi-python:dynamic/").partition(":")
    return f"{package}:{re.sub('/[^:]*', '', name)}"
