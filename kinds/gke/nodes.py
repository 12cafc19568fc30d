"""The VMs of a GKE node pool. GKE has no call for one, so these go to Compute Engine."""

from __future__ import annotations

import os
import re
import uuid
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from accelfleet.clouds.errors import Busy, CloudError
from accelfleet.clouds.waiting import patiently
from accelfleet.config.data import Json, at, items_at
from accelfleet.config.fleet import FleetSpec
from accelfleet.config.gke.cluster import GkeSpec, is_older
from accelfleet.kinds.common import messages
from accelfleet.kinds.gke import holdings as gke
from accelfleet.kinds.gke import live
from accelfleet.kinds.holding import Holding
from accelfleet.kinds.hosting import Hosting
from accelfleet.kinds.live import RUNNING
from accelfleet.kinds.vm import PATIENCE, Action, Failures, Mend, Vm, batches

if TYPE_CHECKING:
    from accelfleet.clouds.clients import Clouds
    from accelfleet.clouds.gcp.client import GcpAccess

_VERBS = {"remove": "deleteInstances", "replace": "recreateInstances"}
_REBOOTS = "1.37.0-gke.3503000"
"""From this version, GKE drains and reboots a node by itself when it is asked to."""
_MOST = 1000
"""Instances in one call."""


def slice_of(pool: Holding) -> str | None:
    """The slice that a pool's nodes belong to.

    A multi-host slice is one node pool, and goes by that name.
    """
    if not pool.settings.get("placementPolicy.tpuTopology"):
        return None
    return f"{pool.cluster}/{pool.place['id'].rpartition('/')[2]}"


def _zone(group: str) -> str:
    return group.partition("/instanceGroupManagers/")[0]


def listed(clouds: Clouds, pool: Holding, siblings: Sequence[Holding]) -> list[Vm]:
    described = live.describe(clouds, gke.NODE_POOL, pool.place) or {}
    urls, labels = described.get("instanceGroupUrls", []), _labels(pool, described)
    gcp, whole = clouds.gcp(pool.place), slice_of(pool)
    return [
        Vm(
            one.get("name") or one["instance"].rpartition("/")[2],
            pool,
            _status(one),
            messages(items_at(one, "lastAttempt.errors.errors")),
            leaving=one.get("currentAction") in ("DELETING", "ABANDONING"),
            group=group,
            slice=whole,
            labels=labels,
            no_spare=str(pool.hardware).startswith("a4x"),
        )
        for group in (url[url.index("projects/") :] for url in urls)
        for one in gcp.listed(
            "compute", f"{group}/listManagedInstances", "managedInstances", "POST", maxResults=500
        )
    ]


def _labels(pool: Holding, described: Json) -> dict[Mend, str]:
    """GKE's own labels for a GPU node, from its guides to managing and troubleshooting them."""
    labels: dict[Mend, str] = {}
    if pool.reservation and str(pool.hardware).startswith(("a3-", "a4")):
        labels["report"] = "cloud.google.com/fault-behavior"
    version = described.get("version")
    if at(described, "config.accelerators") and version and not is_older(version, _REBOOTS):
        labels["reboot"] = "cloud.google.com/perform-reboot"
    return labels


def _status(instance: Json) -> str:
    """An instance's status. An action is spelled as the group's `currentActions` spell it."""
    if (action := instance.get("currentAction", "NONE")) != "NONE":
        return re.sub("_(.)", lambda word: word[1].upper(), action.lower())
    status = instance.get("instanceStatus", "UNKNOWN")
    return RUNNING if status == "RUNNING" else status


def launch_times(clouds: Clouds, pool: Holding, vms: Sequence[Vm]) -> dict[str, str]:
    prefix = os.path.commonprefix([vm.id for vm in vms])  # noqa: RUF071
    return {
        one["name"]: one["creationTimestamp"]
        for zone in sorted({_zone(vm.group) for vm in vms})
        for one in clouds.gcp(pool.place).listed(
            "compute",
            f"{zone}/instances",
            "items",
            filter=f"name eq {prefix}.*",
            fields="nextPageToken,items(name,creationTimestamp)",
        )
    }


def mend(clouds: Clouds, pool: Holding, action: Action, vms: Sequence[Vm]) -> Failures:
    """Replace, reboot or remove nodes.

    Every call is made before any is waited for, so that a slice goes down at once.
    """
    gcp, started = clouds.gcp(pool.place), []
    failures: Failures = {}
    for group in sorted({vm.group for vm in vms}):
        names, zone = [vm.id for vm in vms if vm.group == group], _zone(group)
        for batch in batches(names, 1 if action == "reboot" else _MOST):
            paths = [f"{zone}/instances/{name}" for name in batch]
            path = f"{paths[0]}/reset" if action == "reboot" else f"{group}/{_VERBS[action]}"
            body = None if action == "reboot" else {"instances": paths}
            try:
                operation = gcp.call("POST", "compute", f"{path}?requestId={uuid.uuid4()}", body)
                if operation is None:
                    raise CloudError(f"Compute Engine has no {path.rpartition('/')[0]}.")
                started.append((batch, f"{zone}/operations/{operation['name']}"))
            except CloudError as error:
                failures |= dict.fromkeys(batch, str(error))
    for batch, operation in started:
        try:
            _finish(gcp, operation)
        except CloudError as error:
            failures |= dict.fromkeys(batch, str(error))
    return failures


def _finish(gcp: GcpAccess, operation: str) -> None:
    """Wait for an operation.

    A group's operation is done once the change is scheduled, and its size has followed.
    """

    def done() -> None:
        if (found := gcp.get("compute", operation)) is None:
            raise CloudError(f"Compute Engine has no record of {operation}.")
        if found.get("status") != "DONE":
            raise Busy(f"{operation} is {found.get('status')}")
        if at(found, "error"):
            raise CloudError(messages(items_at(found, "error.errors")) or f"{operation} failed.")

    patiently(done, PATIENCE)


def hosting(fleet: FleetSpec, cluster: str, pool: str) -> Hosting:
    spec = fleet.clusters[cluster]
    assert isinstance(spec, GkeSpec)
    common = Hosting(
        gpu_driver="/usr/local/nvidia/lib64",
        jobset=spec.has_jobset(),
        buckets={**dict.fromkeys(spec.buckets.new()), **spec.buckets.own()},
        bucket_claim=None if spec.existing else bool(spec.buckets.mount),
    )
    if not (own := spec.pools.get(pool)):
        return common
    return replace(
        common,
        split_gpus=bool(own.mig or own.time_sharing),
        fabric=own.gce_machine().fabric,
        fabric_attached=own.has_fabric(),
        nccl_plugin=own.nccl_installer,
        extra_networks=own.extra_networks,
    )
