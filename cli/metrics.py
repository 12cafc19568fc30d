"""`accelfleet metrics`."""

import sys

from accelfleet.cli.console import print_json, warn
from accelfleet.cli.options import Fleet, Json, Sandbox, Stack


def metrics(
    fleet: Fleet, stack: Stack = None, sandbox: Sandbox = False, as_json: Json = False
) -> None:
    """Print nodes, health, quotas, use and cost for Prometheus.

    It also prints the budget, and when reservations and pools end. What cannot be read is left
    out, and `accelfleet_read_success` is 0 for it.
    """
    from accelfleet.cli.stack import opened

    with opened(fleet, stack, sandbox) as target:
        found = target.stack.metrics()
    if as_json:
        print_json(found.model_dump(mode="json"))
    else:
        sys.stdout.buffer.write(found.text().encode())  # The format is UTF-8 in any locale.
        sys.stdout.flush()
    for note in found.notes:
        warn(note)
