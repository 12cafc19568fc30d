"""Keys that would do nothing, or not what was meant, and what `validate` says of them."""

import pytest
import yaml
from typer.testing import CliRunner

from accelfleet.cli.main import app
from accelfleet.config import FleetError, parse_fleet
from accelfleet.config.teams import kueue_memory_gib

CLOUDS = "name: f\naws: {region: us-west-2}\ngcp: {project: acme-ml, zone: us-central1-b}\n"
SLURM = "hyperpod-slurm, pools: {h: {machine: ml.m5.xlarge, nodes: 1, role: controller}}"


def fleet(cluster, teams="{}"):
    text = f"{CLOUDS}clusters: {{c: {{kind: {cluster}}}}}\nteams: {teams}"
    return parse_fleet(yaml.safe_load(text))


def warned(*parts):
    return " ".join(one.message for one in fleet(*parts).warnings())


def test_access_where_the_team_has_no_such_cluster():
    teams = "{t: {access: {iam_roles: ['arn:aws:iam::123456789012:role/t']}}}"
    assert "lets nobody in" in warned(SLURM, teams)
    assert "lets nobody in" in warned("gke, pools: {p: {gpu: l4}}", teams)
    assert warned("eks, pools: {p: {machine: g6.xlarge, nodes: 1}}", teams) == ""


def test_a_strict_order_on_hyperpod():
    cluster = "hyperpod, pools: {p: {machine: ml.g5.xlarge, nodes: 1}}"
    assert "does nothing on c" in warned(cluster, "{t: {strict_order: true}}")


def test_kueues_memory_grows_with_the_fleet_and_system_must_have_room():
    cluster = "gke, pools: {p: {tpu: v6e-256, slices: 48}%s}"
    assert kueue_memory_gib(fleet(cluster % "").pools()["c"]) == 5
    assert "Kueue may take" not in warned(cluster % "", "{t: {}}")
    small = cluster % ", system: {machine: e2-standard-2, nodes: 1}"
    assert "Kueue may take 5 GiB" in warned(small, "{t: {}}")


@pytest.mark.parametrize(
    ("pool", "cure"),
    [
        ("gpu: h100, nodes: 4", "Write `gpus_per_node: 8`"),
        ("gpu: gb200, nodes: {min: 4, max: 18}, capacity: {reservation: r}", "minimum of 0 or 18"),
        ("gpu: l4, version: '1.35', auto_upgrade: true", "Keep one"),
    ],
)
def test_a_gke_pool_is_refused_with_the_cure(pool, cure):
    with pytest.raises(FleetError, match=cure):
        fleet(f"gke, pools: {{p: {{{pool}}}}}")


@pytest.mark.parametrize("kind", ["eks", "hyperpod"])
def test_an_aws_zone_that_does_not_sell_the_machine(kind, tmp_path):
    machine = "ml." * (kind == "hyperpod") + "p6-b200.48xlarge"
    pools = f"{{p: {{machine: {machine}, nodes: 4, zone: usw2-az3}}}}"
    (file := tmp_path / "f.yaml").write_text(
        f"{CLOUDS}clusters: {{c: {{kind: {kind}, pools: {pools}}}}}"
    )
    assert "usw2-az3 does not sell" in CliRunner().invoke(app, ["validate", str(file)]).output
