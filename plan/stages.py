"""Which part of a plan has to be applied ahead of the rest.

The engine can hold an update to its saved plan, but not where a provider's settings were unknown
in the preview, as a new cluster's are: such a provider checks no inputs then, and the defaults
that it adds later break the plan. So those clusters go first, in an update that the engine limits
to their own resources. The rest is then planned again, and held to that plan.
"""

import json
from collections.abc import Collection, Mapping, Sequence

from accelfleet import kinds
from accelfleet.config.data import NOT_YET, Json
from accelfleet.kinds.common import FLEET_TYPE, LEDGER_TYPE
from accelfleet.plan.steps import Step, parents_of

Goals = Mapping[str, Json]
"""By URN, what the program asked of each resource in the preview."""


def first_stage(steps: Sequence[Step]) -> list[str]:
    """The URNs to which the first update is limited. None are needed if one update can be bound."""
    parents = parents_of(step.resource for step in steps)
    units = {urn: kinds.unit_of(urn, parents) for urn in parents}
    loose = {units[step.resource.urn] for step in steps if _is_unconfigured(step)}
    if not loose:
        return []
    return [
        step.resource.urn
        for step in steps
        if (step.op == "create" and step.resource.type in (LEDGER_TYPE, FLEET_TYPE))
        or (units[step.resource.urn] in loose and _may_go_first(step, units[step.resource.urn]))
    ]


def without_old_dependencies(
    records: Sequence[Json], goals: Goals, targets: Collection[str]
) -> list[Json]:
    """The state's records, where one that a stage skips depends only on what it will afterwards.

    For a skipped resource the engine also writes down whatever that depended on, even if the
    program has not declared it. Engine 3.125 does so twice or out of order, which breaks the state.
    """

    def loosened(record: Json) -> Json:
        if record["urn"] in targets or not (goal := goals.get(record["urn"])):
            return record
        old = set(record.get("dependencies") or ()) - set(goal.get("dependencies") or ())
        edited: Json = {}
        if old:
            edited["dependencies"] = [urn for urn in record["dependencies"] if urn not in old]
            edited["propertyDependencies"] = {
                key: [urn for urn in urns or () if urn not in old]
                for key, urns in (record.get("propertyDependencies") or {}).items()
            }
        if record.get("deletedWith", "") not in ("", goal.get("deletedWith")):
            edited["deletedWith"] = ""
        return record | edited

    return [loosened(record) for record in records]


def _is_unconfigured(step: Step) -> bool:
    if not (step.new and step.op != "same" and step.new.type.startswith("pulumi:providers:")):
        return False
    # A kubeconfig is secret, which hides whether it is known.
    hidden = step.op != "update" and step.new.type.endswith(":kubernetes")
    return hidden or NOT_YET in json.dumps(step.new.inputs)


def _may_go_first(step: Step, unit: str | None) -> bool:
    """Whether a step may go in the first update. Outside our components, only what is new."""
    return bool(unit) or step.op == "create" or _is_unconfigured(step)


def sparing_doomed_objects(records: Sequence[Json], steps: Sequence[Step]) -> list[Json]:
    """The state's records, edited so that Kubernetes objects go with a cluster that is replaced.

    The engine closes the old Kubernetes provider while it works out what such a replacement takes
    with it, and then cannot delete those objects one by one. `deletedWith` spares them only in an
    update that does delete that provider, so the edit does no harm if this one never runs.
    """
    replaced = [step.resource for step in steps if step.op == "replace"]
    parents = parents_of(step.resource for step in steps)
    planes = (r for r in replaced if (sort := kinds.native(r.type)) and sort.role == "cluster")
    units = {kinds.unit_of(one.urn, parents) for one in planes}
    providers = {
        one.urn
        for one in replaced
        if one.type == "pulumi:providers:kubernetes" and kinds.unit_of(one.urn, parents) in units
    }

    def spared(record: Json) -> Json:
        provider = record.get("provider", "").rpartition("::")[0]
        return record | {"deletedWith": provider} if provider in providers else record

    return list(map(spared, records))


def allowing_removals(binding: Json, steps: Sequence[Step], forced: Collection[str]) -> Json:
    """The engine's saved plan, mended for the resources that it was told to replace.

    It plans such a resource against no old inputs, and then checks it against the real ones. So
    an input that the edit removes would break the plan, after other things were given up.
    """
    plans = dict(binding.get("resourcePlans") or {})
    for step in steps:
        if step.old and step.new and (urn := step.new.urn) in forced:
            goal = plans[urn]["goal"]
            sent = goal.get("inputDiff") or {}
            named = {*(sent.get("adds") or ()), *(sent.get("updates") or ()), *step.new.inputs}
            removed = sorted({*(sent.get("deletes") or ()), *(step.old.inputs.keys() - named)})
            plans[urn] = plans[urn] | {"goal": goal | {"inputDiff": sent | {"deletes": removed}}}
    return binding | {"resourcePlans": plans}


def without_pools(records: Sequence[Json], urns: Collection[str]) -> list[Json]:
    """The state's records, less these pools or requests, which their cloud no longer has.

    What their component made from one, such as its tags, went with it.
    """
    gone = set(urns)
    homes = {record.get("parent") for record in records if record["urn"] in gone}
    for record in records:  # Each comes after all that it depends on.
        sources = {
            u for own in (record.get("propertyDependencies") or {}).values() for u in own or ()
        }
        if record.get("parent") in gone or (record.get("parent") in homes and sources & gone):
            gone.add(record["urn"])

    def loosened(record: Json) -> Json:
        uses = record.get("propertyDependencies") or {}
        edited = {
            "dependencies": [urn for urn in record.get("dependencies") or () if urn not in gone],
            "propertyDependencies": {k: [u for u in uses[k] or () if u not in gone] for k in uses},
            "deletedWith": "" if record.get("deletedWith") in gone else record.get("deletedWith"),
        }
        return record | {key: value for key, value in edited.items() if record.get(key)}

    return [loosened(record) for record in records if record["urn"] not in gone]
