"""The server's reading of an agent's replies, which a guest's root can forge."""

import asyncio
import re
import socket
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sandlot.server.agent import filesystem, processes, wire
from sandlot.server.agent.binary import SOURCE
from sandlot.server.agent.channel import Agent
from sandlot.server.agent.wire import HEADER, MAX_FRAME, AgentError, Frame, MalformedReply, Reader
from sandlot.server.api import filesystem_service
from sandlot.server.errors import SandboxUnreachable, SandlotError, TooLarge
from sandlot.server.sandboxes.files import Entry

seeded = settings(derandomize=True, database=None, deadline=None)

PROTOCOL_H = re.sub(r"/\*.*?\*/", "", (SOURCE / "protocol.h").read_text(), flags=re.DOTALL)
REPLIES = [kind for kind in Frame if kind >= Frame.OK]

u32s, u64s = st.integers(0, 2**32 - 1), st.integers(0, 2**64 - 1)
names = st.binary(max_size=20).map(lambda b: b.replace(b"\0", b"").decode(errors="surrogateescape"))
# Payloads made of real fields get much further into a parser than noise does.
fields = st.one_of(
    st.integers(0, 6).map(wire.u8),
    u32s.map(wire.u32),
    u64s.map(wire.u64),
    names.map(wire.text),
    st.binary(max_size=12),
)
payloads = st.lists(fields, max_size=12).map(b"".join)


def frame(kind, payload=b""):
    return HEADER.pack(len(payload), kind) + payload


frames = st.builds(frame, st.sampled_from(REPLIES) | st.integers(0, 255), payloads)
replies = st.lists(frames | st.binary(max_size=8), max_size=5).map(b"".join)


def against(pieces, operation):
    """Runs `operation` against an agent that sends `pieces` and hangs up."""

    async def explain(error):
        return SandboxUnreachable(str(error))

    async def main():
        ours, theirs = socket.socketpair(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK)

        async def dial():
            return ours

        async def speak():
            with suppress(OSError):
                for piece in pieces:
                    await asyncio.get_running_loop().sock_sendall(theirs, piece)
                    await asyncio.sleep(0)
                theirs.shutdown(socket.SHUT_WR)

        with ours, theirs:
            speaker = asyncio.create_task(speak())
            try:
                return await asyncio.wait_for(operation(Agent(dial, explain)), 30)
            finally:
                speaker.cancel()
                await asyncio.wait([speaker])

    return asyncio.run(main())


async def stat(agent):
    return await filesystem.stat(agent, "/")


async def children(agent):
    return [child async for child in filesystem.children(agent, "/")]


async def read(agent):
    async with filesystem.read(agent, "/f", 0, None) as download:
        return b"".join([chunk async for chunk in download.chunks])


async def watch(agent):
    async with filesystem.watch(agent, "/", True, True) as events:
        while True:
            await events.next(30)


async def listen(agent):
    async with processes.attach(agent, 2, None, resumable=True, key=1) as listener:
        while not isinstance(event := await listener.next(30), processes.Exit):
            pass
        return event


OPERATIONS = {
    "stat": stat,
    "children": children,
    "read": read,
    "watch": watch,
    "listen": listen,
    "running": processes.running,
    "accounts": lambda agent: filesystem.accounts(agent, 0),
    "poll": lambda agent: filesystem.poll_watcher(agent, "w", 0, key=1),
    "feed": lambda agent: processes.feed(agent, 2, processes.Input.PIPE, b"x", key=1),
}


def c_enum(name):
    """Without each member's prefix."""
    members, value = {}, -1
    body = re.search(rf"enum {name} {{(.*?)}}", PROTOCOL_H, re.DOTALL)[1]
    for member, given_value in re.findall(r"[A-Z]+_(\w+)(?: = (\d+))?", body):
        members[member] = value = int(given_value) if given_value else value + 1
    return members


@pytest.mark.parametrize(
    ("name", "twin"),
    [
        ("frame", Frame),
        ("stream", processes.Stream),
        ("input", processes.Input),
        ("exit_flag", processes.Cause),
        ("event", filesystem.EventType),
    ],
)
def test_c_and_python_number_alike(name, twin):
    assert c_enum(name) == {member.name: member.value for member in twin}


