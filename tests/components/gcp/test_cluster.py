"""What a GKE spec becomes."""

import json

import pulumi
import pytest

from accelfleet.components.gcp import GkeCluster, GkeSite
from accelfleet.config.gcp.settings import GcpSettings, short_name
from accelfleet.config.gke.cluster import GkeSpec
from support.mocks import registered

CLUSTER = "gcp:container/cluster:Cluster"
POOL = "gcp:container/nodePool:NodePool"
BUCKET = "gcp:storage/bucket:Bucket"
POLICY = "gcp:compute/resourcePolicy:ResourcePolicy"
RELEASE = "kubernetes:helm.sh/v3:Release"
L4 = {"gpu": "l4"}
NETWORKS = {"acceleratorNetworkProfile": "auto", "enablePrivateNodes": True}
TEAMS = {"a": {"access": {"google_groups": ["a@example.com"]}}}


class Built(list):
    def all(self, token):
        return sorted((each for each in self if each.type == token), key=lambda each: each.name)

    def inputs(self, token):
        (only,) = self.all(token)
        return only.inputs

    @property
    def pools(self):
        return {e.inputs["name"]: e.inputs for e in self.all(POOL) if e.inputs["name"] != "system"}


@pytest.fixture
def build(fleet):
    def resources(*args, site=None, **keys):
        spec = fleet(*args, **keys)

        def program():
            GkeCluster(
                "f-c",
                spec.clusters["c"],
                gcp=spec.gcp,
                site=site or GkeSite(),
                labels=spec.labels,
                sharing=spec.sharing("c"),
            )

        return Built(registered(program))

    return resources


def test_child_names_and_parents_are_frozen(build):
    built = build({"tpu": "tpu7x-16"}, teams=TEAMS)
    ours = [e for e in built if "TeamQueues" not in e.request.parent and e.request.parent]
    tree = {
        (e.request.parent.split("::")[2].rpartition(":")[2], e.type.rpartition(":")[2], e.name)
        for e in ours
    }
    apis = ("artifactregistry", "compute", "container", "iam", "storage")
    expected = {
        "Stack": ["GkeCluster f-c"],
        "GkeCluster": [
            *(f"{kind} f-c" for kind in ("gcp", "kubernetes", "Network", "ControlPlane")),
            *(f"Service f-c-{api}" for api in apis),
            *("Storage f-c", "TeamQueues f-c", "NodePools f-c/system", "NodePools f-c/p"),
            *("Account f-c-nodes", "IAMMember f-c-nodes", "IAMMember f-c/a@example.com"),
            *("BucketIAMMember f-c/a", "Release f-c-jobset"),
        ],
        "Network": ["Network f-c", "Subnetwork f-c", "Router f-c", "RouterNat f-c"],
        "ControlPlane": ["Cluster f-c"],
        "Storage": [
            *("Repository f-c", "RepositoryIamMember f-c-nodes"),
            *("Bucket f-c-jobs", "Bucket f-c-builds"),
        ],
        "NodePools": [
            *("NodePool f-c/system", "NodePool f-c/p-0", "ResourcePolicy f-c/p-2x2x2"),
            *("Setting f-c/system/version-hold", "Setting f-c/p-0/version-hold"),
        ],
    }
    assert tree == {(parent, *c.split()) for parent, children in expected.items() for c in children}


def test_a_cluster_is_private_and_least_privileged_by_default(build):
    built = build(L4, labels={"owner": "ml"})
    cluster, nodes = built.inputs(CLUSTER), built.pools["p"]["nodeConfig"]
    assert cluster["privateClusterConfig"]["enablePrivateNodes"]
    assert cluster["workloadIdentityConfig"] == {"workloadPool": "acme-ml.svc.id.goog"}
    assert (cluster["datapathProvider"], cluster["enableMultiNetworking"]) == (
        "ADVANCED_DATAPATH",
        True,
    )
    assert cluster["addonsConfig"]["gcsFuseCsiDriverConfig"]["enabled"]
    assert cluster["releaseChannel"] == {"channel": "REGULAR"}
    assert cluster["removeDefaultNodePool"]
    assert cluster["costManagementConfig"] == {"enabled": True}
    assert cluster["network"] == "projects/acme-ml/global/networks/f-c"
    assert nodes["serviceAccount"] == cluster["nodeConfig"]["serviceAccount"]
    assert nodes["serviceAccount"].startswith("f-c-")
    assert nodes["workloadMetadataConfig"] == {"mode": "GKE_METADATA"}
    assert nodes["resourceLabels"] == cluster["resourceLabels"] == {"owner": "ml"}
    assert sorted(e.inputs["role"] for e in built if "role" in e.inputs) == [
        "roles/artifactregistry.reader",
        "roles/container.defaultNodeServiceAccount",
    ]
    assert {e.inputs["publicAccessPrevention"] for e in built.all(BUCKET)} == {"enforced"}


