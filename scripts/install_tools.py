"""Install the programs that accelfleet and its tests run, and link them into .tools/.

    engine    the Pulumi engine, from conda-forge
    judges    the judges that conda-forge has, which need nothing but Python
    commands  from there too: the aws CLI, and the checkers of scripts and workflows
    training  from there too: the CPU builds of PyTorch and JAX
    built     every judge that is built from a published Go module, npm package or Debian package
    NAME      one of those, such as kueue

A judge is built once for each version and recipe, in the user's cache folder. One that cannot be
built is left out, with the reason for its tests to give. With ACCELFLEET_REQUIRE_JUDGES set, that
is an error.
"""

import asyncio
import hashlib
import json
import os
import shlex
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

import rattler
from filelock import FileLock

TOOLS = Path(__file__).resolve().parent.parent / ".tools"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "accelfleet" / "judges"

CONDA = {
    "engine": ["pulumi-core=3.125", "pulumi-sdk-python=3.125"],
    "judges": [
        "actionlint",
        "etcd",
        "kubernetes-helm=3",
        "kubernetes-server=1.34",
        "opentofu=1.11",
        "terraform-provider-aws=6.46",
        "terraform-provider-google=7.33",
    ],
    "commands": ["awscli=2", "shellcheck=0.11", "zizmor=1.23"],
    "training": ["jax=0.10", "jaxlib * cpu*", "pytorch-cpu=2.10"],
}


class NotBuilt(Exception):
    """Why a judge is missing."""


def run(folder: Path, *argv: str | Path, **variables: str) -> str:
    done = subprocess.run(
        argv, cwd=folder, env=os.environ | variables, capture_output=True, text=True
    )
    if done.returncode:
        cause = (done.stderr or done.stdout).strip()[-600:]
        raise NotBuilt(f"`{argv[0]} {argv[1]}` failed: {cause}")
    return done.stdout


def go(folder: Path, *arguments: str | Path, optimised: bool = False, **variables: str) -> str:
    plainly = "" if optimised else "-N -l "
    flags = f"-buildvcs=false -mod=mod -trimpath '-gcflags=all={plainly}-dwarf=false'"
    settings = {"CGO_ENABLED": "0", "GOFLAGS": flags, "GOGC": "400", "GOWORK": "off"}
    return run(folder, "go", *arguments, **settings, **variables)


@dataclass(frozen=True)
class GoProgram:
    """Makes bin/NAME, and source/ with the module's own files, such as its Helm chart."""

    toolchain: ClassVar[str] = "go"
    module: str
    version: str
    package: str
    stamp: str = ""  # The variable that holds the program's version, and its value.
    generate: bool = False  # Whether the package embeds files that its generate.go writes.
    within: str = ""  # A judge that requires this version too. Sharing its libraries saves time.
    optimised: bool = False  # That slows its build, so it is for those that the tests run most.
    # Build tags that leave out what no test uses. They only save time, so are not in the digest.
    tags: str = field(default="", repr=False)

    def build(self, name: str, folder: Path) -> None:
        source = self._unpack(folder)
        if self.generate:
            go(source / self.package, "run", "generate.go", VERSION=self.stamp.partition("=v")[2])
        if self.within:
            source = cached(self.within) / "source"
            if go(source, "list", "-m", self.module).split()[1] != self.version:
                raise NotBuilt(f"{self.within} requires another version of it than {self.version}")
        link = "-ldflags=-s -w" + (f" -X {self.stamp}" if self.stamp else "")
        options: list[str | Path] = [link, f"-tags={self.tags}", "-o", folder / "bin" / name]
        go(source, "build", *options, self.package, optimised=self.optimised)

    def _unpack(self, folder: Path) -> Path:
        source = folder / "source"
        found = json.loads(go(folder, "mod", "download", "-json", f"{self.module}@{self.version}"))
        shutil.copytree(found["Dir"], source, copy_function=shutil.copyfile)
        for each, _, _ in os.walk(source):
            Path(each).chmod(0o755)
        # A published module cannot reach its sibling folders. It names their releases as well.
        for rule in json.loads(go(source, "mod", "edit", "-json")).get("Replace") or []:
            if "Version" not in rule["New"]:
                go(source, "mod", "edit", f"-dropreplace={rule['Old']['Path']}")
        return source


@dataclass(frozen=True)
class NodeProgram:
    """Makes bin/NAME, which runs one file of an npm package."""

    toolchain: ClassVar[str] = "npm"
    package: str
    version: str
    script: str
    beside: tuple[str, ...]  # Pins for the dependencies that matter.

    def build(self, name: str, folder: Path) -> None:
        # Their install scripts would download Pulumi's plugins.
        quietly = ["--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier"]
        wanted = [f"{self.package}@{self.version}", *self.beside]
        run(folder, "npm", "install", "--prefix", folder, *quietly, *wanted)
        program, script = (
            folder / "bin" / name,
            folder / "node_modules" / self.package / self.script,
        )
        program.parent.mkdir()
        program.write_text(f'#!/bin/sh\nexec node {shlex.quote(str(script))} "$@"\n')
        program.chmod(0o755)


