"""What a SageMaker HyperPod cluster has under either orchestrator."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from typing import Annotated

from accelfleet.config.aws.cluster import AwsClusterSpec
from accelfleet.config.base import Overrides, Problem, api_shape
from accelfleet.config.cluster import Managed
from accelfleet.config.hyperpod.pool import InstanceGroup, Scripts, StandardGroup, misleading
from accelfleet.config.names import HYPERPOD_CLUSTER, NameClaim, collisions
from accelfleet.config.pending import is_known

_MOST_GROUPS = 100
_STATED_BY = {
    "ClusterName": "`cloud_name`",
    "InstanceGroups": "`pools`",
    "RestrictedInstanceGroups": "`restricted_pools`",
}


class HyperPodClusterSpec(AwsClusterSpec, Managed):
    CLOUD_RULE = HYPERPOD_CLUSTER

    scripts: Scripts | None = None
    """Your lifecycle scripts, which each new node runs."""
    node_recovery: bool = True
    """Reboot or replace faulty nodes."""
    continuous: bool | None = None
    """Keep each node as it arrives. Default: true for a new cluster."""
    overrides: Annotated[Overrides, api_shape("cluster")] = {}
    """Merged over the CreateCluster request."""

    @property
    @abstractmethod
    def all_pools(self) -> Mapping[str, InstanceGroup]: ...

    @property
    def groups(self) -> dict[str, StandardGroup]:
        """The pools that are not restricted."""
        return {k: pool for k, pool in self.all_pools.items() if isinstance(pool, StandardGroup)}

    @property
    def group_keys(self) -> dict[str, str]:
        """Each pool's key, by the name of its instance group."""
        return {pool.group_name(key): key for key, pool in self.all_pools.items()}

    @property
    def suits_continuous(self) -> bool:
        """Whether nothing in the spec rules continuous provisioning out.

        AWS refuses a Slurm strategy or the legacy provisioning file with it, and its own Terraform
        modules never ask for it beside restricted groups.
        """
        slurm = (self.overrides.get("Orchestrator") or {}).get("Slurm") or {}
        removed = [pool.overrides.get("SlurmConfig", True) is None for pool in self.groups.values()]
        return not (
            slurm.get("SlurmConfigStrategy")
            or self.overrides.get("NodeProvisioningMode", True) is None
            or self.overrides.get("RestrictedInstanceGroups")
            or len(self.groups) < len(self.all_pools)
            or any(removed)
        )

    def warnings(self) -> Iterator[Problem]:
        yield from super().warnings()
        if self.continuous is False:
            yield Problem(
                ("continuous",),
                "Without continuous provisioning, if one pool cannot get its nodes, AWS releases "
                "the new nodes of every pool. AWS may also make a new cluster continuous whatever "
                "this key says. Remove this key: a live cluster keeps its mode.",
            )
        if "VpcConfig" in self.overrides and self.network.enabled:
            yield Problem(
                ("overrides", "VpcConfig"),
                "Each pool names its own subnet and security groups, so this does not reach new "
                "nodes. Use `network.subnets` and `network.security_groups`.",
            )
        yield from misleading(_STATED_BY, self.overrides)

    def _cloud_name_problems(self) -> Iterator[Problem]:
        """The clashes between the pools' names in HyperPod.

        A pool also takes its first name, which its Karpenter objects have.
        """
        twice = "`overrides` gives it another name. Remove that override."
        if self.cloud_name and self.overrides.get("ClusterName") not in (None, self.cloud_name):
            yield Problem(("cloud_name",), twice)
        claims = []
        for key, pool in self.all_pools.items():
            path, other = self.path_of(key), pool.overrides.get("InstanceGroupName")
            if pool.cloud_name:
                if other not in (None, pool.cloud_name):
                    yield Problem((*path, "cloud_name"), twice)
                claims.append(NameClaim(path, pool, pool.cloud_name))
                pool = pool.model_copy(update={"cloud_name": None})
            claims.append(NameClaim(path, pool, pool.first_name(key)))
        yield from collisions(claims)

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        yield from (faults := list(self._cloud_name_problems()))
        named: dict[str, str] = {}
        overridden = any("InstanceGroupName" in pool.overrides for pool in self.all_pools.values())
        for key, pool in self.all_pools.items():
            name = pool.overrides.get("InstanceGroupName", pool.group_name(key))
            taken = overridden and named.setdefault(name, key) != key and not faults
            if taken and "InstanceGroups" not in self.overrides:
                message = f"{named[name]!r} has an instance group of this name too. Rename one."
                yield Problem(self.path_of(key), message)
            subnets = [pool.subnet, *self.network.subnets]
            if pool.subnet and is_known(subnets) and pool.subnet not in self.network.subnets:
                message = f"{pool.subnet} is not in `network.subnets`. Add it to the end there."
                yield Problem((*self.path_of(key), "subnet"), message)
        if len(self.all_pools) > _MOST_GROUPS:
            message = f"HyperPod takes {_MOST_GROUPS} pools, not {len(self.all_pools)}. Split them."
            yield Problem(("pools",), message)
        needing = [name for name, pool in self.groups.items() if pool.needs_continuous]
        if self.continuous is False and needing:
            yield Problem(
                ("continuous",),
                f"Spot, min_nodes and autoscaling, as in {', '.join(needing)}, need continuous "
                "provisioning. Remove `continuous: false`.",
            )
