"""The lists of NAT gateways on both clouds, and AWS's search by tag."""

import json
from urllib.parse import parse_qsl, unquote, urlsplit

from accelfleet.sandbox.aws.wire import members, query
from accelfleet.sandbox.gcp import wire as gcp_wire
from accelfleet.sandbox.provider import contents
from accelfleet.sandbox.provider.resource_types import Backing, ProviderSide
from accelfleet.sandbox.server import Reply, Request
from accelfleet.sandbox.store import FakeCloud, Json, Store

NAT_GATEWAYS, CLOUD_NATS = "nat-gateways", "cloud-nats"


class _CloudNat(Backing):
    """Compute Engine describes a gateway as a part of its router."""

    def _router(self, nat: ProviderSide) -> str:
        return "projects/{project}/regions/{region}/routers/{router}".format_map(nat.state)

    def create(self, cloud: FakeCloud, new: ProviderSide) -> None:
        router = {"name": new.state["router"], "nats": [{"name": new.state["name"]}]}
        cloud.objects(CLOUD_NATS)[self._router(new)] = router

    def delete(self, cloud: FakeCloud, old: ProviderSide) -> None:
        cloud.objects(CLOUD_NATS).pop(self._router(old), None)


BACKINGS: dict[str, Backing] = {"gcp:compute/routerNat:RouterNat": _CloudNat()}


def handle(store: Store, request: Request) -> Reply | None:
    """Answer a list call. None for a call that is another part's to answer."""
    match request.aws_scope:
        case None:
            return _routers(store, request) if request.method == "GET" else None
        case (region, "ec2") if b"Action=DescribeNatGateways" in request.body:
            with store.open() as cloud:
                found = _nat_gateways(cloud, region, dict(parse_qsl(request.body.decode())))
            return query("ec2", "DescribeNatGateways", {"DescribeNatGateways": lambda: found})
        case (region, "tagging") if request.headers["x-amz-target"].endswith(".GetResources"):
            with store.open() as cloud:
                return Reply(200, json.dumps(_tagged(cloud, region, json.loads(request.body))))
    return None


def _nat_gateways(cloud: FakeCloud, region: str, form: dict[str, str]) -> Json:
    keys = members(form, "Filter.1.Value") if form.get("Filter.1.Name") == "tag-key" else []
    return {
        "NatGateways": [
            one | {"State": "available"}
            for one in cloud.objects(NAT_GATEWAYS).values()
            if one.get("region") in (None, "", region)
            and (not keys or any(tag["Key"] in keys for tag in one["Tags"]))
        ]
    }


def _tagged(cloud: FakeCloud, region: str, call: Json) -> Json:
    services = {one.partition(":")[0] for one in call.get("ResourceTypeFilters", [])}
    keys = {one["Key"] for one in call.get("TagFilters", [])}
    return {
        "ResourceTagMappingList": [
            {
                "ResourceARN": one["arn"],
                "Tags": [{"Key": key, "Value": value} for key, value in one["tags"].items()],
            }
            for one in cloud.objects(contents.KIND).values()
            if one.get("arn") and one.get("tags") and one.get("region") == region
            if keys <= one["tags"].keys() and (not services or one["arn"].split(":")[2] in services)
        ]
    }


def _routers(store: Store, request: Request) -> Reply | None:
    url = urlsplit(request.path)
    if not (url.path.startswith("/compute/v1/") and url.path.endswith("/routers")):
        return None
    parent = f"{unquote(url.path).removeprefix('/compute/v1/')}/"
    own = [one for key, one in store.look().objects(CLOUD_NATS).items() if key.startswith(parent)]
    return Reply(200, json.dumps(gcp_wire.page("items", own, dict(parse_qsl(url.query)))))
