"""What the clouds could lose between two fleets, from their documentation and not from the guard.

With no live size to go by, an autoscaled pool may have as many nodes as its maximum.
"""

from dataclasses import dataclass, field

from oracle import fleets

RELEASED, RECREATED, DATA = {"released"}, {"recreated"}, {"data"}
MADE_AGAIN = RELEASED | RECREATED
"""Whether a pool is replaced or only renewed is the product's choice."""
_OF_A_REQUEST = ("tpu", "zone", "slices", "spot")
"""The API has no update. A live request keeps its labels."""


@dataclass
class Forecast:
    lost: dict[str, set[str]] = field(default_factory=dict)
    """What has to be named, by its first name, with the kinds that would be true."""
    doubtful: set[str] = field(default_factory=set)
    """What may be named too. A cluster's name stands for all that it holds."""

    def lose(self, name, kinds):
        self.lost[name] = self.lost.get(name, set()) | kinds


def forecast(old, new):
    found = Forecast(doubtful=fleets.overridden(old, new))
    for name, was in old["requests"].items():
        now = new["requests"].get(name)
        if now is None and was["retain"]:
            continue
        if now is None or any(now[key] != was[key] for key in _OF_A_REQUEST):
            sure = not (was["retain"] or was["overrides"])  # Or it is refused, or is not sent.
            name = f"tpu_requests/{name}"
            found.lose(name, RELEASED) if sure else found.doubtful.add(name)
    for name, was in old["clusters"].items():
        now = new["clusters"].get(name)
        remade = now is None or _unchangeable(now) != _unchangeable(was)
        if remade and was.get("retain"):
            found.doubtful.add(name)  # It stays, though not all that it holds need do so.
            continue
        for team in _members(old, name) - (set() if remade else _members(new, name)):
            if not was.get("retain"):  # Its compute quota, and so its namespace, would stay.
                found.lose(f"teams/{team}", DATA)
        for store in _lost_data(was, now):
            gone = f"{name}:{store}"
            found.doubtful.add(gone) if was.get("retain") else found.lose(gone, DATA)
        if was.get("extra") and not remade and not now["extra"]:
            found.lose(f"{name}/z", RELEASED)
        if remade:
            found.doubtful.add(name)
        if was["kind"] == "gke" and old["labels"] != new["labels"]:
            found.doubtful.add(name)  # GKE makes the nodes again, if the labels are sent to it.
        for key, pool in _pools(was).items():
            after = None if remade else _pools(now).get(key)
            _judge_pool(found, f"{name}/{key}", was, now, pool, after)
    return found


def _unchangeable(cluster):
    return cluster["kind"], cluster.get("service_cidr"), "VpcConfig" in cluster.get("overrides", {})


def _pools(cluster):
    own = "head" if cluster["kind"] == "hyperpod-slurm" else "system"
    return cluster["pools"] | {own: {"size": [1, 1]}}


def _members(fleet, name):
    """A team has a namespace where it has a quota, or where some pool is no team's."""
    cluster = fleet["clusters"][name]
    if cluster["kind"] == "hyperpod-slurm":
        return set()
    pools = {f"{name}/{key}" for key, pool in cluster["pools"].items() if pool["size"][1]}
    is_open = pools.difference(*(team["pools"] for team in fleet["teams"].values()))
    return {key for key, team in fleet["teams"].items() if is_open or pools & set(team["pools"])}


def all_teams_have_namespaces(fleet):
    return fleet["teams"].keys() <= {t for name in fleet["clusters"] for t in _members(fleet, name)}


def _lost_data(was, now):
    """The stores of a cluster that are deleted. FSx for Lustre cannot shrink."""
    gone = now is None or now["kind"] != was["kind"]
    if was["kind"] == "gke":
        lost = {"registry": gone, "buckets": gone or now["own_bucket"] > was["own_bucket"]}
        return [store for store in lost if lost[store] and was["force_destroy"]]
    lost = {
        "filesystem": was["filesystem"] > (0 if gone else now["filesystem"]),
        "metrics": was.get("observability") and (gone or not now["observability"]),
    }
    return [store for store in lost if lost[store]]


