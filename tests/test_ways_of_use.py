"""A new project, a fleet in the stack's settings, a user's own program, and the installs."""

import json
import os
import subprocess
import sys
import sysconfig
import venv
import zipfile

import pytest
import yaml

from support.rehearsal import Deployed
from support.tools import ROOT, STACKS
from support.warming import LOOPBACK

pytestmark = pytest.mark.engine

TPU_ONLY = {
    "name": "inline",
    "gcp": {"project": "acme-ml", "zone": "us-east5-a"},
    "tpu_requests": {"one": {"tpu": "v5p-8", "slices": 2}},
}


def test_the_fleet_can_be_structured_config_and_its_faults_have_no_traceback(rehearsal):
    rehearsal.accelfleet("init", "--cloud", "gcp")
    settings = rehearsal.folder / "Pulumi.inline.yaml"
    settings.write_text(yaml.safe_dump({"config": {"accelfleet:fleet": TPU_ONLY}}))
    rehearsal.run("pulumi", "stack", "init", "inline")
    assert "QueuedResource" in rehearsal.run("pulumi", "preview").stdout

    settings.write_text(settings.read_text().replace("v5p-8", "v5p-9"))
    refused = rehearsal.run("pulumi", "preview", status=None)
    assert refused.returncode
    assert "accelfleet:fleet: tpu_requests.one.tpu" in refused.stdout
    assert "Traceback" not in refused.stdout + refused.stderr


def test_a_users_own_program_composes_components_with_its_resources(rehearsal):
    program = ROOT / "examples" / "own_program"
    rehearsal.run("pulumi", "stack", "init", "dev", cwd=program)
    rehearsal.run("pulumi", "up", "--yes", "--skip-preview", cwd=program)
    stack = Deployed.of(json.loads(rehearsal.run("pulumi", "stack", "export", cwd=program).stdout))
    [config_map] = stack.of_type("kubernetes:core/v1:ConfigMap")
    [namespace] = stack.of_type("kubernetes:core/v1:Namespace")
    assert config_map["inputs"]["metadata"]["namespace"] == namespace["inputs"]["metadata"]["name"]
    assert namespace["urn"] in config_map["dependencies"]
    assert set(stack.outputs["classes"]) == {"xsmall", "small"}


def _wheel(folder):
    """Built from an sdist, so that nothing stale in the checkout gets in."""
    subprocess.run([sys.executable, "-m", "build", "-o", folder, ROOT], check=True)
    [wheel] = folder.glob("*.whl")
    tops = {name.partition("/")[0] for name in zipfile.ZipFile(wheel).namelist()}
    assert {top for top in tops if not top.endswith(".dist-info")} == {"accelfleet"}
    return wheel


def _git(folder):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [_wheel, _git])
def test_an_install_runs_the_main_job_from_an_empty_folder(source, tmp_path):
    """The dependencies are borrowed from this environment, whose own accelfleet stays unseen."""
    home, empty = tmp_path / "venv", tmp_path / "empty"
    venv.create(home)
    empty.mkdir()
    install = ["--python", home / "bin" / "python", "install", "--no-deps", "--no-compile"]
    subprocess.run([sys.executable, "-m", "pip", *install, source(tmp_path)], check=True)
    [packages] = home.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    env = {key: value for key, value in os.environ.items() if not key.startswith("ACCELFLEET")}

    def run(program, *arguments):
        command = [home / "bin" / program, *arguments]
        return subprocess.check_output(command, cwd=empty, env=env | LOOPBACK, text=True)

    assert str(home) in run("python", "-c", "import accelfleet.cli as c; print(c.__file__)")
    # Both builds have one list of files, so one of them is enough to reach every cloud.
    small = yaml.safe_dump(TPU_ONLY | {"name": "research"})
    whole = (STACKS / "research.yaml").read_text()
    (empty / "fleet.yaml").write_text(whole if source is _wheel else small)
    assert "Rehearsed stack research" in run("accelfleet", "up", "fleet.yaml", "--sandbox", "-y")
