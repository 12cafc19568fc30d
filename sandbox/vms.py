"""Every running VM of the fake cloud's clusters, in one form, and what ails it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from accelfleet.catalog import gce, tpu
from accelfleet.catalog.machine import HardwareError
from accelfleet.sandbox import machines
from accelfleet.sandbox.aws import eks_objects
from accelfleet.sandbox.gcp import gke_objects
from accelfleet.sandbox.pool_names import PoolName
from accelfleet.sandbox.provider.resource_types import dig
from accelfleet.sandbox.sagemaker import echo
from accelfleet.sandbox.store import FakeCloud, Json

AILMENTS = "node-faults"
"""By the VM's id: its `fault`, which is `unhealthy` or `not-ready`."""
HEALTH = "sagemaker.amazonaws.com/node-health-status"
_TYPE = "node.kubernetes.io/instance-type"


@dataclass(frozen=True)
class FakeVm:
    id: str
    """As its cloud names it."""
    pool: PoolName
    cluster: str | None
    """The name of its Kubernetes cluster. Slurm has none."""
    name: str
    """Of its Kubernetes node."""
    provider_id: str
    launched: float
    labels: Json
    taints: list[Json]
    version: str
    """Of its kubelet."""


def every(cloud: FakeCloud) -> Iterator[FakeVm]:
    yield from _eks(cloud)
    yield from _gke(cloud)
    yield from _hyperpod(cloud)


def ailment(cloud: FakeCloud, id_: str) -> str | None:
    fault: str | None = cloud.data.get(AILMENTS, {}).get(id_, {}).get("fault")
    return fault


def gke_name(group: str, id_: str) -> str:
    return f"{group.rpartition('/')[2].removesuffix('grp')}{id_[:8]}"


def _taints(given: list[Json] | None) -> list[Json]:
    """Taints as Kubernetes spells them. `NO_SCHEDULE` is `NoSchedule` in Kubernetes."""
    return [one | {"effect": one["effect"].title().replace("_", "")} for one in given or []]


def _eks(cloud: FakeCloud) -> Iterator[FakeVm]:
    for key, group in eks_objects.groups(cloud).items():
        cluster, _, name = key.partition(":")
        labels = group.get("labels", {}) | {
            "eks.amazonaws.com/nodegroup": name,
            _TYPE: eks_objects.machines_of(group)[0],
        }
        pool, taints = eks_objects.name_of(group), _taints(group.get("taints"))
        version = group.get("version") or eks_objects.version_of(cloud, cluster)
        for node in eks_objects.nodes(cloud, group):
            id_, host = f"i-{node.id}", f"ip-{node.id[:10]}.compute.internal"
            yield FakeVm(
                id_,
                pool,
                cluster,
                host,
                f"aws:///zone/{id_}",
                node.launched,
                labels,
                taints,
                f"{version}.0",
            )


def _added_by_gke(pool: Json) -> Json:
    """The labels that say what a node's accelerators are, and how it was bought."""
    config = pool["config"]
    added = {
        "spot": config.get("spot") and "true",
        "flex-start": config.get("flexStart") and "true",
        "queued": dig(pool, "queuedProvisioning.enabled") and "true",
    }
    with suppress(HardwareError):
        machine = gce.lookup(config.get("machineType", ""))
        if machine.accelerator and machine.accelerator.type == "tpu":
            chips = tpu.on_machine(machine.name, dig(pool, "placementPolicy.tpuTopology"))
            added["tpu-accelerator"] = machine.gke_accelerator
            added["tpu-topology"] = chips and chips.topology
        else:
            added["accelerator"] = machine.gke_accelerator
    for card in config.get("accelerators", ()):
        added["accelerator"] = card["acceleratorType"]
    labels = {f"cloud.google.com/gke-{key}": value for key, value in added.items() if value}
    if profile := dig(pool, "networkConfig.acceleratorNetworkProfile"):
        labels["gke.networks.io/accelerator-network-profile"] = profile
    return labels


def _gke(cloud: FakeCloud) -> Iterator[FakeVm]:
    for path, item in gke_objects.pools(cloud).items():
        config, pool, cluster = item["config"], gke_objects.name_of(item), path.split("/")[5]
        labels = config.get("labels", {}) | {
            "cloud.google.com/gke-nodepool": path.rpartition("/")[2],
            _TYPE: config.get("machineType", ""),
        }
        labels |= _added_by_gke(item)
        taints, version = _taints(config.get("taints")), item.get("version", gke_objects.VERSION)
        for group, sized in gke_objects.groups(cloud, item).items():
            _, project, _, zone, *_ = group.split("/")
            for node in machines.of(cloud, group, gke_objects.running(sized)):
                name = gke_name(group, node.id)
                provider = f"gce://{project}/{zone}/{name}"
                yield FakeVm(
                    name, pool, cluster, name, provider, node.launched, labels, taints, version
                )


def _hyperpod(cloud: FakeCloud) -> Iterator[FakeVm]:
    for item in cloud.objects("cluster").values():
        plane = dig(item, "spec.Orchestrator.Eks.ClusterArn")
        groups = echo.groups(item["spec"])
        version = eks_objects.version_of(cloud, plane.rpartition("/")[2]) if plane else ""
        for node in echo.nodes(item):
            id_, group = node.get("InstanceId"), node["InstanceGroupName"]
            if not id_ or node["InstanceStatus"]["Status"] == "Pending":
                continue
            config = groups.get(group, {}).get("KubernetesConfig", {})
            labels = config.get("Labels", {}) | {
                "sagemaker.amazonaws.com/instance-group-name": group,
                _TYPE: node["InstanceType"],
                HEALTH: "Unschedulable" if ailment(cloud, id_) == "unhealthy" else "Schedulable",
            }
            yield FakeVm(
                id_,
                PoolName(item["name"], group),
                plane and plane.rpartition("/")[2],
                f"hyperpod-{id_}",
                f"aws:///zone/sagemaker/cluster/hyperpod-{item['arn'][-12:]}-{id_}",
                node["LaunchTime"],
                labels,
                [{k.lower(): v for k, v in taint.items()} for taint in config.get("Taints", [])],
                f"{item.get('kubelets', {}).get(group, version)}.0",
            )
