"""What EKS has under a cluster's names already, and what its pools demand of the account."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import yaml

from accelfleet.catalog import ec2
from accelfleet.catalog.machine import HardwareError
from accelfleet.catalog.nodes import DEVICES
from accelfleet.clouds.quota import Quota
from accelfleet.clouds.reservation import Condition
from accelfleet.clouds.threads import side_by_side
from accelfleet.config.aws.cluster import AwsClusterSpec
from accelfleet.config.aws.kubernetes import KubernetesClusterSpec
from accelfleet.config.base import Finding, Problem
from accelfleet.config.data import Json, KeyPath, at, items_at
from accelfleet.config.eks.cluster import EksPoolSpec, EksSpec
from accelfleet.config.eks.overrides import TEMPLATE
from accelfleet.config.pending import is_known
from accelfleet.kinds.aws import demands
from accelfleet.kinds.aws.account_facts import AwsSite, Footprint, Placement
from accelfleet.kinds.aws.holdings import CLUSTER_TAG
from accelfleet.kinds.common import name_of
from accelfleet.kinds.eks import live, takeover
from accelfleet.kinds.eks.adopted import MACHINE_TAG, RESERVATION_TAG
from accelfleet.kinds.eks.holdings import ADDON, CLUSTER, GROUP
from accelfleet.kinds.holding import Holding, Resource, Sort
from accelfleet.kinds.preflight import Demand, Draw
from accelfleet.kinds.takeover import Tenure, Treatment, findings

if TYPE_CHECKING:
    from accelfleet.clouds.aws.account import Account

_AGENT = "eks-node-monitoring-agent"
# Families, the name that their vCPU quotas go by, and the on-demand and spot quotas' codes.
_VCPU_QUOTAS = [
    ("p", "P", "L-417A185B", "L-7212CCBC"),
    ("gr?|vt", "G and VT", "L-DB2E81BA", "L-3819A6DF"),
    ("trn", "Trn", "L-2C3B7624", "L-6B0D517C"),
    ("inf", "Inf", "L-1945791B", "L-B5D1601B"),
    ("dl", "DL", "L-6E869C2A", "L-85EED4F7"),
    ("f", "F", "L-74FC7D96", "L-88CF9481"),
    ("x", "X", "L-7295265B", "L-E3A00192"),
    ("hpc", "HPC", "L-F7808C92", None),
    ("[acdhimrtz]|im|is", "Standard", "L-1216C47A", "L-34B43A08"),
]


def our_plane(name: str, spec: AwsClusterSpec, account: Account) -> Json | None:
    """The control plane that this stack made for a cluster, if it can still be used."""
    if not isinstance(spec, KubernetesClusterSpec) or spec.kubernetes.existing:
        return None
    plane = _plane(spec.plane_name(name), account) or {}
    usable = plane.get("status") not in ("DELETING", "FAILED")
    return plane if usable and plane.get("tags", {}).get(CLUSTER_TAG) == name else None


def their_plane(name: str, account: Account) -> Json | None:
    """The user's own control plane, which the same update may be about to make."""
    return _plane(name, account) or account.coming_plane(name)


def _plane(name: str, account: Account) -> Json | None:
    return live.describe(account.clouds, CLUSTER, account.place(name)) if is_known(name) else None


def _parts(sort: Sort, plane: str, account: Account) -> dict[str, Json]:
    places = live.parts_of(account.clouds, sort, account.place(plane)) if is_known(plane) else {}
    found = side_by_side(lambda name: live.describe(account.clouds, sort, places[name]), places)
    return {name: one for name, one in found.items() if one}


def addons_of(plane: Json | None, account: Account) -> dict[str, Json]:
    return _parts(ADDON, plane["name"], account) if plane and is_known(plane) else {}


def own_addons(
    name: str, addons: Mapping[str, Json], state: Sequence[Resource] | None
) -> dict[str, Json]:
    """Those with the cluster's tag. With a `state`, less those that a lost stack left."""
    held = {
        one.inputs.get("addonName")
        for one in state or ()
        if one.type == ADDON.token and name_of(one.urn).startswith(name)
    }
    return {
        key: one
        for key, one in addons.items()
        if one.get("tags", {}).get(CLUSTER_TAG) == name and (state is None or key in held)
    }


def plane_problems(
    name: str, plane: Json | None, vpc: str | None, account: Account
) -> Iterator[Problem]:
    """Why the user's own control plane cannot take our pools."""
    path = ("kubernetes", "existing")
    if not plane:
        yield Problem(path, f"{account.region} has no EKS cluster {name!r}. Check the name.")
        return
    if not account.subnets(plane["resourcesVpcConfig"]["subnetIds"], vpc):
        yield Problem(path, f"{name} is not in {vpc}. List subnets of its VPC in `network`.")


