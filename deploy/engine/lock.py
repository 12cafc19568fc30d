"""The lock that a killed run leaves on a stack."""

import os
import re
import socket
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import TypeVar

import psutil
from pulumi.automation import ConcurrentUpdateError, Stack

from accelfleet.clouds.errors import Busy
from accelfleet.clouds.waiting import patiently
from accelfleet.deploy.engine import messages
from accelfleet.deploy.engine.events import Event, OnEvent
from accelfleet.deploy.errors import DeployError
from accelfleet.dynamic_providers import local_engines

T = TypeVar("T")

_DYING = 3
"""Seconds for an engine to follow a killed command: it ends when it next writes to it."""
BRIEF = "accelfleet heal"
"""The message of a run that holds the lock for minutes at most, and so is worth waiting for."""
_BRIEFLY = 15 * 60


def unlocked(stack: Stack, operation: Callable[[], T], emit: OnEvent) -> T:
    """Run an operation that takes the stack's lock, clearing a lock that a dead process left.

    A holder that ends meanwhile may have finished, and another may have the lock by then. So a
    lock is cleared only if the engine names it again once its holder is dead. An operation that
    rests on a plan must check the state itself, once it has the lock.
    """
    env, dead = {**os.environ, **stack.workspace.env_vars}, list[str]()

    def witnessed() -> T:
        with local_engines.watching(env, ConcurrentUpdateError):
            return operation()

    while True:
        try:
            return witnessed()
        except ConcurrentUpdateError as error:
            holders = list(messages.LOCK_HOLDER.finditer(str(error)))
        if dead and dead == [holder[0] for holder in holders]:
            stack.cancel()
            emit(
                Event(
                    "info",
                    f"Cleared the lock of process {holders[0]['pid']}, which is no longer running.",
                )
            )
            return witnessed()
        _await_death(stack, holders, env, emit)
        dead = [holder[0] for holder in holders]


def _await_death(
    stack: Stack, holders: list[re.Match[str]], env: Mapping[str, str], emit: OnEvent
) -> None:
    def all_dead() -> None:
        if not holders or not all(_dead(holder, env) for holder in holders):
            raise Busy("held")

    try:
        here = any(holder["host"] == socket.gethostname() for holder in holders)
        if brief := here and any(map(_is_brief, holders)):
            emit(Event("info", "Waiting for `heal` or `expire`, which has the stack's lock."))
        patiently(all_dead, _BRIEFLY if brief else _DYING if here else 0)
    except Busy:
        who = ", ".join(
            "{user}@{host} (pid {pid}) since {since}".format_map(holder.groupdict())
            for holder in holders
        )
        raise DeployError(
            f"The stack is locked by {who or 'another update'}. Wait for that run to finish. If "
            f"it is no longer running, run `pulumi cancel --stack {stack.name}`."
        ) from None


def _is_brief(holder: re.Match[str]) -> bool:
    try:
        return BRIEF in psutil.Process(int(holder["pid"])).cmdline()
    except psutil.Error:
        return False


def _dead(holder: re.Match[str], env: Mapping[str, str]) -> bool:
    pid, since = int(holder["pid"]), datetime.fromisoformat(holder["since"]).timestamp()
    return holder["host"] == socket.gethostname() and local_engines.has_ended(env, pid, since)
