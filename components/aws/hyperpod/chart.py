"""HyperPod's Helm chart, which AWS publishes only inside a git repository."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

import pulumi
from pulumi_kubernetes.helm.v3 import Release

from accelfleet.catalog import ec2
from accelfleet.catalog.ec2 import Ec2Type
from accelfleet.components.aws import timeouts
from accelfleet.components.aws.control_plane import ON_SYSTEM
from accelfleet.components.aws.eks.charts import ANY_TAINT, efa_image, node_affinity, with_changes
from accelfleet.components.aws.hyperpod import chart_dependencies
from accelfleet.components.aws.hyperpod.scripts import digest
from accelfleet.config.aws.kubernetes import INSTANCE_TYPE_LABEL
from accelfleet.config.data import Json
from accelfleet.config.hidden import without_passwords
from accelfleet.config.hyperpod.chart import HyperPodChart

CACHE = Path(".accelfleet/charts")
"""Relative to the Pulumi project: the path is in the state, and must be the same everywhere."""
SKIP_DOWNLOAD = "ACCELFLEET_SKIP_CHART_DOWNLOAD"
_IN_REPOSITORY = "helm_chart/HyperPodHelmChart"
_ON_REQUEST = {"ml.p6e-gb200.36xlarge"}
"""Listed only for a cluster that has them, so that other clusters' plugins do not restart."""


def release(
    name: str,
    chart: HyperPodChart,
    region: str,
    machines: Iterable[Ec2Type],
    opts: pulumi.ResourceOptions,
    *,
    pinned: bool = False,
) -> Release:
    """Install HyperPod's chart. `pinned` keeps the chart's controllers on the system pool."""
    return Release(
        f"{name}.dependencies",
        name="hyperpod-dependencies",
        namespace="kube-system",
        chart=pulumi.Output.secret(chart.url) if chart.url else locate(chart),
        # This acts only on a chart that `locate` could not complete.
        dependency_update=True,
        values=with_changes(values(region, machines, pinned=pinned), chart),
        timeout=timeouts.HELM_SECONDS,
        # It has to be there before the first node is, so nothing in it can become ready.
        skip_await=True,
        opts=opts.merge(pulumi.ResourceOptions(ignore_changes=["timeout"])),
    )


def values(region: str, machines: Iterable[Ec2Type], *, pinned: bool = False) -> Json:
    """The chart's own lists of instance types lack some that HyperPod sells, such as g4dn."""
    offered = set(ec2.hyperpod_types()) - _ON_REQUEST
    known = [*machines, *(m for m in ec2.machines() if f"ml.{m.name}" in offered)]
    gpus = {f"ml.{m.name}" for m in known if m.accelerator and m.accelerator.type == "gpu"}
    efa = {f"ml.{m.name}" for m in known if m.efa_cards}
    # Elsewhere the chart's own image, in us-west-2, can be pulled.
    image = efa_image(region) if region.startswith(("us-gov-", "cn-")) else {}
    return {
        **({"mpi-operator": {"mpiOperator": ON_SYSTEM}} if pinned else {}),
        "health-monitoring-agent": {"region": region},
        "nvidia-device-plugin": {
            "affinity": node_affinity(INSTANCE_TYPE_LABEL, gpus),
            "tolerations": ANY_TAINT,
        },
        "aws-efa-k8s-device-plugin": {
            "supportedInstanceLabels": {"values": sorted(efa)},
            **image,
            "tolerations": ANY_TAINT,
        },
    }


def locate(chart: HyperPodChart) -> str:
    """What Helm is given. A folder is copied, so that dependencies are not added to yours."""
    if chart.url:
        return chart.url
    if folder := chart.folder:
        paths = (path for path in folder.rglob("*") if path.is_file())
        files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
        return _cached(
            digest(files), chart.mirror, lambda draft: shutil.copytree(folder, draft / "chart")
        )
    return _cached(chart.commit, chart.mirror, lambda draft: _fetch(chart, draft))


def _cached(key: str, mirror: str | None, fill: Callable[[Path], Path]) -> str:
    """A folder of the cache, which is filled if it is missing.

    Runs share the folder, so it appears whole, in one step, and is then only read.
    """
    target = CACHE / f"hyperpod-{key}"
    if os.environ.get(SKIP_DOWNLOAD):
        return f"./{target.as_posix()}"
    if (target / "Chart.yaml").exists():
        chart_dependencies.complete(target, mirror, CACHE)  # 0.1.0 left it without them.
        return f"./{target.as_posix()}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as draft:
        filled = fill(Path(draft))
        chart_dependencies.complete(filled, mirror, Path(draft))
        try:
            filled.rename(target)
        except OSError as error:
            if not (target / "Chart.yaml").exists():  # Else another run was first.
                raise pulumi.RunError(
                    f"Could not put HyperPod's chart in {target}: {error.strerror}. Delete that "
                    "folder, and run the command again."
                ) from None
    return f"./{target.as_posix()}"


def _fetch(chart: HyperPodChart, draft: Path) -> Path:
    """Fetch the chart at its commit.

    git checks the content against the commit id, whichever mirror serves it.
    """
    git = ["git", "-C", str(draft), "--git-dir=.git", "--work-tree=.", "-c", "core.autocrlf=false"]
    try:
        for command in (
            ["init"],
            ["fetch", "--depth=1", chart.git, chart.commit],
            ["checkout", chart.commit, "--", _IN_REPOSITORY],
        ):
            subprocess.run(
                [*git, *command],
                check=True,
                capture_output=True,
                text=True,
                timeout=600,
                env=os.environ | {"GIT_TERMINAL_PROMPT": "0"},
            )
    except subprocess.CalledProcessError as error:
        said = error.stderr.strip().partition("\n")[0]
        cause = without_passwords(said.replace(chart.git.rstrip("/"), "its repository"))
    except subprocess.TimeoutExpired:
        cause = "git took over ten minutes"
    except FileNotFoundError:
        cause = "git is not installed"
    else:
        return draft / _IN_REPOSITORY
    raise pulumi.RunError(
        f"Could not fetch HyperPod's chart at {chart.commit}: {cause}. Give the cluster a "
        "`chart` with a `git` mirror, a `folder` or a `url`."
    )
