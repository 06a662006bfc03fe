"""The content API, as the official client uses it."""

import gzip
import hashlib
import io
import os
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
from e2b.exceptions import VolumeException, VolumePathNotFoundException

from sandlot.server.runtime.disks import FIRST_HOST_ID
from tests.harness import eventually
from tests.volumes.support import MIB, Raw, assert_refused


def owned(entry):
    return entry.uid, entry.gid, entry.mode


def test_a_new_volume_is_empty_and_belongs_to_user(volume):
    root = volume.get_info("/")
    assert (root.name, root.path, root.type, owned(root)) == (
        *("/", "/", "directory"),
        (1000, 1000, 0o755),
    )
    assert volume.list("/") == []


@pytest.mark.parametrize("size", [0, 1, MIB, 3 * MIB + 1])
def test_bytes_come_back_as_they_were_written(volume, size):
    content = os.urandom(size)
    entry = volume.write_file("/data.bin", io.BytesIO(content))
    assert (entry.name, entry.type, entry.size) == ("data.bin", "file", size)
    assert abs((datetime.now(UTC) - entry.mtime).total_seconds()) < 60
    assert volume.read_file("/data.bin", format="bytes") == content
    assert b"".join(volume.read_file("/data.bin", format="stream")) == content


@pytest.mark.parametrize("file", ["naïve 名前.txt", "a+b&c=d%20#?", " ", "a\nb", "x" * 255])
def test_any_name_and_text_survive(volume, file):
    assert volume.write_file(file, io.StringIO("héllo")).path == f"/{file}"
    assert [each.name for each in volume.list("/")] == [file]
    assert volume.read_file(f"//a/.././{file}") == "héllo"


def test_owners_are_the_guests_and_are_stored_as_the_hosts(volume, raw):
    assert owned(volume.write_file("/plain", "")) == (1000, 1000, 0o644)
    assert owned(volume.write_file("/own", "", uid=0, gid=7, mode=0o4750)) == (0, 7, 0o4750)
    assert owned(volume.make_dir("/a/b", uid=5, mode=0o777, force=True)) == (5, 1000, 0o777)
    assert owned(volume.get_info("/a")) == (5, 1000, 0o755)
    assert owned(volume.update_metadata("/plain", gid=0)) == (1000, 0, 0o644)
    assert owned(volume.update_metadata("/plain", mode=0)) == (1000, 0, 0)
    with raw.mounted() as root:
        status = (root / "own").stat()
    assert (status.st_uid, status.st_gid) == (FIRST_HOST_ID, FIRST_HOST_ID + 7)


def test_only_force_replaces_a_file_which_keeps_its_owner_and_mode(volume):
    volume.write_file("/run", "old", uid=0, mode=0o4755)
    with pytest.raises(VolumeException, match=r"409.*already exists"):
        volume.write_file("/run", bytes(20 * MIB))
    assert volume.read_file("/run") == "old"
    assert owned(volume.write_file("/run", "new", gid=3, force=True)) == (0, 3, 0o755)
    assert volume.read_file("/run") == "new"
    assert [each.name for each in volume.list("/")] == ["run"]


def test_only_force_makes_the_folders_above(volume):
    with pytest.raises(VolumePathNotFoundException):
        volume.make_dir("/a/b")
    with pytest.raises(VolumePathNotFoundException):
        volume.write_file("/a/b/c", "")
    volume.write_file("/a/b/c", "", mode=0o600, force=True)
    assert owned(volume.make_dir("/a/b", mode=0o700, force=True)) == (1000, 1000, 0o755)
    with pytest.raises(VolumeException, match="already exists"):
        volume.make_dir("/a/b")


def test_a_listing_goes_as_deep_as_it_is_asked_to(volume, raw):
    for path in ("/z", "/a/y", "/a/b/x"):
        volume.write_file(path, path, force=True)
    assert [(each.path, each.type) for each in volume.list("/")] == [
        ("/a", "directory"),
        ("/z", "file"),
    ]
    assert raw.paths(depth=2) == ["/a", "/a/b", "/a/y", "/z"]
    assert raw.paths("/a/", depth=64) == ["/a/b", "/a/b/x", "/a/y"]
    volume.remove("/a")
    assert raw.paths(depth=64) == ["/z"]


