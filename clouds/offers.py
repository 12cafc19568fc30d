"""A question about capacity that is for sale, and its answers, in one form for both clouds."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, Protocol, TypeVar

T = TypeVar("T")
How = Literal["capacity-block", "training-plan", "calendar", "spot", "flex-start"]
TRIES = 5


@dataclass(frozen=True, kw_only=True)
class Inquiry:
    """One search of one region."""

    how: How
    region: str
    machine: str
    """As the service names it. For TPUs, the generation."""
    size: int
    """Machines, or the chips of a TPU."""
    days: int
    earliest: datetime
    latest: datetime
    """The first and last times at which it may start."""
    name: str
    """What to call the purchase, before its date."""
    card: tuple[str, int] | None = None
    """The GPUs of an N1 machine, by Google's name for them, and how many."""


@dataclass(frozen=True)
class Stretch:
    """Machines in one zone, for a time without a break."""

    zone: str
    size: int
    starts: datetime
    ends: datetime


@dataclass(frozen=True, kw_only=True)
class Quote:
    """What a cloud would sell. What it does not say is None."""

    stretches: tuple[Stretch, ...]
    dollars: float | None = None
    score: float | None = None
    """Of spot and flex-start, the cloud's rating of the chance to get it now, from 0 to 1."""
    buy: tuple[str, ...] = ()
    """The words of the cloud's own command."""
    reservation: str | None = None
    """The name that the purchase will have, where the buyer chooses it."""


class Seller(Protocol):
    """One cloud's searches. Each method raises CloudError, and neither buys anything."""

    def sign_in(self) -> None:
        """Find the credentials, once for all regions."""

    def quotes(self, inquiry: Inquiry) -> list[Quote]:
        """All that the region offers. It may be called from many threads."""


def backing_off(call: Callable[[], T], tries: Callable[[BaseException], int]) -> T:
    """Make a call, with longer and longer pauses. `tries` says how many a failure is worth."""
    import tenacity

    def spent(state: tenacity.RetryCallState) -> bool:
        error = state.outcome and state.outcome.exception()
        return not error or state.attempt_number >= tries(error)

    # The random part keeps calls that were throttled together from coming back together.
    wait = tenacity.wait_exponential(multiplier=0.5) + tenacity.wait_random(0, 0.5)
    return tenacity.Retrying(stop=spent, wait=wait, sleep=time.sleep, reraise=True)(call)
