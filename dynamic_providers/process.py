"""What a provider can learn of the Pulumi engine that started it, which tells it very little."""

import json
import os
import re
import subprocess
import tempfile
import threading
import time
import uuid
from collections.abc import Mapping
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import psutil

from accelfleet.config.data import Json
from accelfleet.dynamic_providers import project

_SERVICE = "https://api.pulumi.com"
_PLACING = ("endpoint", "storage_account", "table")
"""The parameters of a backend's URL that say where it is. The others say how one user gets in."""
_ID_FILE = "accelfleet-id"


def engine_process() -> psutil.Process | None:
    """The Pulumi engine that started this process, if one did."""
    for ancestor in psutil.Process().parents():
        with suppress(psutil.Error):
            if ancestor.name().removesuffix(".exe") == "pulumi":
                return ancestor
    return None


@cache
def end_with_engine() -> None:
    """Exit when the Pulumi engine that started this process dies.

    The engine's children outlive `kill -9`. One that went on would create or delete things
    behind the back of the next deployment.
    """

    def watch(engine: psutil.Process) -> None:
        with suppress(psutil.NoSuchProcess):
            while engine.is_running() and engine.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.2)
        os._exit(1)

    if engine := engine_process():
        threading.Thread(target=watch, args=(engine,), daemon=True).start()


def run_id() -> str | None:
    """An id of this run of the engine.

    It differs between deployments. None in an inline program, which the engine did not start.
    """
    with suppress(psutil.Error):
        if engine := engine_process():
            return str(engine.pid)
    return None


def is_limited() -> bool:
    """Whether the update leaves some resources out. Only the engine's command line says so."""
    return any(word.startswith(("--target", "-t", "--exclude")) for word in command_line())


def is_destroying() -> bool:
    """Whether the engine runs `destroy`, under any of that command's names."""
    return not {"destroy", "down", "dn"}.isdisjoint(command_line())


def command_line() -> list[str]:
    with suppress(psutil.Error):
        if engine := engine_process():
            return engine.cmdline()
    return []


@cache
def engine_is_at_least(major: int, minor: int) -> bool:
    """An inline program has the engine that is on its PATH."""
    engine = engine_process()
    said = subprocess.check_output([engine.exe() if engine else "pulumi", "version"], text=True)
    return is_at_least(said, major, minor)


def is_at_least(version: str, major: int, minor: int) -> bool:
    """A build of the engine that does not know its version is a recent one."""
    found = re.match(r"v?(\d+)\.(\d+)", version)
    return not found or (int(found[1]), int(found[2])) >= (major, minor)


def folder() -> Path:
    """Where the engine runs, and so where it looks for its project."""
    with suppress(psutil.Error):
        if engine := engine_process():
            return Path(engine.cwd())
    return Path.cwd()


@cache
def ask(*words: str) -> Any:
    """What a read-only `pulumi` command prints as JSON, or None if it fails. It takes no lock."""
    engine = engine_process()
    return engine and _ask(engine, os.environ, *words)


def _ask(engine: psutil.Process, env: Mapping[str, str], *words: str) -> Any:
    # A backend on disk fails a read that meets the engine's own write, so ask up to three times.
    for _ in range(3):
        with suppress(psutil.Error, OSError, subprocess.SubprocessError, ValueError):
            done = subprocess.run(
                [engine.exe(), *words, "--non-interactive"],
                cwd=engine.cwd(),
                env={**env} | {"PULUMI_SKIP_UPDATE_CHECK": "true"},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                check=True,
                timeout=300,
            )
            return json.loads(done.stdout)
    return None


def state(stack: str) -> Json | None:
    """A stack's state, with its secrets still encrypted, or None if it cannot be read."""
    words, export = ("stack", "export", "--stack", stack), None
    with suppress(psutil.Error):
        inline = _started_for(stack)
        export = _ask_inline(inline, *words) if inline else ask(*words)
    return None if export is None else export.get("deployment") or {}


def deployment(stack: str) -> Json:
    """The same, but empty if it cannot be read."""
    return state(stack) or {}


def resources(stack: str) -> list[Json] | None:
    """The records of a stack's state, or None if that cannot be read."""
    return None if (found := state(stack)) is None else list(found.get("resources") or [])


@lru_cache(4)
def _ask_inline(engine: psutil.Process, *words: str) -> Any:
    return _ask(engine, engine.environ(), *words)


def _started_for(stack: str) -> psutil.Process | None:
    """The engine that this process started for a stack.

    An inline program is not started by its engine, but starts it.
    """
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            words = [word.rpartition("/")[2] for word in child.cmdline()]
            if "auto.inline" in words and stack.rpartition("/")[2] in words:
                return child
    return None


def stacks() -> list[str]:
    """The names of the project's stacks."""
    return [stack["name"] for stack in ask("stack", "ls", "--json") or []]


def backend(env: Mapping[str, str], start: Path) -> str:
    """Text that is the same for all who share a backend, and differs between backends."""
    url = backend_url(env, start) or _SERVICE
    if path := backend_folder(url, start):
        return f"file://{path} {_folder_id(path / '.pulumi')}"
    parts = urlsplit(url)
    placing = {key: value for key, value in parse_qsl(parts.query) if key in _PLACING}
    if parts.scheme == "azblob":
        placing.setdefault("storage_account", env.get("AZURE_STORAGE_ACCOUNT", ""))
    host = parts.netloc.rpartition("@")[2].replace("app.pulumi.com", "api.pulumi.com")
    return f"{parts.scheme}://{host}{parts.path.rstrip('/')} {sorted(placing.items())}"


def backend_folder(url: str, start: Path) -> Path | None:
    """Where a backend on disk is. None for any other."""
    if not url.startswith("file://"):
        return None
    return (start / Path(url.removeprefix("file://").partition("?")[0]).expanduser()).resolve()


def backend_url(env: Mapping[str, str], start: Path | None) -> str:
    """The backend's URL, looked for in the engine's own order: the variable, the project file,
    the last `pulumi login`.
    """
    if url := env.get("PULUMI_BACKEND_URL"):
        return url
    if start and (folder := next(project.enclosing(start), None)):
        match project.settings(folder):
            case {"backend": {"url": str(url)}} if url:
                return url
    return _last_login(env)


def _last_login(env: Mapping[str, str]) -> str:
    """The backend of the last `pulumi login`. Empty if there was none."""
    home = env.get("PULUMI_CREDENTIALS_PATH") or env.get("PULUMI_HOME") or Path.home() / ".pulumi"
    with suppress(OSError, ValueError):
        return str(json.loads(Path(home, "credentials.json").read_bytes()).get("current") or "")
    return ""


def _folder_id(state: Path) -> str:
    """The id of a backend on disk.

    Two machines can have one path, so a backend on disk is also given a random id, once.
    """
    file = state / _ID_FILE
    if not file.exists():
        with suppress(OSError), tempfile.NamedTemporaryFile("w", dir=state) as draft:
            print(uuid.uuid4(), file=draft, flush=True)
            Path(draft.name).chmod(0o644)
            file.hardlink_to(draft.name)  # Of several writers the first wins, with its whole text.
    with suppress(OSError):
        return file.read_text().strip()
    return ""
