"""Names of images, the operator's settings, and choosing an image from manifests."""

import json

import pytest

from sandlot._local import SetupError
from sandlot.server.errors import InvalidArgument, TooLarge, Unsupported
from sandlot.server.images import manifests
from sandlot.server.images.credentials import Aws, Basic, Gcp
from sandlot.server.images.manifests import ARCHITECTURE, Layer
from sandlot.server.images.reference import Reference
from sandlot.server.images.sources import Source, Sources
from tests.templates import images
from tests.templates.images import OTHER_ARCHITECTURE, Blob, image, index

DIGEST = "sha256:" + "ab" * 32
TAR = images.tar(images.file("a"))


@pytest.mark.parametrize(
    ("given", "canonical"),
    [
        ("python", "docker.io/library/python:latest"),
        ("python:3.13-slim", "docker.io/library/python:3.13-slim"),
        ("owner/a__b--c.d", "docker.io/owner/a__b--c.d:latest"),
        ("index.docker.io/python", "docker.io/library/python:latest"),
        ("localhost/a", "localhost/a:latest"),
        ("localhost:5000", "docker.io/library/localhost:5000"),
        ("host:5000/a/b/c:V_1", "host:5000/a/b/c:V_1"),
        ("Registry.Example/a", "registry.example/a:latest"),
        (f"a@{DIGEST}", f"docker.io/library/a@{DIGEST}"),
        (f"127.0.0.1:5000/a:1@{DIGEST}", f"127.0.0.1:5000/a:1@{DIGEST}"),
    ],
)
def test_names_take_dockers_defaults(given, canonical):
    assert str(Reference.parse(given)) == canonical
    assert Reference.parse(given) == Reference.parse(canonical)
    assert Reference.parse(given).registry == canonical.partition("/")[0]


@pytest.mark.parametrize(
    ("given", "why"),
    [
        *((each, "a repository") for each in ("", "Python", "a b", "a\n", "a//b", "a/../b", "é")),
        *((each, "a tag") for each in ("a:", "a:-1", "a:" + "1" * 129)),
        *((each, "a registry") for each in ("h:0/a", "h:65536/a", "[::1]:5000/a", "../a")),
        ("a@sha256:abc", "64 lower-case"),
        ("me:hunter2@registry.example/a", "64 lower-case"),
        ("https://me:hunter2@registry.example/a", "scheme"),
        ("a" * 256, "at most 255"),
    ],
)
def test_a_bad_name_is_refused_with_the_reason(given, why):
    with pytest.raises(InvalidArgument, match=why) as caught:
        Reference.parse(given)
    assert "hunter2" not in str(caught.value)


def test_mirrors_come_first_and_never_get_the_users_credentials():
    mirrors = ["https://op:a%3Db=@hub.example/", "ghcr.example=http://plain.example:5000/a/b"]
    sources, login = Sources(mirrors, ["plain.example:5000"]), Basic("me", "mine")
    assert sources.of(Reference.parse("python"), login) == [
        Source("hub.example", ("https",), "library/python", Basic("op", "a=b="), True),
        Source("registry-1.docker.io", ("https",), "library/python", login, False),
    ]
    assert sources.of(Reference.parse("ghcr.example/o/i"), login) == [
        Source("plain.example:5000", ("http",), "a/b/o/i", None, True),
        Source("ghcr.example", ("https",), "o/i", login, False),
    ]


def test_plain_http_is_only_for_listed_and_loopback_registries():
    sources = Sources([], ["listed.example:5000"])
    plain = ["listed.example:5000", "localhost", "localhost:1", "127.0.0.9:5000"]
    others = ["listed.example", "listed.example:5001", "10.0.0.1", "127.0.0.1.example"]
    schemes = {h: sources.of(Reference.parse(f"{h}/a"), None)[0].schemes for h in plain + others}
    assert schemes == dict.fromkeys(plain, ("https", "http")) | dict.fromkeys(others, ("https",))


@pytest.mark.parametrize(
    ("mirrors", "insecure", "why"),
    [
        (["mirror.example"], [], "must begin with http"),
        (["http://op:hunter2@mirror.example"], [], "plain HTTP"),
        (["https://a.example", "=https://op:hunter2@b.example"], [], "entry 2 .* bad registry"),
        (["https://mirror.example/a?b"], [], "prefix"),
        ([], ["http://registry.example"], "insecure_registries"),
    ],
)
def test_a_bad_setting_is_refused(mirrors, insecure, why):
    with pytest.raises(SetupError, match=why) as caught:
        Sources(mirrors, insecure)
    assert "hunter2" not in str(caught.value) + caught.value.hint


def test_credentials_are_checked_and_never_shown():
    assert "hunter2" not in repr(
        [Basic("a", "hunter2"), Aws("A", "hunter2", "us-east-1"), Gcp("hunter2")]
    )
    for make in (
        lambda: Basic("a:b", ""),
        lambda: Basic("a", "\ud800"),
        lambda: Gcp("x" * 20_000),
        lambda: Aws("A\r\n", "s", "us-east-1"),
        lambda: Aws("A", "s", "elsewhere.example/"),
    ):
        with pytest.raises(InvalidArgument):
            make()


