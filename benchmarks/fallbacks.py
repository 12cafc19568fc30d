"""How much longer an `up` takes when its pools pass three sold-out choices, one pool and ten."""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

SOLD_OUT = ("g6.xlarge", "g6.2xlarge", "g6.4xlarge")
FAULTS = {
    "slow-stockout": "The shortage shows while the provider waits",
    "sold-out": "The create fails at once",
}
TARGETS = (4, 1.5)


def fleet(pools: int) -> dict[str, Any]:
    first, *rest = ({"machine": machine} for machine in (*SOLD_OUT, "g5.xlarge"))
    pool = first | {"nodes": 2, "zone": "usw2-az2", "fallbacks": rest}
    cluster = {"kind": "eks", "pools": {f"gpu{n}": pool for n in range(pools)}}
    return {"name": "bench", "aws": {"region": "us-west-2"}, "clusters": {"main": cluster}}


def accelfleet(folder: Path, *words: str) -> str:
    done = subprocess.run(
        [sys.executable, "-P", "-m", "accelfleet.cli", *words],
        cwd=folder,
        env=os.environ | {"ACCELFLEET_SANDBOX_DIR": str(folder / "sandbox")},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        sys.exit(f"{' '.join(words)} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def seconds_for_up(folder: Path, pools: int, fault: str | None) -> float:
    """A first `up`, which also builds the cluster."""
    shutil.rmtree(folder / "sandbox", ignore_errors=True)
    (folder / "fleet.yaml").write_text(json.dumps(fleet(pools)))
    if fault:
        for machine in SOLD_OUT:
            accelfleet(folder, "sandbox", "inject", fault, machine)
    start = time.perf_counter()
    accelfleet(folder, "up", "fleet.yaml", "--sandbox", "--yes")
    seconds = time.perf_counter() - start
    made = json.loads(accelfleet(folder, "outputs", "fleet.yaml", "--sandbox", "--json"))["pools"]
    if {made[f"main/gpu{n}"]["choice"] for n in range(pools)} != {len(SOLD_OUT) if fault else 0}:
        sys.exit("A pool ended at the wrong choice.")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    cases = [(1, None), *((pools, fault) for fault in FAULTS for pools in (1, 10))]
    with tempfile.TemporaryDirectory() as folder:
        # The cases take turns, so that a noisy minute falls on all.
        rounds = [
            [seconds_for_up(Path(folder), *case) for case in cases]
            for _ in range(parser.parse_args().rounds)
        ]
    runs = dict(zip(cases, map(sorted, zip(*rounds, strict=True)), strict=True))
    seconds = {case: statistics.median(each) for case, each in runs.items()}
    stocked, missed = seconds[1, None], False
    print(f"up with stock: {stocked:.1f} s")
    for fault, meaning in FAULTS.items():
        one, ten = seconds[1, fault], seconds[10, fault]
        print(f"{meaning}. Past three choices: {one:.1f} s; ten pools: {ten:.1f} s")
        print("  each run of ten pools:", ", ".join(f"{run:.1f} s" for run in runs[10, fault]))
        for ratio, target in zip((one / stocked, ten / one), TARGETS, strict=True):
            print(f"  ratio: {ratio:.2f} (target: at most {target})")
            missed |= ratio > target
    sys.exit(missed)


if __name__ == "__main__":
    main()
