"""`sandlot backup` and `sandlot restore`."""

import os
import queue
import sqlite3
import subprocess
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from standardwebhooks import Webhook

from sandlot import Sandlot, Secret
from sandlot._deploy import backup
from sandlot._local import SetupError
from sandlot.cli.progress import Meter
from sandlot.server import settings
from sandlot.server.blobs import archive
from sandlot.server.folder import DataFolder, bytes_in
from tests import harness
from tests.integration.cli_support import complaint, sandlot
from tests.network.guest import curl
from tests.network.world import World, inside
from tests.operation.support import V1, ok
from tests.pause import guest
from tests.templates.building import build, step
from tests.templates.test_services import SERVICE

WRITE = "echo up; while :; do echo $((++i)) | tee -a counted >>/v/counted; sleep 0.01; done"


@contextmanager
def receiving():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.put((self.rfile.read(int(self.headers["content-length"])), dict(self.headers)))
            self.send_response(204)
            self.end_headers()

        def log_message(self, *_):
            pass

    posts = queue.Queue()
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=[0.02]).start()
        try:
            yield f"127.0.0.1:{http.server_port}", posts
        finally:
            http.shutdown()


def output(*arguments, **options):
    """With no deadline but the test's: the base template alone is 0.8 GiB."""
    return subprocess.check_output([*harness.SANDLOT, *arguments], text=True, **options)


def visit(server, template):
    """Through our SDK: E2B's dials from threads that stay in the namespace of its first use."""
    with Sandlot(**server.options).Sandbox.create(template) as sandbox:
        run, variable = guest.run(sandbox, "curl -sf localhost:8000/id").split()
        assert variable == "built"
        return run


def count(sandbox, path):
    return int(guest.run(sandbox, f"wc -l <{path}"))


@pytest.mark.timeout(600)
def test_everything_works_in_the_folder_that_a_backup_is_restored_into(seed, tmp_path):
    (tmp_path / "world").mkdir()
    file, folder = tmp_path / "backup.tar.zst", tmp_path / "new/data-restored"
    with (
        World(tmp_path / "world") as world,
        inside(world.near),
        receiving() as (address, posts),
        world.server(pool_size=0, caller_allow=address, hibernate_after=3600) as old,
    ):
        ok(old.api.post(f"{V1}/teams", json={"name": "lab"}))
        key = ok(old.api.post(f"{V1}/keys", json={"team": "lab"}))["key"]
        plain = build(old, "echo built >/etc/mark")
        service = build(old, step("ENV", "A", "built"), **SERVICE)
        started = visit(old, service.name)
        client = Sandlot(**old.options)
        secret, volume = client.Secret.create("key", "hush"), client.Volume.create("data")
        hibernated, stopped, frozen = (client.Sandbox.create(timeout=900) for _ in range(3))
        held = guest.hold(hibernated)
        hibernated.create_snapshot("saved")
        hibernated.pause(hibernate=True)
        for each, keeps in ((stopped, False), (frozen, True)):
            each.files.write("note", each.sandbox_id)
            ok(guest.post(old, each, "pause", memory=keeps))
        running = client.Sandbox.create(timeout=900, volume_mounts={"/v": volume})
        guest.start(running, WRITE)
        written = harness.eventually(lambda: count(running, "/v/counted"))
        hook = {"url": f"http://{address}/", "types": ["secret.*"]}
        hook = ok(old.api.post(f"{V1}/webhooks", json=hook))

        making = "backup", file, f"--data-dir={old.data_dir}"
        assert "sandlot stop" in complaint(sandlot(*making))
        old.crash()  # which leaves rows in the write-ahead log
        assert "files alone: 2." in output(*making)
        assert file.stat().st_mode & 0o777 == 0o600
        counted = f"/proc/{old.agent_pid(running.sandbox_id)}/root/v/counted"
        size = os.stat(counted).st_size  # noqa: PTH116
        harness.eventually(lambda: os.stat(counted).st_size > size)  # noqa: PTH116
        old.start()
        running.kill()
        assert guest.rest(old, frozen) == "frozen"

        output("restore", file, f"--data-dir={folder}", env=os.environ | {"SUDO_UID": "65534"})
        assert (folder / "api-key").stat().st_uid == 65534
        assert (folder / "state").stat().st_mode & 0o777 == 0o700
        assert bytes_in(folder / "sandboxes") + bytes_in(folder / "volumes") < 1 << 30  # of 50 GiB
        new = harness.Server(folder, old.command, old.environment, **old.settings).start()
        try:
            client = Sandlot(**new.options)
            assert new.key == old.key
            with new.client({"X-API-Key": key}) as lab:
                assert ok(lab.get(f"{V1}/identity"))["team"]["name"] == "lab"
            assert visit(new, service.name) == started
            rests = [guest.rest(new, each) for each in (hibernated, stopped, frozen, running)]
            assert rests == ["hibernated", "stopped", "stopped", "stopped"]
            assert guest.ask(client.Sandbox.connect(hibernated.sandbox_id))[:2] == held
            assert guest.ask(client.Sandbox.create("saved"))[:2] == held
            for each in (stopped.sandbox_id, frozen.sandbox_id):
                assert client.Sandbox.connect(each).files.read("note") == each
            again = client.Sandbox.connect(running.sandbox_id)
            assert count(again, "/v/counted") >= written
            assert count(again, "counted") - count(again, "/v/counted") in (-1, 0, 1)

            rule = [{"transform": {"headers": {"Authorization": Secret.fill(secret)}}}]
            sandbox = client.Sandbox.create(plain.name, network={"rules": {"site.test": rule}})
            assert sandbox.files.read("/etc/mark") == "built\n"
            curl(sandbox, "https://site.test/")
            assert world.requests[-1].headers["authorization"] == "hush"
            client.Secret.create("later", "v")
            assert Webhook(hook["secret"]).verify(*posts.get(timeout=15))["data"]["name"] == "later"
        finally:
            new.remove()
    file.unlink()


