"""What a cloud says of the machines for a pool or request that is asking for them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TypeVar

from accelfleet.clouds.errors import Busy, CloudError
from accelfleet.clouds.reservation import Reservation
from accelfleet.clouds.threads import each

T = TypeVar("T")


@dataclass(frozen=True)
class Stock:
    """Of one holding, such as one slice of a pool."""

    exists: bool = True
    granted: int = 0
    """The machines that the cloud has given it, whether they run or still start."""
    sold_out: bool = False
    """The cloud says that it has too few machines free. A quota is another matter."""
    refused: bool = False
    """The cloud says that it cannot give them for another reason, such as a quota."""
    later: bool = False
    """It is to get them at a set time, as when its reservation has yet to begin."""
    unfinished: bool = False
    """The cloud says that it has never been in service, so no job can have run on it."""
    message: str = ""
    """The cloud's own words for `sold_out` or `refused`."""


ABSENT = Stock(exists=False)
LEAVING = Stock()
"""Of one that is being deleted."""


def is_ahead(reservation: Reservation) -> bool:
    return reservation.state_at(datetime.now(UTC)) == "waiting"


def all_gone(give_back: Callable[[T], None], things: Iterable[T]) -> None:
    """Give back each thing, side by side. One that fails holds up no other, and outranks Busy."""

    def outcome(thing: T) -> CloudError | None:
        try:
            give_back(thing)
        except CloudError as error:
            return error
        return None

    errors = list(filter(None, each(outcome, things)))
    waits = [error for error in errors if isinstance(error, Busy)]
    if failure := next((error for error in errors if error not in waits), None):
        raise failure
    if waits:
        raise Busy("; ".join(dict.fromkeys(map(str, waits))), max(one.patience for one in waits))
