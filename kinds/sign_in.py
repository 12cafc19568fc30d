"""The way in to a cluster, and which cluster a kubeconfig's entry means."""

import re
from dataclasses import dataclass

_ENTRIES = (
    r"arn:aws[\w-]*:eks:(?P<place>[\w-]+):\d+:cluster/(?P<name>.+)",
    r"(?P<name>[\w-]+)\.(?P<place>[\w-]+)\.eksctl\.io",
    r"gke_(?P<place>[^_]+_[^_]+)_(?P<name>[^_]+)",
)
"""What aws, eksctl and gcloud call a cluster in a kubeconfig."""


@dataclass(frozen=True)
class PlaneAddress:
    """A Kubernetes cluster in its cloud."""

    place: str
    """Its region on AWS, and `PROJECT_LOCATION` on Google Cloud."""
    name: str


@dataclass(frozen=True)
class SignIn:
    command: str
    context: str | None
    """What the command calls the kubeconfig's context. None where it opens a shell."""
    notes: list[str]


def address_in(entry: str) -> PlaneAddress | None:
    """The cluster that a kubeconfig's entry names, if a cloud's own tool named it."""
    found = next(filter(None, (re.fullmatch(form, entry) for form in _ENTRIES)), None)
    return PlaneAddress(found["place"], found["name"]) if found else None
