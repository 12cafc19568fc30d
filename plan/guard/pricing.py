"""Own prices across a change: which carry over, which cannot, and which a budget must ask for."""

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence

from accelfleet.kinds.meters import Meter
from accelfleet.plan import cost

_DISCOUNTED = ("spot", "flex-start")
_IMPLAUSIBLE = 0.1
"""Of the list price. The clouds' deepest discount is about nine tenths."""


def filled(side: Iterable[Meter], other: Iterable[Meter]) -> list[Meter]:
    """What only the other side prices takes that price."""
    own = {meter.key: meter.price for meter in other}
    return [m._replace(price=own.get(m.key)) if cost.rate(m) is None else m for m in side]


def repriced(side: Iterable[Meter], other: Iterable[Meter]) -> list[Meter]:
    """What both sides have takes the other's price, so that only the amounts differ."""
    own = {meter.key: meter.price for meter in other}
    return [meter._replace(price=own.get(meter.key, meter.price)) for meter in side]


def outlived(stated: Iterable[Meter], after: Iterable[Meter]) -> dict[str, str]:
    """Each pool or request that may become dearer while its `price` stays, and what to do."""
    was = {meter.name: meter for meter in stated if meter.pool == meter.name}
    return {
        new.name: (
            f"{new.name} changes from {_sold_as(old)} to {_sold_as(new)}, and keeps the `price` "
            "that it had. Give it the new price, or remove `price` to use the list price. If the "
            "price really is the same, change it by a cent."
        )
        for new in after
        if new.price is not None and (old := was.get(new.name)) and old.price == new.price
        if _is_other(old, new) and not _is_covered(old, new)
    }


def _is_other(old: Meter, new: Meter) -> bool:
    """A chip costs the same in a slice of any size, and in another region much the same."""
    was, now = old.items[0], new.items[0]
    hardware = [([item[:2] for item in one.items], one.units[1:]) for one in (old, new)]
    dearer = was.mode in _DISCOUNTED and now.mode not in (was.mode, "spot")
    return bool(was.name) and (hardware[0] != hardware[1] or dearer)


def _is_covered(old: Meter, new: Meter) -> bool:
    """Whether an own price still covers the new hardware.

    The new list price is no more than the old one, or than the user's own.
    """
    listed = _list_price(new)
    return listed is not None and listed <= max(new.price or 0, _sure_price(old))


def _list_price(meter: Meter) -> float | None:
    """The list price or estimate for the unit that `price` is for."""
    each = cost.rate(meter._replace(price=None))
    return each and each / meter.units[0]


def _sure_price(meter: Meter) -> float:
    """The same, or 0 for an estimate, which may be a ceiling far above the price."""
    return 0 if cost.is_estimated(meter._replace(price=None)) else _list_price(meter) or 0


def at_list_price(billed: Iterable[Meter], names: Container[str]) -> list[Meter]:
    """The meters, less the own price of each of these lines that has a list price."""
    return [m._replace(price=None) if m.name in names and _list_price(m) else m for m in billed]


def doubts(billed: Iterable[Meter]) -> list[str]:
    """Warn of own prices that look wrong.

    A file alone cannot tell that a price was written for another machine, but it can suspect.
    """
    low = [
        meter.name
        for meter in billed
        if meter.price and meter.price < _IMPLAUSIBLE * _sure_price(meter)
    ]
    if not low:
        return []
    return [
        f"The `price` of {cost.listed(low)} is under a tenth of the list price. Check that it is "
        "for this hardware."
    ]


def missing(
    held: Sequence[Meter], after: Sequence[Meter], named: Container[str], rises: bool
) -> dict[str, str]:
    """What a budget cannot do without a price for, and what to do. `rises` is of the priced rest.

    `named` are the pools and requests that have a `price` key.
    """
    had, wants = _amounts(held), _amounts(after)
    priced = {meter.key for meter in held if meter.price is not None}
    found: dict[str, dict[str, None]] = defaultdict(dict)
    for meter in after:
        if meter.minor or not wants[meter.key] or cost.rate(meter) is not None:
            continue
        if wants[meter.key] > had[meter.key]:
            why = f"{meter.name}, which is new or grows"
        elif meter.key in priced:
            why = f"{meter.name} once its price is removed"
        elif rises:
            why = f"this rise, since the total leaves out {meter.name}"
        else:
            continue
        found[meter.name][f"`budget` cannot check {why}: {_cure(meter, meter.name in named)}"] = (
            None
        )
    return {name: " ".join(sentences) for name, sentences in found.items()}


def _amounts(billed: Iterable[Meter]) -> dict[object, float]:
    sums: dict[object, float] = defaultdict(float)
    for meter in billed:
        sums[meter.key] += meter.size[1] * meter.units[0]
    return sums


def _cure(meter: Meter, has_key: bool) -> str:
    item = meter.items[-1]
    give = (
        "Give it a `price`:" if has_key else f"Add `prices: {{{item.label}: N}}` to `budget`. N is"
    )
    return (
        f"no price is known for {_sold_as(meter)} in {item.region}. {give} the US dollars that "
        f"{item.unit} costs for one {'month' if item.monthly else 'hour'}. "
        "`accelfleet cost --live` may find the list price."
    )


def _sold_as(meter: Meter) -> str:
    first, *cards = meter.items
    attached = "".join(f" with {n:g} {c.name}" for c, n in zip(cards, meter.units[1:], strict=True))
    if first.monthly:
        return first.label
    return f"{first.name or 'its machines'}{attached} ({first.mode})"
