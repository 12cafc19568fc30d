"""Hold a call to Compute Engine, and its reply, against Google's discovery document."""

import json
import re
from functools import cache
from importlib.metadata import distribution
from urllib.parse import urlsplit

import jsonschema

_FORMATS = {
    "int64": r"^-?\d+$",
    "google-duration": r"^\d+(\.\d+)?s$",
    "google-datetime": r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)$",
}


@cache
def _document():
    path = "googleapiclient/discovery_cache/documents/compute.v1.json"
    return json.loads(distribution("google-api-python-client").locate_file(path).read_bytes())


def _schema(part):
    """As JSON Schema, in which a field that Google does not list is a fault."""
    if "$ref" in part:
        return _named(part["$ref"])
    found = {key: part[key] for key in ("type", "enum") if key in part}
    if part.get("format") in _FORMATS:
        found["pattern"] = _FORMATS[part["format"]]
    if "items" in part:
        found["items"] = _schema(part["items"])
    if part.get("type") == "object":
        found["properties"] = {k: _schema(v) for k, v in part.get("properties", {}).items()}
        values = part.get("additionalProperties")
        found["additionalProperties"] = _schema(values) if values else False
    return found


@cache
def _named(name):
    return _schema(_document()["schemas"][name])


def check(resource, verb, path, request, reply=None):
    """Raise unless one method of `resource` has this path, and takes and gives these bodies."""
    [method] = [
        one
        for one in _document()["resources"][resource]["methods"].values()
        if one["httpMethod"] == verb
        and re.fullmatch(
            f"/{_document()['servicePath']}{re.sub('{.*?}', '[^/]+', one['path'])}",
            urlsplit(path).path,
        )
    ]
    for key, body in (("request", request), ("response", reply)):
        if body is not None:
            jsonschema.Draft202012Validator(_schema(method[key])).validate(body)