def test_apis_are_never_turned_off_and_need_not_be_turned_on(build):
    token = "gcp:projects/service:Service"
    assert {e.inputs["disableOnDestroy"] for e in build(L4).all(token)} == {False}
    gcp = {"project": "acme-ml", "zone": "us-east5-b", "enable_apis": False}
    assert build(L4, gcp=gcp).all(token) == []


@pytest.mark.parametrize(
    ("zone", "machine"), [("us-east5-b", "e2-standard-4"), ("us-central2-b", "n2-standard-4")]
)
def test_the_system_pool_is_on_a_machine_that_the_zone_sells(build, fleet, zone, machine):
    gcp = {"project": "acme-ml", "zone": zone}
    built = build(cluster={}, gcp=gcp)
    assert built.inputs(POOL)["nodeConfig"]["machineType"] == machine
    assert built.inputs(CLUSTER)["nodeConfig"]["machineType"] == machine
    assert fleet(cluster={}, gcp=gcp).pools()["c"]["system"].machine == machine


@pytest.mark.parametrize("force", [False, True])
def test_buckets_survive_a_destroy_unless_the_file_says_otherwise(build, force):
    buckets = build(cluster={"buckets": {"force_destroy": force}}).all(BUCKET)
    assert [(e.request.retainOnDelete, e.inputs["forceDestroy"]) for e in buckets] == 2 * [
        (not force, force)
    ]
    assert not any("name" in e.inputs for e in buckets)


@pytest.mark.parametrize("protect", [False, True])
def test_protect_covers_the_cluster_its_pools_and_its_data_alone(build, protect):
    built = build(L4, cluster={"protect": protect}, teams=TEAMS)
    guarded = {e.type for e in built if e.request.protect and e.request.custom}
    held = {CLUSTER, POOL, BUCKET, "gcp:artifactregistry/repository:Repository"}
    assert guarded == (held if protect else set())
    assert built.inputs(CLUSTER)["deletionProtection"] is protect


def test_a_users_network_account_and_buckets_are_used_and_not_managed(build):
    account = "nodes@acme-ml.iam.gserviceaccount.com"
    own = {
        "network": {"vpc": "mine", "subnet": "ml", "pods_range": "ml-pods"},
        "service_account": account,
        "buckets": {"jobs": "my-jobs", "builds": "my-builds"},
    }
    built = build(L4, cluster=own)
    cluster = built.inputs(CLUSTER)
    assert (cluster["network"], cluster["subnetwork"]) == ("mine", "ml")
    assert cluster["ipAllocationPolicy"] == {"clusterSecondaryRangeName": "ml-pods"}
    assert built.pools["p"]["nodeConfig"]["serviceAccount"] == account
    assert not [e for e in built if e.type.startswith(("gcp:compute", "gcp:stor", "gcp:servicea"))]


@pytest.mark.parametrize("mount", [False, True])
def test_teams_get_a_claim_on_the_jobs_bucket_only_on_request(build, mount):
    built = build(L4, cluster={"buckets": {"mount": mount}}, teams=TEAMS)
    assert len(built.all("kubernetes:core/v1:PersistentVolumeClaim")) == mount


def test_the_maintenance_window_may_cross_midnight(build):
    window = {"days": ["tue", "sat"], "start": "22:30", "duration": "6h"}
    policy = build(cluster={"maintenance": window}).inputs(CLUSTER)["maintenancePolicy"]
    assert policy["recurringWindow"] == {
        "startTime": "2025-01-04T22:30:00Z",
        "endTime": "2025-01-05T04:30:00Z",
        "recurrence": "FREQ=WEEKLY;BYDAY=TU,SA",
    }


