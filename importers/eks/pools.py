"""One node group as a pool of the fleet file."""

import re
from collections.abc import Collection, Iterator

from accelfleet.catalog import ec2
from accelfleet.config.cluster import SYSTEM_POOL, Range, as_size
from accelfleet.config.data import Json, at
from accelfleet.config.eks.cluster import EksPoolSpec
from accelfleet.importers.names import key_for
from accelfleet.kinds.eks.group_keys import GroupKeys, efa_cards

_TERRAFORMS_SUFFIX = re.compile(r"-?\d{18}[0-9a-f]{8}$")
_RESERVATION_GROUP = (
    "CapacityReservationSpecification.CapacityReservationTarget.CapacityReservationResourceGroupArn"
)


def key_of(name: str, used: Collection[str]) -> str:
    """A key for a group that another tool made. `system` is for accelfleet's own."""
    taken = {*used, SYSTEM_POOL}
    return key_for(_TERRAFORMS_SUFFIX.sub("", name) or name, taken, prefix="pool")


def convert(keys: GroupKeys, zone: str | None, adopt: bool) -> Json:
    """The pool, but for its name. Raises HardwareError for a machine that the catalog lacks."""
    machine, (least, most) = ec2.lookup(keys.machines[0]), keys.nodes
    usual_disk = EksPoolSpec.model_construct(
        machine=machine.name, nodes=Range(min=0, max=0)
    ).disk_on(machine)
    bought = {keys.mode: keys.reservation} if keys.reservation else keys.mode
    return {
        **({"adopt": True} if adopt else {"managed": False}),
        "machine": keys.machines[0],
        "other_machines": list(keys.machines[1:]),
        "nodes": as_size(least, most),
        "capacity": None if bought == "on-demand" else bought,
        "zone": zone,
        "efa": False if machine.efa_cards and not keys.efa else None,
        "disk_gib": None if keys.disk_gib == usual_disk else keys.disk_gib,
        "disk_type": "gp2" if keys.disk_type == "gp2" else None,
        "labels": keys.labels,
        "taints": keys.taints,
        "drain": (adopt and keys.drain) or None,
    }


def remarks(group: Json, template: Json, keys: GroupKeys) -> Iterator[str]:
    """Where the pool's slots or cost will not be the whole truth. Each follows the pools' keys."""
    if efa_cards(template) and not keys.efa:
        yield "only some network cards have EFA, so jobs are given none."
    if at(template, _RESERVATION_GROUP):
        yield "nodes come from a group of reservations, and are priced and checked as on-demand."
    if at(template, "Placement.Tenancy") in ("dedicated", "host"):
        yield "nodes are on dedicated hardware, and are priced as shared. Give the pool a `price`."
    volumes = [one["Ebs"] for one in template.get("BlockDeviceMappings", []) if "Ebs" in one]
    unusual = any(one.get("VolumeType", "gp3") not in ("gp2", "gp3") for one in volumes)
    if len(volumes) > 1 or unusual or keys.disk_gib is None:
        yield "`cost` counts one general-purpose volume for each node, which is not what it has."
    if at(group, "warmPoolConfig.enabled"):
        yield "there is a warm pool, which the guard and `cost` do not count."
    if not group.get("amiType", "").startswith("AL2"):
        yield "slots assume what Amazon Linux keeps back on a node, and this image may keep more."
    if group["status"] != "ACTIVE":
        yield f"the node group is {group['status']}."
