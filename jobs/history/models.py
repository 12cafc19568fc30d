"""What `record` and `usage` give. Hours are accelerator-hours, unless `unit` says node-hours."""

from datetime import datetime
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import Field

from accelfleet.config.outputs import Report

Unit = Literal["accelerator-hours", "node-hours"]
Curve = list[float | None]
"""The average of each equal part of the period. None where nothing is known."""


class Recorded(Report):
    store: Path
    at: datetime
    added: bool
    """False if the store had a newer record already."""
    pools: int
    """How many pools and TPU requests were read."""
    jobs: int
    """How many jobs were running or waiting."""
    unread: list[str] = []
    """The pools whose size or jobs could not be read."""
    notes: list[str] = []


class Curves(NamedTuple):
    guaranteed: Curve
    used: Curve
    held: Curve | None = None


class TeamUsage(Report):
    team: str
    pool: str
    unit: Unit
    guaranteed: float
    used: float
    borrowed: float
    """The part of `used` that was above the quota at the time."""
    waited: float
    """Hours, added up over its jobs."""
    dollars: float | None
    """None if the pool had no price."""
    uncertain: float
    """At most this much more was used by jobs that were deleted between two records."""
    curves: Curves = Field(exclude=True, repr=False)


class PoolUsage(Report):
    pool: str
    """`cluster/pool`, `tpu_requests/name`, or `cluster/a+b` where HyperPod meters two as one."""
    accelerator: str | None
    unit: Unit
    held: float
    used: float | None
    """This, and what is idle or uncertain, are None where the use is not known."""
    idle: float | None
    dollars: float | None
    """Its teams' dollars and `idle_dollars` together. None if it had no price."""
    idle_dollars: float | None
    uncertain: float | None
    """The part of `idle` that deleted jobs may have used."""
    uncertain_dollars: float | None
    estimate: bool
    """The price is an estimate."""
    coverage: float
    unrecorded: float
    """The part of `used`, and so of `held`, that Kueue dates to time that was not recorded."""
    left_out: float
    """What it held while its use could not be read. That is in no other figure."""
    curves: Curves = Field(exclude=True, repr=False)


class UsageReport(Report):
    fleet: str
    stack: str
    sandbox: bool
    since: datetime
    until: datetime
    coverage: float
    """The share of the period that was seen. A record that read half the pools counts half."""
    teams: list[TeamUsage]
    pools: list[PoolUsage]
    notes: list[str]
