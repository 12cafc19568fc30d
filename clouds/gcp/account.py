"""A Google Cloud project's offers and quotas, as a deployment reads them first."""

import math
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import Any, TypeVar

from accelfleet.clouds.clients import Clouds
from accelfleet.clouds.errors import CloudError
from accelfleet.clouds.gcp.addresses import Address, User
from accelfleet.clouds.gcp.client import SIGN_IN, GoogleError, NotSignedIn, access_of
from accelfleet.clouds.quota import Quota
from accelfleet.clouds.reservation import Reservation
from accelfleet.config.data import Json
from accelfleet.config.gcp.settings import GcpSettings

T = TypeVar("T")


class Project:
    """Read-only calls, each made once. What cannot be read is None, and adds a warning."""

    def __init__(self, gcp: GcpSettings) -> None:
        self.id, self.clouds = gcp.project, Clouds(None, gcp)
        self.warnings: set[str] = set()
        """What could not be read, and so was not checked."""
        self.signed_in = True
        self._access = access_of(gcp)
        self._root = f"projects/{gcp.project}"
        self._replies: dict[str, Future[Any]] = {}
        self._lock = threading.Lock()

    def reservation(self, address: Address, user: User) -> Reservation:
        found = self.clouds.gcp_reservation({"id": self._root}, address, user)
        if found.unread:
            self.warnings.add(found.unchecked())
        return found

    def sells(self, zone: str, kind: str, name: str) -> bool | None:
        """Whether a zone sells something.

        `kind` is Compute Engine's `machineTypes` or `acceleratorTypes`.
        """

        def read() -> bool:
            try:
                path = f"{self._root}/zones/{zone}/{kind}/{name}"
                return self._access.get("compute", path) is not None
            except GoogleError as error:
                if error.status == 400 and "Unknown zone" in str(error):
                    return False
                raise

        return self.once(f"whether {zone} sells {name}", "compute", read)

    def tpu_types(self, zone: str) -> set[str] | None:
        """The slices that the Cloud TPU API sells there, as in `v5litepod-16`."""

        def read() -> set[str]:
            path = f"v2/{self._root}/locations/{zone}/acceleratorTypes"
            found = self._access.listed("tpu", path, "acceleratorTypes", pageSize=500)
            return {each["type"] for each in found}

        return self.once(f"the TPUs that {zone} sells", "tpu", read)

    def limit(self, quota: Quota) -> float | None:
        """The value of a quota.

        Infinite if there is none. Compute Engine reports the older quotas itself.
        """
        if quota.service == "compute":
            own = self._compute_limits(quota.where)
            if own is None:
                return None
            if (name := quota.older_name or quota.name) in own:
                return own[name]
            if quota.where == "global":
                return math.inf  # Only some projects have these.
        if (infos := self._quota_infos(quota.service)) is None:
            return None
        stated = [value for info in infos if (value := _stated(info, quota)) is not None]
        if not stated:
            self.warnings.add(
                f"There is no limit stated for {quota.title} {quota.reach}, so it is not checked. "
                "The project may have none of it."
            )
        return min(stated, default=None)

    def _compute_limits(self, where: str) -> dict[str, float] | None:
        def read() -> dict[str, float]:
            path = self._root if where == "global" else f"{self._root}/regions/{where}"
            found = (self._access.get("compute", path) or {}).get("quotas", [])
            return {quota["metric"]: _limit(quota.get("limit", 0)) for quota in found}

        return self.once(f"Compute Engine's {where} quotas", "compute", read)

    def _quota_infos(self, service: str) -> list[Json] | None:
        path = f"v1/{self._root}/locations/global/services/{service}.googleapis.com/quotaInfos"
        return self.once(
            f"the quotas of {service}.googleapis.com",
            "cloudquotas",
            lambda: self._access.listed("cloudquotas", path, "quotaInfos", pageSize=1000),
        )

    def once(self, what: str, api: str, read: Callable[[], T], if_off: T | None = None) -> T | None:
        """Make a read of `what`, unless it has been made.

        `if_off` is the answer while the API is off, as it is before a first deployment.
        """
        with self._lock:
            first = what not in self._replies
            reply: Future[T | None] = self._replies.setdefault(what, Future())
        if first:
            try:
                reply.set_result(read())
            except CloudError as error:
                reply.set_result(self._unread(what, api, error, if_off))
            except Exception as error:
                reply.set_exception(error)
        return reply.result()

    def _unread(self, what: str, api: str, error: CloudError, if_off: T | None) -> T | None:
        cause = error.cause.rstrip(".")
        if error.api_is_off:
            if if_off is None:
                self.warnings.add(
                    f"The API {api}.googleapis.com is off in {self.id}, so what it reports is not "
                    f"checked. `gcloud services enable {api}.googleapis.com` turns it on."
                )
            return if_off
        if isinstance(error, NotSignedIn):
            self.signed_in, what = False, f"the project {self.id}"
            cause += f". {SIGN_IN.rstrip('.')}"
        self.warnings.add(f"Could not read {what}, so it is not checked: {cause}.")
        return None


def _limit(value: str | float) -> float:
    return math.inf if float(value) < 0 else float(value)


def _stated(info: Mapping[str, Any], quota: Quota) -> float | None:
    """The limit that one QuotaInfo gives this quota. Its most specific entry counts."""
    metric = info.get("quotaId", "").lower().partition("-per-project")[0].replace("-", "_")
    names = {metric, info.get("quotaDisplayName", "").lower()}
    if names.isdisjoint((quota.name.lower(), (quota.older_name or quota.name).lower())):
        return None
    ours = {"zone" if quota.service == "tpu" else "region": quota.where}
    ours |= dict([quota.family] if quota.family else [])
    entries = [
        entry
        for entry in info.get("dimensionsInfos", [])
        if all(
            ours.get(key, "").lower() == value.lower()
            for key, value in entry.get("dimensions", {}).items()
        )
        and quota.where in entry.get("applicableLocations", [quota.where])
    ]
    best: Json = max(entries, key=lambda entry: len(entry.get("dimensions", {})), default={})
    return _limit(best.get("details", {}).get("value", 0)) if entries else None  # It omits a zero.
