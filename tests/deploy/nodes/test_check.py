"""What needs a person in a released stack, read from its cloud with no engine."""

import pytest

from accelfleet.cli.status import show


def kinds(found):
    return [(one.name, one.kind) for one in found.attention]


@pytest.mark.parametrize(
    ("fault", "name", "kind"),
    [
        ("drift", "train/h100=3", "short"),
        ("not-ready", "jax/v6e", "unhealthy"),
        ("vanish", "jax/l4", "gone"),
        ("fail", "train", "failed"),
        ("unreachable", "jax", "unread"),
        ("preempt", "tpu_requests/sweep", "dead"),
    ],
)
def test_a_released_stack_needs_nobody_until_something_befalls_it(running, fault, name, kind):
    fleet = running("research")
    assert fleet.stack.status().attention == []
    fleet.inject(fault, name)
    assert kinds(fleet.stack.status()) == [(name.partition("=")[0], kind)]


def test_a_plan_that_cannot_be_read_spoils_only_its_own_field(running):
    found = running("aws-full").stack.status()
    ((name, pool),) = ((name, one) for name, one in found.pools.items() if one.reservation)
    assert (pool.reservation.size, pool.current_count) == (None, pool.target_count)
    assert [one for one in kinds(found) if one[1] != "support"] == [(name, "unread")]
    assert "AccessDeniedException" in found.notes[0]
    assert "sagemaker:DescribeTrainingPlan" in found.notes[0]


def test_a_shared_reservations_block_can_be_rehearsed(running, capsys):
    fleet = running("gcp-full")
    (name,) = fleet.stack.status().reservations
    fleet.inject("reservation-idle", name)
    found = fleet.stack.status()
    assert kinds(found) == [(name, "idle")]
    held = found.pools[name].reservation
    assert held.id == "projects/acme-capacity/reservations/gb200/reservationBlocks/b1"
    assert held.size == 2 * held.in_use == 2 * found.pools[name].current_count
    fleet.inject("reservation-pending", name)
    show(fleet.stack.status(), as_json=False, check=True)
    printed = " ".join(capsys.readouterr().out.split())
    assert "begun" in printed
    assert printed.endswith("Nothing needs attention.")
