"""The server from which this worker's programs, providers and commands are forked."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from accelfleet.sandbox.server import Reply, serve

LOOPBACK = {"PYTHONPATH": str(Path(__file__).with_name("loopback"))}


@contextmanager
def server():
    """Yield the path of its socket. It ends with its standard input, so after a kill too."""
    with tempfile.TemporaryDirectory() as folder, serve(_vault) as vault:
        os.environ.update(VAULT_SERVER_URL=vault, VAULT_SERVER_TOKEN="dummy")
        path = f"{folder}/socket"
        command = [sys.executable, "-P", "-m", "warm", path]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, env=os.environ | LOOPBACK, cwd=folder, **pipes) as running:
            assert running.stdout.readline(), "The server did not start."
            yield path


def _vault(request):
    """Vault's transit engine, which wraps a stack's key. The engine still encrypts each secret."""
    (key,) = json.loads(request.body).values()
    return Reply(200, json.dumps({"data": {"ciphertext": key, "plaintext": key}}))
