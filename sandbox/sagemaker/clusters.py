"""HyperPod clusters in the fake SageMaker: what it accepts, and what it answers."""

from collections.abc import Callable

from accelfleet.sandbox.calls import Refusal
from accelfleet.sandbox.sagemaker import echo
from accelfleet.sandbox.sagemaker.echo import GROUP_LISTS, groups
from accelfleet.sandbox.sagemaker.model import ApiCall, conflict, invalid, not_found
from accelfleet.sandbox.sagemaker.provisioning import (
    SCRIPT_FAILED,
    continuous,
    is_early,
    provision,
    targets,
)
from accelfleet.sandbox.store import GONE, Json

_GROUP_DEFAULTS = {"ThreadsPerCore": 1}
_IMAGE_DEFAULTS = {"ImageId": "default", "ImageReleaseVersion": "2.0.4"}
_IMMUTABLE = ("InstanceType", "ExecutionRole", "ThreadsPerCore", "OverrideVpcConfig")


def find(call: ApiCall, name: str) -> Json:
    for arn, item in call.objects("cluster").items():
        if name in (arn, item["name"]):
            for key, group in groups(item["spec"]).items():
                if key in item.get("early", ()) and not is_early(call.cloud, group):
                    item["early"].remove(key)
                    item["counts"][key] = group["InstanceCount"]
            return item
    raise not_found(f"Cluster {name}")


def _filled(spec: Json, old: dict[str, Json]) -> Json:
    """A spec with its gaps filled.

    Groups get what they leave out from their old selves, or from the service's defaults.
    """
    filled = dict(spec)
    for key in filter(spec.__contains__, GROUP_LISTS):
        defaults = _GROUP_DEFAULTS | (_IMAGE_DEFAULTS if key == "InstanceGroups" else {})
        filled[key] = [
            {k: old.get(g["InstanceGroupName"], defaults)[k] for k in defaults} | g
            for g in spec[key]
        ]
    return filled


def _check(call: ApiCall, name: str, spec: Json) -> None:
    every = [group for key in GROUP_LISTS for group in spec.get(key, [])]
    eks = "Eks" in spec.get("Orchestrator", {})
    roles = [group["SlurmConfig"]["NodeType"] for group in every if "SlurmConfig" in group]
    rules = {
        "A cluster needs at least one instance group.": not every,
        "Instance group names must be unique.": len(groups(spec)) < len(every),
        "VpcConfig is required with EKS.": eks and "VpcConfig" not in spec,
        "SlurmConfig is not supported with EKS.": eks and roles,
        "Exactly one instance group must be the Controller.": roles
        and roles.count("Controller") != 1,
        "Autoscaling needs EKS, Continuous provisioning, automatic recovery and a ClusterRole.": (
            spec.get("AutoScaling", {}).get("Mode") == "Enable"
            and not (
                eks
                and continuous(spec)
                and "ClusterRole" in spec
                and spec.get("NodeRecovery") != "None"
            )
        ),
    }
    for group in every:
        slurm, least = group.get("SlurmConfig", {}), group.get("MinInstanceCount")
        for rule, broken in {
            "needs one of InstanceType and InstanceRequirements": (
                ("InstanceType" in group) == ("InstanceRequirements" in group)
            ),
            "needs a LifeCycleConfig": eks
            and group in spec.get("InstanceGroups", [])
            and "LifeCycleConfig" not in group,
            "cannot have both OnCreate and OnInitComplete": (
                {"OnCreate", "OnInitComplete"} <= set(group.get("LifeCycleConfig", {}))
            ),
            "needs Continuous provisioning": not continuous(spec)
            and (least is not None or "InstanceRequirements" in group),
            "has MinInstanceCount above InstanceCount": (least or 0) > group["InstanceCount"],
            "cannot have a KubernetesConfig without EKS": "KubernetesConfig" in group and not eks,
            "cannot have partitions, since it is not Compute": slurm.get("PartitionNames")
            and slurm["NodeType"] != "Compute",
        }.items():
            rules[f"Instance group {group['InstanceGroupName']} {rule}."] = broken
    for message, broken in rules.items():
        if broken:
            raise invalid(message)
    if call.cloud.strikes("slow-role", name):
        raise invalid(f"SageMaker cannot assume the execution role {every[0]['ExecutionRole']}.")
    if call.cloud.strikes("over-quota", name):
        raise Refusal(
            400,
            "ResourceLimitExceeded",
            f"The account-level service limit '{echo.instance_type(every[0])} for cluster usage' "
            "is 0 Instances. Use AWS Service Quotas to request an increase.",
        )


