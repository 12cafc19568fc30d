"""One fleet's steps, from `doctor` to the search for leftovers."""

import json
import os
import secrets
import shutil
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from accelfleet.config.data import Json
from accelfleet.deploy import Destroyed, FleetStack, LossRefused, diagnose
from accelfleet.deploy.engine.events import Event
from accelfleet.deploy.engine.project import write_program
from live import fleets, jobs
from live.jobs import Failed

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_SHELLS = {"hyperpod-slurm": jobs.on_slurm, "tpu": jobs.on_tpu}
_TOOLS = {"hyperpod-slurm": ("aws", "session-manager-plugin"), "tpu": ("gcloud", "ssh")}


@dataclass
class Trial:
    kind: str
    folder: Path
    """A project and a backend of its own. It exists for as long as the stack may hold something."""
    sized: Callable[[int], Json]
    sandbox: bool
    steps: list[Json] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def file(self) -> Path:
        return self.folder / "fleet.yaml"

    @property
    def passed(self) -> bool:
        return all(step["result"] != "failed" for step in self.steps)

    def run(self) -> None:
        """Stop at the first failure, and destroy whatever happens. Only Ctrl-C is raised."""
        steps: dict[str, Callable[[], str | None]] = {
            "doctor": self._doctor,
            "up": self._up,
            "second plan": self._second_plan,
            "job": self._job,
            "grow": self._grow,
            "refused loss": self._refused_loss,
            "shrink": self._shrink,
        }
        self._prepare()
        try:
            with ExitStack() as self._held:
                all(self._step(name, work) for name, work in steps.items())
        finally:
            if len(self.steps) > 1:
                self.clear_up()
            else:
                shutil.rmtree(self.folder)

    def clear_up(self) -> None:
        left: list[Destroyed] = []

        def destroy() -> None:
            with self._opened() as stack:
                left.append(stack.destroy())

        with _undisturbed():
            with suppress(ChildProcessError):  # An interrupted engine still holds the stack.
                while True:
                    os.wait()
            if self._step("destroy", destroy) and self._step("leftovers", lambda: _listed(*left)):
                shutil.rmtree(self.folder)

    def _step(self, name: str, work: Callable[[], str | None]) -> bool:
        record: Json = {"step": name, "result": "failed", "note": "Interrupted."}
        start = time.monotonic()
        self.steps.append(record)
        try:
            record |= {"note": work() or "", "result": "passed"}
        except _Skipped as why:
            record |= {"note": str(why), "result": "skipped"}
        except Exception as error:  # Whatever it is, the fleet must still be destroyed.
            record["note"] = str(error) or repr(error)
        finally:
            record["seconds"] = round(time.monotonic() - start)
            line = f"{self.kind}: {name} {record['result']}. {record['note']}"
            with suppress(OSError):  # The terminal may have been closed.
                print(line.strip(), flush=True)
        return bool(record["result"] != "failed")

    def _prepare(self) -> None:
        (write_program(self.folder) / "state").mkdir(exist_ok=True)
        (self.folder / "passphrase").write_text(secrets.token_urlsafe())
        self._resize(1)

    @property
    def _env(self) -> dict[str, str]:
        return {
            "PULUMI_BACKEND_URL": (self.folder / "state").as_uri(),
            "PULUMI_CONFIG_PASSPHRASE": (self.folder / "passphrase").read_text(),
        }

    def _opened(self) -> AbstractContextManager[FleetStack]:
        def heard(event: Event) -> None:
            if event.kind == "warning" and event.text not in self.warnings:
                self.warnings.append(event.text)

        return FleetStack.open(self.file, create=True, on_event=heard, env=self._env)

    def _resize(self, size: int) -> None:
        self.file.write_text(json.dumps(self.sized(size), indent=2))

    def _doctor(self) -> None:
        checks = diagnose(self.file, env=self._env).checks
        faults = [f"{c.name}: {c.detail} {c.fix}" for c in checks if c.status == "missing"]
        tools = () if self.sandbox else _TOOLS.get(self.kind, ())
        faults += [f"The job needs `{tool}` on PATH." for tool in tools if not shutil.which(tool)]
        if faults:
            raise Failed(" ".join(faults))

    def _ready(self, count: int) -> set[str | None]:
        """The ids of the accelerator nodes, once that many are healthy."""
        found: set[str | None] = set()

        def look() -> bool:
            nodes = self._stack.nodes(None if self.kind == "tpu" else fleets.POOL)
            found.clear()
            found.update(node.id for node in nodes)
            return len(nodes) == count and all(node.healthy for node in nodes)

        jobs.until(f"{count} healthy node(s)", look)
        return found

    def _up(self) -> None:
        self._stack = self._held.enter_context(self._opened())
        self._stack.apply(self._stack.plan())
        self._nodes = self._ready(1)

    def _second_plan(self) -> None:
        if changes := self._stack.plan(refresh=True).changes:
            raise Failed("It has " + "; ".join(f"{c.op} {c.name} {c.keys}" for c in changes))

    def _job(self) -> None:
        if self.kind not in _SHELLS:
            return jobs.on_kubernetes(self._stack, self.file)
        command = _SHELLS[self.kind](self._stack, self.file)
        if self.sandbox:
            raise _Skipped(f"The sandbox has no shell on a node for `{command[0]}` to open.")
        return jobs.in_a_shell(command)

    def _grow(self) -> None:
        self._resize(2)
        self._stack.apply(self._stack.plan())
        first, self._nodes = self._nodes, self._ready(2)
        if not first <= self._nodes:
            raise Failed("The first node was replaced.")

    def _refused_loss(self) -> None:
        self._resize(1)
        self._plan = self._stack.plan()
        try:
            self._stack.apply(self._plan)
        except LossRefused:
            if self._ready(2) == self._nodes:
                return
        raise Failed("A node was given up without consent.")

    def _shrink(self) -> None:
        self._stack.apply(self._plan, [fleets.shrunk(self.kind)])
        if not self._ready(1) <= self._nodes:
            raise Failed("The node that stayed was replaced.")


class _Skipped(Exception):
    pass


def _listed(left: Destroyed) -> str:
    """What stays by design, such as a log group. Anything else fails, as does a failed search."""
    if wrong := [*left.notes, *(one.sentence for one in left.strays if one.needs_attention)]:
        raise Failed(" ".join(wrong))
    return " ".join(one.sentence for one in left.strays)


@contextmanager
def _undisturbed() -> Iterator[None]:
    """Ignore Ctrl-C, here and in the programs that are started."""
    before = {number: signal.signal(number, signal.SIG_IGN) for number in SIGNALS}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
