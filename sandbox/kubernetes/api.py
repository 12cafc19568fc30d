"""Each cluster's Kubernetes API: lists, cordons, evictions, jobs and logs. No controller runs.

Nodes mirror the record of VMs, and objects what is deployed. The rest is served as it was `put`.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import UTC, datetime
from urllib.parse import parse_qsl, unquote, urlsplit

from accelfleet.sandbox import vms
from accelfleet.sandbox.calls import Refusal
from accelfleet.sandbox.kubernetes import applied, jobs, karpenter, queues
from accelfleet.sandbox.kubernetes.volumes import KIND
from accelfleet.sandbox.provider.resource_types import dig
from accelfleet.sandbox.server import Reply, Request
from accelfleet.sandbox.store import FakeCloud, Json, Store, answers_to

PREFIX = "/kubernetes/"
CLOSED = "kubernetes-closed"
"""By a cluster's name: the `status` with which its API answers, for one `plural` or for all."""
CORDONS = "kubernetes-cordons"
"""By cluster and node: what has been patched into the node."""
_WRITE = re.compile(
    r"/kubernetes/(?P<cluster>[^/]+)/api/v1/"
    r"(?:nodes/(?P<node>[^/]+)|namespaces/(?P<namespace>[^/]+)/pods/(?P<pod>[^/]+)/eviction)"
)
_PATH = re.compile(
    r"/kubernetes/(?P<cluster>[^/]+)/(?:api/v1|apis/(?P<group>[^/]+)/[^/]+)"
    r"(?:/namespaces/(?P<namespace>[^/]+))?/(?P<plural>[^/]+)(?:/(?P<name>[^/]+))?"
)
_LOG = re.compile(r"/kubernetes/([^/]+)/api/v1/namespaces/([^/]+)/pods/([^/]+)/log")
_MADE = ("jobs", "jobsets", "priorityclasses", "resourceclaimtemplates", "services")
"""What a client can create and delete."""


def put(cloud: FakeCloud, cluster: str, item: Json) -> None:
    """Store an object.

    `cluster` is the cloud's name for it. `item` has an `apiVersion`, `kind` and `metadata`.
    """
    cloud.objects(KIND)[_key(cluster, item)] = {"object": item}


def remove(cloud: FakeCloud, cluster: str, item: Json) -> None:
    cloud.objects(KIND).pop(_key(cluster, item), None)


def _key(cluster: str, item: Json) -> str:
    return f"{cluster}/{applied.path_of(item)}"


def stored(cloud: FakeCloud, cluster: str, group: str, plural: str) -> list[Json]:
    prefix = f"{cluster}/{group}/{plural}/"
    return [one["object"] for key, one in cloud.objects(KIND).items() if key.startswith(prefix)]


