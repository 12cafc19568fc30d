"""Holdings as a stack's record keeps them, for plain `pulumi` to compare against."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from accelfleet.config.data import digest
from accelfleet.kinds import KIND_OF, UNCLASSIFIED
from accelfleet.kinds.holding import (
    DATA,
    HARMLESS,
    RELEASED,
    REMOVED,
    Edit,
    Holding,
    Sort,
    Verdict,
)
from accelfleet.plan.guard.losses import Loss
from accelfleet.plan.guard.reasons import Cause, Reason

Entries = dict[str, str]
"""Each holding as JSON text, which the engine leaves as it is."""

_FIELDS = """name origin part cluster place nodes per_node hardware mode retained borrowed
    size_gib backed_up""".split()  # noqa: SIM905
_NEVER_A_LOSS = """guard budget labels priorities slots fit_nodes protect retain adopt timeouts
    renamed_from""".split()  # noqa: SIM905
_SHAPE = [
    Edit("kind region machine capacity topology", "", RELEASED),
    Edit("cloud_name", "", lambda old, new: RELEASED if old and new else HARMLESS),
]
CLUSTER_OUTLINE = Sort("outline.cluster", "cluster", "cluster", "", _SHAPE)
POOL_OUTLINE = Sort("outline.pool", "pool", "pool", "", _SHAPE)
REQUEST_OUTLINE = Sort("outline.request", "TPU request", "request", "", _SHAPE)
TEAM_OUTLINE = Sort("outline.team", "team's namespace", "team", "", [], DATA)
_SORTS = {
    sort.id: sort
    for sort in (*KIND_OF, CLUSTER_OUTLINE, POOL_OUTLINE, REQUEST_OUTLINE, TEAM_OUTLINE)
}


def written(holdings: Iterable[Holding]) -> Entries:
    """Entries for what a file declares."""
    return rewritten(replace(one, settings=dict(_guarded(one))) for one in holdings)


def rewritten(holdings: Iterable[Holding]) -> Entries:
    """Entries for what `parsed` gave."""
    return {
        " ".join(filter(None, holding.key)): json.dumps(
            {key: getattr(holding, key) for key in (*_FIELDS, "settings")}
            | {"sort": holding.sort.id},
            sort_keys=True,
        )
        for holding in holdings
    }


def _guarded(holding: Holding) -> Iterator[tuple[str, Any]]:
    """The settings that a ledger keeps of a holding.

    Text may be secret, so only a verdict that reads a value gets more than its digest.
    """
    for path, value in at_stake(holding).items():
        yield path, value if callable(_verdict(holding, path)) else digest(value)[:16]


def at_stake(holding: Holding) -> dict[str, Any]:
    """The settings whose change may be a loss."""
    return {k: v for k, v in holding.settings.items() if _verdict(holding, k) is not HARMLESS}


def _verdict(holding: Holding, path: str) -> Verdict | None:
    row = holding.sort.row_of(path)
    return holding.sort.rows[row].effect if row else None


def parsed(entries: Entries) -> list[Holding]:
    holdings = []
    for fields in map(json.loads, entries.values()):
        sort = _SORTS.get(fields["sort"], UNCLASSIFIED)
        nodes = fields["nodes"] and tuple(fields["nodes"])
        known = {key: fields[key] for key in (*_FIELDS, "settings") if key in fields}
        holdings.append(replace(Holding(sort=sort, **known), nodes=nodes))
    return holdings


def as_the_state_has_it(
    before: Sequence[Holding], after: Sequence[Holding], state: Sequence[Holding]
) -> list[Holding]:
    """The old ledger, corrected. It is saved first, so an update may reach it and nothing else.

    Only the state says what is retained, backed up or handed back, and what is still to be deleted.
    """
    recorded = {(one.key[0], one.sort, one.cluster): one for one in state}
    wanted = {one.key: one for one in after}

    def corrected(one: Holding) -> Holding:
        if not (real := recorded.get((one.key[0], one.sort, one.cluster))):
            return one
        # To remove what was never sent is no change.
        asked = wanted.get(one.key, one).settings
        idle = {path: asked[path] for path in asked if _removes_nothing(path, real)}
        return replace(
            one,
            settings={**one.settings, **idle},
            retained=real.retained,
            borrowed=one.borrowed and not one.is_unmanaged,
            backed_up=real.backed_up,
            size_gib=real.size_gib,
        )

    def thing(one: Holding) -> tuple[str, str, str | None]:
        return one.key[0], one.sort.role, one.sort.store

    listed = set(map(thing, [*before, *after]))
    owed = [one for one in state if one.sort.role not in ("part", "team")]
    return [*map(corrected, before), *(one for one in owed if thing(one) not in listed)]


def _removes_nothing(path: str, real: Holding) -> bool:
    stem = path.removesuffix(REMOVED)
    return stem != path and not any(f"{sent}.".startswith(f"{stem}.") for sent in real.settings)


def doubts(edited: Iterable[Sequence[str]], after: Iterable[Holding]) -> Iterator[Loss]:
    """The losses that a stack with no ledger may have.

    With no old ledger, only the edited keys are known. Most are then not known to be harmless.

    `edited` has each one's name and key. Keys of a cluster, or of a cloud, reach many holdings.
    """
    sorts = {one.name: one.sort for one in after if one.sort.role in ("pool", "request", "team")}
    for name, key in edited:
        head = key.partition(".")[0]
        if sort := sorts.get(name):
            harmless = (row := sort.row_of(key)) and sort.rows[row].effect is HARMLESS
        else:
            harmless = head in _NEVER_A_LOSS
        if not harmless:
            lost = f"{name}:{head}" if name not in sorts and head.endswith("filesystem") else name
            yield Loss.in_doubt(lost or "stack", Reason(Cause.NO_LEDGER, keys=(key,)))
