"""What pulumi-aws sends to EKS, after hashicorp/terraform-provider-aws, `internal/service/eks`."""

from accelfleet.sandbox import machines
from accelfleet.sandbox.aws import eks_objects as objects
from accelfleet.sandbox.aws import eks_templates, fsx, logs, schedules
from accelfleet.sandbox.aws.eks_objects import ADDONS, DELETED, SERVICE_CIDR, in_use, invalid
from accelfleet.sandbox.aws.resources import (
    ADDON,
    CLUSTER,
    CLUSTERS,
    LAUNCH_TEMPLATE,
    NODE_GROUP,
    NODE_GROUPS,
)
from accelfleet.sandbox.provider import contents
from accelfleet.sandbox.provider.resource_types import Backing, Properties, ProviderSide, dig, put
from accelfleet.sandbox.store import ADDON as ADDON_PART
from accelfleet.sandbox.store import FakeCloud, Json, answers_to

_RENEWS = ("launchTemplate", "releaseVersion", "version")
"""A change of these goes out as UpdateNodegroupVersion, which replaces every node."""
_CONFIGURES = ("labels", "nodeRepairConfig", "scalingConfig", "taints", "updateConfig")
_COMPUTED = ("nodeRepairConfig", "releaseVersion", "updateConfig", "version")
"""Left out, these stay as they are."""
_FIXED = ("amiType", "capacityType", "clusterName", "diskSize", "instanceTypes", "remoteAccess")
"""Inputs that EKS describes under the same names."""


def _failure(what: str, item: Json | None) -> str | None:
    waiting = f"waiting for EKS {what} create"
    if item is None:
        return f"{waiting}: couldn't find resource"
    if (status := item["status"]) not in ("CREATE_FAILED", "DELETING"):
        return None
    issues = "; ".join(f"{one['code']}: {one['message']}" for one in item["health"]["issues"])
    return f"{waiting}: unexpected state '{status}', wanted target 'ACTIVE'. last error: {issues}"


def _minor(version: str) -> int:
    return int(version.split(".")[1])


def _described(cloud: FakeCloud, cluster: ProviderSide) -> Json:
    return objects.cluster(cloud, cluster.state["name"], cluster.provider.get("region", ""))


def _elsewhere(arn: str | None, resource: ProviderSide) -> bool:
    """Whether the stored object of this name is in another region, and so is another object.

    The store keeps one of a name. A fleet that moves makes the new one before it deletes the old.
    """
    regions = {one.split(":")[3] for one in (arn, resource.state.get("arn")) if one}
    return len(regions - {""}) > 1


def _log(cloud: FakeCloud, cluster: ProviderSide) -> None:
    """Start a cluster's logs. EKS makes the log group if there is none, and never deletes it."""
    if cluster.state.get("enabledClusterLogTypes"):
        region = cluster.state["arn"].split(":")[3]
        logs.ensure(cloud, region, f"/aws/eks/{cluster.id}/cluster")


def _leave_behind(cloud: FakeCloud, name: str, version: str) -> None:
    """An upgrade of a control plane moves neither its add-ons nor HyperPod's nodes."""
    cloud.objects(ADDONS).update(objects.addons(cloud, name))
    for item in cloud.objects("cluster").values():
        if (dig(item, "spec.Orchestrator.Eks.ClusterArn") or "").endswith(f"/{name}"):
            item["kubelets"] = dict.fromkeys(item["counts"], version) | item.get("kubelets", {})


def _check_version(cloud: FakeCloud, group: Json) -> None:
    plane = objects.version_of(cloud, group["clusterName"])
    if group["version"] != plane:
        raise invalid(f"Nodegroup Kubernetes version should be equal to cluster version {plane}.")


