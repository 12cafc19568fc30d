"""What a fleet registers, or refuses, for node pools that another tool made."""

import pulumi
import pytest
from pulumi.runtime import rpc

from accelfleet import kinds
from accelfleet.config import FleetError, parse_fleet
from accelfleet.dynamic_providers import process
from accelfleet.kinds.gke import holdings
from accelfleet.kinds.holding import Resource
from support import foreign_gke
from support.foreign_gke import PATH, call, slice_of_xpk
from support.taking_gke import POOL, imported, node_pools, pools_in, run, state_after


@pytest.fixture
def lab(cloud):
    foreign_gke.create()
    return imported().fleet


def test_unmanaged_pools_get_nothing_made_and_are_selected_by_gkes_labels(lab):
    fleet = imported(adopt=False).fleet
    assert not [one for one in run(fleet) if one.type.startswith(("gcp:", "kubernetes:"))]
    pools = parse_fleet(fleet).pools_of("main")
    assert pools["l4"].node_selector == {
        "cloud.google.com/gke-nodepool": "l4",
        "cloud.google.com/gke-accelerator": "nvidia-l4",
    }
    assert [one["key"] for one in pools["l4"].tolerations] == ["nvidia.com/gpu", "dedicated"]
    assert pools["lab-np"].node_selector == {
        "cloud.google.com/gke-tpu-accelerator": "tpu-v5p-slice",
        "cloud.google.com/gke-tpu-topology": "2x2x2",
    }
    assert [one["key"] for one in pools["lab-np"].tolerations] == ["google.com/tpu"]


@pytest.mark.parametrize(
    ("key", "edit", "words"),
    [
        ("l4", {"nodes": 3}, "l4.nodes: The file has a size in VMs of 3, and the pool has 2"),
        ("l4", {"machine": "g2-standard-4"}, "and the pool has g2-standard-8"),
        ("l4", {"taints": []}, r"`taints` none, and the pool has \[dedicated=vision:NoSchedule\]"),
        ("l4", {"labels": {}}, "and the pool has {team: vision}"),
        ("l4", {"disk": {}}, "l4.disk: "),
        ("l4", {"drain": True}, "l4.drain: "),
        ("l4", {"auto_upgrade": False}, "l4.auto_upgrade: "),
        ("l4", {"cloud_name": "l5"}, "has no node pool 'l5'"),
        ("l4", {"overrides": {"nodeConfig": {"gvnic": {"enabled": True}}}}, "l4.overrides: "),
        ("a100-reserved", {"capacity": "on-demand"}, "the pool has {reservation: a100}"),
        ("lab-np", {"slices": 3}, "has no node pool 'lab-np-2'"),
        ("lab-np", {"slices": 1, "cloud_name": "lab-np-1"}, r"cloud_names: \[lab-np-1\]"),
    ],
)
def test_an_adoption_that_would_change_something_is_refused(lab, key, edit, words):
    pools_in(lab)[key] |= edit
    with pytest.raises(pulumi.RunError, match=words):
        run(lab)


def test_a_stale_file_stops_an_unmanaged_pool_only_where_it_misleads(lab):
    fleet = imported(adopt=False).fleet
    pools_in(fleet)["l4"]["gpu_driver"] = "default"
    pools_in(fleet)["l4"]["nodes"] = 4
    run(fleet)
    pools_in(fleet)["l4"]["capacity"] = "spot"
    with pytest.raises(pulumi.RunError, match="does not change this pool"):
        run(fleet)


def test_an_unreadable_state_stops_everything(lab):
    with pytest.raises(pulumi.RunError, match="state could not be read"):
        run(lab, None)


def test_slices_whose_selector_fits_another_node_pool_are_refused(lab):
    call(f"{PATH}/nodePools", "POST", {"nodePool": slice_of_xpk("other", spot=True)})
    with pytest.raises(pulumi.RunError, match="would land on the node pool 'other' too"):
        run(lab)


def test_a_slice_that_is_leaving_is_no_other_node_pool(cloud):
    foreign_gke.create([slice_of_xpk(f"np-{n}") for n in range(3)])
    fleet = imported().fleet
    state = state_after(node_pools(fleet))
    pools_in(fleet)["np"]["slices"] = 2
    assert sorted(node_pools(fleet, state)) == ["np-0", "np-1"]


def test_the_last_label_or_an_unrecorded_last_taint_is_not_left_in_silence(cloud):
    marks = {"labels": {"a": "b"}, "taints": [{"key": "a", "effect": "NO_EXECUTE"}]}
    foreign_gke.create([foreign_gke.pool("cpu", 1, "n2-standard-8", marks)])
    fleet = imported().fleet
    pools = node_pools(fleet)
    for key in marks:
        kept = pools_in(fleet)["cpu"].pop(key)
        with pytest.raises(pulumi.RunError, match=f"--node-{key}"):
            run(fleet, state_after(pools))
        pools_in(fleet)["cpu"][key] = kept
    del pools_in(fleet)["cpu"]["taints"]
    (pool,) = node_pools(fleet, state_after(pools, imported=False)).values()
    assert "nodeConfig.taints" not in pool.request.ignoreChanges


