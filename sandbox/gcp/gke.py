"""The APIs of GKE and of its managed instance groups."""

import json
import re
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qsl, unquote, urlsplit

from accelfleet.sandbox import machines, vms
from accelfleet.sandbox.calls import Refusal
from accelfleet.sandbox.gcp import gke_creates
from accelfleet.sandbox.gcp import gke_objects as objects
from accelfleet.sandbox.gcp import wire as gcp_wire
from accelfleet.sandbox.gcp.gke_objects import COMPUTE
from accelfleet.sandbox.gcp.gke_objects import KIND as KIND
from accelfleet.sandbox.kubernetes import volumes
from accelfleet.sandbox.provider.gke_provider import DELETED
from accelfleet.sandbox.provider.resource_types import dig
from accelfleet.sandbox.server import Reply, Request
from accelfleet.sandbox.store import FakeCloud, Json, Store

_OPERATIONS = "gke-operations"
_AS_CONFIG = (
    "diskSizeGb",
    "diskType",
    "gvnic",
    "imageType",
    "kubeletConfig",
    "linuxNodeConfig",
    "machineType",
    "workloadMetadataConfig",
)
_WRAPPED = {"labels": "labels", "resourceLabels": "labels", "tags": "tags", "taints": "taints"}
"""The parts of `config` that nodePools.update takes inside an object, with their key there."""
_AS_GIVEN = ("maintenancePolicy", "upgradeSettings")
_ADDRESS = ("name", "projectId", "zone", "clusterId", "nodePoolId", "etag")


def handle(store: Store, request: Request) -> Reply:
    url = urlsplit(request.path)
    words = unquote(url.path).removeprefix("/compute").split("/")[2:]
    try:
        with store.open() as cloud:
            if url.path.startswith("/compute/"):
                answer = _compute(cloud, request.method, words, dict(parse_qsl(url.query)))
            else:
                answer = _container(cloud, request.method, words, json.loads(request.body or "{}"))
        return Reply(200, json.dumps(answer))
    except Refusal as refusal:
        return gcp_wire.refused(refusal)


def _public(item: Json) -> Json:
    return {key: value for key, value in item.items() if key not in objects.PRIVATE}


def _container(cloud: FakeCloud, method: str, words: list[str], body: Json) -> Json:
    path, _, verb = (
        "/".join(words).rpartition(":") if ":" in words[-1] else ("/".join(words), "", "")
    )
    parent = "/".join(words[:6])
    if parent in cloud.objects(DELETED):
        raise objects.missing(parent)
    match method, path.split("/")[4:], verb:
        case "GET", ["operations", _], "" if path in cloud.objects(_OPERATIONS):
            return _public(cloud.objects(_OPERATIONS)[path])
        case "GET", ["operations"], "":
            return _operations(cloud, "/".join(words[:4]))
        case "GET", ["serverConfig"], "":
            defaults = objects.CHANNELS.items()
            return {"channels": [{"channel": n, "defaultVersion": v} for n, v in defaults]}
        case "GET", ["clusters"], "":
            return _clusters(cloud, words[1], words[3])
        case "POST", ["clusters"], "":
            made = gke_creates.cluster(cloud, "/".join(words[:4]), body)
            return _operation(cloud, made, "CREATE_CLUSTER")
        case "POST", ["clusters", _, "nodePools"], "":
            return _operation(cloud, gke_creates.node_pool(cloud, parent, body), "CREATE_NODE_POOL")
        case "GET", ["clusters", _], "fetchClusterUpgradeInfo":
            return _support(cloud, objects.cluster(cloud, path)["currentMasterVersion"])
        case "GET", ["clusters", _, "nodePools", _], "fetchNodePoolUpgradeInfo":
            if pool := objects.pools(cloud, path).get(path):
                return _support(cloud, pool.get("version", objects.VERSION))
        case "GET", ["clusters", _], "":
            return _public(objects.cluster(cloud, path)) | _listed(cloud, path)
        case "GET", ["clusters", _, "nodePools"], "":
            return _listed(cloud, parent)
        case "GET", ["clusters", _, "nodePools", _], "" if path in cloud.objects(KIND):
            return _public(objects.pools(cloud, path)[path])
        case "DELETE", ["clusters", _, "nodePools", _], "":
            objects.delete_pool(cloud, path, at_once=False)
            return _operation(cloud, path, "DELETE_NODE_POOL")
        case "PUT", ["clusters", _, "nodePools", _], "":
            objects.check_exclusion(cloud, path, body)
            _update(cloud, _at_rest(cloud, path), body)
            return _operation(cloud, path, "UPGRADE_NODES")
        case "POST", ["clusters", _, "nodePools", _], "setSize":
            objects.set_size(cloud, _at_rest(cloud, path), int(body.get("nodeCount", 0)))
            return _operation(cloud, path, "SET_NODE_POOL_SIZE")
        case "POST", ["clusters", _, "nodePools", _], "setAutoscaling":
            objects.autoscale(cloud, _at_rest(cloud, path), body.get("autoscaling", {}))
            return _operation(cloud, path, "UPDATE_CLUSTER")
    raise objects.missing(path)


