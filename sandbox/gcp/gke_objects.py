"""GKE's clusters, node pools and instance groups in the store, and what happens to them.

Each is kept as its API describes it, under its path. A pool's size is its groups' `targetSize`.
"""

import hashlib
from contextlib import suppress
from typing import Any

from accelfleet.catalog import tpu
from accelfleet.catalog.machine import HardwareError
from accelfleet.sandbox import machines, stock
from accelfleet.sandbox.calls import Refusal
from accelfleet.sandbox.pool_names import MADE_AS, PoolName
from accelfleet.sandbox.provider import stacks
from accelfleet.sandbox.provider.resource_types import Properties, ProviderSide, dig, put
from accelfleet.sandbox.store import GONE, FakeCloud, Json

KIND = "gke"
CLUSTER, POOL = "gcp:container/cluster:Cluster", "gcp:container/nodePool:NodePool"
COMPUTE = "https://www.googleapis.com/compute/v1/"
VERSION = "1.35.1-gke.1000"
"""Of a cluster that a fleet brings, or that an older release made."""
CHANNELS = {
    "RAPID": "1.37.0-gke.3503000",
    "REGULAR": "1.36.4-gke.1000",
    "STABLE": "1.34.9-gke.2065000",
    "EXTENDED": "1.36.4-gke.1000",
}
"""The version of a new cluster that names none. The patch numbers are made up."""
_BROUGHT = {
    "datapathProvider": "ADVANCED_DATAPATH",
    "enableShieldedNodes": False,
    "releaseChannel": {"channel": "REGULAR"},
}
"""It suits every kind of pool."""
CREATION = "creation"
"""Of a pool: the `time` of its create, and whether that `failed`."""
EXHAUSTED = "exhausted"
"""Of an instance group that a lasting fault keeps short: its last attempt's `time` and `zone`."""
PRIVATE = (MADE_AS, "steps", CREATION, EXHAUSTED)
IN_PLACE = ("labels", "taints", "tags", "resourceManagerTags")
"""The parts of a pool's `config` that change with no new nodes."""


def missing(path: str) -> Refusal:
    return Refusal(404, "NOT_FOUND", f"Not found: {path}.")


def digest(path: str) -> str:
    return hashlib.sha256(path.encode()).hexdigest()


def config_from(given: Properties) -> Json:
    """The provider's `nodeConfig` in the API's words, where an int64 is a string."""
    renamed = ("gpudirectStrategy", "guestAccelerators")
    config = {key: value for key, value in given.items() if key not in renamed}
    if strategy := given.get("gpudirectStrategy"):
        config["gpuDirectConfig"] = {"gpuDirectStrategy": strategy.upper()}
    if cards := given.get("guestAccelerators"):
        config["accelerators"] = [
            {key: value for key, value in card.items() if key not in ("count", "type")}
            | {"acceleratorCount": str(card["count"]), "acceleratorType": card["type"]}
            for card in cards
        ]
    return {"serviceAccount": "default"} | config


def autoscaling_from(given: Properties | None) -> Json:
    """A pool's autoscaling, as the API describes it. The API leaves out a zero."""
    return {"enabled": True} | {k: v for k, v in given.items() if v} if given else {}


def _whole(version: str) -> str:
    """GKE takes part of a version for the newest that starts with it."""
    filled = f"{version}{'.9' * (version.count('.') < 2)}-gke.9000000"
    return version if "-gke." in version else filled


def cluster_from(made: ProviderSide) -> Json:
    state = made.state
    same = ["name", "location", "endpoint", "masterAuth", "releaseChannel", "resourceLabels"]
    same += ["controlPlaneEndpointsConfig", "privateClusterConfig", "workloadIdentityConfig"]
    same += ["costManagementConfig"]
    version = _whole(state.get("minMasterVersion") or VERSION)
    private = dig(state, "privateClusterConfig.enablePrivateNodes") is True
    paths = {key: state[key] for key in ("network", "subnetwork") if key in state}
    return (
        {key: state[key] for key in same if key in state}
        | {key: path.rpartition("/")[2] for key, path in paths.items()}
        | {
            "status": "RUNNING",
            "selfLink": f"https://container.googleapis.com/v1/{made.id}",
            "locations": state.get("nodeLocations", []),
            "currentMasterVersion": version,
            "networkConfig": paths
            | {
                "defaultEnablePrivateNodes": private,
                "datapathProvider": state.get("datapathProvider", "LEGACY_DATAPATH"),
            },
            "shieldedNodes": {"enabled": state.get("enableShieldedNodes", True)},
        }
    )


