"""The report of a burn-in: each node's verdict, with its cause and its cure."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from accelfleet.config.outputs import Report
from accelfleet.jobs.burn_in.findings import PAIR, Bar, Findings, NodeFinding, find
from accelfleet.jobs.burn_in.logs import Measure, ProbeLine, read_logs
from accelfleet.jobs.burn_in.marks import GIB, MIB
from accelfleet.jobs.burn_in.subject import Subject

WORDS: dict[Measure, tuple[str, str]] = {
    "devices": ("device count", "devices"),
    "mismatches": ("repeated matrix product", "mismatches"),
    "matmul": ("matrix product", "TFLOPS"),
    "copy_on_device": ("memory copy", "GB/s"),
    "copy_from_host": ("copy from the host", "GB/s"),
    "all_reduce_node": ("all-reduce within the node", "GB/s"),
    "all_reduce_pair": ("all-reduce with another node", "GB/s"),
    "all_reduce_slice": ("all-reduce across the slice", "GB/s"),
}
"""Each test's name in a sentence, and its unit."""
AGAIN = "Run burn-in again."
_MORE_NODES = "Test it together with more nodes of this pool. It takes three to tell them apart."


class Figure(Report):
    test: Measure
    value: float | None
    """The best try of the node's worst device. Null if the test ended in `error`."""
    unit: str
    error: str | None = None
    least: float | None = None
    """What it had to reach: the mark, or a share of the median, whichever is higher."""
    mark: float | None = None
    """The published mark, if there is one."""
    median: float | None = None
    source: str | None = None
    """Where the mark was published, or else what the figure was compared with."""
    collective: str | None = None
    message_bytes: int | None = None


class NodeVerdict(Report):
    id: str | None
    """Null in the one row that stands for nodes that are in no log."""
    verdict: Literal["pass", "fail", "untested"]
    why: str
    fix: str | None = None
    figures: list[Figure] = []


class BurnIn(Report):
    pool: str
    nodes: list[NodeVerdict]
    rounds: int | None = None
    """Null where the figures come from logs."""
    setup_fault: str | None = None
    """What most nodes fell short in. No node is then blamed."""
    notes: list[str] = []

    @property
    def passed(self) -> bool:
        return bool(self.nodes) and all(one.verdict == "pass" for one in self.nodes)


@dataclass(frozen=True)
class Entrant:
    """A node that gets a verdict."""

    id: str
    name: str | None
    """In the probe's readings."""
    replaced_as: str
    """What `node replace` takes for it: its id, or its slice's name."""
    excuse: tuple[str, str] | None = None
    """Why it may have no figures, and the fix."""


def report(
    subject: Subject, found: Findings, entrants: Sequence[Entrant], arguments: str
) -> BurnIn:
    """`arguments` names the fleet and its stack on a command line."""
    setup = _setup_fault(subject, found) if found.setup_at_fault else None
    rows = []
    for one in entrants:
        own = found.nodes.get(one.name or "") or NodeFinding()
        figures = [_figure(own.figures[t], found.bars.get(t)) for t in WORDS if t in own.figures]
        verdict: Literal["pass", "fail", "untested"] = "untested"
        fix: str | None
        if setup and figures:
            why, fix = "Most nodes fell short, so the set-up is at fault.", _setup_fix(subject)
        elif own.failed:
            verdict, fix = "fail", replace_line(subject, one.replaced_as, arguments)
            why = " ".join(_shortfall(subject, test, own, found.bars) for test in own.failed)
        elif figures and own.passed:
            verdict, why, fix = "pass", "It passed every test.", None
        else:
            why, fix = _doubt(subject, one, own, found)
        rows.append(NodeVerdict(id=one.id, verdict=verdict, why=why, fix=fix, figures=figures))
    return BurnIn(pool=subject.name, nodes=rows, setup_fault=setup, notes=_notes(subject, found))


def judge_logs(
    subject: Subject,
    paths: Iterable[str | Path],
    nodes: Sequence[str] = (),
    arguments: str = "FLEET",
) -> BurnIn:
    """Judge the logs of the jobs from `Subject.printed`. Raises JobError if they have no figure.

    It reports on the named `nodes`, or else on the whole pool.
    """
    readings, notes = read_logs(paths, subject.key)
    found = find(subject, readings)
    ids = {name: _id_of(subject, name, own) for name, own in sorted(found.nodes.items())}
    names = {id_: name for name, id_ in ids.items()}
    wanted = [one if one in ids else names.get(one) or subject.node_name(one) for one in nodes]
    absent = ("No log has its figures.", "Give --read its log too, or test it again.")
    entrants = [
        Entrant(ids.get(name, name), name, ids.get(name, name), absent)
        for name in dict.fromkeys(wanted or ids)
    ]
    made = report(subject, found, entrants, arguments)
    rows, expected = made.nodes, max(subject.pool.nodes.min, *(one.nodes for one in readings))
    if not nodes and len(ids) < expected:
        why = f"The logs have {len(ids)} of {expected} nodes, so the rest are untested."
        fix = "Give --read the log of every node, or name the nodes to judge with --node."
        rows = [*rows, NodeVerdict(id=None, verdict="untested", why=why, fix=fix)]
    return made.model_copy(update={"nodes": rows, "notes": [*made.notes, *notes]})


def _id_of(subject: Subject, name: str, own: NodeFinding) -> str:
    """`node replace` takes a node's name in Kubernetes, but not its name in Slurm."""
    told = own.figures["devices"].instance if "devices" in own.figures else ""
    return told if subject.on_slurm and re.fullmatch("i-[0-9a-f]{8,17}", told) else name


