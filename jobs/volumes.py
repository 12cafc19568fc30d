"""What a job mounts: shared memory, the fleet's file system and buckets, and GKE's NCCL plugin."""

import re
from dataclasses import dataclass

from accelfleet.config.data import Json
from accelfleet.config.teams import BUCKET_CLAIM, BUCKET_OPTIONS, NCCL_HOST_PATHS
from accelfleet.jobs.options import JobError, Wish
from accelfleet.kinds.hosting import Hosting

_FILESYSTEM = "fsx"
_ON_SLURM = "/fsx"


@dataclass(frozen=True)
class Volume:
    name: str
    paths: tuple[str, ...]
    source: Json
    """As a pod's `volumes` takes it."""
    bucket: bool = False
    read_only: bool = False
    roots_own: bool = False
    """When it is new, only root can write to it."""


# The runtime's 64 MiB of shared memory is too little for NCCL and for data loaders.
SHARED_MEMORY = Volume("shm", ("/dev/shm",), {"emptyDir": {"medium": "Memory"}})
NCCL_PLUGIN = tuple(
    Volume(name, (f"/usr/local/{name}",), {"hostPath": {"path": path}}, read_only=True)
    for name, path in ((path.rpartition("/")[2], path) for path in NCCL_HOST_PATHS)
)
"""Mounted where its scripts expect it."""


def volumes(wish: Wish, host: Hosting, ours: list[Volume]) -> list[Volume]:
    """A job's volumes: ours, and one for each name in `--mount`."""
    paths = wish.paths()
    for volume in ours:
        if taken := paths.keys() & set(volume.paths):
            raise JobError(f"The job already has a volume at {min(taken)}. Choose another path.")
    return ours + [
        Volume(
            f"data-{index}",
            tuple(path for path in paths if paths[path] == name),
            _bucket(name, wish, host) if host.buckets else _lustre(name, host),
            bucket=bool(host.buckets),
            roots_own=not host.buckets,
        )
        for index, name in enumerate(dict.fromkeys(paths.values()))
    ]


def check_on_slurm(wish: Wish, host: Hosting) -> None:
    for path, name in wish.paths().items():
        _lustre(name, host)
        if path != _ON_SLURM:
            raise JobError(
                f"On Slurm the file system is at {_ON_SLURM} on every node, and a job cannot move "
                f"it to {path!r}. Leave out --mount."
            )


def _lustre(name: str, host: Hosting) -> Json:
    if not host.filesystem:
        raise JobError(
            f"This cluster has nothing to mount as {name!r}. Add `filesystem: {{size_gib: 1200}}` "
            f"to it, run `up`, and mount {_FILESYSTEM}."
        )
    if name != _FILESYSTEM:
        raise JobError(f"This cluster has no {name!r} to mount. Its file system is {_FILESYSTEM}.")
    return {"persistentVolumeClaim": {"claimName": _FILESYSTEM}}


def _bucket(name: str, wish: Wish, host: Hosting) -> Json:
    named = host.buckets or {}
    if re.fullmatch(r"gs://[a-z0-9][a-z0-9._-]{1,220}[a-z0-9]", name) or named.get(name):
        bucket = named.get(name) or name.removeprefix("gs://")
        attributes = {"bucketName": bucket, "mountOptions": ",".join(BUCKET_OPTIONS)}
        return {"csi": {"driver": "gcsfuse.csi.storage.gke.io", "volumeAttributes": attributes}}
    if name not in named:
        ways = "jobs, or " * ("jobs" in named)
        raise JobError(f"This cluster has no {name!r} to mount. Use {ways}gs://BUCKET.")
    if name == "jobs" and wish.team and host.bucket_claim is not None:
        if not host.bucket_claim:
            raise JobError(
                "Jobs cannot mount this cluster's jobs bucket yet. Add `buckets: {mount: true}` "
                "to the cluster and run `up`, or mount gs://NAME."
            )
        return {"persistentVolumeClaim": {"claimName": BUCKET_CLAIM}}
    raise JobError(
        f"The {name} bucket gets its name when it is deployed, and this job's namespace has no "
        "volume claim for it. Find the name with `accelfleet outputs`, and write --mount "
        "gs://NAME:PATH."
    )
