"""A fleet's teams and priorities, read back from the objects that its stack made in a cluster."""

from collections.abc import Callable, Mapping

from accelfleet.catalog.nodes import DEVICES
from accelfleet.config.data import Json, at, items_at
from accelfleet.config.kueue import TEAM_ROLE, as_amount, held, policy_name, team_group
from accelfleet.config.outputs import PoolOutputs
from accelfleet.config.teams import MOST_BORROW, Pools, Sharing, TeamSpec
from accelfleet.kinds.occupants import BINDING, Occupants, flavors_of, name_of


class Recovery:
    """Reads one fleet's objects. `note` is told of whatever comes back other than it was."""

    def __init__(
        self, found: Occupants, prefix: str, pools: Pools, note: Callable[[str], None]
    ) -> None:
        self._found, self._prefix, self._pools, self._note = found, prefix, pools, note
        self.queues = self._own("ClusterQueue")
        self.priorities = {name_of(o): o.get("value") for o in self._own("WorkloadPriorityClass")}
        self._flavors = {name_of(one): one for one in self._own("ResourceFlavor")}

    def _own(self, kind: str) -> list[Json]:
        found = self._found
        return [one for one in found.of(kind) if found.is_of(self._prefix, self._pools, kind, one)]

    def keys(self, cluster: str) -> Json:
        """`priorities`, `teams` and `fit_nodes`, as a fleet file has them."""
        teams = {name_of(queue): self._team(queue) for queue in self.queues}
        fit_nodes = self._fit_nodes(teams)
        for team in teams.values():
            quota = {f"{cluster}/{pool}": slots for pool, slots in team.pop("quota").items()}
            # A team with no key at all would be dropped from the file as a blank.
            team |= {"quota": quota} if quota else {"weight": team.get("weight", 1)}
        keys = {"priorities": self.priorities, "teams": teams, "fit_nodes": fit_nodes}
        return {key: value for key, value in keys.items() if value not in (None, {})}

    def _team(self, queue: Json) -> Json:
        name, quota, borrowable, lends = name_of(queue), {}, {}, True
        for entry in flavors_of(queue):
            limits = {one.get("name", ""): one for one in items_at(entry, "resources")}
            if not (pool := self._pool_of(str(entry.get("name")))):
                self._note(
                    f"Team {name} has a share of the flavor {entry.get('name')}, whose pool is not "
                    "in this fleet. `up` would take that share away."
                )
            elif any("borrowingLimit" in one for one in limits.values()):  # Else it is open to all.
                quota[pool], most = self._slots(pool, limits)
                borrowable[pool] = most - quota[pool]
                lends &= not any("lendingLimit" in one for one in limits.values())
        weight = str(at(queue, "spec.fairSharing.weight") or 1)
        keys = {
            "weight": int(weight) if weight.isdecimal() else weight,
            "borrow": self._borrow(name, quota, borrowable) if lends else None,
            "lend": lends,
            "preempt": at(queue, "spec.preemption.withinClusterQueue") != "Never",
            "strict_order": at(queue, "spec.queueingStrategy") == "StrictFIFO",
            "trusted": not self._found.named(BINDING, f"{policy_name(self._prefix)}.team-{name}"),
        }
        stated = {key: v for key, v in keys.items() if v != TeamSpec.model_fields[key].default}
        if groups := self._groups(name):
            stated["access"] = {"google_groups": groups}
        return {"quota": quota} | stated

    def _pool_of(self, flavor: str) -> str | None:
        """The pool that a flavor selects. It is named after it, unless the pool has a new key."""
        labels = (at(self._flavors.get(flavor), "spec.nodeLabels") or {}).items()
        pools = {key: pool for key, pool in self._pools.items() if pool.slots}
        if (key := flavor.partition(".")[0]) in pools:
            return key
        alike = (key for key in pools if labels and labels <= pools[key].node_selector.items())
        return next(alike, None)

    def _slots(self, key: str, limits: Mapping[str, Json]) -> tuple[int, int]:
        """The slots that a team is guaranteed of a pool, and the most with what it may borrow."""
        pool = self._pools[key]
        given, extra = (
            {name: as_amount(name, one.get(field, 0)) or 0 for name, one in limits.items()}
            for field in ("nominalQuota", "borrowingLimit")
        )
        slots = _slots_holding(pool, given)
        if any(given.get(name) != amount for name, amount in held(pool, slots).items()):
            self._note(
                f"The quotas on {key} were not cut with the default `slots`, or have been edited. "
                "Compare them with `kubectl get clusterqueues -o yaml` before `up`."
            )
        return slots, _slots_holding(pool, {name: given[name] + extra[name] for name in given})

    def _borrow(
        self, team: str, quota: Mapping[str, int], borrowable: Mapping[str, int]
    ) -> str | None:
        """The roundest percentage that gives these limits. None for the default."""
        tens = range(0, MOST_BORROW + 1, 10)
        for percent in (None, *range(0, MOST_BORROW + 1, 100), *tens, *range(MOST_BORROW)):
            spec = TeamSpec.model_construct(quota=dict(quota), borrow=percent)
            if all(spec.borrowable(key, self._pools[key]) == borrowable[key] for key in quota):
                return None if percent is None else f"{percent}%"
        self._note(f"No one `borrow` gives the limits that team {team} has. It gets the default.")
        return None

    def _groups(self, team: str) -> list[str]:
        return [
            subject["name"]
            for one in self._found.of("RoleBinding")
            if (name_of(one), at(one, "metadata.namespace")) == (TEAM_ROLE, f"team-{team}")
            for subject in items_at(one, "subjects")
            if subject.get("kind") == "Group" and subject["name"] != team_group(team)
        ]

    def _fit_nodes(self, teams: Mapping[str, Json]) -> bool | None:
        listed = {str(one.get("name")) for queue in self.queues for one in flavors_of(queue)}
        fitted = {self._pool_of(f) for f in listed if at(self._flavors.get(f), "spec.topologyName")}
        specs = {name: TeamSpec.model_construct(quota=one["quota"]) for name, one in teams.items()}
        for value in (None, True, False):
            sharing = Sharing.model_construct(teams=specs, fit_nodes=value)
            if sharing.fitted(self._pools) == fitted - {None}:
                return value
        self._note("No value of `fit_nodes` fits jobs to the same pools as now. Check that key.")
        return None


def _slots_holding(pool: PoolOutputs, amounts: Mapping[str, int]) -> int:
    """The slots that hold these amounts: by devices, which `slots` cannot change, or by cores."""
    assert pool.slots
    size = pool.slots.classes[-1].slots
    whole = held(pool, size)
    devices = DEVICES[pool.accelerator.type] if pool.accelerator else None
    resource = devices if devices and devices in whole else "cpu"
    return round(amounts.get(resource, 0) * size / whole[resource])
