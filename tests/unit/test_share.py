"""One guest's share of the event loop."""

import asyncio
import time

from sandlot.server.egress.share import Share


def test_work_beyond_the_credit_waits_and_another_guests_does_not():
    async def main():
        order, busy = [], Share()

        async def work(name, share, seconds):
            async with share.turn():
                until = time.thread_time() + seconds
                while time.thread_time() < until:
                    pass
                order.append(name)

        await asyncio.gather(
            work("dear", busy, 0.1), work("next", busy, 0), work("other", Share(), 0)
        )
        return order

    assert asyncio.run(main()) == ["dear", "other", "next"]
