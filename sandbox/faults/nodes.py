"""What can befall one node, and a cluster's Kubernetes API."""

from accelfleet.catalog.machine import nearest
from accelfleet.sandbox import vms
from accelfleet.sandbox.kubernetes import api as kubernetes
from accelfleet.sandbox.kubernetes import applied, controllers, probe, volumes
from accelfleet.sandbox.store import FakeCloud, Json, answers_to

FAULTS = {
    "unhealthy": "A node fails its cloud's health check. Name its id, or CLUSTER/POOL.",
    "not-ready": "A node runs, but is not Ready in Kubernetes.",
    "busy": "A job's pod starts on a node, and runs until `clear`.",
    "slow-gpu": "A node's made-up figures for `burn-in` are low, until it is replaced or rebooted.",
    "slow-network": "The same, for its link to other nodes.",
    "volume": "A pod's disk is claimed in CLUSTER/NAMESPACE, on EKS or GKE.",
    "refuse-node": "The cloud refuses the next call to replace, reboot or remove a node.",
    "unreachable": "A cluster's Kubernetes API stops answering, until `clear`.",
    "forbidden": "A cluster's Kubernetes API forbids every list, or that of CLUSTER/pods.",
    "kueue": "Someone else installs Kueue and JobSet in a cluster, with a queue of their own.",
}
_CLOSES = {"unreachable": 503, "forbidden": 403}


def inject(cloud: FakeCloud, fault: str, name: str, part: str) -> str:
    every = list(vms.every(cloud))
    if fault in (*_CLOSES, "kueue"):
        homes = {vm.cluster for vm in every if vm.cluster and answers_to(vm.pool.cluster, name)}
        if not homes:
            known = nearest(name, (vm.pool.cluster for vm in every if vm.cluster))
            raise ValueError(f"The sandbox has no Kubernetes cluster {name!r} with nodes. {known}")
        if fault == "kueue":
            return _install_kueue(cloud, homes, name)
        for home in homes:
            closed = {"status": _CLOSES[fault], "given": name}
            cloud.objects(kubernetes.CLOSED)[home] = closed | ({"plural": part} if part else {})
        return f"{name} is now {fault}{f' for {part}' if part else ''}."
    if fault == "volume":
        return _claim(cloud, every, name, part or "default")
    meant = _meant(every, name, part)
    vm = next((vm for vm in meant if not _has(cloud, vm, fault)), meant[0] if meant else None)
    if vm is None:
        given, known = f"{name}/{part}".rstrip("/"), nearest(name, (vm.id for vm in every))
        raise ValueError(f"The sandbox has no node {given!r}. {known}")
    if fault == "refuse-node":
        cloud.arm(fault, vm.id)
        return f"Armed {fault} for {vm.id}. {FAULTS[fault]}"
    if vm.cluster is None and fault != "unhealthy":
        raise ValueError(f"{vm.id} is a Slurm node, which has no Kubernetes. Use `unhealthy`.")
    if fault == "busy":
        kubernetes.put(cloud, str(vm.cluster), _pod(vm))
    elif fault.startswith("slow-"):
        cloud.objects(probe.SLOWNESS).setdefault(vm.id, {})[fault] = True
        return f"Node {vm.id} now has a {fault.replace('-', ' ')} in burn-in's made-up figures."
    else:
        cloud.objects(vms.AILMENTS)[vm.id] = {"fault": fault}
    return f"Node {vm.id} is now {fault}."


def _install_kueue(cloud: FakeCloud, homes: set[str], name: str) -> str:
    for home in homes:
        running = applied.listed(cloud, home, "apps", "deployments")
        if any(one["metadata"]["namespace"] == "kueue-system" for one in running):
            raise ValueError(f"{name} has Kueue already.")
        for item in controllers.someone_elses():
            applied.place(cloud, home, item)
    return f"{name} now has someone else's Kueue and JobSet, and the ClusterQueue cluster-queue."


def _claim(cloud: FakeCloud, every: list[vms.FakeVm], name: str, namespace: str) -> str:
    vm = next((vm for vm in every if vm.cluster and answers_to(vm.pool.cluster, name)), None)
    if vm is None:
        raise ValueError(f"The sandbox has no Kubernetes cluster {name!r} with nodes.")
    id_ = f"vol-{cloud.serial():017x}"
    source = {"driver": volumes.EBS, "volumeHandle": id_}
    if vm.provider_id.startswith("gce://"):
        project, zone = vm.provider_id.split("/")[2:4]
        path = f"projects/{project}/zones/{zone}/disks/{id_}"
        source = {"driver": volumes.DISK, "volumeHandle": path}
    spec = {
        "capacity": {"storage": "100Gi"},
        "claimRef": {"namespace": namespace, "name": "data"},
        "persistentVolumeReclaimPolicy": "Delete",
        "csi": source,
    }
    volume = {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": id_}}
    kubernetes.put(cloud, str(vm.cluster), volume | {"spec": spec})
    return f"{namespace}/data in {name} has claimed {id_}."


def _meant(every: list[vms.FakeVm], name: str, part: str) -> list[vms.FakeVm]:
    return [vm for vm in every if vm.id == name or vm.pool.meant_by(name, part)]


def _has(cloud: FakeCloud, vm: vms.FakeVm, fault: str) -> bool:
    if fault == "busy":
        return _pod(vm) in kubernetes.stored(cloud, str(vm.cluster), "", "pods")
    if fault.startswith("slow-"):
        return vm.id in cloud.objects(probe.SLOWNESS)
    return fault != "refuse-node" and vms.ailment(cloud, vm.id) is not None


def _pod(vm: vms.FakeVm) -> Json:
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": f"job-{vm.id[-6:]}", "namespace": "default"},
        "spec": {"nodeName": vm.name},
        "status": {"phase": "Running"},
    }


def clear(cloud: FakeCloud, name: str, part: str) -> None:
    closed = cloud.objects(kubernetes.CLOSED)
    for home in [home for home, one in closed.items() if name in (home, one.get("given"))]:
        del closed[home]
    for vm in _meant(list(vms.every(cloud)), name, part):
        restart(cloud, vm)
        while cloud.strikes("refuse-node", vm.id):
            pass


def restart(cloud: FakeCloud, vm: vms.FakeVm) -> None:
    """A node that is rebooted or made again comes back well, and without its job."""
    cloud.objects(vms.AILMENTS).pop(vm.id, None)
    cloud.objects(probe.SLOWNESS).pop(vm.id, None)
    if vm.cluster:
        kubernetes.remove(cloud, vm.cluster, _pod(vm))
