"""What a running operation reports, made from the engine's own events."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from pulumi.automation import CommandError, DiagnosticEvent, EngineEvent, StepEventMetadata

from accelfleet.config.hidden import Veil
from accelfleet.deploy.engine import messages
from accelfleet.kinds.common import name_of
from accelfleet.plan.work import Task

_VERBS = {
    "create": ("creating", "created"),
    "create-replacement": ("creating", "replaced"),
    "update": ("updating", "updated"),
    "delete": ("deleting", "deleted"),
    "delete-replaced": ("deleting", "deleted"),
}
_COLOUR = re.compile(r"<\{%.*?%\}>|\x1b\[[0-9;]*m")


@dataclass(frozen=True)
class Event:
    """`phase` starts a run of the engine. `begun`, `ended` and `failed` follow one resource's step,
    and `waiting` says how it is getting on. `info` and `warning` are lines for the user."""

    kind: Literal["phase", "begun", "ended", "failed", "waiting", "info", "warning"]
    text: str
    urn: str | None = None
    type: str | None = None
    tasks: Sequence[Task] = field(default=(), repr=False, compare=False)
    """Of a `phase` that changes resources: its steps, by cluster, pool and TPU request."""


OnEvent = Callable[[Event], object]


def veiled(on_event: OnEvent | None, veil: Veil) -> OnEvent:
    """Pass events on, less hidden text. A provider or a cloud may repeat what it was sent."""
    return lambda event: on_event and on_event(replace(event, text=veil.over(event.text)))


class Listener:
    """Takes one run's events. Keeps the steps and errors, and passes the rest on."""

    def __init__(
        self, on_event: OnEvent, narrate: bool, on_start: Callable[[], None] = lambda: None
    ) -> None:
        """`on_start` is called once the engine has the stack's lock."""
        self.steps: list[StepEventMetadata] = []
        self.results: list[StepEventMetadata] = []
        self.errors: list[str] = []
        self._emit, self._narrate, self._on_start = on_event, narrate, on_start

    def __call__(self, event: EngineEvent) -> None:
        if event.prelude_event:
            self._on_start()
        elif event.resource_pre_event:
            self.steps.append(event.resource_pre_event.metadata)
            self._step("begun", self.steps[-1])
        elif event.res_outputs_event:
            self.results.append(event.res_outputs_event.metadata)
            self._step("ended", self.results[-1])
        elif event.res_op_failed_event:
            self._step("failed", event.res_op_failed_event.metadata)
        elif event.diagnostic_event:
            self._note(event.diagnostic_event)

    def _step(self, kind: Literal["begun", "ended", "failed"], step: StepEventMetadata) -> None:
        state = step.new or step.old
        if self._narrate and step.op.value in _VERBS and state and state.custom:
            verb = _VERBS[step.op.value][kind == "ended"]
            if verb == "deleted" and step.old and step.old.retain_on_delete:
                verb = "retained"
            self._emit(Event(kind, verb, step.urn, step.type))

    def _note(self, note: DiagnosticEvent) -> None:
        text = messages.plainly(_COLOUR.sub("", note.message))
        urn = note.urn if note.urn and "pulumi:pulumi:Stack::" not in note.urn else None
        name = name_of(urn) if urn else ""
        line = f"{name}: {text}" if name not in text else text
        if not text or note.severity == "debug":
            return
        if note.severity == "error":
            self.errors.append(line)
        elif note.severity == "warning":
            self._emit(Event("warning", " ".join(line.split()), urn))
        elif urn and note.ephemeral:
            self._emit(Event("waiting", text, urn))
        else:
            self._emit(Event("info", line, urn))

    def report(self, error: CommandError) -> str:
        """The causes alone, without the engine's closing remarks."""
        causes = [
            line for line in dict.fromkeys(self.errors) if not messages.CLOSING_REMARK.search(line)
        ]
        return "\n".join(causes or self.errors) or messages.stderr_of(error)
