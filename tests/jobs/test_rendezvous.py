"""Two real processes find each other, given only a printed job's command and environment."""

import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from accelfleet.config.file.loader import load_fleet
from support.printed import pod_of, started
from support.sharing import job
from support.tools import STACKS, judge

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
    initialization_timeout=int(os.environ["JAX_INITIALIZATION_TIMEOUT"]),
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
    (tmp_path / "train.py").write_text(program)
    options = {"team": "search", "nodes": 2, "command": [launcher, "train.py"]}
    batch, service = job(load_fleet(STACKS / "aws.yaml"), "serve/general", **options)
    assert pod_of(batch)["spec"]["subdomain"] == service["metadata"]["name"]
    first_pod = f"{batch['metadata']['name']}-0.{service['metadata']['name']}"

    with ExitStack() as running:
        pods = []
        for index in range(2):
            command, env = started(batch, index)
            # What the cluster's DNS and the image would give.
            env = {name: value.replace(first_pod, "127.0.0.1") for name, value in env.items()}
            env["PATH"] = str(Path(judge("python", "training")).parent)
            pod = subprocess.Popen(
                command, env=env, cwd=tmp_path, stdout=subprocess.PIPE, text=True
            )
            pods.append(running.enter_context(pod))
            running.callback(pod.terminate)
        for index, pod in enumerate(pods):
            assert f"result {index} 2 1.5\n" in pod.communicate(timeout=300)[0]
            assert pod.returncode == 0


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
