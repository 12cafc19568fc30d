"""A plan for people: on a terminal, and as Markdown. Consequences come before resources."""

import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal

from rich import box
from rich.table import Table
from rich.text import Text

from accelfleet.cli import plan_cost
from accelfleet.cli.comment import MOST_BYTES, Section, code, escaped, joined, size, with_code
from accelfleet.cli.console import Failure, Status, moved, out, print_json, warn
from accelfleet.cli.cost import dollars
from accelfleet.cli.nodes import runs
from accelfleet.config.file.errors import printable
from accelfleet.config.outputs import Bounds
from accelfleet.plan.plan import Capacity, Change, Choice, Plan
from accelfleet.plan.steps import short_type

Form = Literal["text", "json", "markdown"]

_CAPACITY = ("Capacity", "Accelerators", "Nodes", "Hardware", "Bought as")
_CHOICES = ("Falls back", "Choice", "Asks for", "An hour", "Also")
_QUOTAS = ("Team", "Pool", "Guaranteed slots")
_REMOVALS = ("Pool", "Node given up", "Chosen because", "Runs")
_CHOSEN = {
    "named": "you named it",
    "unhealthy": "it is unhealthy",
    "idle": "it is idle",
    "unknown": "no other is known to be idle",
    "busy": "no other is idle",
}
_MARKS = {
    "replace": ("±", "magenta"),
    "delete": ("-", "red"),
    "update": ("~", "yellow"),
    "create": ("+", "green"),
}
_MOST_CREATES = 20
_MOST_EDITS = 50
_MOST_ROWS = 150
_FOR_LOSSES = MOST_BYTES - 10_000


def form(as_json: bool, as_markdown: bool) -> Form:
    if as_json and as_markdown:
        raise Failure(
            "--json and --markdown cannot be used together. Choose one.", Status.BAD_INPUT
        )
    return "json" if as_json else "markdown" if as_markdown else "text"


def show(plan: Plan, chosen: Form) -> None:
    if chosen == "json":
        print_json(plan.model_dump(mode="json", exclude={"basis"}))
    elif chosen == "markdown":
        sys.stdout.write(markdown(plan))
    else:
        print_plan(plan)
    for warning in plan.cost.warnings if plan.cost and chosen != "text" else ():
        warn(warning)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for title in header:
        result.add_column(title, overflow="fold")
    for row in rows:
        result.add_row(*map(_cell, row))
    return result


def _cell(text: str) -> Text:
    return Text(printable(text), style="bold" if "→" in text else "")


def span(nodes: Bounds | None) -> str:
    if nodes is None:
        return "none"
    return str(nodes.max) if nodes.min == nodes.max else f"{nodes.min} to {nodes.max}"


def print_plan(plan: Plan, resources: bool = True) -> None:
    out.print(f"Plan for stack {plan.stack}\n", style="bold")
    if plan.edits:
        out.print("Edits", style="bold")
        out.print("\n".join(printable(f"  {edit.text}") for edit in plan.edits) + "\n")
    if plan.capacity:
        out.print(table(_CAPACITY, map(_capacity_row, plan.capacity)))
        out.print()
    if plan.choices:
        out.print(table(_CHOICES, map(_choice_row, plan.choices)))
        out.print()
    if plan.cost:
        for line in plan_cost.lines(plan):
            out.print(printable(line), style="bold" if "→" in line else None)
        out.print()
        for warning in plan.cost.warnings:
            warn(warning)
    if plan.quotas and resources:
        out.print(table(_QUOTAS, _quota_rows(plan)))
        out.print()
    if plan.losses:
        out.print("Losses", style="bold red")
        for loss in plan.losses:
            out.print(printable(f"  {loss.name}: {loss.why} ({loss.kind})"), style="red")
        out.print()
    if plan.suggestions:
        out.print("\n".join(printable(one.text) for one in plan.suggestions) + "\n", style="yellow")
    if plan.removals:
        removals = table(_REMOVALS, _removal_rows(plan))
        removals.columns[1].no_wrap = True
        out.print(removals)
        out.print()
    if resources:
        print_retained(plan)
    for note in plan.notes:
        out.print(printable(note), style="yellow")
    if resources:
        # A first deployment's creates say nothing that the tables above do not.
        brief = plan.summary["create"] > _MOST_CREATES
        for change in _in_order(plan):
            if not (brief and change.op == "create"):
                mark, colour = _MARKS[change.op]
                line = f"{mark} {short_type(change.type)} {change.name}"
                why = f" ({text})" if (text := _why(change)) else ""
                out.print(Text.assemble((printable(line), colour), (printable(why), "dim")))
    out.print(_summary(plan), style="bold")


def print_retained(plan: Plan) -> None:
    for line in _retained(plan):
        out.print(printable(line), style="yellow")


def _retained(plan: Plan) -> list[str]:
    return [
        f"{one.name}: the {one.what} is retained. It leaves the stack, stays in "
        "the cloud, and goes on billing."
        for one in plan.retained
    ]


