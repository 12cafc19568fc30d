"""What needs no deployment: bad input, broken surroundings, `init` and the small commands."""

import json
import os
import re
import subprocess
import sys

import jsonschema
import pytest
import yaml

from accelfleet.cli.scaffold import fleet_text
from accelfleet.config import load_fleet
from accelfleet.config.schema import fleet_schema
from accelfleet.deploy.engine.messages import remedy
from support.tools import EXAMPLES, STACKS, judge

RESEARCH = (STACKS / "research.yaml").read_text()


@pytest.mark.parametrize("command", ["preview", "up", "refresh", "status", "outputs", "destroy"])
def test_a_bad_fleet_exits_2_before_the_cloud_starts(command, offline):
    offline.write(RESEARCH.replace("nodes: 4", "nodez: 4"))
    result = offline.cli(command, status=2)
    assert result.stderr.startswith(f"{offline.file}:11: clusters.train.pools.h100.nodez: ")
    assert not offline.directory.exists()


def test_validate_goes_through_every_file(offline):
    offline.write(RESEARCH.replace("nodes: 4", "nodes: 4, overrides: {ImageID: default}"))
    files = ("missing.yaml", "fleet.yaml", STACKS / "aws.yaml")
    result = offline.accelfleet("validate", *files, "--json", status=2)
    missing, override = json.loads(result.stdout)["faults"]
    assert "No such file" in missing["message"]
    assert override["line"] == 11
    assert "ImageId" in override["message"]


def test_validate_loads_neither_pulumi_nor_a_cloud_sdk():
    command = [sys.executable, "-X", "importtime", "-m", "accelfleet.cli", "validate"]
    log = subprocess.run([*command, STACKS / "research.yaml"], capture_output=True, text=True)
    imported = {line.split("|")[-1].strip().partition(".")[0] for line in log.stderr.splitlines()}
    assert "valid" in log.stdout
    assert not imported & {"pulumi", "botocore", "google", "grpc"}


@pytest.mark.long
@pytest.mark.parametrize(
    ("own", "foreign"), [("aws", {"pulumi_gcp", "google.cloud"}), ("gcp", {"pulumi_aws", "boto3"})]
)
def test_one_clouds_components_load_nothing_of_the_others(own, foreign):
    code = f"import sys, accelfleet.components.{own}; print(*sys.modules)"
    assert not foreign & set(
        subprocess.check_output([sys.executable, "-c", code], text=True).split()
    )


@pytest.fixture(scope="module")
def editor():
    schema = fleet_schema()
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


@pytest.mark.parametrize("clouds", [["aws"], ["gcp"], ["aws", "gcp"]])
def test_each_new_fleet_is_valid_for_us_and_for_an_editor(clouds, editor):
    text = fleet_text(clouds, "ml")
    assert len(load_fleet("fleet.yaml", text.encode()).clusters) == len(clouds)
    editor.validate(yaml.safe_load(text))


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_schema_takes_each_example_and_refuses_a_wrong_key(name, editor):
    fleet = yaml.safe_load((STACKS / f"{name}.yaml").read_text())
    fleet = json.loads(json.dumps(fleet, default=str))
    editor.validate(fleet)
    next(iter(fleet["clusters"].values()))["poolz"] = {}
    assert not editor.is_valid(fleet)


def test_init_writes_nothing_over_a_project_or_under_a_bad_name(offline):
    assert "Try 'my-lab'" in offline.accelfleet("init", "--name", "My Lab", status=2).stderr
    offline.file.write_text("mine")
    assert "fleet.yaml exists" in offline.accelfleet("init", status=2).stderr
    assert [(f.name, f.read_text()) for f in offline.folder.iterdir()] == [("fleet.yaml", "mine")]


def test_actionlint_passes_the_workflow_and_fails_a_broken_one(offline, judges):
    offline.accelfleet("init")
    workflow = offline.folder / ".github" / "workflows" / "accelfleet.yml"
    subprocess.run([judge("actionlint"), workflow], check=True)
    workflow.write_text(workflow.read_text().replace("needs: validate", "needs: nothing"))
    assert subprocess.run([judge("actionlint"), workflow]).returncode == 1


