"""People who share a stack, each with a clone of the project, on the sandbox's cloud."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from support.loopback.stub import COMMAND
from support.warming import LOOPBACK


class Operator:
    """Has a home and a clone of their own, and the engine itself in place of the wrapper."""

    def __init__(self, home, clone_of=None):
        self.folder = home / "fleet"
        if clone_of:
            shutil.copytree(clone_of.folder, self.folder, ignore=lambda *_: [".accelfleet"])
        self.folder.mkdir(parents=True, exist_ok=True)
        engine = Path(os.environ["ACCELFLEET_SANDBOX_ENGINE"]).parent
        self.env = os.environ | {
            "HOME": str(home),
            "PULUMI_HOME": str(home / ".pulumi"),
            "ACCELFLEET_CACHE_DIR": str(home / ".cache"),
            "PATH": os.pathsep.join([str(engine), str(Path(sys.executable).parent), os.defpath]),
            "COLUMNS": "300",
            COMMAND: "1",
            **LOOPBACK,
        }
        del self.env["PULUMI_BACKEND_URL"], self.env["ACCELFLEET_OTHER_BACKEND"]

    def run(self, script, status=0, **variables):
        done = subprocess.run(
            ["bash", "-ec", script],
            cwd=self.folder,
            env=self.env | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    def write(self, name, text):
        (self.folder / name).write_text(text)

    def read(self, name):
        return (self.folder / name).read_text()


def backend(folder):
    folder.mkdir()
    return folder.as_uri()
