"""A report as one HTML page, with its charts inside it. It has no script, and loads nothing."""

from collections.abc import Sequence
from html import escape

from accelfleet.config.file.errors import printable
from accelfleet.jobs.history import sheet
from accelfleet.jobs.history.models import PoolUsage, TeamUsage, UsageReport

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
    from accelfleet.jobs.history.chart import svg_of  # Only a page loads the charts' library.

    figures, colours = [], {"used": _USED, "quota": _QUOTA, "held": _HELD, "unseen": _UNSEEN}
    for row in rows:
        name = f"{row.team} on {row.pool}" if isinstance(row, TeamUsage) else row.pool
        unit = row.unit.removesuffix("-hours") + "s" + ", use not known" * (row.used is None)
        if any(value is not None for curve in row.curves for value in curve or ()):
            caption = f"<figcaption><b>{_text(name)}</b> <small>{unit}</small></figcaption>"
            figures.append(f"<figure>{caption}{svg_of(report, row, name, colours)}</figure>\n")
    return f'<div class="charts">{"".join(figures)}</div>'
