"""A report as one HTML page, with its charts inside it. It has no script, and loads nothing."""

import xml.etree.ElementTree as ET
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from html import escape
from itertools import groupby
from math import ceil, floor, log10
from typing import Any

import leather

from accelfleet.config.file.errors import printable
from accelfleet.jobs.history import sheet
from accelfleet.jobs.history.models import Curve, PoolUsage, TeamUsage, UsageReport

_WIDTH, _HEIGHT = 520, 220
_STEPS = (1, 5, 15, 60, 300, 900, 3600, *(n * 21600 for n in (1, 4, 8, 28, 120, 360, 1460)))
"""Seconds between the ticks of the time axis."""
_USED, _QUOTA, _HELD, _UNSEEN = "#2b6cb0", "#c05621", "#4a5568", "#d0d0d0"
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_STYLE = f"""
body {{ font: 15px/1.5 system-ui, sans-serif; color: #1a202c; background: #fff;
  max-width: 70rem; margin: 2rem auto; padding: 0 1rem; }}
h1 {{ margin-bottom: 0; }} h2 {{ margin-top: 2.5rem; }}
.notes {{ background: #fffaf0; border-left: 4px solid #dd6b20; padding: .6rem 1rem .6rem 2rem; }}
.sheet {{ overflow-x: auto; }}
table {{ border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; }}
th, td {{ padding: .3rem .6rem; text-align: right; border-bottom: 1px solid #e2e8f0; }}
th {{ border-bottom: 2px solid #a0aec0; }} .name {{ text-align: left; }}
.total {{ font-weight: 600; background: #f7fafc; }}
.charts {{ display: grid; gap: 1rem 2rem;
  grid-template-columns: repeat(auto-fill, minmax(min(26rem, 100%), 1fr)); }}
figure {{ margin: 0; break-inside: avoid; }} figcaption {{ overflow-wrap: anywhere; }}
small {{ color: #4a5568; font-size: .85rem; }}
svg {{ width: 100%; }} svg rect {{ fill: none; }} svg .tick line {{ stroke: #e2e8f0; }}
svg text {{ font: 12px system-ui, sans-serif; fill: #4a5568; }}
.key {{ display: inline-block; width: 1.6rem; margin: 0 .3rem .2rem .8rem; }}
.used {{ border-top: 8px solid {_USED}88; margin-bottom: 0; }}
.unseen {{ border-top: 8px solid {_UNSEEN}88; margin-bottom: 0; }}
.quota {{ border-top: 2px dashed {_QUOTA}; }} .held {{ border-top: 2px solid {_HELD}; }}
"""
_KEY = (
    '<p><small>Averages over time, in UTC.<i class="key used"></i>Used'
    '<i class="key quota"></i>Quota{}<i class="key unseen"></i>Not recorded</small></p>'
)


def as_html(report: UsageReport) -> str:
    title = _text(f"Usage of {report.fleet}")
    if report.stack != report.fleet:
        title += _text(f", stack {report.stack}")
    notes = "".join(f"<li>{_text(note)}</li>" for note in report.notes)
    parts = [
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{title}</title><style>{_STYLE}</style></head><body><h1>{title}</h1>",
        f"<p>{_text(sheet.heading(report))}<br><small>{_text(sheet.UNITS)}</small></p>",
        f'<ul class="notes">{notes}</ul>' * bool(notes),
    ]
    if report.pools:
        parts += ["<h2>Pools</h2>", _table(sheet.pools_of(report))]
        parts += [_KEY.format('<i class="key held"></i>Held'), _charts(report, report.pools)]
    if report.teams:
        parts += ["<h2>Teams</h2>", _table(sheet.teams_of(report))]
        parts += [_KEY.format(""), _charts(report, report.teams)]
    return "\n".join([*parts, "</body></html>\n"])


def _text(text: str) -> str:
    return escape(printable(text))


def _table(table: sheet.Sheet) -> str:
    def row(tag: str, cells: Sequence[str]) -> str:
        names = (f'<{tag} class="name">{_text(one)}</{tag}>' for one in cells[: table.names])
        figures = (f"<{tag}>{_text(one)}</{tag}>" for one in cells[table.names :])
        start = '<tr class="total">' if sheet.TOTAL in cells else "<tr>"
        return "".join([start, *names, *figures, "</tr>\n"])

    body = "".join(row("td", cells) for cells in table.rows)
    head = f"<thead>{row('th', table.header)}</thead>"
    return f'<div class="sheet"><table>{head}<tbody>{body}</tbody></table></div>'


