"""The SQLite file that `record` adds to and `usage` reads.

A record is one transaction. A row covers a stretch of time in which nothing changed, so a record
that finds nothing new only moves the ends of rows. To change the format, raise `FORMAT` and teach
`_check` to bring the older ones up to it: tests/fixtures/released/ has stores that must still open.
"""

import hashlib
import json
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cached_property
from math import inf
from pathlib import Path
from typing import NamedTuple

from accelfleet.jobs.history import runs
from accelfleet.jobs.history.readings import (
    LONGEST_GAP,
    Doing,
    FleetReading,
    JobSighting,
    PoolReading,
    PoolTerms,
    Stint,
)

FORMAT = 1
SUFFIX = ".usage.sqlite"
_APPLICATION = int.from_bytes(b"acfl")
_PATIENCE = 60
"""Seconds to wait for another record to end."""
_SCHEMA = """
CREATE TABLE owner (fleet TEXT NOT NULL, stack TEXT NOT NULL, rehearsal INTEGER NOT NULL);
CREATE TABLE texts (id INTEGER PRIMARY KEY, text TEXT NOT NULL UNIQUE, called TEXT);
CREATE TABLE seen (start REAL NOT NULL, stop REAL NOT NULL, share REAL NOT NULL);
CREATE TABLE spans (pool INTEGER, start REAL, stop REAL, held REAL, terms INTEGER);
CREATE INDEX spans_by_pool ON spans (pool, stop);
CREATE TABLE following (job INTEGER PRIMARY KEY, cluster INTEGER, known TEXT);
CREATE TABLE finished (job INTEGER PRIMARY KEY);
CREATE TABLE stints (
    job INTEGER, doing INTEGER, pool INTEGER, team INTEGER, start REAL, stop REAL, amount REAL
);
CREATE INDEX stints_by_job ON stints (job);
CREATE INDEX stints_by_stop ON stints (stop)
"""


class HistoryError(ValueError):
    """A store or a period cannot be used. The message gives the cause and the fix."""


class StoreFailed(HistoryError):
    """The store is the right one, but it is locked, damaged or on a full disk."""


class StoreOwner(NamedTuple):
    fleet: str
    stack: str
    rehearsal: bool = False

    def __str__(self) -> str:
        return f"stack {self.stack} of fleet {self.fleet}" + " in the sandbox" * self.rehearsal

    def path_beside(self, fleet_file: Path) -> Path:
        """Where its store is by default."""
        words = dict.fromkeys([self.fleet, self.stack.rpartition("/")[2]])
        return fleet_file.with_name(".".join(words) + "+sandbox" * self.rehearsal + SUFFIX)


class HeldSpan(NamedTuple):
    start: float
    end: float
    held: float
    terms: PoolTerms


@contextmanager
def writing(path: Path, owner: StoreOwner) -> Iterator["UsageStore"]:
    """Open or make a store, and lock it. All that is added is saved at the end, or none of it."""
    if not path.parent.is_dir():
        raise HistoryError(f"There is no folder {path.parent}. Make it, or name another store.")
    with _connected(path, "rwc") as db:
        db.execute("BEGIN IMMEDIATE")
        if not _check(db, path):
            for statement in _SCHEMA.split(";"):
                db.execute(statement)
            db.execute(f"PRAGMA application_id = {_APPLICATION}")
            db.execute(f"PRAGMA user_version = {FORMAT}")
            db.execute("INSERT INTO owner VALUES (?, ?, ?)", owner)
        store = UsageStore(db)
        if store.owner != owner:
            raise HistoryError(
                f"{path} has the records of {store.owner}, so those of {owner} were not added. "
                "Name another store."
            )
        yield store
        db.execute("COMMIT")


@contextmanager
def reading(path: Path) -> Iterator["UsageStore"]:
    """Open a store as it is now. It is opened to write only to undo a record that was killed."""
    missing = HistoryError(
        f"There are no records in {path}. Run `accelfleet record` first, with the same fleet "
        "file and the same --stack or --sandbox."
    )
    if not path.exists():
        raise missing
    with _connected(path, "rw") as db:
        db.execute("BEGIN")
        if not _check(db, path):
            raise missing
        yield UsageStore(db)


@contextmanager
def _connected(path: Path, mode: str) -> Iterator[sqlite3.Connection]:
    # SQLite takes a file of one byte for an empty database.
    if path.exists() and (not path.is_file() or path.stat().st_size == 1):
        raise _no_store(path)
    address = f"{path.absolute().as_uri()}?mode={mode}"
    try:
        with closing(sqlite3.connect(address, _PATIENCE, isolation_level=None, uri=True)) as db:
            yield db
    except sqlite3.Error as error:
        code = getattr(error, "sqlite_errorcode", None)
        if code == sqlite3.SQLITE_NOTADB:
            raise _no_store(path) from None
        fixes = {
            sqlite3.SQLITE_BUSY: "Try again once the program that holds it has ended.",
            sqlite3.SQLITE_CORRUPT: "Restore it from a backup, or name another store.",
        }
        fix = fixes.get(code or 0, "Check that the file and its folder can be written.")
        raise StoreFailed(f"{path} cannot be used: {error}. Nothing was changed. {fix}") from None


