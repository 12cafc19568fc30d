"""`--print` and `--read`, and the pools that burn-in refuses."""

import json

import pytest
import yaml

from accelfleet.config.file.loader import parse_fleet
from accelfleet.jobs.burn_in.subject import Subject
from accelfleet.jobs.burn_in.verdicts import judge_logs
from accelfleet.jobs.job import plan
from accelfleet.jobs.manifest import as_yaml, manifests
from accelfleet.jobs.options import JobError, Wish
from support.burning import MARKED, UNMARKED, Hardware, fleet_data, log_of, subject_of, verdicts
from support.printed import pod_of, started
from support.tools import ROOT

ONE_SLOW = {"n0": "pass", "n1": "pass", "n2": "fail", "n3": "pass"}
GOOGLE = parse_fleet(
    yaml.safe_load("""
name: lab
gcp: {project: acme-ml, zone: us-central1-b}
tpu_requests: {sweep: {tpu: v5p-32, zone: us-east5-a}}
teams: {red: {}}
clusters:
  c:
    kind: gke
    pools:
      mig: {gpu: h100, gpus_per_node: 8, mig: 1g.10gb, nodes: 2}
      one-mig: {gpu: h100, gpus_per_node: 8, mig: 7g.80gb, nodes: 2}
      shared: {gpu: l4, time_sharing: 2, nodes: 2}
      queued: {gpu: l4, capacity: queued, nodes: {min: 0, max: 2}}
      rdma: {machine: a3-ultragpu-8g, nodes: 2, capacity: spot, nccl_installer: true}
      host: {tpu: v6e-4, slices: 2}
      slices: {tpu: v6e-16, slices: 2}
""")
)


def slow_log(subject):
    made = Hardware(subject, 4, {"n2": ("matmul", 0.3)})
    made.burn_in()
    return log_of(made.readings)


def test_the_probe_runs_in_the_pod_that_job_prints():
    subject = subject_of(MARKED)
    ours, service = yaml.safe_load_all(as_yaml(manifests(*subject.printed())))
    theirs = pod_of(manifests(plan(subject.fleet, Wish("c/p", nodes=4)))[0])["spec"]
    pod = pod_of(ours)["spec"]
    assert all(pod[key] == theirs[key] for key in ("nodeSelector", "tolerations", "volumes"))
    assert pod["containers"][0]["resources"] == theirs["containers"][0]["resources"]
    assert started(ours)[0] == ["python3", "-c", (ROOT / "jobs/burn_in/probe.py").read_text()]
    assert ours["spec"]["activeDeadlineSeconds"]
    assert ours["spec"]["ttlSecondsAfterFinished"]
    assert service["kind"] == "Service"


def test_rdma_is_set_up_and_each_slice_has_a_job():
    (job,) = Subject.of(GOOGLE, "c/rdma").printed()
    assert job.nics
    assert "set_nccl_env.sh" in job.command[2]
    assert [job.pods for job in Subject.of(GOOGLE, "c/host").printed()] == [1, 1]
    jobs = Subject.of(GOOGLE, "c/slices").printed()
    assert [(job.pods, job.jobset, job.labels) for job in jobs] == [(4, True, {})] * 2
    with pytest.raises(JobError, match="tested whole"):
        Subject.of(GOOGLE, "c/slices").printed(["a"])


@pytest.mark.parametrize(
    ("pool", "cause"),
    [
        ("c/mig", "split or shared"),
        ("c/one-mig", "split or shared"),
        ("c/shared", "split or shared"),
        ("c/queued", "ever idle"),
        ("c/system", "controllers"),
        ("sweep", "TPU request"),
        ("tpu_requests/sweep", "TPU request"),
        ("c/rdm", "Did you mean"),
    ],
)
def test_a_pool_that_cannot_be_tested_is_refused(pool, cause):
    with pytest.raises(JobError, match=cause):
        Subject.of(GOOGLE, pool)


def test_trainium_is_refused():
    with pytest.raises(JobError, match="does not run on Trainium"):
        subject_of("trn1.32xlarge")


