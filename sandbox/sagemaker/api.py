"""A stateful fake of the part of SageMaker that HyperPod uses."""

import json
from collections.abc import Callable

from accelfleet.sandbox.aws import offers
from accelfleet.sandbox.calls import Api, Refusal
from accelfleet.sandbox.sagemaker import clusters, governance
from accelfleet.sandbox.sagemaker import nodes as sagemaker_nodes
from accelfleet.sandbox.sagemaker.model import ApiCall, invalid, validate
from accelfleet.sandbox.server import Reply, Request
from accelfleet.sandbox.store import FakeCloud, Json, Store

KINDS = ("cluster", "cluster-scheduler-config", "compute-quota")
_NAMING = ("ClusterName", "ResourceArn", "ComputeQuotaId", "ClusterSchedulerConfigId")


def _reply(outcome: Json | Refusal) -> Reply:
    status = 200
    if isinstance(outcome, Refusal):
        status, outcome = outcome.status, {"__type": outcome.code, "Message": str(outcome)}
    return Reply(status, json.dumps(outcome), "application/x-amz-json-1.1")


_API = Api(
    throttled=Refusal(400, "ThrottlingException", "Rate exceeded"),
    broken=Refusal(500, "InternalFailure", "The request failed because of an unknown error."),
    reply=_reply,
)


def handle(store: Store, request: Request) -> Reply:
    operation = request.headers.get("x-amz-target", "").rpartition(".")[2]
    if operation not in _OPERATIONS or not request.aws_scope:
        return _reply(Refusal(400, "UnknownOperationException", f"The sandbox has no {operation}."))
    region, body = request.aws_scope[0], json.loads(request.body or b"{}")

    def subject(cloud: FakeCloud) -> str:
        validate(operation, body)
        if operation in ("CreateComputeQuota", "CreateClusterSchedulerConfig"):
            return governance.name_of(body)
        given = next((str(body[key]) for key in _NAMING if key in body), "")
        for kind in KINDS:
            for arn, item in cloud.objects(kind).items():
                if given in (arn, arn[-12:]):
                    return str(item["name"])
        return given

    return _API.answer(
        store,
        subject,
        lambda cloud: _OPERATIONS[operation](ApiCall(cloud, region, body)),
        creates=operation.startswith("Create"),
    )


def _tags(call: ApiCall) -> Json:
    arn = call.body["ResourceArn"]
    for kind in KINDS:
        if item := call.objects(kind).get(arn):
            tags: Json = item["tags"]
            return tags
    raise invalid(f"Could not find resource {arn}.")


def _add_tags(call: ApiCall) -> Json:
    tags = _tags(call)
    new = {tag["Key"]: tag["Value"] for tag in call.body["Tags"]}
    if len(tags | new) > 50:
        raise invalid("A resource can have at most 50 tags.")
    tags.update(new)
    return {"Tags": call.body["Tags"]}


def _delete_tags(call: ApiCall) -> Json:
    for key in call.body["TagKeys"]:
        _tags(call).pop(key, None)
    return {}


def _list_tags(call: ApiCall) -> Json:
    # A page may be shorter than was asked for, and clients must cope.
    tags = [{"Key": key, "Value": value} for key, value in sorted(_tags(call).items())]
    return call.page("Tags", tags, most=10)


_OPERATIONS: dict[str, Callable[[ApiCall], Json]] = {
    "AddTags": _add_tags,
    "DeleteTags": _delete_tags,
    "ListTags": _list_tags,
    "SearchTrainingPlanOfferings": lambda call: offers.plans(call.cloud, call.region, call.body),
    **clusters.OPERATIONS,
    **governance.OPERATIONS,
    **sagemaker_nodes.OPERATIONS,
}
