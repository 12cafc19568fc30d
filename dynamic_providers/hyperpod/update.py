"""From a described cluster and a request to the calls that make them agree. Pure functions.

Only what the file declares, or once declared, is managed. Other groups and fields are sent back
as they are, so that adopting a cluster takes nothing from it.
"""

from collections.abc import Collection, Iterator
from copy import copy
from dataclasses import dataclass
from typing import Any, Self

from pulumi import contains_unknowns

from accelfleet.config.data import Json, at, plain
from accelfleet.dynamic_providers.failures import PlacedReason
from accelfleet.kinds.documents import contrast, covered, outdated
from accelfleet.kinds.hyperpod.fields import (
    CLUSTER,
    GROUP,
    KEPT,
    KEYS,
    SHOWN,
    ApiField,
    Route,
    as_request,
    sendable,
)
from accelfleet.kinds.hyperpod.holdings import GROUP_LISTS, groups_of

_NEW_POOL = "Add a pool under a new name, move the work to it, then remove the old one."
_LUSTRE_SIZES = {
    "EnvironmentConfig": "FSxLustreConfig.SizeInGiB",
    "RestrictedInstanceGroupsConfig": "SharedEnvironmentConfig.FSxLustreConfig.SizeInGiB",
}


def paths_of(request: Json) -> set[str]:
    paths = {name for name in request if name in CLUSTER and CLUSTER[name].edit is Route.SENT}
    for name, group in groups_of(request).items():
        paths |= {f"Groups/{name}", *(f"Groups/{name}/{field}" for field in group)}
    return paths


@dataclass(frozen=True)
class FieldChange:
    group: str | None
    name: str
    field: ApiField
    want: Any
    have: Any
    drifted: bool
    """False when only an edit of the file, which an echo cannot show, calls for it."""

    def __str__(self) -> str:
        name = f"{self.name} of group {self.group}" if self.group else self.name
        return contrast(name, self.want, self.have) if self.name in SHOWN else f"{name} differs"

    def refused(self, advice: str) -> PlacedReason:
        """A refusal in SageMaker's words, and in the file's. `advice` has `{part}` for a group."""
        text, message = f"{self}: {advice.format(part='group')}", advice.format(part="pool")
        if self.name in SHOWN and all(type(s) in (str, int, float) for s in (self.have, self.want)):
            message = f"This edit changes it from {self.have} to {self.want}. {message}"
        key = KEYS.get(self.name, f"overrides.{self.name}")
        return PlacedReason.of(text, message, key, None if key == "node_role" else self.group)


