"""`queue` and `why` as a team's member, on the real kube-apiserver and Kueue, with our RBAC."""

import json
import os
import subprocess
import sys

import pytest
import yaml

from accelfleet.cli.queues import print_answer, print_queues
from accelfleet.clouds.aws.client import AwsAccess
from accelfleet.components.aws.hyperpod.governance import TaskGovernance
from accelfleet.config.file.loader import parse_fleet
from accelfleet.deploy import BadRequest, DeployError
from accelfleet.deploy.members import TeamMember
from support import pages
from support.kube import eventually
from support.mocks import registered
from support.queueing import KUEUE, Queue
from support.renaming import new, renamed
from support.sharing import objects_of

RBAC = "rbac.authorization.k8s.io/v1"
RED, BLUE = "accelfleet:team:red", "accelfleet:team:blue"
H100 = {"machine": "a3-highgpu-8g", "nodes": {"min": 0, "max": 2}}
DATA = {
    "name": "lab",
    "gcp": {"project": "acme-ml-prod", "zone": "us-central1-a"},
    "clusters": {"c": {"kind": "gke", "pools": {"h100": H100}}},
    "teams": {
        "red": {"quota": {"c/h100": 8}, "access": {"google_groups": ["red@example.com"]}},
        "blue": {"quota": {"c/h100": 8}, "borrow": 100},
    },
}
FLEET = parse_fleet(DATA)
GKE = "gke_acme-ml-prod_us-central1_lab-c"
NOWHERE = {"server": "https://127.0.0.1:1"}
PLUGIN = """#!/bin/sh
echo "$KUBERNETES_EXEC_INFO" >> "$0.runs"
printf '{"status": {"token": "%s"}}' "$TOKEN"
"""


def config(path, user, cluster=NOWHERE, entry=GKE, name="mine"):
    data = {
        "clusters": [{"name": entry, "cluster": cluster}],
        "users": [{"name": "me", "user": user}],
        "contexts": [{"name": name, "context": {"cluster": entry, "user": "me"}}],
    }
    path.write_text(yaml.safe_dump(data))
    return path


def plugin(folder, script, **env):
    (folder / "plugin").write_text(script)
    (folder / "plugin").chmod(0o755)
    return {
        "exec": {
            "apiVersion": "client.authentication.k8s.io/v1",
            "command": "./plugin",
            "env": [{"name": name, "value": value} for name, value in env.items()],
        }
    }


@pytest.fixture
def server(managers):
    return {"server": managers.url, "certificate-authority": str(managers.certificate)}


@pytest.fixture
def member(managers, server, tmp_path):
    def signed_in(group, fleet=FLEET, entry=GKE):
        managers.allows(group, "get", "pods")  # Waits until the roles are in force.
        path = config(tmp_path / group, {"token": managers.tokens[group]}, server, entry)
        return TeamMember(fleet, "mine", kubeconfig=[path])

    return signed_in


def figures(found):
    return {r.team: (r.quota, r.used, r.borrowed, r.running, r.waiting) for r in found.queues}


