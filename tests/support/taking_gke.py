"""Import the sandbox's GKE cluster and run its fleet: on the mocks, or as a user in a `Lab`."""

from dataclasses import replace
from unittest import mock

import yaml

from accelfleet.cli.import_gke import import_gke
from accelfleet.components.fleet import Fleet
from accelfleet.config import parse_fleet
from accelfleet.dynamic_providers import process
from accelfleet.sandbox import vms
from accelfleet.sandbox.gcp import gke_objects
from accelfleet.sandbox.store import Store
from support import foreign_gke
from support.foreign_gke import PATH, PLACE
from support.mocks import registered
from support.tofu_fleets import _plain

POOL = "gcp:container/nodePool:NodePool"


def imported(adopt=True, place=PLACE):
    return import_gke(place, None, adopt)


def pools_in(fleet):
    (cluster,) = fleet["clusters"].values()
    return cluster["pools"]


def run(fleet, state=()):
    """What a plain fleet registers. `state` is records, or None for a state that is unreadable."""
    spec = parse_fleet(fleet)
    deployment = None if state is None else {"resources": list(state)}
    with mock.patch.object(process, "state", return_value=deployment):
        resources = registered(lambda: Fleet(spec.name, spec))
    return [replace(one, inputs=_plain(one.inputs)) for one in resources]


def node_pools(fleet, state=()):
    return {one.inputs["name"]: one for one in run(fleet, state) if one.type == POOL}


def state_after(pools, imported=True):
    """The records of pools, and of the components above them. An import records no taints."""
    records, above = [], "urn:pulumi:test::test::accelfleet:index:Fleet::lab"
    unit = "urn:pulumi:test::test::accelfleet:index:Fleet$accelfleet:gcp:GkeCluster::lab-main"
    records.append({"urn": unit, "type": "accelfleet:gcp:GkeCluster", "parent": above})
    for name, one in pools.items():
        parent = one.request.parent
        config = one.inputs["nodeConfig"] | ({"taints": []} if imported else {})
        records += [
            {"urn": parent, "type": "accelfleet:gcp:NodePools", "parent": unit},
            {
                "urn": f"urn:pulumi:test::test::{POOL}::{one.name}",
                "type": POOL,
                "id": f"{PATH}/nodePools/{name}",
                "parent": parent,
                "custom": True,
                "inputs": one.inputs | {"nodeConfig": config},
            },
        ]
    return records


class Lab:
    def __init__(self, rehearsal, pools=None, **cluster):
        self.rehearsal = rehearsal
        if pools:
            foreign_gke.create_in(rehearsal, pools, **cluster)

    def import_(self, *flags, place=PLACE):
        self.rehearsal.write(
            self.rehearsal.accelfleet("import", f"gke:{place}", "--sandbox", *flags).stdout
        )
        self.fleet = yaml.safe_load(self.rehearsal.file.read_text())
        (self.cluster,) = self.fleet["clusters"].values()
        self.pools = self.cluster["pools"]

    def cli(self, *words, **options):
        self.rehearsal.write(self.fleet)
        return self.rehearsal.cli(*words, **options)

    def up(self, *flags, **options):
        return self.cli("up", "--yes", *flags, **options)

    def settled(self):
        self.cli("preview", "--expect-no-changes")

    def stored_in_the_clear(self, text):
        files = [one for one in (self.rehearsal.directory / "backend").rglob("*") if one.is_file()]
        assert files
        return [one for one in files if text.encode() in one.read_bytes()]

    def nodes(self):
        with Store(self.rehearsal.directory, 0).open() as cloud:
            return {(vm.labels["cloud.google.com/gke-nodepool"], vm.id) for vm in vms.every(cloud)}

    def live(self):
        with Store(self.rehearsal.directory, 0).open() as cloud:
            return {pool["name"]: pool for pool in gke_objects.pools(cloud).values()}

    def taints(self, pool):
        return sorted(one["key"] for one in self.live()[pool]["config"].get("taints", []))
