"""A write to a secret whose answers are lost takes effect once."""

import asyncio
import inspect

import pytest

from sandlot import Sandlot
from tests.faults.conftest import QUICK
from tests.faults.proxy import Fault
from tests.faults.test_faulty_proxy import lose_replies


@pytest.mark.parametrize("kind", ["Secret", "AsyncSecret"])
def test_a_retried_create_update_and_destroy_take_effect_once(proxy, kind):
    secrets = getattr(Sandlot(api_url=proxy.url, retries=QUICK), kind)

    def call(method, *arguments):
        result = getattr(secrets, method)("retried", *arguments)
        return asyncio.run(result) if inspect.iscoroutine(result) else result

    assert lose_replies(proxy, lambda: call("create", "one")).version == 1
    assert lose_replies(proxy, lambda: call("update", "two")).version == 2
    assert lose_replies(proxy, lambda: call("destroy")) is True
    assert call("destroy") is False


def test_an_update_that_arrives_late_does_not_undo_a_newer_one(proxy):
    secrets = Sandlot(api_url=proxy.url, retries=QUICK).Secret
    secrets.create("late", "one")
    proxy.faults.append(Fault("stall", side="request"))
    secrets.update("late", "two")
    newest = secrets.update("late", "three", {"which": "newest"})
    proxy.deliver_late()
    assert secrets.get_info("late").version == newest.version == 3
    secrets.destroy("late")
