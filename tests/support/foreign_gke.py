"""A GKE cluster that accelfleet did not make, with node pools as other tools ask for them.

`create()` makes it in the sandbox of this process. For a rehearsal, use `create_in(rehearsal)`.
"""

import json
import os
import sys
import urllib.request

PROJECT, REGION, NAME = "acme-ml", "us-central1", "lab"
PLACE = f"{PROJECT}/{REGION}/{NAME}"
PATH = f"projects/{PROJECT}/locations/{REGION}/clusters/{NAME}"
ZONE = f"{REGION}-a"
_ALL_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_ACCOUNT = f"gke-nodes@{PROJECT}.iam.gserviceaccount.com"


def cards(name, count, driver="DEFAULT"):
    installed = {"gpuDriverInstallationConfig": {"gpuDriverVersion": driver}}
    return [{"acceleratorType": name, "acceleratorCount": str(count)} | installed]


def reserved(name):
    key = "compute.googleapis.com/reservation-name"
    return {"consumeReservationType": "SPECIFIC_RESERVATION", "key": key, "values": [name]}


def pool(name, nodes, machine, config=(), zones=(ZONE,), **more):
    """`nodes` is for each zone."""
    whole = {"machineType": machine, **dict(config)}
    return {"name": name, "initialNodeCount": nodes, "locations": [*zones], "config": whole} | more


def slice_of_xpk(name, machine="ct5p-hightpu-4t", topology="2x2x2", nodes=2, **config):
    scopes = ["https://www.googleapis.com/auth/devstorage.full_control", *_ALL_SCOPES]
    return pool(
        name,
        nodes,
        machine,
        {"gvnic": {"enabled": True}, "oauthScopes": scopes, **config},
        placementPolicy={"type": "COMPACT", "tpuTopology": topology},
        maxPodsConstraint={"maxPodsPerNode": "15"},
    )


GCLOUD = [
    {"name": "default-pool", "initialNodeCount": 1},
    pool(
        "l4",
        2,
        "g2-standard-8",
        {
            "accelerators": cards("nvidia-l4", 1, "LATEST"),
            "labels": {"team": "vision"},
            "taints": [{"key": "dedicated", "value": "vision", "effect": "NO_SCHEDULE"}],
        },
    ),
    pool(
        "a100-reserved",
        2,
        "a2-highgpu-2g",
        {"accelerators": cards("nvidia-tesla-a100", 2), "reservationAffinity": reserved("a100")},
    ),
    pool(
        "wide",
        1,
        "n2-standard-8",
        zones=[f"{REGION}-{zone}" for zone in "abc"],
        autoscaling={"enabled": True, "minNodeCount": 1, "maxNodeCount": 4},
    ),
]
TERRAFORM = [
    pool(
        "t4-spot",
        1,
        "n1-standard-8",
        {
            "accelerators": cards("nvidia-tesla-t4", 1),
            "spot": True,
            "diskType": "pd-standard",
            "imageType": "UBUNTU_CONTAINERD",
            "serviceAccount": _ACCOUNT,
            "oauthScopes": _ALL_SCOPES,
            "labels": {"cluster_name": NAME, "node_pool": "t4-spot"},
            "taints": [{"key": "nvidia.com/gpu", "value": "true", "effect": "NO_SCHEDULE"}],
            "tags": [f"gke-{NAME}", f"gke-{NAME}-t4-spot"],
            "metadata": {"node_pool": "t4-spot", "join-token": "hidden-metadata-value"},
            "resourceLabels": {"goog-terraform-provisioned": "true", "owner": "ml"},
            "loggingConfig": {"variantConfig": {"variant": "DEFAULT"}},
        },
        autoscaling={"enabled": True, "totalMaxNodeCount": 6, "locationPolicy": "ANY"},
        management={"autoRepair": False, "autoUpgrade": True},
        upgradeSettings={"strategy": "SURGE", "maxSurge": 2, "maxUnavailable": 1},
    )
]
XPK = [
    *(slice_of_xpk(f"{NAME}-np-{n}", reservationAffinity=reserved("v5p")) for n in range(2)),
    pool(
        "mega-np-0",
        2,
        "a3-megagpu-8g",
        {
            "accelerators": cards("nvidia-h100-mega-80gb", 8, "LATEST"),
            "gvnic": {"enabled": True},
            "oauthScopes": _ALL_SCOPES,
            "ephemeralStorageLocalSsdConfig": {"localSsdCount": 16},
        },
        networkConfig={
            "additionalNodeNetworkConfigs": [
                {"network": f"{NAME}-net-{n}", "subnetwork": f"{NAME}-sub-{n}"} for n in range(1, 9)
            ]
        },
        maxPodsConstraint={"maxPodsPerNode": "32"},
    ),
]
POOLS = [*GCLOUD, *TERRAFORM, *XPK]


def call(path, method="GET", body=None):
    """One call to the sandbox's GKE or Compute Engine, as a person would make it."""
    path = path if path.startswith("compute/") else f"v1/{path}"
    request = urllib.request.Request(
        f"{os.environ['CLOUDSDK_API_ENDPOINT_OVERRIDES_CONTAINER']}{path}",
        json.dumps(body).encode() if body else None,
        {"Content-Type": "application/json", "User-Agent": "by-hand"},
        method=method,
    )
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
        return json.load(reply)


def create(pools=POOLS, location=REGION, name=NAME, **cluster):
    """Give the new cluster's path."""
    parent = f"projects/{PROJECT}/locations/{location}"
    identity = {"workloadIdentityConfig": {"workloadPool": f"{PROJECT}.svc.id.goog"}}
    first = {"name": name, "locations": [ZONE], "nodePools": pools[:1]}
    call(f"{parent}/clusters", "POST", {"cluster": first | identity | cluster})
    for one in pools[1:]:
        call(f"{parent}/clusters/{name}/nodePools", "POST", {"nodePool": one})
    return f"{parent}/clusters/{name}"


def create_in(rehearsal, pools=POOLS, **cluster):
    rehearsal.run(sys.executable, __file__, json.dumps({"pools": pools} | cluster))


if __name__ == "__main__":
    create(**json.loads(sys.argv[1]))
