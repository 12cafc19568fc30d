"""A fleet as its file, whole or over a base."""

from oracle import fleets, prices

_RESTRICTED = {
    "InstanceGroupName": "z",
    "InstanceType": fleets.EXTRA["machine"],
    "InstanceCount": fleets.EXTRA["size"][1],
    "ExecutionRole": "arn:aws:iam::123456789012:role/own",
}


def written(fleet):
    """Each bit of `style` spells out a default, or turns an order round."""
    style = fleet["style"]

    def unless(bit, default, **given):
        return {k: v for k, v in given.items() if v != default or style >> bit & 1}

    def ordered(bit, mapping):
        return dict(reversed(mapping.items())) if style >> bit & 1 else mapping

    def named(bit, things, keys_of):
        found = {}
        for first, thing in things.items():
            keys = unless(16, False, **{k: thing[k] for k in ("protect", "retain") if k in thing})
            keys |= {"renamed_from": first} if "called" in thing else {}
            keys |= {"overrides": thing["overrides"]} if thing.get("overrides") else {}
            found[thing.get("called", first)] = ordered(4, keys | keys_of(first, thing))
        return ordered(bit, found)

    def pool_keys(kind, pool):
        (least, most), machine = pool["size"], pool["machine"]
        size = least if least == most and not style & 1 else {"min": least, "max": most}
        keys = unless(1, "on-demand", capacity="spot" if pool["spot"] else "on-demand")
        keys |= {key: pool[key] for key in ("labels", "taints") if pool[key]}
        keys["price"] = prices.stated(machine)
        if pool.get("version"):
            keys["version"] = f"1.{pool['version']}"
        if pool["image"]:
            keys["overrides"] = pool["overrides"] | {"ImageId": pool["image"]}
        if kind != "gke":
            return (
                keys | {"machine": machine, "nodes": size} | unless(2, 500, disk_gib=pool["disk"])
            )
        keys |= unless(2, {"size_gib": 200}, disk={"size_gib": pool["disk"]})
        if machine.startswith("v6e"):
            return keys | {"tpu": machine, "slices": size}
        return keys | {"gpu": machine, "nodes": size} | unless(3, "default", gpu_driver="default")

    def cluster_keys(_, cluster):
        kind = cluster["kind"]
        pools = named(5, cluster["pools"], lambda _, pool: pool_keys(kind, pool))
        if kind == "hyperpod-slurm":
            pools["head"] = {"machine": "ml.m5.xlarge", "nodes": 1, "role": "controller"}
            pools["head"]["price"] = 1
        keys = {"kind": kind, "pools": pools}
        if size := cluster.get("filesystem"):
            keys["filesystem"] = {"size_gib": size} | unless(6, 250, throughput=250)
            keys["filesystem"] |= unless(6, True, final_backup=cluster["backup"])
        if cluster.get("extra"):
            keys["overrides"] = cluster["overrides"] | {"RestrictedInstanceGroups": [_RESTRICTED]}
        if "version" in cluster:
            version = f"1.{cluster['version']}"
            keys["kubernetes"] = {"service_cidr": cluster["service_cidr"], "version": version}
        if kind == "hyperpod":
            keys |= unless(8, False, observability=cluster["observability"])
        if kind == "gke":
            keys["buckets"] = unless(8, False, force_destroy=cluster["force_destroy"])
            keys["buckets"] |= {"jobs": "our-own-bucket"} if cluster["own_bucket"] else {}
            keys |= unless(9, {"start": "03:00"}, maintenance={"start": cluster["start"]})
            keys |= unless(10, "regular", release_channel="regular")
        return keys

    def request_keys(first, request):
        keys = {key: request[key] for key in ("tpu", "zone", "wait")}
        keys |= unless(1, "on-demand", capacity="spot" if request["spot"] else "on-demand")
        keys |= {"adopt": True, "cloud_name": f"lab-{first}"} if request["adopt"] else {}
        keys["price"] = prices.stated(request["tpu"])
        topology = fleets.TOPOLOGIES[request["tpu"]]
        return (
            keys | unless(11, 1, slices=request["slices"]) | unless(12, topology, topology=topology)
        )

    def team_keys(_, team):
        slots, pools = {"v6e-4": 4, "v6e-16": 16}, fleets.pools(fleet)
        quota = {fleets.called(fleet, p): slots.get(pools[p]["machine"], 1) for p in team["pools"]}
        return {"quota": ordered(5, quota)} | unless(13, 1, weight=team["weight"])

    return {
        "name": "lab",
        "labels": fleet["labels"],
        **unless(7, True, guard=fleet["guard"]),
        **({"budget": {"hourly": fleet["budget"]}} if fleet["budget"] else {}),
        "aws": {"region": "us-west-2"},
        "gcp": {"project": "acme-ml-lab", "zone": "us-central1-b"},
        "clusters": named(14, fleet["clusters"], cluster_keys),
        "tpu_requests": named(14, fleet["requests"], request_keys),
        "teams": named(15, fleet["teams"], team_keys),
    }


def layers(base, whole):
    """A base and an overlay that merge to `whole`, by the rules of docs/environments.md.

    A null in `overrides` removes nothing of the base's, and other hardware inherits no `price`.
    So those two keys are never in the base.
    """
    under, over = {}, dict.fromkeys(key for key in base if key not in whole)
    under |= {key: base[key] for key in over}
    for key, value in whole.items():
        if key in ("overrides", "price") or key not in base:
            over[key] = value
        elif value == base[key]:
            under[key] = value
        elif isinstance(value, dict) and isinstance(base[key], dict):
            under[key], over[key] = layers(base[key], value)
        else:
            under[key], over[key] = base[key], value
    return under, over
