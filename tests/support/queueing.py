"""A fleet's queues, nodes and jobs on the real Kueue. With no kubelet, no container starts."""

import time

from accelfleet.config.teams import hosts_per_slice
from support.kube import eventually
from support.sharing import job, objects_of, team_queues

KUEUE = "kueue.x-k8s.io/v1beta2"
ADMISSION = "admissionregistration.k8s.io/v1"
PROVISIONING = ("autoscaling.x-k8s.io/v1", "ProvisioningRequest")

_OF_A_JOB = [
    ("jobset.x-k8s.io/v1alpha2", "JobSet"),
    ("batch/v1", "Job"),
    ("v1", "Pod"),
    ("v1", "Service"),
    ("resource.k8s.io/v1", "ResourceClaimTemplate"),
]
# Each before those that it names.
_OF_A_FLEET = ["ClusterQueue", "Cohort", "AdmissionCheck", "ResourceFlavor", "Topology"]


def next_second():
    """Kueue's times are whole seconds, so it cannot order what happens within one."""
    time.sleep(1.01 - time.time() % 1)


class Queue:
    """Leaving the `with` block removes all that was made, except the namespaces."""

    def __init__(self, kube):
        self.kube = kube
        self.namespaces = set()
        self._objects = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.end_jobs()
        for namespace in self.namespaces:
            self.kube.clear(KUEUE, "LocalQueue", namespace)
        for kind in _OF_A_FLEET:
            self.kube.clear(KUEUE, kind)
            eventually(lambda kind=kind: not self.kube.items(KUEUE, kind))
        for kind in ("ValidatingAdmissionPolicyBinding", "ValidatingAdmissionPolicy"):
            self.kube.clear(ADMISSION, kind)

    def end_jobs(self):
        def ended(namespace):
            for kind in _OF_A_JOB:
                if self.kube.items(*kind, namespace):
                    self.kube.clear(*kind, namespace)
            return not any(
                self.kube.items(*kind, namespace) for kind in [(KUEUE, "Workload"), ("v1", "Pod")]
            )

        def counted():
            """The next test must not read what these jobs left in a queue's status."""
            found = [each.get("status", {}) for each in self.kube.items(KUEUE, "ClusterQueue")]
            return any(
                one.get("reservingWorkloads") or one.get("pendingWorkloads") for one in found
            )

        eventually(lambda: all(map(ended, self.namespaces)) and not counted())
        self.kube.clear("v1", "Node")
        self.kube.clear("resource.k8s.io/v1", "ResourceSlice")

    def deploy(self, fleet, cluster="c", objects=None):
        """As an `up` does: create or update each object, and then delete those that are left."""
        self.fleet, self.cluster = fleet, cluster
        objects = objects or objects_of(team_queues(fleet, cluster))
        for item in objects:
            self.kube.apply(item)
        paths = [f"{self.kube.path_of(item)}/{item['metadata']['name']}" for item in objects]
        for path in reversed([path for path in self._objects if path not in paths]):
            assert self.kube.request("DELETE", path).ok
            eventually(lambda path=path: self.kube.request("GET", path).status_code == 404)
        self._objects = paths
        kind, pools = fleet.clusters[cluster].kind, fleet.pools()[cluster]
        self.teams = fleet.sharing(cluster).team_outputs(kind, pools)
        self.namespaces |= {team.namespace for team in self.teams.values()}
        eventually(lambda: all(map(_active, self.kube.items(KUEUE, "ClusterQueue"))))

    def send(self, name, team, pool, edit=lambda manifest: None, **options):
        """Create a printed job as one of the team."""
        items = job(self.fleet, f"{self.cluster}/{pool}", team=team, name=name, **options)
        edit(items[0])
        for item in items:
            self.kube.create(item, groups=f"accelfleet:team:{team}")

    def submit(self, name, team, *arguments, **options):
        """Send a job, and give Kueue's first verdict."""
        self.send(name, team, *arguments, **options)
        return eventually(lambda: self.state(team, name))

    def workload(self, team, name):
        for each in self.kube.items(KUEUE, "Workload", self.teams[team].namespace):
            if each["metadata"]["ownerReferences"][0]["name"] == name:
                return each
        return {}

    def conditions(self, team, name):
        found = self.workload(team, name).get("status", {}).get("conditions", [])
        return {each["type"]: each for each in found}

    def admission(self, team, name):
        """What stays the same while a job is not disturbed. Kueue keeps adding to the rest."""
        found = self.workload(team, name)
        conditions = {each["type"]: each for each in found["status"]["conditions"]}
        since = conditions["Admitted"]["status"], conditions["Admitted"]["lastTransitionTime"]
        return (
            found["metadata"]["uid"],
            found["status"]["admission"],
            since,
            "Evicted" in conditions,
        )

    def state(self, team, name):
        found = self.conditions(team, name)
        for kind in ("Preempted", "Admitted", "QuotaReserved"):
            if found.get(kind, {}).get("status") == "True":
                return kind
        message = found.get("QuotaReserved", {}).get("message", "")
        return "Waiting" if "couldn't assign" in message and "Pending the" not in message else None

    def flavors(self, team, name):
        assignments = self.workload(team, name)["status"]["admission"]["podSetAssignments"]
        return {flavor for each in assignments for flavor in each["flavors"].values()}

    def placed(self, team, name, count=1, instead_of=None):
        """The job's pods, once kube-scheduler has found a node for so many.

        `instead_of` is a team whose pods have to stop first.
        """

        def bound():
            if instead_of:
                self._stop_pods(instead_of)
            pods = self.kube.items("v1", "Pod", self.teams[team].namespace)
            own = [
                pod
                for pod in pods
                if pod["metadata"]["name"].startswith(f"{name}-")
                and pod["spec"].get("nodeName")
                and pod["status"]["phase"] == "Pending"
                and "deletionTimestamp" not in pod["metadata"]
            ]
            return len(own) == count and own

        return eventually(bound)

    def _stop_pods(self, team):
        """End the team's pods as kubelets would, which is only once they are being deleted.

        A pod that goes sooner is made again by its Job, and the new one keeps the node.
        """
        pods = self.kube.path("v1", "Pod", self.teams[team].namespace)
        for pod in self.kube.items("v1", "Pod", self.teams[team].namespace):
            if "deletionTimestamp" in pod["metadata"]:
                path = f"{pods}/{pod['metadata']['name']}"
                self.kube.request("DELETE", path, {"gracePeriodSeconds": 0})

    def provision(self, request):
        """Answer as GKE does once it has the nodes."""
        done = {"type": "Provisioned", "status": "True", "reason": "Done", "message": ""}
        status = {"conditions": [done], "provisioningClassDetails": {"ResizeRequestName": "ours"}}
        path = f"{self.kube.path_of(request)}/{request['metadata']['name']}"
        self.kube.patch(path, {"status": status})

    def add_nodes(self, pool, count):
        """Nodes with the labels and taints that the cloud gives them, and room for one full pod."""
        cluster = self.fleet.clusters[self.cluster]
        described = self.fleet.pools()[self.cluster][pool]
        size = described.slots.classes[-1].resources.requests | {"pods": "110"}
        labels, taints = (_on_gke if cluster.kind == "gke" else _on_aws)(cluster, pool)
        ready = [{"type": "Ready", "status": "True"}]
        for index in range(count):
            name = f"{pool}-{index}"
            own = {"kubernetes.io/hostname": name}
            if cluster.kind == "gke":
                part = index // hosts_per_slice(described) if described.names[1:] else 0
                own["cloud.google.com/gke-nodepool"] = described.names[part]
                self._add_nics(name, _RDMA_NICS.get(described.machine, 0))
                self._add_nics(name, 2 * cluster.pools[pool].extra_networks, "netdev")
            self.kube.create(
                {
                    "apiVersion": "v1",
                    "kind": "Node",
                    "metadata": {"name": name, "labels": labels | own},
                    "spec": {"taints": taints},
                    "status": {"capacity": size, "allocatable": size, "conditions": ready},
                }
            )

    def _add_nics(self, node, count, sort="mrdma"):
        if not count:
            return
        group = {"apiVersion": "resource.k8s.io/v1"}
        nics = {"kind": "DeviceClass", "metadata": {"name": f"{sort}.google.com"}, "spec": {}}
        self.kube.apply(group | nics)
        spec = {
            "driver": "dra.net",
            "nodeName": node,
            "pool": {"name": node, "generation": 1, "resourceSliceCount": 1},
            "devices": [{"name": f"nic-{index}"} for index in range(count)],
        }
        self.kube.create(
            group | {"kind": "ResourceSlice", "metadata": {"name": node}, "spec": spec}
        )


