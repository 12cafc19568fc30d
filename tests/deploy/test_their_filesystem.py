"""Edits between a file system of ours and the user's own, through the real engine."""

import json
import os
import subprocess

import pytest

from accelfleet.deploy import LossRefused, PlanFailed
from support.in_process import opener
from support.lustre import SUBNETS, file_system, file_systems
from support.tools import SLOW

pytestmark = pytest.mark.engine

EKS = {"kind": "eks", "pools": {"p": {"machine": "g6e.xlarge", "nodes": 1}}}
HYPERPOD = {"kind": "hyperpod", "pools": {"p": {"machine": "ml.g5.8xlarge", "nodes": 1}}}
SLURM = {
    "kind": "hyperpod-slurm",
    "pools": HYPERPOD["pools"]
    | {"h": {"machine": "ml.m5.xlarge", "nodes": 1, "role": "controller"}},
}
OURS = {"filesystem": {"size_gib": 1200}}


def theirs(id_):
    return {"filesystem": {"existing": id_}}


class Lab:
    def __init__(self, cloud, folder):
        self.open, self.file = opener(cloud), folder / "fleet.yaml"

    def stack(self, stack="t", **clusters):
        own = {name: one | {"network": {"subnets": SUBNETS}} for name, one in clusters.items()}
        fleet = {"name": "t", "aws": {"region": "us-west-2"}, "clusters": own}
        self.file.write_text(json.dumps(fleet, indent=1))
        return self.open(self.file, stack, create=True)

    def up(self, *allowed, **clusters):
        with self.stack(**clusters) as stack:
            stack.apply(plan := stack.plan(), allowed)
        return plan

    def pulumi(self, *words, **variables):
        done = subprocess.run(
            ["pulumi", *words, "--stack", "t", "--yes"],
            cwd=self.open.keywords["project_dir"],
            env=os.environ | variables,
            capture_output=True,
            text=True,
        )
        return done.returncode, done.stdout + done.stderr


@pytest.fixture
def lab(cloud, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Lab(cloud, tmp_path)


def volumes(plan):
    return sorted(
        (one.type.rpartition(":")[2], one.op) for one in plan.changes if "Volume" in one.type
    )


REMADE = [("PersistentVolume", "replace"), ("PersistentVolumeClaim", "replace")]


def test_ours_is_never_deleted_as_existing_and_theirs_outlasts_the_stack(lab):
    other = file_system()
    lab.up(c=EKS | OURS)
    (own,) = file_systems().keys() - {other["FileSystemId"]}
    with pytest.raises(PlanFailed, match="would delete it"):
        lab.up("c:filesystem", c=EKS | theirs(own))

    with lab.stack(c=EKS | theirs(other["FileSystemId"])) as stack:
        plan = stack.plan()
        assert [(one.name, one.kind) for one in plan.losses] == [("c:filesystem", "data")]
        assert volumes(plan) == REMADE
        with pytest.raises(LossRefused):
            stack.apply(plan)
        stack.apply(plan, ["c:filesystem"])
        stack.destroy()
    assert file_systems() == {other["FileSystemId"]: other}


@SLOW
def test_plain_pulumi_guards_the_same_edits(lab):
    other = file_system()["FileSystemId"]
    lab.up(c=SLURM | OURS, d=SLURM)
    before = file_systems()
    (own,) = before.keys() - {other}
    for clusters in (
        {"c": SLURM | theirs(own), "d": SLURM},
        {"c": SLURM, "d": SLURM | theirs(own)},
    ):
        with lab.stack(**clusters):
            status, said = lab.pulumi("up", "--skip-preview", ACCELFLEET_ALLOW_LOSS="c:filesystem")
        assert status
        assert "would delete it" in said
    with lab.stack(c=SLURM | theirs(other), d=SLURM):
        assert "ACCELFLEET_ALLOW_LOSS=c:filesystem" in lab.pulumi("up", "--skip-preview")[1]
    assert file_systems() == before


@SLOW
def test_clusters_share_it_through_a_change_of_id_and_a_rename(lab):
    first, second = (file_system()["FileSystemId"] for _ in range(2))
    before = file_systems()
    lab.up(c=EKS | theirs(first), d=SLURM | theirs(first))
    plan = lab.up(c=EKS | theirs(second), d=SLURM | theirs(second))
    assert volumes(plan) == REMADE
    assert not plan.losses
    with lab.stack(
        e=EKS | theirs(second) | {"renamed_from": "c"}, d=SLURM | theirs(second)
    ) as stack:
        plan = stack.plan()
        assert not (plan.losses or volumes(plan))
        stack.apply(plan)
        assert not stack.status().strays
        assert not stack.destroy().strays
    assert file_systems() == before


@SLOW
def test_a_retained_one_becomes_existing_and_then_keeps_its_id(lab):
    other, kept = file_system()["FileSystemId"], HYPERPOD | {"retain": True}
    lab.up(c=kept | OURS)
    before = file_systems()
    (own,) = before.keys() - {other}
    plan = lab.up(c=kept | theirs(own))
    assert not (plan.losses or volumes(plan))
    with pytest.raises(PlanFailed, match="`retain: false` first"):
        lab.up(c=kept | theirs(other))
    lab.up(c=HYPERPOD | theirs(own))
    with lab.stack(c=HYPERPOD | theirs(own)) as stack:
        assert not stack.destroy().strays
    assert file_systems() == before


@SLOW
def test_a_new_stack_mounts_what_a_lost_one_made(lab):
    lab.up(c=SLURM | OURS)
    before = file_systems()
    assert not lab.pulumi("stack", "rm", "--force")[0]
    with lab.stack(c=SLURM | theirs(*before) | {"adopt": True}) as stack:
        stack.apply(plan := stack.plan())
        assert not plan.losses
        assert not [one for one in stack.status().strays if one.id in before]
    assert file_systems() == before
