"""Slurm runs each printed script, and shellcheck reads it."""

import subprocess

import pytest

from accelfleet.config.file.loader import parse_fleet
from accelfleet.jobs.job import plan
from accelfleet.jobs.notes import notes
from accelfleet.jobs.options import JobError, Wish
from accelfleet.jobs.sbatch import sbatch_script
from support.kube import eventually
from support.slurm import slurm_cluster
from support.tools import ROOT, judge

H100 = {"machine": "ml.p5.48xlarge", "nodes": 2}
POOLS = {
    "h100": H100,
    "nogres": {"machine": "ml.g5.12xlarge", "nodes": 1},
    "cpu": {"machine": "ml.c5.2xlarge", "nodes": 1},
}


def fleet_of(pools):
    head = {"machine": "ml.m5.xlarge", "nodes": 1, "role": "controller"}
    cluster = {"kind": "hyperpod-slurm", "pools": {"head": head, **pools}}
    return parse_fleet({"name": "lab", "aws": {"region": "us-west-2"}, "clusters": {"c": cluster}})


FLEET = fleet_of(POOLS)


def script(pool, *command, **options):
    return sbatch_script(plan(FLEET, Wish(f"c/{pool}", command=command, **options)))


@pytest.fixture(scope="module")
def running(tmp_path_factory, judges):
    specs = FLEET.clusters["c"].pools
    pools = {name: (specs[name].hardware, specs[name].nodes.max, name == "h100") for name in POOLS}
    with slurm_cluster(tmp_path_factory.mktemp("slurm"), pools) as made:
        yield made


@pytest.fixture
def slurm(running):
    yield running
    running.clear()


def test_each_node_gets_its_rank_its_peer_and_all_of_its_gpus(slurm):
    said = "echo $RANK $WORLD_SIZE $MASTER_ADDR $CUDA_VISIBLE_DEVICES $NCCL_SOCKET_IFNAME"
    state, log = slurm.finish(script("h100", "sh", "-c", said, nodes=2))
    assert (state, sorted(log.splitlines())) == (
        "COMPLETED",
        [f"{rank} 2 h100-0 0,1,2,3,4,5,6,7 ^docker,lo,veth" for rank in range(2)],
    )


def test_a_whole_node_needs_no_gres_and_a_part_says_that_it_does(slurm):
    assert slurm.finish(script("nogres", nodes=1)) == ("COMPLETED", "It runs.\n")
    assert slurm.run("sbatch", input=script("nogres", gpus=1), check=False).returncode
    assert "GRES" in notes(plan(FLEET, Wish("c/nogres", gpus=1)))[0]
    assert notes(plan(FLEET, Wish("c/nogres", nodes=1))) == []


def test_the_command_and_the_variables_arrive_as_typed(slurm, tmp_path):
    words = ["a", ":", "-n", "", "*", "$HOME", "`id`", "it's", "two\r\nlines", "\n#SBATCH -N9"]
    (program := tmp_path / "-show").write_text('#!/bin/sh\nprintf "%s|" "$PATH" "$A" "$@"\n')
    program.chmod(0o755)
    env = [f"PATH={tmp_path}:$PATH", "A=$(exit 1) \"b'"]
    state, log = slurm.finish(script("cpu", "-show", *words, env=env))
    assert (state, log.split("|")) == ("COMPLETED", [env[0][5:], env[1][2:], *words, ""])


@pytest.mark.parametrize(
    ("limit", "taken"), [("1s", "1:00"), ("90m", "1:30:00"), ("1d12h", "1-12:00:00")]
)
def test_slurm_takes_the_time_limit(slurm, limit, taken):
    job = slurm.submit(script("cpu", time_limit=limit))
    assert slurm.field(job, "TimeLimit") == taken


def test_a_failed_job_is_tried_again_as_often_as_asked(slurm):
    state, log = slurm.finish(script("cpu", "sh", "-c", "echo try; exit 7", restarts=2))
    assert (state, log.count("try\n")) == ("FAILED", 3)


@pytest.mark.parametrize("pool", ["cpu", "h100"])
def test_a_pool_runs_as_many_of_its_smallest_jobs_as_it_has_slots(slurm, pool):
    described = FLEET.pools_of("c")[pool]
    slots = described.slots.per_node * described.nodes.max
    for _ in range(slots + 1):
        slurm.submit(script(pool, "sleep", "600"))
    expected = ["PENDING", *["RUNNING"] * slots]
    eventually(lambda: sorted(slurm.run("squeue", "-h", "-o", "%T").stdout.split()) == expected, 60)


def test_a_job_that_loses_its_node_starts_again_and_keeps_its_log(slurm):
    job = slurm.submit(script("h100", "sh", "-c", "echo began; sleep 600"))
    eventually(lambda: "began" in slurm.log(job), 60)
    node = f"NodeName={slurm.field(job, 'NodeList')}"
    slurm.run("scontrol", "update", node, "State=DOWN", "Reason=lost")
    eventually(lambda: slurm.field(job, "State") == "PENDING", 60)
    slurm.run("scontrol", "update", f"JobId={job}", "StartTime=now")  # Else in two minutes.
    eventually(lambda: slurm.log(job).count("began") == 2, 60)
    slurm.run("scontrol", "update", node, "State=RESUME")  # That ends the first try.


def test_a_job_cannot_land_on_another_pools_hardware():
    shared = {"partition": "gpu"}
    a100 = {"machine": "ml.p4d.24xlarge", "nodes": 1}
    with pytest.raises(JobError, match=r"could run this job on ml\.p4d\.24xlarge"):
        plan(fleet_of({"a": H100 | shared, "gpu": a100}), Wish("c/a"))
    alike = plan(fleet_of({"a": H100 | shared, "b": H100 | shared}), Wish("c/a", nodes=1))
    assert "also holds b" in notes(alike)[0]


def test_shellcheck_passes_every_script_and_fails_a_careless_one(judges):
    def passes(text):
        # SC2016 doubts a dollar in single quotes, which is how a user's text stays text.
        argv = [judge("shellcheck", "commands"), "--exclude=SC2016", "-"]
        return subprocess.run(argv, input=text, text=True).returncode == 0

    shipped = [
        path.read_text() for top in ("components", "config") for path in (ROOT / top).rglob("*.sh")
    ]
    printed = [
        script(pool, "sh", "-c", "echo $A", env=["A=b c"], **options)
        for pool, options in [("cpu", {}), ("h100", {"nodes": 2, "restarts": 1})]
    ]
    assert len(shipped) > 1
    assert all(map(passes, [*shipped, *printed]))
    assert not passes(printed[0] + "rm $A\n")
