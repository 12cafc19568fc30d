"""`import gke:` against the sandbox's GKE."""

import pytest

from accelfleet.cli.console import Failure
from accelfleet.clouds.errors import CloudError
from accelfleet.clouds.gcp.client import GcpAccess
from accelfleet.kinds.gke import live
from support import foreign_gke
from support.foreign_gke import GCLOUD, PLACE, REGION, ZONE, cards, pool, slice_of_xpk
from support.taking_gke import imported, node_pools, pools_in

pytestmark = pytest.mark.usefixtures("cloud")

DISK = {"disk": {"size_gib": 100}}


def test_every_pool_comes_with_its_reservation_labels_and_taints():
    foreign_gke.create()
    result = imported(adopt=False)
    pools = pools_in(result.fleet)
    assert {one.pop("managed") for one in pools.values()} == {False}
    assert pools["default-pool"]["hardware"] == {"vcpus": 1, "memory_gib": 4}
    assert pools["l4"] == DISK | {
        "gpu": "l4",
        "machine": "g2-standard-8",
        "nodes": 2,
        "gpu_driver": "latest",
        "labels": {"team": "vision"},
        "taints": ["dedicated=vision:NoSchedule"],
    }
    assert pools["a100-reserved"]["capacity"] == {"reservation": "a100"}
    assert pools["lab-np"] == DISK | {
        "tpu": "v5p-16",
        "slices": 2,
        "capacity": {"reservation": "v5p"},
    }
    assert (pools["wide"]["nodes"], len(pools["wide"]["zones"])) == ({"min": 3, "max": 12}, 3)
    assert pools["mega-np-0"]["gpu_direct"] is False
    assert not result.left
    assert "metadata" in result.text and "hidden-metadata-value" not in result.text


@pytest.mark.parametrize(
    ("slices", "expected"),
    [
        (["a-0"], {"a-0": {"cloud_name": "a"}}),
        (["lone"], {"lone": {"cloud_names": ["lone"]}}),
        ([f"a-{n}" for n in range(11)], {"a": {}}),
        (["a-0", "a-2"], {"a": {"cloud_names": ["a-0", "a-2"]}}),
        (  # The selector of the two would fit the third.
            ["a-0", "a-1", "b"],
            {
                "a-0": {"cloud_name": "a"},
                "a-1": {"cloud_names": ["a-1"]},
                "b": {"cloud_names": ["b"]},
            },
        ),
    ],
)
def test_slices_are_one_pool_where_jobs_would_find_no_other(slices, expected):
    foreign_gke.create([slice_of_xpk(name) for name in slices])
    fleet = imported().fleet
    names = {
        key: {word: value for word, value in keys.items() if word.startswith("cloud_")}
        for key, keys in pools_in(fleet).items()
    }
    assert names == expected
    assert list(node_pools(fleet)) and node_pools(fleet).keys() == set(slices)


def test_a_pool_that_cannot_be_described_is_named_and_the_rest_is_imported():
    odd = {
        "Windows": pool("win", 1, "n2-standard-8", {"imageType": "WINDOWS_LTSC_CONTAINERD"}),
        "z9-future-8g": pool("new", 1, "z9-future-8g", {"accelerators": cards("nvidia-z9", 8)}),
        "nvidia-tesla-k80": pool(
            "k80", 1, "n1-standard-8", {"accelerators": cards("nvidia-tesla-k80", 1)}
        ),
        "preemptible": pool("old", 1, "n2-standard-8", {"preemptible": True}),
        "auto-provisioning": pool(
            "nap-1", 1, "e2-standard-2", autoscaling={"enabled": True, "autoprovisioned": True}
        ),
        "cannot boot": pool("disk", 1, "n4-standard-8", {"diskType": "pd-standard"}),
        "up to 0 VMs": slice_of_xpk("empty", nodes=0),
    }
    foreign_gke.create([*odd.values(), pool("system", 1, "n2-standard-8")])
    result = imported()
    assert [(key, one["cloud_name"]) for key, one in pools_in(result.fleet).items()] == [
        ("system-2", "system")
    ]
    told = {one.field: one.why for one in result.left}
    assert {word: word in told[one["name"]] for word, one in odd.items()} == dict.fromkeys(
        odd, True
    )


def test_a_pool_that_can_be_read_but_not_adopted_stays_unmanaged():
    zones = [ZONE, f"{REGION}-b"]
    spread = {"reservationAffinity": foreign_gke.reserved("r")}
    foreign_gke.create([pool("two", 1, "n2-standard-8", spread, zones)])
    result = imported()
    assert pools_in(result.fleet)["two"]["managed"] is False
    assert "A reservation is in one zone" in " ".join(result.notes)


def test_generous_limits_and_our_label_on_a_cluster_of_another_name_are_imported():
    limits = {"enabled": True, "maxNodeCount": 1000}
    pools = [pool(f"p{n}", 0, "n2-standard-8", autoscaling=limits) for n in range(66)]
    pools[0]["config"]["labels"] = {"accelfleet.io/pool": "prep"}
    foreign_gke.create(pools, name="lab-1")
    fleet = imported(place=f"{PLACE}-1").fleet
    assert (fleet["name"], len(pools_in(fleet))) == ("lab-1", 66)
    assert pools_in(fleet)["prep"]["cloud_name"] == "p0"


def test_sizes_that_cannot_be_read_leave_out_only_the_fixed_pools(monkeypatch):
    def refused(*_):
        raise CloudError("Could not read.", cause="Permission denied", code="403")

    foreign_gke.create(GCLOUD)
    monkeypatch.setattr(live, "scalers_in", refused)
    result = imported(adopt=False)
    assert list(pools_in(result.fleet)) == ["wide"]
    assert "compute.instanceGroupManagers.list" in result.left[0].why


@pytest.mark.parametrize(
    ("place", "words"),
    [
        ("lab", "is not a project, a region or zone, and a cluster"),
        (f"Acme ML/{REGION}/lab", "project id"),
        (f"acme-ml/{ZONE}/lab", f"has no cluster lab in {ZONE}. It has .*{REGION}/lab"),
        (f"acme-ml/{REGION}/auto", "Autopilot"),
    ],
)
def test_what_is_no_standard_cluster_is_refused(place, words):
    foreign_gke.create(GCLOUD[:1])
    foreign_gke.create([], name="auto", autopilot={"enabled": True})
    with pytest.raises(Failure, match=words):
        imported(place=place)


def test_more_pools_take_no_more_calls(monkeypatch):
    calls, call = [], GcpAccess.call
    monkeypatch.setattr(GcpAccess, "call", lambda *given: calls.append(given) or call(*given))
    counts = []
    for size in (2, 20):
        pools = [pool(f"p{n}", 3, "e2-medium") for n in range(size)]
        foreign_gke.create(pools, name=f"of-{size}")
        calls.clear()
        assert len(pools_in(imported(place=PLACE.replace("lab", f"of-{size}")).fleet)) == size
        counts.append(len(calls))
    assert counts == [3, 3]
