"""Write what is derived from the code: the fleet reference, the outputs' schema, permissions."""

import json
import re
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from accelfleet.clouds.aws.permissions import POLICY
from accelfleet.clouds.gcp.roles import ROLES
from accelfleet.config.schema import outputs_schema, whole_schema

DOCS = Path(__file__).resolve().parent.parent / "docs"
MARK = "<!-- Below this line, `make docs` writes this page from the model. -->\n"
_TYPES = {"integer": "whole number", "string": "text", "boolean": "true or false", "null": ""}
Schema = dict[str, Any]
Rows = dict[str, str]
"""The lines of a table, by key."""


class Place(NamedTuple):
    """A section of the reference."""

    heading: str
    first: str = ""
    """Its most used keys. They follow the required ones, even if other places have them too."""
    about: bool = False
    """Whether the model's docstring says more than the heading and the row that links here."""

    @property
    def title(self) -> str:
        return self.heading.lstrip("# ")

    @property
    def anchor(self) -> str:
        return "#" + re.sub(r"[^\w -]", "", self.title.lower()).replace(" ", "-")


PLACES = {
    "FleetSpec": Place("## The top of the file", "aws gcp clusters tpu_requests teams budget"),
    "AwsSettings": Place("### The fleet's `aws`"),
    "GcpSettings": Place("### The fleet's `gcp`"),
    "Budget": Place("### The fleet's `budget`"),
    "SlotPolicy": Place("### The `slots` of the fleet or a pool"),
    "Reserve": Place("### The `reserve` in `slots`"),
    "EksSpec": Place("## An EKS cluster", "pools"),
    "EksPoolSpec": Place("### An EKS pool", "zones other_machines disk_gib", about=True),
    "Chart": Place("### One of an EKS cluster's `charts`"),
    "HyperPodSpec": Place("## A HyperPod cluster", "pools"),
    "HyperPodPoolSpec": Place("### A HyperPod pool", about=True),
    "HyperPodChart": Place("### A HyperPod cluster's `chart`"),
    "RestrictedPoolSpec": Place("### One of the `restricted_pools`", about=True),
    "Lustre": Place("### A restricted pool's `filesystem`"),
    "SharedLustre": Place("### The `restricted_filesystem`"),
    "SlurmSpec": Place("## A Slurm cluster"),
    "SlurmPoolSpec": Place("### A Slurm pool", "role partition"),
    "GkeSpec": Place("## A GKE cluster", "pools zone existing"),
    "GkePoolSpec": Place(
        "### A GKE pool",
        "gpu gpus_per_node tpu machine nodes slices capacity zone",
    ),
    "BootDisk": Place("### A GKE pool's `disk`"),
    "Hardware": Place("### A GKE pool's `hardware`"),
    "GkeNetwork": Place("### A GKE cluster's `network`"),
    "Maintenance": Place("### A GKE cluster's `maintenance`"),
    "AutoProvisioning": Place("### A GKE cluster's `auto_provisioning`"),
    "Buckets": Place("### A GKE cluster's `buckets`"),
    "clusters": Place("## Keys that clusters share", "network filesystem kubernetes protect"),
    "AwsNetwork": Place("### An AWS cluster's `network`"),
    "Filesystem": Place("### An AWS cluster's `filesystem`", "size_gib throughput"),
    "ControlPlaneSpec": Place("### An AWS cluster's `kubernetes`", "version existing admins"),
    "Scripts": Place("### The `scripts` of a cluster or pool"),
    "Timeouts": Place("### The `timeouts` of a cluster or TPU request"),
    "pools": Place("## Keys that pools share", "capacity zone price fallbacks fallback_after"),
    "Range": Place("### A range of `nodes` or `slices`"),
    "AwsCapacity": Place("### An AWS pool's `capacity`", about=True),
    "Taint": Place("### One of a pool's `taints`", about=True),
    "TpuRequestSpec": Place("## A TPU request", "tpu topology slices capacity zone identity"),
    "TpuNodeSpec": Place("### One of a request's `nodes`"),
    "TpuNetwork": Place("### A request's `network`"),
    "DataDisk": Place("### One of a request's `data_disks`"),
    "RequestIdentity": Place("### A request's `identity`"),
    "TeamSpec": Place("## A team", "quota access identity"),
    "TeamAccess": Place("### A team's `access`"),
    "TeamIdentity": Place("### A team's `identity`"),
}
"""In the page's order, by the name of a model in the schema, or of a family."""
FAMILIES = {
    "clusters": ["EksSpec", "HyperPodSpec", "SlurmSpec", "GkeSpec"],
    "pools": [
        "EksPoolSpec",
        "HyperPodPoolSpec",
        "SlurmPoolSpec",
        "RestrictedPoolSpec",
        "GkePoolSpec",
    ],
}
"""The models whose common keys get a table of their own."""


