"""What a pool or TPU request demands of its cloud, and the one rule for quotas.

Only what a deployment would add can be refused. Capacity that the stack holds is at most warned
about, so that a lapsed reservation or a lowered quota never blocks an unrelated change.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from math import floor
from typing import Any

from accelfleet.catalog.gce_zones import Availability
from accelfleet.clouds.quota import Quota
from accelfleet.clouds.reservation import Condition
from accelfleet.clouds.threads import side_by_side
from accelfleet.config.base import Finding, Problem
from accelfleet.config.data import KeyPath
from accelfleet.kinds.holding import Holding
from accelfleet.kinds.live import Live

TWO_UPS = (
    "`up` starts new nodes before it removes old ones, so use two `up`s: give up the old nodes in "
    "one, and add the new ones in the next."
)
Leaving = Callable[[], Sequence[Holding]]
"""Gives what the stack holds and the file no longer wants. It is slow, since it reads the state."""


@dataclass(frozen=True)
class Draw:
    """What one node or slice takes of one quota."""

    quotas: tuple[Quota, ...]
    """The first that is above zero counts: a project without preemptible quota uses standard."""
    amount: Fraction | int
    unit: str

    def times(self, count: int) -> "Draw":
        return replace(self, amount=self.amount * count)


@dataclass(frozen=True, kw_only=True)
class Demand:
    """A pool, or one node spec of a TPU request. Sizes count its nodes, or a request's slices."""

    path: KeyPath
    size_key: str = "nodes"
    zones: Mapping[str, KeyPath]
    """Each with the key that names it."""
    least: int
    """The fewest that it has once this deployment is done."""
    most: int
    now: int
    """What it holds, or was allowed to hold as its minimum."""
    grows: bool
    """Whether it is new, or may now be larger than it could before."""
    draws: Sequence[Draw] = ()

    reservation: str | None = None
    """As the file names it."""
    machines: Collection[str] = ()
    """The names by which a reservation may know its hardware."""
    terms: str | None = None
    """On AWS, how it is bought."""
    each: Mapping[str, int] = field(default_factory=lambda: {"instances": 1})
    """What one of it comes to, in each unit that a reservation may count."""
    meets: Mapping[Condition, Any] = field(default_factory=dict)
    """What its nodes are like. A reservation's condition that is not here is not checked."""
    placed_by: str = "placement_group"
    """The key that names its placement."""
    until_then: str = ""
    """What becomes of it while its reservation has not begun."""

    goods: Sequence[tuple[str, str]] = ()
    """On Google Cloud, what each zone must sell: a sort of thing, and its name."""
    availability: Availability | None = None
    """Where the catalog says that those are sold."""

    @property
    def added(self) -> int:
        """What this deployment would launch."""
        return max(self.least - self.now, 0)

    def finding(self, key: str, message: str, *, blocks: bool) -> Finding:
        return Finding(Problem((*self.path, key), message), blocks)


def outgrows(least: int, most: int, live: Live) -> bool:
    """Whether these bounds let a running pool be larger than it could before.

    Its size alone does not tell, since a cloud empties a pool whose reservation ends.
    """
    return most > live.bounds[1] or least > max(live.bounds[0], live.size)


def within_quotas(
    demands: Sequence[Demand],
    limit_of: Callable[[Quota], float | None],
    leaving: Callable[[], Iterable[tuple[str, Draw]]],
) -> Iterator[Finding]:
    """Check each quota that something new draws on. No other is read.

    `leaving` gives the name of each pool that gives up nodes, with all that those take.
    """
    touched = {q for one in demands if one.grows for draw in one.draws for q in draw.quotas}
    draws = [(d, draw) for d in demands for draw in d.draws if touched.intersection(draw.quotas)]

    def binding(quotas: tuple[Quota, ...]) -> tuple[Quota, float] | None:
        for quota in quotas:
            if (limit := limit_of(quota)) != 0:
                return None if limit is None else (quota, limit)
        return quotas[0], 0

    limits = side_by_side(binding, (draw.quotas for _, draw in draws))
    sharing: dict[tuple[Quota, float], list[tuple[Demand, Draw]]] = defaultdict(list)
    for demand, draw in draws:
        if bound := limits[draw.quotas]:
            sharing[bound].append((demand, draw))
    for (quota, limit), users in sharing.items():
        growing, unit = [demand for demand, _ in users if demand.grows], users[0][1].unit
        least = floor(sum(demand.least * draw.amount for demand, draw in users))
        most = floor(sum(demand.most * draw.amount for demand, draw in users))
        now = floor(sum(demand.now * draw.amount for demand, draw in users))
        stated = f"{quota.title} is {limit:,.0f} {quota.reach}"
        if growing and most > limit:
            need = f"needs {least:,}" if least > limit else f"can scale to {most:,}"
            message = f"Over quota: {quota.subject} {need} {unit}, and {stated}. {quota.fix}"
            yield growing[-1].finding(growing[-1].size_key, message, blocks=least > max(limit, now))
        if least <= limit and (launching := [demand for demand in growing if demand.added]):
            old = [
                (name, draw.amount)
                for name, draw in leaving()
                if draw.amount and quota in draw.quotas and binding(draw.quotas) == (quota, limit)
            ]
            if (peak := floor(least + sum(amount for _, amount in old))) > limit:
                names = ", ".join(sorted({name for name, _ in old}))
                message = (
                    f"No room for both: with {names} still running, the fleet needs {peak:,} "
                    f"{unit}, and {stated}. {TWO_UPS} Or raise the quota, which keeps the swap "
                    "safe."
                )
                yield launching[-1].finding(launching[-1].size_key, message, blocks=False)
