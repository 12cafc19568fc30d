"""What a plan adds before it gives anything up.

A plan that does both is applied in stages. The first is limited to what is new and what that needs,
and deletes nothing but what it replaces. The rest follows once the added nodes run. The first stage
also leaves marks in the stack, so that a later `up` knows what is still awaited.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from accelfleet import kinds
from accelfleet.config.data import at
from accelfleet.kinds import names
from accelfleet.kinds.common import LEDGER_TYPE, name_of
from accelfleet.kinds.holding import Holding, Resource
from accelfleet.plan.guard.losses import totals
from accelfleet.plan.guard.reasons import Cause
from accelfleet.plan.guard.wording import in_nodes
from accelfleet.plan.plan import Capacity, Plan
from accelfleet.plan.stages import Goals
from accelfleet.plan.steps import Step, parents_of

MARK = "accelfleet:index:Swap"
AWAITS, GIVES_UP = "awaits ", "gives up "


@dataclass(frozen=True)
class Swap:
    needs: Mapping[str, int]
    """The nodes that each added pool or request must have running."""
    leaving: Sequence[str]
    """What is given up after that."""
    targets: Sequence[str]
    """The URNs of the adding stage. None are left once an earlier `up` has asked for it all."""
    marks: Sequence[str]
    late: Sequence[str]
    """What is added, but can be made only after something is replaced."""


def marked(resources: Iterable[Resource], verb: str) -> set[str]:
    """The names that the marks of an unfinished swap give after AWAITS or GIVES_UP."""
    return {
        names.translated(mark.removeprefix(verb), one.names)
        for one in resources
        if one.type == MARK and (mark := name_of(one.urn)).startswith(verb)
    }


def urns_of(marks: Iterable[str], sibling: str) -> list[str]:
    """The URNs of a swap's marks. `sibling` is any URN of the stack."""
    return ["::".join([*sibling.split("::")[:2], MARK, mark]) for mark in marks]


def swap_of(
    plan: Plan, steps: Sequence[Step], declared: Sequence[Holding], goals: Callable[[], Goals]
) -> Swap | None:
    """The swap in a plan. None unless the plan both adds and gives up capacity."""
    released = {one.name for one in plan.losses if one.kind == "released" and not one.is_deferred}
    asked, awaited = totals(declared), marked((step.resource for step in steps), AWAITS)
    awaited.update(_begun_in_hyperpod(plan, steps))
    kept = {entry.name: entry for entry in plan.capacity if entry.nodes_after}
    growing = {name for name in kept.keys() - released if _grows(kept[name], asked.get(name))}
    coming = growing | (awaited & kept.keys())
    if not (coming and (leaving := released - coming)):
        return None
    stage = _Stage(steps, goals(), {loss.owner for loss in plan.losses}, leaving)
    own = {name: stage.steps_of(name, name in growing) for name in coming}
    targets = stage.targets({urn for urns in own.values() for urn in urns})
    late = sorted(name for name in coming if stage.is_late(name, own[name], targets))
    least = {name: entry.nodes_after.min for name, entry in kept.items() if entry.nodes_after}
    least |= {name: size[0] for name, size in asked.items()}
    least |= {
        one.name: one.settings["min_nodes"] for one in declared if "min_nodes" in one.settings
    }
    needs = {name: least[name] for name in sorted(coming - set(late))}
    origins = {one.name: one.key[0] for one in declared if one.sort.role in ("pool", "request")}
    marks = [AWAITS + origins.get(name, name) for name in needs] + [
        GIVES_UP + n for n in stage.ending_requests(coming)
    ]
    acts = any(own[name] for name in needs)
    return Swap(needs, sorted(leaving), targets if acts else [], marks, late)


def _begun_in_hyperpod(plan: Plan, steps: Sequence[Step]) -> Iterator[str]:
    """What a swap that plain `pulumi` began still awaits. It leaves no mark but the cluster's."""
    sizes = {entry.name: entry.nodes_before.max for entry in plan.capacity if entry.nodes_before}
    for old in (step.old for step in steps if step.old):
        if noted := at(old.outputs, "observed.swap"):
            for whole in kinds.recorded(old, parents_of(step.resource for step in steps))[:1]:
                pool = partial(names.of_group, whole, old)
                if any(sizes.get(pool(group), -1) > size for group, size in noted["cuts"].items()):
                    yield from map(pool, noted["awaited"])


def _grows(entry: Capacity, asked: tuple[int, int] | None) -> bool:
    """A new pool whose reservation has not begun is sent a size of zero, whatever its own."""
    before, after = entry.nodes_before, entry.nodes_after
    assert after
    if before is None:
        return bool(after.max or (asked and asked[1]))
    return after.min > before.min or after.max > before.max


