"""Names, tags, teams, sizes, and templates as files."""

import hashlib
import uuid
from copy import copy
from urllib.parse import urlsplit

import pytest
from e2b import Sandbox, SandboxException, Template

from tests.templates.building import build, request, start, step, upload


def version(server, reference):
    with Sandbox.create(reference, **server.options) as sandbox:
        return sandbox.commands.run("echo $VERSION").stdout.strip()


def versioned(server, number, name, **options):
    return build(server, step("ENV", "VERSION", number), name=name, **options)


def test_tags_and_ids_each_start_their_own_build(server):
    name = f"t{uuid.uuid4().hex[:8]}"
    first = versioned(server, "1", f"{name.upper()}:V1")
    with pytest.raises(SandboxException, match="does not exist; its tags are: v1"):
        version(server, name)
    second = versioned(server, "2", name, shape={"tags": ["default", "v2"]})
    assert first.template_id == second.template_id
    assert Template.assign_tags(f"{name}:v1", ["stable"]).build_id == first.id
    Template.remove_tags(name, "v1")
    references = name, f"default/{name}:stable", f"{name}:{first.id}", f"{first.template_id}:v2"
    assert [version(server, each) for each in references] == ["2", "1", "1", "2"]
    assert {x.tag for x in Template.get_tags(name)} == {"default", "v2", "stable"}

    pages = Template.list_builds(name, limit=1)
    assert [pages.next_items()[0].build_id for _ in range(2)] == [second.id, first.id]
    assert not pages.has_next
    info = Template.get_info(name)
    assert (info.spawn_count, info.build_count, info.default_build.build_id) == (4, 2, second.id)


def test_a_slow_build_does_not_take_the_tag_from_a_later_one(server):
    slow = request(server)
    versioned(server, "later", slow.name)
    body = {"fromTemplate": "base", "steps": [step("ENV", "VERSION", "earlier")]}
    server.api.post(f"/v2{slow.path}", json=body).raise_for_status()
    slow.succeed()
    assert [version(server, x) for x in (slow.name, f"{slow.name}:{slow.id}")] == [
        "later",
        "earlier",
    ]


def test_a_template_exists_once_it_is_built_and_until_it_is_deleted(server):
    failed = start(server, "false").follow()
    assert not Template.exists(failed.name)
    build(server, "echo kept > /kept", name=failed.name)
    assert Template.exists(failed.name)
    with Sandbox.create(failed.name) as sandbox:
        snapshot = sandbox.create_snapshot().snapshot_id
        reply = server.api.delete(f"/templates/{failed.name}")
        assert (reply.status_code, "while sandboxes use it" in reply.text) == (400, True)
    child = build(server, fromTemplate=failed.name)
    running = start(server, "echo begun; sleep 999", name=failed.name).follow("begun")
    assert [Template.delete(failed.name) for _ in range(2)] == [True, False]
    assert server.api.get(f"{running.path}/status").status_code == 404
    server.api.delete("/sandlot/v1/build-cache").raise_for_status()
    for reference in (snapshot, child.name):
        with Sandbox.create(reference) as sandbox:
            assert sandbox.files.read("/kept") == "kept\n"
    Sandbox.delete_snapshot(snapshot)


def test_a_template_gives_its_sandboxes_their_size_and_its_maximum(server):
    shape = {"cpuCount": 1, "memoryMB": 256, "maxMemoryMB": 512, "minFreeDiskMb": 20_000}
    name = build(server, shape=shape).name
    with Sandbox.create(name) as sandbox:
        info = sandbox.get_info()
        assert (info.cpu_count, info.memory_mb, info.name) == (1, 256, name)
        assert int(sandbox.commands.run("df -m --output=avail / | tail -1").stdout) >= 20_000
        path = f"/sandlot/v1/sandboxes/{sandbox.sandbox_id}/resize"
        assert "maxMemoryMB is 512" in server.api.post(path, json={"memoryMB": 513}).text
    with pytest.raises(SandboxException, match="maxMemoryMB is 512"):
        Sandbox.create(name, memory_mb=1024)


@pytest.mark.parametrize(
    ("body", "why"),
    [
        ({}, "a template's name is"),
        ({"name": "tags"}, "cannot be called tags"),
        ({"name": "a b"}, "a template's name is"),
        ({"name": "other/a"}, "a template's name is"),
        ({"name": "a", "tags": [str(uuid.UUID(int=1))]}, "cannot be a tag"),
        ({"name": "a", "cpuCount": 0}, "cpus must be from 1"),
        ({"name": "a", "memoryMB": 1}, "memoryMB must be from 64"),
        ({"name": "a", "memoryMB": 512, "maxMemoryMB": 256}, "its own maximum"),
    ],
)
def test_a_bad_request_for_a_build_is_refused(server, body, why):
    reply = server.api.post("/v3/templates", json=body)
    assert (reply.status_code, why in reply.text) == (400, True), reply.text


