"""One process in place of the aws, gcp, eks and kubernetes provider plugins.

It checks inputs against the SDKs, echoes them, makes up ids, and knows which fields force a
replacement. Clusters, pools, add-ons and whatever holds data are also made in the fake cloud.
"""

import hashlib
import json
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from typing import Any

import grpc
from google.protobuf.empty_pb2 import Empty
from pulumi.runtime.proto import plugin_pb2, provider_pb2_grpc
from pulumi.runtime.proto import provider_pb2 as pb

from accelfleet.config.base import merge
from accelfleet.sandbox import lists
from accelfleet.sandbox.aws import account as aws_account
from accelfleet.sandbox.aws import eks_objects
from accelfleet.sandbox.aws import resources as aws_resources
from accelfleet.sandbox.aws.eks_objects import SERVICE_CIDR
from accelfleet.sandbox.aws.resources import CLUSTER, CLUSTERS, LAUNCH_TEMPLATE
from accelfleet.sandbox.calls import SILENCE, Refusal
from accelfleet.sandbox.gcp import gke_objects, storage
from accelfleet.sandbox.gcp import resources as gcp_resources
from accelfleet.sandbox.provider import (
    contents,
    differences,
    eks_component,
    eks_provider,
    gke_provider,
    schema,
    stacks,
)
from accelfleet.sandbox.provider.eks_component import eks_child_inputs
from accelfleet.sandbox.provider.replacements import replaced_by
from accelfleet.sandbox.provider.resource_types import (
    UNKNOWN,
    Backing,
    Made,
    Properties,
    ProviderSide,
    ResourceType,
    dig,
    put,
)
from accelfleet.sandbox.provider.wire import fail, fail_made, properties, struct, token_of
from accelfleet.sandbox.sagemaker import kueue
from accelfleet.sandbox.store import FakeCloud, Store

KINDS = aws_resources.KINDS | gcp_resources.KINDS | kueue.KINDS
BACKINGS = (
    eks_provider.BACKINGS
    | gke_provider.BACKINGS
    | contents.BACKINGS
    | storage.BACKINGS
    | lists.BACKINGS
)
_PATIENCE = 20
"""How often a provider looks at a pool that is not at rest, before it times out."""
_POLL = 0.1
"""Seconds between its looks at a pool that is still being created."""
_NO_NEW_VERSION = ("tags", "tagsAll", "defaultVersion", "updateDefaultVersion")
"""Any other change of a launch template makes a new version of it."""


@dataclass
class Planes:
    """What pulumi-eks knows of its clusters and does not tell their provider, by name."""

    vpcs: dict[str, str] = field(default_factory=dict)
    service_cidrs: dict[str, str] = field(default_factory=dict)
    """The state that release 0.1.0 wrote lacks them."""


@contextmanager
def serve_providers(store: Store) -> Iterator[str]:
    """Yield the value of PULUMI_DEBUG_PROVIDERS. A port for each package lets it give a version."""
    ports, planes = [], Planes()
    with ExitStack() as servers:
        for package in schema.PACKAGES:
            # A real provider takes any number of calls at once. A thread starts only when needed.
            server = grpc.server(ThreadPoolExecutor(1024))
            provider_pb2_grpc.add_ResourceProviderServicer_to_server(
                StandIn(package, store, planes), server
            )
            ports.append(f"{package}:{server.add_insecure_port('127.0.0.1:0')}")
            server.start()
            servers.callback(server.stop, None)
        yield ",".join(ports)


def kind_of(token: str) -> ResourceType:
    return KINDS.get(token, ResourceType())


def _importable(token: str) -> bool:
    """Whether the fake cloud can say what it has of this type. Any other is taken to be there."""
    return type(BACKINGS.get(token, Backing())).imported is not Backing.imported


