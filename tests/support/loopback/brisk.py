"""Two settings that spare the engine work, for the library and for commands that are forked.

Plain `pulumi`, and each command that a test interrupts or kills, keep the engine's defaults.
"""

import os
from functools import wraps

from pulumi.automation import PulumiCommand

_ONLY_THE_LAST_CHECKPOINT = {"PULUMI_EXPERIMENTAL": "true", "PULUMI_SKIP_CHECKPOINTS": "true"}
"""The engine otherwise writes the whole state twice for each resource."""
_KEY_SERVICE = ["--secrets-provider", "hashivault://tests"]
"""`warming.py` serves it. A passphrase costs each of the engine's commands a million hashes."""


def install(variable):
    """This works only while that variable is set, and in the sandbox's own backend."""
    run = PulumiCommand.run

    @wraps(run)
    def running(command, args, cwd, env, *rest, **more):
        if not {variable, "PULUMI_BACKEND_URL"} <= os.environ.keys():
            pass
        elif args[0] in ("up", "destroy"):
            env = {**env, **_ONLY_THE_LAST_CHECKPOINT}
        elif args[:2] == ["stack", "init"] and _KEY_SERVICE[0] not in args:
            args = [*args, *_KEY_SERVICE]
        return run(command, args, cwd, env, *rest, **more)

    PulumiCommand.run = running