def pool_from(cloud: FakeCloud, made: ProviderSide) -> Json:
    state, parent = made.state, cluster(cloud, made.id.partition("/nodePools/")[0])
    same = ("name", "management", "queuedProvisioning", "placementPolicy")
    project, digits = made.id.split("/")[1], digest(made.id)
    zones = state.get("nodeLocations") or parent.get("locations", [])
    # Each zone's group has a name of its own, and so have its VMs.
    names = {zone: f"gke-{digits[n : n + 8]}-grp" for n, zone in enumerate(zones)}
    # With any `networkConfig`, the provider sends false for an `enablePrivateNodes` left out.
    inherited = dig(parent, "networkConfig.defaultEnablePrivateNodes") is True
    private = inherited and "networkConfig" not in state
    upgrades = state.get("upgradeSettings", {"maxSurge": 1})
    pool = {key: state[key] for key in same if key in state} | {
        MADE_AS: made.name,
        "status": "RUNNING",
        "selfLink": f"https://container.googleapis.com/v1/{made.id}",
        "version": _whole(state.get("version") or parent.get("currentMasterVersion", VERSION)),
        "config": config_from(state.get("nodeConfig", {})),
        "initialNodeCount": state.get("initialNodeCount") or state.get("nodeCount", 0),
        "locations": zones,
        "autoscaling": autoscaling_from(state.get("autoscaling")),
        "networkConfig": {"enablePrivateNodes": private} | state.get("networkConfig", {}),
        "upgradeSettings": {"strategy": "SURGE"} | {k: v for k, v in upgrades.items() if v},
        "instanceGroupUrls": [
            f"{COMPUTE}projects/{project}/zones/{zone}/instanceGroupManagers/{name}"
            for zone, name in names.items()
        ],
    }
    if pods := state.get("maxPodsPerNode"):
        pool["maxPodsConstraint"] = {"maxPodsPerNode": str(pods)}
    if dig(state, "maintenancePolicies.exclusionUntilEndOfSupports.enabled") == [[True]]:
        pool["maintenancePolicy"] = {"exclusionUntilEndOfSupport": {"enabled": True}}
    # GKE reports no type for a placement that names a policy.
    named = dig(state, "placementPolicy.policyName")
    return put(pool, "placementPolicy.type", None) if named else pool


def cluster(cloud: FakeCloud, path: str) -> Json:
    """A cluster that was never made here is taken to be one that a fleet brings."""
    item = cloud.objects(KIND).get(path, {})
    _, project, _, location, _, name = path.split("/")
    identity = {"workloadIdentityConfig": {"workloadPool": f"{project}.svc.id.goog"}}
    brought = ProviderSide(
        name, path, {"name": name, "location": location} | _BROUGHT | identity, {}
    )
    saved = stacks.recorded(cloud, CLUSTER) if item and "selfLink" not in item else {}
    return cluster_from(saved.get(path, brought)) | item


def pools(cloud: FakeCloud, parent: str = "") -> dict[str, Json]:
    """Those whose path starts with `parent`, by path. These are copies."""
    items = cloud.objects(KIND)
    found = {p: item for p, item in items.items() if "/nodePools/" in p and p.startswith(parent)}
    brief = [path for path, item in found.items() if "selfLink" not in item]
    saved = stacks.recorded(cloud, POOL) if brief else {}
    for path in filter(saved.__contains__, brief):
        full = pool_from(cloud, saved[path])
        found[path] = full | found[path] | {"config": full["config"] | found[path]["config"]}
    return {path: dict(item) for path, item in found.items()}


def stored_pool(cloud: FakeCloud, path: str) -> Json:
    """The pool itself, to be changed."""
    if path not in (items := cloud.objects(KIND)):
        raise missing(path)
    items[path].update(pools(cloud, path)[path])
    return items[path]


def groups(cloud: FakeCloud, pool: Json) -> dict[str, Json]:
    """Its instance groups, one for each zone, by path."""
    paths, items = (
        (url.removeprefix(COMPUTE) for url in pool["instanceGroupUrls"]),
        cloud.objects(KIND),
    )
    return {path: items[path] for path in paths if path in items}


def actions(group: Json) -> Json:
    """An instance group's current actions.

    After an edit of the store's `targetSize` alone, the group has reached it.
    """
    current: Json = group.get("currentActions", {})
    size = group["targetSize"]
    return current if sum(current.values()) == size else _actions(size, size)


def _actions(running: int, size: int) -> Json:
    return {"none": running, "creating": size - running, "deleting": 0, "recreating": 0}


def running(group: Json) -> int:
    return int(group["targetSize"] - actions(group).get("creating", 0))


