"""How the library that starts an update tells the program whether it may go on.

The last check of a plan has to come after the engine has the stack's lock. So the program waits
for its result before it registers anything.
"""

import json
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil
import pulumi

from accelfleet.dynamic_providers.process import end_with_engine

VARIABLE = "ACCELFLEET_PERMIT"
"""Names the file that will hold the answer."""
OWNER = "ACCELFLEET_PERMIT_FROM"
"""Holds the id of the process that will answer. Its checks and drains may take hours."""
_ALREADY_REPORTED = 32
"""The exit status by which Pulumi's language host knows that a failure has been logged."""


def supervised() -> bool:
    """Whether the library runs this engine, and so guards it too."""
    return bool(os.environ.get(VARIABLE))


def standing_variable(fleet: str) -> str:
    """The variable in which the library tells the program where this fleet's pools stand."""
    return f"ACCELFLEET_STANDING_{fleet.replace('-', '_').upper()}"


def answer(
    file: Path,
    refusal: str | None,
    targets: Sequence[str] | None = None,
    marks: Sequence[str] = (),
) -> None:
    """Tell the program whether it may go on.

    `targets` are the URNs to which the update is limited, if it is.

    Only the adding stage of a swap has `marks`, which the program records in the stack.
    """
    draft = file.with_suffix(".draft")
    draft.write_text(json.dumps({"refusal": refusal, "targets": targets, "marks": marks}))
    draft.replace(file)


@cache
def wait() -> frozenset[str] | None:
    """Return the update's targets once it may go on. Otherwise end the program."""
    if not supervised() or pulumi.runtime.is_dry_run():
        return None
    end_with_engine()
    file = Path(os.environ[VARIABLE])
    with suppress(psutil.Error):
        owner = psutil.Process(int(os.environ[OWNER]))
        while not file.exists() and owner.is_running() and owner.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.02)
    said = json.loads(file.read_bytes()) if file.exists() else {"refusal": "No permit came."}
    if said["refusal"]:
        pulumi.log.error(said["refusal"])
        # An exception would have the SDK save the stack's outputs, which are still empty.
        os._exit(_ALREADY_REPORTED)
    return None if said["targets"] is None else frozenset(said["targets"])


def swap_marks() -> list[str]:
    """The marks that the permit names.

    Any at all mean that this update may only add. Providers run after the answer is given.
    """
    file = Path(os.environ.get(VARIABLE) or os.devnull)
    return list(json.loads(file.read_bytes()).get("marks", ())) if file.is_file() else []


def leaves_out(urn: str) -> bool:
    """Whether a resource is left for a later stage of this `up`."""
    targets = wait()
    return targets is not None and urn not in targets