def test_auto_provisioning_limits_hold_the_declared_pools_and_the_extra(build):
    pools = {
        "h100": {"machine": "a3-highgpu-8g", "nodes": {"min": 0, "max": 10}},
        "v6e": {"tpu": "v6e-16", "slices": 2, "zone": "us-east5-a"},
    }
    extra = {"vcpus": 10, "memory_gib": 20, "accelerators": {"L4": 1}}
    scaling = build(cluster={"pools": pools, "auto_provisioning": extra}).inputs(CLUSTER)
    limits = scaling["clusterAutoscaling"]["resourceLimits"]
    assert {limit["resourceType"]: limit["maximum"] for limit in limits} == {
        "cpu": 3 * 4 + 10 * 208 + 8 * 180 + 10 + 96,
        "memory": 3 * 16 + 10 * 1872 + 8 * 720 + 20 + 384,
        "nvidia-h100-80gb": 80,
        "tpu-v6e-slice": 32,
        "nvidia-l4": 1,
    }
    assert scaling["clusterAutoscaling"]["autoProvisioningLocations"] == [
        "us-east5-a",
        "us-east5-b",
    ]
    for word in (True, False):
        cluster = build(cluster={"auto_provisioning": word}).inputs(CLUSTER)
        assert cluster["clusterAutoscaling"]["enabled"] is word


def test_controllers_wait_for_the_system_pool_which_waits_for_nat(build):
    built = build({"tpu": "v6e-16"}, teams=TEAMS)
    jobset, kueue = (" ".join(e.request.dependencies) for e in built.all(RELEASE))
    assert "NodePool::f-c/system" in jobset
    assert "NodePool::f-c/system" in kueue
    assert "Release::f-c-jobset" in kueue
    before_cluster = " ".join(built.all(CLUSTER)[0].request.dependencies)
    assert all(kind in before_cluster for kind in ("RouterNat::", "IAMMember::", "Service::"))


def test_google_groups_can_authenticate_and_connect(build):
    built = build(L4, teams=TEAMS)
    groups = built.inputs(CLUSTER)["authenticatorGroupsConfig"]
    assert groups == {"securityGroup": "gke-security-groups@example.com"}
    (grant,) = (e.inputs for e in built if e.inputs.get("member") == "group:a@example.com")
    assert (grant["role"], grant["condition"]["title"]) == (
        "roles/container.clusterViewer",
        "accelfleet-f-c",
    )


@pytest.mark.parametrize("account", [None, "deploy@acme-ml.iam.gserviceaccount.com"])
def test_kubernetes_is_reached_as_the_identity_that_deploys(build, account):
    built = build(L4, gcp={"project": "acme-ml", "zone": "us-east5-b", "impersonate": account})
    assert built.inputs("pulumi:providers:gcp").get("impersonateServiceAccount") == account
    kubeconfig = json.loads(built.inputs("pulumi:providers:kubernetes")["kubeconfig"]["value"])
    assert kubeconfig["users"][0]["user"]["exec"]["args"] == [
        f"--impersonate_service_account={account}"
        if account
        else "--use_application_default_credentials"
    ]


def test_a_cluster_used_alone_refuses_a_pool_outside_its_region():
    spec = GkeSpec(pools={"p": L4 | {"zone": "us-west1-a"}})
    gcp = GcpSettings(project="acme-ml", zone="us-east5-b")
    with pytest.raises(pulumi.RunError, match="not in the cluster's region"):
        registered(lambda: GkeCluster("c", spec, gcp=gcp))


def test_long_names_that_differ_only_at_the_end_stay_apart_once_shortened():
    first, second = (short_name("a-very-long-fleet-name-with-cluster-" + n, 30) for n in "12")
    assert first != second
    assert len(first) <= 30


