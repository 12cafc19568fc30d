"""The server from which all workers' programs, providers and commands are forked."""

import json
import os
import socket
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
    with (
        tempfile.TemporaryDirectory() as folder,
        serve(_vault) as vault,
        socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener,
    ):
        os.environ.update(VAULT_SERVER_URL=vault, VAULT_SERVER_TOKEN="dummy")
        listener.bind(path := f"{folder}/socket")
        listener.listen(64)
        command = [sys.executable, "-P", "-m", "warm", str(listener.fileno())]
        files = {"stdin": subprocess.PIPE, "pass_fds": [listener.fileno()]}
        with subprocess.Popen(command, env=os.environ | LOOPBACK, cwd=folder, **files) as running:
            listener.close()  # So nothing waits for a server that has died.
            yield path
        assert running.returncode <= 0, "The server failed, so no process was forked."


def _vault(request):
    """Vault's transit engine, which wraps a stack's key. The engine still encrypts each secret."""
    (key,) = json.loads(request.body).values()
    return Reply(200, json.dumps({"data": {"ciphertext": key, "plaintext": key}}))
