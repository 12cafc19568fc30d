"""What a printed job gives its processes. test_admission.py has Kueue's verdict on it."""

import json
import os
import re
import subprocess

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from accelfleet.cli.console import Failure
from accelfleet.cli.main import app
from accelfleet.config.file.loader import load_fleet, parse_fleet
from accelfleet.jobs.job import plan
from accelfleet.jobs.notes import notes
from accelfleet.jobs.options import Wish
from support.printed import pod_of, started
from support.sharing import job, objects_of, team_queues
from support.tools import STACKS

RESEARCH = load_fleet(STACKS / "research.yaml")
H100 = "research train/h100 --team language"
V5P = "gcp main/v5p --team pretraining"


def run(line, *more):
    example, *arguments = line.split()
    arguments = ["job", str(STACKS / f"{example}.yaml"), *arguments, *more]
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def printed(line, *more):
    return list(yaml.safe_load_all(run(line, *more).stdout))


def container(line, *more):
    return pod_of(printed(line, *more)[0])["spec"]["containers"][0]


@pytest.mark.parametrize(
    ("line", "processes"),
    [
        (H100, "8"),
        (f"{H100} --gpus 2", "2"),
        ("aws serve/trainium --team speech", "32"),
        ("aws serve/general --team search", "1"),
        ("gcp main/b200 --team product", "8"),
    ],
)
def test_each_pod_knows_its_rank_and_the_first_pod(line, processes):
    batch, service, *_ = printed(f"{line} --nodes 2 --name run")
    _, env = started(batch, 1)
    assert (service["metadata"]["name"], service["spec"]["clusterIP"]) == ("run", "None")
    assert (env["PET_NNODES"], env["PET_NPROC_PER_NODE"]) == ("2", processes)
    assert env["PET_MASTER_ADDR"] == env["JAX_COORDINATOR_ADDRESS"].split(":")[0] == "run-0.run"
    assert env["PET_NODE_RANK"] == env["JAX_PROCESS_ID"] == "1"


def test_one_pod_runs_a_process_for_each_of_its_gpus():
    assert started(printed(f"{H100} --gpus 4")[0])[1] == {
        "PET_NNODES": "1",
        "PET_NPROC_PER_NODE": "4",
    }


@pytest.mark.parametrize("size", ["--gpus 8", "--class 8", "--class medium", "--nodes 1"])
def test_a_whole_node_can_be_asked_for_by_count(size):
    assert container(f"{H100} {size}")["resources"]["limits"]["nvidia.com/gpu"] == "8"


def test_an_image_alone_keeps_its_entry_point():
    assert "command" not in container(f"{H100} --image my/trainer")
    assert container(H100)["command"] == ["echo", "It runs."]


def test_each_run_has_a_new_name():
    names = {printed(H100)[0]["metadata"]["name"] for _ in range(3)}
    assert len(names) == 3
    assert all(name.startswith("h100-") for name in names)


def test_a_users_variables_outrank_ours_and_can_come_from_a_secret():
    flags = "--env PET_NPROC_PER_NODE=1 --env A=b=c --env-secret TOKEN=hub.v1/key.txt"
    pod = pod_of(printed(f"{H100} --nodes 2 {flags} --service-account trainer")[0])["spec"]
    env = pod["containers"][0]["env"]
    assert [each for each in env if each["name"] in ("PET_NPROC_PER_NODE", "A", "TOKEN")] == [
        {"name": "PET_NPROC_PER_NODE", "value": "1"},
        {"name": "A", "value": "b=c"},
        {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "hub.v1", "key": "key.txt"}}},
    ]
    assert pod["serviceAccountName"] == "trainer"


TEXT = st.lists(st.sampled_from(["$", "(", ")", "$(RANK)", "$(A)", "$(date)", " ", "x"])).map(
    "".join
)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(TEXT, TEXT)
def test_kubernetes_expands_nothing_in_a_users_text(word, value):
    options = {"team": "language", "nodes": 2, "command": [word], "env": ["A=1", f"B={value}"]}
    command, env = started(job(RESEARCH, "train/h100", **options)[0])
    assert (command, env["B"]) == ([word], value)


def test_a_command_can_still_name_its_pods_index():
    batch, _ = printed(f"{H100} --nodes 2 -- --rank=$(JOB_COMPLETION_INDEX)$$")
    assert started(batch, 1)[0] == ["--rank=1$$"]


def test_kubernetes_reads_printed_text_as_text(kube):
    words = ["n", "Y", "on", "1e-4", "0o17", "089", "1_0", "~", ".5", "0x_f", "-0b1", "1:30", "é"]
    manifest = run(f"{H100} --name text", "--", *words).stdout
    manifest = manifest.replace("  namespace: hyperpod-ns-language\n", "")
    reply = kube.request(
        "POST",
        kube.path("batch/v1", "Job"),
        data=manifest.encode(),
        headers={"Content-Type": "application/yaml"},
        params={"dryRun": "All", "fieldValidation": "Strict"},
    )
    assert reply.ok, reply.text
    assert pod_of(reply.json())["spec"]["containers"][0]["command"] == words


