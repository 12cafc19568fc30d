"""What a fleet holds, in the one form that every kind of cluster gives it."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any, Literal

from pydantic import BaseModel

from accelfleet.config.data import Json

REGISTRY_STORE, FILESYSTEM_STORE = "registry", "filesystem"
"""The `store` of an image registry, and how that of any file system ends."""
REMOVED = ".removed"
"""Ends the path of a setting which says that `overrides` take a value away."""
_RESERVATIONS = (
    "tags.accelfleet.io/reservation",
    "TrainingPlanArn",
    "nodeConfig.reservationAffinity.values",
    "queuedResource.reservationName",
    "capacity.reservation",
    "capacity.capacity_block",
)


class Effect(StrEnum):
    """What a change does. All but the last are kinds of loss, with the gravest first."""

    RELEASED = "released"
    DATA = "data"
    RECREATED = "recreated"
    UNKNOWN = "unknown"
    HARMLESS = "harmless"


RELEASED, DATA, RECREATED, UNKNOWN, HARMLESS = Effect
Verdict = Effect | Callable[[Any, Any], Effect]


@dataclass(frozen=True)
class Edit:
    """Fleet keys, the resource inputs that they set, and the effect of a change to either.

    Both are dotted paths with spaces between them, and each covers what lies beneath it. RELEASED
    means that the holding is replaced. A function decides from the old and the new value.
    """

    keys: str
    inputs: str
    effect: Verdict
    through: str | None = None
    """A derived setting. These keys count only if that one changes too."""


def grows(otherwise: Effect) -> Verdict:
    """The verdict for a number that is raised in place."""

    def verdict(old: Any, new: Any) -> Effect:
        numbers = all(isinstance(value, int | float) for value in (old, new))
        return HARMLESS if numbers and new >= old else otherwise

    return verdict


@dataclass(frozen=True, eq=False)
class Sort:
    """One sort of thing that holds capacity or data, or whose change can cost some."""

    id: str
    """Saved in the guard's ledger, so it never changes."""
    noun: str
    role: Literal["cluster", "pool", "request", "data", "team", "part"]
    token: str
    """The type of the Pulumi resource that records it."""
    edits: Sequence[Edit]
    deletion: Effect = RELEASED
    """What deleting or replacing it does."""
    holds_size: bool = False
    """Every `up` puts its size back to the file's, whether or not the file has changed."""
    sized_by: tuple[str, ...] = ()
    """The inputs whose change makes the provider send the size."""
    stores: tuple[str, ...] = ()
    """The settings that give a pool a file system, which it has even with no nodes."""
    store: str | None = None
    """For data that needs consent of its own: the word after `CLUSTER:` in its loss's name."""
    follows: str = ""
    """Its cluster's keys that reach it too. What the cluster risks by them, it risks as well."""
    created: tuple[str, str, str] | None = None
    """To find what a killed create made: the id that its inputs lead to, and a thing of the
    stack's own that it then uses, by its path in the inputs and in the cloud's description."""
    in_cluster: bool = False
    """It is a pool, but part of its cluster's resource and not a resource of its own."""
    kept_by_cloud: Callable[["Holding"], bool] = lambda _: False
    """Whether the cloud keeps a holding that the stack gives up, by a `keep` key of its own."""
    keeps_labels: str = ""
    """Where labels are set only when it is made: what a user should know of that."""
    switch: tuple[str, str] | None = None
    """A key that, left out, keeps what the stack has. Then the input that it sets."""

    @property
    def is_filesystem(self) -> bool:
        return (self.store or "").endswith(FILESYSTEM_STORE)

    @cached_property
    def rows(self) -> dict[str, Edit]:
        return {path: edit for edit in self.edits for path in f"{edit.keys} {edit.inputs}".split()}

    def is_replaced_by(self, keys: Iterable[str]) -> bool:
        """Whether a change to any of these fleet keys takes another object in the cloud."""
        rows = filter(None, map(self.row_of, keys))
        return any(self.rows[row].effect is RELEASED for row in rows)

    def row_of(self, path: str) -> str | None:
        """The longest path in `rows` that covers `path`."""
        while path and path not in self.rows:
            path = path.rpartition(".")[0]
        return path or None


HoldingKey = tuple[str, str, str, str]
"""A holding's first name, the id of its sort, its URN and its part."""


