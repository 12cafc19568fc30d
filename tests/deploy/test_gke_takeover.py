"""Take over a GKE cluster that other tools made, through the command line and the engine."""

import shutil

from accelfleet.sandbox.gcp import gke_objects
from accelfleet.sandbox.store import Store
from support import foreign_gke
from support.foreign_gke import GCLOUD, PLACE, TERRAFORM, XPK
from support.rehearsal import Deployed
from support.taking_gke import Lab
from support.tools import ROOT, SLOW

DEFAULT, L4, _, WIDE = GCLOUD
SLICES = XPK[:2]


def test_a_cluster_is_read_then_adopted_then_edited_and_guarded(rehearsal):
    lab = Lab(rehearsal, [DEFAULT, L4, WIDE, *TERRAFORM, *SLICES])
    nodes, live = lab.nodes(), lab.live()
    lab.import_()
    lab.up()
    made = {
        one["type"] for one in Deployed.of(rehearsal.export()).resources if not one.get("external")
    }
    assert not [token for token in made if token.startswith(("gcp:", "kubernetes:"))]

    for key in ("l4", "wide", "t4-spot", "lab-np"):
        lab.pools[key] |= {"managed": True, "adopt": True}
    lab.up()
    assert not lab.stored_in_the_clear("hidden-metadata-value")
    lab.settled()
    assert (lab.nodes(), lab.live()) == (nodes, live)

    lab.pools["l4"] |= {"nodes": 3, "taints": [], "labels": {"team": "speech"}}
    lab.pools["wide"] |= {"nodes": {"min": 3, "max": 20}, "drain": True}
    lab.pools["lab-np"]["slices"] = 3
    lab.up()
    now = lab.live()
    assert len(lab.nodes() - nodes) == 3 and nodes < lab.nodes()
    assert (lab.taints("l4"), lab.taints("wide")) == (["nvidia.com/gpu"], ["accelfleet.io/drain"])
    assert now["l4"]["config"]["labels"] == {"team": "speech"}
    for part in ("config", "placementPolicy", "maxPodsConstraint", "networkConfig"):
        assert now["lab-np-2"][part] == live["lab-np-0"][part]

    lab.pools["l4"]["nodes"] = 1
    lab.pools["wide"]["machine"] = "n2-standard-16"
    refusal = lab.up(status=3).stderr
    assert "--allow-loss main/l4" in refusal and "--allow-loss main/wide" in refusal
    assert lab.live() == now

    lab.cli("destroy", "--yes")
    assert lab.live() == {"default-pool": live["default-pool"]}


@SLOW
def test_an_adopted_pool_is_renamed_protected_handed_back_and_adopted_again(rehearsal):
    lab = Lab(rehearsal, [DEFAULT, L4], location=foreign_gke.ZONE)
    nodes, live = lab.nodes(), lab.live()
    lab.import_("--adopt", place=PLACE.replace(foreign_gke.REGION, foreign_gke.ZONE))
    lab.cluster["protect"] = True
    lab.up()
    lab.pools["gpus"] = lab.pools.pop("l4") | {"renamed_from": "l4"}
    lab.up()
    assert "is protected" in lab.cli("destroy", "--yes", status=None).stderr
    lab.pools["gpus"]["nodes"] = 1
    assert "protect" in lab.up("--allow-loss", "main/gpus", status=None).stderr
    for adopt in (False, True, False):
        lab.pools["gpus"] |= {"nodes": 2, "adopt": adopt, "managed": adopt}
        lab.up()
    lab.up()
    lab.settled()
    assert (lab.nodes(), lab.live()) == (nodes, live)


