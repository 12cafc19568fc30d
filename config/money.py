"""Your own prices, and the cap on what a fleet may cost."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, WithJsonSchema

from accelfleet.config.base import Problem, Spec, shown
from accelfleet.config.data import at

HOURS_A_MONTH = 730
_HIGHEST_PRICE = 10_000
_HIGHEST_BUDGET = 10**10
_PRICED = """machine other_machines gpu gpus_per_node hardware capacity overrides.InstanceType
    overrides.InstanceRequirements overrides.CapacityRequirements overrides.TrainingPlanArn
    overrides.tpu overrides.spot"""


def _dollars(value: object, example: str) -> float:
    if not re.fullmatch(r"-?((0|[1-9](_?\d)*)(\.\d*)?|\.\d+)([eE][+-]?\d+)?", str(value), re.ASCII):
        raise ValueError(
            f"{shown(value)} is not an amount of US dollars. Write a plain number, with no sign, "
            f"unit, comma or leading zero, as in {example}."
        )
    return float(str(value))


def _price(value: object) -> float:
    if not 0 <= (price := _dollars(value, "31.5")) <= _HIGHEST_PRICE:
        raise ValueError(
            f"{price:g} cannot be a price. Give the US dollars that one node or TPU chip costs for "
            f"one hour, from 0 to {_HIGHEST_PRICE}."
        )
    return abs(price)


def _cap(value: object) -> float:
    if not 0 < (cap := _dollars(value, "50000")) <= _HIGHEST_BUDGET:
        raise ValueError(
            f"{cap:g} cannot be a budget. Give US dollars, above 0 and up to {_HIGHEST_BUDGET}, "
            "or remove `budget`."
        )
    return cap


OwnPrice = Annotated[
    float, BeforeValidator(_price), WithJsonSchema({"type": "number", "minimum": 0})
]
Cap = Annotated[
    float, BeforeValidator(_cap), WithJsonSchema({"type": "number", "exclusiveMinimum": 0})
]


class Budget(Spec):
    """The most that the fleet may cost with every pool at its largest. Give one amount."""

    SHOWN = "prices"

    hourly: Cap | None = None
    """US dollars an hour."""
    monthly: Cap | None = None
    """US dollars a month, of 730 hours."""
    prices: dict[str, OwnPrice] = {}
    """Your rates for what has no built-in price."""

    @property
    def an_hour(self) -> float:
        return self.hourly or (self.monthly or 0) / HOURS_A_MONTH

    def problems(self) -> Iterator[Problem]:
        if self.hourly and self.monthly:
            yield Problem(("monthly",), "A budget is hourly or monthly, not both. Keep one.")
        elif not (self.hourly or self.monthly):
            yield Problem((), "This budget has no amount. Write it as in `{monthly: 50000}`.")


def price_outlived(base: Any, merged: Any) -> bool:
    """Whether an overlay makes a pool or TPU request something that its base's `price` was not for.

    Both are as the files wrote them. A chip costs the same in a slice of any size.
    """

    def priced(entry: Mapping[str, Any]) -> tuple[list[Any], set[str]]:
        nodes = entry.get("nodes")
        parts = (entry, *(nodes.values() if isinstance(nodes, Mapping) else ()))
        chips = {str(tpu).lower().partition("-")[0] for one in parts if (tpu := at(one, "tpu"))}
        stated = {"capacity": "on-demand", **entry}
        return [at(stated, key) for key in _PRICED.split()], chips

    if not (isinstance(base, Mapping) and isinstance(merged, Mapping)):
        return False
    return base.get("price") is not None and priced(base) != priced(merged)
