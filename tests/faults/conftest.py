from contextlib import closing

import pytest

from sandlot import RetryPolicy
from tests.faults.proxy import FaultyProxy
from tests.integration.flavours import SandlotAsync, SandlotSync

QUICK = RetryPolicy(backoff=0.005, max_backoff=0.05, stall_timeout=1.5)


@pytest.fixture(params=[SandlotSync, SandlotAsync], ids=["sync", "async"])
def create_ours(request):
    with request.param.factory() as create:
        yield create


@pytest.fixture
def proxy(server):
    with closing(FaultyProxy(server.port)) as proxy:
        yield proxy


@pytest.fixture
def box(server, proxy, create_ours):
    """A sandbox that our SDK reaches through `proxy`."""
    box = create_ours(api_url=proxy.url, retries=QUICK)
    yield box
    server.api.delete(f"/sandboxes/{box.sandbox_id}")
