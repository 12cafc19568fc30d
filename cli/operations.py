"""Preview, up, refresh and destroy: what each shows and asks."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import typer

from accelfleet.cli import rendering
from accelfleet.cli.console import Failure, Status, complain, out, warn
from accelfleet.cli.stack import Opened
from accelfleet.cli.summary import print_summary
from accelfleet.config.file.errors import printable
from accelfleet.deploy import LossRefused, OverBudget, Plan, PlanFailed, destroying
from accelfleet.plan.steps import short_type


def preview(
    target: Opened,
    form: rendering.Form,
    *,
    refresh: bool,
    expect_no_changes: bool,
    fail_on_loss: bool,
    replace: Sequence[str],
    remove_nodes: Sequence[str],
    file: Path | None,
) -> None:
    consent: list[str] | None = [] if fail_on_loss else None
    make = partial(target.stack.plan, replace, refresh=refresh, remove_nodes=remove_nodes)
    plan = _planned(target, make, consent)
    rendering.show(plan, form)
    if file:
        try:
            plan.save(file)
        except OSError as error:
            raise Failure(f"Cannot write {file}: {error.strerror}.", Status.BAD_INPUT) from None
    if fail_on_loss:
        _require_consent(plan, [])
    _require_budget(plan)
    if expect_no_changes and plan.changes:
        raise Failure("The plan has changes, and --expect-no-changes was given.")


def up(
    target: Opened,
    yes: bool,
    consent: Sequence[str],
    replace: Sequence[str],
    remove_nodes: Sequence[str],
    saved: Plan | None,
) -> None:
    stack = target.stack
    stack.recover()
    fresh = partial(stack.plan, replace, remove_nodes=remove_nodes)
    plan = _planned(target, partial(stack.confirm, saved) if saved else fresh, consent)
    rendering.print_plan(plan)
    _require_consent(plan, consent)
    _require_budget(plan)
    if plan.changes and not yes:
        confirm("Apply this plan?")
    with target.progress.shown():
        outputs = stack.apply(plan, consent)
    rendering.print_retained(plan)
    print_summary(stack.name, stack.fleet, outputs, target.arguments, target.sandbox)


def refresh(target: Opened, yes: bool) -> None:
    if not yes and sys.stdin.isatty():
        confirm(f"Update the state of stack {target.stack.name} from the cloud?")
    with target.progress.shown():
        moved = target.stack.refresh()
    for change in moved:
        what = "is gone" if change.op == "delete" else "has changed"
        out.print(printable(f"{short_type(change.type)} {change.name} {what}."))
    advice = (
        f"Run `accelfleet up {target.arguments}` to make the cloud match the fleet file again."
        if moved
        else "Nothing changed."
    )
    out.print(f"Refreshed. {advice}")


def destroy(target: Opened, yes: bool, consent: Sequence[str]) -> None:
    plan = target.stack.plan_destroy()
    if plan.changes:
        rendering.print_plan(plan, resources=False)
        _warn_of_idle(plan, consent)
        destroying.require_consent(plan, consent)
        if not yes:
            confirm(f"Destroy everything in stack {target.stack.name}?")
    with target.progress.shown():
        left = target.stack.destroy(plan, consent)
    clear = not left.notes and not any(stray.needs_attention for stray in left.strays)
    but = "" if clear else " The cloud may still hold more: see the warnings."
    out.print(f"Stack {target.stack.name} is empty.{but}", style="green" if clear else "yellow")
    for kept in left.retained:
        out.print(printable(f"  Retained: {short_type(kept.type)} {kept.details[0]}"))
    for backup in left.backups:
        out.print(printable(f"  {backup.sentence}"))
    for note in left.notes:
        warn(note)
    for stray in left.strays:
        if stray.needs_attention:
            warn(stray.sentence)
        else:
            out.print(printable(f"  {stray.sentence}"))


def _planned(target: Opened, make: Callable[[], Plan], consent: Sequence[str] | None) -> Plan:
    """Make a plan, and raise its refusals if it fails.

    `consent` is None where losses are only shown.
    """
    try:
        with target.progress.shown():
            return make()
    except PlanFailed as failure:
        # A loss or a budget outranks a failure, even one that cut the plan short.
        if consent is not None and failure.partial.unconsented(consent):
            complain(str(failure))
            _require_consent(failure.partial, consent)
        if failure.partial.cost and failure.partial.cost.over_budget:
            complain(str(failure))
            _require_budget(failure.partial)
        raise


def _warn_of_idle(plan: Plan, consent: Sequence[str]) -> None:
    known = {name for loss in plan.losses for name in (loss.name, *loss.consent)}
    for name in sorted(set(consent) - known):
        warn(f"--allow-loss {name!r} names no loss in this plan, so it has no effect.")


def _require_consent(plan: Plan, consent: Sequence[str]) -> None:
    _warn_of_idle(plan, consent)
    if names := plan.unconsented(consent):
        raise LossRefused(names)


def _require_budget(plan: Plan) -> None:
    if plan.cost and plan.cost.over_budget:
        raise OverBudget(plan.cost.over_budget)


def confirm(question: str) -> None:
    try:
        agreed = typer.confirm(question, err=True)
    except typer.Abort:
        raise Failure(
            "\nThe question was not answered, so nothing was changed. In a script, pass --yes.",
            Status.BAD_INPUT,
        ) from None
    if not agreed:
        raise Failure("Nothing was changed.")