class Update:
    def __init__(
        self,
        request: Json,
        described: Json,
        *,
        before: Json,
        dropped: Collection[str],
        autoscaled: Collection[str],
    ) -> None:
        self.request, self.described, self.live = request, described, as_request(described)
        self.want, self.have = groups_of(request), groups_of(self.live)
        self.added = [name for name in self.want if name not in self.have]
        self.removed = [name for name in self.have if f"Groups/{name}" in dropped]
        self.changes = list(_changes(None, request, self.live, before or request, dropped))
        for name, group in self.want.items():
            if name in self.have:
                old = groups_of(before).get(name, group)
                self.changes += [
                    change
                    for change in _changes(name, group, self.have[name], old, dropped)
                    if not (name in autoscaled and change.name == "InstanceCount")
                ]
        self.statuses = {name: g.get("Status") for name, g in groups_of(described).items()}

    def drift(self) -> list[str]:
        return [
            *(f"group {name} is missing" for name in self.added),
            *(f"group {name} is still there" for name in self._to_delete()),
            *(f"group {name} is Failed" for name in self._failed()),
            *(str(change) for change in self.changes if change.drifted),
        ]

    def _to_delete(self) -> list[str]:
        return [name for name in self.removed if self.statuses[name] != "Deleting"]

    def _failed(self) -> list[str]:
        return [name for name in self.want if self.statuses.get(name) == "Failed"]

    def shrinks(self) -> dict[str, tuple[int, int | None]]:
        """The live and new count of each group that loses nodes. None is a removal."""
        shrinks: dict[str, tuple[int, int | None]] = {
            name: (self.have[name]["InstanceCount"], None) for name in self._to_delete()
        }
        for change in self.changes:
            if change.group and change.name == "InstanceCount" and change.want < change.have:
                shrinks[change.group] = (change.have, change.want)
        return shrinks

    def growing(self) -> list[str]:
        """The groups that an update would add, or give more nodes."""
        counts = [c for c in self.changes if c.name == "InstanceCount"]
        return self.added + [c.group for c in counts if c.group and c.want > c.have]

    def without_cuts(self) -> Self:
        """The part of the plan that takes no node from a job."""

        def cuts(change: FieldChange) -> bool:
            return (
                change.field.edit is Route.SOFTWARE
                or (change.name == "InstanceCount" and change.want < change.have)
                or (change.name == "AutoScaling" and at(change.want, "Mode") == "Disable")
            )

        part = copy(self)
        part.changes = [change for change in self.changes if not cuts(change)]
        # Slurm has exactly one controller, so the old one goes in the call that adds the new.
        part.removed = [
            name
            for name in self.removed
            if at(self.have[name], "SlurmConfig.NodeType") == "Controller"
        ]
        return part

    def without(self, groups: Collection[str]) -> Self:
        """The part of the plan that concerns none of these groups."""
        part = copy(self)
        part.want = {name: group for name, group in self.want.items() if name not in groups}
        part.changes = [change for change in self.changes if change.group not in groups]
        return part

    def refusals(self) -> Iterator[str]:
        """The edits that AWS forbids in place."""
        for change in self.changes:
            if change.drifted and (reason := self._refusal(change)):
                yield change.refused(reason)
        for key in GROUP_LISTS:
            there = groups_of({key: self.live[key]})
            for name in groups_of({key: self.request.get(key, [])}):
                if name in self.have and name not in there:
                    why = f"{name} cannot become, or cease to be, restricted. {_NEW_POOL}"
                    yield PlacedReason.of(f"Group {why}", f"Pool {why}", group=name)

    def _refusal(self, change: FieldChange) -> str | None:
        if change.group and change.field.edit is Route.FIXED:
            return f"AWS cannot change that on a {{part}}. {_NEW_POOL}"
        if change.group and change.name == "InstanceRequirements":
            details = groups_of(self.described)[change.group].get("InstanceTypeDetails", [])
            running = {item["InstanceType"] for item in details if item.get("CurrentCount")}
            if not running <= set(at(change.want, "InstanceTypes") or ()):
                return f"AWS cannot drop a type that has running nodes. {_NEW_POOL}"
        if path := _LUSTRE_SIZES.get(change.name):
            want, have = at(change.want, path), at(change.have, path)
            if want and have and want < have:
                return f"FSx for Lustre can only grow. Keep `size_gib` at {have} or more."
        if change.name == "NodeProvisioningMode" and change.want is None:
            return "AWS cannot turn continuous provisioning off. Keep it, or add a new cluster."
        if change.name == "ClusterRole" and at(self.live, "AutoScaling.Mode") == "Enable":
            return (
                "AWS cannot change it while autoscaling is on. Turn autoscaling off in a "
                "separate `up` first."
            )
        if change.name == "Orchestrator" and "NodeProvisioningMode" in self.live:
            asked, now = (
                at(one, "Slurm.SlurmConfigStrategy") for one in (change.want, change.have)
            )
            if not covered(asked or now, now):
                return "AWS cannot change Slurm's strategy under continuous provisioning. Keep it."
        return None

    def update(self) -> Json:
        """UpdateCluster's parameters: the cluster fields that differ, and groups in full."""
        update = {c.name: c.want for c in self.changes if not c.group and c.want is not None}
        if "Orchestrator" in update:
            slurm = dict(update.pop("Orchestrator").get("Slurm", {}))
            if "NodeProvisioningMode" in self.live:
                slurm.pop("SlurmConfigStrategy", None)
            if "Slurm" in self.request["Orchestrator"]:
                update["Orchestrator"] = {"Slurm": slurm}
        edited = [c for c in self.changes if c.group and c.field.edit is Route.SENT]
        if removed := self._to_delete():
            update["InstanceGroupsToDelete"] = removed
        # AWS does not say what becomes of a group that an update leaves out, so none is.
        if update or edited or self.added or self._failed():
            for key in GROUP_LISTS:
                new = [g for g in self.request.get(key, []) if g["InstanceGroupName"] in self.added]
                kept = [
                    _edited(group, [change for change in edited if change.group == name])
                    for name, group in groups_of({key: self.live[key]}).items()
                    if name not in self.removed and self.statuses[name] != "Deleting"
                ]
                if kept or new:
                    update[key] = kept + new
        return update

    def software_updates(self) -> dict[str, Json]:
        """UpdateClusterSoftware's parameters for each group whose image differs."""
        updates = {}
        for change in self.changes:
            if change.group and change.field.edit is Route.SOFTWARE:
                want = self.want[change.group]
                image = next(
                    (
                        c.want
                        for c in self.changes
                        if (c.group, c.name) == (change.group, "ImageId")
                    ),
                    self.have[change.group].get("ImageId"),
                )
                target = {
                    "InstanceGroupName": change.group,
                    "ImageReleaseVersion": want.get("ImageReleaseVersion"),
                }
                updates[change.group] = plain({"InstanceGroups": [target], "ImageId": image})
        return updates

    def as_seen(self) -> Json:
        """The request, with the live value of each declared field that has drifted."""

        def seen(group: str | None, document: Json) -> Json:
            drifted = {c.name: c.have for c in self.changes if c.group == group and c.drifted}
            # Growth whose nodes have not come must still look like growth to the next update.
            running = at(groups_of(self.described), f"{group}.CurrentCount") or 0
            if drifted.get("InstanceCount", 0) > max(running, document.get("InstanceCount", 0)):
                del drifted["InstanceCount"]
            return {name: drifted.get(name, value) for name, value in document.items()}

        request = seen(None, self.request)
        for key in GROUP_LISTS:
            if key in request:
                groups = groups_of({key: request[key]})
                request[key] = [seen(name, g) for name, g in groups.items() if name in self.have]
        seen_request: Json = plain(request)
        return seen_request


def _changes(
    group: str | None, want: Json, have: Json, before: Json, dropped: Collection[str]
) -> Iterator[FieldChange]:
    for name, field in (GROUP if group else CLUSTER).items():
        if not group and field.edit is not Route.SENT:
            continue
        value, live = want.get(name), have.get(name)
        if value is None:
            # Saying nothing of capacity means on-demand, on an adopted group too.
            path = f"Groups/{group}/{name}" if group else name
            if field.unset is KEPT or (path not in dropped and name != "CapacityRequirements"):
                continue
            value = field.unset
        if contains_unknowns(value):
            continue
        drifted = live is not None if value is None else not field.matches(value, live)
        if drifted or (
            field.edit is Route.SENT
            and name in want
            and before.get(name, value) != value
            and outdated(value, live, before[name])
        ):
            yield FieldChange(group, name, field, value, live, drifted)


def _edited(group: Json, changes: list[FieldChange]) -> Json:
    return sendable({**group, **{change.name: change.want for change in changes}})
