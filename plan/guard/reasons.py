"""Why something is a loss, as data. `wording.py` alone turns it into a sentence."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto


class Cause(Enum):
    DELETED = auto()
    """With `keys`, those keys make a new one under the same name in the file."""
    REPLACED = auto()
    MAY_BE_REPLACED = auto()
    GOES_WITH_CLUSTER = auto()
    NODES_MADE_AGAIN = auto()
    UNCLASSIFIED_EDIT = auto()
    POOL_DELETED = auto()
    """Said once of all of a pool's parts."""
    SHRINKS = auto()
    """Its size or its maximum is lowered."""
    MAY_BE_SCALED_DOWN = auto()
    ZONES_EVENED = auto()
    EXPIRES = auto()
    """It loses nothing until the time in `detail`."""
    SIZE_NOT_KNOWN = auto()
    SIZE_NOT_READ = auto()
    STORE_DELETED = auto()
    STORE_EDITED = auto()
    """These two are of a file system that a pool has to itself."""
    CHOICE_REMOVED = auto()
    NO_LEDGER = auto()
    OTHER_PROVIDER = auto()
    STEPS_NOT_SEEN = auto()


@dataclass(frozen=True)
class Reason:
    cause: Cause
    noun: str = ""
    keys: tuple[str, ...] = ()
    """The keys whose change causes it, or else the provider's inputs."""
    before: tuple[int, int] = (0, 0)
    after: tuple[int, int] = (0, 0)
    """The least and the most nodes."""
    zones: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    """For each zone that gives up nodes, what it has and what it keeps."""
    has_jobs: bool = False
    """It is a team's namespace."""
    detail: str = ""
    """The cloud's message, a provider's package, or a number of steps."""


@dataclass(frozen=True)
class Stored:
    """The data that a loss takes."""

    size_gib: float | None
    backed_up: bool
