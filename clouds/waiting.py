"""Wait for a cloud, by trying again while it is busy."""

import time
from collections.abc import Callable
from typing import TypeVar

import tenacity

from accelfleet.clouds.errors import Busy, CloudError

T = TypeVar("T")
Report = Callable[[str], object]
HOUR = 3600


def pause(waited: float) -> float:
    """Seconds until the next look. Short steps are noticed soon, and long ones cost few calls."""
    return min(max(waited / 8, 0.25), 20)


def patiently(attempt: Callable[[], T], seconds: float, report: Report = lambda _: None) -> T:
    """Call `attempt` until it stops raising Busy. Each new reason for waiting is reported."""
    start = since = time.monotonic()
    reason = ""

    def out_of_time(state: tenacity.RetryCallState) -> bool:
        nonlocal reason, since
        busy = state.outcome and state.outcome.exception()
        assert isinstance(busy, Busy)
        now = time.monotonic()
        if str(busy) != reason:
            reason, since = str(busy), now
            report(reason)
        if now - since >= busy.patience:
            raise CloudError(reason)
        return now - start >= seconds

    try:
        return tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(Busy),
            stop=out_of_time,
            wait=lambda _: pause(time.monotonic() - start),
            sleep=time.sleep,
        )(attempt)
    except tenacity.RetryError:
        raise Busy(f"gave up after {seconds:g}s: {reason}", patience=0) from None
