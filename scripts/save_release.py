"""Save fleets, with their state and sandbox cloud, as this version leaves them."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
STACKS = ROOT / "config" / "stacks"
RELEASED = ROOT / "tests" / "fixtures" / "released"


def save(fleet: Path, sandbox: Path, sold_out: list[str]) -> None:
    def accelfleet(*arguments: str) -> bytes:
        command = [sys.executable, "-m", "accelfleet.cli", *arguments]
        env = os.environ | {"ACCELFLEET_SANDBOX_DIR": str(sandbox)}
        return subprocess.check_output(command, cwd=sandbox, env=env)

    for name in sold_out:
        accelfleet("sandbox", "inject", "sold-out", name)
    accelfleet("up", str(fleet), "--sandbox", "--stack", "saved", "--yes")
    for name in sold_out:
        accelfleet("sandbox", "inject", "clear", name)
    export = ("stack", "export", "--stack", "organization/accelfleet/saved")
    state = json.loads(accelfleet("sandbox", "run", "--", "pulumi", *export))
    for resource in state["deployment"]["resources"]:
        resource.pop("sourcePosition", None)  # A path on this machine.
    fleet.with_suffix(".state.json").write_text(json.dumps(state, separators=(",", ":")) + "\n")
    shutil.copy(sandbox / "cloud.json", fleet.with_suffix(".cloud.json"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", nargs="?", default=version("accelfleet"), help="the new folder")
    parser.add_argument("--fleets", type=Path, default=STACKS, help="a folder of fleet files")
    parser.add_argument("--sold-out", nargs="*", default=[], help="what has no stock during `up`")
    parser.add_argument("--cloud", type=Path, help="a sandbox's cloud.json to start from")
    options = parser.parse_args()
    release = RELEASED / options.name
    # The other examples have every type of resource that these two have.
    shutil.copytree(options.fleets, release, ignore=shutil.ignore_patterns("aws.yaml", "gcp.yaml"))
    for example in sorted(release.glob("*.yaml")):
        with tempfile.TemporaryDirectory() as folder:
            if options.cloud:
                shutil.copy(options.cloud, Path(folder, "cloud.json"))
            save(example, Path(folder), options.sold_out)


if __name__ == "__main__":
    main()
