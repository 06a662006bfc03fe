"""Each parser as a function of bytes that raises only for a fault, with inputs to start from."""

import asyncio
import functools
import json
import re
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from sandlot._shared import frames
from sandlot.server.agent import filesystem, processes
from sandlot.server.agent.channel import Agent
from sandlot.server.agent.processes import Output, Stream
from sandlot.server.agent.wire import AgentError, Frame, blob, text, u8, u32, u64
from sandlot.server.api import filesystem_service
from sandlot.server.egress import sniff
from sandlot.server.errors import SandboxUnreachable, SandlotError
from sandlot.server.interpreter.frames import Frames
from sandlot.server.interpreter.transcript import Transcript
from sandlot.server.sandboxes.files import Entry
from tests.unit.test_agent_wire import OPERATIONS, frame


class Target(NamedTuple):
    run: Callable[[bytes], None]
    seeds: list[bytes]


def _pieces(data, size):
    return [data[at : at + size] for at in range(0, len(data), size)]


async def _stat_for_a_client(agent):
    status = await filesystem.stat(agent, "/")
    filesystem_service._entry(Entry("/name", status, "user", "user")).to_json()


_OPERATIONS = [
    *OPERATIONS.values(),
    _stat_for_a_client,
    lambda agent: processes.exit_of(agent, 2),
    lambda agent: processes.has_done(agent, 1),
    lambda agent: filesystem.make_dir(agent, "/a", 0, 0, 1),
]
_loop = functools.cache(asyncio.new_event_loop)


def agent_replies(data):
    """The first byte picks the operation."""
    ours, theirs = socket.socketpair(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
    unused = [ours]

    async def dial():
        if not unused:
            raise ConnectionRefusedError
        return unused.pop()

    async def explain(error):
        return SandboxUnreachable(str(error))

    with ours, theirs, suppress(SandlotError, AgentError):
        theirs.sendall(data[1:])
        theirs.shutdown(socket.SHUT_WR)
        operation = _OPERATIONS[sum(data[:1]) % len(_OPERATIONS)]
        _loop().run_until_complete(operation(Agent(dial, explain)))


def _replies():
    entry = bytes(36) + text("/target") + text("key") + blob(b"value") + text("")
    done, opened = frame(Frame.OK), frame(Frame.OK, bytes(36))
    event = frame(Frame.ITEM, u8(1) + text("name") + entry)
    replies = (
        frame(Frame.OK, entry),
        frame(Frame.OK, u64(1) + blob(b"root:x:0:0::/:") + blob(b"root:x:0:")),
        frame(Frame.ERROR, u32(114) + text("repeat")),
        frame(Frame.ITEM, text("name") + entry) + done,
        frame(Frame.ITEM, u32(2) + text("tag") + blob(b"note")) + done,
        opened + frame(Frame.DATA, b"data") + done,
        opened + frame(Frame.OUTPUT, b"\0out") + frame(Frame.EXIT, bytes(8)),
        done + event,
        event + frame(Frame.OK, text("/")),
    )
    return [u8(number) + reply for number in range(len(_OPERATIONS)) for reply in replies]


def host_names(data):
    """A name is one that the peer sent, is safe to log and look up, and more bytes leave it."""
    for parse in (sniff.server_name, sniff.host_header):
        if name := parse(data):
            assert re.fullmatch(r"[a-z0-9_.-]{1,253}", name), name
            assert parse(data + b"\r\nHost: later.test\r\n\r\n") == name
            assert parse is sniff.server_name or name.encode() in data.lower()


def _hello(name):
    context, sent = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), ssl.MemoryBIO()
    with suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), sent, server_hostname=name).do_handshake()
    return sent.read()


def _forwarded(pieces):
    decoder = frames.Decoder()
    with suppress(ValueError):
        return b"".join(map(decoder.feed, pieces)), decoder.ended
    return None


def forward_frames(data):
    """The first byte is the size of each read, which must make no difference."""
    size, data = sum(data[:1]) + 1, data[1:]
    assert _forwarded([data]) == _forwarded(_pieces(data, size))
    framed = b"".join(map(frames.frame, _pieces(data, size))) + frames.END
    assert _forwarded(_pieces(framed, 7)) == (data, True)


def _cell(pieces):
    parser, transcript, said = Frames("id"), Transcript(), []
    for piece in pieces:
        for event in parser.feed(Output(Stream.STDOUT, piece)):
            transcript.add(event)
            said += event.data if isinstance(event, Output) else [event]
    return said, transcript.end([])


def kernel_frames(data):
    """As `forward_frames`. And whatever the kernel says, a client gets whole lines of ASCII."""
    size, data = sum(data[:1]) + 1, data[1:]
    said, lines = _cell([data])
    assert said == _cell(_pieces(data, size))[0]
    for line in lines.splitlines():
        assert re.fullmatch(rb'\{"type": ?"\w+",[ -~]*\}', line), line
        if line.startswith(b'{"type": '):  # the others hold the kernel's own JSON, unparsed
            json.loads(line)


def _kernel_output():
    def said(*bodies):
        return b"".join(b"\x1eid" + each + b"\n" for each in bodies)

    result = said(b'<{"text":', b'+"1"}', b"R")
    return [
        b"\x03before" + said(b"B1") + "é\x1e".encode() + result + said(b"Z") + b"after",
        b"\xff" + said(b"B", b'<{"name":"E"}', b"E", b"+" + b"x" * 4090) + result,
    ]


TARGETS = {
    "agent-replies": Target(agent_replies, _replies()),
    "host-names": Target(
        host_names,
        [_hello("a.site.test"), b"GET / HTTP/1.1\r\nHost: A.site.test.:80 \r\nA: b\r\n\r\n"],
    ),
    "forward-frames": Target(
        forward_frames, [b"\x02" + frames.frame(b"one") + frames.frame(b"two") + frames.END]
    ),
    "kernel-frames": Target(kernel_frames, _kernel_output()),
}
