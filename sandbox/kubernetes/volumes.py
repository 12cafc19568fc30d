"""The disks behind claimed volumes. Only its driver deletes one, so it can outlast a cluster."""

from accelfleet.sandbox.gcp.gke_objects import COMPUTE
from accelfleet.sandbox.provider.resource_types import dig
from accelfleet.sandbox.store import FakeCloud, Json

KIND = "kubernetes"
"""Where the store keeps Kubernetes' objects, by cluster, group, plural, namespace and name."""
EBS, DISK = "ebs.csi.aws.com", "pd.csi.storage.gke.io"
_PLURAL = "//persistentvolumes/"


def _of(cloud: FakeCloud, driver: str) -> list[tuple[str, Json]]:
    """Each volume of a driver, with its cluster's name."""
    found = ((key.partition("/")[0], one["object"]) for key, one in _stored(cloud).items())
    return [(name, one["spec"]) for name, one in found if dig(one, "spec.csi.driver") == driver]


def _stored(cloud: FakeCloud) -> dict[str, Json]:
    return {key: one for key, one in cloud.objects(KIND).items() if _PLURAL in key}


def _gib(spec: Json) -> int:
    return int(spec["capacity"]["storage"].removesuffix("Gi"))


def ebs(cloud: FakeCloud, filters: dict[str, list[str]]) -> Json:
    """EC2's DescribeVolumes."""
    return {
        "Volumes": [
            {"VolumeId": spec["csi"]["volumeHandle"], "Size": _gib(spec), "State": "available"}
            for name, spec in _of(cloud, EBS)
            if f"kubernetes.io/cluster/{name}" in filters.get("tag-key", ())
        ]
    }


def disks(cloud: FakeCloud, project: str, chosen: str) -> Json:
    """Compute Engine's list of the disks of every zone."""
    found = [
        {"selfLink": COMPUTE + spec["csi"]["volumeHandle"], "sizeGb": str(_gib(spec))}
        for name, spec in _of(cloud, DISK)
        if spec["csi"]["volumeHandle"].startswith(f"projects/{project}/")
        and (not chosen or f'goog-k8s-cluster-name = "{name}"' in chosen)
    ]
    return {"items": {"zones/any": {"disks": found}} if found else {}}


def release(cloud: FakeCloud, cluster: str, namespace: str, drivers: set[str]) -> None:
    """Delete the volumes that a namespace had claimed, where their driver still runs."""
    for key, one in _stored(cloud).items():
        spec = one["object"]["spec"]
        claimed = key.startswith(f"{cluster}/") and dig(spec, "claimRef.namespace") == namespace
        deletes = spec.get("persistentVolumeReclaimPolicy") == "Delete"
        if claimed and deletes and dig(spec, "csi.driver") in drivers:
            del cloud.objects(KIND)[key]
