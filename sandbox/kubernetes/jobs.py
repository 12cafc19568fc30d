"""What becomes of a Job or a JobSet that is submitted. No container runs."""

from collections.abc import Iterable, Iterator

from accelfleet.config.data import items_at
from accelfleet.sandbox import vms
from accelfleet.sandbox.kubernetes import probe
from accelfleet.sandbox.provider.resource_types import dig
from accelfleet.sandbox.store import FakeCloud, Json


def ended(job: Json, nodes: Iterable[Json]) -> Json:
    """The job, complete at once if some node would take its pods. Otherwise it waits for ever."""
    pod = dig(_spec(job), "template.spec") or {}
    if any(_takes(node, pod) for node in nodes):
        done = "Completed" if job["kind"] == "JobSet" else "Complete"
        return job | {"status": {"conditions": [{"type": done, "status": "True"}]}}
    return job


def pods(
    cloud: FakeCloud, cluster: str, job: Json, nodes: Iterable[Json]
) -> Iterator[tuple[Json, str]]:
    """The pods of a job that runs burn-in's probe, each with its log. Other jobs leave none."""
    template = _spec(job).get("template", {})
    if (asked := probe.settings(template.get("spec", {}))) is None:
        return
    count = _spec(job).get("completions", 1)
    names = [node["metadata"]["name"] for node in nodes if _takes(node, template["spec"])][:count]
    placed = [vm for vm in vms.every(cloud) if vm.cluster == cluster and vm.name in names]
    owner = {"kind": job["kind"], **{key: job["metadata"][key] for key in ("name", "uid")}}
    for index in range(count):
        metadata = {
            "name": f"{job['metadata']['name']}-{index}",
            "namespace": job["metadata"]["namespace"],
            "labels": dig(template, "metadata.labels") or {},
            "ownerReferences": [owner],
        }
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata}
        if len(placed) < count:
            unplaced = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
            yield pod | {"spec": {}, "status": {"phase": "Pending", "conditions": [unplaced]}}, ""
        else:
            vm = placed[index]
            log = probe.log(cloud, asked, vm, [one for one in placed if one is not vm])
            yield pod | {"spec": {"nodeName": vm.name}, "status": {"phase": "Succeeded"}}, log


def _spec(job: Json) -> Json:
    """A Job's, or that of a JobSet's first."""
    parts = items_at(job, "spec.replicatedJobs")
    return dict(parts[0]["template"]["spec"] if parts else job.get("spec", {}))


def _takes(node: Json, pod: Json) -> bool:
    tolerated = {one.get("key") for one in pod.get("tolerations", [])}
    taints = [t["key"] for t in items_at(node, "spec.taints") if t["effect"] != "PreferNoSchedule"]
    required = "affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution"
    terms = items_at(pod, f"{required}.nodeSelectorTerms")
    named = [
        name for term in terms for one in term.get("matchFields", []) for name in one["values"]
    ]
    return (
        (not named or node["metadata"]["name"] in named)
        and pod.get("nodeSelector", {}).items() <= node["metadata"]["labels"].items()
        and (None in tolerated or tolerated.issuperset(taints))
    )
