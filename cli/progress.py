"""Show a stack's events by cluster and pool: live on a terminal, and in plain lines elsewhere."""

import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace

from rich.console import Group
from rich.live import Live
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from accelfleet.cli.console import Failure, err, warn
from accelfleet.cli.interrupts import interruptible
from accelfleet.config.file.errors import printable
from accelfleet.deploy import DeployError, Event
from accelfleet.kinds.common import name_of
from accelfleet.plan.steps import short_type
from accelfleet.plan.work import Task

_STOPPED = "Stopped. The work so far is saved. Run the command again to continue."
_VERBS = {
    "create": ("creating", "created"),
    "update": ("updating", "updated"),
    "replace": ("replacing", "replaced"),
    "delete": ("deleting", "deleted"),
    "retain": ("leaving the stack", "retained"),
}
_BAR = 12
_QUIET = 60
"""After this many seconds without a line about a task, a log says how far it has got."""


@dataclass
class _Row:
    """How far one task has got."""

    task: Task
    since: float | None = None
    told: float = 0
    """When a log last had a line about it."""
    ended: Counter[str] = field(default_factory=Counter)
    busy: dict[str, str] = field(default_factory=dict)
    """What each unfinished resource is, or what it waits for, by URN."""
    failed: bool = False
    finished: bool = False

    @property
    def done(self) -> int:
        return sum(self.ended[urn] >= steps for urn, steps in self.task.steps.items())

    @property
    def doing(self) -> str:
        return _VERBS[self.task.op][0]

    def outcome(self, only_asked: bool) -> str:
        if only_asked and self.task.op not in ("delete", "retain"):
            return "change requested" if self.task.op == "update" else "requested"
        return _VERBS[self.task.op][1]

    @property
    def elapsed(self) -> float:
        return 0 if self.since is None else time.monotonic() - self.since


class Progress:
    def __init__(self) -> None:
        self._spinner = Spinner("dots")
        self._rows: list[_Row] = []
        self._half_made: dict[str, float | None] = {}
        """When each began, by name. None for one that failed, and so begins again."""
        self._stopped = threading.Event()
        self._warned: set[str] = set()
        self._live = False

    def __call__(self, event: Event) -> None:
        urn, text = event.urn or "", event.text
        rows = [row for row in self._rows if urn in row.task.steps]
        if event.kind == "phase":
            if self._stopped.is_set():
                raise Failure(_STOPPED)
            self._start(event)
        elif event.kind == "warning":
            if text not in self._warned:  # The program runs for the plan, and again to apply it.
                self._warned.add(text)
                warn(text)
        elif event.kind == "info":
            _say(text)
        elif event.kind == "waiting":
            self._wait(event, rows[0] if rows else None)
        elif event.kind == "failed":
            for row in rows:
                row.failed = True
                row.busy.pop(urn, None)
            home = f"{rows[0].task.name}: " if rows else ""
            _say(f"{home}failed while {text} {short_type(event.type or '')} {name_of(urn)}", "red")
        else:
            for row in rows:
                (self._begin if event.kind == "begun" else self._end)(row, event)

    def _start(self, phase: Event) -> None:
        """Begin a run. What an earlier one left half made is still being created."""
        for row in self._rows:
            if row.done == len(row.task.steps):
                self._finish(row, only_asked=True)  # That run may have failed as it waited.
            if row.since is not None and not row.finished and row.task.op == "create":
                self._half_made[row.task.name] = None if row.failed else row.since
        rows = [_Row(task) for task in phase.tasks]
        for row in rows:
            if row.task.name in self._half_made and row.task.op in ("create", "update"):
                row.task = replace(row.task, op="create")
                row.since = self._half_made.pop(row.task.name)
                row.told = time.monotonic()
        self._spinner.text, self._rows = Text(phase.text), rows

    def _begin(self, row: _Row, event: Event) -> None:
        row.busy[event.urn or ""] = short_type(event.type or "")
        if row.since is None:
            row.since = time.monotonic()
            self._log(row, row.doing)

    def _end(self, row: _Row, event: Event) -> None:
        row.busy.pop(event.urn or "", None)
        row.ended[event.urn or ""] += 1
        if row.done == len(row.task.steps) and not row.task.awaited:
            self._finish(row)
        elif time.monotonic() - row.told >= _QUIET:
            self._log(row, f"{row.done} of {len(row.task.steps)} resources done")

    def _finish(self, row: _Row, only_asked: bool = False) -> None:
        if not row.finished:
            row.finished = True
            took = f" ({_clock(row.elapsed)})" if row.elapsed >= 2 else ""
            outcome = row.outcome(only_asked or row.task.in_cluster)
            _say(f"{row.task.name}: {outcome}{took}", "dim")

    def _wait(self, event: Event, row: _Row | None) -> None:
        """No event ends a wait, so only an unfinished task shows one in its row."""
        if self._live and row and not row.finished:
            row.busy[event.urn or ""] = event.text
        else:
            name = row.task.name if row else name_of(event.urn or "")
            _say(event.text if name in event.text else f"{name}: {event.text}")

    def _log(self, row: _Row, text: str) -> None:
        row.told = time.monotonic()
        if not self._live:
            _say(f"{row.task.name}: {text}", "dim")

    def __rich__(self) -> Group:
        rows = [row for row in self._rows if not row.finished]
        most = max(err.console.height - 4, 1)
        if len(rows) > most:
            rows.sort(key=lambda row: not row.busy)
        table = Table.grid(padding=(0, 0, 0, 2), pad_edge=True, expand=True)
        for _ in range(5):
            table.add_column(no_wrap=True)
        table.add_column(ratio=1, no_wrap=True, overflow="ellipsis")
        for row in rows[:most]:
            table.add_row(*_cells(row))
        more = [Text(f"  and {len(rows) - most} more")] * (len(rows) > most)
        return Group(self._spinner, table, *more)

    @contextmanager
    def shown(self) -> Iterator[None]:
        """Run the engine inside this block."""
        with ExitStack() as cleanup:
            self._stopped = cleanup.enter_context(interruptible())
            self._live = err.console.is_terminal and not err.console.is_dumb_terminal
            cleanup.callback(setattr, self, "_live", False)
            if self._live:
                cleanup.enter_context(Live(self, console=err.console, transient=True))
            try:
                yield
            except DeployError:
                if not self._stopped.is_set():
                    raise
        if self._stopped.is_set():
            raise Failure(_STOPPED)
        # No event ends a wait, or a planned step that turns out to change nothing.
        for row in self._rows:
            if row.since is not None and not row.failed:
                self._finish(row)


def _cells(row: _Row) -> tuple[Text, ...]:
    total, started = len(row.task.steps), row.since is not None
    filled = _BAR * row.done // total
    state = "failed" if row.failed else row.doing if started else "not started"
    return (
        Text(printable(row.task.name), "bold" if started else "dim"),
        Text(state, "red" if row.failed else "" if started else "dim"),
        Text.assemble(("█" * filled, "green"), ("·" * (_BAR - filled), "dim")),
        Text(f"{row.done} of {total}", "dim"),
        Text(_clock(row.elapsed) * started),
        Text(printable(" ".join(next(reversed([*row.busy.values()]), "").split())), "dim"),
    )


def _say(text: str, style: str | None = None) -> None:
    for line in text.splitlines():
        err.print(printable(f"  {line}"), style=style)


def _clock(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes}m{rest:02}s" if minutes else f"{rest}s"
