"""How SageMaker describes a cluster: under other names, with defaults, and in its own order."""

import hashlib
import uuid

from accelfleet.sandbox.store import Json

GROUP_LISTS = ("InstanceGroups", "RestrictedInstanceGroups")
_ONLY_IN_REQUESTS = ("InstanceCount", "MinInstanceCount", "ImageId", "ImageReleaseVersion")


def groups(spec: Json) -> dict[str, Json]:
    return {g["InstanceGroupName"]: g for key in GROUP_LISTS for g in spec.get(key, [])}


def instance_type(group: Json) -> str:
    return str(group.get("InstanceType") or group["InstanceRequirements"]["InstanceTypes"][0])


def _both(values: Json) -> Json:
    return {when + key: value for key, value in values.items() for when in ("Current", "Desired")}


def _vpc(config: Json) -> Json:
    return {key: sorted(values, reverse=True) for key, values in config.items()}


def cluster(item: Json) -> Json:
    spec = item["spec"]
    described = {
        "NodeRecovery": "Automatic",
        **spec,
        "ClusterArn": item["arn"],
        "ClusterStatus": item["status"],
        "CreationTime": item["created"],
    }
    for key in GROUP_LISTS:
        described[key] = [_group(item, group, key) for group in reversed(spec.get(key, []))]
    if item.get("message"):
        described["FailureMessage"] = item["message"]
    if "VpcConfig" in spec:
        described["VpcConfig"] = _vpc(spec["VpcConfig"])
    if "Eks" not in (orchestrator := spec.get("Orchestrator", {})):
        slurm = {"SlurmConfigStrategy": "Merge", **orchestrator.get("Slurm", {})}
        described["Orchestrator"] = {"Slurm": slurm}
    if "AutoScaling" in spec:
        status = "Creating" if item["status"] == "Creating" else "InService"
        described["AutoScaling"] = {**spec["AutoScaling"], "Status": status}
    if spec.get("TieredStorageConfig", {}).get("Mode") == "Enable":
        default = {"InstanceMemoryAllocationPercentage": 20}
        described["TieredStorageConfig"] = default | spec["TieredStorageConfig"]
    if shared := spec.get("RestrictedInstanceGroupsConfig"):
        both = _both(shared["SharedEnvironmentConfig"])
        described["RestrictedInstanceGroupsConfig"] = {"SharedEnvironmentConfig": both}
    return described


def _group(item: Json, group: Json, key: str) -> Json:
    name = group["InstanceGroupName"]
    count = item["counts"].get(name, 0)
    described = {field: value for field, value in group.items() if field not in _ONLY_IN_REQUESTS}
    described |= {
        "TargetCount": group["InstanceCount"],
        "CurrentCount": count,
        "Status": item["busy"].get(name, "InService"),
    }
    if key == "InstanceGroups":
        described |= _both({field: group[field] for field in ("ImageId", "ImageReleaseVersion")})
    if "MinInstanceCount" in group:
        described["MinCount"] = group["MinInstanceCount"]
    if "InstanceRequirements" in group:
        described["InstanceRequirements"] = _both(group["InstanceRequirements"])
        details = {"InstanceType": instance_type(group), "CurrentCount": count}
        described["InstanceTypeDetails"] = [details]
    if "KubernetesConfig" in group:
        config = group["KubernetesConfig"]
        whole = {"Labels": config.get("Labels", {}), "Taints": config.get("Taints", [])[::-1]}
        described["KubernetesConfig"] = _both(whole)
    if "InstanceStorageConfigs" in group:
        described["InstanceStorageConfigs"] = [
            {
                kind: {"RootVolume": False, **config} if kind == "EbsVolumeConfig" else config
                for kind, config in storage.items()
            }
            for storage in reversed(group["InstanceStorageConfigs"])
        ]
    if "OverrideVpcConfig" in group:
        described["OverrideVpcConfig"] = _vpc(group["OverrideVpcConfig"])
    if "TrainingPlanArn" in group:
        described["TrainingPlanStatus"] = "Scheduled" if name in item.get("early", ()) else "Active"
    if "AutoPatchConfig" in group:
        patching = dict(group["AutoPatchConfig"])
        schedule = patching.pop("PatchSchedule", {"NextPatchDate": item["created"] + 86400})
        described["AutoPatchConfig"] = patching | _both({"PatchSchedule": schedule})
    if "EnvironmentConfig" in group:
        output = {"S3OutputPath": f"s3://sagemaker-restricted/{name}"}
        described["EnvironmentConfig"] = group["EnvironmentConfig"] | output
    return described


