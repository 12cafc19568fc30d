"""`status --check`, on stacks that the engine deployed."""

import json

import pytest

from accelfleet.deploy import DeployError
from accelfleet.sandbox.faults import inject
from accelfleet.sandbox.session import open_store
from support.in_process import opener

pytestmark = pytest.mark.engine

FLEET = """
name: f
gcp: {project: acme-ml, zone: us-central1-b}
clusters:
  c:
    kind: gke
    pools:
      l4: {gpu: l4, nodes: {min: 0, max: 2}}
      v6e: {tpu: v6e-16, capacity: {reservation: r}}
tpu_requests:
  t: {tpu: v6e-16, capacity: {reservation: r}}
"""


def kinds(survey):
    return sorted((one.name, one.kind) for one in survey.attention)


def test_a_reservation_through_its_life_and_an_edit_that_fails(cloud, tmp_path):
    file, store = tmp_path / "fleet.yaml", open_store(cloud)
    file.write_text(FLEET)
    with opener(cloud)(file, create=True) as stack:
        stack.apply(stack.plan())
        both = ("c/v6e", "tpu_requests/t")
        assert kinds(stack.status()) == [(name, "unread") for name in both]
        for fault in ("ending", "ended"):
            inject(store, f"reservation-{fault}", "t")
            assert kinds(stack.status()) == [(name, fault) for name in both]
        inject(store, "reservation-active", "c/v6e")
        found = stack.status()
        assert kinds(found) == []
        assert (found.tpu_requests["t"].reservation.size, found.pools["c/l4"].reservation) == (
            32,
            None,
        )

        # An update that fails must leave the digests of the last one that did not.
        file.write_text(FLEET.replace("gpu: l4,", "gpu: l4, capacity: spot,"))
        inject(store, "fail-create", "c/l4")
        with pytest.raises(DeployError):
            stack.apply(stack.plan(), ["c/l4"])
        assert stack.status().unapplied == ["c/l4"]
        file.write_text(FLEET.replace("kind: gke", "kind: gke\n    jobset: false"))
        assert "c" in stack.status().unapplied


REQUEST = """
name: ml
gcp: {project: acme-ml, zone: us-east5-a}
tpu_requests: {t: {tpu: v5p-8, wait: true}}
"""
SLURM = """
name: ml
aws: {region: us-west-2}
clusters:
  c:
    kind: hyperpod-slurm
    pools:
      head: {machine: ml.m5.xlarge, nodes: 1, role: controller, zone: usw2-az2}
      gpu: {machine: ml.g5.xlarge, nodes: 2, zone: usw2-az2}
"""


@pytest.mark.parametrize(
    ("fleet", "edit", "fault", "name"),
    [
        (REQUEST, ("v5p-8", "v5p-16"), ("fail-create", "t"), "tpu_requests/t"),
        (SLURM, ("nodes: 2", "nodes: 3"), ("rollback-update", "c"), "c/gpu"),
    ],
    ids=["tpu", "hyperpod"],
)
def test_an_edit_that_the_cloud_accepts_and_then_fails_is_not_applied(
    cloud, tmp_path, fleet, edit, fault, name
):
    file = tmp_path / "fleet.yaml"
    file.write_text(fleet)
    with opener(cloud)(file, create=True) as stack:
        stack.apply(stack.plan())
        file.write_text(fleet.replace(*edit))
        inject(open_store(cloud), *fault)
        plan = stack.plan()
        with pytest.raises(DeployError):
            stack.apply(plan, [loss.name for loss in plan.losses])
        assert stack.status().unapplied == [name]


def test_the_command_exits_5_and_says_when_nodes_go(deployed, rehearsal):
    rehearsal.start_from(deployed("aws"))
    store = open_store(rehearsal.directory)
    for pool in ("serve/h200", "serve/trainium"):
        inject(store, "reservation-active", pool)
    inject(store, "reservation-ending", "hpc/h100")
    rehearsal.edit(("name: aws-wide", "name: aws-wide\nguard: false"))
    text = " ".join(rehearsal.cli("status").stdout.split())
    assert "spring-run hpc/h100 16 of 16 instances" in text
    assert "nodes stop at" in text
    assert "The file has changes that are not applied. Run `preview`." in text
    rehearsal.edit(("\nguard: false", ""))
    found = json.loads(rehearsal.cli("status", "--check", "--json", status=5).stdout)
    assert [(one["name"], one["kind"]) for one in found["attention"]] == [("hpc/h100", "ending")]
    assert list(found["pools"]["hpc/h100"]["reservation"]) == [
        "id",
        "size",
        "in_use",
        "starts",
        "ends",
    ]
    assert "Nothing needs attention." in rehearsal.cli("status", "--check", "--within", "1d").stdout


@pytest.mark.parametrize("within", ["7", "soon", "-1d", "999999999w"])
def test_a_bad_span_is_bad_input(offline, within):
    result = offline.cli("status", "--check", f"--within={within}", status=2)
    assert result.stderr.startswith("--within: ")
