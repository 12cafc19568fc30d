"""Pools that another tool made are listed, adopted, handed back and dropped, through the engine.

Whatever is run, a pool that has `managed: false`, or that the stack never took, must stay byte for
byte as its owner left it. ACCELFLEET_ORACLE_TAKEOVER is the number of commands for each cloud.
"""

import json
import os
import random
from copy import deepcopy
from itertools import count

import pytest
from oracle.commands import Commands, Run
from oracle.fleets import SEED

from accelfleet.sandbox import vms
from support.owners import Eks, Gke

STEPS = int(os.environ.get("ACCELFLEET_ORACLE_TAKEOVER", "6"))
_TERMS = ("managed", "adopt")


class Lab:
    """`pools` is the file, and `taken` what the stack has adopted, both by names in the cloud."""

    def __init__(self, rng, owner, cloud):
        self.rng, self.owner, self.commands = rng, owner, Commands(cloud)
        self.file, self.serial, self.story = cloud.parent / "fleet.yaml", count(), []
        self.state = cloud / "backend/.pulumi/stacks/accelfleet/lab.json"
        owner.make()
        self.pools, self.keys, self.firsts, self.applied, self.stuck = {}, {}, {}, False, True
        self.fleet = owner.imported() | {"name": "lab", "teams": {"red": {}}}
        (self.cluster,) = self.fleet["clusters"].values()

    def import_again(self):
        """A pool that is in the file keeps its key and its terms, and gets its live size."""
        if not self.seen():
            return
        (cluster,) = self.owner.imported()["clusters"].values()
        for key, pool in cluster["pools"].items():
            name = pool.get("cloud_name", key)
            if name in self.pools:
                self.pools[name]["nodes"] = pool["nodes"]
            else:
                self.pools[name] = pool | {"cloud_name": name}
                self.keys[name] = self.firsts.setdefault(name, f"p{next(self.serial)}")

    def write(self):
        self.cluster["pools"] = {self.keys[name]: pool for name, pool in self.pools.items()}
        self.file.write_text(json.dumps(self.fleet))

    def seen(self):
        """Each pool as the sandbox keeps it, with the ids of its nodes."""
        with self.commands.store.open() as cloud:
            found, nodes = deepcopy(self.owner.pools(cloud)), list(vms.every(cloud))
        return {
            name: (pool, {one.id for one in nodes if one.labels.get(self.owner.LABEL) == name})
            for name, pool in found.items()
        }

    def taken(self):
        saved = json.loads(self.state.read_text())["checkpoint"] if self.state.exists() else {}
        own = [
            r for r in (saved.get("latest") or {}).get("resources") or [] if not r.get("external")
        ]
        ids = [one.get("id", "") for one in own if one["type"].endswith(("NodeGroup", "NodePool"))]
        return {id_.replace(":", "/").rpartition("/")[2] for id_ in ids if id_}

    def any_pool(self):
        return self.pools[self.rng.choice(sorted(self.pools))] if self.pools else {"nodes": 0}

    # What happens between two commands.

    def adopt(self):
        self._set_terms(adopt=True)

    def leave(self):
        self._set_terms(managed=False)

    def _set_terms(self, **terms):
        pool = self.any_pool()
        for key in _TERMS:
            pool.pop(key, None)
        pool |= terms

    def edit_a_size(self):
        pool = self.any_pool()
        pool["nodes"] = max(pool["nodes"] + self.rng.choice([-1, 1]), 1)

    def owner_resizes(self):
        for name in sorted(self.seen().keys() - self.taken())[:1]:
            self.owner.resize(name, self.rng.randint(1, 3))

    def rename(self):
        if name := (pool := self.any_pool()).get("cloud_name"):
            if self.rng.random() < 0.7:  # Otherwise it is forgotten.
                pool["renamed_from"] = self.firsts[name]
            self.keys[name] = f"p{next(self.serial)}"

    def correct(self):
        """What a person does about a refusal: say what is there, and what it was called."""
        self.import_again()
        for name in self.pools.keys() - self.seen().keys():
            del self.pools[name]
        for name, pool in self.pools.items():
            if self.keys[name] != self.firsts[name]:
                pool["renamed_from"] = self.firsts[name]

    def drop(self):
        if len(self.pools) > 1:
            del self.pools[self.any_pool()["cloud_name"]]

    EVENTS = (adopt, adopt, leave, edit_a_size, owner_resizes, rename, drop, *[import_again] * 2)

    def command(self, before):
        """Whoever runs these agrees to every loss, most of the time."""
        commands, luck = self.commands, 1 if self.stuck else self.rng.random()
        agrees = self.rng.random() < 0.8
        name = self.rng.choice(sorted(self.pools.keys() & before.keys()) or [None])
        if luck < 0.15:
            run = commands.pulumi("up")
            return commands.pulumi("up", run.asked) if run.asked and agrees else run
        if luck < 0.25:
            return commands.destroy(self.file, True)
        if luck < 0.3 and self.applied:
            return commands.pulumi("destroy")
        if luck < 0.5 and name:
            label = f"{next(iter(self.fleet['clusters']))}/{self.keys[name]}"
            verb = self.rng.choice(sorted(_VERBS))
            run = Run(verb, allowed={label})
            return commands._on_stack(run, self.file, lambda stack, _: _VERBS[verb](stack, label))
        return commands.up(self.file, lambda needed: [set(needed if agrees else ())], list)

    def step(self):
        events = [Lab.correct] if self.stuck else self.rng.sample(self.EVENTS, 2)
        for event in events:
            event(self)
        self.write()
        self.applied &= not events
        before, taken = self.seen(), self.taken()
        run = self.command(before)
        end = "done" if run.done else type(run.error).__name__
        self.story.append(f"{', '.join(e.__name__ for e in events)}; {run.command}: {end}")
        print(self.story[-1], flush=True)
        findings = list(self.findings(run, before, self.seen(), taken))
        assert not findings, "\n".join([*findings, *self.story, run.said, self.file.read_text()])
        if run.command in ("up", "pulumi up"):
            self.applied, self.stuck = run.done, not (run.done or run.asked)
            self.firsts |= self._first_names() if run.done else {}

    def _first_names(self):
        return {
            name: pool.get("renamed_from", self.keys[name]) for name, pool in self.pools.items()
        }

    def findings(self, run, before, after, taken):
        if "Traceback" in run.said:
            yield "It printed a traceback"
        for name, (pool, nodes) in before.items():
            left = self.pools.get(name, {}).get("managed") is False
            if (left or name not in taken) and after.get(name) != (pool, nodes):
                yield f"A write reached {name}"
            lost = nodes - after.get(name, (None, set()))[1]
            if lost and not (run.allowed or run.command.endswith("destroy")):
                yield f"{name} lost {lost} without consent"
        if run.done and run.command in ("up", "pulumi up"):
            adopted = {name for name, pool in self.pools.items() if pool.get("adopt")}
            if (now := self.taken()) != adopted:
                yield f"The stack holds {now}, and the file adopts {adopted}"
            for name in adopted:
                if len(after[name][1]) != self.pools[name]["nodes"]:
                    yield f"{name} has {len(after[name][1])} nodes"
        if self.stuck and self.pools and not (run.done or run.asked):
            yield "A file that says what is there did not go up"


def _mend(stack, pool, how):
    for node in stack.nodes(pool)[:1]:
        how(node.id)


_VERBS = {
    "node replace": lambda s, pool: _mend(s, pool, lambda id_: s.replace_node(id_, [id_])),
    "node reboot": lambda s, pool: _mend(s, pool, s.reboot_node),
    "up --replace": lambda s, pool: s.apply(s.plan([pool]), [pool]),
    "refresh": lambda s, _: s.refresh(),
    "expire and heal": lambda s, _: (s.expire(), s.heal()),
}


@pytest.mark.engine
@pytest.mark.parametrize("owner", [Eks, Gke])
def test_no_write_reaches_a_pool_that_another_tool_owns(cloud, monkeypatch, owner):
    monkeypatch.chdir(cloud.parent)
    lab = Lab(random.Random(f"{SEED}/{owner.__name__}"), owner(), cloud)
    for _ in range(STEPS):
        lab.step()
