"""A stack's outputs, for people."""

from collections.abc import Iterator, Sequence

from accelfleet.cli.console import out
from accelfleet.cli.rendering import span, table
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
