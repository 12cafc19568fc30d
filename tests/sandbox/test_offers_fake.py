"""The sandbox refuses the searches that the services' limits rule out."""

from datetime import UTC, datetime, timedelta

import pytest

from accelfleet.clouds.aws.client import AwsAccess
from accelfleet.clouds.errors import CloudError
from accelfleet.clouds.gcp.client import GcpAccess

AWS = AwsAccess("us-east-1")


def ahead(days):
    return f"{datetime.now(UTC) + timedelta(days):%Y-%m-%dT%H:%M:%SZ}"


def test_aws_keeps_to_its_limits(cloud):
    block = {"InstanceType": "p5.48xlarge", "InstanceCount": 2, "CapacityDurationHours": 48}
    assert AWS.call("ec2", "DescribeCapacityBlockOfferings", **block, MaxResults=1)["NextToken"]
    for wrong in (
        {"InstanceCount": 65},
        {"CapacityDurationHours": 36},
        {"CapacityDurationHours": 15 * 24},
        {"CapacityDurationHours": 189 * 24},
        {"InstanceType": "g6.xlarge"},
        {"InstanceType": "ml.p5.48xlarge"},
        {"StartDateRange": ahead(57)},
        {"MaxResults": 1001},
    ):
        with pytest.raises(CloudError, match="InvalidParameterValue"):
            AWS.call("ec2", "DescribeCapacityBlockOfferings", **block | wrong)
    plan = {"InstanceType": "ml.p5.48xlarge", "InstanceCount": 2, "DurationHours": 48}
    for wrong in ({"InstanceCount": 257}, {"InstanceType": "ml.g6.xlarge"}):
        with pytest.raises(CloudError, match="ValidationException"):
            AWS.call("sagemaker", "SearchTrainingPlanOfferings", **plan | wrong)


def test_a_spot_score_is_low_for_fewer_than_three_types(cloud):
    def score(*types):
        reply = AWS.call("ec2", "GetSpotPlacementScores", InstanceTypes=types, TargetCapacity=2)
        return reply["SpotPlacementScores"][0]["Score"]

    assert score("g6.xlarge") <= 3 < score("g6.xlarge", "g5.xlarge", "g4dn.xlarge")


def test_googles_calendar_keeps_to_its_limits(cloud):
    def ask(machine="a3-megagpu-8g", count=2, days=2, last=30):
        times = dict.fromkeys(("minDuration", "maxDuration"), f"{days * 86400}s")
        times |= {"startTimeNotEarlierThan": ahead(0), "startTimeNotLaterThan": ahead(last)}
        sku = {"specificSkuResources": {"machineType": machine, "instanceCount": str(count)}}
        body = {"futureResourcesSpecs": {"a": {"targetResources": sku, "timeRangeSpec": times}}}
        path = "projects/acme-ml/regions/us-central1/advice/calendarMode"
        [one] = GcpAccess("acme-ml").call("POST", "compute", path, body)["recommendations"]
        return one["recommendationsPerSpec"]["a"]

    assert ask()["startTime"] >= ahead(87 / 24 - 0.01)
    assert "location" not in ask(last=3)
    assert {one["status"] for one in ask(count=80)["otherLocations"].values()} == {"NO_CAPACITY"}
    for wrong in ({"count": 81}, {"days": 91}, {"last": 61}, {"machine": "g2-standard-4"}):
        with pytest.raises(CloudError, match="Invalid value"):
            ask(**wrong)
