"""The base of every fleet model, the way it reports faults, and the shared field types."""

import json
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from itertools import islice
from operator import getitem
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    WithJsonSchema,
    WrapValidator,
    model_validator,
)
from pydantic_core import InitErrorDetails, PydanticCustomError

from accelfleet.config import pending
from accelfleet.config.data import KeyPath

MOST_PROBLEMS = 500
"""Where one check stops looking, since each hint takes time."""
PASSWORD = re.compile(r"(?<=://)[^\s/]{1,2000}(?=@)")
"""The user and password in an address."""
_LARGEST, _LONGEST = 10**9, 100 * 365 * 86400


@dataclass(frozen=True)
class Problem:
    """One fault. `path` leads from the model that found it to the key at fault."""

    path: KeyPath
    message: str

    def under(self, *parents: str | int) -> "Problem":
        return Problem((*parents, *self.path), self.message)

    def from_top(self, *parents: str | int) -> "Problem":
        """This problem, with its path from the top of the fleet.

        One that starts with `/` is from there now.
        """
        if self.path[:1] == ("/",):
            return Problem(self.path[1:], self.message)
        return self.under(*parents)


class Problems(Exception):
    """Faults that leave nothing more to check."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = list(problems)


@dataclass(frozen=True)
class Finding:
    """What a check against a cloud found, and whether that stops the run."""

    problem: Problem
    blocks: bool


def refuse(problems: Iterable[Problem]) -> None:
    """Inside a validator, report each problem at its own path."""
    if details := list(map(detail, problems)):
        raise ValidationError.from_exception_data("Spec", details)


def detail(problem: Problem) -> InitErrorDetails:
    kind = PydanticCustomError("problem", "{message}", {"message": problem.message})
    return InitErrorDetails(type=kind, loc=problem.path, input=None)


def beside(folder: Path, written: Path) -> Path:
    """A home folder that does not exist stays as it is written, and so is not found."""
    return folder / os.path.expanduser(written)  # noqa: PTH111


@dataclass(frozen=True)
class Reading:
    """How one validation treats the files that a fleet names. It is pydantic's context."""

    locate: Callable[[Path], Path] = lambda written: beside(Path.cwd(), written)
    scripts: bool = True
    """False when nothing will be sent, so that a missing script is no fault."""

    @staticmethod
    def of(info: ValidationInfo) -> "Reading":
        return info.context if isinstance(info.context, Reading) else Reading()


class Spec(BaseModel):
    """A validated, immutable part of a fleet. Attribute docstrings become the reference."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, allow_inf_nan=False)

    SHOWN: ClassVar[str] = ""
    """This class's text fields that hold no secret, with spaces between them. The text of any other
    field stays out of plans, comments, outputs and logs."""

    @classmethod
    def shows(cls, key: str) -> bool:
        """Whether a text field is marked as safe to show, here or in a base class."""
        return any(key in vars(base).get("SHOWN", "").split() for base in cls.__mro__)

    def problems(self) -> Iterator[Problem]:
        """Contradictions between fields that are each valid, with cause, value and fix.

        One at a `LocalPath` key is about what is on disk, and counts only where scripts are needed.
        """
        yield from ()

    def warnings(self) -> Iterator[Problem]:
        """What is valid but probably not meant. A warning never changes an exit status."""
        yield from ()

    def local_paths(self) -> dict[str, Path]:
        """The files and folders that this part names, by key."""
        return {key: value for key, value in vars(self).items() if isinstance(value, Path)}

    def local_files(self) -> list[str] | None:
        """Those files of its folder that count. None if all do."""
        return None

    @model_validator(mode="before")
    @classmethod
    def _empty_sections(cls, data: Any) -> Any:
        """A section whose entries are all commented out is null in YAML, and means none."""
        if not isinstance(data, dict) or None not in data.values():
            return data
        sections = {key for key, field in cls.model_fields.items() if field.default in ({}, [], ())}
        return {k: v for k, v in data.items() if v is not None or k not in sections}

    @model_validator(mode="before")
    @classmethod
    def _outputs(cls, data: Any) -> Any:
        """A program's Outputs become stand-ins, under the keys whose type is an `INPUT`."""
        data = pending.with_stand_ins(data)
        if not (pending.SOURCES and isinstance(data, dict)):
            return data
        types = {k: f.rebuild_annotation() for k, f in cls.model_fields.items() if k in data}
        unknown = [key for key in types if not pending.is_known(data[key])]
        refuse(Problem((key,), pending.PLAIN) for key in unknown if not pending.takes(types[key]))
        whole = (key for key in unknown if isinstance(data[key], str))
        return data | {key: [data[key]] for key in whole if pending.is_list(types[key])}

    @model_validator(mode="after")
    def _refuse_problems(self, info: ValidationInfo) -> Self:
        problems: list[Problem] = []
        try:
            problems.extend(islice(self.problems(), MOST_PROBLEMS))
        except OSError as error:
            if not self.local_paths():
                raise
            problems.append(unreadable(error).under(next(iter(self.local_paths()))))
        if problems and not Reading.of(info).scripts:
            on_disk = [(key,) for key in self.local_paths()]
            problems = [problem for problem in problems if problem.path not in on_disk]
        refuse(problems)
        return self


