"""A thing's three names: its key in the file, its first name, and its name in the cloud.

The first name is the key that it was made under. Pulumi's names, node labels, queues and namespaces
derive from that one, so a rename changes none of them.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator, field_validator

from accelfleet.config.base import Name, Problem, Spec, shown
from accelfleet.config.data import KeyPath


@dataclass(frozen=True)
class Rule:
    """The names that a cloud takes for one sort of object."""

    noun: str
    pattern: str
    most: int
    words: str

    def fault(self, name: str) -> str | None:
        if len(name) <= self.most and re.fullmatch(self.pattern, name, re.ASCII):
            return None
        return (
            f"{shown(name, 110)} cannot be the name of {self.noun}. Use up to {self.most} "
            f"{self.words}."
        )


_EKS = (r"[A-Za-z0-9][\w-]*", "letters, digits, '-' and '_', with a letter or digit first")
_SAGEMAKER = (r"(?!-)[A-Za-z0-9-]+(?<!-)", "letters, digits and inner hyphens")
_GKE = (r"[a-z][a-z0-9-]*(?<!-)", "lower-case letters, digits and inner hyphens, a letter first")

EKS_CLUSTER = Rule("an EKS cluster", _EKS[0], 100, _EKS[1])
NODE_GROUP = Rule("an EKS node group", _EKS[0], 63, _EKS[1])
HYPERPOD_CLUSTER = Rule("a HyperPod cluster", _SAGEMAKER[0], 63, _SAGEMAKER[1])
INSTANCE_GROUP = Rule("a HyperPod instance group", _SAGEMAKER[0], 63, _SAGEMAKER[1])
GKE_CLUSTER = Rule("a GKE cluster", _GKE[0], 40, _GKE[1])
NODE_POOL = Rule("a GKE node pool", _GKE[0], 40, _GKE[1])
# The API's reference allows `%` too, which a request's own URL would read as an escape.
TPU_REQUEST = Rule(
    "a TPU request", r"(?!\.+$)[\w.~+-]+", 63, "letters, digits, '-', '_', '.', '~' and '+'"
)


def _key_alone(value: Any) -> Any:
    if isinstance(value, list):
        raise ValueError("This takes one name. Give the name that it was first deployed under.")
    if isinstance(value, str) and "/" in value:
        raise ValueError(
            f"Write the old key alone, as {shown(value.rpartition('/')[2])}. A pool cannot move to "
            "another cluster, and a renamed cluster has a `renamed_from` of its own."
        )
    return value


class Renamable(Spec):
    SHOWN = "renamed_from"

    renamed_from: Annotated[Name | None, BeforeValidator(_key_alone)] = None
    """The name that it was first deployed with. Keep this key."""

    def first_name(self, key: str) -> str:
        return self.renamed_from or key


class Named(Renamable):
    SHOWN = "cloud_name"

    CLOUD_RULE: ClassVar[Rule]

    cloud_name: str | None = None
    """Its exact name in the cloud."""

    @field_validator("cloud_name")
    @classmethod
    def _allowed(cls, name: str | None) -> str | None:
        if name is not None and (fault := cls.CLOUD_RULE.fault(name)):
            raise ValueError(fault)
        return name

    def name_in_cloud(self, derived: str) -> str:
        return self.cloud_name or derived

    def other_name(self, derived: str) -> str | None:
        """`cloud_name`, unless that only spells out the derived name."""
        return None if self.cloud_name == derived else self.cloud_name


def rename_problems(noun: str, entries: Mapping[KeyPath, Renamable]) -> Iterator[Problem]:
    """The faults in `renamed_from`. `entries` share one set of names. Each path ends in its key."""
    by_key = {path[-1]: entry for path, entry in entries.items()}
    claimed: dict[str, str | int] = {}
    for path, entry in entries.items():
        key, old = path[-1], entry.renamed_from
        if old is None:
            continue
        if old == key:
            message = f"{old!r} is this {noun}'s name already. Remove this key."
        elif old in by_key and by_key[old].renamed_from == key:
            message = (
                f"{key!r} and {old!r} cannot swap names, since each keeps its old name in the "
                "cloud. Give both a name that is new."
            )
        elif old in by_key:
            message = (
                f"The file still has a {noun} called {old!r}, and {key!r} keeps that name in the "
                f"cloud. Remove {old!r}, or give it another key."
            )
        elif claimed.setdefault(old, key) != key:
            message = f"{claimed[old]!r} is renamed from {old!r} too. Keep this key on one."
        else:
            continue
        yield Problem((*path, "renamed_from"), message)


@dataclass(frozen=True)
class NameClaim:
    """A name that a part of the fleet takes in its cloud."""

    path: KeyPath
    spec: Named
    name: str
    scope: object = None
    """Where no two objects can have one name."""


def collisions(claims: list[NameClaim]) -> Iterator[Problem]:
    """Those that a `cloud_name` causes. Names that differ only in case count as one."""
    owners: dict[tuple[object, str], NameClaim] = {}
    for claim in sorted(claims, key=lambda claim: claim.spec.cloud_name is not None):
        owner = owners.setdefault((claim.scope, claim.name.lower()), claim)
        if owner.path != claim.path and claim.spec.cloud_name:
            yield Problem(
                (*claim.path, "cloud_name"),
                f"{'.'.join(map(str, owner.path))} already takes the name {owner.name!r} in the "
                "cloud. Give this another `cloud_name`.",
            )
