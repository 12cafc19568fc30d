"""Read a stack's `Record`, and make one from what release 0.1.0 or 0.2.0 left in its place.

0.2.0 gave the fleet's component the outputs `names`, `stated` and `applied`, exported `cost.basis`,
and had a ledger only with a guard or a budget. 0.1.0 left only the stack's own outputs.
"""

import json
from collections.abc import Iterable, Mapping, Sequence

from accelfleet import kinds
from accelfleet.clouds.errors import CloudError
from accelfleet.config.cluster import SYSTEM_POOL
from accelfleet.config.data import Json, at, digest
from accelfleet.config.fleet import FleetSpec
from accelfleet.config.outputs import FleetOutputs, PoolOutputs
from accelfleet.kinds import meters, names, released
from accelfleet.kinds.common import FLEET_TYPE, LEDGER_TYPE
from accelfleet.kinds.holding import Holding, Resource, flat
from accelfleet.kinds.meters import Meter
from accelfleet.plan import cost
from accelfleet.plan.exported import outputs_of, quotas_deployed
from accelfleet.plan.guard import budget, edits, ledger
from accelfleet.plan.guard.digests import on_disk
from accelfleet.plan.guard.record import KEY, VERSION, Record
from accelfleet.plan.guard.renames import Quotas
from accelfleet.plan.guard.terms import Term
from accelfleet.plan.plan import quotas_of
from accelfleet.plan.steps import root_of

_Facts = dict[str, Json]
"""Some of what is known of each pool, request and team."""


def finished(resources: Iterable[Resource]) -> Record:
    """The record of a stack's last whole update."""
    saved = next((one.outputs for one in resources if one.type == FLEET_TYPE), {})
    return _current(saved) or Record.with_parts(
        names=saved.get("names"), stated=saved.get("stated"), digests=saved.get("applied")
    )


def of_ledger(inputs: Json, resources: Iterable[Resource] = ()) -> Record:
    """The record in a ledger's inputs or outputs. `resources` complete one of 0.2.0."""
    if record := _current(inputs):
        return record
    held = released.caught_up(Record(inputs).holdings, resources)
    return Record.with_parts(
        names={one.origin: one.name for one in held if one.origin},
        holdings=ledger.rewritten(held),
        meters=inputs.get("meters"),
    )


def _current(properties: Json) -> Record | None:
    if not isinstance(stored := properties.get(KEY), dict):
        return None
    if stored["version"] > VERSION:
        raise CloudError(
            "A newer accelfleet has updated this stack, and this one cannot read its record. "
            "Nothing was changed. Upgrade accelfleet."
        )
    return Record(stored)


def started(resources: Iterable[Resource]) -> Record:
    """The record of a stack's last update, even if that stopped short."""
    return of_ledger(next((one.inputs for one in resources if one.type == LEDGER_TYPE), {}))


def started_terms(resources: Sequence[Resource]) -> dict[str, Term]:
    """The choices and ends of that update, under today's names."""
    return started(resources).terms(root_of(resources).names)


def started_meters(
    resources: Sequence[Resource], wanted: Sequence[Meter], inputs: Json | None = None
) -> list[Meter]:
    """What the file of the last update was billed for, even if that update stopped short.

    The result, like the file's meters in `wanted`, goes by today's names. `inputs` are the
    ledger's, where `resources` lack it.
    """
    root, own = root_of(resources), (one.inputs for one in resources if one.type == LEDGER_TYPE)
    if (billed := of_ledger(inputs or next(own, {})).meters(root.names)) is not None:
        return billed
    moved = names.moves_since(root.outputs, root.names)
    wanted = budget.renamed(wanted, {new: old for old, new in moved.items()})
    basis = at(root.outputs, "cost.basis")
    return budget.renamed(cost.parsed(basis) if basis else _billed(root.outputs, wanted), moved)


def _billed(exported: Json, wanted: Sequence[Meter]) -> list[Meter]:
    """Meters from each pool's machine and size. The rest is as the file has it, at list prices."""
    pools = FleetOutputs.model_validate({"pools": exported.get("pools", {})}).pools
    clusters = exported.get("clusters", {})
    sizes = {name: (pool.nodes.min, pool.nodes.max) for name, pool in pools.items()}
    requests = {f"tpu_requests/{name}" for name in exported.get("tpu_requests", {})}
    sizes |= {meter.name: meter.size for meter in wanted if meter.name in requests}
    billed = [
        meter._replace(price=None)
        for meter in budget.resized(wanted, sizes)
        if meter.name not in pools and (meter.pool or meter.name.split()[0] in clusters)
    ]
    for name, pool in pools.items():
        parts = released.billed_as(pool, clusters.get(name.partition("/")[0], {}))
        machine = meters.machine(name, parts, sizes[name])
        billed.append(machine._replace(prepaid=pool.capacity in meters.PREPAID))
    return billed


