"""The APIs of EKS and Auto Scaling, for what the stand-in or another tool made."""

import json
import uuid
from collections.abc import Collection, Iterable, Iterator
from datetime import UTC, datetime
from urllib.parse import parse_qsl, unquote, urlsplit

from accelfleet.sandbox import machines, vms
from accelfleet.sandbox.aws import eks_creates, schedules
from accelfleet.sandbox.aws import eks_objects as objects
from accelfleet.sandbox.aws.resources import CLUSTERS, NODE_GROUPS
from accelfleet.sandbox.aws.wire import members, query
from accelfleet.sandbox.calls import Refusal
from accelfleet.sandbox.provider.resource_types import dig
from accelfleet.sandbox.server import Reply, Request
from accelfleet.sandbox.store import FakeCloud, Json, Store

SERVICES = ("autoscaling", "eks")
ACCESS_ENTRIES = "eks-access-entries"
"""By `cluster:role`, those that somebody else has made."""
MACHINE_TAGS = "ec2-tags"
"""By the id of an instance or a volume: the `tags` that it was given after its launch."""
_A_PAGE = 100
_GROUP_TAG = "aws:autoscaling:groupName"
_PROCESSES = (
    "AddToLoadBalancer",
    "AlarmNotification",
    "AZRebalance",
    "HealthCheck",
    "InstanceRefresh",
    "Launch",
    "ReplaceUnhealthy",
    "ScheduledActions",
    "Terminate",
)


def handle(store: Store, request: Request) -> Reply:
    region, service = request.aws_scope or ("", "")
    with store.open() as cloud:
        if service == "eks":
            return Reply(200, json.dumps(_eks(cloud, region, request)))
        form = dict(parse_qsl(request.body.decode()))
        answers = {
            "CreateOrUpdateTags": lambda: _tag_group(cloud, form, False),
            "DeleteTags": lambda: _tag_group(cloud, form, True),
            "DescribeAutoScalingGroups": lambda: _scaling_groups(cloud, form),
            "DescribeScalingActivities": lambda: _activities(cloud, form),
            "ResumeProcesses": lambda: _suspend(cloud, form, False),
            "SetDesiredCapacity": lambda: _set_capacity(cloud, form),
            "SuspendProcesses": lambda: _suspend(cloud, form, True),
            "UpdateAutoScalingGroup": lambda: _set_sizes(cloud, form),
        }
        return query(service, form.get("Action", ""), answers)


def _eks(cloud: FakeCloud, region: str, request: Request) -> Json:
    path = unquote(urlsplit(request.path).path)
    words = [request.method, *path.strip("/").split("/")]
    elsewhere = {
        name
        for name, item in cloud.objects(CLUSTERS).items()
        if item.get("arn") and item["arn"].split(":")[3] != region
    }
    if words == ["GET", "clusters"]:
        return {"clusters": sorted(cloud.objects(CLUSTERS).keys() - elsewhere)}
    if elsewhere.intersection(words[2:3]):
        raise objects.missing(f"cluster found for name: {words[2]}")
    asked = dict(parse_qsl(urlsplit(request.path).query))
    match words:
        case ["POST", "clusters"]:
            return {
                "cluster": _public(eks_creates.cluster(cloud, region, json.loads(request.body)))
            }
        case ["POST", "clusters", name, "node-groups"]:
            made = eks_creates.group(cloud, region, name, json.loads(request.body))
            return {"nodegroup": _public(made)}
        case ["POST", "tags", *arn]:
            tagged = _tagged(cloud, "/".join(arn))
            tagged["tags"] = tagged.get("tags", {}) | json.loads(request.body)["tags"]
            return {}
        case ["GET", "cluster-versions"]:
            return {"clusterVersions": [{"clusterVersion": one} for one in objects.offered()]}
        case ["GET", "addons", "supported-versions"]:
            return _addon_versions(asked)
        case ["GET", "clusters", name, "access-entries", *role]:
            if found := cloud.objects(ACCESS_ENTRIES).get(f"{name}:{'/'.join(role)}"):
                return {"accessEntry": found}
            raise objects.missing(f"access entry found for principal: {'/'.join(role)}")
        case ["GET", "clusters", name]:
            return {"cluster": _public(objects.cluster(cloud, name, region))}
        case ["GET", "clusters", name, "addons"]:
            return {"addons": sorted(key.partition(":")[2] for key in objects.addons(cloud, name))}
        case ["GET", "clusters", name, "addons", addon]:
            if found := objects.addons(cloud, name).get(f"{name}:{addon}"):
                return {"addon": _public(found)}
            raise objects.missing(f"addon: {addon} found in cluster: {name}")
        case ["DELETE", "clusters", name, "addons", addon]:
            return {"addon": _public(objects.delete_addon(cloud, f"{name}:{addon}", at_once=False))}
        case ["GET", "clusters", name, "node-groups"]:
            keys = (key.partition(":") for key in objects.groups(cloud))
            return _page([group for cluster, _, group in keys if cluster == name], asked)
        case ["GET", "clusters", name, "node-groups", group]:
            if found := objects.groups(cloud).get(f"{name}:{group}"):
                return {"nodegroup": _public(found)}
            raise objects.missing(f"node group found for name: {group}")
        case ["DELETE", "clusters", name, "node-groups", group]:
            item = objects.stored_group(cloud, f"{name}:{group}")
            objects.delete_group(cloud, item, at_once=False)
            return {"nodegroup": _public(item)}
        case ["POST", "clusters", name, "node-groups", group, "update-config"]:
            item = objects.stored_group(cloud, f"{name}:{group}")
            _configure(cloud, item, json.loads(request.body))
            return _update(str(cloud.serial()))
        case ["GET", "clusters", _, "updates", id_]:
            return _update(id_)
    raise Refusal(400, "InvalidAction", f"The sandbox does not serve {request.method} {path}.")


