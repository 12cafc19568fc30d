"""The inputs of a node pool that another tool made. All that a fleet does not edit stays."""

from __future__ import annotations

from collections.abc import Iterator

import pulumi

from accelfleet.catalog.kubernetes import is_at
from accelfleet.components.gcp.gke import overrides, upgrades
from accelfleet.components.gcp.gke.likeness import fields_of, inputs_like
from accelfleet.config.base import Problem, merge
from accelfleet.config.data import Json, at
from accelfleet.config.gke.overrides import camel
from accelfleet.config.gke.pool import GkePoolSpec
from accelfleet.config.outputs import Bounds
from accelfleet.dynamic_providers import process
from accelfleet.kinds.gke import facts
from accelfleet.kinds.gke.takeover import Handling, wanted_labels, wanted_taints
from accelfleet.kinds.live import Live
from accelfleet.kinds.takeover import Treatment

_NEVER_IGNORED = (
    "name project location initialNodeCount nodeCount autoscaling management nodeConfig"
)
"""The provider keeps a count that the inputs leave out, and refuses to create a pool with both."""
_IMPORTS_IN_THE_CLEAR = (3, 174)
"""From this engine on, an import records the provider's inputs in place of the program's."""


def arguments(
    first: str, spec: GkePoolSpec, vms: Bounds, sizes: Json, how: Handling, on_channel: bool | None
) -> tuple[Json, list[str]]:
    """A node pool's arguments, and the paths to ignore. `sizes` are those of a pool of ours."""
    model = how.model
    assert model
    _, project, _, location, _, cluster, _, name = how.path.split("/")
    inputs, _ = inputs_like(model.described)
    live, config = facts.keys_of(model, project), inputs["nodeConfig"]
    edited = ["nodeConfig.labels"]

    config["labels"] = wanted_labels(first, spec, model) or None
    taints = wanted_taints(spec, model)
    listed = [{"key": t.key, "value": t.value, "effect": t.api_effect} for t in taints]
    config["taints"] = listed or None
    # Any list would replace them all, and the state of an imported pool has none to compare with.
    now = facts.taints_of(model.described)
    if how.knows_taints or sorted(map(facts.as_text, taints)) != sorted(map(facts.as_text, now)):
        edited.append("nodeConfig.taints")
    for path, wanted in zip(("diskType", "diskSizeGb"), spec.boot_disk(), strict=True):
        if config.get(path, wanted) != wanted:
            config[path] = wanted
            edited.append(f"nodeConfig.{path}")
    if spec.version and not is_at(model.version, spec.version):
        edited.append("version")
    inputs["version"] = spec.version if "version" in edited else model.version
    inputs |= _sizes(vms, sizes, model, how.is_new) | _upkeep(spec, model, live, on_channel)
    if metadata := config.get("metadata"):
        config["metadata"] = {key: pulumi.Output.secret(text) for key, text in metadata.items()}
        # An ignored input is recorded as the provider read it, which is in the clear.
        if how.treatment is Treatment.IMPORT or how.readable_metadata == metadata:
            edited.append("nodeConfig.metadata")

    # The provider records an imported pool's cluster by its name, and the state is read by
    # `location`. The path tells what a killed create made.
    parent = how.path.partition("/nodePools/")[0] if how.is_new else cluster
    inputs |= {"name": name, "project": project, "location": location, "cluster": parent}
    inputs["nodeConfig"] = {key: value for key, value in config.items() if value is not None}
    given = {} if how.treatment is Treatment.IMPORT else spec.overrides
    paths = [
        *(key for key in fields_of("NodePoolArgs") if key not in _NEVER_IGNORED.split()),
        *(f"nodeConfig.{key}" for key in fields_of("NodePoolNodeConfigArgs")),
    ]
    ignored = [path for path in paths if path not in edited and not overrides.sets(given, path)]
    return overrides.laid_over(inputs, given), [] if how.is_new else ignored


def _sizes(vms: Bounds, ours: Json, model: Live, is_new: bool) -> Json:
    """An autoscaler's limits stay as they were written, for each zone or in total, until edited."""
    scaling = dict(model.described.get("autoscaling", {}))
    scaled = scaling.pop("enabled", False)
    if not (scaled and model.bounds == (vms.min, vms.max)):
        if "autoscaling" not in ours:
            return {"nodeCount": ours["node_count"]}
        policy = {key: scaling[key] for key in scaling if scaled and key == "locationPolicy"}
        scaling = {camel(key): value for key, value in ours["autoscaling"].items()} | policy
    start = {"initialNodeCount": vms.min} if is_new else {}
    return start | {"autoscaling": {key: value for key, value in scaling.items() if value}}


def _upkeep(spec: GkePoolSpec, model: Live, live: Json, on_channel: bool | None) -> Json:
    repairs = live["auto_repair"] if spec.auto_repair is None else spec.auto_repair
    upgraded = bool(at(model.described, "management.autoUpgrade"))
    if spec.states_upgrades() and spec.upgrades() != live["auto_upgrade"]:
        upgraded = upgrades.arguments(spec, on_channel)["management"]["auto_upgrade"]
    held = at(model.described, "maintenancePolicy.exclusionUntilEndOfSupport.enabled")
    return {
        "management": {"autoRepair": repairs, "autoUpgrade": upgraded},
        "maintenancePolicies": upgrades.EXCLUSION if held else None,
    }


def problems(spec: GkePoolSpec, how: Handling) -> Iterator[Problem]:
    """What only the provider's own arguments show. Paths start at the pool's keys."""
    if not how.model or not (how.is_new or how.treatment is Treatment.IMPORT):
        return
    inputs, lacking = inputs_like(how.model.described)
    name = how.model.described["name"]
    if how.is_new and lacking:
        yield Problem(
            ("slices" if spec.tpu_slice() else "nodes",),
            f"A new node pool cannot be made like {name!r}, since Google's provider cannot send "
            f"its {', '.join(lacking)}. Create it with gcloud, and `up` then adopts it.",
        )
    # Any value may be a secret, unless it is a switch or a name that the state has anyway.
    harmless = {one.lower() for one in ("", "true", "false", *how.path.split("/")[1::2])}
    metadata = at(inputs, "nodeConfig.metadata") or {}
    unsafe = [key for key, text in metadata.items() if text.lower() not in harmless]
    if unsafe and not how.is_new and process.engine_is_at_least(*_IMPORTS_IN_THE_CLEAR):
        yield Problem(
            ("adopt",),
            f"The metadata {unsafe[0]!r} of the node pool {name!r} may hold a secret, and this "
            "Pulumi engine would write it to the state unencrypted. Run this one `up` with an "
            "engine from 3.125 to 3.173, or keep `managed: false`.",
        )
    if not how.is_new and merge(inputs, spec.overrides) != inputs:
        yield Problem(
            ("overrides",),
            f"These would change the node pool {name!r}, and adoption changes nothing. It keeps "
            "its settings without them. Remove them, and add them afterwards.",
        )
