"""`accelfleet import`: a fleet file from another tool's definition, or from what is in a cloud."""

import re
import sys
from contextlib import ExitStack
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from accelfleet.cli.console import Failure, Status, print_json, warn
from accelfleet.cli.sandbox import enter

if TYPE_CHECKING:
    from accelfleet.importers.result import Imported


def import_(
    source: Annotated[
        str,
        typer.Argument(
            metavar="SOURCE",
            help="An eksctl or CreateCluster file, eks:NAME, gke:PROJECT/LOCATION/NAME, "
            "hyperpod:NAME or tpu:PROJECT/ZONE.",
        ),
    ],
    region: Annotated[
        str | None, typer.Option(metavar="R", help="The AWS region, where SOURCE does not say.")
    ] = None,
    adopt: Annotated[
        bool, typer.Option("--adopt", help="Have `up` take over an EKS or GKE cluster's pools.")
    ] = False,
    sandbox: Annotated[bool, typer.Option("--sandbox", help="Read from the local cloud.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print only JSON.")] = False,
) -> None:
    """Print a fleet file for a cluster definition, a live cluster or live TPU requests."""
    from accelfleet.importers.formats import import_file

    if region is not None and not re.fullmatch(r"[a-z]{2,4}(-[a-z]+)+-[0-9]", region):
        message = f"--region {region!r} is not an AWS region. Write it as in us-west-2."
        raise Failure(message, Status.BAD_INPUT)
    scheme, colon, name = source.partition(":")
    with ExitStack() as cleanup:
        if colon and scheme in ("eks", "gke", "hyperpod", "tpu"):
            if sandbox:
                enter(cleanup)
            imported = _live(scheme, name, region, adopt)
        elif adopt:
            message = "--adopt is for a live cluster. Name it as in eks:NAME, or remove --adopt."
            raise Failure(message, Status.BAD_INPUT)
        else:
            imported = import_file("/dev/stdin" if source == "-" else source, region)
    for field in imported.left:
        warn(f"{source}{f':{field.line}' if field.line else ''}: not carried over: {field}")
    for note in imported.notes:
        warn(note)
    if as_json:
        left = list(map(asdict, imported.left))
        data = {"fleet": imported.fleet, "text": imported.text, "not_carried_over": left}
        print_json(data | {"notes": imported.notes})
    else:
        sys.stdout.buffer.write(imported.text.encode())  # A fleet file is UTF-8 in any locale.


def _live(scheme: str, name: str, region: str | None, adopt: bool) -> "Imported":
    """Each importer loads its own cloud's SDK. HyperPod's and the TPU requests' always adopt."""
    if scheme == "eks":
        from accelfleet.cli.import_eks import import_eks

        return import_eks(name, region, adopt)
    if scheme == "gke":
        from accelfleet.cli.import_gke import import_gke

        return import_gke(name, region, adopt)
    if scheme == "tpu":
        from accelfleet.cli.import_tpu import import_tpu

        return import_tpu(name, region)
    from accelfleet.cli.import_hyperpod import import_live

    return import_live(name, region)
