"""Fetching the chart, from a git repository on disk, and its dependencies, from loopback."""

import hashlib
import io
import json
import subprocess
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pulumi
import pytest
import yaml

from accelfleet.components.aws.hyperpod import chart as hyperpod_chart
from accelfleet.config.hyperpod.chart import HyperPodChart

CHART = "helm_chart/HyperPodHelmChart"


@pytest.fixture
def upstream(tmp_path):
    """A repository whose pinned commit is not its newest."""
    repository = tmp_path / "upstream"
    (repository / CHART).mkdir(parents=True)

    def git(*words):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        return subprocess.check_output(["git", *identity, *words], cwd=repository, text=True)

    git("init", "-q")
    for version in ("pinned", "later"):
        (repository / CHART / "Chart.yaml").write_text(version)
        git("add", ".")
        git("commit", "-qm", version)
    return HyperPodChart(git=repository.as_uri(), commit=git("rev-parse", "HEAD~").strip())


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def move_to(name):
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)

    monkeypatch.delenv(hyperpod_chart.SKIP_DOWNLOAD, raising=False)
    move_to("first")
    return move_to


def test_two_machines_get_the_pinned_chart_at_the_same_path(upstream, machine):
    path = hyperpod_chart.locate(upstream)
    machine("second")
    assert hyperpod_chart.locate(upstream) == path
    assert not Path(path).is_absolute()
    assert Path(path, "Chart.yaml").read_text() == "pinned"


def test_a_fetched_chart_is_not_fetched_again(upstream, machine):
    path = hyperpod_chart.locate(upstream)
    assert hyperpod_chart.locate(HyperPodChart(git="file:///gone", commit=upstream.commit)) == path


def test_a_failed_fetch_says_why_and_leaves_nothing_behind(upstream, machine):
    with pytest.raises(pulumi.RunError, match=r"^Could not fetch.*`folder` or a `url`\.$"):
        hyperpod_chart.locate(HyperPodChart(git=upstream.git, commit="f" * 40))
    assert not list(hyperpod_chart.CACHE.iterdir())


def test_a_users_folder_is_known_by_its_content_and_not_its_place(tmp_path, machine):
    def locate(name, text):
        (tmp_path / name).mkdir()
        (tmp_path / name / "Chart.yaml").write_text(text)
        return hyperpod_chart.locate(HyperPodChart(folder=tmp_path / name))

    assert locate("here", "one") == locate("there", "one") != (edited := locate("edited", "two"))
    assert Path(edited, "Chart.yaml").read_text() == "two"


def archive(name):
    content, text = io.BytesIO(), f"name: {name}".encode()
    with tarfile.open(fileobj=content, mode="w:gz") as tar:
        member = tarfile.TarInfo(f"{name}/Chart.yaml")
        member.size = len(text)
        tar.addfile(member, io.BytesIO(text))
    return content.getvalue()


