"""The sentence for a loss. No code reads it back."""

from collections.abc import Iterable, Sequence

from accelfleet.plan.guard.reasons import Cause, Reason, Stored


def why(reasons: Iterable[Reason], stored: Stored | None = None, unkept: bool = False) -> str:
    """The sentence for a loss.

    `unkept` says that the edit which replaces the thing is also the first to retain it.
    """
    clauses = list(dict.fromkeys(map(_clause, reasons)))
    if stored:
        size = stored.size_gib
        held = "its size is not known" if size is None else f"its size is {size:,.6g} GiB"
        backup = "a final backup" if stored.backed_up else "no backup"
        clauses.append(f"{held}, and {backup} is taken")
    if unkept:
        clauses.append("to keep it, first run `up` with only the edit that retains it")
    return "; ".join(clauses)


def in_nodes(count: int) -> str:
    return f"{count} node{'s' * (count != 1)}"


def _because(keys: Sequence[str], joint: str = ", ") -> str:
    return f", because of a change to {joint.join(keys)}" if keys else ""


def _clause(reason: Reason) -> str:
    noun, keys, (least, most) = reason.noun, reason.keys, reason.before
    match reason.cause:
        case Cause.DELETED:
            inside = ", with its jobs, secrets and volume claims" * reason.has_jobs
            anew = f", and a new one is made{_because(keys, ' or ')}" * bool(keys)
            return f"the {noun} is deleted{inside}{anew}"
        case Cause.REPLACED:
            return f"the {noun} is replaced{_because(keys)}"
        case Cause.MAY_BE_REPLACED:
            return f"the {noun} may be replaced{_because(keys)}"
        case Cause.GOES_WITH_CLUSTER:
            return f"the {noun} goes with its cluster"
        case Cause.NODES_MADE_AGAIN:
            return f"its nodes are made again{_because(keys)}"
        case Cause.UNCLASSIFIED_EDIT:
            return f"a change to {', '.join(keys)} of the {noun} is not known to be harmless"
        case Cause.POOL_DELETED:
            return f"it is deleted, with {'up to ' * (least != most)}{in_nodes(most)}"
        case Cause.SHRINKS:
            what = "size" if least == most else "maximum"
            return f"its {what} goes from {in_nodes(most)} to {reason.after[1]}"
        case Cause.MAY_BE_SCALED_DOWN:
            return f"an autoscaler may take it from {in_nodes(least)} down to {reason.after[0]}"
        case Cause.ZONES_EVENED:
            cuts = (f"{z} goes from {in_nodes(has)} to {n}" for z, (has, n) in reason.zones.items())
            return f"every zone gets the same size, so {' and '.join(cuts)}"
        case Cause.EXPIRES:
            return f"its nodes are released at {reason.detail}, and that will need no consent"
        case Cause.CHOICE_REMOVED:
            return f"its fallback {reason.detail} is removed, and the stack may be using that"
        case Cause.SIZE_NOT_KNOWN:
            return "its new size is not known yet"
        case Cause.SIZE_NOT_READ:
            return f"its live size could not be read ({reason.detail})"
        case Cause.STORE_DELETED:
            return "the pool's file system is deleted"
        case Cause.STORE_EDITED:
            return "a change to the pool's file system is not known to be harmless"
        case Cause.NO_LEDGER:
            return (
                f"the guard has no ledger yet by which to judge the change to {', '.join(keys)}. "
                "`accelfleet up` can judge it"
            )
        case Cause.OTHER_PROVIDER:
            return f"it gets another {reason.detail} provider, so Pulumi may replace it"
        case Cause.STEPS_NOT_SEEN:
            return f"the engine counted {reason.detail} more changes than it described"
