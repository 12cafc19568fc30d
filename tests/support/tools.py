"""Where the tests find what is not Python. scripts/install_tools.py puts it there."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
STACKS = ROOT / "config" / "stacks"
EXAMPLES = sorted(path.stem for path in STACKS.glob("*.yaml"))
JUDGES = ROOT / ".tools" / "judges"
BUILT = ROOT / ".tools" / "built"
SHARED = Path(os.environ.get("ACCELFLEET_TEST_DATA", ROOT.parent / "shared"))
"""Reference data that is not ours to ship. Tests that need it are skipped where it is absent."""
GO_SETTINGS = {"GOGC": "400"}
"""The engine and the judges trade memory for time."""


def judge(name, group="judges"):
    """The path of a program from conda-forge."""
    path = JUDGES.parent / group / "bin" / name
    assert path.exists(), f"{name} is not installed: run `make test`"
    return str(path)


def built(name):
    """The path of a program that is built from its published source, such as `kueue`."""
    return str(_folder(name) / "bin" / name)


def source_of(name):
    """That program's module, with its Helm chart in `charts/`. Do not write there."""
    return _folder(name) / "source"


def unpacked(name):
    """Where a judge from Debian has its `usr/`."""
    return _folder(name) / "root"


def _folder(name):
    """Without the judge a test is skipped, or fails if ACCELFLEET_REQUIRE_JUDGES is set."""
    if not (BUILT / name).exists():
        reason = BUILT / f"{name}.missing"
        why = reason.read_text() if reason.exists() else "`make test` has not built it yet"
        stop = pytest.fail if os.environ.get("ACCELFLEET_REQUIRE_JUDGES") else pytest.skip
        stop(f"{name} is missing, because {why}")
    return (BUILT / name).resolve()


SLOW = pytest.mark.skipif(
    not os.environ.get("ACCELFLEET_SLOW"), reason="set ACCELFLEET_SLOW=1 to run it"
)
