"""The report of a period, from a store. It needs no cloud and no stack."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from itertools import pairwise
from math import ceil
from pathlib import Path

from accelfleet.config import choices
from accelfleet.config.file.loader import Loaded, load
from accelfleet.jobs.history import store as stores
from accelfleet.jobs.history.models import Curve, Curves, PoolUsage, TeamUsage, Unit, UsageReport
from accelfleet.jobs.history.period import Moment, period
from accelfleet.jobs.history.readings import LONGEST_GAP, OTHER_QUEUE, PoolTerms, Stint
from accelfleet.jobs.history.store import HistoryError, StoreOwner, UsageStore
from accelfleet.jobs.history.tally import HOUR, PoolTally, tally
from accelfleet.kinds import names

_POINTS = 124
"""Four a day in the longest month."""
_NAMED = 8
"""How many pools a note names."""


def usage(
    fleet: str | Path | Loaded,
    *,
    month: str | None = None,
    since: Moment = None,
    until: Moment = None,
    store: str | Path | None = None,
    stack: str | None = None,
    sandbox: bool = False,
) -> UsageReport:
    """Who used each pool and what sat idle, by default in this month so far.

    Raises FleetError or HistoryError.
    """
    loaded = fleet if isinstance(fleet, Loaded) else load(fleet, scripts=False)
    path = store_of(loaded, store, stack, sandbox)
    now = choices.now()
    period(month, since, until, now)
    with stores.reading(path) as records:
        owner = records.owner
        asked = StoreOwner(loaded.fleet.name, stack or owner.stack, sandbox or owner.rehearsal)
        if owner != asked._replace(stack=asked.stack.rpartition("/")[2]):
            raise HistoryError(f"{path} has the records of {owner}, not of {asked}. Name another.")
        newest = records.last(now.timestamp() + LONGEST_GAP)  # The clocks may differ a little.
        now = max(now, datetime.fromtimestamp(newest or 0, UTC))
        called = _called(records.names(), names.todays_names(loaded.fleet))
        return _report(records, called, *period(month, since, until, now), now)


def store_of(loaded: Loaded, store: str | Path | None, stack: str | None, sandbox: bool) -> Path:
    """The store to read. By default, a fleet that has only been rehearsed has the sandbox's."""
    if store is not None:
        return Path(store)
    real = StoreOwner(loaded.fleet.name, stack or loaded.fleet.name)
    path, rehearsed = (real._replace(rehearsal=on).path_beside(loaded.path) for on in (False, True))
    return rehearsed if sandbox or (rehearsed.exists() and not path.exists()) else path


def _called(recorded: Mapping[str, str], todays: Mapping[str, str]) -> dict[str, str]:
    """By first name, the file's name, or else the last recorded, told apart from any heir."""
    taken = set(todays.values())
    former = {
        first: f"{name} (at first {first.rpartition('/')[2]})" if name in taken else name
        for first, name in recorded.items()
    }
    return {first: todays.get(first, name) for first, name in former.items()}


def _team(key: str, called: Mapping[str, str]) -> str:
    if key.startswith(OTHER_QUEUE):
        return f"{key.removeprefix(OTHER_QUEUE)} (other queue)"
    return called.get(key, key).removeprefix("teams/")


def _report(
    records: UsageStore, called: Mapping[str, str], start: datetime, end: datetime, now: datetime
) -> UsageReport:
    """A period that has not begun is empty, whatever a wrong clock has recorded in it."""
    since, until = start.timestamp(), end.timestamp()
    edges = sorted({since + (until - since) * n / _POINTS for n in range(_POINTS)} | {until})
    stints: defaultdict[str, list[Stint]] = defaultdict(list)
    for stint in records.stints(since, until):
        stints[stint.pool].append(stint)
    pools, teams, shared = [], [], []
    keys, begun = {*stints, *(key for key in called if not key.startswith("teams/"))}, start < now
    for key in keys if begun else ():
        spans = records.spans(key, since, until)
        within = [one.terms for one in spans if one.end >= since and one.start <= until]
        if not within and not stints[key]:
            continue
        sums, name = tally(spans, stints[key], edges), called.get(key, key)
        terms = within or [one.terms for one in spans]
        unit: Unit = "accelerator-hours"
        if terms and not any(one.accelerator for one in terms):
            unit = "node-hours"
        rows = list(_teams(sums, name, unit, called, edges))
        pools.append(_pool(sums, name, unit, terms, rows, edges))
        teams += rows
        shared += [name] * any(one.strangers for one in within)
    owner = records.owner
    report = UsageReport(
        fleet=owner.fleet,
        stack=owner.stack,
        sandbox=owner.rehearsal,
        since=start,
        until=end,
        coverage=round(begun * records.seconds_seen(since, until) / (until - since), 9),
        teams=sorted(teams, key=lambda row: (row.team, row.pool)),
        pools=sorted(pools, key=lambda row: row.pool),
        notes=[],
    )
    return report.model_copy(update={"notes": list(_notes(report, sorted(shared)))})


def _rounded(amount: float) -> float:
    return round(amount, 6)


