"""Templates from registries and archives: built through the server, started, and looked into."""

import gzip
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import e2b
import pytest

import sandlot
from tests.harness import eventually
from tests.templates import building, images
from tests.templates.images import busybox_layer, file, folder, hard_link, image, symlink, tar
from tests.templates.registry import (
    PASSWORD,
    USERNAME,
    Answer,
    by_token,
    issue_token,
    relay,
    running_registry,
)

LONG = "/".join(["d" * 200] * 3) + "/" + "f" * 255
CONFIG = {"Env": [f"PATH=/opt/tools:{images.PATH}", "GREETING=two words"]}
LOWER = tar(
    *map(folder, ("data", "data/gone", "data/opaque", "data/merged", "data/to-file")),
    *map(file, ("data/deleted", "data/gone/a", "data/opaque/old", "data/merged/old")),
    *map(file, ("data/to-file/a", "data/to-folder")),
    file("data/replaced", "old"),
    file("opt/tools/tool", "#!/bin/sh\necho tool ran\n", 0o755),
)
UPPER = tar(
    *map(file, ("data/.wh.deleted", "data/.wh.gone", "data/merged/new", "data/to-file")),
    file("data/opaque/before-the-mark"),
    file("data/opaque/.wh..wh..opq"),
    file("data/opaque/new"),
    folder("data/to-folder"),
    file("data/replaced", "new", 0o4751, (70, 80)),
    file("links/original", "linked"),
    hard_link("links/hard", "links/original"),
    file(LONG, "far"),
    symlink("links/soft", f"/{LONG}"),
)
LAYERS = (busybox_layer(), LOWER, UPPER)


def unique():
    """A layer that no build has had."""
    return tar(file("unique", uuid.uuid4().hex))


def build(server, name, *login):
    """With E2B's SDK. Returns the template's name, and the build's log."""
    log, alias = [], f"t-{uuid.uuid4().hex[:8]}"
    template = e2b.Template().from_image(name, *login)
    e2b.Template.build(template, alias, on_build_logs=log.append, **server.options)
    return alias, "\n".join(entry.message for entry in log)


def assert_has_the_layers(sandbox):
    def run(command):
        return sandbox.commands.run(command).stdout

    assert run("cd /data && find . -mindepth 1 | sort").split() == [
        "./merged",
        "./merged/new",
        "./merged/old",
        "./opaque",
        "./opaque/before-the-mark",
        "./opaque/new",
        "./replaced",
        "./to-file",
        "./to-folder",
    ]
    assert run("stat -c %F /data/to-f*") == "regular empty file\ndirectory\n"
    assert run("stat -c '%a %u:%g' /data/replaced") == "4751 70:80\n"
    assert sandbox.files.read("/data/replaced", user="root") == "new"
    assert run("cd /links && [ hard -ef original ] && cat hard soft") == "linkedfar"
    assert (
        run('tool && echo "$GREETING: $PATH"') == f"tool ran\ntwo words: /opt/tools:{images.PATH}\n"
    )


def test_an_image_without_glibc_or_bash_runs(pulling_server, registry, private_registry):
    ours = image(*LAYERS, config=CONFIG, compressions=("+gzip", "+zstd", ""))
    registry.push("small:1", images.index(image(architecture=images.OTHER_ARCHITECTURE), ours))
    for login, why in (
        ((USERNAME, "hunter2"), "refused the credentials"),
        ((), "needs credentials"),
    ):
        with pytest.raises(e2b.BuildException, match=why) as caught:
            build(pulling_server, f"{private_registry.address}/small:1", *login)
        assert "hunter2" not in str(caught.value)

    name, log = build(pulling_server, f"{private_registry.address}/small:1", USERNAME, PASSWORD)
    assert PASSWORD not in log + pulling_server.log.read_text()
    with e2b.Sandbox.create(name, **pulling_server.options) as sandbox:
        assert_has_the_layers(sandbox)
        assert sandbox.commands.run("whoami; pwd").stdout == "user\n/home/user\n"
        assert not sandbox.files.exists("/bin/bash")
        sandbox.files.write("note", "mine")
        assert sandbox.commands.run("stat -c %U ~/note").stdout == "user\n"


def test_an_image_without_a_shell_runs_programs(pulling_server, registry, serve, keys):
    only = tar(file("app/busybox", images.busybox_program(), 0o755))
    registry.push("bare:1", image(only, config={"Env": ["PATH=/app", "A=1"]}))
    issuer = serve(lambda request: issue_token(keys, request))
    with running_registry(registry.storage.parent, by_token(issuer.url, keys)) as guarded:
        name, _ = build(pulling_server, f"{guarded.address}/bare:1", USERNAME, PASSWORD)
    with sandlot.Sandbox.create(name, **pulling_server.options) as sandbox:
        assert {"PATH=/app", "A=1"} <= set(sandbox.commands.run(["busybox", "env"]).stdout.split())
        assert sandbox.commands.run(["busybox", "whoami"]).stdout == "user\n"
        sandbox.files.write("sub/note", "mine")
        assert sandbox.commands.run(["busybox", "cat", "/home/user/sub/note"]).stdout == "mine"
        assert [each.name for each in sandbox.files.list("/app")] == ["busybox"]
        with pytest.raises(sandlot.SandboxException, match="sh"):
            sandbox.commands.run("echo this needs a shell")


