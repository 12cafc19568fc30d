"""Where the objects that share a cluster would meet those that others have made there."""

from collections.abc import Iterator, Sequence

from accelfleet.components.kubernetes import buckets
from accelfleet.components.kubernetes.kueue import QueueSpecs
from accelfleet.config.aws.kubernetes import INSTANCE_TYPE_LABEL
from accelfleet.config.data import at, items_at
from accelfleet.config.kueue import COHORT, OWNER, QUEUE_READER, TEAM_ROLE, TOPOLOGY, policy_name
from accelfleet.config.teams import Pools, Sharing
from accelfleet.kinds.occupants import (
    BINDING,
    POLICY,
    Occupants,
    cohort_of,
    flavors_of,
    labels_of,
    marked_for,
    name_of,
    some,
)

Key = tuple[str, str]
"""An object's kind and name."""
_NAMED_AFTER = {
    "ClusterQueue": "team",
    "Namespace": "team",
    "PersistentVolume": "team",
    "ResourceFlavor": "pool",
    "WorkloadPriorityClass": "priority",
}


def names(prefix: str, sharing: Sharing, pools: Pools, *, mounts: bool) -> Iterator[Key]:
    """The objects outside any namespace that `TeamQueues` makes. All go by their first names."""
    yield from (("WorkloadPriorityClass", name) for name in sharing.priorities)
    if not (teams := sharing.team_outputs("kueue", pools)):
        return
    queues = QueueSpecs(sharing, pools)
    yield from (("ResourceFlavor", name) for name in (*queues.pools, *queues.fitted_flavors()))
    yield from (("Cohort", name) for name in queues.cohorts())
    for kind in ("ProvisioningRequestConfig", "AdmissionCheck"):
        yield from ((kind, name) for name in queues.checks)
    yield "ClusterRole", TEAM_ROLE
    yield from ((kind, QUEUE_READER) for kind in ("ClusterRole", "ClusterRoleBinding"))
    if queues.fitted:
        yield "Topology", TOPOLOGY
    confined = [one.namespace for team, one in teams.items() if not sharing.teams[team].trusted]
    if confined:
        yield POLICY, policy_name(prefix)
    yield from ((BINDING, f"{policy_name(prefix)}.{namespace}") for namespace in confined)
    for team, one in teams.items():
        yield from (("ClusterQueue", team), ("Namespace", one.namespace))
        if mounts:
            yield "PersistentVolume", buckets.volume_name(one.namespace)


def clashes(found: Occupants, prefix: str, pools: Pools, new: Sequence[Key]) -> Iterator[str]:
    """Why the objects in `new` cannot be made, each with its fix."""
    fleets = []
    for kind, name in new:
        if (item := found.named(kind, name)) is None or found.is_of(prefix, pools, kind, item):
            continue
        if found.is_accelfleets(kind, item):
            fleets.append((f"{kind} {name}", marked_for(item)))
            continue
        key = _NAMED_AFTER.get(kind)
        rename = f"Give the {key} another name" if key else "Delete it if nothing uses it"
        yield (
            f"The {kind} {name} is there already, and accelfleet did not make it. {rename}. Or, to "
            "have `up` overwrite it and `destroy` delete it, run `kubectl annotate "
            f"{kind.lower()} {name} {OWNER}={prefix}`."
        )
    if fleets:
        owner = next((f"{mark}, and not {prefix}" for _, mark in fleets if mark), f"not {prefix}")
        yield (
            f"Another fleet made {some(what for what, _ in fleets)}: its `<fleet>-<cluster>` is "
            f"{owner}. A cluster's teams belong in one fleet, so put these there. If its state is "
            "lost, give this fleet and cluster the names that it had."
        )
    if ("Cohort", COHORT) in new:
        members = [
            f"{kind} {name_of(one)}"
            for kind in ("ClusterQueue", "Cohort")
            for one in found.of(kind)
            if COHORT in (cohort_of(one), at(one, "spec.parentName"))
            and not found.is_accelfleets(kind, one)
        ]
        if members:
            yield (
                f"The cohort {COHORT} holds {some(members)}, which accelfleet did not make. They "
                "and the teams would borrow from each other, and preempt each other's jobs. Move "
                "them to a cohort of another name."
            )


def counted_twice(found: Occupants, prefix: str, pools: Pools, shared: Pools) -> Iterator[str]:
    """A warning for each pool in `shared` on whose nodes others' queues also have a quota."""
    promised = {
        str(entry.get("name"))
        for kind in ("ClusterQueue", "Cohort")
        for one in found.of(kind)
        if not found.is_of(prefix, pools, kind, one)
        for entry in flavors_of(one)
        if any(str(each.get("nominalQuota", 0)) != "0" for each in items_at(entry, "resources"))
    }
    theirs = [one for one in found.of("ResourceFlavor") if name_of(one) in promised]
    nodes = [labels_of(one).items() for one in found.of("Node")] if theirs else []
    for name, pool in shared.items():
        planned = pool.node_selector | {INSTANCE_TYPE_LABEL: pool.machine}
        own = [planned.items(), *(one for one in nodes if pool.node_selector.items() <= one)]
        covering = [
            name_of(flavor)
            for flavor in theirs
            if any((at(flavor, "spec.nodeLabels") or {}).items() <= one for one in own)
        ]
        if covering:
            yield (
                f"Other queues have quota on the nodes of {name}, by the flavor {some(covering)}. "
                "Kueue counts each flavor alone, so it may admit more than the nodes hold, and a "
                "team cannot preempt those jobs. Lower their quota by what the teams get."
            )
