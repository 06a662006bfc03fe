"""Volumes as real guests see them."""

import pytest
from e2b import Sandbox, Volume
from e2b.exceptions import SandboxException, VolumeException

from tests.harness import eventually
from tests.volumes.support import Raw, assert_refused, assert_sound, devices

# What `mount -o remount,bind,rw /data` does. The template has no `mount`.
REMOUNT = (
    "import ctypes, os; libc = ctypes.CDLL(None, use_errno=True); "
    "print(libc.mount(None, b'/data', None, 0x1020, None), os.strerror(ctypes.get_errno()))"
)


@pytest.fixture
def mounting(server, raw):
    """Starts sandboxes with the volume at /data, and kills them before it is deleted."""
    started = []

    def start(**options):
        body = {
            "templateID": "base",
            "volumeMounts": [{"name": raw.name, "path": "/data", **options}],
        }
        made = server.api.post("/v2/sandboxes", json=body)
        assert made.status_code == 201, made.text
        started.append(Sandbox.connect(made.json()["sandboxID"]))
        return started[-1]

    yield start
    for sandbox in started:
        sandbox.kill()


def said(sandbox, command, user=None):
    """All that the command printed, whether or not it failed."""
    return sandbox.commands.run(f"({command}) 2>&1; true", user=user).stdout.strip()


def test_sandboxes_and_the_api_share_one_filesystem(volume, raw):
    volume.write_file("/log", "api\n")
    with (
        Sandbox.create(volume_mounts={"/data": volume}) as one,
        Sandbox.create(volume_mounts={"/mnt/deep/er": volume.name}) as two,
    ):
        assert one.get_info().volume_mounts == [{"name": volume.name, "path": "/data"}]
        assert said(one, "ls -A /data; stat -c %U:%G /data/log") == "log\nuser:user"
        writers = [
            sandbox.commands.run(
                f"for n in {{1..500}}; do echo $n >> {path}; done", background=True
            )
            for sandbox, path in ((one, "/data/log"), (two, "/mnt/deep/er/log"))
        ]
        for writer in writers:
            writer.wait()
        assert len(volume.read_file("/log").split()) == 1001

        one.commands.run("flock /data/log sleep 100", background=True)
        eventually(lambda: said(two, "flock -n /mnt/deep/er/log true || echo locked"))
        two.commands.run("touch /mnt/deep/er/roots", user="root")
        assert volume.get_info("/roots").uid == 0
        assert len(devices(raw.image)) == 1
    eventually(lambda: not devices(raw.image))
    assert_sound(raw.image)
    assert raw.paths() == ["/log", "/roots"]


def test_a_read_only_mount_stays_so_for_the_guests_root(volume, mounting):
    reader, writer = mounting(readOnly=True), mounting()
    writer.files.write("/data/file", "written")
    assert said(reader, "cat /data/file") == "written"
    assert said(reader, f'python3 -c "{REMOUNT}"', "root") == "-1 Operation not permitted"
    for command in ("touch /data/new", "echo > /data/file", "rm /data/file", "chmod 777 /data"):
        assert "Read-only file system" in said(reader, command, "root")
    with pytest.raises(SandboxException):
        reader.files.write("/data/file", "other", user="root")
    assert [each.name for each in volume.list("/")] == ["file"]
    assert volume.read_file("/file") == "written"


def test_a_guest_cannot_exceed_the_size(raw, mounting):
    sandbox = mounting()
    assert "No space left" in said(sandbox, "head -c 100M /dev/zero > /data/large", "root")
    assert 50 <= raw.used_mb() <= 64
    assert_refused(raw.put("/more", bytes(4 << 20)), 507)
    raw.call("DELETE", "path", "/large").raise_for_status()
    assert said(sandbox, "head -c 40M /dev/zero > /data/large") == ""


def test_a_mounted_volume_cannot_be_deleted(server, raw, mounting):
    sandboxes = [mounting(), mounting(readOnly=True)]
    ids = sorted(each.sandbox_id for each in sandboxes)
    assert server.api.get(f"/volumes/{raw.id}").json()["sandboxIDs"] == ids
    for sandbox in sandboxes:
        with pytest.raises(VolumeException, match=f"409.*{sandbox.sandbox_id}"):
            Volume.destroy(raw.id)
        sandbox.kill()
    assert Volume.destroy(raw.id)
    eventually(lambda: not devices(raw.image))


def test_a_paused_sandbox_keeps_its_volume_and_sees_what_changed(server, raw, mounting):
    sandbox = mounting()
    sandbox.pause()
    assert_refused(server.api.delete(f"/volumes/{raw.id}"), 409, sandbox.sandbox_id)
    raw.put("/file", b"meanwhile").raise_for_status()
    assert said(sandbox.connect(), "cat /data/file") == "meanwhile"


@pytest.mark.parametrize(
    ("second", "status", "words"),
    [
        ({"name": "nothing", "path": "/other"}, 404, "nothing"),
        *(({"path": path}, 400, "absolute and clean") for path in ("other", "/a/../b", "/a/")),
        *(({"path": path}, 400, "overlaps") for path in ("/", "/proc/a", "/data", "/data/a")),
        ({"path": "/etc/passwd"}, 400, "is a file"),
    ],
)
def test_a_create_with_a_bad_mount_holds_no_volume(server, raw, second, status, words):
    mounts = [{"name": raw.name, "path": "/data"}, {"name": raw.name} | second]
    refused = server.api.post("/v2/sandboxes", json={"templateID": "base", "volumeMounts": mounts})
    assert_refused(refused, status, words)
    assert server.api.delete(f"/volumes/{raw.id}").status_code == 204
    eventually(lambda: not devices(raw.image))


def test_a_guests_symlink_and_fifo_are_harmless(raw, mounting, tmp_path):
    (tmp_path / "file").write_text("the host's")
    mounting().commands.run(f"ln -s {tmp_path} /data/out && mkfifo /data/pipe")
    assert_refused(raw.get("/out/file"), 404)
    assert_refused(raw.put("/out/file", b"ours", force=True), 404)
    assert_refused(raw.get("/pipe"), 400, "not a regular file")
    assert (tmp_path / "file").read_text() == "the host's"


def test_a_mount_and_its_hold_outlast_the_server(start_server):
    raw = Raw(server := start_server(), "kept")
    mounts = {"/data": raw.name}
    before = Sandbox.create(volume_mounts=mounts, **server.options)
    before.commands.run("echo unsynced > /data/file")
    server.crash()
    server.start()

    assert_refused(server.api.delete("/volumes/kept"), 409, before.sandbox_id)
    assert raw.get("/file").text == "unsynced\n"
    Sandbox.create(volume_mounts=mounts, **server.options).commands.run("mv /data/file /data/moved")
    assert said(before, "ls /data") == "moved"
    assert len(devices(raw.image)) == 1
