"""The empty files that a killed engine leaves in a backend on disk."""

import os
from contextlib import suppress
from pathlib import Path

from pulumi.automation import LocalWorkspace

from accelfleet.dynamic_providers import process, project


def clear(space: LocalWorkspace) -> None:
    """Delete each `.attrs` file that is empty.

    The engine replaces a state file whole, but rewrites the metadata beside it in place (gocloud's
    `fileblob`). It cannot open a stack whose metadata is empty, and does well with none. So this is
    safe even beside an engine that is writing the file.
    """
    start = Path(space.work_dir)
    try:
        url = process.backend_url({**os.environ, **space.env_vars}, start)
    except project.Unreadable:
        return  # The engine's first command says what is wrong with the file.
    if folder := process.backend_folder(url, start):
        for file in (folder / ".pulumi").rglob("*.attrs"):
            with suppress(OSError):
                if not file.stat().st_size:
                    file.unlink()
