"""Two settings that spare the engine work, for the library and for commands that are forked.

Each command that a test interrupts or kills keeps the engine's defaults, and plain `pulumi` keeps
all its checkpoints.
"""

import os
from functools import wraps

from pulumi.automation import PulumiCommand

_ONLY_THE_LAST_CHECKPOINT = {"PULUMI_EXPERIMENTAL": "true", "PULUMI_SKIP_CHECKPOINTS": "true"}
"""The engine otherwise writes the whole state twice for each resource."""
_KEY_SERVICE = ["--secrets-provider", "hashivault://tests"]
"""`warming.py` serves it. A passphrase costs each of the engine's commands a million hashes."""


def with_key_service(args, variable):
    """The arguments for `pulumi`. While that variable is set, a new stack gets no passphrase."""
    is_new = [*args[:2]] == ["stack", "init"] and _KEY_SERVICE[0] not in args
    return [*args, *_KEY_SERVICE] if is_new and variable in os.environ else args


def install(variable):
    """This works only while that variable is set, and in the sandbox's own backend."""
    run = PulumiCommand.run

    @wraps(run)
    def running(command, args, cwd, env, *rest, **more):
        if {variable, "PULUMI_BACKEND_URL"} <= os.environ.keys():
            args = with_key_service(args, variable)
            if args[0] in ("up", "destroy"):
                env = {**env, **_ONLY_THE_LAST_CHECKPOINT}
        return run(command, args, cwd, env, *rest, **more)

    PulumiCommand.run = running
