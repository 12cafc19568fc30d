"""What an update does with each node pool of a cluster, from the state and the live pools."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from accelfleet.config.base import Finding, Problem
from accelfleet.config.cluster import POOL_LABEL, Taint
from accelfleet.config.data import Json, at, items_at
from accelfleet.config.fleet import FleetSpec
from accelfleet.config.gcp.settings import GcpSettings
from accelfleet.config.gke.cluster import GkeSpec
from accelfleet.config.gke.labels import NETWORK_PROFILE_LABEL
from accelfleet.config.gke.pool import GkePoolSpec, selection_problem
from accelfleet.config.outputs import Bounds
from accelfleet.kinds import takeover
from accelfleet.kinds.common import name_of
from accelfleet.kinds.gke import facts
from accelfleet.kinds.gke.holdings import NODE_POOL, is_adopted, machine_key, path_of
from accelfleet.kinds.gke.preflight import Deployed
from accelfleet.kinds.holding import Holding, Resource
from accelfleet.kinds.live import Live
from accelfleet.kinds.takeover import Sighting, Tenure, Treatment

_AT_REST = ("RUNNING", "RUNNING_WITH_ERROR", "RECONCILING")
"""The provider waits for the last of these to end."""


@dataclass(frozen=True)
class Handling:
    """What is done with one node pool."""

    treatment: Treatment = Treatment.BUILD
    path: str = ""
    model: Live | None = None
    """What its inputs are taken from: itself, or for a new slice an adopted one of its pool."""
    is_new: bool = False
    """It is a new slice, to be made like `model`."""
    was_adopted: bool = False
    knows_taints: bool = False
    """The state has taints for it. An import records none."""
    readable_metadata: Json | None = field(default=None, repr=False)
    """Its metadata as the state has it, where what is encrypted reads as ciphertext."""


@dataclass
class Decision:
    """Paths start at the cluster's name."""

    handlings: dict[str, Handling] = field(default_factory=dict)
    """By name in GKE. A node pool that is not here is accelfleet's own."""
    refusals: list[Problem] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)


def decide(
    name: str, spec: GkeSpec, site: Deployed, gcp: GcpSettings, records: Sequence[Json] | None
) -> Decision:
    """`records` are the stack's state, or None if that could not be read."""
    decision, home, cluster = Decision(), spec.home_zone(gcp), path_of(name, spec, gcp)
    held = {
        record.get("id"): record
        for record in records or ()
        if record["type"] == NODE_POOL.token
        and not (record.get("external") or record.get("delete"))
    }
    # Each that the stack holds is either in the file, which `validate` has checked, or leaving.
    others = {n: one for n, one in site.every.items() if f"{cluster}/nodePools/{n}" not in held}
    for key, pool in spec.pools.items():
        paths = {one: f"{cluster}/nodePools/{one}" for one in pool.node_pools(key)}
        own_records = {one: held[path] for one, path in paths.items() if path in held}
        inputs = {one: record.get("inputs") or {} for one, record in own_records.items()}
        homes = {name_of(record["parent"]) for record in own_records.values()}
        other = min(homes - {f"{name}/{pool.first_name(key)}"}, default=None)
        if not (pool.made_elsewhere or any(map(is_adopted, inputs.values()))):
            continue
        where = (name, "pools", key)
        if records is None or (not site.known and (pool.managed or inputs)):
            unread = "The stack's state" if records is None else "The cluster's node pools"
            message = (
                f"{unread} could not be read, so accelfleet cannot tell how to leave this pool's "
                "nodes as they are. Run this again once that works."
            )
            decision.refusals.append(Problem(where, message))
        elif not site.known:
            decision.handlings |= dict.fromkeys(paths, Handling(Treatment.OBSERVE))
        else:
            own = _of_pool(key, pool, paths, inputs, site, home, gcp.project, other)
            own.findings += _selected_too(key, pool, others)
            decision.handlings |= own.handlings
            decision.refusals += (one.under(*where) for one in dict.fromkeys(own.refusals))
            decision.findings += (
                Finding(one.problem.under(*where), one.blocks)
                for one in dict.fromkeys(own.findings)
            )
    return decision