def _create(call: ApiCall) -> Json:
    spec = _filled({key: value for key, value in call.body.items() if key != "Tags"}, {})
    name, eks = spec["ClusterName"], spec.get("Orchestrator", {}).get("Eks")
    for other in call.objects("cluster").values():
        if other["name"] == name:
            raise Refusal(400, "ResourceInUse", f"Cluster {name} already exists.")
        if eks and other["spec"].get("Orchestrator", {}).get("Eks") == eks:
            raise invalid(f"The EKS cluster is already associated with cluster {other['arn']}.")
    if continuous(spec) and "SlurmConfigStrategy" in spec.get("Orchestrator", {}).get("Slurm", {}):
        raise invalid("SlurmConfigStrategy is not supported with Continuous provisioning.")
    _check(call, name, spec)
    item = call.add("cluster", name, spec={}, counts={}, errors={})
    provision(call.cloud, item, spec, "Creating", "fail-create")
    return {"ClusterArn": item["arn"]}


def _settled(call: ApiCall) -> Json:
    item = find(call, call.body["ClusterName"])
    if item["status"] != "InService":
        raise conflict(f"Cluster {item['name']} cannot be updated while it is {item['status']}.")
    return item


def _update(call: ApiCall) -> Json:
    item = _settled(call)
    old, before = item["spec"], groups(item["spec"])
    body = _filled(call.body, before)
    removed = body.pop("InstanceGroupsToDelete", [])
    _check_edits(item, body, removed)
    spec = old | body | {"ClusterName": item["name"]}
    if "Slurm" in body.get("Orchestrator", {}):
        kept = old.get("Orchestrator", {}).get("Slurm", {}).items()
        strategy = {key: value for key, value in kept if key == "SlurmConfigStrategy"}
        spec["Orchestrator"] = {"Slurm": strategy | body["Orchestrator"]["Slurm"]}
    for key in GROUP_LISTS:
        merged = groups({key: old.get(key, [])}) | groups({key: body.get(key, [])})
        spec[key] = [group for name, group in merged.items() if name not in removed]
    _check(call, item["name"], spec)
    provision(call.cloud, item, spec, "Updating", "rollback-update")
    return {"ClusterArn": item["arn"]}


def _check_edits(item: Json, body: Json, removed: list[str]) -> None:
    old, before = item["spec"], groups(item["spec"])
    for name in removed:
        if name not in before or name in groups(body):
            raise invalid(f"Instance group {name} is unknown, or is both updated and deleted.")
    for name, group in groups(body).items():
        was = before.get(name, group)
        changed = [key for key in _IMMUTABLE if _unordered(was, key) != _unordered(group, key)]
        changed += [key for key in _IMAGE_DEFAULTS if was.get(key) != group.get(key)]
        if len({"Spot" in g.get("CapacityRequirements", {}) for g in (was, group)}) > 1:
            changed.append("CapacityRequirements")
        types = group.get("InstanceRequirements", {}).get("InstanceTypes")
        if types and item["counts"].get(name) and echo.instance_type(was) not in types:
            changed.append("InstanceRequirements")
        if changed:
            raise invalid(f"Updating fields {', '.join(changed)} on an InstanceGroup not supported")
    orchestrator = body.get("Orchestrator", {})
    if orchestrator.get("Eks") not in (None, old.get("Orchestrator", {}).get("Eks")):
        raise invalid("The EKS cluster of a HyperPod cluster cannot be changed.")
    if "SlurmConfigStrategy" in orchestrator.get("Slurm", {}) and continuous(old):
        raise invalid("SlurmConfigStrategy cannot be updated on a Continuous cluster.")
    if "ClusterRole" in body and old.get("AutoScaling", {}).get("Mode") == "Enable":
        raise invalid("ClusterRole cannot be updated while autoscaling is enabled.")


def _unordered(group: Json, key: str) -> object:
    value = group.get(key)
    return {k: sorted(ids) for k, ids in value.items()} if isinstance(value, dict) else value


