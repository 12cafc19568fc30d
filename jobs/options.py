"""What a user asks of a job, and the checks of that text which need no fleet."""

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from accelfleet.catalog.machine import nearest
from accelfleet.config.base import seconds_of

T = TypeVar("T")

_VARIABLE = r"[A-Za-z_][A-Za-z0-9_]*"
_LABEL = r"[a-z0-9]([a-z0-9-]*[a-z0-9])?"
_OBJECT = rf"(?=[^/]{{1,253}}(/|$)){_LABEL}(\.{_LABEL})*"
"""The name of a Secret or a service account."""
_LONGEST = 365 * 86400


class JobError(ValueError):
    """A job that could never run, with the cause and the fix."""


@dataclass(frozen=True)
class Wish:
    """The options of `accelfleet job`, as they are typed."""

    pool: str
    team: str | None = None
    slot_class: str | None = None
    priority: str | None = None
    nodes: int | None = None
    slices: int | None = None
    name: str | None = None
    image: str | None = None
    command: Sequence[str] = ()
    gpus: int | None = None
    env: Sequence[str] = ()
    env_secrets: Sequence[str] = ()
    service_account: str | None = None
    mounts: Sequence[str] = ()
    restarts: int | None = None
    host_network: bool = True
    wait: bool = True
    time_limit: str | int | None = None
    """A duration such as `90m`, or a number of seconds."""

    def check(self) -> None:
        if self.name and not re.fullmatch(r"[a-z]([a-z0-9-]{0,38}[a-z0-9])?", self.name):
            raise JobError(
                f"{self.name!r} is not a job name. Use up to 40 lower-case letters, digits and "
                "inner hyphens, and start with a letter."
            )
        if self.image is not None and not re.fullmatch(r"[!-~]+", self.image):
            raise JobError(f"{self.image!r} is not an image. Write one such as my/trainer:1.2.")
        if self.service_account is not None and not re.fullmatch(_OBJECT, self.service_account):
            raise JobError(
                f"{self.service_account!r} is not the name of a Kubernetes service account. Use "
                "lower-case letters, digits and inner hyphens."
            )
        if re.search("[\0\ud800-\udfff]", "".join([*self.command, *self.env, *self.mounts])):
            raise JobError(
                "The command, --env and --mount take UTF-8 text. Remove the other bytes."
            )
        if both := sorted(self.variables().keys() & self.secrets().keys()):
            raise JobError(f"Both --env and --env-secret set {both[0]}. Remove one.")

    def seconds(self) -> int | None:
        """The time limit."""
        if self.time_limit is None:
            return None
        try:
            seconds = seconds_of(self.time_limit)
        except ValueError as error:
            negative = str(self.time_limit).lstrip().startswith("-")
            if not negative:
                raise JobError(f"--time-limit {error}") from None
            seconds = 0
        if not 0 < seconds <= _LONGEST:
            raise JobError(
                f"--time-limit must be from 1s to 365d, not {self.time_limit!r}. Write it as in "
                "90m, 6h or 1d12h. For no limit, leave it out."
            )
        return seconds

    def variables(self) -> dict[str, str]:
        return dict(_assignments("--env", "NAME=VALUE", self.env))

    def secrets(self) -> dict[str, tuple[str, str]]:
        """Each variable's Secret, and its key there."""
        found = {}
        for name, source in _assignments("--env-secret", "NAME=SECRET/KEY", self.env_secrets):
            if not re.fullmatch(rf"{_OBJECT}/(?!\.$|\.\.)[\w.-]{{1,253}}", source, re.ASCII):
                raise JobError(
                    f"--env-secret {name} needs the name of a Kubernetes Secret and one of its "
                    f"keys, and not the value. Write it as {name}=my-secret/token."
                )
            secret, _, key = source.partition("/")
            found[name] = secret, key
        return found

    def paths(self) -> dict[str, str]:
        """What is mounted, by the path in the container."""
        found: dict[str, str] = {}
        for text in self.mounts:
            name, _, path = text.rpartition(":")
            if not name or not re.fullmatch(r"/[^/].*", path) or posixpath.normpath(path) == "/":
                raise JobError(
                    f"--mount {text!r} is not a name and an absolute path. Write it as fsx:/data."
                )
            path = posixpath.normpath(path)
            if path in found:
                raise JobError(f"--mount uses {path!r} twice. Give each mount its own path.")
            found[path] = name
        return found


def _assignments(flag: str, form: str, texts: Sequence[str]) -> Iterator[tuple[str, str]]:
    """A refusal quotes nothing, since the text may be a secret."""
    for number, text in enumerate(texts, start=1):
        name, equals, value = text.partition("=")
        if not (equals and re.fullmatch(_VARIABLE, name)):
            raise JobError(
                f"{flag} number {number} is not {form}. A name has letters, digits and "
                "underscores, and does not start with a digit."
            )
        yield name, value


def pick(what: str, name: str, known: Mapping[str, T]) -> T:
    if name not in known:
        raise JobError(f"{name!r} is not {what}. {nearest(name, known)}")
    return known[name]