def _page(names: list[str], asked: dict[str, str]) -> Json:
    start = int(asked.get("nextToken", 0))
    end = start + int(asked.get("maxResults", _A_PAGE))
    return {"nodegroups": names[start:end]} | ({"nextToken": str(end)} if names[end:] else {})


def _tagged(cloud: FakeCloud, arn: str) -> Json:
    """The stored cluster or node group of an ARN."""
    for item in (*cloud.objects(CLUSTERS).values(), *cloud.objects(NODE_GROUPS).values()):
        if arn in (item.get("arn"), item.get("nodegroupArn")):
            return item
    raise Refusal(404, "NotFoundException", f"No resource found for ARN: {arn}")


def _addon_versions(asked: dict[str, str]) -> Json:
    """The default, and that of the version before, which still works."""
    name, version = asked["addonName"], asked["kubernetesVersion"]
    versions = [
        {
            "addonVersion": objects.default_addon(name, one),
            "compatibilities": [{"clusterVersion": version, "defaultVersion": one == version}],
        }
        for one in (version, f"1.{int(version.split('.')[1]) - 1}")
    ]
    return {"addons": [{"addonName": name, "addonVersions": versions}]}


def _public(item: Json) -> Json:
    return {key: value for key, value in item.items() if key not in objects.PRIVATE}


def _update(id_: str) -> Json:
    return {"update": {"id": id_, "status": "Successful", "type": "ConfigUpdate", "errors": []}}


def _configure(cloud: FakeCloud, item: Json, call: Json) -> None:
    objects.check_updatable(item)
    if "scalingConfig" in call:
        objects.scale(cloud, item, call["scalingConfig"])
    item |= {key: call[key] for key in ("nodeRepairConfig", "updateConfig") if key in call}
    labels, taints = call.get("labels", {}), call.get("taints", {})
    merged = item.get("labels", {}) | labels.get("addOrUpdateLabels", {})
    item["labels"] = {k: v for k, v in merged.items() if k not in labels.get("removeLabels", [])}
    added = taints.get("addOrUpdateTaints", [])
    replaced = {(t["key"], t["effect"]) for t in added + taints.get("removeTaints", [])}
    kept = [t for t in item.get("taints", []) if (t["key"], t["effect"]) not in replaced]
    item["taints"] = kept + added


def _scaling_groups(cloud: FakeCloud, form: dict[str, str]) -> Json:
    wanted = members(form, "AutoScalingGroupNames.member")
    named = {objects.scaling_group(item): item for item in objects.groups(cloud).values()}
    chosen = (item for name, item in named.items() if name and (name in wanted or not wanted))
    return {"AutoScalingGroups": [_scaling_group(cloud, item) for item in chosen]}


