"""`accelfleet init`: a Pulumi project that validates and rehearses as it stands."""

import json
import os
import shlex
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

from accelfleet.cli import backends
from accelfleet.cli.console import Failure, Status, out
from accelfleet.config.base import shown
from accelfleet.config.file.loader import load, load_fleet
from accelfleet.config.schema import fleet_schema

_FLEET = "fleet.yaml"
_NEXT = """\
  accelfleet validate fleet.yaml       # Check the file.
  accelfleet cost fleet.yaml           # See what it would cost.
  accelfleet up fleet.yaml --sandbox   # Try it on this machine, with no cloud account."""


def scaffold(
    folder: Path,
    clouds: Sequence[str],
    name: str | None = None,
    backend: str | None = None,
    key: str | None = None,
) -> None:
    """Write the project. `key` is the address of its secrets provider."""
    from accelfleet.deploy.engine.project import program_files
    from accelfleet.jobs.history.store import SUFFIX

    _check(folder, backend, key)
    contents = {}
    if backend is not None and os.path.lexists(folder / _FLEET):
        name = _name_in(folder / _FLEET, name)
    else:
        contents[_FLEET] = fleet_text(clouds, json.dumps("ml" if name is None else name))
        name = load_fleet("--name", contents[_FLEET].encode()).name
    provider = f"secretsprovider: {json.dumps(key)}\n" if key else ""
    contents |= {
        "fleet.schema.json": json.dumps(fleet_schema(), indent=2) + "\n",
        **program_files(backend),
        f"Pulumi.{name}.yaml": f"{provider}config:\n  accelfleet:fleet: {_FLEET}\n",
        ".github/workflows/accelfleet.yml": _workflow(backend),
        ".github/actions/set-up/action.yml": _template("set-up.yml"),
    }
    if taken := [str(folder / file) for file in contents if os.path.lexists(folder / file)]:
        raise Failure(
            f"Nothing was written, because {taken[0]} exists. Name an empty folder.",
            Status.BAD_INPUT,
        )
    if not os.path.lexists(folder / ".gitignore"):
        contents[".gitignore"] = f".accelfleet/\n.venv/\n__pycache__/\n*{SUFFIX}*\n"
    _write(folder, contents)
    out.print(f"Wrote {', '.join(contents)}.\n\nNext:")
    if folder != Path():
        out.print(f"  cd {shlex.quote(str(folder))}")
    out.print(_NEXT)
    if backend:
        steps = backends.to_do(backend, key, name)
        if _FLEET not in contents:
            steps.append("If the fleet is deployed already, move its state as docs/state.md says.")
        out.print(f"\nTo share the state in {backend}:")
        out.print("\n".join(f"  {step}" for step in steps))


def _check(folder: Path, backend: str | None, key: str | None) -> None:
    from accelfleet.dynamic_providers.project import file_in

    if key is not None and backend is None:
        message = "--secrets-provider is for a shared state. Give --backend too."
        raise Failure(message, Status.BAD_INPUT)
    if key is not None:
        backends.check_key(key)
    if backend is not None:
        backends.check_backend(backend)
        if taken := file_in(folder):
            raise Failure(
                f"Nothing was written, because {taken} exists. Name the backend in "
                "it, and move any stack as docs/state.md says.",
                Status.BAD_INPUT,
            )


def _name_in(fleet: Path, asked: str | None) -> str:
    name = load(fleet, scripts=False).fleet.name
    if asked not in (None, name):
        message = f"Nothing was written: the fleet in {fleet} is called {name}. Leave out --name."
        raise Failure(message, Status.BAD_INPUT)
    return name


def _workflow(backend: str | None) -> str:
    """Where the project names its backend, the variable would only outrank it."""
    lines = _template("workflow.yml").splitlines(keepends=True)
    return "".join(line for line in lines if not (backend and "PULUMI_BACKEND_URL" in line))


def fleet_text(clouds: Sequence[str], name: str) -> str:
    """The template marks a line of one cloud with `aws|` or `gcp|`."""
    lines = []
    for line in _template("fleet.txt").splitlines(keepends=True):
        cloud, bar, rest = line.partition("|")
        if not bar or cloud in clouds:
            lines.append(rest if bar else line)
    return "".join(lines).replace("$NAME", name)


def _template(name: str) -> str:
    return (files("accelfleet.cli") / "templates" / name).read_text(encoding="utf-8")


def _write(folder: Path, contents: dict[str, str]) -> None:
    try:
        for name, text in contents.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text, encoding="utf-8")
    except OSError as error:
        raise Failure(
            f"Cannot write {shown(str(error.filename or folder), 120)}: {error.strerror}.",
            Status.BAD_INPUT,
        ) from None