@pytest.fixture
def repository(monkeypatch):
    """A Helm repository with `plugin`, and a registry with `certs` that asks for a token."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    files = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = self.path.partition("?")[0]
            denied = path.startswith("/v2/") and self.headers["Authorization"] != "Bearer t"
            self.send_response(401 if denied else 200 if path in files else 404)
            if denied:
                self.send_header("WWW-Authenticate", f'Bearer realm="http://{host}/token"')
            self.end_headers()
            self.wfile.write(b"" if denied else files.get(path, b""))

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        host = f"127.0.0.1:{server.server_port}"
        plugin, certs = archive("plugin"), archive("certs")
        entry = {
            "version": "0.16.1",
            "urls": ["p.tgz"],
            "digest": hashlib.sha256(plugin).hexdigest(),
        }
        layer = {
            "mediaType": "application/vnd.cncf.helm.chart.content.v1.tar+gzip",
            "digest": f"sha256:{hashlib.sha256(certs).hexdigest()}",
        }
        files |= {
            "/helm/index.yaml": yaml.dump({"entries": {"plugin": [entry]}}).encode(),
            "/helm/p.tgz": plugin,
            "/token": b'{"token": "t"}',
            "/v2/charts/certs/manifests/v1.18.2": json.dumps({"layers": [layer]}).encode(),
            f"/v2/charts/certs/blobs/{layer['digest']}": certs,
        }
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield host, files
        server.shutdown()


def depending(folder, **remote):
    """A chart with a local subchart, an old archive of that, and these remote ones."""
    versions = {"plugin": "0.16.1", "certs": "v1.18.2", "loose": "^1.0"}
    dependencies = [{"name": "agent", "version": "0.1.0", "repository": "file://charts/inner"}]
    dependencies += [
        {"name": n, "version": versions[n], "repository": r} for n, r in remote.items()
    ]
    (folder / "charts/inner").mkdir(parents=True)
    (folder / "charts/inner/Chart.yaml").write_text("name: agent")
    (folder / "charts/agent-0.1.0.tgz").write_bytes(archive("agent"))
    (folder / "Chart.yaml").write_text(yaml.dump({"dependencies": dependencies}))
    return folder


def subcharts(path):
    return sorted(entry.name for entry in Path(path, "charts").iterdir())


def test_runs_at_once_all_get_one_whole_chart_that_is_never_written_again(
    tmp_path, machine, repository
):
    host, files = repository
    folder = depending(tmp_path / "c", plugin=f"http://{host}/helm/", certs=f"oci://{host}/charts")

    def run(_):
        path = hyperpod_chart.locate(HyperPodChart(folder=folder))
        return path, *subcharts(path)

    with ThreadPoolExecutor(8) as runs:
        (seen,) = set(runs.map(run, range(8)))
    assert seen[1:] == ("certs-v1.18.2.tgz", "inner", "plugin-0.16.1.tgz")
    assert list(hyperpod_chart.CACHE.iterdir()) == [Path(seen[0])]
    assert subcharts(folder) == ["agent-0.1.0.tgz", "inner"]
    files.clear()
    written = {path: path.stat().st_mtime_ns for path in Path(seen[0]).rglob("*")}
    assert run(0) == seen
    assert {path: path.stat().st_mtime_ns for path in Path(seen[0]).rglob("*")} == written


def test_a_mirror_stands_in_for_the_public_addresses_and_completes_an_older_cache(
    machine, repository
):
    chart = HyperPodChart(git="file:///gone", mirror=f"http://{repository[0]}/helm")
    cached = hyperpod_chart.CACHE / f"hyperpod-{chart.commit}"
    depending(cached, plugin=f"http://{repository[0]}/unreachable")
    assert subcharts(hyperpod_chart.locate(chart)) == ["inner", "plugin-0.16.1.tgz"]


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("/helm/p.tgz", archive("other"), "its checksum is not"),
        ("/helm/p.tgz", None, "HTTP 404"),
        ("/helm/index.yaml", b"<html>", "does not list that version"),
    ],
    ids=["altered", "missing", "no index"],
)
def test_a_dependency_that_cannot_be_had_says_why_and_leaves_nothing_behind(
    tmp_path, machine, repository, file, content, cause
):
    host, files = repository
    files.update({file: content}) if content else files.pop(file)
    folder = depending(tmp_path / "c", plugin=f"http://user:hush@{host}/helm")
    with pytest.raises(pulumi.RunError, match=f"plugin 0.16.1.*{cause}.*`chart.mirror`") as error:
        hyperpod_chart.locate(HyperPodChart(folder=folder))
    assert "hush" not in str(error.value)
    assert not list(hyperpod_chart.CACHE.iterdir())


def test_a_range_of_versions_is_left_to_helm(tmp_path, machine, repository, warnings):
    folder = depending(tmp_path / "c", loose=f"http://{repository[0]}/helm")
    assert subcharts(hyperpod_chart.locate(HyperPodChart(folder=folder))) == subcharts(folder)
    assert "no single version and address for loose" in warnings[0]


def test_a_rehearsal_downloads_nothing_and_records_the_real_path(deployed):
    stack = deployed("research")
    releases = (r["inputs"] for r in stack.of_type("kubernetes:helm.sh/v3:Release"))
    (chart,) = (release for release in releases if release["name"] == "hyperpod-dependencies")
    assert chart["chart"] == f"./.accelfleet/charts/hyperpod-{HyperPodChart().commit}"
    assert chart["values"]["health-monitoring-agent"] == {"region": "us-west-2"}
    assert not list(stack.folder.rglob("hyperpod-*"))
