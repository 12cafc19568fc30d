"""Two real processes find each other, given only a printed job's command and environment."""

import os
import subprocess
import time
from pathlib import Path

import pytest

from accelfleet.config.file.loader import load_fleet
from support.kube import eventually
from support.pods import Pods
from support.printed import pod_of, started
from support.sharing import job
from support.tools import SLOW, STACKS, judge

TORCH = """
import torch, torch.distributed as dist
dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1, bias=False))
model(torch.tensor([[dist.get_rank() + 1.0]])).sum().backward()
print("result", dist.get_rank(), dist.get_world_size(), model.module.weight.grad.item())
dist.destroy_process_group()
"""
JAX = """
import os, jax, numpy
from jax.experimental.multihost_utils import process_allgather
jax.config.update("jax_platforms", "cpu")
jax.distributed.initialize(
    num_processes=int(os.environ["JAX_NUM_PROCESSES"]),
    process_id=int(os.environ["JAX_PROCESS_ID"]),
    cluster_detection_method="deactivate",
)
mean = process_allgather(numpy.float32(jax.process_index() + 1)).mean()
print("result", jax.process_index(), jax.process_count(), mean)
"""


@pytest.mark.parametrize(
    ("launcher", "program"),
    [("torchrun", TORCH), ("python", TORCH), ("python", JAX)],
    ids=["torchrun", "PyTorch with no launcher", "JAX"],
)
def test_two_pods_average_their_numbers(tmp_path, judges, launcher, program):
    with training(tmp_path, launcher, program) as pods:
        for index, pod in enumerate([pods.start(index, **image()) for index in range(2)]):
            assert set(pod.statuses(300).values()) == {0}
            assert f"result {index} 2 1.5\n" in pod.log()


@SLOW
def test_jax_outlasts_a_node_that_is_slower_than_its_own_timeout(tmp_path, judges):
    program = JAX.replace("    cluster_", "    initialization_timeout=15,\n    cluster_")
    with training(tmp_path, "python", program) as pods:
        first = pods.start(0, **image())
        time.sleep(25)
        for index, pod in enumerate([first, pods.start(1, **image())]):
            assert set(pod.statuses(120).values()) == {0}
            assert f"result {index} 2 1.5\n" in pod.log()


def test_pytorch_fails_for_want_of_an_evicted_peer_and_is_excused(tmp_path, judges):
    program = TORCH.replace("dist.destroy_process_group()", "while True: dist.barrier()")
    with training(tmp_path, "python", program) as pods:
        first, second = (pods.start(index, PYTHONUNBUFFERED="1", **image()) for index in range(2))
        eventually(lambda: "result" in first.log() and "result" in second.log(), 300)
        second.evict()
        assert first.statuses() == {"peers": 75, "wait-for-peers": 0, "main": 1}


def training(folder, launcher, program):
    (folder / "train.py").write_text(program)
    options = {"team": "search", "nodes": 2, "command": [launcher, str(folder / "train.py")]}
    batch, service = job(load_fleet(STACKS / "aws.yaml"), "serve/general", **options)
    assert pod_of(batch)["spec"]["subdomain"] == service["metadata"]["name"]
    return Pods(batch, folder)


def image():
    return {"PATH": f"{Path(judge('python', 'training')).parent}:{os.defpath}"}


def test_torchrun_waits_longer_for_a_node_than_eks_does(judges):
    batch, _ = job(load_fleet(STACKS / "aws.yaml"), "serve/general", team="search", nodes=2)
    program = """
from torch.distributed import run
config = run.config_from_args(run.parse_args(["train.py"]))[0]
print(config.rdzv_backend, config.rdzv_configs["timeout"])
"""
    argv = [judge("python", "training"), "-c", program]
    ran = subprocess.run(argv, env=started(batch)[1], capture_output=True, text=True, check=True)
    assert ran.stdout == "static 7200\n"
