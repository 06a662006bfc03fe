"""A pause at a timeout goes ahead after Unavailable, so no answer may raise anything else."""

import socket
from types import SimpleNamespace

import pytest

from sandlot.server.agent.wire import HEADER, Frame, text, u32
from sandlot.server.errors import Unavailable
from sandlot.server.sandboxes.machines import greet

FAILURE = u32(5) + text("hello")


@pytest.mark.parametrize(
    "answer",
    [HEADER.pack(len(FAILURE), Frame.ERROR) + FAILURE, HEADER.pack(0, Frame.ITEM), b"\xff" * 5],
)
async def test_a_wrong_answer_counts_as_none(answer):
    ours, its = socket.socketpair(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK)

    async def dial_agent():
        return ours

    with its:
        its.send(answer)
        with pytest.raises(Unavailable, match="broken"):
            await greet(SimpleNamespace(dial_agent=dial_agent))
