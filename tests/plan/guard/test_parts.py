"""A pool's launch template is at stake only through the pool's nodes."""

from dataclasses import replace

from accelfleet.kinds.eks.holdings import GROUP, TEMPLATE
from accelfleet.kinds.holding import Holding
from accelfleet.plan.guard.losses import compare

POOL = Holding("c/p", GROUP, cluster="c", nodes=(4, 4))
OLD = Holding("c/p", TEMPLATE, cluster="c", settings={"placement.groupName": "az2"})
NEW = replace(OLD, settings={"placement.groupName": "az1"})


def test_an_edit_makes_a_pools_nodes_again():
    assert [loss.kind for loss in compare([POOL, OLD], [POOL, NEW])] == ["recreated"]


def test_a_pool_that_was_given_back_loses_nothing():
    assert compare([OLD], [POOL, NEW]) == []


def test_with_no_word_of_the_pool_an_edit_is_a_loss():
    assert [loss.kind for loss in compare([OLD], [NEW])] == ["recreated"]
