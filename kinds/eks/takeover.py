"""Hold each pool that another tool made against the stack's state and its live node group."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from accelfleet.clouds.errors import CloudError
from accelfleet.config.base import Problem
from accelfleet.config.data import Json
from accelfleet.config.eks.cluster import EksPoolSpec, EksSpec
from accelfleet.kinds import takeover
from accelfleet.kinds.aws.holdings import place_of
from accelfleet.kinds.common import name_of
from accelfleet.kinds.eks import differences, templates
from accelfleet.kinds.eks.adopted import SECRET, Shape
from accelfleet.kinds.eks.group_keys import keys_of
from accelfleet.kinds.eks.holdings import GROUP
from accelfleet.kinds.holding import Resource
from accelfleet.kinds.takeover import Sighting, Tenure, Treatment

if TYPE_CHECKING:
    from accelfleet.clouds.aws.account import Account

AT_REST = ("ACTIVE", "DEGRADED")


@dataclass(frozen=True, kw_only=True)
class Foreign:
    """A pool that the file says was made elsewhere, or that the stack has adopted."""

    treatment: Treatment
    seen: Sighting
    problems: Sequence[Problem]
    """What stops the update. Paths start at the pool's keys."""
    group: Json = field(repr=False)
    """As EKS describes it. Empty if there is none."""
    zones: Sequence[str]
    shape: Shape
    record: Resource | None
    """Its resource in the state."""


def sight(
    name: str,
    spec: EksSpec,
    groups: Mapping[str, Json],
    account: Account,
    state: Sequence[Resource] | None,
) -> dict[str, Foreign]:
    """The cluster's foreign pools, by their keys. `state` is None if it cannot be read."""
    held = [one for one in state or () if one.type == GROUP.token]
    by_name = {name_of(one.urn): one for one in held}
    by_id = {one.id: one for one in held if place_of(one).get("region") in (None, account.region)}
    records = {key: by_name.get(f"{name}.{p.first_name(key)}") for key, p in spec.all_pools.items()}
    pools = {
        key: pool
        for key, pool in spec.all_pools.items()
        if pool.made_elsewhere or _tenure(records[key]) is Tenure.ADOPTED
    }
    live = {key: groups.get(pool.group_name(name, key), {}) for key, pool in pools.items()}
    data = templates.of_groups(account.clouds.aws({}), live)
    subnets = account.subnets({id_ for one in live.values() for id_ in one.get("subnets", [])})

    def foreign(key: str, pool: EksPoolSpec) -> Foreign:
        group, record, template = live[key], records[key], data[key]
        own = (subnets[id_] for id_ in group.get("subnets", []) if id_ in subnets)
        zones = sorted({subnet["AvailabilityZoneId"] for subnet in own})
        named = [account.zones[zone] for zone in pool.named_zones.values()]
        unread = template if isinstance(template, CloudError) else None
        if unread:
            account.warnings.add(
                f"Could not read {key}'s launch template ({unread.code}), so it is not checked."
            )
        readable = None if isinstance(template, CloudError) else template
        known = Shape.recorded(record) if record else None
        keys = keys_of(group, readable, known) if group else None
        holder = by_id.get(f"{spec.plane_name(name)}:{pool.group_name(name, key)}")
        other = holder if pool.made_elsewhere and holder is not record else None
        seen = Sighting(
            name=f"node group {pool.group_name(name, key)!r}",
            tenure=_tenure(record),
            exists=bool(group),
            held_as=name_of(other.urn) if other else None,
            differences=differences.between(pool, group, keys, (named, zones)) if keys else (),
            unadoptable=list(_unadoptable(pool, group, unread)) if group else (),
        )
        unsure = _unsure(pool, seen, record, holder, readable=state is not None)
        shape = keys.shape if keys else Shape()
        return Foreign(
            treatment=takeover.treatment(pool, seen),
            seen=seen,
            problems=list(unsure)
            or [*takeover.refusals(pool, seen), *_drift(pool, seen, group, shape, record)],
            group=group,
            zones=zones,
            shape=shape,
            record=record,
        )

    return {key: foreign(key, pool) for key, pool in pools.items()}


def _tenure(record: Resource | None) -> Tenure:
    if record is None:
        return Tenure.NONE
    return Tenure.ADOPTED if Shape.recorded(record) else Tenure.MADE


def _unadoptable(pool: EksPoolSpec, group: Json, unread: CloudError | None) -> Iterator[str]:
    sizes = group["scalingConfig"]
    if group["status"] not in AT_REST:
        yield f"It is {group['status']}. Try again once it is ACTIVE."
    if not sizes["maxSize"]:
        yield "Its maximum is 0, which the AWS provider refuses. Raise that to 1 first."
    if pool.nodes.start is not None:
        yield "`start` is for a new pool. Remove it."
    if unread:
        yield (
            f"Its launch template cannot be read ({unread.code}). That needs the template to "
            "exist, and the permission ec2:DescribeLaunchTemplateVersions."
        )


def _drift(
    pool: EksPoolSpec, seen: Sighting, group: Json, shape: Shape, record: Resource | None
) -> Iterator[Problem]:
    """Keep an adopted group from being replaced for an edit that was made in the cloud.

    The file would not have changed, so under plain `pulumi` the ledger would see no loss.
    """
    if not (pool.managed and record and (was := Shape.recorded(record))):
        return
    shape = replace(shape, reservation=SECRET) if was.reservation == SECRET else shape
    if was != shape or record.outputs.get("arn") not in (None, group.get("nodegroupArn")):
        for one in (one for one in seen.differences if one.replaces):
            fix = "It was changed outside the stack, so write the pool's value first."
            yield Problem((one.key,), f"{one} {fix}")


def _unsure(
    pool: EksPoolSpec,
    seen: Sighting,
    record: Resource | None,
    holder: Resource | None,
    *,
    readable: bool,
) -> Iterator[Problem]:
    """Where the engine might delete a group that the file means to keep.

    `record` is what the state has under the pool's name, and `holder` what has its group.
    """
    if not (pool.made_elsewhere and seen.exists):
        return
    if not readable:
        yield Problem(
            ("adopt" if pool.adopt else "managed",),
            f"Could not read the stack's state, to see whether it holds the {seen.name}. Check "
            "that `pulumi stack export` works.",
        )
    elif record and not holder:
        yield Problem(
            ("cloud_name",),
            f"The stack holds {record.id} under this pool's name, and would delete it. Give the "
            f"{seen.name} a key of its own.",
        )
