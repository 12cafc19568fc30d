"""The period of a report, from `--month`, or from `--since` and `--until`."""

import re
from datetime import UTC, datetime, timedelta

from accelfleet.config.base import shown
from accelfleet.jobs.history.store import HistoryError

Moment = str | datetime | None


def period(
    month: str | None, since: Moment, until: Moment, now: datetime
) -> tuple[datetime, datetime]:
    """The start and the end, in UTC. By default it is this month, and it never runs past `now`.

    With only an end, it starts where the month of its last moment does.
    """
    if month is not None and (since is not None or until is not None):
        raise HistoryError("Give either --month, or --since and --until.")
    if month is not None:
        if not re.fullmatch(r"2\d{3}-(0[1-9]|1[0-2])", month, re.ASCII):
            raise HistoryError(f"--month {shown(month)} is not a month. Write it as in 2026-12.")
        start = datetime(int(month[:4]), int(month[5:]), 1, tzinfo=UTC)
        end = _first_of_month(start + timedelta(days=31))
    else:
        end = now if until is None else _moment("--until", until)
        last = end - timedelta(microseconds=1)
        start = _first_of_month(last) if since is None else _moment("--since", since)
    if start >= end:
        raise HistoryError(
            f"The period would start at {written(start)} and end at {written(end)}. "
            "Give a --since that is before its end."
        )
    return start, min(end, now) if start < now else end


def written(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M}{f':{moment:%S}' * bool(moment.second)} UTC"


def _first_of_month(moment: datetime) -> datetime:
    return datetime(moment.year, moment.month, 1, tzinfo=UTC)


def _moment(flag: str, given: str | datetime) -> datetime:
    try:
        found = datetime.fromisoformat(given) if isinstance(given, str) else given
    except ValueError:
        found = None
    if found is None or not 1970 <= found.year < 3000:
        raise HistoryError(
            f"{flag} {shown(str(given))} is not a time. Write it as in 2026-12-01 or "
            "2026-12-01T09:00, which are in UTC, or add an offset, as in 2026-12-01T09:00-08:00."
        )
    return found.astimezone(UTC) if found.tzinfo else found.replace(tzinfo=UTC)
