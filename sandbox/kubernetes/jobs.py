"""What becomes of a Job that is submitted. No container runs."""

from collections.abc import Iterable

from accelfleet.config.data import items_at
from accelfleet.sandbox.provider.resource_types import dig
from accelfleet.sandbox.store import Json


def ended(job: Json, nodes: Iterable[Json]) -> Json:
    """The job, complete at once if some node would take its pods. Otherwise it waits for ever."""
    pod = dig(job, "spec.template.spec") or {}
    if any(_takes(node, pod) for node in nodes):
        return job | {"status": {"conditions": [{"type": "Complete", "status": "True"}]}}
    return job


def _takes(node: Json, pod: Json) -> bool:
    tolerated = {one.get("key") for one in pod.get("tolerations", [])}
    return pod.get("nodeSelector", {}).items() <= node["metadata"]["labels"].items() and all(
        taint["key"] in tolerated for taint in items_at(node, "spec.taints")
    )
