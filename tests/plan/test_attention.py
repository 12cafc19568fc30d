"""What needs a person, from surveys made by hand."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from accelfleet.clouds.reservation import Reservation
from accelfleet.config.outputs import Bounds, PoolOutputs
from accelfleet.kinds.strays import Stray
from accelfleet.plan.status.attention import attention
from accelfleet.plan.status.models import ClusterStatus, PoolStatus, RequestStatus, Survey
from accelfleet.plan.unread import Unread

NOW, DAY = datetime(2031, 5, 1, tzinfo=UTC), timedelta(days=1)
FULL = Reservation(id="r", title="r", state="active", size=4, in_use=4, ends=NOW + 30 * DAY)
ENDING = {"version": "1.33", "support_ends": NOW + 59 * DAY}


def kinds(least=0, capacity="on-demand", within=7 * DAY, **parts):
    applied = PoolOutputs(names=[], machine="m", nodes=Bounds(min=least, max=8), capacity=capacity)
    found = attention(Survey(stack="s", **parts), {"c/p": applied}, NOW, within)
    assert all(one.why and one.fix for one in found)
    return [(one.name, one.kind) for one in found]


def pool(current, target, status="ACTIVE", **keys):
    return {
        "pools": {
            "c/p": PoolStatus(status=status, current_count=current, target_count=target, **keys)
        }
    }


def request(state, **keys):
    return {"tpu_requests": {"t": RequestStatus(name="t", state=state, chips=4, **keys)}}


def reserved(name="c/p", **changes):
    return {"reservations": {name: replace(FULL, **changes)}}


@pytest.mark.parametrize(
    "parts",
    [
        pool(0, 0),
        pool(8, 8),
        pool(9, 9, "UPDATING"),
        pool(1, 1, version="1.35", support_ends=NOW + 61 * DAY),
        {"old_defaults": {"c/p": ["It runs as the default account."]}},
        {"strays": [Stray(kind="k", id="x", status="ACTIVE", kept=True)]},
        {"strays": [Stray(kind="k", id="x", status="ACTIVE", certain=False)]},
        request("PROVISIONING", unhealthy={"CREATING": 1}),
        pool(4, 4, "InService", unhealthy={"Terminating:Wait": 1}) | reserved(ends=None),
        pool(4, 4, "RECONCILING") | reserved(),
        pool(0, 2) | {"capacity": "queued"},
        pool(0, 2, managed=False, in_fleet=False),
        pool(0, 0) | reserved(state="waiting", in_use=0) | {"least": 4},
        pool(0, 4) | reserved(starts=NOW + DAY, in_use=0),
        reserved(ends=NOW + 2 * DAY) | {"within": DAY},
        request("WAITING_FOR_RESOURCES") | reserved("tpu_requests/t", in_use=0),
    ],
)
def test_these_need_nobody(parts):
    assert kinds(**parts) == []


@pytest.mark.parametrize(
    ("parts", "name", "kind"),
    [
        (pool(3, 4), "c/p", "short"),
        (pool(4, 4, cordoned=["n"]), "c/p", "unhealthy"),
        (pool(40, 40), "c/p", "oversized"),
        ({"over_budget": "It costs more."}, "s", "budget"),
        (pool(1, 1, **ENDING), "c/p", "support"),
        (pool(1, 1, version="1.30", support_ends=NOW - DAY), "c/p", "support"),
        (
            pool(1, 1, **ENDING)
            | {"clusters": {"c": ClusterStatus(kind="k", status="ACTIVE", **ENDING)}},
            "c",
            "support",
        ),
        (pool(3, 4, unhealthy={"Pending": 1}), "c/p", "short"),
        (pool(2, 2) | {"least": 4}, "c/p", "short"),
        (pool(3, 4, unhealthy={"NotReady": 1}), "c/p", "unhealthy"),
        (pool(0, 4, "CREATE_FAILED"), "c/p", "failed"),
        (pool(4, 4, "A_NEW_STATUS"), "c/p", "failed"),
        (pool(0, 0, "GONE"), "c/p", "gone"),
        (pool(0, 4, "NOT_CREATED"), "c/p", "gone"),
        (pool(0, 0, "UNKNOWN"), "c/p", "unread"),
        (pool(0, 4, unhealthy={"Unknown": 4}), "c/p", "unread"),
        (pool(4, 4) | {"unread": [Unread.part_of("c/p", "Could not read r.")]}, "c/p", "unread"),
        ({"unread": [Unread("", "No search.", "No search.")]}, "s", "unread"),
        ({"clusters": {"c": ClusterStatus(kind="k", status="Failed")}}, "c", "failed"),
        ({"clusters": {"c": ClusterStatus(kind="k", status="GONE")}}, "c", "gone"),
        (request("SUSPENDED", spent=True), "tpu_requests/t", "dead"),
        (request("ACTIVE", unhealthy={"TIMEOUT": 1}), "tpu_requests/t", "unhealthy"),
        (request("UNKNOWN"), "tpu_requests/t", "unread"),
        ({"strays": [Stray(kind="k", id="x", status="ACTIVE")]}, "x", "stray"),
        ({"unapplied": ["c/q"]}, "c/q", "unapplied"),
        (reserved(in_use=3), "c/p", "idle"),
        (reserved(ends=NOW + 7 * DAY), "c/p", "ending"),
        (reserved(ends=NOW + 7.01 * DAY, early=timedelta(minutes=30)), "c/p", "ending"),
        (pool(0, 4) | reserved(ends=NOW - DAY, in_use=0), "c/p", "ended"),
    ],
)
def test_each_of_these_is_said_once(parts, name, kind):
    assert kinds(**parts) == [(name, kind)]