def test_zizmor_finds_nothing_in_what_init_writes_and_finds_a_tag_that_can_move(offline, judges):
    offline.accelfleet("init")
    argv = [judge("zizmor", "commands"), "--offline", offline.folder / ".github"]
    ran = subprocess.run(argv, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    action = offline.folder / ".github" / "actions" / "set-up" / "action.yml"
    action.write_text(re.sub("@[0-9a-f]{40}", "@v7", action.read_text()))
    assert "unpinned-uses" in subprocess.run(argv, capture_output=True, text=True).stdout


def test_version_and_completion(offline):
    assert offline.accelfleet("--version").stdout.startswith("accelfleet 0.")
    offline.env |= {
        "_ACCELFLEET_COMPLETE": "complete_bash",
        "COMP_WORDS": "accelfleet preview --fail",
        "COMP_CWORD": "2",
    }
    assert offline.accelfleet().stdout.split() == ["--fail-on-loss"]


def test_a_missing_engine_is_one_line(offline):
    offline.write(RESEARCH)
    code = "import sys, accelfleet.cli.__main__ as m; sys.executable = '/absent/python'; m.main()"
    result = subprocess.run(
        [sys.executable, "-c", code, "preview", offline.file, "--sandbox"],
        env=offline.env | {"PATH": os.devnull},
        capture_output=True,
        text=True,
    )
    [line] = result.stderr.splitlines()
    assert (result.returncode, "Install it from" in line) == (1, True)


@pytest.mark.parametrize(
    ("unset", "fix"),
    [
        (["PULUMI_CONFIG_PASSPHRASE"], "Set PULUMI_CONFIG_PASSPHRASE"),
        (["AWS_ACCESS_KEY_ID", "AWS_SHARED_CREDENTIALS_FILE"], "No AWS credentials"),
    ],
)
def test_a_missing_secret_is_one_line_with_the_fix(unset, fix, rehearsal):
    rehearsal.write(RESEARCH)
    without = [word for name in unset for word in ("-u", name)]
    command = rehearsal.argv("preview", rehearsal.file)
    home = f"HOME={rehearsal.folder}"
    [line] = rehearsal.run("env", *without, home, *command, status=1).stderr.splitlines()
    assert fix in line


def test_a_stack_that_does_not_exist_is_named(rehearsal):
    rehearsal.write(RESEARCH)
    assert "no stack named research" in rehearsal.cli("outputs", status=2).stderr
    assert "no stack named prdo" in rehearsal.cli("destroy", "-y", "-s", "prdo", status=2).stderr


def test_the_sdks_own_words_for_bad_credentials_have_a_remedy():
    from botocore import exceptions
    from google.auth._default import _CLOUD_SDK_MISSING_CREDENTIALS

    expired = exceptions.ClientError({"Error": {"Code": "ExpiredToken"}}, "GetCallerIdentity")
    for error, fix in [
        (expired, "have expired"),
        (exceptions.UnauthorizedSSOTokenError(), "aws sso login"),
        (exceptions.ProfileNotFound(profile="prod"), "--profile prod"),
        (_CLOUD_SDK_MISSING_CREDENTIALS, "gcloud auth application-default login"),
    ]:
        assert fix in remedy(str(error), "stack")
    assert remedy("the cluster is Failed", "stack") is None


def test_the_sandbox_withholds_real_credentials_and_passes_on_the_exit_status(offline):
    real = {"AWS_PROFILE": "real", "PULUMI_ACCESS_TOKEN": "real", "GOOGLE_CREDENTIALS": "real"}
    offline.env |= real
    seen = offline.run("sh", "-c", "env; exit 7", status=7).stdout
    assert not [name for name in real if f"{name}=" in seen]
    assert "AWS_ENDPOINT_URL=http://127.0.0.1:" in seen


def test_the_guard_that_keeps_every_rehearsal_on_loopback_is_armed(offline):
    """The audit event alone is raised: nothing is looked up."""
    code = "import sys; sys.audit('socket.getaddrinfo', 'example.invalid', 443, 0, 0, 0)"
    assert "example.invalid" in offline.run(sys.executable, "-c", code, status=70).stderr


@pytest.mark.parametrize(
    ("command", "argument", "status"),
    [
        ("validate", "no.yaml", 2),
        ("cost", STACKS / "research.yaml", 0),
        ("where", "h1000", 2),
    ],
)
def test_a_command_takes_its_argument_after_two_dashes_too(command, argument, status, offline):
    direct = offline.accelfleet(command, argument, status=status)
    parsed = offline.accelfleet(command, "--", argument, status=status)
    assert (direct.stdout, direct.stderr) == (parsed.stdout, parsed.stderr)
