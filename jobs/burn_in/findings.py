"""What the readings show of each node, against the published marks and the pool's median."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import median_high

from accelfleet.jobs.burn_in.logs import Measure, ProbeLine
from accelfleet.jobs.burn_in.marks import PassMark, share_of_median
from accelfleet.jobs.burn_in.subject import Subject

PAIR: Measure = "all_reduce_pair"
_SAME_SESSION = 3 * 3600
"""Seconds. A node's older readings are of another day's test."""


@dataclass(frozen=True)
class Bar:
    """What the nodes must reach in one test."""

    mark: PassMark | None
    median: float | None
    """None without two figures that were measured apart."""
    share: float
    witnesses: int
    """How many nodes or slices the median is of."""

    @property
    def least(self) -> float | None:
        known = [self.mark.value if self.mark else 0, (self.median or 0) * self.share]
        return max(known) or None


@dataclass
class NodeFinding:
    """One node's readings, and the tests that they settle."""

    figures: dict[Measure, ProbeLine] = field(default_factory=dict)
    """Of a speed the best, since a test can be slow by chance but not fast. Else the worst."""
    tries: dict[Measure, set[tuple[str, str | None]]] = field(
        default_factory=lambda: defaultdict(set)
    )
    """For each test, the jobs that ran it, each with the other node of a pair."""
    failed: list[Measure] = field(default_factory=list)
    suspect: list[Measure] = field(default_factory=list)
    """It was slow, but the fault may be another node's."""
    unmatched: list[Measure] = field(default_factory=list)
    """There is nothing to compare its figure with."""
    missing: list[Measure] = field(default_factory=list)

    @property
    def peers(self) -> set[str]:
        return {peer for _, peer in self.tries[PAIR] if peer}

    @property
    def passed(self) -> bool:
        return not (self.failed or self.suspect or self.unmatched or self.missing)


@dataclass(frozen=True)
class Findings:
    nodes: Mapping[str, NodeFinding]
    bars: Mapping[Measure, Bar]

    @property
    def setup_at_fault(self) -> bool:
        """Whether most of the nodes that were measured fell short."""
        measured = [one for one in self.nodes.values() if one.figures.keys() - {"start"}]
        # A pair that was slow once may have one good node.
        short = sum(
            bool(one.failed) or (PAIR in one.suspect and len(one.peers) > 1) for one in measured
        )
        return short > max(len(measured) / 2, 1)


def find(subject: Subject, readings: Iterable[ProbeLine]) -> Findings:
    nodes: dict[str, NodeFinding] = defaultdict(NodeFinding)
    for one in _counted(subject, list(readings)):
        own = nodes[one.node]
        own.tries[one.test].add((one.job, one.peer))
        if (kept := own.figures.get(one.test)) is None or _outranks(subject, one, kept):
            own.figures[one.test] = one
    bars = {test: _bar(subject, test, nodes) for test in subject.speeds}
    for own in nodes.values():
        _settle_counts(subject, own)
        for test, bar in bars.items():
            _settle_speed(test, bar, own, nodes)
    return Findings(dict(nodes), bars)


def _counted(subject: Subject, readings: Sequence[ProbeLine]) -> list[ProbeLine]:
    """The readings of the latest test, at the message sizes that this pool is judged at.

    A pair's figure is that of both its nodes. Its error counts only if both ends were there to
    report, since a pod that is evicted also fails its peer.
    """
    latest: dict[str, int] = defaultdict(int)
    for one in readings:
        latest[one.node] = max(latest[one.node], one.at)
    sizes = subject.sizes
    fresh = [
        one
        for one in readings
        if all(one.at >= latest[name] - _SAME_SESSION for name in (one.node, one.peer) if name)
        and one.bytes == sizes.get(one.test)
    ]
    ends: dict[tuple[str, frozenset[str]], list[ProbeLine]] = defaultdict(list)
    for one in fresh:
        if one.peer:
            ends[one.job, frozenset((one.node, one.peer))].append(one)
    found = [one for one in fresh if not one.peer]
    for (_, pair), both in ends.items():
        worst = min(both, key=_speed)
        if worst.error is None or {one.node for one in both} == pair:
            a, b = pair
            found += [worst.model_copy(update={"node": x, "peer": y}) for x, y in ((a, b), (b, a))]
    return found


def _speed(one: ProbeLine) -> float:
    return -1 if one.value is None else one.value


def _outranks(subject: Subject, new: ProbeLine, kept: ProbeLine) -> bool:
    if new.test == "devices":
        return new.value != subject.devices
    if new.test not in (PAIR, "all_reduce_slice") and None in (new.value, kept.value):
        return new.value is None  # A crash or a wrong sum of its own counts, even if only once.
    return _speed(new) > _speed(kept)  # Of mismatches, that is the worst.


def _bar(subject: Subject, test: Measure, nodes: Mapping[str, NodeFinding]) -> Bar:
    measured = [(one, own) for own in nodes.values() if (one := own.figures.get(test))]
    values = sorted(one.value for one, _ in measured if one.value)
    witnesses = len(values)
    if test == "all_reduce_slice":
        witnesses = -(-witnesses // subject.hosts)
    apart = witnesses > (2 if test == PAIR else 1)
    share, middle = share_of_median(test, bool(subject.devices)), None
    if apart:
        # Where most are slow, the median is itself slow, and those near the top set the bar.
        top = values[len(values) * 9 // 10]
        if (middle := median_high(values)) < share * top:
            middle = median_high([one for one in values if one >= share * top])
    return Bar(subject.marks.get(test), middle, share, witnesses)


def _settle_counts(subject: Subject, own: NodeFinding) -> None:
    wanted: dict[Measure, int] = {"devices": subject.devices, "mismatches": 0}
    for test, value in wanted.items():
        if test not in own.figures:
            own.missing.append(test)
        elif own.figures[test].value != value:
            own.failed.append(test)


def _settle_speed(
    test: Measure, bar: Bar, own: NodeFinding, nodes: Mapping[str, NodeFinding]
) -> None:
    one, least = own.figures.get(test), bar.least
    if one is None:
        own.missing.append(test)
    elif one.value and least is None:
        own.unmatched.append(test)
    elif one.value and least and one.value >= least:
        return
    elif test == PAIR:
        cleared = (_speed(nodes[peer].figures[PAIR]) >= (least or 1e-9) for peer in own.peers)
        (own.failed if any(cleared) else own.suspect).append(test)
    else:
        under_mark = bar.mark and _speed(one) < bar.mark.value
        (own.failed if not one.value or under_mark or bar.witnesses > 2 else own.suspect).append(
            test
        )
