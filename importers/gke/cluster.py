"""A live GKE cluster, as a fleet that reads its pools or adopts them."""

import re
from collections import Counter
from collections.abc import Iterable

from accelfleet.clouds.errors import CloudError
from accelfleet.clouds.gcp.kubeconfig import kubeconfig, server_in
from accelfleet.config.data import Json, at
from accelfleet.config.gcp.settings import GcpSettings
from accelfleet.importers import inside
from accelfleet.importers.gke import lost, pools
from accelfleet.importers.gke.live import LiveCluster
from accelfleet.importers.gke.lost import LostStack
from accelfleet.importers.gke.pools import Entry, Unfit
from accelfleet.importers.names import key_for
from accelfleet.importers.result import Imported, faults_of, finish
from accelfleet.importers.source import Source
from accelfleet.kinds.gke.live import zones_of
from accelfleet.kinds.gke.takeover import unadoptable

_KEY = "main"
_CARRIED = """name initialNodeCount locations autoscaling queuedProvisioning config.machineType
    config.accelerators config.diskSizeGb config.diskType config.labels config.taints config.spot
    config.flexStart config.maxRunDuration config.gpuDirectConfig
    networkConfig.acceleratorNetworkProfile"""
_REPORTED = """selfLink status statusMessage conditions etag instanceGroupUrls updateInfo
    podIpv4CidrSize config.effectiveCgroupMode networkConfig.podIpv4RangeUtilization"""
"""What GKE says of a pool, and nobody asks for."""


def region_of_cluster(location: str) -> str:
    return re.sub(r"(?<=\d)-[a-z]$", "", location)


def import_cluster(
    source: Source, cluster: LiveCluster, left: LostStack | None, adopt: bool
) -> Imported:
    """`source` is an empty mapping, in which each pool that is left out gets a field."""
    name, location = cluster.described["name"], cluster.described["location"]
    home, key = _home(cluster), left.cluster if left else _KEY
    parts = []
    for pool, live in cluster.pools.items():
        try:
            parts.append(pools.part_of(pool, live, cluster, home))
        except Unfit as why:
            _leave(source, [pool], str(why))
    entries = pools.entries(parts, cluster)
    keys: Json = {
        "kind": "gke",
        "existing": f"{location}/{name}",
        "service_account": left and left.account,
        "buckets": {"create": False} | (left.buckets if left else {}),
    }
    fleet = {
        "name": left.fleet if left else key_for(name, limit=39 - len(_KEY)),
        # The APIs are on already, so the first `up` need not ask for that either.
        "gcp": {"project": cluster.project, "zone": home, "enable_apis": False},
        "clusters": {key: keys},
    }
    _add_pools(fleet, key, entries, source, cluster, adopt)
    kept = [entries[one] for one in keys["pools"]]
    _explain(source, cluster, [pool for one in kept for pool in one.names], left, adopt)
    gcp = GcpSettings.model_construct(project=cluster.project, zone=home)
    access = kubeconfig(name, server_in(cluster.described), gcp)
    inside.add_to(fleet, key, access, source, adopt)
    _add_identities(fleet, access, source)
    keys["pools"] = keys.pop("pools")
    return finish(source, fleet)


def _home(cluster: LiveCluster) -> str:
    """The zone that most pools are in."""
    described, zones = cluster.described, Counter[str]()
    for live in cluster.pools.values():
        zones.update(zones_of(live.described))
    return str(
        next(iter(zones.most_common(1)), [None])[0]
        or next(iter(described.get("locations", [])), None)
        or f"{region_of_cluster(described['location'])}-b"
    )


def _leave(source: Source, names: Iterable[str], why: str) -> None:
    for name in names:
        source.root.value[name] = ""
        source.root[name].leave(why)


def _add_pools(
    fleet: Json,
    key: str,
    entries: dict[str, Entry],
    source: Source,
    cluster: LiveCluster,
    adopt: bool,
) -> None:
    """Adopt what can be adopted, read what can be described, and leave out the rest."""
    written = fleet["clusters"][key]["pools"] = {}

    def only_read(pool: str, why: str | None = None) -> None:
        keys = dict(entries[pool].keys)
        if keys.pop("drain", None):
            source.note(f"{pool} is draining, so no job will start on it.")
        written[pool] = keys | {"managed": False}
        if why:
            source.note(f"{pool} has `managed: false`, since it cannot be adopted. {why}")

    for pool, entry in entries.items():
        causes = (why for name in entry.names for why in unadoptable(cluster.pools[name]))
        if adopt and not (cause := next(causes, None)):
            written[pool] = entry.keys | {"adopt": True}
        else:
            only_read(pool, cause if adopt else None)
    while faults := [one for one in faults_of(fleet) if one.path[2:3] == ("pools",)]:
        blamed = {str(one.path[3]): one for one in reversed(faults) if one.path[3:]}
        for pool, fault in blamed.items():
            why = f"As {'.'.join(map(str, fault.path[3:]))}: {fault.message}"
            if written[pool].get("adopt"):
                only_read(pool, why)
            else:
                _leave(source, entries[pool].names, f"A fleet would refuse it. {why}")
                del written[pool]
        if not blamed:
            return


def _explain(
    source: Source, cluster: LiveCluster, names: list[str], left: LostStack | None, adopt: bool
) -> None:
    described = [cluster.pools[name].described for name in names]
    source.note(
        "The control plane and its network stay yours, with all their settings. "
        + (
            "`up` adopts the pools with the same nodes, and `destroy` then deletes them. First "
            "make the tool that owns them forget them."
            if adopt
            else "No command changes a pool that has `managed: false`."
        )
    )
    if staying := sorted({path for pool in described for path in _others(pool)}):
        source.note(f"These stay on the pools as they are, with no key: {', '.join(staying)}.")
    if wired := [
        pool["name"]
        for pool in described
        if at(pool, "networkConfig.additionalNodeNetworkConfigs")
        and not at(pool, "networkConfig.acceleratorNetworkProfile")
    ]:
        source.note(
            f"The extra networks of {', '.join(wired)} were attached by hand. They stay, but "
            "`accelfleet job` does not ask for them, so keep your own pod annotations."
        )
    if at(cluster.described, "autoscaling.enableNodeAutoprovisioning"):
        source.note("GKE goes on auto-provisioning pools, which are not in the fleet or its cost.")
    if left:
        source.note(
            "accelfleet made pools here. If their stack still exists, use that one: two stacks "
            "must not hold one pool. Its node account and buckets are named here, and no longer "
            "deleted with the stack."
            + (f" Its image registry, {left.registry}, stays as it is." if left.registry else "")
        )


def _others(pool: Json) -> list[str]:
    """The settings that no key carries. A reservation's name is carried, and its other uses not."""
    paths = [
        f"{key}.{inner}" if inner else key
        for key, value in pool.items()
        for inner in (value if key in ("config", "networkConfig") else [""])
        if value
    ]
    told = [*_CARRIED.split(), *_REPORTED.split()]
    if at(pool, "config.reservationAffinity.values"):
        told.append("config.reservationAffinity")
    return [path.removeprefix("config.") for path in paths if path not in told]


def _add_identities(fleet: Json, access: Json, source: Source) -> None:
    """Name the account that each team has, which a new one of the same name would collide with."""
    if not (teams := fleet.get("teams")):
        return
    try:
        accounts = lost.team_accounts(access)
    except CloudError as error:
        source.note(f"{error} So give each team its `identity.google_service_account` yourself.")
        return
    for name, team in teams.items():
        if email := accounts.get(f"team-{name}"):
            team["identity"] = {"google_service_account": email}
