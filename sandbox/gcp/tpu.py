"""A stateful fake of Cloud TPU's queued resources, over REST."""

import copy
import json
import re
from contextlib import suppress
from datetime import UTC, datetime
from urllib.parse import parse_qsl, unquote, urlsplit

from accelfleet.catalog import tpu as catalog
from accelfleet.catalog.machine import HardwareError
from accelfleet.sandbox import stock
from accelfleet.sandbox.calls import Api, Refusal
from accelfleet.sandbox.gcp import wire as gcp_wire
from accelfleet.sandbox.server import Reply, Request
from accelfleet.sandbox.store import GONE, FakeCloud, Json, Store

KIND = "queued-resource"
QUEUED = ("CREATING", "ACCEPTED", "WAITING_FOR_RESOURCES")
_PROJECT_NUMBER = "314159265358"
_ROUTE = re.compile(
    r"/v2/(projects/[^/]+/locations/[^/]+)/(queuedResources|operations)(?:/([^/]+))?"
)
_DELETABLE = ("ACCEPTED", "WAITING_FOR_RESOURCES", "SUSPENDED", "FAILED")
_TYPE = "type.googleapis.com/google."


def _reply(outcome: Json | Refusal) -> Reply:
    if isinstance(outcome, Refusal):
        return gcp_wire.refused(outcome)
    return Reply(200, json.dumps(outcome))


_API = Api(
    throttled=Refusal(429, "RESOURCE_EXHAUSTED", "Quota exceeded for requests per minute."),
    broken=Refusal(503, "UNAVAILABLE", "The service is currently unavailable."),
    reply=_reply,
)


def handle(store: Store, request: Request) -> Reply:
    url = urlsplit(request.path)
    query = dict(parse_qsl(url.query))
    if url.path.endswith(":generateAccessToken"):  # IAM's one call, for impersonation.
        return _reply({"accessToken": "impersonated", "expireTime": "2999-01-01T00:00:00Z"})
    if not (route := _ROUTE.fullmatch(unquote(url.path))):
        return _reply(Refusal(404, "NOT_FOUND", f"The sandbox does not serve {url.path}."))
    parent, collection, id_ = route.groups()
    name = f"{parent}/{collection}/{id_}"

    def act(cloud: FakeCloud) -> Json:
        if collection == "operations":
            return _operation(_find(cloud, "tpu-operation", name))
        if request.method == "GET":
            return _described(_find(cloud, KIND, name)) if id_ else _list(cloud, parent, query)
        for operation in cloud.objects("tpu-operation").values():
            if query.get("requestId", False) == operation["request"]:
                return _operation(operation)
        if request.method == "POST":
            return _create(cloud, parent, query, request.body)
        return _delete(cloud, parent, _find(cloud, KIND, name), query)

    subject = id_ or query.get("queuedResourceId", "")
    return _API.answer(store, lambda _: subject, act, creates=request.method == "POST")


def state(name: str, initiator: str | None = None, error: tuple[int, str] | None = None) -> Json:
    """The step into a state."""
    data = {"error": {"code": error[0], "message": error[1]}} if error else {}
    key = "accepted" if name == "WAITING_FOR_RESOURCES" else name.lower()
    initiated = {"stateInitiator": initiator} if initiator else {}
    return {"state": {"state": name, f"{key}Data": data, **initiated}}


def _find(cloud: FakeCloud, kind: str, name: str) -> Json:
    if name not in (objects := cloud.objects(kind)):
        raise Refusal(404, "NOT_FOUND", f"Resource '{name}' was not found")
    return objects[name]


def _invalid(message: str) -> Refusal:
    return Refusal(400, "INVALID_ARGUMENT", message)


def _parsed(body: bytes) -> Json:
    """The request by the API's own message types, which also turns integer enums into names."""
    from google.cloud import tpu_v2
    from google.protobuf import json_format

    try:
        return json_format.MessageToDict(json_format.Parse(body, tpu_v2.QueuedResource.pb()()))
    except json_format.ParseError as error:
        raise _invalid(str(error)) from None


