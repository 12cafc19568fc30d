"""What the Google provider computes and refuses to delete, for the types that we use."""

import base64

from accelfleet.sandbox.provider.resource_types import Made, Properties, ResourceType


def _project(made: Made) -> str:
    return str(made.inputs.get("project") or made.provider.get("project"))


def _compute(collection: str) -> ResourceType:
    def computed(made: Made) -> Properties:
        scope = f"regions/{made.inputs['region']}" if "region" in made.inputs else "global"
        path = f"projects/{_project(made)}/{scope}/{collection}/{made.name}"
        return {"id": path, "selfLink": f"https://www.googleapis.com/compute/v1/{path}"}

    return ResourceType(computed=computed)


def _cluster(made: Made) -> Properties:
    location = made.inputs.get("location")
    endpoints = made.inputs.get("controlPlaneEndpointsConfig", {})
    dns = {"endpoint": f"gke-{made.digest[:36]}.gke.invalid"}
    return {
        "id": f"projects/{_project(made)}/locations/{location}/clusters/{made.name}",
        "endpoint": f"192.0.2.{int(made.digest[:2], 16)}",
        "masterAuth": {"clusterCaCertificate": base64.b64encode(made.digest.encode()).decode()},
        "controlPlaneEndpointsConfig": endpoints
        | {"dnsEndpointConfig": endpoints.get("dnsEndpointConfig", {}) | dns},
    }


def _node_pool(made: Made) -> Properties:
    cluster = made.inputs.get("cluster", "")
    if "/" not in cluster and (location := made.inputs.get("location")):
        cluster = f"projects/{_project(made)}/locations/{location}/clusters/{cluster}"
    return {"id": f"{cluster}/nodePools/{made.name}"}


def _cluster_is_protected(state: Properties) -> str | None:
    if state.get("deletionProtection", True):
        return "Cannot destroy cluster because deletion_protection is set to true."
    return None


def _service_account(made: Made) -> Properties:
    email = f"{made.inputs['accountId']}@{_project(made)}.iam.gserviceaccount.com"
    path = f"projects/{_project(made)}/serviceAccounts/{email}"
    return {"id": path, "name": path, "email": email, "member": f"serviceAccount:{email}"}


def _repository(made: Made) -> Properties:
    name, location = made.inputs["repositoryId"], made.inputs.get("location")
    return {
        "id": f"projects/{_project(made)}/locations/{location}/repositories/{name}",
        "name": name,
    }


def _bucket(made: Made) -> Properties:
    return {"id": made.name, "url": f"gs://{made.name}"}


KINDS = {
    "gcp:artifactregistry/repository:Repository": ResourceType(computed=_repository),
    "gcp:compute/network:Network": _compute("networks"),
    "gcp:compute/resourcePolicy:ResourcePolicy": _compute("resourcePolicies"),
    "gcp:compute/router:Router": _compute("routers"),
    "gcp:compute/subnetwork:Subnetwork": _compute("subnetworks"),
    "gcp:container/cluster:Cluster": ResourceType(
        computed=_cluster, undeletable=_cluster_is_protected
    ),
    "gcp:container/nodePool:NodePool": ResourceType(computed=_node_pool),
    "gcp:projects/service:Service": ResourceType(
        computed=lambda made: {"id": f"{_project(made)}/{made.inputs['service']}"}
    ),
    "gcp:serviceaccount/account:Account": ResourceType(computed=_service_account),
    "gcp:storage/bucket:Bucket": ResourceType(autonamed=True, computed=_bucket),
}
