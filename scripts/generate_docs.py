"""Write what is derived from the code: the fleet reference, the outputs' schema, permissions."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from accelfleet.clouds.aws.permissions import POLICY
from accelfleet.clouds.gcp.roles import ROLES
from accelfleet.config.fleet import KINDS
from accelfleet.config.schema import outputs_schema, whole_schema

DOCS = Path(__file__).resolve().parent.parent / "docs"
MARK = "<!-- Below this line, `make docs` writes this page from the model. -->\n"
_TYPES = {"integer": "whole number", "string": "text", "boolean": "true or false", "null": ""}
Schema = dict[str, Any]


def reference(schema: Schema) -> str:
    """A section for each model, in the order in which a reader meets them."""
    models = {"FleetSpec": schema} | schema["$defs"]
    order = ["FleetSpec", *(model.__name__ for model in KINDS.values())]
    sections = []
    for name in order:
        model = models[name]
        order += [n for n in dict.fromkeys(_references(model["properties"])) if n not in order]
        rows = (_row(key, field, model) for key, field in model["properties"].items())
        about = " ".join(model.get("description", "").split())
        sections.append(
            f"## {name}\n\n{about}{_uses(name, models)}\n\n"
            "| Key | Takes | Default | Meaning |\n|---|---|---|---|\n" + "\n".join(rows)
        )
    return "\n" + "\n\n".join(sections) + "\n"


def _uses(name: str, models: Schema) -> str:
    """Where in a file the model's keys go."""
    owners: dict[str, list[str]] = {}
    for owner, model in models.items():
        for key, field in model["properties"].items():
            if name in _references(field):
                path = f"{key}.NAME" if _takes(field).startswith("map of") else key
                owners.setdefault(path, []).append(f"[{owner}](#{owner.lower()})")
    places = (f"`{path}` in {', '.join(links)}" for path, links in owners.items())
    return f"\n\nThese keys go under {'; or '.join(places)}." if owners else ""


def _references(value: Any) -> Iterator[str]:
    if isinstance(value, dict) and "$ref" in value:
        yield value["$ref"].rpartition("/")[2]
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _references(item)


def _row(key: str, field: Schema, model: Schema) -> str:
    default = field.get("default")
    shown = (
        "" if default is None or isinstance(default, dict | list) else f"`{json.dumps(default)}`"
    )
    if key in model.get("required", ()):
        shown = "required"
    meaning = " ".join(field.get("description", "").split()).replace("|", "\\|")
    return f"| `{key}` | {_takes(field)} | {shown.replace(chr(34), '')} | {meaning} |"


def _takes(field: Schema) -> str:
    if "$ref" in field:
        name = field["$ref"].rpartition("/")[2]
        return f"[{name}](#{name.lower()})"
    if choices := field.get("anyOf") or field.get("oneOf"):
        return " or ".join(dict.fromkeys(filter(None, map(_takes, choices))))
    if isinstance(kinds := field.get("type"), list):
        return _takes({"anyOf": [{"type": kind} for kind in kinds]})
    if values := [field["const"]] if "const" in field else field.get("enum"):
        return ", ".join(f"`{value}`" for value in values)
    if field.get("type") == "array":
        return f"list of {_takes(field['items'])}"
    if isinstance(entry := field.get("additionalProperties"), dict):
        return f"map of {_takes(entry)}"
    kind = field.get("format") or field.get("type", "anything")
    return str(_TYPES.get(kind, "map" if kind == "object" else kind))


def halves() -> list[str]:
    """The policy as two, since IAM takes 6,144 characters in one."""
    head, _, statements = POLICY.read_text().partition("\n")
    first, mark, second = statements.partition('  {"Sid": "PlainEks"')
    return [f"{head}\n{first.rstrip().removesuffix(',')}\n]}}\n", f"{head}\n{mark}{second}"]


def permissions(page: str) -> str:
    """The page, with the policy and the table of roles that `doctor` checks."""
    header = "| Role | For | Not needed |\n|---|---|---|\n"
    rows = "".join(f"| `roles/{role.name}` | {role.purpose} | {role.unless} |\n" for role in ROLES)
    parts = {
        r"(?s)```json\n.*?```\n\n```json\n.*?```": "\n\n".join(
            f"```json\n{one}```" for one in halves()
        ),
        re.escape(header) + r"(\|.*\n)*": header + rows,
    }
    for pattern, text in parts.items():
        page, found = re.subn(pattern, text, page, count=1)
        assert found, f"docs/permissions.md has nothing like {pattern}"
    return page


def pages() -> dict[Path, str]:
    introduction = (DOCS / "fleet.md").read_text().partition(MARK)[0]
    return {
        DOCS / "fleet.md": introduction + MARK + reference(whole_schema()),
        DOCS / "permissions.md": permissions((DOCS / "permissions.md").read_text()),
        DOCS / "outputs.schema.json": json.dumps(outputs_schema(), indent=1) + "\n",
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
