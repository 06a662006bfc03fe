"""What a guest can leave in a volume neither leads the content API outside nor holds it up."""

import fcntl
import os
import signal
import stat

import httpx
import pytest

from tests.volumes.support import MIB, Raw, assert_refused, repeating


@pytest.fixture
def root(raw):
    with raw.mounted() as root:
        yield root


@pytest.fixture
def outside(tmp_path):
    """A folder of the host's, which must be the same after the test."""
    folder = tmp_path / "outside"
    folder.mkdir()
    (folder / "file").write_text("the host's")

    def state():
        return {path: path.stat().st_ctime_ns for path in (folder, *folder.iterdir())}

    before = state()
    yield folder
    assert state() == before


def every_call(raw, folder, file):
    return [
        raw.get(file),
        raw.call("GET", "dir", folder),
        raw.call("PATCH", "path", file, b'{"mode": 511, "uid": 0}'),
        raw.put(f"{folder}/new", b"ours"),
        raw.call("POST", "dir", f"{folder}/made"),
        raw.put(file, b"ours", force=True),
    ]


@pytest.mark.parametrize("prefix", ["", "../" * 20, "/proc/self/root"])
def test_a_symlink_does_not_lead_to_the_host(raw, root, outside, prefix):
    (root / "folder").symlink_to(f"{prefix}{outside}")
    (root / "file").symlink_to(f"{prefix}{outside}/file")
    for file in ("/file", "/folder/file"):
        for response in every_call(raw, "/folder", file):
            assert_refused(response, 404)
    assert_refused(raw.call("DELETE", "path", "/folder/file"), 404)
    assert_refused(raw.get(f"{prefix}{outside}/file"), 404)
    assert raw.paths(depth=5) == ["/file", "/folder"]


def test_a_symlink_is_followed_within_the_volume(volume, root):
    volume.write_file("/real/file", "old", force=True)
    (root / "folder").symlink_to("/real")
    (root / "real/link").symlink_to("../../../folder/file")
    link = volume.get_info("/real/link")
    assert (link.type, link.target) == ("symlink", "../../../folder/file")
    assert volume.read_file("/folder/link") == "old"
    volume.write_file("/folder/link", "new", force=True)
    volume.update_metadata("/folder/link", mode=0o600)
    assert (volume.read_file("/real/file"), volume.get_info("/real/file").mode) == ("new", 0o600)
    assert [each.path for each in volume.list("/folder")] == ["/folder/file", "/folder/link"]


def test_removal_takes_a_symlink_and_not_what_it_leads_to(raw, root, outside):
    raw.put("/kept/file", b"", force=True)
    (root / "tree").mkdir()
    for link, target in (("link", "kept"), ("tree/in", "../kept"), ("tree/out", outside)):
        (root / link).symlink_to(target)
    for path in ("/tree", "/link/"):
        assert raw.call("DELETE", "path", path).status_code == 204
    assert raw.paths(depth=2) == ["/kept", "/kept/file"]


def test_a_symlink_loop_is_refused(raw, root):
    (root / "loop").symlink_to("loop")
    for response in every_call(raw, "/loop", "/loop"):
        assert_refused(response, 400, "too many symlinks")
    assert raw.call("DELETE", "path", "/loop").status_code == 204


@pytest.mark.parametrize("kind", [stat.S_IFIFO, stat.S_IFSOCK])
def test_a_fifo_or_socket_is_never_opened(raw, volume, root, kind):
    os.mknod(root / "odd", kind | 0o666)
    (root / "link").symlink_to("odd")
    for path in ("/odd", "/link"):
        statuses = [each.status_code for each in every_call(raw, path, path)]
        assert statuses == [400, 400, 200, 404, 404, 409]
    assert [each.type for each in volume.list("/", depth=2)] == ["symlink", "unknown"]
    volume.remove("/odd")


def test_a_lease_is_not_waited_for(raw, root):
    raw.put("/leased", b"content")
    with (root / "leased").open("r+") as file:
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # which is ignored, unlike SIGIO
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        assert_refused(raw.get("/leased"), 409, "lease")
    assert raw.get("/leased").text == "content"


def test_names_that_change_under_a_request_lead_nowhere_else(raw, root, outside):
    raw.put("/real/file", b"ours", force=True)
    (root / "out").symlink_to(outside)
    (root / "piped").mkdir()
    os.mkfifo(root / "piped/file")

    def shuffle():
        for each in ("real", "out", "piped"):
            (root / each).rename(root / "it")
            os.sched_yield()
            (root / "it").rename(root / each)

    with repeating(shuffle):
        rounds = [every_call(raw, "/it", "/it/file") for _ in range(100)]
    expected = (200, 201, 400, 404, 409)
    assert not [each.text for calls in rounds for each in calls if each.status_code not in expected]
    assert {read.text for read, *_ in rounds if read.status_code == 200} <= {"ours"}


def test_a_file_that_shrinks_cuts_its_download_short(raw, root):
    with (root / "file").open("wb") as file:
        file.truncate(1000 * MIB)
    with raw.http.stream("GET", f"/volumecontent/{raw.id}/file?path=/file") as response:
        os.truncate(root / "file", 0)
        with pytest.raises(httpx.RemoteProtocolError):
            response.read()


def test_a_name_that_is_not_utf8_is_listed_and_can_be_reached(raw, root):
    (root / os.fsdecode(b"a\xff")).write_text("content")
    assert raw.paths() == ["/a\ufffd"]
    assert raw.http.get(f"/volumecontent/{raw.id}/file?path=/a%ff").text == "content"


def test_a_tree_of_any_depth_is_removed(server, name):
    raw = Raw(server, name, 1024)
    with raw.mounted() as root:
        folder = os.open(root, os.O_DIRECTORY)
        for _ in range(10_000):
            os.mkdir("d", dir_fd=folder)
            above, folder = folder, os.open("d", os.O_DIRECTORY, dir_fd=folder)
            os.close(above)
        os.close(folder)
    assert len(raw.paths(depth=64)) == 64
    assert raw.call("DELETE", "path", "/d").status_code == 204
    assert raw.paths() == []


def test_a_listing_is_bounded_and_its_folder_can_still_be_removed(raw, root):
    for part in "ab":
        (folder := root / "many" / part).mkdir(parents=True)
        (folder / "0").touch()
        for number in range(1, 50_001):
            os.link(f"{folder}/0", f"{folder}/{number}")
    assert_refused(raw.call("GET", "dir", "/many", depth=2), 413, "100,000 entries")
    assert len(raw.paths("/many/a")) == 50_001
    assert raw.call("DELETE", "path", "/many").status_code == 204
    assert raw.paths() == []


def test_long_symlinks_count_towards_a_listings_size(raw, root):
    (root / "0").symlink_to("x" * 4000)
    for number in range(1, 4300):
        os.link(root / "0", root / str(number), follow_symlinks=False)
    assert_refused(raw.call("GET", "dir", "/"), 413, "16 MiB")
