"""Spare the engine the commands that only read a backend on disk.

Each Pulumi command spends up to 0.4 s on starting and on deriving its key. A state's answer is kept
only for the same command, project, passphrase and bytes, so every new one is the engine's own.
Copies of a backend share their answers. A `select` is recalled only where it would change nothing.
"""

import hashlib
import json
import os
import pickle
import shutil
from contextlib import suppress
from functools import partial, wraps
from pathlib import Path

from pulumi.automation import PulumiCommand, StackNotFoundError

from accelfleet.dynamic_providers import process, project

_READS = [["stack", word] for word in ("export", "ls", "output", "select")]


def install(variable):
    """This works only while that variable names a path, beside which the answers are kept."""
    find, run, ask = PulumiCommand.__init__, PulumiCommand.run, process._ask

    def recalled(key_of, answer):
        if not (key := variable in os.environ and key_of()):
            return answer()
        file = Path(os.environ[variable]).with_name(key)
        if file.exists():
            return pickle.loads(file.read_bytes())
        if (found := answer()) is not None and key == key_of():
            draft = file.with_suffix(f".{os.urandom(8).hex()}")
            draft.write_bytes(pickle.dumps(found))
            draft.replace(file)
        return found

    @wraps(find)
    def finding(command, *args, **kwargs):
        key_of = hashlib.sha256(repr([shutil.which("pulumi"), args, kwargs]).encode()).hexdigest
        found = recalled(key_of, lambda: find(command, *args, **kwargs) or vars(command))
        vars(command).update(found)

    @wraps(run)
    def running(command, args, cwd, env, *rest, **more):
        key_of = partial(_key, [*args, command.command, "run"], cwd, os.environ | dict(env))

        def answer():
            try:
                return run(command, args, cwd, env, *rest, **more)
            except StackNotFoundError as absent:
                return absent

        if isinstance(found := recalled(key_of, answer), StackNotFoundError):
            raise found
        return found

    @wraps(ask)
    def asking(engine, env, *words):
        is_export = words[:-1] == ("stack", "export", "--stack") and variable in os.environ
        if is_export and (export := saved_export(engine.cwd(), env, words[-1])):
            return export
        key_of = partial(_key, [*words, engine.exe()], engine.cwd(), env)
        return recalled(key_of, partial(ask, engine, env, *words))

    PulumiCommand.__init__, PulumiCommand.run, process._ask = finding, running, asking


def saved_export(cwd, env, stack):
    """What `pulumi stack export` prints: the engine's own file, with its secrets encrypted.

    None if that is not a whole file in a folder, and the engine has to be asked.
    """
    with suppress(OSError, ValueError, KeyError, project.Unreadable):
        if folder := _stacks(cwd, env):
            *named, stack = stack.split("/")
            name = named[1] if named[1:] else project.settings(Path(cwd))["name"]
            saved = json.loads((folder / name / f"{stack}.json").read_bytes())
            # An import writes these keys with capitals.
            checkpoint = {key.lower(): value for key, value in saved["checkpoint"].items()}
            return {"version": saved["version"], "deployment": checkpoint.get("latest")}
    return None


def _stacks(cwd, env):
    """The folder of the stacks, if the variables name a backend on disk."""
    backend = process.backend_folder(env.get("PULUMI_BACKEND_URL", ""), Path(cwd))
    return backend / ".pulumi/stacks" if backend and backend.is_dir() else None


def _key(words, cwd, env):
    """None unless this reads a backend that is in a folder, and that holds still meanwhile."""
    folder, home = _stacks(cwd, env), env.get("PULUMI_HOME")
    if words[:2] not in _READS or not (folder and home):
        return None
    settings = sorted(item for item in env.items() if item[0].startswith("PULUMI_CONFIG_PASS"))
    states = sorted(folder.rglob("*.json"))
    files = [] if words[1] == "select" else states
    if states and (words[1] == "select" or "--stack" not in words):
        if not (selection := _selection(home, cwd)):
            return None
        files = [*files, selection]
    try:
        name = project.settings(Path(cwd)).get("name")
        places = [one.relative_to(folder) for one in states]
        whole = hashlib.sha256(repr([words, name, places, settings]).encode())
        for file in files:
            whole.update(file.read_bytes())
    except (OSError, project.Unreadable):
        return None
    return whole.hexdigest()


def _selection(home, cwd):
    """The file in which the engine keeps a project's selected stack."""
    digest = hashlib.sha1(bytes(Path(cwd, "Pulumi.yaml"))).hexdigest()
    return next(Path(home).glob(f"workspaces/*-{digest}-workspace.json"), None)
