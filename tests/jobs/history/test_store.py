"""The store survives cron, and opens what each release wrote."""

import json
import shutil
import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta

import pytest

from accelfleet.config import choices
from accelfleet.jobs.history import store
from accelfleet.jobs.history.readings import FleetReading
from accelfleet.jobs.history.report import usage
from support.history import OWNER, START, History, job, pool, seconds
from support.tools import ROOT

RELEASED = ROOT / "tests" / "fixtures" / "released"
SAVED = sorted([*RELEASED.rglob("*.sqlite"), *RELEASED.rglob("*.db")])
FAR = 100 * 86400
KILLED = """
import os, sys
from pathlib import Path
from accelfleet.jobs.history import store
from support.history import OWNER, job, reading

with store.writing(Path(sys.argv[1]), OWNER) as records:
    records._db.execute("PRAGMA cache_size = 1")  # The changes reach the file before the end.
    records.add(reading(600, [job(str(n), admitted=0) for n in range(2000)]))
    os.kill(os.getpid(), 9)
"""


@pytest.fixture
def history(tmp_path):
    return History(tmp_path)


def rows(path):
    with closing(sqlite3.connect(path)) as db:
        return len(list(db.iterdump()))


def test_recording_twice_or_with_a_clock_that_went_back_counts_nothing_twice(history):
    jobs = [job(admitted=0), job("b", admitted=0, finished=100)]
    assert history.record(0) and history.record(300, jobs)
    before = history.path.read_bytes()
    assert not history.record(300, jobs) and not history.record(200, [])
    assert history.path.read_bytes() == before
    history.record(301, jobs)
    assert seconds(history.team(), "used") == (8 * 401,)


@pytest.mark.parametrize("wrong", [[FAR], [FAR, FAR + 300], [3000]])
@pytest.mark.parametrize("answers", [True, False])
def test_records_after_a_clock_far_ahead_are_kept_and_no_hour_is_made_up(history, wrong, answers):
    stays, goes, went = (job(uid, uid, 4, admitted=0) for uid in ("red", "blue", "grey"))
    waits = job("waits", "red")
    for at in (0, 300):
        history.record(at, [stays, goes, went, waits], names={"teams/grey": "teams/grey"})
    history.record(wrong[0], [stays._replace(remaining={"c/gpu": 2}), goes, waits])
    for at in wrong[1:]:
        history.record(at, [stays._replace(remaining={"c/gpu": 2})])
    ended = job("red", "red", 4, admitted=0, finished=800)
    assert history.record(900, [ended] if answers else None)
    assert not history.record(900, []) and not history.record(899, [])
    assert all(history.record(at, [ended]) for at in range(1200, 4000, 300))
    report = history.report(FAR)
    assert seconds(report.pools[0], "held") == (16 * 3900,)
    blue, grey, red = (seconds(row, "used", "waited", "uncertain") for row in report.teams)
    assert (blue[:2], grey, red) == ((1200, 0), (1200, 0, 2400), (1200 + 2 * 500, 300, 0))
    assert 2400 <= blue[2] <= 3600


def test_a_report_has_no_hours_that_are_yet_to_come(history, monkeypatch):
    monkeypatch.setattr(choices, "now", lambda: START + timedelta(seconds=600))
    for at in (0, 300, FAR, FAR + 300):
        history.record(at, [job(admitted=0)])
    report = usage(history.fleet)
    assert (report.since, seconds(report.pools[0], "used")) == (START, (8 * 600,))
    later = history.report(2 * FAR, since=900)
    assert (later.pools, later.coverage) == ([], 0)


def test_time_that_a_wrong_clock_has_covered_is_not_counted_again(history):
    for at in (0, 3000, 3300, *range(300, 4000, 300)):
        history.record(at, [job(admitted=0)])
    assert seconds(history.team(), "used") == (8 * 3900,)
    assert history.report(3900).coverage == pytest.approx(1 - 1500 / 3900)


@pytest.mark.parametrize("jobs", [[], [job(admitted=9000)]])
@pytest.mark.parametrize("wrong", [-FAR, 5000])
def test_a_clock_far_behind_takes_nothing_away(history, jobs, wrong):
    for at in (0, 300, 9000, 9300):
        history.record(at, jobs * (at > 300))
    before = history.report(9300)
    history.record(wrong, jobs)
    history.record(9600)
    assert history.report(9300) == before


