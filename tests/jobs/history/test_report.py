"""The figures of a report, from records made by hand."""

import csv
import random
from datetime import UTC, datetime

import pytest

from accelfleet.jobs.history import sheet
from accelfleet.jobs.history.period import period
from accelfleet.jobs.history.store import HistoryError
from support.history import History, job, pool, seconds


@pytest.fixture
def history(tmp_path):
    return History(tmp_path)


def test_a_team_borrows_what_is_above_its_quota_at_the_time(history):
    history.record(0)
    jobs = [job(admitted=100, finished=400), job("b", amount=4, admitted=300, finished=600)]
    history.record(600, jobs)
    report = history.report(600)
    blue, red = report.teams
    assert seconds(red, "guaranteed", "used", "borrowed", "waited") == (4800, 3600, 400, 400)
    assert (red.dollars, blue.dollars, report.coverage, report.notes) == (3600, 0, 1, [])
    assert seconds(report.pools[0], "held", "idle") == (9600, 6000)
    assert (report.pools[0].idle_dollars, report.pools[0].dollars) == (6000, 9600)
    assert seconds(history.report(350, since=250).teams[1], "used", "borrowed") == (1000, 200)


def test_a_job_that_is_seen_once_is_exact_and_unrecorded_time_is_not_idle(history):
    history.record(9000, [job(admitted=5000, finished=8000, requeued=1100, past=1000)])
    assert seconds(history.team(), "used", "waited") == (8 * 4000, 4000)
    report = history.report(9000)
    assert seconds(report.pools[0], "held", "idle", "unrecorded") == (32000, 0, 32000)
    assert (report.coverage, report.pools[0].dollars) == (0, pytest.approx(32000))


@pytest.mark.parametrize("seed", range(20))
def test_a_jobs_time_is_exact_however_its_runs_fall_between_records(history, seed):
    chance = random.Random(seed)
    times = sorted(chance.sample(range(1, 3000), 2 * chance.randint(1, 5)))
    runs = list(zip(times[::2], times[1::2], strict=True))
    for at in [*sorted(chance.sample(range(3000), chance.randint(0, 12))), 3000, 3001]:
        ended = [run for run in runs[:-1] if run[1] <= at]
        state = {"past": sum(end - start for start, end in ended)}
        state |= {"requeued": ended[0][1]} if ended else {}
        start, end = runs[len(ended)]
        if start <= at:
            state |= {"admitted": start} | ({"finished": end} if end <= at else {})
        elif ended:
            state["stopped"] = ended[-1][1]
        history.record(at, [job(amount=1, **state)])
    ran = sum(end - start for start, end in runs)
    assert seconds(history.team(), "used", "waited") == (ran, times[-1] - ran)


def test_a_job_that_is_stopped_at_its_time_limit_does_not_go_on_waiting(history):
    history.record(300, [job(admitted=200, past=100)])
    for at in (600, 900):  # Kueue has started its sum again.
        history.record(at, [job(stopped=450, past=250, active=False)])
    assert seconds(history.team(), "used", "waited") == (8 * 350, 100)
    history.record(1200, [job(stopped=450, past=250)])
    assert seconds(history.team(), "used", "waited") == (8 * 350, 400)


def test_pods_that_have_ended_stop_counting(history):
    history.record(100, [job(admitted=0, remaining={"c/gpu": 2})])
    history.record(400, [job(admitted=0, finished=300, remaining={"c/gpu": 0})])
    assert seconds(history.team(), "used") == (800 + 400,)


def test_a_deleted_job_counts_until_it_was_last_seen(history):
    history.record(0, [job(admitted=0)])
    history.record(300, [job(admitted=0)])
    history.record(600)
    history.record(900)
    assert seconds(history.team(), "used", "uncertain") == (2400, 2400)
    assert "deleted between two records" in history.report(900).notes[0]


def test_the_part_of_idle_that_a_deleted_job_may_have_used_is_said(history):
    history.record(0, [job(admitted=0)])
    history.record(300, [job("b", "blue", 12, admitted=200)])
    report = history.report(300)
    (row,) = report.pools
    assert seconds(row, "held", "used", "idle", "uncertain") == (4800, 1200, 3600, 1600 + 400)
    assert (row.dollars, row.idle_dollars, row.uncertain_dollars) == (4800, 3600, 2000)
    table = sheet.pools_of(report)
    shown = dict(zip(table.header, table.rows[0], strict=True))
    assert (shown["Uncertain"], shown["Uncertain dollars"]) == ("0.6", "$2,000.00")
    *_, line = csv.DictReader(sheet.as_csv(report).splitlines())
    assert (line["uncertain"], line["uncertain_dollars"]) == ("0.555556", "2000")