def _judge_pool(found, name, was, now, old, new):
    kind, (least, most) = was["kind"], old["size"]
    on_hyperpod, scaled = kind.startswith("hyperpod"), least < most

    def lose(kinds):
        found.lose(name, kinds) if most else found.doubtful.add(name)

    def changed(*keys):
        return any(old.get(key) != new.get(key) for key in keys)

    if new is None:
        return lose(RELEASED)
    new_least, new_most = new["size"]
    if new_most < most or (not scaled and new_least < least):
        lose(RELEASED)
    elif new_least < least:
        # A slice below the minimum is a fixed node pool of its own.
        lose(RELEASED) if old["machine"] == "v6e-16" else found.doubtful.add(name)
    if on_hyperpod and scaled != (new_least < new_most):
        lose(RECREATED if scaled else RELEASED)  # Karpenter terminates its nodes, or starts at 0.
    if on_hyperpod and scaled and changed("labels", "taints"):
        lose(RECREATED)  # Karpenter replaces the nodes that have drifted from their NodePool.
    if changed("machine", "spot"):
        lose(MADE_AGAIN | {"unknown"} if on_hyperpod else MADE_AGAIN)
    if changed("disk"):
        unsure = on_hyperpod or old["overrides"] or new["overrides"]
        found.doubtful.add(name) if unsure else lose(MADE_AGAIN)
    if changed("image"):
        lose(RECREATED) if new["image"] else found.doubtful.add(name)
    if kind == "eks" and fleets.version(was, old) != fleets.version(now, new):
        lose(RECREATED)
    size, next_size = was.get("filesystem"), now.get("filesystem")
    if kind == "hyperpod-slurm" and size != next_size and not 0 < size < next_size:
        found.doubtful.add(name)  # AWS does not say what a change of mounts does to a node.
    return None


def names(losses, name, kinds):
    """Whether the losses, as pairs of name and kind, own up to this one.

    A cluster's name stands for its pools, and never for its data.
    """
    cluster = name.partition("/")[0] if ":" not in name else None
    return any((n == name and k in kinds) or (n == cluster and k != "data") for n, k in losses)


def missed(found, losses):
    return sorted(name for name, kinds in found.lost.items() if not names(losses, name, kinds))


def false_alarms(found, losses):
    def founded(name):
        near = {name, name.partition(":")[0], fleets.home(name)}
        return name in found.lost or bool(near & found.doubtful)

    return sorted(loss for loss in losses if not founded(loss[0]))


def pairs(losses, old, new):
    """A plan's losses, under their first names."""

    def first(name):
        path, colon, data = name.partition(":")
        return firsts.get(path, path) + colon + data

    firsts = {}
    own = [f"{name}/{pool}" for name in old["clusters"] for pool in ("system", "head")]
    for fleet in (old, new):
        firsts |= {fleets.called(fleet, name): name for name in [*own, *fleets.things(old)]}
    for name, thing in fleets.pools(old).items():  # A pool may go as its cluster is renamed.
        cluster, _, key = name.partition("/")
        firsts.setdefault(f"{fleets.called(new, cluster)}/{thing.get('called', key)}", name)
    return {(first(loss.name), loss.kind) for loss in losses}


def stores(fleet):
    """The stores of data and the namespaces that a fleet has."""
    found = set()
    for name, cluster in fleet["clusters"].items():
        found |= {f"teams/{team}" for team in _members(fleet, name)}
        found |= {
            f"{name}:{store}" for store in _lost_data(cluster | {"force_destroy": True}, None)
        }
    return found


def everything(fleet):
    own = {
        f"{name}/{key}" for name, cluster in fleet["clusters"].items() for key in _pools(cluster)
    }
    return own | stores(fleet) | set(fleets.things(fleet))