def sketches(
    resources: Sequence[Resource], held: Sequence[tuple[Resource, Holding]], fleet: FleetSpec
) -> tuple[Record, Record]:
    """For a stack that saved no keys: a record of what its outputs tell, and one of the file.

    Both have the same few keys and facts, so that they can be compared.
    """
    deployed = outputs_of(resources)
    requests = {one.name: of.inputs for of, one in held if one.sort.role == "request"}
    slices = {name: released.slices_in(inputs) for name, inputs in requests.items()}
    was = _keys(deployed.pools, slices, quotas_deployed(deployed))
    now = _keys(fleet.named_pools(), released.declared_slices(fleet), quotas_of(fleet))

    asked = _facts(fleet.named_pools(), quotas_of(fleet), fleet.teams)
    had = _facts(deployed.pools, quotas_deployed(deployed), fleet.teams if deployed.pools else ())
    had |= {f"teams/{team}": {"gone": True} for team in deployed.teams if team not in fleet.teams}
    reservations = {one.name: one.reservation for _, one in held if one.sort.role == "pool"}
    for one in kinds.declared(fleet, on_disk(fleet)[0]):
        if one.name in requests:
            asked[one.name] = {"request": one.settings["request"]}
            had[one.name] = {"request": released.request_digest(requests[one.name])}
        elif one.sort.role == "pool" and one.name in reservations and (named := _reserved(one)):
            asked.setdefault(one.name, {})["reservation"] = _last(named)
            had.setdefault(one.name, {})["reservation"] = _last(reservations[one.name])
    # What the stack does not tell is taken to be as the file has it.
    had = {name: asked.get(name, {}) | had.get(name, {}) for name in asked | had}
    return _sketch(was if deployed.pools or requests else {}, had), _sketch(now, asked)


def _sketch(stated: edits.Stated, facts: _Facts) -> Record:
    digests = {name: digest(own) for name, own in facts.items()}
    return Record.with_parts(stated=json.dumps(stated), digests=digests)


def _keys(
    pools: Mapping[str, PoolOutputs], slices: Mapping[str, str], quotas: Quotas
) -> edits.Stated:
    keys: _Facts = {}
    for name, pool in pools.items():
        size = {"slices": pool.slices} if pool.slices else {"nodes": pool.nodes}
        if not name.endswith(f"/{SYSTEM_POOL}"):  # Its defaults are the release's, not the file's.
            own = {"machine": pool.machine, "topology": pool.topology, "capacity": pool.capacity}
            keys[name] = own | size
    keys |= {name: {"tpu": tpu} for name, tpu in slices.items()}
    for (team, name), slots in quotas.items():
        if slots:
            keys.setdefault(f"teams/{team}", {})[f"quota.{name}"] = slots
    return {
        name: {key: edits.text_of(value) for key, value in own.items() if value is not None}
        for name, own in keys.items()
    }


def _facts(pools: Mapping[str, PoolOutputs], quotas: Quotas, teams: Iterable[str]) -> _Facts:
    facts: _Facts = {}
    for name, pool in pools.items():
        # The system pool's default machine is the release's choice, and not the file's.
        machine = ["machine"] * (not name.endswith(f"/{SYSTEM_POOL}"))
        facts[name] = pool.model_dump(include={"nodes", "capacity", "topology", *machine})
    for team in teams:
        own = {pool: slots for (owner, pool), slots in quotas.items() if owner == team and slots}
        facts[f"teams/{team}"] = {"quota": own}
    return facts


def _reserved(pool: Holding) -> str | None:
    keys = ("capacity.reservation", "capacity.capacity_block", "capacity.training_plan")
    return next((pool.settings[key] for key in keys if key in pool.settings), None)


def _last(path: str | None) -> str:
    return (path or "").rpartition("/")[2]


def outline_of_outputs(outputs: FleetOutputs) -> Record:
    """For a stack with no ledger: the little that its outputs tell of its holdings."""
    clusters = {name: released.exported_cluster(one) for name, one in outputs.clusters.items()}
    teams = [(team, cluster) for team, clusters in outputs.teams.items() for cluster in clusters]
    requests = {key: _last(one.name) for key, one in outputs.tpu_requests.items()}
    firsts = names.first_names_in(outputs.model_dump())
    return _outline(clusters, outputs.pools, requests, teams, firsts)


def outline_of_fleet(fleet: FleetSpec) -> Record:
    """As little of a file's holdings, to compare with that."""
    clusters = {name: released.declared_cluster(fleet, name) for name in fleet.clusters}
    shared = [name for name in clusters if fleet.queues_of(name) != "none"]
    teams = [(team, c) for c in shared for team in fleet.sharing(c).members(fleet.pools_of(c))]
    requests = {
        k: one.name_in_cloud(fleet.pulumi_name(k, one)) for k, one in fleet.tpu_requests.items()
    }
    return _outline(clusters, fleet.named_pools(), requests, teams, names.first_names(fleet))


def _outline(
    clusters: Mapping[str, Json],
    pools: Mapping[str, PoolOutputs],
    requests: Mapping[str, str],
    teams: Iterable[tuple[str, str]],
    firsts: names.Names,
) -> Record:
    held = [Holding(n, ledger.CLUSTER_OUTLINE, settings=flat(own)) for n, own in clusters.items()]
    for name, pool in pools.items():
        shape = flat(pool.model_dump(include={"machine", "capacity", "topology"}))
        shape["cloud_name"] = pool.names[:1]
        home, size = name.partition("/")[0], (pool.nodes.min, pool.nodes.max)
        held.append(Holding(name, ledger.POOL_OUTLINE, "", home, nodes=size, settings=shape))
    held += [
        Holding(f"tpu_requests/{name}", ledger.REQUEST_OUTLINE, settings={"cloud_name": id_})
        for name, id_ in requests.items()
    ]
    held += [Holding(f"teams/{t}", ledger.TEAM_OUTLINE, firsts.get(on, on), on) for t, on in teams]
    return Record.with_parts(holdings=ledger.written(names.with_origin(h, firsts) for h in held))
