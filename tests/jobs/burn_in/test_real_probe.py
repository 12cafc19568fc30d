"""The probe itself, as CPU processes that have only a printed job's command and environment."""

import json
import os
import signal
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import yaml

from accelfleet.config.file.loader import parse_fleet
from accelfleet.jobs.burn_in.logs import readings
from accelfleet.jobs.burn_in.probe import SETTINGS
from accelfleet.jobs.burn_in.subject import Subject
from accelfleet.jobs.burn_in.verdicts import judge_logs
from accelfleet.jobs.manifest import as_yaml, manifests
from accelfleet.jobs.sbatch import sbatch_script
from support.burning import subject_of, verdicts
from support.kube import free_port
from support.pods import Pods
from support.printed import started
from support.slurm import slurm_cluster
from support.tools import SLOW, judge


def printed(subject, folder):
    return Pods(next(yaml.safe_load_all(as_yaml(manifests(subject.printed()[0])))), folder)


def image():
    path = f"{Path(judge('python', 'training')).parent}:{os.defpath}"
    return {"PATH": path, "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}


@contextmanager
def throttled(pod):
    """Its tests' processes run for a few milliseconds at a time, once they have begun."""
    done = threading.Event()

    def send(workers, number):
        for one in workers:
            with suppress(psutil.Error):
                one.send_signal(number)

    def throttle():
        while not done.wait(0.004):
            with suppress(KeyError, psutil.Error):
                workers = psutil.Process(pod.processes["main"].pid).children()
                send(workers, signal.SIGSTOP)
                time.sleep(0.15 if workers else 0.02)
                send(workers, signal.SIGCONT)

    thread = threading.Thread(target=throttle)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def test_the_slowed_one_of_three_ranks_is_named(tmp_path, judges):
    subject = subject_of("m5.xlarge", 3)
    variables = image() | {"MASTER_PORT": str(free_port())}
    with printed(subject, tmp_path) as pods:
        every = [pods.start(index, **variables) for index in range(3)]
        with throttled(every[1]):
            assert [set(pod.statuses(400).values()) for pod in every] == [{0}] * 3
    made = judge_logs(subject, [pod.folder / "main" for pod in every])
    assert verdicts(made) == {"node-0-0": "pass", "node-0-1": "fail", "node-0-2": "pass"}, made
    assert "matrix product" in made.nodes[1].why


def test_a_gpu_node_with_no_gpu_fails_and_an_image_with_no_pytorch_is_untested(tmp_path, judges):
    subject = subject_of("g6.xlarge", 1)
    with printed(subject, tmp_path) as pods:
        bare, whole = pods.start(0), pods.start(0, **image())
        assert (bare.statuses(200), whole.statuses(200)) == ({"main": 1}, {"main": 0})
    (node,) = judge_logs(subject, [whole.folder / "main"]).nodes
    assert (node.verdict, node.why) == ("fail", "It has 0 of its 1 devices.")
    (node,) = judge_logs(subject, [bare.folder / "main"]).nodes
    assert node.verdict == "untested"
    assert "No module named 'torch'" in node.why


def test_jax_measures_all_that_a_tpu_is_judged_by(tmp_path, judges):
    clusters = {"c": {"kind": "gke", "pools": {"p": {"tpu": "v6e-4"}}}}
    place = {"project": "acme-ml", "zone": "us-central1-b"}
    subject = Subject.of(parse_fleet({"name": "a", "gcp": place, "clusters": clusters}), "c/p")
    two = {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": "--xla_force_host_platform_device_count=2"}
    with printed(subject, tmp_path) as pods:
        asked = json.loads(started(pods.manifest)[1][SETTINGS]) | {"all_reduce_node": 1 << 20}
        pod = pods.start(0, **image(), **two, **{SETTINGS: json.dumps(asked)})
        assert pod.statuses(400) == {"main": 0}
    assert {one.test for one in readings(pod.log())[0] if one.value} == set(subject.speeds)
    assert judge_logs(subject, [pod.folder / "main"]).nodes[0].why == "It has 0 of its 4 devices."


def on_slurm(folder, **variables):
    """The state of the printed script's job on two of three nodes, and the verdicts."""
    subject = subject_of("ml.c5.2xlarge", 2, "hyperpod-slurm")
    (job,) = subject.printed(["p-0", "p-2"], env=[f"{k}={v}" for k, v in variables.items()])
    machine = subject.fleet.clusters["c"].pools["p"].hardware
    with slurm_cluster(folder, {"p": (machine, 3, False)}) as slurm:
        state, _ = slurm.finish(sbatch_script(job))
    return state, judge_logs(subject, folder.glob("slurm-*.out")).nodes


def test_slurm_starts_the_probe_on_the_named_nodes(tmp_path, judges):
    state, nodes = on_slurm(tmp_path, PATH=Path(sys.executable).parent)
    assert state == "FAILED"
    assert {one.id for one in nodes} <= {"p-0", "p-2", None}
    assert "No module named 'torch'" in nodes[0].why


@SLOW
def test_slurm_runs_the_probe_through_to_the_verdict(tmp_path, judges):
    state, nodes = on_slurm(tmp_path, **image(), MASTER_ADDR="127.0.0.1", MASTER_PORT=free_port())
    assert (state, len(nodes)) == ("COMPLETED", 2)
    assert all("cannot tell which" in one.why and len(one.figures) == 5 for one in nodes)
