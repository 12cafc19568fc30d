"""What `record` finds in a stack as its clouds change and fail."""

from datetime import UTC, datetime, timedelta

import pytest

from accelfleet.config import choices
from accelfleet.jobs.history.report import usage
from accelfleet.sandbox import faults
from accelfleet.sandbox.session import open_store
from support.in_process import opener

FLEET = """
name: lab
gcp: {project: acme-ml-prod, zone: us-central1-a}
clusters:
  c:
    kind: gke
    pools:
      own: {gpu: l4, gpus_per_node: 2, nodes: {min: 1, max: 4}, price: 6}
      paid: {gpu: l4, gpus_per_node: 1, nodes: {min: 0, max: 3}, price: 1,
             capacity: {reservation: mine}}
teams: {red: {quota: {c/own: 2}}}
"""


@pytest.mark.engine
def test_sizes_reservations_and_an_unreachable_cluster(cloud, tmp_path, monkeypatch):
    file, start = tmp_path / "fleet.yaml", datetime.now(UTC)
    file.write_text(FLEET)
    steps = [
        None,
        ("drift", "c/own=3"),
        ("reservation-ended", "c/paid"),
        ("unreachable", "c"),
        ("clear", "c"),
        ("vanish", "c/own"),
        None,
    ]
    times = [start + timedelta(minutes=15 * n) for n in range(len(steps))]
    with opener(cloud)(file, create=True) as stack:
        stack.apply(stack.plan())
        done = []
        for at, fault in zip(times, steps, strict=True):
            if fault:
                faults.inject(open_store(cloud), *fault)
            monkeypatch.setattr(choices, "now", lambda at=at: at)
            done.append(stack.record())
    assert [one.unread for one in done] == [[]] * 3 + [["c/own", "c/paid"]] + [[]] * 3
    assert "The jobs of c were not recorded" in done[3].notes[0]

    report = usage(file, since=start)
    own, paid, system = report.pools
    assert (own.held, own.idle, own.left_out) == ((2 + 6 + 6 + 0) / 4, 3.5, (6 + 6) / 4)
    assert (own.dollars, own.coverage) == (3 * own.held, pytest.approx(4 / 6))
    assert (paid.held, paid.idle_dollars) == (1.5, 1.5)
    assert (system.unit, system.held, system.idle, system.coverage) == ("node-hours", 1.5, None, 1)
    assert report.teams[0].guaranteed == 2
