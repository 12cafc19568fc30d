"""The steps between two fleets, from what each registers and the stand-in's own Diff.

There is no engine and nothing is deployed, so the account is empty for both.
"""

from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import pulumi_eks
from pulumi.runtime import rpc

from accelfleet.components import Fleet, standing
from accelfleet.config.data import NOT_YET
from accelfleet.dynamic_providers import forecast
from accelfleet.dynamic_providers.ledger import LedgerProvider
from accelfleet.kinds.common import LEDGER_TYPE
from accelfleet.kinds.holding import Resource
from accelfleet.plan.steps import STACK, Step
from accelfleet.sandbox.aws.resources import CLUSTER
from accelfleet.sandbox.provider import differences, eks_component, schema, standin
from accelfleet.sandbox.provider.replacements import replaced_by
from accelfleet.sandbox.provider.resource_types import dig, put
from accelfleet.sandbox.provider.wire import properties
from support.mocks import registered


def recorded(fleet):
    """Each resource with its RegisterResourceRequest, by URN."""
    planes, child_inputs = {}, eks_component.eks_child_inputs

    def noted(name, inputs):
        planes[name] = child_inputs(name, inputs)
        return planes[name]

    def child(urn):
        plane = planes[urn.rpartition("::")[2]]
        made = standin.made_up(f"urn:pulumi:test::test::{CLUSTER}::plane", plane, {})
        return SimpleNamespace(
            name=plane["name"],
            arn=f"arn:aws:eks:{fleet.aws.region}:123456789012:cluster/{plane['name']}",
            version=plane["version"],
            endpoint=made["endpoint"],
            status="ACTIVE",
            certificate_authority=SimpleNamespace(data=""),
            identities=[{"oidcs": [{"issuer": "https://oidc.invalid/id/1"}]}],
        )

    with (
        mock.patch.object(eks_component, "eks_child_inputs", noted),
        # A new stack remembers no choice. With no engine, its state could not be read at all.
        mock.patch.object(standing, "process", SimpleNamespace(resources=lambda _: [])),
        mock.patch.object(schema, "problems", lambda *_: []),  # Slow, and tested elsewhere.
        mock.patch.object(
            pulumi_eks.Cluster, "eks_cluster", property(lambda c: c.urn.apply(child))
        ),
    ):
        requests = [one.request for one in registered(lambda: Fleet(fleet.name, fleet))]
    pools = {
        f"{cluster}/{name}": pool.model_dump(mode="json")
        for cluster, own in fleet.pools().items()
        for name, pool in own.items()
    }
    root = Resource(f"urn:pulumi:test::test::{STACK}::s", STACK, outputs={"pools": pools})
    found = {root.urn: (replace(root, custom=False), requests[0])}
    lasting = set()
    mocked = {}  # The mocks' URNs name only the parent's type, and the engine's all above it.
    for request in requests:
        parent = mocked.get(request.parent, "")
        above = request.parent.split("::")[2].rpartition("$")[2] if request.parent else ""
        urn = _urn(parent.split("::")[2] if parent else "", request.type, request.name)
        mocked[_urn(above, request.type, request.name)] = urn
        inputs = _opened(properties(request.object))
        # The mocks run no transform. Ours on a child of a cluster retains all that is below it.
        if parent in lasting or (request.transforms and request.type != "eks:index:Cluster"):
            lasting.add(urn)
        retained = request.retainOnDelete or urn in lasting
        one = Resource(urn, request.type, parent, inputs, {}, retained)
        found[urn] = replace(one, custom=request.custom), request
        if request.type == "eks:index:Cluster":
            inner = _urn(urn.split("::")[2], CLUSTER, request.name)
            plane = replace(one, urn=inner, type=CLUSTER, parent=urn)
            found[inner] = replace(plane, inputs=child_inputs(request.name, inputs)), request
    return found


def _opened(value):
    """A provider's Diff is given each secret in the clear."""
    if isinstance(value, list):
        return list(map(_opened, value))
    if rpc.is_rpc_secret(value):
        return _opened(value["value"])
    return {k: _opened(v) for k, v in value.items()} if isinstance(value, dict) else value


def ledger_changes(old, new):
    return LedgerProvider().diff("ledger", _opened(old), _opened(new)).changes


def _urn(above, token, name):
    return f"urn:pulumi:test::test::{f'{above}$' if above else ''}{token}::{name}"


def steps_between(before, after):
    """Of two results of `recorded`."""
    steps, replaced = [], set()
    for urn, (new, request) in after.items():
        # What a replacement will be called is not known, even where its name stays.
        unknown = {
            key: NOT_YET
            for key, needs in request.propertyDependencies.items()
            if key in replaced_by(new.type) and replaced & set(map(_short, needs.urns))
        }
        steps.append(_step(before.get(urn), replace(new, inputs=new.inputs | unknown), request))
        if steps[-1].op == "replace":
            replaced.add(_short(urn))
    return steps + [
        Step("delete", old, None) for urn, (old, _) in before.items() if urn not in after
    ]


def _short(urn):
    return urn.split("::", 2)[2].rpartition("$")[2]


def _step(was, new, request):
    if was is None:
        return Step("create", None, new)
    old, earlier = was
    if not new.custom:
        return Step("same", old, new)
    if new.type == LEDGER_TYPE:
        return Step("update" if ledger_changes(old.inputs, new.inputs) else "same", old, new)
    if new.type in forecast.TYPES:
        olds, news = forecast.decoded(old.inputs), forecast.decoded(new.inputs)
        if keys := forecast.provider_of(new.type).adapter(news, olds).replaces():
            return Step("replace", old, new, tuple(keys))
        return Step("same" if old.inputs == new.inputs else "update", old, new)
    if _provider(earlier) != _provider(request):
        return Step("replace", old, new, ("provider",))
    inputs = new.inputs
    for path in request.ignoreChanges:
        if dig(inputs, path) != dig(old.inputs, path):
            inputs = put(inputs, path, dig(old.inputs, path))
    changed = list(differences.changed(old.inputs, inputs))
    forced = differences.forced(new.type, old.inputs, inputs)
    forced += [path for path in changed if differences.is_ignored(path, request.replaceOnChanges)]
    keys = tuple(sorted({path.partition(".")[0] for path in forced or changed}))
    op = "replace" if forced else "update" if changed else "same"
    return Step(op, old, replace(new, inputs=inputs), keys, tuple(changed) or None)


def _provider(request):
    """Its made-up id changes with whatever would replace it."""
    return request.provider or request.providers.get("aws")
