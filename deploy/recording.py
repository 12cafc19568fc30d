"""Read what a stack holds and what runs on it, and add that to the usage store."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from accelfleet import kinds
from accelfleet.clouds import threads
from accelfleet.clouds.clients import Clouds
from accelfleet.clouds.reservation import Reservation
from accelfleet.config import choices
from accelfleet.config.file.loader import Loaded
from accelfleet.config.fleet import FleetSpec
from accelfleet.config.outputs import PoolOutputs
from accelfleet.deploy import choosing
from accelfleet.deploy.draft import clouds_of
from accelfleet.deploy.engine.run import Engine
from accelfleet.deploy.engine.state import State
from accelfleet.deploy.errors import BadRequest, DeployError
from accelfleet.deploy.midway import clusters_of, with_owed
from accelfleet.deploy.nodes import census
from accelfleet.deploy.queues import Clusters
from accelfleet.jobs.history import store as stores
from accelfleet.jobs.history.models import Recorded
from accelfleet.jobs.history.period import written
from accelfleet.jobs.history.readings import (
    LONGEST_GAP,
    FleetReading,
    JobSighting,
    PoolReading,
    PoolTerms,
)
from accelfleet.jobs.history.sightings import NEEDS, MeteredCluster
from accelfleet.jobs.queues.cluster import QueuesUnreadable
from accelfleet.kinds import names
from accelfleet.kinds.holding import Holding
from accelfleet.kinds.live import UNREAD
from accelfleet.plan import cost, metering
from accelfleet.plan.exported import outputs_of
from accelfleet.plan.guard import stack_cost
from accelfleet.plan.metering import Billed, Charge, billed_as


def record(engine: Engine, loaded: Loaded, store: str | Path | None, rehearsed: bool) -> Recorded:
    """It takes no lock on the stack, and locks the store only once all has been read."""
    stack = engine.stack.name.rpartition("/")[2]
    owner = stores.StoreOwner(loaded.fleet.name, stack, rehearsed)
    path = owner.path_beside(loaded.path) if store is None else Path(store)
    fleet = choosing.remembered(engine, loaded.fleet)
    clouds = clouds_of(fleet)
    state = with_owed(clouds, State.of(engine.stack, fleet))
    found, notes = read(clouds, fleet, state, clusters_of(fleet, state))
    try:
        with stores.writing(path, owner) as records:
            last, added = records.last(found.at) or found.at, records.add(found)
            newest = datetime.fromtimestamp(records.last() or found.at, UTC)
    except stores.HistoryError as error:
        failure = DeployError if isinstance(error, stores.StoreFailed) else BadRequest
        raise failure(str(error)) from None
    if not added:
        notes.append(
            f"Nothing was added, because the store has a newer record, from {written(newest)}. "
            "Either another `record` has just run, or this machine's clock has gone back."
        )
    elif found.at - last > LONGEST_GAP:
        notes.append(
            f"The time since the last record, at {written(datetime.fromtimestamp(last, UTC))}, is "
            f"left out of `usage`. Record at least every {LONGEST_GAP // 60} minutes."
        )
    jobs = (job for own in found.jobs.values() for job in own)
    return Recorded(
        store=path,
        at=datetime.fromtimestamp(found.at, UTC),
        added=added,
        pools=len(found.pools) - len(found.unread),
        jobs=sum(bool(job.amounts) and job.finished is None for job in jobs),
        unread=sorted(found.names[key] for key in found.unread),
        notes=notes,
    )


def read(
    clouds: Clouds, fleet: FleetSpec, state: State, clusters: Clusters
) -> tuple[FleetReading, list[str]]:
    """A stack as it is now, and what could not be read of it."""
    now, every = choices.now(), stack_cost.ours([*state.holdings, *state.watched])
    holdings = [one for one in every if one.sort.role in ("pool", "request")]
    firsts = names.first_names(fleet)
    sites = [s for s in clusters.sites.values() if s.teams and s.name in clusters.readers]
    with threads.readers() as beside:
        asked = beside.submit(clusters.read, sites, {plural: {} for plural in NEEDS})
        counts, notes = _counts(clouds, state, holdings)
    metered = {site.name: MeteredCluster(site, firsts[site.name]) for site in asked.result()}
    jobs: dict[str, Sequence[JobSighting]] = {}
    strangers: set[str] = set()
    called: dict[str, str] = {}
    for cluster in metered.values():
        called |= {cluster.team_key(team): f"teams/{team}" for team in cluster.site.teams}
        try:
            strangers |= cluster.strangers()
            jobs[cluster.first_name] = cluster.sightings() if cluster.quotas else []
        except QueuesUnreadable as error:
            notes.append(f"The jobs of {cluster.site.name} were not recorded. {error}")

    deployed = outputs_of(state.resources).pools
    groups: dict[str, list[tuple[Charge, float]]] = defaultdict(list)
    devices: dict[str, str | None] = {}
    terms: dict[str, PoolTerms] = {}
    described, bought = fleet.named_pools() | deployed, partial(_reservation, clouds)
    for charge in metering.bill(
        fleet, state.resources, every, lambda one: counts.get(billed_as(one)), bought, now
    ):
        if not (one := charge.machines_of):
            continue
        pool, home = one.name.partition("/")[2], metered.get(one.cluster or "")
        if not one.sort.in_cluster and firsts.get(one.name, one.key[0]) != one.key[0]:
            key = one.key[0]  # The file gives its name to another pool, which `up` will refuse.
            called[key] = one.name
        elif home and pool in home.site.meters:
            key = home.key_of(pool)
            called[key] = f"{one.cluster}/{'+'.join(home.group_of(pool))}"
            terms[key] = _shared(home, pool, home.first_name in jobs, key in strangers)
        else:
            key = firsts.get(one.name) or _first_name(one, deployed.get(one.name))
            called[key] = one.name
        groups[key].append((charge, one.per_node or 1))
        own = described.get(one.name)
        device = own.accelerator.name if own and own.accelerator else one.hardware
        devices.setdefault(key, device if one.per_node else None)
    pools = {}
    for key, parts in groups.items():
        held, priced = _priced(parts)
        more = priced | {"accelerator": devices[key]}
        pools[key] = PoolReading(held, terms.get(key, PoolTerms()).model_copy(update=more))
    return FleetReading(now.timestamp(), pools, jobs, called), list(dict.fromkeys(notes))


def _first_name(one: Holding, deployed: PoolOutputs | None) -> str:
    """Of a pool or request that is not in the file."""
    home, _, own = one.key[0].partition("/")
    return f"{home}/{deployed.renamed_from or one.name.partition('/')[2] if deployed else own}"


def _shared(cluster: MeteredCluster, pool: str, is_read: bool, strangers: bool) -> PoolTerms:
    if not is_read:
        return PoolTerms(use="unread", quotas=cluster.deployed_quotas(pool))
    if quotas := cluster.quotas.get(cluster.key_of(pool)):
        return PoolTerms(use="queued", quotas=quotas, strangers=strangers)
    return PoolTerms()


def _counts(
    clouds: Clouds, state: State, holdings: Sequence[Holding]
) -> tuple[dict[Billed, int], list[str]]:
    """The machines of each holding that could be read, and why others could not."""
    pools = {one.name for one in holdings if one.sort.role == "pool"}
    found = census(clouds, state, pools, jobs=())
    machines = metering.machines(found.found)
    listed = pools - found.unlisted.keys()
    counts = {billed_as(one): machines[billed_as(one)] for one in holdings if one.name in listed}
    others, notes = [one for one in holdings if billed_as(one) not in counts], []
    live = kinds.read_all(clouds, others)
    for one in others:
        seen = live.get(one.key)
        if not seen or seen.spent:
            counts[billed_as(one)] = 0
        elif one.sort.role == "request" and seen.status != UNREAD:
            counts[billed_as(one)] = metering.of_request(one, seen.status)
        else:
            why = found.unlisted.get(one.name, seen.message)
            notes.append(f"What {one.name} holds was not recorded. {why}")
    return counts, notes


def _reservation(clouds: Clouds, one: Holding) -> Reservation:
    return kinds.of(one).reservation(clouds, one, str(one.reservation))


def _priced(parts: Sequence[tuple[Charge, float]]) -> tuple[float | None, dict[str, object]]:
    """What one pool holds, and its price for each accelerator.

    `parts` are the charges for its machines, each with the accelerators of one.
    """
    held = [(one, one.count, each) for one, each in parts if one.count]
    # A pool with no nodes still has a price, for the jobs that ran on it between two records.
    weighed = held or [(parts[-1][0], 1, parts[-1][1])]
    amount = sum(count * each for _, count, each in weighed)
    dollars = [count * one.rate for one, count, _ in weighed if one.rate is not None]
    price: dict[str, object] = {
        "rate": round(sum(dollars) / amount, 9) if len(dollars) == len(weighed) else None,
        "estimate": any(cost.is_estimated(one.meter) for one, _, _ in weighed),
    }
    is_read = all(one.count is not None for one, _ in parts)
    return float(amount * bool(held)) if is_read else None, price
