"""Pools to burn in, and the readings that their nodes would give."""

import json
import random
from functools import cache

from accelfleet.config.file.loader import parse_fleet
from accelfleet.jobs.burn_in.findings import find
from accelfleet.jobs.burn_in.logs import ProbeLine
from accelfleet.jobs.burn_in.probe import ROUNDS, TAG
from accelfleet.jobs.burn_in.rounds import next_round
from accelfleet.jobs.burn_in.subject import Subject
from accelfleet.jobs.burn_in.verdicts import Entrant, report

MARKED, UNMARKED = "p5.48xlarge", "g6.12xlarge"


def fleet_data(machine, nodes, kind="eks", **more):
    pools = {"p": {"machine": machine, "nodes": nodes}}
    if kind == "hyperpod-slurm":
        pools["head"] = {"machine": "ml.m5.xlarge", "nodes": 1, "role": "controller"}
    clusters = {"c": {"kind": kind, "pools": pools}}
    return {"name": "lab", "aws": {"region": "us-west-2"}, "clusters": clusters, **more}


@cache
def subject_of(machine, nodes=4, kind="eks"):
    return Subject.of(parse_fleet(fleet_data(machine, nodes, kind)), "c/p")


def log_of(readings):
    return "".join(f"{TAG} {json.dumps(one.model_dump(exclude_none=True))}\n" for one in readings)


class Hardware:
    """`faults` gives a node's faulty test, and its share of the usual speed or None to crash."""

    def __init__(self, subject, count, faults=None, seed=0):
        self.subject, self.faults, self._draw = subject, faults or {}, random.Random(seed)
        self.names = [f"n{index}" for index in range(count)]

    def _reading(self, job, node, test, **fields):
        return ProbeLine(pool=self.subject.key, job=job, at=0, node=node, test=test, **fields)

    def _speed(self, job, test, node, peer=None):
        """Any figure is up to 4% out, and one in 500 is a fluke at half speed."""
        own = (self.faults.get(name, (None, 1)) for name in (node, peer))
        shares = [share for faulty, share in own if faulty == test]
        fields = {"bytes": self.subject.sizes.get(test), "peer": peer}
        if None in shares:
            return self._reading(job, node, test, error="NCCL error", **fields)
        noise = self._draw.uniform(0.96, 1.04)
        if len(self.names) > 40 and job == "0" and self._draw.random() < 0.002:
            noise /= 2
        return self._reading(job, node, test, value=400 * min([1, *shares]) * noise, **fields)

    def alone(self, job, node):
        faulty = self.faults.get(node, (None,))[0]
        yield self._reading(
            job, node, "devices", value=self.subject.devices - (faulty == "devices")
        )
        if faulty != "devices":
            yield self._reading(job, node, "mismatches", value=int(faulty == "mismatches"))
            for test in self.subject.speeds:
                if test != "all_reduce_pair":
                    yield self._speed(job, test, node)

    def pair(self, job, a, b):
        if all(self.faults.get(name, (None,))[0] != "devices" for name in (a, b)):
            yield self._speed(job, "all_reduce_pair", a, b)
            yield self._speed(job, "all_reduce_pair", b, a)

    def burn_in(self):
        """The report, once the rounds have settled all that they can."""
        self.readings, tried, rounds = [], [], 0
        for turn in map(str, range(ROUNDS)):
            found = find(self.subject, self.readings)
            jobs = next_round(self.subject, found, [(name,) for name in self.names], tried)
            taken = [name for job in jobs for name in job]
            assert len(taken) == len(set(taken))
            rounds += bool(jobs)
            tried += jobs
            for job in jobs:
                self.readings += [one for name in job for one in self.alone(turn, name)]
                self.readings += self.pair(turn, *job) if job[1:] else []
        return self.judged(self.readings).model_copy(update={"rounds": rounds})

    def judged(self, readings):
        entrants = [Entrant(name, name, name) for name in self.names]
        return report(self.subject, find(self.subject, readings), entrants, "fleet.yaml")


def verdicts(made):
    return {one.id: one.verdict for one in made.nodes}