def nodes(cloud: FakeCloud, cluster: str) -> Iterator[Json]:
    for vm in vms.every(cloud):
        if vm.cluster == cluster:
            ready = {"type": "Ready", "status": "True", "reason": "KubeletReady"}
            if vms.ailment(cloud, vm.id) == "not-ready":
                ready |= {"status": "Unknown", "reason": "NodeStatusUnknown"}
                ready["message"] = "Kubelet stopped posting node status."
            made = datetime.fromtimestamp(vm.launched, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
            boots = cloud.data.get("boots", {}).get(vm.id, {}).get("count", 0)
            boot = {"bootID": f"{vm.id}-{vm.launched}-{boots}", "kubeletVersion": f"v{vm.version}"}
            node = {
                "metadata": {"name": vm.name, "labels": vm.labels, "creationTimestamp": made},
                "spec": {"providerID": vm.provider_id, "taints": vm.taints},
                "status": {"conditions": [ready], "nodeInfo": boot},
            }
            yield _merged(node, cloud.data.get(CORDONS, {}).get(f"{cluster}/{vm.name}", {}))


def _merged(item: Json, patch: Json) -> Json:
    """Patch an object as a JSON merge patch does, in which null removes a key."""
    result = dict(item)
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        else:
            result[key] = _merged(result.get(key, {}), value) if isinstance(value, dict) else value
    return result


def _patch_node(cloud: FakeCloud, cluster: str, name: str, patch: Json) -> Json:
    _require_open(cloud, cluster, "nodes", "patch")
    if not any((vm.cluster, vm.name) == (cluster, name) for vm in vms.every(cloud)):
        raise Refusal(404, "NotFound", f'nodes "{name}" not found')
    patched, key = cloud.objects(CORDONS), f"{cluster}/{name}"
    patched[key] = _merged(patched.get(key, {}), patch)
    return next(node for node in nodes(cloud, cluster) if node["metadata"]["name"] == name)


def _evict(cloud: FakeCloud, cluster: str, namespace: str, name: str, dry_run: bool) -> Json:
    """The pod ends at once, unless a budget that selects it by labels allows no disruption."""
    _require_open(cloud, cluster, "pods", "evict")

    def here(group: str, plural: str) -> list[Json]:
        found = stored(cloud, cluster, group, plural)
        return [one for one in found if one["metadata"].get("namespace") == namespace]

    pod = next((one for one in here("", "pods") if one["metadata"]["name"] == name), None)
    if pod is None:
        raise Refusal(404, "NotFound", f'pods "{name}" not found')
    for budget in here("policy", "poddisruptionbudgets"):
        wanted = dig(budget, "spec.selector.matchLabels") or {}
        selects = wanted.items() <= pod["metadata"].get("labels", {}).items()
        if selects and not dig(budget, "status.disruptionsAllowed"):
            cause = "Cannot evict pod as it would violate the pod's disruption budget."
            raise Refusal(429, "TooManyRequests", cause)
    if not dry_run:
        remove(cloud, cluster, pod)
    return {"kind": "Status", "apiVersion": "v1", "status": "Success", "code": 201}


def _write(store: Store, request: Request, path: re.Match[str], dry_run: bool) -> Reply:
    with store.open() as cloud:
        if request.method == "PATCH" and path["node"]:
            node = _patch_node(cloud, path["cluster"], path["node"], json.loads(request.body))
            return Reply(200, json.dumps(node))
        if request.method == "POST" and path["pod"]:
            done = _evict(cloud, path["cluster"], path["namespace"], path["pod"], dry_run)
            return Reply(201, json.dumps(done))
    raise Refusal(405, "MethodNotAllowed", "the sandbox does not serve this method here")


def _create(cloud: FakeCloud, path: re.Match[str], item: Json, dry_run: bool) -> Json:
    cluster = path["cluster"]
    _require_open(cloud, cluster, path["plural"], "create")
    if _key(cluster, item) in cloud.objects(KIND):
        cause = f'{path["plural"]} "{item["metadata"]["name"]}" already exists'
        raise Refusal(409, "AlreadyExists", cause)
    if dry_run:
        return item
    item["metadata"]["uid"] = f"uid-{cloud.serial()}"
    if item["kind"] in ("Job", "JobSet"):
        own = list(nodes(cloud, cluster))
        item = jobs.ended(item, own)
        for pod, log in jobs.pods(cloud, cluster, item, own):
            cloud.objects(KIND)[_key(cluster, pod)] = {"object": pod, "log": log}
    put(cloud, cluster, item)
    return item


def _delete(cloud: FakeCloud, path: re.Match[str], query: Mapping[str, str]) -> Json:
    """What an object owns goes with it. Unless told otherwise, a Job leaves that behind."""
    _require_open(cloud, path["cluster"], path["plural"], "delete")
    every = cloud.objects(KIND)
    parts = (path[part] or "" for part in ("cluster", "group", "plural", "namespace", "name"))
    if (gone := every.pop("/".join(parts), None)) is None:
        raise Refusal(404, "NotFound", f'{path["plural"]} "{path["name"]}" not found')
    usual = "Orphan" if path["plural"] == "jobs" else "Background"
    if query.get("propagationPolicy", usual) != "Orphan":
        uid = dig(gone, "object.metadata.uid")
        for key, one in list(every.items()):
            owners = dig(one, "object.metadata.ownerReferences") or []
            if uid and any(owner.get("uid") == uid for owner in owners):
                del every[key]
    return {"kind": "Status", "apiVersion": "v1", "status": "Success"}


def _log(cloud: FakeCloud, cluster: str, namespace: str, name: str) -> str:
    _require_open(cloud, cluster, "pods", "get")
    if (pod := cloud.objects(KIND).get(f"{cluster}//pods/{namespace}/{name}")) is None:
        raise Refusal(404, "NotFound", f'pods "{name}" not found')
    return str(pod.get("log", ""))


DERIVED: dict[tuple[str, str], Callable[[FakeCloud, str], Iterable[Json]]] = {
    ("", "nodes"): nodes,
    **karpenter.DERIVED,
    **queues.DERIVED,
}
"""By API group and plural: the objects that follow from the rest of the cloud."""


def handle(store: Store, request: Request) -> Reply:
    url = urlsplit(request.path)
    query = dict(parse_qsl(url.query))
    try:
        if written := _WRITE.fullmatch(unquote(url.path)):
            return _write(store, request, written, "dryRun" in query)
        if request.method == "PATCH" and (named := karpenter.PATH.fullmatch(url.path)):
            with store.open() as cloud:
                _require_open(cloud, named[1], "nodepools", "patch")
                patched = karpenter.patch(cloud, named[1], named[2], request.body)
            return Reply(200, json.dumps(patched))
        path = _PATH.fullmatch(unquote(url.path))
        if path and request.method in ("POST", "DELETE") and path["plural"] in _MADE:
            with store.open() as cloud:
                if request.method == "DELETE":
                    return Reply(200, json.dumps(_delete(cloud, path, query)))
                made = _create(cloud, path, json.loads(request.body), "dryRun" in query)
            return Reply(201, json.dumps(made))
        if request.method == "GET" and (logged := _LOG.fullmatch(url.path)):
            with store.open() as cloud:
                return Reply(200, _log(cloud, *logged.groups()))
        if request.method != "GET" or not path:
            raise Refusal(404, "NotFound", "the sandbox does not serve this request")
        with store.open() as cloud:
            items = _listed(cloud, path["cluster"], path["group"] or "", path["plural"])
        if path["name"]:
            wanted = path["namespace"] or "", path["name"]
            if (item := next((one for one in items if _place(one) == wanted), None)) is None:
                raise Refusal(404, "NotFound", f'{path["plural"]} "{path["name"]}" not found')
            return Reply(200, json.dumps(item))
    except Refusal as refusal:
        status = {"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": refusal.status}
        failure = status | {"reason": refusal.code, "message": str(refusal)}
        return Reply(refusal.status, json.dumps(failure))
    chosen = [
        item
        for item in items
        if path["namespace"] in (None, item["metadata"].get("namespace"))
        and _selected(item, query.get("labelSelector", ""), query.get("fieldSelector", ""))
    ]
    start = int(query.get("continue") or 0)
    end = start + int(query.get("limit") or len(chosen))
    more = {"continue": str(end)} if end < len(chosen) else {}
    page = {"metadata": {"resourceVersion": "1"} | more, "items": chosen[start:end]}
    return Reply(200, json.dumps(page))


def _require_open(cloud: FakeCloud, cluster: str, plural: str, verb: str) -> None:
    for name, closed in cloud.objects(CLOSED).items():
        if answers_to(cluster, name) and closed.get("plural", plural) == plural:
            if closed["status"] == 403:
                cause = f'{plural} is forbidden: User "sandbox" cannot {verb} resource "{plural}"'
                raise Refusal(403, "Forbidden", cause)
            raise Refusal(503, "ServiceUnavailable", "the server is currently unable to answer")


def _listed(cloud: FakeCloud, cluster: str, group: str, plural: str) -> list[Json]:
    _require_open(cloud, cluster, plural, "list")
    derived = DERIVED.get((group, plural), lambda *_: ())
    own = {_place(one): one for one in derived(cloud, cluster)}
    own |= {_place(one): one for one in applied.listed(cloud, cluster, group, plural)}
    return [*own.values(), *stored(cloud, cluster, group, plural)]


def _place(item: Json) -> tuple[str, str]:
    return item["metadata"].get("namespace", ""), item["metadata"]["name"]


def _selected(item: Json, labels: str, fields: str) -> bool:
    """Whether selectors of the forms `key`, `key=value` and `key!=value` match."""

    def holds(term: str, value_of: Callable[[str], object]) -> bool:
        key, *test = re.split("(!=|==|=)", term, maxsplit=1)
        if not test:
            return value_of(key) is not None
        return ((value_of(key) or "") == test[1]) != (test[0] == "!=")

    own = item["metadata"].get("labels", {})
    return all(holds(term, own.get) for term in labels.split(",") if term) and all(
        holds(term, lambda path: dig(item, path)) for term in fields.split(",") if term
    )
