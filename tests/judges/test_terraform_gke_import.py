"""Google's own provider imports other tools' node pools, and plans with our inputs for them."""

import copy
import re
from urllib.error import HTTPError

import pytest

from support import foreign_gke, tofu
from support.foreign_gke import PATH, POOLS, PROJECT, call, cards, pool, slice_of_xpk
from support.taking_gke import POOL, imported, node_pools, pools_in, state_after
from support.tools import SLOW

pytestmark = pytest.mark.usefixtures("judges")

RARER = [
    slice_of_xpk("lone", "ct6e-standard-4t", "4x4", 4)
    | {"autoscaling": {"enabled": True, "maxNodeCount": 4}},
    pool(
        "tuned",
        1,
        "a2-ultragpu-1g",
        {
            "accelerators": [cards("nvidia-a100-80gb", 1)[0] | {"gpuPartitionSize": "1g.10gb"}],
            "ephemeralStorageLocalSsdConfig": {"localSsdCount": 1},
            "gcfsConfig": {"enabled": True},
            "kubeletConfig": {"cpuManagerPolicy": "static", "podPidsLimit": "4096"},
            "linuxNodeConfig": {"sysctls": {"net.core.somaxconn": "4096"}},
            "labels": {"only": "one"},
            "shieldedInstanceConfig": {"enableSecureBoot": True},
        },
        placementPolicy={"type": "COMPACT", "policyName": "near"},
    ),
]


def through_the_sandbox(request):
    """Pass the provider's call on to the sandbox's GKE and Compute Engine."""
    path = re.sub(r"^/container/(v1/)+|^/", "", request.path)
    body = request.json if request.body else None
    try:
        reply = call(path, request.method, body)
    except HTTPError as error:
        return error.code, {"error": {"code": error.code}}
    return 200, reply | ({"status": "DONE"} if "operationType" in reply else {})


@pytest.mark.parametrize("applies", [False, pytest.param(True, marks=SLOW)])
def test_imported_pools_plan_no_change_and_then_only_what_is_edited(cloud, applies):
    foreign_gke.create([*POOLS, *RARER])
    fleet = imported().fleet
    first = node_pools(fleet)
    assert first.keys() == {one["name"] for one in [*POOLS, *RARER]}
    before = call(f"{PATH}/nodePools")

    with tofu.workspace("gcp", through_the_sandbox) as space:

        def declare(pools, **controls):
            bodies = {
                name: space.body(POOL, one.inputs, one.request.ignoreChanges)
                for name, one in pools.items()
            }
            space.declare({name: (POOL, body) for name, body in (bodies | controls).items()})
            return bodies

        space.configure({"project": PROJECT})
        # The controls: our own settings, and the pool's own taints with nothing ignored.
        l4 = declare(first)["l4"]
        ours = copy.deepcopy(l4) | {"lifecycle": {}}
        ours["node_config"][0]["shielded_instance_config"] = [{"enable_secure_boot": True}]
        controls = {"ours": ours, "tainted": l4 | {"lifecycle": {}}}
        declare(first, **controls)
        ids = {name: one.request.importId for name, one in first.items()}
        ids |= dict.fromkeys(controls, ids["l4"])
        kind = space.type_of(POOL)
        space.write("imports", {"import": [{"to": f"{kind}.{n}", "id": ids[n]} for n in ids]})
        plan = space.plan()
        changes = tofu.changes(plan)
        assert all("importing" in one for one in plan.values())
        assert changes.keys() == controls.keys(), changes
        assert plan["ours"]["actions"] == ["delete", "create"]
        assert list(changes["tainted"]) == ["node_config.taint"]

        declare(first)
        space.write("imports", {"import": [{"to": f"{kind}.{n}", "id": ids[n]} for n in first]})
        space.apply()
        state = state_after(first)
        declare(node_pools(fleet, state))
        assert tofu.changes(space.plan()) == {}
        assert {one.method for one in space.server.calls} == {"GET"}
        assert call(f"{PATH}/nodePools") == before

        pools = pools_in(fleet)
        pools["a100-reserved"]["nodes"] = 3
        pools["l4"]["taints"], pools["tuned"]["labels"] = [], {"other": "one"}
        pools["default-pool"]["drain"] = True
        pools["lab-np"]["slices"] = 3
        declare(edited := node_pools(fleet, state))
        plan = space.plan()
        assert {name: plan[name]["actions"] for name in tofu.changes(plan)} == {
            **{name: ["update"] for name in ("a100-reserved", "l4", "tuned", "default-pool")},
            "lab-np-2": ["create"],
        }
        assert tofu.changes(plan)["a100-reserved"] == {"node_count": (2, 3)}
        if not applies:
            return
        space.run("apply", "plan")
        drained = call(f"{PATH}/nodePools/default-pool")["config"]["taints"]
        assert [one["key"] for one in drained] == ["accelfleet.io/drain"]
        del pools["default-pool"]["drain"]
        undrained = node_pools(fleet, state_after(edited, imported=False))
        declare(edited | {"default-pool": undrained["default-pool"]})
        space.apply()

    now = {one["name"]: one for one in call(f"{PATH}/nodePools")["nodePools"]}
    assert [one["key"] for one in now["l4"]["config"]["taints"]] == ["nvidia.com/gpu"]
    assert not now["default-pool"]["config"].get("taints")
    assert now["tuned"]["config"]["labels"] == {"other": "one"}
    for part in ("config", "placementPolicy", "maxPodsConstraint", "initialNodeCount"):
        assert now["lab-np-2"][part] == now["lab-np-0"][part]
