"""The dynamic providers against the fake clouds in one process, on a clock that never sleeps.

boto3 and the TPU client are real, retries included; only their sockets are replaced. `Engine`
makes the calls that Pulumi's engine would, for one resource.
"""

import io
import json
import os
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest import mock

import botocore.session
import requests
from botocore.awsrequest import AWSResponse
from botocore.validate import validate_parameters
from google.cloud import tpu_v2

from accelfleet.clouds.errors import CloudError
from accelfleet.deploy.recovery import settle
from accelfleet.dynamic_providers import collisions, driver
from accelfleet.dynamic_providers import forecast as live
from accelfleet.dynamic_providers.access import AwsAccess, GcpAccess
from accelfleet.dynamic_providers.ownership import NAMES, new_owner
from accelfleet.kinds.holding import Resource
from accelfleet.kinds.hyperpod.holdings import groups_of
from accelfleet.plan.steps import Step
from accelfleet.sandbox import faults
from accelfleet.sandbox.aws import account as aws_account
from accelfleet.sandbox.gcp import tpu
from accelfleet.sandbox.sagemaker import api as sagemaker
from accelfleet.sandbox.server import Request
from accelfleet.sandbox.store import Store
from support.payloads import PARENT, REGION
from support.permitted import undocumented

MODEL = botocore.session.get_session().get_service_model("sagemaker")
_NOWHERE = "http://127.0.0.1:9"  # Never dialled: the transports below answer instead.


class Killed(BaseException):
    """kill -9."""


class Refused(CloudError):
    """`check` failed, so the engine did nothing."""


def judge_sagemaker(operation, request, reply):
    """botocore's verdict on both halves of a call."""
    model = MODEL.operation_model(operation)
    validate_parameters(request, model.input_shape)
    if reply and request.get("IncludeNodeLogicalIds"):
        # The model requires an instance's id and time, though it says that these nodes have none.
        whole = [node for node in reply["ClusterNodeSummaries"] if "InstanceId" in node]
        reply = reply | {"ClusterNodeSummaries": whole}
    if reply is not None and model.output_shape:
        validate_parameters(reply, model.output_shape)


class World:
    def __init__(self, directory, step=2):
        self.now = 1_800_000_000.0
        self.store = Store(directory, step, lambda: self.now)
        self.calls, self.received = [], []
        self.fuse = None
        """Counts down before and after each call, and kills at zero."""
        self.tamper = lambda operation, reply: reply

    def sleep(self, seconds):
        self.now += seconds

    def settle(self):
        self.sleep(10 * self.store.delay)

    def inject(self, fault, name):
        return faults.inject(self.store, fault, name)

    @property
    def aws(self):
        return AwsAccess(REGION).client("sagemaker")

    @property
    def tpu(self):
        return GcpAccess("acme").client()

    def objects(self, kind):
        with self.store.open() as cloud:
            found = cloud.objects(kind)
        return {key: item for key, item in found.items() if item.get("status") != "Deleted"}

    def sent(self, operation):
        return [body for name, body in self.calls if name == operation]

    def writes(self):
        reads = ("Describe", "List", "GET", "Sts")
        return [name for name, _ in self.calls if not name.startswith(reads)]

    def _burn(self):
        if self.fuse is not None:
            self.fuse -= 1
            if self.fuse < 0:
                self.fuse = None
                raise Killed

    def _answer(self, method, url, headers, body):
        assert url.startswith(_NOWHERE), f"{url} ignores the endpoint that was set"
        self._burn()
        self.sleep(0.05)
        text = {k.lower(): v.decode() if isinstance(v, bytes) else v for k, v in headers.items()}
        body = body.encode() if isinstance(body, str) else body or b""
        request = Request(method, url.removeprefix(_NOWHERE), text, body)
        self.received.append(request)
        if request.aws_scope is None:
            operation, sent = method, request.path
            reply = tpu.handle(self.store, request)
            if method == "GET" and reply.status == 200 and "/queuedResources/" in url:
                tpu_v2.QueuedResource.from_json(reply.body)
        elif request.aws_scope[1] == "sagemaker":
            operation, sent = text["x-amz-target"].partition(".")[2], json.loads(body)
            reply = sagemaker.handle(self.store, request)
            judge_sagemaker(
                operation, sent, json.loads(reply.body) if reply.status == 200 else None
            )
        else:
            operation, sent = "Sts", body.decode()
            reply = aws_account.handle(self.store, request)
        self.calls.append((operation, sent))
        self.authorization = text.get("authorization")
        self._burn()
        return self.tamper(operation, reply)

    def _boto(self, request):
        reply = self._answer(request.method, request.url, request.headers, request.body)
        raw = SimpleNamespace(stream=lambda: [reply.body.encode()])
        return AWSResponse(request.url, reply.status, {"content-type": reply.content_type}, raw)

    def _requests(self, request, **_):
        reply = self._answer(request.method, request.url, request.headers, request.body)
        response = requests.Response()
        response.status_code, response.raw = reply.status, io.BytesIO(reply.body.encode())
        response.request, response.url = request, request.url
        return response

    @contextmanager
    def entered(self):
        clock = SimpleNamespace(sleep=self.sleep, monotonic=lambda: self.now)
        patches = {
            "accelfleet.clouds.waiting.time": clock,
            "accelfleet.sandbox.calls.time": clock,
            "botocore.endpoint.time": clock,
            "google.api_core.retry.retry_unary.time": clock,
            "botocore.httpsession.URLLib3Session.send": lambda _, request: self._boto(request),
            "requests.adapters.HTTPAdapter.send": lambda _, request, **__: self._requests(request),
        }
        environment = {
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ENDPOINT_URL": _NOWHERE,
            "CLOUDSDK_API_ENDPOINT_OVERRIDES_IAMCREDENTIALS": _NOWHERE,
            "CLOUDSDK_API_ENDPOINT_OVERRIDES_TPU": _NOWHERE,
            "GOOGLE_OAUTH_ACCESS_TOKEN": "dummy",
            "NO_GCE_CHECK": "true",
            "PULUMI_BACKEND_URL": "s3://state",
        }
        with ExitStack() as stack:
            stack.enter_context(mock.patch.dict(os.environ, environment, clear=True))
            for target, replacement in patches.items():
                stack.enter_context(mock.patch(target, replacement))
            yield self
        assert not undocumented(self.received)


