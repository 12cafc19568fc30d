"""Read Google's reservations: Compute Engine's, those still to come, and the Cloud TPU API's."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import timedelta
from typing import Any

from accelfleet.catalog import tpu
from accelfleet.clouds.errors import CloudError
from accelfleet.clouds.gcp.addresses import Address, User, machine_name
from accelfleet.clouds.gcp.client import GcpAccess
from accelfleet.clouds.reservation import Condition, Reservation, State, moment
from accelfleet.config.data import Json, at, items_at

_NEVER_COMING = ("CANCELLED", "DECLINED", "FAILED")
_DELIVERED = ("FULFILLED", "FAILED_PARTIALLY_FULFILLED")
_TPU_STATES: dict[str, State] = {
    "APPROVED": "waiting",
    "PROVISIONING": "waiting",
    "DEPROVISIONING": "over",
    "EXPIRED": "over",
    "FAILED": "over",
}
_BY_SERIES = {
    host.partition("-")[0].upper(): generation.name
    for generation in tpu.GENERATIONS
    for host in filter(None, (generation.slice_host, *generation.hosts.values()))
}


def read(access: GcpAccess, address: Address, user: User) -> Reservation:
    """Read a reservation.

    It is `not found` only if every place that could have it was read. Else it is `unread`.
    """
    shared = f"projects/{address.project}/reservations/" * (address.project != access.project)
    id_ = shared + address.name + address.block
    roles = "roles/compute.viewer" + " and roles/tpu.viewer" * (user != "pool")
    base = Reservation(
        id=id_,
        title=f"The reservation {id_}",
        state="unread",
        needs=f"{roles} on {address.project}",
    )
    places: list[Callable[[GcpAccess, Address, Reservation], Reservation | None]]
    places = [_present, *[_of_tpu_api] * (user != "pool"), _future, _elsewhere]
    failures = []
    for place in places:
        try:
            found = place(access, address, base)
        except CloudError as error:
            off = error.api_is_off
            # A project that uses TPUs only through GKE has no use for the Cloud TPU API.
            if not (off and place is _of_tpu_api and user != "request"):
                failures.append(error.cause.rstrip("."))
            continue
        if found and not (failures and found.state == "over" and place is not _of_tpu_api):
            return found
    if failures:
        return replace(base, unread=failures[0])
    return replace(base, state="over", word=f"not found in {address.zone}")


def _present(access: GcpAccess, address: Address, base: Reservation) -> Reservation | None:
    path = f"projects/{address.project}/zones/{address.zone}/reservations/{address.name}"
    if (found := access.get("compute", path)) is None:
        return None
    status = found.get("status", "READY")
    states: dict[str, State] = {"CREATING": "waiting", "DELETING": "over", "INVALID": "over"}
    whole = replace(
        _sized(base, address, found.get("specificReservation", {}), found),
        state=states.get(status, "active"),
        word=status.lower(),
        starts=None if status == "CREATING" else moment(found.get("creationTimestamp")),
        ends=moment(found.get("deleteAtTime")),
    )
    # A calendar reservation is made empty when it is approved, and is filled when it starts.
    if not whole.size and (order := _future(access, address, base)) and order.state == "waiting":
        return order
    if not whole.ends and (link := found.get("commitment")):
        try:
            commitment = access.get("compute", re.sub(r"^.*?(?=projects/)", "", link)) or {}
            ends, cause = moment(commitment.get("endTimestamp")), "its commitment was not found"
        except CloudError as error:
            ends, cause = None, str(error).rstrip(".")
        whole = replace(whole, ends=ends, unread=None if ends else cause)
    if not address.block:
        return whole
    if (reply := access.get("compute", path + address.block)) is None:
        return replace(base, state="over", word=f"not a block of {address.name}")
    size, used = (int(at(reply, f"resource.{key}") or 0) for key in ("count", "inUseCount"))
    return replace(whole, size=size, in_use=used, free=size - used, unit="instances")


def _sized(base: Reservation, address: Address, specific: Json, found: Json) -> Reservation:
    """Add a reservation's size and use.

    GPUs and CPUs are reserved by the VM, and TPUs by the chip. Google leaves out a zero.
    """
    if aggregate := found.get("aggregateReservation"):
        size, used = (
            sum(int(at(one, "accelerator.acceleratorCount") or 0) for one in aggregate.get(key, []))
            for key in ("reservedResources", "inUseResources")
        )
        generation = _BY_SERIES.get(aggregate.get("vmFamily", "").rpartition("_")[2])
        base, machine = replace(base, unit="chips"), generation and f"TPU {generation}"
    else:
        size = int(specific.get("count") or specific.get("totalCount") or 0)
        used = int(specific.get("inUseCount", 0))
        cards = [
            (card["acceleratorType"].rpartition("/")[2], int(card["acceleratorCount"]))
            for card in items_at(specific, "instanceProperties.guestAccelerators")
        ]
        machine = at(specific, "instanceProperties.machineType")
        machine = machine and machine_name(machine, cards)
    return replace(
        base,
        size=size,
        in_use=used,
        free=size - used,
        holds=[(machine, address.zone)],
        conditions=_conditions(specific, found),
    )


def _conditions(specific: Json, found: Json) -> dict[Condition, Any]:
    policies = [url.rpartition("/")[2] for url in found.get("resourcePolicies", {}).values()]
    sized = "instanceProperties" in specific
    conditions: dict[Condition, Any] = {
        "named": found.get("specificReservationRequired"),
        "placement": next(iter(policies), None),
        "local_ssds": len(items_at(specific, "instanceProperties.localSsds")) if sized else None,
    }
    return {key: value for key, value in conditions.items() if value is not None}


def _of_tpu_api(access: GcpAccess, address: Address, base: Reservation) -> Reservation | None:
    path = f"v2alpha1/projects/{address.project}/locations/{address.zone}/reservations"
    for found in access.listed("tpu", path, "reservations"):
        if found["name"].rpartition("/")[2] != address.name:
            continue
        terms, state = found.get("standard", {}), found.get("state", "ACTIVE")
        size, used = int(terms.get("size", 0)), int(at(terms, "usage.total") or 0)
        words = set(re.split(r"[^a-z0-9]+", terms.get("resourceType", "").lower()))
        named = [one.name for one in tpu.GENERATIONS if words & {one.name, *one.aliases}]
        return replace(
            base,
            state=_TPU_STATES.get(state, "active"),
            word=state.lower(),
            size=size,
            in_use=used,
            free=size - used,
            unit="cores" if terms.get("capacityUnits") == "CORES" else "chips",
            starts=moment(at(terms, "interval.startTime")),
            ends=moment(at(terms, "interval.endTime")),
            holds=[(f"TPU {name}", address.zone) for name in named],
        )
    return None


def _future(access: GcpAccess, address: Address, base: Reservation) -> Reservation | None:
    """The future reservation of this name, if there is one.

    A future reservation makes the real one when it starts, and outlives it.
    """
    path = f"projects/{address.project}/zones/{address.zone}/futureReservations"
    orders = [
        _ordered(base, address, one)
        for one in access.listed("compute", path, "items")
        if address.name in _names(one)
    ]
    return min(orders, key=lambda one: one.state == "over", default=None)


def _names(found: Json) -> list[str]:
    made = at(found, "status.autoCreatedReservations") or []
    return [found.get("reservationName") or found["name"], *(u.rpartition("/")[2] for u in made)]


def _ordered(base: Reservation, address: Address, found: Json) -> Reservation:
    status, window = at(found, "status.procurementStatus") or "", found.get("timeWindow", {})
    starts = moment(window.get("startTime"))
    ends = moment(found.get("autoCreatedReservationsDeleteTime") or window.get("endTime"))
    if starts and not ends and (seconds := at(window, "duration.seconds")):
        ends = starts + timedelta(seconds=int(seconds))
    sized = _sized(base, address, found.get("specificSkuProperties", {}), found)
    return replace(
        sized,
        state="over" if status in (*_NEVER_COMING, *_DELIVERED) else "waiting",
        word="deleted" if status in _DELIVERED else status.lower(),
        starts=starts,
        ends=ends,
    )


def _elsewhere(access: GcpAccess, address: Address, base: Reservation) -> Reservation | None:
    def zones(kind: str) -> Iterator[str]:
        for page in access.pages("compute", f"projects/{address.project}/aggregated/{kind}"):
            for scope, listed in page.get("items", {}).items():
                if any(address.name in _names(one) for one in listed.get(kind, [])):
                    yield scope.rpartition("/")[2]

    if not (others := sorted({*zones("reservations"), *zones("futureReservations")})):
        return None
    return replace(base, state="over", word=f"in {' and '.join(others)}, not in {address.zone}")
