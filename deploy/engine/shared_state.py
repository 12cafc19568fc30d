"""A project that names its backend: keep each operator on that state, and on one key."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tenacity
from pulumi import automation

from accelfleet.config.data import at
from accelfleet.deploy.engine.events import Event, OnEvent
from accelfleet.deploy.engine.messages import TORN_READ
from accelfleet.deploy.errors import BadRequest
from accelfleet.dynamic_providers import process

MEANT = "ACCELFLEET_OTHER_BACKEND"
"""Set to `true`, it says that PULUMI_BACKEND_URL is meant to outrank the project's file."""
_URL, _PASSPHRASE = "PULUMI_BACKEND_URL", "PULUMI_CONFIG_PASSPHRASE"


class SharedState:
    """One stack of such a project. `settings` are those of the stack's own file."""

    def __init__(
        self, space: automation.LocalWorkspace, url: str, stack: str, settings: Mapping[str, Any]
    ) -> None:
        self._space, self._url, self._stack, self._settings = space, url, stack, settings
        self._env = {**os.environ, **space.env_vars}
        self._file = f"Pulumi.{stack.rpartition('/')[2]}.yaml"
        provider = settings.get("secretsprovider")
        self._key = str(provider) if provider not in (None, "", "default", "passphrase") else None
        # Pulumi Cloud keeps the key itself, unless the stack says otherwise.
        self._needs_key = bool(self._key) or not url.startswith(("http://", "https://"))

    def prepare(self, emit: OnEvent) -> None:
        """Before the engine first runs."""
        if is_outranked(self._url, self._env):
            emit(Event("warning", f"{self._outranked} Unset it to use the project's state."))
            return
        folder = process.backend_folder(self._url, Path(self._space.work_dir))
        if folder and not os.path.isdir(folder):  # noqa: PTH112
            raise BadRequest(
                f"The project keeps its state in {folder}, which is not a folder on this machine. "
                "Mount its disk, or for a new project create it."
            )

    def selected(self, emit: OnEvent) -> None:
        """Hold the settings against a stack that exists. An update encrypts it as they say."""
        if is_outranked(self._url, self._env):
            return
        if not self._key and (key := self._key_in_state()):
            raise BadRequest(
                f"Stack {self._stack} is encrypted with a KMS key that {self._file} does not name, "
                "so an update would lock its other operators out. Pull the current file, or write "
                f"`secretsprovider: {json.dumps(key)}` in it, in place of any `encryptionsalt`."
            )
        keyed = self._settings.get("encryptionsalt") or self._settings.get("encryptedkey")
        if self._needs_key and not keyed:
            message = (
                f"{self._file} lacks the stack's salt or encrypted key. Have whoever made the "
                "stack commit that file, so that all operators use one."
            )
            emit(Event("warning", message))

    def _key_in_state(self) -> str | None:
        """An export needs no key while its secrets stay encrypted."""
        space, words = self._space, ["stack", "export", "--stack", self._stack]
        again = tenacity.Retrying(
            retry=tenacity.retry_if_exception_message(match=TORN_READ),
            stop=tenacity.stop_after_attempt(5),
            wait=tenacity.wait_fixed(0.2),
            reraise=True,
        )
        export = again(space.pulumi_command.run, words, space.work_dir, space.env_vars)
        provider = at(json.loads(export.stdout), "deployment.secrets_providers") or {}
        return at(provider, "state.url") if provider.get("type") == "cloud" else None

    def create(self, emit: OnEvent) -> automation.Stack:
        """Make the stack, if colleagues could then open it."""
        if is_outranked(self._url, self._env):
            raise BadRequest(
                f"{self._outranked} That has no stack {self._stack}, and a new one there would be "
                f"hidden from the project's other operators. Unset {_URL}, or if you mean it, set "
                f"{MEANT}=true."
            )
        given = self._env.get(_PASSPHRASE) or self._env.get(f"{_PASSPHRASE}_FILE")
        if self._needs_key and not (self._key or given):
            raise BadRequest(
                f"Stack {self._stack} is new, and its secrets need a key that all its operators "
                f"have. Set {_PASSPHRASE} to a passphrase that you share, or name a KMS key as "
                f"`secretsprovider` in {self._file}."
            )
        self._space.secrets_provider = self._key
        made = automation.Stack.create(self._stack, self._space)
        if self._needs_key:
            emit(Event("info", f"Commit {self._file}: other operators need its salt or key."))
        return made

    @property
    def _outranked(self) -> str:
        return f"{_URL} names another backend than the project's file, and outranks it."


def is_outranked(url: str, env: Mapping[str, str]) -> bool:
    def plain(address: str) -> str:
        return address.partition("?")[0].rstrip("/").replace("//app.pulumi.", "//api.pulumi.")

    return plain(env.get(_URL) or url) != plain(url)


def backend_of(project: Mapping[str, Any], space: automation.LocalWorkspace) -> str | None:
    """The backend that a project names, unless another was chosen on purpose.

    A program that gives the library its own PULUMI_BACKEND_URL has done so.
    """
    url, env = at(dict(project), "backend.url"), {**os.environ, **space.env_vars}
    if not (url and isinstance(url, str)):
        return None
    meant = _URL in space.env_vars or env.get(MEANT) == "true"
    return None if meant and is_outranked(url, env) else url
