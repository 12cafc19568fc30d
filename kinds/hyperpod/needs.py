"""The plugins, tools and permissions that HyperPod clusters need."""

import json
from collections.abc import Iterator

from accelfleet.clouds.needs import Needs, Program
from accelfleet.config.fleet import FleetSpec
from accelfleet.config.hyperpod.cluster import HyperPodClusterSpec
from accelfleet.config.hyperpod.eks import HyperPodSpec
from accelfleet.kinds.aws.needs import of_cluster

_GIT = Program("git", "HyperPod's Helm chart is fetched with `git`", "Install git.")


def of(fleet: FleetSpec) -> Iterator[Needs]:
    for name, spec in fleet.clusters.items():
        if isinstance(spec, HyperPodClusterSpec):
            chart = spec.chart if isinstance(spec, HyperPodSpec) else None
            programs = [_GIT] if chart and chart.enabled and not (chart.folder or chart.url) else []
            yield of_cluster(name, spec, fleet.aws_of(name).region, _statements(spec), programs)


def _statements(spec: HyperPodClusterSpec) -> dict[str, object]:
    overrides = [spec.overrides, *(pool.overrides for pool in spec.all_pools.values())]
    sent, on_eks = json.dumps(overrides, default=str), isinstance(spec, HyperPodSpec)
    return {
        "HyperPod": True,
        "NodesOfHyperPod": True,
        "ImageIdInOverrides": '"ImageId"' in sent,
        "VolumeKeyInOverrides": '"VolumeKmsKeyId"' in sent,
        "Observability": isinstance(spec, HyperPodSpec) and spec.observability,
        "LifecycleScripts": any(on_eks or p.scripts or spec.scripts for p in spec.groups.values()),
    }
