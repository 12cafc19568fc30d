"""What pulumi-kubernetes leaves in a cluster, which outlasts the state that records it."""

import json
import re
from dataclasses import dataclass

from accelfleet.sandbox.calls import Refusal
from accelfleet.sandbox.kubernetes import controllers
from accelfleet.sandbox.provider.resource_types import Backing, ProviderSide, dig, whole
from accelfleet.sandbox.store import FakeCloud, Json

KIND = "kubernetes-applied"
"""By server, group, plural, namespace and name: the `cluster` and the `object`."""
_RELEASES = "helm.sh/v3"
_TYPES = {
    "core/v1": "PersistentVolume PersistentVolumeClaim ServiceAccount",
    "admissionregistration.k8s.io/v1": "ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding",
    "kueue.x-k8s.io/v1beta2": """AdmissionCheck ClusterQueue Cohort LocalQueue ResourceFlavor
        ProvisioningRequestConfig Topology WorkloadPriorityClass""",
    "rbac.authorization.k8s.io/v1": "ClusterRole ClusterRoleBinding Role RoleBinding",
}


def path_of(item: Json) -> str:
    """An object's group, plural, namespace and name."""
    group = item["apiVersion"].rpartition("/")[0]
    kind, meta = item["kind"].lower(), item["metadata"]
    plural = re.sub("ys$", "ies", kind + ("es" if kind.endswith("s") else "s"))
    return "/".join([group, plural, meta.get("namespace", ""), meta["name"]])


def cluster_of(resource: ProviderSide) -> str:
    """The name that its provider's kubeconfig gives the cluster."""
    given = resource.provider.get("kubeconfig", "")
    try:
        # A provider's configuration has its secrets wrapped, whatever else the provider takes.
        text = given["value"] if isinstance(given, dict) else given
        return str(json.loads(text)["clusters"][0]["name"])
    except (LookupError, TypeError, ValueError):
        return ""


def listed(cloud: FakeCloud, cluster: str, group: str, plural: str) -> list[Json]:
    return [
        one["object"]
        for one in cloud.objects(KIND).values()
        if one["cluster"] == cluster and path_of(one["object"]).startswith(f"{group}/{plural}/")
    ]


def place(cloud: FakeCloud, cluster: str, item: Json) -> None:
    """Store an object that something other than Pulumi made."""
    cloud.objects(KIND)[f"{cluster} {path_of(item)}"] = {"cluster": cluster, "object": item}


def forget(cloud: FakeCloud, cluster: str, namespace: str | None = None) -> None:
    """Remove what a cluster holds, or one of its namespaces."""
    items = cloud.objects(KIND)
    for key, one in list(items.items()):
        inside = namespace in (None, dig(one, "object.metadata.namespace"))
        if one["cluster"] == cluster and inside:
            del items[key]


def _key(resource: ProviderSide, item: Json) -> str:
    """Clusters in two regions can have one name."""
    return f"{resource.provider.get('clusterIdentifier') or cluster_of(resource)} {path_of(item)}"


def _has(cloud: FakeCloud, resource: ProviderSide, item: Json) -> bool:
    keys = {_key(resource, item), f"{cluster_of(resource)} {path_of(item)}"}
    return not keys.isdisjoint(cloud.objects(KIND))


@dataclass
class Applied(Backing):
    """From 4.29, the provider fails to create an object that is there, unless it is to upsert."""

    api_version: str
    kind: str

    def _objects(self, resource: ProviderSide) -> list[Json]:
        state = {key: v for key, v in whole(resource.state).items() if key not in ("id", "name")}
        made = {"manager": "pulumi-kubernetes", "operation": "Update"}
        metadata = {"name": resource.name, **state.get("metadata", {}), "managedFields": [made]}
        return [state | {"apiVersion": self.api_version, "kind": self.kind, "metadata": metadata}]

    def _collide(self, new: ProviderSide, item: Json) -> None:
        if new.provider.get("upsertExistingObjects") not in (True, "true"):
            cause = (
                f"{self.kind} {item['metadata']['name']} already exists in the cluster. To update "
                "it instead, set upsertExistingObjects on the provider."
            )
            raise Refusal(409, "AlreadyExists", cause)

    def create(self, cloud: FakeCloud, new: ProviderSide) -> None:
        for item in self._objects(new):
            if _has(cloud, new, item):
                self._collide(new, item)
        self.update(cloud, new, new)

    def update(self, cloud: FakeCloud, old: ProviderSide, new: ProviderSide) -> None:
        if cluster := cluster_of(new):
            for item in self._objects(new):
                cloud.objects(KIND)[_key(new, item)] = {"cluster": cluster, "object": item}

    def delete(self, cloud: FakeCloud, old: ProviderSide) -> None:
        for item in self._objects(old):
            cloud.objects(KIND).pop(_key(old, item), None)


class _Release(Applied):
    """Beside Helm's own record, only the controllers of Kueue and JobSet are kept."""

    def _objects(self, resource: ProviderSide) -> list[Json]:
        name, namespace = resource.state["name"], resource.state.get("namespace") or "default"
        metadata = {"name": name, "namespace": namespace}
        own = {"apiVersion": self.api_version, "kind": self.kind, "metadata": metadata}
        program = str(resource.state.get("chart")).rpartition("/")[2]
        config = dig(resource.state, "values.managerConfig.controllerManagerConfigYaml")
        revision = {
            "name": f"sh.helm.release.v1.{name}.v1",
            "labels": {"owner": "helm", "name": name, "status": "deployed"},
        }
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata | revision}
        if program not in ("kueue", "jobset"):
            return [own, secret]
        version = str(resource.state.get("version"))
        return [own, secret, *controllers.running(program, namespace, version, config or "{}")]

    def _collide(self, new: ProviderSide, item: Json) -> None:
        cause = f"Helm cannot install {new.state['name']} over what is already in the cluster."
        raise Refusal(409, "AlreadyExists", cause)


BACKINGS: dict[str, Backing] = {
    f"kubernetes:{version}:{kind}": Applied(version.removeprefix("core/"), kind)
    for version, kinds in _TYPES.items()
    for kind in kinds.split()
} | {f"kubernetes:{_RELEASES}:Release": _Release(_RELEASES, "Release")}
