"""The server that imports what a deployment needs, once, and then forks for each `stub.py`."""

import atexit
import fcntl
import gc
import importlib
import io
import marshal
import os
import pkgutil
import runpy
import select
import signal
import socket
import sys
import tempfile
import threading
from functools import cache

from stub import SERVER, interpreter

_LIBRARIES = (
    *("boto3", "google.auth.transport.requests", "google.cloud.tpu_v2", "lightkube"),
    *("google.oauth2.credentials", "pulumi.dynamic", "rich.console", "rich.table", "typer"),
    *("grpc._channel", "grpc._server", "httpx2", "netrc"),
)


def _preload():
    """Import and read what a command or a deployment would."""
    import brisk
    import recall
    import sdks

    gc.disable()
    for name in ("cli", "components", "deploy", "dynamic_providers", "importers", "sandbox"):
        package = importlib.import_module(f"accelfleet.{name}")
        for found in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if not found.name.endswith("__main__"):
                sdks.load_resources(importlib.import_module(found.name))
    for name in _LIBRARIES:
        importlib.import_module(name)
    recall.install(SERVER)
    brisk.install(SERVER)
    sdks.share_aws_models()
    sdks.read_aws_models()
    sdks.share_trusted_roots()
    sdks.spare_each_resource()
    _read_catalogs()
    _build_models(sys.modules["pydantic"].BaseModel)
    gc.freeze()
    gc.enable()


def _read_catalogs():
    import httpx2

    from accelfleet.catalog import ec2, ec2_zones, gce_zones, prices
    from accelfleet.sandbox.aws import account

    for read in (ec2._snapshot, ec2_zones._snapshot, gce_zones.snapshot, prices._snapshot):
        read()
    account._data("instance_types")
    account._zones("us-west-2")
    httpx2.create_ssl_context()


def _build_models(base):
    for model in base.__subclasses__():
        if model.__module__.startswith("accelfleet."):
            model.model_rebuild()
        _build_models(model)


def _accept(listener):
    """Serve until standard input ends. This returns in a new process for each connection.

    Nothing is loaded before the first, since many runs of the tests make none.
    """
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

    def telling(status, leave=os._exit):
        stub.send(b"%d" % status)
        leave(status)

    os._exit = telling
    fcntl.fcntl(stub, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(stub, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(stub, fcntl.F_SETFL, os.O_ASYNC)
    stub.send(b"%d" % os.getpid())


def _become(variables, folder, stub_pid, streams):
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
    stub = _accept(listener)
    message, streams, _, _ = socket.recv_fds(stub, 1 << 18, 3)
    theirs, words, variables, folder, sys.path[:], stub_pid = marshal.loads(message)
    if theirs != interpreter():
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
