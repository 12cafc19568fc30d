"""A node's health and jobs, from what its cloud and its Kubernetes cluster say of it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime

from accelfleet.config.cluster import HEALTH_LABEL
from accelfleet.config.data import Json, at, items_at
from accelfleet.config.outputs import Report
from accelfleet.kinds.live import RUNNING
from accelfleet.kinds.vm import Vm
from accelfleet.plan.drain import cordoned_by_us

UNKNOWN = "Unknown"
_MONITORED = ("AcceleratedHardware", "ContainerRuntime", "Kernel", "Networking", "Storage")
"""EKS's monitoring agent has a condition for each, such as `KernelReady`."""
_JOB_LABELS = (
    "jobset.sigs.k8s.io/jobset-name",
    "leaderworkerset.sigs.k8s.io/name",
    "ray.io/cluster",
)
_CONTROLLERS = (
    "amazon-cloudwatch",
    "aws-hyperpod",
    "cert-manager",
    "gke-managed-cim",
    "gke-managed-system",
    "gmp-system",
    "hyperpod-observability",
    "jobset-system",
    "kubeflow",
    "kueue-system",
    "mpi-operator",
)
"""Namespaces whose Deployments and StatefulSets are nobody's job, and start again elsewhere."""


class Node(Report):
    id: str | None
    """The cloud's. Null in the one row that stands for a pool that could not be listed."""
    pool: str
    """`cluster/pool`, or `tpu_requests/name`."""
    status: str
    """`Running` if it is healthy. Otherwise what is wrong, or `Unknown`."""
    healthy: bool | None = None
    """Null where it could not be read."""
    launched: datetime | None = None
    jobs: list[str] | None = None
    """As `namespace/name`. Null where that is not known, as on Slurm and in TPU requests."""
    name: str | None = None
    """In Kubernetes."""
    slice: str | None = None
    """The multi-host TPU slice that it is part of."""
    message: str | None = None
    version: str | None = None
    """Of its kubelet."""
    cordoned: bool = False
    """By a shrink or a replacement, which is under way or was killed."""


def cordon_note(node: Node) -> str:
    return (
        f"Node {node.id} of {node.pool} takes no new pod, because a shrink or a replacement "
        "cordoned it. If that run has ended, run it again, or keep the node with "
        f"`kubectl uncordon {node.name}`."
    )


@dataclass(frozen=True)
class Inside:
    """What one Kubernetes cluster says. A part that could not be read is None."""

    nodes: Mapping[str, Json] | None = None
    """By the cloud's id."""
    jobs: Mapping[str, list[str]] | None = None
    """By the node's name."""
    causes: list[str] = field(default_factory=list)


def by_cloud_id(nodes: Iterable[Json]) -> dict[str, Json]:
    found = {}
    for node in nodes:
        name = node["metadata"]["name"]
        provider = (at(node, "spec.providerID") or name).rpartition("/")[2]
        found[name.removeprefix("hyperpod-") if name.startswith("hyperpod-i-") else provider] = node
    return found


def jobs_by_node(pods: Iterable[Json]) -> dict[str, list[str]]:
    """The jobs on each node.

    `pods` have not ended. What runs on every node, or keeps the cluster going, is left out.
    """
    found: dict[str, set[str]] = defaultdict(set)
    for pod in pods:
        meta = pod["metadata"]
        owner = next(iter(items_at(meta, "ownerReferences")), {})
        namespace, kind, labels = meta.get("namespace"), owner.get("kind"), meta.get("labels") or {}
        serves = kind in ("ReplicaSet", "StatefulSet") and namespace in _CONTROLLERS
        if (node := at(pod, "spec.nodeName")) and not serves and kind not in ("DaemonSet", "Node"):
            whole = next((labels[key] for key in _JOB_LABELS if key in labels), None)
            found[node].add(f"{namespace}/{whole or owner.get('name') or meta['name']}")
    return {node: sorted(jobs) for node, jobs in found.items()}


def node_of(vm: Vm, inside: Inside | None, launched: str | None = None) -> Node:
    """Describe a node. `inside` is None for a node that no Kubernetes cluster has."""
    status, message, name, jobs = vm.status, vm.message, None, None
    joined = (inside.nodes or {}).get(vm.id) if inside else None
    if inside:
        if status == RUNNING:
            status, message = (UNKNOWN, None) if inside.nodes is None else _condition(joined)
        name = joined and joined["metadata"]["name"]
        if inside.nodes is not None and inside.jobs is not None:
            jobs = inside.jobs.get(name or "", [])
        message = " ".join(filter(None, [message, *inside.causes])) or None
    when = launched or vm.launched
    return Node(
        id=vm.id,
        pool=vm.holding.name,
        status=status,
        healthy=None if status == UNKNOWN else status == RUNNING,
        launched=datetime.fromisoformat(when).astimezone(UTC) if when else None,
        jobs=jobs,
        name=name,
        slice=vm.slice,
        message=message,
        version=(at(joined, "status.nodeInfo.kubeletVersion") or "").removeprefix("v") or None,
        cordoned=bool(joined and cordoned_by_us(joined)) and not vm.leaving,
    )


def _condition(node: Json | None) -> tuple[str, str | None]:
    if node is None:
        return "NotJoined", "The machine runs, but Kubernetes has no node for it."
    conditions = {one["type"]: one for one in items_at(node, "status.conditions")}
    if (ready := conditions.get("Ready", {})).get("status") != "True":
        return "NotReady", ready.get("message")
    health = (at(node, "metadata.labels") or {}).get(HEALTH_LABEL, "Schedulable")
    if health != "Schedulable":
        notes = at(node, "metadata.annotations") or {}
        return health, notes.get("sagemaker.amazonaws.com/fault-details")
    failing = {
        part: one
        for part in _MONITORED
        if (one := conditions.get(f"{part}Ready", {})).get("status") == "False"
    }
    # The agent could not read the GPUs. That can outlast a slow boot, and proves no fault.
    for part, one in sorted(failing.items(), key=lambda pair: pair[1].get("reason") == "DCGMError"):
        status = UNKNOWN if one.get("reason") == "DCGMError" else f"{part}NotReady"
        return status, ": ".join(filter(None, (one.get("reason"), one.get("message")))) or None
    return RUNNING, None
