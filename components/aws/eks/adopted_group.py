"""A node group that another tool made: recorded as it is, edited in place, or handed back."""

from collections.abc import Mapping
from dataclasses import replace

import pulumi
from pulumi_aws import eks

from accelfleet.components import inputs
from accelfleet.components.aws import timeouts
from accelfleet.components.aws.control_plane import ControlPlane
from accelfleet.components.aws.eks.launch_template import SCRATCH_TAG
from accelfleet.components.aws.eks.node_group import (
    Pool,
    scaling,
    shrink_problems,
    template_tags,
)
from accelfleet.components.cluster import refuse
from accelfleet.config.base import Problem, merge
from accelfleet.config.data import Json
from accelfleet.config.eks.cluster import EksPoolSpec
from accelfleet.config.eks.overrides import as_inputs
from accelfleet.dynamic_providers.adoption import Adoption
from accelfleet.kinds.aws.account_facts import Placement
from accelfleet.kinds.eks.adopted import EMPTY_TAG, SECRET, is_kept_empty
from accelfleet.kinds.eks.differences import as_sent
from accelfleet.kinds.eks.group_keys import taint_text
from accelfleet.kinds.eks.takeover import Foreign
from accelfleet.kinds.takeover import Treatment

_AS_THEY_ARE = (
    "amiType",
    "capacityType",
    "diskSize",
    "instanceTypes",
    "nodeRepairConfig",
    "releaseVersion",
    "remoteAccess",
    "updateConfig",
    "version",
)
"""Inputs that EKS describes under the same names."""
_NEVER_SENT = ("nodeRoleArn", "subnetIds", "warmPoolConfig")
_OVERRIDABLE = ("nodeRepairConfig", "releaseVersion", "updateConfig")


class AdoptedGroup(Pool):
    """The pool `pool` of the cluster `name`. Its node group has the URN that ours would have."""

    def __init__(
        self,
        name: str,
        spec: EksPoolSpec,
        *,
        pool: str,
        place: Placement,
        control_plane: ControlPlane,
        protect: bool,
        tags: Mapping[str, str],
        opts: pulumi.ResourceOptions,
    ) -> None:
        found, child = place.foreign, f"{name}.{spec.first_name(pool)}"
        assert found
        group, shape, editing = found.group, found.shape, found.treatment is Treatment.KEEP
        if editing:
            problems = [*_version_problems(spec, group)]
            problems += shrink_problems(spec, place) if protect else ()
            refuse(problem.under(name, "pools", pool) for problem in problems)
        if shape.reservation and inputs.current().is_secret(shape.reservation, whole=True):
            shape = replace(shape, reservation=SECRET)
        super().__init__(shape.parent_name(child), opts)
        id_, inside = (
            f"{group['clusterName']}:{group['nodegroupName']}",
            pulumi.ResourceOptions(parent=self),
        )
        if found.treatment is Treatment.HAND_BACK:
            # The engine gives up a resource that is read under its own URN and id.
            self.node_group = eks.NodeGroup.get(child, id_, inside)
            self.register_outputs({})
            return
        own = dict(spec.tags) if spec.made_elsewhere else {**tags, **spec.tags}
        given, ignored = _as_it_is(group), [*_AS_THEY_ARE, *_NEVER_SENT, "tags", "tagsAll"]
        autoscaler_owns_size = spec.nodes.autoscaled
        if editing:
            sizes, autoscaler_owns_size = scaling(spec, place)
            edits = _edits(spec, pool, place, group)
            if marks := _new_tags(spec, place, found, own):
                edits["tags"] = given["tags"] | marks
            edited = {*edits, *["tagsAll"] * bool(marks)}
            ignored = [path for path in ignored if path not in edited]
            # Its owner may have moved the group to another version since.
            ignored += ["launchTemplate"]
            given |= edits | {"scalingConfig": sizes}
        self.node_group = eks.NodeGroup(
            child,
            cluster_name=control_plane.cluster_name,
            **_arguments(given),
            opts=pulumi.ResourceOptions(
                parent=self,
                import_=None if editing else id_,
                protect=protect or None,
                depends_on=opts.depends_on,
                delete_before_replace=True,
                ignore_changes=ignored + ["scalingConfig.desiredSize"] * autoscaler_owns_size,
                custom_timeouts=timeouts.NODE_GROUP,
            ),
        )
        Adoption(child, self.node_group, parent=self)
        self._look_after(child, spec, place, control_plane, own, balanced=spec.made_elsewhere)


