"""What `init --backend` writes and refuses, and what stops a shared stack before it is made."""

import os
from types import SimpleNamespace

import pytest
import yaml

from accelfleet.cli.console import Failure
from accelfleet.cli.scaffold import scaffold
from accelfleet.deploy import BadRequest
from accelfleet.deploy.engine import shared_state
from accelfleet.deploy.engine.shared_state import SharedState, backend_of
from accelfleet.sandbox.projects import twin

KEY = "awskms://alias/state?region=us-west-2"


@pytest.mark.long
@pytest.mark.parametrize(
    "url",
    [
        "s3://acme-state/fleets?region=us-west-2&awssdk=v2",
        "gs://acme_state",
        "azblob://state?storage_account=acme",
        "file:///mnt/shared/state",
        "https://api.pulumi.com",
    ],
)
def test_the_project_names_the_backend_and_the_workflow_and_sandbox_name_none(url, tmp_path):
    scaffold(tmp_path, ["aws"], None, url, KEY)
    assert yaml.safe_load((tmp_path / "Pulumi.yaml").read_text())["backend"] == {"url": url}
    assert yaml.safe_load((tmp_path / "Pulumi.ml.yaml").read_text())["secretsprovider"] == KEY
    workflow = (tmp_path / ".github/workflows/accelfleet.yml").read_text()
    assert "PULUMI_BACKEND_URL" not in workflow
    assert yaml.safe_load(workflow)["env"]["FLEET"] == "fleet.yaml"
    rehearsed = "".join(f.read_text() for f in twin(tmp_path / "s", tmp_path).glob("*.yaml"))
    assert url not in rehearsed
    assert KEY not in rehearsed


@pytest.mark.parametrize(
    ("url", "key", "said"),
    [
        ("", None, "not an address"),
        ("acme-state", None, "Write s3://BUCKET"),
        ("S3://acme-state", None, "Write s3://BUCKET"),
        ("http://pulumi.example", None, "Write s3://BUCKET"),
        ("s3://", None, "No bucket's name"),
        ("s3://Acme", None, "No bucket's name"),
        ("s3://acme\nname: x", None, "not an address"),
        ("https://[", None, "not an address"),
        ("https://", None, "No host"),
        ("file://~", None, "whole path"),
        ("file://./state", None, "whole path"),
        ("https://acme.s3.amazonaws.com", None, "a cloud's storage"),
        ("https://app.pulumi.com/acme", None, "org set-default"),
        ("s3://me:hunter2@acme", None, "credential"),
        ("s3://me:hunter2/x@acme", None, "credential"),
        ("https://hunter2@api.pulumi.com", None, "credential"),
        ("s3://acme?secret_access_key=hunter2", None, "credential"),
        ("s3://acme?endpoint=me:hunter2@minio", None, "credential"),
        ("azblob://acme?sv=1&sig=hunter2", None, "credential"),
        ("s3://acme", "hunter2", "not a key's address"),
        ("s3://acme", "hashivault://key?token=hunter2", "credential"),
        (None, KEY, "--backend too"),
    ],
)
def test_a_bad_address_is_refused_and_not_repeated(url, key, said, tmp_path):
    with pytest.raises(Failure, match=said) as refusal:
        scaffold(tmp_path, ["aws"], None, url, key)
    assert "hunter2" not in str(refusal.value)
    assert not list(tmp_path.iterdir())


def test_a_fleet_that_is_there_gets_a_project_but_only_one(tmp_path):
    text = (
        "name: lab\ngcp: {project: acme-ml, zone: us-central1-a}\ntpu_requests: {a: {tpu: v5e-4}}"
    )
    (tmp_path / "fleet.yaml").write_text(text)
    with pytest.raises(Failure, match="is called lab"):
        scaffold(tmp_path, ["aws"], "ml", "gs://acme")
    scaffold(tmp_path, ["aws"], None, "gs://acme")
    assert (tmp_path / "fleet.yaml").read_text() == text
    assert (tmp_path / "Pulumi.lab.yaml").exists()
    with pytest.raises(Failure, match=r"Pulumi\.yaml exists\. Name the backend"):
        scaffold(tmp_path, ["aws"], None, "gs://other")


@pytest.fixture
def space(tmp_path, monkeypatch):
    """In place of the engine's workspace. Nothing here opens a backend."""
    for name in [name for name in os.environ if name.startswith("PULUMI_")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(shared_state.automation.Stack, "create", lambda *_: None)
    return SimpleNamespace(env_vars={}, work_dir=str(tmp_path))


def test_a_new_stack_needs_a_key_that_can_be_shared(space, monkeypatch):
    monkeypatch.setenv("PULUMI_CONFIG_PASSPHRASE", "")  # As a secret that CI lacks is.
    said = []
    with pytest.raises(BadRequest, match="a passphrase that you share"):
        SharedState(space, "s3://acme", "ml", {}).create(said.append)
    SharedState(space, "https://api.pulumi.com", "ml", {}).create(said.append)
    assert not said
    SharedState(space, "s3://acme", "ml", {"secretsprovider": KEY}).create(said.append)
    assert space.secrets_provider == KEY
    assert len(said) == 1


def test_the_variable_outranks_the_project_only_on_purpose(space, monkeypatch):
    project, said = {"backend": {"url": "s3://acme/"}}, []
    monkeypatch.setenv("PULUMI_BACKEND_URL", "s3://acme?region=us-west-2")
    SharedState(space, backend_of(project, space), "ml", {}).prepare(said.append)
    assert not said
    monkeypatch.setenv("PULUMI_BACKEND_URL", "file://~")
    shared = SharedState(space, backend_of(project, space), "ml", {})
    shared.prepare(said.append)
    assert said
    with pytest.raises(BadRequest, match="Unset PULUMI_BACKEND_URL"):
        shared.create(said.append)
    assert not backend_of(project, SimpleNamespace(env_vars={"PULUMI_BACKEND_URL": "file://~"}))
    monkeypatch.setenv("ACCELFLEET_OTHER_BACKEND", "true")
    assert not backend_of(project, space)


def test_a_disk_that_is_not_mounted_is_named(space, tmp_path):
    with pytest.raises(BadRequest, match="Mount its disk"):
        SharedState(space, (tmp_path / "gone").as_uri(), "ml", {}).prepare(print)
