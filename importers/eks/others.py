"""Name a cluster's nodes that are in no managed node group, and so in no pool."""

from collections import Counter

from accelfleet.clouds.errors import CloudError
from accelfleet.clouds.kubernetes import Kubernetes
from accelfleet.config.cluster import GROUP_LABEL
from accelfleet.config.data import Json, at
from accelfleet.config.eks.cluster import EksPoolSpec
from accelfleet.importers.source import Source

_COMPUTE = {"fargate": "Fargate", "auto": "Auto Mode", "hybrid": "hybrid nodes"}


def name(plane: Json, api: Kubernetes, source: Source) -> None:
    if at(plane, "computeConfig.enabled"):
        source.note("The cluster has Auto Mode. Its nodes are in no pool, and stay as they are.")
    try:
        nodes = api.listed("v1", "nodes")
    except CloudError:
        source.note(
            "The cluster's nodes could not be listed. Any that are self-managed, or are Fargate's "
            "or Karpenter's, are in no pool and stay as they are."
        )
        return
    labels = (at(node, "metadata.labels") or {} for node in nodes)
    makers = Counter(_maker(one) for one in labels if EksPoolSpec.CLOUD_LABEL not in one)
    if counts := ", ".join(f"{maker}: {count}" for maker, count in sorted(makers.items())):
        source.note(f"Some nodes are in no node group, and stay outside the fleet ({counts}).")


def _maker(labels: Json) -> str:
    if compute := _COMPUTE.get(labels.get("eks.amazonaws.com/compute-type", "")):
        return compute
    if GROUP_LABEL in labels:
        return "HyperPod"
    return "Karpenter" if "karpenter.sh/nodepool" in labels else "self-managed"
