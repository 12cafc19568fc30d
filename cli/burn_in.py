"""`accelfleet burn-in`: test a pool's nodes, or print the test and judge its logs."""

import shlex
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from accelfleet.cli.console import Failure, Status, columns, err, print_json
from accelfleet.cli.options import Fleet, Json, Sandbox, Stack

if TYPE_CHECKING:
    from accelfleet.jobs.burn_in.verdicts import BurnIn
    from accelfleet.jobs.job import Job

_HEADINGS = {
    "matmul": "TFLOPS",
    "copy_on_device": "Memory",
    "copy_from_host": "From host",
    "all_reduce_node": "In node",
    "all_reduce_pair": "In pair",
    "all_reduce_slice": "In slice",
}
_MOST_NAMED = 4


def _option(flag: str, value: str, text: str) -> Any:
    return typer.Option(flag, metavar=value, help=text)


def burn_in(
    fleet: Fleet,
    pool: Annotated[str, typer.Argument(metavar="CLUSTER/POOL", help="The pool to test.")],
    logs: Annotated[
        list[Path] | None, typer.Argument(metavar="[LOG...]", help="With --read, the logs.")
    ] = None,
    nodes: Annotated[
        list[str] | None, _option("--node", "ID", "Test only this node. Repeat for more.")
    ] = None,
    prints: Annotated[
        bool, typer.Option("--print", help="Print the test for kubectl or sbatch. Run nothing.")
    ] = False,
    reads: Annotated[
        bool, typer.Option("--read", help="Judge the logs of a printed test. Run nothing.")
    ] = False,
    image: Annotated[
        str | None, _option("--image", "IMAGE", "An image with PyTorch, or with JAX for TPUs.")
    ] = None,
    env: Annotated[
        list[str] | None, _option("--env", "NAME=VALUE", "Set a variable. Repeat for more.")
    ] = None,
    namespace: Annotated[
        str | None, _option("--namespace", "NAME", "Where the jobs run. Default: default.")
    ] = None,
    team: Annotated[
        str | None, _option("--team", "NAME", "With --print, put the test in this team's queue.")
    ] = None,
    stack: Stack = None,
    sandbox: Sandbox = False,
    as_json: Json = False,
) -> None:
    """Test a pool's idle nodes, and name the slow or broken ones.

    It checks the devices, a matrix product, memory copies and all-reduce. It stops no job and
    replaces no node. The exit status is 5 unless every node passes.
    """
    _check_flags(prints, reads, bool(logs), team, bool(image or env or namespace or team))
    from accelfleet.cli.standing import as_it_stands
    from accelfleet.config.file.loader import load
    from accelfleet.jobs.burn_in.subject import Subject
    from accelfleet.jobs.burn_in.verdicts import judge_logs
    from accelfleet.jobs.options import JobError

    written, named, variables = load(fleet, scripts=False).fleet, nodes or (), env or ()
    try:
        if prints or reads:
            subject = Subject.of(as_it_stands(fleet, written, stack, sandbox, pool), pool)
            words = shlex.join([str(fleet), *["--stack", stack or ""] * bool(stack)])
            if prints:
                jobs = subject.printed(
                    named, image=image, env=variables, namespace=namespace, team=team
                )
                return _print(jobs, f"accelfleet burn-in {words} {pool} --read", as_json)
            return _show(judge_logs(subject, logs or (), named, words), as_json)
        if pool not in written.obtainables():  # Otherwise only the stack knows its machine.
            Subject.of(written, pool).require_kubernetes()
    except JobError as error:
        raise Failure(str(error), Status.BAD_INPUT) from None
    from accelfleet.cli.stack import opened

    with opened(fleet, stack, sandbox) as target, _ended_as_by_ctrl_c():
        made = target.stack.burn_in(
            pool, named, image=image, env=variables, namespace=namespace, arguments=target.arguments
        )
    return _show(made, as_json)