class _Cluster(Backing):
    name_input = "name"
    read_back = (SERVICE_CIDR,)

    def create(self, cloud: FakeCloud, new: ProviderSide) -> None:
        if new.id in cloud.objects(CLUSTERS) and not _elsewhere(_described(cloud, new)["arn"], new):
            raise in_use(f"Cluster already exists with name: {new.id}")
        if (version := objects.cluster_from(new)["version"]) not in objects.offered():
            raise invalid(f"unsupported Kubernetes version {version}")
        cloud.objects(DELETED).pop(new.id, None)
        cloud.objects(CLUSTERS)[new.id] = objects.cluster_from(new) | {"madeHere": True}
        _log(cloud, new)

    def read(self, cloud: FakeCloud, resource: ProviderSide) -> Properties | None:
        if resource.id not in cloud.objects(CLUSTERS):
            return None
        live = _described(cloud, resource)
        known = ["endpoint"] * ("endpoint" in cloud.objects(CLUSTERS)[resource.id])
        return {key: live[key] for key in ("kubernetesNetworkConfig", "status", "version", *known)}

    def update(self, cloud: FakeCloud, old: ProviderSide, new: ProviderSide) -> None:
        if old.id not in cloud.objects(CLUSTERS):
            raise objects.missing(f"cluster found for name: {old.id}")
        live, wanted = _described(cloud, old), objects.cluster_from(new)
        if abs(_minor(wanted["version"]) - _minor(live["version"])) > 1:
            raise invalid(
                "Unsupported Kubernetes minor version update from "
                f"{live['version']} to {wanted['version']}"
            )
        was, now = (dig(side, "resourcesVpcConfig.vpcId") for side in (live, wanted))
        if was and now and was != now:
            raise invalid(f"The subnets must belong to the cluster's VPC, {was}.")
        if wanted["version"] != live["version"]:
            _leave_behind(cloud, old.id, live["version"])
        fixed = {key: live[key] for key in ("kubernetesNetworkConfig", "status")}
        cloud.objects(CLUSTERS)[old.id] |= wanted | fixed
        _log(cloud, new)

    def delete(self, cloud: FakeCloud, old: ProviderSide) -> None:
        if _elsewhere(cloud.objects(CLUSTERS).get(old.id, {}).get("arn"), old):
            return
        if any(key.startswith(f"{old.id}:") for key in cloud.objects(NODE_GROUPS)):
            raise in_use("Cluster has nodegroups attached")
        for key in objects.addons(cloud, old.id):
            objects.delete_addon(cloud, key, at_once=True)
        cloud.objects(CLUSTERS).pop(old.id, None)
        cloud.objects(DELETED)[old.id] = {}
        contents.forget_cluster(cloud, old.id)


class _NodeGroup(Backing):
    name_input = "nodeGroupName"
    read_back = ("scalingConfig.minSize", "scalingConfig.desiredSize", "scalingConfig.maxSize")

    def create(self, cloud: FakeCloud, new: ProviderSide) -> None:
        item = objects.group_from(new)
        cluster = item["clusterName"]
        if new.id in cloud.objects(NODE_GROUPS):
            raise in_use(
                f"NodeGroup already exists with name {item['nodegroupName']} "
                f"and cluster name {cluster}"
            )
        objects.check_sizes(item["scalingConfig"])
        item.setdefault("version", objects.cluster(cloud, cluster, "")["version"])
        _check_version(cloud, item)
        objects.launch(cloud, item)
        cloud.objects(NODE_GROUPS)[new.id] = item | {"createdAt": int(cloud.now)}

    def imported(self, cloud: FakeCloud, id_: str) -> Properties | None:
        """The provider leaves out AWS's own tags. A template's name conflicts with its id."""
        if (live := objects.groups(cloud).get(id_)) is None:
            return None
        found = {key: live.get(key) for key in (*_FIXED, *_RENEWS, *_CONFIGURES)} | {
            "nodeGroupName": live["nodegroupName"],
            "nodeRoleArn": live["nodeRole"],
            "subnetIds": live["subnets"],
            "tags": {k: v for k, v in live.get("tags", {}).items() if not k.startswith("aws:")},
        }
        return {key: one for key, one in put(found, "launchTemplate.name", None).items() if one}

    def creating(self, cloud: FakeCloud, new: ProviderSide) -> bool:
        return cloud.objects(NODE_GROUPS).get(new.id, {}).get("status") == "CREATING"

    def stillborn(self, cloud: FakeCloud, new: ProviderSide) -> str | None:
        return _failure(f"Node Group ({new.id})", cloud.objects(NODE_GROUPS).get(new.id))

    def read(self, cloud: FakeCloud, resource: ProviderSide) -> Properties | None:
        if (live := objects.groups(cloud).get(resource.id)) is None:
            return None
        outputs: Properties = {
            "resources": [{"autoscalingGroups": [{"name": objects.scaling_group(live)}]}]
        }
        if arn := live.get("nodegroupArn"):
            outputs["arn"] = arn
        return outputs | {k: live[k] for k in ("scalingConfig", "status", "version") if k in live}

    def update(self, cloud: FakeCloud, old: ProviderSide, new: ProviderSide) -> None:
        """Send an edit to EKS.

        A change of one size sends all three. With no change, nothing is sent.
        """
        item, wanted = objects.stored_group(cloud, old.id), objects.group_from(new)
        changed = {
            key
            for key in (*_RENEWS, *_CONFIGURES)
            if (old.state.get(key) or None) != (new.state.get(key) or None)
            and (key in new.state or key not in _COMPUTED)
        }
        if changed:
            objects.check_updatable(item)
        if "version" in changed and wanted["version"] != item.get("version"):
            _check_version(cloud, wanted)
        if changed.intersection(_RENEWS):
            machines.renew(cloud, objects.scaling_group(item), len(objects.nodes(cloud, item)))
        if "scalingConfig" in changed:
            objects.scale(cloud, item, wanted["scalingConfig"])
        item |= {key: wanted[key] for key in {"tags", *changed} if key in wanted}

    def delete(self, cloud: FakeCloud, old: ProviderSide) -> None:
        if item := cloud.objects(NODE_GROUPS).get(old.id):
            objects.delete_group(cloud, item, at_once=True)


