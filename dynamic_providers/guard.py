"""What plain `pulumi` refuses, given the old ledger, the new one, the state and the cloud."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from accelfleet import kinds
from accelfleet.clouds.aws.client import ExternalRole
from accelfleet.clouds.clients import Clouds
from accelfleet.config import choices
from accelfleet.config.data import Json, without_secrets
from accelfleet.config.fleet import FleetSpec
from accelfleet.config.gcp.settings import GcpSettings
from accelfleet.config.outputs import FleetOutputs
from accelfleet.config.pending import is_known
from accelfleet.dynamic_providers import ledger_budget, permit, process
from accelfleet.dynamic_providers.ownership import this_stack
from accelfleet.kinds import names, read_all
from accelfleet.kinds.aws import effective
from accelfleet.kinds.common import FLEET_TYPE, LEDGER_TYPE, name_of
from accelfleet.kinds.holding import Holding, Resource
from accelfleet.plan import expiry, swaps
from accelfleet.plan.guard import applied, budget, keeping, ledger, migrate, renames
from accelfleet.plan.guard.losses import (
    Loss,
    Readings,
    as_live,
    compare,
    given_up,
    resizes,
    unconsented,
)
from accelfleet.plan.guard.reasons import Cause, Reason
from accelfleet.plan.guard.record import Record
from accelfleet.plan.steps import parents_of, resources_of, root_of

CONSENT = "ACCELFLEET_ALLOW_LOSS"
_BUILT: set[str] = set()
"""The fleets that this program has made so far."""


@dataclass(frozen=True)
class Stack:
    """One fleet's part of the state, under today's names."""

    resources: Sequence[Resource]
    held: Sequence[tuple[Resource, Holding]]

    @classmethod
    def of(cls, records: Sequence[Json], fleet: str, todays: names.Names) -> "Stack":
        """Pick one fleet out of the state.

        A program may have other fleets, and components of ours outside any.
        """
        every = resources_of(records)
        parents = parents_of(every)

        def home(urn: str) -> str | None:
            while urn and not urn.split("::")[2].endswith(FLEET_TYPE):
                urn = parents.get(urn, "")
            return name_of(urn) if urn else None

        own = [one for one in every if home(one.urn) == fleet or one.type == swaps.MARK]
        known = names.with_last(migrate.finished(own).names, todays)
        own = [replace(one, names=known) for one in (root_of(every), *own)]
        return cls(own, [(one, held) for one in own[1:] for held in kinds.recorded(one, parents)])

    @property
    def holdings(self) -> list[Holding]:
        return [holding for _, holding in self.held]


def facts(name: str, fleet: FleetSpec) -> Json:
    """In the program: what `refusals` needs beside the ledger. `name` is the fleet component's."""
    if permit.supervised():
        return {}
    stack, todays = this_stack(), names.todays_names(fleet.as_written)
    records = process.resources(stack) or []
    edited = []
    _BUILT.add(name)
    state = Stack.of(without_secrets(records), name, todays)
    if not any(one["type"] == LEDGER_TYPE and name_of(one["urn"]) == name for one in records):
        # What this release states is encrypted. An earlier one left it readable.
        edited = [
            [e.name, e.key]
            for e in applied.edits_since(state.resources, state.held, fleet)
            if e.key
        ]
    return {
        "stack": stack,
        "fleet": name,
        "names": todays,
        "built": sorted(_BUILT),
        "outline": migrate.outline_of_fleet(fleet).stored,
        "edited": edited,
        "at_odds": [
            [held.name, key]
            for resource, held in (state.held if is_known(fleet) else ())
            for key in kinds.of(held).at_odds(fleet, resource, held)
        ],
        "protected": sorted(keeping.protected_in_file(fleet)),
        "named": list(budget.paths_of(fleet)),
    }


def is_on(olds: Json, news: Json) -> bool:
    """Whether the guard applies.

    `guard: false` counts only once the ledger has it, so no one edit can lift it and lose.
    """
    return bool(olds.get("guard", True) or news.get("guard", True))