def markdown(plan: Plan) -> str:
    parts: list[str | Section] = [f"## Plan for stack {code(plan.stack)}", _markdown_losses(plan)]
    if plan.suggestions:
        tips = [f"> - {with_code(one.text)}" for one in plan.suggestions]
        parts.append(Section(tips, "> [!TIP]\n", more="\n> - And {} more."))
    if plan.edits:
        edits = [f"- {escaped(edit.text, 200)}" for edit in plan.edits]
        parts.append(Section(edits, "**Edits**\n\n", more="\n- And {} more.", most=_MOST_EDITS))
    if plan.capacity:
        changed_first = sorted(plan.capacity, key=lambda entry: not entry.changed)
        parts.append(_markdown_table(_CAPACITY, map(_capacity_row, changed_first)))
    if plan.choices:
        parts.append(_markdown_table(_CHOICES, map(_choice_row, plan.choices)))
    parts.append(_paragraphs(plan_cost.lines(plan)))
    if plan.cost and plan.cost.over_budget:
        parts.append(f"> [!CAUTION]\n> **Over budget.** {escaped(plan.cost.over_budget)}")
    if plan.quotas:
        parts.append(_markdown_table(_QUOTAS, _quota_rows(plan)))
    if plan.removals:
        parts.append(_markdown_table(_REMOVALS, _removal_rows(plan)))
    parts += [_paragraphs(_retained(plan)), _paragraphs(plan.notes)]
    if not plan.changes:
        return joined([*parts, _summary(plan)])
    rows = [(c.op, short_type(c.type), c.name, _why(c)[:120]) for c in _in_order(plan)]
    listing = _markdown_table(("Step", "Type", "Name", "What differs"), rows)
    return joined([*parts, f"<details><summary>{_summary(plan)}</summary>", listing, "</details>"])


def _markdown_losses(plan: Plan) -> str:
    """A plan's losses as Markdown.

    They have room before all else. Where the causes do not fit, the names are given alone.
    """
    if not plan.losses:
        return ""
    head = "> [!CAUTION]\n> **Losses.** `up` needs `--allow-loss` for these.\n>\n"
    lines = [f"> - {code(one.name)}: {escaped(one.why)} ({one.kind})" for one in plan.losses]
    if size(whole := head + "\n".join(lines)) <= _FOR_LOSSES:
        return whole
    kinds = Counter(one.kind for one in plan.losses)
    counts = ", ".join(f"{count} {kind}" for kind, count in kinds.most_common())
    head += f"> There are {len(lines)}: {counts}. Without `--markdown`, each has its cause.\n>\n> "
    names = [code(one.name) for one in sorted(plan.losses, key=lambda one: one.kind != "data")]
    return Section(names, head, between=" ", more=" and {} more.").within(_FOR_LOSSES)


def _capacity_row(entry: Capacity) -> tuple[str, ...]:
    counts = moved(str(entry.before), str(entry.after)) if entry.before or entry.after else "-"
    return (
        entry.name,
        counts,
        moved(span(entry.nodes_before), span(entry.nodes_after)),
        moved(entry.hardware_before, entry.hardware_after),
        moved(entry.mode_before, entry.mode_after),
    )


def _choice_row(one: Choice) -> tuple[str, ...]:
    number = f"{one.choice}{' (now)' * one.chosen}"
    return one.name, number, one.keys, dollars(one.hourly, one.estimate), "; ".join(one.changes)


def _removal_rows(plan: Plan) -> list[tuple[str, ...]]:
    return [
        (r.pool, r.id, f"slice {r.slice} goes" if r.slice else _CHOSEN[r.why], runs(r.jobs))
        for r in plan.removals
    ]


def _quota_rows(plan: Plan) -> list[tuple[str, ...]]:
    return [(q.team, q.pool, f"{q.before} → {q.after}") for q in plan.quotas]


def _in_order(plan: Plan) -> list[Change]:
    return sorted(plan.changes, key=lambda change: (list(_MARKS).index(change.op), change.name))


def _why(change: Change) -> str:
    return "; ".join(change.details) or ", ".join(change.keys)


def _summary(plan: Plan) -> str:
    if not plan.live and not plan.changes:
        return "See the losses above." if plan.losses else "This edit loses nothing."
    if not plan.changes:
        return "No changes."
    counts = [f"{count} to {op}" for op, count in plan.summary.items() if count and op != "same"]
    unchanged = [f"{plan.summary['same']} unchanged"] * bool(plan.summary["same"])
    return f"Resources: {', '.join(counts + unchanged)}."


def _markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> Section:
    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |"

    head = f"{line(header)}\n{line(['---'] * len(header))}\n"
    return Section([line(map(escaped, row)) for row in rows], head, most=_MOST_ROWS)


def _paragraphs(lines: Iterable[str]) -> Section:
    return Section(list(map(escaped, lines)), between="\n\n")
