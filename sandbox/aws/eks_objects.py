"""EKS's clusters, node groups and add-ons in the store, and what happens to them.

Each is kept as EKS describes it. A group's size is `scalingConfig.desiredSize`, unless the store's
`instances` say otherwise of its Auto Scaling group.
"""

from accelfleet.catalog import prices
from accelfleet.catalog.kubernetes import EKS_SUPPORT
from accelfleet.sandbox import machines, stock
from accelfleet.sandbox.aws import schedules
from accelfleet.sandbox.aws.resources import (
    ADDON,
    CLUSTER,
    CLUSTERS,
    LAUNCH_TEMPLATE,
    NODE_GROUP,
    NODE_GROUPS,
    VERSION,
    control_plane,
)
from accelfleet.sandbox.calls import Refusal
from accelfleet.sandbox.pool_names import MADE_AS, PoolName
from accelfleet.sandbox.provider import stacks
from accelfleet.sandbox.provider.resource_types import ProviderSide, dig
from accelfleet.sandbox.store import GONE, FakeCloud, Json

ADDONS = "eks-addons"
TEMPLATES = "launch-templates"
DELETED = "eks-deleted"
"""The names of clusters and add-ons that are gone, and so are no longer taken to exist."""
LAUNCHES = "launches"
"""In a group that another tool made: the `machine` and `reservation` of its launch template."""
PRIVATE = (
    MADE_AS,
    LAUNCHES,
    "steps",
    "obtained",
    "suspended",
    "groupTags",
    "madeHere",
    "activities",
)
"""What the store keeps beside a description. `obtained` caps a group that found no stock."""
_ACTIVITIES_KEPT = 20
SERVICE_CIDR = "kubernetesNetworkConfig.serviceIpv4Cidr"
_UNCHOSEN = "v1.0.0-eksbuild.1"
"""In the store, an add-on that has the default of its cluster's version."""
_CORE_ADDONS = ("coredns", "kube-proxy", "vpc-cni")
_AS_GIVEN = ("amiType", "diskSize", "instanceTypes", "nodeRepairConfig", "updateConfig", "version")


def missing(what: str) -> Refusal:
    return Refusal(404, "ResourceNotFoundException", f"No {what}.")


def invalid(message: str) -> Refusal:
    return Refusal(400, "InvalidParameterException", message)


def in_use(message: str) -> Refusal:
    return Refusal(409, "ResourceInUseException", message)


def cluster_from(made: ProviderSide) -> Json:
    state, vpc = made.state, made.state.get("vpcConfig", {})
    same = ("name", "arn", "endpoint", "certificateAuthority", "roleArn", "accessConfig", "version")
    logs = state.get("enabledClusterLogTypes")
    network = {key: value for key, value in vpc.items() if key != "subnetIds"}
    return {key: state[key] for key in same if key in state} | {
        "status": "ACTIVE",
        "tags": state.get("tags", {}),
        "logging": {"clusterLogging": [{"types": logs, "enabled": True}] if logs else []},
        "resourcesVpcConfig": network | {"subnetIds": vpc.get("subnetIds", [])},
        "kubernetesNetworkConfig": {
            "ipFamily": "ipv4",
            "serviceIpv4Cidr": dig(state, SERVICE_CIDR) or "172.20.0.0/16",
        },
    }


def group_from(made: ProviderSide) -> Json:
    state = made.state
    return {key: state[key] for key in _AS_GIVEN if key in state} | {
        MADE_AS: made.name,
        "nodegroupName": state["nodeGroupName"],
        "nodegroupArn": state.get("arn", ""),
        "clusterName": state["clusterName"],
        "status": "ACTIVE",
        "health": {"issues": []},
        "capacityType": state.get("capacityType", "ON_DEMAND"),
        "launchTemplate": state.get("launchTemplate", {}),
        "nodeRole": state.get("nodeRoleArn", ""),
        "resources": {"autoScalingGroups": state["resources"][0]["autoscalingGroups"]},
        "scalingConfig": state["scalingConfig"],
        "subnets": state["subnetIds"],
        "labels": state.get("labels", {}),
        "taints": state.get("taints", []),
        "tags": state.get("tags", {}),
    }


