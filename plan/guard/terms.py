"""What a stack remembers of each pool or TPU request that falls back or expires."""

import json
from collections.abc import Mapping
from datetime import datetime

from accelfleet.config.choices import Obtainable
from accelfleet.config.fleet import FleetSpec
from accelfleet.config.outputs import Report
from accelfleet.config.pending import is_known
from accelfleet.config.standing import rounds
from accelfleet.kinds.meters import Meter
from accelfleet.plan import cost


class Term(Report):
    expires: datetime | None = None
    choice: int | None = None
    """None without `fallbacks`."""
    fingerprints: tuple[str, str] | None = None
    """Of that choice. These find it again in a list that has changed."""
    served: bool = True
    """Whether it has been in service at that choice."""
    dearest: str | None = None
    """The meters of its dearest choice, as `cost.written` gives them."""


Terms = Mapping[str, Term]
"""By the name that a loss has."""


def of(fleet: FleetSpec) -> dict[str, Term]:
    standing, priced = fleet.standing, meters_by_choice(fleet)
    terms = {}
    for name, one in fleet.obtainables().items():
        index = standing.choices.get(name, 0) if standing else 0
        falling = {
            "choice": index,
            "fingerprints": one.choices[index].fingerprints(),
            "served": not (standing and name in standing.unserved),
            "dearest": cost.written(max(priced.get(name, [[]]), key=_most)),
        }
        terms[name] = Term.model_validate(
            {"expires": one.expires, **((one.fallbacks and falling) or {})}
        )
    return terms


def meters_by_choice(fleet: FleetSpec) -> dict[str, list[list[Meter]]]:
    """For each pool or request with fallbacks, what each of its choices is billed for."""
    counts = {name: len(one.choices) for name, one in fleet.obtainables().items() if one.fallbacks}
    found: dict[str, list[list[Meter]]] = {name: [] for name in counts}
    for index, variant in rounds(fleet.as_written):
        billed = cost.meters_of(variant)
        for name in (name for name in counts if index < counts[name]):
            found[name].append([meter for meter in billed if meter.pool == name])
    return found


def _most(billed: list[Meter]) -> tuple[bool, float]:
    """A choice whose machine has no price may be the dearest."""
    unknown = any(cost.rate(meter) is None and not meter.minor for meter in billed)
    return unknown, cost.sum_of(billed)[1]


def find(term: Term | None, spec: Obtainable) -> int | None:
    """The remembered choice in today's list. None if that no longer has it.

    One that is resized or repriced is still the same choice.
    """
    if not (term and term.fingerprints):
        return 0
    if not is_known(spec):  # Its fingerprints differ from those of the values to come.
        return min(term.choice or 0, len(spec.fallbacks))
    marks = [choice.fingerprints() for choice in spec.choices]
    for part in range(2):
        if alike := [n for n, own in enumerate(marks) if own[part] == term.fingerprints[part]]:
            return term.choice if term.choice in alike else alike[0]
    return None


def written(terms: Terms) -> str:
    plain = {
        name: one.model_dump(mode="json", exclude_defaults=True) for name, one in terms.items()
    }
    return json.dumps(plain, sort_keys=True) if terms else ""


def parsed(text: str | None) -> dict[str, Term]:
    return {name: Term.model_validate(one) for name, one in json.loads(text or "{}").items()}
