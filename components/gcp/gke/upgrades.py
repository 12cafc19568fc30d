"""Whether and how GKE upgrades a pool's nodes."""

from __future__ import annotations

import pulumi
from pulumi_gcp import container

from accelfleet.clouds.gcp.client import access_of
from accelfleet.config.data import Json
from accelfleet.config.gcp.settings import GcpSettings
from accelfleet.config.gke.pool import GkePoolSpec
from accelfleet.dynamic_providers.setting import VERSION_HOLD, Setting

EXCLUSION = [{"exclusion_until_end_of_supports": [{"enabled": True}]}]


def surge(spec: GkePoolSpec) -> container.NodePoolUpgradeSettingsArgsDict | None:
    """A pool's upgrade settings.

    A full reservation has no spare node. Elsewhere a node given up first may not come back.
    """
    if spec.capacity.reservation:
        return {"max_surge": 0, "max_unavailable": 1}
    # Flex-start pools have a strategy of their own, which GKE sets.
    if spec.gce_machine().accelerator and not spec.flex_start:
        return {"max_surge": 1, "max_unavailable": 0}
    return None


def arguments(spec: GkePoolSpec, on_channel: bool | None) -> Json:
    """A node pool's arguments for its upgrades.

    On a release channel GKE refuses `auto_upgrade: false` and takes an exclusion. Off one, it does
    the reverse.
    """
    excluded = on_channel is not False and not spec.upgrades()
    return {
        "management": {"auto_repair": spec.repairs(), "auto_upgrade": excluded or spec.upgrades()},
        "maintenance_policies": EXCLUSION if excluded else None,
        "upgrade_settings": surge(spec),
    }


def version_hold(
    name: str,
    spec: GkePoolSpec,
    pool: container.NodePool,
    gcp: GcpSettings,
    parent: pulumi.Resource,
) -> Setting:
    """Hold a pool at its version.

    The provider sends an exclusion on create alone, so this sends it to a running pool.
    """
    held = not spec.upgrades()
    return Setting(f"{name}/version-hold", VERSION_HOLD, pool.id, held, access_of(gcp), parent)