def size(cloud: FakeCloud, pool: Json) -> int:
    """A pool's size for each zone, as the provider counts it."""
    sizes = [int(group["targetSize"]) for group in groups(cloud, pool).values()]
    return sum(sizes) // max(len(sizes), 1)


def name_of(pool: Json) -> PoolName:
    return PoolName.of(pool.get(MADE_AS) or pool["name"])


def is_tpu(pool: Json) -> bool:
    return str(dig(pool, "config.machineType")).startswith(("ct", "tpu"))


def is_bulk(pool: Json) -> bool:
    """Whether its VMs come all at once or not at all, as those of a multi-host slice do."""
    return bool(dig(pool, "placementPolicy.tpuTopology"))


def _shortage(cloud: FakeCloud, pool: Json, zone: str) -> stock.Shortage | None:
    config = pool["config"]
    if dig(config, "reservationAffinity.values"):
        return None
    names: list[str | None] = [machine := config.get("machineType", "")]
    with suppress(HardwareError):
        chips = tpu.on_machine(machine, dig(pool, "placementPolicy.tpuTopology"))
        names += stock.slice_names(chips)
    if not (config.get("flexStart") or dig(pool, "queuedProvisioning.enabled")):
        names.append(stock.SPOT if config.get("spot") else stock.ON_DEMAND)
    return stock.shortage(cloud, zone, *names)


def is_exhausted(cloud: FakeCloud, pool: Json) -> bool:
    return any(EXHAUSTED in group for group in groups(cloud, pool).values())


def launch(cloud: FakeCloud, pool: Json) -> None:
    """Start a new pool's nodes. GKE tells of a slow shortage only when its operation ends."""
    place(cloud, pool, pool["initialNodeCount"])
    # GKE queues a request for TPUs. Any other fails.
    stuck = "PROVISIONING" if is_tpu(pool) else "ERROR"
    short = [group[EXHAUSTED] for group in groups(cloud, pool).values() if EXHAUSTED in group]
    if pool["status"] == "RUNNING_WITH_ERROR":
        pool["status"] = stuck
    elif pool["status"] == "RUNNING" and short:
        end: Json = {CREATION: {"time": cloud.now, "failed": stuck == "ERROR"}}
        trouble(end, stuck, "GCE_STOCKOUT", _stockout(short[0]["zone"]))
        pool |= {"status": "PROVISIONING", "steps": [[cloud.now + stock.TRIES_FOR, end]]}
    pool[CREATION] = {"time": cloud.now, "failed": pool["status"] == "ERROR"}


def place(cloud: FakeCloud, pool: Json, count: int) -> None:
    """Give it an empty group in each zone that has none, and fill them."""
    for url in pool["instanceGroupUrls"]:
        cloud.objects(KIND).setdefault(url.removeprefix(COMPUTE), {"targetSize": 0})
    resize(cloud, pool, count)


def check_exclusion(cloud: FakeCloud, path: str, pool: Json) -> None:
    """Refuse an exclusion that GKE would refuse.

    Only a cluster on a release channel takes a node pool's maintenance exclusion.
    """
    channel = dig(cluster(cloud, path.partition("/nodePools/")[0]), "releaseChannel.channel")
    excluded = dig(pool, "maintenancePolicy.exclusionUntilEndOfSupport.enabled")
    if excluded and channel in (None, "UNSPECIFIED"):
        message = "A node pool maintenance exclusion needs a cluster on a release channel."
        raise Refusal(400, "INVALID_ARGUMENT", message)


def set_size(cloud: FakeCloud, pool: Json, count: int) -> None:
    """Resize a pool as GKE does. GKE's own resize also rewrites the pool's first size."""
    pool["initialNodeCount"] = count
    resize(cloud, pool, count)


def resize(cloud: FakeCloud, pool: Json, count: int) -> None:
    """Resize a pool. `count` is for each zone."""
    _resize(cloud, pool, dict.fromkeys(groups(cloud, pool), count))


