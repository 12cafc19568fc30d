"""Random edits of a fleet.

An edit changes the fleet in place. It raises IndexError where it has nothing to choose from.
"""

from oracle import fleets, prices
from oracle.fleets import KINDS

_POOLS, _CLUSTERS, _REQUESTS = "abcd", "wx", "qrs"
_TEAMS = ("red", "blue", "green")
_NULLS = {
    "gke": [
        {"upgradeSettings": None},
        {"nodeConfig": {"oauthScopes": None}},
        {"nodeConfig": {"shieldedInstanceConfig": None}},
    ],
    "eks": [
        {"updateConfig": None},
        {"nodeRepairConfig": None},
        {"launchTemplate": {"BlockDeviceMappings": None}},
        {"launchTemplate": {"MetadataOptions": None}},
    ],
    "group": [{"InstanceStorageConfigs": None}, {"OverrideVpcConfig": None}],
    "cluster": [{"VpcConfig": None}, {"NodeRecovery": None}],
    "request": [{"spot": None}, {"queueingPolicy": None}],
}


def _free(rng, names, things):
    taken = {*things, *(one.get("called") for one in things.values())}
    return rng.choice([name for name in names if name not in taken])


def _any_cluster(rng, fleet, *keys):
    found = fleet["clusters"].values()
    return rng.choice([cluster for cluster in found if all(key in cluster for key in keys)])


def _any_pool(rng, fleet, kinds=KINDS):
    clusters = [cluster for cluster in fleet["clusters"].values() if cluster["kind"] in kinds]
    return rng.choice([(c["kind"], pool) for c in clusters for pool in c["pools"].values()])


def _any_with(rng, fleet, key):
    return rng.choice([one for one in fleets.things(fleet).values() if key in one])


def _siblings(fleet):
    pools = [cluster["pools"] for cluster in fleet["clusters"].values()]
    return [*pools, fleet["clusters"], fleet["requests"], fleet["teams"]]


def _other(rng, values, now):
    return rng.choice([value for value in values if value != now])


def _move(rng, things, names, keep):
    """Remove one, or give it another key and forget `renamed_from`."""
    fresh = _free(rng, names, things) if keep else None
    thing = things.pop(rng.choice(sorted(things)))
    if fresh:
        things[fresh] = {key: value for key, value in thing.items() if key != "called"}


def nothing(rng, fleet):
    pass


def respell(rng, fleet):
    fleet["style"] = rng.getrandbits(17)


def grow(rng, fleet):
    size = _any_pool(rng, fleet)[1]["size"]
    size[:] = [size[0] + (size[0] == size[1]), size[1] + 1]


def shrink(rng, fleet):
    kind, pool = _any_pool(rng, fleet)
    most = rng.choice(range(pool["size"][1]))
    pool["size"] = [most if kind.startswith("hyperpod") else min(pool["size"][0], most), most]


def resize(rng, fleet):
    kind, pool = _any_pool(rng, fleet)
    pool["size"] = fleets.size(rng, kind)


def change_machine(rng, fleet):
    kind, pool = _any_pool(rng, fleet, KINDS if rng.random() < 0.1 else ("eks", "gke"))
    pool["machine"] = _other(rng, fleets.MACHINES[kind], pool["machine"])


def change_purchase(rng, fleet):
    _any_pool(rng, fleet, ("eks", "gke"))[1]["spot"] ^= True


def change_disk(rng, fleet):
    pool = _any_pool(rng, fleet)[1]
    pool["disk"] = _other(rng, (200, 300, 500), pool["disk"])


def change_image(rng, fleet):
    pool = _any_pool(rng, fleet, ("hyperpod", "hyperpod-slurm"))[1]
    pool["image"] = _other(rng, (f"ami-{digit * 17}" for digit in "12"), pool["image"])


def label_pool(rng, fleet):
    pool = _any_pool(rng, fleet, KINDS[:3])[1]
    key, values = rng.choice(
        [("labels", [{}, {"tier": "x"}]), ("taints", [[], ["tier=x:NoSchedule"]])]
    )
    pool[key] = _other(rng, values, pool[key])


