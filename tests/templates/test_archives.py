"""Images as single files: those that other tools write, and ours as other tools read it."""

import io
import json
import os
import subprocess
import sys
import tarfile
import tracemalloc

import pytest
import zstandard

from sandlot.server.errors import InvalidArgument, TooLarge, Unsupported
from sandlot.server.images import archives
from tests.templates import images
from tests.templates.images import digest, file, image, oci_archive, skopeo, symlink, tar

ONE, TWO = tar(file("one", "1")), tar(file("two", "2"))
CONFIG = {"Env": ["A=1"], "WorkingDir": "/w"}
IMAGE = image(ONE, TWO, ONE, config=CONFIG)


def survey(raw, wanted=None):
    return archives.survey(io.BytesIO(raw), wanted)


def blobs(raw, found):
    return [raw[layer.offset : layer.offset + layer.size] for layer in found.layers]


def old_docker_save(configuration=IMAGE.children[0], tags=("app:1",), second="b/layer.tar"):
    """As Docker wrote it before version 25, with a link for a layer that comes twice."""
    name = IMAGE.children[0].digest.removeprefix("sha256:") + ".json"
    entry = {"Config": name, "RepoTags": tags, "Layers": ["a/layer.tar", second, "c/layer.tar"]}
    return tar(
        file("./a/layer.tar", ONE),
        file("./b/layer.tar", TWO),
        symlink("./c/layer.tar", "../a/layer.tar"),
        symlink("loop", "loop"),
        symlink("out", "/etc/passwd"),
        file(name, configuration.raw),
        file("manifest.json", json.dumps([entry])),
    )


def new_docker_save(tags):
    """Since version 25 it is an OCI layout too, whose index can lack an image that has no tag."""
    made = image(ONE, TWO, config=CONFIG, compressions=("",))
    paths = {blob: f"blobs/{blob.digest.replace(':', '/')}" for blob in made.children}
    config, *layers = paths.values()
    entries = [
        made.descriptor(
            platform=None,
            annotations={
                "io.containerd.image.name": f"docker.io/library/app:{tag}",
                "org.opencontainers.image.ref.name": tag,
            },
        )
        for tag in tags
    ]
    return tar(
        *(file(path, blob.raw) for blob, path in paths.items()),
        file(f"blobs/{made.digest.replace(':', '/')}", made.raw),
        file("index.json", json.dumps({"schemaVersion": 2, "manifests": entries or None})),
        file("manifest.json", json.dumps([{"Config": config, "RepoTags": None, "Layers": layers}])),
        file("oci-layout", "{}"),
    )


def test_reads_an_old_docker_save():
    found = survey(raw := old_docker_save(), "docker.io/library/app:1")
    assert (found.config, blobs(raw, found)) == (CONFIG, [ONE, TWO, ONE])
    assert [(each.digest, each.diff_id) for each in found.layers] == [
        ("", digest(each)) for each in (ONE, TWO, ONE)
    ]


@pytest.mark.parametrize(
    ("tags", "wanted"), [([], None), (["1", "2"], None), (["1", "2"], "app:2")]
)
def test_reads_a_new_docker_save(tags, wanted):
    found = survey(raw := new_docker_save(tags), wanted)
    assert (found.config, blobs(raw, found)) == (CONFIG, [ONE, TWO])
    assert [each.digest for each in found.layers] == [digest(ONE), digest(TWO)]


@pytest.mark.parametrize("kind", ["docker-archive", "oci-archive"])
def test_reads_what_skopeo_writes(kind, tmp_path):
    (tmp_path / "in.tar").write_bytes(oci_archive({"app": IMAGE}))
    skopeo("copy", f"oci-archive:{tmp_path}/in.tar", f"{kind}:{tmp_path}/out.tar:owner/app:1")
    found = survey(raw := (tmp_path / "out.tar").read_bytes(), "owner/app:1")
    stored = [ONE, TWO, ONE] if kind == "docker-archive" else [each.raw for each in IMAGE.layers]
    assert (found.config, blobs(raw, found)) == (CONFIG, stored)


def test_other_platforms_may_be_listed_and_absent():
    foreign = image(TWO, architecture=images.OTHER_ARCHITECTURE)
    raw = oci_archive({"app": images.index(foreign, IMAGE)}, without=[foreign.digest])
    assert survey(raw).config == CONFIG


def test_one_of_several_images_must_be_named():
    other = image(TWO, config={"User": "other"})
    raw = oci_archive({"app:1": IMAGE, "registry.example/other:latest": other})
    assert survey(raw, "app:1").config == CONFIG
    for wanted in ("registry.example/other", other.digest):
        assert survey(raw, wanted).config == {"User": "other"}
    with pytest.raises(InvalidArgument, match=r"name one of them: app:1, registry\.example/other"):
        survey(raw)
    with pytest.raises(InvalidArgument, match=r"no image app:2; it has app:1, registry\.example"):
        survey(raw, "app:2")


