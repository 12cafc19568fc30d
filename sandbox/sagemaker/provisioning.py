"""How the fake SageMaker takes a cluster from what it is to what was asked for, step by step.

A stored cluster has its `spec` in the shape of a request, the `counts` of running nodes, the
status of each group that is `busy`, and `errors` for groups that cannot get nodes. `launches` and
`patches` tell a node from the one that had its place before. `before` has each group's sizes as
they were before the last update.
"""

from collections.abc import Collection

from accelfleet.sandbox import stock
from accelfleet.sandbox.sagemaker.echo import GROUP_LISTS, groups, instance_type
from accelfleet.sandbox.store import FakeCloud, Json

_SIZES = ("InstanceCount", "MinInstanceCount")
SCRIPT_FAILED = "Lifecycle scripts did not run successfully. Check the cluster's CloudWatch logs."


def targets(spec: Json) -> dict[str, int]:
    return {name: group["InstanceCount"] for name, group in groups(spec).items()}


def continuous(spec: Json) -> bool:
    return "NodeProvisioningMode" in spec


def is_early(cloud: FakeCloud, group: Json) -> bool:
    """Whether a group's training plan has yet to begin, so that it can get no node."""
    plan = cloud.objects("training-plans").get(group.get("TrainingPlanArn", ""), {})
    return bool(plan.get("Status") == "Scheduled")


def shortages(cloud: FakeCloud, item: Json, spec: Json) -> dict[str, stock.Shortage]:
    """The groups that can get no new node while a lasting fault holds."""
    found = {
        name: stock.on_aws(
            cloud,
            item["arn"].split(":")[3],
            (group.get("OverrideVpcConfig") or spec.get("VpcConfig", {})).get("Subnets", []),
            group.get("InstanceRequirements", {}).get("InstanceTypes") or [instance_type(group)],
            "Spot" in group.get("CapacityRequirements", {}),
        )
        for name, group in groups(spec).items()
        if "TrainingPlanArn" not in group
    }
    return {name: shortage for name, shortage in found.items() if shortage}


def restock(cloud: FakeCloud, item: Json, names: Collection[str]) -> None:
    """Give these groups the nodes that they lack, unless they are still sold out."""
    freed = (item["errors"].keys() & set(names)) - shortages(cloud, item, item["spec"]).keys()
    if not freed or item["status"] != "InService":
        return
    item["counts"] |= {name: n for name, n in targets(item["spec"]).items() if name in freed}
    for key in ("errors", "busy"):
        item[key] = {name: value for name, value in item[key].items() if name not in freed}
    item["steps"] = _rollback(cloud, item, 1)


def provision(cloud: FakeCloud, item: Json, spec: Json, verb: str, fault: str) -> None:
    """Plan the steps from the cluster as it is to `spec`. `verb` is Creating or Updating."""
    counts, wanted = item["counts"], targets(spec)
    growing = [name for name in wanted if wanted[name] > counts.get(name, 0)]
    item["operation"] = operation = cloud.serial()
    if moved := [name for name in wanted if wanted[name] != counts.get(name, 0)]:
        item["operated"] = cloud.now
        scaling = {"serial": operation, "time": cloud.now, "groups": moved}
        item.setdefault("scalings", []).append(scaling)
    item["early"] = [name for name, group in groups(spec).items() if is_early(cloud, group)]
    for name in growing:
        first, launches = counts.get(name, 0), item.setdefault("launches", {})
        earlier = [launch for launch in launches.get(name, []) if launch[0] < first]
        launches[name] = [*earlier, [first, operation]]

    start = {"status": verb, "spec": spec, "busy": dict.fromkeys(growing, verb), "errors": {}}
    undone = {"status": "InService", "spec": item["spec"], "busy": {}}
    if verb == "Creating":
        undone = {"status": "Failed", "busy": dict.fromkeys(wanted, "Failed")}
    failure = SCRIPT_FAILED if cloud.strikes(fault, item["name"]) else None
    short = {} if failure else _short(cloud, item, spec, growing)
    errors = {
        name: "We currently do not have sufficient capacity to launch new "
        f"{instance_type(groups(spec)[name])} instances. Please try again."
        for name in short
    }
    asked = targets(item["spec"])
    got = {
        name: (have := counts.get(name, 0))
        + stock.trickle(shortage, have, wanted[name], was_short=have < asked.get(name, 0))
        for name, shortage in short.items()
    }
    for name in sorted(short, key=lambda name: _scarcity(groups(spec)[name])):
        if not continuous(spec) or (verb == "Creating" and _role(spec, name) == "Controller"):
            failure = errors[name]

    if failure:
        start["counts"] = counts | {name: count for name, count in got.items() if count}
        undone |= {"message": failure, "counts": counts}
        cloud.schedule(item, start, {"status": "RollingBack"}, undone)
    elif continuous(spec):
        item["before"] = {
            name: {key: group.get(key, 0) for key in _SIZES}
            for name, group in groups(item["spec"]).items()
        }
        steps = _group_by_group(item, spec, verb, errors, got)
        cloud.schedule(item, *steps)
        item["steps"] += _rollback(cloud, item | steps[-1], len(steps))
    else:
        held = {name: counts.get(name, 0) for name in item["early"]}
        cloud.schedule(item, start, {"status": "InService", "counts": wanted | held, "busy": {}})