def test_other_machines_make_a_pool_of_ours_with_nothing_carried_over(lab):
    state = state_after(node_pools(lab))
    pools_in(lab)["t4-spot"]["machine"] = "n1-standard-4"
    pool = node_pools(lab, state)["t4-spot"]
    assert not (pool.request.ignoreChanges or holdings.is_adopted(pool.inputs))
    assert pool.inputs["nodeConfig"]["serviceAccount"].startswith("lab-main-")


def test_a_change_outside_the_stack_replaces_nothing(lab):
    state = state_after(node_pools(lab))
    call(f"{PATH}/nodePools/wide", "PUT", {"machineType": "n2-standard-16"})
    with pytest.raises(pulumi.RunError, match="changed outside this stack"):
        run(lab, state)
    lab["gcp"]["preflight"] = "warn"
    assert "nodeConfig.machineType" in node_pools(lab, state)["wide"].request.ignoreChanges


def test_the_state_and_the_file_hold_the_same(lab):
    def facts(one):
        return one.name, one.hardware, one.mode, one.reservation, one.nodes, one.per_node

    pools = [one for one in kinds.declared(parse_fleet(lab)) if one.sort.role == "pool"]
    recorded = [
        held
        for one in node_pools(lab).values()
        for held in holdings.recorded(
            Resource("", POOL, one.request.parent, one.inputs), holdings.NODE_POOL, "main"
        )
    ]
    assert sorted(map(facts, recorded)) == sorted(map(facts, pools))
    assert not any(one.old_defaults for one in recorded)


TWO = {"tpu": "v5p-16", "slices": 2, "adopt": True}


@pytest.mark.parametrize(
    ("pools", "words"),
    [
        ({"p": {"gpu": "l4", "managed": False, "version": "1.35"}}, "`version` would change"),
        ({"p": {"gpu": "l4", "managed": False, "auto_repair": True}}, "`auto_repair` would change"),
        ({"p": {"gpu": "l4", "cloud_names": ["a"]}}, "is one node pool"),
        ({"p": TWO | {"cloud_names": ["p-1"]}}, "Two of its node pools would be 'p-1'"),
        ({"p": TWO | {"cloud_names": ["P"]}}, "cannot be the name of a GKE node pool"),
        ({"p": TWO, "q": {"tpu": "v5p-16"}}, "would land on pool 'q' too"),
        ({"p": TWO | {"labels": {"accelfleet.io/pool": "old"}}}, "renamed_from: old"),
    ],
)
def test_keys_that_cannot_work_are_refused(fleet, pools, words):
    with pytest.raises(FleetError, match=words):
        fleet(cluster={"existing": "us-east5/lab", "pools": pools})


@pytest.mark.parametrize(
    ("metadata", "refused"),
    [
        ({"cluster_name": "lab", "node_pool": "cpu", "enable-oslogin": "TRUE"}, False),
        ({"colour": "hunter2"}, True),
        ({"node_pool": "hunter2"}, True),
    ],
)
def test_an_engine_that_imports_in_the_clear_gets_no_metadata_that_could_be_secret(
    cloud, monkeypatch, metadata, refused
):
    foreign_gke.create([foreign_gke.pool("cpu", 1, "n2-standard-8", {"metadata": metadata})])
    fleet = imported().fleet
    monkeypatch.setattr(process, "engine_is_at_least", lambda *_: True)
    if refused:
        with pytest.raises(pulumi.RunError, match="may hold a secret") as refusal:
            run(fleet)
        assert "hunter2" not in str(refusal.value)
        monkeypatch.setattr(process, "engine_is_at_least", lambda *_: False)
    assert list(node_pools(fleet)) == ["cpu"]


def test_metadata_that_the_state_has_in_the_clear_is_sent_again_as_a_secret(lab):
    state = state_after(node_pools(lab))
    request = node_pools(lab, state)["t4-spot"].request
    assert "nodeConfig.metadata" not in request.ignoreChanges
    assert request.object["nodeConfig"]["metadata"]["join-token"][rpc._special_sig_key]

    for record in (one for one in state if one["type"] == POOL):
        record["inputs"]["nodeConfig"]["metadata"] = {"join-token": {"ciphertext": "v1:"}}
    assert "nodeConfig.metadata" in node_pools(lab, state)["t4-spot"].request.ignoreChanges


@pytest.mark.parametrize(
    ("said", "recent"),
    [("v3.173.0\n", False), ("3.174.0-alpha", True), ("v4.0.0", True), ("", True)],
)
def test_an_engine_that_does_not_know_its_version_counts_as_recent(said, recent):
    assert process.is_at_least(said, 3, 174) == recent
