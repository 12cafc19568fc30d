"""Call the stand-in as the engine does, with no engine."""

import json
import os
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import boto3
import pytest
import requests
from botocore.config import Config
from google.rpc import status_pb2
from pulumi.runtime.proto import provider_pb2 as pb

from accelfleet.sandbox import faults, record
from accelfleet.sandbox.provider.standin import StandIn
from accelfleet.sandbox.provider.wire import properties, struct
from accelfleet.sandbox.store import Store
from support.permitted import BY_HAND


@dataclass
class State:
    urn: str
    id: str
    inputs: dict
    outputs: dict


class Aborted(Exception):
    made = None
    """What the engine would record, with init errors."""


class _Call:
    trailers = ()

    def peer(self):
        return "engine"

    def is_active(self):
        return True

    def set_trailing_metadata(self, trailers):
        self.trailers = trailers

    def abort(self, code, reason):
        raise Aborted(reason)


class Provider:
    Aborted = Aborted

    def __init__(self, directory):
        self.store = Store(directory, 0)
        self.standin = StandIn("aws", self.store)
        self.configure("us-west-2")

    def configure(self, region):
        kubeconfig = json.dumps({"clusters": [{"name": "f-c"}]})
        settings = struct({"region": region, "project": "p", "kubeconfig": kubeconfig})
        self.standin.Configure(pb.ConfigureRequest(args=settings), _Call())

    def create(self, token, name, /, **inputs):
        urn, call = f"urn:pulumi:s::p::{token}::{name}", _Call()
        try:
            made = self.standin.Create(pb.CreateRequest(urn=urn, properties=struct(inputs)), call)
        except Aborted as error:
            for _, trailer in call.trailers:
                made = pb.ErrorResourceInitFailed()
                assert status_pb2.Status.FromString(trailer).details[0].Unpack(made)
                error.made = State(urn, made.id, inputs, properties(made.properties))
            raise
        return State(urn, made.id, inputs, properties(made.properties))

    def check(self, token, **inputs):
        request = pb.CheckRequest(urn=f"urn:pulumi:s::p::{token}::x", news=struct(inputs))
        return [failure.reason for failure in self.standin.Check(request, _Call()).failures]

    def _sides(self, old, changes, ignored):
        new = {key: value for key, value in (old.inputs | changes).items() if value is not None}
        sides = {"olds": struct(old.outputs), "old_inputs": struct(old.inputs), "news": struct(new)}
        return new, sides | {"urn": old.urn, "id": old.id, "ignoreChanges": ignored}

    def diff(self, old, ignored=(), **changes):
        _, sides = self._sides(old, changes, ignored)
        return self.standin.Diff(pb.DiffRequest(**sides), _Call())

    def update(self, old, ignored=(), **changes):
        new, sides = self._sides(old, changes, ignored)
        updated = self.standin.Update(pb.UpdateRequest(**sides), _Call())
        return State(old.urn, old.id, new, properties(updated.properties))

    def refresh(self, old):
        sides = {"properties": struct(old.outputs), "inputs": struct(old.inputs)}
        read = self.standin.Read(pb.ReadRequest(urn=old.urn, id=old.id, **sides), _Call())
        state = State(old.urn, read.id, properties(read.inputs), properties(read.properties))
        return state if read.id else None

    def delete(self, old):
        request = pb.DeleteRequest(urn=old.urn, id=old.id, properties=struct(old.outputs))
        self.standin.Delete(request, _Call())

    def inject(self, fault, name):
        return faults.inject(self.store, fault, name)

    def held(self):
        return record.holdings(self.store)


@pytest.fixture(autouse=True)
def _no_delay(monkeypatch):
    monkeypatch.setenv("ACCELFLEET_SANDBOX_DELAY", "0")


@pytest.fixture
def provider(cloud):
    return Provider(cloud)


@pytest.fixture(scope="session")
def _aws_models():
    """One session keeps the services' models, which take long to load."""
    return boto3.Session("sandbox", "sandbox", region_name="us-west-2")


@pytest.fixture
def aws(cloud, _aws_models):
    url = os.environ["AWS_ENDPOINT_URL"]
    names = ("eks", "autoscaling")
    client = partial(_aws_models.client, endpoint_url=url, config=Config(user_agent_extra=BY_HAND))
    return SimpleNamespace(**{name: client(name) for name in names})


@pytest.fixture
def google(cloud):
    root = os.environ["CLOUDSDK_API_ENDPOINT_OVERRIDES_CONTAINER"]

    def call(path, method="GET", **body):
        url = (
            path.replace("https://www.googleapis.com/", root)
            if "://" in path
            else f"{root}v1/{path}"
        )
        return requests.request(method, url, json=body or None, timeout=60).json()

    return call
