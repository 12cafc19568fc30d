"""A job's runs and waits, pieced together from the times that Kueue gives at each sighting."""

from collections.abc import Iterator
from typing import NamedTuple

from accelfleet.jobs.history.readings import ByPool, Doing, JobSighting, Stint

_Run = tuple[float, float, ByPool]
"""Its start, its end and what it held. A pause holds nothing."""


class Followed(NamedTuple):
    """All that is known of a job. The store keeps it as a JSON list until the job ends."""

    team: str
    created: float
    until: float
    """Its end, or its last sighting."""
    amounts: ByPool
    admitted: float | None
    past: float
    runs: list[_Run]


def follow(known: Followed | None, job: JobSighting, at: float) -> Followed:
    """Add a sighting. The same one twice adds nothing."""
    known = known or Followed(job.team, job.created, job.created, job.amounts, None, 0, [])
    until = at if job.finished is None else job.finished
    known = rewound(known, until, until)
    runs = list(known.runs)
    amounts = job.amounts if job.admitted is not None else known.amounts or job.amounts
    if job.admitted is None or job.admitted != known.admitted:
        _add_ended(runs, known, job, amounts, until)
        if job.admitted is not None:
            runs.append((job.admitted, job.admitted, amounts))
    if job.admitted is not None:
        _end(runs, until)
        if job.finished is None and job.remaining and job.remaining != runs[-1][2]:
            runs.append((runs[-1][1], runs[-1][1], job.remaining))
    elif not job.active:
        if not runs or runs[-1][2] or runs[-1][1] < known.until:
            start = runs[-1][1] if len(runs) > len(known.runs) or known.admitted else known.until
            runs.append((start, start, {}))
        _end(runs, until)
    return Followed(known.team, known.created, until, amounts, job.admitted, job.past, runs)


def rewound(job: Followed, at: float, last: float) -> Followed:
    """Undo any sighting that is dated after `at`. It was really made at `last` or later."""
    if job.until <= at:
        return job
    sure = max(last, job.created, *(time for run in job.runs for time in run[:2] if time <= at))
    runs = [(min(start, sure), min(end, sure), amounts) for start, end, amounts in job.runs]
    return job._replace(until=sure, runs=runs)


def _end(runs: list[_Run], end: float) -> None:
    start, _, amounts = runs[-1]
    runs[-1] = start, max(start, end), amounts


def _add_ended(
    runs: list[_Run], known: Followed, job: JobSighting, amounts: ByPool, until: float
) -> None:
    """Account for the runs that have ended since the last sighting.

    Kueue keeps only the sum of their lengths, so several become one. It starts that sum again
    when a job reaches its time limit.
    """
    ran = job.past - known.past
    if known.admitted is not None:
        if job.stopped is not None and (ran <= 0 or job.stopped - known.admitted == job.past):
            _end(runs, job.stopped)
        elif ran > 0:
            _end(runs, known.admitted + ran)
    elif ran := job.past if ran < 0 else ran:
        latest = job.admitted or job.stopped or until
        end = job.stopped or job.requeued or latest
        earliest = runs[-1][1] if runs else known.created
        start = min(max(end - ran, earliest), latest - ran)
        runs.append((start, start + ran, amounts))


def stints_of(job: Followed) -> Iterator[Stint]:
    """Its runs, and the waits around them. A wait counts once, on the first of its pools."""
    free = job.created
    for start, end, amounts in [*job.runs, (job.until, job.until, job.amounts)]:
        if start > free and (pool := next(iter(amounts or job.amounts), None)):
            yield Stint(Doing.WAITING, pool, job.team, free, start, 1)
        if end > start:
            for pool, amount in amounts.items():
                yield Stint(Doing.RUNNING, pool, job.team, start, end, amount)
        free = max(free, end)


def vanished(job: Followed, at: float) -> Iterator[Stint]:
    """How much longer a job that is gone at `at` may have run. Kueue's times went with it."""
    if job.admitted is not None and at > job.until:
        for pool, amount in job.runs[-1][2].items():
            yield Stint(Doing.VANISHED, pool, job.team, job.until, at, amount)
