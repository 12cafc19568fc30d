"""HyperPod task governance: the add-on, the cluster's policy, and a compute quota for each team."""

from collections import defaultdict
from collections.abc import Mapping
from fractions import Fraction
from math import ceil
from typing import Any

import pulumi
from pulumi_aws.eks import Addon
from pulumi_kubernetes.rbac.v1 import ClusterRole, RoleBinding

from accelfleet.clouds.aws.client import AwsAccess
from accelfleet.components.aws import timeouts
from accelfleet.components.aws.hyperpod import controllers
from accelfleet.components.cluster import lifecycle, refuse
from accelfleet.components.composing import composable
from accelfleet.components.kubernetes import access as rbac
from accelfleet.components.kubernetes.confinement import Confinement
from accelfleet.config.base import merge
from accelfleet.config.cluster import SYSTEM_POOL, Managed
from accelfleet.config.outputs import PoolOutputs, SchedulerPolicyOutputs, TeamOutputs
from accelfleet.config.teams import Pools, Sharing, capacity
from accelfleet.dynamic_providers.compute_quota import ComputeQuota
from accelfleet.dynamic_providers.scheduler_policy import SchedulerPolicy


class TaskGovernance(pulumi.ComponentResource):
    """Shares a HyperPod cluster between teams. With no teams and no priorities, it makes nothing.

    `cluster_arn` must resolve only once the cluster has a node, which the add-on needs.
    `karpenter` turns off Kueue's topology-aware scheduling, under which no job starts on a pool
    that Karpenter scales. `node_selector` says where Kueue runs. With either, the policy and the
    quotas wait until Kueue is available.
    """

    ready: list[pulumi.Resource]
    """Kueue's webhooks refuse new pods until it runs, so other add-ons must wait for these."""
    teams: dict[str, TeamOutputs]
    priority_classes: dict[str, str]
    namespaces: dict[str, pulumi.Output[str]]
    """By each team's first name, as are `quotas` and `bindings`. What is made from one waits
    until HyperPod has made the namespace."""
    scheduler_policy: pulumi.Output[SchedulerPolicyOutputs] | None = None
    addon: Addon | None = None
    policy: SchedulerPolicy | None = None
    role: ClusterRole | None = None
    quotas: dict[str, ComputeQuota]
    bindings: dict[str, RoleBinding]

    @composable
    def __init__(
        self,
        name: str,
        sharing: Sharing,
        *,
        pools: Pools,
        cluster_arn: pulumi.Input[str],
        eks_cluster_name: pulumi.Input[str],
        access: AwsAccess,
        tags: Mapping[str, str] | None = None,
        managed: Managed | None = None,
        policy_overrides: dict[str, Any] | None = None,
        karpenter: bool = False,
        node_selector: Mapping[str, str] | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        refuse(sharing.problems_on("hyperpod", pools))
        super().__init__("accelfleet:aws:TaskGovernance", name, None, opts)
        self.teams = sharing.team_outputs("hyperpod", pools)
        sharing, pools = sharing.under_first_names(pools)
        self.priority_classes = sharing.priority_classes("hyperpod")
        self.namespaces, self.quotas, self.bindings, self.ready = {}, {}, {}, []
        if not (self.teams or sharing.priorities):
            self.register_outputs({})
            return

        def after(*needs: pulumi.Input[pulumi.Resource]) -> pulumi.ResourceOptions:
            return pulumi.ResourceOptions(parent=self, depends_on=list(needs))

        life = lifecycle(managed or Managed())
        common = {
            "ClusterArn": cluster_arn,
            "Tags": [{"Key": key, "Value": value} for key, value in (tags or {}).items()],
        }
        self.addon = Addon(
            f"{name}-addon",
            cluster_name=eks_cluster_name,
            addon_name="amazon-sagemaker-hyperpod-taskgovernance",
            resolve_conflicts_on_create="OVERWRITE",
            resolve_conflicts_on_update="OVERWRITE",
            tags=tags,
            opts=pulumi.ResourceOptions(
                parent=self,
                # Waits for the cluster's gate, with no input that a preview could not know.
                depends_on=pulumi.Output.from_input(cluster_arn).apply(lambda _: []),
                retain_on_delete=life.retain,
                delete_before_replace=True,
                custom_timeouts=timeouts.ADDON,
            ),
        )
        self.ready = [self.addon]
        if karpenter or node_selector:
            self.ready.append(
                controllers.kueue(
                    name,
                    self.addon,
                    karpenter=karpenter,
                    node_selector=node_selector,
                    parent=self,
                    retain=life.retain,
                )
            )
        self.policy = SchedulerPolicy(
            f"{name}-policy",
            merge(policy_request(name, sharing) | common, policy_overrides or {}),
            access=access,
            lifecycle=life,
            opts=after(*self.ready),
        )
        self.scheduler_policy = self.policy.ready.apply(_policy_outputs)
        if self.teams:
            self.role = rbac.team_role(name, after(self.addon))
            rbac.queue_readers(name, sharing.members(pools), after(self.addon))
        confinement = Confinement(name, pools, after(self.addon))
        for key, outputs in self.teams.items():
            team = outputs.renamed_from or key
            spec = sharing.teams[team]
            confined = [] if spec.trusted else [confinement.bind(team, outputs.namespace)]
            quota = self.quotas[team] = ComputeQuota(
                f"{name}-quota-{team}",
                merge(quota_request(team, sharing, pools) | common, spec.overrides),
                access=access,
                lifecycle=life,
                opts=after(self.policy.gate, *confined),
            )
            assert self.role
            binding = self.bindings[team] = rbac.team_binding(
                name, team, spec, outputs.namespace, after(self.role, quota.gate, *confined)
            )
            self.namespaces[team] = rbac.once_made(outputs.namespace, binding)
        self.register_outputs({})


def policy_request(name: str, sharing: Sharing) -> dict[str, Any]:
    return {
        "Name": name[:63].rstrip("-"),
        "SchedulerConfig": {
            "PriorityClasses": [
                {"Name": priority, "Weight": weight}
                for priority, weight in sorted(sharing.priorities.items())
            ],
            "FairShare": "Enabled",
            # Makes what no team is guaranteed borrowable, as a Kueue cohort's own quota is.
            "IdleResourceSharing": "Enabled",
        },
    }


def quota_request(name: str, sharing: Sharing, pools: Pools) -> dict[str, Any]:
    team = sharing.teams[name]
    if team.borrow_percent:
        lending = {"Strategy": "LendAndBorrow", "BorrowLimit": team.borrow_percent}
    else:
        lending = {"Strategy": "Lend" if team.lend else "DontLend"}
    return {
        "Name": name,
        "ComputeQuotaTarget": {"TeamName": name, "FairShareWeight": team.weight},
        "ComputeQuotaConfig": {
            "ComputeQuotaResources": _resources(_open_slots(sharing, pools) | team.quota, pools),
            "ResourceSharingConfig": lending,
            "PreemptTeamTasks": "LowerPriority" if team.preempt else "Never",
        },
        "ActivationState": "Enabled",
    }


def _open_slots(sharing: Sharing, pools: Pools) -> dict[str, int]:
    """The slots of the pools that no quota names.

    A team uses only the types in its quota, so each gets the whole of an open pool.

    Where quotas name the same type, that would break their guarantees. The pool is then left as
    unassigned capacity, to be borrowed.
    """
    metered = {pools[pool].machine for team in sharing.teams.values() for pool in team.quota}
    return {
        name: capacity(pools[name])
        for name in sharing.open_pools(pools)
        if pools[name].machine not in metered
    }


def _resources(quota: Mapping[str, int], pools: Pools) -> list[dict[str, Any]]:
    """A quota's resources.

    HyperPod meters by instance type, so the quotas on pools of one type add up.
    """
    by_type: dict[str, list[tuple[PoolOutputs, int]]] = defaultdict(list)
    for name, slots in quota.items():
        by_type[pools[name].machine].append((pools[name], slots))
    # With none of a type, a team can neither borrow it nor preempt for it. A lower share would
    # let other teams take back what its running jobs hold.
    used = {pool.machine for name, pool in pools.items() if not pool.drain and name != SYSTEM_POOL}
    closed = {pool.machine for pool in pools.values() if pool.drain} - used
    return [
        {"InstanceType": machine}
        | ({"Count": 0} if machine in closed else _amount(by_type[machine]))
        for machine in sorted(by_type)
    ]


def _amount(parts: list[tuple[PoolOutputs, int]]) -> dict[str, Any]:
    """A quota's amount of one instance type.

    Whole instances where the slots make them up, else the finer measure.
    """
    nodes = sum(Fraction(slots, pool.slots.per_node) for pool, slots in parts if pool.slots)
    total, (pool, _) = sum(slots for _, slots in parts), parts[0]
    if nodes.denominator == 1:
        return {"Count": int(nodes)}
    if pool.accelerator:
        return {"Accelerators": total}
    # Memory is stated, as HyperPod's own ratio to vCPUs is too low at one thread per core.
    assert pool.slots
    memory = pool.slots.reserved.memory_bytes + pool.slots.per_node * pool.slots.slot.memory_bytes
    return {"VCpu": total, "MemoryInGiB": ceil(nodes * memory / 2**30)}


def _policy_outputs(described: Mapping[str, Any]) -> SchedulerPolicyOutputs:
    return SchedulerPolicyOutputs(
        id=described["ClusterSchedulerConfigId"],
        arn=described["ClusterSchedulerConfigArn"],
        version=described["ClusterSchedulerConfigVersion"],
    )
