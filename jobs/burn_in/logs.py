"""The probe's readings, from logs as people save them."""

import codecs
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from accelfleet.config.file.errors import printable
from accelfleet.jobs.burn_in.probe import TAG
from accelfleet.jobs.options import JobError

Measure = Literal[
    "start",
    "devices",
    "mismatches",
    "matmul",
    "copy_on_device",
    "copy_from_host",
    "all_reduce_node",
    "all_reduce_pair",
    "all_reduce_slice",
]
NODE_NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,252}"
_Name = Annotated[str, Field(pattern=f"^{NODE_NAME}$")]
_Text = Annotated[str, Field(max_length=1000)]
_ANY_TAG = re.compile(re.escape(TAG.partition("/")[0]) + r"/\d+ (?=\{)")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_MARKS = {codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
"""PowerShell's `>` writes UTF-16."""


class ProbeLine(BaseModel):
    """One line of the probe: a `value`, or the `error` that there was in its place."""

    model_config = ConfigDict(frozen=True, strict=True, defer_build=True)

    pool: _Text
    job: _Text
    at: Annotated[int, Field(ge=0)]
    node: _Name
    test: Measure
    value: Annotated[float, Field(ge=0, lt=1e12)] | None = None
    error: _Text | None = None
    bytes: int | None = None
    """The size of an all-reduce's message."""
    device: int | None = None
    peer: _Name | None = None
    nodes: int = 1
    """How many nodes its job had."""
    using: _Text = ""
    instance: _Text = ""


def readings(text: str) -> tuple[list[ProbeLine], list[int]]:
    """The readings in a log, and the numbers of the lines in which one was cut or garbled.

    A reading may follow any prefix, and share its line with other output.
    """
    found, broken = [], []
    for number, line in enumerate(text.split("\n"), start=1):
        for one in _of_line(_COLOUR.sub("", line)):
            if one:
                found.append(one)
            else:
                broken.append(number)
    return found, broken


def _of_line(line: str) -> Iterator[ProbeLine | None]:
    for tag in _ANY_TAG.finditer(line):
        try:
            one = ProbeLine.model_validate(json.JSONDecoder().raw_decode(line, tag.end())[0])
        except (ValueError, ValidationError, RecursionError):
            yield None
            continue
        whole = (one.value is None) != (one.error is None)
        paired = (one.test == "all_reduce_pair") == (one.peer not in (None, one.node))
        yield one if whole and paired and tag[0] == f"{TAG} " else None


def read_logs(paths: Iterable[str | Path], pool: str) -> tuple[list[ProbeLine], list[str]]:
    """The readings of `pool` in these files, and what to say of the rest. Raises JobError."""
    found, notes, others = [], [], set()
    for path in paths:
        try:
            data = Path(path).read_bytes()
        except OSError as error:
            raise JobError(
                f"{path}: {error.strerror}. Name the files that hold the probe's output."
            ) from None
        every, broken = readings(data.decode(_MARKS.get(data[:2], "utf-8"), errors="replace"))
        found += [one for one in every if one.pool == pool]
        if strangers := {one.pool for one in every} - {pool}:
            others |= strangers
            notes.append(f"{path}: its figures of {', '.join(sorted(strangers))} were left out.")
        if broken:
            more = f", and {len(broken) - 1} more" if broken[1:] else ""
            notes.append(f"{path}:{broken[0]}: a cut or garbled figure was left out{more}.")
        elif not every:
            notes.append(f"{path} has no figure of the probe.")
    if not found:
        fix = (
            "Name the pool that was tested."
            if others
            else "Save the whole output of the job that `--print` gave, from every node."
        )
        raise JobError(printable(f"No log has a figure of this pool. {' '.join(notes)} {fix}"))
    return found, notes
