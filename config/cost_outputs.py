"""What a fleet costs, in US dollars. A price that is not known is null, and is listed."""

from pydantic import BaseModel, ConfigDict


class _Figures(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Dollars(_Figures):
    """With every pool at its smallest, and at its largest."""

    min: float
    max: float


class CostLine(_Figures):
    hourly: Dollars | None = None
    monthly: Dollars | None = None
    source: str | None = None
    as_of: str | None = None
    """The date of the oldest list price in it. Null for your own price."""
    estimate: bool = False
    """No list has its price. `source` is the method that gave it."""


class TeamCost(_Figures):
    """The share of each pool that the team's quota guarantees."""

    hourly: Dollars | None = None
    monthly: Dollars | None = None
    unpriced: list[str] = []
    """The team's pools that these figures leave out."""
    estimate: bool = False


class CostOutputs(_Figures):
    hourly: Dollars
    monthly: Dollars
    estimated: Dollars = Dollars(min=0, max=0)
    """The part of `hourly` that rests on estimates."""
    pools: dict[str, CostLine] = {}
    """By `cluster/pool`. Their disks are in `other`."""
    tpu_requests: dict[str, CostLine] = {}
    other: dict[str, CostLine] = {}
    """Control planes, extended support, auto-provisioning, disks, file systems and NAT."""
    teams: dict[str, TeamCost] = {}
    unpriced: list[str] = []
    """What has no known price, and so is in no total."""
    basis: str | None = None
    """What was priced, for the next plan to compare with. Its form may change."""
