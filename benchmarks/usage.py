"""A month's report from a year of five-minute records, against `validate`, and the store's size.

Five days are recorded one record at a time, through the store's own code. The rest of the year is
those days' rows again, later, since 105,120 records would take half an hour to make.
"""

import json
import random
import sqlite3
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

from speed import ACCELFLEET, large_fleet, medians, run

from accelfleet.jobs.history import store
from accelfleet.jobs.history.readings import FleetReading, JobSighting, PoolReading, PoolTerms

START, STEP, DAYS = datetime(2025, 1, 1, tzinfo=UTC).timestamp(), 300, 5
JOBS_A_DAY = 1000
POOLS = [f"{cluster}/p{n}" for cluster in ("eks", "gke") for n in range(25)]
TEAMS = [f"teams/t{n}" for n in range(20)]


def readings(chance: random.Random) -> Iterator[FleetReading]:
    """Each pool has three teams, and every second one follows its jobs, as an autoscaler does.

    Half of the jobs run for under an hour. A tenth are preempted once, and a tenth are deleted.
    """
    teams = {pool: [TEAMS[(n + k) % 20] for k in (0, 7, 14)] for n, pool in enumerate(POOLS)}
    terms = {
        pool: PoolTerms(accelerator="L4", rate=0.8, use="queued", quotas=dict.fromkeys(own, 4))
        for pool, own in teams.items()
    }
    names, made = {name: name for name in [*POOLS, *TEAMS]}, 0
    jobs: list[tuple[JobSighting, float, float, bool]] = []
    for step in range(DAYS * 86400 // STEP + 1):
        at = START + step * STEP
        while made < step * STEP * JOBS_A_DAY / 86400:
            pool, created, made = chance.choice(POOLS), at - chance.randrange(STEP), made + 1
            amounts = {pool: chance.choice([1, 1, 2, 4, 8])}
            job = JobSighting(str(made), chance.choice(teams[pool]), created, amounts)
            start = created + int(chance.lognormvariate(4, 2)) + 1
            past = (start - created) // 2 if chance.random() < 0.1 else 0
            end = start + int(chance.lognormvariate(8.2, 1.4))
            jobs.append((job._replace(past=past), start, end, chance.random() < 0.1))
        jobs = [one for one in jobs if one[2] > at - (0 if one[3] else 3 * STEP)]
        seen, used = [], dict.fromkeys(POOLS, 0.0)
        for job, start, end, _ in jobs:
            begun = job._replace(admitted=start, finished=end if end <= at else None)
            seen.append(begun if start <= at else job._replace(past=0))
            for pool, amount in job.amounts.items():
                used[pool] += amount * (start <= at < end)
        pools = {
            pool: PoolReading(-(-used[pool] // 4) * 4 if n % 2 else 16, terms[pool])
            for n, pool in enumerate(POOLS)
        }
        yield FleetReading(at, pools, {"all": seen}, names)


def fill(path: Path) -> None:
    with store.writing(path, store.StoreOwner("large-50", "large-50")) as records:
        for one in readings(random.Random(1)):
            records.add(one)
    rows = {
        "seen": "start + :by, stop + :by, share",
        "spans": "pool, start + :by, stop + :by, held, terms",
        "stints": "job + :n, doing, pool, team, start + :by, stop + :by, amount",
        "finished": "job + :n",
    }
    with closing(sqlite3.connect(path)) as db, db:
        for table, later in rows.items():
            db.execute(f"CREATE TEMP TABLE first_{table} AS SELECT * FROM {table}")
            for n in range(1, 365 // DAYS):
                copy = f"INSERT INTO {table} SELECT {later} FROM first_{table}"
                db.execute(copy, {"n": n, "by": n * DAYS * 86400})


def measure(folder: Path) -> None:
    (folder / "fleet.json").write_text(json.dumps(large_fleet(50, 20)))
    fill(path := folder / f"large-50{store.SUFFIX}")
    usage = [ACCELFLEET, "usage", "fleet.json", "--month", "2025-01"]
    report = json.loads(run([*usage, "--json"], folder))
    if (report["coverage"], len(report["pools"])) != (1, 50):
        sys.exit("The report does not cover the month and its 50 pools.")
    commands: dict[str, Sequence[str]] = {
        "accelfleet validate": [ACCELFLEET, "validate", "fleet.json"],
        "accelfleet usage --month": usage,
        "accelfleet usage --month --html": [*usage, "--html", "usage.html"],
    }
    base, *others = medians(commands, folder, 5)
    for name, seconds in zip(("the table", "the page"), others, strict=True):
        print(f"  {name} takes {seconds / base:.1f} times as long (target: at most 10)")
    size, jobs = path.stat().st_size, 365 * JOBS_A_DAY
    print(f"  the store has {size / 1e6:.0f} MB for {jobs:,} jobs, {size / jobs:.0f} bytes each")


if __name__ == "__main__":
    print("usage", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        measure(Path(scratch))
