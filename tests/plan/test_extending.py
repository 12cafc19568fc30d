"""What `status --check` advises when a reservation is about to end."""

from datetime import UTC, datetime, timedelta

import pytest

from accelfleet.clouds.reservation import Reservation
from accelfleet.plan.status.attention import attention
from accelfleet.plan.status.models import Survey

NOW = datetime(2031, 5, 1, tzinfo=UTC)
PLAN = "arn:aws:sagemaker:us-east-2:123456789012:training-plan/spring"
GOOGLE = "--days 7 --start 2031-05-03"


@pytest.mark.parametrize(
    ("facts", "advice"),
    [
        (
            {"id": PLAN, "region": "us-east-2"},
            f"search-training-plan-offerings --region us-east-2 --training-plan-arn {PLAN} ",
        ),
        (
            {"region": "us-east-2", "terms": "capacity_block"},
            "block-extension-offerings --region us-east-2 --capacity-reservation-id r ",
        ),
        ({"region": "us-east-2", "terms": "reservation"}, "modify-capacity-reservation"),
        (
            {"holds": [("a3-ultragpu-8g", "us-east4-b")]},
            f"`accelfleet find a3-ultragpu-8g --count 64 {GOOGLE} --region us-east4`",
        ),
        ({"holds": [("TPU v6e", "us-east5-b")], "unit": "chips"}, "find v6e --count 8 "),
        ({"holds": [("TPU v5p", "us-east5-a")], "unit": "cores"}, "find v5p --count 4 "),
        ({}, f"`accelfleet find NAME --count N {GOOGLE}`"),
    ],
)
def test_it_points_to_an_extension_or_to_find(facts, advice):
    ending = {"id": "r", "title": "r", "size": 8, "in_use": 8, "ends": NOW + timedelta(days=2)}
    found = Survey(stack="s", reservations={"c/p": Reservation(state="active", **ending | facts)})
    [one] = attention(found, {}, NOW)
    assert one.kind == "ending" and advice in one.fix
    assert ("cannot be extended" in one.fix) == ("region" not in facts)
