import pytest

from tests.ports.support import serving


@pytest.fixture(scope="module")
def public(server):
    with serving(server) as sandbox:
        yield sandbox


@pytest.fixture(scope="module")
def private(server):
    with serving(server, allow_public_traffic=False) as sandbox:
        yield sandbox
