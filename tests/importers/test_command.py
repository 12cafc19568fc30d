"""`accelfleet import` of a file, as a user runs it."""

import json
import subprocess
import sys

import pytest
import yaml
from typer.testing import CliRunner

from accelfleet.cli.main import app
from accelfleet.config.file.errors import FleetError

EKSCTL = """\
apiVersion: eksctl.io/v1alpha5
kind: ClusterConfig
metadata: {name: ml, region: us-east-2, version: "1.33"}
managedNodeGroups:
  - name: l4
    instanceType: g6.xlarge
    desiredCapacity: 2
gitops: {flux: {gitProvider: github}}
"""
REQUEST = {
    "ClusterName": "ml",
    "InstanceGroups": [
        {
            "InstanceGroupName": "controller",
            "InstanceType": "ml.m5.xlarge",
            "InstanceCount": 1,
            "ExecutionRole": "arn:aws:iam::123456789012:role/nodes",
            "LifeCycleConfig": {"SourceS3Uri": "s3://sagemaker-ml/src", "OnCreate": "on_create.sh"},
        }
    ],
}


def run(tmp_path, content, *flags):
    (tmp_path / "in").write_bytes(content)
    return CliRunner().invoke(app, ["import", str(tmp_path / "in"), *flags])


def test_a_lost_field_is_in_the_comments_on_standard_error_and_in_the_json(tmp_path):
    plain, as_json = (run(tmp_path, EKSCTL.encode(), *flags) for flags in ([], ["--json"]))
    assert "# - gitops (flux, gitProvider)\n" in plain.stdout
    assert "in:8: not carried over: gitops" in plain.stderr
    data = json.loads(as_json.stdout)
    assert (data["text"], data["fleet"]) == (plain.stdout, yaml.safe_load(plain.stdout))
    assert [(one["field"], one["line"]) for one in data["not_carried_over"]] == [("gitops", 8)]


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(REQUEST, separators=(",", ":")).replace("/", "\\/").encode(),
        json.dumps(REQUEST, indent="\t").replace("\n", "\r\n").encode("utf-8-sig"),
        json.dumps(REQUEST, indent=2).replace("\n  ]", ",\n  ],").encode("utf-16"),
        json.dumps(REQUEST).replace(": 1,", ": 1.0,").encode(),
        yaml.safe_dump(REQUEST).encode(),
    ],
    ids=["minified", "tabs", "trailing-commas", "decimal-point", "yaml"],
)
def test_a_request_gives_one_fleet_however_it_was_saved(tmp_path, content):
    clean = run(tmp_path, json.dumps(REQUEST).encode(), "--region", "us-east-2").stdout
    assert "ml.m5.xlarge" in clean
    assert run(tmp_path, content, "--region", "us-east-2").stdout == clean


def test_a_refused_file_prints_no_fleet(tmp_path):
    result = run(tmp_path, EKSCTL.replace(": 2", ": two").encode())
    assert isinstance(result.exception, FleetError) and not result.stdout
    assert "in:7: managedNodeGroups.0.desiredCapacity: 'two' is not" in str(result.exception)


@pytest.mark.parametrize("text", [EKSCTL, json.dumps(REQUEST)], ids=["eksctl", "hyperpod"])
def test_a_piped_file_is_imported_without_an_sdk(text):
    command = [sys.executable, "-X", "importtime", "-c", "from accelfleet.cli.main import *; app()"]
    done = subprocess.run(
        [*command, "import", "-", "--region", "us-east-2"],
        input=text,
        capture_output=True,
        text=True,
        check=True,
    )
    assert yaml.safe_load(done.stdout)["aws"] == {"region": "us-east-2"}
    loaded = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "yaml" in loaded and not loaded & {"pulumi", "boto3", "botocore", "google.auth"}