@pytest.fixture
def data(tmp_path):
    """A data folder with no template, which is quick to back up."""
    folder = DataFolder(tmp_path / "data")
    with folder.lock(), closing(sqlite3.connect(folder.database)) as database:
        database.execute("CREATE TABLE t (x)")
        folder.master_key.write_bytes(b"key")
        (folder.layers / "layer").write_bytes(os.urandom(3 << 20))
    return folder


def back_up(folder, file):
    backup.back_up(settings.Settings(data_dir=folder.root), file, Meter())
    return file


def flipped(content, at):
    return content[:at] + bytes([content[at] ^ 1]) + content[at:][1:]


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda x: x[:-1], "cut short"),
        (lambda x: x[: len(x) // 2], "cut short"),
        (lambda x: flipped(x, len(x) // 2), "damaged"),
        (lambda x: flipped(x, -1), "damaged"),
        (lambda x: b"", "not a Sandlot backup"),
        (lambda x: b"name,amount\n" * 99, "not a Sandlot backup"),
    ],
)
def test_a_spoiled_backup_is_refused_and_leaves_nothing(data, tmp_path, spoil, words):
    file = back_up(data, tmp_path / "backup")
    file.write_bytes(spoil(file.read_bytes()))
    with pytest.raises(SetupError, match=words):
        backup.restore(file, tmp_path / "new/data", Meter())
    assert not (tmp_path / "new").exists()


def test_an_archive_that_lacks_the_database_leaves_nothing(data, tmp_path):
    with (tmp_path / "backup").open("wb") as file:
        archive.write(file, [(data.root, [data.layers, data.layers / "layer"])], int)
    with pytest.raises(SetupError, match="not a whole backup"):
        backup.restore(tmp_path / "backup", tmp_path / "new/data", Meter())
    assert not (tmp_path / "new").exists()


def test_nothing_is_overwritten_and_plain_tar_reads_a_backup(data, tmp_path):
    file = back_up(data, tmp_path / "backup")
    content = file.read_bytes()
    for target, words in ((file, "exists already"), (data.scratch / "b", "inside the data")):
        with pytest.raises(SetupError, match=words):
            back_up(data, target)
    with pytest.raises(SetupError, match="not a Sandlot data folder"):
        back_up(DataFolder(tmp_path / "mistyped"), tmp_path / "other")
    with pytest.raises(SetupError, match="is not empty"):
        backup.restore(file, data.root, Meter())
    assert (file.read_bytes(), sorted(tmp_path.iterdir())) == (content, [file, data.root])
    plain = archive.zstandard.ZstdDecompressor().stream_reader(content, read_across_frames=True)
    listing = subprocess.check_output(["tar", "-t"], input=plain.read()).decode().split()
    assert {"state/sandlot.db", "state/master-key", "layers/layer"} <= {*listing}


def test_a_backup_is_not_put_in_a_part_that_is_on_another_disk(data, tmp_path):
    data.volumes.symlink_to(data.volumes.rename(tmp_path / "disk"))
    with pytest.raises(SetupError, match="inside the data"):
        back_up(data, tmp_path / "disk/backup")


def test_a_file_that_appears_during_a_backup_is_not_replaced(data, tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "write", lambda *_: (tmp_path / "backup").write_text("another"))
    with pytest.raises(SetupError, match="exists already"):
        back_up(data, tmp_path / "backup")
    assert (tmp_path / "backup").read_text() == "another"


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda path: path.symlink_to("unmounted/v.ext4"), "cannot read .*v.ext4: No such file"),
        (os.mkfifo, "v.ext4 is not a plain file"),
    ],
)
def test_a_backup_fails_at_what_it_could_not_bring_back(data, tmp_path, make, words):
    make(data.volumes / "v.ext4")
    with pytest.raises(SetupError, match=words):
        back_up(data, tmp_path / "backup")
    assert list(tmp_path.iterdir()) == [data.root]


def test_no_setuid_file_is_restored(data, tmp_path):
    data.master_key.chmod(0o4600)
    with (tmp_path / "backup").open("wb") as file:
        archive.write(file, [(data.root, [data.database, data.master_key])], int)
    with pytest.raises(SetupError, match="master-key is not a plain file"):
        backup.restore(tmp_path / "backup", tmp_path / "new", Meter())
    assert not (tmp_path / "new").exists()


def test_a_full_disk_leaves_no_part_of_a_backup_or_a_restore(data, tmp_path, small_disk):
    file = back_up(data, tmp_path / "backup")
    (target := small_disk / "data").mkdir()
    with (small_disk / "filler").open("wb") as filler:
        room = os.statvfs(small_disk)
        os.posix_fallocate(filler.fileno(), 0, room.f_bavail * room.f_frsize - (1 << 20))
    with pytest.raises(SetupError, match="No space left"):
        back_up(data, target / "backup")
    with pytest.raises(SetupError, match=r"No space left|Wrote only"):
        backup.restore(file, target, Meter())
    assert list(target.iterdir()) == []


def test_no_server_starts_on_a_restore_that_is_under_way(data, tmp_path, monkeypatch):
    new, extract = DataFolder(tmp_path / "new"), archive.extract

    def extract_then_start(*arguments):
        extract(*arguments)
        with pytest.raises(SetupError, match="has not finished"), new.lock():
            pass

    monkeypatch.setattr(archive, "extract", extract_then_start)
    backup.restore(back_up(data, tmp_path / "backup"), new.root, Meter())
    with new.lock():
        assert (new.layers / "layer").read_bytes() == (data.layers / "layer").read_bytes()
