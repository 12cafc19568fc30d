"""A fleet with each way to sign in, and outputs such as its `up` leaves."""

from accelfleet.config.file.loader import parse_fleet
from accelfleet.config.outputs import ClusterOutputs, FleetOutputs

ROLE = "arn:aws:iam::123456789012:role/red"
SSO = "arn:aws:iam::123456789012:role/aws-reserved/sso.amazonaws.com/AWSReservedSSO_Blue_0123abcd"
_GPU = {"machine": "ml.g5.12xlarge", "nodes": 2}
_HEAD = {"machine": "ml.m5.xlarge", "nodes": 1}
DATA = {
    "name": "lab",
    "aws": {"region": "us-west-2", "profile": "ml", "role_arn": ROLE.replace("red", "deployer")},
    "gcp": {"project": "acme-ml", "zone": "us-central1-b"},
    "clusters": {
        "train": {"kind": "hyperpod", "cloud_name": "pod", "pools": {"gpu": _GPU}},
        "jax": {
            "kind": "gke",
            "pools": {
                "v6e": {"tpu": "v6e-16", "slices": 1},
                "cpu": {"machine": "n2-standard-8", "nodes": 1},
            },
        },
        "slurm": {
            "kind": "hyperpod-slurm",
            "pools": {
                "head": _HEAD | {"role": "controller"},
                "door": _HEAD | {"role": "login"},
                "gpu": _GPU,
            },
        },
    },
    "teams": {
        "red": {
            "quota": {"train/gpu": 4, "jax/v6e": 16, "jax/cpu": 2},
            "access": {"iam_roles": [ROLE], "google_groups": ["red@example.com"]},
        },
        "blue": {"quota": {"train/gpu": 4}, "access": {"iam_roles": [SSO]}},
    },
}
FLEET = parse_fleet(DATA)


def outputs_of(fleet, **more):
    clusters, teams = {}, {}
    for name, spec in fleet.clusters.items():
        clusters[name] = ClusterOutputs(
            kind=spec.kind,
            name=fleet.cloud_name(name),
            id=name,
            location="us-central1" if spec.kind == "gke" else "us-west-2",
            ssm_target_prefix="sagemaker-cluster:abcdefghijkl_",
            **more,
        )
        if fleet.queues_of(name) != "none":
            own = fleet.sharing(name).team_outputs(spec.kind, fleet.pools_of(name))
            for team, one in own.items():
                teams.setdefault(team, {})[name] = one
    return FleetOutputs(clusters=clusters, pools=fleet.named_pools(), teams=teams)
