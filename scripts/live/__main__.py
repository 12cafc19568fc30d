"""Take the smallest fleet of each kind from `doctor` to `destroy`. It costs money."""

import argparse
import fcntl
import json
import os
import re
import secrets
import signal
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version
from pathlib import Path

from accelfleet.cli import sandbox
from accelfleet.config.file.errors import FleetError
from accelfleet.config.file.loader import parse_fleet
from accelfleet.plan import cost
from live import fleets
from live.trial import SIGNALS, Trial

KINDS = (*fleets.AWS_KINDS, *fleets.GOOGLE_KINDS)
_ALONE = fcntl.LOCK_EX | fcntl.LOCK_NB
_SECRET_NAME = re.compile("KEY|SECRET|TOKEN|PASS|CREDENTIAL")
_PRIVATE = re.compile(r"\b\d{12}\b|[\w.+-]+@[\w.-]+|\b(AKIA|ASIA)\w{16}\b|(?<=://)[^/\s]+(?=@)")
"""Account numbers, addresses, access keys, and a URL's password."""


def options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog='make live-test ARGS="..."', description=__doc__)
    add = parser.add_argument
    add("kinds", nargs="*", metavar="KIND", help=f"{', '.join(KINDS)}. Default: all of them.")
    add("--region", default="us-east-2", help="On AWS. Default: %(default)s.")
    add("--project", default="", help="Your Google Cloud project.")
    add("--zone", default="us-central1-b", help="For GKE. Default: %(default)s.")
    add("--tpu-zone", default="us-west4-a", help="Default: %(default)s.")
    add("--folder", type=Path, default=Path("live-test"), help="For the state and the report.")
    add("--sandbox", action="store_true", help="Rehearse, with no account and at no cost.")
    add("--yes", action="store_true", help="Do not ask.")
    given = parser.parse_args()
    given.kinds = list(dict.fromkeys(given.kinds or KINDS))
    given.project = given.project or "rehearsal" * given.sandbox
    if unknown := [kind for kind in given.kinds if kind not in KINDS]:
        parser.error(f"There is no kind {unknown[0]!r}. Choose from {', '.join(KINDS)}.")
    if not given.project and set(given.kinds) & set(fleets.GOOGLE_KINDS):
        parser.error(f"Give --project, or name only kinds of AWS: {' '.join(fleets.AWS_KINDS)}.")
    return given


def redacted(text: str, environment: Mapping[str, str], project: str) -> str:
    values = [value for name, value in environment.items() if _SECRET_NAME.search(name)]
    for value in sorted((*values, project), key=len, reverse=True):
        text = text.replace(value, "[hidden]") if len(value) > 5 else text
    return _PRIVATE.sub("[hidden]", text)


def agreed(trials: list[Trial], given: argparse.Namespace) -> bool:
    print("Each fleet is made, grown to two nodes and destroyed, one after another.")
    for trial in trials:
        most = cost.estimate(parse_fleet(trial.sized(2)))
        more = f", and more for {cost.listed(most.unpriced)}" * bool(most.unpriced)
        print(f"  {trial.kind:15} up to {cost.money(most.hourly.max)} an hour{more}")
    if given.sandbox:
        print("This is a rehearsal in the sandbox, so nothing is billed.")
    else:
        print("Allow up to two hours for each. It is billed to the accounts you are signed in to.")
    try:
        return given.yes or input("Go on? [y/N] ").strip().lower() in ("y", "yes")
    except EOFError:
        return False


def write_report(
    folder: Path, trials: list[Trial], given: argparse.Namespace, hide: Callable[[str], str]
) -> None:
    report = {
        "where": "the sandbox, and no cloud" if given.sandbox else "a real account",
        "version": version("accelfleet"),
        "date": f"{datetime.now(UTC):%Y-%m-%d}",
        "kinds": {
            trial.kind: {
                "steps": [step | {"note": hide(step["note"])} for step in trial.steps],
                "warnings": list(map(hide, trial.warnings)),
            }
            for trial in trials
        },
    }
    (folder / "report.json").write_text(json.dumps(report, indent=2) + "\n")
    print(f"The report is in {folder / 'report.json'}.")


def main(given: argparse.Namespace) -> int:
    folder = given.folder.resolve() / ("sandbox" if given.sandbox else "cloud")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    place = fleets.Place(given.region, given.project, given.zone, given.tpu_zone)

    def trial_of(kind: str) -> Trial:
        sized = partial(fleets.fleet, kind, f"live-{secrets.token_hex(3)}", place)
        return Trial(kind, folder / kind, sized, given.sandbox)

    def standing() -> list[Trial]:
        return [trial for trial in map(trial_of, KINDS) if trial.file.exists()]

    for number in SIGNALS:
        signal.signal(number, signal.default_int_handler)
    trials = [trial_of(kind) for kind in given.kinds]
    hide = partial(redacted, environment=dict(os.environ), project=given.project)
    with ExitStack() as cleanup:
        try:  # A second run would take this one's fleet for a leftover.
            fcntl.flock(cleanup.enter_context((folder / "lock").open("w")), _ALONE)
        except BlockingIOError:
            print(f"Another run is using {folder}. Wait, or give --folder.", file=sys.stderr)
            return 1
        if given.sandbox:
            os.environ["ACCELFLEET_SANDBOX_DIR"] = str(folder / "sandbox")
            sandbox.enter(cleanup)
        try:
            for earlier in standing():
                print(f"An earlier run left {earlier.file}, so that fleet is destroyed first.")
                earlier.clear_up()
            if standing() or not agreed(trials, given):
                return 1
            for trial in trials:
                trial.run()
                if standing():  # Buy nothing more beside what could not be given back.
                    break
        except KeyboardInterrupt:
            return 130
        finally:
            if begun := [trial for trial in trials if trial.steps]:
                write_report(folder, begun, given, hide)
            for one in standing():
                print(f"{one.file} MAY STILL BE BILLED. Keep its folder, and run this again.")
    return 0 if all(trial.passed for trial in trials) else 1


if __name__ == "__main__":
    try:
        sys.exit(main(options()))
    except FleetError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
