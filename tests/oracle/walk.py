"""One stack that people work on. Each command is a step, and is judged as soon as it ends."""

import json
import shutil
from copy import deepcopy
from traceback import format_exc

from oracle import checks, edits, files, fleets, model
from oracle.commands import Commands
from oracle.ground import Ground, name_of, unlisted
from oracle.history import History

from accelfleet.config import load_fleet
from accelfleet.plan.diff import diff
from accelfleet.sandbox import faults


class Walk:
    def __init__(self, rng, fleet, cloud, report):
        self.rng, self.cloud, self.report = rng, cloud, report
        self.file, self.commands = cloud.parent / "fleet.yaml", Commands(cloud)
        self.past, self.story, self.spoilt = History(fleet), [], False
        self._before = None

    def edit(self, weights, count=None):
        """Says whether any of these edits applies."""
        names, self.past.file = edits.edited(self.rng, self.past.file, weights, count)
        self.story += [names] if names else []
        return bool(names)

    def set(self, **keys):
        self.past.file = self.past.file | keys
        self.story.append(" ".join(f"{key}={value}" for key, value in keys.items()))

    def put_back(self):
        self.past.file = fleets.copy(self.past.applied[0])
        self.story.append("put back")

    def inject(self, fault, name):
        faults.inject(self.commands.store, fault, name)
        self.story.append(f"{fault} {name}")

    def ground(self):
        return Ground.of(self.cloud)

    def write(self):
        whole = files.written(self.past.file)
        if self.past.file["layered"] and self.past.applied:
            base, whole = files.layers(files.written(self.past.applied[0]), whole)
            self.file.with_name("base.yaml").write_text(json.dumps(base))
            whole |= {"extends": "base.yaml", "name": "lab"}
        self.file.write_text(json.dumps(whole))
        return self.file

    def up(self, file=None, meanwhile=lambda: None):
        """Consent to one thing is not consent to another, so one name is withheld at first."""

        def consents(needed):
            short = [set(needed) - {name} for name in self.rng.sample(needed, len(needed))]
            return [*short, set(needed)]

        def planned():
            self._require("a preview changed something", self.ground() != self._before)
            meanwhile()
            self._before = self.ground()

        return self._step(lambda: self.commands.up(file or self.file, consents, planned), file)

    def destroy(self, file=None):
        agrees = self.rng.random() < 0.7
        return self._step(lambda: self.commands.destroy(file or self.file, agrees), file)

    def pulumi(self, verb="up", allowed=(), targets=()):
        self.story += [f"allow {','.join(sorted(allowed))}"] if allowed else []
        self.story += [f"target {urn.rpartition('$')[2]}" for urn in targets]
        return self._step(lambda: self.commands.pulumi(verb, allowed, targets), None)

    def require_listed(self, bill, said="", ask_status=True):
        """By what the last command said, or else by `status`."""
        if (bill := unlisted(bill, said)) and ask_status:
            strays = self.commands.status(self.write()).strays
            bill = unlisted(bill, " ".join(stray.id for stray in strays))
        self._require("billed and unlisted", bill, said)

    def require_attention(self, name):
        named = {one.name for one in self.commands.status(self.write()).attention}
        known = self.past.names(name) | self.past.names(fleets.home(name))
        self._require("status missed it", named.isdisjoint(known) and name)
        before = self.ground()
        samples = self.commands.account(self.write())
        self._require("record or metrics changed something", self.ground() != before)
        alerts = {one.labels["name"] for one in samples if one.name.endswith("needs_attention")}
        self._require("metrics missed it", alerts.isdisjoint(known) and name)

    def _step(self, command, other_file):
        self.write()
        self.past.other_file, self._before = bool(other_file), self.ground()
        run = command()
        step = checks.Step(self.past, run, self._before, self.ground())
        self.report.step(step, self.story)
        self.story = []
        for check in checks.ALL:
            self._require(check.__name__.replace("_", " "), check(step), run.said)
        self._compare_with_diff(step)
        self._account_for(step)
        self._remember(step)
        return run

    def _require(self, what, broken, said=""):
        if broken:
            self.spoilt = True
            sides = [json.dumps(files.written(fleet)) for fleet in self.past.applied]
            self.report.find(what, broken, self.story, said, sides, self.file.read_text())

    def _compare_with_diff(self, step):
        past, plan = self.past, step.run.plan
        if step.run.command == "up" and plan and past.settled:
            old = self.file.with_name("old.yaml")
            old.write_text(json.dumps(files.written(past.applied[0])))
            offline = diff(load_fleet(old), load_fleet(self.file))
            sides = (model.pairs(p.losses, past.applied[0], past.file) for p in (offline, plan))
            apart = set.symmetric_difference(*sides)
            unsure = fleets.overridden(past.applied[0], past.file)
            apart = [one for one in apart if not {one[0], fleets.home(one[0])} & unsure]
            self._require("diff and the preview differ", sorted(apart))

    def _account_for(self, step):
        run, left = step.run, checks.leftovers(step)
        retained = (
            {one.name for one in run.plan.retained} if run.command == "up" and run.plan else set()
        )

        def announced(one):
            name = name_of(one) or one.owner.removeprefix("lab-")[0]
            names = self.past.names(name) | self.past.names(fleets.home(name))
            return one.noun != "backup" and not retained.isdisjoint(names)

        self.require_listed([one for one in left if not announced(one)], run.said)
        self.past.left |= {one.ids for one in left}

    def _remember(self, step):
        past, run = self.past, step.run
        if past.other_file or past.lost_state:
            pass
        elif run.done and not run.targeted:
            past.applied, past.allowed = [fleets.copy(past.file)] * step.updates, set()
            past.drifted &= run.command == "pulumi up"
            wanted = model.everything(past.file) if step.updates else set()
            back = [one for one in step.after.bill if name_of(one) in wanted and one.machine]
            past.left -= {one.ids for one in back}
        elif step.before != step.after:
            past.applied.append(fleets.copy(past.file))
            past.allowed |= run.allowed
        past.other_file = False

    def play(self, action):
        """What it leaves half done is the next action's start. A dead end is undone."""
        past, saved = deepcopy(self.past), self.cloud.with_name("saved")
        _copy(self.cloud, saved)
        try:
            action(self)
        except Exception:
            self._require("something raised", True, format_exc())
        if self.spoilt or self._is_stuck(past):
            _copy(saved, self.cloud)
            self.past = past
        self.story, self.spoilt = [], False
        self.past.file = fleets.copy(self.past.applied[-1]) | {"guard": True, "budget": None}

    def _is_stuck(self, earlier):
        """Where most that could follow would be refused, or would find nothing to lose."""
        past = self.past
        if past.lost_state or not past.applied:
            return True
        last, clusters = past.applied[-1], [c for c in self.ground().bill if c.noun == "cluster"]
        return (
            any(one.get("protect") for one in fleets.things(last).values())
            or any(one.ids in past.left for one in clusters)
            or (earlier.file["clusters"] and not last["clusters"])
        )


def wipe(cloud):
    (cloud / "cloud.json").unlink(missing_ok=True)
    shutil.rmtree(cloud / "backend", ignore_errors=True)
    (cloud / "backend").mkdir(parents=True)


def _copy(source, target):
    wipe(target)
    shutil.copy(source / "cloud.json", target)
    unneeded = shutil.ignore_patterns("backups", "history", "*.bak*")
    shutil.copytree(source / "backend", target / "backend", ignore=unneeded, dirs_exist_ok=True)
