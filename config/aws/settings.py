"""The `aws` block, and AWS's rules for regions, zones and tags."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Literal

from pydantic import AfterValidator

from accelfleet.catalog.machine import nearest
from accelfleet.config.base import Problem, Spec, shaped
from accelfleet.config.pending import INPUT

_REGION_COUNTS = {
    "af-south": 1, "ap-east": 2, "ap-northeast": 3, "ap-south": 2, "ap-southeast": 7,
    "ca-central": 1, "ca-west": 1, "cn-north": 1, "cn-northwest": 1, "eu-central": 2,
    "eu-north": 1, "eu-south": 2, "eu-west": 3, "il-central": 1, "me-central": 1, "me-south": 1,
    "mx-central": 1, "sa-east": 1, "sa-west": 1, "us-east": 2, "us-gov-east": 1,
    "us-gov-west": 1, "us-west": 2,
}  # fmt: skip
REGIONS = frozenset(
    f"{area}-{n}" for area, count in _REGION_COUNTS.items() for n in range(1, count + 1)
)
MAX_LABELS = 40
"""AWS takes 50 tags, and accelfleet and EKS add some of their own."""
_IDENTITY_CENTER = "aws-reserved/sso.amazonaws.com/"

Region = Annotated[str, shaped(r"[a-z]{2,4}(-[a-z]+)+-\d", "an AWS region", "us-west-2")]
RoleArn = Annotated[
    str,
    shaped(
        r"arn:aws[a-z-]*:iam::\d{12}:role/[\w+=,.@/-]+",
        "an IAM role's ARN",
        "arn:aws:iam::123456789012:role/name",
    ),
    INPUT,
]


def access_entry_fault(arn: str) -> str | None:
    """Why EKS would refuse an access entry for this role, if it would."""
    account, _, path = arn.partition(":role/")
    name = path.rpartition("/")[2]
    if path.startswith("aws-service-role/"):
        return (
            f"{name} is a service-linked role, and EKS gives those no access entry. Remove it, or "
            "name a role of your own."
        )
    if name.startswith("AWSReservedSSO_") and not path.startswith(_IDENTITY_CENTER):
        return (
            f"{name} is an Identity Center role, and EKS needs its whole path. Write "
            f"{account}:role/{_IDENTITY_CENTER}REGION/{name}, where REGION is Identity Center's "
            "region. If that is us-east-1, leave `REGION/` out."
        )
    return None


def _takes_an_access_entry(arn: str) -> str:
    if fault := access_entry_fault(arn):
        raise ValueError(fault)
    return arn


AccessRoleArn = Annotated[RoleArn, AfterValidator(_takes_an_access_entry)]
"""A role that becomes an EKS access entry."""


class AwsSettings(Spec):
    """The fleet's AWS region, and the identity that deploys it."""

    SHOWN = "region profile role_arn"

    region: Region
    """As in `us-west-2`."""
    profile: str | None = None
    """A profile in your AWS config. Default: the environment's credentials."""
    role_arn: RoleArn | None = None
    """A role to assume for every call, also to Kubernetes."""
    preflight: Literal["refuse", "warn"] = "refuse"
    """What to do if a check of zones, quotas or reservations fails."""

    @property
    def partition(self) -> str:
        if self.region.startswith("us-gov-"):
            return "aws-us-gov"
        return "aws-cn" if self.region.startswith("cn-") else "aws"

    @property
    def zone_id_prefix(self) -> str:
        """How the region's zone ids start: `usw2-az` for us-west-2."""
        country, *words, number = self.region.split("-")
        compass = re.sub("(north|south)(east|west)", r"\1 \2", " ".join(words))
        return f"{country}{''.join(word[0] for word in compass.split())}{number}-az"

    def problems(self) -> Iterator[Problem]:
        if self.region not in REGIONS and self.preflight == "refuse":
            yield Problem(
                ("region",),
                f"{self.region!r} is not a region that this version knows. "
                f"{nearest(self.region, REGIONS)} For a new region, add `preflight: warn` to the "
                "`aws` block.",
            )

    def zone_problems(self, zone: str | None) -> Iterator[Problem]:
        stem = self.zone_id_prefix.removesuffix("-az")
        regular = f"{self.region}[a-h]|{self.zone_id_prefix}[1-7]"
        local = rf"{self.region}-[a-z]{{3}}-\d[a-z]|{stem}-[a-z]{{3}}\d-az\d"
        if zone and not re.fullmatch(f"{regular}|{local}", zone):
            yield Problem(
                ("zone",),
                f"{zone!r} is not a zone of {self.region}. Write an id such as "
                f"{self.zone_id_prefix}1, or a name such as {self.region}a.",
            )


def is_local_zone(zone: str) -> bool:
    """Whether a zone is a Local Zone, by its name, as in `us-west-2-phx-2a`, or its id, as in
    `usw2-phx2-az1`.
    """
    return bool(re.search(r"\d-[a-z]{3}(-\d[a-z]|\d-az\d)$", zone))


def label_problems(labels: Mapping[str, str]) -> Iterator[Problem]:
    """Fleet labels that cannot be tags on every AWS resource."""
    if len(labels) > MAX_LABELS:
        message = f"AWS has room for {MAX_LABELS} labels, and there are {len(labels)}. Remove some."
        yield Problem(("/", "labels"), message)
        return
    for key, value in labels.items():
        path = ("/", "labels", key)
        if key.lower().startswith(("aws:", "accelfleet")):
            yield Problem(
                path, f"Tags such as {key!r} are reserved for AWS and accelfleet. Rename it."
            )
        for text, least, most in ((key, 1, 128), (value, 0, 256)):
            if not re.fullmatch(rf"[\w .:/=+@-]{{{least},{most}}}", text):
                yield Problem(
                    path,
                    f"AWS refuses {text!r} in a tag. Use {least} to {most} letters, digits, spaces "
                    "and _ . : / = + - @.",
                )
        if any(other.lower() == key.lower() and other < key for other in labels):
            yield Problem(path, f"IAM ignores letter case, so {key!r} is a duplicate. Remove one.")