def add_pool(rng, fleet):
    cluster = _any_cluster(rng, fleet)
    cluster["pools"][_free(rng, _POOLS, cluster["pools"])] = fleets.pool(rng, cluster["kind"])


def remove_or_rekey_pool(rng, fleet):
    pools = _any_cluster(rng, fleet)["pools"]
    _move(rng, pools, _POOLS + "e", len(pools) == 1 or rng.random() < 0.4)


def remove_or_rekey_cluster(rng, fleet):
    clusters = fleet["clusters"]
    alone = len(clusters) == 1 and not fleet["requests"]
    _move(rng, clusters, _CLUSTERS + "y", alone or rng.random() < 0.3)


def add_cluster(rng, fleet):
    """Of a kind that the fleet has, so that it needs no other SDK."""
    name = _free(rng, _CLUSTERS if len(fleet["clusters"]) < 2 else (), fleet["clusters"])
    fleet["clusters"][name] = fleets.cluster(rng, _any_cluster(rng, fleet)["kind"])


def upgrade(rng, fleet):
    cluster = _any_cluster(rng, fleet, "version")
    cluster["version"] = min(cluster["version"] + 1, 35)


def hold_pool(rng, fleet):
    """At the version that it has. Or move a held pool up, or let it follow its cluster again."""
    cluster = rng.choice([one for one in fleet["clusters"].values() if one["kind"] == "eks"])
    pool = rng.choice(list(cluster["pools"].values()))
    pool["version"] = _other(rng, (None, cluster["version"]), pool.get("version"))


def hold_and_upgrade(rng, fleet):
    hold_pool(rng, fleet)
    upgrade(rng, fleet)


def change_service_range(rng, fleet):
    cluster = _any_cluster(rng, fleet, "service_cidr")
    ranges = ("172.20.0.0/16", "172.21.0.0/16")
    cluster["service_cidr"] = _other(rng, ranges, cluster["service_cidr"])


def change_filesystem(rng, fleet):
    cluster = _any_cluster(rng, fleet, "filesystem")
    cluster["filesystem"] = _other(rng, (0, 1200, 2400, 4800), cluster["filesystem"])


def flip_switch(rng, fleet):
    key = rng.choice(["observability", "force_destroy", "own_bucket", "backup"])
    _any_cluster(rng, fleet, key)[key] ^= True


def move_maintenance(rng, fleet):
    cluster = _any_cluster(rng, fleet, "start")
    cluster["start"] = _other(rng, ("03:00", "22:00"), cluster["start"])


def label_fleet(rng, fleet):
    fleet["labels"] = _other(rng, ({}, {"owner": "ml"}, {"owner": "rl"}), fleet["labels"])


def add_team(rng, fleet):
    fleet["teams"][_free(rng, _TEAMS if fleet["clusters"] else (), fleet["teams"])] = fleets.team()


def remove_or_rekey_team(rng, fleet):
    _move(rng, fleet["teams"], _TEAMS, rng.random() < 0.5)


def give_quota(rng, fleet):
    """Or take it back."""
    team = rng.choice(list(fleet["teams"].values()))
    pool = rng.choice(list(_units_for_teams(fleet)))
    team["pools"] = sorted(set(team["pools"]) ^ {pool})


def weigh_team(rng, fleet):
    rng.choice(list(fleet["teams"].values()))["weight"] = rng.randint(1, 9)


def add_request(rng, fleet):
    on_google = all(cluster["kind"] == "gke" for cluster in fleet["clusters"].values())
    fleet["requests"][_free(rng, _REQUESTS * on_google, fleet["requests"])] = fleets.request()


def remove_or_rekey_request(rng, fleet):
    alone = len(fleet["requests"]) == 1 and not fleet["clusters"]
    _move(rng, fleet["requests"], _REQUESTS, alone or rng.random() < 0.3)


def change_request(rng, fleet):
    request = rng.choice(list(fleet["requests"].values()))
    zones = ("us-east5-a", "us-central1-a")
    choices = {"tpu": fleets.TOPOLOGIES, "zone": zones, "slices": (1, 2)}
    key = rng.choice([*choices, "spot", "wait"])
    request[key] = _other(rng, choices.get(key, (False, True)), request[key])


