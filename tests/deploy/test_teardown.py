"""`destroy` beside what others leave in a cluster and its VPC, and `up` beside a sold-out pool."""

import pytest

from accelfleet.deploy import DeployError
from accelfleet.sandbox import faults, record
from accelfleet.sandbox.aws import vpc
from accelfleet.sandbox.session import open_store
from support.in_process import opener

EKS = """
name: f
aws: {region: us-west-2}
clusters:
  c: {kind: eks, install: [ebs], pools: {a: {machine: g6.xlarge, nodes: 1}}}
teams: {t: {}}
"""
GKE = """
name: f
gcp: {project: acme-ml, zone: us-central1-b}
clusters:
  c: {kind: gke, buckets: {force_destroy: true}, pools: {a: {gpu: l4, nodes: 1}}}
teams: {t: {}}
"""
HYPERPOD = """
name: f
aws: {region: us-west-2}
clusters:
  c:
    kind: hyperpod
    pools:
      h100: {machine: ml.p5.48xlarge, nodes: 2}
      burst: {machine: ml.g6.xlarge, nodes: {min: 0, max: 2}}
teams: {t: {quota: {c/h100: 8}}}
"""


@pytest.mark.parametrize("text", [EKS, GKE], ids=["eks", "gke"])
def test_it_finishes_and_lists_the_volume_that_stays(rehearsal, cloud, text):
    rehearsal.write(text)
    store = open_store(cloud)
    with opener(cloud)(rehearsal.file, create=True) as stack:
        stack.apply(stack.plan())
        faults.inject(store, "busy", "c/a")
        goes, stays = (
            faults.inject(store, "volume", f"c/{namespace}").split()[-1].rstrip(".")
            for namespace in ("team-t", "default")
        )
        if text is EKS:
            before = record.holdings(store)
            for fault in ("guardduty", "load-balancer"):
                faults.inject(store, fault, "c")
            with pytest.raises(DeployError, match="ELB net/k8s-web/0123 is a load balancer"):
                stack.destroy()
            assert record.holdings(store) == before
            faults.inject(store, "clear", "c")
        plan = stack.plan_destroy()
        assert any(goes in note and "are deleted" in note for note in plan.notes)
        assert any(stays in note and "are billed" in note for note in plan.notes)
        listed = " ".join(one.sentence for one in stack.destroy(plan).strays)
    assert stays in listed and goes not in listed
    with store.open() as left:
        assert not (left.objects(vpc.KIND) or left.objects("vpcs"))


def test_a_sold_out_hyperpod_pool_keeps_no_team_or_controller_waiting(rehearsal, cloud):
    rehearsal.write(HYPERPOD)
    faults.inject(open_store(cloud), "stockout", "c")
    with opener(cloud)(rehearsal.file, create=True) as stack:
        with pytest.raises(DeployError, match=r"(?s)h100 lacks.*keeps trying.*`nodes: 0`"):
            stack.apply(stack.plan())
        made = {one["type"].rpartition(":")[2]: one for one in stack._state().records}
    assert {"ComputeQuota", "SchedulerPolicy", "Addon", "NodePool"} <= made.keys()
    # Its deletion would wait for running jobs without limit.
    assert ":Cluster::" in made["NodePool"]["deletedWith"]
