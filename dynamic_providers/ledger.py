"""The guard and the budget under plain `pulumi`: a resource that remembers what the fleet held.

The whole fleet waits for it, and its `check` sees the old ledger, the new one and the cloud.
"""

import sys
from collections.abc import Callable, Mapping
from typing import Any

import pulumi
from pulumi import contains_unknowns, dynamic
from pulumi.output import UNKNOWN

from accelfleet import kinds
from accelfleet.clouds.errors import CloudError
from accelfleet.config.data import Json, at, digest
from accelfleet.config.fleet import FleetSpec
from accelfleet.config.pending import is_known
from accelfleet.dynamic_providers import guard, permit, process
from accelfleet.kinds import names
from accelfleet.kinds.holding import Holding
from accelfleet.plan.guard import ledger, migrate
from accelfleet.plan.guard.losses import compare
from accelfleet.plan.guard.record import KEY, SEALED, Record

_FIRST = "first_run"
"""What the check needs of the file for this run alone. It is never stored."""
_RESTS_ON = "rests on"
"""Starts an input that depends on the program's own resources which a holding uses."""


class LedgerProvider(dynamic.ResourceProvider):
    """Stateless, so that its pickle holds an import path and nothing else."""

    serialize_as_secret_always = False

    def check(self, _olds: Json, news: Json) -> dynamic.CheckResult:
        kept = {key: value for key, value in news.items() if key != _FIRST}
        if _olds and permit.swap_marks():
            held = _still_held(migrate.of_ledger(_olds), migrate.of_ledger(news))
            kept[KEY] = news[KEY] | {"holdings": held}
        if at(news, f"{_FIRST}.pending"):  # A saved plan must not hold the update to stand-ins.
            kept |= {KEY: UNKNOWN, "digest": UNKNOWN}
        refusals = () if permit.supervised() else guard.refusals(_olds or {}, news, news[_FIRST])
        return dynamic.CheckResult(kept, [dynamic.CheckFailure("", why) for why in refusals])

    def diff(self, _id: str, _olds: Json, _news: Json) -> dynamic.DiffResult:
        """An edit that can be no loss is no change. The engine saves new inputs even so."""
        if guard.is_on(_olds, _news):
            _refuse_early_deletion(_news)
        compared = (f"{KEY}.version", f"{KEY}.holdings", "clouds", "digest", "guard")
        changed = any(at(_olds, path) != at(_news, path) for path in compared)
        return dynamic.DiffResult(changed, [])

    def create(self, props: Json) -> dynamic.CreateResult:
        return dynamic.CreateResult("ledger", props)

    def update(self, _id: str, _olds: Json, _news: Json) -> dynamic.UpdateResult:
        return dynamic.UpdateResult(_news)


def _refuse_early_deletion(news: Json) -> None:
    """Refuse to delete a holding along with a resource that it uses.

    Before the engine deletes a resource in order to replace it, it deletes what uses that.

    No `check` comes first. It only asks each user's `diff`, with the input unknown.
    """
    gone = (key for key in news if key.startswith(_RESTS_ON) and contains_unknowns(news[key]))
    users, consent = {key.removeprefix(_RESTS_ON).strip() for key in gone}, guard.consent()
    users = {name for name in users - consent if name.partition("/")[0] not in consent}
    if users and not permit.supervised():
        sys.tracebacklimit = 0  # The host prints whatever a provider raises, in full.
        given = ",".join(sorted(consent | users))
        raise CloudError(
            f"This update replaces a resource that {', '.join(sorted(users))} cannot do without. "
            f"If you mean to give that up, set {guard.CONSENT}={given}"
        )


def _still_held(old: Record, new: Record) -> ledger.Entries:
    """The new holdings, and the old ones that a swap has yet to give up.

    The adding stage of a swap gives nothing up, so that must still need consent afterwards.
    """
    before = names.aligned(old.holdings, new.holdings)
    lost = {loss.owner for loss in compare(before, new.holdings)}
    pairs = zip(old.holdings, before, strict=True)
    return new.entries | ledger.rewritten(was for was, one in pairs if one.name in lost)


class Ledger(dynamic.Resource, module="accelfleet", name="Ledger"):
    """It is never replaced, and holds nothing in a cloud."""

    digest: pulumi.Output[str]
    guard: pulumi.Output[bool]
    gate: pulumi.Output[pulumi.Resource]
    """For `depends_on`."""

    def __init__(
        self,
        name: str,
        fleet: FleetSpec,
        record: Record,
        opts: pulumi.ResourceOptions,
        origins: Callable[[object], list[pulumi.Output[Any]]] = lambda _: [],
        providers: Mapping[str, str | None] | None = None,
    ) -> None:
        """`origins` gives the program's Outputs whose values are in some data.

        `providers` are the URNs of the program's own providers that the fleet uses, by package.
        """
        inputs = inputs_of(fleet, record, providers)
        run = guard.facts(name, fleet)
        run["pending"] = pulumi.runtime.is_dry_run() and not is_known(fleet)
        uses = _uses(kinds.declared(fleet), origins)
        sent = {**inputs, KEY: sealed(record.stored), **uses, _FIRST: run}
        super().__init__(LedgerProvider(), name, sent, opts)
        self.gate = pulumi.Output.all(self.urn, self.digest, self.guard).apply(
            lambda outputs: self._checked(outputs, inputs, run), run_with_unknowns=True
        )

    def _checked(self, outputs: list[Any], inputs: Json, run: Json) -> pulumi.Resource:
        """Stop an update that the ledger did not check.

        The engine gives a resource that `--target` leaves out its old outputs, unchecked.
        """
        urn, saved, on = outputs
        if pulumi.runtime.is_dry_run() or permit.supervised():
            return self
        current = saved == inputs["digest"]
        if not current and (on or inputs["guard"] or inputs["budget"]):
            raise pulumi.RunError(f"The guard cannot check this update. Add --target '{urn}'")
        # Where the file is as it was, the cloud may not be.
        unchecked = current and process.is_limited() and not _is_targeted(urn)
        if unchecked and (refusals := list(guard.refusals(inputs | {"guard": on}, inputs, run))):
            raise pulumi.RunError("\n".join(refusals))
        return self


def sealed(stored: Json) -> Json:
    """A record as the engine is given it, with the parts that must be secret."""
    return {k: pulumi.Output.secret(part) if k in SEALED else part for k, part in stored.items()}


def inputs_of(fleet: FleetSpec, record: Record, providers: Mapping[str, str | None] | None) -> Json:
    """What the ledger stores."""
    identities = {
        "aws": fleet.aws
        and fleet.aws.model_dump(include={"region", "profile", "role_arn", "external_id"}),
        "gcp": fleet.gcp and fleet.gcp.model_dump(include={"project", "impersonate"}),
    }
    return {
        KEY: record.stored,
        "clouds": identities,
        "digest": digest(record.entries),
        "guard": fleet.guard,
        "budget": fleet.budget and fleet.budget.model_dump(exclude_none=True),
        "providers": providers or None,
    }


def _is_targeted(urn: str) -> bool:
    words = process.command_line()
    excludes = any(word.startswith("--exclude") for word in words)
    return any(word.endswith(urn) for word in words) and not excludes


def _uses(held: list[Holding], origins: Callable[[object], list[pulumi.Output[Any]]]) -> Json:
    found: dict[str, list[pulumi.Output[Any]]] = {}
    for one in held:
        if sources := origins(ledger.at_stake(one)):
            found.setdefault(f"{_RESTS_ON} {one.loss_name}", []).extend(sources)
    return {key: pulumi.Output.all(*each).apply(len) for key, each in found.items()}
