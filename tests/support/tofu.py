"""Run OpenTofu with the Terraform providers that Pulumi's own wrap, on loopback alone.

Every command starts the provider anew, which takes seconds, so put many resources in one.
"""

import functools
import json
import os
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from support.tofu_inputs import (
    provider_settings,
    squash,
    terraform_path,
    terraform_type,
    translate,
)
from support.tofu_server import Server
from support.tools import GO_SETTINGS, JUDGES, judge

PROVIDERS = {"aws": "aws", "gcp": "google"}
PATIENCE = 300
"""Seconds for one command. A provider waits an hour for a reply that it likes."""
AWS_CALLER, AWS_PROFILE = "caller", "ops"
"""The ids of the access keys in the environment and in the one profile, which has that name."""
GOOGLE_CALLER = "caller@acme-callers.iam.gserviceaccount.com"

NOT_IN_THIS_VERSION = {
    "gcp:container/nodePool:NodePool.maintenancePolicies",
    "gcp:container/nodePool:NodePool.nodeConfig.gpudirectStrategy",
}
"""pulumi-gcp wraps a later release, of the beta provider. Its own input types check these names."""


@contextmanager
def workspace(package, answer=lambda call: None):
    """A folder for `aws` or `gcp`. A call that `answer` does not know fails the command."""
    with tempfile.TemporaryDirectory() as folder, Server(answer) as server:
        yield Workspace(Path(folder), PROVIDERS[package], server)