def _check(id_: str, body: Json) -> None:
    if not re.fullmatch(r"[A-Za-z0-9_.~+%-]+", id_):
        raise _invalid(f"{id_!r} is not a valid queued resource id.")
    if not (specs := body.get("tpu", {}).get("nodeSpec")):
        raise _invalid("At least one node spec is required.")
    for spec in specs:
        node = spec.get("node", {})
        labels = [f"{key}={value}" for key, value in node.get("labels", {}).items()]
        for message, broken in {
            "A node spec needs a parent.": "parent" not in spec,
            "A node needs a runtimeVersion.": "runtimeVersion" not in node,
            "A node needs one of acceleratorType and acceleratorConfig.": (
                ("acceleratorType" in node) == ("acceleratorConfig" in node)
            ),
            "This API does not serve tpu7x.": node.get("acceleratorType", "").startswith("tpu7"),
            "A node takes one of networkConfig and networkConfigs.": (
                "networkConfig" in node and "networkConfigs" in node
            ),
            "nodeCount must be greater than 1.": "multisliceParams" in spec
            and spec["multisliceParams"].get("nodeCount", 0) < 2,
            "A label is not valid.": not all(
                re.fullmatch(r"[a-z][a-z0-9_-]{0,62}=[a-z0-9_-]{0,63}", label) for label in labels
            ),
        }.items():
            if broken:
                raise _invalid(message)


def _create(cloud: FakeCloud, parent: str, query: Json, raw: bytes) -> Json:
    id_, body = query.get("queuedResourceId", ""), _parsed(raw)
    name = f"{parent}/queuedResources/{id_}"
    _check(id_, body)
    if name in cloud.objects(KIND):
        raise Refusal(409, "ALREADY_EXISTS", f"Resource '{name}' already exists")
    if cloud.strikes("over-quota", id_):
        zone = parent.rpartition("/")[2]
        message = f"Quota 'TPUPerProjectPerZoneForTPUAPI' exhausted. Limit 0 in zone {zone}"
        raise Refusal(429, "RESOURCE_EXHAUSTED", message)
    # The serial number keeps creation times apart, however fast requests come.
    moment = datetime.fromtimestamp(cloud.now, UTC).strftime("%Y-%m-%dT%H:%M:%S")
    item = {"name": id_, "path": name, "body": body, "created": f"{moment}.{cloud.serial():09}Z"}
    cloud.objects(KIND)[name] = item
    queue(cloud, item)
    response = {"@type": f"{_TYPE}cloud.tpu.v2.QueuedResource", "name": name}
    return _begin(cloud, parent, query, response, steps=1)


def slice_of(node: Json) -> catalog.Slice:
    config = node.get("acceleratorConfig", {})
    named = {generation.api_version: generation.name for generation in catalog.GENERATIONS}
    shaped = f"{named.get(config.get('type'))}-{config.get('topology')}"
    return catalog.lookup(node.get("acceleratorType") or shaped)


def _shortage(cloud: FakeCloud, item: Json) -> stock.Shortage | None:
    """A request gets all of its slices or none."""
    if (body := item["body"]).get("reservationName"):
        return None
    names: list[str | None] = [item["path"].split("/")[3]]
    for spec in body["tpu"]["nodeSpec"]:
        with suppress(HardwareError):
            names += stock.slice_names(slice_of(spec["node"]))
    return stock.shortage(cloud, *names, stock.SPOT if "spot" in body else stock.ON_DEMAND)


