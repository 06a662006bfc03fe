"""Each file names an xdist group. Those that share a costly fixture name the same one."""

import os

import pytest

from tests.cluster.services import S3, Postgres
from tests.cluster.support import Cluster
from tests.operation.support import team_on


@pytest.fixture(scope="session")
def postgres(tmp_path_factory):
    with Postgres(tmp_path_factory.mktemp("postgres") / "own") as postgres:
        yield postgres


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with S3(tmp_path_factory.mktemp("s3") / "own") as s3:
        yield s3


@pytest.fixture(scope="session")
def cluster(seed, postgres, tmp_path_factory):
    """For the tests that leave both nodes as they found them."""
    settings = {"grpc_port": 0, "shelve_after": 1, "caller_allow": "127.0.0.1"}
    with Cluster(tmp_path_factory.mktemp("cluster"), postgres, **settings) as cluster:
        yield cluster


@pytest.fixture
def a(cluster):
    return cluster.nodes["a"]


@pytest.fixture
def b(cluster):
    return cluster.nodes["b"]


@pytest.fixture
def team(a):
    with team_on(a, f"t{os.urandom(4).hex()}") as team:
        yield team
