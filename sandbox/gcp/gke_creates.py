"""Clusters and node pools that another tool asks GKE's own API for, with GKE's defaults."""

import re

from accelfleet.sandbox.calls import Refusal
from accelfleet.sandbox.gcp import gke_objects as objects
from accelfleet.sandbox.gcp import resources
from accelfleet.sandbox.gcp.gke_objects import CLUSTER, KIND
from accelfleet.sandbox.pool_names import MADE_AS
from accelfleet.sandbox.provider.gke_provider import DELETED
from accelfleet.sandbox.provider.resource_types import Made, ProviderSide, dig, put
from accelfleet.sandbox.store import FakeCloud, Json

_SCOPES = (
    *("devstorage.read_only", "logging.write", "monitoring"),
    *("service.management.readonly", "servicecontrol", "trace.append"),
)
_CONFIG = {
    "machineType": "e2-medium",
    "diskSizeGb": 100,
    "imageType": "COS_CONTAINERD",
    "oauthScopes": [f"https://www.googleapis.com/auth/{scope}" for scope in _SCOPES],
    "serviceAccount": "default",
    "shieldedInstanceConfig": {"enableIntegrityMonitoring": True},
}
_ON_HYPERDISK = ("a3-ultra", "a4", "c4", "ct6e", "g4", "n4", "tpu7x")
_FIRST_POOL = ("nodePools", "nodeConfig", "initialNodeCount")


def cluster(cloud: FakeCloud, parent: str, body: Json) -> str:
    """Create a cluster, and give its path. With no `nodePools`, it gets a `default-pool`."""
    given, location = body.get("cluster", {}), parent.rpartition("/")[2]
    path = _vacant(cloud, f"{parent}/clusters", given)
    first = {
        "config": given.get("nodeConfig", {}),
        "initialNodeCount": given.get("initialNodeCount"),
    }
    pools = given.get("nodePools") or [first | {"name": "default-pool"}]
    if not (given.get("nodePools") or first["initialNodeCount"] or dig(given, "autopilot.enabled")):
        raise Refusal(400, "INVALID_ARGUMENT", "Cluster.initial_node_count must be greater than 0.")
    zonal = re.search(r"\d-[a-z]$", location)
    zones = given.get("locations") or ([location] if zonal else [f"{location}-{z}" for z in "abc"])
    state = {"releaseChannel": {"channel": "REGULAR"}, "network": "default"} | given
    state |= {"location": location, "nodeLocations": zones}
    state |= {"minMasterVersion": given.get("initialClusterVersion")}
    made = Made(given["name"], objects.digest(path), state, {"project": parent.split("/")[1]})
    state |= resources.KINDS[CLUSTER].computed(made)
    item = objects.cluster_from(ProviderSide(given["name"], path, state, {}))
    item["networkConfig"] |= given.get("networkConfig", {})
    cloud.objects(DELETED).pop(path, None)
    cloud.objects(KIND)[path] = {k: v for k, v in given.items() if k not in _FIRST_POOL} | item
    for pool in pools:
        node_pool(cloud, path, {"nodePool": pool})
    return path


def node_pool(cloud: FakeCloud, cluster: str, body: Json) -> str:
    """Create a node pool, and give its path."""
    given, parent = _without_zeros(body.get("nodePool", {})), objects.cluster(cloud, cluster)
    path = _vacant(cloud, f"{cluster}/nodePools", given)
    state = {key: given.get(key) for key in ("name", "version")}
    state["nodeLocations"] = given.get("locations")
    usual = objects.pool_from(cloud, ProviderSide(given["name"], path, state, {}))
    pool: Json = usual | {
        MADE_AS: f"{parent['name']}/{given['name']}",
        "management": {"autoRepair": True, "autoUpgrade": True},
        "maxPodsConstraint": {"maxPodsPerNode": "110"},
        **given,
        "version": usual["version"],
        "config": _config(given.get("config", {}), parent),
        "networkConfig": usual["networkConfig"] | given.get("networkConfig", {}),
    }
    if dig(pool, "autoscaling.enabled"):
        lent = pool["config"].get("spot") or pool["config"].get("preemptible")
        pool["autoscaling"] = {"locationPolicy": "ANY" if lent else "BALANCED"} | pool[
            "autoscaling"
        ]
    if dig(pool, "placementPolicy.policyName"):
        pool = put(pool, "placementPolicy.type", None)
    objects.check_exclusion(cloud, path, pool)
    cloud.objects(KIND)[path] = pool
    objects.launch(cloud, pool)
    return path


def _vacant(cloud: FakeCloud, collection: str, given: Json) -> str:
    if not re.fullmatch(r"[a-z]([a-z0-9-]{0,38}[a-z0-9])?", name := given.get("name", "")):
        raise Refusal(400, "INVALID_ARGUMENT", f"The name {name!r} is not valid.")
    if (path := f"{collection}/{name}") in cloud.objects(KIND):
        raise Refusal(409, "ALREADY_EXISTS", f"Already exists: {path}.")
    return path


def _without_zeros(given: Json) -> Json:
    """The API leaves out what is false, zero or empty. A label's value may be empty."""
    inner = {k: _without_zeros(v) if isinstance(v, dict) else v for k, v in given.items()}
    kept = ("enablePrivateNodes", "management")
    return {k: v for k, v in inner.items() if v or v == "" or k in kept}


def _config(given: Json, cluster: Json) -> Json:
    config: Json = _CONFIG | given
    machine = config["machineType"]
    disk = "hyperdisk-balanced" if machine.startswith(_ON_HYPERDISK) else "pd-balanced"
    config.setdefault("diskType", disk)
    config["metadata"] = {"disable-legacy-endpoints": "true"} | config.get("metadata", {})
    if dig(cluster, "workloadIdentityConfig.workloadPool"):
        config.setdefault("workloadMetadataConfig", {"mode": "GKE_METADATA"})
    if cards := config.get("accelerators"):  # An int64 is a string.
        config["accelerators"] = [
            c | {"acceleratorCount": str(c["acceleratorCount"])} for c in cards
        ]
    key = "nvidia.com/gpu" if cards else objects.is_tpu({"config": config}) and "google.com/tpu"
    if key and key not in (dig(config, "taints.key") or []):
        taint = {"key": key, "value": "present", "effect": "NO_SCHEDULE"}
        config["taints"] = [*config.get("taints", []), taint]
    return config
