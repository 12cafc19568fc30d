"""`accelfleet slots`: the pod sizes of a machine, of an accelerator's machines, or of a pool."""

from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from accelfleet.catalog.machine import HardwareError, nearest
from accelfleet.cli.console import Failure, Status, columns, out, print_json
from accelfleet.cli.options import Json, Sandbox, Stack

if TYPE_CHECKING:
    from rich.table import Table

    from accelfleet.catalog.nodes import NodeShape
    from accelfleet.catalog.slots import Slots
    from accelfleet.config.slots import SlotPolicy


def slots(
    name: Annotated[
        str,
        typer.Argument(
            metavar="NAME",
            help="A machine (ml.p5.48xlarge), an accelerator (h100, v6e-16) or a fleet file.",
        ),
    ],
    pool: Annotated[
        str | None,
        typer.Argument(metavar="[CLUSTER/POOL]", help="After a fleet file. Default: every pool."),
    ] = None,
    slurm: Annotated[
        bool, typer.Option("--slurm", help="For an ml.* machine that runs Slurm.")
    ] = False,
    threads_per_core: Annotated[
        int | None,
        typer.Option(
            metavar="1|2", min=1, max=2, help="For an ml.* machine. Default: the hardware's."
        ),
    ] = None,
    reserve_cpu: Annotated[
        str | None,
        typer.Option(metavar="CPU", help="CPU to keep free for your DaemonSets, such as 500m."),
    ] = None,
    reserve_memory: Annotated[
        str | None,
        typer.Option(metavar="SIZE", help="Memory to keep free for your DaemonSets, such as 2Gi."),
    ] = None,
    as_json: Json = False,
    stack: Stack = None,
    sandbox: Sandbox = False,
) -> None:
    """Show the pod sizes that fit a machine, an accelerator or a pool.

    A slot is one accelerator with its share of the node's CPU and memory. On a machine with no
    accelerator, it is one vCPU's share. Quotas count slots, and a class is a pod size in slots.
    """
    from pydantic import ValidationError

    from accelfleet.config.slots import Reserve, SlotPolicy

    if pool or name.lower().endswith((".yaml", ".yml", ".json")):
        if slurm or threads_per_core or reserve_cpu or reserve_memory:
            raise Failure(
                "A pool's settings come from the fleet file. Leave out every option but --json.",
                Status.BAD_INPUT,
            )
        _of_fleet(Path(name), pool, as_json, stack, sandbox)
        return
    if "/" in name:
        raise Failure(
            "To see a pool, name its fleet file first, as in "
            f"`accelfleet slots fleet.yaml {name[:100]}`.",
            Status.BAD_INPUT,
        )
    try:
        policy = SlotPolicy(reserve=Reserve(cpu=reserve_cpu, memory=reserve_memory))
    except ValidationError as error:
        faults = (f"--reserve-{e['loc'][0]}: {e['ctx']['error']}" for e in error.errors())
        raise Failure("\n".join(faults), Status.BAD_INPUT) from None
    found = _nodes(name.strip(), slurm, threads_per_core)
    if isinstance(found, list):
        _compare(found, policy, as_json)
    elif as_json:
        print_json(asdict(policy.cut(found[1])))
    else:
        platform, node = found
        _show(platform, policy.reserving(node), policy.cut(node))


def _of_fleet(
    file: Path, wanted: str | None, as_json: bool, stack: str | None, sandbox: bool
) -> None:
    from accelfleet.cli.standing import as_it_stands
    from accelfleet.config.file.loader import load

    clusters = as_it_stands(file, load(file, scripts=False).fleet, stack, sandbox, wanted).pools()
    pools = {f"{name}/{key}": pool for name, own in clusters.items() for key, pool in own.items()}
    cut = {name: pool.slots for name, pool in pools.items() if pool.slots}
    if wanted and wanted not in cut:
        cause = "runs no jobs, so it has no slots" if wanted in pools else "is not a pool"
        raise Failure(f"{wanted[:100]!r} {cause}. {nearest(wanted, cut)}", Status.BAD_INPUT)
    if as_json:
        print_json(asdict(cut[wanted]) if wanted else {name: asdict(cut[name]) for name in cut})
        return
    if not cut:
        out.print("This fleet has no pool that runs jobs.")
    for name in [wanted] if wanted else cut:
        out.print(f"{name}, on {pools[name].machine}: {_count(cut[name])}\n", style="bold")
        out.print(_classes(cut[name]), "")


