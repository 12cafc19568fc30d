"""The log that burn-in's probe would write on a node. Nothing runs, so its figures are made up."""

import json
import random
from collections.abc import Iterator, Sequence

from accelfleet.sandbox import vms
from accelfleet.sandbox.store import FakeCloud, Json

SLOWNESS = "slow-nodes"
"""By the VM's id: each of `slow-gpu` and `slow-network` that it has."""
_SLOW = 0.3
_ON_DEVICES = {
    "matmul": 650,
    "copy_on_device": 1200,
    "copy_from_host": 50,
    "all_reduce_node": 360,
    "all_reduce_pair": 380,
    "all_reduce_slice": 140,
}
_ON_CPUS = {"matmul": 0.8, "copy_on_device": 12, "all_reduce_pair": 1.1}


def settings(pod: Json) -> Json | None:
    """What the probe is asked to do, if a pod's spec runs it."""
    given = (one for box in pod.get("containers", []) for one in box.get("env", []))
    return next((json.loads(one["value"]) for one in given if one["name"] == "BURN_IN"), None)


def log(cloud: FakeCloud, asked: Json, vm: vms.FakeVm, others: Sequence[vms.FakeVm]) -> str:
    """`others` are the job's other nodes."""
    common = {"pool": asked["pool"], "job": asked["job"], "at": int(cloud.now), "node": vm.name}
    lines = (common | one for one in _figures(cloud, asked, vm, others))
    return "".join(f"accelfleet-burn-in/1 {json.dumps(one)}\n" for one in lines)


def _figures(
    cloud: FakeCloud, asked: Json, vm: vms.FakeVm, others: Sequence[vms.FakeVm]
) -> Iterator[Json]:
    def figure(test: str, fault: str, *nodes: vms.FakeVm) -> Json:
        slow = any(fault in cloud.data.get(SLOWNESS, {}).get(one.id, {}) for one in nodes)
        noise = random.Random(f"{test} {sorted(one.id for one in nodes)}").uniform(0.98, 1.02)
        size = {"bytes": asked[test]} if test in asked else {}
        return {
            "test": test,
            "value": round(usual[test] * noise * (_SLOW if slow else 1), 3),
        } | size

    usual = _ON_DEVICES if asked["devices"] else _ON_CPUS
    using = "the sandbox, and are made up"
    yield {"test": "devices", "value": asked["devices"], "using": using, "nodes": len(others) + 1}
    yield {"test": "mismatches", "value": 0}
    for test in usual:
        if not test.startswith("all_reduce") or (test == "all_reduce_node" and test in asked):
            yield figure(test, "slow-gpu", vm)
    if "all_reduce_slice" in asked:
        yield figure("all_reduce_slice", "slow-network", vm, *others)
    for peer in others if "all_reduce_pair" in asked else ():
        yield figure("all_reduce_pair", "slow-network", vm, peer) | {"peer": peer.name}
