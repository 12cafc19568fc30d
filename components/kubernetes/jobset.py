"""JobSet, which runs multi-host TPU slices and restarts all of a job's pods together."""

from collections.abc import Mapping, Sequence

import pulumi
from pulumi_kubernetes.helm.v3 import Release

from accelfleet.clouds.errors import CloudError
from accelfleet.components.kubernetes import survey
from accelfleet.config.cluster import SYSTEM_POOL
from accelfleet.config.teams import Pools

CHART = "oci://registry.k8s.io/jobset/charts/jobset"
VERSION = "0.12.0"


def is_there(name: str, kubeconfig: pulumi.Input[str]) -> bool:
    """Whether the user's own cluster runs a JobSet that this stack did not install."""
    records = survey.recorded()
    if survey.has_release(records, f"{name}-jobset") or not (found := survey.look_into(kubeconfig)):
        return False
    try:
        running = bool(found.controller("jobset"))
    except CloudError as error:
        survey.unreadable(name, error, creates=True)
        return False
    if running and records is None:
        raise survey.lost_sight(name, "JobSet")
    return running


def release(
    name: str,
    pools: Pools,
    opts: pulumi.ResourceOptions,
    tolerations: Sequence[Mapping[str, str]] = (),
) -> Release:
    """Make Kueue after this, so that it queues JobSets from its start."""
    selector = pools[SYSTEM_POOL].node_selector if SYSTEM_POOL in pools else {}
    tolerated = {"tolerations": list(tolerations)} if tolerations else {}
    return Release(
        f"{name}-jobset",
        name="jobset",
        chart=CHART,
        version=VERSION,
        namespace="jobset-system",
        create_namespace=True,
        values={"controller": {"nodeSelector": selector, **tolerated}},
        timeout=600,
        opts=opts,
    )
