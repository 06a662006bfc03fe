"""From an index or a manifest to the image that this host can run. It does no I/O.

A confined process runs this too, so it must not import or open anything when called.
"""

import os
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, Self

from sandlot.server.errors import InvalidArgument, TooLarge, Unsupported
from sandlot.server.images import documents
from sandlot.server.images.documents import mapping, sequence, shown, text, texts
from sandlot.server.images.reference import DIGEST

_MACHINE = os.uname().machine
ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}.get(_MACHINE, _MACHINE)
MAX_LAYERS = 256
MAX_NESTING = 4
MAX_DOCUMENTS = 32  # read in the search for one image

OCI_INDEX = "application/vnd.oci.image.index.v1+json"
OCI_MANIFEST = "application/vnd.oci.image.manifest.v1+json"
OCI_CONFIG = "application/vnd.oci.image.config.v1+json"
OCI_LAYER = "application/vnd.oci.image.layer.v1.tar"
MEDIA_TYPES = (
    OCI_INDEX,
    OCI_MANIFEST,
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)
# Some old pushes to Docker Hub gave their configuration the last of these.
_CONFIGS = (
    OCI_CONFIG,
    "application/vnd.docker.container.image.v1+json",
    "application/octet-stream",
)
_LAYERS = {
    tar + compression
    for tar in (OCI_LAYER, "application/vnd.docker.image.rootfs.diff.tar")
    for compression in ("", "+gzip", "+zstd", ".gzip", ".zstd")
}
_PLATFORM = f"linux/{ARCHITECTURE}"
_BASELINES = ("", "v1", "v8")  # the variants that every processor of its architecture runs


@dataclass(frozen=True, slots=True)
class Layer:
    digest: str  # of the blob as it is stored; empty if an old `docker save` gives none
    size: int
    diff_id: str  # the digest of the uncompressed tar
    offset: int = 0  # within an archive


@dataclass(frozen=True, slots=True)
class Image:
    config: dict[str, Any]
    layers: tuple[Layer, ...]


class OtherPlatform(Unsupported):
    def __init__(self, platforms: Sequence[str]) -> None:
        self.platforms = list(dict.fromkeys(platforms))
        found = ", ".join(self.platforms[:20]) or "no platform"
        super().__init__(f"the image is for {found}, and this host needs {_PLATFORM}")


def _digest(value: object) -> str:
    if not isinstance(value, str) or not DIGEST.fullmatch(value):
        raise InvalidArgument(f"the image has a digest that is not SHA-256: {shown(value)}")
    return value


def _platform(fields: dict[str, Any]) -> str:
    """Empty if it names none."""
    architecture = fields.get("architecture")
    return shown(f"{fields.get('os') or 'linux'}/{architecture}") if architecture else ""


@dataclass(frozen=True, slots=True)
class Descriptor:
    media_type: str
    digest: str
    size: int
    platform: str
    variant: str
    annotations: dict[str, Any]

    @classmethod
    def of(cls, value: object) -> Self:
        fields = mapping(value, "a descriptor in the image")
        if type(size := fields.get("size")) is not int or not 0 <= size < 1 << 63:
            raise InvalidArgument(f"the image gives a size that is not valid: {shown(size)}")
        platform = mapping(fields.get("platform"), "a platform in the image")
        return cls(
            shown(fields.get("mediaType") or ""),
            _digest(fields.get("digest")),
            size,
            _platform(platform),
            shown(platform.get("variant") or ""),
            mapping(fields.get("annotations"), "a descriptor's annotations"),
        )


@dataclass(frozen=True, slots=True)
class Need:
    digest: str
    is_manifest: bool  # or an index; registries keep these apart from other blobs


Search = Generator[Need, bytes, Image]
"""Yields each document that it needs, and is sent its bytes, which it verifies."""


def entries(index: dict[str, Any]) -> list[Descriptor]:
    """Without signatures, attestations and whatever else is no image."""
    listed = (mapping(each, "an index's entry") for each in sequence(index["manifests"], "index"))
    found = (
        Descriptor.of(each)
        for each in listed
        if each.get("mediaType", OCI_MANIFEST) in MEDIA_TYPES
        and each.get("artifactType") in (None, "", *_CONFIGS)
    )
    about_another = {"vnd.docker.reference.type", "io.containerd.manifest.subject"}
    return [
        each
        for each in found
        if each.platform != "unknown/unknown" and about_another.isdisjoint(each.annotations)
    ]


def search(raw: bytes) -> Search:
    """`raw` is an index or a manifest."""
    return _search(raw, 0, count())


def search_among(candidates: Sequence[Descriptor]) -> Search:
    return _choose(candidates, 0, count())


