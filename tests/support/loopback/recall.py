"""Give the engine's last answer again, when it is asked to print a state that has not changed.

Each Pulumi command spends up to 0.4 s on starting and on deriving its key. An answer is kept only
for the same command, folder, passphrase and bytes of state, so every new one is the engine's own.
"""

import hashlib
import os
import pickle
from functools import wraps
from pathlib import Path

from pulumi.automation import PulumiCommand

from accelfleet.dynamic_providers import process

_READS = (["stack", "export"], ["stack", "output"])


def install(variable):
    """This works only while that variable names a path, beside which the answers are kept."""
    run, ask = PulumiCommand.run, process._ask

    def recalled(words, cwd, env, answer):
        key = words[:2] in _READS and variable in os.environ and _key(words, cwd, env)
        if not key:
            return answer()
        file = Path(os.environ[variable]).with_name(key)
        if file.exists():
            return pickle.loads(file.read_bytes())
        if (found := answer()) is not None and key == _key(words, cwd, env):
            draft = file.with_suffix(f".{os.urandom(8).hex()}")
            draft.write_bytes(pickle.dumps(found))
            draft.replace(file)
        return found

    @wraps(run)
    def running(command, args, cwd, env, *rest, **more):
        answer = lambda: run(command, args, cwd, env, *rest, **more)  # noqa: E731
        return recalled([*args, command.command, "run"], cwd, os.environ | dict(env), answer)

    @wraps(ask)
    def asking(engine, env, *words):
        return recalled([*words, engine.exe()], engine.cwd(), env, lambda: ask(engine, env, *words))

    PulumiCommand.run, process._ask = running, asking


def _key(words, cwd, env):
    """None unless the state is in a folder, and holds still while it is read."""
    url = env.get("PULUMI_BACKEND_URL", "")
    if not url.startswith("file:///"):
        return None
    settings = sorted(item for item in env.items() if item[0].startswith("PULUMI_CONFIG_PASS"))
    whole = hashlib.sha256(repr([words, str(cwd), url, settings]).encode())
    try:
        for file in sorted(Path(url.removeprefix("file://"), ".pulumi/stacks").rglob("*.json")):
            whole.update(bytes(file) + file.read_bytes())
    except OSError:
        return None
    return whole.hexdigest()
