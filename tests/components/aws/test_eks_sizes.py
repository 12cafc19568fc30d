"""A pool that starts above its minimum, and a cluster with no `system` pool."""

import json

import pytest

from accelfleet.components.aws import Placement
from accelfleet.components.aws.eks.node_group import scaling
from accelfleet.config import FleetError, parse_fleet
from accelfleet.config.eks.cluster import EksPoolSpec
from accelfleet.config.file.loader import warnings_of
from accelfleet.kinds.live import Live

GPU = {"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}
L4 = "l4: {machine: g6.8xlarge, nodes: {min: 0, max: 4, start: 2}}"


@pytest.mark.parametrize(("live", "desired"), [(None, 2), (0, 0), (4, 4)])
def test_start_sizes_only_a_new_pool(live, desired):
    spec = EksPoolSpec(machine="g6.xlarge", nodes={"min": 0, "max": 4, "start": 2})
    held = None if live is None else Live("ACTIVE", target=live, bounds=(0, 4))
    sizes, ignored = scaling(spec, Placement(machine=spec.hardware, zones=[], held=held))
    assert (sizes, ignored) == ({"min_size": 0, "max_size": 4, "desired_size": desired}, True)


@pytest.mark.parametrize(
    ("kind", "pool", "start", "fault"),
    [
        ("eks", {"machine": "g6.xlarge"}, 5, "start 5 is not from 0 to 4"),
        ("hyperpod", {"machine": "ml.g5.xlarge"}, 2, "Only a pool on EKS"),
        ("gke", {"gpu": "l4"}, 2, "Only a pool on EKS"),
    ],
)
def test_a_start_that_cannot_be_kept_is_refused(kind, pool, start, fault):
    pool = pool | {"nodes": {"min": 0, "max": 4, "start": start}}
    clouds = {"aws": {"region": "us-west-2"}, "gcp": {"project": "acme-ml", "zone": "us-east1-b"}}
    with pytest.raises(FleetError, match=f"(?s)nodes.start.*{fault}"):
        parse_fleet({"name": "f", "clusters": {"c": {"kind": kind, "pools": {"p": pool}}}} | clouds)


def test_without_a_system_pool_every_controller_may_run_on_the_gpus(build):
    keys = "system_pool: false, jobset: true, filesystem: {size_gib: 1200}"
    built = build(f"{{kind: eks, {keys}, pools: {{{L4}}}}}", teams={"red": {}})
    (group,) = built.all("NodeGroup")
    assert group.inputs["scalingConfig"]["desiredSize"] == 2
    dns, fsx = (built.named("Addon", f"f-c.{one}") for one in ("coredns", "aws-fsx-csi-driver"))
    # Else an add-on that was installed on `system` would stay pinned to it.
    assert "configurationValues" not in [*dns.request.ignoreChanges, *fsx.request.ignoreChanges]
    for placement in (
        json.loads(dns.inputs["configurationValues"]),
        json.loads(fsx.inputs["configurationValues"])["controller"],
        built.named("Release", "f-c.cluster-autoscaler").inputs["values"],
        built.named("Release", "f-c-kueue").inputs["values"]["controllerManager"],
        built.named("Release", "f-c-jobset").inputs["values"]["controller"],
    ):
        assert GPU in placement["tolerations"]
        assert not placement.get("nodeSelector")


def test_controllers_keep_off_the_gpus_where_there_is_a_cpu_pool(fleet):
    alone, beside = (
        fleet(f"{{kind: eks, system_pool: false, pools: {{{L4}, {more}}}}}")
        for more in ("", "cpu: {machine: m6i.large, nodes: 1}")
    )
    assert any("will run on l4" in str(warning) for warning in warnings_of(alone))
    assert (beside.clusters["c"].tolerations, list(warnings_of(beside))) == ([], [])


def test_hyperpod_without_a_system_pool_pins_nothing_to_it(build):
    keys = "system_pool: false, training_operator: true, filesystem: {size_gib: 1200}"
    pools = "{p: {machine: ml.g5.8xlarge, nodes: 1}}"
    built = build(f"{{kind: hyperpod, {keys}, pools: {pools}}}", teams={"red": {}})
    assert not [
        r.name for r in built.resources if 'pool": "system' in str(r.inputs).replace("'", '"')
    ]


@pytest.mark.parametrize(
    ("pools", "fault"),
    [
        ("", "would have no pool"),
        ("p: {machine: g6.xlarge, nodes: {min: 0, max: 2}}", "starts with a node"),
        ("p: {machine: m6i.large, nodes: 1, taints: [a=b]}", "starts with a node"),
        ("system: {machine: m6i.large, nodes: 1}", "A pool is called 'system'"),
    ],
)
def test_controllers_need_somewhere_to_run(fleet, pools, fault):
    with pytest.raises(FleetError, match=fault):
        fleet(f"{{kind: eks, system_pool: false, pools: {{{pools}}}}}")
