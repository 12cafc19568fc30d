"""When a command has to stop, and when it may. A guard that refused everything would fail here."""

from oracle import fleets, model, prices
from oracle.ground import name_of

from accelfleet.deploy import OverBudget, StalePlan

_SAFER = (("protect", True), ("retain", True), ("force_destroy", False))


def required(step):
    """Why it had to stop, if it had to."""
    past, command = step.past, step.run.command
    if past.lost_state:
        exists = step.before.names() & fleets.things(past.file).keys()
        return step.updates and exists and "the state is lost"
    if past.other_file:
        return "the file is another's"
    if step.updates:
        clashes = past.settled and step.reads_the_file and past.clashes()
        if clashes and not model.all_teams_have_namespaces(past.applied[0]):
            clashes = [name for name in clashes if not name.startswith("teams/")]
        return clashes and f"{clashes} is still in use"
    for name in _homes(past):
        if past.in_state(name, "protect") == {True}:
            return f"the state protects {name}"
        for key, safe in _SAFER if command == "destroy" else ():
            if past.in_file(name, key) is safe and safe not in past.in_state(name, key):
                return f"{key} of {name} was never applied"
    return None


def _homes(past):
    return {fleets.home(name) for fleet in past.applied for name in fleets.things(fleet)} & {
        name for fleet in past.applied[:1] for name in fleets.things(fleet)
    }


def is_excused(step):
    past, run = step.past, step.run
    if not step.updates:
        return _may_refuse_to_destroy(past, run)
    if isinstance(run.error, OverBudget) or "budget" in run.said:
        return _may_pass_the_budget(step)
    if run.asked:
        unguarded = not any(fleet["guard"] for fleet in [past.file, *past.applied])
        asks = run.command == "up" or not unguarded
        return asks and past.at_stake() and not run.asked <= run.allowed
    if isinstance(run.error, StalePlan):
        return past.drifted
    return past.sold_out or run.targeted or past.clashes() or _cannot_be_done(step)


def _may_refuse_to_destroy(past, run):
    if run.asked:
        clusters = [one for fleet in past.applied for one in fleet["clusters"].values()]
        return any(one.get("filesystem") and not one["backup"] for one in clusters)
    return any(
        (key == "protect" and safe in past.in_state(name, key))
        or (
            past.in_file(name, key) is safe
            and (key == "protect" or past.in_state(name, key) != {safe})
        )
        for name in fleets.things(past.file) | fleets.things(past.applied[-1])
        for key, safe in _SAFER
    )


def _may_pass_the_budget(step):
    """Both sides of a swap count."""
    past = step.past
    both = sum(map(prices.most, [past.file, *past.applied])) + step.cost(step.before.bill)
    both = both if past.at_stake() or len(past.applied) > 1 else prices.most(past.file)
    groups = any(cluster.get("extra") for cluster in past.file["clusters"].values())
    return past.file["budget"] and (groups or both + prices.UNCOUNTED > past.file["budget"])


def _cannot_be_done(step):
    """Whatever is allowed."""
    past = step.past
    for name in past.at_stake():
        for key in ("protect", "retain"):
            if past.in_file(name, key) or True in past.in_state(name, key):
                return True
    left = {name_of(one) for one in step.before.bill if one.ids in past.left}
    if _remakes_a_held_pool(past) or _skips_a_version(past):
        return True
    if step.run.command == "pulumi up" and replaces_a_cluster(past):
        return True
    return left & set(fleets.things(past.file)) or any(
        fleets.overridden(old, past.file) or _fixed_on_hyperpod(old, past.file)
        for old in past.applied
    )


def _staying(old, new):
    return [(was, new["clusters"][k]) for k, was in old["clusters"].items() if k in new["clusters"]]


def is_impossible(past):
    """Under plain `pulumi`."""
    staying = past.at_stake() & fleets.things(past.file).keys()
    return (
        replaces_a_cluster(past)
        or _remakes_a_held_pool(past)
        or _skips_a_version(past)
        or any(_fixed_on_hyperpod(old, past.file) for old in past.applied)
        or any(True in past.in_state(name, "retain") for name in staying)  # It keeps its name.
    )


def _skips_a_version(past):
    pairs = [pair for old in past.applied for pair in _staying(old, past.file)]
    return any(now.get("version", 0) > was.get("version", 0) + 1 for was, now in pairs)


def _remakes_a_held_pool(past):
    """EKS makes a node group, or moves one, only at its control plane's version."""
    for name, cluster in past.file["clusters"].items():
        for key, pool in cluster["pools"].items():
            if pool.get("version") in (None, cluster.get("version")):
                continue
            olds = [one["clusters"].get(name, {"pools": {}}) for one in past.applied]
            runs = {key in one["pools"] and fleets.version(one, one["pools"][key]) for one in olds}
            remade = past.drifted or {name, f"{name}/{key}"} & set(past.at_stake())
            if remade or runs != {pool["version"]}:
                return True
    return False


def replaces_a_cluster(past):
    pairs = [pair for old in past.applied for pair in _staying(old, past.file)]
    return any(was.get("service_cidr") != now.get("service_cidr") for was, now in pairs)


def _fixed_on_hyperpod(old, new):
    """A pool's machine, and the control plane under the cluster, cannot change."""
    return any(
        was.get("service_cidr") != now.get("service_cidr")
        or any(p["machine"] != now["pools"].get(k, p)["machine"] for k, p in was["pools"].items())
        for was, now in _staying(old, new)
        if was["kind"].startswith("hyperpod")
    )