def _active(queue):
    return any(
        each["status"] == "True" and each["observedGeneration"] == queue["metadata"]["generation"]
        for each in queue.get("status", {}).get("conditions", [])
        if each["type"] == "Active"
    )


# From Google's page on accelerator-optimized machines.
_RDMA_NICS = {"a3-ultragpu-8g": 8, "a4-highgpu-8g": 8, "a4x-highgpu-4g": 4}


def _on_gke(cluster, name):
    """What the node pool asks for, and what GKE's guides say that it adds."""
    pool = cluster.pools[name]
    machine, chips, mode = pool.gce_machine(), pool.tpu_slice(), pool.capacity.mode
    added = {
        "cloud.google.com/gke-accelerator": not chips and machine.gke_accelerator,
        "cloud.google.com/gke-tpu-accelerator": chips and machine.gke_accelerator,
        "cloud.google.com/gke-tpu-topology": chips and chips.topology,
        "cloud.google.com/gke-spot": mode == "spot" and "true",
        "cloud.google.com/gke-flex-start": pool.flex_start and "true",
        "cloud.google.com/gke-queued": mode == "queued" and "true",
        "autoscaling.gke.io/provisioning-request": mode == "queued" and "ours",
        "gke.networks.io/accelerator-network-profile": pool.has_fabric() and "auto",
    }
    labels = pool.labels | {"accelfleet.io/pool": name} | {k: v for k, v in added.items() if v}
    taints = [taint.model_dump() for taint in pool.node_taints()]
    for key, value, present in [
        ("cloud.google.com/gke-queued", "true", mode == "queued"),
        ("kubernetes.io/arch", "arm64", machine.architecture == "arm64"),
    ]:
        taints += [{"key": key, "value": value, "effect": "NoSchedule"}] * present
    return labels, taints


def _on_aws(cluster, name):
    pool = cluster.pools[name]
    labels = pool.node_labels(name, pool.hardware)
    labels["node.kubernetes.io/instance-type"] = pool.machine
    if cluster.kind == "hyperpod":
        labels["sagemaker.amazonaws.com/node-health-status"] = "Schedulable"
    return labels, [taint.model_dump() for taint in pool.node_taints(pool.hardware)]