def _check_flags(prints: bool, reads: bool, logs: bool, team: str | None, shapes: bool) -> None:
    faults = {
        "--print and --read are two steps. Leave one out.": prints and reads,
        "--read needs the files that hold the logs, as in --read slurm-42.out.": reads and not logs,
        "To judge logs, add --read. To name a node, use --node.": logs and not reads,
        "--read runs nothing. Leave out --image, --env, --namespace and --team.": reads and shapes,
        "burn-in keeps out of the teams' queues, where it could stop a job. Leave out --team, or "
        "add --print.": team is not None and not prints,
    }
    if message := next((text for text, holds in faults.items() if holds), None):
        raise Failure(message, Status.BAD_INPUT)


@contextmanager
def _ended_as_by_ctrl_c() -> Iterator[None]:
    """Let `kill` and a closed terminal clear up too. Under nohup, a hang-up stays ignored."""
    with ExitStack() as restore:
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) is signal.SIG_DFL:
                signal.signal(number, signal.default_int_handler)
                restore.callback(signal.signal, number, signal.SIG_DFL)
        yield


def _print(jobs: Sequence["Job"], read: str, as_json: bool) -> None:
    from accelfleet.jobs.manifest import as_yaml, manifests
    from accelfleet.jobs.sbatch import sbatch_script

    job = jobs[0]
    if job.partition:
        text = sbatch_script(job)
        data: dict[str, Any] = {"script": text}
        err.print("Run sbatch where `python3` has PyTorch. When the job has ended:")
        err.print(f"  {read} slurm-ID.out")
    else:
        items = [item for one in jobs for item in manifests(one)]
        text, data = as_yaml(items), {"apiVersion": "v1", "kind": "List", "items": items}
        ((key, value),) = job.tags.items()
        own = f"-n {job.namespace} -l {key}={value}"
        err.print(f"It waits for {sum(one.pods for one in jobs)} whole nodes. When it has ended:")
        err.print(f"  kubectl logs {own} -c main --tail=-1 > burn-in.log")
        err.print(f"  {read} burn-in.log")
    if as_json:
        print_json(data)
    else:
        sys.stdout.write(text)


def _show(made: "BurnIn", as_json: bool) -> None:
    from accelfleet.config.file.errors import printable

    if as_json:
        print_json(made.model_dump(mode="json"))
    else:
        print("\n".join(map(printable, _lines(made))))
    if not made.passed:
        raise typer.Exit(Status.ATTENTION)


def _lines(made: "BurnIn") -> Iterator[str]:
    from accelfleet.jobs.burn_in.verdicts import number

    tests = [t for t in _HEADINGS if any(f.test == t for one in made.nodes for f in one.figures)]
    rows, alike = [], dict[tuple[str, str | None], list[str]]()
    for one in made.nodes:
        shown = {str(f.test): "error" if f.value is None else number(f.value) for f in one.figures}
        rows.append([one.id or "?", one.verdict, *(shown.get(test, "-") for test in tests)])
        if one.verdict != "pass":
            alike.setdefault((one.why, one.fix), []).append(one.id or "?")
    yield from columns(["Node", "Verdict", *(_HEADINGS[test] for test in tests)], rows)
    yield ""
    if tests[1:]:
        yield "Copies and all-reduces are in GB/s."
    yield from made.notes
    if made.setup_fault:
        yield from ("", made.setup_fault)
    for (why, fix), ids in alike.items():
        who = ", ".join(ids) if len(ids) <= _MOST_NAMED else f"{len(ids)} nodes"
        yield from ("", f"{who}: {why}", f"  {fix}")
    counts = [sum(one.verdict == word for one in made.nodes if one.id) for word in ("pass", "fail")]
    rest = sum(bool(one.id) for one in made.nodes) - sum(counts)
    yield from ("", f"{made.pool}: {counts[0]} passed, {counts[1]} failed, {rest} untested.")