def _clusters(cloud: FakeCloud, project: str, location: str) -> Json:
    """List a location's clusters. The location `-` is all of them."""
    pattern = f"projects/{re.escape(project)}/locations/({re.escape(location)}"
    pattern += "|[^/]+" * (location == "-") + ")/clusters/[^/]+"
    # A cluster that a fleet brings is known only by its pools.
    known = {"/".join(key.split("/")[:6]) for key in cloud.objects(KIND)} - {
        *cloud.objects(DELETED)
    }
    paths = [path for path in sorted(known) if re.fullmatch(pattern, path)]
    found = [_public(objects.cluster(cloud, path)) | _listed(cloud, path) for path in paths]
    return {"clusters": found} if found else {}


def _support(cloud: FakeCloud, version: str) -> Json:
    """When support for a version ends.

    Made-up dates, four months apart, by which the default version always has ten months left.
    """
    newer = int(version.split(".")[1]) - int(objects.VERSION.split(".")[1])
    end = datetime.fromtimestamp(cloud.now, UTC).date() + timedelta(300 + 120 * newer)
    return {
        "endOfStandardSupportTimestamp": end.isoformat(),
        "endOfExtendedSupportTimestamp": (end + timedelta(300)).isoformat(),
    }


def _listed(cloud: FakeCloud, cluster: str) -> Json:
    pools = [_public(pool) for pool in objects.pools(cloud, f"{cluster}/").values()]
    return {"nodePools": pools} if pools else {}


def _at_rest(cloud: FakeCloud, path: str) -> Json:
    pool = objects.stored_pool(cloud, path)
    if pool["status"] in ("PROVISIONING", "STOPPING"):
        message = f"Cluster is running incompatible operation on node pool {pool['name']}."
        raise Refusal(400, "FAILED_PRECONDITION", message)
    return pool


def _update(cloud: FakeCloud, pool: Json, body: Json) -> None:
    served = {*_AS_CONFIG, *_WRAPPED, *_AS_GIVEN, *_ADDRESS, "nodeVersion"}
    if unknown := body.keys() - served:
        message = f"The sandbox does not serve nodePools.update with {min(unknown)}."
        raise Refusal(400, "INVALID_ARGUMENT", message)
    changes = {key: body[key] for key in _AS_CONFIG if key in body}
    changes |= {key: body[key].get(inner) for key, inner in _WRAPPED.items() if key in body}
    objects.configure(cloud, pool, changes)
    pool |= {key: body[key] for key in _AS_GIVEN if key in body}
    if body.get("nodeVersion") not in (None, "", pool.get("version")):
        pool["version"] = body["nodeVersion"]
        objects.renew(cloud, pool)


def _operation(cloud: FakeCloud, target: str, kind: str) -> Json:
    name, location = f"operation-{cloud.serial()}", "/".join(target.split("/")[:4])
    path = f"{location}/operations/{name}"
    operation = cloud.objects(_OPERATIONS)[path] = {
        "name": name,
        "operationType": kind,
        "selfLink": f"https://container.googleapis.com/v1/{path}",
        "targetLink": f"https://container.googleapis.com/v1/{target}",
    }
    cloud.schedule(operation, {"status": "RUNNING"}, {"status": "DONE"})
    return _public(operation)


def _operations(cloud: FakeCloud, location: str) -> Json:
    """A location's operations: the create of each pool that it has, and those that a call began."""
    found = []
    for path, pool in objects.pools(cloud, f"{location}/").items():
        if creation := pool.get(objects.CREATION):
            error = {"code": 13, "message": pool.get("statusMessage", "")}
            operation = {
                "name": f"operation-{int(creation['time'] * 1000)}-{pool['name']}",
                "operationType": "CREATE_NODE_POOL",
                "status": "RUNNING" if pool["status"] == "PROVISIONING" else "DONE",
                "startTime": _time(creation["time"]),
                "targetLink": f"https://container.googleapis.com/v1/{path}",
            }
            found.append(operation | ({"error": error} if creation["failed"] else {}))
    begun = cloud.objects(_OPERATIONS).items()
    found += [_public(one) for path, one in begun if path.startswith(f"{location}/")]
    return {"operations": found} if found else {}