def replace_line(subject: Subject, id_: str, arguments: str) -> str:
    if subject.pool.managed is False:
        return f"Replace {id_} with the tool that owns {subject.name}."
    # Its cloud calls it healthy, so the replacement needs consent.
    return f"accelfleet node replace {arguments} {id_} --allow-loss {id_}"


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _figure(one: ProbeLine, bar: Bar | None) -> Figure:
    mark = bar.mark if bar else None
    compared = "the pool's median" if bar and bar.median else None
    return Figure(
        test=one.test,
        value=one.value,
        unit=WORDS[one.test][1],
        error=one.error,
        least=bar.least if bar else None,
        mark=mark.value if mark else None,
        median=bar.median if bar else None,
        source=mark.source if mark else compared if bar else "the machine's specification",
        collective="all-reduce" if one.bytes else None,
        message_bytes=one.bytes,
    )


def _shortfall(
    subject: Subject, test: Measure, own: NodeFinding, bars: Mapping[Measure, Bar]
) -> str:
    one, (what, unit) = own.figures[test], WORDS[test]
    where = f" on device {one.device}" if one.device is not None and subject.devices > 1 else ""
    if one.value is None:
        return f"Its {what} failed: {(one.error or '').rstrip('.')}."
    if test == "devices":
        return f"It has {number(one.value)} of its {subject.devices} devices."
    if test == "mismatches":
        return f"The same matrix product gave different results{where}."
    bar, against = bars[test], ""
    if bar.mark and one.value < bar.mark.value:
        against = f", under the published mark of {number(bar.mark.value)}"
    elif bar.median:
        whose = "the pool's median" if bar.witnesses > 2 else "the other's figure"
        against = f", {one.value / bar.median:.0%} of {whose} of {number(bar.median)}"
    split = ", even with a node that passed" if test == PAIR and test in own.failed else ""
    return f"Its {what} ran at {number(one.value)} {unit}{where}{against}{split}."


def _doubt(subject: Subject, node: Entrant, own: NodeFinding, found: Findings) -> tuple[str, str]:
    """Why a node has neither passed nor failed, and the fix."""
    two = "slices" if subject.hosts > 1 else "nodes"
    if PAIR in own.suspect:
        said = _shortfall(subject, PAIR, own, found.bars)
        peers = ", ".join(sorted(own.peers))
        why = f"{said} It met only {peers}, so burn-in cannot tell which node is at fault."
        few = len(found.nodes) < 3
        return why, f"{_setup_fix(subject)} {_MORE_NODES}" if few else AGAIN
    if own.suspect:
        said = _shortfall(subject, own.suspect[0], own, found.bars)
        return (
            f"{said} With two {two} and no mark, burn-in cannot tell which is off.",
            _MORE_NODES,
        )
    if "start" in own.figures and own.missing:
        error = (own.figures["start"].error or "").rstrip(".")
        return f"The probe stopped: {error}.", _setup_fix(subject)
    if node.excuse and (not own.figures or set(own.missing) - {PAIR}):
        why, fix = node.excuse
        return (f"Only some of its tests have figures. {why}" if own.figures else why), fix
    if own.missing or not own.figures:
        lacking = ", ".join(WORDS[test][0] for test in own.missing) or "any test"
        alone = own.missing == [PAIR]
        return f"It has no figure for: {lacking}.", _MORE_NODES if alone else AGAIN
    if own.unmatched == [PAIR]:
        return (
            "With two nodes and no mark, their link has nothing to be compared with, and burn-in "
            "cannot tell which is slow, if either is.",
            _MORE_NODES,
        )
    lacking = ", ".join(WORDS[test][0] for test in own.unmatched)
    return f"There is no mark and no other figure to compare with for: {lacking}.", _MORE_NODES


def _setup_fault(subject: Subject, found: Findings) -> str:
    short = [own for own in found.nodes.values() if own.failed or own.suspect]
    tests = [(own.failed + own.suspect)[0] for own in short]
    test = max(WORDS, key=tests.count)
    example = _shortfall(subject, test, short[tests.index(test)], found.bars)
    return (
        f"{len(short)} of {len(found.nodes)} nodes fell short, so the fault is likely in the "
        f"set-up, and no node is named. Of one of them: {example}"
    )


def _setup_fix(subject: Subject) -> str:
    if subject.on_slurm:
        return "Check the Python that sbatch inherits, the driver and NCCL's plugin for EFA."
    return "Check the image (--image), the driver and the network's set-up."


def _notes(subject: Subject, found: Findings) -> list[str]:
    notes = []
    for test, bar in found.bars.items():
        if mark := bar.mark:
            size = f"{mark.bytes // GIB} GiB" if mark.bytes >= GIB else f"{mark.bytes // MIB} MiB"
            notes.append(
                f"The mark for the {WORDS[test][0]} is {number(mark.value)} GB/s of bus bandwidth "
                f"at {size}, from {mark.source}."
            )
    if rest := [WORDS[test][0] for test, bar in found.bars.items() if bar.median and not bar.mark]:
        notes.append(
            f"With no published mark, these were compared with the pool's median: {', '.join(rest)}"
            ". That finds a slow node, but not a pool that is slow throughout."
        )
    if subject.pool.slices and subject.pool.slices.max > 1:
        notes.append("The network between slices was not tested.")
    seen = (
        own.figures["devices"].using for own in found.nodes.values() if "devices" in own.figures
    )
    if using := sorted(set(filter(None, seen))):
        notes.append(f"The figures are from {', '.join(using)}.")
    return notes