def test_single_host_tpus_scale_freely_without_placement_or_jobset(build):
    built = build({"tpu": "v5e-4", "slices": {"min": 2, "max": 12}})
    pool = built.pools["p"]
    assert (pool["autoscaling"]["minNodeCount"], pool["autoscaling"]["maxNodeCount"]) == (2, 12)
    assert not {"placementPolicy", "nodeCount"} & set(pool)
    assert pool["nodeConfig"]["taints"] == [
        {"key": "google.com/tpu", "value": "present", "effect": "NO_SCHEDULE"}
    ]
    assert built.all(RELEASE) == []


def test_each_multi_host_slice_is_a_pool_of_all_its_vms_or_none(build):
    built = build({"tpu": "v5p-128", "slices": {"min": 1, "max": 3}})
    from_zero = {"minNodeCount": 0, "maxNodeCount": 16, "locationPolicy": "ANY"}
    sizes = {n: p.get("nodeCount") or p["autoscaling"] for n, p in built.pools.items()}
    assert sizes == {"p-0": 16, "p-1": from_zero, "p-2": from_zero}
    for pool in built.pools.values():
        assert pool["placementPolicy"] == {"type": "COMPACT", "tpuTopology": "4x4x4"}
    assert built.inputs(RELEASE)["name"] == "jobset"
    assert built.all(POLICY) == []


@pytest.mark.parametrize(
    ("pool", "topology", "sizes"),
    [
        ({"tpu": "tpu7x-128", "slices": 2}, "4x4x4", [16, 16]),
        ({"gpu": "gb200", "nodes": 20, "capacity": {"reservation": "r"}}, "1x72", [18, 2]),
        (
            {
                "machine": "tpu9-standard-4t",
                "hardware": {"vcpus": 96, "memory_gib": 512, "tpu": "tpu9", "per_node": 4},
                "topology": "2x2x4",
            },
            "2x2x4",
            [4],
        ),
    ],
)
def test_newer_slices_and_racks_share_one_workload_policy(build, pool, topology, sizes):
    built = build(pool)
    policy = built.inputs(POLICY)
    assert policy["workloadPolicy"] == {"type": "HIGH_THROUGHPUT", "acceleratorTopology": topology}
    assert [each["nodeCount"] for each in built.pools.values()] == sizes
    placements = [each["placementPolicy"] for each in built.pools.values()]
    assert {(p["type"], p["policyName"]) for p in placements} == {("", policy["name"])}


@pytest.mark.parametrize(
    ("machine", "disk", "ssds", "fabric"),
    [
        ("g2-standard-48", "pd-balanced", None, False),
        ("a2-ultragpu-2g", "pd-balanced", 2, False),
        ("a3-highgpu-4g", "pd-balanced", 8, False),
        ("a3-highgpu-8g", "pd-balanced", 16, True),
        ("a3-megagpu-8g", "pd-balanced", 16, True),
        ("a4-highgpu-8g", "hyperdisk-balanced", 32, True),
    ],
)
def test_gpu_pools_get_drivers_disks_and_networks_from_the_machine(
    build, machine, disk, ssds, fabric
):
    pool = build({"machine": machine, "capacity": "spot"}).pools["p"]
    nodes = pool["nodeConfig"]
    driver = nodes["guestAccelerators"][0]["gpuDriverInstallationConfig"]["gpuDriverVersion"]
    assert (driver, nodes["gvnic"], nodes["diskType"]) == ("DEFAULT", {"enabled": True}, disk)
    assert nodes.get("ephemeralStorageLocalSsdConfig", {}).get("localSsdCount") == ssds
    assert pool.get("networkConfig") == (NETWORKS if fabric else None)
    assert ("cloud.google.com/gke-networking-dra-driver" in nodes["labels"]) is fabric


def test_mig_and_time_sharing_multiply_the_slots_and_turn_gpudirect_off(build, fleet):
    keys = {"machine": "a3-highgpu-8g", "mig": "3g.40gb", "time_sharing": 3}
    pool = build(keys).pools["p"]
    (gpu,) = pool["nodeConfig"]["guestAccelerators"]
    assert (gpu["count"], gpu["gpuPartitionSize"]) == (8, "3g.40gb")
    assert gpu["gpuSharingConfig"]["maxSharedClientsPerGpu"] == 3
    assert "networkConfig" not in pool
    assert fleet(keys).pools()["c"]["p"].slots.per_node == 8 * 2 * 3


