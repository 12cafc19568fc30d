"""Which launch template a pool has, so that no edit renews its nodes as a mere update.

A new version of a template renews every node. So what shapes a node is in the template's name: a
new name replaces the node group, which a plan shows as a loss and `protect` refuses. Everything
else stays as the template was made.
"""

import base64
import hashlib
from dataclasses import dataclass

from accelfleet.config.data import digest
from accelfleet.config.eks.cluster import EksPoolSpec
from accelfleet.kinds.aws.account_facts import Placement

SCRATCH_TAG = "accelfleet.io/scratch"
"""On a node group whose template stripes the local disks."""


@dataclass(frozen=True)
class TemplatePlan:
    name_prefix: str
    striped: bool
    """Whether kubelet's and containerd's files go on the local disks."""
    kept: list[str]
    """The inputs whose changes are ignored."""
    user_data: str | None
    """In base64. EKS merges this with its own."""
    stays: bool = False
    """Whether the pool runs, and keeps its template."""


def plan_template(group: str, spec: EksPoolSpec, place: Placement) -> TemplatePlan:
    """Choose a pool's launch template. `group` is the node group's name in EKS."""
    machine, held = place.machine, place.held
    shape = [
        spec.machine,
        spec.capacity.reserved,
        spec.uses_efa(machine),
        spec.placement_group,
        spec.disk_on(machine),
    ]
    if changes := spec.template_changes:
        shape.append(digest(changes))
    prefix = f"{group}-{hashlib.sha256(repr(shape).encode()).hexdigest()[:8]}-"
    live = held.described if held else {}
    name = live.get("launchTemplate", {}).get("name", "")
    going = place.replaces or (name.startswith(f"{group}-") and not name.startswith(prefix))
    may_stripe = going or not held or SCRATCH_TAG in live.get("tags", {})
    striped = may_stripe and spec.uses_local_disks(machine)
    has_launched = bool(held and held.size and not held.message)
    bought = place.reservation if spec.capacity.reservation and not spec.placement_group else None
    unknown = bought and bought.state in ("unread", "over")
    # The engine carries an ignored value into a replacement, hence `not going`.
    kept = {
        # Later tags reach new nodes through the Auto Scaling group.
        "tagSpecifications": True,
        # A program that builds its own `Placement` does not say whether the pool runs.
        "userData": striped and not (going or spec.bootstrap or spec.node_config),
        "networkInterfaces": any(machine.single_cards) and has_launched and not going,
        # It may have come from a reservation that can no longer be read.
        "placement": bool(held and unknown and not going),
    }
    user_data = base64.b64encode(spec.user_data(striped=striped)).decode() or None
    ignored = [path for path, keep in kept.items() if keep]
    return TemplatePlan(prefix, striped, ignored, user_data, stays=bool(held) and not going)
