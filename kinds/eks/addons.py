"""Move a control plane's add-ons along with it.

Each add-on has a tag with the version of Kubernetes that it was set for. So it moves once for each
upgrade, also where an `up` was killed after the control plane's, and never when only EKS's default
has risen.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, get_args

from accelfleet.catalog.kubernetes import minor
from accelfleet.config.aws.kubernetes import AddOnName
from accelfleet.config.data import Json

if TYPE_CHECKING:
    from accelfleet.clouds.aws.account import Account

SET_FOR_TAG = "accelfleet.io/kubernetes"


@dataclass(frozen=True)
class AddonMoves:
    target: str
    """The version of Kubernetes that the control plane is to have."""
    versions: Mapping[str, str] = field(default_factory=dict)
    """The new version of each add-on that moves now."""
    behind: Mapping[str, str] = field(default_factory=dict)
    """What each add-on that should move, and cannot, stays set for."""

    def tags(self, addon: str) -> dict[str, str]:
        return {SET_FOR_TAG: self.behind.get(addon, self.target)}


def moves(
    ours: Mapping[str, Json], pins: Mapping[str, str], running: str, target: str, account: Account
) -> AddonMoves:
    """Decide which of our described add-ons move. `pins` are the file's versions."""
    # An add-on from before the tag is as old as kube-proxy, whose version is that of Kubernetes.
    proxy = None if "kube-proxy" in pins else ours.get("kube-proxy", {}).get("addonVersion")
    untagged = f"1.{minor(proxy)}" if proxy else running
    versions, behind = {}, {}
    for name in sorted(ours.keys() & get_args(AddOnName)):
        now, set_for = ours[name]["addonVersion"], ours[name]["tags"].get(SET_FOR_TAG, untagged)
        if minor(set_for) >= minor(target):
            continue
        offered = account.addon_versions(name, target)
        default = next((version for version in offered or () if offered and offered[version]), None)
        if name in pins:
            if offered and pins[name] not in offered:
                account.warnings.add(
                    f"The add-on {name} is pinned at {pins[name]}, which is not for Kubernetes "
                    f"{target}. Pin {default} in `kubernetes.addons`, or remove the pin."
                )
                behind[name] = set_for
        elif not (offered and default):
            account.warnings.add(f"The add-on {name} stays at {now}, from Kubernetes {set_for}.")
            behind[name] = set_for
        elif now not in offered or _numbers(now) < _numbers(default):
            versions[name] = default
    return AddonMoves(target, versions, behind)


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]