def _time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def _compute(cloud: FakeCloud, method: str, words: list[str], query: dict[str, str]) -> Json:
    path, items = "/".join(words[:6]), cloud.objects(KIND)
    if (method, words[2:]) == ("GET", ["aggregated", "disks"]):
        return volumes.disks(cloud, words[1], query.get("filter", ""))
    match method, words[4:]:
        case "GET", ["instanceGroupManagers"]:
            own = [_group(key, item) for key, item in items.items() if key.startswith(f"{path}/")]
            return gcp_wire.page("items", own, query)
        case "GET", ["instanceGroupManagers", _] if path in items:
            return _group(path, items[path])
        case "POST", ["instanceGroupManagers", _, "listManagedInstances"] if path in items:
            return gcp_wire.page("managedInstances", _managed_instances(cloud, path), query)
        case "GET", ["instances", name]:
            return _instance(cloud, path, name)
    raise objects.missing("/".join(words))


def _group(path: str, item: Json) -> Json:
    actions = objects.actions(item)
    status: Json = {"isStable": actions["none"] == item["targetSize"]}
    if dig(item, f"{objects.EXHAUSTED}.bulk") and not status["isStable"]:
        check = {"error": _exhausted(item), "timestamp": _time(item[objects.EXHAUSTED]["time"])}
        status["bulkInstanceOperation"] = {"inProgress": True, "lastProgressCheck": check}
    return _public(item) | {
        "name": path.rpartition("/")[2],
        "selfLink": COMPUTE + path,
        "currentActions": actions,
        "status": status,
    }


def _exhausted(group: Json) -> Json:
    message = objects.exhausted(group[objects.EXHAUSTED]["zone"])
    return {"errors": [{"code": "ZONE_RESOURCE_POOL_EXHAUSTED", "message": message}]}


def _instance_path(group: str, id_: str) -> str:
    return f"{group.partition('/instanceGroupManagers/')[0]}/instances/{vms.gke_name(group, id_)}"


def _managed_instances(cloud: FakeCloud, path: str) -> list[Json]:
    group = cloud.objects(KIND)[path]
    pool = next(
        p for p in objects.pools(cloud).values() if COMPUTE + path in p["instanceGroupUrls"]
    )
    up = {"instanceStatus": "RUNNING", "currentAction": "NONE"}
    nodes = machines.of(cloud, path, objects.running(group))
    states = {node.id: up | {"id": str(int(node.id[:15], 16))} for node in nodes}
    for id_, state in states.items():
        if vms.ailment(cloud, vms.gke_name(path, id_)) == "unhealthy":
            state["instanceStatus"] = "REPAIRING"
    waiting: Json = {"currentAction": "CREATING"}
    if "GCE_STOCKOUT" in (dig(pool, "conditions.code") or []):
        error = {
            "code": "ZONE_RESOURCE_POOL_EXHAUSTED",
            "message": pool["conditions"][0]["message"],
        }
        waiting["lastAttempt"] = {"errors": {"errors": [error]}}
    elif objects.EXHAUSTED in group and not objects.is_bulk(pool):
        waiting["lastAttempt"] = {"errors": _exhausted(group)}
    listed = states | {f"w{n:03}": waiting for n in range(group["targetSize"] - len(nodes))}
    paths = {_instance_path(path, id_): state for id_, state in listed.items()}
    return [{"name": p.rpartition("/")[2], "instance": COMPUTE + p} | s for p, s in paths.items()]


def _instance(cloud: FakeCloud, path: str, name: str) -> Json:
    for pool in objects.pools(cloud).values():
        for group, item in objects.groups(cloud, pool).items():
            for node in machines.of(cloud, group, objects.running(item)):
                if _instance_path(group, node.id) == path:
                    private = dig(pool, "networkConfig.enablePrivateNodes")
                    address = {} if private else {"accessConfigs": [{"natIP": "192.0.2.1"}]}
                    return {
                        "name": name,
                        "id": str(int(node.id[:15], 16)),
                        "status": "RUNNING",
                        "creationTimestamp": _time(node.launched),
                        "networkInterfaces": [{"name": "nic0"} | address],
                    }
    raise objects.missing(path)
