"""What would keep a deletion from finishing, found before anything is deleted."""

from collections.abc import Collection, Iterable, Iterator

from accelfleet.clouds.clients import Clouds
from accelfleet.clouds.errors import CloudError
from accelfleet.clouds.kubernetes import Kubernetes
from accelfleet.config.data import Json, at, items_at
from accelfleet.deploy.clusters import reader_of
from accelfleet.deploy.engine.events import Event, OnEvent
from accelfleet.deploy.engine.state import State
from accelfleet.deploy.errors import DeployError
from accelfleet.deploy.nodes import AT_WORK
from accelfleet.kinds import teardown
from accelfleet.kinds.common import name_of

_CLAIM = "kubernetes:core/v1:PersistentVolumeClaim"
_NODE_POOL = "kubernetes:karpenter.sh/v1:NodePool"
_MOST_NAMED = 10


def require_none(state: State, going: Collection[str], clouds: Clouds, emit: OnEvent) -> None:
    """Stop before deleting the URNs in `going`, if the provider would wait and fail halfway.

    What cannot be read only gives a warning, or it could never be destroyed.
    """
    checks = {_CLAIM: _of_claim, _NODE_POOL: _of_node_pool}
    resources, found = {one.urn: one for one in state.resources}, list[str]()
    for record in _deleted_alone(state, going):
        own = resources[record["urn"]]
        provider = resources.get(record.get("provider", "").rpartition("::")[0])
        try:
            if own.type in checks and provider and (cluster := reader_of(provider)):
                found += checks[own.type](own.inputs["metadata"], cluster)
            found += teardown.obstacles(clouds, own, state.resources)
        except (CloudError, ValueError) as error:  # The latter: a kubeconfig that is not JSON.
            emit(Event("warning", f"{error} Something may still use {name_of(own.urn)}."))
    if found:
        last = "Nothing was deleted. See to those, and run the command again."
        raise DeployError("\n".join(["These are in the way:", *(f"  {n}" for n in found), last]))


def _deleted_alone(state: State, going: Collection[str]) -> Iterator[Json]:
    """What goes with its control plane or namespace is never waited for."""
    for record in state.records:
        spared = record.get("retainOnDelete") or record.get("external")
        if record["urn"] in going and record.get("deletedWith") not in going and not spared:
            yield record


def _named(pods: Iterable[str]) -> str:
    names = sorted(pods)
    more = f" and {len(names) - _MOST_NAMED} more" if names[_MOST_NAMED:] else ""
    return ", ".join(names[:_MOST_NAMED]) + more


def _of_claim(meta: Json, cluster: Kubernetes) -> Iterator[str]:
    name, namespace = meta["name"], meta["namespace"]
    pods = cluster.listed("v1", "pods", namespace=namespace)
    if users := _named(pod["metadata"]["name"] for pod in pods if _holds(pod, name)):
        yield (
            f"{namespace}/{name} on {cluster.name} is used by {users}. Kubernetes keeps a volume "
            "claim even for a pod that has ended, so delete those pods and their jobs."
        )


def _of_node_pool(meta: Json, cluster: Kubernetes) -> Iterator[str]:
    own = cluster.listed("v1", "nodes", labels={"karpenter.sh/nodepool": meta["name"]})
    nodes = {node["metadata"]["name"] for node in own}
    staying = (
        "{namespace}/{name}".format(**pod["metadata"])
        for pod in (cluster.listed("v1", "pods", fields=AT_WORK) if nodes else ())
        if at(pod, "spec.nodeName") in nodes
        and "karpenter.sh/do-not-disrupt" in (at(pod, "metadata.annotations") or {})
    )
    if pods := _named(staying):
        yield (
            f"Karpenter would wait without limit for {pods}, on the pool {meta['name']} of "
            f"{cluster.name}. Delete their jobs."
        )


def _holds(pod: Json, claim: str) -> bool:
    """Whether a pod holds a claim.

    A pod with no node holds nothing, and one that is being deleted will soon let go.
    """
    if not at(pod, "spec.nodeName") or at(pod, "metadata.deletionTimestamp"):
        return False
    volumes = items_at(pod, "spec.volumes")
    return any(at(volume, "persistentVolumeClaim.claimName") == claim for volume in volumes)
