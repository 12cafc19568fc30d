"""What `fallbacks` and `expires` add to a survey, and what they explain in it."""

from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta

from accelfleet.clouds.reservation import when
from accelfleet.config.outputs import PoolOutputs
from accelfleet.kinds.live import GONE, UNREAD
from accelfleet.plan.guard.terms import Term, Terms
from accelfleet.plan.status.models import Attention, PoolStatus, RequestStatus, Survey

_NOTICE = timedelta(days=1)
_EXPLAINED = ("dead", "gone", "short", "idle", "oversized")
"""What is no trouble in something that has expired."""


def add_to(
    found: Survey,
    terms: Terms,
    chosen: Mapping[str, int],
    applied: Mapping[str, PoolOutputs],
    now: datetime,
) -> None:
    """`terms` and `applied` are as the last update left them. `chosen` counts in today's lists."""
    for name, term in terms.items():
        own = found.pools.get(name) or found.tpu_requests.get(name.removeprefix("tpu_requests/"))
        if own:
            own.choice, own.expires = chosen.get(name, term.choice), term.expires
        if term.expires and term.expires <= now:
            found.attention = [
                one for one in found.attention if one.name != name or one.kind not in _EXPLAINED
            ]
            found.attention += _overdue(name, own, term.expires)
            if isinstance(own, RequestStatus):
                own.spent = False  # Nothing asks for it again.
        elif own or term.choice is not None:
            emptied = applied[name].emptied if name in applied else not own
            found.attention += _ahead(name, term, bool(emptied), now)


def _overdue(
    name: str, own: PoolStatus | RequestStatus | None, end: datetime
) -> Iterator[Attention]:
    if isinstance(own, RequestStatus):
        holds = own.state not in (GONE, UNREAD, "DELETING")
    else:
        holds = bool(own and own.target_count)
    if holds:
        why = f"It expired at {when(end)}, and has not been released."
        yield Attention(name=name, kind="ended", why=why, fix="Run `expire` or `up`.")


def _ahead(name: str, term: Term, emptied: bool, now: datetime) -> Iterator[Attention]:
    if emptied and term.choice is not None:
        why = "None of its choices had stock, so it has no nodes."
        fix = "Run `up` to try them again, add a fallback, or run `find`."
        yield Attention(name=name, kind="short", why=why, fix=fix)
    elif term.expires and term.expires - now <= _NOTICE:
        why = f"It expires at {when(term.expires)}, and its nodes are then released."
        fix = "Save checkpoints before then, or put `expires` off and run `up`."
        yield Attention(name=name, kind="ending", why=why, fix=fix)
