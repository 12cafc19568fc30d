"""Capacity that was bought in advance, in the one form that both clouds give it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any, Literal

State = Literal["active", "waiting", "over", "unread"]
Condition = Literal["platform", "tenancy", "interruptible", "placement", "named", "local_ssds"]


@dataclass(frozen=True, kw_only=True)
class Reservation:
    """A reservation, Capacity Block or training plan. What is not known is None."""

    id: str
    title: str
    """What a sentence about it starts with."""
    state: State
    word: str = ""
    """Why it is over, as in `expired`."""
    size: int | None = None
    in_use: int | None = None
    free: int | None = None
    unit: Literal["instances", "chips", "cores"] = "instances"
    starts: datetime | None = None
    ends: datetime | None = None
    early: timedelta = timedelta()
    """How long before `ends` the cloud takes the nodes."""
    holds: Sequence[tuple[str | None, str | None]] = ()
    """Each machine with its zone."""
    terms: str | None = None
    """On EC2, the key of `capacity` that it is used with."""
    region: str | None = None
    """On AWS, the region that it was read in."""
    conditions: Mapping[Condition, Any] = field(default_factory=dict)
    """What a node must be like to use it, beyond its machine and zone."""
    unread: str | None = None
    """Why it, or a part of it, could not be read."""
    needs: str = ""
    """The permission that reads it."""

    @property
    def nodes_go(self) -> datetime | None:
        return self.ends and self.ends - self.early

    def state_at(self, now: datetime) -> State:
        """The dates outrank the state, which the clouds change late."""
        if self.nodes_go and self.nodes_go <= now:
            return "over"
        early = self.state == "active" and self.starts and self.starts > now
        return "waiting" if early else self.state

    def ending(self) -> str:
        """How it came to be over."""
        if self.state == "over" or not self.nodes_go:
            return self.word
        return f"ended at {when(self.nodes_go)}"

    def why_over(self) -> str:
        """The same, to follow `title`."""
        return "is " * (self.state == "over" or not self.nodes_go) + self.ending()

    def not_read(self) -> str:
        what = self.title[0].lower() + self.title[1:]
        part = what if self.state == "unread" else f"the end of {what}"
        return f"Could not read {part} ({self.unread})"

    def unchecked(self) -> str:
        """The warning of a preview that could not read it."""
        return f"{self.not_read()}, so it is not checked."


def moment(value: Any) -> datetime | None:
    """A time as an API gives it, in UTC."""
    if not value:
        return None
    time = value if isinstance(value, datetime) else datetime.fromisoformat(value)
    return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)


def when(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M} UTC"