def _read(descriptor: Descriptor, is_manifest: bool) -> Generator[Need, bytes, bytes]:
    what = "the image's " + ("manifest" if is_manifest else "configuration")
    documents.check_size(descriptor.size, what)
    raw = yield Need(descriptor.digest, is_manifest)
    documents.verify(raw, descriptor.digest, what)
    return raw


def _choose(candidates: Sequence[Descriptor], depth: int, reads: Iterator[int]) -> Search:
    if depth >= MAX_NESTING:
        raise TooLarge(f"the image's indexes are nested more than {MAX_NESTING} deep")
    others = [each.platform for each in candidates if each.platform not in ("", _PLATFORM)]
    possible = [each for each in candidates if each.platform in ("", _PLATFORM)]
    possible.sort(key=lambda each: (not each.platform, each.variant not in _BASELINES))
    for each in possible:
        if next(reads) >= MAX_DOCUMENTS:
            raise TooLarge(f"none of the image's first {MAX_DOCUMENTS} manifests is {_PLATFORM}")
        try:
            return (yield from _search((yield from _read(each, True)), depth + 1, reads))
        except OtherPlatform as error:
            others += error.platforms
    raise OtherPlatform(others)


def _search(raw: bytes, depth: int, reads: Iterator[int]) -> Search:
    what = "the image's manifest"
    document = mapping(documents.parse(raw, what), what)
    if document.get("schemaVersion") == 1:
        raise Unsupported(
            "the image has a schema 1 manifest, which Docker too has dropped: push it again with "
            "a current tool"
        )
    if document.get("schemaVersion") != 2 or ("manifests" in document) == ("config" in document):
        raise InvalidArgument(f"{what} is neither an OCI nor a Docker manifest or index")
    if "manifests" in document:
        return (yield from _choose(entries(document), depth, reads))

    config = Descriptor.of(document["config"])
    for kind in (document.get("artifactType"), config.media_type):
        if kind and kind not in _CONFIGS:
            raise Unsupported(f"that is not a container image, but an artifact: {shown(kind)}")
    blobs = [_layer(each) for each in sequence(document.get("layers"), "the image's layers")]
    return assemble((yield from _read(config, False)), [(b.digest, b.size, 0) for b in blobs])


def _layer(value: object) -> Descriptor:
    layer = Descriptor.of(value)
    kind = layer.media_type
    if kind.endswith("encrypted"):
        raise Unsupported(f"the image has an encrypted layer ({kind}): decrypt it first")
    if "foreign" in kind or "nondistributable" in kind:
        raise Unsupported(f"the image has a foreign layer ({kind}), which is stored elsewhere")
    if kind not in _LAYERS:
        raise Unsupported(f"the image has a layer that is not a file system's: {kind}")
    return layer


def assemble(configuration: bytes, blobs: Sequence[tuple[str, int, int]]) -> Image:
    """`blobs` has each layer's digest, size and offset."""
    if len(blobs) > MAX_LAYERS:
        raise TooLarge(f"the image has {len(blobs)} layers, and the limit is {MAX_LAYERS}")
    what = "the image's configuration"
    document = mapping(documents.parse(configuration, what), what)
    if (platform := _platform(document)) not in ("", _PLATFORM):
        raise OtherPlatform([platform])
    rootfs = mapping(document.get("rootfs"), "the image's rootfs")
    diff_ids = sequence(rootfs.get("diff_ids"), "the image's diff_ids")
    if len(diff_ids) != len(blobs):
        raise InvalidArgument(f"the image has {len(blobs)} layers, but {len(diff_ids)} diff_ids")
    layers = (
        Layer(digest, size, _digest(diff_id), offset)
        for (digest, size, offset), diff_id in zip(blobs, diff_ids, strict=True)
    )
    return Image(_config(mapping(document.get("config"), "the image's config")), tuple(layers))


def _config(given: dict[str, Any]) -> dict[str, Any]:
    config = {key: value for key, value in given.items() if value is not None}
    for key, value in config.items():
        what = f"the image's {key}"
        if key in ("Cmd", "Entrypoint", "Shell") and isinstance(value, str):
            config[key] = [text(value, what)]  # as Docker reads it
        elif key in ("Env", "Cmd", "Entrypoint", "Shell", "OnBuild"):
            config[key] = texts(value, what)
        elif key in ("User", "WorkingDir"):
            config[key] = text(value, what)
        elif key == "Labels":
            config[key] = {
                text(name, "a label's name"): text(label, "each of the image's Labels")
                for name, label in mapping(value, what).items()
                if label is not None
            }
    return config
