"""Add up one pool's spans and its jobs' stints over a period, moment by moment."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from accelfleet.jobs.history.readings import Doing, PoolTerms, Stint
from accelfleet.jobs.history.store import HeldSpan

HOUR = 3600


@dataclass(slots=True)
class TeamTally:
    """Amounts are in hours."""

    guaranteed: float = 0
    used: float = 0
    borrowed: float = 0
    waited: float = 0
    uncertain: float = 0
    dollars: float = 0
    unpriced: bool = False


@dataclass(slots=True)
class RunningTotals:
    """The sums so far, at one of the moments that a chart is drawn from."""

    seen: float
    held: float
    teams: dict[str, tuple[float, float]]
    """Guaranteed and used."""


@dataclass(slots=True)
class PoolTally:
    """Amounts are in hours."""

    use_known: bool
    seen: float = 0
    held: float = 0
    """In the time that was seen."""
    idle: float = 0
    idle_dollars: float = 0
    """Where the use is not known, all that the pool cost."""
    uncertain: float = 0
    """The part of `idle` that deleted jobs may have used."""
    uncertain_dollars: float = 0
    unpriced: bool = False
    unrecorded: float = 0
    """What jobs used in time that was not seen."""
    left_out: float = 0
    """What was held, beyond any known job, while the use could not be read."""
    teams: defaultdict[str, TeamTally] = field(default_factory=lambda: defaultdict(TeamTally))
    marks: list[RunningTotals] = field(default_factory=list)

    def add(
        self,
        hours: float,
        span: HeldSpan | None,
        terms: PoolTerms,
        using: dict[str, float],
        vanished: float,
    ) -> None:
        """Count a stretch in which nothing changes. `span` is None if it was not recorded."""
        used, rate = sum(using.values()), terms.rate
        paid = rate or 0
        if span and (terms.use == "queued" or not self.use_known):
            idle = max(span.held - used, 0)
            self.seen += hours
            self.held += span.held * hours
            self.idle += idle * hours
            self.idle_dollars += idle * hours * paid
            self.uncertain += min(idle, vanished) * hours
            self.uncertain_dollars += min(idle, vanished) * hours * paid
            self.unpriced |= rate is None and span.held > 0
            for team, quota in terms.quotas.items():
                self.teams[team].guaranteed += quota * hours
            if used > span.held:  # Kueue admits a job before an autoscaler brings its nodes.
                paid *= span.held / used
        else:
            self.unrecorded += used * hours
            self.left_out += max(span.held - used, 0) * hours if span else 0
        for team, amount in using.items():
            own = self.teams[team]
            own.used += amount * hours
            own.borrowed += max(amount - terms.quotas.get(team, 0), 0) * hours
            own.dollars += amount * hours * paid
            own.unpriced |= rate is None


def tally(spans: Sequence[HeldSpan], stints: Sequence[Stint], edges: Sequence[float]) -> PoolTally:
    """`edges` run from the period's start to its end, and each gets a mark."""
    since, until = edges[0], edges[-1]
    within = (one for one in spans if one.end >= since and one.start < until)
    found = PoolTally(any(one.terms.use == "queued" for one in within) or bool(stints))
    changes: defaultdict[float, list[tuple[str, float]]] = defaultdict(list)
    doubts, vanished = defaultdict[float, float](float), 0.0
    for doing, _, team, start, end, amount in stints:
        if doing is Doing.RUNNING:
            changes[start].append((team, amount))
            changes[end].append((team, -amount))
        elif doing is Doing.WAITING:
            found.teams[team].waited += (end - start) / HOUR
        else:
            found.teams[team].uncertain += amount * (end - start) / HOUR
            doubts[start] += amount
            doubts[end] -= amount
    marked, using = set(edges), dict[str, float]()
    turns = (moment for one in spans for moment in one[:2] if since < moment < until)
    moments = sorted({*changes, *doubts, *marked, *turns})
    states = _states(spans, moments)
    for now, then, (span, terms) in zip(moments, [*moments[1:], until], states, strict=True):
        if now in marked:
            sums = {team: (one.guaranteed, one.used) for team, one in found.teams.items()}
            found.marks.append(RunningTotals(found.seen, found.held, sums))
        for team, change in changes.get(now, ()):
            using[team] = using.get(team, 0) + change
            if abs(using[team]) < 1e-9:
                del using[team]
        if now in doubts:
            vanished = round(vanished + doubts[now], 9)
        if then > now:
            found.add((then - now) / HOUR, span, terms, using, max(vanished, 0))
    return found


def _states(
    spans: Sequence[HeldSpan], moments: Sequence[float]
) -> Iterator[tuple[HeldSpan | None, PoolTerms]]:
    """The span that each moment starts in, and the terms last recorded, or else the first."""
    index, last = 0, None
    terms = spans[0].terms if spans else PoolTerms()
    for now in moments:
        while index < len(spans) and spans[index].start <= now:
            last, index = spans[index], index + 1
            terms = last.terms
        yield last if last and now < last.end else None, terms
