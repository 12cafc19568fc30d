"""The checks against the project, and what a running pool keeps, over HTTP to the sandbox."""

import json
import os
from contextlib import ExitStack

import pulumi
import pytest

from accelfleet.clouds.clients import Clouds
from accelfleet.clouds.gcp.account import Project
from accelfleet.clouds.gcp.client import GcpAccess
from accelfleet.clouds.quota import Quota
from accelfleet.components.gcp import GkeCluster, survey
from accelfleet.config.gcp.settings import GcpSettings
from accelfleet.kinds.tpu import live as tpu_live
from accelfleet.sandbox.gcp import gke_objects
from accelfleet.sandbox.gcp.account import QUOTAS
from accelfleet.sandbox.provider.resource_types import ProviderSide
from accelfleet.sandbox.server import Reply, serve
from accelfleet.sandbox.session import open_store
from support.mocks import registered

POOL = "gcp:container/nodePool:NodePool"
CLUSTER = "projects/acme-ml/locations/us-central1/clusters/f-c"
IOWA = {"project": "acme-ml", "zone": "us-central1-b"}
L4 = {"gpu": "l4", "gpus_per_node": 4}
H100 = {"machine": "a3-highgpu-8g"}


@pytest.fixture
def warnings(monkeypatch):
    logged = []
    monkeypatch.setattr(pulumi.log, "warn", lambda message, *_: logged.append(message))
    return logged


@pytest.fixture
def check(cloud, fleet, warnings):
    def run(pool=None, gcp=IOWA, **keys):
        spec = fleet(pool, gcp=gcp, **keys)
        clusters = {f"f-{key}": each for key, each in spec.clusters.items()}
        requests = {f"f-{key}": each for key, each in spec.tpu_requests.items()}
        return survey(clusters, requests, spec.gcp).get("f-c")

    return run


@pytest.fixture
def pools(cloud, fleet):
    """The node pools that a cluster registers, by name."""

    def build(pool, gcp=IOWA, **keys):
        spec = fleet(pool, gcp=gcp, **keys)
        made = registered(lambda: GkeCluster("f-c", spec.clusters["c"], gcp=spec.gcp))
        return {each.inputs["name"]: each for each in made if each.type == POOL}

    return build


@pytest.fixture
def running(cloud, pools, warnings):
    """Put a pool into the sandbox as a deployment would, wherever it is sold."""

    def deploy(pool, gcp=IOWA, nodes=None, **described):
        made = pools(pool, gcp | {"preflight": "warn"})
        cluster = CLUSTER.replace("us-central1", gcp["zone"][:-2])
        with open_store(cloud).open() as store:
            for name, each in made.items():
                path = f"{cluster}/nodePools/{name}"
                state = json.loads(json.dumps(each.inputs), parse_float=lambda n: int(float(n)))
                live = gke_objects.pool_from(store, ProviderSide(each.name, path, state, {}))
                store.objects(gke_objects.KIND)[path] = live
                size = live["initialNodeCount"]
                if name != "system":
                    live |= described
                    size = size if nodes is None else nodes
                gke_objects.place(store, live, size)
        warnings.clear()

    return deploy


@pytest.fixture
def limit(cloud):
    def set_limits(limits):
        with open_store(cloud).open() as store:
            store.data[QUOTAS] = {name: {"limit": value} for name, value in limits.items()}

    return set_limits


@pytest.fixture
def answer(cloud, monkeypatch):
    """Have one API give one reply to every call."""
    with ExitStack() as servers:

        def replace(api, status, body):
            url = servers.enter_context(serve(lambda _: Reply(status, json.dumps(body))))
            monkeypatch.setenv(f"CLOUDSDK_API_ENDPOINT_OVERRIDES_{api.upper()}", url)

        yield replace


def denied(message, reason="IAM_PERMISSION_DENIED"):
    return {"error": {"code": 403, "message": message, "details": [{"reason": reason}]}}


OHIO = IOWA | {"zone": "us-east5-b"}


@pytest.mark.parametrize(
    ("keys", "missing"),
    [
        ({"pool": L4}, "g2-standard-48"),
        ({"pool": {"gpu": "t4", "machine": "custom-8-32768"}}, "nvidia-tesla-t4"),
        ({"pool": {"tpu": "v5p-32"}}, "ct5p-hightpu-4t"),
        ({"request": {"tpu": "v5e-16"}}, "v5litepod-16"),
    ],
)
def test_what_the_zone_does_not_sell_is_refused_or_only_warned_of(check, warnings, keys, missing):
    with pytest.raises(pulumi.RunError, match=f"offer {missing} in us-east5-b. The nearest") as e:
        check(gcp=OHIO, **keys)
    assert "gcp.preflight: Set this to `warn`" in str(e.value)
    check(gcp=OHIO | {"preflight": "warn"}, **keys)
    assert [missing in warning for warning in warnings] == [True]


