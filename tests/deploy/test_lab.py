"""examples/lab on a shared backend, as docs/lab.md tells it, and the demo's last screen."""

import json
import re
import shlex
import shutil

import pytest
from typer.main import get_command

from accelfleet.cli.main import app
from accelfleet.cli.summary import print_summary
from accelfleet.config import load_fleet
from accelfleet.config.outputs import FleetOutputs
from accelfleet.sandbox import faults, record
from accelfleet.sandbox.gcp import gke_objects
from accelfleet.sandbox.session import open_store
from support import pages
from support.operators import Operator, backend
from support.tools import ROOT

pytestmark = pytest.mark.engine

PAGE, FLEET = "docs/lab.md", "examples/lab/fleet.yaml"
MAKEFILE = (ROOT / "Makefile").read_text()


def follow(operator, start):
    command = pages.shown(PAGE, start)
    command.check(printed := operator.run(f"{command.line} 2>&1", command.status))
    return printed


def test_two_operators_run_the_lab(cloud, tmp_path, capsys):
    store, ann = open_store(cloud), Operator(tmp_path / "ann")
    shutil.copytree((ROOT / FLEET).parent, ann.folder, dirs_exist_ok=True)
    shared = backend(tmp_path / "state")
    ann.write("Pulumi.yaml", ann.read("Pulumi.yaml").replace("file:///mnt/lab/state", shared))
    faults.inject(store, *re.search(r"sandbox inject (\S+) (\S+)", MAKEFILE).groups())

    printed = follow(ann, "accelfleet up")
    assert "  main/h100: created" in printed
    assert "main/tune: failed while creating gcp:container:NodePool lab-main/tune" in printed
    assert "gcloud container clusters get-credentials" in printed
    assert "\x1b" not in printed
    assert list((tmp_path / "state").rglob("lab.json"))
    with store.open() as fake:
        pools = {one["name"]: one["config"] for one in gke_objects.pools(fake).values()}
    assert pools["h100"]["reservationAffinity"]["values"] == ["lab-h100"]
    machines = {one.machine: one.count for one in record.bill(store) if one.noun == "pool"}
    assert (machines["a3-megagpu-8g"], machines["a2-highgpu-8g"]) == (4, 2)
    assert "a2-ultragpu-8g" not in machines
    held = record.holdings(store)
    namespaces = {one.part for one in held if one.noun == "namespace"}
    assert namespaces == {"team-language", "team-vision", "team-students"}

    bo = Operator(tmp_path / "bo", clone_of=ann)
    outputs = FleetOutputs.model_validate_json(bo.run("accelfleet outputs fleet.yaml --json"))
    assert outputs.pools["main/tune"].choice == 1
    assert outputs.teams["vision"]["main"].quota == {"h100": 8, "tune": 8}
    check_the_demos_screen(outputs, capsys)

    faults.inject(store, "reservation-ending", "main/h100")
    status = json.loads(bo.run("accelfleet status fleet.yaml --check --json", 5))
    assert ["lab-h100" in json.dumps(one) for one in status["attention"]] == [True]

    (edit,) = (text for language, text in pages.blocks(ROOT / PAGE) if language == "diff")
    bo.write("fleet.yaml", pages.edited(bo.read("fleet.yaml"), edit))
    follow(bo, "accelfleet preview")
    assert record.holdings(store) == held


def check_the_demos_screen(outputs, capsys):
    """The demo is the same `up` with --sandbox, and two more lines from make."""
    assert f"DEMO := {FLEET}\n" in MAKEFILE
    print_summary("lab", load_fleet(ROOT / FLEET), outputs, f"{FLEET} --sandbox", sandbox=True)
    lines = (screen := capsys.readouterr().out).splitlines()
    assert len(lines) <= 28
    assert max(map(len, lines)) <= 100
    for part in ("is the sandbox", "32 h100-mega", "a month", "$320,000", "stock at choice 1"):
        assert part in screen
    for line in lines[lines.index("Next:") + 2 :: 2]:
        (program, *words), command = shlex.split(line), get_command(app)
        assert program == "accelfleet"
        assert {"sandbox", "--sandbox"} & set(words)
        while hasattr(command, "commands"):
            command, words = command.commands[words[0]], words[1:]
        command.make_context(program, words)
