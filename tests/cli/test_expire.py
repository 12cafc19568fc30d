"""What `expire` prints, and the job that `init` writes for it."""

import json
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
import yaml

from accelfleet.cli.console import Failure, Status
from accelfleet.cli.expire import expire
from accelfleet.cli.scaffold import scaffold
from accelfleet.deploy.expiring import Expired
from support import pages

END = datetime(2027, 1, 25, 9, tzinfo=UTC)


def giving(**actions):
    rows = [
        Expired(name=f"c/{name}", expires=END, action=action, why=why)
        for name, (action, why) in actions.items()
    ]
    return SimpleNamespace(stack=SimpleNamespace(expire=lambda: rows))


def test_each_has_a_line_and_one_failure_fails_the_command(capsys):
    with pytest.raises(Failure, match=r"Could not release c/b\.") as failure:
        expire(giving(a=("released", None), b=("failed", "Denied."), c=("skipped", "Kept.")), False)
    assert failure.value.status == Status.FAILED
    assert capsys.readouterr().out.splitlines() == [
        "c/a expired at 2027-01-25 09:00 UTC. Released.",
        "c/b expired at 2027-01-25 09:00 UTC. Not released. Denied.",
        "c/c expired at 2027-01-25 09:00 UTC. Skipped. Kept.",
    ]


def test_the_manual_shows_what_is_printed(capsys):
    row = Expired(name="train/h100", expires=END, action="released", why=None)
    expire(SimpleNamespace(stack=SimpleNamespace(expire=lambda: [row])), False)
    pages.shown("docs/fixed-time.md", "accelfleet expire").check(capsys.readouterr().out)


def test_json_has_the_rows_and_nothing_else(capsys):
    expire(giving(), True)
    assert json.loads(capsys.readouterr().out) == []
    expire(giving(a=("released", None)), True)
    row = {"name": "c/a", "expires": "2027-01-25T09:00:00Z", "action": "released", "why": None}
    assert json.loads(capsys.readouterr().out) == [row]


def test_the_hourly_job_is_off_at_first_has_its_own_identity_and_runs_alone(tmp_path):
    scaffold(tmp_path, ["aws"], "ml")
    workflow = yaml.safe_load((tmp_path / ".github/workflows/accelfleet.yml").read_text())
    jobs, hourly = workflow["jobs"], workflow[True]["schedule"][1]["cron"]  # YAML's `on`.
    upkeep = jobs.pop("upkeep")
    assert (
        f"vars.ACCELFLEET_UPKEEP == 'true' && github.event.schedule == '{hourly}'" in upkeep["if"]
    )
    assert f"github.event.schedule != '{hourly}'" in jobs["validate"]["if"]
    assert upkeep["environment"] not in [job.get("environment") for job in jobs.values()]
    assert upkeep["env"]["ACCELFLEET_READ_ONLY"] == "true"
    commands = [step["run"].split()[1] for step in upkeep["steps"] if "run" in step]
    assert commands == ["expire", "heal"]