def _short(
    cloud: FakeCloud, item: Json, spec: Json, growing: list[str]
) -> dict[str, stock.Shortage]:
    """Those of the growing groups that find no stock."""
    short = {name: one for name, one in shortages(cloud, item, spec).items() if name in growing}
    if growing and cloud.strikes("stockout", item["name"]):
        short[max(growing, key=lambda name: _scarcity(groups(spec)[name]))] = stock.Shortage.TOLD
    return short


def _group_by_group(
    item: Json, spec: Json, verb: str, errors: dict[str, str], got: dict[str, int]
) -> list[Json]:
    """Continuous provisioning: the cluster is InService while it scales, and groups fail alone."""
    before, wanted = groups(item["spec"]), targets(spec)
    counts = {name: item["counts"].get(name, 0) for name in wanted}

    def below_minimum(running: dict[str, int]) -> dict[str, str]:
        return {
            name: "Updating" if name in before else "Creating"
            for name, group in groups(spec).items()
            if running[name] < group.get("MinInstanceCount", 0)
        }

    start = {"spec": spec, "counts": counts, "busy": below_minimum(counts), "errors": {}}
    arrived = wanted | got | {name: counts[name] for name in item["early"]}
    steps: list[Json] = [start | {"status": "InService"}]
    if verb == "Creating":
        # Slurm waits for one controller and one login node. EKS waits for no node at all.
        first = counts | {
            name: min(arrived[name], 1)
            for name in wanted
            if _role(spec, name) in ("Controller", "Login")
        }
        serving = {"status": "InService", "counts": first, "busy": below_minimum(first)}
        steps = [start | {"status": "Creating"}, serving]
    return [*steps, {"counts": arrived, "busy": below_minimum(arrived), "errors": errors}]


def _rollback(cloud: FakeCloud, item: Json, after: int) -> list[list[object]]:
    """The step for groups that miss their minimum, so many steps from now.

    After three hours, the service puts back the counts of those groups and of no other.
    """
    if not (missed := item["busy"]):
        return []
    spec, before = item["spec"], item.get("before", {})
    back = {name: before.get(name, dict.fromkeys(_SIZES, 0)) for name in missed}
    reverted = {
        key: [group | back.get(group["InstanceGroupName"], {}) for group in spec[key]]
        for key in filter(spec.__contains__, GROUP_LISTS)
    }
    kept = {name: min(item["counts"][name], back[name]["InstanceCount"]) for name in missed}
    found = shortages(cloud, item, spec)
    slow = any(found.get(name) is stock.Shortage.SLOW for name in missed)
    step = {"spec": spec | reverted, "busy": {}, "counts": item["counts"] | kept}
    return [[cloud.now + cloud.delay * after + stock.TRIES_FOR * slow, step]]


def _role(spec: Json, name: str) -> str:
    return str(groups(spec)[name].get("SlurmConfig", {}).get("NodeType"))


def _scarcity(group: Json) -> tuple[bool, int]:
    accelerated = instance_type(group).startswith(("ml.p", "ml.g", "ml.trn"))
    return accelerated, group["InstanceCount"]
