"""Random small fleets.

A fleet here is plain data with every value filled in, and `files.written` turns it into a fleet
file. Each thing is kept under its first name, which is the one that the cloud knows it by. Its
`called` is the name that it has in the file, once it has been renamed.
"""

import json
import os

KINDS = ("gke", "eks", "hyperpod", "hyperpod-slurm")
SEED = int(os.environ.get("ACCELFLEET_ORACLE_SEED", "1"))

MACHINES = {
    "eks": ["g6.xlarge", "g5.xlarge", "g6.12xlarge"],
    "hyperpod": ["ml.g5.8xlarge", "ml.g6.12xlarge"],
    "hyperpod-slurm": ["ml.g5.8xlarge", "ml.g6.12xlarge"],
    "gke": ["l4", "t4", "v6e-4", "v6e-16"],
}
TOPOLOGIES = {"v5p-8": "2x2x1", "v5p-32": "2x2x4"}
EXTRA = {"machine": "ml.g5.xlarge", "size": [20, 20]}
"""The group `z`, which a HyperPod cluster with `extra` has in its `overrides`."""


def random_fleet(rng, kinds):
    """With no kind of cluster, it is a fleet of TPU requests."""
    fleet = {"style": 0, "labels": {}, "guard": True, "budget": None, "layered": False}
    fleet["clusters"] = {name: cluster(rng, kind) for name, kind in zip("xyz", kinds, strict=False)}
    requests = "qr" if not kinds else "q" * ("gke" in kinds)
    fleet["requests"] = {name: request() for name in requests}
    fleet["teams"] = {name: team() for name in ("red", "blue")[: rng.randrange(3) * bool(kinds)]}
    return fleet


def cluster(rng, kind):
    made = {"kind": kind, "pools": {name: pool(rng, kind) for name in "ab"}, "protect": False}
    made["pools"]["a"]["size"] = [2, 2]
    if kind == "gke":
        return made | {"force_destroy": rng.random() < 0.5, "own_bucket": False, "start": "03:00"}
    made |= {"filesystem": rng.choice([0, 2400, 2400]), "backup": rng.random() < 0.7}
    if kind != "hyperpod-slurm":
        made |= {"version": 33, "service_cidr": "172.20.0.0/16"}
    if kind != "eks":
        made |= {"retain": False, "extra": False, "overrides": {}}
    if kind == "hyperpod":
        made["observability"] = rng.random() < 0.3
    return made


def pool(rng, kind):
    made = {"machine": rng.choice(MACHINES[kind]), "spot": False, "size": size(rng, kind)}
    made["disk"] = 200 if kind == "gke" else 500
    return made | {"labels": {}, "taints": [], "image": None, "overrides": {}}


def version(cluster, pool):
    return pool.get("version") or cluster.get("version")


def size(rng, kind):
    if kind == "hyperpod-slurm" or rng.random() < 0.65:
        return [rng.choice([0, 1, 2, 2, 3, 3])] * 2
    least = 0 if kind == "hyperpod" else rng.randrange(3)
    return [least, least + rng.randint(1, 2)]


def request():
    made = {"tpu": "v5p-32", "zone": "us-east5-a", "slices": 1, "spot": False, "wait": False}
    return made | {"retain": False, "protect": False, "adopt": False, "overrides": {}}


def team():
    return {"weight": 1, "pools": []}


def copy(fleet):
    return json.loads(json.dumps(fleet))


def hosts(pool):
    """The nodes in one unit of its size."""
    return 4 if pool["machine"] == "v6e-16" else 1


def pools(fleet):
    """Those that the file asks for, by their first names."""
    return {
        f"{name}/{key}": pool
        for name, cluster in fleet["clusters"].items()
        for key, pool in (cluster["pools"] | ({"z": EXTRA} if cluster.get("extra") else {})).items()
    }


def things(fleet):
    """Everything that has a name, by its first one."""
    requests = {f"tpu_requests/{name}": one for name, one in fleet["requests"].items()}
    teams = {f"teams/{name}": one for name, one in fleet["teams"].items()}
    return fleet["clusters"] | pools(fleet) | requests | teams


def home(name):
    """The cluster or TPU request whose `protect` and `retain` cover this name."""
    return name if name.startswith("tpu_requests/") else name.partition(":")[0].partition("/")[0]


def called(fleet, first):
    """What this fleet's file calls a thing, or its data."""
    path, colon, data = first.partition(":")
    head, slash, tail = path.partition("/")
    known = things(fleet)
    parts = ((head, head), (path, tail))[: 1 + bool(slash)]
    return "/".join(known.get(key, {}).get("called", own) for key, own in parts) + colon + data


def clashes(old, new):
    """The names in the new file that the old one has for something else."""
    had = {called(old, first): first for first in things(old)}
    names = {called(new, first): first for first in things(new)}
    return sorted(name for name, first in names.items() if had.get(name, first) != first)


def overridden(old, new):
    """What has other `overrides` than it had."""
    was = things(old)
    return {
        name
        for name, now in things(new).items()
        for key in ("overrides", "extra")
        if (was.get(name, {}).get(key) or None) != (now.get(key) or None)
    }