@dataclass(frozen=True)
class Holding:
    name: str
    """As a loss names it: `cluster`, `cluster/pool`, `tpu_requests/name` or `teams/name`."""
    sort: Sort
    part: str = ""
    """Tells apart the holdings of one name and sort, such as the slices of a pool."""
    cluster: str | None = None
    """The cluster that it goes with."""
    place: Mapping[str, str] = field(default_factory=dict)
    """What finds it in its cloud: an `id`, and a `region` on AWS. Empty until it has one."""
    nodes: tuple[int, int] | None = None
    """The least and the most. None where that is not known."""
    per_node: float = 0
    """Accelerators."""
    hardware: str | None = None
    mode: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    """By dotted path."""
    size_gib: float | None = None
    """Of a file system."""
    backed_up: bool = False
    """The cloud takes a backup of its data when it is deleted."""
    old_defaults: Sequence[str] = ()
    """In the state: each safe default that it lacks and cannot be given in place, as a sentence."""
    retained: bool = False
    """It stays in the cloud when it leaves the stack."""
    borrowed: bool = False
    """It is the user's own, and outlives the stack."""
    replaced_by: Sequence[str] | None = None
    """On the new side of a replacement by the engine, the inputs that force it."""
    touched: Sequence[str] | None = None
    """On the new side of an update, the paths that the provider will change, if it says."""
    sends_size: bool = False
    """On the new side, whether the cloud is given the size even if that is unchanged."""
    edited: Sequence[str] = ()
    """On the new side, the fleet keys that were edited. They word a loss, and never decide one."""
    origin: str | None = None
    """The name that the stack knows it by, where that is not `name`."""
    urn: str = ""
    """Of the resource that records it. Empty for what a file declares."""

    @property
    def fixed_size(self) -> int | None:
        """The pool's size. None where an autoscaler moves it."""
        return self.nodes[0] if self.nodes and self.nodes[0] == self.nodes[1] else None

    @property
    def whereabouts(self) -> tuple[str | None, str | None]:
        """What a file and a state agree on, whatever each calls it."""
        return self.place.get("region"), self.place.get("id")

    @property
    def is_unmanaged(self) -> bool:
        """Whether it is a pool that another tool owns."""
        return self.borrowed and self.sort.role == "pool"

    @property
    def accelerators(self) -> int:
        """Its accelerators, at its largest."""
        return round(self.per_node * self.nodes[1]) if self.nodes else 0

    @property
    def reservation(self) -> str | None:
        """Of a pool or request: the reservation or training plan, as it was sent."""
        named = next((self.settings[key] for key in _RESERVATIONS if key in self.settings), None)
        return named[0] if isinstance(named, list) else named

    @property
    def loss_name(self) -> str:
        """What `--allow-loss` calls it. Stored data has a name apart from its cluster's."""
        return f"{self.name}:{self.sort.store}" if self.sort.store else self.name

    @property
    def key(self) -> HoldingKey:
        """What identifies it. It stays the same through a rename."""
        return self.origin or self.name, self.sort.id, self.urn, self.part


@dataclass(frozen=True)
class Resource:
    """A resource as the stack's state, or one side of a step, records it."""

    urn: str
    type: str
    parent: str = ""
    inputs: Json = field(default_factory=dict)
    outputs: Json = field(default_factory=dict)
    retained: bool = False
    id: str = ""
    custom: bool = True
    names: Mapping[str, str] = field(default_factory=dict, repr=False)
    """Today's names for its holdings, by the names that the stack knows them by."""
    protected: bool = False


def flat(value: Mapping[str, Any], prefix: str = "") -> Json:
    """The leaves by dotted path. A list is one leaf, and what is empty or null is left out."""

    def leaves() -> Iterator[tuple[str, Any]]:
        for key, item in value.items():
            if isinstance(item, Mapping):
                yield from flat(item, f"{prefix}{key}.").items()
            elif item not in (None, [], ()) and not key.startswith("__"):
                yield prefix + key, item

    return dict(leaves())


def removals(overrides: Mapping[str, Any], prefix: str = "") -> Json:
    """What `flat` leaves out of `overrides`, where a null or an empty list removes a value."""
    removed: Json = {}
    for key, value in overrides.items():
        if isinstance(value, Mapping):
            removed |= removals(value, f"{prefix}{key}.")
        elif value in (None, []):
            removed[prefix + key + REMOVED] = True
    return removed


def stated(spec: BaseModel, *apart: str, **derived: Any) -> Json:
    """Every key that differs from its default, so that a new key is guarded before it has a row.

    Keys in `apart` are other holdings' settings. `derived` gives keys their effective values, so
    that two spellings of one thing are equal.
    """
    return flat(spec.model_dump(mode="json", exclude_defaults=True, exclude=set(apart)) | derived)
