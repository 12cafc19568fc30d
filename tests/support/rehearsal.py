"""Drive the CLI and the real engine as a user does, in a sandbox of the test's own."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass

import yaml

from support.loopback.brisk import with_key_service
from support.loopback.stub import COMMAND, SERVER
from support.warming import LOOPBACK


class Rehearsal:
    def __init__(self, folder):
        self.folder = folder
        self.file = folder / "fleet.yaml"
        self.directory = folder / "sandbox"
        self.env = os.environ | {
            "ACCELFLEET_SANDBOX_DIR": str(self.directory),
            "COLUMNS": "160",
            **LOOPBACK,
        }
        self.env.pop("PIP_DISABLE_PIP_VERSION_CHECK", None)  # Most users have not set it.
        self.name = None

    def write(self, fleet):
        """Save the fleet, given as text or data."""
        text = fleet if isinstance(fleet, str) else yaml.safe_dump(fleet, sort_keys=False)
        self.file.write_text(text)
        self.name = yaml.safe_load(text)["name"]

    def start_from(self, deployed):
        """Take a copy of a deployed example: its cloud, its state and its fleet."""
        shutil.copytree(deployed.folder / "sandbox", self.directory)
        self.write((deployed.folder / "fleet.yaml").read_text())

    def edit(self, *pairs):
        """Replace text in the fleet file."""
        text = self.file.read_text()
        for old, new in pairs:
            assert old in text
            text = text.replace(old, new, 1)
        self.write(text)

    def argv(self, *arguments):
        return [sys.executable, "-P", "-m", "accelfleet.cli", *map(str, arguments)]

    def accelfleet(self, *arguments, status=0, cwd=None, input="", interleaved=False):
        """Run any command line. `status=None` takes any exit status.

        With `interleaved`, `stdout` holds both streams, as a terminal would show them.
        """
        result = subprocess.run(
            self.argv(*arguments),
            cwd=cwd or self.folder,
            env=self.env | {COMMAND: "1"} | ({"PYTHONUNBUFFERED": "1"} if interleaved else {}),
            input=input,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT if interleaved else subprocess.PIPE,
            text=True,
            timeout=600,
        )
        assert status in (None, result.returncode), result.stdout + (result.stderr or "")
        return result

    def cli(self, command, *flags, **options):
        """Run `accelfleet COMMAND fleet.yaml --sandbox FLAGS`."""
        return self.accelfleet(command, self.file, "--sandbox", *flags, **options)

    def json(self, command, *flags, **options):
        return json.loads(self.cli(command, "--json", *flags, **options).stdout)

    def run(self, program, *arguments, **options):
        """Run a command under `accelfleet sandbox run`."""
        arguments = with_key_service(arguments, SERVER)
        return self.accelfleet("sandbox", "run", "--", program, *arguments, **options)

    def export(self):
        stack = f"organization/accelfleet/{self.name}"
        result = self.run("pulumi", "stack", "export", "--show-secrets", "--stack", stack)
        return json.loads(result.stdout)


@dataclass
class Deployed:
    """A stack export, with its secrets in the clear."""

    resources: list[dict]

    @classmethod
    def of(cls, export):
        return cls(_revealed((export["deployment"] or {}).get("resources") or []))

    @property
    def outputs(self):
        return self.of_type("pulumi:pulumi:Stack")[0]["outputs"]

    def of_type(self, token):
        return [resource for resource in self.resources if resource["type"] == token]


def _revealed(value):
    if isinstance(value, list):
        return [_revealed(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "plaintext" in value:
        return _revealed(json.loads(value["plaintext"]))
    return {key: _revealed(item) for key, item in value.items()}
