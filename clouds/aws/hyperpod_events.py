"""Why a group of a continuously provisioned HyperPod cluster lacks nodes."""

from __future__ import annotations

from typing import TYPE_CHECKING

from accelfleet.clouds.errors import Busy, CloudError
from accelfleet.config.data import Json

if TYPE_CHECKING:
    from accelfleet.clouds.aws.client import AwsAccess

_MOST_PAGES, _MOST_OPERATIONS = 5, 25


def failure(access: AwsAccess, cluster: Json, group: str) -> str:
    """AWS's words on the newest failure in a group of a described cluster, or nothing.

    Only continuous provisioning has events, and their list does not hold the cause.
    """
    if cluster.get("NodeProvisioningMode") != "Continuous":
        return ""
    arn = cluster["ClusterArn"]
    if (event := _newest_error(access, arn, group)) is None:
        return ""
    summary = str(event.get("Description") or "an error with no description")
    try:
        described = access.call(
            "sagemaker", "DescribeClusterEvent", ClusterName=arn, EventId=event["EventId"]
        )
    except Busy:
        raise
    except CloudError as error:
        return f"{summary}; its cause could not be read: {error}"
    about = described.get("EventDetails", {}).get("EventDetails", {}).get("EventMetadata", {})
    causes = (part["FailureMessage"] for part in about.values() if part.get("FailureMessage"))
    return str(next(causes, summary))


def _newest_error(access: AwsAccess, cluster: str, group: str) -> Json | None:
    """A group's newest error event since it was last asked to scale.

    Events last two weeks. Those of replacements, reboots and patches name no operation, so they
    count only where it is known when the scaling began.
    """
    query: Json = {"ClusterName": cluster, "InstanceGroupName": group, "MaxResults": 100}
    query |= {"SortBy": "EventTime", "SortOrder": "Descending"}
    scaling = _newest_scaling(access, cluster, group)
    latest = scaling and scaling["OperationId"]
    if scaling:
        query["EventTimeAfter"] = scaling["CreationTime"]
    for _ in range(_MOST_PAGES):
        page = access.call("sagemaker", "ListClusterEvents", **query)
        for event in page.get("Events", []):
            own = event.get("OperationId")
            counts = own in (None, latest) if scaling else not latest or own == latest
            latest = latest or own
            if counts and event.get("EventLevel") == "Error":
                return dict(event)
        if not page.get("NextToken"):
            break
        query["NextToken"] = page["NextToken"]
    return None


def _newest_scaling(access: AwsAccess, cluster: str, group: str) -> Json | None:
    """The newest operation that scales a group. None if there is none, or it may not be read."""
    asked = {"ClusterName": cluster, "Type": "Scaling", "MaxResults": _MOST_OPERATIONS}
    try:
        newest_first = access.call("sagemaker", "ListClusterOperations", **asked)
        for one in newest_first.get("ClusterOperationSummaries", []):
            named = {"ClusterName": cluster, "OperationId": one["OperationId"]}
            found = access.call("sagemaker", "DescribeClusterOperation", **named)
            if any(part["InstanceGroupName"] == group for part in found.get("ScalingDetails", [])):
                return found
    except CloudError as error:
        if error.code != "AccessDeniedException":
            raise
    return None
