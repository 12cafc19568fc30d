"""Whether this machine and these accounts have what a fleet needs. It changes nothing."""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from functools import partial
from importlib.metadata import distribution
from pathlib import Path

from pulumi.automation import CommandError, InvalidVersionError, PulumiCommand

from accelfleet import kinds
from accelfleet.clouds.aws import permissions as aws_permissions
from accelfleet.clouds.checks import Check, finding
from accelfleet.clouds.gcp import permissions as gcp_permissions
from accelfleet.config.file.loader import Loaded, load
from accelfleet.config.fleet import FleetSpec
from accelfleet.config.outputs import Report
from accelfleet.deploy import tools
from accelfleet.deploy.engine import messages, project
from accelfleet.deploy.errors import DeployError
from accelfleet.dynamic_providers.process import backend_folder, backend_url

OLDEST_ENGINE = (3, 125)
_PYTHON_HOSTS = ("pulumi-language-python", "pulumi-resource-pulumi-python")
_found = partial(finding, "pulumi")


class Diagnosis(Report):
    ok: bool
    """Nothing is known to be missing."""
    complete: bool
    """No check is `unchecked`."""
    checks: list[Check]


def diagnose(
    fleet: str | Path | Loaded,
    stack: str | None = None,
    *,
    project_dir: str | Path | None = None,
    env: Mapping[str, str] | None = None,
) -> Diagnosis:
    """Check the engine, plugins, tools, credentials, APIs and permissions that a fleet needs.

    The arguments are those of `FleetStack.open`, but the stack need not exist.
    """
    loaded = fleet if isinstance(fleet, Loaded) else load(fleet)
    spec, variables = loaded.fleet, {**os.environ, **(env or {})}
    folder = Path(project_dir) if project_dir else project.own_project(loaded.path)
    checks = [
        *_pulumi(spec, stack or spec.name, folder, variables),
        *_tools(spec, variables),
        *aws_permissions.checks(spec, kinds.needs(spec)),
        *gcp_permissions.checks(spec, kinds.needs(spec)),
    ]
    seen = {check.status for check in checks}
    return Diagnosis(ok="missing" not in seen, complete="unchecked" not in seen, checks=checks)


def _pulumi(
    fleet: FleetSpec, stack: str, folder: Path | None, env: dict[str, str]
) -> Iterator[Check]:
    try:
        engine = PulumiCommand(root=project.engine_root())
    except (DeployError, InvalidVersionError, OSError, subprocess.CalledProcessError) as error:
        cause = "It is not on PATH." if isinstance(error, DeployError) else _said(error)
        yield _found("engine", "missing", cause, messages.GET_ENGINE)
        yield _found("plugins and backend", "unchecked", "There is no engine.", messages.GET_ENGINE)
        return
    yield _engine(engine, env)
    yield from _plugins(fleet, engine, env)
    yield from _backend(engine, stack, folder, env)


def _said(error: Exception) -> str:
    return " ".join(messages.stderr_of(error).split()) or "It failed, and said nothing."


def _engine(engine: PulumiCommand, env: Mapping[str, str]) -> Check:
    version, program = engine.version, Path(shutil.which(engine.command) or engine.command)
    if version and (version.major, version.minor) < OLDEST_ENGINE:
        detail = f"It is {version}, and accelfleet needs {'.'.join(map(str, OLDEST_ENGINE))}."
        return _found("engine", "missing", detail, messages.GET_ENGINE)
    places = os.pathsep.join(
        [str(program.parent), str(program.resolve().parent), env.get("PATH", "")]
    )
    if absent := [name for name in _PYTHON_HOSTS if not shutil.which(name, path=places)]:
        detail = f"It cannot run Python programs without {' and '.join(absent)}."
        return _found("engine", "missing", detail, messages.GET_ENGINE, absent)
    return _found("engine", "ok", f"Version {version or 'unknown'}, at {program}")


