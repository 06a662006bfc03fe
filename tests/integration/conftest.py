import os
from contextlib import ExitStack, contextmanager

import pytest

from tests.integration.flavours import FLAVOURS
from tests.integration.raw import Envd


@contextmanager
def _surviving(server, sandbox_id):
    """Fails unless the agent still works afterwards, and shows any sanitizer's report."""
    # scripts/test-agent sends reports here. The descriptor keeps the folder after a crash.
    shm = os.open(f"/proc/{server.agent_pid(sandbox_id)}/root/dev/shm", os.O_DIRECTORY)
    envd = Envd(server, sandbox_id)
    try:
        yield envd
        reply = envd.call("List")
        for name in os.listdir(shm):  # noqa: PTH208
            if name.startswith("sanitizer."):
                with os.fdopen(os.open(name, os.O_NOFOLLOW, dir_fd=shm)) as report:
                    pytest.fail(report.read(), pytrace=False)
        assert reply.status_code == 200, reply.text
    finally:
        envd.http.close()
        os.close(shm)


@pytest.fixture(scope="session")
def factories(server):
    with ExitStack() as stack:
        yield {name: stack.enter_context(kind.factory()) for name, kind in FLAVOURS.items()}


@pytest.fixture(params=FLAVOURS)
def create_box(request, server, factories):
    """Creates sandboxes through each SDK in turn. They must outlive the test."""
    with ExitStack() as stack:

        def create(**options):
            box = factories[request.param](**options)
            stack.callback(box.kill)
            stack.enter_context(_surviving(server, box.sandbox_id))
            return box

        yield create


@pytest.fixture
def box(create_box):
    return create_box()


@pytest.fixture
def envd(server, sandbox):
    """A bare client for `sandbox`, which must outlive the test."""
    with _surviving(server, sandbox.sandbox_id) as client:
        yield client


@pytest.fixture(params=["sandlot_sync", "sandlot_async"])
def ours(request, server, factories):
    """A sandbox through each half of our own SDK, for what E2B's lacks."""
    box = factories[request.param]()
    yield box
    box.kill()
