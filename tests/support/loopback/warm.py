"""Run a short Python process as a fork of a server that has imported the SDKs already.

Imports are over half of each run of the engine. The process that was started stays as a stub, in
its place among the engine's children. It lends the fork its arguments, variables, folder and
streams, passes on signals, and ends as the fork does. If the stub is killed, so is the fork.
"""

# ruff: noqa: PTH104, PTH109, PTH120 - each stub would pay for the import of pathlib.

import io
import marshal
import os
import signal
import socket
import sys
from itertools import dropwhile

SERVER = "ACCELFLEET_TEST_SERVER"
"""Holds the path of the server's socket. Without it, every process starts as it does for a user."""
COMMAND = "ACCELFLEET_TEST_COMMAND"
"""Set where a command may be forked too. A test that sends one a signal needs the real process."""
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_LIBRARIES = (
    *("boto3", "google.auth.transport.requests", "google.cloud.tpu_v2", "lightkube"),
    *("google.oauth2.credentials", "pulumi.dynamic", "rich.console", "rich.table", "typer"),
)


def _interpreter():
    """What was settled when Python started, and so has to be the same in the server."""
    read = ("PYTHONIOENCODING", "PYTHONUTF8", "PYTHONWARNINGS", "LANG", "LC_ALL")
    return [sys.prefix, sys.warnoptions, *map(os.environ.get, read)]


def hand_over():
    """At start-up, have the server run this process if it can. This returns only if it cannot."""
    words = list(dropwhile(("-u", "-P").__contains__, sys.orig_argv[1:])) or [""]
    if words[:3] == ["-m", "pip", "list"] and SERVER in os.environ:
        _list_packages(words)
    modules = ["pulumi.dynamic", *["accelfleet.cli", "live"] * (COMMAND in os.environ)]
    if not (
        words[0].endswith("pulumi-language-python-exec")
        or (words[0] == "-m" and words[1] in modules)
    ):
        return
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as server:
        if SERVER not in os.environ or server.connect_ex(os.environ[SERVER]):
            return
        variables = {key: value for key, value in os.environ.items() if key != COMMAND}
        home = os.getcwd() if words[0] == "-m" else os.path.dirname(words[0])
        path = sys.path if sys.flags.safe_path else [home, *sys.path]
        request = [_interpreter(), words, variables, os.getcwd(), path, os.getpid()]
        socket.send_fds(server, [marshal.dumps(request)], [0, 1, 2])
        if not (fork := server.recv(32)):
            return
        for number in _SIGNALS:
            signal.signal(number, lambda number, _: os.kill(int(fork), number))
        if status := server.recv(32):
            os._exit(int(status))
    os.kill(os.getpid(), signal.SIGKILL)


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


def _preload():
    """Import what a deployment does. The command line's consoles read their variables at import."""
    import gc
    import importlib
    import pkgutil

    import brisk
    import recall
    import sdks

    gc.disable()
    for name in ("components", "deploy", "dynamic_providers", "sandbox"):
        package = importlib.import_module(f"accelfleet.{name}")
        for found in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            sdks.load_resources(importlib.import_module(found.name))
    for name in _LIBRARIES:
        importlib.import_module(name)
    recall.install(SERVER)
    brisk.install(SERVER)
    sdks.share_aws_models()
    sdks.read_aws_models()
    sdks.spare_each_resource()
    _build_models(sys.modules["pydantic"].BaseModel)
    gc.freeze()
    gc.enable()


def _build_models(base):
    for model in base.__subclasses__():
        if model.__module__.startswith("accelfleet."):
            model.model_rebuild()
        _build_models(model)


def _accept(listener):
    """Serve until standard input ends. This returns in a new process for each connection.

    Nothing is loaded before the first, since many runs of the tests make none.
    """
    import select
    from functools import cache

    preload = cache(_preload)
    while listener in select.select([listener, sys.stdin], [], [])[0]:
        preload()
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        stub, _ = listener.accept()
        if not os.fork():
            listener.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            return stub
        stub.close()
    os._exit(0)


def _end_with(stub):
    """Have the kernel kill this process when the stub is gone, and tell the stub how this ends."""
    import fcntl

    def telling(status, leave=os._exit):
        stub.send(b"%d" % status)
        leave(status)

    os._exit = telling
    fcntl.fcntl(stub, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(stub, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(stub, fcntl.F_SETFL, os.O_ASYNC)
    stub.send(b"%d" % os.getpid())


def _become(variables, folder, stub_pid, streams):
    import tempfile

    import psutil

    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    sys.stdin = io.TextIOWrapper(io.BufferedReader(io.FileIO(0, closefd=False)))
    sys.stdout = io.TextIOWrapper(io.FileIO(1, "w", closefd=False), write_through=True)
    sys.stderr = io.TextIOWrapper(
        io.FileIO(2, "w", closefd=False), errors="backslashreplace", write_through=True
    )
    os.environ.clear()
    os.environ.update(variables)
    os.chdir(folder)
    tempfile.tempdir = None
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # A program finds its engine among its ancestors.
    parent, me = psutil.Process.parent, os.getpid()
    psutil.Process.parent = lambda one: psutil.Process(stub_pid) if one.pid == me else parent(one)


def _run(words):
    """Run a script or module as Python would, and give its exit status."""
    import runpy

    is_module = words[0] == "-m"
    sys.argv = words[is_module:]
    try:
        if is_module:
            runpy.run_module(words[1], run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(words[0], run_name="__main__")
    except SystemExit as end:
        if end.code is None or isinstance(end.code, int):
            return end.code or 0
        print(end.code, file=sys.stderr)
        return 1
    except BaseException:
        sys.excepthook(*sys.exc_info())
        return 1
    return 0


def serve(listener):
    import atexit
    import threading

    stub = _accept(listener)
    message, streams, _, _ = socket.recv_fds(stub, 1 << 18, 3)
    interpreter, words, variables, folder, sys.path[:], stub_pid = marshal.loads(message)
    if interpreter != _interpreter():
        os._exit(0)
    _end_with(stub)
    _become(variables, folder, stub_pid, streams)
    status = _run(words)
    # Python's own exit would go on to free all that the server has loaded, page by page.
    threading._shutdown()
    atexit._run_exitfuncs()
    os._exit(status)


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])))
