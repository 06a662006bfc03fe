import uuid
from contextlib import ExitStack

import pytest

from tests import harness
from tests.templates.registry import by_password, certify, running_registry, serving


@pytest.fixture(scope="session")
def registry(tmp_path_factory):
    """It asks for no login. Tests push to it."""
    with running_registry(tmp_path_factory.mktemp("registry")) as running:
        yield running


@pytest.fixture(scope="session")
def private_registry(registry):
    """The same images, behind a password."""
    folder = registry.storage.parent
    with running_registry(folder, by_password(folder)) as running:
        yield running


@pytest.fixture(scope="session")
def keys(tmp_path_factory):
    return certify(tmp_path_factory.mktemp("keys"))


@pytest.fixture
def serve():
    """Starts an HTTP server that lasts for the test."""
    with ExitStack() as stack:
        yield lambda answer, **options: stack.enter_context(serving(answer, **options))


@pytest.fixture(scope="module")
def pulling_server(seed, tmp_path_factory):
    """A server that may reach registries on 127.0.0.1."""
    data_dir = tmp_path_factory.mktemp("pulling") / f"data-{uuid.uuid4().hex[:8]}"
    with harness.running_server(data_dir, pool_size=0, caller_allow="127.0.0.1") as server:
        yield server
