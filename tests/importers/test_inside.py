"""What an import finds in a cluster's Kubernetes: Kueue, JobSet, and a lost stack's teams."""

import pytest
import yaml

from accelfleet.importers import inside
from accelfleet.importers.result import finish
from accelfleet.importers.source import Source
from accelfleet.sandbox.kubernetes import api, controllers
from accelfleet.sandbox.store import Store
from support.their_cluster import BARE, KUBECONFIG, NAME, SHARED, fleet, left_by, place


def imported(text=BARE, adopt=True):
    plain, source = yaml.safe_load(text), Source.of({}, "gke:prod")
    inside.add_to(plain, "main", KUBECONFIG, source, adopt)
    return finish(source, plain).fleet, " ".join(source.notes)


def test_a_cluster_with_neither_adds_nothing(cloud):
    assert imported() == (yaml.safe_load(BARE), "")


def test_someone_elses_queues_are_named_and_left(cloud):
    place(cloud, controllers.someone_elses())
    result, notes = imported()
    assert result["clusters"]["main"].items() >= {"kueue": "existing", "jobset": True}.items()
    assert not result.keys() & {"teams", "priorities"}
    assert "stay as they are: cluster-queue" in notes


@pytest.mark.parametrize(
    "shared",
    [
        SHARED,
        "teams: {red: {quota: {main/h100: 5, main/cpu: 7}, trusted: true}}",
        "teams: {red: {quota: {main/h100: 8, main/cpu: 0}, borrow: 0%, weight: 0}}",
        "teams: {red: {quota: {main/h100: 7, main/cpu: 20}, borrow: 33%}}",
    ],
)
def test_the_teams_come_back_with_the_same_objects(cloud, shared):
    before = left_by(fleet(BARE + shared))
    place(cloud, [*controllers.someone_elses(), *before])
    result, notes = imported()
    assert left_by(fleet(yaml.safe_dump(result))) == before
    assert "`identity`" in notes and "default `slots`" not in notes


def test_they_come_back_as_they_were_written(cloud):
    place(cloud, left_by(fleet()))
    assert imported()[0].items() >= yaml.safe_load(SHARED).items()


@pytest.mark.parametrize(
    ("text", "adopt", "said"),
    [
        (BARE, False, "add --adopt"),
        (BARE.replace("name: lab", "name: other"), True, "this one has other-main"),
        (BARE.replace("nodes: 4}", "nodes: 1}"), True, "make no valid fleet. teams."),
    ],
)
def test_teams_that_cannot_come_back_are_named(cloud, text, adopt, said):
    place(cloud, left_by(fleet()))
    result, notes = imported(text, adopt)
    assert "teams" not in result and said in notes and "blue, green, red" in notes


def test_a_missing_pool_and_other_slots_are_named(cloud):
    place(cloud, left_by(fleet(BARE + SHARED + "slots: {reserve: {cpu: 9}}")))
    result, notes = imported(BARE.replace("      slices: {tpu: v6e-16, slices: 4}\n", ""))
    assert result["teams"]["red"]["quota"] == {"main/h100": 8}
    assert "flavor slices" in notes and "The quotas on h100" in notes


@pytest.mark.parametrize("status", [403, 503])
def test_a_closed_api_is_a_note(cloud, status):
    with Store(cloud, 0).open() as fake:
        fake.objects(api.CLOSED)[NAME] = {"status": status}
    result, notes = imported()
    assert result == yaml.safe_load(BARE) and "may lack `kueue: existing`" in notes