@dataclass(frozen=True)
class DebianProgram:
    """Unpacks packages into root/, with what they need and this machine lacks. It installs none."""

    toolchain: ClassVar[str] = "apt-get"
    version: ClassVar[str] = "debian"
    packages: tuple[str, ...]

    def build(self, name: str, folder: Path) -> None:
        for part in ("lists", "archives"):
            (folder / "apt" / part / "partial").mkdir(parents=True)
        own = [f"Dir::State::Lists={folder}/apt/lists", f"Dir::Cache={folder}/apt"]
        options = [f"-o{one}" for one in (*own, "Debug::NoLocking=1")]
        fetch = ["--download-only", "--reinstall", "--no-install-recommends", "--yes"]
        run(folder, "apt-get", "update", *options)
        run(folder, "apt-get", "install", *options, *fetch, *self.packages)
        for package in (folder / "apt" / "archives").glob("*.deb"):
            run(folder, "dpkg-deb", "--extract", package, "root")
        shutil.rmtree(folder / "apt")


_KUBERNETES = "github.com/pulumi/pulumi-kubernetes/provider/v4"
BUILT: dict[str, GoProgram | NodeProgram | DebianProgram] = {
    # conda-forge's build cannot load its own plugins.
    "slurm": DebianProgram(("slurmctld", "slurmd", "slurm-client", "slurm-wlm-basic-plugins")),
    "kueue": GoProgram("sigs.k8s.io/kueue", "v0.19.2", "./cmd/kueue", optimised=True),
    "jobset": GoProgram(
        "sigs.k8s.io/jobset", "v0.12.0", "sigs.k8s.io/jobset", within="kueue", optimised=True
    ),
    # This is Prometheus 3.13.7. conda-forge's package has only the server.
    "promtool": GoProgram(
        "github.com/prometheus/prometheus", "v0.313.7", "./cmd/promtool", tags="remove_all_sd"
    ),
    "pulumi": GoProgram(
        "github.com/pulumi/pulumi/pkg/v3",
        "v3.277.0",
        "./cmd/pulumi",
        stamp="github.com/pulumi/pulumi/sdk/v3/go/common/version.Version=v3.277.0",
        optimised=True,
    ),
    # This module has no tagged releases. Its commit is of January 2026, in the 4.24 line.
    "pulumi-resource-kubernetes": GoProgram(
        _KUBERNETES,
        "v4.0.0-20260115033456-f47bc2d6f199",
        "./cmd/pulumi-resource-kubernetes",
        stamp=f"{_KUBERNETES}/pkg/version.Version=v4.24.0",
        generate=True,
    ),
    # The last version that holds the component. Later ones hold only a client for its plugin.
    "pulumi-resource-eks": NodeProgram(
        "@pulumi/eks",
        "2.8.1",
        "cmd/provider/index.js",
        beside=("@pulumi/aws@6.83.4", "@pulumi/kubernetes@4.34.2", "@pulumi/pulumi@3.167.0"),
    ),
}


async def install(group: str) -> None:
    records = await rattler.solve(
        ["conda-forge"], CONDA[group], virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, TOOLS / group, show_progress=False)


def cached(name: str) -> Path:
    """The judge's folder in the cache, built now if no earlier run finished it."""
    recipe = BUILT[name]
    digest = hashlib.sha256(repr(recipe).encode()).hexdigest()[:8]
    folder = CACHE / f"{name}-{recipe.version}-{digest}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not (folder / ".finished").exists():
            if not shutil.which(recipe.toolchain):
                raise NotBuilt(f"it is built with `{recipe.toolchain}`, which is not on PATH")
            print(f"Building {name} {recipe.version}. This is done once.", flush=True)
            started = time.monotonic()
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            recipe.build(name, folder)
            (folder / ".finished").touch()
            print(f"Built {name} in {time.monotonic() - started:.0f} s.", flush=True)
    return folder


def link(name: str) -> None:
    path, reason = TOOLS / "built" / name, TOOLS / "built" / f"{name}.missing"
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        folder = cached(name)
    except NotBuilt as error:
        path.unlink(missing_ok=True)
        reason.write_text(str(error))
        if os.environ.get("ACCELFLEET_REQUIRE_JUDGES"):
            sys.exit(f"{name} is required, but {error}")
        print(f"The tests that need {name} will be skipped, because {error}", flush=True)
    else:
        for old in (path, reason):
            old.unlink(missing_ok=True)
        path.symlink_to(folder)


def main(targets: list[str]) -> None:
    if not targets or set(targets) - {"built", *CONDA, *BUILT}:
        sys.exit(__doc__)
    for target in targets:
        if target in CONDA:
            asyncio.run(install(target))
        else:
            for name in BUILT if target == "built" else [target]:
                link(name)


if __name__ == "__main__":
    main(sys.argv[1:])
    # On a busy machine, rattler's threads can outlive the interpreter and then abort the process.
    sys.stdout.flush()
    os._exit(0)
