"""One superblock however mounts race, and nothing lost or leaked by a crash."""

import os
import resource
import shutil
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

from sandlot.server.runtime import volumes
from tests.harness import eventually
from tests.volumes.support import MIB, Raw, assert_refused, assert_sound, devices


@pytest.fixture
def image(tmp_path):
    image = tmp_path / f"{os.urandom(8).hex()}.ext4"
    volumes.make(image, 16)
    return image


def test_mounts_that_come_and_go_at_once_share_one_filesystem(image):
    def count(_):
        for turn in range(50):
            with volumes.mount(image) as root, Path(f"/proc/self/fd/{root}/n").open("a") as file:
                file.write("x")
                assert os.fstatvfs(root).f_flag & os.ST_NOSUID
                assert os.fstatvfs(root).f_flag & os.ST_NODEV
            time.sleep(turn % 7 * 0.003)  # so that the filesystem is often shutting down

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(count, range(4)))
    with volumes.mount(image) as root:
        assert os.stat("n", dir_fd=root).st_size == 200
        (device,) = devices(image)
        assert f"/dev/{device} " not in Path("/proc/self/mountinfo").read_text()
    eventually(lambda: not devices(image))
    assert_sound(image)


def test_a_lack_of_descriptors_does_not_pass_for_an_image_with_no_device(image):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    seen = []
    with volumes.mount(image) as first:
        for most in range(first, first + 100):
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, limits[1]))
            try:
                with volumes.mount(image) as second:
                    seen.append(os.fstat(second).st_dev)
            except OSError as error:
                seen.append(error.strerror.rpartition(": ")[2])
            finally:
                resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        assert set(seen) == {"Too many open files", os.fstat(first).st_dev}


def test_a_restarted_server_joins_the_mount_that_is_still_there(start_server):
    raw = Raw(server := start_server(), "kept")
    raw.put("/before", b"1")
    with raw.mounted() as root, raw.begun("PUT", "path=/before&force=true", 9 * MIB) as upload:
        upload.sendall(bytes(8 * MIB))
        eventually(raw.used_mb)
        server.crash()
        (root / "meanwhile").write_text("2")
        server.start()
        assert [raw.get(path).text for path in raw.paths()] == ["1", "2"]
        assert raw.used_mb() == 0
        assert len(devices(raw.image)) == 1
    assert server.stop() == 0
    eventually(lambda: not devices(raw.image))
    assert_sound(raw.image)


def test_a_write_that_returned_is_in_the_image_without_an_unmount(raw, tmp_path):
    """A copy of a mounted image is what a power cut would leave."""
    with raw.mounted():
        raw.put("/folder/file", b"safe", force=True).raise_for_status()
        copy = shutil.copy(raw.image, tmp_path / "copy.ext4")
    with volumes.mount(copy) as root:
        assert Path(f"/proc/self/fd/{root}/folder/file").read_text() == "safe"


def test_creates_and_deletes_that_returned_need_no_write_ahead_log(start_server):
    server = start_server()
    log = server.data_dir / "state/sandlot.db-wal"
    Raw(server, "made")
    assert log.stat().st_size == 0
    server.api.delete("/volumes/made").raise_for_status()
    assert log.stat().st_size == 0


def test_recovery_removes_what_is_half_done_and_nothing_else(start_server):
    server = start_server()
    whole, half, lost = (Raw(server, name) for name in ("whole", "half", "lost"))
    server.crash()
    folder = server.data_dir / "volumes"
    half.image.rename(half.image.with_suffix(".pending"))
    (folder / f"vol_{'0' * 20}.pending").write_bytes(b"half formatted")
    stray = lost.image.rename(folder / f"vol_{'1' * 20}.ext4")
    server.start()

    assert set(folder.iterdir()) == {whole.image, stray}
    assert [each["name"] for each in server.api.get("/volumes").json()] == ["lost", "whole"]
    assert f"{stray} belongs to no volume" in server.log.read_text()
    assert_refused(lost.get("/a"), 503, "cannot be opened")
    assert server.api.delete("/volumes/lost").status_code == 204
    assert Raw(server, "half").paths() == []


def test_a_crash_among_creates_and_deletes_leaks_nothing(start_server):
    server = start_server()
    kept = Raw(server, "kept")
    kept.put("/a", b"data")
    for turn in range(4):
        crash = threading.Timer(0.2 + turn * 0.037, server.stop, [signal.SIGKILL])
        crash.start()
        with suppress(httpx.TransportError):
            while True:
                server.api.post("/volumes", json={"name": "passing"})
                server.api.delete("/volumes/passing")
        crash.join()
        server.start()
        listed = [each["volumeID"] for each in server.api.get("/volumes").json()]
        files = {path.name for path in (server.data_dir / "volumes").iterdir()}
        assert files == {f"{each}.ext4" for each in listed}
        for each in listed:
            assert server.api.get(f"/volumes/{each}").status_code == 200
    assert kept.get("/a").text == "data"


def test_a_host_short_of_disk_refuses_writes_and_allows_the_rest(start_server):
    server = start_server(volume_mb=32)
    assert server.api.post("/volumes", json={"name": "default"}).json()["sizeMB"] == 32
    raw = Raw(server, "kept")
    raw.put("/a", b"old")
    server.stop()
    server.settings["min_free_disk_mb"] = 1 << 40
    server.start()

    for response in (
        raw.put("/a", b"new", force=True),
        raw.call("POST", "dir", "/b"),
        server.api.post("/volumes", json={"name": "another"}),
    ):
        assert_refused(response, 507, "min_free_disk_mb")
    assert raw.get("/a").text == "old"
    assert raw.call("DELETE", "path", "/a").status_code == 204
    assert server.api.delete("/volumes/kept").status_code == 204