def test_a_layer_that_does_not_match_its_digests_fails_the_build(pulling_server, registry):
    corrupt = image(unique())
    name = registry.push("corrupt:1", corrupt)
    registry.stored(corrupt.layers[0]).write_bytes(bytes(len(corrupt.layers[0].raw)))
    lying = images.manifest(images.configuration([unique()]), image(unique()).layers)
    for each in (name, registry.push("lying:1", lying)):
        with pytest.raises(e2b.BuildException, match="digest"):
            build(pulling_server, each)


def test_a_shared_layer_is_fetched_once(pulling_server, registry, serve):
    shared = unique()
    made = [image(busybox_layer(), shared, unique()) for _ in range(3)]
    wanted = made[0].layers[1].digest

    def slowly(request):
        """So that the second build comes to need it while the first is still fetching it."""
        if wanted in request.path:
            eventually(lambda: asked_for(made[0].children[0]) and asked_for(made[1].children[0]))
            time.sleep(0.3)
        return relay(registry, request)

    def asked_for(blob):
        return sum(blob.digest in request.path for request in front.requests)

    def build_one(number):
        registry.push(f"sharing-{number}:1", made[number])
        return build(pulling_server, f"{front.address}/sharing-{number}:1")[0]

    front = serve(slowly)
    with ThreadPoolExecutor() as pool:
        list(pool.map(build_one, [0, 1]))
    with e2b.Sandbox.create(build_one(2), **pulling_server.options) as sandbox:
        assert sandbox.files.read("/unique").encode() in gzip.decompress(made[2].layers[2].raw)
    assert asked_for(made[0].layers[1]) == 1
    assert [asked_for(each.layers[2]) for each in made] == [1, 1, 1]


def test_a_rate_limit_is_waited_out_and_told(pulling_server, registry, serve):
    registry.push("limited:1", image(busybox_layer()))
    refusals = iter([Answer(429, headers={"retry-after": "1"})])
    front = serve(
        lambda it: ("manifests" in it.path and next(refusals, None)) or relay(registry, it)
    )
    assert "is limiting requests" in build(pulling_server, f"{front.address}/limited:1")[1]


def test_a_rate_limit_holds_up_no_other_registry(pulling_server, registry, serve):
    registry.push("stuck:1", image(*(tar(file(f"stuck{n}")) for n in range(5))))
    limit = Answer(429, headers={"retry-after": "60"})

    def answer(request):
        is_layer = "blobs" in request.path and sum("blobs" in x.path for x in front.requests) > 1
        return limit if is_layer else relay(registry, request)

    front = serve(answer)
    stuck = building.start(pulling_server, fromImage=f"{front.address}/stuck:1")
    stuck.follow("is limiting requests")
    building.build(pulling_server, fromImage=registry.push("free:1", image(tar(file("free")))))
    assert stuck.cancel().status_code == 204


def test_only_the_operators_mirror_passes_the_guard(start_server, registry, serve):
    registry.push("mirrored:1", image(busybox_layer(), config={"Env": ["FROM=mirror"]}))
    mirrored, other = serve(lambda _: Answer(404)), serve(lambda _: Answer(404))
    server = start_server(registry_mirrors=f"{mirrored.address}=http://{registry.address}")
    name, _ = build(server, f"{mirrored.address}/mirrored:1")
    with e2b.Sandbox.create(name, **server.options) as sandbox:
        assert sandbox.commands.run("echo $FROM").stdout == "mirror\n"
    with pytest.raises(e2b.BuildException, match=r"loopback address.*caller_allow"):
        build(server, f"{other.address}/mirrored:1")
    adding = sandlot.Template().from_dockerfile(f"FROM scratch\nADD {other.url}/a /a\n")
    with pytest.raises(sandlot.BuildException, match=r"loopback address.*caller_allow"):
        sandlot.Template.build(adding, "adding", **server.options)
    assert mirrored.requests == other.requests == []


@pytest.mark.parametrize("kind", ["oci-archive", "docker-archive", "gzipped"])
def test_an_archive_builds_and_runs(pulling_server, tmp_path, kind):
    # More padding gives each a digest that the server has not yet seen.
    layers = (busybox_layer(), *(each + bytes(512 * len(kind)) for each in (LOWER, UPPER)))
    named = {"other": image(unique()), "app": image(*layers, config=CONFIG)}
    (path := tmp_path / "image.tar").write_bytes(images.oci_archive(named))
    if kind == "gzipped":
        path.write_bytes(gzip.compress(path.read_bytes(), 1))
    else:
        images.skopeo("copy", f"oci-archive:{path}:app", f"{kind}:{tmp_path}/saved.tar:app")
        path = tmp_path / "saved.tar"
    sandlot.Template.build(
        sandlot.Template().from_archive(path, "app"), kind, **pulling_server.options
    )
    with sandlot.Sandbox.create(kind, **pulling_server.options) as sandbox:
        assert_has_the_layers(sandbox)