class _Stage:
    """Chooses the steps of the adding stage."""

    def __init__(
        self, steps: Sequence[Step], goals: Goals, lost: Collection[str], leaving: Collection[str]
    ) -> None:
        self.steps = {step.resource.urn: step for step in steps if step.new}
        self.ending = [step for step in steps if step.old and step.op in ("delete", "replace")]
        self.parents = parents_of(step.resource for step in steps)
        self.held = {u: kinds.recorded(s.resource, self.parents) for u, s in self.steps.items()}
        self.goals, self.lost, self.leaving = goals, lost, leaving

    def steps_of(self, name: str, grows: bool) -> set[str]:
        """The steps that make a pool or request. One that is only awaited is left as it is."""
        ops = ("create", "replace", "update") if grows else ("create", "replace")
        own = {u for u in self._holding({name}) if self.steps[u].op in ops}
        # What hangs on a replaced resource is replaced with it.
        homes = {self.parents[urn] for urn in own if self.steps[urn].op == "replace"}
        return own | {
            urn
            for urn, step in self.steps.items()
            if step.op == "replace" and homes.intersection(self._above(urn))
        }

    def targets(self, own: set[str]) -> list[str]:
        """The URNs of the adding stage.

        Every create goes too: it takes nothing away, and the program needs its outputs.
        """
        losing = {u for u in self._holding(self.leaving) if self.steps[u].op == "replace"}
        chosen = (own - losing) | {u for u, step in self.steps.items() if step.op == "create"}
        while blocked := {urn for urn in chosen if self._is_blocked(urn, chosen)}:
            chosen -= blocked
        risky = self._holding(self.lost)
        for urn in self._ancestry(own & chosen) - risky:
            # A chart's new values may drop the device plugin of the pool that is leaving.
            on_kubernetes = self.steps[urn].resource.type.startswith("kubernetes:")
            if self.steps[urn].op == "update" and not on_kubernetes:
                chosen.add(urn)
        return [u for u, s in self.steps.items() if u in chosen or s.resource.type == LEDGER_TYPE]

    def is_late(self, name: str, own: set[str], targets: Collection[str]) -> bool:
        return bool((own & self._holding({name})).difference(targets))

    def ending_requests(self, coming: Collection[str]) -> list[str]:
        """The requests that end, by their first names. Dead ones too, which are no loss."""
        held = (h for step in self.ending for h in kinds.recorded(step.resource, self.parents))
        return sorted({h.key[0] for h in held if h.sort.role == "request" and h.name not in coming})

    def _holding(self, names: Collection[str]) -> set[str]:
        return {urn for urn, held in self.held.items() if any(one.name in names for one in held)}

    def _above(self, urn: str) -> Iterator[str]:
        while urn := self.parents.get(urn, ""):
            yield urn

    def _needs(self, urn: str) -> tuple[set[str], set[str]]:
        """What a resource takes values from, and all that it comes after."""
        goal = self.goals.get(urn, {})
        values = {
            one for urns in (goal.get("propertyDependencies") or {}).values() for one in urns or ()
        }
        values.add(goal.get("provider", "").rpartition("::")[0])
        every = {*values, *(goal.get("dependencies") or ()), self.parents[urn]}
        return values & self.steps.keys(), every & self.steps.keys()

    def _is_blocked(self, urn: str, chosen: set[str]) -> bool:
        """What is made from a resource that is yet to be replaced would be replaced with it."""
        values, every = self._needs(urn)
        if self.steps[urn].op == "update":
            values = set()
        return any(
            self.steps[one].op == "create" or (one in values and self.steps[one].op == "replace")
            for one in every - chosen
        )

    def _ancestry(self, urns: set[str]) -> set[str]:
        found, fresh = set[str](), urns
        while fresh := {one for urn in fresh for one in self._needs(urn)[1]} - found:
            found |= fresh
        return found


def notes(plan: Plan, swap: Swap | None = None) -> list[str]:
    """What a reader should know of the order in which capacity comes and goes."""
    lines = [
        f"{loss.name} is replaced under the same name, so its old nodes are removed before the "
        "new ones start. For a safe swap, give the new one another name."
        for loss in plan.losses
        if loss.kind == "released" and loss.name in loss.consent
        if any(reason.cause is Cause.REPLACED for reason in loss.reasons)
    ]
    if not swap:
        return lines
    leaving = ", ".join(swap.leaving)
    if awaited := [f"{name} ({in_nodes(count)})" for name, count in swap.needs.items() if count]:
        lines.append(
            f"{', '.join(awaited)} will be in service before anything is taken from {leaving}."
        )
    lines += [
        f"{name} has a minimum of no nodes, so `up` cannot tell whether there is stock for it "
        f"before it takes from {leaving}. To be sure, add it in a separate `up` first."
        for name, count in swap.needs.items()
        if not count
    ]
    return lines + [
        f"{name} needs something that this plan replaces, so it is created only after nodes are "
        f"taken from {leaving}. For a safe swap, add it in a separate `up` first."
        for name in swap.late
    ]