class _Addon(Backing):
    """Release 0.1.0 gave add-ons other ids, so they go by their inputs."""

    def _key(self, addon: ProviderSide) -> str:
        return f"{addon.state['clusterName']}:{addon.state['addonName']}"

    def _find(self, cloud: FakeCloud, addon: ProviderSide) -> Json | None:
        return objects.addons(cloud, addon.state["clusterName"]).get(self._key(addon))

    def create(self, cloud: FakeCloud, new: ProviderSide) -> None:
        if (found := self._find(cloud, new)) and not _elsewhere(found["addonArn"], new):
            raise in_use("Addon already exists.")
        item = cloud.objects(ADDONS)[self._key(new)] = objects.addon_from(new)
        owner = new.name.partition(".")[0].removesuffix("-addon")

        def meant(name: str, part: str) -> bool:
            ours = answers_to(owner, name) or answers_to(item["clusterName"], name)
            named = part.removeprefix(ADDON_PART)
            return (
                ours and answers_to(item["addonName"], named) if part else name == item["addonName"]
            )

        issues = {
            "fail-create": ("ConfigurationConflict", "Conflicts found when trying to apply."),
            "stockout": (
                "InsufficientNumberOfReplicas",
                "The add-on is unhealthy because it doesn't have the desired number of replicas.",
            ),
        }
        for fault, (code, message) in issues.items():
            if cloud.strikes_where(fault, meant):
                item["status"] = "CREATE_FAILED"
                item["health"] = {"issues": [{"code": code, "message": message}]}
                break

    def stillborn(self, cloud: FakeCloud, new: ProviderSide) -> str | None:
        return _failure(f"Add-On ({self._key(new)})", cloud.objects(ADDONS)[self._key(new)])

    def read(self, cloud: FakeCloud, resource: ProviderSide) -> Properties | None:
        return None if self._find(cloud, resource) is None else {}

    def update(self, cloud: FakeCloud, old: ProviderSide, new: ProviderSide) -> None:
        if (live := self._find(cloud, old)) is None:
            raise objects.missing(f"addon: {old.state['addonName']} found")
        kept = {key: live[key] for key in ("status", "health")}
        if old.state.get("addonVersion") == new.state.get("addonVersion"):
            kept["addonVersion"] = live["addonVersion"]
        cloud.objects(ADDONS)[self._key(new)] = objects.addon_from(new) | kept

    def delete(self, cloud: FakeCloud, old: ProviderSide) -> None:
        if (found := self._find(cloud, old)) and not _elsewhere(found["addonArn"], old):
            objects.delete_addon(cloud, self._key(old), at_once=True)


class _LaunchTemplate(Backing):
    def create(self, cloud: FakeCloud, new: ProviderSide) -> None:
        cloud.objects(objects.TEMPLATES)[new.id] = {"name": new.state["name"]}
        eks_templates.keep(cloud, new.id, new.state)

    def update(self, cloud: FakeCloud, old: ProviderSide, new: ProviderSide) -> None:
        self.create(cloud, new)

    def delete(self, cloud: FakeCloud, old: ProviderSide) -> None:
        cloud.objects(objects.TEMPLATES).pop(old.id, None)
        cloud.objects(eks_templates.VERSIONS).pop(old.id, None)


BACKINGS: dict[str, Backing] = {
    CLUSTER: _Cluster(),
    LAUNCH_TEMPLATE: _LaunchTemplate(),
    NODE_GROUP: _NodeGroup(),
    ADDON: _Addon(),
    fsx.TOKEN: fsx.FileSystem(),
    schedules.TOKEN: schedules.ScheduledAction(),
}