def test_a_member_learns_who_borrows_and_sees_no_job_of_theirs(
    managers, member, server, tmp_path, capsys
):
    with Queue(managers) as queue:
        queue.deploy(FLEET)
        # Kueue would take the quota back at once, as no pod here takes time to stop.
        patient = {"spec": {"preemption": {"reclaimWithinCohort": "Never"}}}
        managers.patch(f"{managers.path(KUEUE, 'ClusterQueue')}/red", patient)
        assert queue.submit("hush", "blue", "h100", nodes=2) == "Admitted"
        assert queue.submit("sweep", "red", "h100", gpus=4) == "Waiting"

        red, expected = member(RED), {"red": (8, 0, 0, 0, 1), "blue": (8, 16, 8, None, None)}
        eventually(lambda: figures(red.queue()) == expected)
        assert "hush" not in red.queue().model_dump_json()
        assert red.queue("red").notes == []
        assert figures(member("red@example.com").queue()) == expected
        assert figures(member(BLUE).queue())["blue"] == (8, 16, 8, 1, 0)
        answer = red.why("sweep")
        assert (answer.cause, answer.notes) == ("quota_lent", [])
        capsys.readouterr()
        print_queues(red.queue())
        pages.shown("docs/queues.md", "accelfleet queue").check(capsys.readouterr().out)
        print_answer(answer)
        pages.shown("docs/queues.md", "accelfleet why").check(capsys.readouterr().out)
        with pytest.raises(BadRequest, match="no job 'hush' in team-red, and you may not look"):
            red.why("hush")
        with pytest.raises(DeployError, match="may not read the jobs in team-blue"):
            red.why("hush", team="blue")
        with pytest.raises(DeployError, match="may not read the jobs of any team"):
            member("strangers").queue()
        hidden = {"pods": "", "secrets": "", "events": "", "jobs": "batch"}
        for plural, group in (hidden | {"workloads": "kueue.x-k8s.io"}).items():
            for verb, space in [("get", "team-blue"), ("list", "team-blue"), ("list", None)]:
                assert not managers.allows(RED, verb, plural, space, group)

        later = member(RED, parse_fleet(renamed(DATA)))
        assert f"{new('c/h100')} is lent out to {new('blue')}" in later.why("sweep").why
        l4 = {"machine": "g2-standard-96", "nodes": 2, "fallbacks": [{"machine": H100["machine"]}]}
        falling = DATA | {"clusters": {"c": {"kind": "gke", "pools": {"h100": l4}}}}
        found = member(RED, parse_fleet(falling)).queue("blue")
        assert (figures(found), len(found.notes)) == ({"blue": expected["blue"]}, 1)

        # The command, with a list of kubeconfigs, a plugin, and no Pulumi or cloud to be found.
        (tmp_path / "fleet.yaml").write_text(yaml.safe_dump(DATA))
        (own := tmp_path / "own").mkdir()
        first = config(own / "first", plugin(own, PLUGIN, TOKEN=managers.tokens[RED]), server)
        second = config(tmp_path / "second", {"token": "shadowed"})
        paths = os.pathsep.join(map(str, [tmp_path / "none", first, second]))
        words = ["-m", "accelfleet.cli", "queue", "fleet.yaml", "--context", "mine"]
        env = {"KUBECONFIG": paths, "HOME": str(own), "PATH": ""}
        done = subprocess.run(
            [sys.executable, *words], cwd=tmp_path, env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        assert "blue c/h100 8 16 8 ? ?" in " ".join(done.stdout.split())
        (asked,) = (own / "plugin.runs").read_text().splitlines()
        assert json.loads(asked)["kind"] == "ExecCredential"
        with pytest.raises(DeployError, match="Sign in again"):
            stale = config(tmp_path / "stale", {"token": "expired"}, server)
            TeamMember(FLEET, "mine", kubeconfig=[stale]).queue()

        # Before the `up` that gives the right, the team's own namespace still says much.
        binding = f"{managers.path(RBAC, 'ClusterRoleBinding')}/accelfleet-queue-reader"
        assert managers.request("DELETE", binding).ok
        found = member(RED).queue("red")
        assert figures(found) == {"red": (None, 0, None, 0, 1)}
        assert "may not list clusterqueues" in found.notes[0]
        answer = red.why("sweep")
        assert answer.cause == "unknown" and "insufficient" in answer.quote


def test_task_governances_teams_get_the_same_rights(managers, member):
    """AWS makes the namespace and the queues, under names of its own."""
    pools = {"gpu": {"machine": "ml.g5.12xlarge", "nodes": 2}}
    fleet = parse_fleet(
        {
            "name": "lab",
            "aws": {"region": "us-west-2"},
            "clusters": {"c": {"kind": "hyperpod", "pools": pools}},
            "teams": {"red": {"quota": {"c/gpu": 4}, "trusted": True}},
        }
    )
    made = registered(
        lambda: TaskGovernance(
            "x",
            fleet.sharing("c"),
            pools=fleet.pools_of("c"),
            cluster_arn="arn:aws:sagemaker:us-west-2:123456789012:cluster/abcdefghijkl",
            eks_cluster_name="lab-c",
            access=AwsAccess("us-west-2"),
        )
    )
    space, gpus = "hyperpod-ns-red", {"name": "nvidia.com/gpu", "nominalQuota": 4}
    group = {"coveredResources": [gpus["name"]]}
    group["flavors"] = [{"name": "ml.g5.12xlarge", "resources": [gpus]}]
    theirs = {"apiVersion": KUEUE, "kind": "ClusterQueue", "spec": {"resourceGroups": [group]}}
    with Queue(managers):
        managers.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": space}})
        managers.apply(theirs | {"metadata": {"name": f"{space}-clusterqueue"}})
        for item in objects_of(made):
            managers.apply(item)
        red = member(RED, fleet, "arn:aws:eks:us-west-2:123456789012:cluster/lab-c")
        assert figures(red.queue()) == {"red": (4, 0, 0, 0, 0)}


SEVERAL = parse_fleet(
    DATA
    | {
        "aws": {"region": "us-west-2"},
        "clusters": DATA["clusters"]
        | {
            "theirs": {"kind": "gke", "existing": "us-central1-a/prod", "pools": {"h100": H100}},
            "named": {"kind": "eks", "cloud_name": "serving", "region": "us-east-2"},
            "now": {"kind": "hyperpod", "renamed_from": "then", "cloud_name": "pod"},
            "slurm": {
                "kind": "hyperpod-slurm",
                "pools": {"head": {"machine": "ml.m5.xlarge", "nodes": 1, "role": "controller"}},
            },
        },
    }
)


@pytest.mark.parametrize(
    ("entry", "asked", "cluster"),
    [
        (GKE, None, "c"),
        ("gke_acme-ml-prod_us-central1-a_prod", None, "theirs"),
        ("arn:aws:eks:us-east-2:123456789012:cluster/serving", None, "named"),
        ("lab-then.us-west-2.eksctl.io", None, "now"),
        ("lab-c", None, "c"),
        ("tunnel", "named", "named"),
    ],
)
def test_a_context_is_matched_to_its_cluster(tmp_path, entry, asked, cluster):
    files = [config(tmp_path / "config", {}, entry=entry)]
    assert TeamMember(SEVERAL, "mine", cluster=asked, kubeconfig=files).cluster == cluster


@pytest.mark.parametrize(
    ("entry", "asked", "said"),
    [
        ("tunnel", None, "Add --cluster with one of: c, theirs, named, now"),
        ("arn:aws:eks:us-west-2:123456789012:cluster/serving", None, "serving in us-east-2"),
        (GKE, "theirs", "theirs is prod in"),
        (GKE, "slurm", "squeue"),
        (GKE, "thiers", "Did you mean 'theirs'"),
    ],
)
def test_a_context_of_another_cluster_is_refused(tmp_path, entry, asked, said):
    files = [config(tmp_path / "config", {}, entry=entry)]
    with pytest.raises(BadRequest, match=said):
        TeamMember(SEVERAL, "mine", cluster=asked, kubeconfig=files)


def test_a_kubeconfig_that_cannot_serve_says_why_and_quotes_no_secret(tmp_path):
    def refusal(path, context="mine"):
        with pytest.raises(DeployError) as raised:
            TeamMember(FLEET, context, kubeconfig=[path]).queue()
        assert "hush" not in str(raised.value)
        return str(raised.value)

    path = tmp_path / "config"
    assert "There is no context 'mine' in" in refusal(path)
    assert "Is a directory" in refusal(tmp_path)
    assert "Did you mean 'mine'" in refusal(config(path, {}), "mien")
    assert "no cluster with a `server`" in refusal(config(path, {}, {}))
    assert "has `as`" in refusal(config(path, {"as": "admin"}))
    for text in ("users:\n- {token: hush", "users: [hush]", "hush"):
        path.write_text(text)
        assert "This is not a kubeconfig" in refusal(path)
    expired = plugin(tmp_path, "#!/bin/sh\necho hush; echo 'Token has expired' >&2; exit 255")
    assert "failed: Token has expired. If" in refusal(config(path, expired))
    assert "no credential" in refusal(config(path, plugin(tmp_path, "#!/bin/sh\necho hush")))
    (tmp_path / "plugin").unlink()
    assert "is not installed" in refusal(path)
