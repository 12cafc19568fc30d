"""The lifecycle of every dynamic resource: record first, wait second.

`create` and `update` return once the cloud accepts, and from then on they never raise, so that
whatever exists is in state. `await_ready` gives the verdict afterwards, on every deployment.
"""

import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import ClassVar

from pulumi import contains_unknowns, dynamic

from accelfleet.clouds.errors import Busy, CloudError
from accelfleet.clouds.waiting import Report, patiently
from accelfleet.config.data import Json
from accelfleet.dynamic_providers import collisions, failures
from accelfleet.dynamic_providers.adapter import SETTINGS, Adapter, Due, Observed
from accelfleet.dynamic_providers.ownership import new_owner, words
from accelfleet.dynamic_providers.process import end_with_engine
from accelfleet.kinds.documents import same

SPENT = "spent"
"""The sole key of a replacement that loses nothing."""
_CATCH_UP = 10
"""Seconds for which reads may lag behind a call that was accepted."""
_DELETIONS = 3
"""Deletions that may be accepted and come to nothing before that counts as a failure."""


@dataclass(frozen=True)
class Lifecycle:
    """How a resource enters and leaves a stack. Timeouts are in seconds."""

    adopt: bool = False
    """Take over an existing object of this name that this stack did not make."""
    retain: bool = False
    """Leave the object in the cloud when it leaves the stack."""
    create_timeout: int | None = None
    update_timeout: int | None = None
    delete_timeout: int | None = None


class Provider(dynamic.ResourceProvider):
    """Stateless, so that its pickle holds an import path and nothing else."""

    serialize_as_secret_always = False
    adapter: ClassVar[type[Adapter]]

    def configure(self, req: dynamic.ConfigureRequest) -> None:
        sys.tracebacklimit = 0  # The host prints whatever a provider raises, in full.
        end_with_engine()

    def check(self, _olds: Json, news: Json) -> dynamic.CheckResult:
        asked = news["owner"]
        # The marks on an object outlast a renamed or moved stack, and a renamed resource.
        news = {**news, "owner": _olds["owner"] if _olds else new_owner(asked)}
        adapter = self.adapter(news, _olds)
        with named(adapter):
            reasons = [] if contains_unknowns(adapter.request) else adapter.malformed()
            if _olds and not reasons:
                collisions.note_recorded(asked, adapter.owner)
                reasons = collisions.blocked_by_retention(adapter) or adapter.forbidden()
            elif not reasons:
                news["owner"], reasons = collisions.check_create(adapter, asked, _printer(adapter))
        for reason in reasons:
            if isinstance(reason, failures.PlacedReason):
                failures.tell(reason.told)
        # A failure that names a property would print its value, secrets included.
        return dynamic.CheckResult(news, [dynamic.CheckFailure("", text) for text in reasons])

    def diff(self, _id: str, _olds: Json, _news: Json) -> dynamic.DiffResult:
        adapter = self.adapter(_news, _olds)
        replaces = adapter.replaces()
        recorded = self.recorded(_olds, _news)
        with named(recorded):
            live = recorded.observe(_id)
            if live is None or why_spent(recorded, live):
                replaces = [SPENT]
            changes = (
                live is None
                or bool(replaces)
                or "error" in adapter.record
                or contains_unknowns(adapter.request)
                or not same(adapter.olds, adapter.props)
                or bool(adapter.drift(live))
            )
        return dynamic.DiffResult(changes, replaces, delete_before_replace=True)

    def recorded(self, olds: Json, news: Json | None) -> Adapter:
        """The object in state, reached as the new identity: the old profile may be no more."""
        if news is None or "access" in self.adapter(news, olds).replaces():
            return self.adapter(olds, olds)
        return self.adapter({**olds, "access": news["access"]}, olds)

    def create(self, props: Json) -> dynamic.CreateResult:
        adapter = self.adapter(props)
        with named(adapter):
            id_, record = patiently(
                lambda: _obtain(adapter), adapter.timeout("create"), _printer(adapter)
            )
        return dynamic.CreateResult(id_, {**adapter.props, "observed": record})

    def read(self, id_: str, props: Json) -> dynamic.ReadResult:
        adapter = self.adapter(props, props)
        with named(adapter):
            if (live := adapter.observe(id_)) is None:
                return dynamic.ReadResult("", {})
            inputs = {**adapter.as_seen(live), **{key: adapter.props[key] for key in SETTINGS}}
            record = {**adapter.record, **adapter.remember(live)}
        return dynamic.ReadResult(id_, {**inputs, "observed": record}, inputs)

    def update(self, _id: str, _olds: Json, _news: Json) -> dynamic.UpdateResult:
        adapter = self.adapter(_news, _olds)
        with named(adapter):
            record = {**_mend(adapter, _existing(adapter, _id)), "updated": True}
        return dynamic.UpdateResult({**adapter.props, "observed": record})

    def delete(self, _id: str, _props: Json) -> None:
        adapter = self.adapter(_props, _props)
        with named(adapter):
            if (live := adapter.observe(_id)) is None:
                return
            if not live.deleting and (other := collisions.other_owner(adapter, live)):
                _printer(adapter)(
                    f"left in place, since it now belongs to {words(other, adapter.owner)}"
                )
            else:
                _remove(adapter, live.id)

    def interrupted_create(self, props: Json) -> str | None:
        """The id of the object that a killed `create` made, if it got that far."""
        adapter = self.adapter(props)
        with named(adapter):
            live = adapter.find()
            return live.id if live and adapter.owns(live) and not adapter.misfit(live) else None

    def interrupted_update(self, id_: str, olds: Json, news: Json) -> Json:
        """The old record, now also answering for whatever a killed `update` added."""
        adapter = self.adapter({**olds, "access": news["access"]}, {**olds, **news})
        with named(adapter):
            live = adapter.observe(id_)
            return {**adapter.record, **(adapter.remember(live) if live else {})}