@pytest.mark.parametrize(
    ("line", "source"),
    [
        ("aws-full train/h200 --team language --mount fsx", {"claimName": "fsx"}),
        ("aws-full prod/l4 --team language --mount fsx", {"claimName": "fsx"}),
        ("gcp-full lab/h200 --team research --mount jobs", {"claimName": "jobs"}),
        ("gcp-full pods/v4 --team research --mount jobs", {"bucketName": "acme-training-data"}),
        ("research jax/l4 --team vision --mount gs://my.data", {"bucketName": "my.data"}),
    ],
)
def test_a_job_mounts_the_fleets_storage(line, source):
    pod = pod_of(printed(f"{line}:/data/")[0])
    mount, volume = pod["spec"]["containers"][0]["volumeMounts"][-1], pod["spec"]["volumes"][-1]
    assert mount == {"name": volume["name"], "mountPath": "/data"}
    stated = volume.get("persistentVolumeClaim") or volume["csi"]["volumeAttributes"]
    assert source.items() <= stated.items()
    assert ("gke-gcsfuse/volumes" in pod["metadata"]["annotations"]) == ("fsx" not in line)


def test_each_team_has_a_claim_on_the_bucket_that_goes_with_its_namespace():
    made = team_queues(RESEARCH, "jax", bucket="made-up")
    objects = {(each["kind"], each["metadata"]["name"]): each for each in objects_of(made)}
    claim = objects["PersistentVolumeClaim", "jobs"]
    volume = objects["PersistentVolume", claim["spec"]["volumeName"]]["spec"]
    assert (volume["claimRef"], volume["csi"]["volumeHandle"]) == (claim["metadata"], "made-up")
    assert volume["persistentVolumeReclaimPolicy"] == "Retain"
    requests = {(each.type.rpartition(":")[2], each.name): each.request for each in made}
    assert requests["PersistentVolumeClaim", "test-bucket-vision"].deletedWith.endswith("-vision")
    before = requests["Namespace", "test-namespace-vision"].dependencies
    assert any(urn.endswith("PersistentVolume::test-bucket-vision") for urn in before)


@pytest.mark.parametrize(
    ("line", "count"),
    [
        ("gcp main/b200 --team product --nodes 2", 8),
        ("gcp-full lab/gb200 --team research --nodes 2", 4),
        ("gcp main/b200 --team product --gpus 4", None),
        ("gcp main/h100 --team product --nodes 2", None),
    ],
)
def test_a_whole_node_with_rdma_claims_its_interfaces(line, count):
    batch, *others = printed(line)
    pod = pod_of(batch)["spec"]
    if count is None:
        assert "resourceClaims" not in pod
        return
    (claim,), (request,) = pod["resourceClaims"], others[-1]["spec"]["spec"]["devices"]["requests"]
    assert claim["resourceClaimTemplateName"] == others[-1]["metadata"]["name"]
    assert pod["containers"][0]["resources"]["claims"] == [{"name": claim["name"]}]
    assert request["exactly"]["count"] == count


def test_multislice_has_a_coordinator_and_restarts_and_says_what_the_pods_network_costs():
    result = run(f"{V5P} --slices 2 --name run")
    jobset = yaml.safe_load(result.stdout)
    pod = pod_of(jobset)["spec"]
    assert "hostNetwork" not in pod
    assert jobset["spec"]["failurePolicy"]["maxRestarts"] == 4
    assert started(jobset, 5, part=1)[1] == {
        "MEGASCALE_NUM_SLICES": "2",
        "MEGASCALE_COORDINATOR_ADDRESS": "run-slice-0-0.run",
        "JAX_INITIALIZATION_TIMEOUT": "7200",
        "MEGASCALE_SLICE_ID": "1",
    }
    assert "slower between slices" in " ".join(result.stderr.split())
    assert not printed(f"{V5P} --slices 2 --restarts 0")[0]["spec"]["failurePolicy"]["maxRestarts"]


@pytest.mark.parametrize(
    ("trusted", "options", "network"),
    [
        (True, {}, "host"),
        (True, {"host_network": False}, "claimed"),
        (True, {"mounts": ["gs://data:/data"]}, "claimed"),
        (True, {"service_account": "a"}, "claimed"),
        (True, {"slices": 1}, "pod"),
        (False, {}, "claimed"),
    ],
)
def test_only_a_trusted_multislice_job_with_no_identity_is_on_the_hosts_network(
    trusted, options, network
):
    pools = {"v6e": {"tpu": "v6e-16", "slices": 2, "extra_networks": True}}
    fleet = parse_fleet(
        {
            "name": "lab",
            "gcp": {"project": "acme-ml-prod", "zone": "us-central1-b"},
            "clusters": {"c": {"kind": "gke", "pools": pools}},
            "teams": {"red": {"trusted": trusted}},
        }
    )
    jobset, *claims = job(fleet, "c/v6e", team="red", **{"slices": 2} | options)
    pod = pod_of(jobset)["spec"]
    assert pod.get("hostNetwork", False) == (network == "host")
    assert ("resourceClaims" in pod) == bool(claims) == (network == "claimed")
    for claim in claims:
        (request,) = claim["spec"]["spec"]["devices"]["requests"]
        exactly = request["exactly"]
        assert (exactly["deviceClassName"], exactly["count"]) == ("netdev.google.com", 2)


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("gcp main/h100 --team product --nodes 2", True),
        ("gcp main/h100 --team product --nodes 1", False),
        ("gcp main/b200 --team product --nodes 2", False),
        (f"{H100} --nodes 2", False),
    ],
)
def test_a_note_says_where_h100s_use_the_ordinary_network(line, said):
    assert ("ordinary network" in " ".join(run(line).stderr.split())) == said


def test_restarts_use_jobset_where_the_cluster_has_it():
    (jobset,) = printed("research jax/l4 --team vision --nodes 2 --restarts 3")
    assert (jobset["kind"], jobset["spec"]["failurePolicy"]["maxRestarts"]) == ("JobSet", 3)
    assert "annotations" not in jobset["metadata"]
    assert printed(f"{H100} --restarts 3")[0]["spec"]["backoffLimit"] == 3

    result = run(f"{H100} --nodes 2 --restarts 3 --json")
    spec = json.loads(result.stdout)["items"][0]["spec"]
    assert (spec["backoffLimitPerIndex"], spec["maxFailedIndexes"]) == (3, 0)
    assert "has no JobSet" in result.stderr


@pytest.mark.parametrize(
    ("line", "path"),
    [
        ("research jax/l4 --team vision", "/usr/local/nvidia/lib64"),
        ("research jax/l4 --team vision --env LD_LIBRARY_PATH=/mine", "/mine"),
        (V5P, None),
        (H100, None),
    ],
)
def test_a_gpu_job_on_gke_is_told_where_the_driver_is(line, path):
    assert started(printed(line)[0])[1].get("LD_LIBRARY_PATH") == path
    assert ("no GPU driver" in " ".join(run(line).stderr.split())) == (path == "/mine")


@pytest.mark.parametrize(("jobset", "kind"), [(True, "JobSet"), (False, "Job")])
def test_a_spot_job_of_several_pods_restarts_them_together_or_says_why_not(jobset, kind):
    pools = {"l4": {"gpu": "l4", "nodes": {"min": 0, "max": 2}, "capacity": "spot"}}
    cluster = {"kind": "gke", "jobset": jobset, "pools": pools}
    gcp = {"project": "acme-ml-prod", "zone": "us-central1-b"}
    fleet = parse_fleet({"name": "lab", "gcp": gcp, "clusters": {"c": cluster}})
    assert job(fleet, "c/l4", nodes=2)[0]["kind"] == kind
    said = " ".join(notes(plan(fleet, Wish("c/l4", nodes=2))))
    assert ("restarted alone" in said) == (not jobset)


def test_any_user_can_write_to_a_bucket():
    pod = pod_of(printed("research jax/l4 --team vision --mount gs://data:/data")[0])["spec"]
    inline = pod["volumes"][-1]["csi"]["volumeAttributes"]["mountOptions"].split(",")
    made = objects_of(team_queues(RESEARCH, "jax", bucket="made-up"))
    claimed = next(each for each in made if each["kind"] == "PersistentVolume")
    assert {"file-mode=666", "dir-mode=777"} <= set(inline)
    assert claimed["spec"]["mountOptions"] == inline


@pytest.mark.parametrize(("before", "after"), [(0o755, 0o1777), (0o750, 0o750)])
def test_any_user_can_write_to_a_file_system_that_nobody_has_closed(tmp_path, before, after):
    pod = pod_of(printed("aws-full prod/l4 --team language --mount fsx:/data")[0])["spec"]
    (step,) = pod["initContainers"]
    assert step["volumeMounts"] == [{"name": pod["volumes"][-1]["name"], "mountPath": "/top"}]
    tmp_path.chmod(before)
    # The tests' user stands for root.
    script = step["command"][-1].replace("/top", ".").replace("0:755", f"{os.getuid()}:755")
    subprocess.run(["sh", "-c", script], cwd=tmp_path, check=True)
    assert tmp_path.stat().st_mode & 0o7777 == after


def test_the_api_server_accepts_every_option(kube):
    flags = "--nodes 2 --restarts 1 --env A= --env-secret B=c/d --service-account e --name options"
    for line in [
        "aws-full train/h200 --team language --mount fsx:/a --mount fsx:/b",
        "gcp-full lab/h200 --team research --mount jobs:/a --mount gs://other:/b",
    ]:
        for item in printed(f"{line} {flags}"):
            del item["metadata"]["namespace"]
            if item["kind"] == "JobSet":
                inner = item["spec"]["replicatedJobs"][0]["template"]
                item |= inner | {"apiVersion": "batch/v1", "kind": "Job"}
            assert kube.create(item, dry_run=True)["kind"] == item["kind"]


SLURM = """
scontrol() { printf 'first\\nsecond\\n'; }
srun() { shift; for id in 0 1; do SLURM_NODEID=$id "$@" || return; done; }
"""


def test_each_slurm_task_gets_the_variables_that_a_pod_would():
    value = "a b'\"$(exit 1)\n#SBATCH --nodes=9"
    script = run("aws hpc/h100 --nodes 2", "--env", f"A={value}", "--", "env", "-0").stdout
    ran = subprocess.run(["bash", "-c", SLURM + script], capture_output=True, text=True, check=True)
    second = dict(each.split("=", 1) for each in ran.stdout.split("\0") if each)
    _, pod = started(printed(f"{H100} --nodes 2 --name run")[0], 1)
    del pod["JOB_COMPLETION_INDEX"]
    assert {name: second[name] for name in pod} == {
        name: text.replace("run-0.run", "first") for name, text in pod.items()
    }
    assert (second["A"], second["JAX_LOCAL_DEVICE_IDS"]) == (value, "0,1,2,3,4,5,6,7")


@pytest.mark.parametrize(("status", "lines"), [(7, 3), (0, 2)])
def test_on_slurm_a_failed_step_starts_again_and_the_last_status_is_the_jobs(status, lines):
    command = ["sh", "-c", f"echo; exit {status}"]
    script = run("aws hpc/h100 --nodes 2 --restarts 2 --mount fsx:/fsx --", *command).stdout
    ran = subprocess.run(["bash", "-c", SLURM + script], capture_output=True, text=True)
    assert (ran.returncode, ran.stdout) == (status, "\n" * lines)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"{H100} --gpus 3", "no class of 3 accelerators.* 1, 2, 4, 8"),
        (f"{H100} --gpus 16", "add --nodes"),
        (f"{H100} --gpus 1 --class small", "Leave one out"),
        ("research train/prep --team vision --gpus 1", "has no accelerators"),
        ("research train/system --team language", "kept for controllers.* train/h100"),
        (f"{H100} --env hunter2", "--env number 1 is not NAME=VALUE"),
        (f"{H100} --env A=1 --env 1A=hunter2", "--env number 2"),
        (f"{H100} --env-secret A=hunter2", "and not the value"),
        (f"{H100} --env-secret A=b/..", "one of its keys"),
        (f"{H100} --env A=hunter2 --env-secret A=b/c", "Both --env and --env-secret set A"),
        (f"{H100} --env A=\udcff", "UTF-8"),
        (f"{H100} --service-account Me", "not the name of a Kubernetes service account"),
        (f"{H100} --image=", "not an image"),
        (f"{H100} --mount fsx:/data", "Add `filesystem"),
        (f"{H100} --mount fsx:data", "absolute path"),
        (f"{H100} --mount fsx:/a/..", "absolute path"),
        (f"{H100} --mount fsx:/a --mount fsx:/a/", "twice"),
        (f"{V5P} --mount jobs:/dev/shm", "already has a volume"),
        (f"{V5P} --mount jobs:/data", "Add `buckets: {mount: true}`"),
        (f"{V5P} --mount fsx:/data", "Use jobs, or gs://BUCKET"),
        (f"{V5P} --mount gs://a,b:/data", "Use jobs, or gs://BUCKET"),
        ("gcp-full legacy/v5e --team research --mount jobs:/data", "accelfleet outputs"),
        ("aws-full prod/l4 --team language --mount jobs:/data", "Its file system is fsx"),
        ("aws hpc/h100 --image my/trainer", "Leave out --image"),
        ("aws hpc/h100 --env-secret A=b/c", "Slurm has no Secrets"),
        ("aws hpc/h100 --mount fsx:/data", "is at /fsx"),
    ],
)
def test_an_option_that_cannot_work_is_refused_and_no_value_is_shown(line, cause):
    with pytest.raises(Failure) as raised:
        run(line)
    assert raised.value.status == 2
    assert re.search(cause, str(raised.value))
    assert "hunter2" not in str(raised.value)