def addon_from(made: ProviderSide) -> Json:
    state = made.state
    same = ("addonName", "clusterName", "configurationValues", "serviceAccountRoleArn")
    return {key: state[key] for key in same if key in state} | {
        "addonArn": state.get("arn", ""),
        "addonVersion": state.get("addonVersion", _UNCHOSEN),
        "status": "ACTIVE",
        "health": {"issues": []},
        "tags": state.get("tags", {}),
    }


def cluster(cloud: FakeCloud, name: str, region: str) -> Json:
    """A cluster that was never made here is taken to be one that a fleet brings. It has no tags."""
    if name in cloud.objects(DELETED):
        raise missing(f"cluster found for name: {name}")
    item = cloud.objects(CLUSTERS).get(name, {})
    network = {"clusterSecurityGroupId": f"sg-{'0' * 17}", "subnetIds": [f"subnet-{'1' * 17}"]}
    brought = control_plane(name, region) | {
        "name": name,
        "version": VERSION,
        "accessConfig": {"authenticationMode": "API"},
        "vpcConfig": network,
    }
    if item and "name" not in item and (saved := stacks.recorded(cloud, CLUSTER).get(name)):
        given = given_to_component(cloud, name)
        brought |= saved.state | {
            "vpcConfig": saved.state["vpcConfig"] | {"vpcId": given.get("vpcId", "")},
            "kubernetesNetworkConfig": {
                "serviceIpv4Cidr": given.get("kubernetesServiceIpAddressRange")
            },
        }
    return cluster_from(ProviderSide(name, name, brought, {})) | item


def given_to_component(cloud: FakeCloud, name: str) -> Json:
    """The last inputs of the pulumi-eks component that made this cluster."""
    components = stacks.recorded(cloud, "eks:index:Cluster").values()
    return next((made.state for made in components if made.state.get("name") == name), {})


def groups(cloud: FakeCloud) -> dict[str, Json]:
    """The node groups, by `cluster:name`. These are copies."""
    items = cloud.objects(NODE_GROUPS)
    for name, sizes in schedules.due(cloud):
        for item in (one for one in items.values() if scaling_group(one) == name):
            scale(cloud, item, sizes)
    brief = any("nodegroupArn" not in item for item in items.values())
    saved = stacks.recorded(cloud, NODE_GROUP) if brief else {}
    templates = {
        id_: {"name": made.state["name"]}
        for id_, made in (stacks.recorded(cloud, LAUNCH_TEMPLATE) if brief else {}).items()
    } | cloud.objects(TEMPLATES)
    found = {}
    for key, item in items.items():
        known = group_from(saved[key]) if key in saved and "nodegroupArn" not in item else {}
        group = found[key] = known | item
        group["scalingConfig"] = item["scalingConfig"] | {"desiredSize": desired(cloud, item)}
        if template := templates.get(dig(item, "launchTemplate.id")):
            group["launchTemplate"] = item["launchTemplate"] | template
    return found


def stored_group(cloud: FakeCloud, key: str) -> Json:
    """The group itself, to be changed."""
    if key not in (items := cloud.objects(NODE_GROUPS)):
        raise missing(f"node group found for name: {key.partition(':')[2]}")
    items[key].update(groups(cloud)[key])
    return items[key]


def addons(cloud: FakeCloud, name: str) -> dict[str, Json]:
    """Those of one cluster, by `cluster:addon`."""
    found: dict[str, Json] = {}
    item = cloud.objects(CLUSTERS).get(name)
    if name in cloud.objects(DELETED):
        return found
    if item is None:
        for addon in _CORE_ADDONS:
            theirs = ProviderSide(addon, "", {"clusterName": name, "addonName": addon}, {})
            found[f"{name}:{addon}"] = addon_from(theirs)
    if not (item or {}).get("madeHere"):
        for saved in map(addon_from, stacks.recorded(cloud, ADDON).values()):
            found[f"{saved['clusterName']}:{saved['addonName']}"] = saved
    found = {key: addon for key, addon in found.items() if key not in cloud.objects(DELETED)}
    own = {k: v for k, v in (found | cloud.objects(ADDONS)).items() if k.startswith(f"{name}:")}
    for one in own.values():
        if one.get("addonVersion") == _UNCHOSEN:
            one["addonVersion"] = default_addon(one["addonName"], version_of(cloud, name))
    return own


