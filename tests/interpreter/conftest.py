import uuid

import pytest

from tests import harness
from tests.interpreter.seed import seed


@pytest.fixture(scope="session")
def interpreter(tmp_path_factory):
    """A server that has code-interpreter-v1. Calls reach it through its `options`."""
    data_dir = tmp_path_factory.mktemp("interpreter") / f"data-{uuid.uuid4().hex[:8]}"
    with harness.running_server(data_dir, seed(), pool_size=0) as server:
        yield server