def await_ready(
    adapter: Adapter, id_: str, report: Report, parts: Collection[str] = ()
) -> tuple[Observed, list[str]]:
    """The object once it works as requested, and any warnings about it.

    With `parts`, it is enough that those work.
    """

    def look() -> Observed:
        live = _existing(adapter, id_)
        if error := adapter.record.get("error"):
            raise CloudError(f"{error} The next `up` tries again.")
        if live.deleting:
            raise CloudError(f"it is {live}. The next `up` makes a new one.")
        if parts:
            adapter.judge_parts(live, parts)
        else:
            adapter.judge(live)
        return live

    operation = "update" if adapter.record.get("updated") else "create"
    with named(adapter):
        try:
            try:
                live = patiently(look, adapter.timeout(operation), report)
            except Due as due:
                report(str(due))
                # Only its error is kept, so that the rest of an update is due only once.
                error = _mend(adapter, _existing(adapter, id_)).get("error")
                adapter.record = {"error": error}
                live = patiently(look, adapter.timeout(operation), report)
        except Busy as late:
            raise CloudError(
                f"{late}. It is in the stack's state: `up` waits again, `destroy` removes it, "
                f"and timeouts.{operation} allows more time."
            ) from None
        return live, [] if parts else adapter.confirm(live)


def why_spent(adapter: Adapter, live: Observed | None) -> str | None:
    if live is None:
        return "it no longer exists"
    return "it is being deleted" if live.deleting else adapter.spent(live)


@contextmanager
def named(adapter: Adapter) -> Iterator[None]:
    """Say which object a failure is about, and drop the exceptions that led to it."""
    try:
        yield
    except CloudError as error:
        raise CloudError(f"{adapter.noun} {adapter.name}: {error}") from None


def _obtain(adapter: Adapter) -> tuple[str, Json]:
    """Create the object, resume our own, or adopt a stranger's."""
    live = adapter.find()
    if live is None:
        return _submit(adapter)
    if live.deleting:
        raise Busy(f"waiting for an earlier one that is {live}")
    ours = adapter.owns(live)
    if not ours and not adapter.options.get("adopt"):
        raise CloudError(collisions.taken(live, adapter.owner_of(live), adapter.owner))
    adapter.record = adapter.remember(live)
    if adapter.spent(live):
        _remove(adapter, live.id)
        adapter.record = {}
        return _submit(adapter)
    if misfit := adapter.misfit(live):
        raise CloudError(collisions.unfit(live, misfit))
    if not ours:
        if refusals := adapter.refusals(live):
            raise CloudError(f"cannot adopt {live.id}. {' '.join(refusals)}")
        adapter.mark(live)
    return live.id, _mend(adapter, live)


