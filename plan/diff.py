"""The plan from one fleet file to another, with no engine and no cloud."""

from collections.abc import Mapping
from pathlib import Path

from accelfleet import kinds
from accelfleet.config import choices
from accelfleet.config.fleet import FleetSpec
from accelfleet.config.standing import Standing
from accelfleet.kinds import billing, names
from accelfleet.plan import expiry, fallbacks, open_pools, swaps
from accelfleet.plan.guard import budget, edits, keeping, overlap, terms
from accelfleet.plan.guard.counting import Counting
from accelfleet.plan.guard.losses import given_up
from accelfleet.plan.guard.record import Record
from accelfleet.plan.plan import Plan, make_plan, quotas_of
from accelfleet.plan.preview import with_terms

Files = Mapping[Path, bytes] | None
_OFFLINE = (
    "This compares two files. It has not seen the live cloud, where a pool may have been resized "
    "or preempted."
)


def diff(old: FleetSpec, new: FleetSpec, old_files: Files = None, new_files: Files = None) -> Plan:
    """The plan from one fleet to another.

    The files are each fleet's scripts as they were read. Default: as they are on disk.
    """
    todays, at = names.todays_names(new), choices.now()
    last = Record.with_parts(names=names.saved(old), terms=terms.written(terms.of(old)))
    moved = {
        name: names.translated(first, todays) for name, first in names.first_names(old).items()
    }
    chosen, doubts = fallbacks.aligned(old, new, moved)
    old, new = old.under(Standing(at=at)), new.under(Standing(at=at, choices=chosen))
    before, after = kinds.declared(old, old_files), kinds.declared(new, new_files)
    # A pool that another tool owns leaves only the file, so that is no saving.
    staying = {one.key for one in after}
    before = [one for one in before if one.key in staying or not one.is_unmanaged]
    edited = edits.between(old, new, old_files, new_files)
    quotas = (quotas_of(old), quotas_of(new))
    plan = make_plan(new.name, before, after, quotas=quotas, edits=edited)
    lost = {loss.name: loss for loss in (*doubts, *plan.losses)}
    plan = plan.model_copy(update={"losses": list(lost.values())})
    sides = names.aligned(before, after), after
    plan = with_terms(plan, new, sides, expiry.ends(last.terms(todays)))
    held = budget.renamed(billing.declared(old, before), names.moves(before, after))
    retained, doubled = overlap.parting(*sides)
    earlier = Counting.under(last.terms(todays), new.budget, at)
    side = budget.Before(held, held, retained=retained, doubled=doubled, counting=earlier)
    change = budget.towards(new, side, billing.declared(new, after))
    notes = [_OFFLINE, *plan.notes, *open_pools.notes(new, plan.added), *swaps.notes(plan)]
    protected = keeping.protected_in_file(new), keeping.protected_in_file(old)
    if plan.losses and any(protected):
        notes += keeping.protections(given_up(before, after, {}), *protected)
    return plan.model_copy(update={"cost": change, "notes": notes})
