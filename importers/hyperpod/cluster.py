"""A CreateCluster request, from a file or a live cluster, as a fleet of one HyperPod cluster."""

import os
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

from accelfleet.catalog.hyperpod import LEAST_TIERED_STORAGE
from accelfleet.config.aws.settings import MAX_LABELS, label_problems
from accelfleet.config.cluster import POOL_LABEL, SYSTEM_POOL
from accelfleet.config.data import Json, at
from accelfleet.config.hyperpod.eks import MOST_TIERED_STORAGE
from accelfleet.config.hyperpod.pool import HyperPodPoolSpec, RestrictedPoolSpec, SlurmPoolSpec
from accelfleet.importers.hyperpod.groups import Around, Group, lustre
from accelfleet.importers.hyperpod.overrides import Carried, section
from accelfleet.importers.names import key_for
from accelfleet.importers.source import Source, SourceField

_EKS_ARN = re.compile(r"arn:aws[a-z-]*:eks:([a-z0-9-]+):(\d{12}):cluster/([\w-]+)")


def convert(source: Source, region: str | None, live_in: str | None = None) -> Json:
    """Convert a request to a fleet.

    `live_in` is the account of a live cluster, which the fleet then adopts.
    """
    root, live = source.root, live_in is not None
    name = root["ClusterName"].text() or _name_of_file(source)
    if not live:
        source.note(
            f"`up` builds a NEW cluster called {name}. If that cluster runs already, import it "
            f"with `accelfleet import hyperpod:{name}` instead."
        )
    region = _region(root, region)
    carried = Carried(root, "cluster", live=live)
    eks = section(root["Orchestrator"])["Eks"]
    cluster: Json = {
        "kind": "hyperpod" if eks else "hyperpod-slurm",
        "cloud_name": name,
        "adopt": live or None,
    }
    cluster |= _on_eks(root, carried, live_in) if eks else _on_slurm(root, carried)
    if root["NodeRecovery"].text("Automatic") == "None":
        cluster["node_recovery"] = False
    elif root["NodeRecovery"].text("Automatic") != "Automatic":
        carried.add("NodeRecovery")
    if root["NodeProvisioningMode"].text() == "Continuous":
        cluster["continuous"] = True
    else:
        carried.add("NodeProvisioningMode")
    cluster |= _groups(root, cluster, carried)
    _scaling(root, carried)
    return {
        "name": key_for(name, prefix="hyperpod"),
        "aws": {"region": region},
        "labels": _labels(root["Tags"], live),
        "clusters": {"main": cluster | {"overrides": carried.overrides}},
    }


def around(groups: Source) -> Source:
    """The request for a list of groups, which is what `--instance-groups` takes."""
    file, key = groups.document, "InstanceGroups"
    lines = {(key, *path): line for path, line in file.lines.items()}
    source = Source(replace(file, data={key: file.data}, lines=lines))
    source.note(
        "The file has only groups, and so names no VPC and no EKS cluster. The fleet is a Slurm "
        'cluster. For more, write {"InstanceGroups": [...], "VpcConfig": ..., "Orchestrator": ...}.'
    )
    return source


def _name_of_file(source: Source) -> str:
    name = key_for(Path(source.document.source).stem, prefix="hyperpod")
    source.note(f"The file has no ClusterName, so the cluster is called {name}, after the file.")
    return name


def _region(root: SourceField, given: str | None) -> str:
    """The cluster's region.

    A request has no region, but the ARNs of its EKS cluster and training plans do.
    """
    groups = [*root["InstanceGroups"].items(), *root["RestrictedInstanceGroups"].items()]
    arns = [root["Orchestrator"]["Eks"]["ClusterArn"], *(g["TrainingPlanArn"] for g in groups)]
    for arn in arns:
        if found := re.match(r"arn:[^:]+:[^:]+:([a-z0-9-]+):", arn.text()):
            if given not in (None, found[1]):
                arn.refuse(f"This is in {found[1]}, and the cluster in {given}. Use one region.")
            given = found[1]
    for variable in ("AWS_REGION", "AWS_DEFAULT_REGION"):
        if not given and (given := os.environ.get(variable)):
            root.source.note(f"The file names no region, so {given} comes from {variable}.")
    if not given:
        root.refuse("A CreateCluster file names no region. Give one, as in `--region us-west-2`.")
    return given


