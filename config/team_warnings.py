"""Keys of a team that would do nothing, and a `system` pool that is too small for Kueue."""

from collections.abc import Callable, Iterator, Mapping

from accelfleet.config.base import Problem
from accelfleet.config.cluster import SYSTEM_POOL
from accelfleet.config.teams import Pools, Sharing, TeamSpec, kueue_memory_gib

_ACCESS = {"iam_roles": ("aws", "EKS or HyperPod with EKS"), "google_groups": ("gcp", "GKE")}


def team_warnings(
    teams: Mapping[str, TeamSpec],
    sharing: Callable[[str], Sharing],
    pools: Mapping[str, Pools],
    queues: Mapping[str, str],
    clouds: Mapping[str, str],
) -> Iterator[Problem]:
    """The last three are by cluster. The paths start at the top of the fleet."""
    members = {c: sharing(c).members(pools[c]) for c in pools if queues[c] != "none"}
    for name, team in teams.items():
        own = [cluster for cluster in members if name in members[cluster]]
        for key, (cloud, where) in _ACCESS.items():
            if getattr(team.access, key) and cloud not in map(clouds.get, own):
                yield Problem(
                    ("teams", name, "access", key),
                    f"The team has no pool on {where}, so this lets nobody in.",
                )
        if team.strict_order and (governed := [c for c in own if queues[c] == "governance"]):
            yield Problem(
                ("teams", name, "strict_order"),
                f"HyperPod orders its own queues, so this does nothing on {', '.join(governed)}. "
                "Give a large job a higher priority there.",
            )
    for cluster, own_pools in pools.items():
        if queues[cluster] == "kueue" and members[cluster]:
            yield from _room_for_kueue(cluster, own_pools)


def _room_for_kueue(cluster: str, pools: Pools) -> Iterator[Problem]:
    slots = pools[SYSTEM_POOL].slots if SYSTEM_POOL in pools else None
    needed = kueue_memory_gib(pools)
    if slots and (free := slots.per_node * slots.slot.memory_bytes / 2**30) < needed:
        yield Problem(
            ("clusters", cluster),
            f"With so many nodes Kueue may take {needed} GiB, and a node of the `system` pool has "
            f"{free:.1f} GiB free. Declare a `system` pool with a larger machine.",
        )
