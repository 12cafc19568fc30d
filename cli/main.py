"""The command line. Commands import what they need when they run, which keeps `validate` fast."""

from typing import Annotated

import typer

from accelfleet.cli import (
    burn_in,
    catalog,
    changing,
    cost,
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
    starting,
    watching,
)

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["--help", "-h"]},
)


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


app.command()(starting.init)
app.command()(starting.validate)
app.command()(starting.schema)
app.command()(cost.cost)
app.command()(cost.where)
app.command()(changing.preview)
app.command()(changing.up)
app.command()(changing.refresh)
app.command()(changing.destroy)
app.command()(watching.status)
app.command()(watching.heal)
app.command()(watching.expire)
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
