"""`accelfleet job`: a manifest that is ready for kubectl, or a script for sbatch."""

import sys
from typing import Annotated, Any

import typer

from accelfleet.cli.console import Failure, Status, err, print_json
from accelfleet.cli.options import Fleet, Sandbox, Stack


def _option(flag: str, value: str, text: str, **limits: Any) -> Any:
    return typer.Option(flag, metavar=value, help=text, **limits)


def job(
    fleet: Fleet,
    pool: Annotated[str, typer.Argument(metavar="CLUSTER/POOL", help="The pool to run on.")],
    command: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[-- COMMAND...]", help="What to run. Default: the image's entry point."
        ),
    ] = None,
    team: Annotated[
        str | None, _option("--team", "NAME", "The team whose quota the job uses.")
    ] = None,
    slot_class: Annotated[
        str | None,
        _option(
            "--class",
            "ID|N",
            "Each pod's size: a class from `slots`, or a number of slots. Default: the smallest.",
        ),
    ] = None,
    gpus: Annotated[
        int | None,
        _option("--gpus", "N", "How many GPUs or other accelerators each pod gets.", min=1),
    ] = None,
    priority: Annotated[
        str | None, _option("--priority", "NAME", "One of the fleet's priorities.")
    ] = None,
    nodes: Annotated[
        int | None,
        _option(
            "--nodes",
            "N",
            "Run on N whole nodes. With --class or --gpus, run N pods of that size.",
            min=1,
        ),
    ] = None,
    slices: Annotated[int | None, _option("--slices", "N", "How many TPU slices.", min=1)] = None,
    image: Annotated[
        str | None, _option("--image", "IMAGE", "The container image. Default: busybox.")
    ] = None,
    name: Annotated[
        str | None, _option("--name", "NAME", "The job's name. Default: a new name for each run.")
    ] = None,
    env: Annotated[
        list[str] | None, _option("--env", "NAME=VALUE", "Set a variable. Repeat for more.")
    ] = None,
    env_secrets: Annotated[
        list[str] | None,
        _option("--env-secret", "NAME=SECRET/KEY", "Set a variable from a Kubernetes Secret."),
    ] = None,
    service_account: Annotated[
        str | None, _option("--service-account", "NAME", "The pods' Kubernetes service account.")
    ] = None,
    mounts: Annotated[
        list[str] | None,
        _option("--mount", "NAME:PATH", "Mount fsx, jobs or gs://BUCKET. Repeat for more."),
    ] = None,
    restarts: Annotated[
        int | None,
        _option(
            "--restarts",
            "N",
            "How many times to restart a failed job. Default: 0, or 4 for multislice.",
            min=0,
            max=1000,
        ),
    ] = None,
    time_limit: Annotated[
        str | None,
        _option("--time-limit", "DURATION", "Stop the job once it has run this long, such as 6h."),
    ] = None,
    pod_network: Annotated[
        bool, typer.Option("--no-host-network", help="Keep multislice pods off the host's network.")
    ] = False,
    no_wait: Annotated[
        bool, typer.Option("--no-wait", help="Start each pod without waiting for the others.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not YAML.")] = False,
    stack: Stack = None,
    sandbox: Sandbox = False,
) -> None:
    """Print a job for a pool, ready for kubectl or sbatch.

    It has the pool's node selectors and the team's queue. On several nodes, it also sets the
    variables with which PyTorch and JAX processes find each other. It submits nothing.
    """
    from accelfleet.cli.standing import as_it_stands
    from accelfleet.config.file.loader import load
    from accelfleet.jobs.job import plan
    from accelfleet.jobs.manifest import as_yaml, manifests
    from accelfleet.jobs.notes import notes
    from accelfleet.jobs.options import JobError, Wish
    from accelfleet.jobs.sbatch import sbatch_script

    wish = Wish(
        pool,
        team=team,
        slot_class=slot_class,
        gpus=gpus,
        priority=priority,
        nodes=nodes,
        slices=slices,
        name=name,
        image=image,
        command=command or (),
        env=env or (),
        env_secrets=env_secrets or (),
        service_account=service_account,
        mounts=mounts or (),
        restarts=restarts,
        time_limit=time_limit,
        host_network=not pod_network,
        wait=not no_wait,
    )
    try:
        planned = plan(
            as_it_stands(fleet, load(fleet, scripts=False).fleet, stack, sandbox, pool), wish
        )
    except JobError as error:
        raise Failure(str(error), Status.BAD_INPUT) from None
    for note in notes(planned):
        err.print(note)
    if planned.partition:
        text = sbatch_script(planned)
        data: dict[str, Any] = {"script": text}
    else:
        items = manifests(planned)
        text = as_yaml(items)
        data = {"apiVersion": "v1", "kind": "List", "items": items} if items[1:] else items[0]
    if as_json:
        print_json(data)
    else:
        sys.stdout.write(text)
