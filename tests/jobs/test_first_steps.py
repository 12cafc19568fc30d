"""The lines for a new member. tests/clouds/test_aws_cli.py runs those for AWS."""

import pytest

from accelfleet.config.file.loader import parse_fleet
from accelfleet.jobs.first_steps import first_steps
from accelfleet.jobs.options import JobError
from support.newcomers import DATA, FLEET, outputs_of
from support.renaming import new, renamed


def by_place(fleet=FLEET, outputs=None, **options):
    found = first_steps(fleet, outputs or outputs_of(fleet), **options)
    return {(one.team, one.cluster): one for one in found}


def test_each_team_gets_the_lines_of_its_own_clusters_and_never_the_deployers_identity():
    found = by_place(file="my fleet.yaml")
    assert list(found) == [
        ("blue", "train"),
        ("red", "train"),
        ("red", "jax"),
        (None, "slurm"),
    ]
    said = "".join(one.model_dump_json() for one in found.values())
    assert "deployer" not in said and "--profile" not in said
    jax, context = found["red", "jax"], "gke_acme-ml_us-central1_lab-jax"
    assert [jax.sign_in, jax.job, jax.queue] == [
        "gcloud container clusters get-credentials lab-jax --location us-central1 "
        "--project acme-ml --dns-endpoint",
        f"accelfleet job 'my fleet.yaml' jax/cpu --team red | kubectl --context {context} "
        "create -f -",
        f"accelfleet queue 'my fleet.yaml' --context {context} --team red",
    ]
    assert found[None, "slurm"].job.endswith("slurm/gpu --nodes 1 | sbatch")
    assert "--role-arn" not in found["blue", "train"].sign_in
    assert "AWSReservedSSO_" in found["blue", "train"].notes[0]
    assert list(by_place(team="blue")) == [("blue", "train"), (None, "slurm")]
    with pytest.raises(JobError, match="Did you mean 'blue'"):
        by_place(team="bleu")


def test_a_rename_that_is_not_applied_yet_keeps_the_clouds_names():
    found = by_place(parse_fleet(renamed(DATA)), outputs_of(FLEET))
    steps = found[new("red"), new("train")]
    assert "--name lab-train " in steps.sign_in and f"{new('train/gpu')} --team" in steps.job


@pytest.mark.parametrize("endpoint", ["https://203.0.113.7", "https://a.us-central1-a.gke.goog"])
def test_an_existing_cluster_is_reached_where_the_stack_reaches_it(endpoint):
    jax = DATA["clusters"]["jax"] | {"existing": "us-central1-a/prod"}
    fleet = parse_fleet(DATA | {"clusters": DATA["clusters"] | {"jax": jax}})
    line = by_place(fleet, outputs_of(fleet, endpoint=endpoint))["red", "jax"].sign_in
    assert ("--dns-endpoint" in line) == ("goog" in endpoint)
