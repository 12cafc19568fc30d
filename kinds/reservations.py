"""The one rule for a reservation, against the pools and TPU requests that are to run on it."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from accelfleet.clouds.reservation import Condition, Reservation, when
from accelfleet.config.base import Finding, Problem
from accelfleet.kinds.preflight import TWO_UPS, Demand

_CURES: dict[Condition, str] = {
    "platform": "is for {theirs}, and the nodes run {ours}. Name another reservation.",
    "tenancy": "has {theirs} tenancy, and the nodes have {ours}. Name another reservation, or set "
    "`overrides.launchTemplate.Placement.Tenancy`.",
    "interruptible": "is interruptible, and the nodes do not ask for that. Name another one.",
    "placement": "is placed by {theirs}, and the nodes are not. Set `{cure}` to that name.",
    "named": "is open to any VM, so no pool can ask for it by name. Write `capacity: on-demand`, "
    "which uses it by itself.",
    "local_ssds": "has {theirs} local SSDs for each node, and the pool has {ours}. Write "
    "`local_ssds: {theirs}`.",
}


def judge(
    reservation: Reservation,
    demands: Sequence[Demand],
    now: datetime,
    beneath: Sequence[Demand] = (),
) -> Iterator[Finding]:
    """Check the demands on a reservation. Those `beneath` name a block of it."""
    state, title = reservation.state_at(now), reservation.title
    if state == "unread":
        return
    for demand in demands:
        path = (*demand.path, "capacity")
        if state == "over":
            message = (
                f"{title} {reservation.why_over()}, so no node can launch. Name another "
                "reservation."
            )
            yield Finding(Problem(path, message), demand.grows)
        elif held := _misfit(reservation, demand):
            yield Finding(Problem(path, f"{title} {held}. Make the pool match it."), demand.grows)
        elif unmet := _unmet(reservation, demand):
            yield Finding(Problem(path, f"{title} {unmet}"), demand.grows)
        elif state == "waiting":
            start = when(reservation.starts) if reservation.starts else "a time not yet set"
            yield Finding(
                Problem(path, f"{title} starts at {start}, and {demand.until_then}"), blocks=False
            )
    if state != "over":
        yield from _room(reservation, [*demands, *beneath], state == "active")


def _misfit(reservation: Reservation, demand: Demand) -> str | None:
    fits = not reservation.holds or any(
        machine in (None, *demand.machines) and zone in (None, *demand.zones)
        for machine, zone in reservation.holds
    )
    if fits and reservation.terms in (None, demand.terms) and reservation.unit in demand.each:
        return None
    held = " and ".join(
        f"{machine or reservation.unit} in {zone or 'any zone'}"
        for machine, zone in reservation.holds or [(None, None)]
    )
    return f"is a {reservation.terms} of {held}" if reservation.terms else f"holds {held}"


def _unmet(reservation: Reservation, demand: Demand) -> str | None:
    for key, theirs in reservation.conditions.items():
        if (ours := demand.meets.get(key, theirs)) != theirs:
            return _CURES[key].format(theirs=theirs, ours=ours, cure=demand.placed_by)
    return None


def _room(reservation: Reservation, demands: Sequence[Demand], active: bool) -> Iterator[Finding]:
    title, free, unit = reservation.title, reservation.free, reservation.unit
    if (size := reservation.size) is None:
        return
    blamed = next((demand for demand in reversed(demands) if demand.grows), demands[-1])
    path = (*blamed.path, blamed.size_key)
    most = sum(demand.most * demand.each.get(unit, 0) for demand in demands)
    added = sum(demand.added * demand.each.get(unit, 0) for demand in demands)
    if most > size:
        sharing = len({demand.path for demand in demands})
        over = f" over the {sharing} that share it" * (sharing > 1)
        message = (
            f"{title} holds {size} {unit}, and the fleet asks for {most}{over}. "
            f"Lower `{blamed.size_key}`."
        )
        yield Finding(Problem(path, message), blamed.grows)
    elif active and free is not None and added > free:
        # A pool that is replaced under its own name frees them first, so this stops nothing.
        message = (
            f"Sold out: {title} has {free} of {size} {unit} free, and {added} are to launch. If "
            "the rest is used by a pool that you are removing or shrinking, there is no room for "
            f"both pools at once. {TWO_UPS}"
        )
        yield Finding(Problem(path, message), blocks=False)