def rename(rng, fleet):
    """With `renamed_from`. A second rename may go back to the first name."""
    things = rng.choice(list(filter(None, _siblings(fleet))))
    thing = things[rng.choice(sorted(things))]
    name = _free(rng, "mno", things)
    if not thing.pop("called", None) or rng.random() < 0.5:
        thing["called"] = name


def rename_into_used(rng, fleet):
    """Remove one thing, and give its name to another."""
    things = rng.choice([things for things in _siblings(fleet) if len(things) > 1])
    goes, stays = rng.sample(sorted(things), 2)
    things[stays]["called"] = things.pop(goes).get("called", goes)


def override_with_null(rng, fleet):
    """Or stop overriding."""
    name, thing = rng.choice([one for one in fleets.things(fleet).items() if "overrides" in one[1]])
    kind = fleet["clusters"].get(fleets.home(name), {}).get("kind", "request")
    sort = "cluster" if "pools" in thing else "group" if kind.startswith("hyperpod") else kind
    thing["overrides"] = {} if thing["overrides"] else rng.choice(_NULLS[sort])


def override_groups(rng, fleet):
    _any_cluster(rng, fleet, "extra")["extra"] ^= True


def flip_retain(rng, fleet):
    _any_with(rng, fleet, "retain")["retain"] ^= True


def flip_protect(rng, fleet):
    _any_with(rng, fleet, "protect")["protect"] ^= True


def set_budget(rng, fleet):
    """Too little for one more node, or enough for a few."""
    fleet["budget"] = prices.most(fleet) + prices.UNCOUNTED + rng.choice([0, 0, 500])


LOSSY = {
    shrink: 4,
    remove_or_rekey_pool: 3,
    remove_or_rekey_request: 2,
    remove_or_rekey_team: 1,
    change_request: 1,
    change_machine: 1,
    change_filesystem: 1,
}
GROWTH = {grow: 2, add_pool: 1, add_request: 1}
PLAIN = {
    nothing: 1,
    respell: 3,
    grow: 4,
    resize: 8,
    change_machine: 2,
    change_purchase: 2,
    change_disk: 3,
    change_image: 2,
    label_pool: 3,
    add_pool: 3,
    remove_or_rekey_pool: 3,
    add_cluster: 0.5,
    remove_or_rekey_cluster: 0.7,
    upgrade: 2,
    hold_pool: 2,
    hold_and_upgrade: 2,
    change_service_range: 0.5,
    change_filesystem: 3,
    flip_switch: 4,
    move_maintenance: 1,
    label_fleet: 2,
    add_team: 2,
    remove_or_rekey_team: 2,
    give_quota: 4,
    weigh_team: 1,
    add_request: 1,
    remove_or_rekey_request: 1.5,
    change_request: 3,
    rename: 3,
}


def edited(rng, fleet, edits=PLAIN, count=None):
    """The names of one or two edits, and a copy of the fleet with them. Fewer, if few apply."""
    names, last = [], fleet
    wanted = count or (1 if rng.random() < 0.7 else 2)
    for edit in rng.choices(list(edits), list(edits.values()), k=50):
        new = fleets.copy(last)
        try:
            edit(rng, new)
        except IndexError:
            continue
        fit_quotas(new)
        if (new != last or edit is nothing) and (
            edit is rename_into_used or not fleets.clashes(fleet, new)
        ):
            names, last = [*names, edit.__name__], new
        if len(names) == wanted:
            break
    return "+".join(names), fleets.copy(last)


def _units_for_teams(fleet):
    return {
        f"{name}/{key}": pool["size"][1]
        for name, cluster in fleet["clusters"].items()
        for key, pool in cluster["pools"].items()
        if cluster["kind"] != "hyperpod-slurm" and pool["size"][1]
    }


def fit_quotas(fleet):
    """A quota is one unit of a pool's size, and goes when the pool has no unit left for it."""
    left = _units_for_teams(fleet)
    for team in fleet["teams"].values():
        team["pools"] = [path for path in team["pools"] if left.get(path)]
        left |= {path: left[path] - 1 for path in team["pools"]}
