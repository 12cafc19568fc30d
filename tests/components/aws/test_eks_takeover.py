"""Node groups that other tools made: what the program registers for them, and what it refuses."""

import re
from datetime import UTC, datetime, timedelta

import pulumi
import pytest

from accelfleet import kinds
from accelfleet.config import parse_fleet
from accelfleet.config.file.errors import FleetError
from accelfleet.kinds import billing
from accelfleet.kinds.eks import holdings
from accelfleet.kinds.meters import FromFiles
from accelfleet.plan.steps import resources_of
from accelfleet.sandbox.aws.eks_templates import VERSIONS
from accelfleet.sandbox.session import open_store
from support import foreign_eks as foreign
from support.adopting_eks import groups, imported, pools_of, run, state_after

pytestmark = pytest.mark.usefixtures("cloud")


def cloud_types(resources):
    own = ("accelfleet:", "pulumi:", "pulumi-python:dynamic/accelfleet:Ledger")
    return {one.type.rpartition(":")[2] for one in resources if not one.type.startswith(own)}


def refusal(fleet, state=()):
    with pytest.raises(pulumi.RunError) as raised:
        run(fleet, state)
    return str(raised.value)


def held(state):
    found = (holdings.recorded(one, holdings.GROUP, "eks") for one in resources_of(state))
    return {one.name: one for each in found for one in each}


def test_pools_that_another_tool_owns_get_nothing_and_draw_on_no_quota(account):
    foreign.make(mode="CONFIG_MAP")
    account("quotas", {"L-417A185B": {"Value": 0}, "L-1216C47A": {"Value": 0}})
    fleet = imported(adopt=False)
    assert cloud_types(run(fleet)) == set()
    pools_of(fleet)["more"] = {"machine": "g6.xlarge", "nodes": 1}
    assert "takes no access entries" in refusal(fleet)


def test_a_file_that_no_longer_describes_such_a_pool_is_told(warnings):
    foreign.make("general", "h100")
    fleet = imported(adopt=False)
    pools_of(fleet)["general"] |= {"disk_gib": 90, "nodes": 3}
    run(fleet)
    assert "The file has `disk_gib: 90`, and the pool has `disk_gib: 80`" in " ".join(warnings)
    assert "The file has `nodes: 3`, and the pool has `nodes: 2`" in " ".join(warnings)
    pools_of(fleet)["h100"]["taints"] = []
    pools_of(fleet)["general"]["cloud_name"] = "gone"
    text = refusal(fleet)
    for words in ("nvidia.com/gpu=true:NoSchedule", "has no node group 'gone'"):
        assert words in text


@pytest.mark.parametrize(
    "keys",
    [
        {"version": "1.35"},
        {"auto_repair": False},
        {"tags": {"a": "b"}},
        {"bootstrap": ["true"]},
        {"overrides": {"updateConfig": {"maxUnavailable": 2}}},
    ],
)
def test_a_key_that_would_write_is_refused_with_managed_false(keys):
    pool = {"managed": False, "machine": "m6i.large", "nodes": 1, "labels": {"k8s.io/a": "b"}}
    cluster = {"kubernetes": {"existing": "prod"}, "network": {"subnets": foreign.SUBNETS}}
    cluster |= {"kind": "eks", "pools": {"p": pool}}
    fleet = {"name": "f", "aws": {"region": foreign.REGION}, "clusters": {"c": cluster}}
    parse_fleet(fleet)
    pool |= keys
    with pytest.raises(FleetError, match=f"`{next(iter(keys))}` would change the pool"):
        parse_fleet(fleet)


def test_adoption_registers_the_groups_alone_and_the_state_bills_as_the_file_does():
    foreign.make()
    fleet = imported()
    first = run(fleet)
    assert cloud_types(first) == {"NodeGroup", "Adoption"}
    assert groups(first)["l4-dev"].request.importId == "prod:L4_dev"
    second = run(fleet, state := state_after(first))
    assert cloud_types(second) == {"NodeGroup", "Adoption"}
    for key, again in groups(second).items():
        assert (again.inputs, again.request.importId) == (groups(first)[key].inputs, "")
    spec = parse_fleet(fleet)
    declared = {one.name: one for one in kinds.declared(spec) if one.sort is holdings.GROUP}
    facts = ("nodes", "hardware", "mode", "reservation", "per_node")
    for name, one in held(state).items():
        assert [getattr(one, f) for f in facts] == [getattr(declared[name], f) for f in facts]
    wanted = billing.declared(spec, list(declared.values()))
    files = FromFiles(fleet=spec, wanted=wanted, applied=())
    assert sorted(billing.recorded(list(held(state).values()), [], files)) == sorted(wanted)


