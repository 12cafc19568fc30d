"""The `aws` commands that accelfleet prints, run by the real CLI against a loopback server."""

import base64
import json
import os
import shlex
import subprocess

import pytest
import yaml

from accelfleet.clouds.aws.kubeconfig import kubeconfig, update_command
from accelfleet.config.aws.settings import AwsSettings
from accelfleet.deploy.members import TeamMember
from accelfleet.jobs.first_steps import first_steps
from accelfleet.kinds.aws.leftovers import Leftovers
from accelfleet.sandbox.server import Reply, serve
from support import newcomers
from support.tools import judge

ROLE = "arn:aws:iam::123456789012:role/deployer"
AWS = AwsSettings(region="us-west-2", profile="ml", role_arn=ROLE)
ASSUMED = """<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>ROLEKEY</AccessKeyId>
<SecretAccessKey>dummy</SecretAccessKey><SessionToken>dummy</SessionToken>
<Expiration>2099-01-01T00:00:00Z</Expiration></Credentials></AssumeRoleResult></AssumeRoleResponse>"""
CLUSTER = {
    "name": "f-c",
    "arn": "arn:aws:eks:us-west-2:123456789012:cluster/f-c",
    "status": "ACTIVE",
    "endpoint": "https://127.0.0.1",
    "certificateAuthority": {"data": ""},
}
NODES = [
    ("head", "i-0", "Running"),
    ("door", "i-1", "Pending"),
    ("door", "i-2", "Running"),
    ("door", "i-3", "Running"),
]


def answer(request):
    """Only the role can see the cluster, as in another account."""
    if b"Action=AssumeRole" in request.body:
        return Reply(200, ASSUMED)
    if request.path.startswith("/clusters/"):
        allowed = "Credential=ROLEKEY/" in request.headers["authorization"]
        name = request.path.rpartition("/")[2]
        named = CLUSTER | {"name": name, "arn": CLUSTER["arn"].replace("f-c", name)}
        return Reply(200, json.dumps({"cluster": named})) if allowed else Reply(403, "{}")
    if request.headers.get("x-amz-target") == "SageMaker.ListClusterNodes":
        listed = [
            {"InstanceGroupName": group, "InstanceId": id_, "InstanceStatus": {"Status": status}}
            for group, id_, status in NODES
        ]
        return Reply(200, json.dumps({"ClusterNodeSummaries": listed}))
    return Reply(200, "<Response/>")


@pytest.fixture
def aws(judges, tmp_path):
    keys = "aws_access_key_id = OWNKEY\naws_secret_access_key = dummy\n"
    (tmp_path / "config").write_text(f"[default]\n{keys}[profile ml]\n{keys}")

    def run(line):
        words = [judge("aws", "commands"), *shlex.split(line)[1:]]
        return subprocess.run(words, env=env, capture_output=True, text=True, timeout=120)

    run.received = []
    with serve(lambda request: run.received.append(request) or answer(request)) as url:
        env = {
            "AWS_CONFIG_FILE": str(tmp_path / "config"),
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ENDPOINT_URL": url,
            "HOME": str(tmp_path),
            "PATH": os.defpath,
        }
        run.env = env
        yield run


def test_the_kubeconfig_command_finds_the_cluster_as_the_role(aws, tmp_path):
    line = update_command("f-c", AWS)
    assert aws(line.partition(" --assume-role-arn")[0]).returncode
    assert (done := aws(line)).returncode == 0, done.stderr
    [user] = yaml.safe_load((tmp_path / ".kube" / "config").read_text())["users"]
    assert ROLE in user["user"]["exec"]["args"]


def test_the_stacks_own_kubeconfig_signs_as_the_role(aws):
    [user] = kubeconfig("f-c", "https://127.0.0.1", "", AWS)["users"]
    done = aws(shlex.join(["aws", *user["user"]["exec"]["args"]]))
    token = json.loads(done.stdout)["status"]["token"].removeprefix("k8s-aws-v1.")
    assert b"X-Amz-Credential=ROLEKEY" in base64.urlsafe_b64decode(token + "==")


def test_the_commands_that_clear_a_vpc_name_what_they_delete(aws):
    found = Leftovers([{"VpcEndpointId": "vpce-1"}], [{"GroupId": "sg-1"}], [], [])
    assert [aws(line).returncode for line in found.commands("us-west-2")] == [0, 0]
    first, second = (request.body.decode() for request in aws.received)
    assert "VpcEndpointId.1=vpce-1" in first and "GroupId=sg-1" in second


def test_a_new_members_lines_sign_in_as_the_team_and_find_a_login_node(aws, tmp_path):
    fleet = newcomers.FLEET
    train, _, slurm = first_steps(fleet, newcomers.outputs_of(fleet), team="red")
    assert (done := aws(train.sign_in)).returncode == 0, done.stderr
    written = tmp_path / ".kube" / "config"
    [user] = yaml.safe_load(written.read_text())["users"]
    assert newcomers.ROLE in user["user"]["exec"]["args"]
    assert TeamMember(fleet, train.context, kubeconfig=[written]).cluster == "train"

    # The session needs AWS's plugin, so that one command only says what it was given.
    real = f'aws() {{ [ "$1" = ssm ] && echo "$@" || {judge("aws", "commands")} "$@"; }}'
    shell = ["sh", "-c", f"{real}\n{slurm.sign_in}"]
    done = subprocess.run(shell, env=aws.env, capture_output=True, text=True, timeout=120)
    assert done.stdout.split()[-2:] == ["--target", "sagemaker-cluster:abcdefghijkl_door-i-2"]
