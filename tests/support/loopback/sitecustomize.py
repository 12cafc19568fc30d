"""On the PYTHONPATH of every rehearsal: a Python process that looks beyond loopback ends first.

It also stops the calendar of prices, since a cost rises when a version's standard support ends.
"""

import atexit
import gc
import os
import sys

import stub


def _guard(event, arguments):
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event == "socket.connect" and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if host not in (None, "127.0.0.1", "::1", "localhost"):
        print(f"A rehearsal reached for {host}.", file=sys.stderr, flush=True)
        os._exit(70)


sys.addaudithook(_guard)
stub.hand_over()
# These processes are short. Collecting the SDKs' classes, at exit too, is a third of their time.
gc.set_threshold(1_000_000)
atexit.register(gc.freeze)

try:
    from accelfleet.catalog import prices
except ImportError:
    pass
else:
    from datetime import date

    prices.today = lambda: date(2026, 12, 15)