def _no_store(path: Path) -> HistoryError:
    return HistoryError(f"{path} is not a usage store, and was left as it is. Name another file.")


def _check(db: sqlite3.Connection, path: Path) -> bool:
    """Whether the file is a store already, and not empty. Anything else is refused."""
    (application,) = db.execute("PRAGMA application_id").fetchone()
    (version,) = db.execute("PRAGMA user_version").fetchone()
    if not (application or version or db.execute("SELECT 1 FROM sqlite_master").fetchone()):
        return False
    if application != _APPLICATION:
        raise _no_store(path)
    if version > FORMAT:
        raise HistoryError(
            f"{path} has format {version}, and this accelfleet knows formats up to {FORMAT}. "
            "It was left as it is. Upgrade accelfleet."
        )
    return True


class UsageStore:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._terms: dict[int, PoolTerms] = {}

    @property
    def owner(self) -> StoreOwner:
        fleet, stack, rehearsal = self._db.execute("SELECT * FROM owner").fetchone()
        return StoreOwner(fleet, stack, bool(rehearsal))

    def last(self, by: float = inf) -> float | None:
        """The time of the newest record, of those up to a time."""
        (found,) = self._db.execute("SELECT max(stop) FROM seen WHERE stop <= ?", (by,)).fetchone()
        return None if found is None else float(found)

    def add(self, found: FleetReading) -> bool:
        """Add a record. One that a newer record has overtaken adds nothing, and gives False."""
        last = self.last(found.at)
        if last == found.at or last != self.last():
            if self._is_overtaken(found.at):
                return False
            self._rewind(found.at, last or 0)
        since = last if last is not None and found.at - last <= LONGEST_GAP else None
        self._add_seen(since, found.at, found.share_read)
        for pool, now in found.pools.items():
            self._add_pool(self._id(pool), since, found.at, now)
        for cluster, jobs in found.jobs.items():
            self._add_jobs(cluster, jobs, found.at)
        self._db.executemany(
            "UPDATE texts SET called = ? WHERE id = ?",
            [(name, self._id(first)) for first, name in found.names.items()],
        )
        return True

    def _is_overtaken(self, at: float) -> bool:
        """Whether this time is recorded or nearly so, or Kueue has admitted a job since.

        Otherwise the later records are taken to be from a clock that was ahead.
        """
        asked = (
            "SELECT 1 FROM seen WHERE stop >= :at AND start <= :at + :gap UNION ALL "
            "SELECT 1 FROM stints AS late WHERE stop > :at AND doing = :running AND NOT EXISTS "
            "(SELECT 1 FROM stints WHERE job = late.job AND doing = :running AND start <= :at)"
        )
        given = {"at": at, "gap": LONGEST_GAP, "running": Doing.RUNNING}
        return bool(self._db.execute(asked, given).fetchone())

    def _rewind(self, at: float, last: float) -> None:
        """Take back the hours that records after `at` gave to jobs. `last` is the one before.

        Those records go too, unless they cover some time: the wrong clock may be this one.
        """
        db = self._db
        if not self.seconds_seen(at, inf):
            for table in ("seen", "spans"):
                db.execute(f"DELETE FROM {table} WHERE start > ?", (at,))
        for job, text in db.execute("SELECT job, known FROM following").fetchall():
            known = runs.rewound(runs.Followed(*json.loads(text)), at, last)
            db.execute("UPDATE following SET known = ? WHERE job = ?", (json.dumps(known), job))
        late = (
            "SELECT job, max(:last, max(start * (start <= :at))) FROM stints WHERE job IN "
            "(SELECT job FROM stints WHERE stop > :at AND job NOT IN finished) GROUP BY job"
        )
        for job, sure in db.execute(late, {"at": at, "last": last}).fetchall():
            db.execute(
                "UPDATE stints SET start = min(start, :sure), stop = CASE doing WHEN :vanished "
                "THEN :at ELSE :sure END WHERE job = :job AND stop > :at",
                {"job": job, "sure": sure, "at": at, "vanished": Doing.VANISHED},
            )

    def _add_seen(self, since: float | None, at: float, share: float) -> None:
        """The time between two records is seen as well as the worse of them saw it."""
        db = self._db
        if since is not None:
            newest = "SELECT rowid, share FROM seen WHERE stop = ? ORDER BY rowid DESC LIMIT 1"
            row, before = db.execute(newest, (since,)).fetchone()
            if before <= share:
                db.execute("UPDATE seen SET stop = ? WHERE rowid = ?", (at, row))
            if before == share:
                return
            since = since if before > share else None
        db.execute("INSERT INTO seen VALUES (?, ?, ?)", (since or at, at, share))

    def _add_pool(self, pool: int, since: float | None, at: float, now: PoolReading) -> None:
        """What a record found holds until the next one, if that one can read the pool too.

        A pool of unknown size gets a span of no length, so that its jobs have a price and quotas.
        """
        db, add = self._db, "INSERT INTO spans VALUES (?, ?, ?, ?, ?)"
        newest = db.execute(
            "SELECT rowid, held, terms, stop FROM spans WHERE pool = ? AND stop <= ? "
            "ORDER BY stop DESC, rowid DESC LIMIT 1",
            (pool, at),
        ).fetchone()
        state = now.held, self._id(now.terms.model_dump_json())
        if newest and now.held is None and state == newest[1:3]:
            return
        tip = (
            newest if newest and newest[3] == since and None not in (now.held, newest[1]) else None
        )
        if tip and now.terms.use == "unread" and self._terms_of(tip[2]).use == "queued":
            blind = self._terms_of(tip[2]).model_copy(update={"use": "unread"})
            db.execute(add, (pool, since, at, tip[1], self._id(blind.model_dump_json())))
        elif tip:
            db.execute("UPDATE spans SET stop = ? WHERE rowid = ?", (at, tip[0]))
            if state == tip[1:3]:
                return
        db.execute(add, (pool, at, at, *state))

    def _add_jobs(self, cluster: str, jobs: Sequence[JobSighting], at: float) -> None:
        db, home = self._db, self._id(cluster)
        rows = db.execute("SELECT job, known FROM following WHERE cluster = ?", (home,))
        following = {job: runs.Followed(*json.loads(known)) for job, known in rows}
        for one in jobs:
            job = int.from_bytes(hashlib.sha256(one.uid.encode()).digest()[:8], signed=True)
            known = following.pop(job, None)
            ended = "SELECT 1 FROM finished WHERE job = ?"
            if not known and (not one.amounts or db.execute(ended, (job,)).fetchone()):
                continue
            known = runs.follow(known, one, at)
            db.execute("DELETE FROM stints WHERE job = ?", (job,))
            self._add_stints(job, runs.stints_of(known))
            if one.finished is None:
                db.execute(
                    "REPLACE INTO following VALUES (?, ?, ?)", (job, home, json.dumps(known))
                )
            else:
                db.execute("DELETE FROM following WHERE job = ?", (job,))
                db.execute("INSERT OR IGNORE INTO finished VALUES (?)", (job,))
        for job, known in following.items():
            self._add_stints(job, runs.vanished(known, at))
            db.execute("DELETE FROM following WHERE job = ?", (job,))

    def _add_stints(self, job: int, stints: Iterable[Stint]) -> None:
        self._db.executemany(
            "INSERT INTO stints VALUES (?, ?, ?, ?, ?, ?, ?)",
            [(job, one.doing, self._id(one.pool), self._id(one.team), *one[3:]) for one in stints],
        )

    @cached_property
    def _ids(self) -> dict[str, int]:
        return dict(self._db.execute("SELECT text, id FROM texts"))

    def _id(self, text: str) -> int:
        if text not in self._ids:
            added = self._db.execute("INSERT INTO texts (text) VALUES (?)", (text,))
            self._ids[text] = added.lastrowid or 0
        return self._ids[text]

    def _terms_of(self, terms: int) -> PoolTerms:
        if terms not in self._terms:
            (text,) = self._db.execute("SELECT text FROM texts WHERE id = ?", (terms,)).fetchone()
            self._terms[terms] = PoolTerms.model_validate_json(text)
        return self._terms[terms]

    def names(self) -> dict[str, str]:
        """By first name, what each pool and team was called when it was last recorded."""
        return dict(self._db.execute("SELECT text, called FROM texts WHERE called IS NOT NULL"))

    def seconds_seen(self, since: float, until: float) -> float:
        asked = (
            "SELECT total(share * (min(stop, :until) - max(start, :since))) FROM seen "
            "WHERE stop > :since AND start < :until"
        )
        return float(self._db.execute(asked, {"since": since, "until": until}).fetchone()[0])

    def spans(self, pool: str, since: float, until: float) -> list[HeldSpan]:
        """A pool's spans in a period, in order, with the nearest one on each side."""
        asked = "SELECT start, stop, ifnull(held, 0), terms FROM spans WHERE pool = ? AND "
        where = (self._ids.get(pool), since)
        before = self._db.execute(f"{asked} stop < ? ORDER BY stop DESC, rowid DESC", where)
        rows = before.fetchmany(1)
        for row in self._db.execute(f"{asked} stop >= ? ORDER BY stop, rowid", where):
            rows.append(row)
            if row[0] >= until:
                break
        return [HeldSpan(start, end, held, self._terms_of(id_)) for start, end, held, id_ in rows]

    def stints(self, since: float, until: float) -> Iterator[Stint]:
        """Those of a period, cut to it."""
        texts, doings = {id_: text for text, id_ in self._ids.items()}, list(Doing)
        asked = (
            "SELECT doing, pool, team, max(start, :since), min(stop, :until), amount FROM stints "
            "WHERE stop > :since AND start < :until"
        )
        found = self._db.execute(asked, {"since": since, "until": until})
        for doing, pool, team, start, end, amount in found:
            yield Stint(doings[doing], texts[pool], texts[team], start, end, amount)
