import uuid

import pytest
from e2b import Volume

from tests.volumes.support import Raw


@pytest.fixture
def name(server):
    """An unused name. A volume that has it after the test is deleted."""
    name = f"test-{uuid.uuid4().hex[:12]}"
    yield name
    assert server.api.delete(f"/volumes/{name}").status_code in (204, 404)


@pytest.fixture
def raw(server, name):
    return Raw(server, name)


@pytest.fixture
def volume(raw):
    """The same volume as `raw`, in the official client."""
    return Volume.connect(raw.id)
