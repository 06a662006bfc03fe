"""Images as single files: what `docker save` writes, and OCI layouts in a tar.

A confined process runs this too, so it must not import or open anything when called.
"""

import hashlib
import io
import json
import re
import struct
import tarfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, BinaryIO, cast

import zstandard

from sandlot.server.errors import InvalidArgument
from sandlot.server.images import documents, manifests
from sandlot.server.images.documents import mapping, sequence, shown, text, texts
from sandlot.server.images.manifests import Descriptor, Image
from sandlot.server.images.members import Members
from sandlot.server.images.reference import Reference
from sandlot.server.layers import streams

_SKIPPABLE_FRAME = 0x184D2A50
_REF_NAME = "org.opencontainers.image.ref.name"
_FULL_NAME = "io.containerd.image.name"  # beside it, Docker gives only the tag as _REF_NAME


def survey(file: BinaryIO, wanted: str | None) -> Image:
    """`file` is an uncompressed tar. `wanted` names one of its images."""
    members = Members(file)
    if "index.json" in members and "oci-layout" in members:
        what = "the archive's index.json"
        index = mapping(documents.parse(members.read("index.json"), what), what)
        if index.get("manifests"):  # Docker can leave an image that has no tag out of it
            return _from_layout(members, manifests.entries(index), wanted)
    if "manifest.json" in members:
        return _from_docker(members, wanted)
    raise InvalidArgument(
        "the archive is not an image, since it has neither an OCI index nor Docker's "
        "manifest.json: make one with `docker save`. For a plain file system, such as `docker "
        "export` writes, use a Dockerfile with `FROM scratch` and `ADD rootfs.tar /`"
    )


def _canonical(name: str) -> str:
    try:
        return str(Reference.parse(name))
    except InvalidArgument:
        return name


def _pick(images: dict[str, list[str]], wanted: str | None) -> str:
    """`images` has the names of each. The result is one of its keys."""
    if not images:
        raise InvalidArgument("the archive holds no image")
    sought = _canonical(wanted or "")
    matches = [
        key
        for key, names in images.items()
        if not wanted or wanted == key or sought in map(_canonical, names)
    ]
    if len(matches) == 1:
        return matches[0]
    listed = ", ".join(shown(names[0] if names else key) for key, names in [*images.items()][:20])
    if wanted and not matches:
        raise InvalidArgument(f"the archive has no image {shown(wanted)}; it has {listed}")
    raise InvalidArgument(f"the archive has several images, so name one of them: {listed}")


def _blob(digest: str) -> str:
    return "blobs/" + digest.replace(":", "/")


def _from_layout(members: Members, entries: Sequence[Descriptor], wanted: str | None) -> Image:
    images: dict[str, list[Descriptor]] = {}
    names: dict[str, list[str]] = {}
    keys: dict[tuple[str, ...], str] = {}
    for entry in entries:
        given = [
            shown(name) for key in (_FULL_NAME, _REF_NAME) if (name := entry.annotations.get(key))
        ]
        # Entries that differ only in their platform are one image.
        key = keys.setdefault(tuple(given), entry.digest) if entry.platform else entry.digest
        images.setdefault(key, []).append(entry)
        names.setdefault(key, []).extend(given)

    search = manifests.search_among(images[_pick(names, wanted)])
    try:
        need = next(search)
        while True:
            need = search.send(members.read(_blob(need.digest)))
    except StopIteration as end:
        image: Image = end.value
    layers = []
    for layer in image.layers:
        size, offset = members.find(_blob(layer.digest))
        if size != layer.size:
            raise InvalidArgument(f"layer {layer.digest} has {size} bytes, not {layer.size}")
        layers.append(replace(layer, offset=offset))
    return Image(image.config, tuple(layers))