def _as_it_is(group: Json) -> Json:
    """The inputs that change nothing."""
    template = group.get("launchTemplate")
    return {key: group.get(key) or None for key in (*_AS_THEY_ARE, "labels", "taints")} | {
        "nodeGroupName": group["nodegroupName"],
        "nodeRoleArn": group["nodeRole"],
        "subnetIds": group["subnets"],
        "scalingConfig": group["scalingConfig"],
        "launchTemplate": {key: template[key] for key in ("id", "version")} if template else None,
        "tags": {k: v for k, v in group.get("tags", {}).items() if not k.startswith("aws:")},
    }


def _arguments(given: Json) -> Json:
    """The inputs as Python spells them. The keys of labels and tags are data."""
    maps = {key: given[key] or None for key in ("labels", "tags")}
    arguments: Json = as_inputs({key: value for key, value in given.items() if key not in maps})
    return arguments | maps


def _edits(spec: EksPoolSpec, pool: str, place: Placement, group: Json) -> Json:
    """The inputs that the file decides, but for sizes and tags."""
    taints = as_sent([*spec.node_taints(place.machine), *spec.drain_taints])
    same = set(map(taint_text, taints)) == set(map(taint_text, group.get("taints", [])))
    edits: Json = {
        "labels": spec.labels if spec.made_elsewhere else spec.node_labels(pool, place.machine),
        "taints": (group.get("taints") if same else taints) or None,
    }
    changes = {key: spec.overrides[key] for key in _OVERRIDABLE if spec.overrides.get(key)}
    if spec.auto_repair is not None:
        changes = merge(changes, {"nodeRepairConfig": {"enabled": spec.auto_repair}})
    if spec.version:
        changes["version"] = spec.version
    return edits | merge({key: _lasting(group, key, changes[key]) for key in changes}, changes)


def _lasting(group: Json, key: str, change: object) -> object:
    """What stays of a setting. EKS takes each limit as a count or as a percentage, never both."""
    live = group.get(key)
    if not (isinstance(live, dict) and isinstance(change, dict)):
        return change
    limits = {name.removesuffix("Percentage").removesuffix("Count") for name in change}
    return {name: value for name, value in live.items() if not name.startswith(tuple(limits))}


def _new_tags(
    spec: EksPoolSpec, place: Placement, found: Foreign, own: Mapping[str, str]
) -> dict[str, str]:
    """The tags that the file asks for, unless the state has them all."""
    assert found.record
    recorded, sizes = found.record.inputs.get("tags") or {}, scaling(spec, place)[0]
    wanted = dict(own)
    if not spec.made_elsewhere:
        wanted |= template_tags(spec, place.machine, striped=SCRATCH_TAG in recorded)
    empty = not spec.nodes.max
    if is_kept_empty(sizes["min_size"], sizes["max_size"], recorded | wanted) != empty:
        wanted[EMPTY_TAG] = str(empty).lower()
    return {} if wanted.items() <= recorded.items() else wanted


def _version_problems(spec: EksPoolSpec, group: Json) -> list[Problem]:
    if group.get("amiType") != "CUSTOM" or spec.version in (None, group.get("version")):
        return []
    message = (
        "The pool runs an image of your own, which decides its version. Remove this key, and "
        "give the group a launch template version with a newer image."
    )
    return [Problem(("version",), message)]