def nodes(item: Json) -> list[Json]:
    status = {"Status": "ShuttingDown" if item["status"] == "Deleting" else "Running"}
    if item["status"] == "Deleting" and item.get("blocked"):
        status["Message"] = (
            "The execution role does not have permission to perform ec2:DeleteNetworkInterface."
        )
    return [
        {
            "InstanceGroupName": name,
            "InstanceId": _instance_id(item, name, n),
            "InstanceType": instance_type(group),
            "LaunchTime": item["created"],
            "InstanceStatus": status,
        }
        for name, group in groups(item["spec"]).items()
        for n in range(item["counts"].get(name, 0))
    ]


def instance_ids(item: Json, group: str) -> list[str]:
    return [_instance_id(item, group, n) for n in range(item["counts"].get(group, 0))]


def _instance_id(item: Json, group: str, index: int) -> str:
    """A node's instance id.

    Each launch gives the index of its first node, and a number of its own.
    """
    launches = item.get("launches", {}).get(group, [])
    launch = max((number for first, number in launches if first <= index), default=None)
    # Once a chosen node has gone, the ids of the others are listed.
    kept = item.get("kept", {}).get(group)
    if kept and index < len(kept["ids"]) and (launch or 0) < kept["since"]:
        return str(kept["ids"][index])
    seed = f"{item['arn']}{group}{index}" + (f"/{launch}" if launch else "")
    return "i-" + hashlib.sha256(seed.encode()).hexdigest()[:17]


def identities(item: Json) -> dict[str, list[str]]:
    """For each group, a name for each running node that changes when the node is made again.

    A software update keeps the instance's id, and replaces its root volume.
    """
    patches = item.get("patches", {})
    return {
        name: [f"{id_}.{patches.get(name, 0)}" for id_ in instance_ids(item, name)]
        for name in groups(item["spec"])
    }


def events(item: Json) -> list[Json]:
    """For each group that gets no nodes: the failure, and the start of the next try.

    Any other `events` in the store are served as they are.
    """
    operation = _uuid(item["arn"], item.get("operation"))

    def event(group: str, level: str, second: int, description: str) -> Json:
        return {
            "EventId": _uuid(operation, group, level),
            "OperationId": operation,
            "ClusterArn": item["arn"],
            "ClusterName": item["name"],
            "InstanceGroupName": group,
            "ResourceType": "Instance",
            "EventTime": (item.get("operated") or item["created"]) + second,
            "EventLevel": level,
            "Description": description,
        }

    found = list(item.get("events", []))
    for group, message in item["errors"].items():
        where = f"in Cluster {item['name']} and InstanceGroup {group}"
        cause = {"EventDetails": {"EventMetadata": {"Instance": {"FailureMessage": message}}}}
        found.append(event(group, "Error", 1, f"Instance creation {where} failed") | cause)
        found.append(event(group, "Info", 2, f"Instance creation started successfully {where}"))
    return found


def operations(item: Json) -> list[Json]:
    """The requests to scale, newest first."""
    return [
        {
            "OperationId": _uuid(item["arn"], one["serial"]),
            "ClusterArn": item["arn"],
            "Type": "Scaling",
            "Status": "InProgress" if item["errors"].keys() & set(one["groups"]) else "Done",
            "CreationTime": one["time"],
            "ScalingDetails": [{"InstanceGroupName": name} for name in one["groups"]],
        }
        for one in reversed(item.get("scalings", []))
    ]


def unfilled(item: Json) -> list[Json]:
    """The places of a continuous cluster that have no instance yet."""
    return [
        {
            "InstanceGroupName": name,
            "NodeLogicalId": _uuid(item["arn"], name, n),
            "InstanceType": instance_type(group),
            "InstanceStatus": {"Status": "Pending"},
        }
        for name, group in groups(item["spec"]).items()
        for n in range(item["counts"].get(name, 0), group["InstanceCount"])
    ]


def _uuid(*parts: object) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_URL, repr(parts)))
