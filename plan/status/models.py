"""What `status` finds in the clouds."""

from collections import Counter
from datetime import date, datetime
from typing import Literal

from pydantic import BaseModel, Field

from accelfleet.clouds.reservation import Reservation
from accelfleet.kinds.live import RUNNING
from accelfleet.kinds.strays import Stray
from accelfleet.plan.unread import Unread

NOT_CREATED = "NOT_CREATED"


class Versioned(BaseModel):
    version: str | None = None
    """Of Kubernetes."""
    support_ends: datetime | None = None
    """When the cloud stops supporting that version, or stops holding a pool at it."""


class ClusterStatus(Versioned):
    kind: str
    status: str
    message: str | None = None
    fee_from: date | None = None
    """When the cloud begins to bill more for keeping its version."""


class Reserved(BaseModel):
    """A reservation, Capacity Block or training plan. What could not be read is null."""

    id: str
    size: int | None = None
    """Instances, or chips where Google reserves TPUs so. It counts all who share it."""
    in_use: int | None = None
    starts: datetime | None = None
    ends: datetime | None = None
    """As the cloud states it. On AWS the nodes may go up to an hour before."""


class Obtained(BaseModel):
    choice: int | None = None
    """With `fallbacks`: 0 for the keys as written, 1 for the first fallback, and so on."""
    expires: datetime | None = None
    """As last applied."""


class PoolStatus(Versioned, Obtained):
    status: str
    message: str | None = None
    current_count: int = 0
    """Healthy nodes: running, and Ready in Kubernetes."""
    target_count: int = 0
    unhealthy: dict[str, int] = {}
    """The other nodes, by their status. It is `Unknown` where that could not be read."""
    cordoned: list[str] = []
    """The nodes that a shrink or a replacement has cordoned, by their names in Kubernetes."""
    draining: bool = False
    empty: bool | None = None
    """Of a draining pool, whether its last job has ended. Null where that is not known."""
    jobs: list[str] | None = None
    """What still runs on a draining pool."""
    behind: str | None = None
    """Of a HyperPod pool, how its nodes are out of date."""
    managed: bool = True
    """False for a pool with `managed: false`, and a HyperPod group that the fleet does not name."""
    in_fleet: bool = Field(default=True, exclude=True)
    reservation: Reserved | None = None

    def count(self, nodes: Counter[str], target: int) -> None:
        self.current_count += nodes[RUNNING]
        self.target_count += target
        others = Counter(self.unhealthy) + nodes
        self.unhealthy = {
            state: count for state, count in others.items() if state != RUNNING and count
        }


class RequestStatus(Obtained):
    name: str
    state: str
    chips: int
    """Of the project's quota. A request holds them in every state, until it is deleted."""
    hardware: str | None = None
    message: str | None = None
    spent: bool = False
    """The next `up` deletes it and asks again."""
    unhealthy: dict[str, int] = {}
    """Its slices that are not ready and healthy, by their status."""
    reservation: Reserved | None = None


class PoolQuota(BaseModel):
    slots: int
    """At the pool's full size."""
    teams: dict[str, int]


class Attention(BaseModel):
    """Something that needs a person."""

    name: str
    """A cluster, `cluster/pool`, `tpu_requests/name`, `teams/name`, a stray's id, or the stack."""
    kind: Literal[
        "dead", "failed", "gone", "short", "unhealthy", "stray", "unapplied",
        "ending", "ended", "idle", "unread", "oversized", "budget", "support", "behind",
    ]  # fmt: skip
    why: str
    fix: str


class Survey(BaseModel):
    stack: str
    clusters: dict[str, ClusterStatus] = {}
    pools: dict[str, PoolStatus] = {}
    tpu_requests: dict[str, RequestStatus] = {}
    quotas: dict[str, PoolQuota] = {}
    strays: list[Stray] = []
    notes: list[str] = []
    """What could not be read."""
    unapplied: list[str] = []
    """The clusters, pools, requests and teams whose edits in the file are not applied."""
    old_defaults: dict[str, list[str]] = {}
    """By name, each safe default that an object lacks and cannot be given in place."""
    over_budget: str | None = None
    """Why, if what the stack holds now costs more than the file's `budget`."""
    attention: list[Attention] = []
    reservations: dict[str, Reservation] = Field(default={}, exclude=True)
    """All that is known of each pool's or request's reservation."""
    unread: list[Unread] = Field(default=[], exclude=True)
    """What `notes` was made from."""

    def note(self, *unread: Unread) -> None:
        self.unread += unread
        self.notes += [one.sentence for one in unread]