def consent() -> set[str]:
    return {name.strip() for name in os.environ.get(CONSENT, "").split(",")} - {""}


def refusals(olds: Json, news: Json, run: Json) -> Iterator[str]:
    """Why the update must not run.

    `olds` and `news` are the ledger's inputs, and `run` is the result of `facts`.
    """
    if (records := process.resources(run["stack"])) is None:
        yield (
            "The guard could not read the stack's state, so nothing was changed. Check that "
            f"`pulumi stack export --stack {run['stack']}` works here."
        )
        return
    stack = Stack.of(records, run["fleet"], run.get("names") or {})
    last = Stack.of(records, run["fleet"], {}).holdings
    if taken := list(names.reused(last, migrate.of_ledger(news).holdings)):
        yield from (f"{problem.message} Nothing was changed." for problem in taken)
        return
    protected = run.get("protected") or (), keeping.protected_in_state(stack.resources)
    if is_on(olds, news) or any(protected):
        before, after, live = sides(olds, news, stack, run.get("at_odds") or ())
        if stopped := keeping.protections(given_up(before, after, live), *protected):
            yield "\n".join([*stopped, "Nothing was changed."])
        elif is_on(olds, news):
            lost = [*_unrecorded(olds, news, run, stack), *compare(before, after, live)]
            held = as_live(before, after, live), after
            lost = expiry.judged(lost, held, *_ends(olds, news), choices.now())
            lost += _of_former_fleets(records, run)
            if refusal := _refusal(list({loss.name: loss for loss in lost}.values()), news):
                yield "\n".join([refusal, *_advice(olds, news, run, stack)])
    if news.get("budget"):
        clouds = _clouds((olds or news)["clouds"])
        yield from ledger_budget.refusals(olds, news, stack.resources, run["named"], clouds)


def sides(
    olds: Json, news: Json, stack: Stack, odd: Sequence[Sequence[str]] = ()
) -> tuple[list[Holding], list[Holding], Readings]:
    """What is held, what the file asks for, and what the cloud says of all that is at stake.

    `odd` has the pools and keys for which the state differs from the file.
    """
    # A provider sends a fixed size again whenever it has noticed another, which is not seen here.
    after = [
        replace(one, sends_size=one.fixed_size is not None)
        for one in migrate.of_ledger(news).holdings
    ]
    before = names.aligned(migrate.of_ledger(olds, stack.resources).holdings, after)
    before = ledger.as_the_state_has_it(before, after, stack.holdings)
    before = [
        replace(one, settings={**one.settings, **{k: "held" for n, k in odd if n == one.name}})
        for one in before
    ]
    # What is new to the ledger may run already, if it is adopted or is older than the ledger.
    known, deployed = {one.key for one in before}, {one.name for one in stack.holdings}
    found = [
        one if one.name in deployed else _not_yet_scaled(one)
        for one in after
        if one.key not in known
        and (one.sort.holds_size or one.name in deployed)
        and is_known(one.place)
    ]
    was, now = olds.get("clouds", {}), news.get("clouds", {})
    clouds = _clouds(was | now)
    before, after = effective.as_they_run(clouds, [*before, *found], after, lambda: stack.holdings)
    new, at_stake = {one.key: one for one in after}, {one.owner for one in compare(before, after)}
    at_stake |= expiry.sooner(*_ends(olds, news))
    asked = [one for one in before if one.name in at_stake or resizes(one, new.get(one.key))]
    live = read_all(clouds, asked)
    if any(now.get(cloud, identity) != identity for cloud, identity in was.items()):
        # To another identity, what still runs may look deleted.
        live = {key: seen for key, seen in live.items() if not (seen.spent and key in known)}
    return before, after, live


def _ends(olds: Json, news: Json) -> tuple[expiry.Ends, expiry.Ends]:
    old, new = migrate.of_ledger(olds), migrate.of_ledger(news)
    return expiry.ends(old.terms(new.names)), expiry.ends(new.terms(new.names))