def _of_pool(
    key: str,
    pool: GkePoolSpec,
    paths: Mapping[str, str],
    inputs: Mapping[str, Json],
    site: Deployed,
    home: str,
    project: str,
    held_as: str | None,
) -> Decision:
    decision, sightings = Decision(), dict[str, Sighting]()
    for name, vms in pool.node_pools(key).items():
        live, tenure = site.pools.get(name), Tenure.NONE
        if name in inputs:
            tenure = Tenure.ADOPTED if is_adopted(inputs[name]) else Tenure.MADE
        differences = [*facts.differences(pool, vms, live, home, project)] if live else []
        if tenure is Tenure.ADOPTED and pool.managed:
            recorded = facts.differences(pool, vms, facts.as_recorded(inputs[name]), home, project)
            edited = {one.key for one in recorded if one.replaces}
            # Only an edit of the file may replace it, since only that is a loss to the ledger.
            moved = [one for one in differences if one.replaces and one.key not in edited]
            differences = [one for one in differences if one not in moved]
            fix = "It was changed outside this stack, and stays so. Change it back, or write that."
            decision.findings += (
                Finding(Problem((one.key,), f"{one} {fix}"), one.misleads) for one in moved
            )
        sightings[name] = Sighting(
            name=f"node pool {name!r}",
            tenure=tenure,
            exists=bool(live),
            held_as=held_as if name in inputs else None,
            differences=differences,
            unadoptable=[*unadoptable(live)] if live else (),
        )
    treatments = {name: takeover.treatment(pool, seen) for name, seen in sightings.items()}
    adopted = [n for n, seen in sightings.items() if seen.exists and seen.tenure is Tenure.ADOPTED]
    for name, seen in sightings.items():
        handling = Handling(
            treatments[name],
            paths[name],
            site.pools.get(name),
            was_adopted=seen.tenure is Tenure.ADOPTED,
            knows_taints=bool(items_at(inputs.get(name), "nodeConfig.taints")),
            readable_metadata=at(inputs.get(name), "nodeConfig.metadata"),
        )
        if pool.managed and not seen.exists and (adopted or (inputs and name not in inputs)):
            # A slice that a pool in service lacks is made like the others.
            kept = next((one for one in adopted if treatments[one] is Treatment.KEEP), None)
            handling = replace(handling, treatment=Treatment.BUILD)
            if kept:
                handling = Handling(Treatment.KEEP, paths[name], site.pools[kept], is_new=True)
        else:
            decision.refusals += takeover.refusals(pool, seen)
            decision.refusals += _unsendable(pool, name, handling)
            decision.findings += takeover.findings(pool, seen)
        decision.handlings[name] = handling
    if pool.made_elsewhere:
        decision.refusals += _lone_slice(key, pool, site)
    return decision


def at_odds(fleet: FleetSpec, resource: Resource, held: Holding) -> Iterator[str]:
    """Each key for which the state has other machines than the file.

    A refresh records what was changed by hand, and the next update would undo that with new nodes.
    """
    name, _, key = held.name.partition("/")
    spec = fleet.clusters.get(name)
    if not (held.sort is NODE_POOL and isinstance(spec, GkeSpec) and fleet.gcp):
        return
    home = spec.home_zone(fleet.gcp)
    if not ((pool := spec.all_pools(home).get(key)) and pool.managed):
        return
    if is_adopted(resource.inputs):
        recorded, vms = facts.as_recorded(resource.inputs), Bounds(min=0, max=0)
        found = facts.differences(pool, vms, recorded, home, fleet.gcp.project)
        yield from (one.key for one in found if one.replaces or one.key == "disk")
    elif held.hardware not in (None, pool.gce_machine().name):
        yield machine_key(key)


