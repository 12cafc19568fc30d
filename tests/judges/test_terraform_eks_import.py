"""AWS's own provider imports node groups that other tools made, and plans from our inputs."""

import copy
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from support import foreign_eks, tofu
from support.adopting_eks import GROUP, groups, imported, pools_of, run, state_after
from support.tofu_eks import signature, sts
from support.tofu_fleets import provider_inputs

pytestmark = pytest.mark.usefixtures("judges")

OTHER = "lt-0123456789abcdef0"
SPOILED = {
    "general": lambda inputs: inputs["launchTemplate"].update(id=OTHER),
    "l4-dev": lambda inputs: inputs.update(launchTemplate={"id": OTHER, "version": "1"}),
    "custom": lambda inputs: inputs.update(remoteAccess={"ec2SshKey": "ops"}),
    "h100": lambda inputs: inputs["labels"].update({"accelfleet.io/pool": "h100"}),
    "spot": lambda inputs: inputs["launchTemplate"].update(version="1"),
}


@pytest.fixture(scope="module")
def planned():
    """One plan imports every group once for each run of the program, as `RUN-POOL`."""
    with tempfile.TemporaryDirectory() as folder, foreign_eks.inside(Path(folder)):
        eks = foreign_eks.make().eks
        live = {
            name: eks.describe_nodegroup(clusterName="prod", nodegroupName=name)["nodegroup"]
            for name in eks.list_nodegroups(clusterName="prod")["nodegroups"]
        }
        fleet = imported()
        runs = {"first": run(fleet)}
        runs["second"] = run(fleet, state := state_after(runs["first"]))
        for pool in pools_of(fleet).values():
            size = pool["nodes"]
            pool["nodes"] = size + 1 if isinstance(size, int) else size | {"max": size["max"] + 1}
        runs["grown"] = run(fleet, state)

    def answer(call):
        if signature(call)[2] == "sts":
            return sts(call)
        group = live.get(call.path.rpartition("/node-groups/")[2]) if call.method == "GET" else None
        return group and (200, {"nodegroup": group | {"createdAt": 0}})

    with tofu.workspace("aws", answer) as space:
        space.configure(provider_inputs(runs["first"], "aws"))
        cases = {
            f"{name}-{key}": (one.inputs, one.request.ignoreChanges)
            for name, resources in runs.items()
            for key, one in groups(resources).items()
        }
        for key, spoil in SPOILED.items():
            spoil(inputs := copy.deepcopy(cases[f"first-{key}"][0]))
            cases[f"spoiled-{key}"] = inputs, ["scalingConfig"]
        space.declare({name: (GROUP, space.body(GROUP, *case)) for name, case in cases.items()})
        imports = [
            {"to": f"aws_eks_node_group.{name}", "id": f"prod:{inputs['nodeGroupName']}"}
            for name, (inputs, _) in cases.items()
        ]
        space.write("imports", {"import": imports})
        plan = space.plan()
    assert space.unjudged == set()
    assert all(change.get("importing") for change in plan.values())

    def of(name):
        return {k.removeprefix(f"{name}-"): v for k, v in plan.items() if k.startswith(name)}

    return SimpleNamespace(**{name: of(name) for name in (*runs, "spoiled")})


def test_the_first_run_and_the_second_plan_no_change(planned):
    assert planned.first.keys() == planned.second.keys() == foreign_eks.POOLS.keys()
    assert tofu.changes(planned.first) == tofu.changes(planned.second) == {}


def test_growing_is_an_update_of_the_sizes_alone(planned):
    assert {tuple(change["actions"]) for change in planned.grown.values()} == {("update",)}
    changes = tofu.changes(planned.grown)
    assert {path.partition(".")[0] for one in changes.values() for path in one} == {
        "scaling_config"
    }
    assert changes["spot"] == {"scaling_config.max_size": (10, 11)}


def test_inputs_that_are_not_the_groups_own_do_show(planned):
    assert {key: change["actions"] for key, change in planned.spoiled.items()} == {
        "general": ["delete", "create"],
        "l4-dev": ["delete", "create"],
        "custom": ["delete", "create"],
        "h100": ["update"],
        "spot": ["update"],
    }
