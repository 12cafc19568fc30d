"""EC2's launch templates and their versions, whoever made them."""

from typing import Any
from urllib.parse import parse_qsl

from accelfleet.sandbox.aws.eks_objects import TEMPLATES
from accelfleet.sandbox.aws.wire import model, query, refused
from accelfleet.sandbox.calls import Refusal
from accelfleet.sandbox.server import Reply, Request
from accelfleet.sandbox.store import FakeCloud, Json, Store

VERSIONS = "launch-template-versions"
"""By a template's id: the `data` of each version, the first first, its `default` and its `tags`."""
_A_PAGE = 200
_KEPT_OF_INPUTS = (
    "blockDeviceMappings",
    "capacityReservationSpecification",
    "instanceMarketOptions",
    "instanceType",
    "networkInterfaces",
    "placement",
)
"""What the store keeps of a template that the stand-in makes."""


def handle(store: Store, request: Request) -> Reply | None:
    """Answer a call about launch templates. None for any other call to EC2."""
    form = dict(parse_qsl(request.body.decode()))
    works = {
        "CreateLaunchTemplate": _create,
        "CreateLaunchTemplateVersion": _add_version,
        "DescribeLaunchTemplateVersions": _versions,
    }
    if (action := form.get("Action", "")) not in works:
        return None
    call = _read(model("ec2").operation_model(action).input_shape, _nested(form))
    try:
        with store.open() as cloud:
            found = works[action](cloud, call)
    except Refusal as refusal:
        return refused("ec2", refusal)
    return query("ec2", action, {action: lambda: found})


def keep(cloud: FakeCloud, id_: str, inputs: Json) -> None:
    """Record the latest version of a template that the stand-in makes or edits."""
    data = _as_data({key: inputs[key] for key in _KEPT_OF_INPUTS if inputs.get(key)})
    item = cloud.objects(VERSIONS).setdefault(id_, {"data": [], "default": 1})
    item["data"] += [data] * (int(inputs["latestVersion"]) - len(item["data"]))


def find(cloud: FakeCloud, id_: str | None, name: str | None) -> str:
    """A template's id."""
    if id_ and id_ in cloud.objects(VERSIONS):
        return id_
    if id_:
        message = f"The specified launch template, with template ID {id_}, does not exist."
        raise Refusal(400, "InvalidLaunchTemplateId.NotFound", message)
    if found := _named(cloud, name):
        return found
    message = f"The specified launch template, with template name {name}, does not exist."
    raise Refusal(400, "InvalidLaunchTemplateName.NotFoundException", message)


def version(cloud: FakeCloud, id_: str, asked: str) -> Json:
    """One version, by its number or as `$Latest` or `$Default`."""
    return _version(id_, cloud.objects(TEMPLATES)[id_], cloud.objects(VERSIONS)[id_], asked)


def _version(id_: str, template: Json, item: Json, asked: str) -> Json:
    number = str({"$Latest": len(item["data"]), "$Default": item["default"]}.get(asked, asked))
    if not (number.isdecimal() and 1 <= int(number) <= len(item["data"])):
        message = f"Could not find launch template version {asked} for template {id_}."
        raise Refusal(400, "InvalidLaunchTemplateId.VersionNotFound", message)
    return {
        "LaunchTemplateId": id_,
        "LaunchTemplateName": template["name"],
        "VersionNumber": int(number),
        "DefaultVersion": int(number) == item["default"],
        "LaunchTemplateData": item["data"][int(number) - 1],
    }


def _named(cloud: FakeCloud, name: str | None) -> str | None:
    return next((k for k, one in cloud.objects(TEMPLATES).items() if one["name"] == name), None)


def _create(cloud: FakeCloud, call: Json) -> Json:
    if _named(cloud, name := call["LaunchTemplateName"]):
        code = "InvalidLaunchTemplateName.AlreadyExistsException"
        raise Refusal(400, code, "Launch template name already in use.")
    id_ = f"lt-{cloud.serial():017x}"
    tags = [tag for each in call.get("TagSpecifications", []) for tag in each.get("Tags", [])]
    cloud.objects(TEMPLATES)[id_] = {"name": name}
    data = call.get("LaunchTemplateData", {})
    cloud.objects(VERSIONS)[id_] = {"data": [data], "default": 1, "tags": tags}
    made = {"LaunchTemplateId": id_, "LaunchTemplateName": name, "Tags": tags}
    return {"LaunchTemplate": made | {"DefaultVersionNumber": 1, "LatestVersionNumber": 1}}


def _add_version(cloud: FakeCloud, call: Json) -> Json:
    id_ = find(cloud, call.get("LaunchTemplateId"), call.get("LaunchTemplateName"))
    source = call.get("SourceVersion")
    base = version(cloud, id_, source)["LaunchTemplateData"] if source else {}
    cloud.objects(VERSIONS)[id_]["data"].append(base | call.get("LaunchTemplateData", {}))
    return {"LaunchTemplateVersion": version(cloud, id_, "$Latest")}


def _versions(cloud: FakeCloud, call: Json) -> Json:
    """With no template named, `$Latest` and `$Default` ask for those of the whole account."""
    templates, items, asked = (
        cloud.objects(TEMPLATES),
        cloud.objects(VERSIONS),
        call.get("Versions"),
    )
    if call.keys() & {"LaunchTemplateId", "LaunchTemplateName"}:
        ids = [find(cloud, call.get("LaunchTemplateId"), call.get("LaunchTemplateName"))]
        asked = asked or [str(n + 1) for n in range(len(items[ids[0]]["data"]))]
    elif asked and set(asked) <= {"$Latest", "$Default"}:
        ids = list(items)
    else:
        raise Refusal(400, "MissingParameter", "Specify a launch template's name or id.")
    every = (_version(id_, templates[id_], items[id_], one) for id_ in ids for one in asked)
    found = [*{(one["LaunchTemplateId"], one["VersionNumber"]): one for one in every}.values()]
    start = int(call.get("NextToken", 0))
    end = start + call.get("MaxResults", _A_PAGE)
    more = {"NextToken": str(end)} if end < len(found) else {}
    return {"LaunchTemplateVersions": found[start:end]} | more


def _as_data(value: Any) -> Any:
    """The provider's arguments as EC2 spells them. It takes some booleans as text."""
    if isinstance(value, dict):
        names = {key: key[0].upper() + key[1:] for key in value} | {"securityGroups": "Groups"}
        return {names[key]: _as_data(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_as_data(item) for item in value]
    if isinstance(value, float):
        return int(value)
    return {"true": True, "false": False}.get(value, value)


def _nested(form: dict[str, str]) -> Json:
    tree: Json = {}
    for key, value in form.items():
        *parents, last = key.split(".")
        node = tree
        for parent in parents:
            node = node.setdefault(parent, {})
        node[last] = value
    return tree


def _read(shape: Any, sent: Any) -> Any:
    """A part of a form, with the names and types that boto3 gives it."""
    if shape.type_name == "list":
        return [_read(shape.member, sent[n]) for n in sorted(sent, key=int)]
    if shape.type_name != "structure":
        convert: dict[str, Any] = {"boolean": "true".__eq__, "integer": int, "long": int}
        return convert.get(shape.type_name, str)(sent)
    found = {}
    for name, member in shape.members.items():
        key = member.serialization.get("queryName") or member.serialization.get("name", name)
        if (part := sent.get(key[0].upper() + key[1:])) is not None:
            found[name] = _read(member, part)
    return found
