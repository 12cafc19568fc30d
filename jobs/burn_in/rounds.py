"""Which nodes are tested together in each round. The rounds do not grow with the pool."""

from collections.abc import Collection, Mapping, Sequence

from accelfleet.jobs.burn_in.findings import PAIR, Findings, NodeFinding
from accelfleet.jobs.burn_in.subject import Subject

Together = tuple[str, ...]
_FEW = 8
"""In a smaller pool, every pair of a round may have a slow node, and so all look alike."""


def next_round(
    subject: Subject, found: Findings, idle: Sequence[Together], tried: Collection[Together]
) -> list[Together]:
    """The nodes of each job. None, once another round would settle nothing.

    `idle` has each node by itself, or the nodes of each slice. `tried` has the earlier jobs.
    """
    of = {name: found.nodes.get(name) or NodeFinding() for unit in idle for name in unit}
    open_ = {name for name, own in of.items() if _unsettled(own)}
    if not subject.paired:
        return [unit for unit in idle if open_.intersection(unit)]
    met: dict[str, set[str]] = {name: set() for name in of}
    for job in tried:
        for name in met.keys() & set(job):
            met[name] |= set(job) - {name}
    able = [name for name, own in of.items() if not _broken(own)]
    if len(able) < _FEW and PAIR not in subject.marks:
        open_ |= {name for name in able if set(able) - met[name] - {name}}
    return _pairs([name for name in able if name in open_], able, of, met)


def _broken(own: NodeFinding) -> bool:
    """It has failed in a way that no other try would undo."""
    return bool({"devices", "mismatches"}.intersection(own.failed))


def _unsettled(own: NodeFinding) -> bool:
    """A node is tested a second time before it is failed for its speed."""
    if _broken(own):
        return False
    if own.failed:
        return all(len(own.tries[test]) < 2 for test in own.failed)
    return not own.figures or bool(own.suspect or own.missing)


def _pairs(
    open_: Sequence[str],
    able: Sequence[str],
    of: Mapping[str, NodeFinding],
    met: Mapping[str, set[str]],
) -> list[Together]:
    """Each open node gets a new partner: one that has passed if there is one, or an open one."""
    waiting = sorted(open_, key=lambda name: len(met[name]))
    good = {name for name in able if of[name].figures and of[name].passed}
    usable = [name for name in able if name in good or name in open_ or not of[name].failed]
    free = sorted(usable, key=lambda name: (name not in good, len(met[name])))
    jobs: list[Together] = []
    for name in waiting:
        if name in free:
            free.remove(name)
            partner = next((one for one in free if one not in met[name]), None)
            if partner is None and _unsettled(of[name]):
                partner = next(iter(free), None)
            if partner:
                free.remove(partner)
                jobs.append((name, partner))
            elif len(able) == 1 and _unsettled_alone(of[name]):
                jobs.append((name,))
    return jobs


def _unsettled_alone(own: NodeFinding) -> bool:
    return _unsettled(own) and (not own.figures or own.missing != [PAIR] or bool(own.failed))
