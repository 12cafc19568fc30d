"""What a GKE cluster keeps, holds and shuts out when its file says nothing."""

import json
import os
from dataclasses import replace
from datetime import UTC, datetime
from types import SimpleNamespace

import pulumi
import pytest

from accelfleet import kinds
from accelfleet.clouds.clients import Clouds
from accelfleet.clouds.gcp.account import Project
from accelfleet.components.gcp import GkeCluster, GkeSite, survey
from accelfleet.components.gcp.gke import registry
from accelfleet.components.gcp.gke.workload_identity import only_from
from accelfleet.components.gcp.survey import locate
from accelfleet.deploy import registries
from accelfleet.deploy.engine.state import State
from accelfleet.dynamic_providers import ownership
from accelfleet.kinds import read_all
from accelfleet.kinds.gke import holdings, preflight
from accelfleet.kinds.gke import holdings as gke
from accelfleet.kinds.gke import live as gke_live
from accelfleet.kinds.live import NOTHING, UNREAD
from accelfleet.plan.guard.losses import compare
from accelfleet.sandbox.gcp import gke_objects, storage
from accelfleet.sandbox.provider.resource_types import ProviderSide
from accelfleet.sandbox.session import open_store
from support.mocks import registered

L4 = {"gpu": "l4"}
CLUSTER = "projects/acme-ml/locations/us-east5/clusters/f-c"
REGISTRY = "projects/acme-ml/locations/us-east5/repositories/f-c"
OURS = {"project": "p", "stack": "prod", "resource": "f-c", "backend": "abc"}
MARKS = {f"accelfleet-{key}": value for key, value in OURS.items()}
EXCLUSION = [{"exclusionUntilEndOfSupports": [{"enabled": True}]}]


@pytest.fixture
def build(fleet):
    """A cluster's resources, by the end of their type and their name."""

    def resources(*args, site=None, **keys):
        spec = fleet(*args, **keys)
        given = {"gcp": spec.gcp, "site": site or GkeSite(), "sharing": spec.sharing("c")}
        made = registered(lambda: GkeCluster(f"{spec.name}-c", spec.clusters["c"], **given))
        return {(one.type.rpartition(":")[2], one.name): one for one in made}

    return resources


def test_only_accelerators_are_held_unless_the_file_says_otherwise(build):
    held = {"gpu": L4, "tpu": {"tpu": "v6e-4"}, "flex": L4 | {"capacity": "flex-start"}}
    held["cpu-held"] = {"machine": "n2-standard-8", "auto_upgrade": False}
    free = {"cpu": {"machine": "n2-standard-8"}, "gpu-free": L4 | {"auto_upgrade": True}}
    made = build(cluster={"pools": held | free})
    for pool in (*held, *free, "system"):
        sent, hold = made["NodePool", f"f-c/{pool}"], made["Setting", f"f-c/{pool}/version-hold"]
        assert sent.inputs.get("maintenancePolicies") == (EXCLUSION if pool in held else None)
        assert sent.inputs["management"]["autoUpgrade"]
        assert hold.inputs["on"] == (pool in held)
        assert hold.inputs["target"] == f"{CLUSTER}/nodePools/{pool}"
    assert "maintenanceExclusions" not in made["Cluster", "f-c"].inputs["maintenancePolicy"]


def test_off_a_release_channel_a_pool_is_held_without_an_exclusion(build):
    def pool(described):
        made = build(L4, cluster={"existing": "us-east5/old"}, site=GkeSite(cluster=described))
        return made["NodePool", "f-c/p"]

    sent = pool({"releaseChannel": {}}).inputs
    assert (sent["management"]["autoUpgrade"], sent.get("maintenancePolicies")) == (False, None)
    assert "management.autoUpgrade" in pool({}).request.ignoreChanges


def test_auto_provisioned_accelerators_hold_the_whole_cluster(build):
    def policy(**keys):
        made = build(cluster={"auto_provisioning": {"accelerators": {"l4": 8}} | keys})
        return made["Cluster", "f-c"].inputs["maintenancePolicy"]

    (exclusion,) = policy()["maintenanceExclusions"]
    assert exclusion["exclusionOptions"]["scope"] == "NO_MINOR_OR_NODE_UPGRADES"
    assert "maintenanceExclusions" not in policy(auto_upgrade=True)


def test_every_grant_to_a_teams_pods_names_their_cluster(build):
    teams = {"a": {"quota": {"c/p": 1}, "identity": {"read": ["gs://data"]}}}
    for name in ("prod", "staging"):
        made = build(L4, teams=teams, name=name)
        grants = [one for one in made.values() if "svc.id.goog" in one.inputs.get("member", "")]
        assert len(grants) == 2
        issuer = f"https://container.googleapis.com/v1/{CLUSTER.replace('f-c', name + '-c')}"
        for one in grants:
            expression = one.inputs["condition"]["expression"]
            assert expression == f"request.auth.claims.google.providerId == '{issuer}'"
            assert one.request.deleteBeforeReplaceDefined
            assert not one.request.deleteBeforeReplace