class Workspace:
    def __init__(self, folder, provider, server):
        self.folder, self.provider, self.server = folder, provider, server
        self.source = f"registry.terraform.io/hashicorp/{provider}"
        self.unjudged = set()
        """The `token.dotted.path`s that were left out because the provider does not have them."""
        (program,) = (JUDGES / "plugins" / self.source).glob("*/*/terraform-provider-*")
        self._version = program.parent.parent.name
        # An override needs no `init`, and spares each command the checksum of a gigabyte.
        override = f"{json.dumps(self.source)} = {json.dumps(str(program.parent))}"
        (folder / "tofurc").write_text(
            f"provider_installation {{\n dev_overrides {{\n {override}\n }}\n}}\n"
        )
        (folder / "credentials").write_text(
            f"[{AWS_PROFILE}]\naws_access_key_id = {AWS_PROFILE}\naws_secret_access_key = dummy\n"
        )
        # Google's provider looks for default credentials as it starts, even just to validate.
        # Without a file it would go on to the metadata server.
        user = dict.fromkeys(("client_id", "client_secret", "refresh_token"), "dummy")
        (folder / "default.json").write_text(
            json.dumps({"type": "authorized_user", "token_uri": f"{server.url}/token"} | user)
        )
        needs = {"required_providers": {provider: {"source": self.source}}}
        self.write("versions", {"terraform": needs})
        self._environment = {
            **GO_SETTINGS,
            "AWS_ACCESS_KEY_ID": AWS_CALLER,
            "AWS_SECRET_ACCESS_KEY": "dummy",
            "AWS_SHARED_CREDENTIALS_FILE": str(folder / "credentials"),
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ENDPOINT_URL": server.url,
            "AWS_MAX_ATTEMPTS": "3",  # Under load, Go may close a connection that it still reads.
            "GCE_METADATA_HOST": server.url.removeprefix("http://"),
            "GOOGLE_APPLICATION_CREDENTIALS": str(folder / "default.json"),
            "HOME": str(folder),
            "HTTP_PROXY": server.url,
            "HTTPS_PROXY": server.url,
            "NO_GCE_CHECK": "true",
            "PATH": os.defpath,
            "SSL_CERT_FILE": str(folder / "loopback.pem"),
            "TF_CLI_CONFIG_FILE": str(folder / "tofurc"),
        }

    def write(self, name, document):
        (self.folder / f"{name}.tf.json").write_text(json.dumps(document, indent=1))

    def run(self, *arguments, check=True):
        with subprocess.Popen(
            [judge("tofu"), *arguments, "-no-color"],
            cwd=self.folder,
            env=self._environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        ) as process:
            try:
                out, errors = process.communicate(timeout=PATIENCE)
            except BaseException as error:
                os.killpg(process.pid, signal.SIGKILL)  # The provider too.
                error.add_note(f"The last calls: {self.server.calls[-3:]} {self.server.strays}")
                raise
        assert not self.server.strays, f"Calls that nothing answers: {self.server.strays}"
        assert not (check and process.returncode), errors or out
        return out

    def apply(self):
        self.run("apply", "-auto-approve", "-parallelism=32")

    def plan(self, *options):
        """Each resource's change as `tofu show` gives it, by the resource's name."""
        self.run("plan", "-out=plan", "-parallelism=32", *options)
        shown = json.loads(self.run("show", "-json", "plan"))
        return {each["name"]: each["change"] for each in shown.get("resource_changes", ())}

    @functools.cached_property
    def schema(self):
        """Asking takes long, so the answer is kept beside the provider."""
        kept = JUDGES / f"{self.provider}-{self._version}.schema.json"
        with FileLock(f"{kept}.lock"):
            if not kept.exists():
                reply = json.loads(self.run("providers", "schema", "-json"))
                found = reply["provider_schemas"][self.source]
                parts = {key: found[key] for key in ("provider", "resource_schemas")}
                kept.write_text(json.dumps(parts))
        return json.loads(kept.read_text())

    @functools.cached_property
    def _types(self):
        return {squash(kind): kind for kind in self.schema["resource_schemas"]}

    def type_of(self, token):
        kind = terraform_type(token, self.provider, self._types)
        assert kind, f"The provider has no type for {token}. Name it in tofu_inputs.TYPES."
        return kind

    def block_of(self, token):
        return self.schema["resource_schemas"][self.type_of(token)]["block"]

    def body(self, token, inputs, ignored=()):
        """A resource's configuration, from its inputs and its `ignore_changes`."""
        block = self.block_of(token)
        paths = [found for path in ignored if (found := terraform_path(path, block))]
        lifecycle = {"lifecycle": {"ignore_changes": paths}} if paths else {}
        return translate(inputs, block, token, self.unjudged) | lifecycle

    def declare(self, resources):
        """Make these the only resources: a type token and a body for each name."""
        document = {}
        for name, (token, body) in resources.items():
            document.setdefault(self.type_of(token), {})[name] = body
        self.write("resources", {"resource": document})

    def configure(self, default=None, **aliases):
        """Set up the provider, and others under aliases, from Pulumi providers' inputs."""
        block = self.schema["provider"]["block"]
        local = self._google_on_loopback(block) if self.provider == "google" else {}
        settings = [
            provider_settings(inputs, block) | local | ({"alias": alias} if alias else {})
            for alias, inputs in {None: default, **aliases}.items()
            if inputs is not None
        ]
        self.write("providers", {"provider": {self.provider: settings}})

    def _google_on_loopback(self, block):
        """Outside Google's own universe, a key signs its own tokens and nobody is asked whose."""
        universe = f"localhost:{self.server.server_port}"
        key = {
            "type": "service_account",
            "client_email": GOOGLE_CALLER,
            "private_key": self.server.certify(self.folder / "loopback.pem"),
            "token_uri": f"{self.server.url}/token",
            "universe_domain": universe,
        }
        return {"credentials": json.dumps(key), "universe_domain": universe} | {
            name: f"{self.server.url}/{name.removesuffix('_custom_endpoint')}/v1/"
            for name in block["attributes"]
            if name.endswith("_custom_endpoint")
        }


def changes(plan):
    """For each resource that a plan touches, the old and the new value at each path."""
    return {
        name: dict(_differences(change["before"], change["after"], "")) or change["actions"]
        for name, change in plan.items()
        if change["actions"] != ["no-op"]
    }


def _differences(old, new, path):
    match old, new:
        case dict(), dict():
            for key in old | new:
                yield from _differences(old.get(key), new.get(key), f"{path}.{key}".lstrip("."))
        case [dict() as before], [dict() as after]:
            yield from _differences(before, after, path)
        case _ if old != new:
            yield path, (old, new)
