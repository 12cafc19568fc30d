"""The AWS APIs that accelfleet only reads: EC2, STS and Service Quotas.

Instance types and offerings are moto's copy of real replies. The network is what the stand-in
made, and whatever subnet a fleet brings is taken to exist. Quotas are ample, and reservations
unreadable, unless the store's `quotas` and `reservations` say otherwise. The account has opted in
to the Local Zones in `local-zones`, which sell nothing that the sandbox knows of.
"""

import gzip
import json
import re
import threading
from collections.abc import Callable
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

from accelfleet.sandbox import access
from accelfleet.sandbox.aws import eks, eks_objects, fsx, logs, offers, vpc
from accelfleet.sandbox.aws.resources import ACCOUNT, CLUSTERS, NODE_GROUPS
from accelfleet.sandbox.aws.wire import QUERY_APIS, members, model, query, refused
from accelfleet.sandbox.calls import Refusal
from accelfleet.sandbox.kubernetes import volumes
from accelfleet.sandbox.server import Reply, Request
from accelfleet.sandbox.store import FakeCloud, Json, Store

_AMPLE = 1_000_000
_QUOTAS_A_PAGE = 100
_HYPERPOD_QUOTAS = (
    "Maximum number instances allowed per SageMaker HyperPod cluster",
    "Maximum size of EBS volume in GB for a SageMaker HyperPod cluster instance",
    "Total number of instances allowed across SageMaker HyperPod clusters",
    "Total number of Spot instances allowed across SageMaker HyperPod clusters",
)
_LOADING = threading.Lock()
_JSON_APIS = {"fsx": fsx.answer, "logs": logs.answer}
_NETWORK = {
    "aws:ec2/eip:Eip": ("addresses", "AllocationId"),
    "aws:ec2/internetGateway:InternetGateway": ("internet-gateways", "InternetGatewayId"),
    "aws:ec2/natGateway:NatGateway": ("nat-gateways", "NatGatewayId"),
    "aws:ec2/subnet:Subnet": ("subnets", "SubnetId"),
    "aws:ec2/vpc:Vpc": ("vpcs", "VpcId"),
}
"""Where the store keeps each type, as EC2 describes it, and EC2's name for its id."""


def remember(store: Store, token: str, state: Json) -> None:
    if token not in _NETWORK:
        return
    kind, id_key = _NETWORK[token]
    keys = (key for key in ("vpcId", "cidrBlock", "availabilityZoneId") if key in state)
    described = {key[0].upper() + key[1:]: state[key] for key in keys}
    tags = [{"Key": key, "Value": value} for key, value in state.get("tags", {}).items()]
    if arn := state.get("arn"):
        described["region"] = arn.split(":")[3]
    with store.open() as cloud:
        cloud.objects(kind)[state["id"]] = described | {id_key: state["id"], "Tags": tags}


def forget(cloud: FakeCloud, token: str, id_: str) -> None:
    if token in _NETWORK:
        vpc.require_empty(cloud, id_)
        cloud.objects(_NETWORK[token][0]).pop(id_, None)


def _stored(store: Store, kind: str, region: str = "") -> list[Json]:
    """The stored objects of a kind. With a `region`, those that are not known to be in another."""
    found = store.look().objects(kind).values()
    return [one for one in found if not region or one.get("region") in (None, "", region)]


def handle(store: Store, request: Request) -> Reply:
    region, service = request.aws_scope or ("", "")
    try:
        if service in eks.SERVICES:
            return eks.handle(store, request)
        if service in QUERY_APIS:
            return _query(store, region, service, dict(parse_qsl(request.body.decode())))
        if service == "servicequotas":
            action = request.headers["x-amz-target"].rpartition(".")[2]
            return Reply(200, json.dumps(_quotas(store, action, json.loads(request.body))))
        if answer := _JSON_APIS.get(service):
            action = request.headers["x-amz-target"].rpartition(".")[2]
            with store.open() as cloud:
                reply = answer(cloud, region, action, json.loads(request.body))
            return Reply(200, json.dumps(reply))
        raise Refusal(400, "InvalidAction", f"The sandbox does not serve this call to {service}.")
    except Refusal as refusal:
        return refused(service, refusal)


