"""How an operation on a stack can end short of success."""

from collections.abc import Iterable, Mapping, Sequence

from accelfleet.plan.plan import Plan


class DeployError(Exception):
    """The engine, a cloud or the surroundings failed. The message gives the cause and the fix."""


class BadRequest(DeployError):
    """An argument names something that is not there."""


class NoStack(BadRequest):
    """The stack does not exist."""


class PlanFailed(DeployError):
    """The preview stopped early. `partial` is the plan as far as it got."""

    def __init__(self, message: str, partial: Plan) -> None:
        super().__init__(message)
        self.partial = partial


class Protected(DeployError):
    """The file or the state keeps something that this would give up. No consent gets past it."""

    def __init__(self, causes: Sequence[str]) -> None:
        super().__init__("\n".join([*causes, "Nothing was changed."]))


class LossRefused(DeployError):
    """The plan has losses that `allow_loss` does not name. `names` are those that it needs."""

    def __init__(self, names: Sequence[str], cause: str = "") -> None:
        cause = cause or f"This plan gives up {', '.join(names)}, which may be hard to get back."
        super().__init__(f"{cause} Nothing was changed.")
        self.names = list(names)


class MendFailed(DeployError):
    """The cloud did not act on every node. `failed` has its cause for each, and `done` the rest."""

    def __init__(self, action: str, failed: Mapping[str, str], done: Sequence[str]) -> None:
        lines = [f"Could not {action} {id_}: {cause}" for id_, cause in failed.items()]
        lines += [f"The cloud did {action} {', '.join(done)}."] if done else []
        if action == "remove":
            lines.append(
                "The update was stopped, because the cloud might otherwise remove a different node."
            )
        super().__init__("\n".join(lines))
        self.failed, self.done = dict(failed), list(done)


class SoldOut(DeployError):
    """No choice of the pools and requests in `names` has stock. None of their nodes is billed."""

    def __init__(self, message: str, names: Iterable[str]) -> None:
        super().__init__(message)
        self.names = sorted(names)


class OverBudget(DeployError):
    """The plan raises the fleet's cost, and ends above its `budget`."""

    def __init__(self, why: str) -> None:
        super().__init__(f"{why} Nothing was changed.")


class StalePlan(DeployError):
    """The fleet, the stack or the cloud is no longer as it was when the plan was made."""

    def __init__(self, cause: str, part: str = "") -> None:
        what = f"{part} the plan".strip()
        super().__init__(f"{cause}, so {what} was not applied. Make a new plan.")
        self.cause = cause
