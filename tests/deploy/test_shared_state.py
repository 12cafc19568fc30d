"""The steps of docs/state.md, on backends on disk and the sandbox's cloud."""

import base64
import json
import re
import textwrap

import pytest

from accelfleet.sandbox import faults, record
from accelfleet.sandbox.server import Reply, serve
from accelfleet.sandbox.session import open_store
from support.operators import Operator, backend
from support.tools import ROOT, SLOW, STACKS

pytestmark = pytest.mark.engine

EXPORT, IMPORT, REMOVE = map(
    textwrap.dedent,
    re.findall(r"^ +```sh\n(.*?)^ +```", (ROOT / "docs/state.md").read_text(), re.S | re.M),
)
SMALL = """\
name: ml
gcp: {project: acme-ml, zone: us-east5-a}
tpu_requests:
  sweep: {tpu: v5p-32, capacity: spot}
"""
RESEARCH = (STACKS / "research.yaml").read_text().replace("name: research", "name: ml")


@pytest.mark.parametrize("own_project", [True, pytest.param(False, marks=SLOW)])
def test_a_stack_moves_and_a_second_operator_deploys_it(cloud, tmp_path, own_project):
    old, new, store = backend(tmp_path / "old"), backend(tmp_path / "new"), open_store(cloud)
    ann, fleet = Operator(tmp_path / "ann"), SMALL if own_project else RESEARCH
    if own_project:
        ann.run("accelfleet init")
    ann.write("fleet.yaml", fleet)
    ann.run(f"pulumi login {old}; accelfleet up fleet.yaml --yes")
    held = record.holdings(store)

    if own_project:
        ann.run(EXPORT)
        ann.write("Pulumi.yaml", ann.read("Pulumi.yaml") + f"backend: {{url: {new}}}\n")
    else:
        ann.run(EXPORT.replace("pulumi", "pulumi -C .accelfleet/project"))
        ann.run(f"accelfleet init --backend {new}")
    assert "plaintext" not in ann.read("state.json")
    ann.run(IMPORT)
    ann.run(REMOVE, OLD=old)
    assert not list((tmp_path / "old").rglob("stacks/*/ml.json"))
    ann.run("echo ours | pulumi stack change-secrets-provider passphrase --stack ml")

    bob = Operator(tmp_path / "bob", clone_of=ann)
    assert "passphrase is wrong" in bob.run("accelfleet preview fleet.yaml", 1)
    bob.env["PULUMI_CONFIG_PASSPHRASE"] = "ours"
    assert "warning" not in bob.run("accelfleet preview fleet.yaml --expect-no-changes").lower()
    edited = fleet.replace(
        "tpu_requests:\n", "tpu_requests:\n  more: {tpu: v5p-8, zone: us-east5-a}\n"
    )
    bob.write("fleet.yaml", edited.replace("nodes: 2}", "nodes: 3}"))
    bob.run("accelfleet up fleet.yaml --yes")
    assert held < record.holdings(store)
    assert bob.read("Pulumi.ml.yaml") == ann.read("Pulumi.ml.yaml")
    if not own_project:
        faults.inject(store, "preempt", "sweep")
        bob.run("accelfleet heal fleet.yaml")
        assert not json.loads(bob.run("accelfleet status fleet.yaml --json 2>/dev/null"))["strays"]
        bob.run("accelfleet destroy fleet.yaml --yes")
        assert {one.noun for one in record.holdings(store)} <= {"bucket", "registry"}


@SLOW
def test_a_new_project_is_kept_apart_from_the_sandbox_and_from_other_backends(cloud, tmp_path):
    shared, ann = backend(tmp_path / "shared"), Operator(tmp_path / "ann")
    ann.write("fleet.yaml", SMALL)
    ann.run(f"accelfleet init --backend {shared}")
    settings = ann.read("Pulumi.ml.yaml")
    apart = {"ACCELFLEET_SANDBOX_DIR": str(tmp_path / "apart")}
    ann.run("accelfleet sandbox run -- accelfleet preview fleet.yaml", **apart)
    ann.run("accelfleet preview fleet.yaml --sandbox", **apart)
    assert not list((tmp_path / "shared").iterdir())
    up, other = "accelfleet up fleet.yaml --yes", backend(tmp_path / "other")
    assert "outranks" in ann.run(up, 2, PULUMI_BACKEND_URL=other)
    assert "that you share" in ann.run(up, 2, PULUMI_CONFIG_PASSPHRASE="")
    assert ann.read("Pulumi.ml.yaml") == settings

    bob = Operator(tmp_path / "bob", clone_of=ann)
    assert "Commit Pulumi.ml.yaml" in ann.run(f"umask 002; {up}")
    assert all(one.stat().st_mode & 0o040 for one in (tmp_path / "shared").rglob("*"))
    assert "lacks the stack's salt" in bob.run(up)
    ann.run("accelfleet preview fleet.yaml --expect-no-changes")


def kms(request):
    """Encrypt and Decrypt, with a cipher that only reverses."""
    call = json.loads(request.body)
    given, made = sorted(("Plaintext", "CiphertextBlob"), key=lambda key: key not in call)
    text = base64.b64encode(base64.b64decode(call[given])[::-1]).decode()
    return Reply(200, json.dumps({made: text}))


@SLOW
def test_a_kms_key_needs_no_passphrase_and_outlasts_settings_that_lack_it(cloud, tmp_path):
    shared, ann = backend(tmp_path / "shared"), Operator(tmp_path / "ann")
    del ann.env["PULUMI_CONFIG_PASSPHRASE"]
    ann.write("fleet.yaml", SMALL)
    with serve(kms) as url:
        key = f"awskms://alias/state?region=us-west-2&awssdk=v1&endpoint={url}"
        ann.run(f"accelfleet init --backend {shared} --secrets-provider '{key}'")
        ann.run("accelfleet up fleet.yaml --yes")
        assert "encryptedkey" in ann.read("Pulumi.ml.yaml")
        bob = Operator(tmp_path / "bob", clone_of=ann)
        bob.run("accelfleet preview fleet.yaml --expect-no-changes")
        (bob.folder / "Pulumi.ml.yaml").unlink()
        bob.write("fleet.yaml", SMALL + "  more: {tpu: v5p-8}\n")
        assert "lock its other operators out" in bob.run("accelfleet up fleet.yaml --yes", 2)
        bob.write("Pulumi.ml.yaml", f"secretsprovider: {json.dumps(key)}")
        bob.run("accelfleet up fleet.yaml --yes")
        state = json.loads(ann.run("pulumi stack export --stack ml --show-secrets"))
    assert state["deployment"]["secrets_providers"]["type"] == "cloud"
