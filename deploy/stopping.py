"""What a plan ends besides its nodes: the jobs on them, and a deleted cluster's volumes."""

from dataclasses import replace

from accelfleet.deploy import volumes
from accelfleet.deploy.draft import Draft, clouds_of
from accelfleet.deploy.nodes import census
from accelfleet.plan.cost import listed


def with_what_ends(made: Draft) -> Draft:
    """The draft, with the jobs of each pool whose nodes go or are made again.

    A shrink names its own nodes, with their jobs.
    """
    plan = made.plan
    losing = {loss.name for loss in plan.losses if loss.kind != "data" and not loss.is_deferred}
    pools = {one.name for one in made.state.holdings if one.sort.role == "pool"} & losing
    pools -= {one.pool for one in plan.removals} - {
        loss.name for loss in plan.losses if loss.kind == "recreated"
    }
    jobs: dict[str, set[str]] = {}
    unknown = set()
    for node in census(clouds_of(made.loaded.fleet), made.state, pools).nodes if pools else ():
        jobs.setdefault(node.pool, set()).update(node.jobs or ())
        unknown |= {node.pool} if node.jobs is None else set()
    stopped = {pool: sorted(own) for pool, own in jobs.items() if own}
    notes = [f"This stops what runs on {pool}: {listed(own)}." for pool, own in stopped.items()]
    if unknown:
        notes.append(f"What runs on {listed(sorted(unknown))} is not known, and may be stopped.")
    going = {step.resource.urn for step in made.steps if step.op in ("delete", "replace")}
    notes += volumes.notes(made.state, going)
    update = {"stopped_jobs": stopped, "notes": [*plan.notes, *notes]}
    return replace(made, plan=plan.model_copy(update=update))
