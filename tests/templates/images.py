"""Images made by hand, and the programs that scripts/install-image-tools unpacks."""

import functools
import gzip
import hashlib
import io
import json
import subprocess
import sys
import tarfile
from dataclasses import dataclass, replace
from pathlib import Path

import zstandard

from sandlot.server.images.manifests import ARCHITECTURE

TOOLS = Path(sys.prefix, "image-tools")
OTHER_ARCHITECTURE = "s390x"
INDEX = "application/vnd.oci.image.index.v1+json"
MANIFEST = "application/vnd.oci.image.manifest.v1+json"
DOCKER_MANIFEST = "application/vnd.docker.distribution.manifest.v2+json"
CONFIG = "application/vnd.oci.image.config.v1+json"
LAYER = "application/vnd.oci.image.layer.v1.tar"
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

_COMPRESSORS = {
    "": bytes,
    "+gzip": functools.partial(gzip.compress, compresslevel=1, mtime=0),
    "+zstd": zstandard.compress,
}


def digest(raw):
    return "sha256:" + hashlib.sha256(raw).hexdigest()


def _entry(name, kind, mode, owner=(0, 0), content=b"", target=""):
    member = tarfile.TarInfo(name)
    member.type, member.mode, member.size, member.linkname = kind, mode, len(content), target
    member.uid, member.gid = owner
    member.mtime = 1_700_000_000
    return member, content


def file(name, content=b"", mode=0o644, owner=(0, 0)):
    content = content.encode() if isinstance(content, str) else content
    return _entry(name, tarfile.REGTYPE, mode, owner, content)


def folder(name, mode=0o755, owner=(0, 0)):
    return _entry(name, tarfile.DIRTYPE, mode, owner)


def symlink(name, target):
    return _entry(name, tarfile.SYMTYPE, 0o777, target=target)


def hard_link(name, target, mode=0o644):
    return _entry(name, tarfile.LNKTYPE, mode, target=target)


def tar(*entries):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for member, content in entries:
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


@dataclass(frozen=True)
class Blob:
    media_type: str
    raw: bytes
    children: tuple = ()
    platform: dict | None = None

    @property
    def digest(self):
        return digest(self.raw)

    def descriptor(self, **more):
        platform = {"platform": self.platform} if self.platform else {}
        fields = {"mediaType": self.media_type, "digest": self.digest, "size": len(self.raw)}
        return fields | platform | more

    def walk(self):
        """Itself last, as a registry wants them pushed."""
        for child in self.children:
            yield from child.walk()
        yield self

    @property
    def layers(self):
        return self.children[1:]


def document(media_type, fields, children=(), platform=None):
    return Blob(media_type, json.dumps(fields).encode(), tuple(children), platform)


def configuration(tars, config=None, architecture=ARCHITECTURE):
    rootfs = {"type": "layers", "diff_ids": [digest(each) for each in tars]}
    fields = {"os": "linux", "architecture": architecture, "config": config, "rootfs": rootfs}
    return document(CONFIG, fields | {"history": [{"created_by": "a test"} for _ in tars]})


def manifest(config, layers, platform=None, **more):
    fields = {"schemaVersion": 2, "mediaType": MANIFEST, "config": config.descriptor()}
    fields["layers"] = [each.descriptor() for each in layers]
    return document(MANIFEST, fields | more, [config, *layers], platform)


def image(*tars, config=None, architecture=ARCHITECTURE, compressions=("+gzip",), **platform):
    """The layers take the compressions in turn."""
    kinds = compressions * len(tars)
    layers = [Blob(LAYER + k, _COMPRESSORS[k](raw)) for raw, k in zip(tars, kinds, strict=False)]
    platform |= {"os": "linux", "architecture": architecture}
    return manifest(configuration(tars, config, architecture), layers, platform)


def as_dockers(made):
    """In Docker's own format, without which buildah ignores Shell. It must be gzipped."""
    config = Blob("application/vnd.docker.container.image.v1+json", made.children[0].raw)
    layers = [Blob("application/vnd.docker.image.rootfs.diff.tar.gzip", x.raw) for x in made.layers]
    return replace(manifest(config, layers, mediaType=DOCKER_MANIFEST), media_type=DOCKER_MANIFEST)


def index(*children):
    entries = [each.descriptor() for each in children]
    return document(INDEX, {"schemaVersion": 2, "mediaType": INDEX, "manifests": entries}, children)


def oci_archive(named, without=()):
    """`named` maps names to images."""
    entries = [
        top.descriptor(annotations={"org.opencontainers.image.ref.name": name})
        for name, top in named.items()
    ]
    blobs = {blob.digest: blob.raw for top in named.values() for blob in top.walk()}
    return tar(
        file("oci-layout", '{"imageLayoutVersion": "1.0.0"}'),
        file("index.json", json.dumps({"schemaVersion": 2, "manifests": entries})),
        *(
            file(f"blobs/{name.replace(':', '/')}", raw)
            for name, raw in blobs.items()
            if name not in without
        ),
    )


def busybox_program():
    return (TOOLS / "usr/bin/busybox").read_bytes()


@functools.cache
def busybox_layer():
    """Like Alpine's: no glibc, no bash, no sudo and no package manager."""
    applets = subprocess.check_output([TOOLS / "usr/bin/busybox", "--list"], text=True).split()
    return tar(
        *map(folder, ("bin", "etc", "home", "run", "usr", "usr/bin", "var")),
        folder("root", 0o700),
        folder("tmp", 0o1777),
        file("bin/busybox", busybox_program(), 0o755),
        *(symlink(f"bin/{name}", "busybox") for name in applets if name != "busybox"),
        file("etc/passwd", "root:x:0:0:root:/root:/bin/sh\napp:x:500:600::/home/app:/bin/sh\n"),
        file("etc/group", "root:x:0:\napp:x:600:\nstaff:x:50:app\nother:x:70:\n"),
        folder("home/app", owner=(500, 600)),
    )


def skopeo(*arguments):
    command = [TOOLS / "usr/bin/skopeo", "--insecure-policy", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout
