"""A job's pods, as real processes, start together and tell a lost peer from a failed one."""

import shutil
import signal
import socket
import time

import pytest
import yaml

from accelfleet.config.file.loader import load_fleet
from accelfleet.jobs.manifest import as_yaml
from accelfleet.jobs.queues.objects import requests
from accelfleet.jobs.roll_call import PORT
from support.kube import eventually
from support.pods import Pods
from support.printed import pod_of
from support.sharing import job
from support.tools import SLOW, STACKS

pytestmark = pytest.mark.long

RESEARCH = load_fleet(STACKS / "research.yaml")
PROGRAM = "trap 'exit 9' TERM; until [ -s status ]; do sleep 0.1; done; read n <status; exit $n"


def h100(**options):
    options = {"team": "language", "nodes": 3, "gpus": 1} | options
    return job(RESEARCH, "train/h100", command=["sh", "-c", PROGRAM], **options)[0]


@pytest.fixture
def pods(tmp_path):
    with Pods(yaml.safe_load(as_yaml([h100()])), tmp_path) as made:
        yield made


def running(*pods):
    eventually(lambda: all("main" in pod.processes for pod in pods))
    return pods


def held(*pods):
    eventually(lambda: all("Waiting" in pod.log("peers") for pod in pods))
    time.sleep(2.5)
    return not any("main" in pod.processes for pod in pods)


def verdict(pod, status=None):
    """Let the program end, and say how the Job's policy takes the pod."""
    if status is not None:
        (pod.folder / "status").write_text(f"{status}\n")
    statuses = pod.statuses()
    assert status in (None, statuses["main"])
    assert "Traceback" not in pod.log("peers")
    if not statuses["main"]:
        return "succeeded"
    codes = h100()["spec"]["podFailurePolicy"]["rules"][-1]["onExitCodes"]
    return "excused" if statuses[codes["containerName"]] in codes["values"] else "counted"


def test_no_program_starts_until_every_pod_is_there_at_once(pods):
    first, second = pods.start(0), pods.start(1)
    assert held(first, second)
    with socket.create_connection((pods.ip(0), PORT)) as stranger:
        stranger.sendall(b"another-0.another 0-2\n")
        second.evict()
        assert second.statuses() == {"peers": 0, "wait-for-peers": 1}
        third = pods.start(2)
        assert held(first, third)
    first.signal(signal.SIGKILL)
    everyone = running(pods.start(0), pods.start(1), third)
    assert [verdict(pod, 0) for pod in everyone] == ["succeeded"] * 3


@pytest.mark.parametrize("lost", [0, 2])
def test_a_lost_pod_excuses_its_peers_once_and_a_failure_after_that_counts(pods, lost):
    everyone = list(running(*map(pods.start, range(3))))
    gone = everyone.pop(lost)
    gone.evict()
    assert (verdict(gone), gone.statuses()["main"]) == ("counted", 9)  # But for DisruptionTarget.
    new = pods.start(lost)
    assert held(new)
    assert [verdict(pod, 1) for pod in everyone] == ["excused"] * 2
    again = running(new, *(pods.start(index) for index in range(3) if index != lost))
    assert [verdict(pod, 75) for pod in again] == ["counted"] * 3


@pytest.mark.parametrize("lost", [pytest.param(0, marks=SLOW), 2])
def test_a_node_that_goes_silent_excuses_the_other_pods(pods, lost):
    everyone = list(running(*map(pods.start, range(3))))
    everyone.pop(lost).signal(signal.SIGSTOP)
    for pod in everyone:
        (pod.folder / "status").write_text("1\n")
    assert [verdict(pod) for pod in everyone] == ["excused"] * 2


def test_pods_that_are_stopped_after_a_failure_excuse_nobody(pods):
    """As a JobSet stops them, which would otherwise restart for ever."""
    first, second, third = running(*map(pods.start, range(3)))
    assert verdict(third, 3) == "counted"
    first.evict()
    assert (verdict(first), verdict(second, 1)) == ("counted", "counted")


@pytest.mark.parametrize("index", [0, 2])
def test_a_pod_joins_peers_that_run_on_without_it_and_is_not_excused(pods, index):
    everyone = running(*map(pods.start, range(3)))
    everyone[index].signal(signal.SIGKILL)
    (new,) = running(pods.start(index, REJOIN_SECONDS="2"))
    assert verdict(new, 1) == "counted"


def test_a_pod_whose_peers_never_come_starts_in_the_end(pods):
    (pod,) = running(pods.start(1, WAIT_SECONDS="1"))
    assert verdict(pod, 1) == "counted"


def test_an_image_with_no_python_starts_at_once(pods, tmp_path):
    for name in ("sh", "mkdir", "sleep"):
        (tmp_path / name).symlink_to(shutil.which(name))
    (pod,) = running(pods.start(1, PATH=str(tmp_path)))
    assert verdict(pod, 1) == "counted"


def test_a_sidecar_that_crashes_holds_nothing_up(pods):
    pod = pods.start(1)
    eventually(lambda: "Waiting" in pod.log("peers"))
    pod.restart_sidecar()
    running(pod)


def test_the_slices_of_a_job_wait_for_each_other(tmp_path):
    options = {"team": "pretraining", "slices": 2, "command": ["true"]}
    (jobset,) = job(load_fleet(STACKS / "gcp.yaml"), "main/v5p", **options)
    hosts = jobset["spec"]["replicatedJobs"][0]["template"]["spec"]["parallelism"]
    *places, last = [(index, part) for part in range(2) for index in range(hosts)]
    with Pods(jobset, tmp_path) as pods:
        early = [pods.start(*place) for place in places]
        assert held(*early)
        assert {verdict(pod) for pod in [*early, pods.start(*last)]} == {"succeeded"}


@pytest.mark.parametrize("gpus", [1, 8])
def test_the_program_keeps_its_class_and_the_pod_asks_for_no_more(gpus):
    pod, plain = (pod_of(h100(nodes=2, gpus=gpus, wait=wait))["spec"] for wait in (True, False))
    assert "initContainers" not in plain
    assert requests(pod) == requests(plain)
    assert pod["containers"][0]["resources"] == plain["containers"][0]["resources"]
    assert not any("securityContext" in one for one in pod["initContainers"] + pod["containers"])


def test_the_script_is_printed_as_lines_that_kubernetes_leaves_alone():
    manifest = h100()
    assert "\n          import asyncio\n" in as_yaml([manifest])
    for container in pod_of(manifest)["spec"]["initContainers"]:
        assert not any(mark in word for word in container["command"] for mark in ("$$", "$("))
