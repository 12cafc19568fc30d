"""Teams' namespaces, which hold their jobs, secrets and volume claims."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from accelfleet.config.data import Json, at
from accelfleet.config.fleet import FleetSpec
from accelfleet.kinds.aws import holdings as aws
from accelfleet.kinds.common import LIFECYCLE, name_of
from accelfleet.kinds.holding import (
    DATA,
    HARMLESS,
    RELEASED,
    Edit,
    Holding,
    Resource,
    Sort,
    flat,
    stated,
)
from accelfleet.kinds.kind import Kind
from accelfleet.kinds.live import NOTHING, Live

if TYPE_CHECKING:
    from accelfleet.clouds.clients import Clouds

_SHARES = Edit(
    "quota weight borrow lend preempt strict_order access trusted renamed_from identity",
    "",
    HARMLESS,
)
NAMESPACE = Sort(
    "teams.namespace",
    "team's namespace",
    "team",
    "kubernetes:core/v1:Namespace",
    [_SHARES, Edit("overrides", "metadata.labels metadata.annotations", HARMLESS)],
    DATA,
)
QUOTA = Sort(
    "teams.quota",
    "team's namespace",
    "team",
    "pulumi-python:dynamic/accelfleet:ComputeQuota",
    [
        _SHARES,
        LIFECYCLE,
        Edit("", "Name ClusterArn ComputeQuotaTarget.TeamName", RELEASED),
        Edit("", "ComputeQuotaConfig ComputeQuotaTarget.FairShareWeight", HARMLESS),
        Edit("", "ActivationState Description Tags", HARMLESS),
    ],
    DATA,
)
_BY_QUEUES = {"kueue": NAMESPACE, "governance": QUOTA}


def declared(fleet: FleetSpec, files: Mapping[Any, bytes] | None) -> Iterator[Holding]:
    keys: dict[int, Json] = {}  # Clusters with open pools share one view of each team.
    for cluster, spec in fleet.clusters.items():
        if not (sort := _BY_QUEUES.get(fleet.queues_of(cluster))):
            continue
        for name, team in fleet.sharing(cluster).members(fleet.pools_of(cluster)).items():
            if id(team) not in keys:
                keys[id(team)] = stated(team, "overrides")
            yield Holding(
                f"teams/{name}",
                sort,
                spec.first_name(cluster),
                cluster,
                settings=keys[id(team)] | (flat(team.overrides) if sort is QUOTA else {}),
                retained=getattr(spec, "retain", False),
            )


def recorded(resource: Resource, sort: Sort, owner: str) -> Iterator[Holding]:
    inputs = resource.inputs
    if sort is QUOTA:
        team, place = at(inputs, "ComputeQuotaTarget.TeamName"), aws.place_of(resource)
    else:
        team, place = str(at(inputs, "metadata.name") or "").removeprefix("team-"), {}
    name = f"teams/{team or name_of(resource.urn)}"
    yield Holding(name, sort, cluster=owner, place=place, settings=flat(inputs))


def read(clouds: Clouds, holding: Holding) -> Live | None:
    id_ = holding.place["id"].rpartition("/")[2]
    found = clouds.aws_object(
        holding.place, "sagemaker", "DescribeComputeQuota", ComputeQuotaId=id_
    )
    if found is None or (status := found["Status"]) == "Deleted":
        return NOTHING
    never_made = status in ("CreateFailed", "CreateRollbackFailed")
    return Live(
        status,
        found.get("FailureReason"),
        spent=f"it is {status}" if never_made else None,
    )


def defaults(held: Holding, fleet: FleetSpec) -> Json:
    return {"borrow": fleet.teams[held.name.partition("/")[2]].borrow_percent}


KIND = Kind(
    sorts=(NAMESPACE, QUOTA), declared=declared, recorded=recorded, defaults=defaults, read=read
)