def blind_agent(name: str, spec: EksSpec, site: AwsSite) -> Iterator[Finding]:
    """Warn if the user's own monitoring agent cannot run its GPU reader on our tainted nodes."""
    devices = (site.pools[key].machine.accelerator for key in spec.pools if site.pools[key].built)
    if _AGENT not in site.their_addons or not any(one and one.type == "gpu" for one in devices):
        return
    values = yaml.safe_load(site.addons[_AGENT].get("configurationValues") or "{}")
    if not any(
        one.get("key") in (None, DEVICES["gpu"])
        for one in items_at(values, "dcgmAgent.tolerations")
    ):
        message = (
            f"The DCGM pod of your add-on {_AGENT} does not tolerate the GPU nodes' taint, so "
            "they will report DCGMError, and no real fault. Add `dcgmAgent: {tolerations: "
            "[{operator: Exists}]}` to that add-on's configuration."
        )
        yield Finding(Problem((name, "kubernetes", "existing"), message), blocks=False)


def misdescribed(name: str, spec: EksSpec, site: AwsSite) -> Iterator[Finding]:
    """Where the file no longer describes the pools that other tools own."""
    for key, pool in spec.pools.items():
        if foreign := site.pools[key].foreign:
            for one in findings(pool, foreign.seen):
                yield Finding(one.problem.under(name, "pools", key), one.blocks)


def footprint(
    name: str, spec: EksSpec, account: Account, state: Sequence[Resource] | None
) -> Footprint:
    """The cluster's node groups. One that this deployment replaces holds nothing."""
    groups, scalers = _parts(GROUP, spec.plane_name(name), account), []
    with account.if_allowed("the Auto Scaling groups' sizes"):
        scalers = live.scaling_groups(account.clouds, {}, *groups.values())
    scaled = {one["AutoScalingGroupName"] for one in scalers}
    named = {key: groups.get(pool.group_name(name, key)) for key, pool in spec.all_pools.items()}
    foreign = takeover.sight(name, spec, groups, account, state)

    def stays(key: str, group: Json) -> bool:
        if (found := foreign.get(key)) and found.seen.tenure is not Tenure.MADE:
            return found.treatment in (Treatment.IMPORT, Treatment.KEEP)
        return not GROUP.is_replaced_by(_differing(group, spec.all_pools[key]))

    return Footprint(
        pools={
            key: live.as_live(
                group, scalers if scaled.intersection(live.scaled_by(group)) else None
            )
            for key, group in named.items()
            if group and stays(key, group)
        },
        taken=[key for key, group in named.items() if group],
        subnets={subnet for group in groups.values() for subnet in group.get("subnets", [])},
        exists=bool(groups),
        foreign=foreign,
    )


def _differing(group: Json, pool: EksPoolSpec) -> list[str]:
    """The keys of a pool for which its node group shows another value."""
    tags = group.get("tags", {})
    pairs = {
        "machine": (tags.get(MACHINE_TAG), pool.machine),
        "capacity.reservation": (tags.get(RESERVATION_TAG), pool.capacity.reserved),
        "capacity.spot": (group.get("capacityType") == "SPOT", pool.capacity.spot),
    }
    return [key for key, (theirs, ours) in pairs.items() if theirs != ours]


def demand(path: KeyPath, pool: EksPoolSpec, place: Placement, region: str) -> Demand:
    draws = [
        *_draws(pool.machine, place.machine.vcpus, pool.capacity.mode, region),
        *demands.interfaces(place, region, efa=pool.uses_efa(place.machine)),
    ]
    given = pool.overrides.get(TEMPLATE) or {}
    meets: dict[Condition, Any] = {
        "platform": "Linux/UNIX",
        "tenancy": at(given, "Placement.Tenancy") or "default",
        "interruptible": "interruptible" in (at(given, "InstanceMarketOptions.MarketType") or ""),
    }
    # A pool that names no placement group takes its reservation's.
    if named := at(given, "Placement.GroupName") or pool.placement_group:
        meets["placement"] = named
    # An adopted pool meets its reservation's terms through a template of its own.
    return replace(demands.of_pool(path, pool, place, draws), meets=meets if place.built else {})


def draws(pool: Holding) -> Iterator[Draw]:
    """What a recorded pool's nodes take of the quotas, but for network interfaces."""
    with suppress(HardwareError):
        vcpus = ec2.lookup(machine := str(pool.hardware)).vcpus
        for draw in _draws(machine, vcpus, str(pool.mode), pool.place.get("region", "")):
            yield draw.times(pool.fixed_size or 0)


def _draws(machine: str, vcpus: int, mode: str, region: str) -> Iterator[Draw]:
    """What one node takes of the vCPU quotas. Reserved capacity was counted when it was bought."""
    for families, title, on_demand, spot in _VCPU_QUOTAS:
        code = {"on-demand": on_demand, "spot": spot}.get(mode)
        if code and re.match(rf"({families})\d", machine):
            title = f"EC2's {mode} quota for {title} ({code})"
            yield Draw((Quota.on_aws("ec2", code, region, title),), vcpus, "vCPUs")
