"""The ways in which the fake cloud can be made to misbehave, by name."""

from collections.abc import Callable

from accelfleet.catalog.machine import nearest
from accelfleet.sandbox import access
from accelfleet.sandbox.aws import vpc
from accelfleet.sandbox.faults import nodes as node_faults
from accelfleet.sandbox.faults import pools as pool_faults
from accelfleet.sandbox.faults import reservations, stock
from accelfleet.sandbox.gcp import tpu
from accelfleet.sandbox.sagemaker import api as sagemaker
from accelfleet.sandbox.sagemaker import provisioning
from accelfleet.sandbox.sagemaker.echo import groups
from accelfleet.sandbox.store import ADDON, GONE, FakeCloud, Json, Store, answers_to

FAULTS = {
    "preempt": "A TPU request loses its nodes and becomes SUSPENDED.",
    "fail-create": "The next create is accepted, and then fails.",
    "rollback-update": "The next update is accepted, and then rolled back.",
    "stockout": "The next cluster or pool to grow, or TPU request, finds no capacity.",
    **stock.FAULTS,
    "closed-region": "A region refuses the searches of `find`, until `clear`.",
    "over-quota": "The next create or resize of a cluster, or TPU request, is refused.",
    "throttle": "The next three calls about it are throttled.",
    "server-error": "The next two calls about it meet a server error.",
    "lost-reply": "The next create succeeds, but its reply is a server error.",
    "hang-create": "The next create succeeds, but its reply takes 45 s: time for a kill -9.",
    "hang-provider": "The next EKS or GKE cluster or pool is made, but its provider takes 45 s.",
    "slow-role": "Twice, SageMaker cannot yet assume a cluster's new role.",
    "slow-api": "Twice, a Google API, such as `container` or `tpu`, says that it is still off.",
    "stale-version": "After the next update of a policy or quota, reads lag for a while.",
    "blocked-delete": "The next deletion fails. A cluster's hangs until `clear`.",
    "long-queue": "The next TPU request waits until it expires, or until `clear`.",
    "stuck-provisioning": "The next TPU request stays PROVISIONING until `clear`.",
    "fail": "An existing cluster, policy, quota or TPU request fails now.",
    "drift": "Someone edits it by hand. `CLUSTER/POOL=8` gives a pool that size.",
    "vanish": "Someone deletes it by hand.",
    **node_faults.FAULTS,
    **reservations.FAULTS,
    **access.FAULTS,
    **vpc.FAULTS,
    "clear": "Disarms its faults, restores lost permissions, and brings capacity back.",
}
_TIMES = {"throttle": 3, "server-error": 2, "slow-role": 2, "slow-api": 2}
_MOST_NODES = 10_000


def inject(store: Store, fault: str, name: str) -> str:
    """Cause a fault.

    `name` is a cluster, a TPU request, a team (for its quota) or `priorities` (the policy).

    `CLUSTER/POOL` is one pool, and `CLUSTER/addons/NAME` an EKS add-on.
    """
    if fault not in FAULTS:
        raise ValueError(f"{fault!r} is not a fault. {nearest(fault, FAULTS)}")
    shown, equals, size = name.removeprefix("tpu_requests/").removeprefix("teams/").partition("=")
    if equals and not (fault == "drift" and size.isdecimal() and int(size) <= _MOST_NODES):
        raise ValueError(
            f"Only drift takes a size, up to {_MOST_NODES}, as in `drift train/h100=8`."
        )
    name, _, part = shown.partition("/")
    if fault == "hang-provider":
        name, part = part or name, ""
    if not name:
        raise ValueError("Name a cluster, a TPU request, a team, or `priorities`.")
    with store.open() as cloud:
        if fault in access.FAULTS:
            return access.inject(cloud, fault, name)
        if fault in stock.FAULTS:
            return stock.inject(cloud, fault, shown)
        if fault in vpc.FAULTS:
            return vpc.inject(cloud, fault, name)
        if fault in node_faults.FAULTS:
            return node_faults.inject(cloud, fault, name, part)
        if fault in reservations.FAULTS:
            return reservations.inject(cloud, fault, name, part)
        if fault == "clear":
            node_faults.clear(cloud, name, part)
            _clear(cloud, name)
            stock.clear(cloud, shown)
            vpc.clear(cloud, name)
            pool_faults.restock(cloud, name, part)
            return f"Cleared the faults of {name}."
        if fault not in _AT_ONCE:
            narrows = part.startswith(ADDON) or fault in ("fail-create", "stockout")
            cloud.arm(fault, name, _TIMES.get(fault, 1), part if narrows else "")
            return f"Armed {fault} for {shown if narrows else name}. {FAULTS[fault]}"
        return _at_once(cloud, fault, name, part, int(size) if equals else None)


