"""The objects by which Kueue and JobSet show in a cluster. Neither of them runs."""

from accelfleet.sandbox.store import Json

_FILE = "controller_manager_config.yaml"
_KUEUE = "kueue.x-k8s.io/v1beta2"
_AS_RELEASED = """\
apiVersion: config.kueue.x-k8s.io/v1beta2
kind: Configuration
integrations:
  frameworks: [batch/job, jobset.x-k8s.io/jobset, pod, deployment, statefulset]
"""


def running(program: str, namespace: str, version: str, config: str) -> list[Json]:
    """A controller's Deployment, and the ConfigMap that it is started with."""
    settings = f"{program}-manager-config"
    container = {
        "name": "manager",
        "image": f"registry.k8s.io/{program}/{program}:v{version}",
        "args": [f"--config=/{_FILE}"],
        "volumeMounts": [{"name": "manager-config", "mountPath": f"/{_FILE}", "subPath": _FILE}],
    }
    volume = {"name": "manager-config", "configMap": {"name": settings}}
    spec = {"template": {"spec": {"containers": [container], "volumes": [volume]}}}
    return [
        _object("apps/v1", "Deployment", f"{program}-controller-manager", namespace, spec=spec),
        _object("v1", "ConfigMap", settings, namespace, data={_FILE: config}),
    ]


def someone_elses() -> list[Json]:
    """Kueue and JobSet with their default settings, and one queue whose flavor takes any node."""
    quotas = {"cpu": "64", "memory": "256Gi"}
    flavor = {
        "name": "default-flavor",
        "resources": [{"name": name, "nominalQuota": quotas[name]} for name in quotas],
    }
    group = {"coveredResources": list(quotas), "flavors": [flavor]}
    queue = {"namespaceSelector": {}, "resourceGroups": [group]}
    return [
        *running("kueue", "kueue-system", "0.19.2", _AS_RELEASED),
        *running("jobset", "jobset-system", "0.12.0", "{}"),
        _object(_KUEUE, "ResourceFlavor", "default-flavor", spec={}),
        _object(_KUEUE, "ClusterQueue", "cluster-queue", spec=queue),
        _object(
            _KUEUE, "LocalQueue", "user-queue", "default", spec={"clusterQueue": "cluster-queue"}
        ),
        _object(_KUEUE, "WorkloadPriorityClass", "sample-priority", value=10_000),
    ]


def _object(api_version: str, kind: str, name: str, namespace: str = "", **fields: object) -> Json:
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}
