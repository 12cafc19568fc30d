"""Fleet files and state from each release open, and get today's defaults with nothing given up.

A preview with no other change pins every type token, child name and provider import path in them.
"""

import json

import pytest

from accelfleet.sandbox import record
from accelfleet.sandbox.store import Store
from support.tools import ROOT, SLOW

RELEASED = ROOT / "tests" / "fixtures" / "released"
SAVED = sorted(RELEASED.glob("*/*.yaml"))
CREATED = (
    *(":Ledger", ":Setting", ":LogGroup", ":NodeTags", ":BucketPolicy", ":VpcSweep"),
    *(":Adoption", ":ValidatingAdmissionPolicy", ":ValidatingAdmissionPolicyBinding"),
    "Patch",  # The setting without which Karpenter and task governance start no job.
)
UPDATED = {
    "Ledger": {"record", "holdings", "digest", "meters"},
    "Cluster": {"enabledClusterLogTypes", "maintenancePolicy", "costManagementConfig"},
    "NodeGroup": {"updateConfig"},
    "LustreFileSystem": {"skipFinalBackup", "finalBackupTags"},
    "Role": {"assumeRolePolicy"},
    "QueuedResource": set(),  # Its metadata becomes secret in the state, and nothing is sent.
    "Repository": {"labels"},
    "Bucket": {"softDeletePolicy"},
    "Addon": {"tags"},  # The version of Kubernetes that it was set for.
    "RolePolicy": {"policy"},  # One grant of the observability add-on never matched.
    "PersistentVolume": {"spec"},  # Its mount options, which change in place.
}


def is_expected(change):
    """Changes that correct a released stack, and touch no node."""
    op, kind, keys = change["op"], change["type"], set(change["keys"])
    if kind.startswith("pulumi:providers:"):
        # A newer SDK, and the role that 0.1.0 never assumed.
        return op == "update" and keys <= {"version", "assumeRoles"}
    if op == "replace":  # A grant gets the condition that ties it to its cluster.
        return kind.endswith("IAMMember") and keys == {"condition"}
    if kind.endswith(":Release"):  # Kueue gets its metrics of quota use.
        return (op, keys) == ("update", {"values"}) and change["name"].endswith("-kueue")
    if kind.endswith((":ClusterRole", ":ClusterRoleBinding")):  # For a member's `queue` and `why`.
        return op == "create" and change["name"].endswith("-queue-reader")
    if op == "update":
        return keys <= UPDATED.get(kind.rpartition(":")[2], set()) and kind.endswith(tuple(UPDATED))
    return op == "create" and kind.endswith(CREATED)


def restore(fleet, rehearsal):
    """Give the sandbox the cloud, the state and the stack's key as the release left them."""
    state = json.loads(fleet.with_suffix(".state.json").read_text())["deployment"]
    checkpoint = {"stack": "organization/accelfleet/saved", "latest": state}
    files = {
        "cloud.json": json.loads(fleet.with_suffix(".cloud.json").read_text()),
        "backend/.pulumi/meta.yaml": {"version": 1},
        "backend/.pulumi/stacks/accelfleet/saved.json": {"version": 3, "checkpoint": checkpoint},
        "projects/accelfleet/Pulumi.saved.yaml": {
            "encryptionsalt": state["secrets_providers"]["state"]["salt"]
        },
    }
    for name, data in files.items():
        (file := rehearsal.directory / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(data))
    rehearsal.file = fleet
    return Store(rehearsal.directory, 0)


@pytest.mark.parametrize("fleet", SAVED, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_released_stack_previews_with_only_the_new_defaults(fleet, rehearsal):
    restore(fleet, rehearsal)
    plan = rehearsal.json("preview", "--stack", "saved")
    assert plan["losses"] == []
    assert plan["edits"] == []
    assert [change for change in plan["changes"] if not is_expected(change)] == []
    assert plan["summary"]["same"] > 20


@pytest.mark.parametrize(
    ("fleet", "tool"),
    [
        pytest.param(fleet, tool, id=f"{fleet.parent.name}-{fleet.stem}-{tool}", marks=SLOW)
        for fleet in SAVED
        for tool in ("cli", "pulumi")
    ],
)
def test_a_released_stack_takes_the_new_defaults_and_settles(fleet, tool, rehearsal):
    """In CI, tests/deploy/test_renames.py updates one of them."""
    store = restore(fleet, rehearsal)
    before = record.holdings(store)
    if tool == "cli":
        rehearsal.cli("up", "--yes", "--stack", "saved")
    else:
        flags = ("--stack", "saved", "--config", f"accelfleet:fleet={fleet}")
        rehearsal.run("pulumi", "up", "--yes", "--skip-preview", *flags, cwd=ROOT)
    assert set() < before <= record.holdings(store)
    assert rehearsal.json("preview", "--stack", "saved")["changes"] == []


def test_a_released_stack_is_destroyed_but_for_its_registry_and_buckets(rehearsal):
    store = restore(RELEASED / "0.2.0" / "research.yaml", rehearsal)
    said = rehearsal.cli("destroy", "--yes", "--stack", "saved").stdout
    assert "Retained: gcp:artifactregistry:Repository" in said
    assert sorted(one.noun for one in record.holdings(store)) == ["bucket", "bucket", "registry"]


def test_there_is_a_released_stack():
    assert SAVED
