"""Empty a node pool that has expired, and keep it empty. A multi-host slice is one node pool."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from accelfleet.clouds.errors import Busy, CloudError
from accelfleet.clouds.waiting import patiently
from accelfleet.config.data import Json, at
from accelfleet.kinds.gke import live
from accelfleet.kinds.gke.holdings import NODE_POOL
from accelfleet.kinds.holding import Holding
from accelfleet.kinds.vm import PATIENCE

if TYPE_CHECKING:
    from accelfleet.clouds.clients import Clouds


def unreleased(clouds: Clouds, pool: Holding) -> bool:
    if not (described := _staying(clouds, pool)):
        return False
    scaled = at(described, "autoscaling.enabled")
    return bool(_cannot_be_empty(described) or scaled or _size(clouds, pool, described))


def release(clouds: Clouds, pool: Holding) -> None:
    if not (described := _staying(clouds, pool)):
        return
    if _cannot_be_empty(described):
        _change(clouds, pool, "DELETE", enough=lambda: not _staying(clouds.again(), pool))
        return
    # First, since the autoscaler would replace the nodes for the pods that they leave.
    if at(described, "autoscaling.enabled"):
        _change(clouds, pool, "POST", ":setAutoscaling", {"autoscaling": {"enabled": False}})

    def empty() -> bool:
        return not _size(clouds.again(), pool, described)

    if not empty():
        _change(clouds, pool, "POST", ":setSize", {"nodeCount": 0}, enough=empty)


def _staying(clouds: Clouds, pool: Holding) -> Json | None:
    described = live.describe(clouds, NODE_POOL, pool.place)
    return None if at(described, "status") == "STOPPING" else described


def _cannot_be_empty(described: Json) -> bool:
    """Whether only its deletion stops a pool from getting nodes.

    One that waits for stock takes no edit until that comes. A flex-start pool must have an
    autoscaler, and its requests for nodes wait in a queue that no size shows.
    """
    flex_start = at(described, "config.flexStart") or at(described, "queuedProvisioning.enabled")
    return bool(flex_start or described.get("status") == "PROVISIONING")


def _size(clouds: Clouds, pool: Holding, described: Json) -> int:
    paths = (url[url.index("projects/") :] for url in described.get("instanceGroupUrls", []))
    groups = (clouds.gcp_object(pool.place, "compute", path) for path in paths)
    return sum(at(group, "targetSize") or 0 for group in groups)


def _change(
    clouds: Clouds,
    pool: Holding,
    method: str,
    verb: str = "",
    body: Json | None = None,
    enough: Callable[[], bool] = lambda: False,
) -> None:
    """Start an operation and follow it, since it alone says why it failed.

    It lasts until every node is drained, so `enough` may end the wait sooner.
    """
    gcp, path = clouds.gcp(pool.place), f"v1/{pool.place['id']}"
    try:
        started = gcp.call(method, "container", path + verb, body)
    except CloudError as error:
        reasons = getattr(error, "reasons", ())
        if "CLUSTER_ALREADY_HAS_OPERATION" in reasons or "incompatible op" in error.cause:
            raise Busy(error.cause) from None
        raise

    def done() -> None:
        name = f"{path.partition('/clusters/')[0]}/operations/{started['name']}"
        operation = gcp.get("container", name) or {"status": "DONE"}
        if error := operation.get("error"):
            raise CloudError(f"GKE could not change it: {error.get('message')}")
        if operation["status"] != "DONE" and not enough():
            raise Busy(f"GKE's {started['name']} is {operation['status']}")

    if started:
        patiently(done, PATIENCE)
