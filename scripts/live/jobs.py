"""Run one job that needs the accelerator, in the way that each kind is used."""

import base64
import json
import os
import shlex
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from accelfleet.config.data import items_at
from accelfleet.deploy import FleetStack
from live.fleets import POOL, TEAM

PATIENCE = 30 * 60
_IMAGE = "nvidia/cuda:12.4.1-base-ubuntu22.04"
_SAY, _SAID = "echo passed-$((6 * 7))", "passed-42"
"""Session Manager hides a command's exit status, and may echo its text."""


class Failed(Exception):
    """A step did not do what it should."""


def until(what: str, look: Callable[[], bool]) -> None:
    start = time.monotonic()
    while not look():
        if (waited := time.monotonic() - start) > PATIENCE:
            raise Failed(f"Gave up after {PATIENCE // 60} minutes of waiting for {what}.")
        time.sleep(min(waited, 15))


def printed(file: Path, *options: str) -> str:
    words = ["job", str(file), POOL, "--nodes", "1", "--name", "live", *options, "--", "nvidia-smi"]
    return subprocess.check_output([sys.executable, "-m", "accelfleet.cli", *words], text=True)


def on_kubernetes(stack: FleetStack, file: Path) -> None:
    cluster = stack.kubernetes("main")
    found = json.loads(printed(file, "--team", TEAM, "--image", _IMAGE, "--json"))
    [job] = found.get("items", [found])
    cluster.create("jobs", job)

    def complete() -> bool:
        [now] = cluster.listed("batch/v1", "jobs", namespace=job["metadata"]["namespace"])
        ends = {
            one["type"] for one in items_at(now, "status.conditions") if one["status"] == "True"
        }
        if "Failed" in ends:
            raise Failed("The job failed, so `nvidia-smi` found no GPU, or its image did not come.")
        return "Complete" in ends

    try:
        until("the job", complete)
    except Failed as error:
        raise Failed(f"{error} {stack.why('live', team=TEAM).model_dump_json()}") from None


def on_slurm(stack: FleetStack, file: Path) -> list[str]:
    """The command that submits the printed script on the controller, and waits for it."""
    [head] = stack.nodes("main/head")
    shell = stack.outputs().clusters["main"].shell_command or ""
    script = base64.b64encode(printed(file).encode()).decode()
    line = f"cd /tmp && echo {script} | base64 -d | sbatch --wait && {_SAY}"
    return [
        *shlex.split(shell.replace("POOL-INSTANCE_ID", f"head-{head.id}")),
        *("--document-name", "AWS-StartNonInteractiveCommand"),
        *("--parameters", json.dumps({"command": [f"sudo -i bash -c {shlex.quote(line)}"]})),
    ]


def on_tpu(stack: FleetStack, _: Path) -> list[str]:
    """The command that looks for the chip's device on the VM."""
    google = stack.fleet.gcp
    assert google
    node = stack.outputs().tpu_requests["chip1"].nodes[0].rpartition("/")[2]
    line = f"(test -e /dev/vfio/0 || test -e /dev/accel0) && {_SAY}"
    place = f"--project={google.project}", f"--zone={google.zone}"
    return ["gcloud", "compute", "tpus", "tpu-vm", "ssh", node, *place, "-q", f"--command={line}"]


def in_a_shell(command: list[str]) -> None:
    reading, writing = os.pipe()  # Session Manager ends a session whose input has ended.
    with os.fdopen(reading) as silence, os.fdopen(writing, "w"):
        ran = subprocess.run(
            command, stdin=silence, capture_output=True, text=True, timeout=PATIENCE, check=False
        )
    if _SAID not in ran.stdout:
        raise Failed(f"The job failed: {(ran.stdout + ran.stderr)[-1000:].strip()}")
