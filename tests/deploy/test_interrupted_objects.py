"""A kill while Kubernetes objects are being made stops no later `up`, and makes none again."""

import json

import pytest

from accelfleet.sandbox import record
from accelfleet.sandbox.session import open_store
from support.in_process import opener

FLEET = """
name: lab
gcp: {project: acme-ml, zone: us-central1-a}
clusters: {c: {kind: gke, pools: {l4: {gpu: l4, nodes: 1}}}}
teams: {red: {}}
"""


@pytest.mark.engine
def test_what_the_cluster_took_is_recorded_and_what_it_never_got_is_not(cloud):
    (file := cloud.parent / "fleet.yaml").write_text(FLEET)
    checkpoint = cloud / "backend/.pulumi/stacks/accelfleet/lab.json"
    with opener(cloud)(file, create=True) as stack:
        stack.apply(stack.plan())
        held, saved = record.holdings(open_store(cloud)), json.loads(checkpoint.read_text())
        state = saved["checkpoint"]["latest"]
        cut = [one for one in state["resources"] if one["type"].startswith("kubernetes:")]
        state["resources"] = [one for one in state["resources"] if one not in cut]
        spaces = [one for one in cut if one["type"].endswith(":Namespace")]
        never = json.loads(json.dumps(spaces[0]).replace("team-red", "team-blue"))
        never["urn"] += "-never"
        state["pending_operations"] = [
            {"type": "creating", "resource": {k: one[k] for k in one.keys() - {"id", "outputs"}}}
            for one in (*cut, never)
        ]
        checkpoint.write_text(json.dumps(saved))

        assert stack.recover()
        assert stack.plan().changes == []
    assert record.holdings(open_store(cloud)) == held