def version_of(cloud: FakeCloud, name: str) -> str:
    gone = name in cloud.objects(DELETED)
    return VERSION if gone else str(cluster(cloud, name, "")["version"])


def default_addon(name: str, kubernetes: str) -> str:
    """Made-up versions that rise with Kubernetes'. kube-proxy has Kubernetes' own."""
    minor = int(kubernetes.split(".")[1])
    return f"v1.{minor if name == 'kube-proxy' else minor - 15}.0-eksbuild.1"


def offered() -> list[str]:
    """The versions that EKS makes clusters of: those of the calendar, and the two after them."""
    listed = [v for v, support in EKS_SUPPORT.items() if prices.today() < support.extended_ends]
    newest = max(int(version.split(".")[1]) for version in EKS_SUPPORT)
    return [*listed, f"1.{newest + 1}", f"1.{newest + 2}"]


def scaling_group(item: Json) -> str:
    return str(next(iter(dig(item, "resources.autoScalingGroups.name") or []), ""))


def edited(cloud: FakeCloud, item: Json) -> Json:
    """What the store's `instances` say of the group."""
    return cloud.objects("instances").get(scaling_group(item), {})


def desired(cloud: FakeCloud, item: Json) -> int:
    return int(edited(cloud, item).get("DesiredCapacity", item["scalingConfig"]["desiredSize"]))


def nodes(cloud: FakeCloud, item: Json) -> list[machines.FakeMachine]:
    listed, size = edited(cloud, item).get("Instances"), desired(cloud, item)
    count = min(size, item.get("obtained", size)) if listed is None else len(listed)
    return machines.of(cloud, scaling_group(item), count)


def name_of(item: Json) -> PoolName:
    return PoolName.of(str(item.get(MADE_AS) or item.get("nodegroupName")))


def machines_of(item: Json) -> list[str]:
    """The instance types that a group launches."""
    alone = dig(item, f"{LAUNCHES}.machine") or item.get("tags", {}).get("accelfleet.io/machine")
    return list(item.get("instanceTypes") or [alone or ""])


def reservation_of(item: Json) -> str | None:
    theirs: str | None = dig(item, f"{LAUNCHES}.reservation")
    return theirs or item.get("tags", {}).get("accelfleet.io/reservation")


def launch_failure(item: Json, cause: str) -> Json:
    issue = {
        "code": "AsgInstanceLaunchFailures",
        "message": f"{cause} Launching EC2 instance failed.",
        "resourceIds": [scaling_group(item)],
    }
    return {"health": {"issues": [issue]}}


def sold_out(item: Json) -> Json:
    bought = "Spot" if item.get("capacityType") == "SPOT" else "On-Demand"
    machine = next(iter(item.get("instanceTypes", [])), "instance")
    return launch_failure(
        item,
        f"Could not launch {bought} Instances. InsufficientInstanceCapacity - We currently do not "
        f"have sufficient {machine} capacity in the Availability Zone you requested.",
    )


def shortage(cloud: FakeCloud, item: Json) -> stock.Shortage | None:
    """Whether a lasting fault keeps a group from getting new nodes."""
    if reservation_of(item) or item.get("capacityType") == "CAPACITY_BLOCK":
        return None
    region = "".join(item.get("nodegroupArn", "").split(":")[3:4])
    spot = item.get("capacityType") == "SPOT"
    return stock.on_aws(cloud, region, item.get("subnets", []), machines_of(item), spot)


def note(cloud: FakeCloud, item: Json, before: int, failure: Json | None = None) -> None:
    """Keep what Auto Scaling did to a group that had `before` nodes, for its list of activities."""
    done: Json = {"time": cloud.now, "from": before, "to": desired(cloud, item)}
    done["got"] = len(nodes(cloud, item))
    if failure:
        done["failure"] = dig(failure, "health.issues.message")[0]
    if failure or done["got"] != before:
        item["activities"] = [done, *item.get("activities", [])][:_ACTIVITIES_KEPT]


