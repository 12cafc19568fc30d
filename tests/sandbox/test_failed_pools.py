"""A pool or add-on that failed, or waits for stock, blocks neither the next `up` nor `destroy`."""

import pytest

from accelfleet.deploy import DeployError
from accelfleet.deploy.engine import holding_lock
from support.in_process import opener

pytestmark = pytest.mark.engine

EKS = """
name: lab
aws: {region: us-west-2}
clusters:
  c:
    kind: eks
    pools:
      a: {machine: m6i.xlarge, nodes: 2}
"""
GKE = """
name: lab
gcp: {project: acme-ml-lab, zone: us-central1-b}
clusters:
  c:
    kind: gke
    pools:
      a: {tpu: v6e-4, slices: 1}
"""


def up(stack, events):
    """With no consent. Return whether it worked, and all that it said."""
    events.clear()
    stack.recover()
    try:
        stack.apply(stack.plan())
    except DeployError as error:
        return False, f"{events} {error}"
    return True, str(events)


def nodes(provider):
    return sorted(held.part for held in provider.held() if held.noun == "node")


def test_a_failed_node_group_and_add_on_are_made_again(cloud, provider, tmp_path):
    (file := tmp_path / "fleet.yaml").write_text(EKS)
    provider.inject("fail-create", "c/addons/coredns")
    events = []
    with opener(cloud)(file, create=True, on_event=events.append) as stack:
        worked, said = up(stack, events)
        assert not worked and "ConfigurationConflict" in said, said
        # This pool depends on no add-on that failed, so it is tried whatever becomes of that.
        file.write_text(EKS + "      b: {machine: m6i.xlarge, nodes: 1}\n")
        provider.inject("stockout", "c/b")
        worked, said = up(stack, events)
        assert not worked and "InsufficientInstanceCapacity" in said, said
        assert "c/b found no m6i.xlarge in " in said and "none were seen" not in said, said
        assert nodes(provider) == ["a", "a", "system", "system"]
        worked, said = up(stack, events)
        assert worked, said
        assert nodes(provider) == ["a", "a", "b", "system", "system"]
        with provider.store.open() as state:
            assert {addon["status"] for addon in state.objects("eks-addons").values()} == {"ACTIVE"}
            state.objects("eks-node-groups")["lab-c:lab-c-b"]["status"] = "CREATE_FAILED"
        stack.destroy()
    assert not provider.held()


def test_a_gke_pool_without_stock_jams_nothing(cloud, provider, tmp_path, monkeypatch):
    (file := tmp_path / "fleet.yaml").write_text(GKE)
    provider.inject("stockout", "c/a")
    events = []
    with opener(cloud)(file, create=True, on_event=events.append) as stack:
        assert "waiting for stock" in up(stack, events)[1].lower()
        file.write_text(GKE + "      b: {gpu: l4, nodes: 1}\n")
        provider.inject("stockout", "c/b")
        worked, said = up(stack, events)
        assert not worked and "c/b is ERROR: [GCE_STOCKOUT]" in said, said
        assert "It is also sold in " in said and "not applied yet, or not in full: c/b" in said, (
            said
        )
        worked, said = up(stack, events)
        assert worked and "GCE_STOCKOUT" in said, said
        assert [pool for pool in nodes(provider) if pool != "system"] == ["b"]
        with monkeypatch.context() as hasty, holding_lock.locked(stack._engine):
            hasty.setattr("accelfleet.deploy.engine.lock._BRIEFLY", 0)
            with pytest.raises(DeployError, match="locked by"):
                stack.destroy()
        assert "no longer waits" not in str(events)
        stack.destroy()
        assert "c/a no longer waits" in str(events)
    assert not nodes(provider)
    with provider.store.open() as state:
        assert not state.objects("gke")
