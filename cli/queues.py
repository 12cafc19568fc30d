"""`accelfleet queue` and `accelfleet why`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from accelfleet.cli.console import Failure, Status, err, out, print_json, warn
from accelfleet.cli.options import Fleet, Json, Sandbox, Stack
from accelfleet.config.file.errors import printable

if TYPE_CHECKING:
    from accelfleet.deploy.members import TeamMember
    from accelfleet.jobs.queues.usage import Queues
    from accelfleet.jobs.queues.why import Answer

_HEADER = ("Team", "Pool", "Quota", "Used", "Borrowed", "Running", "Waiting")
_NO_KUEUE = "The sandbox has the queues, but runs no Kueue and takes no jobs."

Context = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Use this context of your own kubeconfig, and no stack."),
]


def queue(
    fleet: Fleet,
    team: Annotated[str | None, typer.Option(metavar="NAME", help="Only this team.")] = None,
    context: Context = None,
    cluster: Annotated[
        str | None, typer.Option(metavar="NAME", help="The cluster that --context is for.")
    ] = None,
    stack: Stack = None,
    sandbox: Sandbox = False,
    as_json: Json = False,
) -> None:
    """Show each team's quota, and its running and waiting jobs.

    With --context, a team's member needs only the fleet file and their own kubeconfig.
    """
    from accelfleet.cli.stack import opened

    if context is not None:
        with _member(fleet, context, cluster, stack, sandbox) as member:
            found = member.queue(team)
    elif cluster is not None:
        raise Failure("--cluster goes with --context. Add that, or leave it out.", Status.BAD_INPUT)
    else:
        with opened(fleet, stack, sandbox) as target:
            found = target.stack.queue(team)
    if as_json:
        print_json(found.model_dump(mode="json"))
    else:
        print_queues(found)
    for note in found.notes:
        warn(note)
    if sandbox:
        err.print(_NO_KUEUE, style="dim")
    if found.queues and all(row.quota is None and row.running is None for row in found.queues):
        raise Failure("No queue could be read.")


def why(
    fleet: Fleet,
    name: Annotated[
        str, typer.Argument(metavar="JOB", help="A Job, JobSet or Pod: NAME or KIND/NAME.")
    ],
    team: Annotated[str | None, typer.Option(metavar="NAME", help="The job's team.")] = None,
    cluster: Annotated[str | None, typer.Option(metavar="NAME", help="The job's cluster.")] = None,
    namespace: Annotated[
        str | None, typer.Option(metavar="NAME", help="The job's namespace.")
    ] = None,
    context: Context = None,
    stack: Stack = None,
    sandbox: Sandbox = False,
    as_json: Json = False,
) -> None:
    """Say why a job is waiting, and what would let it start.

    With --context, a team's member needs only the fleet file and their own kubeconfig.
    """
    from accelfleet.cli.stack import opened

    if context is not None:
        with _member(fleet, context, cluster, stack, sandbox) as member:
            answer = member.why(name, team=team, namespace=namespace)
    else:
        with opened(fleet, stack, sandbox) as target:
            if sandbox:
                err.print(f"{_NO_KUEUE} `why` needs a real cluster's jobs.", style="dim")
            answer = target.stack.why(name, team=team, cluster=cluster, namespace=namespace)
    if as_json:
        print_json(answer.model_dump(mode="json"))
    else:
        print_answer(answer)
    for note in answer.notes:
        warn(note)


@contextmanager
def _member(
    path: Path, context: str, cluster: str | None, stack: str | None, sandbox: bool
) -> Iterator["TeamMember"]:
    from accelfleet.config.file.loader import load

    if stack or sandbox:
        flag = "--stack" if stack else "--sandbox"
        message = f"--context reads the cluster in your kubeconfig, and no stack. Leave out {flag}."
        raise Failure(message, Status.BAD_INPUT)
    fleet = load(path, scripts=False).fleet
    from accelfleet.cli.stack import exit_statuses
    from accelfleet.deploy.members import TeamMember

    with exit_statuses():
        yield TeamMember(fleet, context, cluster=cluster)


def print_queues(found: "Queues") -> None:
    from accelfleet.cli.rendering import table

    rows = []
    for row in found.queues:
        stray = row.pool is None and not row.problem
        slots = ["" if stray else _number(n) for n in (row.quota, row.used, row.borrowed)]
        pool = row.pool or row.cluster + ", no pool" * stray
        rows.append([row.team, pool, *slots, _number(row.running), _number(row.waiting)])
    if rows:
        out.print(table(_HEADER, rows))
        out.print(
            "\nQuota, Used and Borrowed count slots. Running and Waiting count jobs.", style="dim"
        )
    for row in found.queues:
        if names := row.waiting_jobs:
            shown = ", ".join(names[:5]) + (f" and {len(names) - 5} more" if names[5:] else "")
            out.print(printable(f"Waiting, of {row.team} on {row.pool or row.cluster}: {shown}"))


def _number(value: int | None) -> str:
    return "?" if value is None else str(value)


def print_answer(answer: "Answer") -> None:
    out.print(printable(answer.why), style="bold")
    if answer.cure:
        out.print(printable(answer.cure))
    if answer.quote:
        source = "Kueue says" if answer.quote == answer.kueue else "The message is"
        out.print(printable(f"{source}: {answer.quote}"), style="dim")
