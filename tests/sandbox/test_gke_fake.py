"""The simulated GKE, over HTTP and through the stand-in provider."""

import pytest

from accelfleet.sandbox.gcp.gke_objects import CLUSTER, POOL

PARENT = "projects/p/locations/us-central1/clusters/f-c"
CONFIG = {"machineType": "g2-standard-8", "guestAccelerators": [{"type": "nvidia-l4", "count": 1}]}
NO_UPGRADES = [{"exclusionUntilEndOfSupports": [{"enabled": True}]}]


@pytest.fixture(autouse=True)
def cluster(_no_delay, provider):
    return provider.create(
        CLUSTER,
        "f-c",
        name="f-c",
        location="us-central1",
        deletionProtection=False,
        privateClusterConfig={"enablePrivateNodes": True},
    )


def pool(provider, name="p", **inputs):
    given = {"cluster": PARENT, "nodeLocations": ["us-central1-b"], "nodeConfig": CONFIG}
    size = {} if "autoscaling" in inputs else {"nodeCount": 2}
    return provider.create(POOL, f"f-c/{name}", name=name, **given | size | inputs)


def test_cost_allocation_is_turned_on_in_place(provider, google, cluster):
    assert "costManagementConfig" not in google(PARENT)
    provider.update(cluster, costManagementConfig={"enabled": True})
    assert google(PARENT)["costManagementConfig"] == {"enabled": True}


def test_a_pool_and_its_machines_are_described_until_the_cluster_goes(provider, google, cluster):
    made = pool(provider)
    (live,) = google(PARENT)["nodePools"]
    assert [live] == google(f"{PARENT}/nodePools")["nodePools"] == [google(made.id)]
    card = {"acceleratorType": "nvidia-l4", "acceleratorCount": "1"}
    assert live["config"]["accelerators"] == [card]
    (url,) = live["instanceGroupUrls"]
    assert google(url.rpartition("/")[0])["items"] == [google(url)]
    machines = google(f"{url}/listManagedInstances", "POST")["managedInstances"]
    assert [google(one["instance"])["status"] for one in machines] == ["RUNNING"] * 2
    with pytest.raises(provider.Aborted, match="already exists"):
        pool(provider)
    provider.create("kubernetes:core/v1:Namespace", "n", metadata={"name": "red"})
    assert {one.noun for one in provider.held()} == {"node", "namespace"}
    provider.delete(cluster)
    assert google(PARENT)["error"]["code"] == 404
    assert (provider.refresh(made), provider.refresh(cluster), provider.held()) == (
        None,
        None,
        set(),
    )


@pytest.mark.parametrize(
    ("change", "kept"),
    [
        ({"labels": {"a": "b"}}, 2),
        ({"taints": [{"key": "a", "value": "b", "effect": "NO_SCHEDULE"}]}, 2),
        ({"gpudirectStrategy": "RDMA"}, 2),
        ({"resourceLabels": {"a": "b"}}, 0),
        ({"diskSizeGb": 300}, 0),
        ({"machineType": "g2-standard-4"}, 0),
    ],
)
def test_which_updates_make_the_nodes_again(provider, change, kept):
    made = pool(provider)
    nodes = provider.held()
    provider.update(made, nodeConfig=CONFIG | change)
    assert (len(provider.held()), len(provider.held() & nodes)) == (2, kept)


def test_a_resize_by_hand_is_seen_by_a_refresh_and_undone_by_a_new_count(provider, google):
    made = pool(provider)
    operation = google(f"{made.id}:setSize", "POST", nodeCount=8)
    assert operation["operationType"] == "SET_NODE_POOL_SIZE"
    assert provider.refresh(made).inputs["nodeCount"] == len(provider.held()) == 8
    provider.update(made, nodeCount=3)
    assert len(provider.held()) == 3
    provider.inject("drift", "c/p")
    assert len(provider.held()) == 2


def test_an_autoscaler_that_takes_over_gives_up_the_idle_nodes(provider):
    provider.update(
        pool(provider), nodeCount=None, autoscaling={"minNodeCount": 1, "maxNodeCount": 4}
    )
    assert len(provider.held()) == 1


def test_a_network_config_makes_nodes_public_unless_it_says_otherwise(provider, google):
    def private(name, **inputs):
        return google(pool(provider, name, **inputs).id)["networkConfig"]["enablePrivateNodes"]

    fabric = {"acceleratorNetworkProfile": "auto"}
    assert private("a")
    assert not private("b", networkConfig=fabric)
    assert private("c", networkConfig=fabric | {"enablePrivateNodes": True})


def test_a_placement_type_beside_a_policy_is_a_change_for_ever(provider):
    typed = pool(provider, "a", placementPolicy={"type": "COMPACT", "policyName": "x"})
    assert list(provider.diff(typed).detailedDiff) == ["placementPolicy.type"]
    assert not provider.diff(typed, ignored=["placementPolicy.type"]).diffs
    for name, placement in [("b", {"type": "", "policyName": "x"}), ("c", {"type": "COMPACT"})]:
        assert not provider.diff(pool(provider, name, placementPolicy=placement)).diffs


def test_only_gkes_own_call_changes_a_maintenance_policy(provider, google):
    made = provider.update(pool(provider), maintenancePolicies=NO_UPGRADES)
    assert "maintenancePolicy" not in google(made.id)
    policy = google(pool(provider, "q", maintenancePolicies=NO_UPGRADES).id)["maintenancePolicy"]
    nodes = provider.held()
    google(made.id, "PUT", maintenancePolicy=policy)
    assert google(made.id)["maintenancePolicy"] == {"exclusionUntilEndOfSupport": {"enabled": True}}
    assert provider.held() == nodes


def test_a_tpu_pool_with_no_stock_jams_the_provider_until_gke_is_told_to_delete_it(
    provider, google
):
    provider.inject("stockout", "c/v6e")
    with pytest.raises(provider.Aborted, match=r"timeout.*PROVISIONING") as error:
        pool(provider, "v6e-0", nodeConfig={"machineType": "ct6e-standard-4t"})
    made = error.value.made
    assert google(made.id)["conditions"][0]["code"] == "GCE_STOCKOUT"
    for operation in (provider.update, provider.delete):
        with pytest.raises(provider.Aborted, match="timeout"):
            operation(made)
    assert google(made.id, "DELETE")["operationType"] == "DELETE_NODE_POOL"
    assert google(made.id)["error"]["code"] == 404
    provider.delete(made)


def test_a_gpu_pool_with_no_stock_ends_in_error_or_stays_short(provider, google):
    provider.inject("stockout", "c")
    with pytest.raises(provider.Aborted, match='error state "ERROR"') as error:
        pool(provider, "a")
    provider.delete(provider.update(error.value.made))
    made = pool(provider)
    provider.inject("stockout", "c")
    provider.update(made, nodeCount=3)
    assert (google(made.id)["status"], len(provider.held())) == ("RUNNING_WITH_ERROR", 2)
    provider.inject("clear", "c")
    assert (google(made.id)["status"], len(provider.held())) == ("RUNNING", 3)