def test_what_is_sold_reserved_or_unknown_passes(check, warnings):
    check({"tpu": "v6e-16", "capacity": "spot"}, request={"tpu": "v6e-256"})
    check(L4, gcp=IOWA | {"zone": "africa-south1-a"}, request={"tpu": "v5p-17920"})
    assert warnings == []
    check(L4 | {"capacity": {"reservation": "r"}}, gcp=OHIO)
    assert [warning.partition(" (")[0] for warning in warnings] == [
        "Could not read the reservation r"
    ]


def test_a_running_pool_is_bound_only_when_it_grows_or_is_replaced(check, running, limit, warnings):
    held = L4 | {"nodes": {"min": 2, "max": 8}}
    running(held, OHIO, nodes=0)
    limit({"NVIDIA_L4_GPUS": 0})
    check(held, OHIO)
    check(L4 | {"nodes": {"min": 0, "max": 4}}, OHIO)
    assert warnings == []
    for edit in ({"nodes": {"min": 2, "max": 9}}, {"nodes": 3}, {"gpus_per_node": 2}):
        with pytest.raises(pulumi.RunError, match="Not sold here"):
            check(held | edit, OHIO)


def test_a_queued_request_is_bound_only_when_it_grows(check, limit, warnings):
    node = {"runtimeVersion": "v", "acceleratorConfig": {"type": "V5P", "topology": "2x2x4"}}
    parent = "projects/acme-ml/locations/us-east5-b"
    body = {"tpu": {"nodeSpec": [{"parent": parent, "nodeId": "f-r", "node": node}]}}
    path = f"v2/{parent}/queuedResources?queuedResourceId=f-r"
    GcpAccess("acme-ml").call("POST", "tpu", path, body)
    limit({"TPUV5PPerProjectPerZoneForTPUAPI": 0})
    check(gcp=OHIO, request={"tpu": "v5p-32"})
    assert warnings == []
    with pytest.raises(pulumi.RunError, match=r"(?s)Not sold here.*needs 64 TPU cores"):
        check(gcp=OHIO, request={"tpu": "v5p-32", "slices": 2})


FAMILY = "GPUS-PER-GPU-FAMILY-per-project-region"
TPU_FAMILY = "TPUS-PER-TPU-FAMILY-per-project-region"


@pytest.mark.parametrize(
    ("pool", "quota", "need"),
    [
        (L4 | {"nodes": 2}, "NVIDIA_L4_GPUS", 8),
        (L4 | {"capacity": "spot"}, "PREEMPTIBLE_NVIDIA_L4_GPUS", 4),
        (L4 | {"max_run_duration": "1d"}, "PREEMPTIBLE_NVIDIA_L4_GPUS", 4),
        (L4, "GPUS_ALL_REGIONS", 4),
        (L4, "SSD_TOTAL_GB", 100 + 200),
        ({"gpu": "a100", "gpus_per_node": 2}, "NVIDIA_A100_GPUS", 2),
        ({"gpu": "t4"}, "CPUS", 4 + 4),
        (H100, f"{FAMILY}:NVIDIA_H100", 8),
        ({"gpu": "b200", "capacity": "spot"}, "PREEMPTIBLE-NVIDIA-B200-GPUS-per-project-region", 8),
        ({"tpu": "v6e-16", "slices": 2}, f"{TPU_FAMILY}:CT6E", 32),
        ({"tpu": "v6e-16", "capacity": "spot"}, "PREEMPTIBLE-TPU-V6E-per-project-region", 16),
        ({"machine": "c4-standard-8"}, "CPUS-PER-VM-FAMILY-per-project-region:C4", 8),
    ],
)
def test_a_new_pool_must_fit_each_quota_that_it_draws_on(check, limit, warnings, pool, quota, need):
    limit({quota: need - 1})
    with pytest.raises(
        pulumi.RunError, match=f"Over quota: the fleet needs {need} .* is {need - 1}"
    ):
        check(pool)
    limit({quota: need + 200})
    check(pool)
    assert warnings == []


def test_pools_share_a_quota_and_a_range_above_it_is_only_a_warning(check, limit, warnings):
    limit({"NVIDIA_L4_GPUS": 6, "PREEMPTIBLE_NVIDIA_L4_GPUS": 0})
    with pytest.raises(pulumi.RunError, match="needs 8 GPUs"):
        # With no preemptible quota, spot nodes draw on the standard one.
        check(cluster={"pools": {"a": L4, "b": L4 | {"capacity": "spot"}}})
    check(L4 | {"capacity": {"reservation": "r"}, "nodes": 9})
    assert warnings.pop().startswith("Could not read the reservation r")
    check(L4 | {"nodes": {"min": 1, "max": 2}})
    assert ["can scale to 8 GPUs" in warning for warning in warnings] == [True]


