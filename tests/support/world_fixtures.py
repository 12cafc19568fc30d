"""Fixtures for the dynamic providers on the fake clouds of `world.py`."""

import pytest

from support.payloads import cluster
from support.world import Engine, World


@pytest.fixture
def world(tmp_path):
    with World(tmp_path / "world").entered() as entered:
        yield entered


@pytest.fixture
def host(world):
    """The ARN of a working cluster that is not under test."""
    arn = world.aws.create_cluster(**cluster(name="host"))["ClusterArn"]
    world.settle()
    world.calls.clear()
    return arn


@pytest.fixture
def engine(world):
    return Engine("HyperPodCluster")