def unreadable(error: OSError) -> Problem:
    name = shown(str(error.filename), 200)
    return Problem((), f"Cannot read {name}: {error.strerror}. Check the path.")


def shown(value: object, limit: int = 60) -> str:
    """A user's value for a message: quoted, and cut short if it is long."""
    if isinstance(value, dict | list):  # What it holds may be hidden.
        return "{…}" if isinstance(value, dict) else "[…]"
    if isinstance(value, str):
        value = PASSWORD.sub("…", value[:4000])[:limit]
    text = repr(value)
    return text if len(text) <= limit else f"{text[: limit - 1]}…"


def walk(value: object, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Spec]]:
    """Every part of a fleet, with the keys that lead to it."""
    parts: Iterable[tuple[str | int, object]] = ()
    if isinstance(value, Spec):
        yield path, value
        # A cached property sits among the fields, and may hold parts of the fleet again.
        fields = type(value).model_fields
        parts = [(key, part) for key, part in vars(value).items() if key in fields]
    elif isinstance(value, dict):
        parts = value.items()
    elif isinstance(value, list | tuple):
        parts = enumerate(value)
    for key, part in parts:
        if isinstance(part, Spec | dict | list | tuple):
            yield from walk(part, (*path, key))


class Text(str):
    """Text from a fleet file, which may be one that another file extends."""

    folder = ""
    """That of its file, from that of the file at the top."""


class Unquoted(Text):
    """A YAML scalar without quotes. The field that takes it decides its type, never YAML."""


