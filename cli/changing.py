"""The arguments of `preview`, `up`, `refresh` and `destroy`. `operations.py` carries them out."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from accelfleet.cli.console import Failure, Status
from accelfleet.cli.options import FailOnLoss, Fleet, Json, Markdown, Sandbox, Stack, Yes

if TYPE_CHECKING:
    from accelfleet.plan.plan import Plan

Replace = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME",
        help="Delete and rebuild a HyperPod cluster, an EKS or GKE pool, or tpu_requests/NAME. "
        "Repeat for more.",
    ),
]
RemoveNode = Annotated[
    list[str] | None,
    typer.Option(metavar="ID", help="When a pool shrinks, remove this node. Repeat for more."),
]


def preview(
    fleet: Fleet,
    stack: Stack = None,
    sandbox: Sandbox = False,
    as_json: Json = False,
    markdown: Markdown = False,
    refresh: Annotated[
        bool, typer.Option("--refresh", help="Also show changes made outside accelfleet.")
    ] = False,
    expect_no_changes: Annotated[
        bool, typer.Option("--expect-no-changes", help="Exit 1 if anything would change.")
    ] = False,
    fail_on_loss: FailOnLoss = False,
    replace: Replace = None,
    remove_node: RemoveNode = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save the plan, for `up --plan`.")
    ] = None,
) -> None:
    """Show what `up` would change, and change nothing."""
    from accelfleet.cli import rendering
    from accelfleet.cli.stack import opened

    form = rendering.form(as_json, markdown)
    if out and refresh:
        raise Failure(
            "`up` does not refresh, so --out and --refresh exclude each other. "
            "Run `accelfleet refresh` first.",
            Status.BAD_INPUT,
        )
    with opened(fleet, stack, sandbox, deploys=True) as target:
        from accelfleet.cli import operations

        operations.preview(
            target,
            form,
            refresh=refresh,
            expect_no_changes=expect_no_changes,
            fail_on_loss=fail_on_loss,
            replace=replace or [],
            remove_nodes=remove_node or [],
            file=out,
        )


def up(
    fleet: Fleet,
    stack: Stack = None,
    sandbox: Sandbox = False,
    yes: Yes = False,
    allow_loss: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="Allow losing CLUSTER, CLUSTER/POOL, CLUSTER:filesystem, tpu_requests/NAME or "
            "teams/NAME. Repeat for more.",
        ),
    ] = None,
    replace: Replace = None,
    remove_node: RemoveNode = None,
    plan: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Apply a plan saved by `preview --out`. Stops if it is out of date.",
        ),
    ] = None,
) -> None:
    """Show the plan, ask, and apply it.

    If the plan would lose capacity or data, `up` stops and names the loss. To go ahead, run it
    again with --allow-loss.
    """
    from accelfleet.cli.stack import opened

    if plan and (replace or remove_node):
        flag = "--replace" if replace else "--remove-node"
        raise Failure(f"A saved plan has its own {flag}. Give it to `preview`.", Status.BAD_INPUT)
    saved = _saved_plan(plan) if plan else None
    with opened(fleet, stack, sandbox, deploys=True) as target:
        from accelfleet.cli import operations

        operations.up(target, yes, allow_loss or [], replace or [], remove_node or [], saved)


def _saved_plan(file: Path) -> "Plan":
    from accelfleet.plan.plan import Plan

    try:
        if (plan := Plan.load(file)).basis:
            return plan
        cause = "it was not saved by `preview --out`"
    except OSError as error:
        cause = str(error.strerror)
    except ValueError:
        cause = "it is not a plan"
    advice = f"Write one with `accelfleet preview FLEET --out {file}`."
    raise Failure(f"Cannot apply {file}: {cause}. {advice}", Status.BAD_INPUT)


def refresh(fleet: Fleet, stack: Stack = None, sandbox: Sandbox = False, yes: Yes = False) -> None:
    """Record changes that were made outside accelfleet.

    It updates Pulumi's state from the cloud. The next `up` then undoes those changes.
    """
    from accelfleet.cli.stack import opened

    with opened(fleet, stack, sandbox) as target:
        from accelfleet.cli import operations

        operations.refresh(target, yes)


def destroy(
    fleet: Fleet,
    stack: Stack = None,
    sandbox: Sandbox = False,
    yes: Yes = False,
    allow_loss: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Delete this file system, though it gets no backup."),
    ] = None,
) -> None:
    """Delete the fleet's clusters, pools and TPU requests.

    It lists what will go, and asks first. It stops if the file or the stack protects anything.
    Registries, buckets, final backups and anything with `retain: true` stay, and it lists them.
    """
    from accelfleet.cli.stack import opened

    try:
        with opened(fleet, stack, sandbox, command="destroy", searches=True) as target:
            from accelfleet.cli import operations

            operations.destroy(target, yes, allow_loss or ())
    except Failure as failure:
        from accelfleet.deploy import NoStack

        if stack or not isinstance(failure.__cause__, NoStack):
            raise
        print(f"Nothing to destroy. {failure}")
