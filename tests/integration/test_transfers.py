"""/files as browsers and download tools use it, and transfers that are large or overlap."""

import gzip
import hashlib
import random
import time
from pathlib import Path

import httpx
import pytest
from e2b import Sandbox

from tests.harness import eventually
from tests.integration.raw import OCTETS

MIB = 1 << 20
DIGITS = b"0123456789"


def open_files(server, sandbox):
    """Asked of the host, since the agent is closed to the guest."""
    return len(list(Path(f"/proc/{server.agent_pid(sandbox.sandbox_id)}/fd").iterdir()))


@pytest.mark.parametrize(
    ("wanted", "span", "content"),
    [
        ("2-4", "2-4", b"234"),
        ("0-0", "0-0", b"0"),
        ("7-", "7-9", b"789"),
        ("-2", "8-9", b"89"),
        ("8-99", "8-9", b"89"),
        ("-99", "0-9", DIGITS),
    ],
)
def test_a_range_gives_that_part_uncompressed(envd, wanted, span, content):
    envd.put("f", DIGITS)
    reply = envd.get("f", {"Range": f"bytes={wanted}", "Accept-Encoding": "gzip"})
    assert (reply.status_code, reply.content) == (206, content)
    assert reply.headers["content-range"] == f"bytes {span}/10"
    assert "content-encoding" not in reply.headers


def test_a_range_outside_the_file_is_refused(envd):
    envd.put("f", DIGITS)
    for wanted in ("10-", "99-100", "-0", "9" * 18 + "-"):
        reply = envd.get("f", {"Range": f"bytes={wanted}"})
        assert (reply.status_code, reply.json()["code"]) == (416, 416)
        assert reply.headers["content-range"] == "bytes */10"


def test_a_range_that_is_not_understood_gives_the_whole_file(envd):
    envd.put("f", DIGITS)
    ranges = ("bytes=0-1,4-5", "bytes=5-2", "bytes=-", "lines=1-2", "bytes=" + "9" * 40 + "-")
    for headers in [*({"Range": each} for each in ranges), {"Range": "bytes=1-", "If-Range": "x"}]:
        reply = envd.get("f", headers)
        assert (reply.status_code, reply.content) == (200, DIGITS)


def test_if_modified_since_spares_an_unchanged_file(sandbox, envd):
    sandbox.commands.run("echo x >f; touch -d '2020-02-03 04:05:06.5 UTC' f")
    stamp = envd.get("f").headers["last-modified"]
    assert stamp == "Mon, 03 Feb 2020 04:05:06 GMT"
    reply = envd.get("f", {"If-Modified-Since": stamp})
    assert (reply.status_code, reply.content) == (304, b"")
    for since in (stamp.replace(":06", ":05"), "yesterday", stamp.replace("2020", "9" * 30)):
        assert envd.get("f", {"If-Modified-Since": since}).text == "x\n"


def test_a_download_is_compressed_only_when_gzip_alone_is_asked_for(envd):
    envd.put("f", bytes(MIB))
    reply = envd.get("f", {"Accept-Encoding": "gzip"})
    assert reply.content == bytes(MIB)
    assert reply.num_bytes_downloaded < MIB / 50
    assert envd.get("f", {"Accept-Encoding": "gzip, br"}).headers["content-length"] == str(MIB)


def test_a_download_is_named_typed_and_inert(envd):
    envd.put("é.html", b"<script></script>")
    headers = envd.get("é.html").headers
    assert headers["content-disposition"] == "inline; filename*=utf-8''%C3%A9.html"
    assert headers["content-type"] == "text/html; charset=utf-8"
    assert headers["content-security-policy"] == "sandbox"
    assert headers["x-content-type-options"] == "nosniff"


def test_head_gives_the_length_without_the_content(envd):
    envd.put("f", bytes(5000))
    reply = envd.http.head("/files?path=f")
    assert (reply.status_code, reply.headers["content-length"], reply.content) == (200, "5000", b"")


def test_a_form_may_be_compressed_and_hold_other_fields(envd):
    files = [("file", ("a/b", b"1")), ("other", ("c", b"2"))]
    form = httpx.Request("POST", "/", data={"note": "x"}, files=files)
    headers = {"Content-Type": form.headers["content-type"], "Content-Encoding": "gzip"}
    reply = envd.http.post("/files", content=gzip.compress(form.read()), headers=headers)
    assert reply.json() == [{"name": "b", "type": "file", "path": "/home/user/a/b"}]