def _teams(
    sums: PoolTally, pool: str, unit: Unit, called: Mapping[str, str], edges: Sequence[float]
) -> Iterator[TeamUsage]:
    for team, own in sums.teams.items():
        if own.guaranteed or own.used or own.waited or own.uncertain:
            yield TeamUsage(
                team=_team(team, called),
                pool=pool,
                unit=unit,
                guaranteed=_rounded(own.guaranteed),
                used=_rounded(own.used),
                borrowed=_rounded(own.borrowed),
                waited=_rounded(own.waited),
                dollars=None if own.unpriced else _rounded(own.dollars),
                uncertain=_rounded(own.uncertain),
                curves=_curves(sums, [team], edges),
            )


def _pool(
    sums: PoolTally,
    name: str,
    unit: Unit,
    terms: Sequence[PoolTerms],
    teams: Sequence[TeamUsage],
    edges: Sequence[float],
) -> PoolUsage:
    rest = None if sums.unpriced else _rounded(sums.idle_dollars)
    doubted = None if sums.unpriced else _rounded(sums.uncertain_dollars)
    parts = [rest, *(row.dollars for row in teams)]
    known, curves = sums.use_known, _curves(sums, list(sums.teams), edges)
    held = _while_seen(sums, [mark.held for mark in sums.marks])
    return PoolUsage(
        pool=name,
        accelerator=", ".join(dict.fromkeys(t.accelerator for t in terms if t.accelerator)) or None,
        unit=unit,
        held=_rounded(sums.held + sums.unrecorded),
        used=_rounded(sum(row.used for row in teams)) if known else None,
        idle=_rounded(sums.idle) if known else None,
        dollars=None if None in parts else _rounded(sum(filter(None, parts))),
        idle_dollars=rest if known else None,
        uncertain=_rounded(sums.uncertain) if known else None,
        uncertain_dollars=doubted if known else None,
        estimate=any(one.estimate for one in terms),
        coverage=round(sums.seen * HOUR / (edges[-1] - edges[0]), 9),
        unrecorded=_rounded(sums.unrecorded),
        left_out=_rounded(sums.left_out),
        curves=curves._replace(held=held) if known else Curves([], [], held),
    )


def _curves(sums: PoolTally, teams: Sequence[str], edges: Sequence[float]) -> Curves:
    own = [[mark.teams[team] for team in teams if team in mark.teams] for mark in sums.marks]
    guaranteed = _while_seen(sums, [sum(one[0] for one in mark) for mark in own])
    used = pairwise(sum(one[1] for one in mark) for mark in own)
    steps = zip(used, pairwise(edges), guaranteed, strict=True)
    return Curves(
        guaranteed,
        [
            (after - before) * HOUR / (end - start) if after > before or quota is not None else None
            for (before, after), (start, end), quota in steps
        ],
    )


def _while_seen(sums: PoolTally, totals: Sequence[float]) -> Curve:
    """From running totals, the average of each step over the part of it that was seen."""
    steps = zip(pairwise(totals), pairwise(mark.seen for mark in sums.marks), strict=True)
    return [(b - a) / (end - start) if end > start else None for (a, b), (start, end) in steps]


def percent(share: float) -> str:
    """Rounded so that only all of it is 100%, and only none of it is 0%."""
    if 0 < share < 0.001:
        return "under 0.1%"
    return f"{int(share * 1000 + 1e-6) / 10:g}%"


def _notes(report: UsageReport, shared: Sequence[str]) -> Iterator[str]:
    """`shared` are the pools on which other queues may have run jobs."""

    def about(pools: Iterable[str], sentence: str) -> list[str]:
        each = list(dict.fromkeys(pools))
        more = f" and {len(each) - _NAMED} more" if each[_NAMED:] else ""
        return [sentence.format(", ".join(each[:_NAMED]) + more)] if each else []

    pools, uncertain = report.pools, ceil(sum(one.uncertain for one in report.teams) * 10) / 10
    if report.sandbox:
        yield "These records are from the sandbox. Nothing in them was really held or paid for."
    if report.coverage < 1:
        yield (
            f"The records cover {percent(report.coverage)} of the period. The rest is left out, "
            "and is not counted as idle."
        )
    yield from about(
        (one.pool for one in pools if one.unrecorded),
        "Jobs ran on {} in time that was not recorded. They count in full, by Kueue's own times, "
        "as held and used.",
    )
    yield from about(
        (one.pool for one in pools if one.used is None),
        "The use of {} is not known, because no Kueue queue could be read there. Only what was "
        "held is shown.",
    )
    yield from about(
        (f"{one.pool} ({one.left_out:,.1f} {one.unit})" for one in pools if one.left_out),
        "What was held while no queue could be read is left out: {}.",
    )
    yield from about(
        sorted(one.pool for one in report.teams if one.uncertain),
        "Jobs on {} were deleted between two records. Each counts until it was last seen, and "
        f"together they may have used up to {uncertain:,} hours more. "
        "Those are the uncertain part of what is idle.",
    )
    yield from about(
        (one.pool for one in pools if (one.used or 0) + (one.idle or 0) > one.held + 0.05),
        "At times Kueue had admitted more on {} than was held, as it does while nodes start. "
        "Those hours count as used, and the teams share what the pool did cost.",
    )
    yield from about(
        shared, "Other queues ran jobs that may have been on {}, so less may have been idle there."
    )
    yield from about(
        (one.pool for one in pools if one.dollars is None),
        "No price was known for {}, so the dollars are not known. A pool's price key sets one for "
        "later records.",
    )
    yield from about((one.pool for one in pools if one.estimate), "The price of {} is an estimate.")
