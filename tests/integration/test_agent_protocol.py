"""A real agent, spoken to directly: what no route uses yet, and what the server never sends."""

import errno
import os
import random
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from sandlot.server.agent.wire import (
    HEADER,
    MAX_FRAME,
    Frame,
    Reader,
    blob,
    text,
    texts,
    u8,
    u32,
    u64,
)
from sandlot.server.runtime import linux
from tests.harness import eventually

UNREAD = -1
OWNER = u32(1000) + u32(1000)
MALFORMED = (errno.EPROTO, "request")


class Connection:
    def __init__(self, connection):
        self.socket = connection

    def send(self, kind, *fields):
        payload = b"".join(fields)
        self.socket.sendall(HEADER.pack(len(payload), kind) + payload)
        return self

    def _read(self, size):
        data = b""
        while len(data) < size:
            more = self.socket.recv(size - len(data))
            assert more, "the agent hung up"
            data += more
        return data

    def receive(self):
        size, kind = HEADER.unpack(self._read(HEADER.size))
        return kind, Reader(self._read(size))

    def expect(self, wanted):
        kind, reply = self.receive()
        assert kind == wanted, reply.rest()
        return reply

    def error(self):
        reply = self.expect(Frame.ERROR)
        return reply.u32(), reply.text()

    def joined(self):
        """The pid, the offset that output starts at, and the bytes dropped before it."""
        reply = self.expect(Frame.OK)
        return reply.u32(), reply.size(), reply.size()

    def output(self):
        data = b""
        while (frame := self.receive())[0] == Frame.OUTPUT:
            data += frame[1].rest()[1:]
        assert frame[0] == Frame.EXIT
        return data


@pytest.fixture
def dial(server, sandbox, envd):
    pidfd = os.pidfd_open(server.agent_pid(sandbox.sandbox_id))
    with ExitStack() as stack:
        stack.callback(os.close, pidfd)
        # The socket's name exists only in the sandbox's network namespace.
        inside = stack.enter_context(ThreadPoolExecutor(1))
        inside.submit(linux.setns, pidfd, linux.CLONE_NEWNET).result()

        def connect():
            connection = stack.enter_context(inside.submit(socket.socket, socket.AF_UNIX).result())
            connection.settimeout(15)
            connection.connect("\0sandlot-agent")
            return Connection(connection)

        yield connect


def launch(name, script, stdin=0):
    return b"".join(
        (
            *(text(name), text(""), blob(b'["sh", [], {}, null]'), u64(0), OWNER, u32(1), u32(27)),
            *(text("/tmp"), texts(["/bin/sh", "-c", script]), texts(["PATH=/bin"])),
            *(u8(stdin), u32(0), u32(0)),
        )
    )


def by_id(name):
    return u8(2) + u32(0) + text(name)


REQUESTS = {
    Frame.ACCOUNTS: u64(0),
    Frame.START: launch("new", "true"),
    Frame.ATTACH: u64(0) + by_id("a"),
    Frame.SIGNAL: u32(15) + by_id("a"),
    Frame.INPUT: u8(1) + by_id("a"),
    Frame.CLOSE_STDIN: by_id("a"),
    Frame.RESIZE: u32(80) + u32(24) + by_id("a"),
    Frame.STAT: text("/tmp"),
    Frame.LIST: text("/tmp"),
    Frame.MAKE_DIR: text("/tmp/d") + OWNER,
    Frame.MOVE: text("/tmp/d") + text("/tmp/e") + OWNER,
    Frame.REMOVE: text("/tmp/e"),
    Frame.READ: text("/etc/passwd") + u64(0) + u64(-1),
    Frame.WRITE: text("/tmp/f") + OWNER + blob(text("k") + blob(b"v") + text("")),
    Frame.WATCH: text("w") + text("/tmp") + u8(1) + u8(1),
    Frame.WATCH_POLL: text("w"),
    Frame.WATCH_REMOVE: text("w"),
}


def test_hello_gives_the_version_and_ignores_fields_from_the_future(dial):
    assert dial().send(Frame.HELLO, b"later").expect(Frame.OK).u32() == 1


def test_a_start_that_is_repeated_joins_the_first(dial, envd):
    request = launch("once", "echo ran >>count; echo begun; cat", stdin=1)
    first, second = dial().send(Frame.START, request), dial().send(Frame.START, request)
    assert first.joined() == (joined := second.joined())
    dial().send(Frame.CLOSE_STDIN, by_id("once")).expect(Frame.OK)
    assert first.output() == second.output() == b"begun\n"
    after_the_end = dial().send(Frame.START, request)
    assert (after_the_end.joined(), after_the_end.output()) == (joined, b"begun\n")
    assert envd.get("/tmp/count").text == "ran\n"


def test_a_request_does_not_overtake_an_earlier_acknowledgement(dial, server, sandbox):
    first = dial().send(Frame.START, launch("a", "printf seen"))
    first.joined()
    assert first.output() == b"seen"
    agent = server.agent_pid(sandbox.sandbox_id)
    os.kill(agent, signal.SIGSTOP)
    try:
        first.send(Frame.ACK, u64(4))
        second = dial().send(Frame.ATTACH, u64(UNREAD), by_id("a"))
    finally:
        os.kill(agent, signal.SIGCONT)
    assert second.joined()[1] == 4


