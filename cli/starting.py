"""The arguments of `init`, `validate` and `schema`, which work on files alone."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from accelfleet.cli.console import print_json
from accelfleet.cli.options import Json


class CloudChoice(StrEnum):
    aws = "aws"
    gcp = "gcp"
    both = "both"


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


def schema(
    of_outputs: Annotated[
        bool, typer.Option("--outputs", help="Print the schema of `outputs --json` instead.")
    ] = False,
) -> None:
    """Print the JSON Schema of a fleet file, for your editor."""
    from accelfleet.config.schema import fleet_schema, outputs_schema

    print_json(outputs_schema() if of_outputs else fleet_schema())
