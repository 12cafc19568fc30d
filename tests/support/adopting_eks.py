"""Run the program of an imported EKS cluster on the mocks, with a state of the test's making."""

from dataclasses import replace
from unittest import mock

from accelfleet.cli.import_eks import import_eks
from accelfleet.components.fleet import Fleet
from accelfleet.config import parse_fleet
from accelfleet.dynamic_providers import process
from support import foreign_eks
from support.mocks import registered
from support.tofu_fleets import _plain

GROUP = "aws:eks/nodeGroup:NodeGroup"


def imported(adopt=True):
    """The foreign cluster's fleet, as data. Its pools are in `pools_of(fleet)`."""
    return import_eks(foreign_eks.NAME, foreign_eks.REGION, adopt).fleet


def pools_of(fleet):
    return fleet["clusters"]["eks"]["pools"]


def run(fleet, state=()):
    """What the fleet registers. `state` has the stack's records, or is None if it is unreadable."""
    spec, found = parse_fleet(fleet), None if state is None else {"resources": list(state)}
    with mock.patch.object(process, "state", return_value=found):
        resources = registered(lambda: Fleet(spec.name, spec))
    return [replace(one, inputs=_plain(one.inputs)) for one in resources]


def groups(resources):
    """The node groups, by their pools' keys."""
    return {one.name.rpartition(".")[2]: one for one in resources if one.type == GROUP}


def state_after(resources):
    """The node groups' records, as the engine would write them."""
    return [
        {
            "urn": f"urn:pulumi:test::test::accelfleet:aws:NodeGroup${GROUP}::{one.name}",
            "type": GROUP,
            "custom": True,
            "parent": one.request.parent,
            "id": f"{one.inputs['clusterName']}:{one.inputs['nodeGroupName']}",
            "inputs": one.inputs,
        }
        for one in groups(resources).values()
    ]
