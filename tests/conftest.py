import gc
import json
import os
import sys
from contextlib import ExitStack
from datetime import date
from pathlib import Path
from unittest import mock

import pytest
from filelock import FileLock

from accelfleet.catalog import prices
from accelfleet.config.file.loader import load_fleet
from accelfleet.sandbox import session
from accelfleet.sandbox.session import rehearse
from support import warming
from support.kube import control_plane, start_scheduler
from support.kueue import start_managers
from support.loopback import brisk, recall, sdks
from support.loopback.stub import SERVER
from support.permitted import undocumented
from support.rehearsal import Deployed, Rehearsal
from support.sharing import releases
from support.tools import GO_SETTINGS, STACKS

os.environ["PATH"] += os.pathsep + str(Path(sys.executable).parent)
os.environ.update(
    GO_SETTINGS,
    AWS_ACCESS_KEY_ID="dummy",
    AWS_SECRET_ACCESS_KEY="dummy",
    AWS_EC2_METADATA_DISABLED="true",
    GOOGLE_APPLICATION_CREDENTIALS=os.devnull,
    NO_GCE_CHECK="true",
    PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION="true",
    PULUMI_SKIP_UPDATE_CHECK="true",
)
recall.install(SERVER)
brisk.install(SERVER)
sdks.share_aws_models()
sdks.share_trusted_roots()
sdks.spare_each_resource()
gc.set_threshold(500_000)  # Garbage is collected before each test, so seldom within one.
prices.today = lambda: date(2026, 12, 15)  # Extended support makes a cost depend on the date.
# A test that forgets the sandbox must not find a developer's own Google account.
for variable in (
    "GCLOUD_KEYFILE_JSON",
    "GOOGLE_CLOUD_KEYFILE_JSON",
    "GOOGLE_CREDENTIALS",
    "GOOGLE_OAUTH_ACCESS_TOKEN",
):
    os.environ.pop(variable, None)


# A test gets each mark if it uses one of these fixtures, directly or through another fixture.
MARKS = {"engine": {"deployed", "rehearsal"}, "judge": {"judges", "kube"}, "long": {"offline"}}
_KUBE, _ENDS_KUBE, _WARM = ExitStack(), pytest.StashKey(), ExitStack()
_SOCKET = "ACCELFLEET_TEST_SOCKET"


def pytest_itemcollected(item):
    for mark, fixtures in MARKS.items():
        if fixtures.intersection(item.fixturenames):
            item.add_marker(mark)
    # Tests that share a running judge, or a file's fixtures, go to one worker. So each starts once.
    if "kube" in item.fixturenames:
        item.add_marker(pytest.mark.xdist_group("kube"))
    elif item.get_closest_marker("judge") or not item.get_closest_marker("engine"):
        item.add_marker(pytest.mark.xdist_group(f"{item.path.parent.name}-{item.path.stem}"))


def pytest_collection_modifyitems(items):
    """Long tests go first, so that no worker is left with one at the end."""
    slowest_first = ("judge", "engine", "long")
    items.sort(key=lambda item: [not item.get_closest_marker(mark) for mark in slowest_first])
    for last in [item for item in items if "kube" in item.fixturenames][-1:]:
        last.stash[_ENDS_KUBE] = True


def pytest_configure():
    """The workers inherit the variable, and so share one server."""
    if "PYTEST_XDIST_WORKER" not in os.environ and sys.platform == "linux":
        os.environ[_SOCKET] = _WARM.enter_context(warming.server())


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Commands and the engine's Python processes are forked from a server."""
    _spare_the_collector()
    os.environ.pop(SERVER, None)
    starts_python = "offline" in item.fixturenames or item.get_closest_marker("engine")
    if starts_python and _SOCKET in os.environ:
        os.environ[SERVER] = os.environ[_SOCKET]


def _spare_the_collector():
    """What outlives a test is mostly the SDKs' classes and clients, which need no second look."""
    gc.collect()
    gc.freeze()


def pytest_unconfigure():
    _WARM.close()


@pytest.hookimpl(trylast=True)
def pytest_runtest_teardown(item, nextitem):
    """An idle control plane takes a tenth of a core, so it stops after its last test.

    A file's own fixtures may need it until that file ends.
    """
    if _ENDS_KUBE in item.stash and getattr(nextitem, "path", None) != item.path:
        _KUBE.close()


@pytest.fixture(scope="session")
def judges():
    """Ask for this in a fixture or test that runs a judge, and `make quick` leaves it out."""


@pytest.fixture
def offline(tmp_path):
    """Runs the CLI as `rehearsal` does, for a test that ends before the engine would start."""
    return Rehearsal(tmp_path)


@pytest.fixture
def rehearsal(tmp_path):
    return Rehearsal(tmp_path)


@pytest.fixture
def cloud(tmp_path, monkeypatch):
    """Point this process's SDKs at a fresh sandbox, and give its folder.

    The test fails if the sandbox gets a call that the documented permissions do not allow.
    """
    directory, received, route = tmp_path / "sandbox", [], session._route

    def noting(store, request):
        received.append(request)
        return route(store, request)

    monkeypatch.setattr(session, "_route", noting)
    with rehearse(directory) as environment, mock.patch.dict(os.environ, environment, clear=True):
        os.environ.update(warming.LOOPBACK if SERVER in os.environ else {})
        yield directory
    assert not undocumented(received)


@pytest.fixture(scope="session")
def deployed(tmp_path_factory):
    """`deployed("research")` is that example after a real `up`, made once for all workers.

    Its sandbox is in the folder `.folder`. Copy that before changing anything.
    """
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base

    def deploy(name):
        folder = shared / f"deployed-{name}"
        with FileLock(f"{folder}.lock"):
            if not (folder / "export.json").exists():
                folder.mkdir(exist_ok=True)
                rehearsal = Rehearsal(folder)
                rehearsal.write((STACKS / f"{name}.yaml").read_text())
                rehearsal.file = STACKS / f"{name}.yaml"
                rehearsal.cli("up", "--yes")
                (folder / "export.json").write_text(json.dumps(rehearsal.export()))
        result = Deployed.of(json.loads((folder / "export.json").read_text()))
        result.folder = folder
        return result

    return deploy


@pytest.fixture(scope="session")
def kube(tmp_path_factory):
    with _KUBE:
        running = _KUBE.enter_context(control_plane(tmp_path_factory.mktemp("kube")))
        start_scheduler(running)
        yield running


@pytest.fixture(scope="session")
def managers(kube):
    """The same control plane, with Kueue, JobSet and Kubernetes' own job controller."""
    kube.chart = start_managers(kube, *releases(load_fleet(STACKS / "gcp.yaml"), "main"))
    return kube
