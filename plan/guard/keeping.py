"""`protect`, `retain` and the other keys that keep: the safer of the file and the state holds."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from accelfleet import kinds
from accelfleet.config.fleet import FleetSpec
from accelfleet.kinds import billed_objects
from accelfleet.kinds.common import FLEET_TYPE
from accelfleet.kinds.holding import FILESYSTEM_STORE, Holding, Resource
from accelfleet.plan.guard.losses import Loss
from accelfleet.plan.steps import parents_of


def protected_in_file(fleet: FleetSpec) -> set[str]:
    """The clusters and TPU requests that have `protect: true`."""
    requests = {f"tpu_requests/{name}" for name, one in fleet.tpu_requests.items() if one.protect}
    return requests | {name for name, one in fleet.clusters.items() if one.protect}


def protected_in_state(resources: Sequence[Resource]) -> set[str]:
    """A program that protects its whole fleet means Pulumi's option, which the engine enforces."""
    if any(one.protected and one.type == FLEET_TYPE for one in resources):
        return set()
    parents = parents_of(resources)
    flagged = (one for one in resources if one.protected)
    return {_home(held) for one in flagged for held in kinds.recorded(one, parents)}


def protections(
    going: Iterable[Holding], in_file: Collection[str], in_state: Collection[str]
) -> list[str]:
    """Why what is `going` may not go: a sentence for each protected cluster or request."""
    homes: dict[str, set[str]] = {}
    for one in going:
        if _home(one) in in_file or _home(one) in in_state:
            homes.setdefault(_home(one), set()).add(one.loss_name)
    sentences = []
    for home, lost in sorted(homes.items()):
        what = home if home in lost else ", ".join(sorted(lost))
        way = "Set `protect: false` on it."
        if home in in_state:
            way = "Set `protect: false` on it and run `up` with no other edit, then try again."
        sentences.append(f"{home} is protected, and this would give up {what}. {way}")
    return sentences


def unapplied(held: Sequence[Holding], declared: Iterable[Holding]) -> list[str]:
    """What the file keeps through a `destroy` and the state does not, each with its key."""
    wanted = {(one.key[0], one.sort): one for one in declared}
    pairs = ((one, wanted.get((one.key[0], one.sort))) for one in held)
    return list(dict.fromkeys(why for was, now in pairs if now for why in _less_safe(was, now)))


def disowned(held: Iterable[Holding], fleet: FleetSpec) -> list[str]:
    """What the stack would delete although the file, under any name, says that it is not ours."""
    pools = {one.whereabouts: one.name for one in kinds.unmanaged(fleet)}
    stores = {id_ for *_, id_ in billed_objects.borrowed(fleet)}
    causes = []
    for one in held:
        if one.sort.role == "pool" and (name := pools.get(one.whereabouts)):
            causes.append(
                f"{name} has `managed: false`, and the stack still holds it. Run `up` to hand it "
                "back, and then `destroy`."
            )
        elif one.sort.is_filesystem and one.place.get("id") in stores and not one.retained:
            causes.append(
                f"The file names {one.place['id']} as `existing`, and this stack would delete it. "
                "To delete it, put `filesystem` back as it was."
            )
    return list(dict.fromkeys(causes))


def _less_safe(state: Holding, file: Holding) -> Iterator[str]:
    if state.sort.role in ("cluster", "request") and file.retained and not state.retained:
        yield f"{state.name} has `retain: true`"
    elif state.sort.store and not state.cluster and file.retained and not state.retained:
        yield f"{state.name} keeps its {state.sort.noun}, as it has no `buckets.force_destroy`"
    elif state.sort.kept_by_cloud(file) > state.sort.kept_by_cloud(state):
        yield f"{state.name} has `{state.sort.store}.keep: true`"
    elif state.sort.role == "request" and _forced(state) > _forced(file):
        yield f"{state.name} has no `force_destroy`"


def _forced(request: Holding) -> bool:
    return bool(request.settings.get("force_destroy")) and not request.retained


def unsaved(losses: Iterable[Loss], held: Iterable[Holding]) -> list[str]:
    """The file systems of which no backup will be taken. Even `destroy` needs consent for those."""
    saved = {one.loss_name for one in held if one.backed_up}
    stores = (
        loss.name for loss in losses if loss.name.partition(":")[2].endswith(FILESYSTEM_STORE)
    )
    return [name for name in stores if name not in saved]


def _home(holding: Holding) -> str:
    return holding.cluster or holding.name
