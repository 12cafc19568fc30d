"""One pool's or team's use against its quota, as SVG."""

import xml.etree.ElementTree as ET
from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from itertools import groupby
from math import ceil, floor, log10
from typing import Any

import leather

from accelfleet.config.file.errors import printable
from accelfleet.jobs.history.models import Curve, PoolUsage, TeamUsage, UsageReport

_WIDTH, _HEIGHT = 520, 220
_STEPS = (1, 5, 15, 60, 300, 900, 3600, *(n * 21600 for n in (1, 4, 8, 28, 120, 360, 1460)))
"""Seconds between the ticks of the time axis."""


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


def svg_of(
    report: UsageReport, row: PoolUsage | TeamUsage, name: str, colours: Mapping[str, str]
) -> str:
    length = (report.until - report.since).total_seconds()
    chart, curves = leather.Chart(), row.curves
    levels = _levels(max(value or 0 for curve in curves for value in curve or ()))
    unseen = [levels[-1] if one is None else None for one in curves.held or curves.guaranteed]
    shapes = [
        (unseen, _Area(colours["unseen"])),
        (curves.used, _Area(colours["used"])),
        (curves.held or [], leather.Line(colours["held"], 1.5)),
        (curves.guaranteed, leather.Line(colours["quota"], 2, "6 4")),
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
