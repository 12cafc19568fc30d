"""No fleet key, and no type of resource that we register, is without a verdict."""

import types
import typing

import pytest
from pydantic import BaseModel

from accelfleet import kinds
from accelfleet.components import Fleet
from accelfleet.config import FleetSpec, load_fleet
from accelfleet.config.aws.filesystem import Filesystem
from accelfleet.config.eks.cluster import EksPoolSpec, EksSpec
from accelfleet.config.gke.cluster import GkeSpec
from accelfleet.config.gke.pool import GkePoolSpec
from accelfleet.config.hyperpod.eks import HyperPodSpec, SharedLustre
from accelfleet.config.hyperpod.pool import HyperPodPoolSpec, RestrictedPoolSpec, SlurmPoolSpec
from accelfleet.config.hyperpod.slurm import SlurmSpec
from accelfleet.config.teams import TeamSpec
from accelfleet.config.tpu.request import TpuRequestSpec
from accelfleet.kinds import teams
from accelfleet.kinds.aws import holdings as aws
from accelfleet.kinds.eks import holdings as eks
from accelfleet.kinds.gke import holdings as gke
from accelfleet.kinds.hyperpod import holdings as hyperpod
from accelfleet.kinds.tpu import holdings as tpu
from support.mocks import registered
from support.tools import STACKS

HELD_AS = {
    EksSpec: [eks.CLUSTER],
    EksPoolSpec: [eks.GROUP],
    HyperPodSpec: [hyperpod.CLUSTER],
    SlurmSpec: [hyperpod.CLUSTER],
    HyperPodPoolSpec: [hyperpod.GROUP],
    RestrictedPoolSpec: [hyperpod.GROUP],
    SlurmPoolSpec: [hyperpod.GROUP],
    SharedLustre: [hyperpod.SHARED_FILESYSTEM],
    Filesystem: [aws.FILESYSTEM],
    GkeSpec: [gke.CLUSTER],
    GkePoolSpec: [gke.NODE_POOL],
    TpuRequestSpec: [tpu.REQUEST],
    TeamSpec: [teams.NAMESPACE, teams.QUOTA],
}
BY_THE_APIS_FIELDS = (eks.GROUP, hyperpod.CLUSTER, hyperpod.GROUP, gke.NODE_POOL, teams.QUOTA)
"""Their `overrides` are judged field by field, as the request's own are."""


def models_in(annotation):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    elif typing.get_origin(annotation) or isinstance(annotation, types.UnionType):
        for argument in typing.get_args(annotation):
            yield from models_in(argument)


def without_a_verdict(model, sorts, prefix=""):
    for name, field in model.model_fields.items():
        path, inner = prefix + name, list(models_in(field.annotation))
        if inner and all(one in HELD_AS for one in inner):
            for one in inner:
                yield from without_a_verdict(one, HELD_AS[one])
        elif lacking := [sort for sort in sorts if not sort.row_of(path)]:
            if inner:
                for one in inner:
                    yield from without_a_verdict(one, lacking, f"{path}.")
            elif not (name == "overrides" and set(lacking) <= set(BY_THE_APIS_FIELDS)):
                yield f"{lacking[0].id}: {path}"


def test_every_key_of_the_fleet_model_has_a_verdict():
    clusters = [eks.CLUSTER, hyperpod.CLUSTER, gke.CLUSTER, tpu.REQUEST]
    assert sorted(set(without_a_verdict(FleetSpec, clusters, "fleet."))) == []


def test_a_new_key_would_be_found():
    class Newer(EksPoolSpec):
        turbo: bool = False

    assert list(without_a_verdict(Newer, [eks.GROUP])) == ["eks.pool: turbo"]


@pytest.mark.parametrize("name", ["aws-full", "gcp-full", "research"])
def test_every_type_that_the_examples_register_has_a_verdict(name, cloud):
    fleet = load_fleet(STACKS / f"{name}.yaml")
    tokens = {one.type for one in registered(lambda: Fleet(name, fleet)) if one.request.custom}
    assert len(tokens) > 10
    assert [t for t in tokens if not (kinds.native(t) or kinds.is_harmless(t))] == []


def test_the_ids_that_ledgers_hold_never_change():
    assert {sort.id for sort in kinds.KIND_OF} >= set(
        """eks.cluster eks.pool fsx hyperpod.cluster hyperpod.pool hyperpod.scaler
        hyperpod.filesystem hyperpod.metrics gke.cluster gke.pool gke.registry gke.bucket
        tpu.request teams.namespace teams.quota""".split()  # noqa: SIM905
    )