def test_starts_without_an_id_are_never_joined(dial):
    assert len({dial().send(Frame.START, launch("", "true")).joined() for _ in range(2)}) == 2


def test_attach_starts_at_any_offset_across_both_streams(dial):
    first = dial().send(Frame.START, launch("a", "printf 01234; printf 56789 >&2"))
    pid, *_ = first.joined()
    assert first.output() == b"0123456789"
    for offset in (0, 3, 5, 9, 10):
        again = dial().send(Frame.ATTACH, u64(offset), by_id("a"))
        assert (again.joined(), again.output()) == ((pid, offset, 0), b"0123456789"[offset:])
    assert dial().send(Frame.ATTACH, u64(11), by_id("a")).error() == (errno.EINVAL, "offset")


def test_unread_output_begins_after_the_last_acknowledgement(dial):
    first = dial().send(Frame.START, launch("a", "printf 0123456789"))
    first.joined()
    first.output()
    first.send(Frame.ACK, u64(4))
    assert first.send(Frame.ACK, u64(11)).error() == MALFORMED
    again = dial().send(Frame.ATTACH, u64(UNREAD), by_id("a"))
    assert (again.joined()[1:], again.output()) == ((4, 0), b"456789")


def test_an_offset_that_the_log_has_lost_is_an_error_and_unread_counts_the_loss(dial, envd):
    first = dial().send(Frame.START, launch("a", "head -c 9000000 /dev/zero"))
    first.joined()
    first.socket.close()
    eventually(lambda: not envd.call("List").json())
    lost = dial().send(Frame.ATTACH, u64(0), by_id("a"))
    lost.joined()
    assert lost.error() == (errno.ENOBUFS, "behind")
    unread = dial().send(Frame.ATTACH, u64(UNREAD), by_id("a"))
    _, offset, dropped = unread.joined()
    assert offset == dropped == 9_000_000 - len(unread.output())


def test_a_request_may_arrive_byte_by_byte(dial):
    slow, payload = dial(), text("/tmp")
    for byte in HEADER.pack(len(payload), Frame.STAT) + payload:
        slow.socket.send(bytes([byte]))
        dial().send(Frame.HELLO).expect(Frame.OK)
    assert slow.expect(Frame.OK).u32() == 0o41777


def test_unknown_operations_and_oversized_frames_are_refused(dial):
    for kind in (0, 100, Frame.OK, 255):
        assert dial().send(kind).error() == (errno.ENOSYS, "request")
    for size in (MAX_FRAME + 1, 2**32 - 1):
        connection = dial()
        connection.socket.sendall(HEADER.pack(size, Frame.STAT))
        assert connection.error() == (errno.EMSGSIZE, "request")


def test_every_request_that_is_cut_short_is_refused(dial, envd):
    for kind, payload in REQUESTS.items():
        for size in range(len(payload)):
            connection = dial().send(kind, payload[:size])
            assert connection.error() == MALFORMED, (kind, size)
            connection.socket.close()
    assert envd.call("ListDir", path="/tmp").json() == {}


def test_fields_with_impossible_values_are_refused(dial, envd):
    for kind, payload in [
        (Frame.STAT, blob(b"/tmp")),
        (Frame.STAT, blob(b"/t\0mp\0")),
        (Frame.STAT, u32(2**32 - 1)),
        (Frame.SIGNAL, u32(0) + by_id("a")),
        (Frame.SIGNAL, u32(2**31) + by_id("a")),
        (Frame.CLOSE_STDIN, u8(3) + u32(0) + text("")),
        (Frame.START, launch("a", "true", stdin=3)),
        (Frame.START, launch("a", "true").replace(u32(1) + u32(27), u32(2**32 - 1))),
        (Frame.START, launch("a", "true").replace(texts(["/bin/sh", "-c", "true"]), texts([]))),
    ]:
        assert dial().send(kind, payload).error() == MALFORMED, payload


def test_a_frame_out_of_place_fails_its_operation(dial, envd):
    upload = dial().send(Frame.WRITE, REQUESTS[Frame.WRITE]).send(Frame.DATA, b"half")
    assert upload.send(Frame.ACK, u64(0)).error() == MALFORMED
    assert envd.get("/tmp/f").status_code == 404
    listener = dial().send(Frame.START, launch("a", "cat", stdin=1))
    listener.joined()
    assert listener.send(Frame.DATA, bytes(8)).error() == MALFORMED
    assert dial().send(Frame.INPUT, u8(1), by_id("a")).send(Frame.HELLO).error() == MALFORMED


def test_damaged_requests_are_each_answered(dial):
    noise = random.Random(0)
    dial().send(Frame.START, launch("a", "trap '' TERM; sleep 300", stdin=1)).joined()
    # One wrong byte could turn the others against the sandbox's own files or processes.
    kinds = [Frame.ATTACH, Frame.RESIZE, Frame.STAT, Frame.LIST, Frame.READ, Frame.WATCH]
    for kind in kinds * 60:
        payload = bytearray(REQUESTS[kind])
        payload[noise.randrange(len(payload))] = noise.choice([0, 1, 0x7F, 0x80, 0xFF])
        connection = dial().send(kind, payload)
        assert connection.receive()[0] in (Frame.OK, Frame.ERROR, Frame.ITEM)
        connection.socket.close()
        dial().send(Frame.WATCH_REMOVE, text("w")).socket.close()