def test_a_zonal_cluster_is_let_in_by_either_spelling():
    expression = only_from("f-c", "projects/p/locations/us-east5-b/clusters/old")["expression"]
    assert "/locations/us-east5-b/clusters/old'" in expression
    assert "/zones/us-east5-b/clusters/old'" in expression


@pytest.mark.parametrize("force", [False, True])
def test_the_registry_stays_as_the_buckets_do(build, fleet, force):
    keys = {"cluster": {"buckets": {"force_destroy": force}}}
    made = build(**keys)
    assert made["Repository", "f-c"].request.retainOnDelete != force
    policy = made["Bucket", "f-c-jobs"].inputs["softDeletePolicy"]
    assert policy == {"retentionDurationSeconds": 7 * 24 * 3600}
    stores = [one for one in kinds.declared(fleet(**keys)) if one.sort is gke.REGISTRY]
    assert [loss.kind for loss in compare(stores, [])] == ["data"] * force


def test_only_a_registry_that_this_stack_left_is_taken_over():
    def decided(labels, records=()):
        return registry.decided(REGISTRY, {"name": REGISTRY, "labels": labels}, records, OURS)

    assert registry.decided(REGISTRY, {}, [], OURS) == registry.RegistryClaim(MARKS)
    assert decided(MARKS) == registry.RegistryClaim(MARKS, left=REGISTRY)
    for labels in ({}, MARKS | {"accelfleet-stack": "dev"}, MARKS | {"accelfleet-backend": "x"}):
        claim = decided(labels)
        assert claim.left is None
        given = claim.refusal.partition("--update-labels ")[2].rstrip("`.")
        assert decided(labels | dict(pair.split("=") for pair in given.split(","))).left
    assert decided(MARKS, None) == registry.RegistryClaim(MARKS)


def test_a_registry_in_the_state_is_never_imported_and_keeps_its_marks():
    moved = MARKS | {"accelfleet-backend": "earlier"}
    for labels, marks in (({}, MARKS), (moved, moved)):
        record = {"type": gke.REGISTRY.token, "id": REGISTRY, "inputs": {"labels": labels}}
        for live in ({"name": REGISTRY, "labels": labels}, None):
            assert registry.decided(REGISTRY, live, [record], OURS) == registry.RegistryClaim(marks)


def store_registry(cloud, **facts):
    with open_store(cloud).open() as store:
        storage.BACKINGS[storage.REGISTRY].create(store, ProviderSide("f-c", REGISTRY, {}, {}))
        store.objects("data")[f"registry:{REGISTRY}"] |= facts


def test_a_strangers_registry_stops_the_run_even_with_preflight_off(cloud, fleet, monkeypatch):
    store_registry(cloud)
    monkeypatch.setattr(registry.process, "resources", lambda _: [])
    spec = fleet(cluster={}, gcp={"project": "acme-ml", "zone": "us-east5-b", "preflight": "warn"})
    with pytest.raises(pulumi.RunError, match="already exists, and has no mark of this stack"):
        survey({"f-c": spec.clusters["c"]}, {}, spec.gcp)


def test_a_released_registry_is_marked_for_the_up_after_its_destroy(cloud, fleet, tmp_path):
    store_registry(cloud, labels={"owner": "ml"})
    unit = "urn:pulumi:prod::p::accelfleet:gcp:GkeCluster"
    record = {"urn": f"{unit}${gke.REGISTRY.token}::f-c", "parent": f"{unit}::f-c", "custom": True}
    state = State({"resources": [record | {"type": gke.REGISTRY.token, "id": REGISTRY}]})
    stack = SimpleNamespace(name="prod", workspace=SimpleNamespace(work_dir=tmp_path))
    gcp = fleet(cluster={}).gcp
    registries.mark(SimpleNamespace(stack=stack, env={}), state, Clouds(None, gcp))
    live = preflight.described(Project(gcp), holdings.REGISTRY, REGISTRY)
    ours = OURS | {"backend": ownership.backend_mark(os.environ, tmp_path)}
    assert registry.decided(REGISTRY, live, [], ours).left == REGISTRY
    assert live["labels"]["owner"] == "ml"


def seen(spec, sort):
    held = [one for one in kinds.declared(spec) if one.sort is sort][-1]
    return read_all(Clouds(None, spec.gcp), [held])[held.key]


def test_a_registrys_size_is_read_and_a_failed_read_is_no_error(cloud, fleet):
    spec = fleet(cluster={})
    assert seen(spec, gke.REGISTRY) == NOTHING
    store_registry(cloud, sizeBytes=3 * 2**29)
    assert seen(spec, gke.REGISTRY).size_gib == 1.5
    with open_store(cloud).open() as store:
        store.arm("slow-api", "artifactregistry")
    assert seen(spec, gke.REGISTRY).status == UNREAD


