"""A released stack's state and cloud, read through `FleetStack` with no engine."""

import json
import shutil
from collections import Counter
from types import SimpleNamespace

import pytest

from accelfleet.config.file.loader import load
from accelfleet.deploy import FleetStack
from accelfleet.deploy.engine.run import Engine
from accelfleet.deploy.engine.state import State
from accelfleet.sandbox import faults, record, session
from accelfleet.sandbox.store import Store
from support.tools import ROOT

RELEASED = ROOT / "tests" / "fixtures" / "released"
_BROUGHT = {"aws-full-prod": "production", "gcp-full-legacy": "platform"}


class Running:
    def __init__(self, directory, name, release):
        folder = RELEASED / release
        deployment = json.loads((folder / f"{name}.state.json").read_text())["deployment"]
        for one in deployment["resources"]:
            if one["type"] == "pulumi:providers:kubernetes":  # Only the engine can decrypt it.
                cluster = one["urn"].rpartition("::")[2]
                config = {"clusters": [{"name": _BROUGHT.get(cluster, cluster)}]}
                one["inputs"]["kubeconfig"] = json.dumps(config)
        shutil.copy(folder / f"{name}.cloud.json", directory / "cloud.json")
        saved = directory / "backend" / ".pulumi" / "stacks" / "accelfleet" / "saved.json"
        saved.parent.mkdir(parents=True)
        saved.write_text(json.dumps({"checkpoint": {"latest": deployment}}))
        engine = SimpleNamespace(
            name="saved",
            export_stack=lambda: SimpleNamespace(deployment=deployment),
            workspace=SimpleNamespace(work_dir=str(directory), env_vars={}),
        )
        self.events, self.store, self.state = [], Store(directory, 0), State(deployment)
        self.loaded, self.engine = (
            load(folder / f"{name}.yaml"),
            Engine(engine, self.events.append),
        )
        self.stack = FleetStack(self.loaded, self.loaded, self.engine, directory, True)

    def inject(self, fault, name):
        return faults.inject(self.store, fault, name)

    def ids(self, pool):
        return [node.id for node in self.stack.nodes(pool)]

    def held(self):
        return record.holdings(self.store)


@pytest.fixture(autouse=True)
def _no_delay(monkeypatch):
    monkeypatch.setenv("ACCELFLEET_SANDBOX_DELAY", "0")


@pytest.fixture
def calls(monkeypatch):
    """Counts the sandbox's requests.

    One whose text has a word in `calls.denied` is refused, and one with `calls.gone` gets a 404.
    """
    counted, route = type("Calls", (Counter,), {"denied": [], "gone": None})(), session._route

    def counting(store, request):
        what = request.headers.get("x-amz-target") or request.body.decode().partition("&")[0]
        counted[text := f"{request.path.partition('?')[0]} {what}"] += 1
        if counted.gone and counted.gone in text:
            return session.Reply(404, "{}")
        if any(word in text for word in counted.denied):
            error = {"__type": "AccessDeniedException", "error": {"message": "Permission denied"}}
            return session.Reply(403, json.dumps(error))
        return route(store, request)

    monkeypatch.setattr(session, "_route", counting)
    return counted


@pytest.fixture
def running(calls, cloud):
    return lambda name, release="0.1.0": Running(cloud, name, release)
