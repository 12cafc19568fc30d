"""What other tools create through GKE's own API, and what the provider imports of it."""

from urllib.error import HTTPError

import pytest

from accelfleet.sandbox.gcp.gke_objects import POOL
from accelfleet.sandbox.provider.gke_provider import BACKINGS
from accelfleet.sandbox.store import Store
from support import foreign_gke
from support.foreign_gke import PATH, call


def test_a_cluster_with_no_pools_gets_a_default_pool_in_three_zones(cloud):
    call(PATH.rpartition("/")[0], "POST", {"cluster": {"name": "lab", "initialNodeCount": 2}})
    (pool,) = call(PATH)["nodePools"]
    assert (pool["name"], pool["config"]["machineType"]) == ("default-pool", "e2-medium")
    assert len(pool["instanceGroupUrls"]) == 3


def test_a_name_is_taken_once(cloud):
    foreign_gke.create(foreign_gke.GCLOUD)
    with pytest.raises(HTTPError, match="409"):
        call(f"{PATH}/nodePools", "POST", {"nodePool": {"name": "l4"}})


def test_an_import_has_the_clusters_name_and_no_taints(cloud):
    foreign_gke.create()
    taints = call(f"{PATH}/nodePools/l4")["config"]["taints"]
    assert [taint["key"] for taint in taints] == ["dedicated", "nvidia.com/gpu"]
    with Store(cloud, 0).open() as fake:
        found = BACKINGS[POOL].imported(fake, f"{PATH}/nodePools/l4")
        assert BACKINGS[POOL].imported(fake, f"{PATH}/nodePools/l") is None
    assert (found["cluster"], found["location"], found["nodeCount"]) == ("lab", "us-central1", 2)
    assert "taints" not in found["nodeConfig"]
