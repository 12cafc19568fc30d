"""Ask Compute Engine for its advice on calendar reservations, spot and flex-start."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import partial

from accelfleet.clouds.errors import CloudError
from accelfleet.clouds.gcp.client import GcpAccess, GoogleError, default_project
from accelfleet.clouds.offers import TRIES, Inquiry, Quote, Stretch, backing_off
from accelfleet.config.data import Json, at

_FAMILIES = {
    "v5p": "VM_FAMILY_CLOUD_TPU_POD_SLICE_CT5P",
    "v6e": "VM_FAMILY_CLOUD_TPU_LITE_POD_SLICE_CT6E",
    "tpu7x": "VM_FAMILY_CLOUD_TPU_POD_SLICE_TPU7X",
}
_PASSING = (429, 500, 502, 503, 504)
_THROTTLED = frozenset(("rateLimitExceeded", "RATE_LIMIT_EXCEEDED"))
"""Compute Engine gives these reasons with a 403."""
_KEY = "wanted"


class GcpSeller:
    """It acts as the environment's identity, in `project` or else in the environment's."""

    def __init__(self, project: str | None) -> None:
        self._access = GcpAccess(project or "")

    def sign_in(self) -> None:
        if not self._access.project:
            self._access = GcpAccess(default_project() or "")
        self._access.sign_in()
        if not self._access.project:
            raise CloudError("No project is set. Pass --project, or set GOOGLE_CLOUD_PROJECT.")

    def quotes(self, inquiry: Inquiry) -> list[Quote]:
        return list(self._calendar(inquiry) if inquiry.how == "calendar" else self._now(inquiry))

    def _advice(self, method: str, region: str, body: Json) -> list[Json]:
        """These POSTs only read, so they are safe to repeat."""
        path = f"projects/{self._access.project}/regions/{region}/advice/{method}"
        try:
            reply = backing_off(partial(self._access.call, "POST", "compute", path, body), _tries)
        except CloudError as error:
            raise CloudError(error.cause) from None
        if reply is None:
            raise CloudError(f"Google has no project {self._access.project}, or no such region.")
        return list(reply.get("recommendations", []))

    def _calendar(self, inquiry: Inquiry) -> Iterator[Quote]:
        size, length = str(inquiry.size), timedelta(days=inquiry.days)
        if family := _FAMILIES.get(inquiry.machine):
            target = {"aggregateResources": {"vmFamily": family, "acceleratorCount": size}}
            held = [f"--tpu-version={inquiry.machine.upper()}", f"--chip-count={size}"]
        else:
            sku = {"machineType": inquiry.machine, "instanceCount": size}
            target = {"specificSkuResources": sku}
            held = [f"--machine-type={inquiry.machine}", f"--total-count={size}"]
            held.append("--deployment-type=DENSE")
        times = {
            "startTimeNotEarlierThan": _stamp(inquiry.earliest),
            "startTimeNotLaterThan": _stamp(inquiry.latest),
            **dict.fromkeys(("minDuration", "maxDuration"), f"{length.total_seconds():.0f}s"),
        }
        body = {"futureResourcesSpecs": {_KEY: {"targetResources": target, "timeRangeSpec": times}}}
        for each in self._advice("calendarMode", inquiry.region, body):
            one = each["recommendationsPerSpec"][_KEY]
            if not (zone := one.get("location", "").rpartition("/")[2]):
                continue
            starts = datetime.fromisoformat(one["startTime"]).astimezone(inquiry.earliest.tzinfo)
            # Google gives the latest end that it could meet, which may be more than was asked for.
            ends = starts + min(length, datetime.fromisoformat(one["endTime"]) - starts)
            name = f"{inquiry.name}-{starts:%Y%m%d}"
            yield Quote(
                stretches=(Stretch(zone, inquiry.size, starts, ends),),
                reservation=name,
                buy=(
                    *("gcloud", "compute", "future-reservations", "create", name),
                    *(f"--project={self._access.project}", f"--zone={zone}", *held),
                    *(f"--start-time={_stamp(starts)}", f"--end-time={_stamp(ends)}"),
                    *("--reservation-mode=CALENDAR", f"--reservation-name={name}"),
                    *("--planning-status=SUBMITTED", "--share-setting=local"),
                    *("--require-specific-reservation", "--auto-delete-auto-created-reservations"),
                ),
            )

    def _now(self, inquiry: Inquiry) -> Iterator[Quote]:
        selection: Json = {"machineTypes": [inquiry.machine]}
        if inquiry.card:
            kind, count = inquiry.card
            selection["guestAccelerators"] = [{"acceleratorType": kind, "acceleratorCount": count}]
        model = inquiry.how.upper().replace("-", "_")
        body = {
            "size": inquiry.size,
            "instanceProperties": {"scheduling": {"provisioningModel": model}},
            "instanceFlexibilityPolicy": {"instanceSelections": {_KEY: selection}},
            "distributionPolicy": {"targetShape": "ANY_SINGLE_ZONE"},
        }
        ends = inquiry.earliest + timedelta(days=inquiry.days)
        for one in self._advice("capacity", inquiry.region, body):
            for shard in one.get("shards", []):
                # Google leaves out a zero.
                zone, size = shard["zone"].rpartition("/")[2], shard.get("instanceCount", 0)
                stretch = Stretch(zone, size, inquiry.earliest, ends)
                yield Quote(stretches=(stretch,), score=at(one, "scores.obtainability") or 0)


def _tries(error: BaseException) -> int:
    passing = isinstance(error, GoogleError) and (
        error.status in _PASSING or error.reasons & _THROTTLED
    )
    return TRIES if passing else 1


def _stamp(time: datetime) -> str:
    return f"{time:%Y-%m-%dT%H:%M:%SZ}"
