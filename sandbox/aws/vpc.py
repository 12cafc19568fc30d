"""What others put in a VPC, and which keeps EC2 from deleting it."""

import re
from collections.abc import Callable, Iterator
from functools import partial

from accelfleet.sandbox.aws.wire import members
from accelfleet.sandbox.calls import Refusal
from accelfleet.sandbox.store import FakeCloud, Json, Store, answers_to

KIND = "vpc-lodgers"
"""By id, each as EC2 describes it, with the name of its `list`."""
INTERFACES = "service-interfaces"
"""By id, the network interfaces of file systems."""
BROUGHT_VPC, BROUGHT_RANGE = f"vpc-{'0' * 17}", "10.0.0.0/18"
"""What is taken to hold for a subnet that the sandbox did not make."""
FAULTS = {
    "guardduty": "GuardDuty adds its endpoint and group to a cluster's VPC, and a node leaves an "
    "interface there.",
    "load-balancer": "A load balancer appears in a cluster's VPC, until `clear`.",
}
_IDS = {
    "VpcEndpoints": "VpcEndpointId",
    "SecurityGroups": "GroupId",
    "NetworkInterfaces": "NetworkInterfaceId",
}


def _vpcs(cloud: FakeCloud, name: str) -> list[str]:
    return [
        id_
        for id_, one in cloud.objects("vpcs").items()
        if any(t["Key"] == "Name" and answers_to(t["Value"], name) for t in one["Tags"])
    ]


def inject(cloud: FakeCloud, fault: str, name: str) -> str:
    if len(vpcs := _vpcs(cloud, name)) != 1:
        raise ValueError(f"The sandbox has no one VPC that was made for {name!r}.")

    def add(kind: str, prefix: str, **described: object) -> None:
        id_ = f"{prefix}-{cloud.serial():017x}"
        cloud.objects(KIND)[id_] = {"list": kind, _IDS[kind]: id_, "VpcId": vpcs[0], **described}

    if fault == "load-balancer":
        add("NetworkInterfaces", "eni", Status="in-use", Description="ELB net/k8s-web/0123")
    else:
        tags, service = [{"Key": "GuardDutyManaged", "Value": "true"}], "guardduty-data"
        kept = {"State": "available", "VpcEndpointType": "Interface", "ServiceName": service}
        add("VpcEndpoints", "vpce", Tags=tags, **kept)
        add("SecurityGroups", "sg", Tags=tags)
        add("NetworkInterfaces", "eni", Status="available", Description="aws-K8S-i-0123")
    return f"Caused {fault} in {vpcs[0]}."


def clear(cloud: FakeCloud, name: str) -> None:
    for id_, one in list(cloud.objects(KIND).items()):
        if one["VpcId"] in _vpcs(cloud, name) and one.get("Status") == "in-use":
            del cloud.objects(KIND)[id_]


def require_empty(cloud: FakeCloud, vpc: str) -> None:
    if any(one["VpcId"] == vpc for one in cloud.objects(KIND).values()):
        raise Refusal(400, "DependencyViolation", f"The vpc '{vpc}' has dependencies.")


def _permissions(form: dict[str, str]) -> Iterator[Json]:
    """The rules in a request, as EC2 then describes them."""
    for key in (key for key in form if re.fullmatch(r"IpPermissions\.\d+\.IpProtocol", key)):
        start = key.removesuffix("IpProtocol")
        own = {k.removeprefix(start): v for k, v in form.items() if k.startswith(start)}
        yield {k: v for k, v in own.items() if "." not in k} | {
            "IpRanges": [{"CidrIp": v} for k, v in own.items() if k.endswith(".CidrIp")],
            "UserIdGroupPairs": [{"GroupId": v} for k, v in own.items() if k.endswith(".GroupId")],
        }


def answers(
    store: Store, form: dict[str, str], filters: dict[str, list[str]]
) -> dict[str, Callable[[], Json]]:
    def listed(kind: str) -> Json:
        with store.open() as cloud:
            if ids := members(form, _IDS[kind]):
                known = cloud.objects(KIND) | cloud.objects(INTERFACES)
                if unseen := set(ids) - known.keys():
                    message = f"The sandbox cannot see {min(unseen)}."
                    raise Refusal(403, "UnauthorizedOperation", message)
                return {kind: [known[id_] for id_ in ids]}
            own = (one for one in cloud.objects(KIND).values() if one["list"] == kind)
            return {kind: [one for one in own if one["VpcId"] in filters.get("vpc-id", ())]}

    def delete(*ids: str) -> Json:
        with store.open() as cloud:
            for item in filter(None, map(cloud.objects(KIND).get, ids)):
                others = (o for o in cloud.objects(KIND).values() if o["VpcId"] == item["VpcId"])
                if "GroupId" in item and any("VpcEndpointId" in one for one in others):
                    raise Refusal(400, "DependencyViolation", "An endpoint uses the group.")
                cloud.schedule(item, {"State": "deleting"}, {"gone": True})
                item["gone"] = "VpcEndpointId" not in item
        return {}

    def create_group() -> Json:
        everything = {"IpProtocol": "-1", "IpRanges": [{"CidrIp": "0.0.0.0/0"}]}
        with store.open() as cloud:
            id_ = f"sg-{cloud.serial():017x}"
            cloud.objects(KIND)[id_] = {
                "list": "SecurityGroups",
                "GroupId": id_,
                "GroupName": form["GroupName"],
                "VpcId": form.get("VpcId", BROUGHT_VPC),
                "IpPermissions": [],
                "IpPermissionsEgress": [everything],
            }
        return {"GroupId": id_}

    def let_in() -> Json:
        with store.open() as cloud:
            if not (group := cloud.objects(KIND).get(form["GroupId"])):
                raise Refusal(400, "InvalidGroup.NotFound", f"{form['GroupId']} does not exist.")
            group.setdefault("IpPermissions", []).extend(_permissions(form))
        return {"Return": True}

    return {f"Describe{kind}": partial(listed, kind) for kind in _IDS} | {
        "CreateSecurityGroup": create_group,
        "AuthorizeSecurityGroupIngress": let_in,
        "DeleteVpcEndpoints": lambda: delete(*members(form, "VpcEndpointId")),
        "DeleteSecurityGroup": lambda: delete(form["GroupId"]),
        "DeleteNetworkInterface": lambda: delete(form["NetworkInterfaceId"]),
    }
