"""`accelfleet nodes`, and what `node` does to them."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from accelfleet.cli.console import Failure, Status, err, out, print_json
from accelfleet.cli.options import Fleet, Json, Sandbox, Stack, Yes

if TYPE_CHECKING:
    from accelfleet.plan.nodes import Node

app = typer.Typer(no_args_is_help=True, help="Replace, reboot, report or upgrade nodes.")

Id = Annotated[
    str, typer.Argument(metavar="ID", help="A node's id from `nodes`, or a TPU slice's name.")
]
_MOST_JOBS = 3


def nodes(
    fleet: Fleet,
    pool: Annotated[
        str | None, typer.Argument(metavar="[POOL]", help="Only this CLUSTER or CLUSTER/POOL.")
    ] = None,
    stack: Stack = None,
    sandbox: Sandbox = False,
    as_json: Json = False,
) -> None:
    """List every node, with its health and what runs on it."""
    from accelfleet.cli.stack import opened

    with opened(fleet, stack, sandbox) as target:
        found = target.stack.nodes(pool)
    if as_json:
        print_json([node.model_dump(mode="json") for node in found])
    elif found:
        print(_listing(found))
        well, unknown = (sum(n.healthy is state for n in found if n.id) for state in (True, None))
        doubt = f" The health of {unknown} is not known." if unknown else ""
        print(f"\n{well} of {sum(bool(node.id) for node in found)} nodes are healthy.{doubt}")
    else:
        print(f"{pool or f'Stack {target.stack.name}'} has no nodes.")


def _listing(found: Sequence["Node"]) -> str:
    """The table of nodes.

    Padded by hand: Rich takes seconds over thousands of rows, and would fold the ids.
    """
    from accelfleet.config.file.errors import printable

    rows = [("Pool", "Node", "Status", "Launched (UTC)", "Runs", "")]
    for node in found:
        pool = f"{node.pool} (slice {node.slice})" if node.slice else node.pool
        when = f"{node.launched:%Y-%m-%d %H:%M}" if node.launched else "-"
        # What could not be read has been said once, as a warning.
        cause = node.message if node.healthy is False else None
        rows.append((pool, node.id or "?", node.status, when, runs(node.jobs), cause or ""))
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("   ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def runs(jobs: Sequence[str] | None) -> str:
    if not jobs:
        return "not known" if jobs is None else "nothing"
    more = f" and {len(jobs) - _MOST_JOBS} more" if len(jobs) > _MOST_JOBS else ""
    return ", ".join(jobs[:_MOST_JOBS]) + more


@app.command()
def replace(
    fleet: Fleet,
    node: Id,
    stack: Stack = None,
    sandbox: Sandbox = False,
    yes: Yes = False,
    allow_loss: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ID",
            help="Allow replacing this healthy node. For a TPU slice, give the slice's name.",
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Drain a node, and replace it with a new one. Its local disks are lost."""
    _mend("replace", fleet, node, stack, sandbox, yes, allow_loss or [], as_json)


@app.command()
def reboot(
    fleet: Fleet,
    node: Id,
    stack: Stack = None,
    sandbox: Sandbox = False,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Restart a node. Its jobs stop, but you keep the machine."""
    _mend("reboot", fleet, node, stack, sandbox, yes, [], as_json)


@app.command()
def report(
    fleet: Fleet,
    node: Id,
    fault: Annotated[
        Literal["xid", "performance", "sdc"],
        typer.Option(metavar="FAULT", help="xid, performance, or sdc for corrupted data."),
    ],
    stack: Stack = None,
    sandbox: Sandbox = False,
    yes: Yes = False,
    allow_loss: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Allow giving up this node.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Ask Google to repair the host of a reserved GPU node on GKE."""
    _mend("report", fleet, node, stack, sandbox, yes, allow_loss or [], as_json, fault)


@app.command()
def upgrade(
    fleet: Fleet,
    pool: Annotated[str, typer.Argument(metavar="CLUSTER/POOL", help="A HyperPod pool.")],
    stack: Stack = None,
    sandbox: Sandbox = False,
    allow_loss: Annotated[
        list[str] | None,
        typer.Option(metavar="CLUSTER/POOL", help="Allow stopping this pool's jobs."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Give a HyperPod pool the newest image and its cluster's Kubernetes."""
    from accelfleet.cli.stack import opened

    with opened(fleet, stack, sandbox) as target:
        from accelfleet.deploy import LossRefused

        try:
            found = target.stack.upgrade_nodes(pool, allow_loss or [])
        except LossRefused as refusal:
            raise Failure(
                f"{refusal} If you mean it, add --allow-loss {pool}", Status.LOSS
            ) from None
    if as_json:
        print_json([node.model_dump(mode="json") for node in found])
    else:
        out.print(
            f"The cloud is upgrading {pool}. `accelfleet status {target.arguments}` follows it."
        )


def _mend(
    action: Literal["replace", "reboot", "report"],
    fleet: Path,
    id_: str,
    stack: str | None,
    sandbox: bool,
    yes: bool,
    consent: Sequence[str],
    as_json: bool,
    fault: Literal["xid", "performance", "sdc"] = "xid",
) -> None:
    from accelfleet.cli.stack import opened

    with opened(fleet, stack, sandbox) as target:
        from accelfleet.cli.operations import confirm
        from accelfleet.deploy import LossRefused

        try:
            if not yes:
                shown = target.stack.plan_mend(action, id_)
                err.print(_listing(shown.nodes))
                for note in shown.notes:
                    err.print(note)
                shown.require(consent)
                whole = f"all {len(shown.nodes)} nodes of " if shown.nodes[0].slice else ""
                confirm(f"{action.title()} {whole}{shown.name}?")
            if action == "replace":
                done = target.stack.replace_node(id_, consent)
            elif action == "report":
                done = target.stack.report_node(id_, fault, consent)
            else:
                done = target.stack.reboot_node(id_)
        except LossRefused as refusal:
            advice = f"If you mean it, add --allow-loss {refusal.names[0]}"
            raise Failure(f"{refusal} {advice}", Status.LOSS) from None
    if as_json:
        print_json(done.model_dump(mode="json"))
    else:
        print(_listing(done.nodes))
        doing = {"replace": "replacing", "reboot": "rebooting", "report": "repairing"}[action]
        follow = f"accelfleet nodes {target.arguments} {done.nodes[0].pool}"
        out.print(f"\nThe cloud is {doing} {done.name}. `{follow}` shows its progress.")
