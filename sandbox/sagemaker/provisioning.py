"""How the fake SageMaker takes a cluster from what it is to what was asked for, step by step.

A stored cluster has its `spec` in the shape of a request, the `counts` of running nodes, the
status of each group that is `busy`, and `errors` for groups that cannot get nodes. `launches` and
`patches` tell a node from the one that had its place before.
"""

from accelfleet.sandbox.sagemaker.echo import GROUP_LISTS, groups, instance_type
from accelfleet.sandbox.store import FakeCloud, Json

SCRIPT_FAILED = "Lifecycle scripts did not run successfully. Check the cluster's CloudWatch logs."


def targets(spec: Json) -> dict[str, int]:
    return {name: group["InstanceCount"] for name, group in groups(spec).items()}


def continuous(spec: Json) -> bool:
    return "NodeProvisioningMode" in spec


def is_early(cloud: FakeCloud, group: Json) -> bool:
    """Whether a group's training plan has yet to begin, so that it can get no node."""
    plan = cloud.objects("training-plans").get(group.get("TrainingPlanArn", ""), {})
    return bool(plan.get("Status") == "Scheduled")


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
    failure, errors = SCRIPT_FAILED if cloud.strikes(fault, item["name"]) else None, {}
    if growing and not failure and cloud.strikes("stockout", item["name"]):
        name = max(growing, key=lambda n: _scarcity(groups(spec)[n]))
        errors[name] = (
            "We currently do not have sufficient capacity to launch new "
            f"{instance_type(groups(spec)[name])} instances. Please try again."
        )
        if not continuous(spec) or (verb == "Creating" and _role(spec, name) == "Controller"):
            failure = errors[name]

    if failure:
        cloud.schedule(item, start, {"status": "RollingBack"}, undone | {"message": failure})
    elif continuous(spec):
        cloud.schedule(item, *_group_by_group(item, spec, verb, errors))
    else:
        held = {name: counts.get(name, 0) for name in item["early"]}
        cloud.schedule(item, start, {"status": "InService", "counts": wanted | held, "busy": {}})


def _group_by_group(item: Json, spec: Json, verb: str, errors: dict[str, str]) -> list[Json]:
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
    arrived = wanted | {name: counts[name] for name in (*errors, *item["early"])}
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
    missed = below_minimum(arrived)
    steps.append({"counts": arrived, "busy": missed, "errors": errors})
    if missed:
        # After three hours, the service puts back the counts of that group and of no other.
        sizes = ("InstanceCount", "MinInstanceCount")
        back = {name: {key: before.get(name, {}).get(key, 0) for key in sizes} for name in missed}
        reverted = {
            key: [group | back.get(group["InstanceGroupName"], {}) for group in spec[key]]
            for key in filter(spec.__contains__, GROUP_LISTS)
        }
        steps.append({"spec": spec | reverted, "busy": {}})
    return steps


def _role(spec: Json, name: str) -> str:
    return str(groups(spec)[name].get("SlurmConfig", {}).get("NodeType"))


def _scarcity(group: Json) -> tuple[bool, int]:
    accelerated = instance_type(group).startswith(("ml.p", "ml.g", "ml.trn"))
    return accelerated, group["InstanceCount"]