def test_the_hours_before_any_queue_listed_a_pool_are_left_out_and_not_idle(history):
    history.record(0, [], {"c/gpu": pool(use="no queue", quotas={})})
    history.record(300)
    history.record(400)
    (row,) = history.report(400).pools
    assert seconds(row, "held", "idle", "uncertain", "left_out") == (1600, 1600, 0, 4800)
    assert (row.dollars, row.coverage) == (1600, 0.25)


def test_a_gap_and_a_cluster_that_did_not_answer_are_left_out(history):
    history.record(0)
    history.record(300)
    history.record(600, None, {"c/gpu": pool(use="unread")})
    history.record(900)
    history.record(1200)
    history.record(1500, [], {"c/gpu": pool(None)})
    for at in (1800, 5700, 6000):
        history.record(at)
    report = history.report(6000)
    assert seconds(report.pools[0], "held", "idle", "left_out") == (16 * 900, 16 * 900, 16 * 600)
    assert report.coverage == report.pools[0].coverage == 0.15
    assert "15% of the period" in report.notes[0]


def test_a_job_is_not_taken_for_deleted_while_its_cluster_does_not_answer(history):
    history.record(0, [job(admitted=0)])
    history.record(300, None, {"c/gpu": pool(use="unread")})
    history.record(600, [job(admitted=0, finished=500)])
    assert seconds(history.team(), "used", "borrowed", "uncertain") == (4000, 0, 0)


def test_each_stretch_has_the_price_and_the_size_that_were_recorded(history):
    for at, own in [(0, pool(8)), (300, pool(16, rate=7200)), (600, pool(0, rate=None))]:
        history.record(at, [], {"c/gpu": own})
    history.record(900, [], {"c/gpu": pool(8, rate=None)})
    assert history.report(900).pools[0].dollars == 2400 + 9600
    history.record(1200, [job(admitted=1000)], {"c/gpu": pool(8, rate=None)})
    report = history.report(1200)
    assert {report.pools[0].dollars, report.pools[0].idle_dollars, history.team().dollars} == {None}


def test_teams_share_what_the_pool_cost_while_their_nodes_start(history):
    jobs = [job(admitted=0), job("b", "blue", admitted=0)]
    for at in (0, 300):
        history.record(at, jobs, {"c/gpu": pool(8)})
    report = history.report(300)
    assert [row.dollars for row in report.teams] == [1200, 1200]
    assert (report.pools[0].dollars, report.pools[0].idle) == (2400, 0)


def test_a_pool_with_no_queue_shows_only_what_was_held(history):
    for at in (0, 300):
        history.record(at, None, {"hpc/gpu": pool(use="no queue", quotas={})})
    report = history.report(300)
    (row,) = report.pools
    assert (row.dollars, row.used, row.idle, row.idle_dollars) == (4800, None, None, None)
    assert "The use of hpc/gpu is not known" in report.notes[0]


def test_what_is_renamed_or_removed_keeps_its_history(history):
    history.record(0, names={"teams/red": "teams/rose"})
    history.record(300, [job(admitted=0, finished=100)], names={"teams/red": "teams/rose"})
    for at in (600, 900):
        history.record(at, [], {}, {"teams/red": "teams/rose"})
    assert history.team("rose").dollars == 800
    assert history.report(900, since=400).pools == []
    history.fleet.write_text(
        "name: lab\ngcp: {project: acme-ml, zone: us-central1-a}\n"
        "clusters: {d: {kind: gke, renamed_from: c, pools: {big: "
        "{renamed_from: gpu, machine: a3-highgpu-8g, nodes: 2}}}}\n"
        "teams: {ruby: {renamed_from: red}}\n"
    )
    assert history.team("ruby").pool == "d/big"


NOW = datetime(2027, 1, 15, tzinfo=UTC)


@pytest.mark.parametrize(
    ("given", "start", "end"),
    [
        ((None, None, None), (2027, 1, 1), (2027, 1, 15)),
        (("2026-12", None, None), (2026, 12, 1), (2027, 1, 1)),
        (("2027-01", None, None), (2027, 1, 1), (2027, 1, 15)),
        (("2027-02", None, None), (2027, 2, 1), (2027, 3, 1)),
        ((None, None, "2026-12-01"), (2026, 11, 1), (2026, 12, 1)),
        ((None, "2027-01-02T09:00-08:00", None), (2027, 1, 2, 17), (2027, 1, 15)),
    ],
)
def test_a_period(given, start, end):
    assert period(*given, NOW) == (datetime(*start, tzinfo=UTC), datetime(*end, tzinfo=UTC))


@pytest.mark.parametrize(
    "given",
    [
        ("2026-13", None, None),
        ("", None, None),
        ("2026-12", "2026-12-01", None),
        (None, "yesterday", None),
        (None, "0001-01-01T00:00+14:00", None),
        (None, "2026-12-02", "2026-12-01"),
    ],
)
def test_a_bad_period_is_refused(given):
    with pytest.raises(HistoryError):
        period(*given, NOW)
