"""The commands that people run, each with a report of what it said. Nothing here judges."""

import re
import subprocess
from contextlib import suppress
from dataclasses import dataclass, field
from os import environ

from accelfleet.config.file.errors import FleetError
from accelfleet.deploy import DeployError, LossRefused, Plan
from accelfleet.sandbox import record
from accelfleet.sandbox.session import open_store
from support.in_process import opener

CONSENT = "ACCELFLEET_ALLOW_LOSS"


@dataclass
class Run:
    command: str
    done: bool = False
    error: Exception | None = None
    said: str = ""
    plan: Plan | None = None
    allowed: set[str] = field(default_factory=set)
    asked: set[str] = field(default_factory=set)
    """The consent that it stopped for."""
    targeted: bool = False
    opened: bool = True
    """False if the file was refused as it was read."""
    bills: list = field(default_factory=list)
    """The sandbox's bill after each step of the update."""


class Commands:
    def __init__(self, cloud):
        self.cloud, self.store, self.open = cloud, open_store(cloud), opener(cloud)

    def _on_stack(self, run, file, command):
        def hear(event):
            if event.kind in ("info", "warning"):
                run.said += f"{event.text}\n"
            elif event.kind == "ended" and run.plan:
                run.bills.append(record.bill(self.store))

        run.opened = False
        try:
            with self.open(file, create=True, on_event=hear) as stack:
                run.opened = True
                command(stack, run)
            run.done = True
        except (DeployError, FleetError) as error:
            run.error, run.said = error, f"{run.said}{error}"
            run.asked = set(error.names) if isinstance(error, LossRefused) else set()
        return run

    def up(self, file, consents, meanwhile):
        """Try each of `consents(needed)` in turn, until one is enough."""

        def command(stack, run):
            plan = stack.plan()
            meanwhile()
            run.plan = plan
            *short, last = consents(sorted({name for loss in plan.losses for name in loss.consent}))
            for run.allowed in short:
                with suppress(LossRefused):
                    stack.apply(plan, run.allowed)
                    return
            run.allowed = last
            stack.apply(plan, last)

        return self._on_stack(Run("up"), file, command)

    def destroy(self, file, agrees):
        """If it asks for consent, that is given if the person `agrees`."""

        def command(stack, run):
            run.plan = plan = stack.plan_destroy()
            try:
                left = stack.destroy(plan)
            except LossRefused as refusal:
                if not agrees:
                    raise
                run.allowed = set(refusal.names)
                left = stack.destroy(plan, allow_loss=refusal.names)
            run.said += left.model_dump_json()

        return self._on_stack(Run("destroy"), file, command)

    def status(self, file):
        with self.open(file, create=True) as stack:
            return stack.status()

    def account(self, file):
        """Run `record`, and give the samples of `metrics`."""
        with self.open(file, create=True) as stack:
            stack.record(self.cloud / "oracle.usage.sqlite")
            return stack.metrics().samples

    def pulumi(self, verb, allowed=(), targets=()):
        run = Run(f"pulumi {verb}", allowed=set(allowed), targeted=bool(targets))
        flags = [flag for urn in targets for flag in ("--target", urn)]
        flags += ["--skip-preview"] * (verb == "up")  # The guard must hold without one.
        result = subprocess.run(
            ["pulumi", verb, "--yes", "--stack", "lab", *flags],
            cwd=self.open.keywords["project_dir"],
            env=environ | {CONSENT: ",".join(sorted(allowed))},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=600,
        )
        run.done = result.returncode == 0
        run.said = result.stdout.rpartition("Diagnostics:")[2].partition("\nOutputs:")[0]
        if not run.done and (advice := re.search(rf"{CONSENT}=([\w/:,-]+)", run.said)):
            run.asked = set(advice[1].split(","))
        return run