def _on_eks(root: SourceField, carried: Carried, live_in: str | None) -> Json:
    arn = root["Orchestrator"]["Eks"]["ClusterArn"].required()
    if not (found := _EKS_ARN.fullmatch(arn.text())):
        example = "arn:aws:eks:us-west-2:123456789012:cluster/name"
        arn.refuse(f"This is not an EKS cluster's ARN. Write it as in {example}.")
    if live_in not in (None, found[2]):
        carried.add("Orchestrator.Eks")
    root["VpcConfig"].required()
    root.source.note(
        f"The EKS cluster {found[3]} stays yours, with its add-ons and task governance. It must "
        "have HyperPod's Helm chart. If it has not, remove `chart`, and accelfleet installs that."
    )
    keys: Json = {
        "kubernetes": {"existing": found[3]},
        "chart": {"enabled": False},
        "system_pool": False,
    }
    tiered = section(root["TieredStorageConfig"])
    if tiered["Mode"].text("Disable") == "Disable":
        tiered["InstanceMemoryAllocationPercentage"].leave("Tiered storage is off.")
    elif tiered["Mode"].text() == "Enable" and (
        percent := tiered["InstanceMemoryAllocationPercentage"].integer()
    ) in range(LEAST_TIERED_STORAGE, MOST_TIERED_STORAGE + 1):
        keys["tiered_storage"] = percent
    else:
        carried.add("TieredStorageConfig")
    shared = section(root["RestrictedInstanceGroupsConfig"])["SharedEnvironmentConfig"]
    if size := lustre(shared):
        policy = shared["FSxLustreDeletionPolicy"]
        if policy.text("Keep") not in ("Keep", "DeleteIfNotUsed"):
            policy.refuse("Use Keep or DeleteIfNotUsed.")
        keys["restricted_filesystem"] = size | {"keep": policy.text("Keep") == "Keep" and None}
    return keys


def _on_slurm(root: SourceField, carried: Carried) -> Json:
    slurm = section(root["Orchestrator"]["Slurm"])
    if slurm["SlurmConfigStrategy"].text("Merge") != "Merge":
        carried.add("Orchestrator.Slurm.SlurmConfigStrategy")
    carried.add("Orchestrator.Slurm.AccountingDatabase", "RestrictedInstanceGroupsConfig")
    if section(root["TieredStorageConfig"])["Mode"].text("Disable") != "Disable":
        carried.add("TieredStorageConfig")
    if root["RestrictedInstanceGroups"].items():
        carried.add("RestrictedInstanceGroups")
    if any(group["SlurmConfig"] for group in root["InstanceGroups"].items()):
        return {}
    root.source.note(
        "Slurm's roles and partitions come from provisioning_parameters.json, among your scripts. "
        "Each pool's `role` is a guess from its name. Correct it, and give each compute pool its "
        "`partition`: neither is sent, but slots and `accelfleet job` go by them."
    )
    return {"slurm_config": "scripts"}


def _groups(root: SourceField, cluster: Json, carried: Carried) -> Json:
    """The pools, and the keys that hold what they have in common."""
    on_eks, vpc = cluster["kind"] == "hyperpod", root["VpcConfig"]
    standard = root["InstanceGroups"].items()
    restricted = root["RestrictedInstanceGroups"].items() if on_eks else []
    fields = [*standard, *restricted]
    if not fields:
        root["InstanceGroups"].refuse("The cluster has no instance group, and a fleet needs one.")
    roles = Counter(field["ExecutionRole"].required().text() for field in fields)
    around = Around(
        spec=HyperPodPoolSpec if on_eks else SlurmPoolSpec,
        live=carried.live,
        role=roles.most_common(1)[0][0],
        subnets=vpc["Subnets"].required().texts() if vpc else [],
        security_groups=vpc["SecurityGroupIds"].required().texts() if vpc else [],
        roles_in_scripts="slurm_config" in cluster,
    )
    keys = _keys(fields, on_eks)
    groups = [
        Group(field, key, around if n < len(standard) else replace(around, spec=RestrictedPoolSpec))
        for n, (key, field) in enumerate(zip(keys, fields, strict=True))
    ]
    pools, others = groups[: len(standard)], groups[len(standard) :]
    for group in others:
        if not (group.pool.get("filesystem") or "restricted_filesystem" in cluster):
            group.carried.overrides.setdefault("EnvironmentConfig", None)
    spot = any(group.pool.get("capacity") == "spot" for group in pools)
    if spot and carried.live and "continuous" not in cluster:
        carried.remove("NodeProvisioningMode")  # Else a spot pool would switch the cluster's mode.
    return ({"system_pool": None} if on_eks and SYSTEM_POOL in keys else {}) | {
        "network": _network(root.source, around, groups),
        "node_role": around.role,
        "scripts": _shared(pools, "scripts"),
        "pools": {group.key: group.entry() for group in pools},
        "restricted_pools": {group.key: group.entry() for group in others},
    }


