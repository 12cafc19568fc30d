"""A volume claim that pods use stops its deletion early, with their names."""

from types import SimpleNamespace

import pytest

from accelfleet.clouds.clients import Clouds
from accelfleet.deploy import DeployError, destroying, obstacles
from accelfleet.plan.preview import plan_of_steps
from accelfleet.plan.steps import Step
from accelfleet.sandbox.kubernetes import api as kubernetes


def put_pod(fleet, name, claim="fsx", node="n", namespace="team-language", **metadata):
    volumes = [{"emptyDir": {}}, {"persistentVolumeClaim": {"claimName": claim}}]
    pod = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": namespace, **metadata},
        "spec": {"nodeName": node, "volumes": volumes},
        "status": {"phase": "Succeeded"},
    }
    with fleet.store.open() as cloud:
        kubernetes.put(cloud, "production", pod)


def claim_of(fleet, owner, cluster="prod"):
    (found,) = (
        record
        for record in fleet.state.records
        if record["urn"].endswith(f"PersistentVolumeClaim::aws-full-{cluster}.{owner}")
    )
    return found


def check(fleet, *going):
    obstacles.require_none(
        fleet.state, set(going), Clouds(fleet.loaded.fleet.aws, None), fleet.events.append
    )


def test_destroy_names_the_pods_that_hold_a_claim_and_deletes_nothing(running):
    fleet = running("aws-full")
    put_pod(fleet, "train-0")
    put_pod(fleet, "waiting", node="")
    put_pod(fleet, "leaving", deletionTimestamp="2030-01-01T00:00:00Z")
    put_pod(fleet, "elsewhere", claim="own")
    with pytest.raises(DeployError) as stopped:
        destroying.destroy(fleet.engine, fleet.loaded.fleet, fleet.state)
    listed = str(stopped.value).splitlines()[1:-1]
    assert [line.partition(". ")[0] for line in listed] == [
        "  team-language/fsx on production is used by train-0"
    ]


@pytest.mark.parametrize("op", ["delete", "replace"])
def test_an_update_that_deletes_a_claim_in_use_does_not_start(running, op):
    fleet = running("aws-full")
    put_pod(fleet, "train-0")
    urn = claim_of(fleet, "team-language")["urn"]
    steps = [Step(op, one, None) for one in fleet.state.resources if one.urn == urn]
    made = SimpleNamespace(plan=plan_of_steps("saved", [], None), state=fleet.state, steps=steps)
    made.loaded = fleet.loaded
    fleet.stack._confirmed = lambda _: made
    with pytest.raises(DeployError, match="is used by train-0"):
        fleet.stack.apply(made.plan)


def test_only_a_claim_that_is_deleted_by_itself_is_checked(running):
    fleet = running("aws-full")
    for n in range(12):
        put_pod(fleet, f"train-{n:02}")
    claim = claim_of(fleet, "team-language")
    claim["deletedWith"] = "plane"
    with pytest.raises(DeployError, match="train-09 and 2 more"):
        check(fleet, claim["urn"])
    check(fleet, claim_of(fleet, "default")["urn"])
    check(fleet, claim["urn"], "plane")
    claim["retainOnDelete"] = True
    check(fleet, claim["urn"])
    assert fleet.events == []


def test_a_cluster_that_cannot_be_read_only_warns(running):
    fleet = running("aws-full")
    fleet.inject("unreachable", "train")
    check(fleet, claim_of(fleet, "default", "train")["urn"])
    (event,) = fleet.events
    assert event.kind == "warning"
    assert "Something may still use aws-full-train.default" in event.text
