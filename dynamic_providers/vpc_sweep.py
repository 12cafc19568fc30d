"""Clear a VPC of ours of what GuardDuty and the nodes leave, once the nodes have gone."""

import sys
from dataclasses import asdict

import pulumi
from pulumi import dynamic

from accelfleet.clouds.aws.client import AwsAccess
from accelfleet.clouds.errors import Busy, CloudError
from accelfleet.clouds.waiting import patiently
from accelfleet.config.data import Json, at
from accelfleet.kinds.aws import leftovers

_PATIENCE = 900
_PASSING = ("DependencyViolation", "InvalidGroup.NotFound", "InvalidNetworkInterfaceID.NotFound")


class VpcSweepProvider(dynamic.ResourceProvider):
    """Stateless, so that its pickle holds an import path and nothing else."""

    serialize_as_secret_always = False

    def diff(self, _id: str, _olds: Json, _news: Json) -> dynamic.DiffResult:
        moved = any(at(_olds, path) != at(_news, path) for path in ("vpc", "access.region"))
        return dynamic.DiffResult(moved or _olds["access"] != _news["access"], ["vpc"] * moved)

    def create(self, props: Json) -> dynamic.CreateResult:
        return dynamic.CreateResult(f"{props['vpc']}-sweep", props)

    def update(self, _id: str, _olds: Json, _news: Json) -> dynamic.UpdateResult:
        return dynamic.UpdateResult(_news)

    def delete(self, _id: str, _props: Json) -> None:
        access, vpc = AwsAccess(**_props["access"]), _props["vpc"]

        def clear() -> list[str]:
            try:
                leftovers.sweep(access, found := leftovers.read(access, vpc))
            except CloudError as error:
                raise Busy(str(error)) if error.code in _PASSING else error from None
            return found.obstacles

        try:
            obstacles = patiently(clear, _PATIENCE)
        except CloudError as error:  # The VPC may well be clear, so its deletion gets its try.
            print(f"warning: {vpc} could not be cleared of leftovers: {error}", file=sys.stderr)
            return
        if obstacles:
            sys.tracebacklimit = 0  # The host prints whatever a provider raises, in full.
            raise CloudError(f"{vpc} is still in use. {' '.join(obstacles)} Then try again.")


class VpcSweep(dynamic.Resource, module="accelfleet", name="VpcSweep"):
    """It does its work when it is deleted. So it must depend on the subnets, and nodes on it."""

    def __init__(
        self, name: str, vpc: pulumi.Input[str], access: AwsAccess, opts: pulumi.ResourceOptions
    ) -> None:
        super().__init__(VpcSweepProvider(), name, {"vpc": vpc, "access": asdict(access)}, opts)
