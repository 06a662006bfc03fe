"""No archive can make a download write outside its target."""

import io
import os
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from sandlot._shared.ignore import Ignore
from sandlot._shared.unpacking import UnsafeArchive, unpack

KINDS = [tarfile.REGTYPE, tarfile.DIRTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.CHRTYPE]
paths = st.lists(
    st.sampled_from(["a", "b", "old", "twin", "secret", "."]), min_size=1, max_size=3
).map("/".join)
targets = paths | st.sampled_from(
    ["..", "../outside", "../outside/secret", "{outside}", "{outside}/secret"]
)
members = st.tuples(st.sampled_from(KINDS), paths | targets, targets)


def archive(*entries, outside=""):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as tar:
        for kind, name, link in entries:
            member = tarfile.TarInfo(name.format(outside=outside))
            member.type, member.linkname, member.mode = kind, link.format(outside=outside), 0o6777
            member.size = 4 if kind == tarfile.REGTYPE else 0
            tar.addfile(member, io.BytesIO(b"evil"))
    return io.BytesIO(file.getvalue())


def state(*paths):
    return [(s.st_mode, s.st_mtime_ns, s.st_size) for s in map(os.lstat, paths)]


@settings(max_examples=400, derandomize=True, database=None, deadline=None)
@given(st.lists(members, max_size=6))
@example([(tarfile.SYMTYPE, "a", "{outside}"), (tarfile.REGTYPE, "a/secret", "")])
@example([(tarfile.SYMTYPE, "a", "{outside}/secret"), (tarfile.REGTYPE, "a", "")])
@example([(tarfile.DIRTYPE, "a", ""), (tarfile.SYMTYPE, "a", "{outside}")])
@example([(tarfile.DIRTYPE, "old", ""), (tarfile.REGTYPE, "old/secret", "")])
@example([(tarfile.REGTYPE, "twin", "")])
@example([(tarfile.LNKTYPE, "a", "old/secret"), (tarfile.REGTYPE, "a", "")])
def test_nothing_outside_the_target_changes_or_is_copied_in(entries):
    with tempfile.TemporaryDirectory() as name:
        top = Path(name)
        outside, target = top / "outside", top / "target"
        outside.mkdir()
        target.mkdir()
        (outside / "secret").write_text("private")
        (target / "old").symlink_to(outside)  # as an earlier download may have left
        (target / "twin").hardlink_to(outside / "secret")
        before = state(top, outside, outside / "secret")
        with suppress(UnsafeArchive, IsADirectoryError):
            unpack(archive(*entries, outside=outside), target, Ignore(()), 1 << 20)
        assert state(top, outside, outside / "secret") == before
        for folder, _, files in os.walk(target):
            for path in (Path(folder, each) for each in files):
                if not path.is_symlink() and path != target / "twin":
                    assert (path.read_bytes(), path.stat().st_mode) == (b"evil", 0o100777)


def _header(kind, size):
    member = tarfile.TarInfo("x")
    member.type, member.size = kind, size
    return member.tobuf(tarfile.GNU_FORMAT)


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"not an archive" * 100,
        _header(tarfile.REGTYPE, 9999),
        _header(tarfile.XHDTYPE, 1 << 32),
        _header(tarfile.GNUTYPE_LONGNAME, 1 << 32),
        _header(tarfile.GNUTYPE_LONGNAME, 0) * 5000,
        tarfile.TarInfo.create_pax_global_header({"a": "b"}) + _header(tarfile.REGTYPE, 0),
        archive((tarfile.DIRTYPE, "a/" * 300, "")).getvalue(),
        _header(tarfile.REGTYPE, -512) + bytes(1024),
        archive((tarfile.REGTYPE, "a", ""), *[(tarfile.LNKTYPE, "b", "a")] * 300).getvalue(),
    ],
    ids=range(10),
)
def test_a_damaged_or_swollen_archive_is_refused_before_anything_is_written(tmp_path, content):
    with pytest.raises(UnsafeArchive):
        unpack(io.BytesIO(content), tmp_path, Ignore(()), 1000)
    assert list(tmp_path.iterdir()) == []