def _unambiguous_number(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError(f"{str(value).lower()} is not a number. Write a whole number.")
    if isinstance(value, str) and re.match(r"\s*[+-]?0_*\d", value):
        raise ValueError(
            f"{value} is ambiguous: YAML reads a leading zero as octal. Write it without the zero."
        )
    return value


def _not_huge(value: int) -> int:
    if value > _LARGEST:
        raise ValueError(f"This number is too large. Use at most {_LARGEST}.")
    return value


def _not_endless(seconds: int) -> int:
    if seconds > _LONGEST:
        raise ValueError("This is over 100 years. Give a shorter time.")
    return seconds


def _name(value: str) -> str:
    if not re.fullmatch(r"[a-z]([a-z0-9-]{0,38}[a-z0-9])?", value):
        letters = unicodedata.normalize("NFKD", value[:200]).encode("ascii", "ignore").decode()
        repaired = re.sub(r"[^a-z0-9]+", "-", letters.lower()).lstrip("-0123456789")[:40].strip("-")
        raise ValueError(
            f"{shown(value)} is not a valid name: it takes up to 40 lower-case letters, digits and "
            "inner hyphens, and starts with a letter." + (f" Try {repaired!r}." if repaired else "")
        )
    return value


def shaped(pattern: str, what: str, example: str) -> AfterValidator:
    """A validator by which text must match `pattern`.

    The fault names what was wanted, with an example.
    """

    def check(value: str) -> str:
        if not re.fullmatch(pattern, value, re.ASCII):
            raise ValueError(f"{shown(value, 160)} is not {what}. Write it as in {example}.")
        return value

    return AfterValidator(check)


def seconds_of(value: object) -> int:
    """Read `6h`, `90m` or `1d12h`. A bare number is seconds in Python, and ambiguous in a file."""
    if isinstance(value, int) and not isinstance(value, bool):
        return value
    text = str(value).lower().replace(" ", "")
    if not re.fullmatch(r"(\d{1,9}(\.\d+)?[wdhms]){1,5}", text):
        raise ValueError(
            f"{shown(value)} is not a duration. Give it a unit, as in 90m, 6h or 1d12h."
        )
    units = {"w": 604800, "d": 86400, "h": 3600, "m": 60, "s": 1}
    return round(sum(float(n) * units[unit] for n, unit in re.findall(r"([\d.]+)(\w)", text)))


def _typed(value: Any) -> Any:
    """Give unquoted scalars JSON's types. `no` and `010` stay text, for the API to judge."""
    if isinstance(value, dict):
        return {str(key): _typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_typed(item) for item in value]
    scalar = r"true|false|-?(0|[1-9][0-9]{0,29})(\.[0-9]+)?"  # No API has a longer number.
    if isinstance(value, Unquoted) and re.fullmatch(scalar, value):
        return json.loads(value)
    return str(value) if isinstance(value, str) else value


def _beside_the_file(
    written: object, as_path: Callable[[object], Path], info: ValidationInfo
) -> Path:
    path = as_path(written)
    if not str(path).isprintable():
        raise ValueError(f"{shown(str(path))} has a control character. Name a file or folder.")
    if isinstance(written, Text) and written.folder:
        path = beside(Path(written.folder), path)
    return Reading.of(info).locate(path)


def of_known(overrides: dict[str, Any], problems: Iterable[Problem]) -> Iterator[Problem]:
    """The problems, less those with an Output, which may be of any type.

    Its value is checked later.
    """
    for problem in problems:
        value: Any = overrides
        with suppress(LookupError, TypeError):
            value = reduce(getitem, problem.path, value)
        if not (isinstance(value, str) and value in pending.SOURCES):
            yield problem


def api_shape(name: str) -> AfterValidator:
    """Check an `Overrides` field against an API's message. An empty one loads no SDK."""

    def check(overrides: dict[str, Any]) -> dict[str, Any]:
        if overrides:
            from accelfleet.config.overrides import override_problems

            faults = override_problems(name, overrides, MOST_PROBLEMS)
            refuse(of_known(overrides, (Problem(*fault) for fault in faults)))
        return overrides

    return AfterValidator(check)


_BOUNDED = AfterValidator(_not_huge)
Count = Annotated[int, Field(ge=0), BeforeValidator(_unambiguous_number), _BOUNDED]
PositiveCount = Annotated[int, Field(ge=1), BeforeValidator(_unambiguous_number), _BOUNDED]
Name = Annotated[str, AfterValidator(_name)]
Seconds = Annotated[
    int,
    Field(gt=0),
    BeforeValidator(seconds_of),
    AfterValidator(_not_endless),
    WithJsonSchema({"type": "string", "format": "duration with a unit"}),
]
LocalPath = Annotated[Path, WrapValidator(_beside_the_file)]
"""Relative to the file that states it, and absolute once validated."""
Overrides = Annotated[dict[str, Any], BeforeValidator(_typed)]


def merge(derived: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """Lay `overrides` over a derived request: maps merge, lists replace, and null removes."""
    merged = dict(derived)
    for key, value in overrides.items():
        if value is None:
            merged.pop(key, None)
        elif isinstance(value, dict) and isinstance(merged.get(key), dict):
            merged[key] = merge(merged[key], value)
        else:
            merged[key] = value
    return merged