def _scaling_group(cloud: FakeCloud, item: Json) -> Json:
    """Describe a node group's Auto Scaling group.

    Every instance is well, unless the store lists them or a fault says otherwise.
    """
    sizes, edited = item["scalingConfig"], objects.edited(cloud, item)
    machine = {"InstanceType": first} if (first := objects.machines_of(item)[0]) else {}
    nodes = objects.nodes(cloud, item)
    instances = [
        {"InstanceId": f"i-{node.id}", "LifecycleState": "InService", "HealthStatus": "Healthy"}
        | machine
        | (
            {"HealthStatus": "Unhealthy"}
            if vms.ailment(cloud, f"i-{node.id}") == "unhealthy"
            else {}
        )
        | given
        for node, given in zip(nodes, edited.get("Instances", [{}] * len(nodes)), strict=True)
    ]
    described = {
        "AutoScalingGroupName": objects.scaling_group(item),
        "MinSize": sizes["minSize"],
        "MaxSize": sizes["maxSize"],
        "DesiredCapacity": sizes["desiredSize"],
        "VPCZoneIdentifier": ",".join(item.get("subnets", [])),
        "Tags": _listed(item.get("groupTags", {})),
        "SuspendedProcesses": [{"ProcessName": name} for name in item.get("suspended", [])],
    }
    return described | edited | {"Instances": instances}


def _activities(cloud: FakeCloud, form: dict[str, str]) -> Json:
    """Answer DescribeScalingActivities, newest first. A group that is gone has none."""
    found = [
        {"AutoScalingGroupName": name, "Progress": 100, **activity}
        for item in objects.groups(cloud).values()
        if form.get("AutoScalingGroupName") in (None, name := objects.scaling_group(item))
        for done in item.get("activities", [])
        for activity in _scaling(item, done)
    ]
    start = int(form.get("NextToken", 0))
    end = start + int(form.get("MaxRecords", 100))
    return {"Activities": found[start:end]} | ({"NextToken": str(end)} if end < len(found) else {})


def _scaling(item: Json, done: Json) -> Iterator[Json]:
    """One failure for each zone that was tried, and one success for each instance."""
    time, grows = datetime.fromtimestamp(done["time"], UTC), done["to"] > done["from"]
    what, way = ("started", "increasing") if grows else ("taken out of service", "shrinking")
    common = {
        "Description": "Launching a new EC2 instance" if grows else "Terminating EC2 instance",
        "Cause": f"At {time:%Y-%m-%dT%H:%M:%SZ} an instance was {what} in response to a difference "
        f"between desired and actual capacity, {way} the capacity from {done['from']} to "
        f"{done['to']}.",
        "StartTime": time.isoformat(),
        "EndTime": time.isoformat(),
    }
    failures = [
        {
            "StatusCode": "Failed",
            "StatusMessage": done["failure"],
            "Description": f"{common['Description']}.  Status Reason: {done['failure']}",
            "Details": json.dumps({"Subnet ID": subnet}),
        }
        for subnet in (item.get("subnets", []) if "failure" in done else ())
    ]
    successes = [{"StatusCode": "Successful"}] * abs(done["got"] - done["from"])
    for n, outcome in enumerate([*failures, *successes]):
        id_ = uuid.uuid5(uuid.NAMESPACE_URL, repr((objects.scaling_group(item), done, n)))
        yield common | outcome | {"ActivityId": str(id_)}


def _instances(cloud: FakeCloud) -> Iterator[tuple[str, machines.FakeMachine]]:
    """Each with its Auto Scaling group."""
    for item in objects.groups(cloud).values():
        yield from ((objects.scaling_group(item), node) for node in objects.nodes(cloud, item))


def _require(wanted: Iterable[str], known: Collection[str]) -> None:
    if unknown := set(wanted).difference(known):
        message = f"The instance IDs '{', '.join(sorted(unknown))}' do not exist"
        raise Refusal(400, "InvalidInstanceID.NotFound", message)


