"""How to sign in to an EKS cluster. A cluster's facts may be text, or a program's Outputs."""

import shlex
from typing import Any

from accelfleet.clouds.aws.client import AwsAccess
from accelfleet.config.aws.settings import AwsSettings
from accelfleet.config.data import Json


def kubeconfig(name: Any, endpoint: Any, authority: Any, aws: AwsSettings | AwsAccess) -> Json:
    """A cluster's kubeconfig, with the profile and role that made the cluster.

    pulumi-eks's own leaves the profile out.
    """
    token = ["eks", "get-token", "--cluster-name", name, "--output", "json", *cli_identity(aws)]
    command = {
        "apiVersion": "client.authentication.k8s.io/v1beta1",
        "command": "aws",
        "args": token,
    }
    server = {"server": endpoint, "certificate-authority-data": authority}
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": name, "cluster": server}],
        "users": [{"name": name, "user": {"exec": command}}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "current-context": name,
    }


def cli_place(aws: AwsSettings | AwsAccess) -> list[str]:
    """The options that every `aws` command takes."""
    return ["--region", aws.region, *(["--profile", aws.profile] if aws.profile else [])]


def cli_identity(aws: AwsSettings | AwsAccess) -> list[str]:
    return [*cli_place(aws), *(["--role-arn", aws.role_arn] if aws.role_arn else [])]


def update_command(name: str, aws: AwsSettings) -> str:
    """The command that writes a kubeconfig. `--role-arn` alone does not look the cluster up."""
    assumed = ["--assume-role-arn", aws.role_arn] if aws.role_arn else []
    words = ["aws", "eks", "update-kubeconfig", "--name", name, *cli_identity(aws), *assumed]
    return shlex.join(words)
