"""The parts of install and uninstall that touch neither /etc nor systemd. tests/vm has the rest."""

import os
import shutil
import socket
import tempfile
from pathlib import Path

import pytest

from sandlot import Sandlot, _systemd
from sandlot._deploy import machines, ownership, service
from sandlot._local import SetupError
from sandlot.cli.service import uninstall
from sandlot.server.folder import DataFolder
from sandlot.server.runtime.container.machine import Container
from sandlot.server.settings import Settings
from tests import harness
from tests.pause import guest


def test_sandboxes_that_are_shut_down_hold_nothing_and_come_back_paused(start_server):
    server = start_server(hibernate_after=3600)
    client = Sandlot(**server.options)
    running = client.Sandbox.create(volume_mounts={"/v": client.Volume.create("v")})
    frozen, hibernated = client.Sandbox.create(), client.Sandbox.create()
    guest.run(running, "echo 1 >a; echo 2 >/v/b")
    held = guest.hold(hibernated)
    hibernated.pause(hibernate=True)
    frozen.pause()
    server.stop()

    with DataFolder(server.data_dir).lock():
        assert machines.shut_down(Settings(data_dir=server.data_dir)) == 2
    harness.eventually(lambda: all(each.startswith("file") for each in server.traces()))
    assert server.cgroups() == []

    server.start()
    rests = [guest.rest(server, each) for each in (running, frozen, hibernated)]
    assert rests == ["stopped", "stopped", "hibernated"]
    assert guest.run(running.connect(), "cat a /v/b") == "1\n2"
    assert guest.ask(hibernated.connect())[:2] == held


def test_a_sandbox_that_is_slow_to_shut_down_keeps_its_files(start_server, monkeypatch):
    async def stop_late(container, stop=Container.stop):
        await stop(container)
        raise TimeoutError

    server = start_server()
    sandboxes = [Sandlot(**server.options).Sandbox.create() for _ in range(2)]
    server.stop()
    with monkeypatch.context() as patch, DataFolder(server.data_dir).lock():
        patch.setattr(Container, "stop", stop_late)
        with pytest.raises(SetupError, match=f"{sandboxes[0].sandbox_id} .it is still exiting"):
            machines.shut_down(Settings(data_dir=server.data_dir))
    server.start()
    assert [guest.rest(server, each) for each in sandboxes] == ["stopped", "stopped"]


def test_uninstall_does_not_choose_between_two_data_folders(tmp_path, monkeypatch):
    installed, trial = folders = [DataFolder(tmp_path / name) for name in ("installed", "trial")]
    for folder in folders:
        with folder.lock():
            folder.database.touch()
    (unit := tmp_path / "unit").write_text(_systemd.unit(["sandlot"], installed.root, 0))
    monkeypatch.setattr(_systemd, "UNIT", unit)
    monkeypatch.setattr(_systemd, "_BOOTED", tmp_path / "absent")
    monkeypatch.setenv("SANDLOT_CONFIG", os.devnull)
    monkeypatch.setenv("SANDLOT_DATA_DIR", str(trial.root))
    with pytest.raises(SetupError, match=r"is .*installed, but .*trial"):
        uninstall(delete_data=True)
    uninstall(trial.root, delete_data=True)
    assert sorted(tmp_path.iterdir()) == [installed.root, unit]
    monkeypatch.setenv("SANDLOT_DATA_DIR", str(installed.root))
    uninstall(delete_data=True)
    assert list(tmp_path.iterdir()) == []


def test_data_on_another_disk_is_deleted_too(tmp_path, small_disk):
    with (folder := DataFolder(tmp_path / "data")).lock():
        folder.volumes.rmdir()
        folder.volumes.symlink_to(small_disk)
        (folder.volumes / "v.ext4").touch()
        service.delete_data(folder)
    assert (folder.root.exists(), list(small_disk.iterdir())) == (False, [])


def test_the_settings_file_keeps_its_readers_when_it_is_rewritten(tmp_path):
    (file := tmp_path / "sandlot.toml").touch(0o640)
    os.chown(file, 0, 1000)
    service._write(file, "port = 1")
    assert (file.read_text(), file.stat().st_gid) == ("port = 1", 1000)
    assert file.stat().st_mode & 0o777 == 0o640


def test_deleting_the_data_spares_what_is_not_sandlots(tmp_path):
    with (folder := DataFolder(tmp_path)).lock():
        (folder.volumes / "v.ext4").touch()
        (tmp_path / "notes.txt").touch()
        service.delete_data(folder)
    assert list(tmp_path.iterdir()) == [tmp_path / "notes.txt"]


def test_the_folders_server_tells_its_manager_when_it_serves(tmp_path, monkeypatch):
    name = f"sandlot-test-{os.urandom(8).hex()}"
    monkeypatch.setenv("NOTIFY_SOCKET", f"@{name}")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as manager:
        manager.bind(f"\0{name}")
        with (folder := DataFolder(tmp_path)).lock(), folder.announce("http://127.0.0.1:1"):
            assert manager.recv(99) == b"READY=1"


def test_a_machine_without_systemd_is_told_what_to_do(tmp_path, monkeypatch):
    monkeypatch.setattr(_systemd, "_BOOTED", tmp_path / "absent")
    with pytest.raises(SetupError, match="systemd is not running") as caught:
        _systemd.require()
    assert "sandlot start" in caught.value.hint


@pytest.mark.parametrize("name", ["a\nExecStartPre=/bin/true", "100%", "$HOME", 'a"b', "a\\"])
def test_a_path_that_a_unit_would_misread_is_refused(name):
    with pytest.raises(SetupError, match="cannot use the path"):
        _systemd.unit(["/usr/bin/sandlot"], Path("/srv", name), 0)


@pytest.mark.parametrize("place", ["", "lib", "lib/package/module.py", "linked", "linked/file"])
@pytest.mark.parametrize(
    ("owner", "group", "mode"), [(1000, 0, 0o755), (0, 1000, 0o775), (0, 0, 0o757)]
)
def test_code_that_another_user_could_change_is_found(place, owner, group, mode, request):
    top = Path(tempfile.mkdtemp(dir="/tmp"))  # nothing above it is another user's
    request.addfinalizer(lambda: shutil.rmtree(top))
    for file in (top / "lib/package/module.py", top / "linked/file"):
        file.parent.mkdir(parents=True)
        file.touch()
    (top / "lib/link").symlink_to("../linked")
    (top / "lib/loop").symlink_to(".")
    assert ownership.writable_by_others([top / "lib"], within=True) is None
    os.chown(top / place, owner, group)
    (top / place).chmod(mode)
    assert ownership.writable_by_others([top / "lib"], within=True) == top / place
