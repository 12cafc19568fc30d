"""From a fleet file to its Pulumi project and stack."""

import json
import os
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from importlib.resources import files
from pathlib import Path
from typing import Any

from pulumi import automation

from accelfleet.deploy.engine.events import Event, OnEvent
from accelfleet.deploy.engine.messages import NO_ENGINE
from accelfleet.deploy.engine.shared_state import SharedState, backend_of
from accelfleet.deploy.errors import BadRequest, DeployError, NoStack
from accelfleet.dynamic_providers import project

PROJECT = "accelfleet"
SETTING = "accelfleet:fleet"
_PROGRAM = {"Pulumi.yaml": "project.yaml", "__main__.py": "program.txt"}
_NO_BACKEND = """\
# To share state, name a backend here, or run `pulumi login`:
# backend:
#   url: s3://my-pulumi-state
"""


class NoSuchStack(NoStack):
    def __init__(self, name: str, others: Sequence[str]) -> None:
        known = ", ".join(others)
        advice = f"Choose one of {known} with --stack." if known else "`accelfleet up` makes it."
        super().__init__(f"There is no stack named {name}. {advice}")
        self.name, self.others = name, others


def program_files(backend: str | None = None) -> dict[str, str]:
    """The least that the engine needs, by file name."""
    folder = files("accelfleet.deploy") / "templates"
    texts = {name: (folder / source).read_text("utf-8") for name, source in _PROGRAM.items()}
    texts["Pulumi.yaml"] += f"backend:\n  url: {json.dumps(backend)}\n" if backend else _NO_BACKEND
    return texts


def write_program(folder: Path) -> Path:
    """A project for a fleet file that is outside any."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in program_files().items():
            # Another run may be reading it.
            if not (file := folder / name).exists() or file.read_text("utf-8") != text:
                file.write_text(text, "utf-8")
    except OSError as error:
        raise BadRequest(f"Cannot write {error.filename}: {error.strerror}.") from None
    return folder


def own_project(fleet: Path) -> Path | None:
    """The user's project, with their backend and program: above the file, or above the shell."""
    with _readable():
        for start in (fleet.resolve().parent, Path.cwd()):
            for folder in project.enclosing(start):
                if project.settings(folder).get("name") == PROJECT:
                    return folder
    return None


def program_of(folder: Path) -> Path:
    """The folder whose `__main__.py` the engine runs."""
    with _readable():
        return folder / str(project.settings(folder).get("main", ""))


def configured_fleet(folder: Path, stack: str) -> Any:
    """A stack's `accelfleet:fleet`, read without the engine and its passphrase."""
    config = stack_settings(folder, stack).get("config")
    return config.get(SETTING) if isinstance(config, dict) else None


def stack_settings(folder: Path, stack: str) -> dict[str, Any]:
    with _readable():
        file = project.stack_files(folder).get(stack.rpartition("/")[2])
        return project.read(file) if file else {}


@contextmanager
def _readable() -> Iterator[None]:
    try:
        yield
    except project.Unreadable as error:
        raise BadRequest(str(error)) from None


def engine_root() -> str | None:
    """Where the engine is installed.

    None for an engine on PATH. Else the environment of this Python, if it has one.
    """
    if shutil.which("pulumi"):
        return None
    if shutil.which("pulumi", path=Path(sys.executable).parent):
        return str(Path(sys.executable).parent.parent)
    raise DeployError(NO_ENGINE)


def workspace(folder: Path, env: Mapping[str, str]) -> automation.LocalWorkspace:
    if not folder.is_dir():
        raise BadRequest(f"{folder} is not a folder. Name the one that holds Pulumi.yaml.")
    python = {"PULUMI_PYTHON_CMD": os.environ.get("PULUMI_PYTHON_CMD", sys.executable)}
    return automation.LocalWorkspace(
        work_dir=str(folder.absolute()),
        env_vars=python | dict(env),
        pulumi_command=automation.PulumiCommand(root=engine_root()),
    )


def select(
    space: automation.LocalWorkspace, name: str, create: bool, of: Path | None, on_event: OnEvent
) -> automation.Stack:
    """Select a stack, or create it.

    `of` is the fleet file, where the name is only its default stack's.
    """
    if shared := _shared(space, name):
        shared.prepare(on_event)
    with suppress(automation.StackNotFoundError):
        stack = automation.Stack.select(name, space)
        if shared:
            shared.selected(on_event)
        return stack
    others = space.list_stacks()
    known, folder = ", ".join(other.name for other in others), Path(space.work_dir)
    if not create:
        raise NoSuchStack(name, [other.name for other in others])
    for other in others if of else ():
        setting = configured_fleet(folder, other.name)
        file = program_of(folder) / setting if isinstance(setting, str) else None
        if of and file and other.resource_count != 0 and file.resolve() == of.resolve():
            raise BadRequest(
                f"Stack {other.name} was deployed from this file, and the fleet is now called "
                f"{name}. A new stack would buy everything a second time. Put the name back, or "
                f"say which you mean: --stack {other.name} or --stack {name}."
            )
    if known:  # A slip in --stack would build everything twice.
        on_event(
            Event(
                "warning",
                f"stack {name} is new, beside {known}. If you meant an existing stack, check "
                "--stack.",
            )
        )
    return shared.create(on_event) if shared else automation.Stack.create(name, space)


def _shared(space: automation.LocalWorkspace, stack: str) -> SharedState | None:
    folder = Path(space.work_dir)
    with _readable():
        url = backend_of(project.settings(folder), space)
    return SharedState(space, url, stack, stack_settings(folder, stack)) if url else None


def name_the_fleet(stack: automation.Stack, path: Path) -> bool:
    """Record the file, so that plain `pulumi` finds it. Says whether the setting had to change."""
    folder = Path(stack.workspace.work_dir)
    # A project that runs another folder's program has no fixed place beside the file.
    beside = program_of(folder).resolve() == folder.resolve()
    setting = os.path.relpath(path, folder) if beside else str(path)
    if changed := configured_fleet(folder, stack.name) != setting:
        stack.set_config(SETTING, automation.ConfigValue(setting))
    return bool(changed)
