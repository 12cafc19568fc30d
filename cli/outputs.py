"""`accelfleet outputs`: what a stack has, and the lines that a new member needs."""

from typing import TYPE_CHECKING, Annotated

import typer

from accelfleet.cli.console import Failure, Status, out, print_json
from accelfleet.cli.options import Fleet, Json, Sandbox, Stack
from accelfleet.config.file.errors import printable

if TYPE_CHECKING:
    from accelfleet.config.outputs import FirstSteps

_MOST = 12
"""With more blocks of lines than this, only each cluster's first is printed."""


def outputs(
    fleet: Fleet,
    team: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Print only the lines for a new member of this team."),
    ] = None,
    stack: Stack = None,
    sandbox: Sandbox = False,
    as_json: Json = False,
    show_secrets: Annotated[
        bool, typer.Option("--show-secrets", help="With --json, include the kubeconfigs.")
    ] = False,
) -> None:
    """Show the stack's clusters, pools, slot classes and team queues.

    It also prints the lines with which a team's new member signs in and runs a first job.
    """
    from accelfleet.cli.stack import opened

    with opened(fleet, stack, sandbox) as target:
        from accelfleet.cli.overview import print_outputs
        from accelfleet.config.outputs import PrintedOutputs
        from accelfleet.jobs.first_steps import first_steps
        from accelfleet.jobs.options import JobError

        found = target.stack.outputs(show_secrets)
        try:
            steps = first_steps(target.stack.fleet, found, fleet, team)
        except JobError as error:
            raise Failure(str(error), Status.BAD_INPUT) from None
    if as_json:
        print_json(PrintedOutputs(**dict(found), first_steps=steps).model_dump(mode="json"))
        return
    if team is None:
        print_outputs(found)
    elif not steps:
        out.print(f"Team {team} has a queue on no cluster. Give it a quota, and run `up`.")
    print_steps(steps, every=team is not None)
    if steps and sandbox:
        out.print("These lines are for the real clouds, and not for the sandbox.", style="dim")


def print_steps(steps: "list[FirstSteps]", *, every: bool) -> None:
    firsts = {one.cluster: one for one in reversed(steps)}
    shown = [one for one in steps if every or len(steps) <= _MOST or firsts[one.cluster] is one]
    for one in shown:
        who = f"A new member of {one.team}" if one.team else "A new user"
        out.print(printable(f"{who}, on {one.cluster}:"), style="bold")
        for note in one.notes:
            out.print(printable(f"  # {note}"), style="dim")
        for line in filter(None, (one.sign_in, one.job, one.queue)):
            out.print(printable(f"  {line}"))
        out.print()
    if len(shown) < len(steps):
        out.print("For another team's lines, add --team NAME.")
