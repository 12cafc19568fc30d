"""Which of the objects that a search found are a fleet's, and what to do about each."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from pydantic import BaseModel

from accelfleet.config.cluster import POOL_LABEL
from accelfleet.kinds.aws import search as aws_search
from accelfleet.kinds.billed_objects import Key, Thing
from accelfleet.kinds.gcp import search as gcp_search
from accelfleet.kinds.gke import holdings as gke
from accelfleet.kinds.holding import Holding
from accelfleet.kinds.whereabouts import Home

_BY_NAME_ALONE = (gke.REGISTRY.token, gcp_search.ROUTER)
_GATEWAYS = (aws_search.GATEWAY, aws_search.ADDRESS, gcp_search.ROUTER)
_KEPT = "Delete it by hand once you no longer need it."
_UNSURE = "If it is this fleet's, delete it by hand."
_RESUMED = "Run `up` if the file names it. Otherwise delete it by hand."
_LOST = (
    "If another stack or backend has its state, use that one. Otherwise take it back with "
    "`import --adopt`, or save what you need from it and delete it by hand."
)


class Stray(BaseModel):
    """Something that is billed under the fleet's tags or names, and is not in the state."""

    kind: str
    id: str
    region: str | None = None
    """On AWS, where the id does not say."""
    status: str
    chips: int | None = None
    kept: bool = False
    """It was left on purpose, as a final backup or a retained bucket is."""
    certain: bool = True
    """False where it may be another fleet's, whose names start alike."""
    fix: str = "Delete it by hand."

    @property
    def needs_attention(self) -> bool:
        return self.certain and not self.kept

    @property
    def title(self) -> str:
        facts = (self.region, self.status, self.chips and f"{self.chips} chips")
        return f"{self.kind} {self.id} ({', '.join(fact for fact in facts if fact)})"

    @property
    def sentence(self) -> str:
        why = "was kept" if self.kept else "is not in the stack's state"
        doubt = "" if self.certain else " It may be another fleet's."
        return f"{self.title} {why}, and is still billed.{doubt} {self.fix}"


@dataclass(frozen=True, kw_only=True)
class Belongings:
    """What a fleet and its stack can call their own. Most objects carry no stack's name."""

    fleet: str
    homes: Collection[Home]
    wanted: Collection[Key] = ()
    """What the file would create."""
    held: Collection[str] = ()
    """The Pulumi names of the clusters and requests that the state has."""
    lodgers: Collection[str] = ()
    """Those of the file that make no NAT gateway, and so may use one that they left earlier."""
    accounts: Collection[str] = ()
    """The service accounts of the state's GKE pools."""
    neighbours: Collection[str] = ()
    """The backend's other stacks, which by default have their fleets' names."""

    @cached_property
    def names(self) -> set[str]:
        return {one.name for one in self.homes}

    def might_own(self, name: str) -> bool:
        """Whether a name could be this fleet's.

        Cluster `eu-train` of fleet `prod` has the name of `train` in fleet `prod-eu`.
        """
        longer = (one for one in self.neighbours if len(one) > len(self.fleet))
        return name.startswith(f"{self.fleet}-") and not name.startswith(
            tuple(f"{one}-" for one in longer)
        )

    def keeps(self, name: str) -> bool:
        """Whether that cluster or request has left the state under `retain`."""
        return name not in self.held and any(h.retained for h in self.homes if h.name == name)


def node_accounts(held: Sequence[Holding]) -> set[str]:
    pools = (one for one in held if one.sort is gke.NODE_POOL)
    return {one.settings.get("nodeConfig.serviceAccount", "-") for one in pools}


def among(found: Sequence[Thing], claim: Belongings) -> Iterator[Stray]:
    """The strays among objects that have no marks of a stack.

    Nothing in `found` is in the state.
    """
    planes = {one.plane for one in claim.homes}
    labelled = {one.cluster for one in found if POOL_LABEL in one.marks}
    clusters = {
        one.id: one
        for one in found
        if one.token == gke.CLUSTER.token and one.id in labelled and claim.might_own(one.owner)
    }
    # Anyone may give a registry or a router a name that starts as the fleet's does.
    shown = {one.owner for one in found if one.id in clusters or one.token == gke.BUCKET.token}
    for one in found:
        if one.token == gke.CLUSTER.token:
            certain = one.key in claim.wanted or (one.id in planes and one.owner in claim.names)
            possible = one.id in clusters
        elif one.token == gke.NODE_POOL.token:
            possible = POOL_LABEL in one.marks and one.cluster in planes | clusters.keys()
            certain = possible and (one.key in claim.wanted or one.account in claim.accounts)
        else:
            certain = one.owner in claim.names
            possible = claim.might_own(one.owner) and (
                one.token not in _BY_NAME_ALONE or one.owner in shown
            )
        if certain or possible:
            used = one.token in _GATEWAYS and one.owner in claim.lodgers
            yield stray(one, certain=certain, kept=one.lasting or used or claim.keeps(one.owner))


def stray(thing: Thing, *, certain: bool, kept: bool, resumable: bool = False) -> Stray:
    """Describe an object as a stray.

    `resumable` says that `up` takes it back, if the file names it.
    """
    return Stray(
        kind=thing.noun,
        id=thing.id,
        region=thing.region or None,
        status=thing.status,
        chips=thing.chips,
        kept=kept,
        certain=certain,
        fix=_UNSURE if not certain else _KEPT if kept else _RESUMED if resumable else _LOST,
    )