def _from_docker(members: Members, wanted: str | None) -> Image:
    what = "the archive's manifest.json"
    images: dict[str, dict[str, Any]] = {}
    names: dict[str, list[str]] = {}
    for each in sequence(documents.parse(members.read("manifest.json"), what), what):
        entry = mapping(each, f"each entry of {what}")
        path = text(entry.get("Config"), f"Config in {what}")
        if not (named := re.search(r"([0-9a-f]{64})(\.json)?$", path)):
            raise InvalidArgument(f"the configuration {shown(path)} is not named by its digest")
        images[digest := f"sha256:{named[1]}"] = entry
        names.setdefault(digest, []).extend(texts(entry.get("RepoTags"), f"RepoTags in {what}"))

    entry = images[digest := _pick(names, wanted)]
    configuration = members.read(entry["Config"])
    documents.verify(configuration, digest, "the image's configuration")
    blobs = []
    for path in texts(entry.get("Layers"), f"Layers in {what}"):
        named = re.fullmatch(r"blobs/sha256/([0-9a-f]{64})", path)
        blobs.append((f"sha256:{named[1]}" if named else "", *members.find(path)))
    return manifests.assemble(configuration, blobs)


class _Hashing(io.RawIOBase):
    """Passes on what is written to it."""

    def __init__(self, write: Callable[[bytes], object]) -> None:
        self._write = write
        self._hash = hashlib.sha256()
        self._size = 0

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._hash.update(data)
        self._write(data)
        self._size += (size := memoryview(data).nbytes)
        return size

    def tell(self) -> int:
        return self._size

    @property
    def digest(self) -> str:
        return "sha256:" + self._hash.hexdigest()


def _header(name: str, size: int) -> bytes:
    """One block whatever the size, which GNU's format allows."""
    member = tarfile.TarInfo(name)
    member.size = size
    return member.tobuf(tarfile.GNU_FORMAT, "utf-8")


def _padding(size: int) -> bytes:
    return bytes(-size % tarfile.BLOCKSIZE)


def _add(file: BinaryIO, name: str, raw: bytes) -> None:
    file.write(_header(name, len(raw)) + raw + _padding(len(raw)))


def _add_document(file: BinaryIO, media_type: str, document: dict[str, Any]) -> dict[str, Any]:
    raw = json.dumps(document).encode()
    _add(file, _blob(digest := documents.digest_of(raw)), raw)
    return {"mediaType": media_type, "digest": digest, "size": len(raw)}


def _add_layer(file: BinaryIO, produce: Callable[[BinaryIO], None]) -> tuple[dict[str, Any], str]:
    """Returns its descriptor and diff_id. Its header is written last, since that has the digest."""
    start = file.tell()
    file.write(bytes(tarfile.BLOCKSIZE))
    stored = _Hashing(file.write)
    with zstandard.ZstdCompressor().stream_writer(cast(BinaryIO, stored), closefd=False) as zstd:
        plain = _Hashing(zstd.write)
        produce(cast(BinaryIO, plain))
    if (lacking := streams.least_packed(plain.tell()) - stored.tell()) > 0:
        # Or an import would take a layer of zeros for a decompression bomb.
        stored.write(struct.pack("<II", _SKIPPABLE_FRAME, lacking) + bytes(lacking))
    file.write(_padding(size := stored.tell()))
    end = file.tell()
    file.seek(start)
    file.write(_header(_blob(stored.digest), size))
    file.seek(end)
    media_type = manifests.OCI_LAYER + "+zstd"
    return {"mediaType": media_type, "digest": stored.digest, "size": size}, plain.digest


def write(
    file: BinaryIO, name: str, config: dict[str, Any], layers: Iterable[Callable[[BinaryIO], None]]
) -> None:
    """An OCI archive. Each of `layers` writes one uncompressed tar to the stream it is given."""
    _add(file, "oci-layout", b'{"imageLayoutVersion": "1.0.0"}')
    added = [_add_layer(file, each) for each in layers]
    configuration = {
        "architecture": manifests.ARCHITECTURE,
        "os": "linux",
        "config": config,
        "rootfs": {"type": "layers", "diff_ids": [diff_id for _, diff_id in added]},
    }
    manifest = {
        "schemaVersion": 2,
        "mediaType": manifests.OCI_MANIFEST,
        "config": _add_document(file, manifests.OCI_CONFIG, configuration),
        "layers": [descriptor for descriptor, _ in added],
    }
    entry = _add_document(file, manifests.OCI_MANIFEST, manifest)
    index = {
        "schemaVersion": 2,
        "mediaType": manifests.OCI_INDEX,
        "manifests": [entry | {"annotations": {_REF_NAME: name}}],
    }
    _add(file, "index.json", json.dumps(index).encode())
    file.write(bytes(2 * tarfile.BLOCKSIZE))