def run_pool(cloud, nodes, channel="REGULAR", **described):
    """A cluster, and a pool that was made with 4 nodes."""
    with open_store(cloud).open() as store:
        items, path = store.objects(gke_objects.KIND), f"{CLUSTER}/nodePools/p"
        state = {"name": "f-c", "releaseChannel": {"channel": channel}}
        items[CLUSTER] = gke_objects.cluster_from(ProviderSide("f-c", CLUSTER, state, {}))
        state = {"name": "p", "nodeCount": 4, "nodeLocations": ["us-east5-b"]}
        items[path] = (
            gke_objects.pool_from(store, ProviderSide("f-c/p", path, state, {})) | described
        )
        gke_objects.place(store, items[path], nodes)


@pytest.mark.parametrize(
    ("channel", "version", "days"),
    [("REGULAR", "1.35.1-gke.1", 300), ("RAPID", "1.33.9-gke.1", 60), ("EXTENDED", "1.33.9", 360)],
)
def test_support_ends_with_a_pools_own_version_and_its_clusters_channel(
    cloud, fleet, channel, version, days
):
    run_pool(cloud, 4, channel, version=version)
    pool, cluster = (seen(fleet(L4), sort) for sort in (gke.NODE_POOL, gke.CLUSTER))
    assert (pool.version, cluster.version) == (version, gke_objects.VERSION)
    assert (pool.support_ends.date() - datetime.now(UTC).date()).days == days
    assert cluster.support_ends >= pool.support_ends


@pytest.mark.parametrize(
    ("live", "described", "wanted", "why"),
    [
        (5, {}, 4, None),
        (4, {}, 3, "from 4 nodes to 3"),
        (5, {}, 3, "from 4 nodes to 3"),
        (5, {"initialNodeCount": 5}, 4, "from 5 nodes to 4"),
        (7, {"initialNodeCount": 6}, 4, "from 6 nodes to 4"),
        (5, {"status": "RUNNING"}, 4, "from 5 nodes to 4"),
        (5, {"upgradeSettings": {"maxUnavailable": 1}}, 4, "from 5 nodes to 4"),
    ],
)
def test_an_upgrades_extra_node_is_no_loss_and_hides_none(
    cloud, fleet, live, described, wanted, why
):
    run_pool(cloud, live, **{"status": "RECONCILING"} | described)
    old, new = (fleet(L4 | {"nodes": nodes}) for nodes in (4, wanted))
    before = [one for one in kinds.declared(old) if one.name == "c/p"]
    after = [replace(one, sends_size=True) for one in kinds.declared(new) if one.name == "c/p"]
    now = read_all(Clouds(None, old.gcp), before)
    losses = [loss.why for loss in compare(before, after, now)]
    assert losses == ([f"its size goes {why}"] if why else [])
    site = locate({"f-c": new.clusters["c"]}, new.gcp, Project(new.gcp))["f-c"]
    assert site.pools["p"].target == now[before[0].key].target


def test_the_extra_nodes_come_off_the_zone_that_has_them():
    urls = [f"zones/{zone}/instanceGroupManagers/{name}" for zone, name in ("ax", "by", "az")]
    pool = {"status": "RECONCILING", "initialNodeCount": 2, "instanceGroupUrls": urls[:2]}
    surging = pool | {"upgradeSettings": {"maxSurge": 2}}
    two, three = {"targetSize": 2}, {"targetSize": 3}
    scalers = {"a": {"x": two}, "b": {"y": three}}
    assert gke_live.as_live(surging, scalers).by_zone == {"a": 2, "b": 2}
    sides = {"blueInstanceGroupUrls": urls[:2], "greenInstanceGroupUrls": urls[2:]}
    doubled = pool | {"instanceGroupUrls": urls, "updateInfo": {"blueGreenInfo": sides}}
    assert gke_live.as_live(doubled, {"a": {"x": two, "z": two}, "b": {"y": two}}).target == 4


HUGE = int("9" * 400)
NEXT = {"vcpus": 8, "memory_gib": 32}


@pytest.mark.parametrize(
    "cluster",
    [
        *(
            {"pools": {"p": {"machine": "z9-big", "hardware": NEXT | {key: HUGE}}}}
            for key in ("vcpus", "memory_gib", "per_node", "local_ssds")
        ),
        *({"pools": {"p": L4 | {key: HUGE}}} for key in ("gpus_per_node", "local_ssds", "nodes")),
        {"pools": {"p": L4 | {"max_run_duration": HUGE}}},
        {"maintenance": {"duration": HUGE}},
        *({"auto_provisioning": {key: HUGE}} for key in ("vcpus", "memory_gib")),
        {"auto_provisioning": {"accelerators": {"l4": HUGE}}},
    ],
    ids=lambda cluster: json.dumps(cluster).replace(str(HUGE), "N")[-50:],
)
def test_a_huge_number_is_refused(refusal, cluster):
    assert "clusters.c." in refusal(cluster=cluster)


def test_a_cluster_without_workload_identity_takes_only_trusted_teams(build, cloud):
    keys = {"cluster": {"existing": "us-east5/old"}, "site": GkeSite(cluster={"name": "old"})}
    with pytest.raises(pulumi.RunError, match="pods can read the node's credentials"):
        build(L4, teams={"a": {}}, **keys)
    assert ("NodePool", "f-c/p") in build(L4, teams={"a": {"trusted": True}}, **keys)