def test_an_upload_needs_the_key_or_its_own_link(server):
    files = f"/templates/{request(server).template_id}/files/"
    one, other = (hashlib.sha256(uuid.uuid4().bytes).hexdigest() for _ in range(2))
    link, stranger = urlsplit(server.api.get(files + one).json()["url"]), server.client()
    for target in (
        link.path,
        f"{link.path.replace(one, other)}?{link.query}",
        f"{link.path}?{link.query.replace('team=default', 'team=other')}",
        f"{link.path}?{link.query.replace('expires=', 'expires=9')}",
    ):
        assert stranger.put(target, content=b"x").status_code == 401
    assert stranger.get("/sandlot/v1/templates/base/export").status_code == 401
    assert stranger.put(link.geturl(), content=b"x").status_code == 204
    assert [server.api.get(files + x).json()["present"] for x in (one, other)] == [True, False]


def test_another_team_sees_a_template_only_while_it_is_published(start_server):
    server = start_server()
    server.api.post("/sandlot/v1/teams", json={"name": "other"}).raise_for_status()
    key = server.api.post("/sandlot/v1/keys", json={"team": "other"}).json()["key"]
    other = copy(server)
    other.key, other.api = key, server.client({"X-API-Key": key})

    ours = build(server, "echo ran", step("ENV", "VERSION", "ours"), name="shared")
    theirs = build(other, "echo ran", step("ENV", "VERSION", "theirs"), name="shared")
    assert theirs.said("output") == ["ran"]
    for public in (True, False):
        server.api.patch("/v2/templates/shared", json={"public": public}).raise_for_status()
        for reference in ("default/shared", ours.template_id):
            reply = other.api.get(f"/templates/aliases/{reference}")
            assert reply.status_code == (200 if public else 404)
        for reply in (
            other.api.delete(f"/templates/{ours.template_id}"),
            other.api.get(f"{ours.path}/status"),
            other.api.patch(f"/v2/templates/{ours.template_id}", json={"public": True}),
            other.api.post("/templates/tags", json={"target": "default/shared", "tags": ["x"]}),
        ):
            assert reply.status_code == (403 if public else 404)
        if public:
            assert [version(other, x) for x in ("default/shared", "shared")] == ["ours", "theirs"]
    listed = {name for each in other.api.get("/templates").json() for name in each["names"]}
    assert listed == {"other/shared", "base", "python", "node", "code-interpreter-v1"}


def test_an_export_has_the_files_and_settings_on_another_server(server, start_server):
    tools = "cp --parents /bin/dash /bin/cat $(ldd /bin/cat | grep -o '/[^ ]*') /out"
    text = f"""FROM e2bdev/base AS tools
        RUN mkdir /out && {tools} && ln -s dash /out/bin/sh
        RUN update-ca-certificates && cp --parents $SSL_CERT_FILE /out
        FROM scratch
        COPY --from=tools /out /
        RUN echo one > /a; echo two > /b
        ENV VERSION=exported
        WORKDIR /work
    """
    body = {
        "fromDockerfile": {"text": text},
        "startCmd": "echo up > /tmp/up",
        "readyCmd": "cat /tmp/up",
    }
    built = build(server, shape={"memoryMB": 200}, **body)
    file = server.api.get(f"/sandlot/v1/templates/{built.name}/export").raise_for_status().content
    offline = start_server()
    build(offline, name="copy", fromArchive={"filesHash": upload(offline, file), "asIs": True})
    with Sandbox.create("copy", **offline.options) as sandbox:
        said = sandbox.commands.run("cat /a /b /tmp/up; echo $VERSION $PWD $USER").stdout
        assert said.split() == ["one", "two", "up", "exported", "/work", "user"]
        assert sandbox.get_info().memory_mb == 200
        trusted = sandbox.files.read("/etc/ssl/certs/ca-certificates.crt")
    lines = ((x.data_dir / "state/authority.pem").read_text() for x in (server, offline))
    certificates = [each.partition("BEGIN CERTIFICATE")[2].splitlines()[3] for each in lines]
    assert [each in trusted for each in certificates] == [False, True]


def test_a_teams_own_base_hides_the_servers_only_once_it_is_built(start_server):
    server = start_server(kept_builds=0)
    failed = [start(server, "false", name="base").follow() for _ in range(3)]
    assert version(server, "base") == ""
    versioned(server, "own", "base", fromTemplate="base")
    assert [version(server, each) for each in ("base", "e2bdev/base")] == ["own", ""]
    server.api.delete("/sandlot/v1/build-cache").raise_for_status()
    assert all("exit status 1" in each.failure() for each in failed)


def test_a_tag_can_name_only_its_own_template(server):
    name = build(server).name
    for tag, status in ((f"{name}:v1", 201), (":v1", 400), ("other:v1", 400)):
        reply = server.api.post("/templates/tags", json={"target": name, "tags": [tag]})
        assert reply.status_code == status
