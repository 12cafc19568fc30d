"""`accelfleet record` and `accelfleet usage`."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from accelfleet.cli.console import Failure, Status, columns, print_json, warn
from accelfleet.cli.options import Fleet, Json, Sandbox, Stack
from accelfleet.config.file.errors import printable

if TYPE_CHECKING:
    from accelfleet.jobs.history.models import UsageReport

Store = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="The store. Default: NAME.usage.sqlite, beside the fleet."),
]


def record(
    fleet: Fleet,
    store: Store = None,
    stack: Stack = None,
    sandbox: Sandbox = False,
    as_json: Json = False,
) -> None:
    """Note what is held and what runs, for `usage`.

    Run it from cron, every five minutes. It changes nothing but the store.
    """
    from accelfleet.cli.stack import opened

    with opened(fleet, stack, sandbox) as target:
        # `sandbox run -- accelfleet record` has no flag, and must stay out of the real store too.
        done = target.stack.record(store, rehearsed="ACCELFLEET_SANDBOX_ENGINE" in os.environ)
    if as_json:
        print_json(done.model_dump(mode="json"))
    elif done.added:
        counts = (
            f"{n} {noun}{'s' * (n != 1)}" for noun, n in [("pool", done.pools), ("job", done.jobs)]
        )
        print(printable(f"Recorded {' and '.join(counts)} in {done.store}."))
    for note in done.notes:
        warn(note)
    if done.unread and not done.pools:
        raise Failure("No pool could be read in full. `usage` will leave this time out.")


def usage(
    fleet: Fleet,
    month: Annotated[
        str | None, typer.Option(metavar="YYYY-MM", help="A month, in UTC. Default: this one.")
    ] = None,
    since: Annotated[
        str | None,
        typer.Option(metavar="T", help="A date or a time. It is in UTC unless it has an offset."),
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="T", help="The end, which is not included. Default: now.")
    ] = None,
    store: Store = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, for a spreadsheet.")] = False,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write one page, with charts.")
    ] = None,
    stack: Stack = None,
    sandbox: Annotated[
        bool, typer.Option("--sandbox", help="Read what `record --sandbox` has noted.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Show who used each pool, what sat idle, and what it cost.

    It reads only the store that `record` fills.
    """
    from accelfleet.config.file.loader import load
    from accelfleet.jobs.history import report, sheet
    from accelfleet.jobs.history.store import HistoryError, StoreFailed

    if as_csv + as_json + (html is not None) > 1:
        raise Failure("Give only one of --csv, --html and --json.", Status.BAD_INPUT)
    loaded = load(fleet, scripts=False)
    try:
        found = report.usage(
            loaded, month=month, since=since, until=until, store=store, stack=stack, sandbox=sandbox
        )
    except HistoryError as error:
        failed = isinstance(error, StoreFailed)
        raise Failure(str(error), Status.FAILED if failed else Status.BAD_INPUT) from None
    if as_json:
        print_json(found.model_dump(mode="json"))
    elif as_csv:
        sys.stdout.write(sheet.as_csv(found))
    elif html is not None:
        from accelfleet.jobs.history.page import as_html

        _write(html, as_html(found), [loaded.path, *loaded.files])
        print(printable(f"Wrote {html}."))
    else:
        _print_tables(found)
    for note in found.notes:
        if as_json or as_csv or html is not None:
            warn(note)
        else:
            print(printable(note))


def _print_tables(found: "UsageReport") -> None:
    from accelfleet.jobs.history import sheet

    print(sheet.heading(found))
    for header, rows, names in (sheet.teams_of(found), sheet.pools_of(found)):
        widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
        head, *body = (
            [*row[:names], *map(str.rjust, row[names:], widths[names:])] for row in (header, *rows)
        )
        if body:
            print("", *columns(head, body), sep="\n")
    print(f"\n{sheet.UNITS}")


def _write(path: Path, text: str, inputs: Iterable[Path]) -> None:
    """Replace a file in one step, unless it is one of the fleet's or a database."""
    target = Path(os.path.realpath(path))
    draft = target.parent / f".accelfleet-{os.getpid()}.html"
    try:
        if target.exists() and (not target.is_file() or _is_precious(target, inputs)):
            what = "the fleet or a store" if target.is_file() else "what is no ordinary file"
            message = f"--html {path} would overwrite {what}. Name another file."
            raise Failure(message, Status.BAD_INPUT)
        try:
            draft.write_text(text, encoding="utf-8")
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise Failure(f"Cannot write {path}: {error.strerror}.", Status.BAD_INPUT) from None


def _is_precious(path: Path, inputs: Iterable[Path]) -> bool:
    with path.open("rb") as file:
        return file.read(15) == b"SQLite format 3" or any(map(path.samefile, inputs))