def test_the_most_specific_limit_counts_and_a_zero_is_left_out_of_googles_reply(answer):
    def entry(details, *locations, **dimensions):
        where = {"applicableLocations": locations} if locations else {}
        return {"dimensions": dimensions, "details": details} | where

    entries = [
        entry({}, "us-east4", "us-east5"),
        entry({"value": "-1"}, region="us-west1"),
        entry({"value": "16"}, "us-east4", gpu_family="NVIDIA_H100"),
        entry({"value": "64"}, region="us-central1", gpu_family="NVIDIA_H100"),
    ]
    answer("cloudquotas", 200, {"quotaInfos": [{"quotaId": FAMILY, "dimensionsInfos": entries}]})
    project = Project(GcpSettings(**IOWA))
    limits = [
        project.limit(Quota.on_gcp("GPUS_PER_GPU_FAMILY", region, ("gpu_family", "NVIDIA_H100")))
        for region in ("us-central1", "us-east4", "us-west1", "us-east5", "us-west4")
    ]
    assert limits == [64, 16, float("inf"), 0, None]
    assert ["no limit" in each and "us-west4" in each for each in project.warnings] == [True]


@pytest.mark.parametrize(
    ("api", "body", "cause"),
    [
        ("cloudquotas", denied("No cloudquotas.quotas.get."), "No cloudquotas.quotas.get."),
        ("cloudquotas", denied("Off.", "SERVICE_DISABLED"), "enable cloudquotas.googleapis.com"),
        ("compute", denied("Off.", "accessNotConfigured"), "enable compute.googleapis.com"),
        ("container", denied("No container.clusters.get."), "No container.clusters.get."),
    ],
)
def test_what_cannot_be_read_is_one_warning_with_its_cause(
    check, answer, warnings, api, body, cause
):
    answer(api, 403, body)
    check(H100)
    assert [cause in warning for warning in warnings] == [True]


def test_before_gke_is_turned_on_every_pool_is_new(check, answer):
    answer("container", 403, denied("Off.", "SERVICE_DISABLED"))
    with pytest.raises(pulumi.RunError, match="Not sold here"):
        check(L4, OHIO)


def test_without_credentials_a_program_still_builds(check, monkeypatch, warnings):
    monkeypatch.delenv("GOOGLE_OAUTH_ACCESS_TOKEN")
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", os.devnull)
    check(L4, OHIO, cluster={"protect": True}, request={"tpu": "v5p-8"})
    assert ["gcloud auth application-default login" in each for each in warnings] == [True]


def test_many_pools_cost_few_calls(check, monkeypatch):
    calls, call = [], GcpAccess.call
    monkeypatch.setattr(GcpAccess, "call", lambda *args: calls.append(args[3]) or call(*args))
    check(cluster={"pools": {f"p{n}": H100 if n % 2 else L4 for n in range(200)}})
    assert len(calls) == len(set(calls)) == 8


def test_protect_refuses_a_size_below_the_live_one(check, running, answer):
    running(L4 | {"nodes": 4}, nodes=8)
    protected = {"cluster": {"protect": True}, "gcp": IOWA | {"preflight": "warn"}}
    for size in (5, {"min": 0, "max": 5}):
        with pytest.raises(pulumi.RunError, match=r"p.nodes: .* has 8 nodes.* shrink it to 5"):
            check(L4 | {"nodes": size}, **protected)
    check(L4 | {"nodes": 8}, **protected)
    check(L4 | {"nodes": 5})
    answer("compute", 403, denied("No."))
    with pytest.raises(pulumi.RunError, match="a shrink cannot be ruled out"):
        check(L4 | {"nodes": 5}, cluster={"protect": True})


def test_a_pool_that_waits_for_stock_is_a_warning_with_gkes_cause(check, running, warnings):
    running({"tpu": "v6e-16"}, status="PROVISIONING", conditions=[{"message": "GCE_STOCKOUT"}])
    check({"tpu": "v6e-16"})
    assert warnings == ["f-c.pools.p: The node pool p-0 is PROVISIONING. GCE_STOCKOUT"]


@pytest.mark.parametrize(
    ("described", "cause"),
    [
        ({"networkConfig": {"network": "projects/host-1/global/networks/a"}}, "on a Shared VPC"),
        ({"networkConfig": {"datapathProvider": "LEGACY_DATAPATH"}}, "without Dataplane V2"),
        ({"currentMasterVersion": "1.34.1-gke.1829001"}, "before version 1.34.1-gke.2037000"),
    ],
)
def test_the_users_cluster_must_be_able_to_build_extra_networks(check, answer, described, cause):
    own = {"networkConfig": {"network": "projects/acme-ml/global/networks/a"}}
    answer("container", 200, own | described)
    with pytest.raises(pulumi.RunError, match=f"{cause}. Set `gpu_direct: false`"):
        check(H100, cluster={"existing": "us-central1/old"})
    check(H100 | {"gpu_direct": False}, cluster={"existing": "us-central1/old"})