def test_many_at_once_count_nothing_twice(history):
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda at: history.record(at, [job(admitted=0)]), range(1, 41)))
    assert seconds(history.team(), "used") == (8 * 40,)


@pytest.mark.parametrize("earlier", [(), (0, 300)])
def test_a_kill_in_the_middle_of_a_write_leaves_the_store_as_it_was(history, earlier):
    for at in earlier:
        history.record(at)
    before = earlier and history.report(900)
    killed = subprocess.run([sys.executable, "-c", KILLED, history.path], cwd=ROOT / "tests")
    assert killed.returncode == -signal.SIGKILL
    assert history.path.with_name(f"{history.path.name}-journal").stat().st_size
    assert (earlier and history.report(900)) == before
    assert history.record(600, [job(admitted=500)])
    assert seconds(history.team(), "used") == (800,)


def test_it_grows_only_with_what_changes(history):
    jobs = [job(admitted=0), job("b"), job("c", admitted=0, finished=1), job("d", active=False)]
    pools = {"c/gpu": pool(), "c/dark": pool(None), "d/far": pool(use="unread")}
    sizes = []
    for step in range(1, 40):
        history.record(300 * step, jobs, pools)
        sizes.append((rows(history.path), history.path.stat().st_size))
    assert len(set(sizes)) == 1


def sql(statement):
    def change(path):
        with closing(sqlite3.connect(path)) as db, db:
            db.execute(statement)

    return change


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (sql("PRAGMA user_version = 2"), "Upgrade accelfleet"),
        (sql("PRAGMA application_id = 0"), "not a usage store"),
        (lambda path: path.write_text("name: lab\n"), "not a usage store"),
        (lambda path: path.write_text("\n"), "not a usage store"),
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "Restore it"),
        (sql("UPDATE owner SET fleet = 'other'"), "of fleet other"),
        (sql("UPDATE owner SET stack = 'prod'"), "stack prod"),
    ],
)
def test_what_is_not_this_stacks_store_is_refused_and_left_as_it_is(history, change, cause):
    history.record(0)
    change(history.path)
    before = history.path.read_bytes()
    for use in (lambda: history.record(300), lambda: usage(history.fleet, stack="lab")):
        with pytest.raises(store.HistoryError, match=cause):
            use()
    assert history.path.read_bytes() == before


def test_the_sandbox_and_a_real_stack_never_share_a_store(history):
    rehearsal = OWNER._replace(rehearsal=True)
    with store.writing(rehearsal.path_beside(history.fleet), rehearsal) as records:
        records.add(FleetReading(1))
    assert usage(history.fleet).sandbox
    history.record(0)
    assert not usage(history.fleet).sandbox and usage(history.fleet, sandbox=True).sandbox
    with pytest.raises(store.HistoryError, match="sandbox"), store.writing(history.path, rehearsal):
        pass


def has(found, saved):
    """A later version may add fields."""
    if isinstance(saved, dict):
        return all(has(found[key], value) for key, value in saved.items())
    if isinstance(saved, list):
        return all(has(*pair) for pair in zip(found, saved, strict=True))
    return found == saved


def test_each_released_store_gives_the_report_that_it_gave_and_takes_more_records(tmp_path):
    script = [sys.executable, ROOT / "scripts" / "save_release.py", tmp_path / "today", "--store"]
    subprocess.run(script, check=True)
    fleet, copy = tmp_path / "fleet.yaml", tmp_path / "copy"
    for path in [*SAVED, *tmp_path.glob("today/*.sqlite")]:
        saved = json.loads(path.with_suffix(".json").read_text())
        shutil.copyfile(path, copy)
        fleet.write_text(f"name: {saved['fleet']}\n")
        report = usage(fleet, store=copy, since=saved["since"], until=saved["until"])
        assert saved["teams"] and has(report.model_dump(mode="json"), saved)
        later = (report.until + timedelta(days=1)).timestamp()
        with store.writing(copy, store.StoreOwner(report.fleet, report.stack)) as records:
            assert records.add(FleetReading(later, jobs={"c": []}))