def _nodes(
    name: str, slurm: bool, threads_per_core: int | None
) -> "tuple[str, NodeShape] | list[tuple[str, NodeShape]]":
    """A machine with its platform or, for an accelerator, a list of those that hold it."""
    from accelfleet.catalog import accelerators, gce, nodes, tpu

    if "." in name:
        return _node(name, slurm, threads_per_core)
    wanted = accelerators.spelt(name)
    if wanted not in tpu.NAMES and wanted.partition("-")[0] in tpu.NAMES:
        chips = tpu.lookup(wanted)
        wanted = chips.machine or chips.generation.name
    with suppress(HardwareError):
        return _node(gce.lookup(wanted).name, slurm, threads_per_core)
    on_aws, on_google = accelerators.on_aws(wanted), accelerators.on_google(wanted)
    on_hyperpod = filter(None, map(accelerators.on_hyperpod, on_aws))
    found = [_node(each, slurm, threads_per_core) for each in on_hyperpod]
    if not (slurm or threads_per_core):
        found += [_node(each.name, False, None) for each in on_aws]
        found += [("GKE", nodes.gke_node(each)) for each in on_google]
    if found:
        return found
    if on_aws or on_google:
        cause = f"--slurm and --threads-per-core are for HyperPod, which has no {wanted} machine."
        raise Failure(cause, Status.BAD_INPUT)
    if wanted in tpu.NAMES:
        cause = f"GKE has no {wanted} machine, and a TPU request is not divided into slots."
        raise Failure(cause, Status.BAD_INPUT)
    raise accelerators.unknown(name)


def _compare(found: list[tuple[str, "NodeShape"]], policy: "SlotPolicy", as_json: bool) -> None:
    cut, refusals = [], []
    for platform, node in found:
        name = f"ml.{node.machine}" if platform.startswith("HyperPod") else node.machine
        try:
            cut.append((platform, name, policy.cut(node)))
        except HardwareError as refusal:  # One that is too small must not hide the others.
            refusals.append(refusal)
    if not cut:
        raise refusals[0]
    if as_json:
        print_json([{"platform": p, "machine": name} | asdict(each) for p, name, each in cut])
        return
    rows = [(name, p, str(each.per_node), each.classes[0].description) for p, name, each in cut]
    print("\n".join(columns(("Machine", "Platform", "Slots", "The smallest pod"), rows)))
    print(f"\nFor all of one machine's pod sizes, name it: `accelfleet slots {rows[0][0]}`.")


def _node(name: str, slurm: bool, threads_per_core: int | None) -> tuple[str, "NodeShape"]:
    from accelfleet.catalog import ec2, gce, nodes

    if name.lower().startswith("ml."):
        machine = ec2.lookup(name)
        if name.lower() not in ec2.hyperpod_types():
            raise Failure(
                f"HyperPod does not offer {name!r}. For plain EKS, ask about {machine.name}.",
                Status.BAD_INPUT,
            )
        if slurm:
            return "HyperPod Slurm", nodes.slurm_node(machine, threads_per_core=threads_per_core)
        return "HyperPod", nodes.hyperpod_node(machine, threads_per_core=threads_per_core)
    if slurm or threads_per_core:
        raise Failure(
            f"--slurm and --threads-per-core are for HyperPod, and {name!r} is not an ml.* type.",
            Status.BAD_INPUT,
        )
    if "." in name:
        return "EKS", nodes.eks_node(ec2.lookup(name), efa=True)
    return "GKE", nodes.gke_node(gce.lookup(name))


def _table(*headers: str, numbers: range) -> "Table":
    from rich.table import Column, Table

    aligned = (
        Column(header, justify="right" if i in numbers else "left", overflow="fold")
        for i, header in enumerate(headers)
    )
    return Table(*aligned, box=None, pad_edge=False)


def _classes(result: "Slots") -> "Table":
    classes = _table("Class", "Slots", "Holds", numbers=range(1, 2))
    for each in result.classes:
        flags = f"\n{' '.join(each.sbatch)}" if each.sbatch else ""
        classes.add_row(each.id, str(each.slots), each.description + flags)
    return classes


def _count(result: "Slots") -> str:
    return f"{result.per_node} slot{'s' * (result.per_node > 1)} to a node"


def _show(platform: str, node: "NodeShape", result: "Slots") -> None:
    cpu = result.per_node * result.slot.cpu_millis
    memory = result.per_node * result.slot.memory_bytes // 2**20
    budget = _table("Where the node goes", "vCPU", "MiB", "Pods", numbers=range(1, 4))
    for cause, cpu_millis, memory_mib, pods in [
        ("Slots", cpu, memory, node.free_pods),
        *((part.cause, part.cpu_millis, part.memory_mib, part.pods) for part in node.deductions),
        ("Rounding", node.free_cpu_millis - cpu, node.free_memory_mib - memory, 0),
        ("Total", node.vcpus * 1000, node.memory_mib, node.max_pods),
    ]:
        budget.add_row(
            cause,
            f"{cpu_millis / 1000:.3f}" if cpu_millis else "",
            f"{memory_mib:,}" if memory_mib else "",
            str(pods or ""),
            style="bold" if cause in ("Slots", "Total") else None,
        )

    out.print(f"{node.machine} on {platform}: {_count(result)}\n", style="bold")
    out.print(_classes(result), "", budget)