def plugins_of(fleet: FleetSpec) -> list[tuple[str, str]]:
    """The provider plugins that a fleet loads, at the versions that their Python SDKs ask for.

    pulumi-eks makes a Kubernetes provider of its own, at the oldest version that it accepts.
    """
    needed = sorted({name for one in kinds.needs(fleet) for name in one.plugins})
    found = [(name, distribution(f"pulumi_{name}").version) for name in needed]
    for line in distribution("pulumi_eks").requires or [] if "eks" in needed else []:
        if oldest := re.match(r"pulumi[-_]kubernetes.*>=([\d.]+)", line):
            found.append(("kubernetes", oldest[1]))
    return list(dict.fromkeys(found))


def _plugins(fleet: FleetSpec, engine: PulumiCommand, env: dict[str, str]) -> Iterator[Check]:
    try:
        listed = json.loads(engine.run(["plugin", "ls", "--json"], ".", env).stdout)
    except (CommandError, ValueError) as error:
        yield _found("plugins", "unchecked", _said(error), "Run `pulumi plugin ls` to see why.")
        return
    installed = {
        (each["name"], each.get("version")) for each in listed if each["kind"] == "resource"
    }
    offline = env.get("PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION", "").lower() in ("1", "true")
    for name, version in plugins_of(fleet):
        about = partial(_found, f"{name} plugin")
        fix = f"Run `pulumi plugin install resource {name} {version}`."
        if name in tools.attached(env):
            yield about("unchecked", "The sandbox, or another running provider, replaces it.", fix)
        elif own := shutil.which(f"pulumi-resource-{name}", path=env.get("PATH")):
            yield about("ok", f"Pulumi will use {own}, whatever its version.")
        elif (name, version) in installed:
            yield about("ok", f"Version {version}")
        elif offline:
            yield about(
                "missing", f"{version} is not installed, and downloads are turned off.", fix
            )
        else:
            yield about("warning", f"{version} is not installed. Pulumi will download it.", fix)


def _backend(
    engine: PulumiCommand, stack: str, folder: Path | None, env: dict[str, str]
) -> Iterator[Check]:
    """The engine writes to an empty folder or bucket when it opens one, so it is not asked to."""
    about, url = partial(_found, "state backend"), backend_url(env, folder)
    url = url or ("https://api.pulumi.com" if env.get("PULUMI_ACCESS_TOKEN") else "")
    place = url.partition("?")[0]
    log_in = "Run `pulumi login`, or `pulumi login s3://BUCKET`, or set PULUMI_BACKEND_URL."
    if not url:
        yield about("missing", "Pulumi is not logged in to a backend.", log_in)
        return
    if hosted := url.startswith(("http://", "https://")):
        try:
            user = engine.run(["whoami"], str(folder or Path.cwd()), env).stdout.strip()
            yield about("ok", f"Logged in to {place} as {user}")
        except CommandError as error:
            yield about("missing", _said(error), log_in)
    elif not (on_disk := backend_folder(url, folder or Path())):
        detail = f"It is set to {url.partition(':')[0]} storage, which was not opened."
        yield about("unchecked", detail, "Run `pulumi stack ls --all`.")
    elif os.access(on_disk, os.W_OK):
        yield about("ok", place)
    else:
        yield about("missing", f"{place} is not a folder that you can write.", "Create it first.")
    settings = project.stack_settings(folder, stack) if folder else {}
    default = "passphrase" if "encryptionsalt" in settings or not hosted else "service"
    if settings.get("secretsprovider", default) == "passphrase":
        file = env.get("PULUMI_CONFIG_PASSPHRASE_FILE", "")
        if "PULUMI_CONFIG_PASSPHRASE" in env or Path(file).is_file():
            yield _found("passphrase", "ok", "One is set. `preview` shows whether it is right.")
        else:
            fix = "Set PULUMI_CONFIG_PASSPHRASE, or PULUMI_CONFIG_PASSPHRASE_FILE to a file."
            yield _found("passphrase", "missing", "The stack's secrets need one.", fix)


def _tools(fleet: FleetSpec, env: Mapping[str, str]) -> Iterator[Check]:
    for tool in tools.needed(fleet, env.get("PATH")):
        if not tool.problem:
            yield finding("tools", tool.name, "ok", f"At {tool.path}")
        elif "kubernetes" in tools.attached(env):
            detail = f"{tool.problem} The sandbox works without it."
            yield finding("tools", tool.name, "warning", detail, tool.fix)
        else:
            yield finding("tools", tool.name, "missing", tool.problem, tool.fix)
