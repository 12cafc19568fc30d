"""The command line. Commands import what they need when they run, which keeps `validate` fast."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from accelfleet.cli import (
    burn_in,
    catalog,
    diff,
    doctor,
    find,
    help,
    history,
    importing,
    job,
    metrics,
    nodes,
    outputs,
    queues,
    sandbox,
    slots,
)
from accelfleet.cli.console import Failure, Status, print_json
from accelfleet.cli.options import FailOnLoss, Fleet, Json, Markdown, Sandbox, Stack, Yes

if TYPE_CHECKING:
    from accelfleet.plan.plan import Plan

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["--help", "-h"]},
)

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


class CloudChoice(StrEnum):
    aws = "aws"
    gcp = "gcp"
    both = "both"


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"accelfleet {version('accelfleet')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Build and run GPU and TPU clusters on AWS and Google Cloud, from one file.

    Start with `accelfleet init`. `accelfleet COMMAND --help` explains one command.
    """


@app.command()
def init(
    directory: Annotated[
        Path, typer.Argument(metavar="[DIR]", help="The folder to write to. Default: this one.")
    ] = Path(),
    cloud: Annotated[
        CloudChoice,
        typer.Option(metavar="aws|gcp|both", help="The clouds that the fleet uses. Default: both."),
    ] = CloudChoice.both,
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="The fleet's name. Default: ml.")
    ] = None,
    backend: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            help="Keep the state where colleagues can open it: s3://, gs://, azblob://, file:// "
            "or https://api.pulumi.com.",
        ),
    ] = None,
    secrets_provider: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            help="Encrypt the state's secrets with this KMS key, in place of a shared passphrase.",
        ),
    ] = None,
) -> None:
    """Write a small, commented fleet file and its Pulumi project.

    With --backend, a fleet.yaml that is there already is kept, and gets a project.
    """
    from accelfleet.cli.scaffold import scaffold

    clouds = ("aws", "gcp") if cloud is CloudChoice.both else (cloud.value,)
    scaffold(directory, clouds, name, backend, secrets_provider)


@app.command()
def validate(
    fleets: Annotated[
        list[Path], typer.Argument(metavar="FLEET...", help="One or more fleet files.")
    ],
    as_json: Json = False,
) -> None:
    """Check fleet files for mistakes, without a cloud account.

    Each mistake comes with its file, line and fix. Up to 50 are listed for each file.
    """
    from accelfleet.cli.validation import validate_all

    validate_all(fleets, as_json)


@app.command()
def cost(
    fleet: Fleet,
    live: Annotated[
        bool, typer.Option("--live", help="Get today's prices from the clouds.")
    ] = False,
    sandbox: Annotated[
        bool,
        typer.Option("--sandbox", help="Use a simulated cloud, for --live and for `fallbacks`."),
    ] = False,
    as_json: Json = False,
    stack: Stack = None,
) -> None:
    """Show what a fleet costs, by pool and by team.

    Prices are list prices in US dollars. It exits 4 if the fleet is over its budget.
    """
    from accelfleet.cli.cost import print_cost

    print_cost(fleet, live, stack, sandbox, as_json)


@app.command()
def where(
    name: Annotated[str, typer.Argument(metavar="NAME", help="Such as h100, v6e or p5.48xlarge.")],
    cloud: Annotated[str | None, typer.Option(metavar="aws|gcp", help="Only this cloud.")] = None,
    regions: find.Regions = None,
    as_json: Json = False,
) -> None:
    """Show which zones sell an accelerator or machine, cheapest first."""
    from accelfleet.cli.cost import print_offers
    from accelfleet.plan.where import BadSearch

    try:
        print_offers(name, cloud, tuple(regions or ()), as_json)
    except BadSearch as error:
        raise Failure(str(error), Status.BAD_INPUT) from None


@app.command()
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


@app.command()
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


@app.command()
def refresh(fleet: Fleet, stack: Stack = None, sandbox: Sandbox = False, yes: Yes = False) -> None:
    """Record changes that were made outside accelfleet.

    It updates Pulumi's state from the cloud. The next `up` then undoes those changes.
    """
    from accelfleet.cli.stack import opened

    with opened(fleet, stack, sandbox) as target:
        from accelfleet.cli import operations

        operations.refresh(target, yes)


@app.command()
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


@app.command()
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


@app.command()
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


@app.command()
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


@app.command()
def schema(
    of_outputs: Annotated[
        bool, typer.Option("--outputs", help="Print the schema of `outputs --json` instead.")
    ] = False,
) -> None:
    """Print the JSON Schema of a fleet file, for your editor."""
    from accelfleet.config.schema import fleet_schema, outputs_schema

    print_json(outputs_schema() if of_outputs else fleet_schema())


app.command("import", short_help="Turn an existing cluster or its definition into a fleet file.")(
    importing.import_
)
app.command()(doctor.doctor)
app.command()(diff.diff)
app.command()(find.find)
app.command()(slots.slots)
app.command()(job.job)
app.command()(queues.queue)
app.command()(queues.why)
app.command()(outputs.outputs)
app.command()(nodes.nodes)
app.command("burn-in")(burn_in.burn_in)
app.command()(history.record)
app.command()(history.usage)
app.command()(metrics.metrics)
app.add_typer(nodes.app, name="node")
app.add_typer(catalog.app, name="catalog")
app.add_typer(sandbox.app, name="sandbox")
help.use_on(app)