ALWAYS = {"nodeConfig.resourceLabels", "upgradeSettings", "maintenancePolicies"}
GB200 = {"gpu": "gb200", "capacity": {"reservation": "projects/other-1/reservations/r"}}
DESCRIBED = {"machine": "c3-standard-8", "hardware": {"vcpus": 8, "memory_gib": 32}}


@pytest.mark.parametrize(
    ("pool", "kept", "replacing"),
    [
        (L4 | {"time_sharing": 2}, set(), {"time_sharing": 4}),
        (L4, set(), {"gpu_driver": "latest"}),
        (L4 | {"capacity": "queued"}, set(), {"capacity": "flex-start"}),
        (H100, {"networkConfig.enablePrivateNodes"}, {"max_run_duration": "1d"}),
        (H100, {"networkConfig.enablePrivateNodes"}, {"zone": "us-central1-a"}),
        (
            GB200,
            {"networkConfig.enablePrivateNodes", "placementPolicy.type"},
            {"capacity": {"reservation": "next"}},
        ),
        (
            {"tpu": "tpu7x-16", "zone": "us-central1-c"},
            {"placementPolicy.type"},
            {"tpu": "tpu7x-32"},
        ),
    ],
)
def test_a_running_pool_keeps_what_it_was_made_with_and_its_successor_does_not(
    pools, running, pool, kept, replacing
):
    def ignored(keys):
        (only,) = (each for name, each in pools(keys).items() if name != "system")
        return set(only.request.ignoreChanges) - {
            "initialNodeCount",
            "nodeConfig.advancedMachineFeatures",
        }

    running(pool)
    assert ignored(pool | {"labels": {"a": "b"}}) == ALWAYS | kept
    assert ignored(pool | replacing) == set()


def test_a_label_that_gke_added_to_a_pool_is_not_taken_away(pools, running):
    label = "gke.networks.io/accelerator-network-profile"
    assert label not in pools(H100)["p"].inputs["nodeConfig"]["labels"]
    running(H100, config={"labels": {label: "auto"}})
    assert pools(H100)["p"].inputs["nodeConfig"]["labels"][label] == "auto"


def test_a_described_machine_keeps_only_the_disk_that_used_to_be_its_default(pools, running):
    def keeps(**keys):
        return "nodeConfig.diskType" in pools(DESCRIBED | keys)["p"].request.ignoreChanges

    running(DESCRIBED | {"disk": {"type": "hyperdisk-balanced"}})
    assert (keeps(), keeps(disk={"type": "pd-balanced"})) == (True, False)
    running(DESCRIBED | {"disk": {"type": "pd-ssd"}})
    assert not keeps()


def test_resources_wait_until_an_api_that_was_just_turned_on_answers(cloud, fleet, monkeypatch):
    store, spec, armed = open_store(cloud), fleet(cluster={}, gcp=IOWA), []
    site = survey({"f-c": spec.clusters["c"]}, {}, spec.gcp)["f-c"]
    with store.open() as state:
        for api in ("artifactregistry", "compute", "container", "iam"):
            state.arm("slow-api", api, 2)

    def look(_):
        with store.open() as state:
            armed.append(len(state.data["faults"]))

    def program():
        made = GkeCluster("f-c", spec.clusters["c"], gcp=spec.gcp, site=site)
        for each in (made.node_account, made.network.vpc, made.storage.repository):
            each.urn.apply(look)

    monkeypatch.setattr(pulumi.runtime, "is_dry_run", lambda: False)
    registered(program)
    assert armed == [0, 0, 0]


def test_the_tpu_api_is_tried_again_while_it_says_that_it_is_off_but_not_for_a_list(cloud):
    from accelfleet.clouds.gcp import tpu_api

    access, store = GcpAccess("acme-ml"), open_store(cloud)
    with store.open() as state:
        state.arm("slow-api", "tpu", 2)
    assert list(tpu_live.find(Clouds(None, GcpSettings(**IOWA)), set())) == []
    with store.open() as state:
        assert len(state.data["faults"]) == 1
    parent = "projects/acme-ml/locations/us-east5-a"
    assert list(access.client().list_queued_resources(parent=parent, **tpu_api.CALL)) == []


def test_the_nccl_installer_is_held_against_the_channels_version(check):
    pool = {"machine": "a4-highgpu-8g", "nodes": 1, "capacity": "spot", "nccl_installer": True}
    assert check(pool, cluster={"release_channel": "regular"})
    with pytest.raises(pulumi.RunError, match=r"needs GKE 1\.36\.2.* has 1\.34"):
        check(pool, cluster={"release_channel": "stable"})
