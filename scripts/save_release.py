"""Save fleets, with their state and sandbox cloud, or a usage store, as this version has them."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from accelfleet.jobs.history import store
from accelfleet.jobs.history.readings import FleetReading, JobSighting, PoolReading, PoolTerms
from accelfleet.jobs.history.report import usage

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


def save_store(release: Path) -> None:
    """Save a store that has each sort of row, with a job still running, and its report."""
    start = datetime(2026, 12, 1, tzinfo=UTC).timestamp()
    quotas = {"teams/red": 8.0, "teams/blue": 8.0}
    shared = PoolTerms(accelerator="H100", rate=10, use="queued", quotas=quotas)
    names = {"c/old": "c/gpu", "c/system": "c/system", "teams/red": "teams/red"}
    names["teams/blue"] = "teams/navy"
    long = JobSighting("long", "teams/red", start, {"c/old": 12}, start + 60)
    done = JobSighting("done", "teams/blue", start, {"c/old": 2}, start + 400, start + 500, past=90)
    gone = JobSighting("gone", "teams/blue", start, {"c/old": 1}, start)
    release.mkdir(parents=True, exist_ok=True)
    path = release / f"saved{store.SUFFIX}"
    path.touch(exist_ok=False)
    for step, jobs in enumerate([[gone], [long, gone], [long, done], None, [long], [long]]):
        terms = shared if jobs else shared.model_copy(update={"use": "unread"})
        pools = {"c/old": PoolReading(16, terms), "c/system": PoolReading(2, PoolTerms())}
        with store.writing(path, store.StoreOwner("saved", "saved")) as records:
            records.add(FleetReading(start + 300 * step, pools, {"c": jobs} if jobs else {}, names))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "fleet.yaml").write_text("name: saved\n")
        report = usage(Path(folder, "fleet.yaml"), month="2026-12", store=path)
    path.with_suffix(".json").write_text(report.model_dump_json(indent=1, exclude={"notes"}) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", nargs="?", default=version("accelfleet"), help="the new folder")
    parser.add_argument("--fleets", type=Path, default=STACKS, help="a folder of fleet files")
    parser.add_argument("--sold-out", nargs="*", default=[], help="what has no stock during `up`")
    parser.add_argument("--cloud", type=Path, help="a sandbox's cloud.json to start from")
    parser.add_argument("--store", action="store_true", help="save only a usage store")
    options = parser.parse_args()
    release = RELEASED / options.name
    if options.store:
        save_store(release)
        return
    # The other examples have every type of resource that these two have.
    shutil.copytree(options.fleets, release, ignore=shutil.ignore_patterns("aws.yaml", "gcp.yaml"))
    for example in sorted(release.glob("*.yaml")):
        with tempfile.TemporaryDirectory() as folder:
            if options.cloud:
                shutil.copy(options.cloud, Path(folder, "cloud.json"))
            save(example, Path(folder), options.sold_out)


if __name__ == "__main__":
    main()
