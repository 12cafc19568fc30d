"""A deployed fleet for people: its outputs, and what to do next."""

from collections.abc import Iterator, Sequence

from accelfleet.cli.console import out
from accelfleet.cli.rendering import span, table
from accelfleet.cli.stack import Opened
from accelfleet.config.file.errors import printable
from accelfleet.config.outputs import FleetOutputs, PoolOutputs


def print_outputs(outputs: FleetOutputs) -> None:
    sections: dict[Sequence[str], list[Sequence[str]]] = {
        ("Cluster", "Kind", "Name", "Location", "Status"): [
            (name, c.kind, c.name, c.location, c.status or "")
            for name, c in outputs.clusters.items()
        ],
        ("Pool", "Machine", "Per node", "Nodes", "Bought as"): [
            (name, pool.machine, _devices(pool), span(pool.nodes), pool.capacity)
            for name, pool in outputs.pools.items()
        ],
        ("Pool", "Slot class", "Slots", "Holds"): list(_classes(outputs)),
        ("Team", "Cluster", "Namespace", "Queue"): [
            (team, cluster, found.namespace, found.queue)
            for team, clusters in outputs.teams.items()
            for cluster, found in clusters.items()
        ],
        ("TPU request", "State", "Nodes", "Error"): [
            (name, request.state, ", ".join(request.nodes), request.failed_error or "")
            for name, request in outputs.tpu_requests.items()
        ],
    }
    for header, rows in sections.items():
        if rows:
            out.print(table(header, rows))
            out.print()
    if not any(sections.values()):
        out.print("The stack has no outputs: no `up` has finished on it yet.")


def _devices(pool: PoolOutputs) -> str:
    return f"{pool.accelerator.per_node} {pool.accelerator.name}" if pool.accelerator else "-"


def _classes(outputs: FleetOutputs) -> Iterator[Sequence[str]]:
    for name, pool in outputs.pools.items():
        for index, found in enumerate(pool.slots.classes if pool.slots else ()):
            yield ("" if index else name, found.id, str(found.slots), found.description)


def print_next_steps(outputs: FleetOutputs, target: Opened) -> None:
    verb = "Rehearsed" if target.sandbox else "Deployed"
    out.print(f"\n{verb} stack {target.stack.name}.", style="bold green")
    for name, request in outputs.tpu_requests.items():
        out.print(f"TPU request {name} is {request.state}.")
    steps = {
        "Pools, slot classes and team queues": f"accelfleet outputs {target.arguments}",
        "Live nodes, requests and quotas": f"accelfleet status {target.arguments}",
    }
    proviso = " (not in the sandbox)" if target.sandbox else ""
    for name, cluster in outputs.clusters.items():
        if cluster.kubeconfig_command:
            steps[f"A kubeconfig for {name}{proviso}"] = cluster.kubeconfig_command
        elif cluster.shell_command:
            role = (
                f", under a profile that assumes {cluster.shell_role}" if cluster.shell_role else ""
            )
            steps[f"A shell on a node of {name}{role}{proviso}"] = cluster.shell_command
    out.print("\nNext:")
    for purpose, command in steps.items():
        out.print(f"  # {purpose}", style="dim")
        out.print(printable(f"  {command}"))
