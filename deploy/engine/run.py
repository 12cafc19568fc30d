"""Runs of the Pulumi engine on one stack, with their failures put into words."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TypeVar

from pulumi.automation import CommandError, InvalidVersionError, Stack

from accelfleet.clouds.errors import CloudError
from accelfleet.config.hidden import Veil
from accelfleet.config.outputs import FleetOutputs
from accelfleet.deploy.engine import messages
from accelfleet.deploy.engine.events import Event, Listener, OnEvent
from accelfleet.deploy.engine.lock import unlocked
from accelfleet.deploy.errors import DeployError
from accelfleet.dynamic_providers import failures, process
from accelfleet.plan.work import Task

T = TypeVar("T")


@dataclass(frozen=True)
class Engine:
    stack: Stack
    emit: OnEvent
    veil: Veil = field(default_factory=Veil)
    """The fleet's hidden text, which the engine and the clouds may quote."""

    @property
    def env(self) -> dict[str, str]:
        """What the engine gets on top of this process's variables."""
        variables = self.stack.workspace.env_vars
        assert isinstance(variables, dict)
        return variables

    def at_least(self, major: int, minor: int) -> bool:
        version = self.stack.workspace.pulumi_command.version
        return process.is_at_least(str(version or ""), major, minor)

    def run(
        self,
        phase: str,
        operation: Callable[..., T],
        listener: Listener,
        tasks: Sequence[Task] = (),
    ) -> T:
        self.emit(Event("phase", phase, tasks=tasks))
        failures.forget(self.env)
        try:
            return unlocked(self.stack, lambda: operation(on_event=listener), self.emit)
        except CommandError as error:
            report = self.veil.over(listener.report(error))
            raise DeployError(messages.remedy(report, self.stack.name) or report) from None

    def heard(self) -> dict[str, failures.Told]:
        """What the last run's program and providers told of its failure, by the text reported."""
        over = self.veil.over
        return {
            over(one.text): replace(one, message=over(one.message))
            for one in failures.heard(self.env)
        }

    def outputs(self, secrets: bool) -> FleetOutputs:
        """Without `secrets`, each of those reads `[secret]`."""
        workspace, flags = self.stack.workspace, ["--show-secrets"] * secrets
        command = ["stack", "output", "--json", *flags, "--stack", self.stack.name]
        result = workspace.pulumi_command.run(command, workspace.work_dir, self.env)
        return FleetOutputs.model_validate(json.loads(result.stdout))


@contextmanager
def explained(stack: str) -> Iterator[None]:
    """Turn failures of the engine and of the clouds' SDKs into a DeployError."""
    try:
        yield
    except DeployError:
        raise
    except (CommandError, InvalidVersionError, CloudError) as error:
        report = messages.stderr_of(error)
        raise DeployError(messages.remedy(str(error), stack) or report) from None
    except Exception as error:
        if line := messages.remedy(str(error), stack):
            raise DeployError(line) from None
        raise
