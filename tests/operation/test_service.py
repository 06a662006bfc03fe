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
from sandlot.server.folder import DataFolder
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