FLEX = {"flexStart": True, "reservationAffinity": {"consumeReservationType": "NO_RESERVATION"}}
NAMED = {
    "consumeReservationType": "SPECIFIC_RESERVATION",
    "key": "compute.googleapis.com/reservation-name",
    "values": ["annual"],
}


@pytest.mark.parametrize(
    ("capacity", "fields"),
    [
        ("on-demand", {}),
        ("spot", {"spot": True}),
        ({"reservation": "annual"}, {"reservationAffinity": NAMED}),
        ("flex-start", FLEX),
        ("queued", FLEX),
    ],
)
def test_one_key_sets_all_the_fields_of_a_capacity_mode(build, capacity, fields):
    pool = build(L4 | {"capacity": capacity}).pools["p"]
    coupled = ("spot", "flexStart", "reservationAffinity", "maxRunDuration")
    assert {key: value for key, value in pool["nodeConfig"].items() if key in coupled} == fields
    assert pool.get("queuedProvisioning") == ({"enabled": True} if capacity == "queued" else None)
    assert pool["management"]["autoRepair"] is (fields != FLEX)
    from_zero = {"minNodeCount": 0, "maxNodeCount": 1, "locationPolicy": "ANY"}
    assert pool.get("autoscaling") == (from_zero if fields == FLEX else None)


def test_live_sizes_and_what_gke_rewrites_are_never_a_diff(build):
    built = build(L4 | {"nodes": {"min": 1, "max": 4}})
    pool, cluster = built.all(POOL)[0], built.all(CLUSTER)[0]
    assert "nodeCount" not in pool.inputs
    assert "initialNodeCount" in pool.request.ignoreChanges
    assert {"nodeConfig", "nodeLocations"} <= set(cluster.request.ignoreChanges)


def test_a_new_topology_replaces_a_pool_although_the_provider_would_not(build):
    pool = build({"tpu": "v5p-32"}).all(POOL)[0].request
    assert {"placementPolicy", "nodeConfig.machineType"} <= set(pool.replaceOnChanges)
    assert pool.deleteBeforeReplace


def test_a_tpu_machine_alone_is_one_host_and_with_a_topology_a_slice(fleet):
    one, many = (
        fleet({"machine": "ct6e-standard-4t"} | keys).pools()["c"]["p"]
        for keys in ({}, {"topology": "4x4"})
    )
    assert (one.topology, one.nodes.max, many.nodes.max) == ("2x2", 1, 4)


def test_run_duration_repair_and_upgrades_are_set_for_each_pool(build):
    keys = {"max_run_duration": "36h", "auto_repair": False, "auto_upgrade": False}
    pool = build(L4 | keys).pools["p"]
    assert pool["nodeConfig"]["maxRunDuration"] == "129600s"
    assert pool["management"]["autoRepair"] is False
    assert pool["maintenancePolicies"] == [{"exclusionUntilEndOfSupports": [{"enabled": True}]}]


def test_a_pools_tolerations_cover_the_taints_that_gke_adds(fleet):
    keys = {"machine": "c4a-standard-16", "capacity": "queued", "taints": ["mine"]}
    tolerations = fleet(keys).pools()["c"]["p"].tolerations
    assert [each["key"] for each in tolerations] == [
        "mine",
        "cloud.google.com/gke-queued",
        "kubernetes.io/arch",
    ]


def test_a_gpu_machine_newer_than_the_catalog_is_described_in_the_file(build, fleet):
    hardware = {"vcpus": 192, "memory_gib": 2000, "gpu": "nvidia-r200", "per_node": 8}
    keys = {"machine": "a5-highgpu-8g", "hardware": hardware, "gpu_direct": True}
    pool = build(keys).pools["p"]
    assert pool["nodeConfig"]["guestAccelerators"][0]["type"] == "nvidia-r200"
    assert pool["networkConfig"] == NETWORKS
    assert fleet(keys).pools()["c"]["p"].slots.per_node == 8


