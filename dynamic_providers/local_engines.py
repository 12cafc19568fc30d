"""Notes of the processes that ran here, which tell this machine's locks from those of a namesake.

A lock gives only a hostname, a process id and a time. Containers can share a hostname and still
not see each other's processes.
"""

import json
import os
import re
import socket
import threading
import time
import uuid
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from accelfleet.config.data import digest
from accelfleet.dynamic_providers.process import engine_process

_OUTSIDE_CONTAINERS = "pid:[4026531836]"
"""Linux gives its first namespace of process ids this number."""
_STARTING = 120
"""Seconds within which an engine takes its lock."""
_SLACK = 3
"""A lock's time is rounded down, and an engine outlives its command for a moment."""
_KEPT = 500


def space() -> str:
    """The same for all that share process ids. Outside a container, it outlasts a reboot."""
    try:
        namespace = str(Path("/proc/self/ns/pid").readlink())
    except OSError:
        namespace = _OUTSIDE_CONTAINERS
    if namespace == _OUTSIDE_CONTAINERS:
        return _text("/etc/machine-id")
    # A namespace's number is used again once it is free, but not with the same first process.
    started = _text("/proc/1/stat").rpartition(")")[2].split()[19:20]
    return " ".join([_text("/proc/sys/kernel/random/boot_id"), namespace, *started])


def signature() -> str:
    """Text that names this process now. It leaves the note without which none is taken for dead."""
    note(os.environ, [os.getpid()], now := time.time())
    return f"{digest(socket.gethostname())} {os.getpid()} {now:.0f}"


def signer_has_ended(signed: str) -> bool:
    """Whether the process with this signature ran here, and no longer does."""
    found = re.fullmatch(rf"{digest(socket.gethostname())} (\d+) (\d+)", signed)
    return bool(found and has_ended(os.environ, int(found[1]), int(found[2])))


def has_ended(env: Mapping[str, str], pid: int, seen: float) -> bool:
    """Whether a process that ran on a host of our name at that time is known to have ended.

    One that we do not see may be alive in another container, or on a clone of this machine.
    """
    if not ran_here(env, pid, seen):
        return False
    try:
        process = psutil.Process(pid)
        # A process that is much younger has only inherited the number.
        younger = process.create_time() > seen + 60
        return process.status() == psutil.STATUS_ZOMBIE or (
            younger and "pulumi" not in process.name()
        )
    except psutil.NoSuchProcess:
        return True
    except psutil.AccessDenied:
        return False


def _text(path: str) -> str:
    with suppress(OSError):
        return Path(path).read_text().strip()
    return ""


def _folder(env: Mapping[str, str]) -> Path:
    cache = env.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return Path(env.get("ACCELFLEET_CACHE_DIR") or f"{cache}/accelfleet") / "engines"


def note(env: Mapping[str, str], pids: Collection[int], since: float, name: str = "") -> Path:
    """Say that these processes ran here between `since` and now."""
    file = _folder(env) / f"{name or uuid.uuid4().hex}.json"
    said = {"space": space(), "pids": sorted(pids), "since": since, "until": time.time()}
    with suppress(OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.with_suffix(".draft").write_text(json.dumps(said))
        file.with_suffix(".draft").replace(file)
    return file


def note_engine() -> None:
    """Note the engine of this update, which has the lock by now."""
    with suppress(psutil.Error, OSError):
        if engine := engine_process():
            file = note(os.environ, [engine.pid], engine.create_time())
            for old in sorted(file.parent.iterdir(), key=lambda one: one.stat().st_mtime)[:-_KEPT]:
                old.unlink()


@contextmanager
def watching(env: Mapping[str, str], refusal: type[Exception]) -> Iterator[None]:
    """Note the engines that this process starts.

    The note goes if the block succeeds or raises `refusal`, since no lock of ours is left then.
    """
    since, name, done = time.time(), uuid.uuid4().hex, threading.Event()

    def watch() -> None:
        pids: set[int] = set()
        while not done.wait(0.2 if time.time() < since + 5 else 1):
            with suppress(psutil.Error):
                pids |= {child.pid for child in psutil.Process().children(recursive=True)}
            note(env, pids, since, name)
            if time.time() > since + _STARTING:
                return

    watcher, clean = threading.Thread(target=watch, daemon=True), False
    watcher.start()
    try:
        yield
        clean = True
    except refusal:
        clean = True
        raise
    finally:
        done.set()
        watcher.join()
        if clean:
            with suppress(OSError):
                (_folder(env) / f"{name}.json").unlink()


def ran_here(env: Mapping[str, str], pid: int, locked: float) -> bool:
    """Whether a lock with this process id and time was taken among the processes that we see."""
    here = space()
    for file in _folder(env).glob("*.json"):
        with suppress(OSError, ValueError, LookupError, TypeError):
            said = json.loads(file.read_bytes())
            during = said["since"] - _SLACK <= locked <= said["until"] + _SLACK
            if during and pid in said["pids"] and said["space"] == here:
                return True
    return False
