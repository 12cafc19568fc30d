"""The server from which this worker's programs, providers and commands are forked."""

import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

LOOPBACK = {"PYTHONPATH": str(Path(__file__).with_name("loopback"))}


@contextmanager
def server():
    """Yield the path of its socket. It ends with its standard input, so after a kill too."""
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/socket"
        command = [sys.executable, "-P", "-m", "warm", path]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, env=os.environ | LOOPBACK, cwd=folder, **pipes) as running:
            assert running.stdout.readline(), "The server did not start."
            yield path