def unadoptable(live: Live) -> Iterator[str]:
    """Why a node pool cannot be adopted, whatever the file says."""
    if at(live.described, "autoscaling.autoprovisioned"):
        yield "GKE's auto-provisioning made it, and deletes it when it is idle. Leave it to GKE."
    if live.status not in _AT_REST:
        yield f"It is {live.status}. Adopt it once it is RUNNING."
    elif live.target is None:
        yield "Its size could not be read. Allow compute.instanceGroupManagers.list."


def wanted_labels(first: str, pool: GkePoolSpec, model: Live) -> dict[str, str]:
    """An adopted pool keeps GKE's own label, and gets ours once it no longer has `adopt`."""
    had = at(model.described, "config.labels") or {}
    ours = {} if pool.adopt else {POOL_LABEL: first} | pool.switch_labels()
    return pool.labels | ours | {key: had[key] for key in had if key == NETWORK_PROFILE_LABEL}


def wanted_taints(pool: GkePoolSpec, model: Live) -> list[Taint]:
    """An adopted pool has GKE's own taint only if it had it, for as long as it has `adopt`."""
    implied = [taint for taint in pool.node_taints() if taint not in pool.taints]
    had = [facts.as_text(taint) for taint in facts.taints_of(model.described)]
    added = [taint for taint in implied if not pool.adopt or facts.as_text(taint) in had]
    return [*added, *pool.taints, *pool.drain_taints]


def _unsendable(pool: GkePoolSpec, name: str, handling: Handling) -> Iterator[Problem]:
    """The provider sends no empty map of labels. It sees no change from no taints to none."""
    live = handling.model
    if not live or handling.treatment is not Treatment.KEEP:
        return
    _, project, _, location, _, cluster, *_ = handling.path.split("/")
    had = facts.taints_of(live.described) and not handling.knows_taints
    emptied = {
        "taints": had and not wanted_taints(pool, live),
        "labels": at(live.described, "config.labels") and not wanted_labels("", pool, live),
    }
    for key in filter(emptied.get, emptied):
        yield Problem(
            (key,),
            f"The node pool {name!r} has {key}, and Google's provider cannot remove them all. "
            f"List one here, or first run `gcloud container node-pools update {name} --cluster "
            f'{cluster} --location {location} --project {project} --node-{key} ""`.',
        )


def others_selected(pool: GkePoolSpec, key: str, described: Mapping[str, Json]) -> list[str]:
    """The cluster's other node pools whose nodes have every label of this pool's selector."""
    own = pool.node_pools(key)
    if not pool.by_cloud_label or len(own) < 2:
        return []
    machine, chips = pool.gce_machine(), pool.tpu_slice()
    series, mode = machine.name.partition("-")[0], pool.capacity.mode
    return [
        name
        for name, other in described.items()
        if name not in own
        and str(at(other, "config.machineType")).partition("-")[0] == series
        and (not chips or facts.topology_of(other) == chips.topology)
        and (mode not in facts.MODES or at(other, facts.MODES[mode]))
    ]


def _selected_too(key: str, pool: GkePoolSpec, others: Mapping[str, Json]) -> Iterator[Finding]:
    for other in others_selected(pool, key, others)[:1]:
        yield Finding(selection_problem(pool, f"the node pool {other!r}"), blocks=True)


def _lone_slice(key: str, pool: GkePoolSpec, site: Deployed) -> Iterator[Problem]:
    stem, names = pool.name_in_cloud(pool.first_name(key)), pool.node_pools(key)
    if pool.domain_vms() and stem in site.every and not site.every.keys() & names:
        yield Problem(
            ("cloud_name",),
            f"Slices and racks are numbered, as in {stem}-0. For the node pool {stem!r}, write "
            f"`cloud_names: [{stem}]`.",
        )
