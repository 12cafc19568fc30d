"""Clusters, teams and TPU requests of one fleet that claim the same name."""

from collections.abc import Iterator, Mapping
from typing import Protocol

from accelfleet.config.aws.settings import AwsSettings
from accelfleet.config.base import Problem
from accelfleet.config.eks.cluster import EksSpec
from accelfleet.config.gcp.settings import GcpSettings, region_of
from accelfleet.config.gke.cluster import GkeSpec
from accelfleet.config.hyperpod.cluster import HyperPodClusterSpec
from accelfleet.config.hyperpod.eks import HyperPodSpec
from accelfleet.config.names import NameClaim, Named, collisions, rename_problems
from accelfleet.config.tpu.request import TpuRequestSpec

_NOUNS = {"clusters": "cluster", "teams": "team", "tpu_requests": "TPU request"}


class Parts(Protocol):
    """As much of a fleet as takes names."""

    @property
    def aws(self) -> AwsSettings | None: ...

    @property
    def gcp(self) -> GcpSettings | None: ...

    @property
    def clusters(self) -> Mapping[str, EksSpec | HyperPodClusterSpec | GkeSpec]: ...

    @property
    def tpu_requests(self) -> Mapping[str, TpuRequestSpec]: ...

    def pulumi_name(self, key: str, spec: Named) -> str: ...


def name_problems(fleet: Parts) -> Iterator[Problem]:
    for section, noun in _NOUNS.items():
        entries = getattr(fleet, section)
        yield from rename_problems(noun, {(section, key): entries[key] for key in entries})
    if "teams" in fleet.clusters:
        yield Problem(
            ("clusters", "teams"),
            "A cluster cannot be called 'teams', since `teams/NAME` would name both a pool and a "
            "team. Give it another name, with `renamed_from: teams` if it is deployed.",
        )
    yield from collisions([*_clusters(fleet), *_requests(fleet)])


def _clusters(fleet: Parts) -> Iterator[NameClaim]:
    """The names that the clusters take.

    Pools count where they join a cluster of the user's, which two of ours may share.
    """
    for key, spec in fleet.clusters.items():
        path, derived = ("clusters", key), fleet.pulumi_name(key, spec)
        name = spec.name_in_cloud(derived)
        if isinstance(spec, GkeSpec):
            if fleet.gcp and not spec.existing:
                yield NameClaim(path, spec, name, ("gke", region_of(spec.home_zone(fleet.gcp))))
            for own, pool in spec.pools.items() if spec.existing else ():
                for physical in pool.node_pools(own):
                    yield NameClaim((*path, "pools", own), pool, physical, spec.existing)
            continue
        region = spec.region or (fleet.aws and fleet.aws.region)
        if not isinstance(spec, EksSpec):
            yield NameClaim(path, spec, name, ("hyperpod", region))
            if isinstance(spec, HyperPodSpec) and not spec.kubernetes.existing:
                plane = spec.model_copy(update={"cloud_name": None})
                yield NameClaim(path, plane, derived, ("eks", region))
        elif existing := spec.kubernetes.existing:
            for own, group in spec.all_pools.items():
                scope = ("eks", region, existing)
                yield NameClaim((*path, "pools", own), group, group.group_name(derived, own), scope)
        else:
            yield NameClaim(path, spec, name, ("eks", region))


def _requests(fleet: Parts) -> Iterator[NameClaim]:
    for key, spec in fleet.tpu_requests.items():
        name = spec.name_in_cloud(fleet.pulumi_name(key, spec))
        zone = spec.zone or (fleet.gcp and fleet.gcp.zone)
        yield NameClaim(("tpu_requests", key), spec, name, ("tpu", zone))
