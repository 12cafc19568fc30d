"""A draining pool on the real Kueue and kube-scheduler, read through our own client."""

import json

import pytest
import yaml

from accelfleet.clouds.kubernetes import URL, Kubernetes, NotServed
from accelfleet.config.cluster import DRAIN
from accelfleet.config.file.loader import parse_fleet
from accelfleet.deploy.nodes import AT_WORK
from accelfleet.plan.nodes import jobs_by_node
from support.kube import eventually
from support.queueing import Queue


def fleet(fit_nodes, drain):
    pools = {"a100": {"machine": "p4d.24xlarge", "nodes": 2, "drain": drain}}
    return parse_fleet(
        {
            "name": "lab",
            "aws": {"region": "us-west-2"},
            "clusters": {"c": {"kind": "eks", "pools": pools}},
            "priorities": {"high": 100, "low": 1},
            "teams": {"red": {"quota": {"c/a100": 16}}},
            "fit_nodes": fit_nodes,
        }
    )


@pytest.mark.parametrize("fit_nodes", [False, True])
def test_nothing_is_admitted_or_preempted_until_the_drain_ends(managers, monkeypatch, fit_nodes):
    monkeypatch.delenv(URL, raising=False)
    usual = fleet(fit_nodes, False)

    def drain(on):
        """The cloud taints the nodes. Jobs are still written from the file as it was."""
        queue.deploy(fleet(fit_nodes, on))
        queue.fleet = usual
        for node in managers.items("v1", "Node"):
            taints = [one for one in node["spec"]["taints"] if one["key"] != DRAIN.key]
            path = f"{managers.path('v1', 'Node')}/{node['metadata']['name']}"
            managers.patch(path, {"spec": {"taints": taints + [DRAIN.model_dump()] * on}})

    with Queue(managers) as queue:
        queue.deploy(usual)
        queue.add_nodes("a100", 2)
        queue.send("old", "red", "a100", nodes=1, priority="low")
        (pod,) = queue.placed("red", "old")
        drain(True)
        # One would fit the free node, and the other would preempt for both.
        assert queue.submit("fits", "red", "a100", nodes=1, priority="low") == "Waiting"
        assert queue.submit("urgent", "red", "a100", nodes=2, priority="high") == "Waiting"
        assert "taint" in json.dumps(queue.conditions("red", "fits"))
        assert queue.state("red", "old") == "Admitted"

        api = Kubernetes(yaml.safe_load(managers.kubeconfig.read_text()))
        running = jobs_by_node(api.listed("v1", "pods", fields=AT_WORK))
        assert running == {pod["spec"]["nodeName"]: ["team-red/old"]}
        with pytest.raises(NotServed):
            api.listed("example.com/v1", "things")

        drain(False)
        eventually(lambda: queue.state("red", "old") == "Preempted")
