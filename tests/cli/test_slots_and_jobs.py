"""`accelfleet slots`, `job` and `catalog`."""

import json
import re
import subprocess

import pytest
import yaml
from typer.testing import CliRunner

from accelfleet.cli.console import Failure
from accelfleet.cli.main import app
from support.tools import STACKS


def run(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def job(line):
    example, *arguments = line.split()
    return run("job", STACKS / f"{example}.yaml", *arguments)


@pytest.mark.parametrize(
    ("arguments", "platform", "memory_mib"),
    [
        (["p5.48xlarge"], "EKS", 2097152),
        (["ML.P5.48XLARGE"], "HyperPod", 2097152),
        (["ml.p5.48xlarge", "--slurm"], "HyperPod Slurm", 2097152),
        (["a3-highgpu-8g"], "GKE", 1916928),
    ],
)
def test_slots_shows_the_classes_and_accounts_for_all_of_the_node(arguments, platform, memory_mib):
    text = run("slots", *arguments)
    assert f"on {platform}: 8 slots to a node" in text
    assert re.search(r"(?i)medium +8 +8 x H100 GPU", text)
    rows = text.partition("Where the node goes")[2].splitlines()
    end = rows[0].index("MiB") + len("Where the node goes") + 3
    *parts, total = (int(row[end - 9 : end].replace(",", "").strip() or 0) for row in rows[1:])
    assert sum(parts) == total == memory_mib


def test_slots_takes_a_reserve_and_threads_per_core():
    def cpu(*flags):
        return json.loads(run("slots", "ml.g5.2xlarge", "--json", *flags))["slot"]["cpu_millis"]

    assert cpu("--reserve-cpu", "0") - cpu("--reserve-cpu", "1.5") == 1500
    assert cpu("--threads-per-core", "1") < 4000 < cpu()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["p5.48xlrage"], "Did you mean 'p5.48xlarge'"),
        (["a3-highgpu-9g"], "Did you mean 'a3-highgpu-"),
        (["t3.nano"], "too small for one slot"),
        (["ml.g6f.large"], "HyperPod does not offer"),
        (["p5.48xlarge", "--slurm"], "for HyperPod"),
        (["p5.48xlarge", "--reserve-memory", "2"], "--reserve-memory: '2' is not an amount"),
    ],
)
def test_slots_exits_2_on_bad_input(offline, arguments, cause):
    result = offline.accelfleet("slots", *arguments, status=2)
    assert cause in result.stderr
    assert "Traceback" not in result.stderr


def test_a_job_has_its_requests_placement_queue_and_priority():
    printed = yaml.safe_load(
        job("research train/h100 --team vision --class small --priority batch")
    )
    labels = {
        "kueue.x-k8s.io/queue-name": "hyperpod-ns-vision-localqueue",
        "kueue.x-k8s.io/priority-class": "batch-priority",
    }
    template = printed["spec"]["template"]
    assert printed["metadata"]["namespace"] == "hyperpod-ns-vision"
    assert printed["metadata"]["labels"] == template["metadata"]["labels"] == labels
    assert template["spec"]["nodeSelector"]["accelfleet.io/pool"] == "h100"
    small = json.loads(run("slots", "ml.p5.48xlarge", "--json"))["classes"][1]
    assert template["spec"]["containers"][0]["resources"] == small["resources"]


def test_a_job_on_several_nodes_takes_them_whole_with_efa_and_gets_a_service():
    batch, service = json.loads(job("aws serve/h200 --team search --nodes 2 --json"))["items"]
    pod = batch["spec"]["template"]["spec"]
    assert (batch["spec"]["parallelism"], pod["subdomain"]) == (2, service["metadata"]["name"])
    assert pod["containers"][0]["resources"]["limits"]["vpc.amazonaws.com/efa"] == "16"


def test_multi_host_slices_get_a_jobset_with_one_job_to_a_slice():
    text = job("gcp main/v5p --team pretraining --slices 2")
    (slices,) = yaml.safe_load(text)["spec"]["replicatedJobs"]
    assert (slices["replicas"], slices["template"]["spec"]["parallelism"]) == (2, 16)
    assert "alpha.jobset.sigs.k8s.io/exclusive-topology: cloud.google.com/gke-nodepool" in text
    assert "&id" not in text


def test_a_users_command_stays_text_in_a_manifest_and_in_a_script(tmp_path):
    words = ["echo", "a: b\n---", "$(exit 1); 'no'", "010"]
    text = run("job", STACKS / "research.yaml", "jax/l4", "--team", "vision", "--", *words)
    assert yaml.safe_load(text)["spec"]["template"]["spec"]["containers"][0]["command"] == words

    script = run("job", STACKS / "aws.yaml", "hpc/h100", "--nodes", "4", "--", *words)
    assert "--partition=h100\n#SBATCH --nodes=4\n" in script
    assert "#SBATCH --exclusive\n" in script
    ran = subprocess.run(
        ["bash", "-c", 'srun() { "${@:2}"; }\n' + script], capture_output=True, text=True
    )
    assert ran.stdout == " ".join(words[1:]) + "\n"


def test_a_shells_process_id_survives_kubernetes_expansion():
    printed = yaml.safe_load(job("research jax/l4 --team vision -- kill $$"))
    assert printed["spec"]["template"]["spec"]["containers"][0]["command"] == ["kill", "$$$$"]


def test_a_fleet_without_teams_gets_a_job_that_waits_for_no_queue(tmp_path):
    fleet = yaml.safe_load((STACKS / "gcp.yaml").read_text())
    del fleet["teams"]
    (tmp_path / "fleet.yaml").write_text(yaml.safe_dump(fleet))
    printed = yaml.safe_load(run("job", tmp_path / "fleet.yaml", "main/t4"))
    assert (list(printed["metadata"]), printed["spec"].get("suspend")) == (["name"], None)
    with pytest.raises(Failure, match="through a team's queue"):
        run("job", tmp_path / "fleet.yaml", "main/h100")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("research train/h10 --team vision", "Did you mean 'train/h100'"),
        ("research train/h100", "--team with one of: language, vision"),
        ("research train/h100 --team visoin", "Did you mean 'vision'"),
        ("research train/prep --team language", "no quota on train/prep"),
        ("research train/h100 --team vision --class large", "xsmall, small, 2xsmall, medium"),
        ("research train/h100 --team vision --priority bacth", "Did you mean 'batch'"),
        ("research train/h100 --team vision --nodes 2", "never start: .* 8 .* may borrow 4"),
        ("research train/h100 --team language --nodes 5", "holds 32 at most"),
        ("research train/h100 --team vision --slices 1", "no TPU slices"),
        ("research train/h100 --team vision --name Mine", "not a job name"),
        ("research jax/v6e --team vision --nodes 2", "Use --slices"),
        ("aws hpc/h100 --team search", "Slurm has no team queues"),
        ("aws hpc/head", "not a pool that runs jobs"),
    ],
)
def test_a_job_that_could_never_run_is_refused(line, cause):
    with pytest.raises(Failure, match=cause) as raised:
        job(line)
    assert raised.value.status == 2