@SLOW
def test_without_adopt_a_pool_keeps_its_nodes_until_other_machines_replace_them(rehearsal):
    lab = Lab(rehearsal, [DEFAULT, L4, *SLICES])
    nodes = lab.nodes()
    lab.import_("--adopt")
    lab.up()
    del lab.pools["l4"]["adopt"], lab.pools["lab-np"]["adopt"]
    lab.pools["default-pool"] |= {"auto_repair": False, "auto_upgrade": False}
    lab.pools["lab-np"]["slices"] = 3
    lab.up()
    lab.settled()
    now = lab.live()
    assert nodes < lab.nodes()
    assert now["l4"]["config"]["labels"] == {"team": "vision", "accelfleet.io/pool": "l4"}
    assert now["default-pool"]["management"] == {"autoRepair": False, "autoUpgrade": True}
    assert now["default-pool"]["maintenancePolicy"]["exclusionUntilEndOfSupport"]["enabled"]

    lab.pools["l4"]["machine"] = "g2-standard-16"
    lab.pools["default-pool"]["disk"] = {"size_gib": 150}
    lab.up("--allow-loss", "main/l4", "--allow-loss", "main/default-pool")
    lab.settled()
    config = lab.live()["l4"]["config"]
    assert (config["machineType"], config["gvnic"]) == ("g2-standard-16", {"enabled": True})
    assert config["serviceAccount"].startswith("lab-main-")
    assert lab.live()["default-pool"]["config"]["diskSizeGb"] == 150

    lab.up("--replace", "main/lab-np", "--allow-loss", "main/lab-np")
    lab.up()
    lab.settled()
    assert lab.live()["lab-np-0"]["config"] == now["lab-np-0"]["config"]


def test_plain_pulumi_adopts_and_loses_no_adopted_pool_unasked(rehearsal):
    lab = Lab(rehearsal, [DEFAULT, L4, *TERRAFORM])
    nodes = lab.nodes()
    lab.import_("--adopt")

    def pulumi(*words, **options):
        rehearsal.write(lab.fleet)
        return rehearsal.run("pulumi", *words, "--stack", "lab", **options)

    (rehearsal.folder / "Pulumi.yaml").write_text("name: accelfleet\nruntime: python\n")
    shutil.copy(ROOT / "__main__.py", rehearsal.folder)
    pulumi("stack", "init")
    pulumi("config", "set", "fleet", rehearsal.file)
    pulumi("up", "--yes", "--skip-preview")
    pulumi("up", "--yes", "--skip-preview", "--refresh", "--expect-no-changes")
    assert not lab.stored_in_the_clear("hidden-metadata-value")
    was, lab.pools["l4"]["machine"] = lab.pools["l4"]["machine"], "g2-standard-16"
    refused = pulumi("up", "--yes", status=None)
    assert refused.returncode and "main/l4" in refused.stdout

    lab.pools["l4"]["machine"] = was
    with Store(rehearsal.directory, 0).open() as cloud:
        by_hand = gke_objects.stored_pool(cloud, f"{foreign_gke.PATH}/nodePools/l4")
        by_hand["config"]["machineType"] = "g2-standard-16"
    pulumi("refresh", "--yes", "--skip-preview")
    refused = pulumi("up", "--yes", status=None)
    assert "ACCELFLEET_ALLOW_LOSS=main/l4" in refused.stdout
    assert lab.nodes() == nodes

    lab.pools["l4"] |= {"adopt": False, "managed": False}
    refused = pulumi("destroy", "--yes", "--skip-preview", status=None)
    assert refused.returncode and "main/l4 has `managed: false`" in refused.stdout
    assert {node for node in nodes if node[0] == "l4"} <= lab.nodes()


@SLOW
def test_a_lost_state_comes_back_with_nothing_made_again(rehearsal):
    pools = {"l4": {"gpu": "l4", "nodes": 2, "taints": ["a=b"]}, "v5p": {"tpu": "v5p-16"}}
    team = {"quota": {"train-us/l4": 1}, "identity": {"google_roles": ["roles/logging.viewer"]}}
    lab = Lab(rehearsal)
    lab.fleet = {
        "name": "acme",
        "gcp": {"project": foreign_gke.PROJECT, "zone": foreign_gke.ZONE},
        "clusters": {"train-us": {"kind": "gke", "pools": pools}},
        "teams": {"vision": team},
    }
    lab.up()
    nodes, live, before = lab.nodes(), lab.live(), rehearsal.json("outputs")
    shutil.rmtree(rehearsal.directory / "backend")

    lab.import_("--adopt", place=PLACE.replace("/lab", "/acme-train-us"))
    assert (lab.fleet["name"], sorted(lab.pools)) == ("acme", ["l4", "system", "v5p"])
    lab.up()
    lab.settled()
    assert (lab.nodes(), lab.live()) == (nodes, live)
    after = rehearsal.json("outputs")
    for key in ("pools", "teams"):
        assert after[key] == before[key]
    assert after["clusters"]["train-us"]["buckets"] == before["clusters"]["train-us"]["buckets"]
    made = {one["type"].rpartition(":")[2] for one in Deployed.of(rehearsal.export()).resources}
    assert not made & {"Account", "Bucket", "Repository", "Network"}
