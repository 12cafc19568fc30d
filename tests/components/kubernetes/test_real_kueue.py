"""What the `teams` block means, judged by Kueue itself."""

import copy

import pytest

from accelfleet.config.file.loader import load_fleet, parse_fleet
from support.kube import Refused, eventually
from support.published_nodes import PUBLISHED
from support.queueing import KUEUE, Queue, next_second
from support.sharing import objects_of, team_queues
from support.tools import STACKS

H100 = {"machine": "a3-highgpu-8g"}
FLEET = parse_fleet(
    {
        "name": "lab",
        "gcp": {"project": "acme-ml-prod", "zone": "us-central1-a"},
        "clusters": {
            "c": {
                "kind": "gke",
                "pools": {
                    "full": H100 | {"nodes": 2},
                    "spare": H100 | {"nodes": 3},
                    "kept": H100 | {"nodes": 2},
                    "open": {"machine": "g2-standard-24", "nodes": 1},
                    "slices": {"tpu": "v6e-16", "slices": 2},
                    "rdma": {"gpu": "h200", "nodes": {"min": 0, "max": 1}, "capacity": "spot"},
                    "cheap": {"tpu": "v5e-4", "capacity": "spot"},
                    "paid": {"tpu": "v5e-4", "capacity": {"reservation": "annual"}},
                    "queued": H100
                    | {"nodes": {"min": 0, "max": 2}, "capacity": "queued"}
                    | {"max_run_duration": "6h"},
                },
            }
        },
        "priorities": {"high": 100, "low": 10},
        "teams": {
            "red": {
                "quota": {"c/full": 8, "c/spare": 8, "c/kept": 8, "c/slices": 16}
                | {"c/rdma": 8, "c/cheap": 4, "c/paid": 4}
            },
            "blue": {"quota": {"c/full": 8, "c/slices": 16, "c/queued": 16}, "borrow": 100},
            "own": {"quota": {"c/kept": 8}, "lend": False, "preempt": False, "strict_order": True},
            "meek": {"weight": 0},
        },
    }
)


@pytest.fixture(scope="module")
def shared(managers):
    with Queue(managers) as queue:
        queue.deploy(FLEET)
        yield queue


@pytest.fixture
def queue(shared):
    yield shared
    shared.end_jobs()


def test_a_printed_job_is_admitted_and_its_pod_lands_on_a_node_of_the_pool(queue, managers):
    pool, size = FLEET.pools()["c"]["full"], PUBLISHED["a3-highgpu-8g"].allocatable
    managers.create(
        {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": "h100", "labels": pool.node_selector},
            "spec": {
                "taints": [{"key": "nvidia.com/gpu", "value": "present", "effect": "NoSchedule"}]
            },
            "status": {"capacity": size, "allocatable": size},
        }
    )
    queue.submit("first", "red", "full", slot_class="medium")
    eventually(
        lambda: any(p["spec"].get("nodeName") for p in managers.items("v1", "Pod", "team-red"))
    )


@pytest.mark.parametrize("pool", ["full", "spare"], ids=["from a team", "unassigned"])
def test_a_team_borrows_up_to_its_limit_and_no_further(queue, pool):
    assert queue.submit("own", "red", pool, slot_class="medium") == "Admitted"
    assert queue.submit("half-more", "red", pool, slot_class="2xsmall") == "Admitted"
    assert queue.submit("too-much", "red", pool) == "Waiting"


def test_a_guarantee_is_taken_back_from_a_borrower_of_any_priority(queue):
    for name in ("one", "two"):
        assert (
            queue.submit(name, "blue", "full", slot_class="medium", priority="high") == "Admitted"
        )
    assert queue.submit("back", "red", "full", slot_class="medium", priority="low") == "Admitted"
    assert {queue.state("blue", name) for name in ("one", "two")} == {"Admitted", "Preempted"}


def test_a_guarantee_is_taken_back_by_a_team_that_is_using_an_open_pool(queue):
    assert queue.submit("elsewhere", "red", "open", slot_class="small") == "Admitted"
    for name in ("one", "two"):
        assert queue.submit(name, "blue", "full", slot_class="medium") == "Admitted"
    assert queue.submit("back", "red", "full", slot_class="medium") == "Admitted"


def test_quota_that_is_not_lent_stays_idle(queue):
    assert queue.submit("own", "red", "kept", slot_class="medium") == "Admitted"
    assert queue.submit("more", "red", "kept") == "Waiting"


def test_priority_preempts_within_a_team_unless_the_team_turns_that_off(queue):
    for team, urgent, slow in [("red", "Admitted", "Preempted"), ("own", "Waiting", "Admitted")]:
        assert queue.submit("slow", team, "kept", slot_class="medium", priority="low") == "Admitted"
        assert queue.submit("urgent", team, "kept", slot_class="medium", priority="high") == urgent
        assert queue.state(team, "slow") == slow


@pytest.mark.parametrize(("team", "passes"), [("red", True), ("own", False)])
def test_a_small_job_passes_an_older_one_unless_the_order_is_strict(queue, team, passes):
    assert queue.submit("first", team, "kept") == "Admitted"
    assert queue.submit("large", team, "kept", slot_class="medium") == "Waiting"
    next_second()
    queue.send("small", team, "kept")
    eventually(lambda: queue.workload(team, "small"))
    assert queue.submit("other", "blue", "full") == "Admitted"  # Kueue has had its turn.
    eventually(lambda: (queue.state(team, "small") == "Admitted") == passes)


