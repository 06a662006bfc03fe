"""`sandlot volume` and `--volume`."""

import json
import uuid

import pytest

from sandlot import Sandbox, Volume
from sandlot.cli import completion
from tests.integration.cli_support import complaint, output, sandlot


@pytest.fixture
def volume(server):
    yield (volume := Volume.create(f"v{uuid.uuid4().hex[:8]}"))
    Volume.destroy(volume.name)


def test_a_volume_is_created_mounted_described_and_deleted(server):
    name = f"v{uuid.uuid4().hex[:8]}"
    assert output("volume", "create", name, "--size=64M") == f"{name}\n"
    assert completion.volumes(name[:5]) == [name]
    output("run", "-v", f"{name}:/data", "sh", "-c", "echo kept > /data/note")
    box = output("sandbox", "create", "--volume", f"{name}:/in:ro").strip()
    with Sandbox.connect(box) as sandbox:
        assert sandbox.files.read("/in/note") == "kept\n"
        assert f"{name}:/in:ro" in output("sandbox", "info", box)
        info = json.loads(output("volume", "info", name, "--json"))
        assert (info["size_mb"], box in info["sandbox_ids"], "token" in info) == (64, True, False)
        assert box in complaint(sandlot("volume", "delete", name))
    assert "64 MiB" in output("volume", "list")
    assert output("volume", "delete", name) == f"{name}\n"
    assert "NAME:/PATH" in complaint(sandlot("run", "-v", "./here:/data", "true"), 125)


def test_a_folder_is_copied_in_listed_copied_out_and_removed(volume, tmp_path):
    name, source = volume.name, tmp_path / "project"
    (source / "bin/empty").mkdir(parents=True)
    (source / "bin/tool").write_text("#!/bin/sh")
    (source / "bin/tool").chmod(0o750)
    (source / "junk.pyc").touch()
    (source / "link").symlink_to("/etc/passwd")
    result = sandlot("volume", "cp", source, f"{name}:", "--ignore=*.pyc")
    assert (result.returncode, "left out link" in result.stderr) == (0, True)
    listed = json.loads(output("volume", "ls", "-R", f"{name}:project", "--json"))
    assert [each["name"] for each in listed] == ["bin", "empty", "tool"]

    output("volume", "cp", f"{name}:project", tmp_path / "back")
    tool = tmp_path / "back/bin/tool"
    assert (tool.read_text(), tool.stat().st_mode & 0o777) == ("#!/bin/sh", 0o750)
    assert (tmp_path / "back/bin/empty").is_dir()

    output("volume", "cp", "-", f"{name}:project/bin/tool", input="replaced")
    assert output("volume", "cp", f"{name}:project/bin/tool", "-") == "replaced"
    assert "volume delete" in complaint(sandlot("volume", "rm", name), 2)
    assert "-r" in complaint(sandlot("volume", "rm", f"{name}:project"))
    output("volume", "rm", "-r", f"{name}:project")
    assert not volume.exists("project")


def test_a_download_writes_through_no_symlink(volume, tmp_path):
    volume.write_file("out/folder/file", "from the volume", force=True)
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "out").mkdir()
    (tmp_path / "out/folder").symlink_to(tmp_path / "elsewhere")
    output("volume", "cp", f"{volume.name}:out", tmp_path)
    assert (tmp_path / "out/folder/file").read_text() == "from the volume"
    assert [*(tmp_path / "elsewhere").iterdir()] == []
