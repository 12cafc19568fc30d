"""A limit that a cloud sets on an account, in the one form that both clouds give it."""

from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True, kw_only=True)
class Quota:
    service: str
    name: str
    """What its service finds it by: a code, a metric such as `NVIDIA_T4_GPUS`, or its title."""
    where: str
    """A region, a zone on the Cloud TPU API, or `global`."""
    family: tuple[str, str] | None = None
    """A dimension and its value, for a quota that holds for each value apart."""
    older_name: str | None = None
    """What a Google region calls it, in a project that still has it there. For the Cloud TPU API,
    its id."""
    title: str
    """What a sentence calls it."""
    fix: str
    subject: str = "the fleet"
    """Who has it to itself."""

    @classmethod
    def on_aws(
        cls, service: str, name: str, region: str, title: str, zone: str = "", subject: str = ""
    ) -> Self:
        return cls(
            service=service,
            name=name,
            where=region,
            family=("zone", zone) if zone else None,
            title=title,
            fix="Raise it in Service Quotas, or lower `nodes`.",
            subject=subject or cls.subject,
        )

    @classmethod
    def on_gcp(
        cls,
        name: str,
        where: str,
        family: tuple[str, str] | None = None,
        service: str = "compute",
        older_name: str | None = None,
    ) -> Self:
        names = filter(None, (f"{name} ({family[1]})" if family else name, older_name))
        return cls(
            service=service,
            name=name,
            where=where,
            family=family,
            older_name=older_name,
            title=f"Google's quota {' or '.join(names)}",
            fix="Raise it under IAM & Admin > Quotas, or ask for less.",
        )

    @property
    def reach(self) -> str:
        return "across all regions" if self.where == "global" else f"in {self.where}"
