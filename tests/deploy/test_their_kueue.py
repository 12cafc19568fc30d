"""Teams on a cluster and in a Kueue that others own, through the command line."""

import yaml

from accelfleet.sandbox.kubernetes import applied
from accelfleet.sandbox.store import Store
from support import foreign_eks
from support.tools import SLOW


def inside(rehearsal):
    with Store(rehearsal.directory, 0).open() as cloud:
        return dict(cloud.objects(applied.KIND))


@SLOW
def test_teams_come_and_go_beside_someone_elses_queue(rehearsal):
    foreign_eks.make_in(rehearsal, "general", "h100")
    rehearsal.accelfleet("sandbox", "inject", "kueue", foreign_eks.NAME)
    theirs, place = inside(rehearsal), (f"eks:{foreign_eks.NAME}", "--region", foreign_eks.REGION)
    imported = rehearsal.accelfleet("import", *place, "--sandbox")
    assert "cluster-queue" in imported.stderr
    fleet = yaml.safe_load(imported.stdout)
    ((key, cluster),) = fleet["clusters"].items()
    fleet["teams"] = {"red": {"quota": {f"{key}/h100": 8}}}
    cluster["kubernetes"]["viewers"] = [f"arn:aws:iam::{foreign_eks.ACCOUNT}:role/viewer"]

    assert (cluster.pop("kueue"), cluster["jobset"]) == ("existing", True)
    rehearsal.write(fleet)
    refused = rehearsal.cli("preview", status=None)
    assert refused.returncode and "Add `kueue: existing`" in " ".join(refused.stderr.split())
    assert "fleet.yaml:" in refused.stderr and "Traceback" not in refused.stderr

    cluster["kueue"] = "existing"
    rehearsal.write(fleet)
    done = rehearsal.cli("up", "--yes")
    assert "default-flavor" in done.stdout + done.stderr
    assert theirs.items() < inside(rehearsal).items()
    rehearsal.cli("preview", "--expect-no-changes")
    assert "red" in rehearsal.cli("queue").stdout
    assert "Traceback" not in rehearsal.cli("why", "nothing", status=None).stderr

    rehearsal.cli("destroy", "--yes", "--allow-loss", "teams/red")
    assert inside(rehearsal) == theirs