def test_c_and_python_frame_alike():
    assert f"#define FRAME_HEADER {HEADER.size} " in PROTOCOL_H
    assert f"#define FRAME_MAX ({MAX_FRAME >> 20}u << 20)" in PROTOCOL_H
    assert [processes._select(each)[0] for each in (7, "tag")] == [
        c_enum("selector")[by] for by in ("PID", "TAG")
    ]


@seeded
@given(u32s, st.integers(-(2**63), 2**63 - 1), st.binary(), names, st.binary())
def test_fields_survive_the_round_trip_and_no_shorter_payload_does(small, large, data, name, later):
    def parse(reader):
        return reader.u32(), reader.i64(), reader.blob(), reader.text()

    payload = wire.u32(small) + wire.u64(large) + wire.blob(data) + wire.text(name)
    reader = Reader(payload + later)
    assert (*parse(reader), reader.rest()) == (small, large, data, name, later)
    for size in range(len(payload)):
        with pytest.raises(MalformedReply):
            parse(Reader(payload[:size]))


@pytest.mark.parametrize("value", [b"", b"a", b"a\0b\0", b"\0\0"])
def test_text_has_one_nul_at_its_end(value):
    with pytest.raises(MalformedReply):
        Reader(wire.blob(value)).text()


@pytest.mark.parametrize("name", OPERATIONS)
@settings(seeded, max_examples=60)
@given(st.sampled_from([b"", frame(Frame.OK, bytes(36))]), replies)
def test_any_reply_gives_a_result_or_an_error_that_the_edge_knows(name, opening, reply):
    try:
        outcome = against([opening + reply], OPERATIONS[name])
    except Exception as error:
        outcome = error
    assert isinstance(outcome, SandlotError | AgentError) or not isinstance(outcome, Exception)


@seeded
@given(st.lists(u32s, min_size=5, max_size=5), st.integers(0, 2**63 - 1), u64s, names, names)
def test_any_status_can_be_sent_to_a_client(numbers, size, seconds, target, key):
    payload = b"".join(map(wire.u32, numbers[:4])) + wire.u64(size) + wire.u64(seconds)
    payload += wire.u32(numbers[4]) + wire.text(target)
    payload += wire.text(f"k{key}") + wire.blob(b"\xff") + wire.text("")
    status = against([frame(Frame.OK, payload)], stat)
    entry = filesystem_service._entry(Entry(f"/{target}", status, "user", "user"))
    assert type(entry).from_json(entry.to_json()).size == size


@seeded
@given(st.lists(st.binary(max_size=50), max_size=5), st.integers(1, 40))
def test_frames_are_the_same_however_they_are_split(chunks, step):
    reply = frame(Frame.OK, bytes(36)) + b"".join(frame(Frame.DATA, c) for c in chunks)
    reply += frame(Frame.OK)
    pieces = [reply[at : at + step] for at in range(0, len(reply), step)]
    assert against(pieces, read) == b"".join(chunks)
    with pytest.raises(SandboxUnreachable):
        against(pieces[:-1], read)


def test_an_oversized_frame_is_refused_before_it_is_read():
    with pytest.raises(MalformedReply):
        against([HEADER.pack(MAX_FRAME + 1, Frame.OK)], stat)


def test_an_absurd_error_number_is_still_an_error():
    with pytest.raises(AgentError, match="unknown error"):
        against([frame(Frame.ERROR, wire.u32(2**32 - 1) + wire.text("stat"))], stat)


@pytest.mark.parametrize(
    ("name", "item", "error"),
    [
        ("children", wire.text("n") + bytes(36) + wire.text("") * 2, TooLarge),
        ("running", wire.u32(2) + wire.text("") + wire.blob(b""), TooLarge),
        ("poll", wire.u8(1) + wire.text("n") + bytes(36) + wire.text("") * 2, MalformedReply),
    ],
    ids=["children", "running", "poll"],
)
def test_an_endless_listing_is_cut_off(name, item, error):
    padded = frame(Frame.ITEM, item + bytes(1 << 20))
    with pytest.raises(error):
        against(iter(lambda: padded, None), OPERATIONS[name])
