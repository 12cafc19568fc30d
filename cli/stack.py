"""Open a fleet's stack for a command, real or rehearsed, and turn its errors into exit statuses."""

import shlex
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from accelfleet.cli.console import Failure, Status, err
from accelfleet.cli.sandbox import enter
from accelfleet.config.file.loader import Loaded, load

if TYPE_CHECKING:
    from accelfleet.cli.progress import Progress
    from accelfleet.deploy import FleetStack


@dataclass(frozen=True)
class Opened:
    stack: "FleetStack"
    progress: "Progress"
    arguments: str
    """What names this fleet and stack on a command line, for advice."""
    sandbox: bool


@contextmanager
def opened(
    path: Path,
    stack: str | None,
    sandbox: bool,
    *,
    deploys: bool = False,
    command: str = "up",
    searches: bool = False,
) -> Iterator[Opened]:
    """Check the file before anything else. Only a command that `deploys` needs its scripts.

    One that `searches` asks the clouds for the fleet's objects if it finds no stack.
    """
    loaded = load(path, scripts=deploys)
    from accelfleet.cli.progress import Progress
    from accelfleet.deploy import FleetStack
    from accelfleet.deploy.engine.project import NoSuchStack, engine_root
    from accelfleet.deploy.status.strays import without_stack

    progress = Progress()
    words = [str(path), *["--stack", stack or ""] * bool(stack), *["--sandbox"] * sandbox]
    with exit_statuses(command), ExitStack() as cleanup:
        engine_root()
        twin = _enter_sandbox(cleanup, loaded) if sandbox else None
        opening = FleetStack.open(
            loaded, stack, create=deploys, on_event=progress, project_dir=twin
        )
        try:
            found = cleanup.enter_context(opening)
        except NoSuchStack as missing:
            raise (without_stack(loaded.fleet, missing) if searches else missing) from None
        yield Opened(found, progress, shlex.join(words), sandbox)


@contextmanager
def exit_statuses(command: str = "up") -> Iterator[None]:
    """Turn the library's errors into the command line's."""
    from accelfleet.deploy.errors import BadRequest, DeployError, LossRefused, OverBudget

    try:
        yield
    except LossRefused as refusal:
        flags = " ".join(f"--allow-loss {name}" for name in refusal.names)
        way = f"If you mean it, run `{command}` with {flags}"
        raise Failure(f"{refusal} {way}", Status.LOSS) from None
    except OverBudget as refusal:
        raise Failure(str(refusal), Status.OVER_BUDGET) from None
    except DeployError as error:
        status = Status.BAD_INPUT if isinstance(error, BadRequest) else Status.FAILED
        raise Failure(str(error), status) from error


def _enter_sandbox(cleanup: ExitStack, loaded: Loaded) -> Path:
    """Point this process at the local cloud. Return the twin of the project, to run it in."""
    from accelfleet.deploy.engine.project import own_project, write_program

    project, directory = own_project(loaded.path), enter(cleanup, loaded.fleet)
    from accelfleet.sandbox.projects import twin

    err.print("Rehearsing in the sandbox: nothing here reaches a cloud.", style="dim")
    return twin(directory, project or write_program(directory / "program"))
