"""Run a short Python process as a fork of `warm.py`, which has imported the SDKs already.

Imports are over half of each run of the engine. The process that was started stays as a stub, in
its place among the engine's children. It lends the fork its arguments, variables, folder and
streams, passes on signals, and ends as the fork does. If the stub is killed, so is the fork.
"""

# ruff: noqa: PTH104, PTH109, PTH119, PTH120 - each stub would pay for the import of pathlib.

import _signal as signal  # The modules around these two would take a third of a stub's time.
import _socket as socket
import io
import marshal
import os
import sys
from itertools import dropwhile

SERVER = "ACCELFLEET_TEST_SERVER"
"""Holds the path of the server's socket. Without it, every process starts as it does for a user."""
COMMAND = "ACCELFLEET_TEST_COMMAND"
"""Set where a command may be forked too. A test that sends one a signal needs the real process."""
_ENGINES = ("pulumi-language-python-exec", "pulumi.dynamic")
_COMMANDS = ("accelfleet", "accelfleet.cli", "live")
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def interpreter():
    """What was settled when Python started, and so has to be the same in the server."""
    read = ("PYTHONIOENCODING", "PYTHONUTF8", "PYTHONWARNINGS", "PYTHONPROFILEIMPORTTIME")
    read += ("LANG", "LC_ALL")
    return [sys.prefix, sys.warnoptions, *map(os.environ.get, read)]


def hand_over():
    """At start-up, have the server run this process if it can. This returns only if it cannot."""
    words = list(dropwhile(("-u", "-P").__contains__, sys.orig_argv[1:])) or [""]
    if words[:3] == ["-m", "pip", "list"] and SERVER in os.environ:
        _list_packages(words)
    name = words[1] if words[0] == "-m" else os.path.basename(words[0])
    if SERVER not in os.environ or name not in (*_ENGINES, *_COMMANDS * (COMMAND in os.environ)):
        return
    server = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    if server.connect_ex(os.environ[SERVER]) or not (fork := _ask(server, words)):
        server.close()
        return
    for number in _SIGNALS:
        signal.signal(number, lambda number, _: os.kill(int(fork), number))
    if status := server.recv(32):
        os._exit(int(status))
    os.kill(os.getpid(), signal.SIGKILL)


def _ask(server, words):
    """The fork's pid. It is empty if the server's interpreter would not do."""
    variables = {key: value for key, value in os.environ.items() if key != COMMAND}
    home = os.getcwd() if words[0] == "-m" else os.path.dirname(words[0])
    path = sys.path if sys.flags.safe_path else [home, *sys.path]
    request = [interpreter(), words, variables, os.getcwd(), path, os.getpid()]
    streams = b"".join(number.to_bytes(4, sys.byteorder) for number in range(3))
    server.sendmsg([marshal.dumps(request)], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, streams)])
    return server.recv(32)


def _list_packages(words):
    """The engine asks for them in each run. pip itself answers once for each installation."""
    from zlib import crc32

    kept = f"{os.environ.pop(SERVER)}-{crc32(repr([words, sys.prefix]).encode())}"
    if not os.access(kept, os.R_OK):
        import subprocess

        with io.FileIO(draft := f"{kept}.{os.getpid()}", "w") as file:
            if status := subprocess.call([sys.executable, *words], stdout=file):
                os._exit(status)
        os.rename(draft, kept)
    with io.FileIO(kept) as file:
        sys.stdout.buffer.write(file.readall())
    sys.stdout.flush()
    os._exit(0)
