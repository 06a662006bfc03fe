import asyncio
import socket

from sandlot.server.agent.channel import Channel
from sandlot.server.agent.wire import HEADER, Frame


async def test_a_flood_of_small_frames_lets_other_tasks_run():
    ours, agent = socket.socketpair()
    with ours, agent:
        ours.setblocking(False)
        agent.sendall(HEADER.pack(0, Frame.OUTPUT) * 5000)
        channel = Channel(ours, explain=None)
        await channel.receive()  # all the rest is now in its buffer
        other = asyncio.create_task(asyncio.sleep(0))
        for _ in range(100):
            await channel.receive()
        assert other.done()