def wire(value):
    """A value as it reaches a provider: every number a float, and no None."""
    if isinstance(value, dict):
        return {key: wire(item) for key, item in value.items() if item is not None}
    if isinstance(value, list | tuple):
        return [wire(item) for item in value]
    return float(value) if type(value) is int else value


class Engine:
    """One resource in one stack."""

    def __init__(self, kind, stack="prod", **defaults):
        self.type = f"pulumi-python:dynamic/accelfleet:{kind}"
        self.provider = live.provider_of(self.type)
        self.stack = stack
        self.parent = "Fleet"
        self.siblings = []
        """The engines of other stacks in the same backend."""
        self.defaults = defaults
        self.access = {"project": "acme"} if kind == "QueuedResource" else {"region": REGION}
        self.resources = []
        self.pending = None
        self.progress = []
        self.warnings = []

    @property
    def state(self):
        return self.resources[0] if self.resources else None

    @property
    def id(self):
        return self.state and self.state["id"]

    @property
    def urn(self):
        return f"urn:pulumi:{self.stack}::accelfleet::{self.parent}${self.type}::it"

    def inputs(self, request, **options):
        owner = new_owner({"project": "accelfleet", "stack": self.stack, "resource": "it"})
        options = self.defaults | options
        return wire({**request, "access": self.access, "owner": owner, "options": options})

    def _command(self, *words):
        """What `pulumi stack ls` and `pulumi stack export` print."""
        stacks = {one.stack: one for one in (*self.siblings, self)}
        if words[1] == "ls":
            return [{"name": name} for name in stacks]
        stack = stacks[words[-1]]
        pending = [{"type": kind, "resource": one} for kind, one in filter(None, [stack.pending])]
        return {"deployment": {"resources": stack.resources, "pending_operations": pending}}

    def _check(self, olds, news):
        news = news | {"owner": {key: news["owner"][key] for key in NAMES} | {"urn": self.urn}}
        with mock.patch("accelfleet.dynamic_providers.process.ask", self._command):
            result = self.provider.check(olds, news)
        if result.failures:
            raise Refused(" ".join(failure.reason for failure in result.failures))
        return wire(result.inputs)

    def preview(self, request, **options):
        """The step's operation, and its replacement keys."""
        return self._plan(self.inputs(request, **options))[:2]

    def replace(self, request, **options):
        """The inputs that `check` gives under `--replace`, where it is told of no old ones."""
        return self._check({}, self.inputs(request, **options))

    def forecast(self, request, **options):
        """What the plan learns, with the live and new size of each group that would lose nodes."""
        news = request and self.inputs(request, **options)
        if news and self.state:
            news["owner"] = self.state["inputs"]["owner"]
        new = news and Resource("urn", self.type, "", news)
        old, operation = None, "create"
        if state := self.state:
            old = Resource("urn", self.type, "", state["inputs"], state["outputs"], id=self.id)
            replaces = news and self.provider.adapter(news, state["outputs"]).replaces()
            operation = "replace" if replaces else "update" if news else "delete"
        found = live.forecast(Step(operation, old, new))
        wanted = {name: g["InstanceCount"] for name, g in groups_of(news or {}).items()}
        shrinks = {
            name: (group["InstanceCount"], wanted.get(name))
            for name, group in groups_of(found.inputs or {}).items()
            if group["InstanceCount"] > wanted.get(name, -1)
        }
        return SimpleNamespace(**vars(found), shrinks=shrinks)

    def _plan(self, inputs):
        collisions._RECORDED.clear()  # Each deployment has a provider process of its own.
        if not self.state:
            return "create", [], self._check({}, inputs)
        news = self._check(self.state["inputs"], inputs)
        diff = self.provider.diff(self.id, self.state["outputs"], news)
        if diff.replaces or self.state.get("pendingReplacement"):
            return "replace", diff.replaces, self._check({}, inputs)
        return "update" if diff.changes else "same", [], news

    @contextmanager
    def _operation(self, kind, inputs):
        self.pending = (kind, {"urn": self.urn, "type": self.type, "inputs": inputs})
        try:
            yield
        except CloudError:
            self.pending = None
            raise
        self.pending = None

    def _record(self, id_, inputs, outputs):
        self.resources = [
            {
                "urn": self.urn,
                "type": self.type,
                "id": id_,
                "inputs": inputs,
                "outputs": wire(outputs),
            }
        ]

    def recover(self):
        if self.pending:
            settle(*self.pending, self.resources)
            self.pending = None

    def submit(self, request, **options):
        """An `up` as far as the gate."""
        self.recover()
        operation, _, news = self._plan(self.inputs(request, **options))
        if operation == "replace":
            self._delete()
            self.state["pendingReplacement"] = True
        if operation in ("create", "replace"):
            with self._operation("creating", news):
                made = self.provider.create(news)
            self._record(made.id, news, made.outs)
        elif operation == "update":
            with self._operation("updating", news):
                updated = self.provider.update(self.id, self.state["outputs"], news)
            self._record(self.id, news, updated.outs)
        return operation

    def gate(self):
        outputs = self.state["outputs"]
        adapter = self.provider.adapter(outputs, outputs)
        ready, self.warnings = driver.await_ready(adapter, self.id, self.progress.append)
        return ready.description

    def up(self, request, **options):
        operation = self.submit(request, **options)
        self.ready = self.gate()
        return operation

    def refresh(self):
        """Whether anything had drifted."""
        self.recover()
        if not self.state or self.state.get("pendingReplacement"):
            return False
        before = self.state["inputs"]
        read = self.provider.read(self.id, self.state["outputs"])
        if not read.id:
            self.resources = []
            return True
        self._record(read.id, wire(read.inputs), read.outs)
        return self.provider.diff(self.id, self.state["outputs"], before).changes

    def _delete(self):
        retained = self.state["inputs"]["options"].get("retain")
        if not self.state.get("pendingReplacement") and not retained:
            with self._operation("deleting", self.state["inputs"]):
                self.provider.delete(self.id, self.state["outputs"])

    def destroy(self):
        self.recover()
        if self.state:
            self._delete()
            self.resources = []


def queue_by_hand(world, request):
    """As a stranger would, with no marks."""
    body = tpu_v2.QueuedResource.from_json(json.dumps(request["queuedResource"]))
    world.tpu.create_queued_resource(
        parent=PARENT, queued_resource_id=request["queuedResourceId"], queued_resource=body
    )
    world.settle()
    return f"{PARENT}/queuedResources/{request['queuedResourceId']}"


def sizes(world):
    groups = world.aws.describe_cluster(ClusterName="fleet-train")["InstanceGroups"]
    return {one["InstanceGroupName"]: one["CurrentCount"] for one in groups}


def resize_by_hand(world, *groups):
    world.aws.update_cluster(ClusterName="fleet-train", InstanceGroups=list(groups))
    world.settle()
