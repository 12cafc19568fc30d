"""Which importer reads a file. Each has `convert(source, region)`, which returns plain data."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from accelfleet.config.data import at
from accelfleet.config.file.errors import FleetError
from accelfleet.config.file.loader import read_bytes
from accelfleet.importers.eksctl import cluster as eksctl
from accelfleet.importers.hyperpod import cluster as hyperpod
from accelfleet.importers.result import Imported, finish
from accelfleet.importers.source import Source

Converter = Callable[[Source, str | None], dict[str, Any]]


def import_file(path: str | Path, region: str | None = None) -> Imported:
    """Turn an eksctl file or a HyperPod CreateCluster file into a fleet. Raises `FleetError`."""
    wanted = (
        "an eksctl file or a CreateCluster file, or else eks:NAME, gke:PROJECT/LOCATION/NAME, "
        "hyperpod:NAME or tpu:PROJECT/ZONE"
    )
    source = Source.parse(read_bytes(Path(path), wanted), str(path))
    groups = source.root.value if isinstance(source.root.value, list) else ()
    if any(at(one, "InstanceGroupName") for one in groups):
        source = hyperpod.around(source)
    return finish(source, _converter_of(source)(source, region))


def _converter_of(source: Source) -> Converter:
    data = source.root.value if isinstance(source.root.value, dict) else {}
    if data.get("kind") == "ClusterConfig" or str(data.get("apiVersion")).startswith("eksctl.io/"):
        return eksctl.convert
    if "ClusterStatus" in data:
        source.root["ClusterStatus"].refuse(
            "This describes a live cluster, and is no request for one. Import the cluster itself, "
            "with `accelfleet import hyperpod:NAME`."
        )
    if {"ClusterName", "InstanceGroups", "RestrictedInstanceGroups"} & set(data):
        return hyperpod.convert
    message = (
        "This is neither an eksctl file, which has `kind: ClusterConfig`, nor a HyperPod "
        "CreateCluster file, which has `ClusterName` and `InstanceGroups`."
    )
    if "name" in data and {"clusters", "tpu_requests", "extends"} & set(data):
        message = "This is a fleet file already. Check it with `accelfleet validate`."
    raise FleetError([source.fault((), message)])
