"""A control plane and its add-ons first, then one pool, then the rest, through the real engine."""

import pytest

from accelfleet.deploy import DeployError, LossRefused
from accelfleet.sandbox import faults
from accelfleet.sandbox.aws import eks_objects
from accelfleet.sandbox.session import open_store
from support.in_process import opener

EKS = """
name: f
aws: {region: us-west-2}
clusters:
  c:
    kind: eks
    kubernetes: {version: "1.34"}
    pools:
      a: {machine: g6.xlarge, nodes: 1, version: "1.34"}
      b: {machine: g6.xlarge, nodes: 1, version: '1.34'}
"""
GKE = """
name: f
gcp: {project: acme-ml, zone: us-central1-b}
clusters:
  c:
    kind: gke
    version: "1.34"
    pools:
      a: {gpu: l4, nodes: 1, version: "1.34"}
      b: {gpu: l4, nodes: 1, version: '1.34'}
"""
HYPERPOD = """
name: f
aws: {region: us-west-2}
clusters:
  c:
    kind: hyperpod
    kubernetes: {version: "1.33"}
    pools:
      a: {machine: ml.g5.xlarge, nodes: 1}
"""


@pytest.fixture
def deploy(rehearsal, cloud):
    def enter(text):
        rehearsal.write(text)
        return opener(cloud)(rehearsal.file, create=True)

    return enter


def nodes(stack):
    return {node.pool: (node.id, node.version[:4]) for node in stack.nodes()}


@pytest.mark.parametrize("text", [EKS, GKE], ids=["eks", "gke"])
def test_pools_are_held_and_then_moved_one_at_a_time(deploy, rehearsal, cloud, text):
    with deploy(text) as stack:
        stack.apply(stack.plan())
        first = nodes(stack)
        faults.inject(open_store(cloud), "busy", "c/a")

        rehearsal.edit(('version: "1.34"', 'version: "1.35"'))
        plan = stack.plan()
        if text is EKS:
            assert ([loss.name for loss in plan.losses], plan.stopped_jobs) == (["c/system"], {})
        stack.apply(plan, [loss.name for loss in plan.losses])
        assert [nodes(stack)[pool] for pool in ("c/a", "c/b")] == [first["c/a"], first["c/b"]]
        if text is EKS:
            with open_store(cloud).open() as store:
                addons = eks_objects.addons(store, "f-c").values()
            assert len(addons) > 3
            for one in addons:
                assert one["addonVersion"] == eks_objects.default_addon(one["addonName"], "1.35")

        rehearsal.edit(('version: "1.34"', 'version: "1.35"'))
        plan = stack.plan()
        assert [(loss.name, loss.kind) for loss in plan.losses] == [("c/a", "recreated")]
        assert plan.stopped_jobs == {"c/a": [f"default/job-{first['c/a'][0][-6:]}"]}
        stack.apply(plan, ["c/a"])
        assert (nodes(stack)["c/a"][1], nodes(stack)["c/b"]) == ("1.35", first["c/b"])
        assert stack.status().pools["c/b"].version.startswith("1.34")
        assert stack.plan().changes == []

        if text is EKS:  # It would be deleted, and then refused.
            rehearsal.edit(("b: {machine: g6.xlarge", "b: {machine: g5.xlarge"))
            with pytest.raises(DeployError, match=r"the control plane's version, 1\.35"):
                stack.plan()


def test_hyperpods_nodes_stay_behind_and_block_the_next_step_until_upgraded(deploy, rehearsal):
    def behind():
        return {one.name for one in stack.status().attention if one.kind == "behind"}

    with deploy(HYPERPOD) as stack:
        stack.apply(stack.plan())
        fee = [one.why for one in stack.status().attention if one.kind == "support"]
        assert fee and all("$0.50 an hour more" in why for why in fee)
        rehearsal.edit(("1.33", "1.34"))
        stack.apply(stack.plan())
        assert behind() == {"c/a", "c/system"}

        with pytest.raises(LossRefused):
            stack.upgrade_nodes("c/a")
        stack.upgrade_nodes("c/a", ["c/a"])
        assert behind() == {"c/system"}
        rehearsal.edit(("1.34", "1.35"))
        with pytest.raises(DeployError, match="nodes of system are still behind"):
            stack.plan()