def _charts(report: UsageReport, rows: Sequence[PoolUsage | TeamUsage]) -> str:
    figures = []
    for row in rows:
        name = f"{row.team} on {row.pool}" if isinstance(row, TeamUsage) else row.pool
        unit = row.unit.removesuffix("-hours") + "s" + ", use not known" * (row.used is None)
        if any(value is not None for curve in row.curves for value in curve or ()):
            caption = f"<figcaption><b>{_text(name)}</b> <small>{unit}</small></figcaption>"
            figures.append(f"<figure>{caption}{_chart(report, row, name)}</figure>\n")
    return f'<div class="charts">{"".join(figures)}</div>'


class _Area(leather.Line):  # type: ignore[misc]
    """A line that is filled. Its points start and end at zero."""

    def to_svg(self, *arguments: Any) -> ET.Element:
        group: ET.Element = super().to_svg(*arguments)
        for path in group:
            path.attrib |= {"fill": path.attrib["stroke"], "fill-opacity": "0.5", "stroke": "none"}
        return group


class _Exact(leather.Scale):  # type: ignore[misc]
    """A scale from zero to its end. The library's own would go on to a round number."""

    def __init__(self, end: float) -> None:
        self._end = end

    def contains(self, value: float) -> bool:
        return True

    def project(self, value: float, range_min: float, range_max: float) -> float:
        return range_min + (range_max - range_min) * value / self._end


def _chart(report: UsageReport, row: PoolUsage | TeamUsage, name: str) -> str:
    length = (report.until - report.since).total_seconds()
    chart, curves = leather.Chart(), row.curves
    levels = _levels(max(value or 0 for curve in curves for value in curve or ()))
    unseen = [levels[-1] if one is None else None for one in curves.held or curves.guaranteed]
    shapes = [
        (unseen, _Area(_UNSEEN)),
        (curves.used, _Area(_USED)),
        (curves.held or [], leather.Line(_HELD, 1.5)),
        (curves.guaranteed, leather.Line(_QUOTA, 2, "6 4")),
    ]
    for curve, shape in shapes:
        if points := list(_steps(curve, length, isinstance(shape, _Area))):
            shape.legend_to_svg = lambda *_: []  # The page has one key for all its charts.
            chart.add_series(leather.Series(points), shape)
    chart.set_y_scale(_Exact(levels[-1]))
    chart.add_y_axis(levels, lambda value, *_: f"{value:,g}".rjust(5))
    times = _times(report.since, length)
    chart.set_x_scale(_Exact(length))
    chart.add_x_axis(list(times), lambda value, *_: times[value])
    box = f"0 10 {_WIDTH} {_HEIGHT - 25}"
    root = ET.Element("svg", {"viewBox": box, "role": "img", "aria-label": printable(name)})
    root.append(chart.to_svg_group(_WIDTH, _HEIGHT))
    for path in root.iter("path"):
        words = path.get("d", "").split()
        path.set("d", " ".join(w if w in "ML" else f"{float(w):.1f}" for w in words))
    return ET.tostring(root, encoding="unicode")


def _steps(curve: Curve, length: float, closed: bool) -> Iterator[tuple[float, float | None]]:
    """The corners of a line that is level within each part of the period."""
    if all(value is None for value in curve):
        return
    index = 0
    rounded = (round(value or 0, 3) if closed or value is not None else None for value in curve)
    yield from [(0.0, 0.0)] * closed
    for value, same in groupby(rounded):
        start, index = index, index + len(list(same))
        yield from ((length * n / len(curve), value) for n in (start, index))
    yield from [(length, 0.0)] * closed


def _levels(most: float) -> list[float]:
    """Round ticks from zero to above `most`."""
    most = max(most, 1) * 1.02
    power = 10.0 ** floor(log10(most / 5))
    step = next(power * n for n in (1, 2, 5, 10) if most / (power * n) <= 5)
    return [n * step for n in range(ceil(most / step) + 1)]


def _times(since: datetime, length: float) -> dict[float, str]:
    """Labels at round times, by their seconds from the start."""
    step = next((step for step in _STEPS if length / step <= 7), length / 6)
    form = "%H:%M:%S" if step < 60 else "%H:%M" if step < 86400 else "%b %d"
    first = -since.timestamp() % min(step, 86400)
    offsets = [first + n * step for n in range(int((length - first) // step) + 1)] or [0.0]
    form = "%Y-%m" if step > 31 * 86400 else form
    return {at: format(since + timedelta(seconds=at), form) for at in offsets}
