"""How long EKS supports each version of Kubernetes.

The dates are those of the release calendar in the EKS User Guide's "Understand the Kubernetes
version lifecycle on EKS". Each period ends at the start of its day, in UTC.
"""

import re
from datetime import date, timedelta
from typing import NamedTuple

NOTICE = timedelta(days=60)
"""An upgrade makes every node again, so it takes longer to plan than a reservation's end."""
EKS_SKEW, GKE_SKEW = 3, 2
"""The minor versions by which a pool may be behind its control plane."""


class Support(NamedTuple):
    standard_ends: date
    """From this day, EKS bills for extended support."""
    extended_ends: date
    """From this day, EKS makes no cluster of the version, and upgrades those that run it."""


EKS_SUPPORT = {
    "1.29": Support(date(2025, 3, 23), date(2026, 3, 23)),
    "1.30": Support(date(2025, 7, 23), date(2026, 7, 23)),
    "1.31": Support(date(2025, 11, 26), date(2026, 11, 26)),
    "1.32": Support(date(2026, 3, 23), date(2027, 3, 23)),
    "1.33": Support(date(2026, 7, 29), date(2027, 7, 29)),
    "1.34": Support(date(2026, 12, 2), date(2027, 12, 2)),
    "1.35": Support(date(2027, 3, 27), date(2028, 3, 27)),
}


def eks_support(version: str) -> Support | None:
    """When EKS's support for a version ends.

    None for a version that the calendar lacks. A patch number is ignored.
    """
    return EKS_SUPPORT.get(".".join(version.split(".")[:2]))


def minor(version: str) -> int:
    """The minor number of a version: 35, of Kubernetes 1.35."""
    return int(version.split(".")[1])


def support_notice(version: str, notice: timedelta = NOTICE) -> str | None:
    """What to say of a version whose standard support on EKS has ended, or soon will."""
    from accelfleet.catalog import prices

    support, today = eks_support(version), prices.today()
    if not support or support.standard_ends - today > notice:
        return None
    if support.extended_ends <= today:
        return (
            f"EKS stopped offering Kubernetes {version} on {support.extended_ends}, and makes no "
            "new cluster of it. Use a newer version."
        )
    fee = prices.by_region("eks-extended", "cluster")["*"].dollars
    tense = "has billed" if support.standard_ends <= today else "bills"
    return (
        f"From {support.standard_ends}, EKS {tense} ${fee:.2f} an hour more for Kubernetes "
        f"{version}, and from {support.extended_ends} it upgrades the cluster by itself."
    )


def skew_fault(pool: str, plane: str, most: int) -> str | None:
    """Why a pool cannot have this version beside that control plane."""
    if minor(pool) > minor(plane):
        return f"The control plane has {plane}, and a pool cannot be ahead of it. Raise that first."
    if minor(plane) - minor(pool) > most:
        return (
            f"A pool may be {most} minor versions behind its control plane, and {pool} is "
            f"{minor(plane) - minor(pool)} behind {plane}. Upgrade the pool first."
        )
    return None


def is_at(running: str | None, wanted: str) -> bool:
    """Whether a whole version, such as 1.35.1-gke.1000, is one that may be given in part."""
    return re.match(rf"{re.escape(wanted)}($|[.-])", running or "") is not None
