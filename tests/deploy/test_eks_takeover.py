"""Taking over a live EKS cluster, through the command line and the real engine."""

import shutil

import pytest
import yaml

from support import foreign_eks
from support.rehearsal import Deployed
from support.takeover_eks import described, edit_pool, import_into, node_ids
from support.tools import ROOT, SLOW

GROUP = "aws:eks/nodeGroup:NodeGroup"


@pytest.fixture
def adopted(rehearsal):
    foreign_eks.make_in(rehearsal, "general", "h100", "l4-dev")
    import_into(rehearsal, "--adopt")
    rehearsal.cli("up", "--yes")
    return rehearsal


def test_pools_are_read_then_adopted_then_guarded_as_any_other(rehearsal):
    foreign_eks.make_in(rehearsal)
    groups, nodes = described(rehearsal), node_ids(rehearsal)
    import_into(rehearsal)
    rehearsal.cli("up", "--yes")
    import_into(rehearsal, "--adopt")
    rehearsal.cli("up", "--yes")
    plan = rehearsal.json("preview", "--expect-no-changes")
    assert (plan["changes"], described(rehearsal), node_ids(rehearsal)) == ([], groups, nodes)

    edit_pool(rehearsal, "h100", nodes=3)
    rehearsal.cli("up", "--yes")
    assert len(node_ids(rehearsal) - nodes) == 1
    assert nodes < (grown := node_ids(rehearsal))

    edit_pool(rehearsal, "h100", nodes=1)
    edit_pool(rehearsal, "l4-dev", machine="g6.2xlarge")
    refused = rehearsal.cli("up", "--yes", status=3).stderr
    assert "--allow-loss eks/h100" in refused
    assert "--allow-loss eks/l4-dev" in refused
    assert node_ids(rehearsal) == grown

    rehearsal.cli("destroy", "--yes")
    assert described(rehearsal) == {}


@SLOW
def test_a_replacement_is_a_pool_of_ours(adopted):
    edit_pool(adopted, "l4-dev", machine="g6.2xlarge")
    adopted.cli("up", "--yes", "--allow-loss", "eks/l4-dev")
    group = described(adopted)["prod:L4_dev"]
    assert (group["instanceTypes"], "diskSize" in group) == (["g6.2xlarge"], False)
    adopted.cli("preview", "--expect-no-changes")


@SLOW
def test_a_pool_is_renamed_protected_and_handed_back_with_its_nodes(adopted):
    groups, nodes = described(adopted), node_ids(adopted)
    adopted.edit(("general:\n", "cpu:\n        renamed_from: general\n"))
    adopted.edit(("kind: eks", "kind: eks\n    protect: true"))
    adopted.cli("up", "--yes")
    assert "protect" in adopted.cli("destroy", "--yes", status=None).stderr
    assert described(adopted) == groups

    edit_pool(adopted, "h100", "adopt", managed=False)
    edit_pool(adopted, "l4-dev", "adopt")
    adopted.cli("up", "--yes")
    assert (node_ids(adopted), described(adopted)["prod:h100"]) == (nodes, groups["prod:h100"])
    assert described(adopted)["prod:L4_dev"]["labels"]["accelfleet.io/pool"] == "l4-dev"
    adopted.edit(("protect: true", "protect: false"))
    adopted.cli("up", "--yes")
    adopted.cli("preview", "--expect-no-changes")
    adopted.cli("destroy", "--yes")
    assert described(adopted) == {"prod:h100": groups["prod:h100"]}


@SLOW
def test_plain_pulumi_adopts_and_is_guarded(rehearsal):
    foreign_eks.make_in(rehearsal, "general", "block")
    groups = described(rehearsal)
    import_into(rehearsal, "--adopt")

    def pulumi(*words, **options):
        return rehearsal.run("pulumi", *words, "--stack", "prod", cwd=ROOT, **options)

    rehearsal.run("pulumi", "stack", "init", "prod", cwd=ROOT)
    pulumi("config", "set", "accelfleet:fleet", rehearsal.file)
    pulumi("up", "--yes")
    pulumi("refresh", "--yes")
    pulumi("preview", "--expect-no-changes")
    edit_pool(rehearsal, "general", machine="m6i.2xlarge")
    assert "eks/general" in pulumi("up", "--yes", status=None).stdout
    edit_pool(rehearsal, "general", "adopt", machine="m6i.xlarge", managed=False)
    pulumi("up", "--yes")
    assert described(rehearsal) == groups
    kept = Deployed.of(rehearsal.export()).of_type(GROUP)
    assert [one["id"] for one in kept if not one.get("external")] == [
        f"prod:block{foreign_eks.SUFFIX}"
    ]

    edit_pool(rehearsal, "block", "adopt", managed=False)
    assert "eks/block has `managed: false`" in pulumi("destroy", "--yes", status=None).stdout
    assert described(rehearsal) == groups
    edit_pool(rehearsal, "block", "managed", adopt=True)
    pulumi("destroy", "--yes")
    assert list(described(rehearsal)) == ["prod:general"]


LOST = f"""
name: my-lab
aws: {{region: {foreign_eks.REGION}}}
clusters:
  main:
    kind: eks
    filesystem: {{size_gib: 1200}}
    install: [cloudwatch]
    pools:
      h100: {{machine: p5.48xlarge, nodes: 2, zone: use2-az1, taints: ["a=b"], labels: {{c: d}}}}
      l4: {{machine: g6.xlarge, nodes: {{min: 1, max: 4}}, capacity: spot}}
      idle: {{machine: m6i.xlarge, nodes: 0}}
teams:
  vision: {{quota: {{main/h100: 8}}}}
"""


@SLOW
def test_a_lost_stacks_pools_file_system_and_teams_come_back(rehearsal):
    rehearsal.write(LOST)
    rehearsal.cli("up", "--yes")
    groups, nodes, before = described(rehearsal), node_ids(rehearsal), rehearsal.json("outputs")
    shutil.rmtree(rehearsal.directory / "backend")
    fleet = yaml.safe_load(import_into(rehearsal, "--adopt", name="my-lab-main"))
    assert (fleet["name"], [*fleet["teams"]]) == ("my-lab", ["vision"])
    assert fleet["clusters"]["main"]["filesystem"]["existing"].startswith("fs-")
    rehearsal.cli("up", "--yes")
    rehearsal.cli("preview", "--expect-no-changes")
    assert (described(rehearsal), node_ids(rehearsal)) == (groups, nodes)
    after = rehearsal.json("outputs")
    assert (after["pools"], after["teams"]) == (before["pools"], before["teams"])
    kinds = {one["type"] for one in Deployed.of(rehearsal.export()).resources}
    assert {one for one in kinds if one.startswith(("aws:", "kubernetes:helm"))} == {GROUP}


@SLOW
def test_adding_adopt_to_a_pool_that_the_stack_made_changes_no_node(rehearsal):
    pools = {"l4": {"machine": "g6.xlarge", "nodes": 2}}
    clusters = {"c": {"kind": "eks", "pools": pools}}
    rehearsal.write({"name": "lab", "aws": {"region": foreign_eks.REGION}, "clusters": clusters})
    rehearsal.cli("up", "--yes")
    nodes = node_ids(rehearsal)
    edit_pool(rehearsal, "l4", adopt=True)
    rehearsal.cli("up", "--yes")
    assert node_ids(rehearsal) == nodes