def _update_software(call: ApiCall) -> Json:
    item = _settled(call)
    named = groups(call.body) or {name: {} for name in groups(item["spec"])}
    for name in named.keys() & item["busy"].keys():
        raise conflict(f"Instance group {name} is {item['busy'][name]}.")
    item["patches"] = item.get("patches", {}) | dict.fromkeys(named, call.cloud.serial())
    for name in named:  # The kubelets come up to the control plane's version.
        item.get("kubelets", {}).pop(name, None)
    image = {key: call.body[key] for key in ("ImageId",) if key in call.body}
    patched = [
        group | image | named[name] if (name := group["InstanceGroupName"]) in named else group
        for group in item["spec"]["InstanceGroups"]
    ]
    start = {"status": "SystemUpdating", "spec": item["spec"] | {"InstanceGroups": patched}}
    short = {name: item["counts"].get(name, 0) for name in item["errors"]}
    done = {"status": "InService", "counts": targets(item["spec"]) | short, "busy": {}}
    if call.cloud.strikes("rollback-update", item["name"]):
        done |= {"spec": item["spec"], "message": SCRIPT_FAILED}
    call.cloud.schedule(item, start, done)
    return {"ClusterArn": item["arn"]}


def _delete(call: ApiCall) -> Json:
    item = find(call, call.body["ClusterName"])
    if item["status"] not in ("InService", "Failed"):
        raise conflict(f"Cluster {item['name']} cannot be deleted while it is {item['status']}.")
    blocked = any(item["counts"].values()) and call.cloud.strikes("blocked-delete", item["name"])
    call.cloud.schedule(item, {"status": "Deleting", "blocked": blocked}, *[GONE] * (not blocked))
    return {"ClusterArn": item["arn"]}


def _list(call: ApiCall) -> Json:
    fields = ("ClusterArn", "ClusterName", "ClusterStatus", "CreationTime")
    summaries = [
        {key: value for key, value in echo.cluster(item).items() if key in fields}
        for item in call.objects("cluster").values()
        if call.body.get("NameContains", "") in item["name"]
    ]
    return call.page("ClusterSummaries", summaries)


def _events(call: ApiCall) -> list[Json]:
    item = find(call, call.body["ClusterName"])
    if not continuous(item["spec"]):
        raise invalid("Cluster events need Continuous provisioning.")
    return echo.events(item)


def _list_events(call: ApiCall) -> Json:
    summaries = [
        {key: value for key, value in event.items() if key != "EventDetails"}
        for event in _events(call)
        if call.body.get("InstanceGroupName") in (None, event["InstanceGroupName"])
        and event["EventTime"] >= call.body.get("EventTimeAfter", 0)
    ]
    newest_first = call.body.get("SortOrder") != "Ascending"
    summaries.sort(key=lambda event: event["EventTime"], reverse=newest_first)
    return call.page("Events", summaries)


def _describe_event(call: ApiCall) -> Json:
    for event in _events(call):
        if event["EventId"] == call.body["EventId"]:
            return {"EventDetails": event}
    raise not_found(f"Event {call.body['EventId']}")


def _list_operations(call: ApiCall) -> Json:
    found = echo.operations(find(call, call.body["ClusterName"]))
    summaries = [{k: v for k, v in one.items() if k != "ScalingDetails"} for one in found]
    return call.page("ClusterOperationSummaries", summaries)


def _describe_operation(call: ApiCall) -> Json:
    for one in echo.operations(find(call, call.body["ClusterName"])):
        if one["OperationId"] == call.body["OperationId"]:
            return one
    raise not_found(f"Operation {call.body['OperationId']}")


def _describe_plan(call: ApiCall) -> Json:
    """Answer DescribeTrainingPlan.

    Plans are unreadable unless the store holds some: the real account may well have them.
    """
    plans, given = call.objects("training-plans"), call.body["TrainingPlanName"]
    for arn, plan in plans.items():
        if given in (arn, name := arn.rpartition("/")[2]):
            return {"TrainingPlanArn": arn, "TrainingPlanName": name, **plan}
    # One that a fault put there says nothing of the account's others.
    if plans.keys() - call.cloud.data.get("injected-plans", []):
        raise not_found(f"Training plan {given}")
    raise Refusal(400, "AccessDeniedException", "The sandbox cannot see your training plans.")


OPERATIONS: dict[str, Callable[[ApiCall], Json]] = {
    "CreateCluster": _create,
    "DescribeCluster": lambda call: echo.cluster(find(call, call.body["ClusterName"])),
    "UpdateCluster": _update,
    "UpdateClusterSoftware": _update_software,
    "DeleteCluster": _delete,
    "ListClusters": _list,
    "ListClusterEvents": _list_events,
    "DescribeClusterEvent": _describe_event,
    "ListClusterOperations": _list_operations,
    "DescribeClusterOperation": _describe_operation,
    "DescribeTrainingPlan": _describe_plan,
}
