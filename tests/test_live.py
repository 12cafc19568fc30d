"""`make live-test`, on the sandbox. It shows that the steps work, and nothing about a cloud."""

import json
import os
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest

from accelfleet.config.file.loader import parse_fleet
from accelfleet.plan import cost
from accelfleet.sandbox import faults, record
from accelfleet.sandbox.session import open_store
from support.loopback.stub import COMMAND
from support.tools import ROOT

sys.path.append(str(ROOT / "scripts"))
from live import fleets, jobs
from live.__main__ import KINDS, redacted

PLACE = fleets.Place("us-east-2", "acme-ml", "us-central1-b", "us-west4-a")
STEPS = ["doctor", "up", "second plan", "job", "grow", "refused loss", "shrink"]
LAST = [("destroy", "passed"), ("leftovers", "passed")]


class Live:
    def __init__(self, rehearsal):
        self.top, self.folder = rehearsal.folder, rehearsal.folder / "live-test" / "sandbox"
        path = os.pathsep.join([rehearsal.env["PYTHONPATH"], str(ROOT / "scripts")])
        self.env = rehearsal.env | {"PYTHONPATH": path}
        self.store = open_store(self.folder / "sandbox")

    def start(self, *words, **variables):
        pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
        command = [sys.executable, "-m", "live", "--sandbox", *words]
        return subprocess.Popen(
            command,
            cwd=self.top,
            env=self.env | variables,
            text=True,
            start_new_session=True,
            **pipes,
        )

    def run(self, *words, status=0, answer="y\n"):
        with self.start(*words, **{COMMAND: "1"}) as process:
            try:
                said = process.communicate(answer, timeout=600)[0]
            finally:
                process.kill()
        assert process.returncode == status, said
        return said

    def steps(self, kind):
        report = json.loads((self.folder / "report.json").read_text())
        assert report["where"] == "the sandbox, and no cloud"
        return [(one["step"], one["result"]) for one in report["kinds"][kind]["steps"]]

    def left(self):
        return [*record.holdings(self.store), *self.folder.glob("*/fleet.yaml")]


@pytest.fixture
def live(rehearsal):
    return Live(rehearsal)


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_passes_every_step_and_leaves_nothing(live, kind):
    live.run(kind)
    shell = {"job": "skipped"} if kind in ("hyperpod-slurm", "tpu") else {}
    assert live.steps(kind) == [(step, shell.get(step, "passed")) for step in STEPS] + LAST
    assert not live.left()


def test_a_failure_ends_the_steps_and_destroys(live):
    faults.inject(live.store, "stockout", "chip1")
    assert "tpu: up failed." in live.run("tpu", status=1)
    assert live.steps("tpu") == [("doctor", "passed"), ("up", "failed"), *LAST]
    assert not live.left()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_ctrl_c_destroys_and_after_a_kill_the_next_run_does(live, number):
    with live.start("tpu", "--yes") as process:
        assert any(line.startswith("tpu: up passed") for line in process.stdout)
        assert "Go on?" not in live.run("tpu", status=1)  # It leaves the first run's fleet alone.
        assert record.holdings(live.store)
        os.killpg(process.pid, number)
        process.communicate(timeout=300)
    if number == signal.SIGINT:
        assert (process.returncode, live.steps("tpu")[-2:]) == (130, LAST)
    else:
        assert "An earlier run left" in live.run("tpu", status=1, answer="n\n")
    assert not live.left()


@pytest.mark.parametrize("answer", ["n\n", "\n", ""])
def test_it_says_the_cost_and_makes_nothing_without_a_yes(offline, answer):
    live = Live(offline)
    said = live.run(status=1, answer=answer)
    assert said.count("an hour") == len(KINDS) and "Go on?" in said
    assert not live.left() and not (live.folder / "report.json").exists()


@pytest.mark.parametrize("kind", KINDS)
def test_each_fleet_has_a_whole_price_and_no_warning(kind):
    fleet = parse_fleet(fleets.fleet(kind, "live", PLACE, 2))
    assert cost.estimate(fleet).unpriced == []
    assert list(fleet.warnings()) == []


def test_a_report_names_no_secret_account_or_person():
    text = "hunter22 in acme-ml: arn:aws:iam::123456789012:user/a, a.b@acme.com, ASIA" + "A" * 16
    hidden = "[hidden] in [hidden]: arn:aws:iam::[hidden]:user/a, [hidden], [hidden]"
    assert redacted(text, {"AWS_SESSION_TOKEN": "hunter22", "USER": "user/a"}, "acme-ml") == hidden


@pytest.mark.parametrize("status", [0, 1])
def test_a_job_in_a_shell_passes_only_if_it_ran_and_ended_well(tmp_path, monkeypatch, status):
    """Like Session Manager, this `aws` echoes the command and hides its exit status."""
    programs = {
        "aws": f"""#!{sys.executable}
import json, os, sys
assert sys.argv[1:7] == "ssm start-session --target c_head-i-1 --document-name".split() + [
    "AWS-StartNonInteractiveCommand"]
[line] = json.loads(sys.argv[-1])["command"]
print(line, flush=True)
os.system(line)
""",
        "sudo": '#!/bin/sh\nshift\nexec "$@"\n',
        "sbatch": f"#!/bin/sh\ncat > {tmp_path}/script\nexit {status}\n",
    }
    for name, text in programs.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    (file := tmp_path / "f.yaml").write_text(
        json.dumps(fleets.fleet("hyperpod-slurm", "live", PLACE, 1))
    )
    main = SimpleNamespace(shell_command="aws ssm start-session --target c_POOL-INSTANCE_ID")
    stack = SimpleNamespace(
        nodes=lambda _: [SimpleNamespace(id="i-1")],
        outputs=lambda: SimpleNamespace(clusters={"main": main}),
    )
    if status:
        with pytest.raises(jobs.Failed):
            jobs.in_a_shell(jobs.on_slurm(stack, file))
    else:
        jobs.in_a_shell(jobs.on_slurm(stack, file))
    assert (tmp_path / "script").read_text() == jobs.printed(file)
