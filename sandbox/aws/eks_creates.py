"""EKS's CreateCluster and CreateNodegroup, as other tools send them."""

from accelfleet.sandbox.aws import eks_objects as objects
from accelfleet.sandbox.aws import eks_templates as templates
from accelfleet.sandbox.aws.eks_objects import DELETED, LAUNCHES, in_use, invalid
from accelfleet.sandbox.aws.resources import ACCOUNT, CLUSTERS, NODE_GROUPS, VERSION, control_plane
from accelfleet.sandbox.aws.vpc import BROUGHT_VPC
from accelfleet.sandbox.calls import Refusal
from accelfleet.sandbox.pool_names import MADE_AS
from accelfleet.sandbox.provider.resource_types import dig
from accelfleet.sandbox.store import FakeCloud, Json

_RESERVATION = "CapacityReservationSpecification.CapacityReservationTarget.CapacityReservationId"
_NOT_DESCRIBED = ("clientRequestToken", "bootstrapSelfManagedAddons")


def cluster(cloud: FakeCloud, region: str, call: Json) -> Json:
    name, network = call["name"], call["resourcesVpcConfig"]
    if name in cloud.objects(CLUSTERS):
        raise in_use(f"Cluster already exists with name: {name}")
    if (version := call.get("version", VERSION)) not in objects.offered():
        raise invalid(f"unsupported Kubernetes version {version}")
    if len(subnets := network.get("subnetIds", [])) < 2:
        raise invalid("Subnets specified must be in at least two different AZs")
    added = {
        "vpcId": _vpc_of(cloud, subnets),
        "clusterSecurityGroupId": f"sg-{cloud.serial():017x}",
    }
    services = {"ipFamily": "ipv4", "serviceIpv4Cidr": "172.20.0.0/16"}
    cloud.objects(DELETED).pop(name, None)
    cloud.objects(CLUSTERS)[name] = {
        **_described(call),
        **control_plane(name, region),
        "version": version,
        "resourcesVpcConfig": network | added,
        "kubernetesNetworkConfig": services | call.get("kubernetesNetworkConfig", {}),
        # The API's default. The console and eksctl ask for another.
        "accessConfig": {"authenticationMode": "CONFIG_MAP"} | call.get("accessConfig", {}),
        "madeHere": True,
    }
    return objects.cluster(cloud, name, region)


def group(cloud: FakeCloud, region: str, plane: str, call: Json) -> Json:
    name, version = call["nodegroupName"], objects.cluster(cloud, plane, region)["version"]
    if f"{plane}:{name}" in cloud.objects(NODE_GROUPS):
        raise in_use(f"NodeGroup already exists with name {name} and cluster name {plane}")
    if call.get("version", version) != version:
        raise invalid(f"Nodegroup Kubernetes version should be equal to cluster version {version}.")
    sizes = {"minSize": 1, "maxSize": 2, "desiredSize": 2} | call.get("scalingConfig", {})
    objects.check_sizes(sizes)
    _vpc_of(cloud, call["subnets"])
    mark = f"{cloud.serial():08x}"
    item = {
        "amiType": "AL2023_x86_64_STANDARD",
        "capacityType": "ON_DEMAND",
        "releaseVersion": f"{version}.0-20260120",
        "updateConfig": {"maxUnavailable": 1},
        "labels": {},
        "tags": {},
        **({} if "launchTemplate" in call else {"diskSize": 20, "instanceTypes": ["t3.medium"]}),
        **_described(call),
        **(_from_template(cloud, call) if "launchTemplate" in call else {}),
        MADE_AS: f"{plane}.{name}",
        "clusterName": plane,
        "nodegroupArn": f"arn:aws:eks:{region}:{ACCOUNT}:nodegroup/{plane}/{name}/{mark}",
        "version": version,
        "status": "ACTIVE",
        "health": {"issues": []},
        "scalingConfig": sizes,
        "resources": {"autoScalingGroups": [{"name": f"eks-{name}-{mark}"}]},
        "createdAt": int(cloud.now),
    }
    objects.launch(cloud, item)
    cloud.objects(NODE_GROUPS)[f"{plane}:{name}"] = item
    return item


def _described(call: Json) -> Json:
    return {key: value for key, value in call.items() if key not in _NOT_DESCRIBED}


def _from_template(cloud: FakeCloud, call: Json) -> Json:
    """What a launch template decides of its group."""
    given = call["launchTemplate"]
    if ("id" in given) == ("name" in given):
        raise invalid("Either provide launch template ID or launch template name in the request.")
    try:
        id_ = templates.find(cloud, given.get("id"), given.get("name"))
        found = templates.version(cloud, id_, given.get("version", "$Default"))
    except Refusal as refusal:
        raise invalid(str(refusal)) from None
    data = found["LaunchTemplateData"]
    clashes = {
        "diskSize": True,
        "remoteAccess": True,
        "instanceTypes": "InstanceType" in data,
        "amiType": "ImageId" in data and call.get("amiType") != "CUSTOM",
    }
    if both := [key for key, clash in clashes.items() if clash and key in call]:
        raise invalid(f"{both[0]} cannot be specified together with this launch template.")
    number, name = str(found["VersionNumber"]), found["LaunchTemplateName"]
    typed = "InstanceType" in data or "instanceTypes" in call
    return {
        "launchTemplate": {"id": id_, "name": name, "version": number},
        LAUNCHES: {"machine": data.get("InstanceType"), "reservation": dig(data, _RESERVATION)},
        **({} if typed else {"instanceTypes": ["t3.medium"]}),
        **({"amiType": "CUSTOM", "releaseVersion": data["ImageId"]} if "ImageId" in data else {}),
    }


def _vpc_of(cloud: FakeCloud, subnets: list[str]) -> str:
    """The subnets' VPC. Those that the stand-in did not make are noted as the user's."""
    made, brought = cloud.objects("subnets"), cloud.objects("brought-subnets")
    found = [made.get(one) or brought.setdefault(one, {"VpcId": BROUGHT_VPC}) for one in subnets]
    return str(found[0].get("VpcId", BROUGHT_VPC))
