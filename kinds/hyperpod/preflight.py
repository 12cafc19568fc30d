"""What SageMaker has under a cluster's name already, and what its pools demand of the account."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from accelfleet.catalog.hyperpod import version_fault
from accelfleet.clouds.aws.hyperpod_events import failure
from accelfleet.clouds.errors import CloudError
from accelfleet.clouds.quota import Quota
from accelfleet.config.base import Finding, Problem
from accelfleet.config.data import Json, KeyPath, at
from accelfleet.config.hyperpod.cluster import HyperPodClusterSpec
from accelfleet.config.hyperpod.eks import HyperPodSpec
from accelfleet.config.hyperpod.pool import InstanceGroup, StandardGroup
from accelfleet.config.pending import is_known
from accelfleet.kinds.aws import demands
from accelfleet.kinds.aws.account_facts import AwsSite, Footprint, Placement
from accelfleet.kinds.aws.holdings import CLUSTER_TAG
from accelfleet.kinds.holding import Holding
from accelfleet.kinds.hyperpod import live
from accelfleet.kinds.live import RUNNING
from accelfleet.kinds.preflight import Demand, Draw

if TYPE_CHECKING:
    from accelfleet.clouds.aws.account import Account

_MOST_EACH = "Maximum number instances allowed per SageMaker HyperPod cluster"
_MOST_TOTAL = "Total number of instances allowed across SageMaker HyperPod clusters"
_MOST_SPOT = "Total number of Spot instances allowed across SageMaker HyperPod clusters"
_MOST_DISK = "Maximum size of EBS volume in GB for a SageMaker HyperPod cluster instance"


def cluster_of(
    name: str, spec: HyperPodClusterSpec, account: Account
) -> tuple[Json | None, dict[str, str]]:
    """The cluster that has this one's name in the cloud, whoever made it, and its tags."""
    own = spec.overrides.get("ClusterName", spec.name_in_cloud(name))
    found = live.described(account.clouds, account.place(own)) if is_known(own) else None
    return found, live.tags_of(account.clouds.aws({}), found["ClusterArn"]) if found else {}


def footprint(
    name: str, spec: HyperPodClusterSpec, cluster: Json, tags: Mapping[str, str], account: Account
) -> Footprint:
    """The groups of a described cluster, with the cause wherever one lacks nodes."""
    pools = {}
    for own, group in live.groups_in(cluster).items():
        if key := spec.group_keys.get(own):
            nodes, count = spec.all_pools[key].nodes, group.size
            if group.nodes[RUNNING] < count or count < nodes.min:
                group = live.with_trouble(group, _cause(cluster, own, account))
            pools[key] = replace(group, bounds=(count, nodes.max if nodes.autoscaled else count))
    # A stranger's cluster is refused for its name, and an override is the user's own word.
    ours = tags.get(CLUSTER_TAG) == name and "VpcConfig" not in spec.overrides
    rooted = at(cluster, "VpcConfig.Subnets") if ours and live.lasts(cluster, tags) else None
    return Footprint(pools=pools, subnets=rooted or (), exists=True)


def _cause(cluster: Json, group: str, account: Account) -> str:
    """Why a group lacks nodes, if AWS has said."""
    try:
        cause = failure(account.clouds.aws({}), cluster, group)
    except CloudError as error:
        account.warnings.add(f"Could not read why {group} lacks nodes: {error}")
        cause = ""
    return cause or str(cluster.get("FailureMessage", ""))


def demand(path: KeyPath, pool: InstanceGroup, place: Placement, region: str) -> Demand:
    draws = [
        *_draws(str(path[0]), pool.machine, pool.capacity.mode, region),
        *demands.interfaces(place, region, efa=True),
    ]
    if place.held and place.held.described.get("TrainingPlanArn") != pool.capacity.training_plan:
        place = replace(place, held=None) if pool.capacity.training_plan else place
    found = demands.of_pool(path, pool, place, draws)
    if isinstance(pool, StandardGroup) and pool.min_nodes:
        left_out = "Its `min_nodes` is left out until then, or AWS would give the pool up."
        return replace(found, until_then=f"{found.until_then} {left_out}")
    return found


def draws(pool: Holding) -> Iterator[Draw]:
    """What a recorded pool's nodes take of the quotas, but for network interfaces."""
    region = pool.place.get("region", "")
    for draw in _draws(pool.cluster or "", str(pool.hardware), str(pool.mode), region):
        yield draw.times(pool.fixed_size or 0)


def _draws(cluster: str, machine: str, mode: str, region: str) -> Iterator[Draw]:
    """What one node takes. A training plan was counted when bought, but enlarges no cluster."""
    yield Draw((_quota(_MOST_EACH, region, cluster),), 1, "instances")
    if mode in ("on-demand", "spot"):
        usage = f"{machine} for cluster {'spot instance ' if mode == 'spot' else ''}usage"
        for name in (usage, _MOST_SPOT if mode == "spot" else _MOST_TOTAL):
            yield Draw((_quota(name, region),), 1, "instances")


def _quota(name: str, region: str, subject: str = "") -> Quota:
    return Quota.on_aws("sagemaker", name, region, f"SageMaker's quota {name!r}", subject=subject)


def findings(
    name: str, spec: HyperPodClusterSpec, site: AwsSite, account: Account
) -> Iterator[Finding]:
    """What HyperPod does not support, and each volume that is over its quota."""
    if isinstance(spec, HyperPodSpec):
        yield from (Finding(problem.under(name), blocks=True) for problem in spec.unsupported())
        version = (site.control_plane or {}).get("version")
        if version and is_known(version) and (fault := version_fault(version)):
            problem = Problem((name, "kubernetes", "existing"), fault)
            yield Finding(problem, blocks=not site.lasting_hyperpod)
    for key, pool in spec.all_pools.items():
        for problem in _disk(pool, site.pools[key], account):
            yield Finding(problem.under(name, *spec.path_of(key)), blocks=True)


def _disk(pool: InstanceGroup, place: Placement, account: Account) -> Iterator[Problem]:
    held, overridden = place.held, "InstanceStorageConfigs" in pool.overrides
    size = _largest_volume(pool.overrides) if overridden else pool.disk_on(place.machine)
    # A running group may have been adopted, and then keeps a volume that the file does not state.
    if held and (size <= _largest_volume(held.described) or not (overridden or pool.disk_gib)):
        return
    quota = _quota(_MOST_DISK, account.region)
    if (limit := account.limit(quota)) is not None and size > limit:
        yield Problem(
            ("overrides" if overridden else "disk_gib",),
            f"Over quota: the pool needs a volume of {size:,} GiB, and {quota.title} is {limit:,} "
            f"{quota.reach}. Raise it in Service Quotas, or lower `disk_gib`.",
        )


def _largest_volume(group: Json) -> int:
    volumes = (one.get("EbsVolumeConfig") for one in group.get("InstanceStorageConfigs") or [])
    return max((int(volume.get("VolumeSizeInGB") or 0) for volume in volumes if volume), default=0)