def _query(store: Store, region: str, service: str, form: dict[str, str]) -> Reply:
    with _LOADING:  # Calls that come together would each spend a third of a second on this.
        model(service)
    action = form.get("Action", "")
    filters = {
        form[key]: members(form, key.removesuffix("Name") + "Value")
        for key in form
        if re.fullmatch(r"Filter\.\d+\.Name", key)
    }
    answers: dict[str, Callable[[], Json]] = {
        "AssumeRole": _credentials,
        "CreateTags": lambda: eks.tag_machines(store, form, remove=False),
        "DeleteTags": lambda: eks.tag_machines(store, form, remove=True),
        "GetCallerIdentity": lambda: {"Account": ACCOUNT, "Arn": access.CALLER},
        "DescribeAddresses": lambda: {"Addresses": _stored(store, "addresses", region)},
        "DescribeAvailabilityZones": lambda: {
            "AvailabilityZones": _zones(region) + _stored(store, "local-zones")
        },
        "DescribeCapacityBlockOfferings": lambda: offers.blocks(store, region, form),
        "GetSpotPlacementScores": lambda: offers.scores(store, region, form),
        "DescribeCapacityReservations": lambda: _reservations(store, form),
        "DescribeInstances": lambda: eks.instances(store, form, filters),
        "DescribeInstanceStatus": lambda: eks.instance_status(store, form),
        "DescribeInstanceTypeOfferings": lambda: _offerings(region, form, filters),
        "DescribeInstanceTypes": lambda: _instance_types(region, form, filters),
        "DescribeInternetGateways": lambda: {
            "InternetGateways": _stored(store, "internet-gateways", region)
        },
        "DescribeSubnets": lambda: _subnets(store, region, filters),
        "DescribeVpcs": lambda: {"Vpcs": _stored(store, "vpcs", region)},
        "DescribeVolumes": lambda: _volumes(store, filters),
        **vpc.answers(store, form, filters),
    }
    return query(service, action, answers)


def _volumes(store: Store, filters: dict[str, list[str]]) -> Json:
    with store.open() as cloud:
        return volumes.ebs(cloud, filters)


@cache
def _data(path: str) -> Any:
    """Read moto's file without importing moto, which takes seconds."""
    file = Path(str(distribution("moto").locate_file(f"moto/ec2/resources/{path}.json.gz")))
    if not file.exists():
        raise Refusal(400, "UnsupportedOperation", f"The sandbox has no data on {Path(path).name}.")
    return json.loads(gzip.decompress(file.read_bytes()))


def _credentials() -> Json:
    keys = dict.fromkeys(("AccessKeyId", "SecretAccessKey", "SessionToken"), "sandbox")
    return {"Credentials": keys | {"Expiration": "2999-01-01T00:00:00Z"}}


@cache
def _zones(region: str) -> list[Json]:
    """Each account maps names to ids in its own way. This one does so in order."""
    offerings = _data(f"instance_type_offerings/availability-zone-id/{region}")
    return [
        {"ZoneId": zone, "ZoneName": region + letter, "ZoneType": "availability-zone"}
        for zone, letter in zip(sorted({o["Location"] for o in offerings}), "abcdefg", strict=False)
    ]


def _offerings(region: str, form: dict[str, str], filters: dict[str, list[str]]) -> Json:
    by_id = _data(f"instance_type_offerings/availability-zone-id/{region}")
    kind = form.get("LocationType", "region")
    names = {zone["ZoneId"]: zone["ZoneName"] for zone in _zones(region)}
    locations = {"region": dict.fromkeys(names, region), "availability-zone": names}.get(kind, {})
    wanted = filters.get("instance-type")
    pairs = {
        (offering["InstanceType"], locations.get(offering["Location"], offering["Location"]))
        for offering in by_id
        if not wanted or offering["InstanceType"] in wanted
    }
    return {"InstanceTypeOfferings": [{"InstanceType": t, "Location": z} for t, z in sorted(pairs)]}


