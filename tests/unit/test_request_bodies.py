"""The decoders of what clients send: gzip, multipart forms and Connect's frames."""

import asyncio
import gzip

import httpx
import pytest
from connectrpc.code import Code
from connectrpc.errors import ConnectError
from hypothesis import given, settings
from hypothesis import strategies as st

from sandlot.server.api import bodies, rpc
from sandlot.server.errors import InvalidArgument

seeded = settings(derandomize=True, database=None, deadline=None)

FORM = "multipart/form-data; boundary=BOUND"
steps = st.integers(1, 300)
# Content that keeps coming close to the boundary.
contents = (
    st.lists(st.sampled_from([b"\r", b"\n", b"\r\n--", b"\r\n--BOUN", b"D", b"-", b"\xff"]))
    .map(b"".join)
    .filter(lambda content: b"--BOUND" not in content)
)
names = st.text("ab/\\\"';= :\r\né😀", min_size=1, max_size=12)
uploads = st.lists(st.tuples(names, contents), min_size=1, max_size=4)


def split(body, step):
    return [body[at : at + step] for at in range(0, len(body), step)]


async def arriving(body, step):
    for piece in [*split(body, step), b""]:
        yield piece


def gunzip(body, step):
    async def main():
        return [chunk async for chunk in bodies.gunzip(arriving(body, step))]

    return asyncio.run(main())


def form_of(files):
    parts = [("file", file) for file in files]
    request = httpx.Request("POST", "/", files=parts, headers={"Content-Type": FORM})
    return request.read()


def parse_form(body, step):
    async def main():
        form, files = bodies.Form(FORM, arriving(body, step)), []
        while (name := await form.next_file()) is not None:
            files.append((name, b"".join([chunk async for chunk in form.content()])))
        return files

    return asyncio.run(main())


def check_frames(body, step):
    pieces = split(body, step) or [b""]

    async def receive():
        return {"type": "http.request", "body": pieces.pop(0), "more_body": bool(pieces)}

    async def main():
        checked, passed = rpc._whole_frames(receive), b""
        while pieces:
            passed += (await checked())["body"]
        return passed

    return asyncio.run(main())


def framed(messages):
    return b"".join(b"\0" + len(message).to_bytes(4) + message for message in messages)


@seeded
@given(st.lists(st.binary(), min_size=1, max_size=3), steps)
def test_gzip_of_several_members_inflates_however_it_is_split(members, step):
    body = b"".join(map(gzip.compress, members))
    assert b"".join(gunzip(body, step)) == b"".join(members)


@pytest.mark.parametrize("size", [256 << 10, (256 << 10) + 1, 512 << 10, 20 << 20])
def test_a_gzip_bomb_inflates_in_small_pieces(size):
    chunks = gunzip(gzip.compress(bytes(size)) * 2, 1 << 20)
    assert sum(map(len, chunks)) == 2 * size
    assert max(map(len, chunks)) <= 256 << 10


@seeded
@given(st.binary(), st.data(), steps)
def test_gzip_that_is_cut_short_is_refused(content, data, step):
    body = gzip.compress(content)
    with pytest.raises(InvalidArgument):
        gunzip(body[: data.draw(st.integers(0, len(body) - 1))], step)


@seeded
@given(st.binary(), st.data(), steps)
def test_damaged_gzip_never_yields_other_content(content, data, step):
    body = bytearray(gzip.compress(content, mtime=0))
    body[data.draw(st.integers(0, len(body) - 1))] ^= data.draw(st.integers(1, 255))
    try:
        inflated = b"".join(gunzip(bytes(body), step))
    except InvalidArgument:
        inflated = None
    assert inflated in (None, content)


@settings(seeded, max_examples=300)
@given(uploads, steps)
def test_a_form_gives_back_its_files_however_it_is_split(files, step):
    assert parse_form(form_of(files), step) == files


@pytest.mark.parametrize("name", ["C:\\a\\b", "\\\\a\\b", "a\tb", "a%09b", "a%20b", "a\\"])
def test_a_file_name_is_taken_whole(name):
    quoted = name.replace("\\", "\\\\").encode()
    head = b'--BOUND\r\ncontent-disposition: form-data; filename="%s"; name=file' % quoted
    assert parse_form(head + b"\r\n\r\nx\r\n--BOUND--", 100) == [(name, b"x")]


@seeded
@given(uploads, st.data(), steps)
def test_a_form_that_is_cut_short_is_refused(files, data, step):
    body = form_of(files).removesuffix(b"\r\n")
    with pytest.raises(InvalidArgument):
        parse_form(body[: data.draw(st.integers(0, len(body) - 1))], step)


@settings(seeded, max_examples=300)
@given(uploads, st.data(), st.binary(max_size=4), steps)
def test_a_damaged_form_is_read_or_refused(files, data, noise, step):
    body = form_of(files)
    at = data.draw(st.integers(0, len(body)))
    try:
        found = parse_form(body[:at] + noise + body[at + 2 :], step)
    except InvalidArgument:
        found = []
    assert len(found) <= len(files)


@seeded
@given(st.lists(st.binary(max_size=20), min_size=1, max_size=4), st.integers(1, 30))
def test_a_body_passes_only_if_it_ends_between_frames(messages, step):
    body = framed(messages)
    ends = {len(framed(messages[: n + 1])) for n in range(len(messages))}
    for size in range(len(body) + 1):
        if size in ends:
            assert check_frames(body[:size], step) == body[:size]
        else:
            with pytest.raises(ConnectError):
                check_frames(body[:size], step)


@seeded
@given(
    st.lists(st.binary(), max_size=2),
    st.tuples(st.integers(1, 255), st.just(0))
    | st.tuples(st.just(0), st.integers(rpc.MAX_MESSAGE_BYTES + 1, 2**32 - 1)),
    steps,
)
def test_a_frame_with_flags_or_an_absurd_length_is_refused(before, envelope, step):
    flags, size = envelope
    with pytest.raises(ConnectError, match="a frame is") as caught:
        check_frames(framed(before) + bytes([flags]) + size.to_bytes(4), step)
    assert caught.value.code == Code.INVALID_ARGUMENT
