"""Layers as Sandlot writes them, judged by the kernel that mounts them."""

import asyncio
import gzip
import io
import os
import random
import stat
import subprocess
import tarfile
from contextlib import ExitStack

import pytest
import zstandard

from sandlot.server.errors import InvalidArgument, TooLarge
from sandlot.server.images import archives
from sandlot.server.layers import streams, tars, workers
from sandlot.server.layers.editor import viewing
from tests.templates.building import hard_link, member, symlink, tar

SIZES = (0, 1, 4031, 4032, 4033, 4095, 4096, 4097, 8192, 70_000, (1 << 20) + 5)


def job(name, **arguments):
    return asyncio.run(workers.run(workers.LAYERS, name, **arguments))


@pytest.fixture
def unpack(tmp_path):
    def unpack(content, max_bytes=1 << 40, digests=("", "")):
        number = len(list(tmp_path.iterdir()))
        archive, layer = tmp_path / f"{number}.tar", tmp_path / f"{number}.layer"
        archive.write_bytes(content)
        options = {"offset": 0, "size": len(content), "purpose": "layer", "digests": digests}
        target = workers.Output(layer)
        job("unpack_an_archive", archive=archive, target=target, max_bytes=max_bytes, **options)
        return layer

    return unpack


@pytest.fixture
def mount(tmp_path):
    """The overlay of these layers, lowest first."""
    with ExitStack() as stack:

        def mount(*options):
            (folder := tmp_path / f"m{len(list(tmp_path.iterdir()))}").mkdir()
            subprocess.run(["mount", *options, folder], check=True)
            stack.callback(subprocess.run, ["umount", folder], check=True)
            return folder

        def overlay(*layers):
            lowers = [str(mount("-t", "erofs", "-o", "ro,loop", x)) for x in reversed(layers)]
            if len(lowers) == 1:
                return tmp_path / lowers[0]
            return mount("-t", "overlay", "-o", f"ro,lowerdir={':'.join(lowers)}", "overlay")

        yield overlay


def seen_by_kernel(root):
    found = {}
    for above, folders, files in os.walk(root):
        for path in (root / above / name for name in folders + files):
            status = path.lstat()
            content = path.read_bytes() if stat.S_ISREG(status.st_mode) else b""
            content = os.readlink(bytes(path)) if path.is_symlink() else content  # noqa: PTH115
            found[path.relative_to(root).parts] = status.st_mode, status.st_uid, content
    return found


def seen_by_reader(*layers):
    with viewing(layers) as stack:
        nodes = ((path, entry.node) for path, entry in stack.find(()).walk())
        return {
            path: (x.meta.mode, x.meta.uid, b"" if x.kind == stat.S_IFDIR else x.open()(x.size))
            for path, x in nodes
            if x.kind != stat.S_IFCHR
        }


def test_an_ordinary_layer_is_what_tar_would_extract(unpack, mount, tmp_path):
    chance, long = random.Random(1), "/".join(["n" * 255] * 8)
    content = tar(
        member("./", kind=tarfile.DIRTYPE),
        *(member(f"sizes/{size}", chance.randbytes(size), mtime=size) for size in SIZES),
        *(member(f"many/{'x' * (n % 200)}{n}", b"%d" % n) for n in range(1500)),
        member("zeros", bytes(3 << 20) + b"end"),
        member(long, b"deep", uid=1234, gid=16_000_000, mode=0o4750),
        member("sorted/!", b"before the dots"),
        member("sorted/é\udcff", b"not UTF-8"),
        member("private", kind=tarfile.DIRTYPE, mode=0o1700, uid=7),
        member("fifo", kind=tarfile.FIFOTYPE),
        member("twice", b"first"),
        member("twice", b"second", pax_headers={"SCHILY.xattr.user.note": "kept"}),
        hard_link("other/name", long),
        symlink("absolute", "/etc/passwd"),
        symlink("far", "../" * 1000),
    )
    (expected := tmp_path / "expected").mkdir()
    subprocess.run(["tar", "-xp", "--numeric-owner", "-C", expected], input=content, check=True)
    layer = unpack(content)
    root = mount(layer)
    assert seen_by_kernel(root) == seen_by_kernel(expected) == seen_by_reader(layer)
    first, second = (root / long).stat(), (root / "other/name").stat()
    assert (first.st_ino, first.st_nlink, first.st_gid) == (second.st_ino, 2, 16_000_000)
    assert (root / "sizes/4097").stat().st_mtime == 4097
    assert os.getxattr(root / "twice", "user.note") == b"kept"

    for compress in (gzip.compress, zstandard.compress):
        assert unpack(compress(content)).read_bytes() == layer.read_bytes()
    with layer.open("rb") as file:
        tars.pack(file.fileno(), again := io.BytesIO())
    assert seen_by_reader(unpack(again.getvalue())) == seen_by_reader(layer)


def test_a_sparse_file_keeps_its_holes(unpack, mount, tmp_path):
    with (tmp_path / "holes").open("wb") as file:
        file.seek(50 << 20)
        file.write(b"middle")
        file.truncate(60 << 20)
    content = subprocess.check_output(["tar", "-cS", "-C", tmp_path, "holes"])
    layer = unpack(content)
    assert (mount(layer) / "holes").read_bytes() == (tmp_path / "holes").read_bytes()
    assert layer.stat().st_blocks * 512 < 2 << 20


