"""A current engine imports and then updates, so it must find nothing to update."""

import pytest

from support.foreign_gke import GCLOUD, TERRAFORM, XPK
from support.taking_gke import Lab

pytestmark = pytest.mark.usefixtures("current_engine")


def test_node_pools_are_adopted_unchanged_or_not_at_all(rehearsal):
    lab = Lab(rehearsal, [*GCLOUD[:2], *TERRAFORM, XPK[0]])
    nodes, live = lab.nodes(), lab.live()
    lab.import_("--adopt")
    assert "'join-token' of the node pool 't4-spot' may hold" in lab.up(status=None).stderr
    lab.pools["t4-spot"] |= {"adopt": False, "managed": False}
    lab.pools["l4"]["nodes"] = 3
    assert "and the pool has 2" in lab.up(status=None).stderr
    lab.pools["l4"]["nodes"] = 2
    lab.up()
    assert not lab.stored_in_the_clear("hidden-metadata-value")
    lab.settled()
    assert (lab.nodes(), lab.live()) == (nodes, live)
