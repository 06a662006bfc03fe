"""Each of these tests, and every process that it starts, is inside the world's `near`."""

from contextlib import ExitStack

import pytest

from sandlot import Sandlot
from tests.network.world import World, inside


@pytest.fixture(scope="module")
def world(seed, tmp_path_factory):
    with World(tmp_path_factory.mktemp("world")) as world, inside(world.near):
        yield world


@pytest.fixture(scope="module")
def settings():
    return {}


@pytest.fixture(scope="module")
def server(world, settings):
    with world.server(pool_size=1, **settings) as server:
        yield server


@pytest.fixture
def client(server):
    return Sandlot(**server.options)


@pytest.fixture
def create(world, client):
    for record in (world.requests, world.queries, world.connections):
        record.clear()
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(client.Sandbox.create(**options))
