"""The most that GKE's auto-provisioning can bill for. GKE picks the machines: take the dearest."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import cache

from accelfleet.catalog import estimates, gce
from accelfleet.catalog.prices import ON_DEMAND, Item
from accelfleet.config.gke.pool import GkePoolSpec
from accelfleet.config.gke.sections import AutoProvisioning

Parts = Mapping[Item, float]


def charges(
    allowed: AutoProvisioning, pools: Iterable[GkePoolSpec], region: str
) -> Iterator[tuple[str, Parts, int]]:
    """For each limit: its name, what one of it is billed as, and the most."""
    for name, most in (Counter(allowed.accelerators) + _spare(pools)).items():
        yield name, _accelerator(name, region), most
    if allowed.vcpus and allowed.memory_gib:
        yield "CPU and memory", _cpu(allowed.memory_gib / allowed.vcpus, region), allowed.vcpus


def _spare(pools: Iterable[GkePoolSpec]) -> Counter[str]:
    """The limits bind the whole cluster, so GKE may fill an idle pool's room with on-demand nodes.

    An on-demand pool's own line already pays for that.
    """
    spare = Counter[str]()
    for pool in pools:
        machine, vms = pool.gce_machine(), pool.vms()
        if machine.accelerator and pool.capacity.mode != ON_DEMAND:
            name = machine.accelerator.name
            if any(ON_DEMAND in host.modes for host in _hosts().get(name, ())):
                spare[name] += machine.accelerator.per_node * (vms.max - vms.min)
    return spare


@cache
def _hosts() -> dict[str | None, list[gce.GceMachine]]:
    """Machine types, by the accelerator that they hold."""
    hosts: dict[str | None, list[gce.GceMachine]] = {}
    for machine in gce.machines():
        name = machine.accelerator.name if machine.accelerator else None
        hosts.setdefault(name, []).append(machine)
    return hosts


def _accelerator(name: str, region: str) -> Parts:
    """One chip, with its share of the host."""
    choices = []
    for host in _hosts()[name]:
        assert host.accelerator
        if host.accelerator.type == "tpu":
            return {Item("tpu", name, region): 1}
        card = {Item("gpu", name, region): 1} if gce.takes_cards(host.name) else {}
        choices.append({Item("gce", host.name, region): 1 / host.accelerator.per_node, **card})
    return _dearest(choices, Item("gce-share", name, region))


def _cpu(gib_each: float, region: str) -> Parts:
    """One vCPU of the limit. A machine with more memory than that reaches the other limit first."""
    choices = (
        {Item("gce", host.name, region): min(1 / host.vcpus, gib_each * 1024 / host.memory_mib)}
        for host in _hosts()[None]
    )
    return _dearest(choices, Item("gce-share", "vcpu", region))


def _dearest(choices: Iterable[Parts], unpriced: Item) -> Parts:
    def dollars(parts: Parts) -> float:
        found = [
            price.dollars * n for item, n in parts.items() if (price := estimates.price_of(item))
        ]
        return sum(found) if len(found) == len(parts) else 0

    return max(filter(dollars, choices), key=dollars, default={unpriced: 1})