def _submit(adapter: Adapter) -> tuple[str, Json]:
    try:
        id_ = adapter.create()
    except CloudError:
        # An error does not prove that nothing was made: the reply may be lost, or late.
        if (live := adapter.find()) is None or not adapter.owns(live):
            raise
        id_ = live.id
    with suppress(CloudError):
        _catch_up(adapter, id_, None)
    return id_, {}


def _mend(adapter: Adapter, live: Observed) -> Json:
    """Send what differs, and return the record. A failure is recorded, for the gate to show."""
    record = adapter.remember(live)
    sent: set[str] = set()

    def send_next() -> None:
        now = _existing(adapter, live.id)
        if refusals := adapter.refusals(now):
            raise CloudError(" ".join(refusals))
        edits = {name: edit for name, edit in adapter.edits(now).items() if name not in sent}
        if not edits:
            return
        if now.changing:
            raise Busy(f"waiting to update it, since it is {now}")
        name, edit = next(iter(edits.items()))
        with _unless_overtaken(adapter, now):
            edit()
        sent.add(name)
        if not _catch_up(adapter, now.id, now) and now.version is not None:
            raise CloudError(f"the update was accepted, yet it stays at version {now.version}.")
        if len(edits) > 1:
            raise Busy("waiting to send the rest of the update")

    try:
        if not adapter.options.get("adopt") and (other := collisions.other_owner(adapter, live)):
            raise CloudError(
                f"it now belongs to {words(other, adapter.owner)}. Remove it from this stack, "
                "which leaves it in place, or set `adopt: true` to take it back."
            )
        adapter.mark(live)
        patiently(send_next, adapter.timeout("update"), _printer(adapter))
    except CloudError as error:
        record["error"] = str(error).rstrip(".") + "."
    return record


def _remove(adapter: Adapter, id_: str) -> None:
    sent = 0

    def step() -> None:
        nonlocal sent
        if (live := adapter.observe(id_)) is None:
            return
        if live.deleting:
            adapter.check_deletion(live)
        elif sent == _DELETIONS:
            raise CloudError(f"its deletion was accepted, yet it is {live}")
        else:
            with _unless_overtaken(adapter, live):
                adapter.delete(live)
            sent += 1
            _catch_up(adapter, id_, live)
        raise Busy("deleting")

    patiently(step, adapter.timeout("delete"), _printer(adapter))


@contextmanager
def _unless_overtaken(adapter: Adapter, before: Observed) -> Iterator[None]:
    """A call that is refused while the object is on the move is worth repeating.

    Services give that refusal the same code as a request that will always be wrong.
    """
    try:
        yield
    except Busy:
        raise
    except CloudError as error:
        now = adapter.observe(before.id)
        if (
            now is None
            or now.changing
            or (now.status, now.version) != (before.status, before.version)
        ):
            raise Busy(f"waiting, since it is {now or 'gone'}: {error}") from None
        raise


def _catch_up(adapter: Adapter, id_: str, before: Observed | None) -> bool:
    """Wait briefly for reads to show a call's effect, lest old news pass for its result."""

    def look() -> None:
        now = adapter.observe(id_)
        if (now and now.description) == (before and before.description):
            raise Busy("no change")

    try:
        patiently(look, _CATCH_UP)
    except Busy:
        return False
    return True


def _existing(adapter: Adapter, id_: str) -> Observed:
    if (live := adapter.observe(id_)) is None:
        raise CloudError("it no longer exists. The next `up` makes a new one.")
    return live


def _printer(adapter: Adapter) -> Report:
    """A way to report progress.

    A provider has no line to the engine, which relays standard error instead.
    """
    return lambda text: print(f"{adapter.noun} {adapter.name}: {text}", file=sys.stderr, flush=True)