def test_a_pool_without_a_quota_is_open_to_every_team_up_to_its_size(queue):
    assert queue.submit("one", "own", "open") == "Admitted"
    assert queue.submit("two", "red", "open") == "Admitted"
    assert queue.submit("three", "red", "open") == "Waiting"


@pytest.mark.parametrize(("team", "verdict"), [("blue", "Admitted"), ("meek", "Waiting")])
def test_idle_capacity_is_shared_by_weight(queue, team, verdict):
    assert [queue.submit(name, "red", "open") for name in ("one", "two")] == ["Admitted"] * 2
    assert queue.submit("late", team, "open") == verdict


def test_a_job_cannot_reach_a_pool_where_its_team_has_no_quota(queue):
    def elsewhere(manifest):
        manifest["spec"]["template"]["spec"]["nodeSelector"] = {"accelfleet.io/pool": "spare"}

    assert queue.submit("stray", "blue", "full", elsewhere) == "Waiting"


def test_a_job_with_no_queue_label_is_metered_all_the_same(queue):
    def unlabelled(manifest):
        manifest["metadata"]["labels"] = manifest["spec"]["template"]["metadata"]["labels"] = {}
        manifest["spec"]["suspend"] = False

    assert queue.submit("own", "own", "kept", slot_class="medium") == "Admitted"
    assert queue.submit("unlabelled", "own", "kept", unlabelled) == "Waiting"


def test_a_resource_that_no_slot_has_does_not_hold_a_job_back(queue):
    def scratch(manifest):
        (container,) = manifest["spec"]["template"]["spec"]["containers"]
        container["resources"]["requests"]["ephemeral-storage"] = "1Gi"

    assert queue.submit("scratch", "red", "full", scratch) == "Admitted"


def test_a_claim_on_rdma_interfaces_does_not_hold_a_job_back(queue):
    assert queue.submit("rdma", "red", "rdma", nodes=1) == "Admitted"
    (pods,) = queue.workload("red", "rdma")["spec"]["podSets"]
    assert pods["template"]["spec"]["resourceClaims"]


def test_a_job_that_names_no_pool_takes_a_reservation_before_spot(queue):
    def anywhere(manifest):
        del manifest["spec"]["template"]["spec"]["nodeSelector"]["accelfleet.io/pool"]

    for name in ("one", "two"):
        assert queue.submit(name, "red", "paid", anywhere) == "Admitted"
    assert [queue.flavors("red", name) for name in ("one", "two")] == [{"paid"}, {"cheap"}]


def test_a_jobset_takes_whole_slices_and_half_a_slice_is_not_borrowed(queue):
    assert queue.submit("one", "red", "slices") == "Admitted"
    assert queue.submit("two", "red", "slices") == "Waiting"


def test_a_job_on_a_queued_pool_waits_for_its_provisioning_request(queue, managers):
    assert queue.submit("big", "blue", "queued", nodes=2) == "QuotaReserved"
    kind = ("autoscaling.x-k8s.io/v1", "ProvisioningRequest", "team-blue")
    (request,) = eventually(lambda: managers.items(*kind))
    assert request["spec"]["provisioningClassName"] == "queued-provisioning.gke.io"
    assert request["spec"]["parameters"] == {"maxRunDurationSeconds": "21600"}
    assert [each["count"] for each in request["spec"]["podSets"]] == [2]

    queue.provision(request)
    pods = eventually(lambda: managers.items("v1", "Pod", "team-blue"))
    assert pods[0]["spec"]["nodeSelector"]["autoscaling.gke.io/provisioning-request"] == "ours"


def test_the_chart_puts_the_controller_on_the_system_pool(managers):
    (deployment,) = (each for each in managers.chart if each["kind"] == "Deployment")
    assert deployment["spec"]["template"]["spec"]["nodeSelector"] == {
        "accelfleet.io/pool": "system"
    }


@pytest.mark.parametrize(
    ("example", "name"), [("research", "jax"), ("gcp", "main"), ("aws", "serve")]
)
def test_the_webhooks_accept_the_examples_and_rewrite_no_quota(managers, example, name):
    for item in objects_of(team_queues(load_fleet(STACKS / f"{example}.yaml"), name)):
        if item["apiVersion"] == KUEUE and item["kind"] != "LocalQueue":
            item["metadata"]["name"] += "-trial"
            stored = managers.create(item, dry_run=True).get("spec", {})
            assert stored.get("resourceGroups") == item.get("spec", {}).get("resourceGroups")


def test_the_webhooks_refuse_what_the_crds_alone_accept(managers):
    objects = objects_of(team_queues(FLEET, "c"))
    broken = copy.deepcopy(next(each for each in objects if each["kind"] == "ClusterQueue"))
    broken["spec"]["resourceGroups"][0]["flavors"][0]["resources"].reverse()
    with pytest.raises(Refused, match="must match the name in coveredResources"):
        managers.create(broken, dry_run=True)
