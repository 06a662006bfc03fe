"""The server's reading of a kernel's output, which a guest can forge."""

import json
from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from sandlot.server.agent.processes import Output, Stream
from sandlot.server.interpreter.frames import MAX_MESSAGE, Began, Frames, Message
from sandlot.server.interpreter.transcript import Transcript

seeded = settings(derandomize=True, database=None, deadline=None)
ID = "0123456789abcdef"
MARK = b"\x1e" + ID.encode()


def frame(body):
    return MARK + body + b"\n"


def read(data, cuts):
    frames, edges = Frames(ID), [0, *sorted(cut % (len(data) + 1) for cut in cuts), len(data)]
    pieces = (data[a:b] for a, b in pairwise(edges))
    return [event for piece in pieces for event in frames.feed(Output(Stream.STDOUT, piece))]


cuts = st.lists(st.integers(0, 10_000), max_size=30)
near_misses = st.sampled_from([b"\x1e", MARK[:9], MARK[:-1] + b"X", b"\n", b"\xe2\x82"])
texts = st.lists(st.binary(max_size=8) | near_misses, max_size=6).map(b"".join)


@seeded
@given(st.lists(texts, min_size=5, max_size=5), cuts)
def test_output_and_frames_come_apart_wherever_they_are_cut(text, cuts):
    bodies = [b"B7", b'<{"a"', b"+:1}", b"R", b"Z"]
    events = read(b"".join(x + frame(y) for x, y in zip(text, bodies, strict=True)) + b"late", cuts)
    assert b"".join(x.data for x in events if isinstance(x, Output)) == b"".join(text[1:])
    assert [x for x in events if not isinstance(x, Output)] == [
        Began(7),
        Message("result", b'{"a":1}'),
    ]


forged = st.sampled_from(
    [MARK, b"B", b"<", b"+", b"R", b"E", b"\n", b'{"', b"}", b"\r", b"9" * 5000]
)


@seeded
@given(st.lists(forged | st.binary(max_size=4), max_size=60).map(b"".join), cuts)
def test_no_output_makes_a_line_that_is_blank_or_not_ascii(data, cuts):
    transcript = Transcript()
    for event in read(frame(b"B1") + data, cuts):
        transcript.add(event)
    lines = transcript.end([]).decode("ascii")
    assert lines.splitlines() == lines.split("\n")[:-1]
    assert all(line.startswith('{"type":') for line in lines.splitlines())


def test_a_message_that_is_too_large_or_not_ascii_is_dropped():
    endless = frame(b"+" + b" " * 4000) * (MAX_MESSAGE // 4000 + 1)
    for middle in (endless, frame("+\u2028".encode())):
        data = frame(b'<{"a":1') + middle + frame(b"+}") + frame(b"R")
        (event,) = read(data + frame(b'<{"b":2}') + frame(b"E"), [])
        assert (event.kind, json.loads(event.json)) == ("error", {"b": 2})
