"""Find in the cloud what a create made before its run was killed."""

from __future__ import annotations

from typing import TYPE_CHECKING

from accelfleet.config.data import Json, at
from accelfleet.kinds import KIND_OF, native
from accelfleet.kinds.aws.holdings import FILESYSTEM
from accelfleet.kinds.aws.search import file_system_made_from
from accelfleet.kinds.holding import Sort

if TYPE_CHECKING:
    from accelfleet.clouds.clients import Clouds, Place


def describe(clouds: Clouds, sort: Sort, place: Place) -> Json | None:
    return KIND_OF[sort].describe(clouds, sort, place)


def made_by(clouds: Clouds, token: str, inputs: Json, region: Place | None = None) -> str | None:
    """The id of the cluster, pool, add-on or file system that a killed create made.

    A namesake passes for it only if it has the subnet, node account or tags that were sent.
    """
    if token == FILESYSTEM.token:
        made = file_system_made_from(clouds.aws(region or {}), inputs)
        return made["FileSystemId"] if made else None
    if not (sort := native(token)) or not sort.created:
        return None
    pattern, given, echoed = sort.created
    found = describe(clouds, sort, {"id": (id_ := pattern.format_map(inputs)), **(region or {})})
    ours, theirs = at(inputs, given), at(found, echoed)
    if isinstance(ours, dict):  # A caller's provider may add tags of its own.
        return id_ if ours and ours.items() <= (theirs or {}).items() else None
    # GKE gives a subnet's name where it was sent a path.
    return id_ if theirs and f"/{ours}".endswith(f"/{theirs}") else None


def unfinished(clouds: Clouds, token: str, id_: str, inputs: Json, region: Place) -> str | None:
    """Its status, while it is too early to read it. A pool may wait days for stock, so is read."""
    if not (sort := native(token)) or not (sort.created or sort is FILESYSTEM):
        return None
    if sort is FILESYSTEM:
        status = (file_system_made_from(clouds.aws(region), inputs) or {}).get("Lifecycle")
    else:
        status = (describe(clouds, sort, {"id": id_, **region}) or {}).get("status")
    early = status == "CREATING" or (status == "PROVISIONING" and sort.role == "cluster")
    return status if early else None
