"""Each file's tests share a server, inside the world's `near`. Its VMs are emulated."""

from contextlib import ExitStack

import pytest

from sandlot import Sandlot
from tests.network.world import World, inside
from tests.runtimes.seed import seed
from tests.runtimes.support import SETTINGS, create_on


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    seed()  # while there is still a way out
    with World(tmp_path_factory.mktemp("world")) as world, inside(world.near):
        yield world


@pytest.fixture(scope="module")
def settings():
    return {}


@pytest.fixture(scope="module")
def server(world, settings):
    with world.server(source=seed(), **SETTINGS | settings) as server:
        yield server


@pytest.fixture
def client(server):
    return Sandlot(**server.options)


@pytest.fixture(scope="module")
def isolation():
    return "microvm"


@pytest.fixture
def create(server, isolation):
    with ExitStack() as stack:

        def create(template="base", **body):
            body = {"isolation": isolation} | body
            return stack.enter_context(create_on(server, template, **body))

        yield create
