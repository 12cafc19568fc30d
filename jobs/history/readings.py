"""What one record finds, in the form that the store keeps.

Times are seconds since 1970. Amounts are accelerators, or nodes on a pool that has none. Pools
and teams go by their first names, which a rename does not change.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Literal, NamedTuple

from accelfleet.config.outputs import Report

LONGEST_GAP = 20 * 60
"""The time between two records counts as seen only if they are at most this far apart."""
OTHER_QUEUE = "queues/"
"""Starts the name of a ClusterQueue that is no team's."""

ByPool = Mapping[str, float]


class PoolTerms(Report):
    """All that is recorded of a pool but its size. It seldom changes."""

    accelerator: str | None = None
    rate: float | None = None
    """Dollars for one accelerator and one hour. None if there is no price."""
    estimate: bool = False
    use: Literal["queued", "unread", "no queue"] = "no queue"
    """Whether Kueue tells what runs on it."""
    quotas: dict[str, float] = {}
    strangers: bool = False
    """Another queue ran a job that may have been on this pool."""


class PoolReading(NamedTuple):
    held: float | None
    """None if its cloud did not answer."""
    terms: PoolTerms


class JobSighting(NamedTuple):
    """A Kueue Workload at one moment."""

    uid: str
    team: str
    created: float
    amounts: ByPool
    """What it was admitted with, or else what it asks for."""
    admitted: float | None = None
    """The start of the run that it is in, or that it finished in."""
    finished: float | None = None
    stopped: float | None = None
    """When it last lost its admission, if it has none now."""
    requeued: float | None = None
    past: float = 0
    """The seconds of all its earlier runs."""
    remaining: ByPool | None = None
    """What it still holds, where some of its pods have ended."""
    active: bool = True


@dataclass(frozen=True)
class FleetReading:
    at: float
    pools: Mapping[str, PoolReading] = field(default_factory=dict)
    jobs: Mapping[str, Sequence[JobSighting]] = field(default_factory=dict)
    """By cluster. One that could not be read is left out."""
    names: Mapping[str, str] = field(default_factory=dict)
    """Today's names, by first names."""

    @property
    def unread(self) -> list[str]:
        return [k for k, one in self.pools.items() if one.held is None or one.terms.use == "unread"]

    @property
    def share_read(self) -> float:
        return 1 - len(self.unread) / (len(self.pools) or 1)


class Doing(IntEnum):
    """The store has these numbers."""

    RUNNING = 0
    WAITING = 1
    VANISHED = 2
    """The job was deleted at some time in this stint, and may have run until its end."""


class Stint(NamedTuple):
    doing: Doing
    pool: str
    team: str
    start: float
    end: float
    amount: float
