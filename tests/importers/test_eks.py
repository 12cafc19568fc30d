"""`accelfleet import eks:NAME`, of node groups as eksctl, Terraform and the console make them."""

import json

import pytest
import yaml
from typer.testing import CliRunner

from accelfleet.cli.main import app
from accelfleet.config import parse_fleet
from accelfleet.sandbox import session
from accelfleet.sandbox.aws.wire import refused
from accelfleet.sandbox.calls import Refusal
from accelfleet.sandbox.kubernetes import api as kubernetes
from support import foreign_eks as foreign
from support.foreign_eks import BLOCK, RESERVATION, SUBNETS, SUFFIX, sizes

pytestmark = pytest.mark.usefixtures("cloud")


def run(*flags, name=foreign.NAME):
    return CliRunner().invoke(app, ["import", f"eks:{name}", "--region", foreign.REGION, *flags])


def imported(*flags):
    result = run("--json", *flags)
    assert result.exit_code == 0, result.output
    assert foreign.TOKEN not in result.output
    found = json.loads(result.stdout)
    parse_fleet(yaml.safe_load(found["text"]))
    (cluster,) = found["fleet"]["clusters"].values()
    left = {
        one["field"].removeprefix("nodegroups."): one["why"] for one in found["not_carried_over"]
    }
    return cluster, left, " ".join(found["notes"])


@pytest.fixture
def requests(monkeypatch):
    """Each request's path and body from now on. One that has a text of `.denied` is refused."""

    class Seen(list):
        denied = ()

    seen, route = Seen(), session.prices.handle

    def answer(store, request):
        seen.append(text := f"{request.path} {request.body.decode()}")
        if any(part in text for part in seen.denied):
            return refused(request.aws_scope[1], Refusal(403, "AccessDeniedException", "Denied."))
        return route(store, request)

    # The running server has bound the route itself, so the first part that it asks is replaced.
    monkeypatch.setattr(session.prices, "handle", answer)
    return seen


def test_every_pool_comes_with_its_reservation_labels_and_taints():
    foreign.make()
    cluster, left, notes = imported()
    pools = cluster.pop("pools")
    assert cluster == {
        "kind": "eks",
        "kubernetes": {"existing": "prod"},
        "network": {"subnets": SUBNETS},
        "system_pool": False,
    }
    assert (pools.keys(), left) == (foreign.POOLS.keys(), {})
    assert pools["h100"] == {
        "cloud_name": "h100",
        "managed": False,
        "machine": "p5.48xlarge",
        "nodes": 2,
        "capacity": {"reservation": RESERVATION},
        "zone": "use2-az1",
        "labels": {
            "alpha.eksctl.io/cluster-name": "prod",
            "alpha.eksctl.io/nodegroup-name": "h100",
            "role": "train",
        },
        "taints": ["nvidia.com/gpu=true:NoSchedule"],
    }
    block, spot = pools["block"], pools["spot"]
    assert (block["machine"], block["capacity"]) == ("p5en.48xlarge", {"capacity_block": BLOCK})
    assert block["cloud_name"] == f"block{SUFFIX}"
    assert (spot["machine"], spot["other_machines"]) == (
        "m6i.2xlarge",
        ["m5.2xlarge", "m6i.4xlarge"],
    )
    assert (spot["nodes"], spot["taints"]) == ({"min": 0, "max": 10}, ["spot:PreferNoSchedule"])
    assert (pools["custom"]["disk_type"], pools["l4-dev"]["disk_gib"]) == ("gp2", 120)
    for field in ("remoteAccess", "nodeRole", "updateConfig", "ImageId", "UserData", "tags"):
        assert field in notes
    adopted = imported("--adopt")[0]["pools"].values()
    assert all(pool["adopt"] and "managed" not in pool for pool in adopted)


def test_a_group_that_cannot_be_a_pool_is_named_and_the_rest_are_imported(requests):
    made = foreign.make("general", "block", "h100")
    made.console("new", instanceTypes=["p99.48xlarge"])
    made.console("mixed", instanceTypes=["g5.xlarge", "g6.12xlarge"])
    made.console("hidden")
    made.console("system")
    made.eksctl(
        "one-efa", {"NetworkInterfaces": [{"InterfaceType": "efa"}]}, instanceTypes=["p5.48xlarge"]
    )
    requests.denied = ["node-groups/hidden"]
    cluster, left, notes = imported()
    assert cluster["pools"].keys() == {"general", "block", "h100", "system-2", "one-efa"}
    assert "p99.48xlarge" in left["new"]
    assert "other accelerators" in left["mixed"]
    assert "DescribeNodegroup answered AccessDenied" in left["hidden"]
    assert cluster["pools"]["one-efa"]["efa"] is False
    assert "In one-efa, only some network cards" in notes

    requests.denied = ["DescribeLaunchTemplateVersions"]
    cluster, left, notes = imported("--adopt")
    assert "DescribeLaunchTemplateVersions" in left[f"block{SUFFIX}"]
    assert "In general, h100, one-efa, the launch template could not be read" in notes
    assert (cluster["pools"]["h100"]["managed"], cluster["pools"]["hidden"]["adopt"]) == (
        False,
        True,
    )


def test_a_missing_cluster_or_permission_is_named(requests, cloud):
    foreign.Cluster()
    with session.open_store(cloud).open() as state:
        state.objects("eks-deleted")["prd"] = {}
    for name, words in [
        ("prd", "has no EKS cluster 'prd'. Did you mean 'prod'?"),
        ("prod", "no managed node group"),
        ("a b", "cannot be the name of an EKS cluster"),
    ]:
        result = run(name=name)
        assert words in str(result.exception) + result.output, result.output
    requests.denied = ["/node-groups"]
    result = run()
    assert "ListNodegroups answered AccessDenied" in str(result.exception) + result.output


def test_nodes_outside_the_groups_are_counted(cloud):
    foreign.make("general", computeConfig={"enabled": True})
    makers = [{"karpenter.sh/nodepool": "a"}, {"eks.amazonaws.com/compute-type": "fargate"}, {}]
    with session.open_store(cloud).open() as state:
        for index, labels in enumerate(makers):
            about = {"name": f"other-{index}", "labels": labels}
            kubernetes.put(state, "prod", {"apiVersion": "v1", "kind": "Node", "metadata": about})
    notes = imported()[2]
    assert "(Fargate: 1, Karpenter: 1, self-managed: 1)" in notes
    assert "Auto Mode" in notes


def test_listing_is_paged_and_makes_no_call_for_a_node_or_a_latest_template(requests):
    made = foreign.Cluster()
    for index in range(101):
        make = made.eksctl if index < 30 else made.console
        make(f"g{index}", instanceTypes=["m6i.large"], scalingConfig=sizes(3))
    older = {"LaunchTemplateName": "eksctl-prod-nodegroup-g0", "SourceVersion": "1"}
    larger = {"BlockDeviceMappings": [{"Ebs": {"VolumeSize": 999}}]}
    made.ec2.create_launch_template_version(**older, LaunchTemplateData=larger)
    requests.clear()
    pools = imported()[0]["pools"]
    assert (len(pools), pools["g0"]["disk_gib"]) == (101, 80)
    assert sum("DescribeLaunchTemplateVersions" in one for one in requests) == 2
    assert len(requests) < 101 + 15