def launch(cloud: FakeCloud, item: Json) -> None:
    """Start a new group's nodes. EKS tells of a slow shortage only when it gives up."""
    size, name, failure = item["scalingConfig"]["desiredSize"], name_of(item), None
    failed, found = {"status": "CREATE_FAILED"}, shortage(cloud, item) if size else None
    if (size and name.struck(cloud, "stockout")) or found is stock.Shortage.TOLD:
        item |= failed | (failure := sold_out(item)) | {"obtained": 0}
    elif name.struck(cloud, "fail-create"):
        failure = launch_failure(item, "An internal error has occurred.")
        item |= failed | failure | {"obtained": 0}
    elif found:
        item |= {"status": "CREATING", "obtained": stock.trickle(found, 0, size, was_short=False)}
        item["steps"] = [[cloud.now + stock.TRIES_FOR, failed | (failure := sold_out(item))]]
    machines.renew(cloud, scaling_group(item), len(nodes(cloud, item)))
    note(cloud, item, 0, failure if size else None)


def check_sizes(sizes: Json) -> None:
    least, wanted, most = (sizes[f"{which}Size"] for which in ("min", "desired", "max"))
    if least > wanted:
        raise invalid(f"Minimum capacity {least} can't be greater than desired size {wanted}")
    if wanted > most:
        raise invalid(f"desired capacity {wanted} can't be greater than max size {most}")


def check_updatable(item: Json) -> None:
    if item.get("status", "ACTIVE") not in ("ACTIVE", "DEGRADED"):
        raise in_use("Nodegroup cannot be updated as it is currently not in Active State")


def scale(cloud: FakeCloud, item: Json, sizes: Json) -> None:
    """Resize a node group.

    Auto Scaling accepts a size for which there is no stock, and the group is then degraded.
    """
    check_sizes(sizes := item["scalingConfig"] | sizes)
    before, size = len(nodes(cloud, item)), sizes["desiredSize"]
    cloud.objects("instances").pop(scaling_group(item), None)
    item["scalingConfig"] = sizes
    found = shortage(cloud, item)
    if size <= before:
        _recover(item)
    elif name_of(item).struck(cloud, "stockout") or found is stock.Shortage.TOLD:
        item |= sold_out(item) | {"status": "DEGRADED", "obtained": before}
    elif found:
        item["obtained"] = before + stock.trickle(found, before, size, was_short="obtained" in item)
    after = len(nodes(cloud, item))
    machines.resize(cloud, scaling_group(item), before, after)
    note(cloud, item, before, sold_out(item) if after < size else None)


def _recover(item: Json) -> None:
    """Lift the cap on a group that is still trying. One whose create failed stays failed."""
    if "obtained" in item and item.get("status") in ("ACTIVE", "CREATING", "DEGRADED"):
        del item["obtained"]
        item |= {"status": "ACTIVE", "health": {"issues": []}, "steps": []}


def restock(cloud: FakeCloud, item: Json) -> None:
    """Give a group the nodes that it lacks, unless they are still sold out."""
    if "obtained" in item and not shortage(cloud, item):
        before = len(nodes(cloud, item))
        _recover(item)
        machines.resize(cloud, scaling_group(item), before, len(nodes(cloud, item)))
        note(cloud, item, before)


def delete_group(cloud: FakeCloud, item: Json, *, at_once: bool) -> None:
    cloud.objects("instances").pop(scaling_group(item), None)
    machines.forget(cloud, scaling_group(item))
    cloud.schedule(item, *([] if at_once else [{"status": "DELETING", "obtained": 0}]), GONE)
    cloud.objects(NODE_GROUPS)  # Which takes it out of the store, if it is gone.


def delete_addon(cloud: FakeCloud, key: str, *, at_once: bool) -> Json:
    if (item := addons(cloud, key.partition(":")[0]).get(key)) is None:
        raise missing(f"addon: {key.partition(':')[2]} found in cluster: {key.partition(':')[0]}")
    cloud.objects(ADDONS)[key], cloud.objects(DELETED)[key] = item, {}
    cloud.schedule(item, *([] if at_once else [{"status": "DELETING"}]), GONE)
    return item
