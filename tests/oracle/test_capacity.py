"""Stock that comes and goes, lists that are edited and time that passes, through the real engine.

The model is plain data and shares no code with the product. ACCELFLEET_ORACLE_CAPACITY is the
number of commands, and ACCELFLEET_ORACLE_SEED the seed. The kinds take turns, a stack each.
"""

import json
import os
import random
from copy import deepcopy
from datetime import UTC, datetime, timedelta
from itertools import count

import pytest
from oracle import prices
from oracle.commands import Commands, Run
from oracle.fleets import SEED
from oracle.ground import Ground, name_of
from oracle.walk import wipe

from accelfleet.config import choices
from accelfleet.deploy import LossRefused, OverBudget, SoldOut
from accelfleet.sandbox import faults

STEPS = int(os.environ.get("ACCELFLEET_ORACLE_CAPACITY", "4"))
STEPS_A_STACK = 10
HARDWARE = {
    "tpu": {"v5p-8": "v5p-8", "v5p-32": "v5p-32"},
    "gke": {"l4": "g2-standard-12", "t4": "n1-standard-4"},
    "hyperpod-slurm": {name: name for name in ("ml.g5.8xlarge", "ml.g6.12xlarge")},
    "eks": {name: name for name in ("g6.xlarge", "g5.xlarge", "g6.12xlarge")},
    "hyperpod": {name: name for name in ("ml.g5.8xlarge", "ml.g6.12xlarge")},
}
"""For each kind, what a file calls some hardware, and what is sold out to deny it."""


