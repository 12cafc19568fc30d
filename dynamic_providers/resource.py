"""The Pulumi resource that every adapter shares, and its gate."""

import asyncio
import threading
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import Future
from contextvars import copy_context
from dataclasses import asdict, fields
from typing import Any, ClassVar, cast

import pulumi
from pulumi import Output, dynamic
from pulumi.output import UNKNOWN

from accelfleet.clouds.aws.client import AwsAccess
from accelfleet.clouds.errors import CloudError
from accelfleet.clouds.gcp.client import GcpAccess
from accelfleet.config.data import Json
from accelfleet.dynamic_providers import permit
from accelfleet.dynamic_providers.driver import Lifecycle, Provider, await_ready
from accelfleet.dynamic_providers.process import end_with_engine


class GatedResource(dynamic.Resource):
    """`id` resolves when the cloud accepts the request; the outputs below, when the object works.

    `depends_on` the resource itself does not wait for that. Depend on `gate`.
    """

    token: ClassVar[str]
    ready: Output[Json]
    """The service's description of the working object. Unknown in previews."""
    ready_id: Output[str]
    """The id, for other resources' inputs. Known in previews whenever `id` is."""
    gate: Output[pulumi.Resource]
    """The resource itself, for `depends_on`."""
    dependents: list[pulumi.Resource]
    """Where some parts are `essential`, the two outputs above wait only for those. `ready` then
    waits for these resources before it judges the rest, since a failure ends the whole program."""

    def __init_subclass__(cls, module: str = "", name: str = "Resource") -> None:
        super().__init_subclass__(module, name)
        cls.token = f"pulumi-python:dynamic/{module}:{name}"

    def __init__(
        self,
        provider: Provider,
        name: str,
        request: Mapping[str, Any],
        access: AwsAccess | GcpAccess,
        lifecycle: Lifecycle | None,
        opts: pulumi.ResourceOptions | None,
        essential: Collection[str] = (),
        **options: Any,
    ) -> None:
        lifecycle, self.dependents = lifecycle or Lifecycle(), []
        # Each field of the request is an input of its own, so that the engine knows which of
        # them depend on what: an unknown role must not make the cluster's network look new.
        inputs = {
            **request,
            "access": {field.name: getattr(access, field.name) for field in fields(access)},
            "owner": self._applicant(name, opts),
            "options": {**asdict(lifecycle), **options},
        }
        # Names are deterministic, so the old object must go first, under `--replace` too.
        fixed = pulumi.ResourceOptions(
            delete_before_replace=True, retain_on_delete=lifecycle.retain or None
        )
        super().__init__(
            provider, name, {**inputs, "observed": None}, pulumi.ResourceOptions.merge(opts, fixed)
        )
        if pulumi.runtime.is_dry_run():
            self.ready = self.id.apply(lambda _: cast(Json, UNKNOWN))
            passed: Output[Any] = self.urn
        else:
            state = Output.all(**{key: getattr(self, key) for key in (*inputs, "observed")})
            known = Output.all(self.id, self.urn, state)
            usable = self.ready = known.apply(lambda args: self._wait(provider, essential, *args))
            if essential:
                done: Output[Any] = usable.apply(lambda _: self._registered())
                self.ready = Output.all(known, done).apply(
                    lambda both: self._wait(provider, (), *both[0])
                )
            passed = Output.unsecret(usable.apply(lambda _: None, run_with_unknowns=True))
        self.ready_id = passed.apply(lambda _: self.id)
        self.gate = passed.apply(lambda _: self)

    def _registered(self) -> Output[list[Any]]:
        return Output.all(*(one.urn for one in self.dependents))

    def _applicant(self, name: str, opts: pulumi.ResourceOptions | None) -> Json:
        """Who asks. A provider is told no URN or organization, and `check` takes them out again."""
        urn = pulumi.create_urn(name, self.token, opts.parent if opts else None)
        return {
            "project": pulumi.get_project(),
            "stack": pulumi.get_stack(),
            "resource": name,
            "organization": pulumi.get_organization(),
            # As an Output it would make the resource depend on its parent, and so on its siblings.
            "urn": urn.future(),
        }

    async def _wait(
        self, provider: Provider, parts: Collection[str], id_: str, urn: str, state: Json
    ) -> Any:
        if state["observed"] is None:
            return UNKNOWN  # No provider ran: the resource was mocked, or left out by `--target`.
        end_with_engine()
        loop, context = asyncio.get_running_loop(), copy_context()
        adapter = provider.adapter(state, state)

        def report(text: str) -> None:
            loop.call_soon_threadsafe(pulumi.log.info, text, self, None, True, context=context)

        try:
            if permit.leaves_out(urn):
                # A later stage of this `up` repairs it, so it must not fail this one.
                found = await _in_thread(lambda: adapter.observe(id_))
                return found.description if found else UNKNOWN
            live, warnings = await _in_thread(lambda: await_ready(adapter, id_, report, parts))
        except CloudError as error:
            raise pulumi.RunError(str(error).replace("<urn>", urn)) from None
        for warning in warnings:
            pulumi.log.warn(warning, self)
        return live.description


async def _in_thread(work: Callable[[], Any]) -> Any:
    """Run some work in a thread of its own.

    A pool would cap the number of waits, and hold the program open after one has failed.
    """
    outcome: Future[Any] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)

    outcome.set_running_or_notify_cancel()
    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(outcome)
