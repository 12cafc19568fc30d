"""The JSON Schemas of the fleet file and of the stack outputs."""

import ast
import inspect
from functools import cache
from itertools import pairwise
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core.core_schema import ModelSchema

from accelfleet.config.fleet import KINDS, FleetSpec
from accelfleet.config.outputs import PrintedOutputs

_DIALECT = {"$schema": GenerateJsonSchema.schema_dialect}
_EXTENDS = {
    "type": "string",
    "format": "path",
    "description": "A base fleet file. This file is merged over it.",
}


def fleet_schema() -> dict[str, Any]:
    """The schema of a fleet file.

    Any file may be partial, but one without `extends` must also be a whole fleet.
    """
    whole = whole_schema()
    models = whole.pop("$defs")
    partial = {f"Partial{name}": _partial(model) for name, model in models.items()}
    rule = {"if": {"required": ["extends"]}, "else": {"$ref": "#/$defs/FleetSpec"}}
    return _DIALECT | _partial(whole) | rule | {"$defs": {"FleetSpec": whole} | models | partial}


def whole_schema() -> dict[str, Any]:
    """The schema of a fleet once its files are merged, and of `extends` itself."""
    schema = FleetSpec.model_json_schema(schema_generator=_Described)
    schema["properties"] = {"extends": _EXTENDS} | schema["properties"]
    schema["patternProperties"] = {"^x-": {"description": "Ignored: a place for YAML anchors."}}
    # In Python the class tells the kind. In a file, the key must.
    for model in KINDS.values():
        schema["$defs"][model.__name__].setdefault("required", []).append("kind")
    return schema


def _partial(schema: dict[str, Any]) -> dict[str, Any]:
    """A schema for an overlay.

    No key is required, and any may be null. A list replaces the base's, so it stays whole.
    """

    def or_null(entry: Any) -> Any:
        if not isinstance(entry, dict):
            return entry
        about = {key: entry[key] for key in ("description", "default") if key in entry}
        rest = {key: value for key, value in entry.items() if key not in (*about, "title")}
        return about | {"anyOf": [_partial(rest), {"type": "null"}]}

    partial: dict[str, Any] = {}
    for key, value in schema.items():
        if key == "$ref":
            partial[key] = value.replace("#/$defs/", "#/$defs/Partial")
        elif key in ("anyOf", "oneOf"):
            partial["anyOf"] = list(map(_partial, value))
        elif key in ("properties", "patternProperties"):
            partial[key] = {name: or_null(entry) for name, entry in value.items()}
        elif key not in ("required", "discriminator", "minProperties"):
            partial[key] = or_null(value) if key == "additionalProperties" else value
    return partial


def outputs_schema() -> dict[str, Any]:
    return _DIALECT | PrintedOutputs.model_json_schema(schema_generator=_Described)


class _Described(GenerateJsonSchema):
    """Describes each field by its docstring. Pydantic's own option would do so on every import."""

    def model_schema(self, schema: ModelSchema) -> JsonSchemaValue:
        described = super().model_schema(schema)
        for base in reversed(schema["cls"].__mro__):
            if issubclass(base, BaseModel) and base is not BaseModel:
                for name, text in _docstrings(base).items():
                    described["properties"].get(name, {})["description"] = text
        return described


@cache
def _docstrings(model: type) -> dict[str, str]:
    found = {}
    for pair in pairwise(ast.iter_child_nodes(ast.parse(inspect.getsource(model)).body[0])):
        match pair:
            case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                found[name] = inspect.cleandoc(text)
    return found