def _instance_types(region: str, form: dict[str, str], filters: dict[str, list[str]]) -> Json:
    """Answer DescribeInstanceTypes. EC2 describes only what the region sells."""
    sold = {
        offering["InstanceType"] for offering in _data(f"instance_type_offerings/region/{region}")
    }
    types = {name: entry for name, entry in _data("instance_types").items() if name in sold}
    named = members(form, "InstanceType")
    if missing := [name for name in named if name not in types]:
        raise Refusal(400, "InvalidInstanceType", f"These types do not exist: {missing}")
    wanted = named or filters.get("instance-type") or types
    return {"InstanceTypes": [types[name] for name in wanted if name in types]}


def _subnets(store: Store, region: str, filters: dict[str, list[str]]) -> Json:
    """One that the stand-in did not make is a /18 of whichever VPC is asked about.

    It is in the zone whose number its id ends in, else in the first zone. Where no VPC is asked
    about, all such subnets share one.
    """
    zones = [zone["ZoneId"] for zone in _zones(region)]
    made = {subnet["SubnetId"]: subnet for subnet in _stored(store, "subnets")}
    vpcs = filters.get("vpc-id")
    found = [
        made.get(subnet)
        or {
            "SubnetId": subnet,
            "CidrBlock": vpc.BROUGHT_RANGE,
            "AvailabilityZoneId": next((z for z in zones if z[-1] == subnet[-1]), zones[0]),
        }
        | ({"VpcId": vpcs[0]} if vpcs else _vpc_of(store, subnet))
        for subnet in filters.get("subnet-id", [])
    ]
    return {"Subnets": [one for one in found if not vpcs or one.get("VpcId", vpcs[0]) in vpcs]}


def _vpc_of(store: Store, subnet: str) -> Json:
    """A subnet's VPC.

    Release 0.1.0's cloud did not keep the subnets that it made, so their VPC is not known.
    """
    with store.open() as cloud:
        brought = cloud.objects("brought-subnets")
        ours = [
            c for c in cloud.objects("cluster").values() if "accelfleet.io/cluster" in c["tags"]
        ]
        ours += [eks_objects.cluster(cloud, name, "") for name in cloud.objects(CLUSTERS)]
        if subnet not in json.dumps([ours, cloud.objects(NODE_GROUPS)]):
            brought[subnet] = {"VpcId": vpc.BROUGHT_VPC}
        return dict(brought.get(subnet, {}))


def _reservations(store: Store, form: dict[str, str]) -> Json:
    known = store.look().objects("reservations")
    wanted = members(form, "CapacityReservationId")
    if not set(wanted) <= set(known):
        raise Refusal(403, "UnauthorizedOperation", "The sandbox cannot see your reservations.")
    return {"CapacityReservations": [known[name] for name in wanted]}


def _quotas(store: Store, action: str, call: Json) -> Json:
    limits = {key: quota["Value"] for key, quota in store.look().objects("quotas").items()}
    if action == "GetServiceQuota":
        return {"Quota": call | {"Value": limits.get(call["QuotaCode"], _AMPLE)}}
    if action != "ListServiceQuotas":
        raise Refusal(400, "InvalidAction", f"The sandbox does not serve {action}.")
    types = model("sagemaker").shape_for("ClusterInstanceType").enum
    names = [f"{name} for cluster {use}usage" for name in types for use in ("", "spot instance ")]
    names += _HYPERPOD_QUOTAS
    start = int(call.get("NextToken", 0))
    end = start + _QUOTAS_A_PAGE
    page = [{"QuotaName": name, "Value": limits.get(name, _AMPLE)} for name in names[start:end]]
    return {"Quotas": page} | ({"NextToken": str(end)} if end < len(names) else {})
