"""How much longer `find` takes over 12 regions than over one, when each answer takes a second."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

from accelfleet.catalog import ec2_zones, gce_zones
from accelfleet.sandbox import session
from accelfleet.sandbox.server import Reply, Request
from accelfleet.sandbox.store import Store

TARGET = 2


def cases() -> dict[str, list[str]]:
    """Twelve regions that sell H100s. The first of each is the one to compare with."""
    aws = sorted(ec2_zones.zones_of("p5.48xlarge"), reverse=True)
    zones = gce_zones.snapshot().zones["h100"]
    gcp = sorted({zone.rpartition("-")[0] for zone in zones}, reverse=True)
    return {"AWS": aws[:12], "Google Cloud": gcp[:12], "both clouds": aws[:6] + gcp[:6]}


def seconds_for_find(regions: list[str], environment: dict[str, str]) -> float:
    """The command as a whole process. The sandbox runs in this one, as a cloud runs elsewhere."""
    words = ["find", "h100", "--count", "32", "--days", "7", "--json"]
    words += [f"--region={region}" for region in regions]
    start = time.perf_counter()
    result = subprocess.run(
        [sys.executable, "-P", "-m", "accelfleet.cli", *words],
        env=environment,
        capture_output=True,
        text=True,
    )
    seconds = time.perf_counter() - start
    found = json.loads(result.stdout or "{}")
    if result.returncode or {one["region"] for one in found["offers"]} != set(regions):
        sys.exit(f"Not every region gave an offer.\n{result.stderr}")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--delay", type=float, default=1, help="seconds for each answer")
    options, route, worst = parser.parse_args(), session._route, 0.0

    def slowly(store: Store, request: Request) -> Reply:
        time.sleep(options.delay)
        return route(store, request)

    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(session, "_route", slowly),
        session.rehearse(Path(folder)) as environment,
    ):
        for name, regions in cases().items():
            seconds_for_find(regions, environment)  # The sandbox loads its models once.
            # The sizes take turns, so that a noisy minute falls on both.
            rounds = [
                [seconds_for_find(regions[:n], environment) for n in (1, 12)]
                for _ in range(options.rounds)
            ]
            one, twelve = map(statistics.median, zip(*rounds, strict=True))
            print(f"find on {name}, 1 region: {one:.2f} s; 12: {twelve:.2f} s", end="; ")
            print(f"ratio: {twelve / one:.2f} (target: at most {TARGET})")
            worst = max(worst, twelve / one)
    sys.exit(worst > TARGET)


if __name__ == "__main__":
    main()
