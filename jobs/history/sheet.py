"""A report as rows: for people to read, and as CSV."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

from accelfleet.config.file.errors import printable
from accelfleet.jobs.history.models import PoolUsage, TeamUsage, UsageReport
from accelfleet.jobs.history.period import written
from accelfleet.jobs.history.report import percent

TOTAL = "All pools"
UNITS = (
    "Amounts are accelerator-hours, or node-hours on a pool marked *. Waited is hours, added up "
    "over jobs. A ? is not known."
)
_NOT_TEXT = re.compile(
    r"[^a-z].*|true|false|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[-/]?\d[-/\d]*",
    re.ASCII | re.DOTALL | re.IGNORECASE,
)
_COLUMNS = (
    *("row", "team", "pool", "unit", "guaranteed", "used", "borrowed", "waited", "uncertain"),
    *("held", "idle", "dollars", "idle_dollars", "estimate", "coverage", "unrecorded", "left_out"),
    *("since", "until", "uncertain_dollars"),
)


class Sheet(NamedTuple):
    header: Sequence[str]
    rows: list[list[str]]
    names: int
    """How many columns at the left are text."""


def heading(report: UsageReport) -> str:
    return (
        f"From {written(report.since)} to {written(report.until)}. "
        f"Coverage: {percent(report.coverage)}."
    )


def teams_of(report: UsageReport) -> Sheet:
    """A team with several pools also gets a row with the sum of its dollars."""
    rows = []
    for team, group in groupby(report.teams, lambda one: printable(one.team)):
        own = list(group)
        for one in own:
            amounts = map(hours, (one.guaranteed, one.used, one.borrowed, one.waited))
            rows.append([team, _pool(one), *amounts, dollars(one.dollars)])
        if own[1:]:
            rows.append([team, TOTAL, "", "", "", "", _sum(one.dollars for one in own)])
    return Sheet(("Team", "Pool", "Guaranteed", "Used", "Borrowed", "Waited", "Dollars"), rows, 2)


def pools_of(report: UsageReport) -> Sheet:
    """It has columns for what is uncertain only if something is."""
    amounts, costs = ["held", "used", "idle"], ["dollars", "idle_dollars"]
    if any(one.uncertain for one in report.pools):
        amounts, costs = [*amounts, "uncertain"], [*costs, "uncertain_dollars"]
    rows = [
        [
            _pool(one),
            *(hours(getattr(one, key)) for key in amounts),
            *(dollars(getattr(one, key)) for key in costs),
            percent(one.coverage),
        ]
        for one in report.pools
    ]
    if rows[1:]:
        sums = (_sum(getattr(one, key) for one in report.pools) for key in costs)
        rows.append([TOTAL, *[""] * len(amounts), *sums, ""])
    keys = ("pool", *amounts, *costs, "coverage")
    return Sheet([key.replace("_", " ").capitalize() for key in keys], rows, 1)


def _pool(row: TeamUsage | PoolUsage) -> str:
    return printable(row.pool) + " *" * (row.unit == "node-hours")


def hours(amount: float | None) -> str:
    if amount is None:
        return "?"
    return "<0.1" if 0 < amount < 0.05 else f"{amount:,.1f}"


def dollars(amount: float | None) -> str:
    return "?" if amount is None else f"${amount:,.2f}"


def _sum(amounts: Iterable[float | None]) -> str:
    each = list(amounts)
    known = [one for one in each if one is not None]
    return dollars(sum(known)) + " + ?" * (known != each) if known else "?"


def as_csv(report: UsageReport) -> str:
    """One table, whose first column says `team` or `pool`. What is not known is `unknown`."""
    text = io.StringIO()
    writer = csv.DictWriter(text, _COLUMNS, extrasaction="ignore", lineterminator="\n")
    writer.writeheader()
    whole = report.model_dump(mode="json")
    period = {key: whole[key] for key in ("since", "until")}
    coverage = {one.pool: one.coverage for one in report.pools}
    for sort in ("team", "pool"):
        for row in whole[f"{sort}s"]:
            cells = {"row": sort, "coverage": coverage[row["pool"]], **row}
            writer.writerow({key: _cell(value) for key, value in cells.items()} | period)
    return text.getvalue()


def _cell(value: object) -> object:
    """A name that a spreadsheet could take for a formula, a number or a date gets a `'` first."""
    if value is None:
        return "unknown"
    if isinstance(value, float):
        return f"{value:.9f}".rstrip("0").rstrip(".")
    if not isinstance(value, str):
        return value
    return "'" * bool(_NOT_TEXT.fullmatch(value)) + printable(value)
