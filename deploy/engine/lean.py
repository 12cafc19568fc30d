"""A stack whose updates start no commands for answers that nobody reads."""

from datetime import UTC, datetime

from pulumi.automation import OutputMap, Stack, UpdateSummary


class LeanStack(Stack):
    """After an update the SDK would read the outputs twice and the history, each with a command.

    The engine's events have told what happened, and `Engine.outputs` reads the outputs.
    """

    def __init__(self, stack: Stack) -> None:
        vars(self).update(vars(stack))

    def outputs(self) -> OutputMap:
        return {}

    def info(self, show_secrets: bool = True) -> UpdateSummary:
        return UpdateSummary("", datetime.now(UTC), "", {}, {}, "")
