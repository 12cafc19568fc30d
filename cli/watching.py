"""The arguments of `status`, `heal` and `expire`, which may run unattended."""

from typing import Annotated

import typer

from accelfleet.cli.options import Fleet, Json, Sandbox, Stack


def status(
    fleet: Fleet,
    stack: Stack = None,
    sandbox: Sandbox = False,
    as_json: Json = False,
    check: Annotated[
        bool,
        typer.Option("--check", help="List what needs attention, and exit 5 if anything does."),
    ] = False,
    within: Annotated[
        str,
        typer.Option(
            metavar="DURATION", help="Report reservations that end within this time. Default: 7d."
        ),
    ] = "7d",
) -> None:
    """Show the clusters, pools and TPU requests as they are now.

    It also shows reservations, quotas, edits that are not applied yet, and strays: cloud
    resources that have this stack's tags but are not in its state.
    """
    from accelfleet.cli.status import run

    run(fleet, stack, sandbox, as_json, check, within)


def heal(
    fleet: Fleet, stack: Stack = None, sandbox: Sandbox = False, as_json: Json = False
) -> None:
    """Request preempted or failed TPUs again.

    It uses the settings of the last `up`, changes nothing else and asks no questions, so it is
    safe to run from cron.
    """
    from accelfleet.cli.stack import opened

    with opened(fleet, stack, sandbox) as target:
        from accelfleet.cli import heal

        heal.heal(target, as_json)


def expire(
    fleet: Fleet, stack: Stack = None, sandbox: Sandbox = False, as_json: Json = False
) -> None:
    """Release the pools and TPU requests whose time is up.

    It uses the `expires` of the last `up`, changes nothing else and asks no questions, so it is
    safe to run from cron.
    """
    from accelfleet.cli.stack import opened

    with opened(fleet, stack, sandbox) as target:
        from accelfleet.cli import expire

        expire.expire(target, as_json)
