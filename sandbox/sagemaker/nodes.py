"""HyperPod's calls about single nodes. One that fails for some of them is still HTTP 200."""

from collections.abc import Callable
from functools import partial

from accelfleet.sandbox import vms
from accelfleet.sandbox.faults import nodes as node_faults
from accelfleet.sandbox.provider.resource_types import dig
from accelfleet.sandbox.sagemaker import echo
from accelfleet.sandbox.sagemaker.clusters import find
from accelfleet.sandbox.sagemaker.model import ApiCall, conflict, invalid
from accelfleet.sandbox.store import FakeCloud, Json

_MOST_DELETED = 99
_CODES = {
    "unknown": ("NodeIdNotFound", "InstanceIdNotFound", "The node is not in this cluster."),
    "state": ("InvalidNodeStatus", "InvalidInstanceStatus", "The node's status does not allow it."),
    "in use": ("NodeIdInUse", "InstanceIdInUse", "The node is in use."),
}
"""Each cause, as a deletion and as the other calls name it."""


def _list(call: ApiCall) -> Json:
    """Answer ListClusterNodes. On EKS, a fault shows in the node's label alone."""
    item = find(call, call.body["ClusterName"])
    part = call.body.get("InstanceGroupNameContains", "")
    places = echo.unfilled(item) if call.body.get("IncludeNodeLogicalIds") else []
    nodes = [node for node in (*echo.nodes(item), *places) if part in node["InstanceGroupName"]]
    for node in nodes if not dig(item, "spec.Orchestrator.Eks") else ():
        if vms.ailment(call.cloud, node.get("InstanceId", "")):
            node["InstanceStatus"] = {"Status": "Failure", "Message": "A health check failed."}
    return call.page("ClusterNodeSummaries", nodes)


def _batch(verb: str, call: ApiCall) -> Json:
    cloud, item = call.cloud, find(call, call.body["ClusterName"])
    ids = call.body.get("NodeIds", [])
    if not ids:
        raise invalid("The sandbox acts only on nodes that have an instance. Give NodeIds.")
    if len(ids) > _MOST_DELETED:
        raise invalid(f"At most {_MOST_DELETED} nodes can be deleted at a time.")
    if item["status"] != "InService":
        raise conflict(
            f"The nodes of {item['name']} cannot be changed while it is {item['status']}."
        )
    own = {vm.id: vm for vm in vms.every(cloud) if vm.pool.cluster == item["name"]}
    done, failed = [], []
    for id_ in ids:
        if cause := _obstacle(cloud, item, own.get(id_), verb):
            deletion, other, message = _CODES[cause]
            code = {"Code": deletion} if verb == "Delete" else {"ErrorCode": other}
            failed.append({"NodeId": id_, "Message": message} | code)
            continue
        done.append(id_)
        node_faults.restart(cloud, own[id_])
        if verb != "Reboot":
            _end(cloud, item, own.pop(id_), shrinks=verb == "Delete")
    if verb == "Delete" and not done:
        raise invalid(" ".join(f"{one['NodeId']}: {one['Message']}" for one in failed))
    return {key: nodes for key, nodes in (("Successful", done), ("Failed", failed)) if nodes}


def _obstacle(cloud: FakeCloud, item: Json, vm: vms.FakeVm | None, verb: str) -> str | None:
    if vm is None:
        return "unknown"
    role = dig(echo.groups(item["spec"])[vm.pool.pool], "SlurmConfig.NodeType")
    if (role == "Controller" and verb != "Reboot") or cloud.strikes("refuse-node", vm.id):
        return "in use"
    return "state" if verb == "Delete" and vm.pool.pool in item["busy"] else None


def _end(cloud: FakeCloud, item: Json, vm: vms.FakeVm, shrinks: bool) -> None:
    """The other nodes keep their ids. Any node beyond them is a new one."""
    name = vm.pool.pool
    kept = [id_ for id_ in echo.instance_ids(item, name) if id_ != vm.id]
    item.setdefault("kept", {})[name] = {"ids": kept, "since": cloud.serial()}
    item.setdefault("launches", {})[name] = [[len(kept), cloud.serial()]]
    if shrinks:
        group = echo.groups(item["spec"])[name]
        group["InstanceCount"] -= 1
        item["counts"][name] -= 1
        if "MinInstanceCount" in group:
            group["MinInstanceCount"] = min(group["MinInstanceCount"], group["InstanceCount"])


OPERATIONS: dict[str, Callable[[ApiCall], Json]] = {
    "ListClusterNodes": _list,
    **{f"Batch{v}ClusterNodes": partial(_batch, v) for v in ("Delete", "Reboot", "Replace")},
}