def find(top):
    blobs = {each.digest: each.raw for each in top.walk()}
    search = manifests.search(top.raw)
    try:
        need = next(search)
        while True:
            need = search.send(blobs[need.digest])
    except StopIteration as end:
        return end.value


def labelled(name, **options):
    return image(TAR, config={"User": name}, **options)


def nested(top, depth):
    return nested(index(top), depth - 1) if depth else top


def test_an_image_has_its_layers_and_a_clean_config():
    config = {"Env": ["A=1"], "Cmd": "one", "Entrypoint": None, "Labels": {"a": "b", "c": None}}
    made = image(TAR, config=config | {"ExposedPorts": {"80/tcp": {}}})
    found = find(made)
    assert found.layers == (
        Layer(made.layers[0].digest, len(made.layers[0].raw), images.digest(TAR)),
    )
    assert found.config == {
        "Env": ["A=1"],
        "Cmd": ["one"],
        "Labels": {"a": "b"},
        "ExposedPorts": {"80/tcp": {}},
    }
    assert find(image()) == manifests.Image({}, ())
    assert len(find(image(*[TAR] * 256)).layers) == 256


def test_this_hosts_platform_is_chosen():
    foreign = labelled("foreign", architecture=OTHER_ARCHITECTURE)
    attestation = Blob(images.MANIFEST, b"{}", (), {"os": "unknown", "architecture": "unknown"})
    windows = Blob(images.MANIFEST, b"{}", (), {"os": "windows", "architecture": ARCHITECTURE})
    newer, plain = labelled("newer", variant="v9"), labelled("plain")
    for top in (
        index(attestation, windows, foreign, newer, plain),
        index(index(foreign), index(attestation, index(plain))),
        index(*(Blob(each.media_type, each.raw, each.children) for each in (foreign, plain))),
    ):
        assert find(top).config == {"User": "plain"}


def with_layer(media_type):
    return images.manifest(images.configuration([TAR]), [Blob(media_type, TAR)])


REFUSED = {
    "other platform": (
        image(TAR, architecture=OTHER_ARCHITECTURE),
        Unsupported,
        f"is for linux/s390x, and this host needs linux/{ARCHITECTURE}",
    ),
    "other platforms": (
        index(image(architecture="s390x"), index(image(architecture="riscv64"))),
        Unsupported,
        "is for linux/s390x, linux/riscv64,",
    ),
    "schema 1": (images.document("", {"schemaVersion": 1}), Unsupported, "schema 1"),
    "chart": (
        images.manifest(Blob("application/vnd.cncf.helm.config.v1+json", b"{}"), []),
        Unsupported,
        "artifact: application/vnd.cncf.helm",
    ),
    "artifact": (
        images.manifest(images.configuration([]), [], artifactType="application/x-model"),
        Unsupported,
        "artifact: application/x-model",
    ),
    "foreign layer": (
        with_layer("application/vnd.docker.image.rootfs.foreign.diff.tar.gzip"),
        Unsupported,
        "foreign layer",
    ),
    "encrypted": (with_layer(images.LAYER + "+gzip+encrypted"), Unsupported, "encrypted layer"),
    "not a layer": (with_layer("application/wasm"), Unsupported, "application/wasm"),
    "too many layers": (image(*[b""] * 257), TooLarge, "257 layers, and the limit is 256"),
    "too deep": (nested(image(), 5), TooLarge, "nested more than 4"),
    "too wide": (index(*[index()] * 40), TooLarge, "first 32 manifests"),
    "too large": (image(config={"Labels": {"a": "x" * (4 << 20)}}), TooLarge, "4 MiB"),
    "deep JSON": (Blob("", b"[" * 100_000), InvalidArgument, "nested more than 32"),
    "deep config": (
        image(config={"x": json.loads("[" * 40 + "]" * 40)}),
        InvalidArgument,
        "nested more than 32",
    ),
    "a web page": (Blob("", b"<html>"), InvalidArgument, "not valid JSON"),
    "diff_ids": (images.manifest(images.configuration([TAR]), []), InvalidArgument, "1 diff_ids"),
    "digest": (
        images.document("", {"schemaVersion": 2, "config": {"digest": "sha256:../a", "size": 1}}),
        InvalidArgument,
        "not SHA-256",
    ),
    "size": (
        images.document("", {"schemaVersion": 2, "config": {"digest": DIGEST, "size": -1}}),
        InvalidArgument,
        "size",
    ),
    "Env": (image(config={"Env": {"A": "1"}}), InvalidArgument, "Env must be a list"),
    "NUL": (image(config={"Env": ["A=\0"]}), InvalidArgument, "NUL"),
    "User": (image(config={"User": 0}), InvalidArgument, "User must be a string"),
    "Labels": (image(config={"Labels": {"a": 1}}), InvalidArgument, "Labels must be a string"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_what_cannot_run_here_is_refused_by_name(case):
    top, error, why = REFUSED[case]
    with pytest.raises(error, match=why):
        find(top)