def test_adoption_refuses_each_difference():
    foreign.make("h100", "spot")
    fleet = imported()
    pools = pools_of(fleet)
    pools["h100"] |= {"nodes": 3, "capacity": "on-demand", "efa": False, "zone": "use2-az2"}
    pools["h100"] |= {"labels": {}, "drain": True, "bootstrap": [f"echo {foreign.TOKEN}"]}
    pools["spot"] |= {"other_machines": [], "version": "1.34", "tags": {"a": "b"}, "disk_gib": 30}
    text = refusal(fleet)
    assert foreign.TOKEN not in text
    assert set(re.findall(r"pools\.(\w+\.\w+):", text)) == {
        *(
            f"h100.{key}"
            for key in ["nodes", "capacity", "efa", "zone", "labels", "drain", "bootstrap"]
        ),
        *(f"spot.{key}" for key in ["other_machines", "version", "tags", "disk_gib"]),
    }


def test_nothing_may_make_the_engine_delete_a_group_that_the_file_keeps():
    foreign.make("general", "h100")
    fleet = imported()
    pools = pools_of(fleet)
    del pools["h100"]
    state = state_after(run(fleet))
    assert "Could not read the stack's state" in refusal(fleet, None)
    pools["cpu"] = pools.pop("general")
    assert "holds the node group 'general' as prod-eks.general" in refusal(fleet, state)
    pools["cpu"]["renamed_from"] = "general"
    assert groups(run(fleet, state))["general"].request.importId == ""
    pools["cpu"]["cloud_name"] = "h100"
    assert "holds prod:general under this pool's name" in refusal(fleet, state)


def test_an_adopted_group_is_edited_in_place_until_it_needs_other_machines():
    foreign.make("general", "spot", "custom")
    fleet = imported()
    pools, state = pools_of(fleet), state_after(first := run(fleet))
    ends = (datetime.now(UTC) + timedelta(days=400)).strftime("%Y-%m-%dT%H:%M:%SZ")
    pools["general"] |= {"nodes": 0, "drain": True, "auto_repair": True, "tags": {"a": "b"}}
    pools["spot"] |= {"expires": ends, "overrides": {"updateConfig": {"maxUnavailable": 2}}}
    edited = run(fleet, state)
    assert cloud_types(edited) == {"NodeGroup", "Adoption", "Schedule", "Tag", "NodeTags"}
    general, before = groups(edited)["general"], groups(first)["general"]
    assert {k for k, v in general.inputs.items() if v != before.inputs.get(k)} == {
        *("scalingConfig", "taints", "nodeRepairConfig", "tags")
    }
    assert {"tags", "nodeRepairConfig"}.isdisjoint(general.request.ignoreChanges)
    assert held(state_after(edited))["eks/general"].nodes == (0, 0)
    assert groups(edited)["spot"].inputs["updateConfig"] == {"maxUnavailable": 2}

    pools["general"]["machine"] = "m6i.2xlarge"
    built = groups(run(fleet, state))["general"]
    assert built.inputs["instanceTypes"] == ["m6i.2xlarge"]
    assert "diskSize" not in built.inputs
    assert not built.request.ignoreChanges


def test_an_edit_in_the_cloud_replaces_nothing_and_nor_does_a_deleted_template(cloud):
    foreign.make("h100")
    fleet = imported()
    state = state_after(first := run(fleet))
    with open_store(cloud).open() as store:
        (template,) = store.objects(VERSIONS).values()
        template["data"][0]["BlockDeviceMappings"][0]["Ebs"]["VolumeSize"] = 900
    assert "changed outside the stack" in refusal(fleet, state)
    with open_store(cloud).open() as store:
        store.objects(VERSIONS).clear()
    assert state_after(run(fleet, state)) == state_after(first)
    assert "launch template cannot be read" in refusal(fleet)


def test_without_adopt_the_nodes_stay_and_get_our_labels_and_plugins():
    foreign.make("l4-dev")
    fleet = imported()
    state = state_after(first := run(fleet))
    del pools_of(fleet)["l4-dev"]["adopt"]
    ours = run(fleet, state)
    group, before = groups(ours)["l4-dev"], groups(first)["l4-dev"]
    changed = {k for k, v in group.inputs.items() if v != before.inputs.get(k)}
    assert changed == {"labels", "taints", "tags"}
    assert group.inputs["labels"]["accelfleet.io/pool"] == "l4-dev"
    assert "prod-eks.nvidia-device-plugin" in {one.name for one in ours}
    assert "LaunchTemplate" not in cloud_types(ours)


def test_growth_is_checked_against_the_quota_and_the_reservation(account):
    foreign.make("general", "h100")
    reservation = {
        "CapacityReservationId": foreign.RESERVATION,
        "InstanceType": "p5.48xlarge",
        "AvailabilityZoneId": "use2-az1",
        "AvailabilityZone": "us-east-2a",
        "State": "active",
        "TotalInstanceCount": 2,
        "AvailableInstanceCount": 0,
    }
    account("reservations", {foreign.RESERVATION: reservation})
    account("quotas", {"L-1216C47A": {"Value": 8}})
    fleet = imported()
    state = state_after(run(fleet))
    for pool in pools_of(fleet).values():
        pool["nodes"] = 3
    text = refusal(fleet, state)
    assert "holds 2 instances, and the fleet asks for 3" in text
    assert "Over quota" in text
