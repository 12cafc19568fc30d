"""`accelfleet status`: live clusters, nodes and requests, who holds each quota, and strays."""

from collections.abc import Callable, Sequence
from itertools import accumulate, cycle
from pathlib import Path

import typer
from rich.table import Table
from rich.text import Text

from accelfleet.cli import attention
from accelfleet.cli.console import Failure, Status, out, print_json, warn
from accelfleet.cli.nodes import runs
from accelfleet.cli.rendering import table
from accelfleet.cli.stack import opened
from accelfleet.clouds.reservation import when
from accelfleet.config.file.errors import printable
from accelfleet.jobs.queues.why_pools import count
from accelfleet.kinds.strays import Stray
from accelfleet.plan.status.models import Obtained, PoolQuota, PoolStatus, Survey, Versioned

_WIDTH = 24
# Fills differ as well as colours, so that a bar can be read in a log.
_FILLS = (("█", "cyan"), ("▓", "magenta"), ("▒", "green"), ("▚", "yellow"), ("▤", "blue"))
_STRAYS: Sequence[tuple[str, str, Callable[[Stray], bool]]] = (
    (
        "These are the fleet's and are billed, but are not in its state:",
        "bold red",
        lambda one: one.needs_attention,
    ),
    ("These were kept, and are still billed:", "yellow", lambda one: one.certain and one.kept),
    (
        "These are billed, and may be this fleet's or another's:",
        "yellow",
        lambda one: not one.certain,
    ),
)


def run(
    fleet: Path, stack: str | None, sandbox: bool, as_json: bool, check: bool, within: str
) -> None:
    soon = attention.span(within)
    try:
        with opened(fleet, stack, sandbox, searches=True) as target:
            show(found := target.stack.status(soon), as_json, check)
    except Failure as failure:
        from accelfleet.deploy.status.strays import LostState

        if as_json and isinstance(failure.__cause__, LostState):
            print_json(failure.__cause__.found.model_dump(mode="json"))
        raise
    if check and found.attention:
        raise typer.Exit(Status.ATTENTION)


def show(found: Survey, as_json: bool, check: bool = False) -> None:
    if as_json:
        print_json(found.model_dump(mode="json"))
    else:
        _print(found)
        (attention.print_attention if check else attention.print_unapplied)(found)
    for note in found.notes:
        warn(note)


def _print(found: Survey) -> None:
    sections: dict[Sequence[str], list[Sequence[str]]] = {
        ("Cluster", "Kind", "Status", "Version", "Last failure"): [
            (name, one.kind, one.status, _version(one), one.message or "")
            for name, one in found.clusters.items()
        ],
        ("Pool", "Nodes", "Status", "Version", ""): [
            (
                name,
                f"{one.current_count} of {one.target_count}",
                one.status,
                _version(one),
                _remarks(one),
            )
            for name, one in found.pools.items()
        ],
        ("TPU request", "State", "Holds", "Cause"): [
            (
                name,
                one.state,
                count(one.chips, f"{one.hardware or 'TPU'} chip"),
                ", ".join([*_terms(one), *filter(None, [one.message])]),
            )
            for name, one in found.tpu_requests.items()
        ],
        attention.RESERVATIONS: attention.reservation_rows(found),
    }
    for header, rows in sections.items():
        if rows:
            shown = [n for n, h in enumerate(header) if h != "Version" or any(r[n] for r in rows)]
            cells = sorted([row[n] for n in shown] for row in rows)
            out.print(table([header[n] for n in shown], cells))
            out.print()
    if not any(sections.values()):
        out.print(f"Stack {found.stack} holds no capacity.")
    if found.quotas:
        out.print(_quota_table(found.quotas))
        out.print()
    for name, request in found.tpu_requests.items():
        if request.spent and request.chips:
            out.print(
                f"TPU request {name} is {request.state}, but still holds "
                f"{count(request.chips, 'chip')} of the project's quota. `heal` or `up` deletes "
                "it and requests it again.",
                style="yellow",
            )
    for heading, style, chosen in _STRAYS:
        if listed := [one for one in found.strays if chosen(one)]:
            out.print(heading, style=style)
            for fix in dict.fromkeys(one.fix for one in listed):
                for stray in (one for one in listed if one.fix == fix):
                    out.print(printable(f"  {stray.title}"))
                out.print(fix)
    if found.over_budget:
        out.print(printable(found.over_budget), style="yellow")
    if found.old_defaults:
        out.print("These keep an old default:", style="yellow")
        for name, sentences in found.old_defaults.items():
            out.print(printable(f"  {name}: {' '.join(sentences)}"))


def _version(one: Versioned) -> str:
    until = f" until {one.support_ends:%Y-%m-%d}" if one.support_ends else ""
    return f"{one.version}{until}" if one.version else ""


def _terms(one: Obtained) -> list[str]:
    said = [f"choice {one.choice}"] * (one.choice is not None)
    return [*said, f"until {when(one.expires)}"] if one.expires else said


def _remarks(pool: PoolStatus) -> str:
    remarks = [f"{nodes} {status}" for status, nodes in pool.unhealthy.items()]
    remarks += [f"{len(pool.cordoned)} cordoned"] * bool(pool.cordoned)
    if pool.draining:
        left = f"draining, and still runs {runs(pool.jobs)}" if pool.jobs else "drained and empty"
        remarks.append("draining, and its jobs could not be read" if pool.empty is None else left)
    remarks += ["not managed" if pool.in_fleet else "not in the fleet"] * (not pool.managed)
    return ", ".join(filter(None, [*_terms(pool), *remarks, pool.message]))


def _quota_table(quotas: dict[str, PoolQuota]) -> Table:
    result = table(("Quota", "Slots", "Guaranteed to", ""), [])
    result.columns[2].no_wrap = True
    teams = sorted({team for quota in quotas.values() for team in quota.teams})
    fills = dict(zip(teams, cycle(_FILLS)))
    for name, quota in quotas.items():
        bar, legend, given = Text(), [], sum(quota.teams.values())
        for (team, slots), end in zip(
            quota.teams.items(), accumulate(quota.teams.values()), strict=True
        ):
            fill, colour = fills[team]
            bar.append(fill * (round(_WIDTH * end / max(quota.slots, given, 1)) - len(bar)), colour)
            legend.append(Text.assemble((fill, colour), f" {team} {slots}"))
        bar.append("·" * (_WIDTH - len(bar)), "dim")
        if quota.slots > given:
            legend.append(Text(f"· unassigned {quota.slots - given}", "dim"))
        result.add_row(Text(name), str(quota.slots), bar, Text("  ").join(legend))
    return result