def _keys(groups: list[SourceField], on_eks: bool) -> list[str]:
    """A group that a fleet made keeps the key in its label. No other becomes `system`."""
    names = [group["InstanceGroupName"].required().text() for group in groups]
    for index, name in enumerate(names):
        if name in names[:index]:
            groups[index]["InstanceGroupName"].refuse("An earlier group has this name. Rename one.")
    reserved = {SYSTEM_POOL} if on_eks else set()
    keys: dict[int, str] = {}
    for index, group in enumerate(groups):
        labels = at(group.value, "KubernetesConfig.Labels")
        label = labels.get(POOL_LABEL) if on_eks and isinstance(labels, dict) else None
        free = {*names[:index], *names[index + 1 :], *keys.values()}
        if isinstance(label, str) and key_for(label, free) == label:
            keys[index] = str(label)
    for index, name in enumerate(names):
        others = {other.lower() for other in names if other != name}
        keys.setdefault(index, key_for(name, {*keys.values(), *reserved, *others}, prefix="pool"))
    return [keys[index] for index in range(len(names))]


def _network(source: Source, around: Around, groups: list[Group]) -> Json:
    if not source.root["VpcConfig"]:
        return {"enabled": False}
    own = (group.field["OverrideVpcConfig"]["Subnets"].texts() for group in groups)
    subnets = list(dict.fromkeys([*around.subnets, *(one for each in own for one in each)]))
    for group in groups:
        if len(subnets) == 1:
            group.pool.pop("subnet", None)
        elif around.live or group.field["OverrideVpcConfig"]:
            continue
        elif len(around.subnets) == 1:
            group.pool["subnet"] = subnets[0]
        else:
            source.note(
                "A pool with no `subnet` goes in one of `network.subnets`, in a zone that sells "
                "its machine. The new cluster's own VpcConfig names only one of them."
            )
    return {"subnets": subnets, "security_groups": around.security_groups}


def _shared(groups: list[Group], key: str) -> Any:
    """Take the most common value out of the pools that have it, if every pool has one."""
    values = [group.pool.get(key) for group in groups]
    if not values or None in values:
        return None
    common = max(values, key=values.count)
    for group in groups:
        if group.pool[key] == common:
            del group.pool[key]
    return common


def _scaling(root: SourceField, carried: Carried) -> None:
    carried.add("ClusterRole")
    scaling = section(root["AutoScaling"])
    if scaling["Mode"].text("Disable") == "Disable":
        scaling["AutoScalerType"].leave("Autoscaling is off.")
        return
    carried.add("AutoScaling")
    root.source.note(
        "Karpenter is on, and which groups it scales is written only in your NodePools. Here each "
        "pool has a fixed size, which every `up` restores. Remove the pools that Karpenter scales "
        "before the first `up`, which leaves their groups alone, or give them `nodes: {min: 0, "
        "max: N}` in place of your NodePools."
    )


def _labels(tags: SourceField, live: bool) -> dict[str, str]:
    labels: dict[str, str] = {}
    for tag in tags.items():
        key, value = tag["Key"].required().text(), tag["Value"].text()
        if (key, value) == ("SageMaker", "true"):
            continue  # A fleet sets this one itself.
        if key in labels:
            why = "An earlier tag has this key."
        elif len(labels) == MAX_LABELS:
            why = f"A fleet has room for {MAX_LABELS} labels."
        elif problem := next(label_problems(labels | {key: value}), None):
            why = f"{problem.message.split('. ')[0]}."
        else:
            labels[key] = value
            continue
        tag.leave(f"{key}: {why}" + " The cluster keeps it." * live)
    return labels
