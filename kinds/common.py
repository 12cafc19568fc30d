"""The keys and inputs that mean the same on every kind of cluster."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from accelfleet.config.data import Json
from accelfleet.config.fleet import FleetSpec
from accelfleet.config.outputs import PoolOutputs
from accelfleet.kinds.holding import HARMLESS, RELEASED, Edit, Holding, Resource, stated

FLEET_TYPE = "accelfleet:index:Fleet"
RELEASE_TYPE = "kubernetes:helm.sh/v3:Release"
LEDGER_TYPE = "pulumi-python:dynamic/accelfleet:Ledger"

FLEET = (
    Edit("fleet.name fleet.aws.region fleet.gcp.project", "", RELEASED),
    Edit("fleet.aws.profile fleet.aws.role_arn fleet.aws.preflight", "", HARMLESS),
    Edit("fleet.gcp.impersonate fleet.gcp.enable_apis fleet.gcp.preflight", "", HARMLESS),
    # Each holding that these two reach has a setting of its own for them.
    Edit("fleet.gcp.zone fleet.labels", "", HARMLESS),
    Edit("fleet.budget fleet.guard fleet.fit_nodes fleet.priorities fleet.slots", "", HARMLESS),
)
LIFECYCLE = Edit("adopt retain timeouts protect", "access owner options", HARMLESS)
"""`access.region` is no exception: the engine replaces the resource for it."""
NAMES = (Edit("cloud_name", "", RELEASED), Edit("renamed_from", "", HARMLESS))
"""A holding that gets another first name has another `key`, and so is deleted."""
OBTAINING = (
    Edit("fallbacks fallback_after", "", HARMLESS),
    # `plan/expiry.py` judges it. A function, since a ledger keeps no HARMLESS setting.
    Edit("expires", "", lambda *_: HARMLESS),
)
POOL = Edit("price nodes slots drain", "", HARMLESS)
"""Sizes are compared apart from settings."""
TAKEOVER = Edit("managed adopt", "", HARMLESS)
"""`kinds/takeover.py` refuses each change of these that would cost a node."""


def fleet_settings(fleet: FleetSpec, cloud: str) -> Json:
    """The keys at the top of the file, less the other cloud's."""
    other = {"aws", "gcp"} - {cloud}
    return stated(fleet, "clusters", "tpu_requests", "teams", *other)


def sized(pool: PoolOutputs, nodes: tuple[int, int] | None = None) -> Json:
    """A holding's size and hardware: those of a whole pool, or of `nodes` of it."""
    return {
        "nodes": nodes or (pool.nodes.min, pool.nodes.max),
        "per_node": pool.accelerator.per_node if pool.accelerator else 0,
        "hardware": pool.machine,
        "mode": pool.capacity,
    }


def bounds(least: Any, most: Any) -> tuple[int, int] | None:
    """A size as whole numbers. None where a preview does not know them."""
    known = all(isinstance(size, int | float) for size in (least, most))
    return (int(least), int(most)) if known else None


def name_of(urn: str) -> str:
    return urn.split("::", 3)[3]


def pool_of(resource: Resource, separator: str) -> str:
    """The pool that a resource belongs to.

    A pool's component is called `<cluster><separator><pool>`. Labels may be missing.
    """
    return name_of(resource.parent or resource.urn).rpartition(separator)[2]


def other_zones(pool: Holding, tried: Collection[str], selling: Iterable[str]) -> str:
    others = ", ".join(sorted(set(selling).difference(tried)))
    way = f"It is also sold in {others}, which `zone` can name." if others else ""
    rest = way or "No other zone of its region sells it, so try later, or reserve it."
    return f"{pool.name} found no {pool.hardware} in {', '.join(sorted(tried))}. {rest}"


def messages(issues: Iterable[Mapping[str, Any]]) -> str | None:
    return " ".join(issue.get("message", "") for issue in issues) or None
