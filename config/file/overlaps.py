"""What a fleet and the fleet that it extends would both manage.

Names in the cloud start with the fleet's, so two fleets stay apart. That does not hold for a name
that is given whole, or for what goes into a cluster of the user's.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from accelfleet.config.aws.cluster import AwsClusterSpec
from accelfleet.config.aws.kubernetes import KubernetesClusterSpec
from accelfleet.config.base import Problem, Reading
from accelfleet.config.data import Json, KeyPath, at
from accelfleet.config.file.errors import Fault
from accelfleet.config.file.extends import Merged
from accelfleet.config.fleet import FleetSpec
from accelfleet.config.gcp.settings import region_of
from accelfleet.config.gke.cluster import GkeSpec
from accelfleet.config.hyperpod.cluster import HyperPodClusterSpec
from accelfleet.config.tpu.body import node_ids, request_body
from accelfleet.config.tpu.keys import TpuNodeSpec

_PLACES = (
    ("aws", "region"),
    ("aws", "profile"),
    ("aws", "role_arn"),
    ("gcp", "project"),
    ("gcp", "zone"),
)
_OTHER_NAME = "Set this key to null, or to another name."
_OTHER_CLUSTER = "Name another cluster here, or set the whole cluster to null."


@dataclass(frozen=True)
class ManagedObject:
    """One object in a cloud, and the key that has a fleet manage it."""

    what: str
    where: tuple[object, ...]
    path: KeyPath
    fix: str = _OTHER_NAME
    adoptable: bool = False
    """Whether it has `adopt` and `retain`."""

    @property
    def identity(self) -> tuple[object, ...]:
        return self.what.lower(), *self.where


def overlaps_with_bases(fleet: FleetSpec, document: Merged) -> tuple[list[Fault], list[Fault]]:
    """Those that are refused, and those that the file itself retains, so as to let go of them."""
    refused: list[Fault] = []
    allowed: list[Fault] = []
    top, ours, paths = document.documents[0], list(_taken(fleet)), set()
    for layer, data in zip(document.bases, document.below, strict=True):
        if data.get("name") == fleet.name:
            continue
        if base := _whole(data):
            other, theirs = f"the fleet {base.name!r}", {one.identity for one in _taken(base)}
        else:
            other = f"any other that extends {layer.source}"
            theirs = {one.identity for one in ours if _inherited(one, data, document.data)}
        for one in ours:
            if one.identity in theirs and one.path not in paths:
                paths.add(one.path)
                retained = one.adoptable and _is_on(top.data, (*one.path[:2], "retain"))
                (allowed if retained else refused).append(top.fault(_problem(one, other, retained)))
    return refused, allowed


def _whole(data: Json) -> FleetSpec | None:
    """A base as a fleet of its own, if it is one. None of its scripts is read."""
    nowhere = Reading(lambda written: Path(os.devnull, written.name), scripts=False)
    own = {key: value for key, value in data.items() if not key.startswith("x-")}
    with suppress(ValidationError):
        return FleetSpec.model_validate(own, context=nowhere)
    return None


def _inherited(one: ManagedObject, base: Json, merged: Json) -> bool:
    """Whether an object comes from a base that could manage it too.

    For a base that is no whole fleet. With no name it is never deployed, but may adopt.
    """
    entry = one.path[:2]
    places = (one.path, (*entry, "zone"), (*entry, "region"), *_PLACES)
    if any(_at(base, path) not in (None, _at(merged, path)) for path in places):
        return False
    return bool(_at(base, one.path)) and ("name" in base or _is_on(base, (*entry, "adopt")))


def _at(data: Json, path: KeyPath) -> Any:
    return at(data, ".".join(map(str, path)))


def _is_on(data: Json, path: KeyPath) -> bool:
    with suppress(ValidationError):
        return TypeAdapter(bool).validate_python(_at(data, path))
    return False


def _problem(one: ManagedObject, other: str, retained: bool) -> Problem:
    fix = one.fix
    if retained:
        fix = f"Once `up` has recorded `retain`, destroy this stack, or set {one.path[1]} to null."
    elif one.adoptable:
        fix += (
            f" If this file's stack holds it already, first set `retain: true` on {one.path[1]} in "
            "this file and run `up`, so that the stack can let go of it without deleting it."
        )
    return Problem(
        one.path,
        f"This fleet and {other} would both manage {one.what}, and either could delete it. {fix}",
    )


def _taken(fleet: FleetSpec) -> Iterator[ManagedObject]:
    for key, spec in fleet.clusters.items():
        if isinstance(spec, GkeSpec):
            yield from _on_gke(fleet, key, spec)
        else:
            yield from _on_aws(fleet, key, spec)
    for key, request in fleet.tpu_requests.items():
        assert fleet.gcp
        path, derived = ("tpu_requests", key), fleet.pulumi_name(key, request)
        name, where = (
            request.name_in_cloud(derived),
            (fleet.gcp.project, request.zone or fleet.gcp.zone),
        )
        yield ManagedObject(
            f"the TPU request {name!r}", where, (*path, "cloud_name"), adoptable=True
        )
        body = request_body(derived, request, fleet.gcp, {}, files={})["queuedResource"]
        parts: list[tuple[KeyPath, TpuNodeSpec]]
        parts = [(("nodes", own), one) for own, one in request.nodes.items()] or [((), request)]
        for index, node in enumerate((body.get("tpu") or {}).get("nodeSpec") or []):
            source: KeyPath = ("overrides", "tpu")
            if "tpu" not in request.overrides:
                own, part = parts[index]
                source = (*own, "node_prefix") if part.node_prefix else ("cloud_name",)
            for id_ in node_ids(node, name):
                what = "a TPU node" if "overrides" in source else f"the TPU node {id_!r}"
                yield ManagedObject(what, (*where, id_), (*path, *source), adoptable=True)


def _on_aws(fleet: FleetSpec, key: str, spec: AwsClusterSpec) -> Iterator[ManagedObject]:
    """What a cluster manages on AWS. A file tells accounts apart only by their profile or role."""
    aws, path = fleet.aws_of(key), ("clusters", key)
    where = (aws.region, aws.role_arn.split(":")[4] if aws.role_arn else aws.profile)
    plane = derived = fleet.pulumi_name(key, spec)
    if isinstance(spec, HyperPodClusterSpec):
        given = spec.overrides.get("ClusterName")
        source = ("overrides", "ClusterName") if given else ("cloud_name",)
        named = (*where, str(given or spec.name_in_cloud(derived)).lower())
        yield ManagedObject("one HyperPod cluster", named, (*path, *source), adoptable=True)
    else:
        plane = spec.name_in_cloud(derived)
    if not isinstance(spec, KubernetesClusterSpec):
        return
    # Add-ons, device plugins, Kueue and the teams' namespaces each have one name in a cluster.
    what = f"the EKS cluster {spec.kubernetes.existing or plane!r}, or what is installed in it"
    if spec.kubernetes.existing:
        yield ManagedObject(what, where, (*path, "kubernetes", "existing"), _OTHER_CLUSTER)
    else:
        yield ManagedObject(what, where, (*path, "cloud_name"))


def _on_gke(fleet: FleetSpec, key: str, spec: GkeSpec) -> Iterator[ManagedObject]:
    assert fleet.gcp
    path, project = ("clusters", key), fleet.gcp.project
    name = spec.name_in_cloud(fleet.pulumi_name(key, spec))
    where = (project, spec.existing or f"{region_of(spec.home_zone(fleet.gcp))}/{name}")
    if not spec.existing:
        yield ManagedObject(f"the GKE cluster {name!r}", where, (*path, "cloud_name"))
    for own, pool in spec.pools.items():
        fix = "Set this pool to null, or give it a `cloud_name` of its own."
        for physical in pool.node_pools(own) if pool.managed else ():
            what = f"the node pool {physical!r} of {where[1]}"
            yield ManagedObject(
                what, where, (*path, "pools", own) if spec.existing else (*path, "cloud_name"), fix
            )
    source = (*path, "existing" if spec.existing else "cloud_name")
    if fleet.sharing(key).members(fleet.pools_of(key)) or fleet.priorities:
        fix = f"{_OTHER_CLUSTER} Or set `teams` and `priorities` to null."
        yield ManagedObject(f"Kueue and the teams' namespaces in {where[1]}", where, source, fix)
    if spec.has_jobset():
        yield ManagedObject(
            f"JobSet in {where[1]}", where, source, f"{_OTHER_CLUSTER} Or set `jobset: false`."
        )