def queue(cloud: FakeCloud, item: Json) -> None:
    """Plan a request's way through the queue. One that `waits` has a slow shortage."""
    steps = [state("WAITING_FOR_RESOURCES"), state("PROVISIONING"), state("ACTIVE")]
    policy = item["body"].get("queueingPolicy", {})
    late, shortage = None, _shortage(cloud, item)
    exhausted = state("FAILED", "SERVICE", (8, "There is no more capacity in the zone."))
    item["waits"] = shortage is stock.Shortage.SLOW
    if cloud.strikes("stockout", item["name"]):
        steps[1:] = [exhausted]
    elif shortage is stock.Shortage.TOLD:
        steps[1:], late = [exhausted], _moment(cloud, policy, "After", "startTime")
    elif cloud.strikes("fail-create", item["name"]):
        steps[1:] = [state("FAILED", "SERVICE", (13, "An internal error has occurred."))]
    elif not shortage and cloud.strikes("stuck-provisioning", item["name"]):
        del steps[2:]
    elif shortage or cloud.strikes("long-queue", item["name"]):
        late = _moment(cloud, policy, "Until", "endTime")
        expired = state("FAILED", "SERVICE", (4, "The request expired before it got capacity."))
        steps[1:] = [expired] if late else []
    else:
        late = _moment(cloud, policy, "After", "startTime")
    cloud.schedule(item, {} if "state" in item else state("CREATING"), *steps)
    for step in item["steps"][1:]:
        step[0] = max(step[0], late or 0)


def _moment(cloud: FakeCloud, policy: Json, side: str, end: str) -> float | None:
    if duration := policy.get(f"valid{side}Duration"):
        return cloud.now + float(duration.removesuffix("s"))
    time = policy.get(f"valid{side}Time") or policy.get("validInterval", {}).get(end)
    return datetime.fromisoformat(time).timestamp() if time else None


def _delete(cloud: FakeCloud, parent: str, item: Json, query: Json) -> Json:
    now = item["state"]["state"]
    steps = [state("DELETING"), GONE]
    if now == "ACTIVE" and query.get("force") == "true":
        steps.insert(0, state("SUSPENDING", "USER"))
    elif now not in _DELETABLE:
        raise Refusal(
            400,
            "FAILED_PRECONDITION",
            f"DeleteQueuedResource is not supported when state is {now} "
            f"(must be one of [{' '.join(_DELETABLE)}])",
        )
    cloud.schedule(item, *steps)
    return _begin(cloud, parent, query, {"@type": f"{_TYPE}protobuf.Empty"}, len(steps) - 1)


def _begin(cloud: FakeCloud, parent: str, query: Json, response: Json, steps: int) -> Json:
    name = f"{parent}/operations/operation-{cloud.serial()}"
    operation = {"name": name, "request": query.get("requestId"), "response": response}
    cloud.objects("tpu-operation")[name] = operation
    cloud.schedule(operation, {"done": False}, *[{}] * (steps - 1), {"done": True})
    return _operation(operation)


def _operation(item: Json) -> Json:
    return {key: item[key] for key in ("name", "done", "response")[: 3 if item["done"] else 2]}


def _described(item: Json) -> Json:
    body: Json = copy.deepcopy(item["body"])
    for spec in body["tpu"]["nodeSpec"]:
        spec["parent"] = re.sub("(?<=^projects/)[^/]+", _PROJECT_NUMBER, spec["parent"])
        added = ("schedulingConfig", "serviceAccount", "shieldedInstanceConfig")
        spec["node"] = {key: {} for key in added} | spec["node"] | {"queuedResource": item["path"]}
    return body | {"name": item["path"], "createTime": item["created"], "state": item["state"]}


def _list(cloud: FakeCloud, parent: str, query: Json) -> Json:
    prefix = parent.removesuffix("-") if parent.endswith("/-") else f"{parent}/"
    items = [item for name, item in cloud.objects(KIND).items() if name.startswith(prefix)]
    start = int(query.get("pageToken") or 0)
    end = start + min(int(query.get("pageSize") or 10), 10)
    page: Json = {"queuedResources": [_described(item) for item in items[start:end]]}
    return page | ({"nextPageToken": str(end)} if end < len(items) else {})