def huge_header():
    member, content = file("a")
    member.pax_headers = {"comment": "x" * 100_000}
    return tar((member, content))


def tampered(blob):
    return oci_archive({"app": IMAGE}).replace(blob.raw, blob.raw.replace(b": ", b" :", 1))


REFUSED = {
    "empty": (lambda: b"", InvalidArgument, "not a tar"),
    "text": (lambda: b"text " * 500, InvalidArgument, "not a tar"),
    "cut short": (lambda: old_docker_save()[:15_000], InvalidArgument, "cut short"),
    "huge header": (huge_header, InvalidArgument, "not a tar"),
    "docker export": (lambda: tar(file("etc/passwd")), InvalidArgument, "`docker export`"),
    "too many files": (lambda: file("a")[0].tobuf() * 20_001, TooLarge, "more than 20000"),
    "no image": (lambda: tar(file("manifest.json", "[]")), InvalidArgument, "holds no image"),
    "a web app": (
        lambda: tar(file("manifest.json", '{"a": 1}')),
        InvalidArgument,
        "must be a list",
    ),
    "large": (lambda: tar(file("manifest.json", bytes(5 << 20))), TooLarge, "larger than 4 MiB"),
    "manifest": (lambda: tampered(IMAGE), InvalidArgument, "manifest has the wrong digest"),
    "config": (lambda: tampered(IMAGE.children[0]), InvalidArgument, "ration has the wrong digest"),
    "old config": (
        lambda: old_docker_save(images.configuration([ONE, TWO, ONE])),
        InvalidArgument,
        "configuration has the wrong digest",
    ),
    "missing layer": (
        lambda: oci_archive({"app": IMAGE}, without=[IMAGE.layers[1].digest]),
        InvalidArgument,
        "lacks the file blobs/sha256/",
    ),
    "link loop": (lambda: old_docker_save(second="loop"), InvalidArgument, "lacks the file loop"),
    "link out": (lambda: old_docker_save(second="out"), InvalidArgument, "lacks the file out"),
    "platform": (
        lambda: oci_archive({"app": image(architecture=images.OTHER_ARCHITECTURE)}),
        Unsupported,
        "is for linux/s390x",
    ),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_bad_archive_is_refused_with_the_reason(case):
    make, error, why = REFUSED[case]
    with pytest.raises(error, match=why):
        survey(make())


def test_skopeo_and_we_read_what_we_write(tmp_path):
    def streamed(stream):
        with tarfile.open(fileobj=stream, mode="w|") as archive:
            archive.addfile(file("two", "2")[0], io.BytesIO(b"2"))

    with (tmp_path / "ours.tar").open("wb") as target:
        archives.write(target, "app:1", CONFIG, [lambda stream: stream.write(ONE), streamed])
    found = survey(raw := (tmp_path / "ours.tar").read_bytes(), "app:1")
    assert (found.config, [each.diff_id for each in found.layers]) == (
        CONFIG,
        [digest(ONE), digest(TWO)],
    )
    unzstd = zstandard.ZstdDecompressor()
    assert [unzstd.stream_reader(each).read() for each in blobs(raw, found)] == [ONE, TWO]

    skopeo("copy", f"oci-archive:{tmp_path}/ours.tar:app:1", f"docker-archive:{tmp_path}/back.tar")
    found = survey(raw := (tmp_path / "back.tar").read_bytes())
    assert (found.config, blobs(raw, found)) == (CONFIG, [ONE, TWO])


def test_writing_takes_little_memory(tmp_path):
    def large(stream):
        for _ in range(32):
            stream.write(os.urandom(1 << 20))

    with (tmp_path / "ours.tar").open("wb") as target:
        tracemalloc.start()
        try:
            archives.write(target, "app", {}, [large])
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert peak < 8 << 20 < 32 << 20 < (tmp_path / "ours.tar").stat().st_size


def test_it_needs_no_file_once_it_is_imported(tmp_path):
    (tmp_path / "old.tar").write_bytes(old_docker_save(tags=["app:1", "é"]))
    program = """
import io, os, sys
from sandlot.server.images import archives
old, ours = open("old.tar", "rb"), io.BytesIO()
os.chroot(".")
archives.write(ours, "é", archives.survey(old, "app:1").config, [lambda out: out.write(b"a")])
print(archives.survey(ours, "é").config)
"""
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert printed == f"{CONFIG}\n"
