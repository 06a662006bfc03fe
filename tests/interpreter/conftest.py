import uuid

import pytest
from e2b import Template

from tests import harness
from tests.interpreter.seed import INTERPRETER, kernels_digest, seed


@pytest.fixture(scope="session")
def interpreter(tmp_path_factory):
    """A server that has code-interpreter-v1. Calls reach it through its `options`."""
    data_dir = tmp_path_factory.mktemp("interpreter") / f"data-{uuid.uuid4().hex[:8]}"
    with harness.running_server(data_dir, seed(), pool_size=0) as server:
        if (seed() / "kernels").read_text() != kernels_digest():  # its warm kernel is an old one
            again = Template().from_template(INTERPRETER)
            Template.build(again, INTERPRETER, memory_mb=2048, **server.options)
        yield server
