"""What the clouds say of the caller: IAM's simulator, testIamPermissions and Service Usage.

Everything is allowed and on, but for what a fault names. Only these answers change: the sandbox's
other calls do not enforce them.
"""

import json
import re
from fnmatch import fnmatch
from urllib.parse import parse_qsl, urlsplit

from accelfleet.sandbox.aws.resources import ACCOUNT
from accelfleet.sandbox.aws.wire import members, query, refused
from accelfleet.sandbox.calls import Refusal
from accelfleet.sandbox.gcp import wire as gcp_wire
from accelfleet.sandbox.server import Reply, Request
from accelfleet.sandbox.store import FakeCloud, Json, Store

FAULTS = {
    "deny": "`doctor` is told that you lack a permission, such as sagemaker:CreateCluster.",
    "api-off": "`doctor` is told that a Google API, such as `tpu`, is off.",
}
CALLER = f"arn:aws:sts::{ACCOUNT}:assumed-role/deployer/sandbox"
_ROLE = f"arn:aws:iam::{ACCOUNT}:role/sandbox/deployer"
_APIS = (
    *("artifactregistry", "cloudbilling", "cloudquotas", "cloudresourcemanager", "compute"),
    *("container", "iam", "iamcredentials", "serviceusage", "storage", "tpu"),
)
_A_PAGE = 100


def inject(cloud: FakeCloud, fault: str, name: str) -> str:
    name = name.removesuffix(".googleapis.com")
    if fault == "api-off" and name not in _APIS:
        raise ValueError(f"The sandbox has no API {name!r}. Use one of: {', '.join(_APIS)}.")
    if fault == "deny" and not re.search("[.:]", name):
        raise ValueError("Name a permission, as in sagemaker:CreateCluster or tpu.nodes.create.")
    cloud.arm(fault, name)
    return (
        f"{name} is {'denied' if fault == 'deny' else 'off'} until `sandbox inject clear {name}`."
    )


def handle(store: Store, request: Request) -> Reply | None:
    """Answer a call about permissions. None for a call that is another part's to answer."""
    path = urlsplit(request.path).path
    if request.aws_scope and request.aws_scope[1] == "iam":
        return _iam(dict(parse_qsl(request.body.decode())), _armed(store, "deny"))
    tests = request.method == "POST" and path.endswith(":testIamPermissions")
    if not (tests or re.fullmatch("/serviceusage/v1/projects/[^/]+/services", path)):
        return None
    off, denied = _armed(store, "api-off"), _armed(store, "deny")
    if (api := path.split("/")[1]) in off:
        return gcp_wire.api_is_off(api)
    if tests:
        held = [p for p in json.loads(request.body)["permissions"] if not _among(p, denied)]
        return Reply(200, json.dumps({"permissions": held} if held else {}))
    if _among("serviceusage.services.list", denied):
        return gcp_wire.forbidden("Permission denied to list services.", "AUTH_PERMISSION_DENIED")
    only_on = dict(parse_qsl(urlsplit(request.path).query)).get("filter") == "state:ENABLED"
    services = [
        {
            "name": f"projects/123456789012/services/{api}.googleapis.com",
            "state": "DISABLED" if api in off else "ENABLED",
        }
        for api in _APIS
        if not (only_on and api in off)
    ]
    return Reply(200, json.dumps({"services": services}))


def _armed(store: Store, fault: str) -> list[str]:
    return [armed[1] for armed in store.look().data.get("faults", []) if armed[0] == fault]


def _among(name: str, patterns: list[str]) -> bool:
    return any(fnmatch(name.lower(), pattern.lower()) for pattern in patterns)


def _iam(form: dict[str, str], denied: list[str]) -> Reply:
    def get_role() -> Json:
        if form["RoleName"] != _ROLE.rpartition("/")[2]:
            raise Refusal(404, "NoSuchEntity", f"The role {form['RoleName']} cannot be found.")
        return {"Role": {"Arn": _ROLE, "Path": "/sandbox/", "RoleName": form["RoleName"]}}

    def simulate() -> Json:
        if not re.fullmatch(r"arn:[\w-]+:iam::\d+:(user|group|role)/.+", form["PolicySourceArn"]):
            raise Refusal(400, "InvalidInput", f"Invalid Entity Arn: {form['PolicySourceArn']}")
        actions, start = members(form, "ActionNames.member"), int(form.get("Marker", 0))
        results = [
            {
                "EvalActionName": a,
                "EvalDecision": "implicitDeny" if _among(a, denied) else "allowed",
            }
            for a in actions[start : start + _A_PAGE]
        ]
        more = {"Marker": str(start + _A_PAGE)} if actions[start + _A_PAGE :] else {}
        return {"EvaluationResults": results, "IsTruncated": bool(more), **more}

    action = form.get("Action", "")
    try:
        if _among(f"iam:{action}", denied):
            message = f"User: {CALLER} is not authorized to perform: iam:{action}"
            raise Refusal(403, "AccessDenied", message)
        return query("iam", action, {"GetRole": get_role, "SimulatePrincipalPolicy": simulate})
    except Refusal as refusal:
        return refused("iam", refusal)