def test_a_signed_url_without_a_path_takes_it_from_the_form(server, sandbox):
    with server.client() as browser:
        reply = browser.post(sandbox.upload_url(""), files={"file": ("/tmp/named", b"x")})
    assert reply.headers["access-control-allow-origin"] == "*"
    assert sandbox.files.read("/tmp/named") == "x"


def test_a_download_is_cut_if_the_file_shrinks(sandbox, envd):
    sandbox.commands.run("truncate -s 1G f")
    with envd.http.stream("GET", "/files?path=f") as reply:
        sandbox.commands.run("truncate -s 0 f")
        with pytest.raises(httpx.RemoteProtocolError):
            reply.read()


def test_an_abandoned_download_holds_up_nothing_and_is_cleaned_up(server, sandbox, envd):
    before = open_files(server, sandbox)
    sandbox.commands.run("truncate -s 1G f")
    with envd.http.stream("GET", "/files?path=f"):
        assert sandbox.commands.run("echo free").stdout == "free\n"
        assert open_files(server, sandbox) > before
    eventually(lambda: open_files(server, sandbox) <= before)


def begin_upload(envd, path):
    """Sends the first half of 2 MiB to a new file."""
    connection = envd.begin_post(f"/files?path={path}", OCTETS, 2 * MIB)
    connection.sendall(b"a" * MIB)
    eventually(lambda: len(envd.get(path).content) == MIB)
    return connection


def test_an_upload_that_fails_late_spares_the_retry_that_overtook_it(server, sandbox, envd):
    before = open_files(server, sandbox)
    with begin_upload(envd, "f"):
        envd.put("f", b"retry").raise_for_status()
    eventually(lambda: open_files(server, sandbox) <= before)
    assert envd.get("f").content == b"retry"


def test_of_two_uploads_to_one_path_the_last_to_finish_wins_whole(envd):
    with begin_upload(envd, "f") as first:
        envd.put("f", b"second").raise_for_status()
        first.sendall(b"b" * MIB)
        assert first.recv(12) == b"HTTP/1.1 200"
    assert envd.get("f").content == b"a" * MIB + b"b" * MIB


def test_uploads_that_finish_together_do_not_mix(envd):
    envd.put("f", b"old")
    contents = [letter * size * MIB for letter, size in ((b"a", 30), (b"b", 10), (b"c", 1))]
    connections = [envd.begin_post("/files?path=f", OCTETS, len(each)) for each in contents]
    for connection, content in zip(connections, contents, strict=True):
        connection.sendall(content[:-1])
    for connection, content in zip(connections, contents, strict=True):
        connection.sendall(content[-1:])
    for connection in connections:
        with connection:
            assert connection.recv(12) == b"HTTP/1.1 200"
    assert hash(envd.get("f").content) in map(hash, contents)


def test_a_gibibyte_goes_each_way_in_flat_memory(start_server):
    server = start_server()  # of its own, so that its peak memory is this test's
    sandbox = Sandbox.create(**server.options)
    block, sent, received = random.Random(0).randbytes(MIB - 4), hashlib.sha1(), hashlib.sha1()

    def content():
        for n in range(1024):
            sent.update(chunk := n.to_bytes(4) + block)
            yield chunk

    before = server.memory()
    sandbox.files.write("big", content())
    size, pause_at = 0, 0
    for chunk in sandbox.files.read("big", format="stream"):
        received.update(chunk)
        if (size := size + len(chunk)) > pause_at:  # a slow client: the server must wait for it
            pause_at += 256 * MIB
            time.sleep(1)
    assert (size, received.digest()) == (1024 * MIB, sent.digest())
    assert server.memory("VmHWM") - before < 64 * MIB


def test_an_upload_that_offers_http2_is_stored_whole(server, sandbox):
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": ""}
    headers = offer | {"Content-Type": "application/octet-stream"}
    client = server.envd(sandbox.sandbox_id)
    for content in (b"hello", b"x" * 1_000_000):
        client.post("/files?path=/tmp/f", content=content, headers=headers).raise_for_status()
        assert client.get("/files?path=/tmp/f", headers=offer).content == content
