"""What makes a component compose: it takes Outputs, and hands its options to its children."""

import asyncio
import inspect
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, ParamSpec

import pulumi

from accelfleet.components import inputs
from accelfleet.config.base import Spec, walk
from accelfleet.config.choices import Obtainable
from accelfleet.config.fleet import FleetSpec
from accelfleet.config.pending import is_known, with_stand_ins

P = ParamSpec("P")
_FOR_CALLERS = (
    "outputs",
    "kubeconfig",
    "vpc_id",
    "subnet_id",
    "subnet_ids",
    "public_subnet_ids",
    "bucket_names",
    "security_group_ids",
)
"""The attributes that may repeat a value from the spec."""
_PLAIN_ARGUMENTS = ("name", "labels", "region", "zones")
_OUR_NAMES = ("name", "repository_id", "owner")
"""Inputs that do not depend on a program's resource, even if it has the same name."""


@dataclass
class Call:
    """A program's call of one of our components, which the parts inside it share."""

    name: str
    opts: pulumi.ResourceOptions
    providers: dict[str, Any] = field(default_factory=dict)
    """By package, what `components.providers` has decided."""


CALL: ContextVar[Call] = ContextVar("call")


def composable(build: Callable[P, None]) -> Callable[P, None]:
    """Let a component take Outputs and hand down its options. It is for a component's
    `__init__`, which must have `name` and `opts`.
    """
    signature = inspect.signature(build)

    @wraps(build)
    def outermost(*args: P.args, **kwargs: P.kwargs) -> None:
        if CALL.get(None):
            build(*args, **kwargs)
            _link_attributes(args[0])
            return
        bound, given = signature.bind(*args, **kwargs), inputs.Inputs()
        call = Call(bound.arguments["name"], bound.arguments.get("opts") or _options())
        for key, value in bound.arguments.items():
            if key in _PLAIN_ARGUMENTS and not is_known(with_stand_ins(value)):
                raise pulumi.RunError(f"`{key}` cannot be an Output. Give it a plain value.")
            if isinstance(value, Spec):
                _require_a_fleet(call.name, value)
                bound.arguments[key] = given.settled(value, (call.name if key == "spec" else key,))
        own = _options(depends_on=given.resources, transformations=[_handing_down(call, given)])
        bound.arguments["opts"] = own.merge(call.opts)
        entered = CALL.set(call), inputs.CURRENT.set(given)
        try:
            build(*bound.args, **bound.kwargs)
            _link_attributes(args[0])
        finally:
            CALL.reset(entered[0])
            inputs.CURRENT.reset(entered[1])
        _start_registering()

    return outermost


def _start_registering() -> None:
    """Give the event loop a turn, so that the registrations are under way.

    If none has begun when a program ends, the SDK goes through all open outputs each time that one
    resolves. That takes almost half of a large fleet's preview.
    """
    inputs.wait(asyncio.sleep(0))


def _require_a_fleet(name: str, spec: Spec) -> None:
    """A component that is used alone would pass over these keys, and so keep what has expired."""
    parts = () if isinstance(spec, FleetSpec) else (part for _, part in walk(spec))
    if any(isinstance(part, Obtainable) and (part.fallbacks or part.expires) for part in parts):
        raise pulumi.RunError(
            f"{name}: only `Fleet` acts on `fallbacks` and `expires`. Put this spec in a "
            "`FleetSpec`, or remove those keys."
        )


def _options(**options: Any) -> pulumi.ResourceOptions:
    return pulumi.ResourceOptions(**options)


def _is_ours(props: pulumi.Inputs, key: str) -> bool:
    return key in props and is_known(props[key])


def _link_attributes(component: object) -> None:
    attributes = vars(component)
    for name in filter(attributes.get, _FOR_CALLERS):
        attributes[name] = inputs.current().linked(attributes[name])


def _handing_down(call: Call, given: inputs.Inputs) -> pulumi.ResourceTransformation:
    """A transformation that gives each child the caller's options.

    Children inherit no `depends_on`, and on older engines no `retain_on_delete`.
    """

    def inherited(token: str, opts: pulumi.ResourceOptions) -> pulumi.ResourceOptions:
        opts = pulumi.ResourceOptions.merge(opts, None)
        if call.opts.depends_on is not None:
            both = (_options(depends_on=one.depends_on) for one in (opts, call.opts))
            opts.depends_on = pulumi.ResourceOptions.merge(*both).depends_on
        opts.protect = call.opts.protect or opts.protect
        if call.opts.retain_on_delete and not token.startswith("pulumi:providers:"):
            opts.retain_on_delete = True
        return opts

    def in_the_engine(args: pulumi.ResourceTransformArgs) -> pulumi.ResourceTransformResult | None:
        if not args.custom:
            return None
        return pulumi.ResourceTransformResult(args.props, inherited(args.type_, args.opts))

    def transformation(
        args: pulumi.ResourceTransformationArgs,
    ) -> pulumi.ResourceTransformationResult | None:
        # What a program adds beneath a finished component is its own business.
        if CALL.get(None) is not call or args.type_.startswith("accelfleet:"):
            return None
        props, opts = given.linked(dict(args.props)), inherited(args.type_, args.opts)
        props |= {key: args.props[key] for key in _OUR_NAMES if _is_ours(args.props, key)}
        if isinstance(id_ := given.linked(opts.id), pulumi.Output):
            opts.id = pulumi.Output.unsecret(id_)  # Pulumi has no secret ids.
        if "dynamic/accelfleet:" in args.type_:
            if call.opts.retain_on_delete:
                props["options"] = props.get("options", {}) | {"retain": True}
            if given.has_secrets:  # It is the cloud's reply, which repeats the request.
                opts.additional_secret_outputs = ["observed"]
        hands_down = call.opts.retain_on_delete or call.opts.depends_on is not None
        if hands_down and args.type_ == "eks:index:Cluster":  # Its children are made elsewhere.
            opts.transforms = [*(opts.transforms or ()), in_the_engine]
        return pulumi.ResourceTransformationResult(props, opts)

    return transformation
