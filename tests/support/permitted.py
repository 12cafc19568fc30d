"""Hold each call that the sandbox receives against the permissions in docs/permissions.md."""

import json
import re
from functools import cache
from urllib.parse import parse_qsl, urlsplit

from accelfleet.sandbox.aws.wire import model
from accelfleet.sandbox.kubernetes.api import PREFIX
from support.tools import ROOT

PAGE = (ROOT / "docs" / "permissions.md").read_text()
POLICIES = [json.loads(text) for text in re.findall(r"```json\n(.*?)```", PAGE, re.S)[:2]]
ACTIONS = {action for one in POLICIES for each in one["Statement"] for action in each["Action"]}
BY_HAND = "by-hand"
"""In the user agent of a test's own client, which acts as a person would."""
_PREFIXES = {"tagging": "tag"}
"""IAM's names for services, where a request is signed for another."""
_GROUP = r"/compute/v1/.*/instanceGroupManagers/[^/]+"
_ROLES = {
    r"POST .*:testIamPermissions|GET /cloudbilling/.*": None,
    r"POST /v1/.*:generateAccessToken": "iam.serviceAccountTokenCreator",
    rf"GET /compute/.*|POST {_GROUP}/listManagedInstances": "compute.viewer",
    r"POST /compute/v1/.*/advice/capacity": "compute.viewer",
    r"POST /compute/v1/.*/advice/calendarMode": "compute.futureReservationUser",
    rf"POST {_GROUP}/(delete|recreate)Instances": "compute.instanceAdmin.v1",
    r"POST /compute/v1/.*/instances/[^/]+/reset": "compute.instanceAdmin.v1",
    r"\w+ /v1/projects/.*/locations/.*/(clusters|operations|serverConfig).*": "container.admin",
    r"\w+ /v2(alpha1)?/projects/.*": "tpu.admin",
    r"\w+ /artifactregistry/.*": "artifactregistry.admin",
    r"\w+ /storage/.*": "storage.admin",
    r"GET /cloudquotas/.*": "cloudquotas.viewer",
    r"GET /serviceusage/.*": "serviceusage.serviceUsageAdmin",
    r"GET /iam/v1/projects/[^/]+/serviceAccounts": "iam.serviceAccountUser",
}
"""Google's methods, each with a predefined role that allows it. None for those that need none."""


def undocumented(requests):
    """What these requests need that the page does not list. Kubernetes has a real judge."""
    ours = (one for one in requests if BY_HAND not in one.headers.get("user-agent", ""))
    lacking = (_lacking(one) for one in ours if not one.path.startswith(PREFIX))
    return sorted(set(filter(None, lacking)))


def _lacking(request):
    line = f"{request.method} {urlsplit(request.path).path}"
    if request.aws_scope:
        service = request.aws_scope[1]
        action = f"{_PREFIXES.get(service, service)}:{_operation(service, request, line)}"
        # The identity that takes on the deployer's role needs this one, and not the role.
        return action not in {*ACTIONS, "sts:AssumeRole"} and action
    role = next((role for calls, role in _ROLES.items() if re.fullmatch(calls, line)), line)
    return role and f"`roles/{role}`" not in PAGE and role


def _operation(service, request, line):
    if target := request.headers.get("x-amz-target"):
        return target.rpartition(".")[2]
    if action := dict(parse_qsl(request.body.decode())).get("Action"):
        return action
    return next((name for route, name in _routes(service) if re.fullmatch(route, line)), line)


@cache
def _routes(service):
    operations = map(model(service).operation_model, model(service).operation_names)
    return [
        (f"{one.http['method']} {re.sub('{.*?}', '[^/]*', one.http['requestUri'])}", one.name)
        for one in operations
    ]