def _at_once(cloud: FakeCloud, fault: str, name: str, part: str, size: int | None) -> str:
    kinds, act = _AT_ONCE[fault]
    if not any(answers_to(item["name"], name) for _, item in _objects(cloud, kinds)):
        if fault == "drift" and (done := pool_faults.drift(cloud, name, part, size)):
            return done
        if fault == "vanish" and (done := pool_faults.vanish(cloud, name, part)):
            return done
    found = _only(cloud, fault, name, kinds)
    if fault == "drift":
        return " ".join(
            _resize(cloud, item, part, size) if kind == "cluster" else act(cloud, kind, item)
            for kind, item in found
        )
    return " ".join(act(cloud, kind, item) for kind, item in found)


def _objects(cloud: FakeCloud, kinds: tuple[str, ...]) -> list[tuple[str, Json]]:
    found = [(kind, item) for kind in kinds for item in cloud.objects(kind).values()]
    return [(kind, item) for kind, item in found if item.get("status") != "Deleted"]


def _only(
    cloud: FakeCloud, fault: str, name: str, kinds: tuple[str, ...]
) -> list[tuple[str, Json]]:
    objects = _objects(cloud, kinds)
    names = {item["name"] for _, item in objects}
    matches = {name} & names or {full for full in names if answers_to(full, name)}
    if not matches:
        known = nearest(name, names) if names else "Run `accelfleet up --sandbox` first."
        raise ValueError(f"The sandbox holds no {name!r} that {fault} applies to. {known}")
    if len(matches) > 1:
        raise ValueError(f"{name!r} could be {' or '.join(sorted(matches))}. Give the full name.")
    return [(kind, item) for kind, item in objects if item["name"] in matches]


def _preempt(cloud: FakeCloud, kind: str, item: Json) -> str:
    if (now := item["state"]["state"]) in ("FAILED", "SUSPENDING", "SUSPENDED", "DELETING"):
        raise ValueError(f"{item['name']} is {now}, so it has no nodes to lose.")
    cloud.schedule(item, tpu.state("SUSPENDING", "SERVICE"), tpu.state("SUSPENDED", "SERVICE"))
    return f"Preempted {item['name']}."


def _fail(cloud: FakeCloud, kind: str, item: Json) -> str:
    message = "An internal error has occurred."
    if kind == tpu.KIND:
        cloud.schedule(item, tpu.state("FAILED", "SERVICE", (13, message)))
    else:
        status = "Failed" if kind == "cluster" else "UpdateFailed"
        cloud.schedule(item, {"status": status, "message": message})
    return f"{item['name']} has failed."


def _resize(cloud: FakeCloud, item: Json, name: str, size: int | None) -> str:
    """A HyperPod group: by default the largest, and by one node."""
    every = groups(item["spec"])
    name = name or max(every, key=lambda key: every[key]["InstanceCount"])
    if (group := every.get(name)) is None:
        raise ValueError(f"{item['name']} has no group {name!r}. {nearest(name, every)}")
    before = item["counts"].get(name, 0)
    size = abs(group["InstanceCount"] - 1) if size is None else size
    group["InstanceCount"] = item["counts"][name] = size
    if size > before:
        item.setdefault("launches", {}).setdefault(name, []).append([before, cloud.serial()])
    if "MinInstanceCount" in group:
        group["MinInstanceCount"] = min(group["MinInstanceCount"], size)
    return f"Resized group {name} of {item['name']} to {size}."


def _drift(cloud: FakeCloud, kind: str, item: Json) -> str:
    spec = item["spec"]
    item["version"] += 1
    if target := spec.get("ComputeQuotaTarget"):
        target["FairShareWeight"] = (target.get("FairShareWeight", 0) + 1) % 101
        return f"Set the weight of {spec['Name']} to {target['FairShareWeight']}."
    config = spec["SchedulerConfig"]
    config["FairShare"] = "Enabled" if config.get("FairShare") == "Disabled" else "Disabled"
    return f"Set fair share to {config['FairShare']} in {spec['Name']}."


def _vanish(cloud: FakeCloud, kind: str, item: Json) -> str:
    cloud.schedule(item, GONE if kind in ("cluster", tpu.KIND) else {"status": "Deleted"})
    return f"Deleted {item['name']}."


def _clear(cloud: FakeCloud, name: str) -> None:
    cloud.data["faults"] = [armed for armed in cloud.data.get("faults", []) if armed[1] != name]
    for kind, item in _objects(cloud, ("cluster", tpu.KIND)):
        if not answers_to(item["name"], name):
            continue
        if kind == tpu.KIND:
            held_up = item["state"]["state"] in ("WAITING_FOR_RESOURCES", "PROVISIONING")
            if held_up and not item.get("waits"):
                cloud.schedule(item, tpu.state("PROVISIONING"), tpu.state("ACTIVE"))
        elif item.get("blocked"):
            cloud.schedule(item, {"blocked": False}, GONE)
        else:
            provisioning.restock(cloud, item, item["errors"])


_EVERY = (*sagemaker.KINDS, tpu.KIND)
_AT_ONCE: dict[str, tuple[tuple[str, ...], Callable[[FakeCloud, str, Json], str]]] = {
    "preempt": ((tpu.KIND,), _preempt),
    "fail": (_EVERY, _fail),
    "drift": (sagemaker.KINDS, _drift),
    "vanish": (_EVERY, _vanish),
}