class World:
    def __init__(self, rng, kind, cloud):
        self.rng, self.kind, self.cloud, self.commands = rng, kind, cloud, Commands(cloud)
        self.file, self.clock = cloud.parent / "fleet.yaml", datetime.now(UTC)
        self.pools, self.budget, self.sold_out, self.story = {}, None, set(), []
        self.agreed, self.half_made, self.applied, self.serial = {}, False, None, count()
        self.add()
        self.add()

    def name(self, key):
        return f"tpu_requests/{key}" if self.kind == "tpu" else f"x/{key}"

    def write(self):
        def keys(hardware):
            word = {"tpu": "tpu", "gke": "gpu"}.get(self.kind, "machine")
            return {word: hardware, "price": prices.stated(hardware)}

        entries = {}
        for key, pool in self.pools.items():
            first, *rest = map(keys, pool["choices"])
            entry = first | {"fallbacks": rest}
            entry |= {"zone": "us-east5-a"} if self.kind == "tpu" else {"nodes": 2}
            entry |= {"expires": pool["expires"].isoformat()} if pool["expires"] else {}
            entries[pool.get("called", key)] = entry | (
                {"renamed_from": key} if "called" in pool else {}
            )
        if self.kind == "hyperpod-slurm":
            entries["head"] = {"machine": "ml.m5.xlarge", "nodes": 1, "role": "controller"}
        fleet = {"name": "lab", "aws": {"region": "us-west-2"}, "teams": {"red": {}}}
        fleet["gcp"] = {"project": "acme-ml-lab", "zone": "us-central1-b"}
        fleet |= {"budget": {"hourly": self.budget}} if self.budget else {}
        clusters = {"clusters": {"x": {"kind": self.kind, "pools": entries}}}
        self.file.write_text(
            json.dumps(fleet | ({"tpu_requests": entries} if self.kind == "tpu" else clusters))
        )

    def is_over(self, key):
        return bool((end := self.pools[key]["expires"]) and end <= self.clock)

    def dearest(self, key):
        each = max(map(prices.of_unit, self.pools[key]["choices"]))
        return 0 if self.is_over(key) else each * (1 if self.kind == "tpu" else 2)

    def any_pool(self):
        return self.pools[self.rng.choice(sorted(self.pools))]

    # What happens between two commands.

    def add(self):
        hardware = self.rng.sample(sorted(HARDWARE[self.kind]), len(HARDWARE[self.kind]))
        self.pools[f"p{next(self.serial)}"] = {"choices": hardware, "expires": None}

    def swap(self):
        del self.pools[self.rng.choice(sorted(self.pools))]
        self.add()

    def reorder(self):
        self.any_pool()["choices"].reverse()

    def drop_a_choice(self):
        if len(listed := self.any_pool()["choices"]) > 2:
            listed.remove(self.rng.choice(listed))

    def rename(self):
        self.any_pool()["called"] = f"q{next(self.serial)}"

    def set_an_end(self):
        days = self.rng.choice([1, 3, 1, 3, None])
        self.any_pool()["expires"] = days and (self.clock + timedelta(days)).replace(microsecond=0)

    def let_time_pass(self):
        self.clock += timedelta(days=2)

    def set_a_budget(self):
        most = sum(map(self.dearest, self.pools)) + prices.UNCOUNTED
        self.budget = self.rng.choice([most, most + 1000, None])

    def move_the_stock(self):
        hardware = self.rng.choice(sorted(HARDWARE[self.kind]))
        self.sold_out ^= {hardware}
        fault = "sold-out" if hardware in self.sold_out else "clear"
        faults.inject(self.commands.store, fault, HARDWARE[self.kind][hardware])

    EVENTS = (
        add,
        swap,
        reorder,
        drop_a_choice,
        rename,
        set_a_budget,
        *[set_an_end, let_time_pass, move_the_stock] * 2,
    )

    def command(self, first):
        """Plain `pulumi` has the real clock, so it runs only while that tells the same."""
        ends = [*self.agreed.values(), *(pool["expires"] for pool in self.pools.values())]
        same_time = not any(end and end <= self.clock for end in ends)
        luck, agrees = 1 if first else self.rng.random(), self.rng.random() < 0.7
        if luck < 0.2 and same_time:
            run = self.commands.pulumi("up")
            return self.commands.pulumi("up", run.asked) if run.asked and agrees else run
        if luck < 0.45 and not same_time:
            return self.commands._on_stack(
                Run("expire"), self.file, lambda stack, _: stack.expire()
            )
        return self.commands.up(self.file, lambda needed: [set(needed if agrees else ())], list)

    def step(self, first):
        events = [World.move_the_stock] if first else self.rng.sample(self.EVENTS, 2)
        for event in events:
            event(self)
        self.write()
        before = Ground.of(self.cloud)
        run = self.command(first)
        after = Ground.of(self.cloud)
        end = "done" if run.done else type(run.error).__name__
        self.story.append(f"{', '.join(e.__name__ for e in events)}; {run.command}: {end}")
        print(self.kind, self.story[-1], flush=True)
        findings = list(self.findings(run, before, after))
        assert not findings, "\n".join([*findings, *self.story, run.said, self.file.read_text()])
        if run.command != "expire" and (run.done or before.state != after.state):
            self.agreed = {self.name(key): pool["expires"] for key, pool in self.pools.items()}
            self.applied = deepcopy(self.pools)
            self.half_made = not run.done and run.command == "pulumi up"
        elif run.command != "expire" and self.applied:
            self.pools, self.budget = deepcopy(self.applied), None

    def findings(self, run, before, after):
        known = {**(self.applied or {}), **self.pools}
        allowed = run.allowed | {
            self.name(key)
            for key, pool in known.items()
            if run.allowed & {self.name(key), self.name(key).replace(key, pool.get("called", key))}
        }
        due = {name for name, end in self.agreed.items() if end and end <= self.clock}
        went = {name_of(one) for one in before.held - after.held} - {None}
        for name in went - allowed - due:
            yield f"{name} went without consent"
        if "Traceback" in run.said:
            yield "It printed a traceback"
        if run.command == "expire":
            yield from (f"{name} outlived its end" for name in due if after.count(name))
            return
        yield from self._bill_findings(run, before, after)
        for key, pool in self.pools.items():
            name, was = self.name(key), self.agreed.get(self.name(key))
            sooner = pool["expires"] and (not was or pool["expires"] < was)
            if run.done and sooner and before.count(name) and name not in allowed:
                yield f"{name} was given an end without consent"
            if run.command == "up" and (run.done or isinstance(run.error, SoldOut)):
                yield from self._stock_findings(key, run, before, after, name in went)
        excused = run.asked or isinstance(run.error, SoldOut | LossRefused | OverBudget)
        if not (
            run.done or excused or (run.command == "pulumi up" and (self.sold_out or self.budget))
        ):
            yield "It stopped for no reason"

    def _bill_findings(self, run, before, after):
        def cost(bill, name):
            return prices.of(one for one in bill if name_of(one) == name and one.machine)

        most = {name: cost(before.bill, name) for name in before.names()}
        for key in self.pools:
            most[self.name(key)] = max(most.get(self.name(key), 0), self.dearest(key))
        for bill in [*run.bills, after.bill]:
            for name in {name_of(one) for one in bill} & {*map(self.name, self.pools)}:
                if cost(bill, name) > most[name]:
                    yield f"{name} cost more than its dearest choice"
            total = prices.of(one for one in bill if one.machine)
            if run.plan and run.plan.changes and total > run.plan.cost.peak.max:
                yield f"The bill was ${total}, and the plan said {run.plan.cost.peak}"
            if self.budget and total > max(
                self.budget, prices.of(one for one in before.bill if one.machine)
            ):
                yield f"The bill of ${total} passed the budget"

    def _stock_findings(self, key, run, before, after, remade):
        name, listed = self.name(key), self.pools[key]["choices"]
        has = {prices.of_unit(o.machine) for o in after.bill if name_of(o) == name and o.count}
        stocked = [prices.of_unit(one) for one in listed if one not in self.sold_out]
        if not run.done and "Nothing was taken" in run.said:
            return  # A swap has stalled, and the rest waits for it.
        if self.is_over(key):
            wanted = [set()]
        elif before.count(name) and not remade:
            wanted = [{prices.of_unit(one)} for one in listed]
        else:
            wanted = [{one} for one in stocked[: None if self.half_made else 1]] or [set()]
        if has not in wanted:
            yield f"{name} has hardware at {has}, and not one of {wanted}"
        if run.done and not (has or self.is_over(key)):
            yield f"{name} has no nodes, and `up` did not fail"


@pytest.mark.engine
def test_nothing_in_service_moves_and_no_bill_passes_the_dearest_choice(cloud, monkeypatch):
    monkeypatch.chdir(cloud.parent)
    for number in range(-(-STEPS // STEPS_A_STACK)):
        kind = list(HARDWARE)[(SEED - 1 + number) % len(HARDWARE)]
        wipe(cloud)
        world = World(random.Random(f"{SEED}/{number}"), kind, cloud)
        monkeypatch.setattr(choices, "now", lambda world=world: world.clock)
        for step in range(min(STEPS_A_STACK, STEPS - number * STEPS_A_STACK)):
            world.step(first=not step)
