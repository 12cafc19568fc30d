"""`import` of a cluster with 200 pools against one with 20, as whole processes in the sandbox."""

import importlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ACCELFLEET = str(Path(sys.executable).with_name("accelfleet"))
TESTS = Path(__file__).parents[1] / "tests"
SIZES = (20, 200)
ROUNDS = 5


def run(folder: Path, *arguments: str) -> str:
    own = {key: value for key, value in os.environ.items() if key != "ACCELFLEET_SANDBOX_DIR"}
    command = [ACCELFLEET, "import", *arguments, "--sandbox", "--json"]
    return subprocess.run(
        command, cwd=folder, env=own, check=True, capture_output=True, text=True
    ).stdout


def make(kind: str, folder: Path, count: int) -> list[str]:
    """Make a cluster as other tools would, with four nodes in each pool. Gives its arguments."""
    eks, gke = (importlib.import_module(f"support.foreign_{one}") for one in ("eks", "gke"))
    with eks.inside(folder / ".accelfleet" / "sandbox"):
        if kind == "gke":
            gpus = {"accelerators": gke.cards("nvidia-l4", 1)}
            gke.create([gke.pool(f"pool-{n}", 4, "g2-standard-8", gpus) for n in range(count)])
            return [f"gke:{gke.PLACE}"]
        cluster = eks.Cluster()
        for n in range(count):
            tool = (cluster.eksctl, cluster.terraform, cluster.console)[n % 3]
            tool(f"pool-{n}", instanceTypes=["g6.xlarge"], scalingConfig=eks.sizes(4))
        return [f"eks:{eks.NAME}", "--region", eks.REGION]


def main() -> None:
    sys.path.insert(0, str(TESTS))
    for kind in ("eks", "gke"):
        with tempfile.TemporaryDirectory() as scratch:
            folders = {count: Path(scratch) / str(count) for count in SIZES}
            commands = {count: make(kind, folders[count], count) for count in SIZES}
            times: dict[int, list[float]] = {count: [] for count in SIZES}
            # The two take turns, so that a noisy minute falls on both.
            for count in SIZES * ROUNDS:
                start = time.perf_counter()
                printed = run(folders[count], *commands[count])
                times[count].append(time.perf_counter() - start)
                (cluster,) = json.loads(printed)["fleet"]["clusters"].values()
                assert len(cluster["pools"]) == count
        small, large = map(statistics.median, times.values())
        print(
            f"  import {kind}: {small:.2f} s for 20 pools and {large:.2f} s for 200, "
            f"{large / small:.2f} times as long (target: at most 3)"
        )


if __name__ == "__main__":
    main()
