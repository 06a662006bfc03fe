"""upload_dir and download_dir."""

import io
import os
import random
import stat
import tarfile

import pytest

import sandlot

WINDOWS_GITIGNORE = "\ufeff*.log\r\n# comment\r\n/top\r\n!keep.log\r\nnode_modules/\r\n"


def snapshot(root):
    found = {}
    for folder, folders, files in os.walk(root):
        for path in (root / folder / name for name in folders + files):
            status = path.lstat()
            content = (
                None
                if stat.S_ISDIR(status.st_mode)
                else path.readlink()
                if path.is_symlink()
                else path.read_bytes()
            )
            when = None if path.is_symlink() else int(status.st_mtime)
            found[str(path.relative_to(root))] = status.st_mode, when, content
    return found


def make(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(os.fsencode(name))
    return root


def test_a_tree_comes_back_as_it_went(ours, tmp_path):
    source = make(
        tmp_path / "in",
        "run.sh",
        "a b/é\n.txt",
        "x" * 200 + "/" + "y" * 200,
        "caf\udce9",
        "-rf",
        "locked/inside",
        "locked.txt",
    )
    (source / "big").write_bytes(random.Random(0).randbytes(3 << 20))
    (source / "empty").mkdir()
    (source / "link").symlink_to("a b")
    (source / "dangling").symlink_to("/nowhere")
    (source / "run.sh").chmod(0o750)
    (source / "locked").chmod(0o555)
    os.utime(source / "run.sh", (0, 1_000_000_000))
    expected = snapshot(source)
    os.mkfifo(source / "fifo")

    ups, downs = [], []
    sent = ours.files.upload_dir(source, "/srv/project", on_progress=ups.append)
    assert (
        ours.sh("cd /srv/project; stat -c '%U %a' . run.sh; readlink link")
        == "user 755\nuser 750\na b\n"
    )
    ours.sh("mkfifo /srv/project/pipe")
    got = ours.files.download_dir("/srv/project", tmp_path / "out", on_progress=downs.append)

    assert snapshot(tmp_path / "out") == expected
    assert (sent.files, sent.skipped, got.files, got.skipped) == (8, ["fifo"], 8, ["pipe"])
    assert ups[0].bytes < ups[-1].bytes == ups[-1].total_bytes == sent.bytes == got.bytes
    assert 0 < downs[0].bytes < got.bytes < downs[-1].bytes


@pytest.mark.parametrize(
    ("ignore", "kept"),
    [
        (WINDOWS_GITIGNORE, "keep.log src src/a.py src/top"),
        (["node_modules", "top"], "a.log keep.log src src/a.py"),
    ],
)
def test_ignore_patterns_work_as_in_git_both_ways(ours, tmp_path, ignore, kept):
    names = "a.log keep.log top src/top src/a.py src/node_modules/keep.log"
    source = make(tmp_path / "in", *names.split())
    ours.files.upload_dir(source, "some", ignore=ignore)
    assert sorted(ours.sh("find some -mindepth 1 -printf '%P '").split()) == kept.split()
    ours.files.upload_dir(source, "all")
    ours.files.download_dir("all", tmp_path / "out", ignore=ignore)
    assert sorted(snapshot(tmp_path / "out")) == kept.split()


def test_a_download_merges_copies_hard_links_and_drops_setuid(ours, tmp_path):
    target = make(tmp_path / "out", "mine", "a")
    ours.sh("mkdir d; cd d; echo new > a; ln a b; chmod 4755 a")
    ours.files.download_dir("d", target)
    assert {name: (mode, data) for name, (mode, _, data) in snapshot(target).items()} == {
        "mine": (0o100644, b"mine"),
        "a": (0o100755, b"new\n"),
        "b": (0o100755, b"new\n"),
    }


def test_failures_say_why_and_leave_no_tar_running(ours, tmp_path):
    source = make(tmp_path / "in", "f")
    with pytest.raises(sandlot.InvalidArgumentException, match="not a folder on this machine"):
        ours.files.upload_dir(source / "f", "d")
    with pytest.raises(sandlot.FileNotFoundException):
        ours.files.download_dir("nothing", tmp_path / "out")
    with pytest.raises(sandlot.SandboxException, match=r'Permission denied\n.*user="root"'):
        ours.files.upload_dir(source, "/etc")
    assert ours.files.upload_dir(source, "/etc", user="root").files == 1

    ours.sh("mkdir d; truncate -s 1G d/sparse")
    with pytest.raises(sandlot.SandboxException, match="larger than `max_bytes`"):
        ours.files.download_dir("d", tmp_path / "out", max_bytes=1 << 20)
    assert list((tmp_path / "out").iterdir()) == []
    assert ours.commands.list() == []


def test_a_sandbox_whose_tar_lies_writes_nothing_outside(ours, tmp_path):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name in ("fine", "../escaped"):
            tar.addfile(tarfile.TarInfo(name))
    ours.files.write("/lie.tar", archive.getvalue())
    ours.files.write("/usr/local/bin/tar", "#!/bin/sh\ncat /lie.tar")
    ours.sh("chmod +x /usr/local/bin/tar")
    with pytest.raises(sandlot.SandboxException, match="does not stay inside") as caught:
        ours.files.download_dir(".", tmp_path / "out")
    assert caught.value.code == "bad_archive"
    assert list(snapshot(tmp_path)) == ["out"]


def test_megabytes_of_complaints_do_not_stall_an_upload(ours, tmp_path):
    folder = "/".join(["d" * 250] * 12)
    source = make(tmp_path, *(f"{folder}/{n}" for n in range(1500)))
    with pytest.raises(sandlot.SandboxException, match="Cannot") as caught:
        ours.files.upload_dir(source, "/etc", request_timeout=10)
    assert caught.value.code == "transfer_failed"
