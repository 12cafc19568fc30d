"""Where HyperPod's Helm chart comes from."""

from collections.abc import Iterator
from typing import Annotated

from accelfleet.config.aws.kubernetes import Chart
from accelfleet.config.base import LocalPath, Problem, shaped

_PINNED_COMMIT = "b01cf90676553a711ab1a8ac51422adbb09aef6b"


class HyperPodChart(Chart):
    """HyperPod's dependencies. Default: release v3.9.0 of aws/sagemaker-hyperpod-cli."""

    SHOWN = "commit"

    git: Annotated[str, shaped(r"\w[!-~]+", "a git URL", "https://example.com/repo.git")] = (
        "https://github.com/aws/sagemaker-hyperpod-cli.git"
    )
    """The chart's repository."""
    commit: Annotated[str, shaped("[0-9a-f]{40}", "a whole commit id", "git rev-parse")] = (
        _PINNED_COMMIT
    )
    """The chart's commit."""
    folder: LocalPath | None = None
    """In place of git: a copy of the chart."""
    url: (
        Annotated[str, shaped(r"(oci|https)://\S+", "a chart's URL", "oci://host/chart:1.0")] | None
    ) = None
    """In place of git: the packaged chart, at an `oci://` or `https://` address."""
    mirror: (
        Annotated[str, shaped(r"(oci|https?)://\S+", "a Helm repository", "https://host/charts")]
        | None
    ) = None
    """A Helm repository or `oci://` registry with the chart's dependencies."""

    @property
    def is_stock(self) -> bool:
        """Whether this is the pinned chart, whose contents accelfleet knows."""
        return self.enabled and self.commit == _PINNED_COMMIT and not (self.folder or self.url)

    def installs(self, subchart: str) -> bool:
        """Whether a part of the pinned chart is installed as it comes."""
        return self.is_stock and subchart not in self.values

    def problems(self) -> Iterator[Problem]:
        given = [key for key in ("git", "commit", "folder", "url") if key in self.model_fields_set]
        if len(given) > 1 and given != ["git", "commit"]:
            yield Problem((), f"The chart has one source, not {' and '.join(given)}. Keep one.")
        if self.url and self.mirror:
            yield Problem(("mirror",), "A packaged chart holds its dependencies. Remove `mirror`.")
        if self.folder and not (self.folder / "Chart.yaml").is_file():
            yield Problem(("folder",), f"{self.folder} has no Chart.yaml. Name the chart's folder.")
