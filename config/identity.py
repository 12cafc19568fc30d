"""The identity of a team or a TPU request, and what it may use in each cloud."""

import json
import re
from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from accelfleet.config.aws.cluster import PolicyArn
from accelfleet.config.aws.settings import RoleArn
from accelfleet.config.base import Problem, Spec, shaped, shown
from accelfleet.config.data import Json
from accelfleet.config.gcp.settings import ServiceAccount
from accelfleet.config.pending import INPUT, is_known

Cloud = Literal["aws", "gcp"]
CLOUDS: dict[Cloud, str] = {"aws": "EKS or HyperPod with EKS", "gcp": "GKE"}
SERVICE_ACCOUNT = "accelfleet-jobs"
"""The Kubernetes service account that has the identity, in the team's namespace."""

_LONGEST_POLICY = 10_240
_READ = ["s3:GetObject", "s3:GetObjectVersion"]
_WRITE = [
    "s3:PutObject",
    "s3:DeleteObject",
    "s3:AbortMultipartUpload",
    "s3:ListMultipartUploadParts",
]
_OWN = {
    "iam_role": ("s3://", "iam_policies"),
    "google_service_account": ("gs://", "google_roles"),
}
"""For an identity of the user's own: the buckets and the key that would add rights to it."""


def _bucket(value: str) -> str:
    url = value.removesuffix("/")
    if re.match(r"gs://[^/]+/", url):
        raise ValueError(
            f"{shown(value, 160)} is part of a bucket, and on Google Cloud a team is given a whole "
            f"one. Write {shown('/'.join(url.split('/')[:3]))}."
        )
    # No `*`, `?` or `$`, which a policy would read as a wildcard or a variable.
    s3 = r"s3://[a-z0-9][a-z0-9.-]{1,61}[a-z0-9](/[\w.=+@!-]+)*"
    if not re.fullmatch(rf"{s3}|gs://[a-z0-9][a-z0-9._-]{{1,220}}[a-z0-9]", url, re.ASCII):
        raise ValueError(
            f"{shown(value, 160)} is not a bucket. Write s3://BUCKET, s3://BUCKET/FOLDER or "
            "gs://BUCKET, with no wildcard."
        )
    return url


BucketUrl = Annotated[str, AfterValidator(_bucket), INPUT]
GoogleRole = Annotated[
    str,
    shaped(
        r"((projects/[a-z0-9.:-]+|organizations/\d+)/)?roles/[\w.]+",
        "a Google Cloud role",
        "roles/bigquery.dataViewer",
    ),
]


def _buckets(read: list[str], write: list[str], scheme: str) -> dict[str, bool]:
    urls = sorted({*read, *write})
    return {url: url in write for url in urls if url.startswith(scheme) or not is_known(url)}


class RequestIdentity(Spec):
    """What a TPU request's own service account may use. Editing it leaves the request alone."""

    SHOWN = "read write google_roles"

    read: list[BucketUrl] = []
    """Buckets to list and read, as in `gs://NAME`."""
    write: list[BucketUrl] = []
    """Buckets to read, write to and delete from."""
    google_roles: list[GoogleRole] = []
    """Roles on the fleet's project."""

    def buckets(self, scheme: str = "gs://") -> dict[str, bool]:
        """Whether each may be written."""
        return _buckets(self.read, self.write, scheme)

    def problems(self) -> Iterator[Problem]:
        for key in ("read", "write"):
            for index, url in enumerate(getattr(self, key)):
                if url.startswith("s3://"):
                    yield Problem(
                        (key, index),
                        "A TPU request has no identity on AWS. Name a gs:// bucket, or remove it.",
                    )


class TeamIdentity(Spec):
    """The cloud identity of the team's jobs. They get one on each cloud that these keys mention."""

    SHOWN = "read write iam_policies google_roles iam_role google_service_account"

    read: list[BucketUrl] = []
    """Buckets to list and read: `s3://NAME`, `s3://NAME/FOLDER` or `gs://NAME`."""
    write: list[BucketUrl] = []
    """Buckets to read, write to and delete from."""
    iam_policies: Annotated[list[PolicyArn], Field(max_length=10)] = []
    """Managed policies for the new IAM role."""
    google_roles: list[GoogleRole] = []
    """Roles on the fleet's project."""
    iam_role: RoleArn | None = None
    """Your role, in place of a new one."""
    google_service_account: ServiceAccount | None = None
    """Your account, in place of a new one."""

    def buckets(self, scheme: str) -> dict[str, bool]:
        """Whether each may be written. One that a preview does not know may be in any cloud."""
        return _buckets(self.read, self.write, scheme)

    def applies_on(self, cloud: Cloud) -> bool:
        if cloud == "aws":
            return bool(self.iam_role or self.iam_policies or self.buckets("s3://"))
        return bool(self.google_service_account or self.google_roles or self.buckets("gs://"))

    def s3_statements(self, partition: str) -> list[Json]:
        """The rights on the S3 buckets.

        A folder is listed only by its own prefix, so the rest of its bucket stays unseen.
        """
        places = {url.removeprefix("s3://"): w for url, w in self.buckets("s3://").items()}
        arn = f"arn:{partition}:s3:::"
        whole = [arn + place for place in places if "/" not in place]
        statements = [
            _allow(_READ, [f"{arn}{place}/*" for place in places]),
            _allow(_WRITE, [f"{arn}{place}/*" for place in places if places[place]]),
            _allow(["s3:GetBucketLocation"], sorted({arn + p.partition("/")[0] for p in places})),
            _allow(["s3:ListBucket"], whole),
        ]
        for bucket, _, folder in (place.partition("/") for place in places if "/" in place):
            inside = {"StringLike": {"s3:prefix": f"{folder}/*"}}
            statements.append(_allow(["s3:ListBucket"], [arn + bucket]) | {"Condition": inside})
        return [statement for statement in statements if statement["Resource"]]

    def problems(self) -> Iterator[Problem]:
        if not (self.applies_on("aws") or self.applies_on("gcp")):
            yield Problem((), "This gives the team nothing. Add a key, as in `read: [s3://NAME]`.")
        for key, (scheme, rights) in _OWN.items():
            granted = any(map(is_known, self.buckets(scheme))) or getattr(self, rights)
            if getattr(self, key) and granted:
                yield Problem(
                    (key,),
                    f"accelfleet adds no rights to an identity of yours. Remove {key}, or remove "
                    f"`{rights}` and the {scheme} buckets and grant those yourself.",
                )
        policy = {"Version": "2012-10-17", "Statement": self.s3_statements("aws-us-gov")}
        if len(json.dumps(policy, separators=(",", ":"))) > _LONGEST_POLICY:
            yield Problem(
                (),
                f"These buckets need a policy of more than IAM's {_LONGEST_POLICY:,} characters. "
                "Move some into a policy of your own, and name that in `iam_policies`.",
            )


def _allow(actions: list[str], resources: list[str]) -> Json:
    return {"Effect": "Allow", "Action": actions, "Resource": resources}