def reference(schema: Schema) -> str:
    """A section for each place in the file. A key with one meaning in several is given once."""
    models = {"FleetSpec": schema} | schema["$defs"]
    assert not (new := models.keys() - PLACES.keys()), f"Add {new} to PLACES in {__file__}"
    rows = {name: _rows(model, models) for name, model in models.items()}
    leading = {
        name: [*models.get(name, {}).get("required", ()), *place.first.split()]
        for name, place in PLACES.items()
    }
    rows |= _common(rows, leading)
    homes = _homes(rows, leading)
    sections = []
    for name, place in PLACES.items():
        table, elsewhere = [], dict[str, list[str]]()
        for key in dict.fromkeys([*leading[name], *rows[name]]):
            row = rows[name][key]
            if key in leading[name] or homes[row] == name:
                table.append(row)
            else:
                elsewhere.setdefault(homes[row], []).append(key)
        about = " ".join(models.get(name, {}).get("description", "").split()) * place.about
        header = ["| Key | Takes | Meaning |", "|---|---|---|"] * bool(table)
        parts = [place.heading, about, "\n".join(header + table), _pointers(elsewhere, rows)]
        sections.append("\n\n".join(filter(None, parts)))
    return "\n" + "\n\n".join(sections) + "\n"


def _common(rows: dict[str, Rows], leading: dict[str, list[str]]) -> dict[str, Rows]:
    """Each family's table. Where its members give a key two meanings, it has the commoner one."""
    found: dict[str, Rows] = {}
    for family, members in FAMILIES.items():
        taken = {row for table in found.values() for row in table.values()}
        counts = Counter(
            (key, row)
            for name in members
            for key, row in rows[name].items()
            if key not in leading[name] and row not in taken
        )
        found[family] = {}
        for (key, row), count in counts.most_common():
            if count > 1:
                found[family].setdefault(key, row)
    return found


def _homes(rows: dict[str, Rows], leading: dict[str, list[str]]) -> dict[str, str]:
    """Where each row stands: in a family's table, or the place that leads with it, or the first."""
    claims = [(row, name) for name in FAMILIES for row in rows[name].values()]
    claims += [(rows[name][key], name) for name in reversed(PLACES) for key in leading[name]]
    claims += [(row, name) for name in PLACES for row in rows[name].values()]
    return dict(reversed(claims))


def _pointers(elsewhere: dict[str, list[str]], rows: dict[str, Rows]) -> str:
    """The sentences that name a place's other keys, and link to their rows."""
    sentences = []
    for home, keys in sorted(elsewhere.items(), key=lambda pair: -len(pair[1])):
        place = PLACES[home]
        order = [*place.first.split(), *rows[home]]
        *rest, last = (f"`{key}`" for key in sorted(keys, key=order.index))
        listed = f"{', '.join(rest)} and {last}" if rest else last
        link = f"[{place.title[0].lower()}{place.title[1:]}]({place.anchor})"
        source = f"From the {link}" if home in FAMILIES else f"Like {link}"
        sentences.append(f"{source}, it takes {listed}.")
    return "\n".join(sentences)


def _rows(model: Schema, models: Schema) -> Rows:
    found = {}
    for key, field in model["properties"].items():
        takes, default = _takes(field, models), field.get("default")
        meaning = " ".join(field.get("description", "").split()).replace("|", "\\|")
        if key in model.get("required", ()):
            meaning = "Required." if "const" in field else f"Required. {meaning}"
        elif default is not False and (default or default == 0) and not isinstance(default, dict):
            meaning += f" Default: `{json.dumps(default).replace(chr(34), '')}`."
        found[key] = f"| `{key}` | {takes} | {meaning} |"
    return found


def _takes(field: Schema, models: Schema, many: bool = False) -> str:
    if "$ref" in field:
        name = field["$ref"].rpartition("/")[2]
        kind = models[name]["properties"].get("kind", {}).get("const")
        return f"[{kind or 'section' + 's' * many}]({PLACES[name].anchor})"
    if choices := field.get("anyOf") or field.get("oneOf"):
        each = (_takes(one, models, many) for one in choices)
        return " or ".join(dict.fromkeys(filter(None, each)))
    if isinstance(kinds := field.get("type"), list):
        return _takes({"anyOf": [{"type": kind} for kind in kinds]}, models, many)
    if values := [field["const"]] if "const" in field else field.get("enum"):
        return ", ".join(f"`{value}`" for value in values)
    if field.get("type") == "array":
        return f"list of {_takes(field['items'], models, True)}"
    if isinstance(entry := field.get("additionalProperties"), dict):
        return f"map of {_takes(entry, models, True)}"
    kind = field.get("format") or field.get("type", "anything")
    return str(_TYPES.get(kind, "map" if kind == "object" else kind)).removesuffix(" with a unit")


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