def _resize(cloud: FakeCloud, pool: Json, sizes: dict[str, int]) -> None:
    """Give a pool's groups new sizes.

    With no stock, the groups keep their new size as a target and go on trying. No zone's group
    makes up for another's.
    """
    own = groups(cloud, pool)
    grows = any(sizes[path] > running(group) for path, group in own.items())
    struck = grows and name_of(pool).struck(cloud, "stockout")
    was_exhausted = is_exhausted(cloud, pool)
    lingers = _sold_out(pool) and not was_exhausted
    short = struck or (grows and (lingers or pool["status"] == "ERROR"))
    told = pool.get("locations", [""])[:1] if struck else []
    had, wanted = sum(map(running, own.values())), sum(sizes.values())
    spare = not (short or is_bulk(pool))
    for path, group in own.items():
        before, count, zone = running(group), sizes[path], path.split("/")[3]
        found = _shortage(cloud, pool, zone) if count > before else None
        after = min(before, count) if short or found else count
        if spare and stock.trickle(found, had, wanted, was_short=was_exhausted):
            after, spare = after + 1, False
        group.pop(EXHAUSTED, None)
        if found and after < count:
            group[EXHAUSTED] = {"time": cloud.now, "zone": zone, "bulk": is_bulk(pool)}
            told += [zone] * (found is stock.Shortage.TOLD)
        group |= {"targetSize": count, "currentActions": _actions(after, count)}
        machines.resize(cloud, path, before, after)
    unfinished = pool["status"] in ("ERROR", "PROVISIONING")
    if struck or (told and not unfinished):
        trouble(pool, "RUNNING_WITH_ERROR", "GCE_STOCKOUT", _stockout(told[0]))
    elif not (short or is_exhausted(cloud, pool)) and (_sold_out(pool) or was_exhausted):
        _recover(pool)


def _recover(pool: Json) -> None:
    if pool["status"] not in ("ERROR", "STOPPING"):
        pool |= {"status": "RUNNING", "steps": []}
        for key in ("conditions", "statusMessage"):
            pool.pop(key, None)


def exhausted(zone: str) -> str:
    """Compute Engine's words."""
    return (
        f"The zone '{zone}' does not have enough resources available to fulfill the request. "
        "Try a different zone, or try again later."
    )


def _stockout(zone: str) -> str:
    return f"[GCE_STOCKOUT]: Instance creation failed: {exhausted(zone)}"


def trouble(pool: Json, status: str, code: str, message: str) -> None:
    canonical = "RESOURCE_EXHAUSTED" if code == "GCE_STOCKOUT" else "INTERNAL"
    condition = {"code": code, "canonicalCode": canonical, "message": message}
    pool |= {"status": status, "statusMessage": message, "conditions": [condition]}


def _sold_out(pool: Json) -> bool:
    return "statusMessage" in pool and dig(pool, "conditions.code") == ["GCE_STOCKOUT"]


def restock(cloud: FakeCloud, pool: Json) -> None:
    """Give a pool the nodes that it waits for, unless they are still sold out.

    A pool in ERROR stays so.
    """
    lasting = is_exhausted(cloud, pool)
    if (lasting or _sold_out(pool)) and pool["status"] != "ERROR":
        if not lasting:
            _recover(pool)
        _resize(cloud, pool, {p: group["targetSize"] for p, group in groups(cloud, pool).items()})


def renew(cloud: FakeCloud, pool: Json) -> None:
    for path, group in groups(cloud, pool).items():
        machines.renew(cloud, path, running(group))


def configure(cloud: FakeCloud, pool: Json, changes: dict[str, Any]) -> None:
    """Set parts of its `config`. None removes one."""
    old = pool["config"]
    changed = {key for key, value in changes.items() if (value or None) != (old.get(key) or None)}
    pool["config"] = {key: value for key, value in (old | changes).items() if value is not None}
    if changed.difference(IN_PLACE):
        renew(cloud, pool)


def autoscale(cloud: FakeCloud, pool: Json, limits: Json) -> None:
    """Hand a pool to the autoscaler.

    No job runs here, so an autoscaler that takes over empties the pool down to its minimum.
    """
    taken_over = not dig(pool, "autoscaling.enabled")
    pool["autoscaling"] = limits
    if limits.get("enabled"):
        bound = "Min" if taken_over else "Max"
        own = groups(cloud, pool)
        sizes = {path: int(group["targetSize"]) for path, group in own.items()}
        if limits.get("totalMaxNodeCount"):
            while sum(sizes.values()) > limits.get(f"total{bound}NodeCount", 0):
                sizes[max(sizes, key=sizes.__getitem__)] -= 1
        else:
            most = limits.get(f"{bound.lower()}NodeCount", 0)
            sizes = {path: min(count, most) for path, count in sizes.items()}
        if any(sizes[path] < group["targetSize"] for path, group in own.items()):
            _resize(cloud, pool, sizes)


def delete_pool(cloud: FakeCloud, path: str, *, at_once: bool) -> None:
    pool = stored_pool(cloud, path)
    for group in groups(cloud, pool):
        del cloud.objects(KIND)[group]
        machines.forget(cloud, group)
    if at_once:
        del cloud.objects(KIND)[path]
    else:
        cloud.schedule(pool, {"status": "STOPPING"}, GONE)