@pytest.mark.parametrize(
    ("keys", "surge"),
    [
        (L4, (1, 0)),
        (L4 | {"capacity": "spot"}, (1, 0)),
        (L4 | {"capacity": {"reservation": "r"}}, (0, 1)),
        ({"machine": "n2-standard-8", "capacity": {"reservation": "r"}}, (0, 1)),
        (L4 | {"capacity": "flex-start"}, None),
    ],
)
def test_an_upgrade_gives_a_node_up_first_only_in_a_reservation(build, keys, surge):
    settings = build(keys).pools["p"].get("upgradeSettings")
    assert (settings and (settings["maxSurge"], settings["maxUnavailable"])) == surge


def test_tpus_get_their_other_nics_only_on_request_and_jobs_select_them(build, fleet):
    plain, keys = {"tpu": "v6e-16"}, {"tpu": "v6e-16", "extra_networks": True}
    pool = build(keys).pools["p-0"]
    assert pool["networkConfig"] == NETWORKS
    assert pool["nodeConfig"]["labels"]["cloud.google.com/gke-networking-dra-driver"] == "true"
    assert "networkConfig" not in build(plain).pools["p-0"]
    label, h100 = "gke.networks.io/accelerator-network-profile", {"machine": "a3-megagpu-8g"}
    pools = (keys, h100, plain, h100 | {"gpu_direct": False})
    selected = [fleet(each).pools()["c"]["p"].node_selector.get(label) for each in pools]
    assert selected == ["auto", "auto", None, None]


def test_a_gb300_pool_on_the_users_cluster_gets_huge_pages_and_its_label(build):
    keys = {"gpu": "gb300", "nodes": 18, "capacity": {"reservation": "r"}}
    pool = build(keys, cluster={"existing": "us-east5/metal"}).pools["p-0"]
    nodes = pool["nodeConfig"]
    assert nodes["linuxNodeConfig"] == {"hugepagesConfig": {"hugepageSize2m": 4096}}
    assert nodes["labels"]["cloud.google.com/gke-dpv2-unified-cni"] == "cni-migration"
    assert "shieldedInstanceConfig" not in nodes


@pytest.mark.parametrize("private", [False, True])
def test_on_the_users_cluster_a_gpudirect_pool_is_as_private_as_the_rest(
    build, monkeypatch, private
):
    monkeypatch.setattr(pulumi.runtime.settings, "is_dry_run", lambda: False)
    site = GkeSite(cluster={"networkConfig": {"defaultEnablePrivateNodes": private}})
    built = build({"machine": "a3-highgpu-8g"}, cluster={"existing": "us-east5/old"}, site=site)
    assert built.pools["p"]["networkConfig"]["enablePrivateNodes"] is private


@pytest.mark.parametrize(
    ("machine", "disk"),
    [
        ("g2-standard-48", "pd-balanced"),
        ("g2-standard-64", "pd-balanced"),
        ("n2-megamem-8", "pd-balanced"),
        ("a3-edgegpu-8g", "hyperdisk-balanced"),
        ("c3-standard-192-metal", "hyperdisk-balanced"),
        ("c5-standard-32", "hyperdisk-balanced"),
    ],
)
def test_a_described_machine_boots_from_what_its_series_does(fleet, machine, disk):
    spec = fleet({"machine": machine, "hardware": {"vcpus": 48, "memory_gib": 192}})
    assert spec.clusters["c"].pools["p"].boot_disk() == (disk, 100)


def test_timeouts_grow_with_the_pool_and_nothing_waits_for_accelerators(build):
    pools = {"big": {"machine": "a3-highgpu-8g", "nodes": 64}, "tpu": {"tpu": "v6e-16"}}
    built = build(cluster={"pools": pools}, teams=TEAMS)
    limits = {each.inputs["name"]: each.request.customTimeouts for each in built.all(POOL)}
    big, tpu = limits["big"], limits["tpu-0"]
    assert (big.create, big.update, big.delete) == ("136m", "1080m", "136m")
    assert tpu.create == "61m"
    assert built.all(CLUSTER)[0].request.customTimeouts.update == "4h"
    others = [each for each in built if not each.type.endswith(":Setting")]
    awaited = {urn for each in others for urn in each.request.dependencies if "NodePool" in urn}
    assert {urn.rpartition("::")[2] for urn in awaited} == {"f-c/system"}
