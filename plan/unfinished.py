"""Which edits of the file an update that failed has not finished."""

from collections.abc import Collection, Iterator, Sequence

from accelfleet import kinds
from accelfleet.plan.plan import Edited
from accelfleet.plan.steps import Step, parents_of


def unfinished(
    edits: Sequence[Edited], steps: Sequence[Step], done: Collection[str]
) -> Iterator[Edited]:
    """`done` has the URNs whose steps ended well. In doubt, an edit is unfinished."""
    parents = parents_of(step.resource for step in steps)
    left = [step.resource for step in steps if step.op != "same" and step.resource.urn not in done]
    held = [one for resource in left for one in kinds.recorded(resource, parents)]
    of_teams = any(r.type.startswith("kubernetes:") for r in left) or any(
        one.sort.role == "team" for one in held
    )
    for edit in edits if left else ():
        if edit.name.startswith("teams/"):
            yield from [edit] * of_teams
        elif "/" not in edit.name or any(one.name == edit.name for one in held):
            yield edit