def made_up(urn: str, inputs: Properties, provider: Properties, life: int = 0) -> Properties:
    """The outputs that a cloud would add, `id` among them. `life` counts earlier creates."""
    token = token_of(urn)
    fixed = [dig(inputs, path) for path in replaced_by(token)]
    identity = json.dumps([urn, fixed, life], sort_keys=True, default=str)
    digest = hashlib.sha256(identity.encode()).hexdigest()
    name = inputs.get("name") or urn.rpartition("::")[2]
    outputs = {"id": f"{name}-{digest[:8]}", "name": name}
    if token.startswith("aws:"):
        service = token.split(":")[1].partition("/")[0]
        outputs["arn"] = f"arn:aws:{service}:{provider.get('region', '')}:123456789012:{name}"
    return outputs | kind_of(token).computed(Made(name, digest, inputs, provider))


def _kept(added: Properties, old: Properties, inputs: Properties) -> Properties:
    """What the cloud made up stays as it is in an update."""
    return {
        key: _kept(value, old[key], inputs.get(key, {}))
        if isinstance(value, dict) and isinstance(old.get(key), dict)
        else (value if key in inputs else old.get(key, value))
        for key, value in added.items()
    }


class StandIn(provider_pb2_grpc.ResourceProviderServicer):
    def __init__(self, package: str, store: Store, planes: Planes | None = None) -> None:
        self.package, self.store, self.planes = package, store, planes or Planes()
        self._configs: dict[str, Properties] = {}
        """By the engine's connection, of which it opens one for each provider."""
        self._latest: Properties = {}

    def GetPluginInfo(self, request: Empty, context: Any) -> plugin_pb2.PluginInfo:
        return plugin_pb2.PluginInfo(version=version(f"pulumi_{self.package}"))

    def Attach(self, request: Any, context: Any) -> Empty:
        return Empty()

    Cancel = Attach

    def Configure(self, request: pb.ConfigureRequest, context: Any) -> pb.ConfigureResponse:
        self._latest |= properties(request.args)
        self._configs[context.peer()] = properties(request.args)
        # The engine asks only a provider that takes secrets to construct a component.
        constructs = self.package == "eks"
        return pb.ConfigureResponse(
            supportsPreview=True, acceptSecrets=constructs, acceptResources=constructs
        )

    def _config(self, context: Any) -> Properties:
        return self._latest | self._configs.get(context.peer(), {})

    def _resource(self, urn: str, id_: str, state: Properties, context: Any) -> ProviderSide:
        return ProviderSide(urn.rpartition("::")[2], id_, state, self._config(context))

    def Check(self, request: pb.CheckRequest, context: Any) -> pb.CheckResponse:
        token = token_of(request.urn)
        if kind_of(token).autonamed and "name" not in request.news:
            fresh = f"{request.urn.rpartition('::')[2]}-{request.randomSeed.hex()[:7]}"
            request.news["name"] = properties(request.olds).get("name", fresh)
        # A failure that named its property would make the engine print the value, secret or not.
        unknown = schema.problems(token, properties(request.news))
        failures = [pb.CheckFailure(reason=reason) for _, reason in unknown]
        return pb.CheckResponse(inputs=request.news, failures=failures)

    CheckConfig = Check

    def _state(self, token: str, given: Any) -> Properties:
        state = properties(given)
        if token == CLUSTER and dig(state, SERVICE_CIDR) is None:
            return put(state, SERVICE_CIDR, self.planes.service_cidrs.get(state.get("name", "")))
        return BACKINGS.get(token, Backing()).corrected(state)

    def Diff(self, request: pb.DiffRequest, context: Any) -> pb.DiffResponse:
        token = token_of(request.urn)
        backing, state = BACKINGS.get(token, Backing()), self._state(token, request.olds)
        old, new = differences.as_compared(
            backing,
            properties(request.old_inputs),
            state,
            properties(request.news),
            request.ignoreChanges,
        )
        forced = differences.forced(token, old, new)
        changed = dict.fromkeys(differences.changed(old, new), pb.PropertyDiff.UPDATE)
        changed |= dict.fromkeys(forced, pb.PropertyDiff.UPDATE_REPLACE)
        return pb.DiffResponse(
            changes=pb.DiffResponse.DIFF_SOME if changed else pb.DiffResponse.DIFF_NONE,
            diffs=sorted({path.partition(".")[0] for path in changed}),
            replaces=sorted({path.partition(".")[0] for path in forced}),
            deleteBeforeReplace=bool(forced) and backing.name_input in new,
            hasDetailedDiff=True,
            detailedDiff={
                path: pb.PropertyDiff(kind=how, inputDiff=path not in backing.read_back)
                for path, how in changed.items()
            },
        )

    DiffConfig = Diff

    @contextmanager
    def _cloud(self, context: Any) -> Iterator[FakeCloud]:
        """A call that the cloud refuses changes nothing."""
        try:
            with self.store.open() as cloud:
                yield cloud
        except Refusal as refusal:
            fail(context, f"{refusal.code}: {refusal}")

    def _timed_out(self, backing: Backing, resource: ProviderSide) -> str | None:
        """Wait for it to come to rest, for a moment in place of the provider's hours."""
        for _ in range(_PATIENCE):
            with self.store.open() as cloud:
                reason = backing.unsettled(cloud, resource)
            if reason is None:
                return None
            time.sleep(min(10 * self.store.delay, SILENCE / _PATIENCE))
        return f"timeout while waiting for a resting state: {reason}"

    def _await_create(self, backing: Backing, new: ProviderSide, context: Any) -> None:
        """Wait until the cloud ends the create, the object is deleted, or the engine is gone."""
        while True:
            with self.store.open() as cloud:
                if not (backing.creating(cloud, new) and context.is_active()):
                    return
            time.sleep(_POLL)

    def _placed(self, token: str, state: Properties) -> Properties:
        vpc = self.planes.vpcs.get(state.get("name", "")) if token == CLUSTER else None
        return put(state, "vpcConfig.vpcId", vpc) if vpc else state

    def Create(self, request: pb.CreateRequest, context: Any) -> pb.CreateResponse:
        if request.preview:
            return pb.CreateResponse(properties=request.properties)
        urn, inputs = request.urn, properties(request.properties)
        token = token_of(urn)
        if (backing := BACKINGS.get(token)) is None:
            outputs = inputs | made_up(urn, inputs, self._config(context))
            aws_account.remember(self.store, token, outputs)
            return pb.CreateResponse(id=outputs.pop("id"), properties=struct(outputs))
        with self._cloud(context) as cloud:
            lives = cloud.objects("lives").setdefault(urn, {"count": 0})
            outputs = inputs | made_up(urn, inputs, self._config(context), lives["count"])
            lives["count"] += 1
            new = self._resource(urn, outputs.pop("id"), self._placed(token, outputs), context)
            backing.create(cloud, new)
            hang = backing.name_input and cloud.strikes("hang-provider", new.id.rpartition("/")[2])
            slow = backing.creating(cloud, new)
        time.sleep(SILENCE if hang else 0)
        if slow:
            self._await_create(backing, new, context)
        failure = self._timed_out(backing, new)
        with self._cloud(context) as cloud:
            failure = failure or backing.stillborn(cloud, new)
            outputs = new.state | (backing.read(cloud, new) or {})
        if failure:
            fail_made(context, failure, new.id, outputs)
        return pb.CreateResponse(id=new.id, properties=struct(outputs))

    def Read(self, request: pb.ReadRequest, context: Any) -> pb.ReadResponse:
        token, inputs = token_of(request.urn), properties(request.inputs)
        # With no state, this is an import, or a program's `get` of something outside the stack.
        state = properties(request.properties) or {"name": request.id.rpartition("/")[2]}
        if not request.properties and _importable(token):
            with self._cloud(context) as cloud:
                if (found := BACKINGS[token].imported(cloud, request.id)) is None:
                    return pb.ReadResponse()
            inputs, state = found, state | found
        if token == gke_objects.CLUSTER and "endpoint" not in state:
            # It keeps the endpoint that an older sandbox made up for it.
            with self.store.open() as cloud:
                seen = stacks.recorded(cloud, token, external=True).get(request.id)
            state = seen.state if seen else state
        added = made_up(request.urn, inputs or state, self._config(context))
        del added["id"]
        state |= _kept(added, state, {})
        if inputs and (backing := BACKINGS.get(token)):
            with self._cloud(context) as cloud:
                live = backing.read(cloud, self._resource(request.urn, request.id, state, context))
            if live is None:
                return pb.ReadResponse()
            state |= live
            for path in backing.read_back:
                if dig(inputs, path) is not None:
                    inputs = put(inputs, path, dig(state, path))
        return pb.ReadResponse(id=request.id, properties=struct(state), inputs=struct(inputs))

    def Update(self, request: pb.UpdateRequest, context: Any) -> pb.UpdateResponse:
        urn, token = request.urn, token_of(request.urn)
        state, inputs = self._state(token, request.olds), properties(request.news)
        backing = BACKINGS.get(token, Backing())
        for path in backing.read_back:
            if differences.is_ignored(path, request.ignoreChanges):
                inputs = put(inputs, path, dig(state, path))
        if request.preview and UNKNOWN in json.dumps(inputs):
            outputs = merge(state, inputs)
        else:
            outputs = inputs | _kept(made_up(urn, inputs, self._config(context)), state, inputs)
            del outputs["id"]
        edits = differences.changed(properties(request.old_inputs), inputs)
        if token == LAUNCH_TEMPLATE and any(e.split(".")[0] not in _NO_NEW_VERSION for e in edits):
            outputs["latestVersion"] = UNKNOWN if request.preview else state["latestVersion"] + 1
        if not request.preview:
            aws_account.remember(self.store, token, outputs | {"id": request.id})
        if request.preview or token not in BACKINGS:
            return pb.UpdateResponse(properties=struct(outputs))
        old = self._resource(urn, request.id, state, context)
        new = replace(old, state=self._placed(token, outputs))
        if reason := self._timed_out(backing, old):
            fail(context, reason)
        with self._cloud(context) as cloud:
            backing.update(cloud, old, new)
            return pb.UpdateResponse(
                properties=struct(new.state | (backing.read(cloud, new) or {}))
            )

    def Delete(self, request: pb.DeleteRequest, context: grpc.ServicerContext) -> Empty:
        token = token_of(request.urn)
        old = self._resource(request.urn, request.id, properties(request.properties), context)
        if reason := kind_of(token).undeletable(old.state):
            fail(context, reason)
        if backing := BACKINGS.get(token):
            if reason := self._timed_out(backing, old):
                fail(context, reason)
            with self._cloud(context) as cloud:
                backing.delete(cloud, old)
        elif token.startswith("aws:ec2/"):
            with self._cloud(context) as cloud:
                aws_account.forget(cloud, token, old.id)
        return Empty()

    def Construct(self, request: pb.ConstructRequest, context: Any) -> pb.ConstructResponse:
        inputs = properties(request.inputs)
        if unknown := schema.problems(request.type, inputs):
            fail(context, " ".join(reason for _, reason in unknown))
        name = eks_child_inputs(request.name, inputs)["name"]
        if inputs.get("vpcId", UNKNOWN) != UNKNOWN:
            self.planes.vpcs[name] = inputs["vpcId"]
        with self.store.open() as cloud:
            if name in cloud.objects(CLUSTERS):
                self.planes.service_cidrs[name] = dig(
                    eks_objects.cluster(cloud, name, ""), SERVICE_CIDR
                )
        return eks_component.construct(request)
