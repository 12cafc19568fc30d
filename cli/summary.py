"""What `up` ends with: what the stack holds, what that costs, what fell back, and what to try."""

from collections.abc import Iterator

from accelfleet import kinds
from accelfleet.cli.console import columns, out
from accelfleet.cli.cost import dollars
from accelfleet.cli.rendering import span
from accelfleet.config import choices
from accelfleet.config.cost_outputs import CostLine, CostOutputs
from accelfleet.config.file.errors import printable
from accelfleet.config.fleet import FleetSpec
from accelfleet.config.money import HOURS_A_MONTH
from accelfleet.config.outputs import FleetOutputs, PoolOutputs
from accelfleet.config.standing import Standing
from accelfleet.plan.cost import listed, money
from accelfleet.plan.fallbacks import described
from accelfleet.plan.sold_out import called

_HEADER = ("Capacity", "Hardware", "Nodes", "Bought as", "An hour", "Guaranteed to")


def print_summary(
    stack: str, fleet: FleetSpec, outputs: FleetOutputs, arguments: str, sandbox: bool
) -> None:
    """`arguments` name this fleet and stack on a command line."""
    out.print(f"\n{'Rehearsed' if sandbox else 'Deployed'} stack {stack}.", style="bold green")
    for name, request in outputs.tpu_requests.items():
        out.print(printable(f"TPU request {name} is {request.state}."))
    if sandbox:
        out.print("This is the sandbox: the machines below are simulated, and nothing is billed.")
    if rows := list(_rows(fleet, outputs)):
        width = len(_HEADER) - (not any(row[-1] for row in rows))
        header, *lines = columns(_HEADER[:width], [row[:width] for row in rows])
        out.print(f"\n{header}", style="bold")
        out.print("\n".join(map(printable, lines)))
    if outputs.cost:
        out.print("\n" + "\n".join(map(printable, _cost(outputs.cost, fleet))))
    if moved := list(_fallbacks(fleet, outputs)):
        out.print("\n" + "\n".join(map(printable, moved)), style="yellow")
    out.print("\nNext:", style="bold")
    for purpose, command in _next_steps(outputs, arguments, sandbox):
        out.print(printable(f"  # {purpose}"), style="dim")
        out.print(printable(f"  {command}"))


def _rows(fleet: FleetSpec, outputs: FleetOutputs) -> Iterator[tuple[str, ...]]:
    cost = outputs.cost
    for name, pool in sorted(outputs.pools.items()):
        price = _price(cost.pools.get(name) if cost else None)
        bought = "not managed" if pool.managed is False else pool.capacity
        yield name, _hardware(pool), span(pool.nodes), bought, price, _teams(name, outputs)
    if not outputs.tpu_requests:
        return
    # The outputs do not say what a request asks for.
    standing = Standing(at=choices.now(), choices=_choices(outputs))
    asked = {one.name: one for one in kinds.declared(fleet.under(standing), {})}
    for key in sorted(outputs.tpu_requests):
        if (one := asked.get(f"tpu_requests/{key}")) and one.nodes:
            price = _price(cost.tpu_requests.get(key) if cost else None)
            chips = f"{one.accelerators} {one.hardware}"
            yield one.name, chips, str(one.nodes[1]), one.mode or "", price, ""


def _hardware(pool: PoolOutputs) -> str:
    if not (one := pool.accelerator):
        return pool.machine
    least, most = (f"{one.per_node * nodes:g}" for nodes in (pool.nodes.min, pool.nodes.max))
    return f"{most if least == most else f'{least} to {most}'} {one.name}"


def _price(line: CostLine | None) -> str:
    return dollars(line.hourly, line.estimate) if line else "-"


def _teams(name: str, outputs: FleetOutputs) -> str:
    cluster, _, pool = name.partition("/")
    own = {team: on[cluster].quota.get(pool) for team, on in outputs.teams.items() if cluster in on}
    return listed([f"{team} {slots}" for team, slots in sorted(own.items()) if slots], 3)


def _cost(cost: CostOutputs, fleet: FleetSpec) -> Iterator[str]:
    yield f"In all, it costs {dollars(cost.hourly)} an hour, or {dollars(cost.monthly)} a month."
    notes = []
    if fleet.budget:
        notes.append(f"Its budget is {money(fleet.budget.an_hour * HOURS_A_MONTH)} a month.")
    if cost.estimated.max:
        notes.append(f"Up to {money(cost.estimated.max)} an hour is estimated, and marked ~.")
    if notes:
        yield " ".join(notes)
    if cost.unpriced:
        yield f"Left out, because no price is known: {listed(cost.unpriced)}"


def _choices(outputs: FleetOutputs) -> dict[str, int]:
    """The choice of each pool and request that is not at its first."""
    pools = {name: one.choice for name, one in outputs.pools.items() if not one.emptied}
    requests = {f"tpu_requests/{key}": one.choice for key, one in outputs.tpu_requests.items()}
    return {name: choice for name, choice in (pools | requests).items() if choice}


def _fallbacks(fleet: FleetSpec, outputs: FleetOutputs) -> Iterator[str]:
    for name, choice in _choices(outputs).items():
        if spec := fleet.obtainables().get(name):
            yield f"{name} fell back, and found stock at {called(fleet, name, choice)}."
            yield f"Its first choice is {described(spec, 0)}."


def _next_steps(outputs: FleetOutputs, arguments: str, sandbox: bool) -> Iterator[tuple[str, str]]:
    yield "Live nodes, requests and quotas", f"accelfleet status {arguments}"
    yield (
        "Slot classes, team queues, and a new member's first job",
        (f"accelfleet outputs {arguments}"),
    )
    if sandbox:
        yield "Failures to rehearse, such as a preemption", "accelfleet sandbox inject"
        return  # The lines that sign in to a cluster would reach a real cloud.
    for name, cluster in outputs.clusters.items():
        if cluster.kubeconfig_command:
            yield f"A kubeconfig for {name}", cluster.kubeconfig_command
        elif cluster.shell_command:
            role = f", under a profile that assumes {cluster.shell_role}"
            shell = f"A shell on a node of {name}{role * bool(cluster.shell_role)}"
            yield shell, cluster.shell_command
