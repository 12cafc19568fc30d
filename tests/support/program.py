"""Run a Pulumi program in the sandbox, with one real provider in place of the stand-in."""

import json
import os
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

from accelfleet.sandbox.session import rehearse
from support.loopback.brisk import with_key_service
from support.loopback.stub import SERVER
from support.tools import built


class Program:
    def __init__(self, folder, env, wait):
        self._folder, self.env, self._wait = folder, env, wait

    def pulumi(self, *arguments):
        """Run a command that must succeed, and give what it printed."""
        out, err = self._folder / "pulumi.out", self._folder / "pulumi.err"
        with out.open("w") as stdout, err.open("w") as stderr:
            process = subprocess.Popen(
                ["pulumi", *with_key_service(arguments, SERVER)],
                cwd=self._folder,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )
        try:
            self._wait(lambda: process.poll() is not None, 600)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        assert process.wait() == 0, _diagnostics(out.read_text()) + err.read_text()
        return out.read_text()


def _diagnostics(printed):
    return printed.rpartition("\nDiagnostics:")[2].partition("\nOutputs:")[0]


@contextmanager
def program_with_real(package, rehearsal, text, wait):
    """The program has a new stack on the rehearsal's fleet. `wait(check, seconds)` passes time."""
    folder, plugin = rehearsal.folder, Path(built(f"pulumi-resource-{package}"))
    config = {"accelfleet:fleet": {"value": str(rehearsal.file)}}
    project = {"name": "own", "runtime": "python", "config": config}
    (folder / "Pulumi.yaml").write_text(json.dumps(project))
    (folder / "__main__.py").write_text(text)
    with (
        mock.patch.dict(os.environ, rehearsal.env, clear=True),
        rehearse(rehearsal.directory) as env,
    ):
        ports = env["PULUMI_DEBUG_PROVIDERS"].split(",")
        env["PULUMI_DEBUG_PROVIDERS"] = ",".join(p for p in ports if p.split(":")[0] != package)
        env["PATH"] = f"{plugin.parent}{os.pathsep}{env['PATH']}"
        program = Program(folder, env, wait)
        program.pulumi("stack", "init", "dev")
        yield program
