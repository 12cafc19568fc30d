"""The one record that a stack keeps of its fleet. `migrate.py` reads it, whatever its version.

The ledger stores it before an update changes anything, and the fleet's component outputs it once a
whole update is done.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Self

from accelfleet import kinds
from accelfleet.config.data import HIDDEN, Json
from accelfleet.config.fleet import FleetSpec
from accelfleet.kinds import billing, names
from accelfleet.kinds.holding import Holding
from accelfleet.kinds.meters import Meter
from accelfleet.kinds.whereabouts import Home
from accelfleet.plan import cost
from accelfleet.plan.guard import budget, edits, ledger, terms
from accelfleet.plan.guard.digests import digests
from accelfleet.plan.guard.terms import Term, Terms

KEY = "record"
"""The ledger's input, and the fleet's output."""
VERSION = 1
SEALED = ("holdings", "stated", "hidden", "digests")
"""The parts that are stored as secrets, since a short value can be guessed from its digest."""


@dataclass(frozen=True)
class Record:
    """A part is empty where an older release did not save it, or its secret is not opened."""

    stored: Json
    """Plain data. The larger parts are JSON text, which the engine leaves as it is."""

    @classmethod
    def of(
        cls,
        fleet: FleetSpec,
        homes: Iterable[Home] = (),
        owed: Terms | None = None,
        left: Sequence[Meter] = (),
    ) -> Self:
        """`owed` and `left` are the terms and meters of what only the stack still has."""
        held = kinds.declared(fleet)
        return cls.with_parts(
            names=names.saved(fleet.as_written),
            holdings=ledger.written(held),
            stated=json.dumps(edits.stated(fleet), sort_keys=True),
            hidden=edits.hidden_texts(fleet),
            digests=digests(fleet),
            meters=cost.written(billing.declared(fleet, held)),
            left=left and cost.written(left),
            homes=list(map(asdict, homes)),
            terms=terms.written({**(owed or {}), **terms.of(fleet)}),
        )

    @classmethod
    def with_parts(cls, **parts: Any) -> Self:
        return cls({"version": VERSION, **{key: part for key, part in parts.items() if part}})

    def _part(self, key: str) -> Any:
        return None if (part := self.stored.get(key)) == HIDDEN else part

    @property
    def names(self) -> Mapping[str, str]:
        """What the other parts call each thing, by its first name, where the two differ."""
        return self._part("names") or {}

    @property
    def entries(self) -> ledger.Entries:
        return self._part("holdings") or {}

    @cached_property
    def holdings(self) -> list[Holding]:
        """Its holdings, with the settings whose change may be a loss, most of them as digests."""
        return ledger.parsed(self.entries)

    @cached_property
    def stated(self) -> edits.Stated:
        return dict(json.loads(self._part("stated") or "{}"))

    @property
    def hidden(self) -> Sequence[str]:
        """A digest of each text that the file had in a hidden field."""
        return self._part("hidden") or ()

    @property
    def digests(self) -> Mapping[str, str]:
        """One for each cluster, pool, TPU request and team."""
        return self._part("digests") or {}

    @property
    def homes(self) -> list[Home]:
        """Where its clusters and requests are, and have been."""
        return [Home(**one) for one in self._part("homes") or ()]

    def meters(self, todays: Mapping[str, str]) -> list[Meter] | None:
        """What it is billed for, under these names by first name. None if it does not say."""
        if not (text := self._part("meters")):
            return None
        return self._renamed(cost.parsed(text), todays)

    def left(self, todays: Mapping[str, str]) -> list[Meter]:
        """What had left the file and was yet to be deleted, if it had a price of its own."""
        return self._renamed(cost.parsed(self._part("left")), todays)

    def terms(self, todays: Mapping[str, str]) -> dict[str, Term]:
        """Its choices and ends, under these names by first name."""
        return {
            names.translated(names.translated(name, self._firsts), todays): one.model_copy(
                update={"dearest": cost.written(self._renamed(cost.parsed(one.dearest), todays))}
                if one.dearest
                else {}
            )
            for name, one in terms.parsed(self._part("terms")).items()
        }

    @property
    def _firsts(self) -> dict[str, str]:
        return {name: first for first, name in self.names.items()}

    def _renamed(self, billed: list[Meter], todays: Mapping[str, str]) -> list[Meter]:
        return budget.renamed(budget.renamed(billed, self._firsts), todays)