def test_a_node_is_pinned_by_its_name():
    id_ = "i-0123456789abcdef0"
    (job,) = subject_of("ml.p5.48xlarge", kind="hyperpod").printed([id_, "other", id_])
    assert (job.on_nodes, job.pods) == ([f"hyperpod-{id_}", "other"], 2)
    for name in (id_, "a\n#SBATCH -N9"):
        with pytest.raises(JobError, match="--node"):
            subject_of("ml.p5.48xlarge", kind="hyperpod-slurm").printed([name])


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.replace("accelfleet-b", "[pod/a-0/main] 2027-01-02T00Z 3: accelfleet-b"),
        lambda text: text.replace("\n", "NCCL INFO \x1b[31m{ "),
        lambda text: b"\xff\x00 rubbish\n" + (text + text[:-40]).encode(),
        lambda text: "\n".join(reversed(text.splitlines() * 2)),
    ],
    ids=["Windows", "PowerShell", "prefixes", "run together", "cut", "twice and out of order"],
)
def test_a_log_is_read_as_it_was_saved(tmp_path, saved):
    data = saved(slow_log(subject_of(UNMARKED)))
    (log := tmp_path / "log").write_bytes(data if isinstance(data, bytes) else data.encode())
    assert verdicts(judge_logs(subject_of(UNMARKED), [log])) == ONE_SLOW


def test_what_a_log_lacks_is_never_a_pass(tmp_path):
    subject, log = subject_of(UNMARKED), tmp_path / "log"
    text = slow_log(subject)
    for end in range(300, text.index('"node": "n3"'), 97):
        log.write_text(text[:end])
        made = judge_logs(subject, [log])
        assert made.nodes[-1].id is None
        assert not made.passed
    for value in ("NaN", "Infinity", "-1", '"400"', "true", "null"):
        log.write_text(text.replace('"matmul", "value": ', f'"matmul", "value": {value}, "x": '))
        made = judge_logs(subject, [log])
        assert set(verdicts(made).values()) == {"untested"}
        assert f"{log}:3: a cut or garbled" in made.notes[-1]
    log.write_text(text)
    assert verdicts(judge_logs(subject, [log], ["n0", "n9"])) == {"n0": "pass", "n9": "untested"}


def test_an_old_pass_does_not_hide_a_new_failure(tmp_path):
    subject, well = subject_of(UNMARKED), Hardware(subject_of(UNMARKED), 4)
    well.burn_in()
    new = slow_log(subject).replace('"at": 0', '"at": 86400')
    (log := tmp_path / "log").write_text(log_of(well.readings) + new)
    assert verdicts(judge_logs(subject, [log])) == ONE_SLOW


def test_a_log_outlasts_a_rename_and_is_no_other_pools(tmp_path):
    (log := tmp_path / "log").write_text(slow_log(subject_of(UNMARKED)))
    data = fleet_data(UNMARKED, 4)
    pools = data["clusters"]["c"]["pools"]
    pools |= {"other": dict(pools["p"]), "new": pools.pop("p") | {"renamed_from": "p"}}
    assert verdicts(judge_logs(Subject.of(parse_fleet(data), "c/new"), [log])) == ONE_SLOW
    with pytest.raises(JobError, match="Name the pool that was tested"):
        judge_logs(Subject.of(parse_fleet(data), "c/other"), [log])


def test_the_command_prints_and_reads_on_slurm(offline):
    subject = subject_of("ml.g5.12xlarge", kind="hyperpod-slurm")
    offline.write(fleet_data("ml.g5.12xlarge", 4, "hyperpod-slurm"))

    def run(*flags, status=0):
        return offline.accelfleet("burn-in", "fleet.yaml", "c/p", *flags, status=status)

    assert "#SBATCH --nodelist=a,b\n" in run("--print", "--node", "a", "--node", "b").stdout
    assert "--print" in run(status=2).stderr
    assert "No such file" in run("--read", "gone", status=2).stderr
    text = slow_log(subject).replace('"using": ""', r'"using": "\u001b]0;x\u0007[red]"')
    text = text.replace(
        '"n2", "test": "devices"', '"n2", "test": "devices", "instance": "i-0123abcd"'
    ).replace(', "instance": ""', "")
    half = text.index("\n", len(text) // 2)
    (offline.folder / "a").write_text(text[:half])
    (offline.folder / "b").write_text(text[half:])
    shown = run("--read", "a", "b", status=5).stdout
    assert "accelfleet node replace fleet.yaml i-0123abcd" in shown
    assert "\x1b" not in shown
    assert "pool's median" in shown
    (node,) = json.loads(run("--read", "a", "b", "--node", "n0", "--json").stdout)["nodes"]
    assert set(node) == {"id", "verdict", "why", "fix", "figures"}
