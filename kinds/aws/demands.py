"""What a pool of either kind demands of its AWS account."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from fractions import Fraction

from accelfleet.clouds.quota import Quota
from accelfleet.config.aws.cluster import AwsPool
from accelfleet.config.data import KeyPath
from accelfleet.kinds.aws.account_facts import Placement
from accelfleet.kinds.preflight import Demand, Draw, outgrows

_INTERFACES = "L-DF5E4CA3"


def of_pool(path: KeyPath, pool: AwsPool, place: Placement, draws: Iterable[Draw]) -> Demand:
    held, nodes, capacity = place.held, pool.nodes, pool.capacity
    if held and capacity.capacity_block and not held.bounds[0]:
        # AWS lowers the minimum too, as it empties a pool whose Capacity Block ends.
        held = replace(held, bounds=(nodes.min, held.bounds[1]))
    start = place.reservation and place.reservation.starts
    again = (
        " Run `up` again after that." if nodes.min and not (start or capacity.training_plan) else ""
    )
    return Demand(
        path=path,
        zones=dict.fromkeys(place.zones, path),
        least=nodes.min if held else nodes.first,
        most=nodes.max,
        now=held.size if held else 0,
        grows=not held or outgrows(nodes.min, nodes.max, held),
        draws=list(draws),
        reservation=capacity.reserved,
        machines=[pool.machine],
        terms=capacity.mode,
        until_then=f"the pool is empty until then.{again}",
    )


def interfaces(place: Placement, region: str, *, efa: bool) -> Iterator[Draw]:
    """What one node takes of the quota on network interfaces, which AWS enforces in each zone."""
    cards = max(len(place.machine.efa_cards) if efa else 0, 1)
    title = f"the quota 'Network interfaces per Region' ({_INTERFACES})"
    for zone in place.zones:
        quota = Quota.on_aws("vpc", _INTERFACES, region, title, zone)
        yield Draw((quota,), Fraction(cards, len(place.zones)), f"network interfaces in {zone}")
