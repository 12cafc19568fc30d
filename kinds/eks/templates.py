"""Read the launch templates of node groups that other tools made."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from accelfleet.clouds.errors import CloudError
from accelfleet.clouds.threads import side_by_side
from accelfleet.config.data import Json

if TYPE_CHECKING:
    from accelfleet.clouds.aws.client import AwsAccess

_CALL = ("ec2", "DescribeLaunchTemplateVersions", "LaunchTemplateVersions")
_MANY = 24
"""Above this, the latest of all the account's templates are listed first, 200 to a call."""


def of_groups(aws: AwsAccess, groups: Mapping[str, Json]) -> dict[str, Json | CloudError]:
    """The data that each group runs, or why EC2 refused it. It is empty where there is none."""
    used = {
        name: (template["id"], str(template["version"]))
        for name, group in groups.items()
        if (template := group.get("launchTemplate"))
    }
    found: dict[tuple[str, str], Json | CloudError] = {}
    if len(used) > _MANY:
        with suppress(CloudError):
            for one in aws.listed(*_CALL, Versions=["$Latest"], PaginationConfig={"PageSize": 200}):
                found[one["LaunchTemplateId"], str(one["VersionNumber"])] = _data(one)

    def read(version: tuple[str, str]) -> Json | CloudError:
        try:
            return _data(aws.listed(*_CALL, LaunchTemplateId=version[0], Versions=[version[1]])[0])
        except CloudError as error:
            if not error.code:
                raise
            return error

    found |= side_by_side(read, (one for one in used.values() if one not in found))
    return {name: found[used[name]] if name in used else {} for name in groups}


def _data(version: Json) -> Json:
    """User data may hold a token, so only its presence is kept."""
    data = version.get("LaunchTemplateData", {})
    return {key: key == "UserData" or value for key, value in data.items()}