def _clouds(identities: Mapping[str, Json]) -> Clouds:
    aws, gcp = identities.get("aws"), identities.get("gcp")
    return Clouds(
        ExternalRole.model_construct(**aws) if aws else None,
        GcpSettings.model_construct(**gcp) if gcp else None,
    )


def _not_yet_scaled(one: Holding) -> Holding:
    """Give a pool that is new to the ledger its largest size.

    Karpenter may empty a group that it is given, so the nodes that it has now are at stake.
    """
    return replace(one, nodes=(one.nodes[1],) * 2) if one.sort.holds_size and one.nodes else one


def _unrecorded(olds: Json, news: Json, run: Json, stack: Stack) -> Iterator[Loss]:
    """The losses that a comparison of two ledgers cannot show."""
    after = migrate.of_ledger(news).holdings
    if not olds:
        yield from ledger.doubts(run.get("edited") or (), after)
        yield from compare(*_outlines(run, stack))
        return
    # An engine may replace whatever changes its provider. A TPU request has none to change.
    was, now = (side.get("providers") or {} for side in (olds, news))
    known = {one.key for one in migrate.of_ledger(olds).holdings}
    for one in after:
        package = "gcp" if one.sort.token.startswith("gcp:") else "aws"
        matters = one.sort.role in ("cluster", "pool") or (one.sort.store and not one.retained)
        if one.key in known and matters and was.get(package) != now.get(package):
            name = one.loss_name if one.sort.store else one.cluster or one.name
            yield Loss.in_doubt(name, Reason(Cause.OTHER_PROVIDER, detail=package))


def _of_former_fleets(records: Sequence[Json], run: Json) -> Iterator[Loss]:
    """The losses of a fleet that this one takes the place of.

    A fleet with a new name is a new fleet, and the engine deletes the old one whole.
    """
    fleets = {name_of(one["urn"]) for one in records if one["type"] == FLEET_TYPE}
    for name in sorted(fleets - set(run["built"])) if run["fleet"] not in fleets else ():
        for loss in compare(Stack.of(records, name, {}).holdings, []):
            why = f"{loss.why}, if the fleet {run['fleet']} takes the place of {name}"
            yield loss.model_copy(update={"why": why})


def _outlines(run: Json, stack: Stack) -> tuple[list[Holding], list[Holding]]:
    """Both sides, in outline.

    With no old ledger, the stack's outputs stand in for it. What is retained is not at stake.
    """
    exported = FleetOutputs.model_validate(root_of(stack.resources).outputs)
    after = Record(run.get("outline") or {}).holdings
    before = names.aligned(migrate.outline_of_outputs(exported).holdings, after)
    wholes = [one for one in stack.holdings if one.sort.role in ("cluster", "request", "pool")]
    homes = {one.cluster or one.name for one in wholes}
    homes -= {one.name for one in wholes if one.retained}
    return [one for one in before if (one.cluster or one.name) in homes], after


def _advice(olds: Json, news: Json, run: Json, stack: Stack) -> Iterator[str]:
    before, after = (migrate.of_ledger(side).holdings for side in (olds, news))
    if not olds:
        before, after = _outlines(run, stack)
    return (one.text for one in renames.suggestions(names.aligned(before, after), after))


def _refusal(losses: list[Loss], news: Json) -> str | None:
    allowed = consent()
    for name in sorted(allowed - {n for loss in losses for n in (loss.name, *loss.consent)}):
        # A provider has no line to the engine, which relays standard error instead.
        print(
            f"warning: {CONSENT} names {name!r}, which is no loss here, so it has no effect.",
            file=sys.stderr,
        )
    if not (needed := unconsented(losses, allowed)):
        return None
    given = ",".join(sorted({*allowed, *needed}))
    listed = "".join(f"\n  {loss.name} ({loss.kind}): {loss.why}" for loss in losses)
    later = "" if news.get("guard", True) else "`guard: false` counts once it is applied alone. "
    return (
        f"This update gives up {', '.join(needed)}, which may be hard to get back.{listed}\n"
        f"Nothing was changed. {later}If you mean it, set {CONSENT}={given}"
    )
