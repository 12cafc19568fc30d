"""Hold GKE clusters and TPU requests against their project, before anything is created."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING

from accelfleet.clouds.gcp.addresses import Address, User
from accelfleet.clouds.threads import side_by_side
from accelfleet.config.base import Finding, Problem
from accelfleet.config.gcp.settings import GcpSettings
from accelfleet.config.gke.cluster import GkeSpec
from accelfleet.config.tpu.request import TpuRequestSpec
from accelfleet.kinds import reservations
from accelfleet.kinds.gke import preflight as gke
from accelfleet.kinds.gke.holdings import NODE_POOL
from accelfleet.kinds.preflight import Demand, Draw, Leaving, within_quotas
from accelfleet.kinds.tpu import preflight as tpu
from accelfleet.kinds.tpu.holdings import REQUEST

if TYPE_CHECKING:
    from accelfleet.clouds.gcp.account import Project

_DRAWS = {NODE_POOL: gke.draws, REQUEST: tpu.draws}


def findings(
    clusters: Mapping[str, GkeSpec],
    requests: Mapping[str, TpuRequestSpec],
    sites: Mapping[str, gke.Deployed],
    gcp: GcpSettings,
    project: Project,
    leaving: Leaving,
    is_to_be_made: Callable[[str], bool],
) -> Iterator[Finding]:
    """What the project says against these clusters and requests.

    `is_to_be_made` tells a reservation that this update makes, which is checked once it has.
    """
    users: list[tuple[Demand, User]] = []
    for name, spec in clusters.items():
        site, home = sites[name], spec.home_zone(gcp)
        pools = {key: pool for key, pool in spec.all_pools(home).items() if pool.managed}
        demands = {key: gke.demand(name, key, pool, home, site) for key, pool in pools.items()}
        users += ((demands[k], "tpu pool" if pools[k].tpu_slice() else "pool") for k in pools)
        yield from gke.unprotected(name, spec, site) if project.signed_in else ()
        yield from gke.findings(name, spec, site, demands, gcp)
    zones = {name: spec.zone or gcp.zone for name, spec in requests.items()}
    existing = side_by_side(partial(tpu.locate, project), zones.values())
    for name, zone in zones.items():
        users += (
            (one, "request") for one in tpu.demands(name, requests[name], zone, existing[zone])
        )
    every = [demand for demand, _ in users]

    def given_up() -> Iterator[tuple[str, Draw]]:
        here = (h for h in leaving() if h.place.get("id", "").startswith(f"projects/{project.id}/"))
        return ((one.name, draw) for one in here for draw in _DRAWS[one.sort](one))

    if project.signed_in:
        made = [
            (d, user) for d, user in users if d.reservation and not is_to_be_made(d.reservation)
        ]
        yield from _on_reservations(made, project)
    yield from _on_sale([demand for demand in every if demand.grows], project)
    yield from within_quotas(every, project.limit, given_up)


def _on_reservations(users: Sequence[tuple[Demand, User]], project: Project) -> Iterator[Finding]:
    named = [
        (Address.of(str(one.reservation), project.id, min(one.zones)), one) for one, _ in users
    ]
    sorts = {address: user for (address, _), (_, user) in zip(named, users, strict=True)}
    for address, found in side_by_side(lambda a: project.reservation(a, sorts[a]), sorts).items():
        own = [demand for other, demand in named if other == address]
        beneath = [demand for other, demand in named if other != address and address.covers(other)]
        yield from reservations.judge(found, own, datetime.now(UTC), beneath)


def _on_sale(growing: Sequence[Demand], project: Project) -> Iterator[Finding]:
    def sold(good: tuple[str, str, str]) -> bool | None:
        zone, kind, name = good
        if kind != "tpu":
            return project.sells(zone, kind, name)
        types = project.tpu_types(zone)
        return None if types is None else name in types

    places = [(demand, zone) for demand in growing for zone in demand.zones]
    answers = side_by_side(sold, ((zone, *good) for d, zone in places for good in d.goods))
    for demand, zone in places:
        missing = [name for kind, name in demand.goods if answers[zone, kind, name] is False]
        if missing:
            advice = demand.availability and demand.availability.advice(zone)
            if "-ai" in zone:
                advice = f"Is AI zone visibility on in {project.id}? {advice or ''}".strip()
            message = (
                f"Not sold here: Google does not offer {missing[-1]} in {zone}. "
                f"{advice or 'Use another zone or machine.'}"
            )
            yield Finding(Problem(demand.zones[zone], message), blocks=True)