def instances(store: Store, form: dict[str, str], filters: dict[str, list[str]]) -> Json:
    """EC2's DescribeInstances. Auto Scaling itself tells no launch time."""
    wanted, groups = members(form, "InstanceId"), filters.get(f"tag:{_GROUP_TAG}")
    with store.open() as cloud:
        tags = cloud.objects(MACHINE_TAGS)
        found = {
            f"i-{node.id}": {
                "InstanceId": f"i-{node.id}",
                "LaunchTime": datetime.fromtimestamp(node.launched, UTC).isoformat(),
                "State": {"Code": 16, "Name": "running"},
                "BlockDeviceMappings": [
                    {"Ebs": {"VolumeId": f"vol-{node.id}", "DeleteOnTermination": True}}
                ],
                "Tags": _listed(dig(tags, f"i-{node.id}.tags") or {})
                + _listed({_GROUP_TAG: group}),
            }
            for group, node in _instances(cloud)
            if groups is None or group in groups
        }
    _require(wanted, found)
    return {"Reservations": [{"Instances": [found[id_]]} for id_ in wanted or found]}


def instance_status(store: Store, form: dict[str, str]) -> Json:
    wanted = members(form, "InstanceId")
    with store.open() as cloud:
        ids = [f"i-{node.id}" for _, node in _instances(cloud)]
        ill = {id_ for id_ in ids if vms.ailment(cloud, id_) == "unhealthy"}
    _require(wanted, ids)
    statuses = [
        {
            "InstanceId": id_,
            "InstanceStatus": {"Status": "impaired" if id_ in ill else "ok"},
            "SystemStatus": {"Status": "ok"},
        }
        for id_ in wanted or ids
    ]
    return {"InstanceStatuses": statuses}


def _listed(tags: Json) -> list[Json]:
    return [{"Key": key, "Value": value} for key, value in tags.items()]


def _retag(item: Json, field: str, form: dict[str, str], remove: bool) -> None:
    keys = (name.removesuffix("Key") for name in form if name.endswith(".Key"))
    given = {form[f"{key}Key"]: form.get(f"{key}Value", "") for key in keys}
    tags = item.get(field, {}) | given
    item[field] = {key: value for key, value in tags.items() if not (remove and key in given)}


def tag_machines(store: Store, form: dict[str, str], remove: bool) -> Json:
    """EC2's CreateTags and DeleteTags, for instances and their volumes."""
    wanted = members(form, "ResourceId")
    with store.open() as cloud:
        known = [f"{kind}-{node.id}" for _, node in _instances(cloud) for kind in ("i", "vol")]
        _require(wanted, known)
        for id_ in wanted:
            _retag(cloud.objects(MACHINE_TAGS).setdefault(id_, {}), "tags", form, remove)
    return {}


def _tag_group(cloud: FakeCloud, form: dict[str, str], remove: bool) -> Json:
    item = _owner(cloud, {"AutoScalingGroupName": form.get("Tags.member.1.ResourceId", "")})
    _retag(item, "groupTags", form, remove)
    return {}


def _owner(cloud: FakeCloud, form: dict[str, str]) -> Json:
    name = form.get("AutoScalingGroupName", "")
    for key, item in objects.groups(cloud).items():
        if objects.scaling_group(item) == name:
            return objects.stored_group(cloud, key)
    raise Refusal(400, "ValidationError", f"AutoScalingGroup name not found - {name}")


def _suspend(cloud: FakeCloud, form: dict[str, str], suspend: bool) -> Json:
    item, named = _owner(cloud, form), set(members(form, "ScalingProcesses.member") or _PROCESSES)
    if unknown := named - set(_PROCESSES):
        raise Refusal(400, "ValidationError", f"{min(unknown)} is not a scaling process.")
    before = set(item.get("suspended", []))
    item["suspended"] = sorted(before | named if suspend else before - named)
    return {}


def _set_sizes(cloud: FakeCloud, form: dict[str, str]) -> Json:
    objects.scale(cloud, _owner(cloud, form), schedules.sizes_in(form))
    return {}


def _set_capacity(cloud: FakeCloud, form: dict[str, str]) -> Json:
    item, size = _owner(cloud, form), int(form["DesiredCapacity"])
    least, most = item["scalingConfig"]["minSize"], item["scalingConfig"]["maxSize"]
    if not least <= size <= most:
        side = f"above max value {most}" if size > most else f"below min value {least}"
        message = f"New SetDesiredCapacity value {size} is {side} for the AutoScalingGroup."
        raise Refusal(400, "ValidationError", message)
    objects.scale(cloud, item, {"desiredSize": size})
    return {}
