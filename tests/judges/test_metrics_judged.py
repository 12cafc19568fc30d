"""promtool checks what `metrics` prints and the alerts in the docs. Kueue serves its own gauges."""

import subprocess
from contextlib import suppress

import pytest
import requests
import yaml
from prometheus_client.parser import text_string_to_metric_families

from accelfleet.config.file.loader import parse_fleet
from accelfleet.plan.metrics import GAUGES, PREFIX, Metrics, MetricSample
from support import pages
from support.kube import control_plane, eventually, free_port
from support.kueue import start_managers
from support.queueing import Queue
from support.sharing import releases
from support.tools import ROOT, built

pytestmark = pytest.mark.usefixtures("judges")


def promtool(what, text):
    """What it finds wrong."""
    done = subprocess.run(
        [built("promtool"), "check", what], input=text, capture_output=True, text=True
    )
    return done.stdout + done.stderr if done.returncode else ""


def series(text):
    return [one for family in text_string_to_metric_families(text) for one in family.samples]


def test_promtool_passes_a_stack_whose_cluster_cannot_be_reached(deployed, rehearsal):
    rehearsal.start_from(deployed("research"))
    rehearsal.accelfleet("sandbox", "inject", "unreachable", "jax")
    done = rehearsal.cli("metrics")
    assert promtool("metrics", done.stdout) == ""
    assert "warning: jax" in done.stderr
    printed = {(one.name, *sorted(one.labels.items())): one.value for one in series(done.stdout)}
    given = rehearsal.json("metrics")["samples"]
    assert printed.keys() == {(one["name"], *sorted(one["labels"].items())) for one in given}
    own = ("fleet", "research"), ("pool", "train/h100"), ("stack", "research")
    assert printed["accelfleet_pool_healthy_nodes", *own] == 4


def test_promtool_passes_every_gauge_and_any_label_but_can_fail():
    labels = {"name": 'a"} 1\n# \\ é'}
    every = [MetricSample(name=PREFIX + name, labels=labels, value=1) for name in GAUGES]
    text = Metrics(samples=every).text()
    assert len(series(text)) == len(GAUGES)
    assert promtool("metrics", text) == ""
    assert "base unit" in promtool("metrics", text.replace("_timestamp_seconds", "_hours"))
    assert "parsing error" in promtool("metrics", text.replace('\\"', '"'))


def test_promtool_passes_the_manuals_alerts_but_can_fail():
    (rules,) = (text for kind, text in pages.blocks(ROOT / "docs/metrics.md") if kind == "yaml")
    assert promtool("rules", rules) == ""
    assert "could not parse" in promtool("rules", rules.replace("time()", "time("))


@pytest.mark.filterwarnings("ignore:Unverified HTTPS request")
def test_the_kueue_that_we_install_reports_quota_and_use(tmp_path, monkeypatch):
    """This has a control plane of its own, since the shared Kueue serves no metrics."""
    pools = {"h100": {"machine": "a3-highgpu-8g", "nodes": {"min": 0, "max": 2}}}
    fleet = parse_fleet(
        {
            "name": "lab",
            "gcp": {"project": "acme-ml-prod", "zone": "us-central1-a"},
            "clusters": {"c": {"kind": "gke", "pools": pools}},
            "teams": {"red": {"quota": {"c/h100": 16}}},
        }
    )
    kueue, jobset = releases(fleet, "c")
    ours = yaml.safe_load(kueue["values"]["managerConfig"]["controllerManagerConfigYaml"])
    address = f"127.0.0.1:{free_port()}"

    def serving(name, *argv, **options):
        if name == "kueue":
            file = tmp_path / name / "config.yaml"
            metrics = {"metrics": ours["metrics"] | {"bindAddress": address}}
            file.write_text(yaml.safe_dump(yaml.safe_load(file.read_text()) | metrics))
        spawn(name, *argv, **options)

    def gpus(name):
        """None until Kueue listens, which can be after it has admitted a job."""
        with suppress(requests.ConnectionError), requests.Session() as http:
            http.trust_env = False
            token = {"Authorization": f"Bearer {kube.token}"}
            # Kueue signs this endpoint's certificate itself, in memory.
            text = http.get(f"https://{address}/metrics", headers=token, verify=False).text
            wanted = {"cluster_queue": "red", "flavor": "h100", "resource": "nvidia.com/gpu"}
            named = [one for one in series(text) if one.name == name]
            return [one.value for one in named if wanted.items() <= one.labels.items()]

    with control_plane(tmp_path) as kube:
        spawn = kube.spawn
        monkeypatch.setattr(kube, "spawn", serving)
        start_managers(kube, kueue, jobset)
        queue = Queue(kube)
        queue.deploy(fleet)
        assert queue.submit("train", "red", "h100", gpus=8) == "Admitted"
        eventually(lambda: gpus("kueue_cluster_queue_resource_usage") == [8])
        assert gpus("kueue_cluster_queue_nominal_quota") == [16]
