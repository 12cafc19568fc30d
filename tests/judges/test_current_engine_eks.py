"""Adopting EKS node groups on a current engine, which would update what it has just imported."""

import pytest

from support import foreign_eks
from support.takeover_eks import described, edit_pool, import_into, node_ids

pytestmark = pytest.mark.usefixtures("current_engine")


def test_groups_are_adopted_unchanged_and_one_is_handed_back(rehearsal):
    foreign_eks.make_in(rehearsal)
    groups, nodes = described(rehearsal), node_ids(rehearsal)
    import_into(rehearsal, "--adopt")
    rehearsal.cli("up", "--yes")
    assert rehearsal.json("preview", "--expect-no-changes")["changes"] == []

    edit_pool(rehearsal, "h100", "adopt", managed=False)
    rehearsal.cli("up", "--yes")
    assert (described(rehearsal), node_ids(rehearsal)) == (groups, nodes)
    rehearsal.cli("destroy", "--yes")
    assert described(rehearsal) == {"prod:h100": groups["prod:h100"]}
