"""The lines of a plan that give its cost."""

from accelfleet.cli.console import moved
from accelfleet.cli.cost import dollars
from accelfleet.config.money import HOURS_A_MONTH
from accelfleet.plan.cost import listed, money
from accelfleet.plan.plan import Plan


def lines(plan: Plan) -> list[str]:
    if not (cost := plan.cost):
        return []
    line = f"Cost an hour: {moved(dollars(cost.before), dollars(cost.after))}"
    if abs(rise := (cost.after.max - cost.before.max) * HOURS_A_MONTH) >= 0.01:
        line += f" ({money(abs(rise))} a month {'more' if rise > 0 else 'less'} at full size)"
    elif cost.before == cost.after:
        line += " (no change in what is priced)" if cost.unpriced else " (no change)"
    said = [line]
    if cost.peak.max - max(cost.before.max, cost.after.max) >= 0.005:
        when = (
            "At most, with the dearest choices"
            if plan.choices
            else "While the old and the new are both held"
        )
        said.append(f"{when}: {dollars(cost.peak)} an hour")
    if cost.budget and cost.counted is not None and abs(cost.counted - cost.after.max) >= 0.005:
        said.append(f"The budget counts {money(cost.counted)} an hour")
    if cost.retained:
        said.append(f"Of the new cost, {money(cost.retained)} an hour is for what is retained")
    if cost.estimated:
        said.append(f"Of the new cost, up to {money(cost.estimated)} an hour is estimated")
    if cost.unpriced:
        said.append(f"Left out, because no price is known: {listed(cost.unpriced)}")
    return said
