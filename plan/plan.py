"""What a change means: capacity before and after, quota changes, and losses."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Self

from accelfleet.config.cost_outputs import Dollars
from accelfleet.config.file.errors import Fault, FleetError
from accelfleet.config.fleet import FleetSpec
from accelfleet.config.outputs import Bounds, Report
from accelfleet.kinds import names
from accelfleet.kinds.holding import Holding
from accelfleet.plan import notes
from accelfleet.plan.guard.budget import PlanCost
from accelfleet.plan.guard.losses import (
    Loss,
    Readings,
    as_live,
    compare,
    left_behind,
    totals,
    unconsented,
)
from accelfleet.plan.guard.renames import Quotas, Suggestion, suggestions
from accelfleet.plan.steps import OPERATIONS


class Change(Report):
    op: str
    type: str
    name: str
    urn: str
    keys: list[str]
    details: list[str] = []
    """How a live object differs from the fleet, in words."""


class Edited(Report):
    """One edit of the fleet file."""

    name: str
    """As a loss names it. Empty for a key at the top of the file."""
    key: str | None = None
    """None where the whole of it is added or removed."""
    before: str | None = None
    after: str | None = None
    """As the file would write them. None for a script, and for text that may hold a secret."""
    text: str


class Capacity(Report):
    """One pool or TPU request. `before` and `after` count accelerators at its largest size."""

    name: str
    before: int
    after: int
    hardware_before: str | None
    hardware_after: str | None
    nodes_before: Bounds | None
    nodes_after: Bounds | None
    mode_before: str | None
    mode_after: str | None

    @property
    def changed(self) -> bool:
        before = (self.before, self.hardware_before, self.nodes_before, self.mode_before)
        return before != (self.after, self.hardware_after, self.nodes_after, self.mode_after)


class QuotaChange(Report):
    team: str
    pool: str
    before: int
    after: int


class Retained(Report):
    """Something that leaves the stack and stays in the cloud, where it goes on billing."""

    name: str
    what: str


class Removal(Report):
    """A node that a shrink gives up."""

    pool: str
    id: str
    why: Literal["named", "unhealthy", "idle", "unknown", "busy"]
    """`unknown` means that what runs on it is not known."""
    jobs: list[str] | None = None
    slice: str | None = None


class Choice(Report):
    """One choice of a pool or TPU request."""

    name: str
    choice: int
    keys: str
    """What tells it from the others."""
    hourly: Dollars | None
    """Null if it has no price."""
    estimate: bool = False
    chosen: bool
    """Whether it is the one in use, or the one that is tried first."""
    changes: list[str] = []
    """What else would differ from the pool as written."""


class Basis(Report):
    """What a plan was made from. It holds digests and sizes, and so no secret."""

    files: dict[str, str]
    """The fleet file, its scripts and the Pulumi program, by name."""
    state: str
    sizes: dict[str, int]
    """The live size of each pool that no autoscaler moves."""
    replace: list[str] = []
    expired: list[str] = []


class Plan(Report):
    stack: str
    summary: dict[str, int]
    edits: list[Edited] = []
    capacity: list[Capacity]
    choices: list[Choice] = []
    quotas: list[QuotaChange]
    losses: list[Loss]
    suggestions: list[Suggestion] = []
    cost: PlanCost | None = None
    removals: list[Removal] = []
    stopped_jobs: dict[str, list[str]] = {}
    """By pool, the jobs on nodes that go or are made again. A shrink's are in `removals`."""
    retained: list[Retained] = []
    changes: list[Change]
    live: bool = True
    """False for a comparison of two files, which has not seen the cloud or the stack."""
    notes: list[str] = []
    basis: Basis | None = None

    @property
    def added(self) -> list[str]:
        """The pools and requests that are new."""
        return [one.name for one in self.capacity if one.nodes_after and not one.nodes_before]

    def unconsented(self, consent: Iterable[str]) -> list[str]:
        """The names that `--allow-loss` still needs."""
        return unconsented(self.losses, consent)

    def save(self, path: str | Path) -> None:
        """Write the plan to a file.

        Edits and details are left out, since they may quote a setting's value.
        """
        quoting: dict[str, Any] = {"edits": True, "changes": {"__all__": {"details"}}}
        text = self.model_dump_json(indent=2, exclude=quoting)
        Path(path).write_text(text + "\n", encoding="utf-8")

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read a saved plan. Raises OSError, or ValueError if the file is no plan."""
        return cls.model_validate_json(Path(path).read_text(encoding="utf-8-sig"))


def make_plan(
    stack: str,
    before: Sequence[Holding],
    after: Sequence[Holding],
    *,
    live: Readings | None = None,
    quotas: tuple[Quotas, Quotas] = ({}, {}),
    changes: Sequence[Change] = (),
    unchanged: int = 0,
    edits: Sequence[Edited] = (),
) -> Plan:
    if taken := list(names.reused(before, after)):
        raise FleetError(Fault("", None, problem.path, problem.message) for problem in taken)
    after = _with_edits(after, edits)
    moved, before = names.moves(before, after), names.aligned(before, after)
    quotas = _under_new_names(quotas[0], moved), quotas[1]
    held = as_live(before, after, live or {})
    # `renamed_from` cannot keep what is given another name in the cloud.
    rehomed = {edit.name for edit in edits if edit.key == "cloud_name"}
    counts = Counter(change.op for change in changes) + Counter(same=unchanged)
    kept = {
        (holding.name, holding.sort.noun): None
        for holding in left_behind(held, after)
        if holding.sort.role != "part"
    }
    return Plan(
        stack=stack,
        summary={op: counts[op] for op in OPERATIONS},
        edits=list(edits),
        capacity=list(_capacity(held, after)),
        quotas=list(_quota_changes(*quotas)),
        losses=compare(before, after, live),
        suggestions=[s for s in suggestions(held, after, quotas) if s.name not in rehomed],
        retained=[Retained(name=name, what=noun) for name, noun in sorted(kept)],
        changes=list(changes),
        live=live is not None,
        notes=notes.of(held, after, [(edit.name, edit.key or "") for edit in edits]),
    )


def _with_edits(holdings: Sequence[Holding], edits: Sequence[Edited]) -> list[Holding]:
    keys: dict[str, list[str]] = defaultdict(list)
    for edit in edits:
        if edit.key:
            keys[edit.name].append(edit.key if edit.name else f"fleet.{edit.key}")
    return [replace(one, edited=keys[one.name] + keys[""]) for one in holdings]


def _under_new_names(quotas: Quotas, moved: names.Names) -> Quotas:
    return {
        (moved.get(f"teams/{team}", team).removeprefix("teams/"), names.translated(pool, moved)): n
        for (team, pool), n in quotas.items()
    }


def quotas_of(fleet: FleetSpec | None) -> Quotas:
    teams = fleet.teams if fleet else {}
    return {(team, pool): n for team, spec in teams.items() for pool, n in spec.quota.items()}


def _capacity(before: Sequence[Holding], after: Sequence[Holding]) -> Iterator[Capacity]:
    sides = {"before": _side(before), "after": _side(after)}
    for name in sorted({*sides["before"], *sides["after"]}):
        fields: dict[str, object] = {"name": name}
        for side, pools in sides.items():
            count, nodes, one = pools.get(name, (0, None, None))
            fields |= {
                side: count,
                f"nodes_{side}": nodes,
                f"hardware_{side}": one and one.hardware,
                f"mode_{side}": one and one.mode,
            }
        yield Capacity.model_validate(fields)


def _side(holdings: Sequence[Holding]) -> dict[str, tuple[int, Bounds | None, Holding | None]]:
    """Each pool's accelerators and nodes, and one of its parts."""
    sizes, counts = totals(holdings), Counter[str]()
    parts = {one.name: one for one in holdings if one.sort.role in ("pool", "request")}
    for holding in holdings:
        counts[holding.name] += holding.accelerators
    return {
        name: (counts[name], Bounds(min=least, max=most), parts[name])
        for name, (least, most) in sizes.items()
    }


def _quota_changes(before: Quotas, after: Quotas) -> Iterator[QuotaChange]:
    for team, pool in sorted({*before, *after}):
        old, new = before.get((team, pool), 0), after.get((team, pool), 0)
        if old != new:
            yield QuotaChange(team=team, pool=pool, before=old, after=new)
