"""Karpenter's objects in each HyperPod cluster, as deployed. A NodePool's limits can be patched."""

import json
import re
from collections.abc import Iterator

from accelfleet.sandbox.calls import Refusal
from accelfleet.sandbox.provider import stacks
from accelfleet.sandbox.provider.resource_types import ProviderSide, dig, put
from accelfleet.sandbox.store import FakeCloud, Json

LIMITS = "karpenter-limits"
"""By a NodePool's id: the `limits` that were patched in, `over` what was then deployed."""
PATH = re.compile(r"/kubernetes/([^/]+)/apis/karpenter\.sh/v1/nodepools/([^/]+)")
_POOL = "kubernetes:karpenter.sh/v1:NodePool"
_CLASS = "kubernetes:karpenter.sagemaker.amazonaws.com/v1:HyperpodNodeClass"


def _deployed(cloud: FakeCloud, cluster: str, token: str) -> Iterator[ProviderSide]:
    """Their names start with that of the EKS cluster, or of the HyperPod cluster on it."""
    owners = {cluster} | {
        item["name"]
        for item in cloud.objects("cluster").values()
        if (dig(item, "spec.Orchestrator.Eks.ClusterArn") or "").endswith(f"/{cluster}")
    }
    found = stacks.recorded(cloud, token).values()
    return (one for one in found if one.name.partition(".")[0] in owners)


def _described(cloud: FakeCloud, made: ProviderSide) -> Json:
    """A patch lasts until a deployment sends the object again."""
    item, patched = _sent(made), cloud.objects(LIMITS).get(made.id, {})
    return put(item, "spec.limits", patched["limits"]) if patched.get("over") == item else item


def _sent(made: ProviderSide) -> Json:
    return {key: made.state[key] for key in ("apiVersion", "kind", "metadata", "spec")}


def patch(cloud: FakeCloud, cluster: str, name: str, body: bytes) -> Json:
    if (limits := dig(json.loads(body), "spec.limits")) is None:
        raise Refusal(405, "MethodNotAllowed", "the sandbox patches only a NodePool's limits")
    for made in _deployed(cloud, cluster, _POOL):
        if dig(made.state, "metadata.name") == name:
            limits = (dig(_described(cloud, made), "spec.limits") or {}) | limits
            cloud.objects(LIMITS)[made.id] = {"limits": limits, "over": _sent(made)}
            return _described(cloud, made)
    raise Refusal(404, "NotFound", f'nodepools.karpenter.sh "{name}" not found')


def _pools(cloud: FakeCloud, cluster: str) -> list[Json]:
    return [_described(cloud, made) for made in _deployed(cloud, cluster, _POOL)]


def _classes(cloud: FakeCloud, cluster: str) -> list[Json]:
    return [_sent(made) for made in _deployed(cloud, cluster, _CLASS)]


DERIVED = {
    ("karpenter.sh", "nodepools"): _pools,
    ("karpenter.sagemaker.amazonaws.com", "hyperpodnodeclasses"): _classes,
}
