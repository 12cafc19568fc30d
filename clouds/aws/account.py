"""An AWS account's zones, subnets, offers and quotas, as a deployment reads them first."""

import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from accelfleet.catalog.ec2 import Ec2Type, from_description
from accelfleet.clouds.clients import Clouds
from accelfleet.clouds.errors import CloudError
from accelfleet.clouds.quota import Quota
from accelfleet.clouds.reservation import Reservation
from accelfleet.config.aws.settings import AwsSettings
from accelfleet.config.data import Json


class Account:
    """Read-only calls in one region. `types` are all the instance types that will be asked about.

    A read that no deployment can do without raises CloudError. Any other adds a warning.
    """

    def __init__(self, aws: AwsSettings, types: Collection[str]) -> None:
        self.region, self.clouds = aws.region, Clouds(aws, None)
        self.warnings: set[str] = set()
        """What could not be read, and so was not checked."""
        self._access = self.clouds.aws({})
        self._limits: dict[tuple[str, str], int | None] = {}
        self._one_at_a_time = threading.Lock()  # Service Quotas allows only a few calls a second.
        # A filter passes over a type that the region lacks, where naming it fails the whole call.
        self._types = _filters({"instance-type": types})

    def place(self, name: str) -> dict[str, str]:
        return {"id": name, "region": self.region}

    @cached_property
    def caller(self) -> Json:
        """Who is signed in, with its `Account` and `Arn`."""
        return self._access.call("sts", "GetCallerIdentity")

    @cached_property
    def eks_versions(self) -> list[str] | None:
        """The versions of Kubernetes that EKS offers, if they can be read."""
        with self.if_allowed("the versions that EKS offers"):
            found = self._access.listed("eks", "DescribeClusterVersions", "clusterVersions")
            return [v["clusterVersion"] for v in found if v.get("versionStatus") != "UNSUPPORTED"]
        return None

    def addon_versions(self, addon: str, kubernetes: str) -> dict[str, bool] | None:
        """An add-on's versions for one of Kubernetes, each with whether it is the default."""
        with self.if_allowed(f"the versions of the add-on {addon}"):
            asked = {"addonName": addon, "kubernetesVersion": kubernetes}
            return {
                one["addonVersion"]: bool(fit.get("defaultVersion"))
                for found in self._access.listed("eks", "DescribeAddonVersions", "addons", **asked)
                for one in found.get("addonVersions", [])
                for fit in one.get("compatibilities", [])
                if fit.get("clusterVersion") == kubernetes
            }
        return None

    @cached_property
    def zones(self) -> dict[str, str]:
        """Each zone's id, by its name and by itself. Impaired zones count: nothing may move.

        Of Local Zones, EC2 lists those that the account has opted in to.
        """
        kinds = _filters({"zone-type": ["availability-zone", "local-zone"]})
        found = self._access.call("ec2", "DescribeAvailabilityZones", Filters=kinds)
        zones = found["AvailabilityZones"]
        return {zone[key]: zone["ZoneId"] for zone in zones for key in ("ZoneId", "ZoneName")}

    @cached_property
    def machines(self) -> dict[str, Ec2Type]:
        found = self._ec2("InstanceTypes", Filters=self._types)
        return {entry["InstanceType"]: from_description(entry) for entry in found}

    @cached_property
    def offerings(self) -> set[tuple[str, str]]:
        """Each instance type with each zone that sells it."""
        asked = {"LocationType": "availability-zone-id", "Filters": self._types}
        found = self._ec2("InstanceTypeOfferings", **asked)
        return {(offering["InstanceType"], offering["Location"]) for offering in found}

    def subnets(self, ids: Collection[str], vpc: str | None = None) -> dict[str, Json]:
        """Those of the subnets that exist, in that VPC if one is given."""
        if not ids:
            return {}
        filters = _filters({"subnet-id": ids} | ({"vpc-id": [vpc]} if vpc else {}))
        return {subnet["SubnetId"]: subnet for subnet in self._ec2("Subnets", Filters=filters)}

    def coming_plane(self, name: str) -> Json | None:
        """The description to assume of an EKS cluster that the same update will make."""
        return None

    def inventory(self, kind: str) -> list[Json]:
        """All of the region's `Vpcs`, `InternetGateways` or `Addresses`, if they can be read."""
        with self.if_allowed(f"the account's use of {kind}"):
            if kind == "Addresses":  # That list has no pages.
                return list(self._access.call("ec2", "DescribeAddresses").get(kind, []))
            return self._ec2(kind)
        return []

    def reservation(self, id: str) -> Reservation:
        """A reservation or Capacity Block by its id, or a training plan by its ARN."""
        if (found := self.clouds.aws_reservation({}, id)).unread:
            self.warnings.add(found.unchecked())
        return found

    def limit(self, quota: Quota) -> int | None:
        """The value of a quota. None if it cannot be read."""
        with self._one_at_a_time:
            if quota.service == "sagemaker":
                return self._sagemaker_limits.get(quota.name)
            if (key := (quota.service, quota.name)) not in self._limits:
                self._limits[key] = self._limit(*key)
            return self._limits[key]

    def _limit(self, service: str, code: str) -> int | None:
        with self.if_allowed(f"the {service.upper()} quota {code}"):
            named = {"ServiceCode": service, "QuotaCode": code}
            reply = self._access.call("service-quotas", "GetServiceQuota", **named)
            return int(reply["Quota"]["Value"])
        return None

    @cached_property
    def _sagemaker_limits(self) -> dict[str, int]:
        with self.if_allowed("SageMaker's quotas"):
            asked = {"ServiceCode": "sagemaker", "PaginationConfig": {"PageSize": 100}}
            found = self._access.listed("service-quotas", "ListServiceQuotas", "Quotas", **asked)
            return {one["QuotaName"]: int(one["Value"]) for one in found if "Value" in one}
        return {}

    @contextmanager
    def if_allowed(self, what: str) -> Iterator[None]:
        """Turn AWS's refusal of the reads in the block into a warning."""
        try:
            yield
        except CloudError as error:
            if not error.code:
                raise
            self.warnings.add(f"Could not read {what} ({error.code}), so it is not checked.")

    def _ec2(self, kind: str, **parameters: Any) -> list[Json]:
        return self._access.listed("ec2", f"Describe{kind}", kind, **parameters)


def _filters(values: dict[str, Collection[str]]) -> list[Json]:
    return [{"Name": name, "Values": sorted(items)} for name, items in values.items()]
