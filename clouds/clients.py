"""The clouds as one fleet reaches them, for one round of reads."""

import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar, cast

from accelfleet.clouds.aws import reservations as aws_reservations
from accelfleet.clouds.aws.client import AwsAccess, Missing, access_of
from accelfleet.clouds.aws.kubeconfig import kubeconfig
from accelfleet.clouds.errors import CloudError
from accelfleet.clouds.gcp import reservations as gcp_reservations
from accelfleet.clouds.gcp.addresses import Address, User
from accelfleet.clouds.gcp.client import GcpAccess
from accelfleet.clouds.kubernetes import Kubernetes
from accelfleet.clouds.reservation import Reservation
from accelfleet.clouds.sessions import read_only
from accelfleet.config.aws.settings import AwsSettings
from accelfleet.config.data import Json, at
from accelfleet.config.gcp.settings import GcpSettings

T = TypeVar("T")
Place = Mapping[str, str]
"""Where an object is: its `id`, and on AWS its `region` and perhaps its `account`. It may also
name the identity that made it, which serves once the file no longer has that cloud's block."""


class Clouds:
    """It reads each object and reservation once. Use `again` to read one afresh."""

    def __init__(self, aws: AwsSettings | None, gcp: GcpSettings | None) -> None:
        self.aws_settings, self.gcp_settings = aws, gcp
        self._replies: dict[Hashable, Any] = {}
        self._locks: dict[Hashable, threading.Lock] = defaultdict(threading.Lock)

    def again(self) -> "Clouds":
        return Clouds(self.aws_settings, self.gcp_settings)

    def aws(self, place: Place) -> AwsAccess:
        if own := self.aws_settings:
            return replace(access_of(own), region=place.get("region", own.region))
        if "region" not in place:
            raise CloudError("The stack has resources on AWS. Put the `aws` block back.")
        return AwsAccess(place["region"], place.get("profile"), place.get("role_arn"))

    def gcp(self, place: Place) -> GcpAccess:
        own = self.gcp_settings
        account = own.impersonate if own else place.get("impersonate")
        return GcpAccess(place["id"].split("/")[1], account)

    def eks_api(self, place: Place, plane: Json) -> Kubernetes:
        """The Kubernetes API of an EKS cluster, given its description."""
        name, endpoint = plane.get("name"), plane.get("endpoint")
        authority = at(plane, "certificateAuthority.data")
        access = replace(self.aws(place), role_arn=None) if read_only() else self.aws(place)
        return Kubernetes(kubeconfig(name, endpoint, authority, access))

    def aws_object(self, place: Place, service: str, operation: str, **names: str) -> Json | None:
        """A description, or None if the object is certainly gone."""
        access = self.aws(place)

        def read() -> Json | None:
            try:
                return access.call(service, operation, **names)
            except Missing:
                self._require_account(access, place.get("account"))
                return None

        return self._once((access, service, operation, *names.items()), read)

    def aws_list(
        self, place: Place, service: str, operation: str, key: str, **of: str
    ) -> list[Any]:
        """What belongs to an object. One that is gone has nothing."""
        try:
            return self.aws(place).listed(service, operation, key, **of)
        except Missing:
            return []

    def aws_reservation(self, place: Place, id_: str) -> Reservation:
        """A reservation or Capacity Block by its id, or a training plan by its ARN."""
        asked = self.aws(place), id_
        return self._once(asked, partial(aws_reservations.read, *asked))

    def gcp_object(self, place: Place, api: str, path: str) -> Json | None:
        """A description, or None if there is none."""
        access = self.gcp(place)
        read: Callable[[], Json | None] = partial(access.get, api, path)
        return self._once((access, api, path), read)

    def gcp_reservation(self, place: Place, address: Address, user: User) -> Reservation:
        asked = self.gcp(place), address, user
        return self._once(asked, partial(gcp_reservations.read, *asked))

    def _once(self, key: Hashable, read: Callable[[], T]) -> T:
        with self._locks[key]:
            if key not in self._replies:
                self._replies[key] = read()
            return cast(T, self._replies[key])

    def _require_account(self, access: AwsAccess, account: str | None) -> None:
        """Refuse credentials for another account. To another account everything looks deleted."""
        if account and (caller := access.call("sts", "GetCallerIdentity")["Account"]) != account:
            raise CloudError(f"It is in account {account}, but these credentials are for {caller}.")
