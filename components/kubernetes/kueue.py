"""Kueue's settings and objects for one cluster, as plain data.

Each pool is a flavor and each team a ClusterQueue. The cohort that joins them holds whatever is
guaranteed to nobody, so that the quotas of a pool add up to the pool.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

import yaml

from accelfleet.catalog.nodes import DEVICES
from accelfleet.config.cluster import DRAIN, SYSTEM_POOL
from accelfleet.config.gke.labels import NETWORK_PROFILE_LABEL
from accelfleet.config.kueue import COHORT, TEAM_LABEL, TOPOLOGY, as_quantity, held
from accelfleet.config.outputs import PoolOutputs
from accelfleet.config.teams import (
    KUEUE_FLAVORS,
    Pools,
    Sharing,
    TeamSpec,
    capacity,
    kueue_memory_gib,
)

CHART = "oci://registry.k8s.io/kueue/charts/kueue"
VERSION = "0.19.2"
_QUEUED_CHECK = "queued-provisioning"

NIC_CLASSES = {"gpu": "mrdma.google.com", "tpu": "netdev.google.com"}
_PREPAID = ("reservation", "capacity_block")
_MOST_TOLERATIONS = 8
"""Kueue refuses a flavor with more. A printed job has them all."""

Fields = dict[str, Any]

# The chart takes this as one string, so it restates the chart's defaults that Kueue's own lack.
_MANAGER_CONFIG = {
    "apiVersion": "config.kueue.x-k8s.io/v1beta2",
    "kind": "Configuration",
    "leaderElection": {"leaderElect": True},
    # Each queue's quota and use, by flavor and resource.
    "metrics": {"enableClusterQueueResources": True},
    "controller": {
        "groupKindConcurrency": {
            "Job.batch": 5,
            "Pod": 5,
            "Workload.kueue.x-k8s.io": 10,
            "LocalQueue.kueue.x-k8s.io": 5,
            "ClusterQueue.kueue.x-k8s.io": 5,
        }
    },
    "integrations": {
        "frameworks": [
            "batch/job",
            "jobset.x-k8s.io/jobset",
            "kubeflow.org/mpijob",
            "kubeflow.org/pytorchjob",
            "trainer.kubeflow.org/trainjob",
            "ray.io/rayjob",
            "ray.io/rayservice",
            "ray.io/raycluster",
            "leaderworkerset.x-k8s.io/leaderworkerset",
            "pod",
            "deployment",
            "statefulset",
        ]
    },
    # Kueue's webhooks fail closed. Scoped like this, an outage of it stops only teams' pods.
    "managedJobsNamespaceSelector": {
        "matchExpressions": [{"key": TEAM_LABEL, "operator": "Exists"}]
    },
    "fairSharing": {
        "preemptionStrategies": ["LessThanOrEqualToFinalShare", "LessThanInitialShare"]
    },
    "resources": {
        # A sidecar that asks for ephemeral storage would otherwise wait for ever.
        "quotaCheckStrategy": "IgnoreUndeclared",
        # So would a claim on GKE's GPUDirect NICs, unless its class has a name. No queue meters it.
        "deviceClassMappings": [
            {
                "name": "accelfleet.io/nic",
                "deviceClassNames": list(NIC_CLASSES.values()),
            }
        ],
    },
    # The default evicts after 30 minutes, and scarce machines can take days to arrive.
    "waitForPodsReady": {"timeout": "168h", "recoveryTimeout": "0s"},
}


def chart_values(pools: Pools, tolerations: Sequence[Mapping[str, str]] = ()) -> Fields:
    """The values of Kueue's chart.

    The controller runs on the system pool, where it never holds an accelerator node up.
    """
    manager: Fields = {
        "manager": {"resources": {"limits": {"memory": f"{kueue_memory_gib(pools)}Gi"}}}
    }
    if system := pools.get(SYSTEM_POOL):
        manager |= {"nodeSelector": system.node_selector, "tolerations": system.tolerations}
    elif tolerations:
        manager["tolerations"] = list(tolerations)
    return {
        "controllerManager": manager,
        "managerConfig": {"controllerManagerConfigYaml": yaml.safe_dump(_MANAGER_CONFIG)},
    }


class QueueSpecs:
    """The specs of the objects that share one cluster's pools."""

    def __init__(self, sharing: Sharing, pools: Pools) -> None:
        self._sharing = sharing
        self._open = set(sharing.open_pools(pools))
        used = self._open.union(*(team.quota for team in sharing.teams.values()))
        order = sorted(used, key=lambda name: (pools[name].accelerator is not None, name))
        self.pools = {name: pools[name] for name in order}
        # Every queue covers every resource: one that a queue left out would go unmetered.
        self.covered = sorted({key for pool in self.pools.values() for key in held(pool, 0)})
        self.checks: dict[str, list[str]] = {}
        """The queued pools, by the name of their admission check. Each duration has its own."""
        for name, pool in self.pools.items():
            if pool.capacity == "queued":
                suffix = f"-{pool.max_run_seconds}s" if pool.max_run_seconds else ""
                self.checks.setdefault(_QUEUED_CHECK + suffix, []).append(name)
        self.fitted = sharing.fitted(pools)

    def flavor_name(self, pool: str) -> str:
        """The flavor that holds a pool's quota.

        Once a flavor has a topology, Kueue refuses every edit of it, and no flavor can be deleted
        while a queue lists it. So a fitted pool has a second flavor, named after its content.
        """
        if pool not in self.fitted:
            return pool
        content = json.dumps(self._nodes(pool), sort_keys=True)
        return f"{pool}.{hashlib.sha256(content.encode()).hexdigest()[:6]}"

    def fitted_flavors(self) -> dict[str, Fields]:
        return {
            self.flavor_name(pool): self._nodes(pool) | {"topologyName": TOPOLOGY}
            for pool in self.pools
            if pool in self.fitted
        }

    def flavor(self, name: str) -> Fields:
        """A pool's ResourceFlavor.

        Kueue neither admits nor preempts for a job that does not tolerate a flavor's taints.

        A fitted flavor needs none, since Kueue then reads those of the nodes themselves.
        """
        taints = {"nodeTaints": [DRAIN.model_dump()]} if self.pools[name].drain else {}
        return self._nodes(name) | taints

    def _nodes(self, name: str) -> Fields:
        pool = self.pools[name]
        # Flavors that are deployed lack this label. A job takes it from the pool's selector.
        labels = {k: v for k, v in pool.node_selector.items() if k != NETWORK_PROFILE_LABEL}
        spec: Fields = {"nodeLabels": labels}
        tolerations = pool.tolerations[:_MOST_TOLERATIONS]
        return spec | ({"tolerations": tolerations} if tolerations else {})

    def cohorts(self) -> dict[str, Fields]:
        """The cohorts, by name.

        One cohort lists only so many flavors. The rest go to children, which lend them all.
        """
        spare = {}
        for name, pool in self.pools.items():
            left = held(pool, capacity(pool))
            for team in self._sharing.teams.values():
                if name in team.quota:
                    left = _less(left, held(pool, team.quota[name]))
            if any(left.values()):
                spare[name] = {"nominalQuota": left}
        cohorts: dict[str, Fields] = {COHORT: {}}
        for start in range(0, len(spare), KUEUE_FLAVORS):
            spec = self._groups(dict(list(spare.items())[start : start + KUEUE_FLAVORS]))
            if start:
                cohorts[f"{COHORT}-{start // KUEUE_FLAVORS}"] = spec | {"parentName": COHORT}
            else:
                cohorts[COHORT] = spec
        return cohorts

    def cluster_queue(self, name: str) -> Fields:
        team = self._sharing.teams[name]
        usable = [pool for pool in self.pools if pool in team.quota or pool in self._open]
        usable.sort(key=lambda pool: _preference(self.pools[pool]))
        spec = {
            "cohortName": COHORT,
            "namespaceSelector": {"matchLabels": {TEAM_LABEL: name}},
            "fairSharing": {"weight": str(team.weight)},
            "preemption": {
                # A guarantee outranks any borrower, whatever the priority of its jobs.
                "reclaimWithinCohort": "Any",
                "withinClusterQueue": "LowerPriority" if team.preempt else "Never",
            },
            **self._groups({pool: self._limits(team, pool) for pool in usable}),
        }
        if team.strict_order:
            spec["queueingStrategy"] = "StrictFIFO"
        checks = [
            {"name": check, "onFlavors": own}
            for check, queued in self.checks.items()
            if (own := [pool for pool in usable if pool in queued])
        ]
        if checks:
            spec["admissionChecksStrategy"] = {"admissionChecks": checks}
        return spec

    def provisioning(self, check: str) -> Fields:
        """How GKE is asked for all of a job's nodes at once."""
        spec: Fields = {
            "provisioningClassName": "queued-provisioning.gke.io",
            # GKE takes one pod set to a request, and a leader and its workers are two.
            "podSetMergePolicy": "IdenticalWorkloadSchedulingRequirements",
            # Keeps the job on the nodes that were fetched for it, and off another job's.
            "podSetUpdates": {
                "nodeSelector": [
                    {
                        "key": "autoscaling.gke.io/provisioning-request",
                        "valueFromProvisioningClassDetail": "ResizeRequestName",
                    }
                ]
            },
        }
        pools = [self.pools[name] for name in self.checks[check]]
        # GKE takes the duration from the request alone, and otherwise gives seven days.
        if seconds := pools[0].max_run_seconds:
            spec["parameters"] = {"maxRunDurationSeconds": str(seconds)}
        devices = [pool.accelerator for pool in pools]
        if all(devices):
            spec["managedResources"] = sorted({DEVICES[each.type] for each in devices if each})
        return spec

    def _limits(self, team: TeamSpec, name: str) -> dict[str, dict[str, int]]:
        if name in self._open:
            return {"nominalQuota": {}}
        pool, slots = self.pools[name], team.quota[name]
        nominal, most = held(pool, slots), held(pool, slots + team.borrowable(name, pool))
        limits = {"nominalQuota": nominal, "borrowingLimit": _less(most, nominal)}
        return limits if team.lend else limits | {"lendingLimit": {}}

    def _groups(self, flavors: Mapping[str, Mapping[str, Mapping[str, int]]]) -> Fields:
        """A queue's resource groups.

        A resource may be in one group only, and every flavor lists all of its resources.
        """
        entries = [
            {
                "name": self.flavor_name(name),
                "resources": [
                    {"name": resource}
                    | {
                        key: as_quantity(resource, of.get(resource, 0))
                        for key, of in limits.items()
                    }
                    for resource in self.covered
                ],
            }
            for name, limits in flavors.items()
        ]
        return {"resourceGroups": [{"coveredResources": self.covered, "flavors": entries}]}


def _preference(pool: PoolOutputs) -> tuple[bool, bool]:
    """A job that names no pool gets the first that fits: CPUs first, and then what is paid for."""
    return pool.accelerator is not None, pool.capacity not in _PREPAID


def topology() -> Fields:
    return {"levels": [{"nodeLabel": "kubernetes.io/hostname"}]}


def admission_check(name: str) -> Fields:
    return {
        "controllerName": "kueue.x-k8s.io/provisioning-request",
        "parameters": {
            "apiGroup": "kueue.x-k8s.io",
            "kind": "ProvisioningRequestConfig",
            "name": name,
        },
    }


def _less(amounts: Mapping[str, int], taken: Mapping[str, int]) -> dict[str, int]:
    return {resource: amount - taken[resource] for resource, amount in amounts.items()}
