"""A Cloud Storage bucket as a claim, so that a job can mount it without knowing its name."""

import pulumi
from pulumi_kubernetes.core import v1

from accelfleet.config.teams import BUCKET_CLAIM, BUCKET_OPTIONS

_NOMINAL = {"storage": "1Gi"}
"""Kubernetes needs a size, and the driver ignores it."""


def volume_name(namespace: str) -> str:
    return f"{BUCKET_CLAIM}.{namespace}"


def volume(
    name: str, namespace: str, bucket: pulumi.Input[str], opts: pulumi.ResourceOptions
) -> v1.PersistentVolume:
    """A volume binds to one claim, so each namespace has its own."""
    return v1.PersistentVolume(
        name,
        metadata={"name": volume_name(namespace)},
        spec={
            "capacity": _NOMINAL,
            "access_modes": ["ReadWriteMany"],
            "mount_options": list(BUCKET_OPTIONS),
            "persistent_volume_reclaim_policy": "Retain",
            "claim_ref": {"namespace": namespace, "name": BUCKET_CLAIM},
            "csi": {"driver": "gcsfuse.csi.storage.gke.io", "volume_handle": bucket},
        },
        opts=opts,
    )


def claim(
    name: str, namespace: str, owner: v1.Namespace, parent: pulumi.Resource
) -> v1.PersistentVolumeClaim:
    return v1.PersistentVolumeClaim(
        name,
        metadata={"name": BUCKET_CLAIM, "namespace": namespace},
        spec={
            "access_modes": ["ReadWriteMany"],
            "storage_class_name": "",
            "volume_name": volume_name(namespace),
            "resources": {"requests": _NOMINAL},
        },
        # Kubernetes keeps a claim while a pod uses it. Deleting the namespace ends the pods.
        opts=pulumi.ResourceOptions(parent=parent, depends_on=[owner], deleted_with=owner),
    )
