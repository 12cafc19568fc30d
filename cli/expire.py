"""`accelfleet expire`: one line for each pool or TPU request that had outlived its time."""

from accelfleet.cli.console import Failure, out, print_json
from accelfleet.cli.stack import Opened
from accelfleet.config.file.errors import printable

_DONE = {"released": "Released.", "skipped": "Skipped.", "failed": "Not released."}


def expire(target: Opened, as_json: bool) -> None:
    done = target.stack.expire()
    if as_json:
        print_json([one.model_dump(mode="json") for one in done])
    elif not done:
        out.print("Nothing that has expired is still held, so there is nothing to release.")
    for one in () if as_json else done:
        line = f"{one.name} expired at {one.expires:%Y-%m-%d %H:%M} UTC. {_DONE[one.action]}"
        out.print(printable(f"{line} {one.why or ''}".rstrip()))
    if failed := [one.name for one in done if one.action == "failed"]:
        raise Failure(f"Could not release {', '.join(failed)}.")