@pytest.mark.parametrize("path", ["/missing", "/file/beneath"])
def test_what_is_not_there_is_not_found(volume, path):
    volume.write_file("/file", "")
    assert not volume.exists(path)
    for call in (volume.read_file, volume.list, volume.remove, volume.update_metadata):
        with pytest.raises(VolumePathNotFoundException):
            call(path)


def test_one_of_those_who_race_to_make_a_file_wins(raw):
    with ThreadPoolExecutor(8) as threads:
        statuses = list(threads.map(lambda n: raw.put("/a", b"%d" % n * MIB).status_code, range(8)))
    assert sorted(statuses) == [201] + [409] * 7
    assert raw.get("/a").content == b"%d" % statuses.index(201) * MIB


def test_a_download_cannot_be_active_content(raw):
    raw.put("/page.html", b"<script></script>")
    headers = raw.get("/page.html").headers
    assert headers["content-type"] == "application/octet-stream"
    assert headers["content-security-policy"] == "sandbox"
    assert headers["x-content-type-options"] == "nosniff"


def test_an_upload_may_be_compressed(raw):
    def put(content, encoding):
        url = f"/volumecontent/{raw.id}/file?path=/a&force=true"
        return raw.http.put(url, content=content, headers={"Content-Encoding": encoding})

    assert put(gzip.compress(b"small"), "gzip").status_code == 201
    assert_refused(put(gzip.compress(b"other")[:-4], "gzip"), 400, "cut short")
    assert_refused(put(b"other", "br"), 400, "Content-Encoding")
    assert raw.get("/a").text == "small"


def test_an_interrupted_upload_leaves_the_old_file_and_takes_no_room(raw):
    raw.put("/a", b"old")
    with raw.begun("PUT", "path=/a&force=true", 20 * MIB) as upload:
        upload.sendall(bytes(10 * MIB))
        eventually(lambda: raw.used_mb() >= 8)
        assert (raw.paths(), raw.get("/a").text) == (["/a"], "old")
    eventually(lambda: raw.used_mb() == 0)
    assert (raw.paths(), raw.get("/a").text) == (["/a"], "old")


def test_a_full_volume_refuses_a_write_and_keeps_the_old_file(volume, raw):
    volume.write_file("/a", "old")
    with pytest.raises(VolumeException, match=r"507.*64 MiB"):
        volume.write_file("/a", bytes(65 * MIB), force=True)
    assert_refused(raw.put("/a", (bytes(MIB) for _ in range(65)), force=True), 507, "64 MiB")
    with raw.begun("PUT", "path=/b", 65 * MIB) as unsent:
        assert unsent.recv(4096).startswith(b"HTTP/1.1 507")
    assert volume.read_file("/a") == "old"
    assert volume.write_file("/b", bytes(50 * MIB)).size == 50 * MIB


def test_what_is_removed_is_given_back_to_the_host(raw):
    raw.put("/a", os.urandom(30 * MIB))
    assert raw.image.stat().st_blocks * 512 > 30 * MIB
    raw.call("DELETE", "path", "/a")
    eventually(lambda: raw.image.stat().st_blocks * 512 < 5 * MIB)


def test_large_transfers_take_little_memory_even_when_a_reader_stalls(start_server):
    server = start_server()
    raw, block, sent = Raw(server, "large", 512), os.urandom(MIB), hashlib.sha256()
    raw.put("/small", block)
    before = server.memory("VmHWM")
    assert raw.put("/large", (block for _ in range(300))).status_code == 201
    for _ in range(300):
        sent.update(block)
    with raw.begun("GET", "path=/large") as stalled:
        stalled.recv(1)
        received = hashlib.sha256()
        with raw.http.stream("GET", f"/volumecontent/{raw.id}/file?path=/large") as response:
            for chunk in response.iter_bytes():
                received.update(chunk)
    assert received.digest() == sent.digest()
    assert server.memory("VmHWM") - before < 40 * MIB