def random_layer(chance, present):
    """A change to the paths that are `present`, as an image's layer would have it."""
    members, folders = [], [()]
    for above in folders:
        for name in chance.sample("abc", 2) if len(above) < 3 else ():
            path, text = (*above, name), "/".join((*above, name))
            choice = chance.choice(["file", "folder", "folder", "opaque", "delete"])
            if choice != "folder" or not present.get(path):
                gone = [each for each in present if each[: len(path)] == path]
                if choice == "delete" and not gone:
                    continue
                for each in gone:
                    del present[each]
            if choice == "delete":
                members.append(member("/".join((*above, f".wh.{name}"))))
                continue
            present[path] = choice != "file"
            if choice == "file":
                members.append(member(text, chance.randbytes(4), uid=chance.randrange(9)))
                continue
            members.append(member(text, kind=tarfile.DIRTYPE, uid=chance.randrange(9)))
            members += [member(f"{text}/.wh..wh..opq")] if choice == "opaque" else []
            folders.append(path)
    return tar(*members)


@pytest.mark.parametrize("number", range(3))
def test_stacks_read_and_flatten_as_the_overlay_shows_them(number, unpack, mount, tmp_path):
    chance, present = random.Random(number), {}
    layers = [unpack(random_layer(chance, present)) for _ in range(6)]
    expected = seen_by_kernel(mount(*layers))
    assert expected.keys() == present.keys()
    assert seen_by_reader(*layers) == expected
    merged = workers.Output(tmp_path / "merged")
    job("merge_layers", layers=layers[2:], beneath=layers[:2], target=merged, max_bytes=1 << 30)
    assert seen_by_kernel(mount(*layers[:2], tmp_path / "merged")) == expected


def test_a_layer_cannot_instruct_the_overlay_or_hold_a_device(unpack, mount):
    marks = {"SCHILY.xattr.trusted.overlay.redirect": "/etc", "SCHILY.xattr.security.selinux": "x"}
    root = mount(
        unpack(
            tar(
                member("folder", kind=tarfile.DIRTYPE, pax_headers=marks),
                member("disk", kind=tarfile.BLKTYPE, devmajor=8),
                member("unowned", uid=1 << 30),
            )
        )
    )
    assert (os.listxattr(root / "folder"), (root / "disk").exists()) == ([], False)
    assert (root / "unowned").stat().st_uid == 65534


def declared(size):
    return member("huge", size=size)[0].tobuf()


WHOLE = tar(member("a", b"x" * 2000), member("b"))


@pytest.mark.parametrize(
    ("content", "why"),
    [
        (tar(member("../out")), "leads out with '..'"),
        (tar(member("a/../../out")), "leads out with '..'"),
        (tar(member("/etc/out")), "is absolute"),
        (tar(symlink("link", "/etc"), member("link/out")), "through '/link', a symlink"),
        (tar(symlink("link", "../.."), member("link/.wh.etc")), "through '/link', a symlink"),
        (tar(hard_link("link", "/etc/shadow")), "hard link that is absolute"),
        (tar(hard_link("link", "../shadow")), "hard link that leads out"),
        (tar(hard_link("link", "etc/shadow")), "leads to no file in the archive"),
        (tar(member("a/.wh...")), "whiteout that names no file"),
        (tar(member(".")), "root must be a folder"),
        (tar(member("x" * 256)), "too long"),
        (tar(member("a/" * 3000 + "a")), "too long"),
        (tar(member("a", pax_headers={"comment": "x" * (2 << 20)})), "impossible size"),
        (declared(2 << 30), "decompression bomb"),
        (WHOLE[:1000], "cut short"),
        (WHOLE[:2560] + b"x" * 512, "is damaged"),
        (gzip.compress(WHOLE)[:-9], "damaged or cut short"),
        (b"not an archive" * 100, "not a tar archive"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_hostile_or_damaged_archive_is_refused(unpack, content, why):
    with pytest.raises((InvalidArgument, TooLarge), match=why):
        unpack(content)


def test_what_follows_the_archives_end_counts_towards_a_bomb(unpack):
    with pytest.raises(TooLarge, match="expands to more than 16 MiB"):
        unpack(zstandard.compress(WHOLE + bytes(64 << 20)), max_bytes=16 << 20)


@pytest.mark.parametrize("wrong", [0, 1])
def test_both_digests_are_checked(unpack, wrong):
    digests = ["", ""]
    digests[wrong] = "sha256:" + "0" * 64
    with pytest.raises(InvalidArgument, match="its digest should be sha256:000"):
        unpack(gzip.compress(WHOLE), digests=digests)


def test_an_exported_layer_of_zeros_is_not_taken_for_a_bomb(monkeypatch, tmp_path):
    monkeypatch.setattr(streams, "ANY_RATIO_BYTES", 1 << 20)
    content = tar(member("zeros", bytes(20 << 20)))
    with (tmp_path / "export").open("w+b") as file:
        archives.write(file, "name", {}, [lambda target: target.write(content)])
        file.seek(0)
        (layer,) = archives.survey(file, None).layers
        raw = streams.part_of(file.fileno(), layer.offset, layer.size)
        assert streams.decompressed(raw, layer.size, 1 << 30).digest() == layer.diff_id


def test_links_back_to_a_folder_do_not_multiply_the_work_of_a_copy(unpack, tmp_path):
    def copied(pattern, *members):
        source, target = unpack(tar(*members)), tmp_path / f"copied-{len(members)}"
        order = {"rules": "copy", "sources": [pattern], "destination": "/"}
        outputs = {"target": workers.Output(target), "spare": workers.Output(tmp_path / "spare")}
        job("copy_files", order=order, source=[source], beneath=[], max_bytes=1 << 30, **outputs)
        return {path: content for path, (_, _, content) in seen_by_reader(target).items()}

    loops = [symlink(name, ".") for name in "abc"]
    assert copied("*/" * 20 + "x*", member("x1", b"1"), *loops) == {("x1",): b"1"}
    twice = member("a/x", b"last"), member("b/x", b"middle"), symlink("c", "a")
    assert copied("*/x", *twice) == {("x",): b"last"}
